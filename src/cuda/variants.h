// An engine with a range of shapes keeps kernels that were tuned at several sizes across it, so that a new shape
// compiles nothing and still runs on tiles that suit it. All variants group the tasks into the same steps.
#pragma once

#include "cuda/tuner.h"

typedef struct ing_variant {
  double size;  // of the tensor that stands for the whole, at the shapes that it was tuned for
  ing_plan_list plans;
} ing_variant;

typedef struct ing_variants {
  ing_dim size;
  ING_LIST(ing_variant) list;  // the first is for the typical shapes
} ing_variants;

ing_variants ing_tune_variants(const ing_offer *base, ing_modules *modules, ing_module *stamp);
const ing_plan_list *ing_nearest_variant(const ing_variants *variants, const int64_t *symbols);
