// TensorRT's suppression plugins, which give each image a fixed number of slots for its detections.
#include <math.h>

#include "ops/parts.h"

#define MAX_CANDIDATES 5000  // an image, in EfficientNMS_TRT

// [batch, candidate, ...], best first.
typedef struct detections {
  ing_node *kept, *boxes, *scores, *classes;
} detections;

// Input 0 as float32 [batch, box, class, 4].
static ing_node *boxes_by_class(ing_op *op, ing_node *boxes) {
  const ing_dim *dims = op->in[1]->shape.dims;
  boxes = boxes->shape.rank == 3 ? ing_unsqueeze(boxes, 1U << 2) : boxes;
  return ing_expect_broadcast(op, ing_cast(boxes, ING_F32), ING_DIMS(dims[0], dims[1], dims[2], ing_op_dim(op, 4)),
                              "a tensor of boxes");
}

// [batch, candidate, 4] of the boxes with these numbers and classes.
static ing_node *pick_boxes(ing_op *op, ing_node *boxes, ing_node *numbers, ing_node *classes) {
  const ing_x source[] = {ing_x_index(op->graph, 0), ing_read(op, ing_place(numbers, 0, 3)),
                          ing_read(op, ing_place(classes, 0, 3)), ing_x_index(op->graph, 2)};
  const ing_dim *dims = numbers->shape.dims;
  return ing_formula(op, ING_F32, ING_DIMS(dims[0], dims[1], ing_op_dim(op, 4)), ing_read_at(op, boxes, source));
}

static ing_node *divide(ing_op *op, ing_expr_op part, ing_node *x, ing_dim divisor) {
  return ing_formula(op, ING_I64, &x->shape, ing_x_binary(part, ing_read(op, x), ing_x_dim(divisor)));
}

// Scores [batch, box, class] in float32, with those of the background class at -infinity.
static ing_node *foreground_scores(ing_op *op, const char *background_name, bool through_sigmoid) {
  ing_node *scores = ing_op_input(op, 1, 3, 3);
  ing_x score = ing_x_cast(ing_read(op, scores), ING_F32);
  score = through_sigmoid ? ing_x_unary(ING_X_SIGMOID, score) : score;
  const ing_x is_background =
      ing_x_eq(ing_x_index(op->graph, 2), ing_x_int(op->graph, ing_attr_int(op, background_name, -1)));
  return ing_formula(op, ING_F32, &scores->shape, ing_x_or_else(ing_x_not(is_background), score, -INFINITY));
}

// Sets the four outputs from the first `slots` candidates that are kept.
static void fill_slots(ing_op *op, const detections *found, int64_t slots, ing_dtype class_type, double no_class) {
  const ing_dim *dims = found->kept->shape.dims;
  const ing_dim taken = ing_dim_min(dims[1], ing_op_dim(op, slots));
  ing_node *kept = ing_cast(found->kept, ING_I32);
  ing_node *order = ing_sort(kept, taken, true);
  ing_node *total = ing_reduce(ING_REDUCE_SUM, kept, 1U << 1);
  op->out[0] = ing_formula(op, ING_I32, &total->shape, ing_x_at_most(ing_read(op, total), (double)slots));
  const ing_position here = ing_here(op);
  const ing_x count = ing_read_at(op, total, (ing_x[]){here.at[0], ing_x_int(op->graph, 0)});
  const ing_x is_used = ing_x_lt(here.at[1], ing_x_cast(count, ING_I64));
  const ing_x source[] = {here.at[0], ing_read_at(op, order, here.at), here.at[2]};
  const ing_dtype dtype = op->in[0]->dtype;
  ing_shape shape = *ING_DIMS(dims[0], ing_op_dim(op, slots));
  op->out[2] = ing_formula(op, dtype, &shape, ing_x_or_else(is_used, ing_read_at(op, found->scores, source), 0));
  op->out[3] =
      ing_formula(op, class_type, &shape, ing_x_or_else(is_used, ing_read_at(op, found->classes, source), no_class));
  ing_push_dim(&shape, ing_op_dim(op, 4));
  op->out[1] = ing_formula(op, dtype, &shape, ing_x_or_else(is_used, ing_read_at(op, found->boxes, source), 0));
}

static ing_node *decode_boxes(ing_op *op, ing_node *boxes, ing_node *anchors, bool has_centers) {
  if (!anchors) {
    return has_centers ? ing_corners_from_centers(op, boxes) : boxes;
  }
  if (!has_centers) {
    return ing_binary(ING_X_ADD, ing_sorted_corners(op, boxes), ing_sorted_corners(op, anchors));
  }
  ing_position source = ing_here(op);
  const ing_x is_center = ing_x_below(source.at[2], 2);
  source.at[2] = ing_x_or(source.at[2], ing_x_int(op->graph, 2));
  const ing_x size = ing_read_at(op, anchors, source.at);
  const ing_x code = ing_read(op, boxes);
  const ing_x value = ing_x_select(is_center, ing_x_add(ing_x_mul(code, size), ing_read(op, anchors)),
                                   ing_x_mul(ing_x_unary(ING_X_EXP, code), size));
  return ing_corners_from_centers(op, ing_formula(op, ING_F32, &boxes->shape, value));
}

