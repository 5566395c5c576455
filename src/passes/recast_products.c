// States some convolutions and matrix products in a form that runs faster.
//
//   a depthwise 1x1 convolution, or a product over one element  =>  a map
//   a convolution that cuts an image into patches               =>  a matmul over a view
//   matmul(flatten(feature map), w)                             =>  the same with the channels last, as they are stored
#include "passes/pass.h"

enum { LEAST_PATCH = 32, MAX_SEARCH = 8 };

// Whether the windows tile the input from its first element, and reach no padding.
static bool windows_tile(const ing_node *conv) {
  const ing_window *window = conv->window;
  for (int i = 0; i < window->rank; i++) {
    ing_dim covered = ing_dim_muli(conv->shape.dims[i + 2], window->strides[i]);
    if (window->kernel[i] != window->strides[i] || (window->dilations[i] != 1 && window->kernel[i] != 1) ||
        !ing_dim_is(window->pad_before[i], 0) || !ing_dim_at_most(covered, conv->inputs[0]->shape.dims[i + 2])) {
      return false;
    }
  }
  return true;
}

// [n, positions..., c, kernel...]
static ing_node *view_patches(const ing_node *conv) {
  ing_graph *graph = conv->graph;
  ing_node *x = conv->inputs[0];
  const int spatial = conv->window->rank;
  const int rank = spatial + 2;
  ing_shape shape = {.rank = 2 * spatial + 2, .dims = {x->shape.dims[0]}};
  ing_dim starts[ING_MAX_RANK];
  ing_dim steps[ING_MAX_RANK * ING_MAX_RANK];
  for (int i = 0; i < shape.rank * rank; i++) starts[i % rank] = steps[i] = ing_dim_const(graph, 0);
  shape.dims[spatial + 1] = x->shape.dims[1];
  steps[0] = steps[(spatial + 1) * rank + 1] = ing_dim_const(graph, 1);
  for (int i = 0; i < spatial; i++) {
    shape.dims[i + 1] = conv->shape.dims[i + 2];
    shape.dims[rank + i] = steps[(i + 1) * rank + i + 2] = ing_dim_const(graph, conv->window->kernel[i]);
    steps[(rank + i) * rank + i + 2] = ing_dim_const(graph, 1);
  }
  return ing_view(x, &shape, starts, steps);
}

static ing_node *embed_patches(const ing_node *conv, ing_dim depth) {
  ing_node *patches = view_patches(conv);
  ing_shape rows = patches->shape;
  rows.rank = conv->shape.rank;
  rows.dims[rows.rank - 1] = depth;
  ing_node *weights = ing_reshape(conv->inputs[1], &(ing_shape){2, {conv->shape.dims[1], depth}});
  return ing_move_axis(ing_matmul(ing_reshape(patches, &rows), ing_move_axis(weights, 0, 1)), rows.rank - 1, 1);
}

static ing_node *multiply_as(ing_dtype dtype, ing_node *a, ing_node *b) {
  return ing_binary(ING_X_MUL, ing_cast(a, dtype), ing_cast(b, dtype));
}

static ing_node *recast_conv(ing_node *conv) {
  ing_node *x = conv->inputs[0];
  ing_node *w = conv->inputs[1];
  ing_dim depth = ing_dim_product(conv->graph, w->shape.rank - 1, w->shape.dims + 1);
  if (!windows_tile(conv)) return conv;
  if (ing_dim_is(depth, 1) && ing_shape_equal(&x->shape, &conv->shape)) {
    return multiply_as(conv->dtype, x, ing_squeeze(w, 1U << 1));
  }
  const bool cuts_patches = conv->groups == 1 && ing_dim_upper(x->shape.dims[1]) <= ING_FEW_CHANNELS &&
                            ing_dim_lower(depth) >= LEAST_PATCH && 2 * conv->window->rank + 2 <= ING_MAX_RANK;
  return cuts_patches ? embed_patches(conv, depth) : conv;
}

// Whether it comes from a convolution or a pool, through maps: those store the channels last.
static bool is_feature_map(const ing_node *x) {
  for (int depth = 0; depth < MAX_SEARCH && (x->prim == ING_MAP || x->prim == ING_CONCAT) && x->input_count > 0;
       depth++) {
    x = x->inputs[0];
  }
  return x->prim == ING_CONV || x->prim == ING_WINDOW;
}

enum { FEW_ITEMS = 2 };

static ing_node *flatten_channels_last(ing_node *matmul) {
  ing_node *flat = matmul->inputs[0];
  ing_node *w = matmul->inputs[1];
  if (flat->prim != ING_RESHAPE || flat->shape.rank != 2 || !ing_is_constant(w)) return matmul;
  ing_node *x = flat->inputs[0];
  if (x->shape.rank < 3 || x->shape.dims[0] != flat->shape.dims[0] || !is_feature_map(x)) return matmul;
  ing_dim channels = x->shape.dims[1];
  ing_dim positions = ing_dim_product(x->graph, x->shape.rank - 2, x->shape.dims + 2);
  if (ing_dim_mul(channels, positions) != w->shape.dims[0]) return matmul;
  // For a few items, writing the features in the weights' order costs nothing, and spares each load the permuting.
  if (ing_dim_upper(flat->shape.dims[0]) <= FEW_ITEMS) return matmul;
  // Each column is permuted as a row of the transpose, which is how exporters store these weights.
  ing_node *columns = ing_move_axis(w, 1, 0);
  ing_node *split = ing_reshape(columns, &(ing_shape){3, {w->shape.dims[1], channels, positions}});
  ing_node *permuted = ing_move_axis(ing_reshape(ing_move_axis(split, 1, 2), &columns->shape), 0, 1);
  return ing_matmul(ing_reshape(ing_move_axis(x, 1, x->shape.rank - 1), &flat->shape), permuted);
}

static ing_node *recast(void *state, ing_node *node, const ing_node *old) {
  (void)state;
  (void)old;
  if (node->prim == ING_CONV) return recast_conv(node);
  if (node->prim != ING_MATMUL) return node;
  const bool is_outer = ing_dim_is(node->inputs[0]->shape.dims[node->shape.rank - 1], 1);
  return is_outer ? multiply_as(node->dtype, node->inputs[0], node->inputs[1]) : flatten_channels_last(node);
}

void ing_recast_products(ing_graph *graph) { ing_graph_rewrite(graph, recast, NULL); }
