// Resize and Upsample, and the interpolation that other sampling operators share.
//
// Coordinates are worked out in float32, as exporters and ONNX Runtime do: that decides which pixel a tie goes to.
#include <math.h>

#include "ops/parts.h"

#define MAX_UNROLLED_TAPS 24
#define MAX_FUSED_TAPS 16  // past this many elements an output, axes are resized one after another

ing_taps ing_linear_taps(ing_x coordinate) {
  const ing_x low = ing_x_unary(ING_X_FLOOR, coordinate);
  const ing_x index = ing_x_cast(low, ING_I64);
  const ing_x fraction = ing_x_sub(coordinate, low);
  return (ing_taps){2, {index, ing_x_addn(index, 1)}, {ing_x_from(1, fraction), fraction}};
}

// Keys' cubic kernel, at distances up to 1 and from 1 to 2.
static ing_x cubic_near(ing_x d, double a) {
  return ing_x_addn(ing_x_mul(ing_x_addn(ing_x_muln(d, a + 2), -(a + 3)), ing_x_square(d)), 1);
}

static ing_x cubic_far(ing_x d, double a) {
  return ing_x_muln(ing_x_mul(ing_x_addn(d, -1), ing_x_square(ing_x_addn(d, -2))), a);
}

ing_taps ing_cubic_taps(ing_x coordinate, double a) {
  const ing_taps two = ing_linear_taps(coordinate);
  const ing_x after = two.weight[1];
  const ing_x before = two.weight[0];
  return (ing_taps){4,
                    {ing_x_addn(two.index[0], -1), two.index[0], two.index[1], ing_x_addn(two.index[0], 2)},
                    {cubic_far(ing_x_addn(after, 1), a), cubic_near(after, a), cubic_near(before, a),
                     cubic_far(ing_x_addn(before, 1), a)}};
}

static ing_x blend_from(ing_op *op, ing_node *x, ing_position *position, const ing_taps *taps, int axis) {
  if (axis == x->shape.rank) {
    return ing_read_at(op, x, position->at);
  }
  ing_x sum = NULL;
  for (int i = 0; i < taps[axis].count; i++) {
    position->at[axis] = taps[axis].index[i];
    ing_x term = blend_from(op, x, position, taps, axis + 1);
    if (taps[axis].count > 1) {
      const ing_dtype work = ing_real_type(term->dtype);
      term = ing_x_mul(ing_x_cast(term, work), ing_x_cast(taps[axis].weight[i], work));
    }
    sum = sum ? ing_x_add(sum, term) : term;
  }
  return sum ? sum : blend_from(op, x, position, taps, axis + 1);
}

ing_x ing_blend(ing_op *op, ing_node *x, ing_position position, const ing_taps *taps) {
  return blend_from(op, x, &position, taps, 0);
}

void ing_require_blendable(ing_op *op, const ing_node *x) {
  if (x->dtype == ING_STRING || x->dtype == ING_BOOL) {
    ing_op_invalid(op, "%s elements cannot be interpolated", ing_dtype_name(x->dtype));
  }
}

typedef enum resize_mode { NEAREST, LINEAR, CUBIC } resize_mode;
typedef enum transform { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, TF_NEAREST, TF_CROP } transform;
typedef enum rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BY_DIRECTION } rounding;

typedef struct resize_axis {
  ing_dim in, out;
  ing_x scale;  // NULL if the axis is left alone
  ing_x roi_start, roi_end;
} resize_axis;

typedef struct resize {
  resize_mode mode;
  transform transform;
  rounding rounding;
  bool antialias, exclude_outside;
  double cubic_a;
  resize_axis axes[ING_MAX_RANK];
} resize;

