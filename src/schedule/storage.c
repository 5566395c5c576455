// Gives tensors memory when they are asked for, in the layout and type that the asker wants.
//
// In order of preference, a request is met by memory that already holds the tensor, by one more write in the group
// that computes it, or by a copy task. A concat is met by passing slices of its memory on to its pieces.
#include "schedule/access.h"
#include "schedule/scheduler.h"

enum {
  MAX_CHOSEN_WRITES = 6,  // beyond this, a group only writes what no copy could stand in for
  MAX_ASSEMBLIES = 2,     // of one concat
  MAX_NESTING = 64,
  MIN_ROWS = 32,       // below this, rows that a matmul cannot count through as one axis are worth a copy
  SMALL_COUNT = 2048,  // such a tensor stays in the cache however it is read
};

// A piece of a concat that has yet to be written.
typedef struct errand {
  const ing_value *piece;
  ing_place to;
} errand;

typedef struct storer {
  ing_scheduler *s;
  int now;  // the stamp of the group that is asking
  ING_LIST(errand) errands;
  bool is_running_errands;
  ing_table copies;
} storer;

typedef enum rating { UNFIT, USABLE, GOOD } rating;

// A group's wish for one of its leaves.
typedef struct request {
  ing_group *group;
  const ing_leaf *leaf;
  ing_dtype dtype;
  int fault;
} request;

static ing_dtype dtype_at(const storer *st, const ing_place *place) {
  return place->buffer < 0 ? ING_I64 : st->s->schedule->buffers.items[place->buffer].dtype;
}

static int add_buffer(storer *st, ing_buffer buffer) {
  buffer.first_task = buffer.last_task = -1;
  return ING_PUSH(st->s->arena, st->s->schedule->buffers, buffer);
}

static int add_temporary(storer *st, ing_dtype dtype, ing_dim count, const ing_value *value) {
  const char *name = value ? value->node->name : NULL;
  return add_buffer(st, (ing_buffer){.kind = ING_BUFFER_TEMPORARY, .dtype = dtype, .count = count, .name = name});
}

static int add_overflow_fault(storer *st, const ing_node *node, const char *what, ing_dtype dtype) {
  ing_graph *graph = st->s->graph;
  graph->origin = node->origin;
  const char *name = node->origin ? node->origin->name : "*";
  return ing_add_fault(graph, ing_arena_format(graph->arena, "%s is too large for %s", what, ing_dtype_name(dtype)),
                       ing_arena_format(graph->arena, "build with --layerPrecisions=%s:fp32", name));
}

static int storage_fault(storer *st, ing_value *value) {
  const ing_node *node = value->node;
  if (node->stored != node->dtype && value->overflow_fault < 0) {
    value->overflow_fault = add_overflow_fault(st, node, "a result", node->stored);
  }
  return value->overflow_fault;
}

static void add_need(storer *st, ing_group *group, ing_group *needed) {
  if (needed) ING_PUSH(st->s->arena, group->needs, needed);
}

static ing_group *new_helper(storer *st, ing_dim count, int stamp) {
  ing_scheduler *s = st->s;
  ing_group *group = ing_new_group(s, ING_TASK_MAP, count, ing_dim_const(s->graph, 1), &(ing_shape){0});
  group->stamp = stamp;
  return group;
}

