// Estimates how large the elements of each tensor get, to tell which ones float16 cannot hold.
#pragma once

#include "passes/pass.h"

// By id. It is 1 for an ordinary activation: the estimate follows only what the graph itself shows to be extreme, such
// as a mask's constant, and what was measured. For a constant it is exact, if the device has a use for that. Statistics
// are what comes from reductions and constants alone.
double *ing_estimate_magnitudes(const ing_graph *graph, const ing_pass_options *options, bool *out_is_statistic);
