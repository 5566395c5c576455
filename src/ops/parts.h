// Lowerings that more than one family builds on.
#pragma once

#include "ops/formula.h"

// activation.c
void ing_lower_elementwise(ing_op *op);                  // applies op->def->element to the first input
ing_x ing_x_ramp(ing_x x, double slope, double offset);  // clamped to 0..1
ing_x ing_x_leaky_relu(ing_x x, double alpha);
ing_x ing_x_gelu(ing_x x, bool by_tanh);
ing_x ing_x_swish(ing_x x, double alpha);

// linear.c
ing_node *ing_numpy_matmul(ing_op *op, ing_node *a, ing_node *b);
void ing_lower_gemm(ing_op *op);

// conv.c
typedef struct ing_geometry {
  ing_window window;
  ing_dim pad_after[ING_MAX_SPATIAL], out[ING_MAX_SPATIAL];
} ing_geometry;

// From the node's strides, dilations, pads, auto_pad and ceil_mode, for an input of these spatial extents.
ing_geometry ing_read_geometry(ing_op *op, int rank, const ing_dim *extents, const int64_t *kernel);
// Where output position `out` and kernel position `tap` read, along one spatial axis.
ing_x ing_window_source(const ing_window *window, int axis, ing_x out, ing_x tap);

typedef struct ing_convolution {
  ing_node *x;  // input 0, with a constant number of channels
  int64_t groups;
  ing_geometry geometry;
} ing_convolution;

ing_convolution ing_read_convolution(ing_op *op, int weight_input);
void ing_lower_conv(ing_op *op);
// A vector with an element for each position on axis 1 of `like`.
ing_x ing_read_channels(ing_op *op, ing_node *vector, const ing_node *like, const char *what);
ing_node *ing_add_bias(ing_op *op, ing_node *y, ing_node *bias);  // by channel; `bias` may be NULL

// pool.c
ing_node *ing_average_pool(ing_op *op, ing_node *x);  // by the node's attributes

// reduce.c: reduced axes stay, and results are in the compute type.
ing_node *ing_sum_of(ing_op *op, const ing_node *like, ing_x value, uint32_t axes);  // over the shape of `like`
ing_node *ing_mean(ing_op *op, ing_node *x, uint32_t axes);

// softmax.c
ing_node *ing_softmax(ing_op *op, ing_node *x, int axis, ing_dtype dtype);

// normalize.c
typedef struct ing_standardized {
  ing_x value;  // (x - mean) * inverse_deviation
  ing_node *mean, *inverse_deviation;
} ing_standardized;

// Without `centered` the mean counts as 0, and is NULL.
ing_standardized ing_standardize(ing_op *op, ing_node *x, uint32_t axes, double epsilon, bool centered);
// value * scale + bias, in the shape of `like`. Either may be NULL.
ing_node *ing_scale_and_shift(ing_op *op, const ing_node *like, ing_x value, ing_node *scale, ing_node *bias);
ing_x ing_scale_channels(ing_op *op, const ing_node *like, ing_x value, ing_node *scale, ing_node *bias);
ing_node *ing_group_norm(ing_op *op, ing_node *x, ing_dim groups, double epsilon);  // unscaled, in the compute type

// slice.c
ing_node *ing_pad_axis(ing_node *x, int axis, ing_dim before, ing_dim after, double value);

// gather.c
ing_shape ing_gathered_shape(const ing_node *x, int axis, const ing_node *indices);
ing_node *ing_gather(ing_op *op, ing_node *x, int axis, ing_node *indices, bool checked);
ing_node *ing_gather_along(ing_op *op, ing_node *x, int axis, ing_node *indices);  // unchecked GatherElements
// Checked indices from input 1 into input 0: one along `axis`, or the tuples that lie along the last axis of the
// indices, for a map whose leading axes are the others. The second returns the length of a tuple.
ing_x ing_element_index(ing_op *op, int axis);
int ing_tuple_indices(ing_op *op, int first_axis, int map_rank, ing_x *out_position);

// scatter.c: `rows` and `updates` have one shape, and each update goes to one element of `data`, counted row-major.
ing_node *ing_scatter_flat(ing_reducer reducer, ing_node *data, ing_node *rows, ing_node *updates);
void ing_lower_scatter_elements(ing_op *op);
void ing_lower_scatter_nd(ing_op *op);

// generate.c
ing_node *ing_full(ing_op *op, ing_dtype dtype, const ing_shape *shape, double value);
ing_node *ing_iota(ing_op *op, ing_dim count);  // ING_I64

// select.c
ing_node *ing_true_positions(ing_op *op, ing_node *mask);  // ING_I64 [as many as there are], counted row-major

// resize.c: interpolation along each axis blends a few elements.
#define ING_MAX_TAPS 4

typedef struct ing_taps {
  int count;                                        // 0 for an axis that is read where the position says
  ing_x index[ING_MAX_TAPS], weight[ING_MAX_TAPS];  // a lone tap needs no weight
} ing_taps;

ing_taps ing_linear_taps(ing_x coordinate);
ing_taps ing_cubic_taps(ing_x coordinate, double a);
void ing_require_blendable(ing_op *op, const ing_node *x);
ing_x ing_blend(ing_op *op, ing_node *x, ing_position position, const ing_taps *taps);  // `taps` by axis of x

// detection.c
// boxes [batch, n, 4] or [batch, classes, n, 4] hold two opposite corners each, and scores are [batch, classes, n].
typedef struct ing_suppression {
  ing_node *order;  // ING_I64 [batch, classes, considered]: box numbers, best first
  ing_node *kept;   // ING_BOOL, likewise
} ing_suppression;

ing_suppression ing_suppress(ing_op *op, ing_node *boxes, ing_node *scores, ing_dim considered, ing_x min_score,
                             ing_x max_overlap, ing_x limit);
// Both give ING_F32 boxes of a low corner and a high one: from a centre and a size, or from any two opposite corners.
ing_node *ing_corners_from_centers(ing_op *op, ing_node *boxes);
ing_node *ing_sorted_corners(ing_op *op, ing_node *boxes);
void ing_roi_align(ing_op *op, bool half_pixel, bool by_maximum);
// The greatest of a count that each region has; `samples` reads the region's number on axis 0.
ing_dim ing_most_samples(ing_op *op, ing_dim regions, ing_x samples);

// sample.c. `mask` may be NULL.
ing_node *ing_deform_conv(ing_op *op, const ing_convolution *conv, ing_node *w, ing_node *offsets, ing_node *mask,
                          int64_t offset_groups);
