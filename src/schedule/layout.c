// Stride arithmetic: cutting layouts, taking views of them, and inverting those that only reorder elements.
#include "schedule/layout.h"

#include <stdlib.h>

static ing_dim number_like(ing_dim like, int64_t value) { return ing_dim_const(ing_dim_graph(like), value); }

static bool any_is_zero(int rank, const ing_dim *dims) {
  for (int k = 0; k < rank; k++) {
    if (ing_dim_is(dims[k], 0)) return true;
  }
  return false;
}

// Adds a faster piece, and fails if there is no room for it.
static bool append_piece(ing_layout *layout, ing_dim extent, ing_dim stride) {
  if (ing_dim_is(extent, 1)) return true;
  const int last = layout->rank - 1;
  if (last >= 0 && layout->strides[last] == ing_dim_mul(stride, extent)) {
    layout->extents[last] = ing_dim_mul(layout->extents[last], extent);
    layout->strides[last] = stride;
    return true;
  }
  if (layout->rank == ING_MAX_RANK) return false;
  layout->extents[layout->rank] = extent;
  layout->strides[layout->rank++] = stride;
  return true;
}

ing_layout ing_layout_of(ing_dim offset, int rank, const ing_dim *extents, const ing_dim *strides) {
  if (any_is_zero(rank, extents)) return (ing_layout){.offset = number_like(offset, 0)};
  ing_layout layout = {.offset = offset};
  for (int k = 0; k < rank; k++) append_piece(&layout, extents[k], strides[k]);
  return layout;
}

ing_layout ing_layout_dense(ing_dim count) {
  const ing_dim one = number_like(count, 1);
  return ing_layout_of(number_like(count, 0), 1, &count, &one);
}

bool ing_layout_equal(const ing_layout *a, const ing_layout *b) {
  if (a->rank != b->rank || a->offset != b->offset) return false;
  for (int k = 0; k < a->rank; k++) {
    if (a->extents[k] != b->extents[k] || a->strides[k] != b->strides[k]) return false;
  }
  return true;
}

bool ing_layout_repeats(const ing_layout *layout) { return any_is_zero(layout->rank, layout->strides); }

int ing_layout_last_symbol(const ing_layout *layout) {
  int last = ing_dim_last_symbol(layout->offset);
  for (int k = 0; k < layout->rank; k++) {
    if (ing_dim_last_symbol(layout->extents[k]) > last) last = ing_dim_last_symbol(layout->extents[k]);
    if (ing_dim_last_symbol(layout->strides[k]) > last) last = ing_dim_last_symbol(layout->strides[k]);
  }
  return last;
}

ing_dim ing_layout_unit_step(const ing_layout *layout) {
  ing_dim step = number_like(layout->offset, 1);
  for (int k = layout->rank - 1; k >= 0; k--) {
    if (ing_dim_is(layout->strides[k], 1)) return step;
    step = ing_dim_mul(step, layout->extents[k]);
  }
  return NULL;
}

void ing_order_by_stride(int rank, const ing_dim *strides, int *out_order) {
  int64_t keys[ING_MAX_RANK];
  for (int k = 0; k < rank; k++) {
    keys[k] = ing_dim_is(strides[k], 0) ? INT64_MAX : llabs(ing_dim_typical(strides[k]));
    int at = k;
    for (; at > 0 && keys[out_order[at - 1]] < keys[k]; at--) out_order[at] = out_order[at - 1];
    out_order[at] = k;
  }
}

ing_layout ing_layout_packed(const ing_layout *layout) {
  int order[ING_MAX_RANK];
  ing_order_by_stride(layout->rank, layout->strides, order);
  ing_dim strides[ING_MAX_RANK];
  ing_dim stride = number_like(layout->offset, 1);
  for (int k = layout->rank - 1; k >= 0; k--) {
    strides[order[k]] = stride;
    stride = ing_dim_mul(stride, layout->extents[order[k]]);
  }
  return ing_layout_of(number_like(layout->offset, 0), layout->rank, layout->extents, strides);
}

// Hands out a layout's elements from the fastest piece up.
typedef struct cutter {
  const ing_layout *layout;
  int piece, slowest_piece;
  ing_dim left, stride;  // what remains of that piece
  ing_pieces taken;      // fastest first
} cutter;

static void start_piece(cutter *c, int piece) {
  c->piece = piece;
  c->left = c->layout->extents[piece];
  c->stride = c->layout->strides[piece];
}

static void take(cutter *c, ing_dim extent) {
  c->taken.extents[c->taken.count] = extent;
  c->taken.strides[c->taken.count++] = c->stride;
  c->stride = ing_dim_mul(c->stride, extent);
}

