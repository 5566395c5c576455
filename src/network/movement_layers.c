// Layers that make, move or convert data without arithmetic on it, and resizing.
#include <limits.h>

#include "network/emit.h"

static const char *emit_constant(ing_net_writer *e) {
  const ingot_shape shape = ing_net_ints(e, "shape");
  if (ingot_shape_count(&shape) < 0) ing_net_fail(e, "its shape must be set, and cannot be dynamic");
  return ing_net_weights(e, "weights", "CONSTANT", &shape, INGOT_NO_TYPE);
}

static const char *emit_identity(ing_net_writer *e) {
  const ingot_dtype dtype = e->layer->info.settings.output_dtype;
  return dtype ? ing_net_input_as(e, 0, dtype) : ing_net_input(e, 0);
}

static const char *emit_cast(ing_net_writer *e) {
  return ing_net_cast(e, ing_net_input(e, 0), (ingot_dtype)ing_net_int(e, "to_type"));
}

static const char *emit_shape(ing_net_writer *e) { return ING_NODE(e, "Shape", ing_net_input(e, 0)); }

static const char *emit_concatenation(ing_net_writer *e) {
  const ingot_dtype dtype = ing_net_common_dtype(e, 0);
  const char **inputs = ING_NEW(e->network->arena, const char *, e->layer->inputs.count + 1);
  for (int i = 0; i < e->layer->inputs.count; i++) inputs[i] = ing_net_input_as(e, i, dtype);
  const char *y = ing_net_node(e, "Concat", inputs);
  ing_net_attr_int(e, "axis", ing_net_int(e, "axis"));
  return y;
}

// A permutation may be longer than the rank, since TensorRT's always has eight entries.
static const char *transpose(ing_net_writer *e, const char *x, int rank, const char *name) {
  const ingot_shape order = ing_net_ints(e, name);
  if (order.rank < 0 || rank == 0) return x;
  if (order.rank < rank) ing_net_fail(e, "%s has %d entries, but the tensor has rank %d", name, order.rank, rank);
  x = ING_NODE(e, "Transpose", x);
  ing_net_attr_ints(e, "perm", order.dims, rank);
  return x;
}

// The number of values in an input that gives one for each axis.
static int list_length(const ing_net_writer *e, int index) {
  const ingot_shape shape = ing_net_shape(e, index);
  if (shape.rank != 1 || shape.dims[0] < 0 || shape.dims[0] > INGOT_MAX_RANK) {
    ing_net_fail(e, "input %d must be a vector of fixed length, with an integer for each axis", index);
  }
  return (int)shape.dims[0];
}

static const char *emit_shuffle(ing_net_writer *e) {
  int rank = ing_net_shape(e, 0).rank;
  const char *y = transpose(e, ing_net_input(e, 0), rank, "first_transpose");
  const ingot_shape dims = ing_net_ints(e, "reshape_dims");
  if (ing_net_input(e, 1) || dims.rank >= 0) {
    rank = ing_net_input(e, 1) ? list_length(e, 1) : dims.rank;
    y = ING_NODE(e, "Reshape", y, ing_net_input(e, 1) ? ing_net_input_as(e, 1, INGOT_INT64) : ing_net_list(e, &dims));
    ing_net_attr_int(e, "allowzero", !ing_net_int(e, "zero_is_placeholder"));
  }
  return transpose(e, y, rank, "second_transpose");
}

static const char *gather(ing_net_writer *e, const char *x, const char *indices, int64_t axis) {
  const char *y = ING_NODE(e, "Gather", x, indices);
  ing_net_attr_int(e, "axis", axis);
  return y;
}

