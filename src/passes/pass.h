// The passes, and what they share: a sweep that knows how often each node is used, and questions about nodes.
#pragma once

#include "passes/passes.h"

void ing_shrink_maps(ing_graph *graph);
void ing_fuse_maps(ing_graph *graph, const ing_pass_options *options);
void ing_simplify_maps(ing_graph *graph, const ing_pass_options *options);
void ing_fold_constants(ing_graph *graph, const ing_pass_options *options);
void ing_find_rolls(ing_graph *graph);
void ing_prune_sorts(ing_graph *graph, const ing_pass_options *options);
void ing_fold_pads(ing_graph *graph);
void ing_fold_scales(ing_graph *graph);
void ing_recast_products(ing_graph *graph);
void ing_find_attention(ing_graph *graph);
void ing_merge_matmuls(ing_graph *graph);
void ing_cheapen_rows(ing_graph *graph, const ing_pass_options *options);
void ing_push_slices(ing_graph *graph);
void ing_merge_sums(ing_graph *graph, const ing_pass_options *options);
void ing_choose_precision(ing_graph *graph, const ing_pass_options *options);

typedef struct ing_sweep {
  ing_graph *graph;
  void *state;
  // Private.
  ing_node *(*rewrite)(struct ing_sweep *sweep, ing_node *node, const ing_node *old);
  const int *old_uses;
  ING_LIST(int) uses;
} ing_sweep;

// As ing_graph_rewrite.
void ing_sweep_graph(ing_graph *graph, ing_node *(*rewrite)(ing_sweep *sweep, ing_node *node, const ing_node *old),
                     void *state);
// Of a node that the sweep has passed: how many uses the nodes that it replaces had. It is only a guide to what pays.
int ing_uses(const ing_sweep *sweep, const ing_node *node);

bool ing_is_constant(const ing_node *node);  // it can be evaluated now
bool ing_is_max_pool(const ing_node *node);
bool ing_is_contraction(const ing_node *node);
ing_node *ing_skip_aliases(ing_node *node);
ing_node *ing_skip_reshapes(ing_node *node);  // and the views that only add or drop unit axes
// A chain of views and reshapes, applied to another source of the same shape.
ing_node *ing_with_source(ing_node *alias, ing_node *source);

uint32_t ing_repeated_axes(const ing_node *node);          // those along which it cannot vary, unit axes included
ing_node *ing_first_along(ing_node *node, uint32_t axes);  // with those axes cut down to extent 1
// The rank-1 constant that a node repeats along every other axis; or NULL.
ing_node *ing_constant_along(ing_node *node, int axis);
ing_node *ing_weight_matrix(ing_node *operand);  // the rank-2 constant that a matmul operand repeats; or NULL
double ing_constant_magnitude(ing_node *node);   // the largest among its finite elements
double ing_largest_magnitude(ing_dtype dtype, const char *data, int64_t count);  // likewise; from any thread

// By id: whether a rounding or a comparison sees its value, with no sum of products in between to blur it.
bool *ing_find_exact(const ing_graph *graph, const ing_pass_options *options);
// Whether each input of a map or an attention is read by ING_X_LOAD.
bool *ing_find_loads(const ing_node *node);
// The expression of `node`, reading its inputs from where this appends them to `inputs`. Where `values` is not NULL
// and holds one for an input, that takes the place of reading it.
const ing_expr *ing_adopt_expr(const ing_node *node, const ing_expr *const *values, ing_node_list *inputs);
const ing_expr *ing_skip_float_casts(const ing_expr *x);  // those from floats to floats of 16 bits or more
const ing_expr *ing_replace_part(const ing_expr *root, const ing_expr *part, const ing_expr *replacement);

// Makes the graph's current origin cover the model's nodes that `other` covers too.
void ing_absorb_origin(ing_graph *graph, const ing_origin *other);
// Where the model's nodes that were fused into one disagree, the widest type wins. ING_NO_TYPE if none is named.
ing_dtype ing_requested_type(const ing_origin *origin, const ing_layer_type *rules, int rule_count);
static inline bool ing_is_wide_request(ing_dtype requested) { return ing_dtype_bits(requested) > 8; }
const double *ing_find_named(const ing_table *numbers, const ing_node *node);  // by its name; NULL if there is none