// The slowest piece and the slowest axis each take whatever is left, since only a guard may say that they agree.
static bool take_axis(cutter *c, ing_dim extent, bool is_slowest) {
  while (!ing_dim_is(extent, 1)) {
    if (c->piece == c->slowest_piece) {
      take(c, extent);
      return true;
    }
    const ing_dim rest = is_slowest ? ing_dim_div(extent, c->left) : ing_dim_exact_div(extent, c->left);
    if (!rest) {
      c->left = ing_dim_exact_div(c->left, extent);
      if (c->left) take(c, extent);
      return c->left != NULL;
    }
    take(c, c->left);
    start_piece(c, c->piece - 1);
    extent = rest;
  }
  return true;
}

static int next_long_axis(int axis, int rank, const ing_dim *extents) {
  while (axis < rank && ing_dim_is(extents[axis], 1)) axis++;
  return axis;
}

bool ing_layout_cut(const ing_layout *layout, int rank, const ing_dim *extents, ing_pieces *out_pieces) {
  cutter c = {.layout = layout, .stride = number_like(layout->offset, 0)};
  int slowest = next_long_axis(0, rank, extents);
  if (layout->rank > 0 && !any_is_zero(rank, extents)) start_piece(&c, layout->rank - 1);
  // Leading axes that are whole pieces are set aside, since the rest must then agree too.
  while (c.slowest_piece < c.piece && next_long_axis(slowest + 1, rank, extents) < rank &&
         extents[slowest] == layout->extents[c.slowest_piece]) {
    c.slowest_piece++;
    slowest = next_long_axis(slowest + 1, rank, extents);
  }

  int taken_through[ING_MAX_RANK];
  for (int a = rank - 1; a >= 0; a--) {
    if (a < slowest && !ing_dim_is(extents[a], 1)) start_piece(&c, --c.slowest_piece);
    if (!take_axis(&c, extents[a], a == slowest)) return false;
    taken_through[a] = c.taken.count;
  }
  const int count = out_pieces->count = out_pieces->first[rank] = c.taken.count;
  for (int a = 0; a < rank; a++) out_pieces->first[a] = count - taken_through[a];
  for (int p = 0; p < count; p++) {
    out_pieces->extents[p] = c.taken.extents[count - 1 - p];
    out_pieces->strides[p] = c.taken.strides[count - 1 - p];
  }
  return true;
}

static bool moves_along(const ing_remap *remap, int axis, int source_axis) {
  return !ing_dim_is(remap->shape[axis], 1) && !ing_dim_is(remap->steps[axis * remap->source_rank + source_axis], 0);
}

// The address of one position along an axis that is made of pieces.
static ing_dim address_along(const ing_pieces *pieces, int axis, ing_dim position) {
  ing_dim address = number_like(position, 0);
  for (int p = pieces->first[axis + 1] - 1; p >= pieces->first[axis] && !ing_dim_is(position, 0); p--) {
    const ing_dim digit = p == pieces->first[axis] ? position : ing_dim_mod(position, pieces->extents[p]);
    address = ing_dim_add(address, ing_dim_mul(digit, pieces->strides[p]));
    position = ing_dim_div(position, pieces->extents[p]);
  }
  return address;
}

// An axis of several pieces can only be walked one step at a time, by one axis, in whole runs of its faster pieces.
static bool append_walk(ing_layout *result, const ing_pieces *pieces, const ing_remap *remap, int axis, int source) {
  if (!ing_dim_is(remap->steps[axis * remap->source_rank + source], 1)) return false;
  for (int k = 0; k < remap->rank; k++) {
    if (k != axis && moves_along(remap, k, source)) return false;
  }
  for (int a = 0; a < remap->source_rank; a++) {
    if (a != source && moves_along(remap, axis, a)) return false;
  }
  const int first = pieces->first[source];
  const int end = pieces->first[source + 1];
  const ing_dim run = ing_dim_product(ing_dim_graph(result->offset), end - first - 1, &pieces->extents[first + 1]);
  const bool is_whole = remap->shape[axis] == remap->source[source];
  const ing_dim runs = is_whole ? pieces->extents[first] : ing_dim_exact_div(remap->shape[axis], run);
  if (!runs || !ing_dim_exact_div(remap->starts[source], run)) return false;
  for (int p = first; p < end; p++) {
    if (!append_piece(result, p == first ? runs : pieces->extents[p], pieces->strides[p])) return false;
  }
  return true;
}

static bool append_axis(ing_layout *result, const ing_pieces *pieces, const ing_remap *remap, int axis) {
  ing_dim stride = number_like(result->offset, 0);
  for (int a = 0; a < remap->source_rank; a++) {
    const int count = pieces->first[a + 1] - pieces->first[a];
    if (count == 0 || !moves_along(remap, axis, a)) continue;
    if (count > 1) return append_walk(result, pieces, remap, axis, a);
    const ing_dim step = remap->steps[axis * remap->source_rank + a];
    stride = ing_dim_add(stride, ing_dim_mul(step, pieces->strides[pieces->first[a]]));
  }
  return append_piece(result, remap->shape[axis], stride);
}

