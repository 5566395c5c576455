// Decides which group computes each map and each reduction.
//
// A map joins the latest group that it reads from if it has one element for each position of that group's space, in
// any order. Otherwise it floats, until a user either inlines it or asks for it to be placed in a group of its own.
#include "schedule/scheduler.h"

enum { MAX_GROUP_LEAVES = 32, MAX_GROUP_SIZE = 512, MAX_SHARED_MEMBERS = 16, MAX_REDUCTIONS = 4 };

void ing_stamp(ing_scheduler *s, ing_group *group) {
  if (group->stamp >= 0) s->stamped.items[group->stamp] = NULL;
  group->stamp = ING_PUSH(s->arena, s->stamped, group);
  group->symbol_limit = s->symbol_limit;
}

static int stamp_of(const ing_leaf *leaf) {
  if (!leaf->base) return -1;
  if (leaf->base->group) return leaf->base->group->stamp;
  return leaf->base->pieces.count > 0 ? leaf->base->stamp : -1;
}

static bool is_inside(const ing_leaf *leaf, const ing_group *group) { return leaf->base && leaf->base->group == group; }

const ing_expr *ing_absorb(ing_scheduler *s, ing_group *group, const ing_form *form, const ing_remap *to_group,
                           ing_cover cover) {
  const ing_expr **values = ING_NEW(s->arena, const ing_expr *, form->leaves.count);
  int *slots = ING_NEW(s->arena, int, form->leaves.count);
  for (int i = 0; i < form->leaves.count; i++) {
    ing_leaf leaf = form->leaves.items[i];
    if (is_inside(&leaf, group)) {
      values[i] = leaf.base->expr;
      continue;
    }
    if (leaf.cover != ING_COVER_NONE) {
      leaf.path = ing_path_add(s->arena, leaf.path, to_group);
      leaf.cover = cover;
    }
    if (leaf.base && leaf.base->group) leaf.base->group->consumed = true;
    slots[i] = ing_add_leaf(s->arena, &group->leaves, &leaf);
  }
  group->size += form->size;
  return ing_replace_reads(form->expr, values, slots);
}

void ing_add_member(ing_scheduler *s, ing_group *group, ing_value *value, const ing_expr *expr,
                    const ing_layout *position, bool per_row) {
  value->group = group;
  value->floats = false;
  value->expr = expr;
  value->per_row = per_row;
  value->position = *position;
  ing_layout_invert(position, per_row ? group->outer_count : group->count, &value->reorder);
  value->natural = per_row ? group->natural_per_row : group->natural;
  if (!ing_layout_remap(&value->natural, value->reorder.from)) value->natural = *position;
  group->last_symbol = ing_later(group->last_symbol, value->last_symbol);
  ING_PUSH(s->arena, group->members, value);
}

// Where a form's elements lie in a group's space.
typedef struct seat {
  ing_layout position;
  ing_reorder reorder;
  bool per_row;
} seat;

// From the row of each element to a position in the whole space: the axes that repeat a row run along it.
static bool spread_over_rows(const ing_group *group, ing_layout *position) {
  ing_dim strides[ING_MAX_RANK];
  ing_dim along = ing_dim_const(ing_dim_graph(group->count), 1);
  for (int k = position->rank - 1; k >= 0; k--) {
    const bool repeats = ing_dim_is(position->strides[k], 0);
    strides[k] = repeats ? along : ing_dim_mul(position->strides[k], group->inner_count);
    if (repeats) along = ing_dim_mul(along, position->extents[k]);
  }
  *position = ing_layout_of(position->offset, position->rank, position->extents, strides);
  return along == group->inner_count;
}

static bool find_seat(const ing_group *group, const ing_form *form, seat *out_seat) {
  const ing_leaf *guide = NULL;
  for (int i = 0; i < form->leaves.count; i++) {
    const ing_leaf *leaf = &form->leaves.items[i];
    if (is_inside(leaf, group) && (!guide || guide->base->per_row)) guide = leaf;
  }
  *out_seat = (seat){.position = guide->base->position};
  if (!ing_layout_follow(&out_seat->position, guide->path)) return false;
  if (guide->base->per_row) {
    out_seat->per_row = ing_layout_invert(&out_seat->position, group->outer_count, &out_seat->reorder);
    if (out_seat->per_row) return true;
    if (!spread_over_rows(group, &out_seat->position)) return false;
  }
  return ing_layout_invert(&out_seat->position, group->count, &out_seat->reorder);
}