static bool add_write(storer *st, ing_group *group, const ing_place *to, const ing_expr *expr, bool per_row) {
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

static ing_group *try_copy(storer *st, const ing_place *from, ing_place to, const ing_value *subject) {
  ing_scheduler *s = st->s;
  ing_group *group = new_helper(st, count_of(&to.layout), from->writer ? from->writer->stamp : st->now);
  if (dtype_at(st, from) == dtype_at(st, &to)) to.fault = -1;
  ing_fit fit;
  if (!add_write(st, group, &to, ing_x_arg(s->graph, 0, dtype_at(st, from)), false) ||
      !ing_try_fit(group, &from->layout, ING_COVER_ALL, NULL, &fit)) {
    return NULL;
  }
  ing_add_use(s, group, &fit, from);
  ING_PUSH(s->arena, group->leaves, (ing_leaf){0});
  group->leaf_uses = ING_NEW(s->arena, int, 1);
  group->leaf_uses[0] = 1;
  add_need(st, group, from->writer);
  const char *name = subject && subject->node->origin ? subject->node->origin->name : "positions";
  group->task.name =
      ing_arena_format(s->arena, "copy of %s", subject && subject->node->name ? subject->node->name : name);
  return group;
}

static ing_place copy_dense(storer *st, const ing_place *from, const ing_value *subject);

static ing_group *copy(storer *st, const ing_place *from, const ing_place *to, const ing_value *subject) {
  ing_group *group = try_copy(st, from, *to, subject);
  if (group) return group;
  const ing_place dense = copy_dense(st, from, subject);
  group = try_copy(st, &dense, *to, subject);
  if (!group) ing_graph_fail(st->s->graph, ING_LIMIT, "transpose fewer axes at once", "a copy needs over 10 axes");
  return group;
}

// Copies into new memory with this layout, unless that has been done before.
static ing_place copy_to_new(storer *st, const ing_place *from, ing_place to, ing_dtype dtype, ing_dim size,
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
  to.buffer = add_temporary(st, dtype, size, NULL);
  to.writer = copy(st, from, &to, subject);
  *ing_table_slot(&st->copies, key, length * sizeof *key) = ing_arena_copy(st->s->arena, &to, 1, sizeof to);
  return to;
}

static ing_place copy_dense(storer *st, const ing_place *from, const ing_value *subject) {
  const ing_dim count = count_of(&from->layout);
  const ing_place to = {.layout = ing_layout_dense(count), .fault = -1};
  return copy_to_new(st, from, to, dtype_at(st, from), count, subject);
}

// Takes the views of a path, with a copy wherever strides will not do.
static ing_place follow_or_copy(storer *st, ing_place place, const ing_path *path, const ing_value *subject) {
  if (!path) return place;
  place = follow_or_copy(st, place, path->earlier, subject);
  if (ing_layout_remap(&place.layout, path->remap)) return place;
  place = copy_dense(st, &place, subject);
  ing_layout_remap(&place.layout, path->remap);
  return place;
}

static bool is_full_width(const storer *st, const ing_value *value, const ing_place *place) {
  const ing_dtype dtype = dtype_at(st, place);
  return dtype == value->node->dtype || (dtype == value->node->stored && (value->group || value->pieces.count > 0));
}

static void remember(storer *st, ing_value *value, ing_place place, ing_group *writer) {
  place.writer = writer;
  ING_PUSH(st->s->arena, value->places, place);
}

static bool write_member(storer *st, ing_value *value, const ing_place *to) {
  ing_group *group = value->group;
  const ing_dim size = st->s->schedule->buffers.items[to->buffer].count;
  if (group->write_count >= MAX_CHOSEN_WRITES ||
      ing_later(ing_layout_last_symbol(&to->layout), ing_dim_last_symbol(size)) >=
          ing_later(group->symbol_limit, group->last_symbol + 1)) {
    return false;
  }
  // The primitives without an epilogue have one write, which every later user must be able to read.
  if (group->task.kind > ING_TASK_ATTENTION &&
      (group->write_count > 0 || !is_full_width(st, value, to) || to->layout.rank > 1)) {
    return false;
  }
  ing_place in_group = *to;
  if (!ing_layout_remap(&in_group.layout, value->reorder.to)) return false;
  if (dtype_at(st, to) == value->node->stored) in_group.fault = storage_fault(st, value);
  if (!add_write(st, group, &in_group, value->expr, value->per_row)) return false;
  remember(st, value, *to, group);
  return true;
}

static void run_errands(storer *st);

static bool assemble(storer *st, ing_value *concat, const ing_place *to) {
  if (concat->places.count >= MAX_ASSEMBLIES && is_full_width(st, concat, &concat->places.items[0])) return false;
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
    errand next = {piece, *to};
    next.to.writer = whole;
    if (!ing_layout_remap(&next.to.layout, ing_remap_slice(outer, shape->dims[axis], inner, start, extent))) {
      st->errands.count = first_errand;
      return false;
    }
    ING_PUSH(st->s->arena, st->errands, next);
    start = ing_dim_add(start, extent);
  }
  remember(st, concat, *to, whole);
  run_errands(st);
  return true;
}