static ing_x source_coordinate(const resize *job, const resize_axis *axis, ing_x position) {
  const ing_x x = ing_x_cast(position, ING_F32);
  const ing_x in = ing_x_extent(axis->in, ING_F32);
  const ing_x out = ing_x_extent(axis->out, ING_F32);
  const ing_x centered = ing_x_div(ing_x_addn(x, 0.5), axis->scale);
  const ing_x several = ing_x_above(out, 1);
  const ing_x last = ing_x_addn(in, -1);
  switch (job->transform) {
    case HALF_PIXEL: return ing_x_addn(centered, -0.5);
    case PYTORCH: return ing_x_or_else(several, ing_x_addn(centered, -0.5), 0);
    case ALIGN_CORNERS: return ing_x_or_else(several, ing_x_div(ing_x_mul(x, last), ing_x_addn(out, -1)), 0);
    case ASYMMETRIC: return ing_x_div(x, axis->scale);
    case TF_NEAREST: return centered;
    case SYMMETRIC: {
      const ing_x lost = ing_x_from(1, ing_x_div(out, ing_x_mul(axis->scale, in)));
      return ing_x_addn(ing_x_add(ing_x_mul(ing_x_muln(in, 0.5), lost), centered), -0.5);
    }
    default: {
      const ing_x width = ing_x_sub(axis->roi_end, axis->roi_start);
      const ing_x inner = ing_x_div(ing_x_mul(ing_x_mul(x, width), last), ing_x_addn(out, -1));
      return ing_x_add(ing_x_mul(axis->roi_start, last),
                       ing_x_select(several, inner, ing_x_mul(ing_x_muln(width, 0.5), last)));
    }
  }
}

static ing_x round_coordinate(rounding rule, ing_x x, ing_x scale) {
  switch (rule) {
    case PREFER_FLOOR: return ing_x_unary(ING_X_CEIL, ing_x_addn(x, -0.5));
    case PREFER_CEIL: return ing_x_unary(ING_X_FLOOR, ing_x_addn(x, 0.5));
    case FLOOR: return ing_x_unary(ING_X_FLOOR, x);
    case CEIL: return ing_x_unary(ING_X_CEIL, x);
    default: return ing_x_select(ing_x_below(scale, 1), ing_x_unary(ING_X_CEIL, x), ing_x_unary(ING_X_FLOOR, x));
  }
}

// The scale if it is a whole constant, or else 0.
static int64_t whole_scale(ing_x scale) {
  const double value = scale->op == ING_X_CONST ? scale->constant.f : 0;
  return value >= 1 && value <= ING_ATTR_LIMIT && value == floor(value) ? (int64_t)value : 0;
}

static ing_taps nearest_tap(const resize *job, const resize_axis *axis, ing_x position) {
  const bool floors = job->transform == ASYMMETRIC && (job->rounding == FLOOR || job->rounding == BY_DIRECTION);
  const bool centers = job->transform <= PYTORCH && job->rounding <= PREFER_CEIL;
  if (whole_scale(axis->scale) && (floors || centers)) {
    return (ing_taps){1, {ing_x_div(position, ing_x_like(position, (double)whole_scale(axis->scale)))}};
  }
  const ing_x rounded = round_coordinate(job->rounding, source_coordinate(job, axis, position), axis->scale);
  return (ing_taps){1, {ing_x_nearest_inside(ing_x_cast(rounded, ING_I64), axis->in)}};
}

static ing_taps axis_taps(const resize *job, const resize_axis *axis, ing_x position) {
  if (job->mode == NEAREST) {
    return nearest_tap(job, axis, position);
  }
  const ing_x coordinate = source_coordinate(job, axis, position);
  ing_taps taps = job->mode == LINEAR ? ing_linear_taps(coordinate) : ing_cubic_taps(coordinate, job->cubic_a);
  ing_x total = ing_x_like(coordinate, 0);
  for (int i = 0; i < taps.count && job->exclude_outside; i++) {
    taps.weight[i] = ing_x_or_else(ing_x_inside(taps.index[i], axis->in), taps.weight[i], 0);
    total = ing_x_add(total, taps.weight[i]);
  }
  for (int i = 0; i < taps.count; i++) {
    taps.index[i] = ing_x_nearest_inside(taps.index[i], axis->in);
    taps.weight[i] = job->exclude_outside ? ing_x_div(taps.weight[i], total) : taps.weight[i];
  }
  return taps;
}