// Whether a leaf that the group computes is wanted at just the position where it is computed.
static bool is_in_step(const ing_group *group, const ing_leaf *leaf, const seat *at) {
  ing_layout position = leaf->base->position;
  if (leaf->cover == ING_COVER_NONE || !ing_layout_follow(&position, leaf->path) ||
      !ing_layout_remap(&position, at->reorder.to)) {
    return false;
  }
  ing_layout wanted = ing_layout_dense(at->per_row ? group->outer_count : group->count);
  if (leaf->base->per_row && !at->per_row) {
    ing_graph *graph = ing_dim_graph(group->count);
    const ing_dim strides[] = {ing_dim_const(graph, 1), ing_dim_const(graph, 0)};
    wanted = ing_layout_of(strides[1], 2, (ing_dim[]){group->outer_count, group->inner_count}, strides);
  }
  return ing_layout_equal(&position, &wanted);
}

// Whether the group could read a leaf as its producer would write it. One that needs a copy anyway does not count.
static bool is_within_reach(const ing_group *group, const ing_leaf *leaf, const seat *at) {
  ing_layout layout = leaf->base ? leaf->base->natural : *leaf->positions;
  if (leaf->cover == ING_COVER_NONE || !ing_layout_follow(&layout, leaf->path)) return true;
  ing_fit fit;
  return ing_layout_remap(&layout, at->reorder.to) &&
         ing_try_fit(group, &layout, at->per_row ? ING_COVER_OUTER : ING_COVER_ALL, NULL, &fit);
}

static bool has_room(const ing_group *group, const ing_form *form) {
  int shared = 0;
  for (int i = 0; i < group->members.count; i++) shared += group->members.items[i]->uses > 1;
  return group->task.kind <= ING_TASK_ATTENTION && shared < MAX_SHARED_MEMBERS &&
         group->leaves.count + form->leaves.count <= MAX_GROUP_LEAVES && group->size + form->size <= MAX_GROUP_SIZE;
}

// Checks that a group can take a form, and moves the group to the end if it has to wait for something that is later.
static bool admit(ing_scheduler *s, ing_group *group, const ing_form *form, const seat *at, int last_symbol) {
  if (!has_room(group, form)) return false;
  bool must_wait = last_symbol >= group->symbol_limit;
  for (int i = 0; i < form->leaves.count; i++) {
    const ing_leaf *leaf = &form->leaves.items[i];
    if (!(is_inside(leaf, group) ? is_in_step(group, leaf, at) : is_within_reach(group, leaf, at))) return false;
    must_wait |= stamp_of(leaf) > group->stamp;
  }
  if (must_wait && group->consumed) return false;
  if (must_wait) ing_stamp(s, group);
  return true;
}

// The latest group that a form reads from, of those stamped before `limit`.
static ing_group *latest_source(const ing_form *form, int limit) {
  ing_group *latest = NULL;
  for (int i = 0; i < form->leaves.count; i++) {
    ing_group *group = form->leaves.items[i].base ? form->leaves.items[i].base->group : NULL;
    if (group && group->stamp < limit && (!latest || group->stamp > latest->stamp)) latest = group;
  }
  return latest;
}

static bool reads_whole_result(const ing_form *form, const ing_group *group) {
  for (int i = 0; i < form->leaves.count; i++) {
    if (is_inside(&form->leaves.items[i], group) && !form->leaves.items[i].base->per_row) return true;
  }
  return false;
}

static bool join_latest(ing_scheduler *s, ing_value *value, bool for_whole_result) {
  const ing_form *form = &value->form;
  for (ing_group *group = latest_source(form, s->stamped.count); group; group = latest_source(form, group->stamp)) {
    seat at;
    if (reads_whole_result(form, group) != for_whole_result || !find_seat(group, form, &at) ||
        value->count != (at.per_row ? group->outer_count : group->count) ||
        !admit(s, group, form, &at, value->last_symbol)) {
      continue;
    }
    const ing_expr *expr = ing_absorb(s, group, form, at.reorder.to, at.per_row ? ING_COVER_OUTER : ING_COVER_ALL);
    ing_add_member(s, group, value, expr, &at.position, at.per_row);
    return true;
  }
  return false;
}

// Joining saves a trip through memory for what the map reads from the group, so a value for each row comes second.
static bool join_a_source(ing_scheduler *s, ing_value *value) {
  return join_latest(s, value, true) || join_latest(s, value, false);
}

void ing_place_value(ing_scheduler *s, ing_value *value) {
  if (!value->floats || join_a_source(s, value)) return;
  ing_group *group = ing_new_group(s, ING_TASK_MAP, value->count, ing_dim_const(s->graph, 1), &(ing_shape){0});
  ing_stamp(s, group);
  const ing_layout position = group->natural;
  ing_natural_of_form(&value->form, &value->node->shape, &group->natural);
  ing_add_member(s, group, value, ing_absorb(s, group, &value->form, NULL, ING_COVER_ALL), &position, false);
}

