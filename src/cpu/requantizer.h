// Recognises the endings of quantised layers that a kernel can apply to its integer sums.
#pragma once

#include "cpu/narrow.h"
#include "cpu/step.h"

enum { ING_CPU_OFFSETS, ING_CPU_SCALES, ING_CPU_BIASES, ING_CPU_SHIFT_TERMS, ING_CPU_STRETCH_TERMS, ING_CPU_TERMS };

// One of a requantizer's terms, which go by column. Both are NULL if it has no such term.
typedef struct ing_cpu_term {
  const char *values;
  const ing_access *read;  // where they are not known before the run
} ing_cpu_term;

typedef struct ing_cpu_requantizer_plan {
  ing_cpu_requantizer how;
  ing_cpu_term terms[ING_CPU_TERMS];
  const ing_access *out, *second, *residual;  // the last two may be NULL
} ing_cpu_requantizer_plan;

// NULL if the task's writes have another form.
const ing_cpu_requantizer_plan *ing_cpu_plan_requantizer(ing_cpu_planner *planner, const ing_task *task);

// If a write stores grid(x) as ING_I16, where the grid has a step of 1, returns x and sets the grid. Else NULL.
const ing_expr *ing_cpu_match_halves(ing_arena *arena, const ing_write *write, ing_cpu_grid *out_grid);

// The byte that a write stores for each code, if it depends on `part` alone, which has values[code]; or NULL.
uint8_t *ing_cpu_tabulate_write(ing_arena *arena, const ing_write *write, const ing_expr *part, const void *values);
// Whether each entry of a table is its index, exclusive-or the first entry.
bool ing_cpu_only_flips(const uint8_t *table);