// The tables are [output position, tap].
static ing_node *apply_table(ing_op *op, ing_node *x, int k, ing_node *indices, ing_node *weights) {
  const ing_dim taps = indices->shape.dims[1];
  if (ing_dim_upper(taps) > MAX_UNROLLED_TAPS || !ing_dim_is_const(taps)) {
    ing_node *pixels = ing_cast(ing_gather(op, x, k, indices, false), weights->dtype);
    ing_node *terms = ing_binary(ING_X_MUL, pixels, ing_place(weights, k, pixels->shape.rank));
    return ing_squeeze(ing_reduce(ING_REDUCE_SUM, terms, 2U << k), 2U << k);
  }
  ing_shape shape = x->shape;
  shape.dims[k] = indices->shape.dims[0];
  ing_position source = ing_here(op);
  ing_x sum = ing_x_number(op->graph, weights->dtype, 0);
  for (int64_t tap = 0; tap < ing_dim_value(taps); tap++) {
    source.at[k] = ing_read(op, ing_place(ing_take(indices, 1, tap), k, shape.rank));
    const ing_x weight = ing_read(op, ing_place(ing_take(weights, 1, tap), k, shape.rank));
    sum = ing_x_add(sum, ing_x_mul(ing_x_cast(ing_read_at(op, x, source.at), weight->dtype), weight));
  }
  return ing_formula(op, weights->dtype, &shape, sum);
}

// When shrinking, the kernel stretches to cover all the pixels that an output stands for. Its weights form a table.
static ing_node *antialias_axis(ing_op *op, const resize *job, ing_node *x, int k) {
  const resize_axis *axis = &job->axes[k];
  const ing_x scale = ing_x_at_most(axis->scale, 1);
  const ing_x radius = ing_x_unary(ING_X_CEIL, ing_x_div(ing_x_like(scale, job->mode == LINEAR ? 1 : 2), scale));
  const ing_dim half = ing_formula_size(op, ing_x_or_else(ing_x_above(scale, 0), radius, 1), 0, ING_ATTR_LIMIT);
  const ing_shape *table = ING_DIMS(axis->out, ing_dim_muli(half, 2));
  const ing_x coordinate = source_coordinate(job, axis, ing_x_index(op->graph, 0));
  const ing_x first = ing_x_sub(ing_linear_taps(coordinate).index[1], ing_x_dim(half));
  const ing_x index = ing_x_add(first, ing_x_index(op->graph, 1));
  const ing_x distance = ing_x_mul(ing_x_unary(ING_X_ABS, ing_x_sub(ing_x_cast(index, ING_F32), coordinate)), scale);
  ing_x weight = ing_x_at_least(ing_x_from(1, distance), 0);
  if (job->mode == CUBIC) {
    weight = ing_x_select(ing_x_below(distance, 1), cubic_near(distance, job->cubic_a),
                          cubic_far(ing_x_at_most(distance, 2), job->cubic_a));
  }
  weight = job->exclude_outside ? ing_x_or_else(ing_x_inside(index, axis->in), weight, 0) : weight;
  ing_node *weights = ing_formula(op, ing_real_type(x->dtype), table, weight);
  weights = ing_binary(ING_X_DIV, weights, ing_reduce(ING_REDUCE_SUM, weights, 1U << 1));
  return apply_table(op, x, k, ing_formula(op, ING_I64, table, ing_x_nearest_inside(index, axis->in)), weights);
}

