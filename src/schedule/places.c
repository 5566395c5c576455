// Puts tensors in memory: by one more write in the group that computes them, or else by a copy task. A concat passes
// slices of its memory on to its pieces.
#include "schedule/places.h"

enum {
  MAX_CHOSEN_WRITES = 6,  // beyond this, a group only writes what no copy could stand in for
  MAX_ASSEMBLIES = 2,     // of one concat
  MAX_NESTING = 64,
};

ing_dtype ing_place_dtype(const ing_storer *st, const ing_place *place) {
  return place->buffer < 0 ? ING_I64 : st->s->schedule->buffers.items[place->buffer].dtype;
}

int ing_add_buffer(ing_storer *st, ing_buffer buffer) {
  buffer.first_task = buffer.last_task = -1;
  return ING_PUSH(st->s->arena, st->s->schedule->buffers, buffer);
}

int ing_add_temporary(ing_storer *st, ing_dtype dtype, ing_dim count, const ing_value *value) {
  const char *name = value ? value->node->name : NULL;
  return ing_add_buffer(st, (ing_buffer){.kind = ING_BUFFER_TEMPORARY, .dtype = dtype, .count = count, .name = name});
}

int ing_add_overflow_fault(ing_storer *st, const ing_node *node, const char *what, ing_dtype dtype) {
  ing_graph *graph = st->s->graph;
  graph->origin = node->origin;
  const char *name = node->origin ? node->origin->name : "*";
  return ing_add_fault(graph, ing_arena_format(graph->arena, "%s is too large for %s", what, ing_dtype_name(dtype)),
                       ing_arena_format(graph->arena, "build with --layerPrecisions=%s:fp32", name));
}

int ing_storage_fault(ing_storer *st, ing_value *value) {
  const ing_node *node = value->node;
  if (node->stored != node->dtype && value->overflow_fault < 0) {
    value->overflow_fault = ing_add_overflow_fault(st, node, "a result", node->stored);
  }
  return value->overflow_fault;
}

void ing_add_need(ing_storer *st, ing_group *group, ing_group *needed) {
  if (needed) ING_PUSH(st->s->arena, group->needs, needed);
}

static ing_group *new_helper(ing_storer *st, ing_dim count, int stamp) {
  ing_scheduler *s = st->s;
  ing_group *group = ing_new_group(s, ING_TASK_MAP, count, ing_dim_const(s->graph, 1), &(ing_shape){0});
  group->stamp = stamp;
  return group;
}

static bool add_write(ing_storer *st, ing_group *group, const ing_place *to, const ing_expr *expr, bool per_row) {
  ing_fit fit;
  if (!ing_try_fit(group, &to->layout, per_row ? ING_COVER_OUTER : ING_COVER_ALL, NULL, &fit)) return false;
  ing_use *use = ing_add_use(st->s, group, &fit, to);
  use->value = expr;
  use->per_row = per_row;
  use->fault = to->fault;
  group->write_count++;
  return true;
}

static ing_dim count_of(const ing_layout *layout) {
  return ing_dim_product(ing_dim_graph(layout->offset), layout->rank, layout->extents);
}

static ing_group *try_copy(ing_storer *st, const ing_place *from, ing_place to, const ing_value *subject) {
  ing_scheduler *s = st->s;
  ing_group *group = new_helper(st, count_of(&to.layout), from->writer ? from->writer->stamp : st->now);
  if (ing_place_dtype(st, from) == ing_place_dtype(st, &to)) to.fault = -1;
  ing_fit fit;
  if (!add_write(st, group, &to, ing_x_arg(s->graph, 0, ing_place_dtype(st, from)), false) ||
      !ing_try_fit(group, &from->layout, ING_COVER_ALL, NULL, &fit)) {
    return NULL;
  }
  ing_add_use(s, group, &fit, from);
  ING_PUSH(s->arena, group->leaves, (ing_leaf){0});
  group->leaf_uses = ING_NEW(s->arena, int, 1);
  group->leaf_uses[0] = 1;
  ing_add_need(st, group, from->writer);
  const char *name = subject && subject->node->origin ? subject->node->origin->name : "positions";
  group->task.name =
      ing_arena_format(s->arena, "copy of %s", subject && subject->node->name ? subject->node->name : name);
  return group;
}

static ing_place copy_dense(ing_storer *st, const ing_place *from, const ing_value *subject);

// Two layouts that cannot be cut alike both agree with a dense one.
static ing_group *copy(ing_storer *st, const ing_place *from, const ing_place *to, const ing_value *subject) {
  ing_group *group = try_copy(st, from, *to, subject);
  if (group) return group;
  const ing_place dense = copy_dense(st, from, subject);
  return try_copy(st, &dense, *to, subject);
}

