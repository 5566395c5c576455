// Starts a group for each primitive that needs a kernel of its own, and picks the layouts that suit producers.
#include "schedule/scheduler.h"

static const ing_shape *keep_shape(ing_scheduler *s, const ing_shape *shape) {
  return ing_arena_copy(s->arena, shape, 1, sizeof *shape);
}

static ing_shape last_axes(const ing_shape *shape, int count) {
  ing_shape last = {.rank = count};
  for (int k = 0; k < count; k++) last.dims[k] = shape->dims[shape->rank - count + k];
  return last;
}

// Kernels take operands in any float type, so a conversion that loses nothing needs no task.
static ing_leaf before_widening(ing_scheduler *s, ing_leaf leaf) {
  const ing_value *map = leaf.base;
  if (!map->floats || map->node->dtype != ING_F32 || map->form.expr->op != ING_X_ARG) return leaf;
  ing_leaf source = map->form.leaves.items[map->form.expr->slot];
  if (source.base->node->dtype != ING_F16 && source.base->node->dtype != ING_BF16) return leaf;
  source.path = ing_path_join(s->arena, source.path, leaf.path);
  return source;
}

static void add_operand(ing_scheduler *s, ing_group *group, int input, const ing_remap *remap, ing_cover cover,
                        ing_shape tail, ing_density need) {
  ing_leaf leaf = ing_value_of(s, group->anchor->inputs[input])->seen;
  if (group->task.kind <= ING_TASK_ATTENTION) leaf = before_widening(s, leaf);
  ing_place_value(s, leaf.base);
  if (leaf.base->group) leaf.base->group->consumed = true;
  leaf.path = ing_path_add(s->arena, leaf.path, remap);
  leaf.cover = cover;
  leaf.tail = keep_shape(s, &tail);
  // Back ends repack weights as they please.
  const bool is_weight = input == 1 && group->task.kind != ING_TASK_ATTENTION && leaf.base->node->prim == ING_CONSTANT;
  leaf.need = is_weight ? ING_ANY_STRIDES : need;
  ING_PUSH(s->arena, group->operands, leaf);
}

static ing_group *new_anchor(ing_scheduler *s, const ing_node *node, ing_task_kind kind, ing_dim outer, ing_dim inner,
                             ing_shape fixed) {
  ing_group *group = ing_new_group(s, kind, outer, inner, &fixed);
  group->anchor = node;
  group->task.reducer = node->reducer;
  if (node->prim == ING_MATMUL || node->prim == ING_CONV || node->prim == ING_ATTENTION) {
    group->task.multiply_type = node->multiply_type;
  }
  return group;
}

static ing_dim batch_count(ing_scheduler *s, const ing_shape *shape) {
  return ing_dim_product(s->graph, shape->rank - 2, shape->dims);
}

static ing_group *start_matmul(ing_scheduler *s, const ing_node *node) {
  const ing_shape *shape = &node->shape;
  ing_group *group =
      new_anchor(s, node, ING_TASK_MATMUL, batch_count(s, shape), shape->dims[shape->rank - 2], last_axes(shape, 1));
  add_operand(s, group, 0, NULL, ING_COVER_ALL, last_axes(&node->inputs[0]->shape, 1), ING_LAST_DENSE);
  add_operand(s, group, 1, NULL, ING_COVER_OUTER, last_axes(&node->inputs[1]->shape, 2), ING_EITHER_DENSE);
  group->task.weight_block = node->weight_block;
  for (int i = 2; i < node->input_count; i++) {
    add_operand(s, group, i, NULL, ING_COVER_NONE, node->inputs[i]->shape, ING_ANY_STRIDES);
  }
  return group;
}

static ing_group *start_attention(ing_scheduler *s, const ing_node *node) {
  const ing_shape *shape = &node->shape;
  ing_group *group =
      new_anchor(s, node, ING_TASK_ATTENTION, batch_count(s, shape), ing_dim_const(s->graph, 1), last_axes(shape, 2));
  for (int i = 0; i < 3; i++) {
    add_operand(s, group, i, NULL, ING_COVER_ALL, last_axes(&node->inputs[i]->shape, 2), ING_LAST_DENSE);
  }
  group->task.zero_if_masked = node->zero_if_masked;
  ing_shape scores = *shape;
  scores.dims[shape->rank - 1] = node->inputs[1]->shape.dims[shape->rank - 2];
  const ing_shape matrix = last_axes(&scores, 2);
  const ing_shape *tail = keep_shape(s, &matrix);
  ing_form form = ing_form_of(s, node, node->expr, &scores);
  for (int i = 0; i < form.leaves.count; i++) {
    if (!form.leaves.items[i].tail) form.leaves.items[i].tail = tail;
  }
  group->task.score = ing_absorb(s, group, &form, NULL, ING_COVER_ALL);
  return group;
}

