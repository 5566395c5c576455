// The operators of object detectors: suppression of overlapping boxes, and pooling over regions.
#include <math.h>

#include "ops/parts.h"

// Reads the two numbers of a box that belong to the same image axis as the map's position; true for the first.
static ing_x read_pair(ing_op *op, ing_node *boxes, ing_x *out_pair) {
  ing_position source = ing_here(op);
  ing_x *column = &source.at[boxes->shape.rank - 1];
  const ing_x is_first = ing_x_below(*column, 2);
  *column = ing_x_and(*column, ing_x_int(op->graph, 1));
  out_pair[0] = ing_read_at(op, boxes, source.at);
  *column = ing_x_addn(*column, 2);
  out_pair[1] = ing_read_at(op, boxes, source.at);
  return is_first;
}

ing_node *ing_corners_from_centers(ing_op *op, ing_node *boxes) {
  ing_x pair[2];
  const ing_x is_low = read_pair(op, boxes, pair);
  const ing_x half = ing_x_muln(pair[1], 0.5);
  return ing_formula(op, ING_F32, &boxes->shape,
                     ing_x_select(is_low, ing_x_sub(pair[0], half), ing_x_add(pair[0], half)));
}

ing_node *ing_sorted_corners(ing_op *op, ing_node *boxes) {
  ing_x pair[2];
  const ing_x is_low = read_pair(op, boxes, pair);
  return ing_formula(op, ING_F32, &boxes->shape,
                     ing_x_select(is_low, ing_x_min(pair[0], pair[1]), ing_x_max(pair[0], pair[1])));
}

ing_suppression ing_suppress(ing_op *op, ing_node *boxes, ing_node *scores, ing_dim considered, ing_x min_score,
                             ing_x max_overlap, ing_x limit) {
  ing_node *order = ing_sort(scores, considered, true);
  ing_position source = ing_here(op);
  source.at[boxes->shape.rank - 2] = ing_read(op, ing_place(order, 0, 4));
  source.at[boxes->shape.rank - 1] = ing_x_index(op->graph, 3);
  ing_shape shape = order->shape;
  ing_push_dim(&shape, ing_op_dim(op, 4));
  ing_node *sorted = ing_formula(op, ING_F32, &shape, ing_read_at(op, ing_sorted_corners(op, boxes), source.at));
  const ing_x score = ing_x_cast(ing_read(op, ing_gather_along(op, scores, 2, order)), ING_F32);
  ing_node *eligible = ing_formula(op, ING_BOOL, &order->shape, ing_x_lt(min_score, score));
  ing_node *kept = ing_nms(ing_merge_axes(sorted, 0, 2), ing_merge_axes(eligible, 0, 2),
                           ing_formula(op, ING_F32, ING_SCALAR_SHAPE, max_overlap),
                           ing_formula(op, ING_I64, ING_SCALAR_SHAPE, limit));
  return (ing_suppression){order, ing_reshape(kept, &order->shape)};
}

// A threshold usually leaves few boxes, and only that many need sorting and comparing.
static ing_dim most_above(ing_op *op, ing_node *scores, ing_x min_score) {
  const ing_x passes = ing_x_lt(min_score, ing_x_cast(ing_read(op, scores), ING_F32));
  ing_node *counts = ing_sum_of(op, scores, ing_x_or(passes, ing_x_is_nan(ing_read(op, scores))), 1U << 2);
  const ing_x most = ing_x_at_least(ing_read_flat(op, ing_reduce(ING_REDUCE_MAX, counts, ing_axis_range(0, 2)), 0), 0);
  return ing_dim_min(ing_formula_size(op, most, 0, ing_dim_upper(scores->shape.dims[2])), scores->shape.dims[2]);
}

