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

ing_channel_scales ing_find_channel_scales(const ing_pass_options *options, const char *tensor, ing_dim channels);
ing_node *ing_times_factors(ing_node *x, ing_node *factors);  // which are ING_F32, whatever x is

const ing_node *ing_same_rows(const ing_node *x);  // its source, if x only reshapes that and keeps the last axis
uint32_t ing_depth_axes(const ing_node *layer);    // of a convolution's weights, or of a matmul's weight matrix

// For each output channel, what a layer's results lose on average if its `weights` are `rounded`; NULL if its input's
// means are unknown. `excess` is NULL, or the factors that were moved from that input into the weights.
ing_node *ing_rounding_bias(const ing_pass_options *options, const ing_node *layer, ing_node *weights,
                            ing_node *rounded, ing_node *excess);
// The map with `amounts` added to the bias that it adds to `input` along `axis`, if it adds one.
ing_node *ing_add_to_bias(ing_node *map, const ing_node *input, int axis, ing_node *amounts);

void ing_even_out_channels(ing_graph *graph, const ing_pass_options *options);
void ing_apply_scales(ing_graph *graph, const ing_pass_options *options);
void ing_make_integer_products(ing_graph *graph, const ing_pass_options *options);
void ing_keep_weights_packed(ing_graph *graph, const ing_pass_options *options);
void ing_hoist_quantizers(ing_graph *graph);
void ing_fold_requantizers(ing_graph *graph, const ing_pass_options *options);
