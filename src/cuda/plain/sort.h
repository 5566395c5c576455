// The two ways to sort, for the families that need an order.
#pragma once

#include "cuda/kernel.h"

typedef struct ing_sorting {
  const ing_task *task;  // need not be the offered one
  bool by_digits;        // else by ranks, which is quicker for short rows, and where few elements are kept
  ing_dim bound;         // or NULL. The elements are integers, and those that are not from 0 to below it go last
} ing_sorting;

bool ing_sorting_is_sensible(const ing_sorting *sorting);
double ing_sorting_us(const ing_offer *offer, const ing_sorting *sorting);
void ing_emit_sorting(ing_offer *offer, const ing_sorting *sorting);