static void lower_non_max_suppression(ing_op *op) {
  ing_node *scores = ing_op_input(op, 1, 3, 3);
  const ing_dim *dims = scores->shape.dims;
  ing_node *boxes = ing_expect_shape(op, op->in[0], ING_DIMS(dims[0], dims[2], ing_op_dim(op, 4)), "'boxes'");
  boxes = ing_attr_int(op, "center_point_box", 0) ? ing_corners_from_centers(op, boxes) : boxes;
  const ing_x limit = ing_x_at_least(ing_read_input(op, 2, ing_x_int(op->graph, 0)), 0);
  const ing_x overlap = ing_read_input(op, 3, ing_x_number(op->graph, ING_F32, 0));
  const ing_x min_score = ing_read_input(op, 4, ing_x_like(overlap, -INFINITY));
  const ing_dim considered = op->in[4] ? most_above(op, scores, min_score) : dims[2];
  const ing_suppression result = ing_suppress(op, boxes, scores, considered, min_score, overlap, limit);
  ing_node *positions = ing_true_positions(op, result.kept);
  ing_x at[3];
  ing_unravel(ing_read(op, ing_place(positions, 0, 2)), 3, result.kept->shape.dims, at);
  const ing_x column = ing_x_index(op->graph, 1);
  const ing_x rest = ing_x_select(ing_x_equals(column, 1), at[1], ing_read_at(op, result.order, at));
  op->out[0] = ing_formula(op, ING_I64, ING_DIMS(positions->shape.dims[0], ing_op_dim(op, 3)),
                           ing_x_select(ing_x_equals(column, 0), at[0], rest));
}

// Regions are pooled as a tensor [region, channel, bin, sample row, sample column]. With the bins on one axis, a CPU
// takes many of them in a tile.
enum { REGION, CHANNEL, BIN, SAMPLE, SAMPLES_RANK = SAMPLE + 2 };

#define SAMPLE_AXES (3U << SAMPLE)
#define MAX_SAMPLES (1 << 16)  // along one side of a bin

static ing_x read_column(ing_op *op, ing_node *table, int column) {
  return ing_read_at(op, table, (ing_x[]){ing_x_index(op->graph, REGION), ing_x_int(op->graph, column)});
}

// The row (0) or the column (1) of the map's bin.
static ing_x bin_place(ing_op *op, const int64_t *bins, int k) {
  return ing_x_binary(k == 0 ? ING_X_DIV : ING_X_REM, ing_x_index(op->graph, BIN), ing_x_int(op->graph, bins[1]));
}

static ing_node *arrange_bins(ing_op *op, ing_node *y, const int64_t *bins) {
  return ing_reshape(y, ING_DIMS(y->shape.dims[0], y->shape.dims[1], ing_op_dim(op, bins[0]), ing_op_dim(op, bins[1])));
}

ing_dim ing_most_samples(ing_op *op, ing_dim regions, ing_x samples) {
  ing_node *most = ing_reduce(ING_REDUCE_MAX, ing_formula(op, ING_I64, ING_DIMS(regions), samples), 1U);
  return ing_size(ing_formula(op, ING_I64, NULL, ing_x_at_least(ing_read_flat(op, most, 0), 1)), 1, MAX_SAMPLES, 2);
}

// A sample within a pixel of the image reads its edge; one further out counts as 0.
static ing_taps sample_taps(ing_x coordinate, ing_dim extent, ing_x is_used) {
  const ing_x size = ing_x_extent(extent, coordinate->dtype);
  const ing_x is_near = ing_x_and(ing_x_le(ing_x_like(coordinate, -1), coordinate), ing_x_le(coordinate, size));
  ing_taps taps = ing_linear_taps(ing_x_min(ing_x_at_least(coordinate, 0), ing_x_addn(size, -1)));
  for (int i = 0; i < taps.count; i++) {
    taps.index[i] = ing_x_nearest_inside(taps.index[i], extent);
    taps.weight[i] = ing_x_or_else(ing_x_and(is_near, is_used), taps.weight[i], 0);
  }
  return taps;
}