void ing_place_beside(ing_scheduler *s, ing_value *value, const ing_form *user) {
  if (!value->floats || join_a_source(s, value)) return;
  for (int i = 0; i < user->leaves.count; i++) {
    const ing_leaf *leaf = &user->leaves.items[i];
    const ing_value *other = leaf->base;
    if (!other || leaf->path || leaf->tail || !other->group || other->group->task.kind != ING_TASK_MAP ||
        other->count != value->count)
      continue;
    const seat at = {other->position, other->reorder, false};
    if (!admit(s, other->group, &value->form, &at, value->last_symbol)) continue;
    const ing_expr *expr = ing_absorb(s, other->group, &value->form, at.reorder.to, ING_COVER_ALL);
    ing_add_member(s, other->group, value, expr, &at.position, false);
    return;
  }
  ing_place_value(s, value);
}

// Whether it is a cheap function of bytes, which take less room than its results, and has several users.
static bool only_widens(const ing_value *value) {
  const ing_leaf *large = NULL;
  return value->uses > 1 && ing_dtype_is_float(value->node->dtype) &&
         ing_form_is_cheap(&value->form, value->count, &large) && large &&
         ing_dtype_bits(large->base->node->dtype) == 8 && large->base->node->dtype != ING_BOOL;
}

// A cheap function of one tensor that is stored anyway, such as the square in a norm, is better recomputed than stored.
static bool is_better_recomputed(const ing_value *value) {
  const ing_leaf *large = NULL;
  if (!ing_form_is_cheap(&value->form, value->count, &large) || !large ||
      (large->base->uses == 1 && !only_widens(value)))
    return false;
  for (int i = 0; i < value->form.leaves.count; i++) {
    const ing_leaf *leaf = &value->form.leaves.items[i];
    if (leaf != large && stamp_of(leaf) >= 0) return false;
  }
  return true;
}

static void start_map(ing_scheduler *s, ing_value *value, ing_form form) {
  value->seen = (ing_leaf){.base = value};
  value->form = form;
  value->floats = true;
  if (!is_better_recomputed(value)) join_a_source(s, value);
}

static bool may_reduce_in(ing_scheduler *s, ing_group *group, const ing_value *value, ing_dim row,
                          const ing_form *form) {
  return group && group->task.kind == ING_TASK_ROWS && group->outer_count == value->count &&
         group->inner_count == row && group->task.reductions.count < MAX_REDUCTIONS &&
         admit(s, group, form, &(seat){0}, value->last_symbol);
}

// A group with the same rows: one that the reduction reads from, or one that reduces the same tensor in the same way.
static ing_group *find_rows(ing_scheduler *s, const ing_value *value, ing_dim row, const ing_form *form) {
  for (ing_group *group = latest_source(form, s->stamped.count); group; group = latest_source(form, group->stamp)) {
    if (may_reduce_in(s, group, value, row, form)) return group;
  }
  const ing_node *node = value->node;
  for (int i = 0; i < form->leaves.count; i++) {
    ing_group *group = form->leaves.items[i].base ? form->leaves.items[i].base->latest_rows : NULL;
    if (group && group->anchor->axes == node->axes &&
        ing_shape_equal(&group->anchor->inputs[0]->shape, &node->inputs[0]->shape) &&
        may_reduce_in(s, group, value, row, form)) {
      return group;
    }
  }
  return NULL;
}

static ing_group *start_rows(ing_scheduler *s, const ing_value *value, ing_dim row, const ing_form *form,
                             const ing_remap *to_rows) {
  ing_group *group = ing_new_group(s, ING_TASK_ROWS, value->count, row, &(ing_shape){0});
  ing_stamp(s, group);
  group->anchor = value->node;
  if (!ing_natural_of_form(form, NULL, &group->natural)) ing_layout_remap(&group->natural, to_rows);
  ing_pieces pieces;
  if (!ing_dim_is(row, 0) && ing_layout_cut(&group->natural, 2, (ing_dim[]){value->count, row}, &pieces)) {
    const ing_layout kept = ing_layout_of(group->natural.offset, pieces.first[1], pieces.extents, pieces.strides);
    group->natural_per_row = ing_layout_packed(&kept);
  }
  for (int i = 0; i < form->leaves.count; i++) {
    ing_value *base = form->leaves.items[i].base;
    if (base && base->count == group->count) base->latest_rows = group;
  }
  return group;
}

// A floating map that a reduction inlined is written from the same group, if others need it too.
static void adopt_input(ing_scheduler *s, ing_group *group, const ing_leaf *input, const ing_remap *to_rows,
                        const ing_expr *expr) {
  if (!input->base->floats || only_widens(input->base)) return;
  ing_leaf leaf = *input;
  leaf.path = ing_path_add(s->arena, leaf.path, to_rows);
  ing_layout position = ing_layout_dense(group->count);
  ing_reorder reorder;
  if (input->base->count == group->count && ing_leaf_is_whole(&leaf, &reorder) &&
      ing_layout_remap(&position, reorder.to)) {
    ing_add_member(s, group, input->base, expr, &position, false);
  }
}

