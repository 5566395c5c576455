// Pieces of the expressions that kernels do by themselves.
#pragma once

#include "cpu/step.h"

// If x is `op` of a number and something else, returns that other operand and sets the number. x may be NULL.
const ing_expr *ing_cpu_beside_number(const ing_expr *x, ing_expr_op op, float *out_number);
// Returns what lies inside a minimum and a maximum with numbers, either of which may be missing.
const ing_expr *ing_cpu_peel_clamp(const ing_expr *x, float *out_low, float *out_high);

// The length of the task's last axis; or 0 if that is not known, or too long for a list of values by column.
int64_t ing_cpu_listed_columns(const ing_task *task);
// The values of x by column, if it is an ING_F32 or ING_I32 constant that varies along nothing else; or NULL. Zeros
// follow, so whole vectors can be read.
void *ing_cpu_read_columns(ing_cpu_planner *planner, const ing_task *task, const ing_expr *x);

// Turns values[0..count-1], which are those of the part `known` of x, into those of x. They are ING_F32 or ING_I32, and
// at most ING_CPU_CODES. Fails if x depends on anything else, or is very large.
bool ing_cpu_tabulate(const ing_expr *x, const ing_expr *known, void *values, int count);
