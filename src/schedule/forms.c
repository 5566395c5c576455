// Turns maps, pads and small concats into forms, inlining the maps that feed them where that is cheaper than memory.
#include "schedule/scheduler.h"

enum {
  MAX_PATH = 8,
  MAX_FORM_LEAVES = 16,
  MAX_FORM_SIZE = 192,
  CHEAP_COST = 4,            // of what may be computed once for each user
  CHEAP_POSITIONS_COST = 8,  // of what may be computed for each repeat, if it reads no memory
  MAX_CHOICES = 4,
};

static int last_symbol_of_dims(int last, int count, const ing_dim *dims) {
  for (int i = 0; i < count; i++) last = ing_later(last, ing_dim_last_symbol(dims[i]));
  return last;
}

static int last_symbol_of_exprs(ing_arena *arena, int last, int count, const ing_expr *const *roots) {
  const ing_expr_list all = ing_x_flatten(arena, count, roots);
  for (int i = 0; i < all.count; i++) {
    if (all.items[i]->op == ING_X_DIM) last = last_symbol_of_dims(last, 1, &all.items[i]->dim);
  }
  return last;
}

static int last_symbol_of_value(const ing_scheduler *s, const ing_value *value) {
  const ing_node *node = value->node;
  int last = last_symbol_of_dims(-1, node->shape.rank, node->shape.dims);
  for (int i = 0; i < node->input_count; i++) last = ing_later(last, ing_value_of(s, node->inputs[i])->last_symbol);
  if (node->expr) last = last_symbol_of_exprs(s->arena, last, 1, &node->expr);
  if (node->elements) last = last_symbol_of_exprs(s->arena, last, (int)ing_dim_value(value->count), node->elements);
  if (node->prim == ING_PAD) return last_symbol_of_dims(last, node->shape.rank, node->pad_before);
  if (node->prim == ING_CONV || node->prim == ING_WINDOW) {
    return last_symbol_of_dims(last, node->window->rank, node->window->pad_before);
  }
  if (node->prim == ING_VIEW) {
    const int source_rank = node->inputs[0]->shape.rank;
    last = last_symbol_of_dims(last, source_rank, node->view.starts);
    return last_symbol_of_dims(last, source_rank * node->shape.rank, node->view.steps);
  }
  return node->prim == ING_SIZE ? ing_later(last, node->symbol) : last;
}

void ing_describe_values(ing_scheduler *s) {
  const ing_graph *graph = s->graph;
  s->values = ING_NEW(s->arena, ing_value, graph->nodes.count);
  for (int id = 0; id < graph->nodes.count; id++) {
    ing_value *value = &s->values[id];
    const ing_node *node = graph->nodes.items[id];
    *value = (ing_value){.node = node, .seen.base = value, .overflow_fault = -1, .multiply_fault = -1};
    value->count = ing_shape_count(s->graph, &node->shape);
    value->natural = ing_layout_dense(value->count);
    value->last_symbol = graph->symbols.count > 0 ? last_symbol_of_value(s, value) : -1;
  }
  for (int i = 0; i < graph->outputs.count; i++) ing_value_of(s, graph->outputs.items[i])->uses++;
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    if (s->values[id].uses == 0 && node->prim != ING_SIZE) continue;
    const bool is_view = node->prim == ING_VIEW || node->prim == ING_RESHAPE;
    for (int i = 0; i < node->input_count; i++) {
      if (i > 0 && node->inputs[i] == node->inputs[i - 1]) continue;
      ing_value_of(s, node->inputs[i])->uses += is_view ? s->values[id].uses : 1;
    }
  }
}

bool ing_follow_view(ing_scheduler *s, ing_value *value) {
  const ing_node *node = value->node;
  const ing_node *source = node->inputs[0];
  value->seen = ing_value_of(s, source)->seen;
  if (node->prim != ING_VIEW) return true;
  const ing_remap remap = {source->shape.rank, node->shape.rank,  source->shape.dims,
                           node->shape.dims,   node->view.starts, node->view.steps};
  value->seen.path = ing_path_add(s->arena, value->seen.path, ing_arena_copy(s->arena, &remap, 1, sizeof remap));
  return value->seen.path->length < MAX_PATH;
}

bool ing_leaf_is_whole(const ing_leaf *leaf, ing_reorder *out_reorder) {
  ing_layout layout = ing_layout_dense(leaf->base->count);
  return ing_layout_follow(&layout, leaf->path) && ing_layout_invert(&layout, leaf->base->count, out_reorder);
}