static const char *emit_gather(ing_net_writer *e) {
  enum { DEFAULT, ELEMENT, ND };
  const int64_t mode = ing_net_int(e, "mode");
  const int64_t batch_rank = ing_net_int(e, "num_elementwise_dims");
  if (batch_rank && mode != ND) ing_net_fail(e, "num_elementwise_dims is offered only with GatherMode.ND");
  if (mode == DEFAULT) return gather(e, ing_net_input(e, 0), ing_net_input(e, 1), ing_net_int(e, "axis"));
  const char *indices = ing_net_input_as(e, 1, INGOT_INT64);
  const char *y = ING_NODE(e, mode == ND ? "GatherND" : "GatherElements", ing_net_input(e, 0), indices);
  ing_net_attr_int(e, mode == ND ? "batch_dims" : "axis", mode == ND ? batch_rank : ing_net_int(e, "axis"));
  return y;
}

static const char *emit_padding(ing_net_writer *e) {
  const ingot_shape before = ing_net_ints(e, "pre_padding_nd");
  const ingot_shape after = ing_net_ints(e, "post_padding_nd");
  if (before.rank < 0 || before.rank != after.rank) ing_net_fail(e, "its two paddings must have equal lengths");
  ingot_shape axes = {before.rank};
  for (int i = 0; i < axes.rank; i++) axes.dims[i] = i - axes.rank;
  const char *first = ing_net_list(e, &before);
  const char *pads = ING_NODE(e, "Concat", first, ing_net_list(e, &after));
  ing_net_attr_int(e, "axis", 0);
  return ING_NODE(e, "Pad", ing_net_input(e, 0), pads, "", ing_net_list(e, &axes));
}

// Slices: output position i of an axis reads start + i * stride, and the mode says what lies outside the input.

enum { STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT };
enum { START, SIZE, STRIDE };

static const char *const slice_lists[] = {"start", "shape", "stride"};

// The start, size or stride along one axis: an int64 [1], whose value is `fixed` unless it comes from an input.
typedef struct slice_term {
  const char *name;
  bool is_fixed;
  int64_t fixed;
} slice_term;

static slice_term read_term(ing_net_writer *e, int which, int axis) {
  const int rank = ing_net_shape(e, 0).rank;
  const bool is_input = ing_net_input(e, which + 1) != NULL;
  const ingot_shape values = ing_net_ints(e, slice_lists[which]);
  const int length = is_input ? list_length(e, which + 1) : values.rank;
  if (length != rank)
    ing_net_fail(e, "its %s has %d values, but the input has rank %d", slice_lists[which], length, rank);
  if (!is_input) return (slice_term){ing_net_index(e, values.dims[axis]), true, values.dims[axis]};
  const char *list = ing_net_input_as(e, which + 1, INGOT_INT64);
  return (slice_term){gather(e, list, ing_net_index(e, axis), 0)};
}

// Refuses a slice that is sure to leave its input. Returns whether it is sure to stay inside.
static bool check_bounds(const ing_net_writer *e, const slice_term *terms, int axis) {
  const int64_t extent = ing_net_shape(e, 0).dims[axis];
  if (!terms[START].is_fixed || !terms[SIZE].is_fixed || !terms[STRIDE].is_fixed) return false;
  if (!terms[SIZE].fixed) return true;
  const double first = (double)terms[START].fixed;
  const double last = first + (((double)terms[SIZE].fixed - 1) * (double)terms[STRIDE].fixed);
  if (first < 0 || last < 0) {
    ing_net_fail(e, "along axis %d it reads positions %.0f to %.0f, but they count from 0", axis, first, last);
  }
  if (extent >= 0 && (first >= (double)extent || last >= (double)extent)) {
    ing_net_fail(e, "along axis %d it reads positions %.0f to %.0f, but the input has %ld", axis, first, last, extent);
  }
  return extent >= 0;
}

// ONNX's Slice stops at the end of its input. A reshape to the size that was asked for makes that an error.
static const char *require_size(ing_net_writer *e, const char *x, const char *size, int axis) {
  const char *before = ING_NODE(e, "Shape", x);
  ing_net_attr_int(e, "end", axis);
  const char *after = ING_NODE(e, "Shape", x);
  ing_net_attr_int(e, "start", axis + 1);
  const char *shape = ING_NODE(e, "Concat", before, size, after);
  ing_net_attr_int(e, "axis", 0);
  const char *y = ING_NODE(e, "Reshape", x, shape);
  ing_net_attr_int(e, "allowzero", 1);
  return y;
}

