// Meets each group's wishes for the layouts and types of its inputs, from the last group to the first.
//
// In order of preference, a wish is met by memory that already holds the tensor, by one more write in the group that
// computes it, or by a copy task.
#include "schedule/access.h"
#include "schedule/places.h"

enum {
  MIN_ROWS = 32,  // below this, rows that a matmul cannot count through as one axis are worth a copy
  MIN_NARROWED_COLUMNS = 64,
  MIN_NARROWED_COUNT = 1 << 15,  // see repays_narrowing
  MIN_SAMPLES = 4,
  MIN_CHANNELS = 16,
  SMALL_COUNT = 2048,  // such a tensor stays in the cache however it is read
};

typedef enum rating { UNFIT, USABLE, GOOD } rating;

// A group's wish for one of its leaves.
typedef struct request {
  ing_group *group;
  const ing_leaf *leaf;
  ing_dtype dtype;
  int fault;
  bool wants_rows_in_order;  // and not just rows that a matmul could count through in some other order
} request;

static int row_alignment(const ing_storer *st, ing_dtype dtype) {
  return ing_later(1, st->s->traits->row_alignment / (int)ing_dtype_size(dtype));
}

static rating rate_operand(const ing_storer *st, const request *wish, const ing_fit *fit, ing_dtype dtype) {
  const ing_access *access = &fit->access;
  int axis = access->rank - 1;
  if (wish->leaf->need == ING_EITHER_DENSE && !ing_access_is_dense(access, axis)) axis--;
  if (!ing_access_is_dense(access, axis)) return UNFIT;
  const bool is_matmul_a = wish->group->task.kind == ING_TASK_MATMUL && wish->leaf->cover == ING_COVER_ALL;
  const bool has_one_row_axis = wish->wants_rows_in_order
                                    ? ing_access_merged_stride(access, fit->outer_rank, fit->lead_rank) != NULL
                                    : ing_axes_merge_when_sorted(access, fit->outer_rank, fit->lead_rank);
  if (is_matmul_a && !has_one_row_axis) {
    return ing_dim_typical(access->shape[fit->lead_rank - 1]) >= MIN_ROWS && !wish->group->task.weight_block ? USABLE
                                                                                                             : UNFIT;
  }
  const bool is_aligned =
      ing_dim_is(access->shape[axis], 1) || ing_access_alignment(access, axis) >= row_alignment(st, dtype);
  return is_aligned ? GOOD : USABLE;
}

// A map that enlarges another by loads, and has to write row-major, leaves the transposing to the smaller one.
static bool is_better_row_major(const request *wish) {
  const ing_group *group = wish->group;
  const ing_value *base = wish->leaf->base;
  return wish->leaf->cover == ING_COVER_NONE && wish->leaf->tail->rank > 0 && group->task.kind == ING_TASK_MAP &&
         group->lead_rank > 0 && ing_access_is_dense(&group->uses.items[0].access, group->lead_rank - 1) &&
         base->group && base->group->task.kind == ING_TASK_MAP && base->uses == 1 &&
         ing_dim_typical(base->count) <= ing_dim_typical(group->count) / 2;
}