// ONNX's maximum is over the four weighted neighbours, rather than over their sums.
static ing_x largest_term(ing_op *op, ing_node *x, ing_position source, const ing_taps *taps) {
  ing_x largest = NULL;
  for (int i = 0; i < 4; i++) {
    source.at[2] = taps[2].index[i / 2];
    source.at[3] = taps[3].index[i % 2];
    const ing_x term =
        ing_x_mul(ing_x_mul(taps[2].weight[i / 2], taps[3].weight[i % 2]), ing_read_at(op, x, source.at));
    largest = largest ? ing_x_max(largest, term) : term;
  }
  return largest;
}

typedef struct roi_pooling {
  int64_t bins[2];
  int64_t samples;  // along each side of a bin; 0 or less for about one a pixel
  double scale;
  bool half_pixel, by_maximum;
} roi_pooling;

// How a region's bins are sampled along one axis of the image.
typedef struct roi_axis {
  ing_x start, bin, samples;
} roi_axis;

static roi_axis read_roi_axis(ing_op *op, ing_node *rois, const roi_pooling *how, int k) {
  const double offset = how->half_pixel ? -0.5 : 0;
  const ing_x start = ing_x_addn(ing_x_muln(read_column(op, rois, 1 - k), how->scale), offset);
  const ing_x span = ing_x_sub(ing_x_addn(ing_x_muln(read_column(op, rois, 3 - k), how->scale), offset), start);
  const ing_x bin = ing_x_div(how->half_pixel ? span : ing_x_at_least(span, 1), ing_x_like(span, (double)how->bins[k]));
  return (roi_axis){start, bin,
                    how->samples > 0 ? ing_x_int(op->graph, how->samples)
                                     : ing_x_at_least(ing_x_cast(ing_x_unary(ING_X_CEIL, bin), ING_I64), 0)};
}

static ing_x sample_coordinate(const roi_axis *axis, ing_x bin, ing_x sample) {
  const ing_dtype real = axis->bin->dtype;
  const ing_x within = ing_x_div(ing_x_mul(ing_x_addn(ing_x_cast(sample, real), 0.5), axis->bin),
                                 ing_x_cast(ing_x_at_least(axis->samples, 1), real));
  return ing_x_add(ing_x_add(axis->start, ing_x_mul(ing_x_cast(bin, real), axis->bin)), within);
}

// Samples that are at most a pixel apart share their neighbours: n of them read n + 1 pixels. This returns the share of
// each such pixel in a bin's sum, as [region, bin, pixel], and gives the first pixels as [region, bin].
static ing_node *pixel_shares(ing_op *op, const roi_axis *axis, ing_dim regions, int64_t bins, ing_dim extent,
                              ing_node **out_first) {
  const ing_dim most = ing_most_samples(op, regions, axis->samples);
  const ing_x bin = ing_x_index(op->graph, 1), sample = ing_x_index(op->graph, 3);
  const ing_x yes = ing_x_number(op->graph, ING_BOOL, 1);
  const ing_x first = sample_taps(sample_coordinate(axis, bin, ing_x_like(bin, 0)), extent, yes).index[0];
  const ing_x pixel = ing_x_add(first, ing_x_index(op->graph, 2));
  const ing_taps taps = sample_taps(sample_coordinate(axis, bin, sample), extent, ing_x_lt(sample, axis->samples));
  const ing_x share = ing_x_add(ing_x_or_else(ing_x_eq(taps.index[0], pixel), taps.weight[0], 0),
                                ing_x_or_else(ing_x_eq(taps.index[1], pixel), taps.weight[1], 0));
  const ing_shape *shape = ING_DIMS(regions, ing_op_dim(op, bins), ing_dim_addi(most, 1), most);
  *out_first = ing_formula(op, ING_I64, ING_DIMS(regions, shape->dims[1]), first);
  return ing_squeeze(ing_reduce(ING_REDUCE_SUM, ing_formula(op, share->dtype, shape, share), 1U << 3), 1U << 3);
}