static void lower_efficient_nms(ing_op *op) {
  const int64_t slots = ing_attr_size(op, "max_output_boxes", 1, 0);
  const float min_score = ing_attr_required(op, "score_threshold", ING_ATTR_FLOAT)->floats[0];
  const float overlap = ing_attr_required(op, "iou_threshold", ING_ATTR_FLOAT)->floats[0];
  ing_node *scores =
      ing_merge_axes(foreground_scores(op, "background_class", ing_attr_int(op, "score_activation", 0)), 1, 3);
  const ing_dim class_count = op->in[1]->shape.dims[2];
  ing_node *order = ing_sort(scores, ing_dim_min(scores->shape.dims[1], ing_op_dim(op, MAX_CANDIDATES)), true);
  ing_node *numbers = divide(op, ING_X_DIV, order, class_count);
  detections found = {.scores = ing_gather_along(op, scores, 1, order),
                      .classes = divide(op, ING_X_REM, order, class_count)};
  ing_node *anchors = op->in[2] ? pick_boxes(op, boxes_by_class(op, op->in[2]), numbers, found.classes) : NULL;
  found.boxes = decode_boxes(op, pick_boxes(op, boxes_by_class(op, op->in[0]), numbers, found.classes), anchors,
                             ing_attr_int(op, "box_coding", 0));

  // Each class is a group that sees all candidates, and in which only its own are eligible.
  const bool is_agnostic = ing_attr_int(op, "class_agnostic", 0);
  ing_shape groups =
      *ING_DIMS(order->shape.dims[0], is_agnostic ? ing_op_dim(op, 1) : class_count, order->shape.dims[1]);
  ing_x is_eligible = ing_x_above(ing_read(op, ing_unsqueeze(found.scores, 1U << 1)), nextafterf(min_score, -INFINITY));
  if (!is_agnostic) {
    is_eligible = ing_x_and(is_eligible,
                            ing_x_eq(ing_read(op, ing_unsqueeze(found.classes, 1U << 1)), ing_x_index(op->graph, 1)));
  }
  ing_node *eligible = ing_formula(op, ING_BOOL, &groups, is_eligible);
  ing_push_dim(&groups, ing_op_dim(op, 4));
  ing_node *corners = ing_broadcast(ing_unsqueeze(ing_sorted_corners(op, found.boxes), 1U << 1), &groups);
  ing_node *kept = ing_nms(ing_merge_axes(corners, 0, 2), ing_merge_axes(eligible, 0, 2),
                           ing_number(op->graph, ING_F32, nextafterf(overlap, -INFINITY)),
                           ing_number(op->graph, ING_I64, (double)slots));
  found.kept = ing_squeeze(ing_reduce(ING_REDUCE_MAX, ing_reshape(kept, &eligible->shape), 1U << 1), 1U << 1);
  fill_slots(op, &found, slots, ING_I32, 0);
}

// Boxes in pixels include their last row and column.
static ing_node *measured_boxes(ing_op *op, ing_node *boxes) {
  if (ing_attr_int(op, "isNormalized", 1)) {
    return boxes;
  }
  if (!ing_attr_int(op, "caffeSemantics", 1)) {
    ing_op_unsupported(op, "set one of them", "neither isNormalized nor caffeSemantics is set");
  }
  const ing_x is_high = ing_x_cast(ing_x_above(ing_x_index(op->graph, 3), 1), ING_F32);
  return ing_formula(op, ING_F32, &boxes->shape, ing_x_add(ing_read(op, ing_sorted_corners(op, boxes)), is_high));
}

enum { STATIC, DYNAMIC };

static void lower_batched_nms(ing_op *op) {
  const int64_t slots = ing_attr_size(op, "keepTopK", 1, 0);
  ing_node *scores = ing_swap_last_axes(foreground_scores(op, "backgroundLabelId", false));
  ing_node *boxes = boxes_by_class(op, op->in[0]);
  const ing_dim considered = ing_dim_min(scores->shape.dims[2], ing_op_dim(op, ing_attr_size(op, "topK", 1, 0)));
  const ing_x min_score =
      ing_x_number(op->graph, ING_F32, ing_attr_required(op, "scoreThreshold", ING_ATTR_FLOAT)->floats[0]);
  const ing_x overlap = ing_x_like(min_score, ing_attr_required(op, "iouThreshold", ING_ATTR_FLOAT)->floats[0]);
  const ing_suppression each = ing_suppress(op, ing_move_axis(measured_boxes(op, boxes), 2, 1), scores, considered,
                                            min_score, overlap, ing_x_int(op->graph, slots));
  const ing_x score =
      ing_x_or_else(ing_read(op, each.kept), ing_read(op, ing_gather_along(op, scores, 2, each.order)), -INFINITY);
  ing_node *merged = ing_merge_axes(ing_formula(op, ING_F32, &each.order->shape, score), 1, 3);
  ing_node *order = ing_sort(merged, ing_dim_min(merged->shape.dims[1], ing_op_dim(op, slots)), true);
  detections found = {ing_gather_along(op, ing_merge_axes(each.kept, 1, 3), 1, order), NULL,
                      ing_gather_along(op, merged, 1, order), divide(op, ING_X_DIV, order, considered)};
  found.boxes = pick_boxes(op, boxes, ing_gather_along(op, ing_merge_axes(each.order, 1, 3), 1, order), found.classes);
  if (ing_attr_int(op, "clipBoxes", 1)) {
    found.boxes = ing_formula(op, ING_F32, &found.boxes->shape, ing_x_clamp(ing_read(op, found.boxes), 0, 1));
  }
  fill_slots(op, &found, slots, op->in[0]->dtype, -1);
  op->out[0] = op->def->variant == STATIC ? ing_flatten(op->out[0]) : op->out[0];
}

const ing_op_def ing_trt_nms_ops[] = {
    {"BatchedNMS_TRT", 0, "f=", lower_batched_nms, STATIC},
    {"BatchedNMSDynamic_TRT", 0, "f=", lower_batched_nms, DYNAMIC},
    {"EfficientNMS_TRT", 0, "f=|=", lower_efficient_nms},
    {0},
};
