// Finds the largest few of a long row without sorting all of it, for a back end whose sort looks at every element
// alike.
//
//   sort(x, k)  =>  cut the row into groups; take the k groups with the largest maxima; sort their elements
//
// An element of any other group is beaten by those k maxima. The groups are put back in order, which keeps ties stable.
// The smallest few cannot be found so: a NaN counts as largest, but would be a group's minimum.
#include <math.h>

#include "passes/pass.h"

#define FEWEST_ELEMENTS (1 << 18)  // fewer take less time to sort than the further launches do
#define SMALLEST_GROUP 8

static ing_shape with_last(const ing_node *x, ing_dim extent) {
  ing_shape shape = x->shape;
  shape.dims[shape.rank - 1] = extent;
  return shape;
}

// Input `slot` in the map's row, at `index`.
static const ing_expr *along_row(const ing_node *x, int slot, const ing_expr *index) {
  const ing_expr *at[ING_MAX_RANK];
  for (int k = 0; k < x->shape.rank - 1; k++) at[k] = ing_x_index(x->graph, k);
  at[x->shape.rank - 1] = index;
  return ing_x_load(x->graph, slot, x->dtype, x->shape.rank, at);
}

// A position past the row's end gives -infinity, which loses to all that comes before it.
static const ing_expr *element_or_lowest(const ing_node *x, const ing_expr *position) {
  const ing_expr *element = along_row(x, 0, position);
  return ing_x_select(ing_x_lt(position, ing_x_dim(x->shape.dims[x->shape.rank - 1])), element,
                      ing_x_like(element, -INFINITY));
}

static ing_node *group_maxima(ing_node *x, int64_t size) {
  ing_graph *graph = x->graph;
  const int rank = x->shape.rank;
  ing_shape groups = with_last(x, ing_dim_ceil_div(x->shape.dims[rank - 1], ing_dim_const(graph, size)));
  groups.dims[groups.rank++] = ing_dim_const(graph, size);
  const ing_expr *first = ing_x_mul(ing_x_index(graph, rank - 1), ing_x_int(graph, size));
  ing_node *padded =
      ing_map(x->dtype, &groups, element_or_lowest(x, ing_x_add(first, ing_x_index(graph, rank))), 1, &x);
  return ing_squeeze(ing_reduce(ING_REDUCE_MAX, padded, 1U << rank), 1U << rank);
}

// Where in the row the element lies that has this place among those of the chosen groups, which are input 1.
static const ing_expr *row_position(const ing_node *chosen, int64_t size, const ing_expr *place) {
  const ing_expr *width = ing_x_int(chosen->graph, size);
  return ing_x_add(ing_x_mul(along_row(chosen, 1, ing_x_div(place, width)), width),
                   ing_x_binary(ING_X_REM, place, width));
}

static ing_node *prune_sort(void *state, ing_node *node, const ing_node *old) {
  (void)state;
  (void)old;
  if (node->prim != ING_SORT || !node->descending) return node;
  ing_graph *graph = node->graph;
  ing_node *x = node->inputs[0];
  const int last = x->shape.rank - 1;
  const ing_dim k = node->shape.dims[last], length = x->shape.dims[last];
  if (!ing_dtype_is_float(x->dtype) || ing_dtype_bits(x->dtype) < 16 || last + 2 > ING_MAX_RANK ||
      !ing_dim_is_const(k) || ing_dim_value(k) < 1 ||
      ing_dim_typical(ing_shape_count(graph, &x->shape)) < FEWEST_ELEMENTS) {
    return node;
  }
  // This makes the two sorts about equally long. Every row must have k groups.
  int64_t size = 1;
  while (4 * size * size <= ing_dim_typical(length) / ing_dim_value(k) &&
         2 * size <= ing_dim_lower(length) / ing_dim_value(k)) {
    size *= 2;
  }
  if (size < SMALLEST_GROUP) return node;

  ing_node *best = ing_sort(group_maxima(x, size), k, true);
  const ing_expr *pick = ing_x_arg(graph, 1, ING_I64);
  ing_node *chosen =
      ing_map(ING_I64, &best->shape, along_row(best, 0, pick), 2, (ing_node *[]){best, ing_sort(best, k, false)});
  const ing_shape members = with_last(x, ing_dim_muli(k, size));
  ing_node *candidates =
      ing_map(x->dtype, &members, element_or_lowest(x, row_position(chosen, size, ing_x_index(graph, last))), 2,
              (ing_node *[]){x, chosen});
  return ing_map(ING_I64, &node->shape, row_position(chosen, size, ing_x_arg(graph, 0, ING_I64)), 2,
                 (ing_node *[]){ing_sort(candidates, k, true), chosen});
}

void ing_prune_sorts(ing_graph *graph, const ing_pass_options *options) {
  if (options->sorts_whole_rows) ing_graph_rewrite(graph, prune_sort, NULL);
}
