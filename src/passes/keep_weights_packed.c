// Leaves a matmul's quantised weights as codes, for a back end that dequantises them as it multiplies.
//
//   x * ((codes - zeros) * scales)  =>  packed matmul(x, codes, scales, zeros)
//
// Scales and zero points are the same for all of a column, or for each block of it. The weights may be transposed, or
// be several such matrices side by side.
#include "base/integers.h"
#include "ir/eval.h"
#include "passes/quantized.h"

enum { BLOCK_GRAIN = 16, MOST_PIECES = 8, CODES = 0, SCALES = 1, ZEROS = 2, PARTS = 3 };

// One dequantising map. Its parts lie as it does, which is [n, k] if `depth_axis` is 1.
typedef struct piece {
  const ing_node *map;
  int depth_axis;
  int64_t block;
  ing_node *parts[PARTS];
} piece;

typedef struct weights {
  int count;
  piece pieces[MOST_PIECES];
  bool defers;  // their folding
} weights;

// Splits a float that stands for code - zero.
static bool match_difference(const ing_expr *x, const ing_expr **out_code, const ing_expr **out_zero) {
  *out_zero = NULL;
  if (x->op == ING_X_SUB) {
    *out_zero = x->args[1];
    x = x->args[0];
  }
  if (x->op != ING_X_CAST || x->target != ING_F32 || x->args[0]->dtype != ING_I32) return false;
  *out_code = x = x->args[0];
  if (!*out_zero && x->op == ING_X_SUB) {
    *out_code = x->args[0];
    *out_zero = ing_x_cast(x->args[1], ING_F32);
  }
  *out_zero = *out_zero ? *out_zero : ing_x_number(x->graph, ING_F32, 0);
  return true;
}

static ing_range range_of_read(void *map, const ing_expr *x) {
  return ing_range_of_type(x->op == ING_X_INDEX ? ING_I64 : ((const ing_node *)map)->inputs[x->slot]->dtype);
}

// The length of the runs along the depth over which `x` cannot vary, folded into `block`; 0 stands for any length.
static int64_t find_block(const piece *p, const ing_expr *x, int64_t block) {
  const ing_expr *depth = ing_x_index(x->graph, p->depth_axis);
  const ing_expr_list all = ing_x_flatten(x->graph->arena, 1, &x);
  for (int i = 0; i < all.count; i++) {
    const ing_expr *part = all.items[i];
    if (part->op == ING_X_ARG && !(ing_repeated_axes(p->map->inputs[part->slot]) >> p->depth_axis & 1)) return 1;
    for (int k = 0; k < part->arg_count; k++) {
      if (part->args[k] != depth) continue;
      if (part->op != ING_X_DIV || part->args[1]->op != ING_X_CONST || part->args[1]->constant.i < 1) return 1;
      block = ing_gcd(part->args[1]->constant.i, block);
    }
  }
  return block;
}

// `x` at the start of each block.
static ing_node *sample_blocks(const piece *p, const ing_expr *x) {
  ing_graph *graph = x->graph;
  ing_shape shape = p->map->shape;
  shape.dims[p->depth_axis] = ing_dim_ceil_div(shape.dims[p->depth_axis], ing_dim_const(graph, p->block));
  const bool *loads = ing_find_loads(p->map);
  ing_node **inputs = ING_NEW(graph->arena, ing_node *, p->map->input_count);
  for (int i = 0; i < p->map->input_count; i++)
    inputs[i] = loads[i] ? p->map->inputs[i] : ing_first_along(p->map->inputs[i], 1U << p->depth_axis);
  const ing_expr *depth = ing_x_index(graph, p->depth_axis);
  x = ing_replace_part(x, depth, ing_x_mul(depth, ing_x_int(graph, p->block)));
  return ing_map(ING_F32, &shape, x, p->map->input_count, inputs);
}

static void split_bytes(const ing_node *map, const void *bytes, void *codes) {
  const int64_t length = ing_dim_value(map->shape.dims[1]), pitch = ing_dim_value(map->inputs[0]->shape.dims[1]);
  for (int64_t row = 0; row < ing_dim_value(map->shape.dims[0]); row++) {
    const uint8_t *from = (const uint8_t *)bytes + row * pitch;
    uint8_t *to = (uint8_t *)codes + row * length;
    for (int64_t k = 0; k < length / 2; k++) {
      to[2 * k] = from[k] & 15;
      to[2 * k + 1] = from[k] >> 4;
    }
    if (length % 2) to[length - 1] = from[length / 2] & 15;
  }
}

// MatMulNBits holds two codes in a byte, the first in the low half. The evaluator would take seconds over a model's
// worth of them.
static bool only_splits_bytes(const ing_node *map, const ing_expr *code) {
  ing_graph *graph = map->graph;
  const ing_expr *load = code->op == ING_X_AND && code->args[0]->op == ING_X_SHR ? code->args[0]->args[0] : code;
  if (load->op != ING_X_LOAD || load->arg_count != 2 || load->dtype != ING_I32) return false;
  const ing_expr *depth = ing_x_index(graph, 1);
  const ing_expr *two = ing_x_int(graph, 2);
  const ing_expr *shift = ing_x_cast(ing_x_mul(ing_x_binary(ING_X_REM, depth, two), ing_x_int(graph, 4)), ING_I32);
  const ing_node *bytes = map->inputs[load->slot];
  return code == ing_x_binary(ING_X_AND, ing_x_binary(ING_X_SHR, load, shift), ing_x_like(load, 15)) &&
         load->args[0] == ing_x_index(graph, 0) && load->args[1] == ing_x_div(depth, two) && bytes->dtype == ING_U8 &&
         bytes->shape.dims[0] == map->shape.dims[0] &&
         2 * ing_dim_value(bytes->shape.dims[1]) >= ing_dim_value(map->shape.dims[1]);
}

