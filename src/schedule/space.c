// A group's space: cuts it as accesses arrive, then orders and merges its axes and makes the task.
#include <string.h>

#include "schedule/access.h"
#include "schedule/scheduler.h"

enum { MAX_NAMES = 24 };

// Any layout fits a map. Other tasks may need an axis of extent 1, and their operands have two axes of their own.
static int max_lead_rank(const ing_group *group) {
  return ING_MAX_RANK - (group->task.kind == ING_TASK_MAP ? 0 : group->task.kind == ING_TASK_ROWS ? 1 : 3);
}

ing_group *ing_new_group(ing_scheduler *s, ing_task_kind kind, ing_dim outer, ing_dim inner, const ing_shape *fixed) {
  ing_group *group = ING_NEW(s->arena, ing_group, 1);
  group->task = (ing_task){.kind = kind, .overflow_fault = -1};
  group->stamp = group->last_symbol = group->sampled_along = -1;
  group->serial = s->group_count++;
  ing_shape *space = &group->task.space;
  if (!ing_dim_is(outer, 1)) space->dims[space->rank++] = outer;
  group->outer_rank = space->rank;
  if (!ing_dim_is(inner, 1)) space->dims[space->rank++] = inner;
  group->lead_rank = space->rank;
  for (int k = 0; k < fixed->rank; k++) space->dims[space->rank++] = fixed->dims[k];
  group->outer_count = outer;
  group->inner_count = inner;
  group->count = ing_shape_count(s->graph, space);
  group->natural = ing_layout_dense(group->count);
  group->natural_per_row = ing_layout_dense(outer);
  return group;
}

static void append_axis(ing_access *access, ing_dim extent, ing_dim stride) {
  access->shape[access->rank] = extent;
  access->strides[access->rank++] = stride;
}

bool ing_try_fit(const ing_group *group, const ing_layout *layout, ing_cover cover, const ing_shape *tail,
                 ing_fit *out_fit) {
  const ing_shape *space = &group->task.space;
  const int lead = cover == ING_COVER_NONE ? 0 : group->lead_rank;
  const int covered = cover == ING_COVER_OUTER ? group->outer_rank : lead;
  const int tail_rank = tail ? tail->rank : space->rank - lead;
  ing_dim extents[ING_MAX_RANK];
  for (int k = 0; k < covered; k++) extents[k] = space->dims[k];
  for (int k = 0; k < tail_rank; k++) extents[covered + k] = tail ? tail->dims[k] : space->dims[lead + k];
  ing_pieces pieces;
  if (!ing_layout_cut(layout, covered + tail_rank, extents, &pieces)) return false;
  if (pieces.first[covered] + lead - covered > max_lead_rank(group)) return false;

  const ing_dim zero = ing_dim_const(ing_dim_graph(layout->offset), 0);
  *out_fit = (ing_fit){.access.offset = layout->offset, .has_lead = cover != ING_COVER_NONE};
  ing_access *access = &out_fit->access;
  for (int p = 0; p < pieces.first[covered]; p++) append_axis(access, pieces.extents[p], pieces.strides[p]);
  for (int k = 0; k < lead; k++) {
    out_fit->first[k] = k < covered ? pieces.first[k] : access->rank;
    if (k >= covered) append_axis(access, space->dims[k], zero);
  }
  out_fit->lead_rank = out_fit->first[lead] = access->rank;
  out_fit->outer_rank = out_fit->first[out_fit->has_lead ? group->outer_rank : 0];
  for (int k = covered; k < covered + tail_rank; k++) {
    const int count = pieces.first[k + 1] - pieces.first[k];
    if (count > 1) return false;
    append_axis(access, extents[k], count == 1 ? pieces.strides[pieces.first[k]] : zero);
  }
  return true;
}

// Cuts the leading axes of an access as those of a fit are.
static void cut_like(ing_access *access, int lead_rank, const ing_fit *fit) {
  const ing_access before = *access;
  for (int k = 0; k < lead_rank; k++) {
    ing_dim stride = before.strides[k];
    for (int p = fit->first[k + 1] - 1; p >= fit->first[k]; p--) {
      access->shape[p] = fit->access.shape[p];
      access->strides[p] = stride;
      stride = ing_dim_mul(stride, access->shape[p]);
    }
  }
  access->rank = fit->lead_rank;
  for (int k = lead_rank; k < before.rank; k++) append_axis(access, before.shape[k], before.strides[k]);
}

