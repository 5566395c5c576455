// A map that takes a product's columns as several slices of equal width, as the cell of a recurrent layer does.
#pragma once

#include "cuda/kernel.h"

typedef struct ing_gates {
  const ing_task *map;  // where slice g was read, it has the result of reduction g
  int count;            // of slices
  int64_t units;        // the width of each
} ing_gates;

// The task after the offered matmul, whose columns are constant, if it is such a map. Else `map` is NULL.
ing_gates ing_gates_after(const ing_offer *offer);