// [n, c, spatial...] as [n, spatial..., c], with two or more spatial axes.
static ing_shape channels_last(const ing_shape *shape) {
  ing_shape moved = {.rank = 1, .dims = {shape->dims[0]}};
  if (shape->rank == 3) moved.dims[moved.rank++] = ing_dim_const(ing_dim_graph(shape->dims[0]), 1);
  for (int k = 2; k < shape->rank; k++) moved.dims[moved.rank++] = shape->dims[k];
  moved.dims[moved.rank++] = shape->dims[1];
  return moved;
}

static ing_dim spatial_count(const ing_shape *shape) {
  return ing_dim_product(ing_dim_graph(shape->dims[0]), shape->rank - 2, shape->dims + 2);
}

static const ing_remap *to_channels_last(const ing_shape *shape) {
  return ing_remap_permute(3, (ing_dim[]){shape->dims[0], shape->dims[1], spatial_count(shape)}, (int[]){0, 2, 1});
}

static ing_window with_two_axes(ing_graph *graph, const ing_window *window) {
  if (window->rank > 1) return *window;
  return (ing_window){.rank = 2,
                      .kernel = {1, window->kernel[0]},
                      .strides = {1, window->strides[0]},
                      .dilations = {1, window->dilations[0]},
                      .pad_before = {ing_dim_const(graph, 0), window->pad_before[0]},
                      .pad_value = window->pad_value};
}

static bool is_pointwise(const ing_node *node) {
  if (node->prim != ING_CONV || node->groups != 1) return false;
  for (int k = 0; k < node->window->rank; k++) {
    if (node->window->kernel[k] != 1 || node->window->strides[k] != 1 || !ing_dim_is(node->window->pad_before[k], 0) ||
        node->shape.dims[k + 2] != node->inputs[0]->shape.dims[k + 2]) {
      return false;
    }
  }
  return true;
}

static ing_group *start_pointwise(ing_scheduler *s, const ing_node *node) {
  const ing_shape *x = &node->inputs[0]->shape;
  const ing_dim m = node->shape.dims[1];
  const ing_dim c = x->dims[1];
  ing_group *group = new_anchor(s, node, ING_TASK_MATMUL, ing_dim_const(s->graph, 1),
                                ing_dim_mul(x->dims[0], spatial_count(x)), (ing_shape){1, {m}});
  add_operand(s, group, 0, to_channels_last(x), ING_COVER_ALL, (ing_shape){1, {c}}, ING_LAST_DENSE);
  add_operand(s, group, 1, ing_remap_permute(2, (ing_dim[]){m, c}, (int[]){1, 0}), ING_COVER_OUTER,
              (ing_shape){2, {c, m}}, ING_EITHER_DENSE);
  return group;
}

static ing_group *start_sliding(ing_scheduler *s, const ing_node *node) {
  const ing_node *x = node->inputs[0];
  const bool has_few_channels = ing_dim_upper(x->shape.dims[1]) <= ING_FEW_CHANNELS;
  if (is_pointwise(node) && !has_few_channels) return start_pointwise(s, node);
  const ing_dim one = ing_dim_const(s->graph, 1);
  const ing_task_kind kind = node->prim == ING_CONV ? ING_TASK_CONV : ING_TASK_WINDOW;
  ing_group *group = new_anchor(s, node, kind, one, one, channels_last(&node->shape));
  group->task.window = with_two_axes(s->graph, node->window);
  add_operand(s, group, 0, to_channels_last(&x->shape), ING_COVER_ALL, channels_last(&x->shape),
              has_few_channels ? ING_ANY_STRIDES : ING_LAST_DENSE);
  if (node->prim == ING_CONV) {
    const ing_shape *w = &node->inputs[1]->shape;
    group->task.groups = node->groups;
    add_operand(s, group, 1, to_channels_last(w), ING_COVER_ALL, channels_last(w), ING_LAST_DENSE);
  }
  return group;
}

static ing_group *start_plain(ing_scheduler *s, const ing_node *node, ing_task_kind kind) {
  const ing_dim one = ing_dim_const(s->graph, 1);
  ing_group *group = new_anchor(s, node, kind, one, one, node->shape);
  group->task.descending = node->prim == ING_SORT && node->descending;
  for (int i = 0; i < node->input_count; i++) {
    add_operand(s, group, i, NULL, ING_COVER_ALL, node->inputs[i]->shape, ING_ANY_STRIDES);
  }
  return group;
}

static ing_group *start_group(ing_scheduler *s, const ing_node *node) {
  switch (node->prim) {
    case ING_MATMUL: return start_matmul(s, node);
    case ING_ATTENTION: return start_attention(s, node);
    case ING_CONV:
    case ING_WINDOW: return start_sliding(s, node);
    case ING_SCAN: return start_plain(s, node, ING_TASK_SCAN);
    case ING_SCATTER: return start_plain(s, node, ING_TASK_SCATTER);
    case ING_SORT: return start_plain(s, node, ING_TASK_SORT);
    default: return start_plain(s, node, ING_TASK_NMS);
  }
}