static ing_x extrapolate(ing_op *op, const resize *job, int rank, ing_x value) {
  for (int k = 0; k < rank && job->transform == TF_CROP; k++) {
    if (job->axes[k].scale) {
      const ing_x x = source_coordinate(job, &job->axes[k], ing_x_index(op->graph, k));
      const ing_x beyond = ing_x_lt(ing_x_extent(ing_dim_addi(job->axes[k].in, -1), ING_F32), x);
      const ing_x outside = ing_x_like(value, ing_attr_float(op, "extrapolation_value", 0));
      value = ing_x_select(ing_x_or(ing_x_below(x, 0), beyond), outside, value);
    }
  }
  return value;
}

static ing_node *interpolate(ing_op *op, const resize *job, ing_node *x) {
  const ing_dtype dtype = x->dtype;
  ing_shape shape = x->shape;
  ing_taps taps[ING_MAX_RANK] = {0};
  int fused = 1;
  // Outer axes go first: they shrink the image by whole rows, which leaves less to pick from within rows.
  for (int k = 0; k < shape.rank && job->antialias; k++) {
    x = job->axes[k].scale ? antialias_axis(op, job, x, k) : x;
    shape = x->shape;
  }
  for (int k = shape.rank - 1; k >= 0 && !job->antialias; k--) {
    if (!job->axes[k].scale) {
      continue;
    }
    const ing_taps own = axis_taps(job, &job->axes[k], ing_x_index(op->graph, k));
    // Where this axis grows a lot, the axes before it are far cheaper to resize on their own, while it is short.
    const bool grows =
        (double)ing_dim_typical(job->axes[k].out) * fused >= 8.0 * (double)ing_dim_typical(job->axes[k].in);
    if (fused * own.count > MAX_FUSED_TAPS || (fused > 1 && grows)) {
      x = ing_formula(op, ing_real_type(dtype), &shape, ing_blend(op, x, ing_here(op), taps));
      for (int done = k + 1; done < shape.rank; done++) {
        taps[done].count = 0;
      }
      fused = 1;
    }
    taps[k] = own;
    fused *= own.count;
    shape.dims[k] = job->axes[k].out;
  }
  const ing_x value = extrapolate(op, job, shape.rank, ing_blend(op, x, ing_here(op), taps));
  const bool rounds = ing_dtype_is_float(value->dtype) && !ing_dtype_is_float(dtype);
  return ing_formula(op, dtype, &shape, rounds ? ing_x_saturate(value, dtype) : value);
}

static void set_scale(ing_op *op, resize_axis *axis, ing_x scale) {
  if (scale->op == ING_X_CONST && !(scale->constant.f > 0 && isfinite(scale->constant.f))) {
    ing_op_invalid(op, "a scale is %g, but must be above 0", scale->constant.f);
  }
  axis->scale = scale;
  axis->out = whole_scale(scale)
                  ? ing_dim_muli(axis->in, whole_scale(scale))
                  : ing_formula_size(op, ing_x_mul(ing_x_extent(axis->in, ING_F32), scale), 0, ING_UNBOUNDED);
}

static void read_scales(ing_op *op, resize *job, ing_ints axes, int input) {
  const ing_onnx_attr *attr = op->in[input] ? NULL : ing_attr_required(op, "scales", ING_ATTR_FLOATS);
  ing_op_expect_length(op, "scales", attr ? attr->count : ing_op_count(op, input), axes.count);
  for (int i = 0; i < axes.count; i++) {
    set_scale(op, &job->axes[axes.items[i]],
              attr ? ing_x_number(op->graph, ING_F32, attr->floats[i])
                   : ing_x_cast(ing_read_flat(op, op->in[input], i), ING_F32));
  }
}