// Has a value's producer write it to a place. Returns the group that does, or NULL, and then nothing has changed.
static ing_group *write_value(storer *st, ing_value *value, const ing_place *to) {
  const int index = value->places.count;
  const bool done = value->group ? write_member(st, value, to) : value->pieces.count > 0 && assemble(st, value, to);
  return done ? value->places.items[index].writer : NULL;
}

// The same for a place that is laid out over views of the value.
static ing_group *write_leaf(storer *st, const ing_leaf *leaf, ing_place to) {
  ing_reorder reorder;
  if (!ing_leaf_is_whole(leaf, &reorder) || !ing_layout_remap(&to.layout, reorder.to)) return NULL;
  return write_value(st, leaf->base, &to);
}

// Stores a value as suits its producer. That cannot fail for the first place that holds all of its bits.
static void write_naturally(storer *st, ing_value *value, ing_dtype dtype, int fault) {
  ing_place to = {add_temporary(st, dtype, value->count, value), value->natural, NULL, fault};
  if (dtype == value->node->stored) to.fault = storage_fault(st, value);
  if (write_value(st, value, &to)) return;
  to.layout = ing_layout_dense(value->count);
  ing_group *group = value->group;
  if (!group) {
    if (write_value(st, value, &to)) return;
  } else if (group->task.kind <= ING_TASK_ATTENTION || (group->write_count == 0 && is_full_width(st, value, &to))) {
    add_write(st, group, &to, value->expr, value->per_row);
    to.layout = value->position;
    remember(st, value, to, group);
    return;
  }
  st->s->schedule->buffers.count--;
}

static bool is_produced(const ing_value *value) { return value->group || value->pieces.count > 0; }

// Gives a value its first place if that is settled already: a constant's data, or a slice of a concat to come.
static void settle(storer *st, ing_value *value) {
  if (value->places.count > 0) return;
  const ing_node *node = value->node;
  if (!is_produced(value)) {
    static const uint64_t nothing[8];
    const bool is_empty = ing_value_is_empty(value);
    const ing_buffer buffer = {.kind = ING_BUFFER_CONSTANT,
                               .dtype = node->dtype,
                               .count = is_empty ? ing_dim_const(st->s->graph, 1) : value->count,
                               .data = is_empty ? nothing : node->data,
                               .name = node->name};
    remember(st, value, (ing_place){add_buffer(st, buffer), value->natural, NULL, -1}, NULL);
    return;
  }
  ing_value *outer = value;
  for (int depth = 0; depth < MAX_NESTING && !st->is_running_errands; depth++) {
    const ing_value *home = outer->home;
    if (!home || home->places.count > 0 || home->stamp >= st->now || home->node->stored != node->stored) break;
    outer = outer->home;
  }
  if (outer != value) write_naturally(st, outer, node->stored, -1);
}

// Some memory that holds a leaf, in any layout.
static ing_place find_anywhere(storer *st, const ing_leaf *leaf) {
  ing_value *base = leaf->base;
  if (!base) return follow_or_copy(st, (ing_place){-1, *leaf->positions, NULL, -1}, leaf->path, NULL);
  settle(st, base);
  int found = -1;
  for (int i = 0; i < base->places.count; i++) {
    ing_place place = base->places.items[i];
    if (!is_full_width(st, base, &place)) continue;
    if (ing_layout_follow(&place.layout, leaf->path)) return place;
    found = i;
  }
  if (found < 0) {
    found = base->places.count;
    write_naturally(st, base, base->node->stored, -1);
  }
  return follow_or_copy(st, base->places.items[found], leaf->path, base);
}

// Puts a node's elements in a given place, and returns the group after which they are there.
static ing_group *deliver(storer *st, const ing_value *value, const ing_place *to) {
  if (ing_value_is_empty(value)) return NULL;
  ing_group *writer = write_leaf(st, &value->seen, *to);
  if (writer) return writer;
  const ing_place from = find_anywhere(st, &value->seen);
  return copy(st, &from, to, value->seen.base);
}

// Concats nest as deep as the graph, so their pieces are queued.
static void run_errands(storer *st) {
  if (st->is_running_errands) return;
  st->is_running_errands = true;
  for (int i = 0; i < st->errands.count; i++) {
    const errand next = st->errands.items[i];
    add_need(st, next.to.writer, deliver(st, next.piece, &next.to));
  }
  st->errands.count = 0;
  st->is_running_errands = false;
}

