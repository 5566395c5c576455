// What the passes share.
#include "passes/pass.h"

#include <math.h>
#include <string.h>

#include "base/match.h"
#include "ir/apply.h"
#include "ir/eval.h"

enum { MAX_ORIGIN_PARTS = 64, CHUNK = 1024 };

static ing_node *visit(void *state, ing_node *node, const ing_node *old) {
  ing_sweep *sweep = state;
  ing_node *result = sweep->rewrite(sweep, node, old);
  while (sweep->uses.count <= result->id) ING_PUSH(sweep->graph->arena, sweep->uses, 0);
  sweep->uses.items[result->id] += sweep->old_uses[old->id];
  return result;
}

void ing_sweep_graph(ing_graph *graph, ing_node *(*rewrite)(ing_sweep *sweep, ing_node *node, const ing_node *old),
                     void *state) {
  ing_sweep sweep = {.graph = graph, .state = state, .rewrite = rewrite, .old_uses = ing_count_uses(graph)};
  ing_graph_rewrite(graph, visit, &sweep);
}

int ing_uses(const ing_sweep *sweep, const ing_node *node) {
  return node->id < sweep->uses.count ? sweep->uses.items[node->id] : 0;
}

bool ing_is_constant(const ing_node *node) { return node->constant_sources >= 0; }
bool ing_is_max_pool(const ing_node *node) { return node->prim == ING_WINDOW && node->reducer == ING_REDUCE_MAX; }
bool ing_is_contraction(const ing_node *node) { return node->multiply_type != ING_NO_TYPE; }

ing_node *ing_skip_aliases(ing_node *node) {
  while (ing_is_alias(node)) node = node->inputs[0];
  return node;
}

ing_node *ing_skip_reshapes(ing_node *node) {
  while (ing_only_reshapes(node)) node = node->inputs[0];
  return node;
}

ing_node *ing_with_source(ing_node *alias, ing_node *source) {
  ing_node_list chain = {0};
  for (; ing_is_alias(alias); alias = alias->inputs[0]) ING_PUSH(source->graph->arena, chain, alias);
  for (int i = chain.count - 1; i >= 0; i--) {
    const ing_node *link = chain.items[i];
    source = link->prim == ING_VIEW ? ing_view(source, &link->shape, link->view.starts, link->view.steps)
                                    : ing_reshape(source, &link->shape);
  }
  return source;
}

// A small constant is stored with its repeats written out.
static bool elements_repeat(const ing_node *node, int axis) {
  const int64_t count = ing_dim_value(ing_shape_count(node->graph, &node->shape));
  const int64_t extent = ing_dim_value(node->shape.dims[axis]);
  const int64_t stride =
      ing_dim_value(ing_dim_product(node->graph, node->shape.rank - axis - 1, node->shape.dims + axis + 1));
  for (int64_t i = 0; i < count; i++) {
    if (node->elements[i] != node->elements[i - i / stride % extent * stride]) return false;
  }
  return count > 0;
}

uint32_t ing_repeated_axes(const ing_node *node) {
  uint32_t axes = 0;
  for (int k = 0; k < node->shape.rank; k++) {
    bool repeats = node->prim == ING_VIEW;
    for (int a = 0; repeats && a < node->inputs[0]->shape.rank; a++) {
      repeats = ing_dim_is(node->view.steps[k * node->inputs[0]->shape.rank + a], 0);
    }
    if (repeats || ing_dim_is(node->shape.dims[k], 1) || (node->elements && elements_repeat(node, k))) axes |= 1U << k;
  }
  return axes;
}

ing_node *ing_first_along(ing_node *node, uint32_t axes) {
  for (int k = 0; k < node->shape.rank; k++) {
    if (axes >> k & 1) node = ing_slice(node, k, ing_dim_const(node->graph, 0), ing_dim_const(node->graph, 1), 1);
  }
  return node;
}

static ing_node *constant_without(ing_node *node, uint32_t axes) {
  if (!ing_is_constant(ing_skip_aliases(node)) || (axes & ~ing_repeated_axes(node))) return NULL;
  node = ing_squeeze(ing_first_along(node, axes), axes);
  return ing_is_constant(node) ? node : NULL;
}

ing_node *ing_constant_along(ing_node *node, int axis) {
  return constant_without(node, ((1U << node->shape.rank) - 1) & ~(1U << axis));
}

ing_node *ing_weight_matrix(ing_node *operand) {
  return constant_without(operand, (1U << (operand->shape.rank - 2)) - 1);
}

// Weights are many, so they get a loop that the compiler can vectorise: magnitudes order as their bits do.
static double largest_in_float32_chunk(const char *data) {
  int32_t largest = 0;
  for (int i = 0; i < CHUNK; i++) {
    int32_t bits = 0;
    memcpy(&bits, data + i * sizeof bits, sizeof bits);
    bits &= INT32_MAX;
    bits = bits < 0x7f800000 ? bits : 0;
    largest = bits > largest ? bits : largest;
  }
  return ing_read_element(ING_F32, &largest, 0).f;
}

double ing_largest_magnitude(ing_dtype dtype, const char *data, int64_t count) {
  double largest = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    const char *chunk = data + first * ing_dtype_size(dtype);
    const int64_t run = count - first < CHUNK ? count - first : CHUNK;
    if (dtype == ING_F32 && run == CHUNK) {
      largest = fmax(largest, largest_in_float32_chunk(chunk));
      continue;
    }
    ing_scalar values[CHUNK];
    ing_read_elements(dtype, chunk, 1, values, run);
    for (int64_t i = 0; i < run; i++) {
      const double size = fabs(ing_dtype_is_float(dtype) ? values[i].f : (double)values[i].i);
      largest = size > largest && size < INFINITY ? size : largest;
    }
  }
  return largest;
}