static void set_lead(ing_group *group, int outer_rank, int lead_rank, const ing_dim *extents) {
  ing_shape *space = &group->task.space;
  const int fixed = space->rank - group->lead_rank;
  memmove(&space->dims[lead_rank], &space->dims[group->lead_rank], fixed * sizeof(ing_dim));
  memcpy(space->dims, extents, lead_rank * sizeof(ing_dim));
  space->rank = lead_rank + fixed;
  group->outer_rank = outer_rank;
  group->lead_rank = lead_rank;
}

ing_use *ing_add_use(ing_scheduler *s, ing_group *group, const ing_fit *fit, const ing_place *place) {
  if (fit->has_lead && fit->lead_rank != group->lead_rank) {
    for (int i = 0; i < group->uses.count; i++) {
      if (group->uses.items[i].has_lead) cut_like(&group->uses.items[i].access, group->lead_rank, fit);
    }
    set_lead(group, fit->outer_rank, fit->lead_rank, fit->access.shape);
  }
  ing_use use = {.access = fit->access, .has_lead = fit->has_lead, .fault = -1};
  use.access.buffer = place->buffer;
  use.access.dtype = ING_I64;
  group->last_symbol = ing_later(group->last_symbol, ing_layout_last_symbol(&place->layout));
  if (place->buffer >= 0) {
    const ing_buffer *buffer = &s->schedule->buffers.items[place->buffer];
    use.access.dtype = buffer->dtype;
    group->last_symbol = ing_later(group->last_symbol, ing_dim_last_symbol(buffer->count));
  }
  const int index = ING_PUSH(s->arena, group->uses, use);
  return &group->uses.items[index];
}

static void permute_axes(ing_access *access, int first, int end, const int *order) {
  const ing_access before = *access;
  for (int k = first; k < end; k++) {
    access->shape[k] = before.shape[first + order[k - first]];
    access->strides[k] = before.strides[first + order[k - first]];
  }
}

bool ing_axes_merge_when_sorted(const ing_access *access, int first, int end) {
  int order[ING_MAX_RANK];
  ing_order_by_stride(end - first, access->strides + first, order);
  ing_access sorted = *access;
  permute_axes(&sorted, first, end, order);
  return ing_access_merged_stride(&sorted, first, end) != NULL;
}

static void reorder_lead(ing_group *group, int first, int end, const int *order) {
  const ing_dim *extents = NULL;
  for (int i = 0; i < group->uses.count; i++) {
    if (!group->uses.items[i].has_lead) continue;
    permute_axes(&group->uses.items[i].access, first, end, order);
    extents = group->uses.items[i].access.shape;
  }
  if (extents) set_lead(group, group->outer_rank, group->lead_rank, extents);
}

static void sort_axes(ing_group *group, const ing_access *guide, int first, int end) {
  int order[ING_MAX_RANK];
  ing_order_by_stride(end - first, guide->strides + first, order);
  reorder_lead(group, first, end, order);
}

// Replaces axes first..end-1 by one, or by none if `extent` is NULL.
static void replace_axes(ing_access *access, int first, int end, ing_dim extent, ing_dim stride) {
  const ing_access before = *access;
  access->rank = first;
  if (extent) append_axis(access, extent, stride);
  for (int k = end; k < before.rank; k++) append_axis(access, before.shape[k], before.strides[k]);
}

// Makes leading axes first..end-1 one axis, if every access allows it. With no axes, this adds one of extent 1.
static bool merge_axes(ing_scheduler *s, ing_group *group, int first, int end, bool in_outer) {
  for (int i = 0; i < group->uses.count; i++) {
    const ing_use *use = &group->uses.items[i];
    if (use->has_lead && !ing_access_merged_stride(&use->access, first, end)) return false;
  }
  const ing_dim extent = ing_dim_product(s->graph, end - first, group->task.space.dims + first);
  const int removed = end - first - 1;
  const ing_dim *extents = NULL;
  for (int i = 0; i < group->uses.count; i++) {
    ing_access *access = &group->uses.items[i].access;
    if (!group->uses.items[i].has_lead) continue;
    replace_axes(access, first, end, extent, ing_access_merged_stride(access, first, end));
    extents = access->shape;
  }
  if (extents) set_lead(group, group->outer_rank - (in_outer ? removed : 0), group->lead_rank - removed, extents);
  return true;
}