bool ing_layout_remap(ing_layout *layout, const ing_remap *remap) {
  if (!remap) return true;
  if (any_is_zero(remap->rank, remap->shape)) {
    *layout = (ing_layout){.offset = number_like(layout->offset, 0)};
    return true;
  }
  ing_pieces pieces;
  if (!ing_layout_cut(layout, remap->source_rank, remap->source, &pieces)) return false;
  ing_layout result = {.offset = layout->offset};
  for (int a = 0; a < remap->source_rank; a++) {
    if (ing_dim_is(remap->starts[a], 0)) continue;
    result.offset = ing_dim_add(result.offset, address_along(&pieces, a, remap->starts[a]));
  }
  for (int k = 0; k < remap->rank; k++) {
    if (!append_axis(&result, &pieces, remap, k)) return false;
  }
  *layout = result;
  return true;
}

bool ing_layout_follow(ing_layout *layout, const ing_path *path) {
  if (!path) return true;
  ing_layout result = *layout;
  if (!ing_layout_follow(&result, path->earlier) || !ing_layout_remap(&result, path->remap)) return false;
  *layout = result;
  return true;
}

bool ing_layout_invert(const ing_layout *layout, ing_dim count, ing_reorder *out_reorder) {
  if (!ing_dim_is(layout->offset, 0)) return false;
  int perm[ING_MAX_RANK];
  int inverse[ING_MAX_RANK];
  ing_dim sorted[ING_MAX_RANK];
  ing_dim stride = number_like(count, 1);
  for (int k = layout->rank - 1; k >= 0; k--) {
    int piece = 0;
    while (piece < layout->rank && layout->strides[piece] != stride) piece++;
    if (piece == layout->rank) return false;
    perm[k] = piece;
    inverse[piece] = k;
    sorted[k] = layout->extents[piece];
    stride = ing_dim_mul(stride, sorted[k]);
  }
  if (stride != count) return false;
  *out_reorder = (ing_reorder){ing_remap_permute(layout->rank, layout->extents, perm),
                               ing_remap_permute(layout->rank, sorted, inverse)};
  return true;
}

const ing_remap *ing_remap_axes(int source_rank, const ing_dim *source, int rank, const ing_dim *shape,
                                const int *axes) {
  ing_graph *graph = ing_dim_graph(shape[0]);
  ing_arena *arena = graph->arena;
  const int count = (rank + 1) * source_rank;  // the steps, then the starts
  ing_dim *steps = ING_NEW(arena, ing_dim, count);
  const ing_dim zero = ing_dim_const(graph, 0);
  for (int i = 0; i < count; i++) steps[i] = zero;
  for (int k = 0; k < rank; k++) {
    if (axes[k] >= 0) steps[k * source_rank + axes[k]] = ing_dim_const(graph, 1);
  }
  ing_remap *remap = ING_NEW(arena, ing_remap, 1);
  *remap = (ing_remap){.source_rank = source_rank,
                       .rank = rank,
                       .source = ing_arena_copy(arena, source, source_rank, sizeof *source),
                       .shape = ing_arena_copy(arena, shape, rank, sizeof *shape),
                       .starts = steps + rank * source_rank,
                       .steps = steps};
  return remap;
}

const ing_remap *ing_remap_permute(int rank, const ing_dim *source, const int *perm) {
  ing_dim shape[ING_MAX_RANK];
  bool moves = false;
  int latest = -1;
  for (int k = 0; k < rank; k++) {
    shape[k] = source[perm[k]];
    if (ing_dim_is(shape[k], 1)) continue;
    moves |= perm[k] < latest;
    latest = perm[k];
  }
  return moves ? ing_remap_axes(rank, source, rank, shape, perm) : NULL;
}

const ing_remap *ing_remap_slice(ing_dim outer, ing_dim extent, ing_dim inner, ing_dim start, ing_dim count) {
  ing_arena *arena = ing_dim_graph(outer)->arena;
  ing_remap remap =
      *ing_remap_axes(3, (ing_dim[]){outer, extent, inner}, 3, (ing_dim[]){outer, count, inner}, (int[]){0, 1, 2});
  const ing_dim starts[] = {remap.starts[0], start, remap.starts[2]};
  remap.starts = ing_arena_copy(arena, starts, 3, sizeof *starts);
  return ing_arena_copy(arena, &remap, 1, sizeof remap);
}

const ing_path *ing_path_add(ing_arena *arena, const ing_path *path, const ing_remap *remap) {
  if (!remap) return path;
  const ing_path longer = {path, remap, ing_path_length(path) + 1};
  return ing_arena_copy(arena, &longer, 1, sizeof longer);
}

const ing_path *ing_path_join(ing_arena *arena, const ing_path *first, const ing_path *second) {
  if (!first || !second) return first ? first : second;
  return ing_path_add(arena, ing_path_join(arena, first, second->earlier), second->remap);
}

bool ing_path_equal(const ing_path *a, const ing_path *b) {
  for (; a && b && a != b; a = a->earlier, b = b->earlier) {
    if (a->remap != b->remap) return false;
  }
  return a == b;
}