void ing_start_anchor(ing_scheduler *s, ing_value *value) {
  const ing_node *node = value->node;
  ing_group *group = start_group(s, node);
  ing_stamp(s, group);
  ing_layout position = ing_layout_dense(value->count);
  if (node->prim == ING_CONV || node->prim == ING_WINDOW) {
    const ing_dim stored[] = {node->shape.dims[0], spatial_count(&node->shape), node->shape.dims[1]};
    ing_layout_remap(&position, ing_remap_permute(3, stored, (int[]){0, 2, 1}));
  }
  const bool has_epilogue = group->task.kind <= ING_TASK_ATTENTION;
  const ing_expr *result = has_epilogue ? ing_result_of(node, 0) : ing_x_result(s->graph, 0, node->dtype);
  ing_add_member(s, group, value, result, &position, false);
}

// The dense layout of `shape` whose axes lie in the order in which they do in a leaf of the same rank.
static bool ordered_like(const ing_leaf *leaf, const ing_shape *leaf_shape, const ing_shape *shape,
                         ing_layout *out_layout) {
  ing_layout layout = leaf->base->natural;
  ing_pieces pieces;
  if (leaf_shape->rank != shape->rank || !ing_layout_follow(&layout, leaf->path) || ing_layout_repeats(&layout) ||
      !ing_layout_cut(&layout, shape->rank, leaf_shape->dims, &pieces)) {
    return false;
  }
  // An axis of extent 1 goes just before the next one.
  ing_layout spread = {.rank = shape->rank, .offset = layout.offset};
  ing_dim stride = ing_dim_const(ing_dim_graph(layout.offset), 1);
  for (int k = shape->rank - 1; k >= 0; k--) {
    if (pieces.first[k] < pieces.first[k + 1]) stride = pieces.strides[pieces.first[k + 1] - 1];
    spread.extents[k] = shape->dims[k];
    spread.strides[k] = stride;
  }
  *out_layout = ing_layout_packed(&spread);
  return true;
}

// Tensors that Ingot laid out itself win over equal ones that it was given.
static double weight_of(const ing_leaf *leaf) {
  const ing_value *base = leaf->base;
  return (double)ing_dim_typical(base->count) * (base->group || base->pieces.count > 0 ? 2 : 1);
}

bool ing_natural_of_form(const ing_form *form, const ing_shape *shape, ing_layout *out_layout) {
  const ing_leaf *best = NULL;
  for (int i = 0; i < form->leaves.count; i++) {
    const ing_leaf *leaf = &form->leaves.items[i];
    if (!leaf->base || ing_value_is_empty(leaf->base) || (best && weight_of(leaf) <= weight_of(best))) continue;
    ing_layout layout = leaf->base->natural;
    if (leaf->cover == ING_COVER_NONE) {
      if (shape && ordered_like(leaf, leaf->tail, shape, out_layout)) best = leaf;
    } else if (ing_layout_follow(&layout, leaf->path) && !ing_layout_repeats(&layout)) {
      *out_layout = ing_layout_packed(&layout);
      best = leaf;
    }
  }
  return best != NULL;
}

// An earlier concat of all of this one's inputs but the last few, as in a DenseNet. It becomes the first piece.
static ing_value *find_prefix(ing_scheduler *s, const ing_node *node) {
  ing_value *earlier = ing_value_of(s, node->inputs[0])->latest_concat;
  if (!earlier || earlier->node->axis != node->axis || earlier->node->input_count >= node->input_count) return NULL;
  for (int i = 0; i < earlier->node->input_count; i++) {
    if (earlier->node->inputs[i] != node->inputs[i]) return NULL;
  }
  return earlier;
}

void ing_start_concat(ing_scheduler *s, ing_value *value) {
  const ing_node *node = value->node;
  ing_value *prefix = find_prefix(s, node);
  if (prefix) ING_PUSH(s->arena, value->pieces, prefix);
  for (int i = prefix ? prefix->node->input_count : 0; i < node->input_count; i++) {
    ING_PUSH(s->arena, value->pieces, ing_value_of(s, node->inputs[i]));
  }
  ing_value_of(s, node->inputs[0])->latest_concat = value;
  value->stamp = ING_PUSH(s->arena, s->stamped, NULL);
  value->symbol_limit = s->symbol_limit;

  double heaviest = -1;
  for (int i = 0; i < value->pieces.count; i++) {
    const ing_value *piece = value->pieces.items[i];
    if (ing_value_is_empty(piece)) continue;
    ing_reorder unused;
    if (!piece->seen.base->home && ing_leaf_is_whole(&piece->seen, &unused)) piece->seen.base->home = value;
    if (weight_of(&piece->seen) > heaviest &&
        ordered_like(&piece->seen, &piece->node->shape, &node->shape, &value->natural)) {
      heaviest = weight_of(&piece->seen);
    }
  }
}