// A read is good if it walks memory as its producer would have it, or as one of the group's other accesses does.
static rating rate_read(const request *wish, const ing_layout *stored, const ing_fit *fit) {
  const ing_value *base = wish->leaf->base;
  if (is_better_row_major(wish)) return ing_access_is_dense(&fit->access, fit->access.rank - 1) ? GOOD : USABLE;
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

static rating rate(const ing_storer *st, const request *wish, const ing_layout *stored, ing_dtype dtype) {
  const ing_leaf *leaf = wish->leaf;
  ing_layout layout = *stored;
  ing_fit fit;
  if (!ing_layout_follow(&layout, leaf->path) || !ing_try_fit(wish->group, &layout, leaf->cover, leaf->tail, &fit)) {
    return UNFIT;
  }
  if (leaf->need == ING_ANY_STRIDES) return rate_read(wish, stored, &fit);
  const rating by_strides = rate_operand(st, wish, &fit, dtype);
  const bool is_too_wide = dtype != wish->dtype && wish->dtype == wish->group->task.multiply_type;
  return by_strides == GOOD && is_too_wide ? USABLE : by_strides;
}

// The best of the places that already hold a leaf, the narrowest among equals.
static rating find_best(ing_storer *st, const request *wish, ing_place *out_place) {
  const ing_value *base = wish->leaf->base;
  rating best = UNFIT;
  for (int i = 0; i < base->places.count; i++) {
    const ing_place *place = &base->places.items[i];
    const ing_dtype dtype = ing_place_dtype(st, place);
    if (dtype != wish->dtype && !ing_is_full_width(st, base, place)) continue;
    const rating rated = rate(st, wish, &place->layout, dtype);
    if (rated == UNFIT || rated < best || (rated == best && dtype != wish->dtype)) continue;
    best = rated;
    *out_place = *place;
    ing_layout_follow(&out_place->layout, wish->leaf->path);
  }
  return best;
}

// Row-major over the leaf's own axes, with the rows of a contraction's operand padded.
static ing_layout ideal_layout(const ing_storer *st, const request *wish, ing_dim *out_size) {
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
  if (leaf->need == ING_ANY_STRIDES || ing_dim_is(tail[rank - 1], 1)) {
    *out_size = ing_dim_mul(outer, ing_dim_product(graph, rank, tail));
    return ing_layout_dense(*out_size);
  }
  const int alignment = row_alignment(st, wish->dtype);
  const ing_dim extents[] = {ing_dim_mul(outer, ing_dim_product(graph, rank - 1, tail)), tail[rank - 1]};
  const ing_dim pitch = ing_dim_muli(ing_dim_divi(ing_dim_addi(extents[1], alignment - 1), alignment), alignment);
  *out_size = ing_dim_mul(extents[0], pitch);
  return ing_layout_of(ing_dim_const(graph, 0), 2, extents, (ing_dim[]){pitch, ing_dim_const(graph, 1)});
}

static bool write_ideally(ing_storer *st, const request *wish, ing_place *out_place) {
  ing_dim size = NULL;
  const ing_layout layout = ideal_layout(st, wish, &size);
  ing_place to = {ing_add_temporary(st, wish->dtype, size, wish->leaf->base), layout, NULL, wish->fault};
  to.writer = ing_write_leaf(st, wish->leaf, to);
  if (!to.writer) {
    st->s->schedule->buffers.count--;
    return false;
  }
  *out_place = to;
  return true;
}

static bool find_or_write(ing_storer *st, const request *wish, ing_place *out_place) {
  ing_value *base = wish->leaf->base;
  ing_settle(st, base);
  const rating existing = find_best(st, wish, out_place);
  if (existing == GOOD || !ing_is_produced(base)) return existing != UNFIT;
  // A producer without an operand of its own writes any order as fast as another, which spares the matmul's epilogue.
  request strict = *wish;
  strict.wants_rows_in_order = base->group && base->group->operands.count == 0;
  if (rate(st, &strict, &base->natural, wish->dtype) != GOOD && write_ideally(st, wish, out_place)) return true;
  const rating natural = rate(st, wish, &base->natural, wish->dtype);
  if (natural > existing) ing_write_naturally(st, base, wish->dtype, wish->fault);
  return find_best(st, wish, out_place) != UNFIT;
}

// Whether a matmul's left operand is worth a copy in the type that is multiplied. Without one, the product converts it
// again for each tile of columns, and cannot use its fastest loads.
static bool repays_narrowing(ing_storer *st, const request *wish, const ing_place *place) {
  const ing_task *task = &wish->group->task;
  return task->kind == ING_TASK_MATMUL && wish->leaf == wish->group->operands.items &&
         wish->dtype == task->multiply_type &&
         ing_dtype_size(ing_place_dtype(st, place)) > ing_dtype_size(wish->dtype) &&
         ing_dim_typical(task->space.dims[task->space.rank - 1]) >= MIN_NARROWED_COLUMNS &&
         ing_dim_typical(wish->leaf->base->count) >= MIN_NARROWED_COUNT;
}

static ing_place meet(ing_storer *st, const request *wish) {
  const ing_leaf *leaf = wish->leaf;
  ing_place place;
  if (leaf->base && find_or_write(st, wish, &place) && !repays_narrowing(st, wish, &place)) return place;
  place = ing_find_anywhere(st, leaf);
  ing_dim size = NULL;
  const ing_place ideal = {.layout = ideal_layout(st, wish, &size), .fault = wish->fault};
  ing_fit fit;
  if (ing_try_fit(wish->group, &place.layout, leaf->cover, leaf->tail, &fit) && !repays_narrowing(st, wish, &place) &&
      (leaf->need == ING_ANY_STRIDES || ing_dim_is(size, 0) ||
       rate_operand(st, wish, &fit, ing_place_dtype(st, &place)) != UNFIT)) {
    return place;
  }
  return ing_copy_to_new(st, &place, ideal, wish->dtype, size, leaf->base);
}

static bool narrows_operands(const ing_group *group) {
  return group->task.multiply_type && group->task.multiply_type != group->anchor->inputs[0]->dtype &&
         ing_dtype_size(group->task.multiply_type) == 2;
}

static int multiply_fault(ing_storer *st, const ing_group *group) {
  ing_value *anchor = ing_value_of(st->s, group->anchor);
  if (anchor->multiply_fault < 0) {
    anchor->multiply_fault = ing_add_overflow_fault(st, group->anchor, "an operand", group->task.multiply_type);
  }
  return anchor->multiply_fault;
}

// Adds the group's access to a leaf, and returns its index among the uses.
static int connect(ing_storer *st, ing_group *group, const ing_leaf *leaf, bool is_operand) {
  request wish = {group, leaf, ING_I64, -1};
  const bool narrows = is_operand && !st->s->traits->rounds_operands && narrows_operands(group) &&
                       leaf->base->node->prim != ING_CONSTANT;
  if (leaf->base) {
    const ing_node *node = leaf->base->node;
    wish.dtype = narrows ? group->task.multiply_type : ing_is_produced(leaf->base) ? node->stored : node->dtype;
    if (wish.dtype != node->dtype) {
      const bool is_stored_so = ing_is_produced(leaf->base) && wish.dtype == node->stored;
      wish.fault = is_stored_so ? ing_storage_fault(st, leaf->base) : multiply_fault(st, group);
    }
  }
  const ing_place place = meet(st, &wish);
  if (narrows && ing_place_dtype(st, &place) != wish.dtype) group->task.overflow_fault = multiply_fault(st, group);
  ing_fit fit;
  if (!ing_try_fit(group, &place.layout, leaf->cover, leaf->tail, &fit)) {
    ing_graph_fail(st->s->graph, ING_INTERNAL, NULL, "a tensor does not fit the task that it was laid out for");
  }
  ing_add_use(st->s, group, &fit, &place);
  ing_add_need(st, group, place.writer);
  return group->uses.count - 1;
}

static void connect_operands(ing_storer *st, ing_group *group) {
  group->operand_uses = ING_NEW(st->s->arena, int, group->operands.count);
  for (int i = group->operands.count - 1; i >= 0; i--) {
    group->operand_uses[i] = connect(st, group, &group->operands.items[i], true);
    if (group->task.kind != ING_TASK_MATMUL || i != 1) continue;
    // Batch axes that b does not vary along would rather be rows.
    const ing_access *b = &group->uses.items[group->operand_uses[i]].access;
    while (group->outer_rank > 0 && ing_access_is_uniform(b, group->outer_rank - 1)) group->outer_rank--;
  }
}

static ing_expr_list group_exprs(ing_scheduler *s, const ing_group *group) {
  ing_expr_list roots = {0};
  if (group->task.score) ING_PUSH(s->arena, roots, group->task.score);
  for (int i = 0; i < group->task.reductions.count; i++)
    ING_PUSH(s->arena, roots, group->task.reductions.items[i].value);
  for (int i = 0; i < group->write_count; i++) ING_PUSH(s->arena, roots, group->uses.items[i].value);
  return ing_x_flatten(s->arena, roots.count, roots.items);
}

static bool depends_on_data(ing_arena *arena, const ing_group *group, const ing_expr *x) {
  const ing_expr_list all = ing_x_flatten(arena, 1, &x);
  for (int i = 0; i < all.count; i++) {
    const ing_expr *part = all.items[i];
    if (part->op == ING_X_LOAD || (part->op == ING_X_ARG && group->leaves.items[part->slot].base)) return true;
  }
  return false;
}

// RoiAlign and GridSample blend several loads at places that the data picks, and take each for all channels. Returns
// that axis of the tensor if `load` is one of those, or else -1.
static int sampled_axis(ing_arena *arena, const ing_group *group, const ing_expr_list *all, const ing_expr *load) {
  int loads = 0;
  for (int i = 0; i < all->count; i++) loads += all->items[i]->op == ING_X_LOAD && all->items[i]->slot == load->slot;
  if (loads < MIN_SAMPLES && group->task.kind != ING_TASK_ROWS) return -1;
  const ing_shape *shape = group->leaves.items[load->slot].tail;
  int axis = -1;
  int64_t longest = MIN_CHANNELS - 1;
  int picked = 0;
  for (int a = 0; a < load->arg_count; a++) {
    const bool is_data = depends_on_data(arena, group, load->args[a]);
    picked += is_data;
    const bool is_batch = a == 0 && load->arg_count > 2;  // each item has places of its own
    if (is_data || is_batch || load->args[a]->op != ING_X_ARG || ing_dim_typical(shape->dims[a]) <= longest) continue;
    axis = a;
    longest = ing_dim_typical(shape->dims[a]);
  }
  // A lone load counts where a reduction takes it over a patch.
  return picked >= (loads < MIN_SAMPLES ? 2 : 1) ? axis : -1;
}

// Asks for a loaded tensor with one axis moved to the end, and dense there.
static int connect_along(ing_storer *st, ing_group *group, ing_leaf leaf, int axis) {
  const int rank = leaf.tail->rank;
  int perm[ING_MAX_RANK];
  ing_shape moved = {.rank = rank};
  for (int k = 0; k < rank; k++) {
    perm[k] = k == rank - 1 ? axis : k + (k >= axis);
    moved.dims[k] = leaf.tail->dims[perm[k]];
  }
  leaf.path = ing_path_add(st->s->arena, leaf.path, ing_remap_permute(rank, leaf.tail->dims, perm));
  leaf.tail = &moved;
  leaf.need = ING_LAST_DENSE;
  const int index = connect(st, group, &leaf, false);
  ing_access *access = &group->uses.items[index].access;
  const ing_access found = *access;
  for (int k = 0; k < rank; k++) {
    access->shape[perm[k]] = found.shape[k];
    access->strides[perm[k]] = found.strides[k];
  }
  return index;
}

static void connect_reads(ing_storer *st, ing_group *group) {
  ing_arena *arena = st->s->arena;
  const ing_expr_list all = group_exprs(st->s, group);

  group->leaf_uses = ING_NEW(arena, int, group->leaves.count);
  for (int i = 0; i < group->leaves.count; i++) group->leaf_uses[i] = -1;
  for (int i = 0; i < all.count; i++) {
    const ing_expr *x = all.items[i];
    if ((x->op != ING_X_ARG && x->op != ING_X_LOAD) || group->leaf_uses[x->slot] >= 0) continue;
    const ing_leaf *leaf = &group->leaves.items[x->slot];
    const int axis = x->op == ING_X_LOAD ? sampled_axis(arena, group, &all, x) : -1;
    group->leaf_uses[x->slot] = axis < 0 ? connect(st, group, leaf, false) : connect_along(st, group, *leaf, axis);
    if (axis >= 0) group->sampled_along = x->args[axis]->slot;
  }
}

static ing_place add_io_buffer(ing_storer *st, ing_buffer_kind kind, const ing_value *value, int index) {
  const ing_node *node = value->node;
  const ing_buffer buffer = {
      .kind = kind, .dtype = node->dtype, .count = value->count, .io_index = index, .name = node->name};
  return (ing_place){ing_add_buffer(st, buffer), ing_layout_dense(value->count), NULL, -1};
}

void ing_store_all(ing_scheduler *s) {
  const ing_graph *graph = s->graph;
  ing_storer st = {.s = s, .copies.arena = s->arena};
  for (int i = 0; i < graph->inputs.count; i++) {
    ing_value *input = ing_value_of(s, graph->inputs.items[i]);
    ing_remember_place(&st, input, add_io_buffer(&st, ING_BUFFER_INPUT, input, i), NULL);
  }
  ing_place *outputs = ING_NEW(s->arena, ing_place, graph->outputs.count);
  for (int i = 0; i < graph->outputs.count; i++) {
    outputs[i] = add_io_buffer(&st, ING_BUFFER_OUTPUT, ing_value_of(s, graph->outputs.items[i]), i);
  }
  st.now = s->stamped.count;
  for (int i = 0; i < graph->outputs.count; i++) {
    ing_group *writer = ing_deliver(&st, ing_value_of(s, graph->outputs.items[i]), &outputs[i]);
    if (writer) ING_PUSH(s->arena, s->output_writers, writer);
  }
  for (int i = 0; i < s->sizes.count; i++) {
    ing_size_read *size = &s->sizes.items[i];
    const ing_value *input = ing_value_of(s, size->value->node->inputs[0]);
    size->buffer = ing_add_temporary(&st, ING_I64, input->count, input);
    size->writer = ing_deliver(&st, input, &(ing_place){size->buffer, ing_layout_dense(input->count), NULL, -1});
  }
  for (st.now = s->stamped.count - 1; st.now >= 0; st.now--) {
    ing_group *group = s->stamped.items[st.now];
    if (!group || group->write_count == 0) continue;
    connect_operands(&st, group);
    connect_reads(&st, group);
  }
}