// The access that varies along the most axes. A map follows its writes, and rows follow what they reduce.
static const ing_access *guide_of(const ing_group *group) {
  const ing_access *guide = NULL;
  int best = -1;
  for (int i = 0; i < group->uses.count; i++) {
    const ing_use *use = &group->uses.items[i];
    if (!use->has_lead) continue;
    int score = (use->value != NULL) != (group->task.kind == ING_TASK_ROWS);
    for (int k = 0; k < group->lead_rank && use->access.buffer >= 0; k++) {
      score += ing_access_is_uniform(&use->access, k) ? 0 : 2;
    }
    if (score > best) guide = &use->access;
    best = ing_later(best, score);
  }
  return guide;
}

static bool counts_positions(const ing_task *task) {
  for (int i = 0; i < task->reductions.count; i++) {
    const ing_reducer reducer = task->reductions.items[i].reducer;
    if (reducer == ING_REDUCE_ARGMAX || reducer == ING_REDUCE_ARGMIN) return true;
  }
  return false;
}

// The rows are the last leading axes that b does not vary along and that a can count through as one.
static void choose_rows(ing_group *group) {
  const ing_access *a = &group->uses.items[group->operand_uses[0]].access;
  const ing_access *b = &group->uses.items[group->operand_uses[1]].access;
  const int end = group->lead_rank;
  int first = end;
  while (first > 0 && ing_access_is_uniform(b, first - 1)) first--;
  if (ing_axes_merge_when_sorted(a, first, end)) sort_axes(group, a, first, end);
  while (!ing_access_merged_stride(a, first, end)) first++;
  group->outer_rank = first;
}

// Makes the axis that the group's samples run along the fastest: they outweigh its writes.
static void follow_samples(ing_group *group) {
  const ing_access *position = &group->uses.items[group->leaf_uses[group->sampled_along]].access;
  for (int axis = 0; axis < group->outer_rank && position->buffer < 0; axis++) {
    if (!ing_dim_is(position->strides[axis], 1)) continue;
    int order[ING_MAX_RANK];
    for (int k = 0; k < group->outer_rank; k++) order[k] = k + (k >= axis);
    order[group->outer_rank - 1] = axis;
    reorder_lead(group, 0, group->outer_rank, order);
    return;
  }
}

static void arrange_axes(ing_scheduler *s, ing_group *group) {
  const ing_task_kind kind = group->task.kind;
  if (kind == ING_TASK_MATMUL) choose_rows(group);
  if (kind == ING_TASK_MAP || kind == ING_TASK_ROWS) {
    sort_axes(group, guide_of(group), 0, group->outer_rank);
    if (group->sampled_along >= 0) follow_samples(group);
  }
  if (kind == ING_TASK_ROWS && !counts_positions(&group->task)) {
    sort_axes(group, guide_of(group), group->outer_rank, group->lead_rank);
  }
  for (int k = group->lead_rank - 1; k > 0; k--) {
    if (k != group->outer_rank) merge_axes(s, group, k - 1, k + 1, k < group->outer_rank);
  }
  if ((kind == ING_TASK_MAP || kind == ING_TASK_ROWS) && group->outer_rank == 0) merge_axes(s, group, 0, 0, true);
  if ((kind == ING_TASK_MATMUL || kind == ING_TASK_ROWS) && group->outer_rank == group->lead_rank) {
    merge_axes(s, group, group->lead_rank, group->lead_rank, false);
  }
}

// Gives axes of extent 1 the strides that they would have in a dense tensor, which is what kernels test for.
static ing_access with_dense_unit_axes(ing_access access) {
  ing_dim stride = ing_dim_const(ing_dim_graph(access.offset), 1);
  for (int k = access.rank - 1; k >= 0; k--) {
    if (ing_dim_is(access.shape[k], 1)) access.strides[k] = stride;
    stride = ing_dim_mul(access.strides[k], access.shape[k]);
  }
  return access;
}

static void finish_operands(ing_scheduler *s, const ing_group *group, ing_task *task) {
  for (int i = 0; i < group->operands.count; i++) {
    ing_access access = group->uses.items[group->operand_uses[i]].access;
    if (task->kind == ING_TASK_MATMUL && i < 2) {
      const int first = group->outer_rank;
      const int end = group->lead_rank;
      const ing_dim rows = i == 0 ? ing_dim_product(s->graph, end - first, access.shape + first) : NULL;
      replace_axes(&access, first, end, rows, ing_access_merged_stride(&access, first, end));
    }
    ING_PUSH(s->arena, task->operands, with_dense_unit_axes(access));
  }
}

