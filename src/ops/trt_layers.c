// TensorRT's plugins for sampling and normalisation, as exported models name them.
#include "ops/parts.h"

// An image whose rows lie one after another along one axis of a tensor. Its size may differ from element to element.
typedef struct flat_image {
  ing_node *tensor;
  int axis;
  ing_x start, size[2];  // height, then width
} flat_image;

// Bilinear; a pixel outside the image counts as 0.
static ing_x sample_flat(ing_op *op, const flat_image *image, ing_position source, const ing_x *coordinates) {
  const ing_taps taps[] = {ing_linear_taps(coordinates[0]), ing_linear_taps(coordinates[1])};
  ing_x sum = ing_x_like(coordinates[0], 0);
  for (int i = 0; i < 4; i++) {
    const ing_x at[] = {taps[0].index[i / 2], taps[1].index[i % 2]};
    ing_x index = ing_x_add(image->start, ing_x_add(ing_x_mul(at[0], image->size[1]), at[1]));
    for (int k = 0; k < 2; k++) {
      index = ing_x_or_else(ing_x_and(ing_x_above(at[k], -1), ing_x_lt(at[k], image->size[k])), index, -1);
    }
    source.at[image->axis] = index;
    const ing_x weight = ing_x_mul(taps[0].weight[i / 2], taps[1].weight[i % 2]);
    sum = ing_x_add(sum, ing_x_mul(weight, ing_read_at(op, image->tensor, source.at)));
  }
  return sum;
}

// Sums a tensor [batch, query, head, level, point, feature] over levels and points.
static void lower_deformable_attention(ing_op *op) {
  ing_node *values = ing_op_input(op, 0, 4, 4);
  const ing_dim *dims = ing_op_input(op, 4, 5, 5)->shape.dims;
  const ing_dim two = ing_op_dim(op, 2);
  ing_shape shape = *ING_DIMS(values->shape.dims[0], dims[1], values->shape.dims[2], dims[3], dims[4]);
  ing_node *weights = ing_expect_shape(op, op->in[4], &shape, "the attention weights");
  ing_push_dim(&shape, two);
  ing_node *locations = ing_expect_shape(op, op->in[3], &shape, "the sampling locations");
  ing_node *sizes = ing_expect_shape(op, op->in[1], ING_DIMS(dims[3], two), "spatial_shapes");
  ing_node *starts = ing_expect_shape(op, op->in[2], ING_DIMS(dims[3]), "level_start_index");
  shape.dims[5] = values->shape.dims[3];
  const ing_position here = ing_here(op);
  flat_image image = {values, 1, ing_read_index(op, ing_place(starts, 3, 6))};
  ing_x coordinates[2];
  for (int k = 0; k < 2; k++) {
    image.size[k] = ing_read_index(op, ing_place(ing_take(sizes, 1, k), 3, 6));
    const ing_x location = ing_read(op, ing_place(ing_take(locations, 5, 1 - k), 0, 6));
    coordinates[k] = ing_x_addn(ing_x_mul(location, ing_x_cast(image.size[k], location->dtype)), -0.5);
  }
  const ing_x value = sample_flat(op, &image, (ing_position){{here.at[0], NULL, here.at[2], here.at[5]}}, coordinates);
  ing_node *terms = ing_formula(op, value->dtype, &shape, ing_x_mul(value, ing_read(op, ing_place(weights, 0, 6))));
  op->out[0] = ing_cast(ing_squeeze(ing_reduce(ING_REDUCE_SUM, terms, 3U << 3), 3U << 3), values->dtype);
}

typedef struct pyramid {
  int64_t bins, samples, transform, image[2];
  double level_scale;
  bool is_absolute, y_first, plus_one;
} pyramid;

static pyramid read_pyramid(ing_op *op) {
  if (ing_attr_int(op, "legacy", 0)) {
    ing_op_unsupported(op, "set roi_coords_transform=-1 and the related attributes instead", "it sets 'legacy'");
  }
  pyramid how = {
      .bins = ing_attr_size(op, "pooled_size", 1, 7),
      .samples = ing_attr_size(op, "sampling_ratio", 0, 0),
      .transform = ing_attr_size(op, "roi_coords_transform", -1, 2),
      .is_absolute = ing_attr_int(op, "roi_coords_absolute", 1),
      .y_first = ing_attr_int(op, "roi_coords_swap", 0),
      .plus_one = ing_attr_int(op, "roi_coords_plusone", 0),
  };
  const ing_onnx_attr *scale = ing_onnx_find_attr(op->node, "fpn_scale");
  how.level_scale =
      scale && scale->kind == ING_ATTR_FLOAT ? scale->floats[0] : (double)ing_attr_int(op, "fpn_scale", 224);
  ing_attr_sizes(op, "image_size", 2, 1, 1024, how.image);
  return how;
}