int ing_add_leaf(ing_arena *arena, ing_leaf_list *leaves, const ing_leaf *leaf) {
  for (int i = 0; i < leaves->count; i++) {
    const ing_leaf *other = &leaves->items[i];
    if (other->base == leaf->base && other->cover == leaf->cover && other->tail == leaf->tail &&
        ing_path_equal(other->path, leaf->path) &&
        (leaf->base || ing_layout_equal(other->positions, leaf->positions))) {
      return i;
    }
  }
  return ING_PUSH(arena, *leaves, *leaf);
}

typedef struct replacement {
  const ing_expr *const *values;
  const int *slots;
  const ing_expr *const *indices;
} replacement;

static const ing_expr *replace_read(void *state, const ing_expr *x) {
  const replacement *with = state;
  if (x->op == ING_X_INDEX && with->indices) return with->indices[x->slot];
  if (x->op == ING_X_LOAD) return ing_x_load(x->graph, with->slots[x->slot], x->dtype, x->arg_count, x->args);
  if (x->op != ING_X_ARG) return x;
  return with->values && with->values[x->slot] ? with->values[x->slot]
                                               : ing_x_arg(x->graph, with->slots[x->slot], x->dtype);
}

const ing_expr *ing_replace_reads(const ing_expr *expr, const ing_expr *const *values, const int *slots) {
  return ing_x_rewrite(expr, replace_read, &(replacement){values, slots, NULL});
}

const ing_expr *ing_result_of(const ing_node *node, int slot) {
  const ing_expr *result = ing_x_result(node->graph, slot, node->dtype);
  return node->dtype == ING_F16 || node->dtype == ING_BF16 ? result : ing_x_cast(result, node->dtype);
}

static int cost_of_op(ing_expr_op op) {
  switch (op) {
    case ING_X_CONST:
    case ING_X_DIM:
    case ING_X_INDEX:
    case ING_X_ARG:
    case ING_X_RESULT: return 0;
    case ING_X_LOAD:
    case ING_X_POW: return 12;
    case ING_X_DIV:
    case ING_X_REM: return 4;
    default: return op >= ING_X_SQRT && op <= ING_X_GELU ? 10 : 1;
  }
}

static bool is_large(const ing_leaf *leaf, ing_dim count) {
  return leaf->base && ing_dim_typical(leaf->base->count) >= ing_dim_typical(count);
}

bool ing_form_is_cheap(const ing_form *form, ing_dim count, const ing_leaf **out_large_leaf) {
  *out_large_leaf = NULL;
  if (form->cost > CHEAP_COST) return false;
  for (int i = 0; i < form->leaves.count; i++) {
    if (!is_large(&form->leaves.items[i], count)) continue;
    if (*out_large_leaf) return false;
    *out_large_leaf = &form->leaves.items[i];
  }
  return true;
}

static bool has_room_for(const ing_form *form, const ing_value *input) {
  const ing_form *inner = &input->seen.base->form;
  for (int i = 0; i < inner->leaves.count; i++) {
    if (ing_path_length(inner->leaves.items[i].path) > MAX_PATH) return false;
  }
  return form->leaves.count + inner->leaves.count <= MAX_FORM_LEAVES && form->size + inner->size <= MAX_FORM_SIZE;
}

static bool is_worth_inlining(const ing_value *input) {
  const ing_value *base = input->seen.base;
  int tensors = 0;
  for (int i = 0; i < base->form.leaves.count; i++) tensors += base->form.leaves.items[i].base != NULL;
  if (tensors == 0 && base->form.cost <= CHEAP_POSITIONS_COST) return true;
  ing_layout layout = ing_layout_dense(base->count);
  const bool repeats = ing_dim_typical(input->count) > ing_dim_typical(base->count) ||
                       (ing_layout_follow(&layout, input->seen.path) && ing_layout_repeats(&layout));
  if (repeats) return tensors == 1 && base->form.cost <= 1;
  const ing_leaf *large = NULL;
  return base->uses == 1 || ing_form_is_cheap(&base->form, base->count, &large);
}

// Makes the floating map behind `leaf` part of a form, and returns its value there.
static const ing_expr *inline_map(ing_scheduler *s, ing_form *form, const ing_leaf *leaf) {
  const ing_form *inner = &leaf->base->form;
  int *slots = ING_NEW(s->arena, int, inner->leaves.count);
  bool moved = false;
  for (int i = 0; i < inner->leaves.count; i++) {
    ing_leaf seen = inner->leaves.items[i];
    if (seen.cover != ING_COVER_NONE) seen.path = ing_path_join(s->arena, seen.path, leaf->path);
    slots[i] = ing_add_leaf(s->arena, &form->leaves, &seen);
    moved |= slots[i] != i;
  }
  form->cost += inner->cost;
  form->size += inner->size;
  return moved ? ing_replace_reads(inner->expr, NULL, slots) : inner->expr;
}

