// Chooses how a product multiplies operands that are narrower than 32 bits, and packs its weights for that.
#pragma once

#include "cpu/narrow.h"
#include "cpu/panels.h"

// NULL where the task is better done, or must be done, in its compute type.
const ing_cpu_multiplier *ing_cpu_choose_multiplier(const ing_cpu_planner *planner, const ing_task *task);

// Whether that would be on AMX tiles, which outrun the methods that save multiplications.
bool ing_cpu_suits_tiles(const ing_cpu_planner *planner, const ing_task *task);

// A panel's rows count 32-bit elements, and each tap starts a new one. Integers are followed by a row of column terms.
ing_cpu_panels ing_cpu_lay_out_for_multiplier(const ing_cpu_kernels *kernels, const ing_cpu_multiplier *multiplier,
                                              const ing_cpu_weights *weights);

// `matrix` is at the panel's first column.
void ing_cpu_pack_for_multiplier(const ing_cpu_weights *weights, const ing_cpu_panels *panels, const char *matrix,
                                 int64_t panel, char *out);