static const ing_expr *address_as_expr(ing_graph *graph, const ing_access *access) {
  const ing_expr *sum = ing_dim_is(access->offset, 0) ? NULL : ing_x_dim(access->offset);
  for (int k = 0; k < access->rank; k++) {
    if (ing_access_is_uniform(access, k)) continue;
    const ing_expr *term = ing_x_index(graph, k);
    if (!ing_dim_is(access->strides[k], 1)) term = ing_x_mul(term, ing_x_dim(access->strides[k]));
    sum = sum ? ing_x_add(term, sum) : term;
  }
  return sum ? sum : ing_x_int(graph, 0);
}

static void finish_exprs(ing_scheduler *s, const ing_group *group, ing_task *task) {
  const ing_expr **values = ING_NEW(s->arena, const ing_expr *, group->leaves.count);
  int *slots = ING_NEW(s->arena, int, group->leaves.count);
  bool *is_loaded = ING_NEW(s->arena, bool, group->leaves.count);
  for (int i = 0; i < group->leaves.count; i++) {
    if (group->leaf_uses[i] < 0) continue;
    const ing_use *use = &group->uses.items[group->leaf_uses[i]];
    if (use->access.buffer < 0) {
      values[i] = address_as_expr(s->graph, &use->access);
      continue;
    }
    int slot = 0;
    while (slot < task->reads.count &&
           (is_loaded[slot] == use->has_lead || !ing_access_equal(&task->reads.items[slot], &use->access))) {
      slot++;
    }
    if (slot == task->reads.count) ING_PUSH(s->arena, task->reads, use->access);
    is_loaded[slot] = !use->has_lead;
    slots[i] = slot;
  }
  if (task->score) task->score = ing_replace_reads(task->score, values, slots);
  for (int i = 0; i < task->reductions.count; i++) {
    task->reductions.items[i].value = ing_replace_reads(task->reductions.items[i].value, values, slots);
  }
  for (int i = 0; i < group->uses.count; i++) {
    const ing_use *use = &group->uses.items[i];
    if (!use->value) continue;
    const ing_access to = use->per_row ? use->access : with_dense_unit_axes(use->access);
    ING_PUSH(s->arena, task->writes,
             (ing_write){to, ing_replace_reads(use->value, values, slots), use->per_row, use->fault});
  }
}

typedef struct namer {
  ing_text text;
  const ing_origin *origins[MAX_NAMES];
  int count;
} namer;

static void add_name(namer *names, const ing_origin *origin) {
  for (int i = 0; i < names->count; i++) {
    if (names->origins[i] == origin) return;
  }
  if (names->count == MAX_NAMES) return;
  ing_text_add(&names->text, "%s%s", names->count > 0 ? " + " : "", origin->name);
  names->origins[names->count++] = origin;
  if (names->count == MAX_NAMES) ing_text_add(&names->text, " + ...");
}

// Names a value after the maps that were inlined into it.
static void name_value(ing_scheduler *s, const ing_group *group, ing_value *value, namer *names, int depth) {
  if (value->named_in == group) return;
  value->named_in = group;
  for (int i = 0; i < value->node->input_count && depth < MAX_NAMES; i++) {
    ing_value *base = ing_value_of(s, value->node->inputs[i])->seen.base;
    if (base->floats && base->form.leaves.count > 0) name_value(s, group, base, names, depth + 1);
  }
  const ing_origin *origin = value->node->origin;
  for (int i = 0; origin && i < ing_origin_count(origin); i++) add_name(names, ing_origin_part(origin, i));
}

ing_task ing_finish_task(ing_scheduler *s, ing_group *group) {
  arrange_axes(s, group);
  ing_task task = group->task;
  if (task.kind == ING_TASK_ROWS) task.reduced_rank = group->lead_rank - group->outer_rank;
  if (task.kind == ING_TASK_MATMUL || task.kind == ING_TASK_ATTENTION) task.batch_rank = group->outer_rank;
  finish_operands(s, group, &task);
  finish_exprs(s, group, &task);
  if (!task.name) {
    namer names = {.text.arena = s->arena};
    for (int i = 0; i < group->members.count; i++) name_value(s, group, group->members.items[i], &names, 0);
    task.name = ing_text_string(&names.text);
  }
  return task;
}
