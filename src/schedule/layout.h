// Layouts: functions from the row-major position of an element to its address.
//
// A layout has its own axes, called pieces, and knows nothing of the tensor's shape. So a reshape leaves it as it is,
// and any other view first cuts it along the axes that the view speaks of. Where the cuts do not agree (a transposed
// [2, 3] read as [2, 3]), no strides can do, and the operation fails.
#pragma once

#include "ir/graph.h"

// No piece has extent 1 and no two neighbours could be merged, so equal functions have equal fields.
typedef struct ing_layout {
  int rank;  // 0 for one element or none
  ing_dim offset;
  ing_dim extents[ING_MAX_RANK], strides[ING_MAX_RANK];
} ing_layout;

// A layout cut along some axes: axis a is made of pieces first[a]..first[a + 1]-1, and has none if its extent is 1.
typedef struct ing_pieces {
  int count;
  int first[ING_MAX_RANK + 1];
  ing_dim extents[2 * ING_MAX_RANK], strides[2 * ING_MAX_RANK];
} ing_pieces;

// An affine choice of elements, as in ING_VIEW. NULL stands for the identity.
typedef struct ing_remap {
  int source_rank, rank;
  const ing_dim *source, *shape;
  const ing_dim *starts, *steps;
} ing_remap;

// Two orders of the same elements. `to` turns a layout over the first into one over the second; `from` turns it back.
typedef struct ing_reorder {
  const ing_remap *to, *from;
} ing_reorder;

// Remaps to be applied one after another; the list starts at the last. NULL is the empty path.
typedef struct ing_path {
  const struct ing_path *earlier;
  const ing_remap *remap;
  int length;
} ing_path;

ing_layout ing_layout_dense(ing_dim count);
// At most ING_MAX_RANK of the axes may have an extent other than 1.
ing_layout ing_layout_of(ing_dim offset, int rank, const ing_dim *extents, const ing_dim *strides);
bool ing_layout_equal(const ing_layout *a, const ing_layout *b);
bool ing_layout_repeats(const ing_layout *layout);  // whether some stride is 0
int ing_layout_last_symbol(const ing_layout *layout);
// How far apart in row-major order two elements are that are neighbours in memory, or NULL if none are.
ing_dim ing_layout_unit_step(const ing_layout *layout);
// The layout without gaps that keeps the pieces in the same order in memory.
ing_layout ing_layout_packed(const ing_layout *layout);
// Sorts axes from the largest typical stride to the smallest, those with stride 0 first. Ties keep their order.
void ing_order_by_stride(int rank, const ing_dim *strides, int *out_order);

// `extents` must multiply to the layout's number of elements whenever the graph's guards hold.
bool ing_layout_cut(const ing_layout *layout, int rank, const ing_dim *extents, ing_pieces *out_pieces);
// These leave the layout as it was if they fail. A dense layout takes any one remap.
bool ing_layout_remap(ing_layout *layout, const ing_remap *remap);
bool ing_layout_follow(ing_layout *layout, const ing_path *path);

// Whether the layout reaches each of the addresses 0..count-1 once. The second order is that of the addresses.
bool ing_layout_invert(const ing_layout *layout, ing_dim count, ing_reorder *out_reorder);

// Result axis k is axis axes[k] of the source, or repeats it if that is -1.
const ing_remap *ing_remap_axes(int source_rank, const ing_dim *source, int rank, const ing_dim *shape,
                                const int *axes);
const ing_remap *ing_remap_permute(int rank, const ing_dim *source, const int *perm);
// `count` positions from `start` along the middle axis of [outer, extent, inner].
const ing_remap *ing_remap_slice(ing_dim outer, ing_dim extent, ing_dim inner, ing_dim start, ing_dim count);

const ing_path *ing_path_add(ing_arena *arena, const ing_path *path, const ing_remap *remap);
const ing_path *ing_path_join(ing_arena *arena, const ing_path *first, const ing_path *second);
bool ing_path_equal(const ing_path *a, const ing_path *b);
static inline int ing_path_length(const ing_path *path) { return path ? path->length : 0; }