double ing_constant_magnitude(ing_node *node) {
  const int64_t count = ing_dim_value(ing_shape_count(node->graph, &node->shape));
  return ing_largest_magnitude(node->dtype, ing_node_data(node), count);
}

static const ing_expr *note_load(void *state, const ing_expr *x) {
  if (x->op == ING_X_LOAD) ((bool *)state)[x->slot] = true;
  return x;
}

bool *ing_find_loads(const ing_node *node) {
  bool *loads = ING_NEW(node->graph->arena, bool, node->input_count);
  if (ing_x_has(node->expr, ING_X_LOAD)) ing_x_rewrite(node->expr, note_load, loads);
  return loads;
}

typedef struct adoption {
  const ing_expr *const *values;
  int first_slot;
} adoption;

static const ing_expr *move_read(void *state, const ing_expr *x) {
  const adoption *a = state;
  if (x->op == ING_X_LOAD) return ing_x_load(x->graph, a->first_slot + x->slot, x->dtype, x->arg_count, x->args);
  if (x->op != ING_X_ARG) return x;
  return a->values && a->values[x->slot] ? a->values[x->slot] : ing_x_arg(x->graph, a->first_slot + x->slot, x->dtype);
}

const ing_expr *ing_adopt_expr(const ing_node *node, const ing_expr *const *values, ing_node_list *inputs) {
  adoption a = {values, inputs->count};
  for (int i = 0; i < node->input_count; i++) ING_PUSH(node->graph->arena, *inputs, node->inputs[i]);
  return ing_x_rewrite(node->expr, move_read, &a);
}

const ing_expr *ing_skip_float_casts(const ing_expr *x) {
  while (x->op == ING_X_CAST && ing_dtype_is_float(x->args[0]->dtype) && ing_dtype_is_float(x->target) &&
         ing_dtype_bits(x->target) >= 16) {
    x = x->args[0];
  }
  return x;
}

static const ing_expr *swap_part(void *state, const ing_expr *x) {
  const ing_expr *const *pair = state;
  return x == pair[0] ? pair[1] : x;
}

const ing_expr *ing_replace_part(const ing_expr *root, const ing_expr *part, const ing_expr *replacement) {
  return ing_x_rewrite(root, swap_part, (const ing_expr *[]){part, replacement});
}

void ing_absorb_origin(ing_graph *graph, const ing_origin *other) {
  if (!other || !graph->origin || other == graph->origin) return;
  const ing_origin *both[] = {other, graph->origin};
  const ing_origin *parts[MAX_ORIGIN_PARTS];
  int count = 0;
  for (int i = 0; i < 2; i++) {
    for (int j = 0; j < ing_origin_count(both[i]) && count < MAX_ORIGIN_PARTS; j++) {
      int at = 0;
      parts[count] = ing_origin_part(both[i], j);
      while (parts[at] != parts[count]) at++;
      count += at == count;
    }
  }
  const ing_origin joined = {graph->origin->name, graph->origin->op_type, count,
                             ing_arena_copy(graph->arena, parts, count, sizeof(parts[0]))};
  graph->origin = ing_arena_copy(graph->arena, &joined, 1, sizeof(joined));
}

ing_dtype ing_requested_type(const ing_origin *origin, const ing_layer_type *rules, int rule_count) {
  ing_dtype widest = ING_NO_TYPE;
  for (int part = 0; origin && part < ing_origin_count(origin); part++) {
    int i = rule_count - 1;
    while (i >= 0 && !ing_name_matches(rules[i].pattern, ing_origin_part(origin, part)->name)) i--;
    if (i >= 0 && (!widest || ing_dtype_size(rules[i].dtype) > ing_dtype_size(widest))) widest = rules[i].dtype;
  }
  return widest;
}

const double *ing_find_named(const ing_table *numbers, const ing_node *node) {
  return numbers && node->name ? ing_find_name(numbers, node->name) : NULL;
}

static bool has_jumps(const ing_node *node) {
  const ing_expr_list parts = ing_x_flatten(node->graph->arena, node->expr ? 1 : 0, &node->expr);
  for (int i = 0; i < parts.count; i++) {
    const ing_expr *x = parts.items[i];
    if (x->arg_count == 0 || !ing_dtype_is_float(x->args[0]->dtype)) continue;
    if (!ing_dtype_is_float(x->dtype) || x->op == ING_X_FLOOR || x->op == ING_X_CEIL || x->op == ING_X_ROUND ||
        x->op == ING_X_REM || (x->op == ING_X_CAST && ing_dtype_bits(x->target) < 16)) {
      return true;
    }
  }
  return node->prim == ING_NMS;
}

bool *ing_find_exact(const ing_graph *graph, const ing_pass_options *options) {
  bool *exact = ING_NEW(graph->arena, bool, graph->nodes.count);
  for (int i = 0; i < graph->outputs.count; i++) exact[graph->outputs.items[i]->id] = options->feeds_stages;
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    exact[id] = exact[id] || ing_is_constant(node) || has_jumps(node);
    for (int i = 0; i < node->input_count; i++) exact[node->inputs[i]->id] |= exact[id] && !ing_is_contraction(node);
  }
  return exact;
}