static const char *fill_outside(ing_net_writer *e, const char *y, const char *is_inside, int axis) {
  const ingot_dtype dtype = ing_net_dtype(e, 0);
  ingot_shape column = {ing_net_shape(e, 0).rank - axis, {-1}};
  for (int i = 1; i < column.rank; i++) column.dims[i] = 1;
  const char *mask = ING_NODE(e, "Reshape", is_inside, ing_net_list(e, &column));
  return ING_NODE(e, "Where", mask, y,
                  ing_net_input(e, 4) ? ing_net_input_as(e, 4, dtype) : ing_net_number(e, dtype, 0));
}

static const char *sample_axis(ing_net_writer *e, const char *x, const slice_term *terms, int axis, int64_t mode) {
  const char *zero = ing_net_number(e, INGOT_INT64, 0);
  const char *one = ing_net_number(e, INGOT_INT64, 1);
  const char *steps = ING_NODE(e, "Range", zero, ING_NODE(e, "Squeeze", terms[SIZE].name), one);
  const char *wanted = ING_NODE(e, "Add", ING_NODE(e, "Mul", steps, terms[STRIDE].name), terms[START].name);
  if (mode == STRICT_BOUNDS) return gather(e, x, wanted, axis);
  const char *shape = ING_NODE(e, "Shape", x);
  const char *extent = gather(e, shape, ing_net_index(e, axis), 0);
  if (mode == WRAP) return gather(e, x, ING_NODE(e, "Mod", wanted, extent), axis);
  const char *last = ING_NODE(e, "Sub", extent, one);
  if (mode == REFLECT) {
    const char *period = ING_NODE(e, "Max", ING_NODE(e, "Add", last, last), one);
    const char *phase = ING_NODE(e, "Mod", wanted, period);
    return gather(e, x, ING_NODE(e, "Min", phase, ING_NODE(e, "Sub", period, phase)), axis);
  }
  const char *nearest = ING_NODE(e, "Min", ING_NODE(e, "Max", wanted, zero), last);
  const char *y = gather(e, x, nearest, axis);
  return mode == CLAMP ? y : fill_outside(e, y, ING_NODE(e, "Equal", nearest, wanted), axis);
}

static const char *emit_slice(ing_net_writer *e) {
  const int64_t mode = ing_net_int(e, "mode");
  const char *y = ing_net_input(e, 0);
  for (int axis = 0; axis < ing_net_shape(e, 0).rank; axis++) {
    slice_term terms[3];
    for (int which = START; which <= STRIDE; which++) terms[which] = read_term(e, which, axis);
    if (terms[SIZE].is_fixed && terms[SIZE].fixed < 0) {
      ing_net_fail(e, "its shape is %ld along axis %d; give a dynamic shape as input 2", terms[SIZE].fixed, axis);
    }
    const bool is_inside = mode == STRICT_BOUNDS && check_bounds(e, terms, axis);
    if (mode != STRICT_BOUNDS || !terms[STRIDE].is_fixed || terms[STRIDE].fixed <= 0) {
      y = sample_axis(e, y, terms, axis, mode);
      continue;
    }
    // The common case is an ONNX Slice, which costs nothing: its reader steps through the input.
    const char *end = ING_NODE(e, "Add", terms[START].name, ING_NODE(e, "Mul", terms[SIZE].name, terms[STRIDE].name));
    y = ING_NODE(e, "Slice", y, terms[START].name, end, ing_net_index(e, axis), terms[STRIDE].name);
    if (!is_inside) y = require_size(e, y, terms[SIZE].name, axis);
  }
  return y;
}