static const ing_expr *read_leaf(ing_scheduler *s, ing_form *form, const ing_leaf *leaf) {
  const ing_node *node = leaf->base->node;
  if (leaf->base->floats) return inline_map(s, form, leaf);
  if (ing_uniform_value(node)) return ing_uniform_value(node);
  return ing_x_arg(s->graph, ing_add_leaf(s->arena, &form->leaves, leaf), node->dtype);
}

// The position along the middle axis of [outer, extent, inner].
static const ing_expr *read_position(ing_scheduler *s, ing_form *form, ing_dim outer, ing_dim extent, ing_dim inner) {
  if (ing_dim_is(extent, 1)) return ing_x_int(s->graph, 0);
  const ing_dim zero = ing_dim_const(s->graph, 0);
  const ing_dim strides[] = {zero, ing_dim_const(s->graph, 1), zero};
  const ing_layout layout = ing_layout_of(zero, 3, (ing_dim[]){outer, extent, inner}, strides);
  const ing_leaf leaf = {.positions = ing_arena_copy(s->arena, &layout, 1, sizeof layout)};
  return ing_x_arg(s->graph, ing_add_leaf(s->arena, &form->leaves, &leaf), ING_I64);
}

static ing_dim count_before(ing_graph *graph, const ing_shape *shape, int axis) {
  return ing_dim_product(graph, axis, shape->dims);
}

static ing_dim count_after(ing_graph *graph, const ing_shape *shape, int axis) {
  return ing_dim_product(graph, shape->rank - axis - 1, shape->dims + (axis + 1));
}

ing_form ing_form_of(ing_scheduler *s, const ing_node *node, const ing_expr *expr, const ing_shape *shape) {
  const ing_expr **values = ING_NEW(s->arena, const ing_expr *, node->input_count);
  int *slots = ING_NEW(s->arena, int, node->input_count);
  const ing_expr *indices[ING_MAX_RANK] = {0};
  const ing_expr_list all = ing_x_flatten(s->arena, 1, &expr);
  ing_form form = {.size = all.count};
  for (int i = 0; i < all.count; i++) {
    const ing_expr *x = all.items[i];
    form.cost += cost_of_op(x->op);
    if (x->op == ING_X_INDEX) {
      indices[x->slot] = read_position(s, &form, count_before(s->graph, shape, x->slot), shape->dims[x->slot],
                                       count_after(s->graph, shape, x->slot));
    }
    if (x->op != ING_X_ARG && x->op != ING_X_LOAD) continue;
    const ing_value *input = ing_value_of(s, node->inputs[x->slot]);
    ing_leaf leaf = input->seen;
    if (leaf.base->floats && (x->op == ING_X_LOAD || !has_room_for(&form, input) || !is_worth_inlining(input))) {
      const bool is_in_step = x->op == ING_X_ARG && !leaf.path;
      ing_place_beside(s, leaf.base, is_in_step ? &form : &(ing_form){0});
    }
    if (x->op == ING_X_ARG) {
      values[x->slot] = read_leaf(s, &form, &leaf);
      continue;
    }
    leaf.cover = ING_COVER_NONE;
    leaf.tail = &input->node->shape;
    slots[x->slot] = ing_add_leaf(s->arena, &form.leaves, &leaf);
  }
  form.expr = ing_x_rewrite(expr, replace_read, &(replacement){values, slots, indices});
  if (form.leaves.count == 0) form.cost = 0;  // it is the same everywhere, and so is computed once
  return form;
}

ing_form ing_form_of_input(ing_scheduler *s, const ing_value *input, const ing_remap *remap) {
  ing_leaf leaf = input->seen;
  ing_reorder unused;
  if (leaf.base->floats && !is_worth_inlining(input) && !ing_leaf_is_whole(&leaf, &unused)) {
    ing_place_value(s, leaf.base);
  }
  leaf.path = ing_path_add(s->arena, leaf.path, remap);
  ing_form form = {.size = 1};
  form.expr = read_leaf(s, &form, &leaf);
  return form;
}