static int row_alignment(const storer *st, ing_dtype dtype) {
  return ing_later(1, st->s->traits->row_alignment / (int)ing_dtype_size(dtype));
}

static rating rate_operand(const storer *st, const request *wish, const ing_fit *fit, ing_dtype dtype) {
  const ing_access *access = &fit->access;
  int axis = access->rank - 1;
  if (wish->leaf->need == ING_NEED_EITHER_DENSE && !ing_access_is_dense(access, axis)) axis--;
  if (!ing_access_is_dense(access, axis)) return UNFIT;
  const bool is_matmul_a = wish->group->task.kind == ING_TASK_MATMUL && wish->leaf->cover == ING_COVER_ALL;
  if (is_matmul_a && !ing_axes_merge_when_sorted(access, fit->outer_rank, fit->lead_rank)) {
    return ing_dim_typical(access->shape[fit->lead_rank - 1]) >= MIN_ROWS ? USABLE : UNFIT;
  }
  const bool is_aligned =
      ing_dim_is(access->shape[axis], 1) || ing_access_alignment(access, axis) >= row_alignment(st, dtype);
  return is_aligned ? GOOD : USABLE;
}

// A read is good if it walks memory as its producer would have it, or as one of the group's other accesses does.
static rating rate_read(const request *wish, const ing_layout *stored, const ing_fit *fit) {
  const ing_value *base = wish->leaf->base;
  if (ing_dim_typical(base->count) <= SMALL_COUNT ||
      ing_layout_unit_step(stored) == ing_layout_unit_step(&base->natural)) {
    return GOOD;
  }
  const ing_group *group = wish->group;
  const ing_access *write = &group->uses.items[0].access;
  for (int k = 0; k < write->rank && fit->has_lead && !wish->leaf->tail; k++) {
    const int axis = k < group->lead_rank ? fit->first[k + 1] - 1 : k - group->lead_rank + fit->lead_rank;
    if (ing_dim_is(write->strides[k], 1) && ing_dim_is(fit->access.strides[axis], 1)) return GOOD;
  }
  return USABLE;
}

static rating rate(const storer *st, const request *wish, const ing_layout *stored, ing_dtype dtype) {
  const ing_leaf *leaf = wish->leaf;
  ing_layout layout = *stored;
  ing_fit fit;
  if (!ing_layout_follow(&layout, leaf->path) || !ing_try_fit(wish->group, &layout, leaf->cover, leaf->tail, &fit)) {
    return UNFIT;
  }
  if (leaf->need == ING_NEED_NOTHING) return rate_read(wish, stored, &fit);
  const rating by_strides = rate_operand(st, wish, &fit, dtype);
  const bool is_too_wide = dtype != wish->dtype && wish->dtype == wish->group->task.multiply_type;
  return by_strides == GOOD && is_too_wide ? USABLE : by_strides;
}

// The best of the places that already hold a leaf, the narrowest among equals.
static rating find_best(storer *st, const request *wish, ing_place *out_place) {
  const ing_value *base = wish->leaf->base;
  rating best = UNFIT;
  for (int i = 0; i < base->places.count; i++) {
    const ing_place *place = &base->places.items[i];
    const ing_dtype dtype = dtype_at(st, place);
    if (dtype != wish->dtype && !is_full_width(st, base, place)) continue;
    const rating rated = rate(st, wish, &place->layout, dtype);
    if (rated == UNFIT || rated < best || (rated == best && dtype != wish->dtype)) continue;
    best = rated;
    *out_place = *place;
    ing_layout_follow(&out_place->layout, wish->leaf->path);
  }
  return best;
}

