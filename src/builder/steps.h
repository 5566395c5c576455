// A program's steps as the public API shows them.
#pragma once

#include "builder/stage.h"

void ing_describe_steps(ing_stage *stage, const ing_backend *backend);  // raises
// Step `index`, with its work for these values of the symbols.
ingot_step ing_step_at(const ing_stage *stage, int index, const int64_t *symbols);
