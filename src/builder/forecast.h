// What can be said at build time of a value that passes between stages. These functions raise.
#pragma once

#include "builder/stage.h"

// A dimension, or an element that the host will know. Two that are the same pointer are equal in every run.
typedef struct ing_quantity {
  int64_t min, max, typical;
  ing_dim dim;      // if it is a dimension of the first stage
  bool is_data;     // as for a symbol
  bool is_widened;  // it stands for a loop's state in any turn, so joining cannot change it
} ing_quantity;

typedef struct ing_forecast {
  ingot_kind kind;
  ing_dtype dtype;
  int rank;
  const ing_quantity *dims[ING_MAX_RANK];
  int element_count;  // 0 unless the host will know them
  const ing_quantity *elements[ING_MAX_KNOWN];
  const struct ing_forecast *item;  // fits each of a sequence's items; NULL if it has none
  bool is_guess;                    // it holds only in the likelier of two cases, except for its type
} ing_forecast;

ing_quantity *ing_new_quantity(ing_arena *arena, int64_t min, int64_t max, int64_t typical);
ing_forecast *ing_forecast_scalar(ing_arena *arena, ing_dtype dtype, const ing_quantity *element);
const ing_forecast *ing_forecast_guess_if(ing_arena *arena, const ing_forecast *forecast, bool is_guess);  // takes NULL
// The same shape, except that what varies is no longer equal to anything else; and no elements.
ing_forecast *ing_forecast_alike(ing_arena *arena, const ing_forecast *tensor);
// What fits both. It is `a` itself if that does already, and NULL if they differ in kind, type or rank. With `widen`,
// whatever differs may be any size.
const ing_forecast *ing_join_forecasts(ing_arena *arena, const ing_forecast *a, const ing_forecast *b, bool widen);

// The sequence with one more item, or NULL likewise.
const ing_forecast *ing_forecast_insert(ing_arena *arena, const ing_forecast *sequence, const ing_forecast *item);

// Imports forecasts into one stage, and then gives those of its exports.
typedef struct ing_forecaster {
  ing_arena *arena;
  const ing_flow *flow;
  const ing_forecast **frame;  // by slot
  ing_graph *graph;
  ing_table dims;        // by quantity
  ing_table quantities;  // by dimension
} ing_forecaster;

ing_importer ing_forecast_importer(ing_forecaster *forecaster);
// Puts the forecasts of a stage's exports in the frame. A profile's first stage has an importer of its own, so its
// imports go there too. False if a sequence's items have no forecast in common.
bool ing_forecast_exports(ing_forecaster *forecaster, const ing_stage *stage, bool is_first);
