// Emitting expressions when some of their parts have been computed already, as loads of whole vectors are.
#pragma once

#include "cuda/emit.h"

typedef struct ing_known_value {
  const ing_expr *x;
  const char *name;
} ing_known_value;

typedef struct ing_value_options {
  const ing_shape *space;  // what positions range over, if it is known: small ones get 32-bit arithmetic
  ING_LIST(ing_known_value) known;
  uint64_t rounded_roots;  // a bit for each root that the caller goes on to round
} ing_value_options;

void ing_emit_values_with(ing_launch *launch, const ing_task *task, const ing_leaves *leaves,
                          const ing_value_options *options, int root_count, const ing_expr *const *roots,
                          const char **out_names);

// A cast to 8 bits of round(value), which whole numbers clamp to low..high and then shift.
typedef struct ing_quantisation {
  const ing_expr *value;
  int low, high, shift;
} ing_quantisation;
bool ing_is_quantisation(const ing_expr *cast, ing_quantisation *out);

// A name that the launch's source has not used.
const char *ing_fresh_name(ing_launch *launch);

// Where ING_I64 indices along the first `count` axes lead: a test that all are in range, and the offset.
typedef struct ing_lookup {
  const char *inside, *offset;
} ing_lookup;
ing_lookup ing_emit_lookup(ing_launch *launch, const ing_access *access, int count, const char *const *indices);