// The four maps, joined into [batch, channel, pixel]; `area` chooses one for each region.
static flat_image choose_level(ing_op *op, const pyramid *how, ing_x area) {
  enum { LEVELS = 4 };
  flat_image image = {.axis = 2};
  ing_node *maps[LEVELS];
  ing_dim start = ing_op_dim(op, 0);
  for (int level = 0; level < LEVELS; level++) {
    const ing_node *map = ing_op_input(op, 1 + level, 4, 4);
    const ing_x reaches = ing_x_above(area, how->level_scale * how->level_scale * (1 << 2 * level) / 16);
    image.start = level ? ing_x_select(reaches, ing_x_dim(start), image.start) : ing_x_dim(start);
    for (int k = 0; k < 2; k++) {
      const ing_x size = ing_x_dim(map->shape.dims[2 + k]);
      image.size[k] = level ? ing_x_select(reaches, size, image.size[k]) : size;
    }
    maps[level] = ing_merge_axes(op->in[1 + level], 2, 4);
    start = ing_dim_add(start, maps[level]->shape.dims[2]);
  }
  image.tensor = ing_cast(ing_concat(2, LEVELS, maps), ING_F32);
  return image;
}

// Averages a tensor [region, channel, bin row, bin column, sample row, sample column] over its samples.
static void lower_pyramid_roi_align(ing_op *op) {
  const pyramid how = read_pyramid(op);
  const ing_dim *map = ing_op_input(op, 1, 4, 4)->shape.dims;
  const ing_dim each = ing_op_input(op, 0, 3, 3)->shape.dims[1];
  const ing_dim bins = ing_op_dim(op, how.bins);
  ing_node *rois = ing_expect_shape(op, op->in[0], ING_DIMS(map[0], each, ing_op_dim(op, 4)), "'rois'");
  rois = ing_sorted_corners(op, ing_merge_axes(rois, 0, 2));
  const ing_position here = ing_here(op);
  ing_x ends[2][2];  // by axis, from 0 to 1
  ing_x area = ing_x_number(op->graph, ING_F32, 1);
  for (int k = 0; k < 2; k++) {
    const double size = (double)how.image[k];
    for (int end = 0; end < 2; end++) {
      const ing_x stated =
          ing_read_at(op, rois, (ing_x[]){here.at[0], ing_x_int(op->graph, 2 * end + (how.y_first ? k : 1 - k))});
      ends[k][end] = ing_x_clamp(how.is_absolute ? ing_x_div(stated, ing_x_like(stated, size)) : stated, 0, 1);
    }
    area = ing_x_mul(area, ing_x_addn(ing_x_muln(ing_x_sub(ends[k][1], ends[k][0]), size), how.plus_one));
  }
  const flat_image image = choose_level(op, &how, area);
  ing_shape shape = *ING_DIMS(rois->shape.dims[0], map[1], bins, bins);
  ing_x coordinates[2];
  ing_x share = ing_x_like(area, 1);
  for (int k = 0; k < 2; k++) {
    const ing_x last = ing_x_addn(ing_x_cast(image.size[k], ING_F32), -1);
    const ing_x reach = how.transform < 0 ? last : ing_x_addn(last, 1);
    const ing_x length = ing_x_mul(ing_x_sub(ends[k][1], ends[k][0]), reach);
    const ing_x fitting =
        ing_x_at_least(ing_x_unary(ING_X_CEIL, ing_x_div(length, ing_x_like(length, (double)how.bins))), 1);
    const ing_x samples = how.samples ? ing_x_like(length, (double)how.samples) : fitting;
    ing_push_dim(&shape, how.samples ? ing_op_dim(op, how.samples) : ing_most_samples(op, shape.dims[0], samples));
    const ing_x sample = ing_x_cast(here.at[4 + k], ING_F32);
    const ing_x steps = ing_x_add(ing_x_cast(here.at[2 + k], ING_F32),
                                  ing_x_div(ing_x_addn(sample, how.transform > 0 ? 0.5 : 0), samples));
    const ing_x bin = ing_x_div(length, ing_x_like(length, (double)(how.bins - (how.transform < 0 && how.bins > 1))));
    const ing_x first = ing_x_addn(ing_x_mul(ends[k][0], reach), how.transform == 2 ? -0.5 : 0);
    coordinates[k] = ing_x_min(ing_x_at_least(ing_x_add(first, ing_x_mul(steps, bin)), 0), last);
    share = ing_x_or_else(ing_x_lt(sample, samples), ing_x_div(share, samples), 0);
  }
  const ing_x value =
      sample_flat(op, &image, (ing_position){{ing_x_div(here.at[0], ing_x_dim(each)), here.at[1]}}, coordinates);
  ing_node *y = ing_reduce(ING_REDUCE_SUM, ing_formula(op, ING_F32, &shape, ing_x_mul(value, share)), 3U << 4);
  op->out[0] = ing_cast(ing_reshape(y, ING_DIMS(map[0], each, map[1], bins, bins)), op->in[0]->dtype);
}