// These two give the terms of each bin, and add the two axes along which they lie to the shape.
static ing_x weighted_pixels(ing_op *op, ing_node *x, ing_position source, const roi_axis *axes, const roi_pooling *how,
                             ing_shape *shape) {
  const ing_position here = ing_here(op);
  ing_x weights[2];
  for (int k = 0; k < 2; k++) {
    ing_node *first = NULL;
    ing_node *shares = pixel_shares(op, &axes[k], shape->dims[REGION], how->bins[k], x->shape.dims[2 + k], &first);
    const ing_x at[] = {here.at[REGION], bin_place(op, how->bins, k), here.at[SAMPLE + k]};
    ing_push_dim(shape, shares->shape.dims[2]);
    weights[k] = ing_read_at(op, shares, at);
    source.at[2 + k] = ing_x_add(ing_read_at(op, first, at), at[2]);
  }
  return ing_x_mul(ing_x_mul(weights[0], weights[1]), ing_read_at(op, x, source.at));
}

static ing_x blended_samples(ing_op *op, ing_node *x, ing_position source, const roi_axis *axes, const roi_pooling *how,
                             ing_shape *shape) {
  const ing_position here = ing_here(op);
  ing_taps taps[4] = {0};
  ing_x is_used = ing_x_number(op->graph, ING_BOOL, 1);
  for (int k = 0; k < 2; k++) {
    const bool is_fixed = how->samples > 0;
    const ing_x exists = is_fixed ? ing_x_like(is_used, 1) : ing_x_lt(here.at[SAMPLE + k], axes[k].samples);
    ing_push_dim(shape,
                 is_fixed ? ing_op_dim(op, how->samples) : ing_most_samples(op, shape->dims[REGION], axes[k].samples));
    taps[2 + k] = sample_taps(sample_coordinate(&axes[k], bin_place(op, how->bins, k), here.at[SAMPLE + k]),
                              x->shape.dims[2 + k], exists);
    is_used = ing_x_and(is_used, exists);
  }
  return how->by_maximum ? ing_x_or_else(is_used, largest_term(op, x, source, taps), -INFINITY)
                         : ing_blend(op, x, source, taps);
}

static ing_node *align_regions(ing_op *op, ing_node *x, ing_node *rois, ing_node *images, const roi_pooling *how) {
  ing_shape shape = *ING_DIMS(rois->shape.dims[0], x->shape.dims[1], ing_op_dim(op, how->bins[0] * how->bins[1]));
  ing_position source = ing_here(op);
  source.at[0] = ing_checked_index(op, ing_read_index(op, ing_place(images, 0, SAMPLES_RANK)), x->shape.dims[0]);
  const roi_axis axes[] = {read_roi_axis(op, rois, how, 0), read_roi_axis(op, rois, how, 1)};
  const ing_x term =
      (how->samples > 0 || how->by_maximum ? blended_samples : weighted_pixels)(op, x, source, axes, how, &shape);
  ing_node *all = ing_formula(op, term->dtype, &shape, term);
  ing_node *y =
      ing_squeeze(ing_reduce(how->by_maximum ? ING_REDUCE_MAX : ING_REDUCE_SUM, all, SAMPLE_AXES), SAMPLE_AXES);
  const ing_x total = ing_read(op, y), count = ing_x_mul(axes[0].samples, axes[1].samples);
  const ing_x result = how->by_maximum ? total : ing_x_div(total, ing_x_cast(count, total->dtype));
  return ing_formula(op, x->dtype, &y->shape, ing_x_or_else(ing_x_above(count, 0), result, 0));
}

void ing_roi_align(ing_op *op, bool half_pixel, bool by_maximum) {
  const roi_pooling how = {
      .bins = {ing_attr_size(op, "output_height", 1, 1), ing_attr_size(op, "output_width", 1, 1)},
      .samples = ing_attr_size(op, "sampling_ratio", -ING_ATTR_LIMIT, 0),
      .scale = ing_attr_float(op, "spatial_scale", 1),
      .half_pixel = half_pixel,
      .by_maximum = by_maximum,
  };
  ing_node *images = ing_op_input(op, 2, 1, 1);
  ing_node *rois = ing_expect_shape(op, op->in[1], ING_DIMS(images->shape.dims[0], ing_op_dim(op, 4)), "'rois'");
  op->out[0] = arrange_bins(op, align_regions(op, ing_op_input(op, 0, 4, 4), rois, images, &how), how.bins);
}

