// Running two neighbouring tasks as one step, so that the tensor between them never leaves the cache.
#pragma once

#include "cpu/step.h"

// The task after this one, if nothing but its first operand reads the one dense ING_F32 tensor that this one writes,
// and that operand is all of the tensor, with the same last axis. Else NULL.
const ing_task *ing_cpu_sole_consumer(const ing_cpu_planner *planner, const ing_task *task);

// Makes a step planned for that consumer cover `task` too, and frees the tensor between them.
ing_cpu_step ing_cpu_absorb(ing_cpu_planner *planner, const ing_task *task, ing_cpu_step step);

// If the next task only sums this one's output over each image, by channel, changes it to sum a much smaller tensor of
// [images, lines, channels] partial sums, and returns an access to that. The step that starts at `first` must fill it.
const ing_access *ing_cpu_offer_totals(ing_cpu_planner *planner, const ing_task *first, const ing_task *task,
                                       ing_dim lines);