static void read_sizes(ing_op *op, resize *job, ing_ints axes) {
  const int policy =
      ing_attr_choice(op, "keep_aspect_ratio_policy", ING_CHOICES("stretch", "not_larger", "not_smaller"));
  const ing_shape sizes = ing_op_shape(op, 3);
  ing_op_expect_length(op, "sizes", sizes.rank, axes.count);
  ing_x common = NULL;
  for (int i = 0; i < axes.count; i++) {
    resize_axis *axis = &job->axes[axes.items[i]];
    const ing_dim ratio = ing_dim_div(sizes.dims[i], axis->in);
    axis->out = sizes.dims[i];
    axis->scale = ing_dim_mul(ratio, axis->in) == axis->out
                      ? ing_x_extent(ratio, ING_F32)
                      : ing_x_div(ing_x_extent(axis->out, ING_F32), ing_x_extent(axis->in, ING_F32));
    common = common ? ing_x_binary(policy == 1 ? ING_X_MIN : ING_X_MAX, common, axis->scale) : axis->scale;
  }
  for (int i = 0; i < axes.count && policy != 0; i++) {
    resize_axis *axis = &job->axes[axes.items[i]];
    axis->scale = common;
    axis->out =
        ing_formula_size(op, ing_x_addn(ing_x_mul(common, ing_x_extent(axis->in, ING_F32)), 0.5), 0, ING_UNBOUNDED);
  }
}

static bool is_given(ing_op *op, int input) { return op->in[input] && ing_op_count(op, input) > 0; }

static void read_region(ing_op *op, resize *job, ing_ints axes) {
  const bool has_region = job->transform == TF_CROP && is_given(op, 1);
  if (has_region) {
    ing_op_expect_length(op, "roi", ing_op_count(op, 1), 2 * (int64_t)axes.count);
  }
  const ing_x zero = ing_x_number(op->graph, ING_F32, 0);
  const ing_x one = ing_x_like(zero, 1);
  for (int i = 0; i < axes.count; i++) {
    resize_axis *axis = &job->axes[axes.items[i]];
    axis->roi_start = has_region ? ing_x_cast(ing_read_flat(op, op->in[1], i), ING_F32) : zero;
    axis->roi_end = has_region ? ing_x_cast(ing_read_flat(op, op->in[1], axes.count + i), ING_F32) : one;
    if (axis->scale == one && axis->roi_start == zero && axis->roi_end == one) {
      axis->scale = NULL;
    }
  }
}

static void lower_resize(ing_op *op) {
  ing_node *x = op->in[0];
  resize job = {.transform = ASYMMETRIC, .rounding = BY_DIRECTION};
  const int mode = ing_attr_choice(op, "mode", ING_CHOICES("nearest", "linear", "cubic", "bilinear"));
  job.mode = mode > CUBIC ? LINEAR : mode;
  if (job.mode != NEAREST) ing_require_blendable(op, x);
  for (int k = 0; k < x->shape.rank; k++) {
    job.axes[k].in = x->shape.dims[k];
  }
  const ing_ints axes = ing_op_axis_list(op, ing_attr_ints(op, "axes"), x->shape.rank);
  if (op->node->opset < 11 || op->def->variant) {
    read_scales(op, &job, axes, 1);
  } else {
    job.transform =
        ing_attr_choice(op, "coordinate_transformation_mode",
                        ING_CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    job.rounding =
        ing_attr_choice(op, "nearest_mode", ING_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    job.antialias = ing_attr_int(op, "antialias", 0) && job.mode != NEAREST;
    job.exclude_outside = ing_attr_int(op, "exclude_outside", 0);
    job.cubic_a = ing_attr_float(op, "cubic_coeff_a", -0.75F);
    if (is_given(op, 2) == is_given(op, 3) && axes.count > 0) {
      ing_op_invalid(op, "it must have either 'scales' or 'sizes'");
    }
    if (is_given(op, 2)) {
      read_scales(op, &job, axes, 2);
    } else {
      read_sizes(op, &job, axes);
    }
  }
  read_region(op, &job, axes);
  op->out[0] = interpolate(op, &job, x);
}

const ing_op_def ing_resize_ops[] = {
    {"Resize", 10, "a|ffi", lower_resize},
    {"Upsample", 7, "a|f", lower_resize, .variant = 1},
    {0},
};