ing_form ing_form_of_pad(ing_scheduler *s, const ing_node *node) {
  ing_graph *graph = s->graph;
  const ing_node *x = node->inputs[0];
  const ing_expr *indices[ING_MAX_RANK];
  const ing_expr *inside = ing_x_number(graph, ING_BOOL, 1);
  for (int k = 0; k < node->shape.rank; k++) {
    indices[k] = ing_x_index(graph, k);
    if (!ing_dim_is(node->pad_before[k], 0)) {
      indices[k] = ing_x_sub(indices[k], ing_x_dim(node->pad_before[k]));
      inside = ing_x_binary(ING_X_AND, inside, ing_x_lt(ing_x_int(graph, -1), indices[k]));
    }
    if (ing_dim_add(node->pad_before[k], x->shape.dims[k]) != node->shape.dims[k]) {
      inside = ing_x_binary(ING_X_AND, inside, ing_x_lt(indices[k], ing_x_dim(x->shape.dims[k])));
    }
  }
  const ing_expr *expr = ing_x_load(graph, 0, x->dtype, node->shape.rank, indices);
  const ing_node *filler = node->inputs[1];
  const ing_expr *fill = ing_uniform_value(filler);
  if (!fill) {
    const ing_expr *origin[ING_MAX_RANK];
    for (int k = 0; k < filler->shape.rank; k++) origin[k] = ing_x_int(graph, 0);
    fill = ing_x_load(graph, 1, x->dtype, filler->shape.rank, origin);
  }
  if (fill->op != ING_X_CONST || fill->constant.i != 0) expr = ing_x_select(inside, expr, fill);
  return ing_form_of(s, node, expr, &node->shape);
}

static const ing_expr *choose(ing_form *form, const ing_expr *position, int count, const ing_expr *const *choices) {
  const ing_expr *expr = choices[count - 1];
  for (int i = count - 2; i >= 0; i--) {
    if (choices[i] == choices[i + 1]) continue;
    expr = ing_x_select(ing_x_lt(position, ing_x_int(position->graph, i + 1)), choices[i], expr);
    form->cost += 2;
    form->size += 4;
  }
  return expr;
}

ing_form ing_form_of_elements(ing_scheduler *s, const ing_value *value) {
  const ing_dim one = ing_dim_const(s->graph, 1);
  ing_form form = {.size = 1};
  const ing_expr *position = read_position(s, &form, one, value->count, one);
  form.expr = choose(&form, position, (int)ing_dim_value(value->count), value->node->elements);
  return form;
}

static bool is_better_chosen_than_written(const ing_value *piece) {
  const ing_value *base = piece->seen.base;
  ing_reorder unused;
  if (base->floats) return base->form.cost <= CHEAP_COST && has_room_for(&(ing_form){.leaves.count = 12}, piece);
  return (!base->group && base->pieces.count == 0) || !ing_leaf_is_whole(&piece->seen, &unused);
}

// A concat of a few equal pieces, each of which would need a task to put it in place, is one map that reads them all.
bool ing_form_of_concat(ing_scheduler *s, const ing_value *value, ing_form *out_form) {
  const ing_node *node = value->node;
  const int count = node->input_count;
  if (count > MAX_CHOICES) return false;
  const ing_shape *shape = &node->inputs[0]->shape;
  for (int i = 0; i < count; i++) {
    const ing_value *piece = ing_value_of(s, node->inputs[i]);
    if (!ing_shape_equal(&piece->node->shape, shape) || !is_better_chosen_than_written(piece)) return false;
  }
  const ing_dim outer = count_before(s->graph, shape, node->axis);
  const ing_dim inner = count_after(s->graph, shape, node->axis - 1);
  const bool has_long_runs = ing_dim_typical(inner) >= 16;
  if (!has_long_runs && ing_dim_typical(value->count) > 4096) return false;

  const ing_dim choices = ing_dim_const(s->graph, count);
  const ing_remap *repeat =
      ing_remap_axes(2, (ing_dim[]){outer, inner}, 3, (ing_dim[]){outer, choices, inner}, (int[]){0, -1, 1});
  *out_form = (ing_form){.size = 1};
  const ing_expr *pieces[MAX_CHOICES];
  for (int i = 0; i < count; i++) {
    ing_leaf leaf = ing_value_of(s, node->inputs[i])->seen;
    leaf.path = ing_path_add(s->arena, leaf.path, repeat);
    pieces[i] = read_leaf(s, out_form, &leaf);
  }
  out_form->expr = choose(out_form, read_position(s, out_form, outer, choices, inner), count, pieces);
  return true;
}