static ing_node *make_codes(const ing_node *map, ing_dtype dtype, const ing_expr *code) {
  ing_node *codes = ing_map(dtype, &map->shape, code, map->input_count, map->inputs);
  if (codes->prim == ING_MAP && codes->input_count == 1 && ing_is_constant(codes) && codes->expr->op == ING_X_CAST &&
      only_splits_bytes(codes, codes->expr->args[0]) && dtype == ING_U4) {
    codes->shortcut = split_bytes;
  }
  return codes;
}

static bool match_piece(ing_node *matrix, piece *p) {
  const bool is_transposed = matrix->prim != ING_MAP;
  const ing_node *map = is_transposed ? ing_move_axis(matrix, 0, 1) : matrix;
  if (map->prim != ING_MAP || map->shape.rank != 2) return false;
  *p = (piece){map, is_transposed};
  const ing_expr *product = ing_skip_float_casts(map->expr);
  const ing_expr *code = NULL;
  const ing_expr *zero = NULL;
  if (product->op != ING_X_MUL || !match_difference(product->args[0], &code, &zero)) return false;
  const ing_range range = ing_x_range(code, range_of_read, (void *)map);
  const int64_t depth = ing_dim_value(map->shape.dims[p->depth_axis]);
  p->block = find_block(p, zero, find_block(p, product->args[1], 0));
  p->block = p->block == 0 || p->block > depth ? depth : p->block;
  if (range.upper - range.lower > UINT8_MAX || (p->block < depth && p->block % BLOCK_GRAIN != 0)) return false;
  const ing_dtype dtype = range.upper - range.lower < 16 ? ING_U4 : ING_U8;
  code = ing_x_sub(code, ing_x_like(code, range.lower));
  p->parts[CODES] = make_codes(map, dtype, code);
  p->parts[SCALES] = sample_blocks(p, product->args[1]);
  p->parts[ZEROS] = sample_blocks(p, ing_x_sub(zero, ing_x_like(zero, range.lower)));
  return ing_is_constant(p->parts[CODES]) && ing_is_constant(p->parts[SCALES]) && ing_is_constant(p->parts[ZEROS]);
}

static bool match_weights(const ing_node *node, weights *w) {
  if (node->prim != ING_MATMUL || ing_compute_type(node->dtype) != ING_F32 || node->inputs[0]->dtype != node->dtype ||
      ing_is_constant(ing_skip_aliases(node->inputs[0]))) {
    return false;
  }
  ing_node *matrix = ing_weight_matrix(node->inputs[1]);
  if (!matrix) return false;
  const bool is_joined = matrix->prim == ING_CONCAT && matrix->axis == 1 && matrix->input_count <= MOST_PIECES;
  w->count = is_joined ? matrix->input_count : 1;
  for (int i = 0; i < w->count; i++) {
    piece *p = &w->pieces[i];
    if (!match_piece(is_joined ? matrix->inputs[i] : matrix, p) || p->block != w->pieces[0].block ||
        p->parts[CODES]->dtype != w->pieces[0].parts[CODES]->dtype) {
      return false;
    }
  }
  return true;
}

// Back ends need constants, also where all the values are one, which folding would leave as a map.
static ing_node *as_constant(ing_node *node, bool defers) {
  return defers ? ing_deferred_constant(node, &node->shape)
                : ing_constant(node->graph, node->dtype, &node->shape, ing_node_data(node));
}

static ing_node *join(const weights *w, int part) {
  ing_node *matrices[MOST_PIECES];
  for (int i = 0; i < w->count; i++) {
    ing_node *node = w->pieces[i].parts[part];
    node = as_constant(node, w->defers);
    matrices[i] = ing_move_axis(node, w->pieces[i].depth_axis, 0);
  }
  if (w->count == 1) return matrices[0];
  ing_node *joined = ing_concat(1, w->count, matrices);
  return as_constant(joined, w->defers);
}

static ing_node *replace(void *state, ing_node *node, const ing_node *old) {
  const weights *w = ((weights **)state)[old->id];
  if (!w || node->prim != ING_MATMUL) return node;
  return ing_packed_matmul(node->inputs[0], join(w, CODES), join(w, SCALES), join(w, ZEROS), w->pieces[0].block);
}

void ing_keep_weights_packed(ing_graph *graph, const ing_pass_options *options) {
  const int count = options->packs_weights ? graph->nodes.count : 0;
  weights **found = ING_NEW(graph->arena, weights *, count);
  ing_node_list wanted = {0};
  for (int id = 0; id < count; id++) {
    weights w = {.defers = options->defers_folding};
    if (!match_weights(graph->nodes.items[id], &w)) continue;
    found[id] = ing_arena_copy(graph->arena, &w, 1, sizeof w);
    for (int i = 0; i < w.count * PARTS; i++) ING_PUSH(graph->arena, wanted, w.pieces[i / PARTS].parts[i % PARTS]);
  }
  if (!options->defers_folding) ing_fold_large_nodes(graph->arena, &wanted);
  // Matching made nodes, which a rewrite drops.
  ing_graph_rewrite(graph, wanted.count > 0 ? replace : NULL, found);
}