static void lower_roi_align(ing_op *op) {
  ing_roi_align(op, ing_attr_int(op, "coordinate_transformation_mode", 1), ing_attr_int(op, "mode", 1) == 0);
}

// Pairs are read in the order that PyTorch's exporters write them: height first.
static void lower_modulated_deform_conv(ing_op *op) {
  ing_convolution conv = {ing_op_input(op, 0, 4, 4), ing_attr_size(op, "group", 1, 1), {.window.rank = 2}};
  const ing_dim *w = ing_op_input(op, 3, 4, 4)->shape.dims;
  ing_window *window = &conv.geometry.window;
  int64_t pads[2];
  ing_attr_sizes(op, "stride", 2, 1, 1, window->strides);
  ing_attr_sizes(op, "dilation", 2, 1, 1, window->dilations);
  ing_attr_sizes(op, "padding", 2, 0, 0, pads);
  ing_require_equal(ing_dim_muli(w[1], conv.groups), conv.x->shape.dims[1], "the weight must fit the input's channels");
  ing_divide_evenly(w[0], ing_op_dim(op, conv.groups), "the groups must share the filters equally");
  for (int k = 0; k < 2; k++) {
    const ing_dim reach = ing_dim_muli(ing_dim_addi(w[2 + k], -1), window->dilations[k]);
    const ing_dim room = ing_dim_sub(ing_dim_addi(conv.x->shape.dims[2 + k], 2 * pads[k] - 1), reach);
    window->pad_before[k] = ing_op_dim(op, pads[k]);
    conv.geometry.out[k] = ing_dim_addi(ing_dim_divi(room, window->strides[k]), 1);
  }
  const int64_t offset_groups = ing_attr_size(op, "deformable_group", 1, 1);
  op->out[0] = ing_add_bias(op, ing_deform_conv(op, &conv, op->in[3], op->in[1], op->in[2], offset_groups), op->in[4]);
}

static ing_node *attribute_vector(ing_op *op, const char *name) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(op->node, name);
  if (attr && attr->tensor) {
    return ing_flatten(ing_lower_tensor(op->lowerer, attr->tensor));
  }
  attr = ing_attr_required(op, name, ING_ATTR_FLOATS);
  return ing_constant(op->graph, ING_F32, ING_DIMS(ing_op_dim(op, attr->count)), attr->floats);
}

static void lower_instance_norm(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  ing_x y = ing_standardize(op, x, ing_axis_range(2, x->shape.rank), ing_attr_float(op, "epsilon", 1e-5F), true).value;
  y = ing_scale_channels(op, x, y, attribute_vector(op, "scales"), attribute_vector(op, "bias"));
  y = ing_attr_int(op, "relu", 0) ? ing_x_leaky_relu(y, ing_attr_float(op, "alpha", 0)) : y;
  op->out[0] = ing_formula(op, x->dtype, &x->shape, y);
}

static void lower_group_norm(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  ing_node *normal =
      ing_group_norm(op, x, ing_op_dim(op, ing_attr_size(op, "num_groups", 1, 1)), ing_attr_float(op, "eps", 1e-5F));
  const ing_x y = ing_scale_channels(op, x, ing_read(op, normal), ing_flatten(op->in[1]), ing_flatten(op->in[2]));
  op->out[0] = ing_formula(op, x->dtype, &x->shape, y);
}

const ing_op_def ing_trt_layers_ops[] = {
    {"GroupNormalizationPlugin", 0, "fff", lower_group_norm},
    {"InstanceNormalization_TRT", 0, "f", lower_instance_norm},
    {"ModulatedDeformConv2d", 0, "f===|=", lower_modulated_deform_conv},
    {"MultiscaleDeformableAttnPlugin_TRT", 0, "fii==", lower_deformable_attention},
    {"PyramidROIAlign_TRT", 0, "f====", lower_pyramid_roi_align},
    {"ROIAlign_TRT", 0, "f=i", lower_roi_align},
    {"ScatterElements", 0, "ai=", ing_lower_scatter_elements},
    {"ScatterND", 0, "ai=", ing_lower_scatter_nd},
    {0},
};