ing_place ing_copy_to_new(ing_storer *st, const ing_place *from, ing_place to, ing_dtype dtype, ing_dim size,
                          const ing_value *subject) {
  uintptr_t key[4 * ING_MAX_RANK + 4] = {from->buffer, dtype, from->layout.rank, (uintptr_t)from->layout.offset};
  int length = 4;
  const ing_layout *layouts[] = {&from->layout, &to.layout};
  for (int i = 0; i < 2; i++) {
    for (int k = 0; k < layouts[i]->rank; k++) {
      key[length++] = (uintptr_t)layouts[i]->extents[k];
      key[length++] = (uintptr_t)layouts[i]->strides[k];
    }
  }
  const ing_place *known = ing_table_find(&st->copies, key, length * sizeof *key);
  if (known) return *known;
  to.buffer = ing_add_temporary(st, dtype, size, NULL);
  to.writer = copy(st, from, &to, subject);
  *ing_table_slot(&st->copies, key, length * sizeof *key) = ing_arena_copy(st->s->arena, &to, 1, sizeof to);
  return to;
}

static ing_place copy_dense(ing_storer *st, const ing_place *from, const ing_value *subject) {
  const ing_dim count = count_of(&from->layout);
  const ing_place to = {.layout = ing_layout_dense(count), .fault = -1};
  return ing_copy_to_new(st, from, to, ing_place_dtype(st, from), count, subject);
}

// Takes the views of a path, with a copy wherever strides will not do.
static ing_place follow_or_copy(ing_storer *st, ing_place place, const ing_path *path, const ing_value *subject) {
  if (!path) return place;
  place = follow_or_copy(st, place, path->earlier, subject);
  if (ing_layout_remap(&place.layout, path->remap)) return place;
  place = copy_dense(st, &place, subject);
  ing_layout_remap(&place.layout, path->remap);
  return place;
}

bool ing_is_full_width(const ing_storer *st, const ing_value *value, const ing_place *place) {
  const ing_dtype dtype = ing_place_dtype(st, place);
  return dtype == value->node->dtype || (dtype == value->node->stored && (value->group || value->pieces.count > 0));
}

void ing_remember_place(ing_storer *st, ing_value *value, ing_place place, ing_group *writer) {
  place.writer = writer;
  ING_PUSH(st->s->arena, value->places, place);
}

// Whether a place needs a size that may depend on the very value that is to go there.
static bool is_known_too_late(const ing_storer *st, const ing_value *value, const ing_place *place) {
  const ing_dim size = st->s->schedule->buffers.items[place->buffer].count;
  const int last = ing_later(ing_layout_last_symbol(&place->layout), ing_dim_last_symbol(size));
  return last > value->last_symbol && last >= (value->group ? value->group->symbol_limit : value->symbol_limit);
}

static bool write_member(ing_storer *st, ing_value *value, const ing_place *to) {
  ing_group *group = value->group;
  if (group->write_count >= MAX_CHOSEN_WRITES) return false;
  // The primitives without an epilogue have one write, which every later user must be able to read.
  // A scan along an outer axis is as quick to write where its input's layout puts it.
  const bool is_scattered = to->layout.rank > 1 && group->task.kind != ING_TASK_SCAN;
  if (group->task.kind > ING_TASK_ATTENTION &&
      (group->write_count > 0 || !ing_is_full_width(st, value, to) || is_scattered)) {
    return false;
  }
  ing_place in_group = *to;
  if (!ing_layout_remap(&in_group.layout, value->reorder.to)) return false;
  if (ing_place_dtype(st, to) == value->node->stored) in_group.fault = ing_storage_fault(st, value);
  if (!add_write(st, group, &in_group, value->expr, value->per_row)) return false;
  ing_remember_place(st, value, *to, group);
  return true;
}

static void run_errands(ing_storer *st);

static bool assemble(ing_storer *st, ing_value *concat, const ing_place *to) {
  if (concat->places.count >= MAX_ASSEMBLIES && ing_is_full_width(st, concat, &concat->places.items[0])) return false;
  ing_graph *graph = st->s->graph;
  const ing_shape *shape = &concat->node->shape;
  const int axis = concat->node->axis;
  const ing_dim outer = ing_dim_product(graph, axis, shape->dims);
  const ing_dim inner = ing_dim_product(graph, shape->rank - axis - 1, shape->dims + axis + 1);
  ing_group *whole = new_helper(st, concat->count, concat->stamp);
  const int first_errand = st->errands.count;
  ing_dim start = ing_dim_const(graph, 0);
  for (int i = 0; i < concat->pieces.count; i++) {
    const ing_value *piece = concat->pieces.items[i];
    const ing_dim extent = piece->node->shape.dims[axis];
    ing_errand next = {piece, *to};
    next.to.writer = whole;
    if (!ing_layout_remap(&next.to.layout, ing_remap_slice(outer, shape->dims[axis], inner, start, extent))) {
      st->errands.count = first_errand;
      return false;
    }
    ING_PUSH(st->s->arena, st->errands, next);
    start = ing_dim_add(start, extent);
  }
  ing_remember_place(st, concat, *to, whole);
  run_errands(st);
  return true;
}

