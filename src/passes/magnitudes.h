// Estimates how large the elements of each tensor get, to tell which ones float16 cannot hold.
#pragma once

#include "passes/pass.h"

// An activation that is expected to pass this is too near float16's limit of 65,504 for other inputs to be safe.
#define ING_FLOAT16_ROOM 8000.0

// By id. It is 1 for an ordinary activation: the estimate follows only what the graph itself shows to be extreme, such
// as a mask's constant. For a constant it is exact. Statistics are what comes from reductions and constants alone.
double *ing_estimate_magnitudes(const ing_graph *graph, bool *out_is_statistic);