// Row-major over the leaf's own axes, with the rows of a contraction's operand padded.
static ing_layout ideal_layout(const storer *st, const request *wish, ing_dim *out_size) {
  const ing_group *group = wish->group;
  const ing_leaf *leaf = wish->leaf;
  ing_graph *graph = st->s->graph;
  const ing_shape *space = &group->task.space;
  const int lead = leaf->cover == ING_COVER_ALL     ? group->lead_rank
                   : leaf->cover == ING_COVER_OUTER ? group->outer_rank
                                                    : 0;
  const ing_dim outer = ing_dim_product(graph, lead, space->dims);
  const int rank = leaf->tail ? leaf->tail->rank : space->rank - group->lead_rank;
  const ing_dim *tail = leaf->tail ? leaf->tail->dims : space->dims + group->lead_rank;
  if (leaf->need == ING_NEED_NOTHING || ing_dim_is(tail[rank - 1], 1)) {
    *out_size = ing_dim_mul(outer, ing_dim_product(graph, rank, tail));
    return ing_layout_dense(*out_size);
  }
  const int alignment = row_alignment(st, wish->dtype);
  const ing_dim extents[] = {ing_dim_mul(outer, ing_dim_product(graph, rank - 1, tail)), tail[rank - 1]};
  const ing_dim pitch = ing_dim_muli(ing_dim_divi(ing_dim_addi(extents[1], alignment - 1), alignment), alignment);
  *out_size = ing_dim_mul(extents[0], pitch);
  return ing_layout_of(ing_dim_const(graph, 0), 2, extents, (ing_dim[]){pitch, ing_dim_const(graph, 1)});
}

static bool write_ideally(storer *st, const request *wish, ing_place *out_place) {
  ing_dim size = NULL;
  const ing_layout layout = ideal_layout(st, wish, &size);
  ing_place to = {add_temporary(st, wish->dtype, size, wish->leaf->base), layout, NULL, wish->fault};
  to.writer = write_leaf(st, wish->leaf, to);
  if (!to.writer) {
    st->s->schedule->buffers.count--;
    return false;
  }
  *out_place = to;
  return true;
}

static bool find_or_write(storer *st, const request *wish, ing_place *out_place) {
  ing_value *base = wish->leaf->base;
  settle(st, base);
  const rating existing = find_best(st, wish, out_place);
  if (existing == GOOD || !is_produced(base)) return existing != UNFIT;
  const rating natural = rate(st, wish, &base->natural, wish->dtype);
  if (natural != GOOD && write_ideally(st, wish, out_place)) return true;
  if (natural > existing) write_naturally(st, base, wish->dtype, wish->fault);
  return find_best(st, wish, out_place) != UNFIT;
}

static ing_place meet(storer *st, const request *wish) {
  const ing_leaf *leaf = wish->leaf;
  ing_place place;
  if (leaf->base && find_or_write(st, wish, &place)) return place;
  place = find_anywhere(st, leaf);
  ing_dim size = NULL;
  const ing_place ideal = {.layout = ideal_layout(st, wish, &size), .fault = wish->fault};
  ing_fit fit;
  if (ing_try_fit(wish->group, &place.layout, leaf->cover, leaf->tail, &fit) &&
      (leaf->need == ING_NEED_NOTHING || ing_dim_is(size, 0) ||
       rate_operand(st, wish, &fit, dtype_at(st, &place)) != UNFIT)) {
    return place;
  }
  return copy_to_new(st, &place, ideal, wish->dtype, size, leaf->base);
}

static bool narrows_operands(const ing_group *group) {
  return group->task.multiply_type && group->task.multiply_type != group->anchor->inputs[0]->dtype &&
         ing_dtype_size(group->task.multiply_type) == 2;
}

static int multiply_fault(storer *st, const ing_group *group) {
  ing_value *anchor = ing_value_of(st->s, group->anchor);
  if (anchor->multiply_fault < 0) {
    anchor->multiply_fault = add_overflow_fault(st, group->anchor, "an operand", group->task.multiply_type);
  }
  return anchor->multiply_fault;
}

// Adds the group's access to a leaf, and returns its index among the uses.
static int connect(storer *st, ing_group *group, const ing_leaf *leaf, bool is_operand) {
  request wish = {group, leaf, ING_I64, -1};
  const bool narrows = is_operand && narrows_operands(group) && leaf->base->node->prim != ING_CONSTANT;
  if (leaf->base) {
    const ing_node *node = leaf->base->node;
    wish.dtype = narrows ? group->task.multiply_type : is_produced(leaf->base) ? node->stored : node->dtype;
    if (wish.dtype != node->dtype) {
      const bool is_stored_so = is_produced(leaf->base) && wish.dtype == node->stored;
      wish.fault = is_stored_so ? storage_fault(st, leaf->base) : multiply_fault(st, group);
    }
  }
  const ing_place place = meet(st, &wish);
  if (narrows && dtype_at(st, &place) != wish.dtype) group->task.overflow_fault = multiply_fault(st, group);
  ing_fit fit;
  if (!ing_try_fit(group, &place.layout, leaf->cover, leaf->tail, &fit)) {
    ing_graph_fail(st->s->graph, ING_INTERNAL, NULL, "a tensor does not fit the task that it was laid out for");
  }
  ing_add_use(st->s, group, &fit, &place);
  add_need(st, group, place.writer);
  return group->uses.count - 1;
}