// Has a value's producer write it to a place. Returns the group that does, or NULL, and then nothing has changed.
static ing_group *write_value(ing_storer *st, ing_value *value, const ing_place *to) {
  if (is_known_too_late(st, value, to)) return NULL;
  const int index = value->places.count;
  const bool done = value->group ? write_member(st, value, to) : value->pieces.count > 0 && assemble(st, value, to);
  return done ? value->places.items[index].writer : NULL;
}

ing_group *ing_write_leaf(ing_storer *st, const ing_leaf *leaf, ing_place to) {
  ing_reorder reorder;
  if (!ing_leaf_is_whole(leaf, &reorder) || !ing_layout_remap(&to.layout, reorder.to)) return NULL;
  return write_value(st, leaf->base, &to);
}

void ing_write_naturally(ing_storer *st, ing_value *value, ing_dtype dtype, int fault) {
  ing_place to = {ing_add_temporary(st, dtype, value->count, value), value->natural, NULL, fault};
  if (dtype == value->node->stored) to.fault = ing_storage_fault(st, value);
  if (write_value(st, value, &to)) return;
  to.layout = ing_layout_dense(value->count);
  ing_group *group = value->group;
  if (!group) {
    if (write_value(st, value, &to)) return;
  } else if (group->task.kind <= ING_TASK_ATTENTION || (group->write_count == 0 && ing_is_full_width(st, value, &to))) {
    add_write(st, group, &to, value->expr, value->per_row);
    to.layout = value->natural = value->position;
    ing_remember_place(st, value, to, group);
    return;
  }
  st->s->schedule->buffers.count--;
}

bool ing_is_produced(const ing_value *value) { return value->group || value->pieces.count > 0; }

void ing_settle(ing_storer *st, ing_value *value) {
  if (value->places.count > 0) return;
  const ing_node *node = value->node;
  if (!ing_is_produced(value)) {
    static const uint64_t nothing[8];
    const bool is_empty = ing_value_is_empty(value);
    const ing_buffer buffer = {.kind = ING_BUFFER_CONSTANT,
                               .dtype = node->dtype,
                               .count = is_empty ? ing_dim_const(st->s->graph, 1) : value->count,
                               .data = is_empty ? nothing : node->data,
                               .node = is_empty ? NULL : (ing_node *)node,
                               .name = node->name};
    ing_remember_place(st, value, (ing_place){ing_add_buffer(st, buffer), value->natural, NULL, -1}, NULL);
    return;
  }
  ing_value *outer = value;
  for (int depth = 0; depth < MAX_NESTING && !st->is_running_errands; depth++) {
    const ing_value *home = outer->home;
    if (!home || home->places.count > 0 || home->stamp >= st->now || home->node->stored != node->stored) break;
    outer = outer->home;
  }
  if (outer != value) ing_write_naturally(st, outer, node->stored, -1);
}

ing_place ing_find_anywhere(ing_storer *st, const ing_leaf *leaf) {
  ing_value *base = leaf->base;
  if (!base) return follow_or_copy(st, (ing_place){-1, *leaf->positions, NULL, -1}, leaf->path, NULL);
  ing_settle(st, base);
  int found = -1;
  for (int i = 0; i < base->places.count; i++) {
    ing_place place = base->places.items[i];
    if (!ing_is_full_width(st, base, &place)) continue;
    if (ing_layout_follow(&place.layout, leaf->path)) return place;
    found = i;
  }
  if (found < 0) {
    found = base->places.count;
    ing_write_naturally(st, base, base->node->stored, -1);
  }
  return follow_or_copy(st, base->places.items[found], leaf->path, base);
}

ing_group *ing_deliver(ing_storer *st, const ing_value *value, const ing_place *to) {
  if (ing_value_is_empty(value)) return NULL;
  ing_group *writer = ing_write_leaf(st, &value->seen, *to);
  if (writer) return writer;
  const ing_place from = ing_find_anywhere(st, &value->seen);
  return copy(st, &from, to, value->seen.base);
}

// Concats nest as deep as the graph, so their pieces are queued.
static void run_errands(ing_storer *st) {
  if (st->is_running_errands) return;
  st->is_running_errands = true;
  for (int i = 0; i < st->errands.count; i++) {
    const ing_errand next = st->errands.items[i];
    ing_add_need(st, next.to.writer, ing_deliver(st, next.piece, &next.to));
  }
  st->errands.count = 0;
  st->is_running_errands = false;
}