static const char *emit_resize(ing_net_writer *e) {
  static const char *const modes[] = {"nearest", "linear", "cubic"};
  static const char *const transformations[] = {"align_corners", "asymmetric", "half_pixel"};
  static const char *const roundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};
  enum { HALF_PIXEL = 2 };
  const ingot_shape shape = ing_net_ints(e, "shape");
  const char *scales = "";
  const char *sizes = NULL;
  if (ing_net_input(e, 1) || shape.rank >= 0) {
    sizes = ing_net_input(e, 1) ? ing_net_input_as(e, 1, INGOT_INT64) : ing_net_list(e, &shape);
  } else if (ing_net_is_set(e, "scales")) {
    const ingot_value factors = ing_layer_parameter(e->network, e->layer, "scales");
    scales = ing_net_constant(e, &factors);
  } else {
    ing_net_fail(e, "it needs a shape, scales, or a shape tensor as its second input");
  }
  const char *y = ING_NODE(e, "Resize", ing_net_input(e, 0), "", scales, sizes);
  const int64_t transformation = ing_net_int(e, "coordinate_transformation");
  const bool starts_at_corner = transformation == HALF_PIXEL && ing_net_int(e, "selector_for_single_pixel");
  ing_net_attr_text(e, "mode", modes[ing_net_int(e, "resize_mode")]);
  ing_net_attr_text(e, "coordinate_transformation_mode",
                    starts_at_corner ? "pytorch_half_pixel" : transformations[transformation]);
  ing_net_attr_text(e, "nearest_mode", roundings[ing_net_int(e, "nearest_rounding")]);
  ing_net_attr_float(e, "cubic_coeff_a", ing_net_float(e, "cubic_coeff"));
  ing_net_attr_int(e, "exclude_outside", ing_net_int(e, "exclude_outside"));
  return y;
}

const ing_layer_def ing_movement_layers[] = {
    {INGOT_LAYER_CONSTANT,
     "Constant",
     0,
     0,
     1,
     emit_constant,
     {{"shape", ING_PARAMETER_INTS}, {"weights", ING_PARAMETER_WEIGHTS}}},
    {INGOT_LAYER_IDENTITY, "Identity", 1, 1, 1, emit_identity},
    {INGOT_LAYER_CAST, "Cast", 1, 1, 1, emit_cast, {ING_CHOICE("to_type", ING_DTYPE_COUNT)}},
    {INGOT_LAYER_SHAPE, "Shape", 1, 1, 1, emit_shape},
    {INGOT_LAYER_CONCATENATION, "Concatenation", 1, INT_MAX, 1, emit_concatenation, {{"axis", ING_PARAMETER_CHANNELS}}},
    {INGOT_LAYER_SHUFFLE,
     "Shuffle",
     1,
     2,
     1,
     emit_shuffle,
     {{"first_transpose", ING_PARAMETER_INTS},
      {"reshape_dims", ING_PARAMETER_INTS},
      {"second_transpose", ING_PARAMETER_INTS},
      {"zero_is_placeholder", ING_PARAMETER_INT, 1}}},
    {INGOT_LAYER_GATHER, "Gather", 2, 2, 1, emit_gather, {{"axis"}, ING_CHOICE("mode", 3), {"num_elementwise_dims"}}},
    {INGOT_LAYER_PADDING,
     "Padding",
     1,
     1,
     1,
     emit_padding,
     {{"pre_padding_nd", ING_PARAMETER_INTS}, {"post_padding_nd", ING_PARAMETER_INTS}}},
    {INGOT_LAYER_SLICE,
     "Slice",
     1,
     5,
     1,
     emit_slice,
     {{"start", ING_PARAMETER_INTS},
      {"shape", ING_PARAMETER_INTS},
      {"stride", ING_PARAMETER_INTS},
      ING_CHOICE("mode", 5)}},
    {INGOT_LAYER_RESIZE,
     "Resize",
     1,
     2,
     1,
     emit_resize,
     {{"shape", ING_PARAMETER_INTS},
      {"scales", ING_PARAMETER_FLOATS},
      ING_CHOICE("resize_mode", 3),
      {"coordinate_transformation", ING_PARAMETER_INT, 1, 3},
      {"nearest_rounding", ING_PARAMETER_INT, 2, 4},
      ING_CHOICE("selector_for_single_pixel", 2),
      {"cubic_coeff", ING_PARAMETER_FLOAT, -0.75F},
      {"exclude_outside"}}},
    {0},
};