static void start_reduction(ing_scheduler *s, ing_value *value) {
  const ing_node *node = value->node;
  const ing_value *input = ing_value_of(s, node->inputs[0]);
  const ing_shape *shape = &input->node->shape;
  int perm[ING_MAX_RANK];
  int kept = 0;
  for (int k = 0; k < shape->rank; k++) {
    if (!(node->axes >> k & 1)) perm[kept++] = k;
  }
  ing_dim row = ing_dim_const(s->graph, 1);
  for (int k = 0; k < shape->rank; k++) {
    if (!(node->axes >> k & 1)) continue;
    perm[kept++] = k;
    row = ing_dim_mul(row, shape->dims[k]);
  }
  const ing_remap *to_rows = ing_remap_permute(shape->rank, shape->dims, perm);
  const ing_form form = ing_form_of_input(s, input, to_rows);
  ing_group *group = find_rows(s, value, row, &form);
  if (!group) group = start_rows(s, value, row, &form, to_rows);

  const ing_reduction reduction = {node->reducer, ing_absorb(s, group, &form, NULL, ING_COVER_ALL)};
  adopt_input(s, group, &input->seen, to_rows, reduction.value);
  const int slot = ING_PUSH(s->arena, group->task.reductions, reduction);
  const ing_layout position = ing_layout_dense(value->count);
  ing_add_member(s, group, value, ing_result_of(node, slot), &position, true);
}

static void consume(ing_scheduler *s, ing_value *value) {
  ing_place_value(s, value->seen.base);
  if (value->seen.base->group) value->seen.base->group->consumed = true;
}

static void start_value(ing_scheduler *s, ing_value *value) {
  const ing_node *node = value->node;
  ing_form form;
  if (node->prim == ING_RESHAPE || node->prim == ING_VIEW || node->prim == ING_SIZE) {
    if (ing_follow_view(s, value)) return;
    start_map(s, value, ing_form_of_input(s, value, NULL));
    ing_place_value(s, value);
  } else if (node->elements) {
    start_map(s, value, ing_form_of_elements(s, value));
  } else if (node->prim == ING_MAP) {
    start_map(s, value, ing_form_of(s, node, node->expr, &node->shape));
  } else if (node->prim == ING_PAD) {
    start_map(s, value, ing_form_of_pad(s, node));
  } else if (node->prim == ING_REDUCE) {
    start_reduction(s, value);
  } else if (node->prim != ING_CONCAT) {
    ing_start_anchor(s, value);
  } else if (ing_form_of_concat(s, value, &form)) {
    start_map(s, value, form);
  } else {
    for (int i = 0; i < node->input_count; i++) consume(s, ing_value_of(s, node->inputs[i]));
    ing_start_concat(s, value);
  }
}

// The sizes are sorted by symbol, which is the order of their nodes or very nearly.
static void list_sizes(ing_scheduler *s) {
  for (int id = 0; id < s->graph->nodes.count; id++) {
    const ing_node *node = s->values[id].node;
    if (node->prim != ING_SIZE) continue;
    int at = ING_PUSH(s->arena, s->sizes, (ing_size_read){0});
    for (; at > 0 && s->sizes.items[at - 1].value->node->symbol > node->symbol; at--) {
      s->sizes.items[at] = s->sizes.items[at - 1];
    }
    s->sizes.items[at] = (ing_size_read){.value = &s->values[id]};
  }
}

void ing_fuse(ing_scheduler *s) {
  const ing_graph *graph = s->graph;
  list_sizes(s);
  int next_size = 0;
  for (int id = 0; id < graph->nodes.count; id++) {
    while (next_size < s->sizes.count && s->sizes.items[next_size].value->node->id < id) next_size++;
    s->symbol_limit = next_size < s->sizes.count ? s->sizes.items[next_size].value->node->symbol : INT32_MAX;
    ing_value *value = &s->values[id];
    const ing_prim prim = value->node->prim;
    if (prim == ING_SIZE) consume(s, ing_value_of(s, value->node->inputs[0]));
    if (value->uses > 0 && prim != ING_INPUT && prim != ING_CONSTANT && !ing_value_is_empty(value)) {
      start_value(s, value);
    }
  }
  s->symbol_limit = INT32_MAX;
  for (int i = 0; i < graph->outputs.count; i++)
    ing_place_value(s, ing_value_of(s, graph->outputs.items[i])->seen.base);
}
