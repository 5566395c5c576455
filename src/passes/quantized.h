// How quantised tensors look in the IR, for the passes that make and use them.
#pragma once

#include "ir/range.h"
#include "passes/pass.h"

// (input `slot` - zero) * scale. The other two do not read that input.
typedef struct ing_dequantizer {
  int slot;
  const ing_expr *zero;   // ING_I32
  const ing_expr *scale;  // NULL where the result is still an integer
} ing_dequantizer;

// round(value) + zero, clamped to lowest..highest and cast to `dtype`. For float8 the cast does the rounding.
typedef struct ing_quantizer {
  ing_dtype dtype;
  const ing_expr *value;
  double zero, lowest, highest;
} ing_quantizer;

bool ing_is_byte(ing_dtype dtype);  // ING_I8 or ING_U8
bool ing_is_code(ing_dtype dtype);  // those, or ING_F8E4M3
ing_range ing_range_of_code(ing_dtype dtype);
bool ing_match_dequantizer(const ing_node *map, ing_dequantizer *out);
bool ing_match_quantizer(const ing_expr *x, ing_quantizer *out);
const ing_expr *ing_quantizer_expr(const ing_quantizer *q);

// The scales of a tensor whose outlier channels have their own.
typedef struct ing_channel_scales {
  const char *name;  // under which the common scale is listed: the tensor's, followed by "[*]"
  double common, largest;
  ing_node *excess;  // ING_F32 [channels]: each one's scale over the common one. NULL for any other tensor
} ing_channel_scales;

ing_channel_scales ing_find_channel_scales(const ing_pass_options *options, const ing_node *x, ing_dim channels);
ing_node *ing_times_factors(ing_node *x, ing_node *factors);  // which are ING_F32, whatever x is

void ing_even_out_channels(ing_graph *graph, const ing_pass_options *options);
void ing_apply_scales(ing_graph *graph, const ing_pass_options *options);
void ing_make_integer_products(ing_graph *graph, const ing_pass_options *options);
void ing_keep_weights_packed(ing_graph *graph, const ing_pass_options *options);
void ing_hoist_quantizers(ing_graph *graph);
void ing_fold_requantizers(ing_graph *graph, const ing_pass_options *options);