static void lower_roi_align(ing_op *op) {
  const bool is_shifted =
      ing_attr_choice(op, "coordinate_transformation_mode", ING_CHOICES("half_pixel", "output_half_pixel")) == 0;
  ing_roi_align(op, op->node->opset >= 16 && is_shifted, ing_attr_choice(op, "mode", ING_CHOICES("avg", "max")));
}

// Halves round away from zero.
static ing_x nearest_pixel(ing_x x) {
  return ing_x_cast(ing_x_add(x, ing_x_select(ing_x_below(x, 0), ing_x_like(x, -0.5), ing_x_like(x, 0.5))), ING_I64);
}

// The pixels that a bin covers along one axis of a region, as `first` up to `end`.
static ing_x bin_edge(ing_x bin, ing_x size, ing_expr_op rounding, ing_x start, ing_dim extent) {
  const ing_x edge = ing_x_cast(ing_x_unary(rounding, ing_x_mul(ing_x_cast(bin, size->dtype), size)), ING_I64);
  return ing_x_min(ing_x_at_least(ing_x_add(edge, start), 0), ing_x_dim(extent));
}

static void lower_max_roi_pool(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 4, 4);
  const ing_dim regions = ing_op_input(op, 1, 2, 2)->shape.dims[0];
  ing_node *rois = ing_expect_shape(op, op->in[1], ING_DIMS(regions, ing_op_dim(op, 5)), "'rois'");
  const double scale = ing_attr_float(op, "spatial_scale", 1);
  int64_t bins[2];
  ing_attr_sizes(op, "pooled_shape", 2, 1, 0, bins);
  ing_shape shape = *ING_DIMS(regions, x->shape.dims[1], ing_op_dim(op, bins[0] * bins[1]));
  const ing_position here = ing_here(op);
  ing_position source = here;
  source.at[0] = ing_checked_index(op, ing_x_cast(read_column(op, rois, 0), ING_I64), x->shape.dims[0]);
  ing_x has_pixels = ing_x_number(op->graph, ING_BOOL, 1);
  for (int k = 0; k < 2; k++) {
    const ing_dim extent = x->shape.dims[2 + k];
    const ing_x start = nearest_pixel(ing_x_muln(read_column(op, rois, 2 - k), scale));
    const ing_x span = ing_x_addn(ing_x_sub(nearest_pixel(ing_x_muln(read_column(op, rois, 4 - k), scale)), start), 1);
    const ing_x size =
        ing_x_div(ing_x_cast(ing_x_at_least(span, 1), ING_F32), ing_x_number(op->graph, ING_F32, (double)bins[k]));
    const ing_x first = bin_edge(bin_place(op, bins, k), size, ING_X_FLOOR, start, extent);
    const ing_x end = bin_edge(ing_x_addn(bin_place(op, bins, k), 1), size, ING_X_CEIL, start, extent);
    ing_push_dim(&shape,
                 ing_most_samples(op, regions, ing_x_min(ing_x_addn(ing_x_cast(size, ING_I64), 2), ing_x_dim(extent))));
    // Spare samples repeat the bin's last pixel.
    source.at[2 + k] = ing_x_min(ing_x_add(first, here.at[SAMPLE + k]), ing_x_addn(end, -1));
    has_pixels = ing_x_and(has_pixels, ing_x_lt(first, end));
  }
  ing_node *all = ing_formula(op, x->dtype, &shape, ing_x_or_else(has_pixels, ing_read_at(op, x, source.at), 0));
  op->out[0] = arrange_bins(op, ing_reduce(ING_REDUCE_MAX, all, SAMPLE_AXES), bins);
}

const ing_op_def ing_detection_ops[] = {
    {"MaxRoiPool", 1, "f=", lower_max_roi_pool},
    {"NonMaxSuppression", 10, "ff|iff", lower_non_max_suppression},
    {"RoiAlign", 10, "f=i", lower_roi_align},
    {0},
};