static void connect_operands(storer *st, ing_group *group) {
  group->operand_uses = ING_NEW(st->s->arena, int, group->operands.count);
  for (int i = group->operands.count - 1; i >= 0; i--) {
    group->operand_uses[i] = connect(st, group, &group->operands.items[i], true);
    if (group->task.kind != ING_TASK_MATMUL || i == 0) continue;
    // Batch axes that b does not vary along would rather be rows.
    const ing_access *b = &group->uses.items[group->operand_uses[i]].access;
    while (group->outer_rank > 0 && ing_access_is_uniform(b, group->outer_rank - 1)) group->outer_rank--;
  }
}

static void connect_reads(storer *st, ing_group *group) {
  ing_arena *arena = st->s->arena;
  ing_expr_list roots = {0};
  if (group->task.score) ING_PUSH(arena, roots, group->task.score);
  for (int i = 0; i < group->task.reductions.count; i++) ING_PUSH(arena, roots, group->task.reductions.items[i].value);
  for (int i = 0; i < group->write_count; i++) ING_PUSH(arena, roots, group->uses.items[i].value);
  const ing_expr_list all = ing_x_flatten(arena, roots.count, roots.items);

  group->leaf_uses = ING_NEW(arena, int, group->leaves.count);
  for (int i = 0; i < group->leaves.count; i++) group->leaf_uses[i] = -1;
  for (int i = 0; i < all.count; i++) {
    const ing_expr *x = all.items[i];
    if ((x->op == ING_X_ARG || x->op == ING_X_LOAD) && group->leaf_uses[x->slot] < 0) {
      group->leaf_uses[x->slot] = connect(st, group, &group->leaves.items[x->slot], false);
    }
  }
}

static ing_place add_io_buffer(storer *st, ing_buffer_kind kind, const ing_value *value, int index) {
  const ing_node *node = value->node;
  const ing_buffer buffer = {
      .kind = kind, .dtype = node->dtype, .count = value->count, .io_index = index, .name = node->name};
  return (ing_place){add_buffer(st, buffer), ing_layout_dense(value->count), NULL, -1};
}

void ing_store_all(ing_scheduler *s) {
  const ing_graph *graph = s->graph;
  storer st = {.s = s, .copies.arena = s->arena};
  for (int i = 0; i < graph->inputs.count; i++) {
    ing_value *input = ing_value_of(s, graph->inputs.items[i]);
    remember(&st, input, add_io_buffer(&st, ING_BUFFER_INPUT, input, i), NULL);
  }
  ing_place *outputs = ING_NEW(s->arena, ing_place, graph->outputs.count);
  for (int i = 0; i < graph->outputs.count; i++) {
    outputs[i] = add_io_buffer(&st, ING_BUFFER_OUTPUT, ing_value_of(s, graph->outputs.items[i]), i);
  }
  st.now = s->stamped.count;
  for (int i = 0; i < graph->outputs.count; i++) {
    ing_group *writer = deliver(&st, ing_value_of(s, graph->outputs.items[i]), &outputs[i]);
    if (writer) ING_PUSH(s->arena, s->output_writers, writer);
  }
  for (int i = 0; i < s->sizes.count; i++) {
    ing_size_read *size = &s->sizes.items[i];
    const ing_value *input = ing_value_of(s, size->value->node->inputs[0]);
    size->buffer = add_temporary(&st, ING_I64, input->count, input);
    size->writer = deliver(&st, input, &(ing_place){size->buffer, ing_layout_dense(input->count), NULL, -1});
  }
  for (st.now = s->stamped.count - 1; st.now >= 0; st.now--) {
    ing_group *group = s->stamped.items[st.now];
    if (!group || group->write_count == 0) continue;
    connect_operands(&st, group);
    connect_reads(&st, group);
  }
}
