// Layers that slide a window over the last axes: convolution, deconvolution and pooling.
#include "network/emit.h"

enum { ROUND_DOWN, ROUND_UP, SAME_UPPER, SAME_LOWER };

static ingot_shape per_axis(const ing_net_writer *e, const char *name, int rank) {
  const ingot_shape values = ing_net_ints(e, name);
  if (values.rank != rank) ing_net_fail(e, "its window has %d dimensions, but %s has %d", rank, name, values.rank);
  return values;
}

// The window's size, having checked it against the input.
static ingot_shape window_size(const ing_net_writer *e, const char *name) {
  const ingot_shape window = ing_net_ints(e, name);
  const int rank = ing_net_shape(e, 0).rank;
  if (window.rank < 1 || window.rank + 2 != rank) {
    ing_net_fail(e, "a window of %d dimensions needs an input of %d (batch, channels, then its own), not %d",
                 window.rank, window.rank + 2, rank);
  }
  if (ingot_shape_count(&window) <= 0) ing_net_fail(e, "%s must be positive", name);
  return window;
}

// `pads_to_round_up`: the operator has no ceil_mode, so a last, partial window is made whole by padding.
static void add_window_attrs(ing_net_writer *e, const ingot_shape *window, bool pads_to_round_up) {
  const int rank = window->rank;
  const ingot_shape strides = per_axis(e, "stride_nd", rank);
  const int64_t mode = ing_net_int(e, "padding_mode");
  ing_net_attr_ints(e, "kernel_shape", window->dims, rank);
  ing_net_attr_ints(e, "strides", strides.dims, rank);
  if (mode >= SAME_UPPER) {
    ing_net_attr_text(e, "auto_pad", mode == SAME_UPPER ? "SAME_UPPER" : "SAME_LOWER");
    return;
  }
  const ingot_shape before = per_axis(e, "pre_padding", rank);
  const ingot_shape after = per_axis(e, "post_padding", rank);
  int64_t pads[2 * INGOT_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    pads[i] = before.dims[i];
    pads[rank + i] = after.dims[i] + (mode == ROUND_UP && pads_to_round_up ? strides.dims[i] - 1 : 0);
  }
  ing_net_attr_ints(e, "pads", pads, 2 * rank);
}

static const char *emit_convolution(ing_net_writer *e) {
  const bool is_transposed = e->layer->info.type == INGOT_LAYER_DECONVOLUTION;
  const ingot_shape window = window_size(e, "kernel_size_nd");
  const ingot_dtype dtype = ing_net_dtype(e, 0);
  const int64_t channels = ing_net_shape(e, 0).dims[1];
  const int64_t maps = ing_net_int(e, "num_output_maps");
  const int64_t groups = ing_net_int(e, "num_groups");
  if (channels < 0) ing_net_fail(e, "the number of its input's channels cannot be dynamic");
  if (groups < 1 || maps < 1 || channels % groups || maps % groups) {
    ing_net_fail(e, "num_groups=%ld must divide its %ld input channels and %ld output maps", groups, channels, maps);
  }
  ingot_shape shape = {window.rank + 2, {is_transposed ? channels : maps, (is_transposed ? maps : channels) / groups}};
  for (int i = 0; i < window.rank; i++) shape.dims[i + 2] = window.dims[i];
  const char *kernel =
      ing_net_input(e, 1) ? ing_net_input_as(e, 1, dtype) : ing_net_weights(e, "kernel", "KERNEL", &shape, dtype);
  const char *bias = NULL;
  if (ing_net_input(e, 2)) {
    bias = ing_net_input_as(e, 2, dtype);
  } else if (ing_net_count(e, "bias")) {
    bias = ing_net_weights(e, "bias", "BIAS", &(ingot_shape){1, {maps}}, dtype);
  }
  const char *y = ING_NODE(e, is_transposed ? "ConvTranspose" : "Conv", ing_net_input(e, 0), kernel, bias);
  add_window_attrs(e, &window, !is_transposed);
  const ingot_shape dilations = per_axis(e, "dilation_nd", window.rank);
  ing_net_attr_ints(e, "dilations", dilations.dims, window.rank);
  ing_net_attr_int(e, "group", groups);
  return y;
}

static const char *pool(ing_net_writer *e, bool averages) {
  const ingot_shape window = window_size(e, "window_size_nd");
  const char *y = ING_NODE(e, averages ? "AveragePool" : "MaxPool", ing_net_input(e, 0));
  add_window_attrs(e, &window, false);
  ing_net_attr_int(e, "ceil_mode", ing_net_int(e, "padding_mode") == ROUND_UP);
  if (averages) ing_net_attr_int(e, "count_include_pad", !ing_net_int(e, "average_count_excludes_padding"));
  return y;
}

static const char *weighted_pool(ing_net_writer *e, bool averages, double weight) {
  const char *pooled = pool(e, averages);
  return ING_NODE(e, "Mul", pooled, ing_net_number(e, ing_net_dtype(e, 0), weight));
}

static const char *emit_pooling(ing_net_writer *e) {
  enum { MAX, AVERAGE, BLEND };
  const int64_t type = ing_net_int(e, "type");
  if (type != BLEND) return pool(e, type == AVERAGE);
  const double blend = ing_net_float(e, "blend_factor");
  const char *largest = weighted_pool(e, false, 1 - blend);
  return ING_NODE(e, "Add", largest, weighted_pool(e, true, blend));
}

#define WINDOW_PARAMETERS(size)                                                                                \
  {size, ING_PARAMETER_WINDOW}, {"stride_nd", ING_PARAMETER_WINDOW, 1}, {"pre_padding", ING_PARAMETER_WINDOW}, \
      {"post_padding", ING_PARAMETER_WINDOW}, ING_CHOICE("padding_mode", 4)
#define CONVOLUTION_PARAMETERS                                                                          \
  {                                                                                                     \
    WINDOW_PARAMETERS("kernel_size_nd"), {"dilation_nd", ING_PARAMETER_WINDOW, 1}, {"num_output_maps"}, \
        {"num_groups", ING_PARAMETER_INT, 1}, {"kernel", ING_PARAMETER_WEIGHTS}, {                      \
      "bias", ING_PARAMETER_WEIGHTS                                                                     \
    }                                                                                                   \
  }

const ing_layer_def ing_window_layers[] = {
    {INGOT_LAYER_CONVOLUTION, "Convolution", 1, 3, 1, emit_convolution, CONVOLUTION_PARAMETERS},
    {INGOT_LAYER_DECONVOLUTION, "Deconvolution", 1, 3, 1, emit_convolution, CONVOLUTION_PARAMETERS},
    {INGOT_LAYER_POOLING,
     "Pooling",
     1,
     1,
     1,
     emit_pooling,
     {WINDOW_PARAMETERS("window_size_nd"),
      ING_CHOICE("type", 3),
      {"blend_factor", ING_PARAMETER_FLOAT},
      {"average_count_excludes_padding", ING_PARAMETER_INT, 1}}},
    {0},
};
