// Estimates the magnitudes of tensors.
//
// Interval analysis alone says nothing here, since inputs and sums of products are unbounded. So those count as 1, and
// an estimate is carried through the arithmetic: it grows with large constants, and shrinks back when a tensor is
// divided by its own norm. Intervals then cap it, after a clip or a sigmoid.
#include "passes/magnitudes.h"

#include <math.h>

#include "base/parallel.h"
#include "ir/eval.h"
#include "ir/range.h"

#define EXPONENTIAL 1e9  // of a number that has not had its maximum subtracted
#define CEILING 1e150    // so that products of estimates stay finite

static double estimate_part(const ing_node *node, const double *magnitudes, const ing_expr *x, const double *args) {
  if (!ing_dtype_is_float(x->dtype)) return 1;
  switch (x->op) {
    case ING_X_CONST: return isfinite(x->constant.f) ? fabs(x->constant.f) : 0;
    case ING_X_ARG:
    case ING_X_LOAD: return magnitudes[node->inputs[x->slot]->id];
    case ING_X_CAST:
      return x->args[0]->op == ING_X_DIM ? fmax(1, fabs((double)ing_dim_typical(x->args[0]->dim))) : args[0];
    case ING_X_SELECT: return fmax(args[1], args[2]);
    case ING_X_ADD:
    case ING_X_SUB: return fmax(args[0], args[1]);
    case ING_X_MUL: return args[0] * args[1];
    case ING_X_DIV: return args[1] > 0 ? args[0] / args[1] : args[0];
    case ING_X_MIN:
    case ING_X_MAX: return x->args[1]->op == ING_X_CONST ? args[0] : fmax(args[0], args[1]);
    case ING_X_POW: return x->args[1]->op == ING_X_CONST && args[0] > 0 ? pow(args[0], x->args[1]->constant.f) : 1;
    case ING_X_SQRT: return sqrt(args[0]);
    case ING_X_EXP: return x->args[0]->op == ING_X_SUB ? 1 : EXPONENTIAL;
    case ING_X_NEG:
    case ING_X_ABS:
    case ING_X_FLOOR:
    case ING_X_CEIL:
    case ING_X_ROUND:
    case ING_X_SILU:
    case ING_X_GELU: return args[0];
    default: return 1;
  }
}

static double estimate_map(const ing_node *node, const double *magnitudes) {
  const ing_expr_list parts = ing_x_flatten(node->graph->arena, 1, &node->expr);
  double *estimates = ING_NEW(node->graph->arena, double, parts.count);
  for (int i = 0; i < parts.count; i++) {
    const ing_expr *x = parts.items[i];
    double args[ING_MAX_RANK] = {0};
    for (int k = 0; k < x->arg_count; k++) args[k] = estimates[ing_x_position(&parts, x->args[k])];
    estimates[i] = fmin(estimate_part(node, magnitudes, x, args), CEILING);
  }
  return fmin(estimates[parts.count - 1], ing_range_magnitude(ing_x_range(node->expr, NULL, NULL)));
}

// A quantised tensor's size lies in its scale.
static bool holds_real_values(const ing_node *node) {
  return ing_dtype_is_float(node->dtype) && node->dtype != ING_F8E4M3;
}

static double estimate(ing_node *node, const double *magnitudes) {
  if (!holds_real_values(node) || node->prim == ING_INPUT) return 1;
  if (node->prim == ING_CONSTANT) return magnitudes[node->id];
  if (node->prim == ING_MAP) return estimate_map(node, magnitudes);
  if (node->prim == ING_ATTENTION) return magnitudes[node->inputs[2]->id];
  double largest = 0;
  for (int i = 0; i < node->input_count; i++) largest = fmax(largest, magnitudes[node->inputs[i]->id]);
  if (ing_is_contraction(node)) return largest > ING_FLOAT16_ROOM ? largest : 1;
  if (node->prim == ING_REDUCE && node->reducer == ING_REDUCE_SUM) {
    for (int k = 0; k < node->shape.rank; k++) {
      if (node->axes >> k & 1) largest *= fmax(1, (double)ing_dim_typical(node->inputs[0]->shape.dims[k]));
    }
  }
  return largest;
}

// Ordinary values count as 1 again, or the gains of many layers would compound into a false alarm.
static bool is_ordinary(const ing_node *node, double magnitude, bool *is_statistic) {
  is_statistic[node->id] = node->prim == ING_REDUCE || node->prim == ING_CONSTANT || node->input_count > 0;
  for (int i = 0; i < node->input_count && node->prim != ING_REDUCE; i++) {
    is_statistic[node->id] &= is_statistic[node->inputs[i]->id];
  }
  return !is_statistic[node->id] && magnitude <= ING_FLOAT16_ROOM;
}

// A node that a pass made has no name, but what was measured of a view of it, or of its sum with a bias, tells as much.
static void add_measurements(const ing_graph *graph, const ing_table *measured, double *magnitudes) {
  double *seen = ING_NEW(graph->arena, double, graph->nodes.count);
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    const double *own = ing_find_named(measured, node);
    seen[id] = own ? *own : seen[id];
    if (seen[id] == 0 || node->prim == ING_CONSTANT) continue;
    magnitudes[id] = magnitudes[id] > ING_FLOAT16_ROOM ? magnitudes[id] : seen[id];
    for (int i = 0; i < node->input_count && seen[id] > ING_FLOAT16_ROOM; i++) {
      const ing_node *input = node->inputs[i];
      if (ing_is_alias(node) || (node->prim == ING_MAP && !input->name))
        seen[input->id] = fmax(seen[input->id], seen[id]);
    }
  }
}

typedef struct piece {
  const ing_node *node;
  const char *data;
  int64_t first, count;
  double largest;
} piece;

static ing_status measure_piece(void *state, int index) {
  piece *p = (piece *)state + index;
  const char *data = p->data + p->first * ing_dtype_size(p->node->dtype);
  p->largest = ing_largest_magnitude(p->node->dtype, data, p->count);
  return ING_OK;
}

// This reads every weight, also when an engine is loaded, so all cores share the work.
static void measure_constants(const ing_graph *graph, double *magnitudes) {
  enum { PIECE = 1 << 18 };
  ING_LIST(piece) pieces = {0};
  int64_t total = 0;
  for (int id = 0; id < graph->nodes.count; id++) {
    ing_node *node = graph->nodes.items[id];
    if (node->prim != ING_CONSTANT || !holds_real_values(node)) continue;
    const int64_t count = ing_dim_value(ing_shape_count(node->graph, &node->shape));
    for (int64_t first = 0; first < count; first += PIECE) {
      ING_PUSH(graph->arena, pieces,
               (piece){node, ing_node_data(node), first, count - first < PIECE ? count - first : PIECE});
    }
    total += count;
  }
  ing_raise_if(graph->arena,
               ing_parallel_for(ing_threads_for((size_t)total, 2 * PIECE), pieces.count, measure_piece, pieces.items));
  for (int i = 0; i < pieces.count; i++) {
    const int id = pieces.items[i].node->id;
    magnitudes[id] = fmax(magnitudes[id], pieces.items[i].largest);
  }
}

double *ing_estimate_magnitudes(const ing_graph *graph, const ing_pass_options *options, bool *out_is_statistic) {
  double *magnitudes = ING_NEW(graph->arena, double, graph->nodes.count);
  if (!options->keeps_floats) measure_constants(graph, magnitudes);
  for (int id = 0; id < graph->nodes.count; id++) {
    const double magnitude = estimate(graph->nodes.items[id], magnitudes);
    magnitudes[id] = is_ordinary(graph->nodes.items[id], magnitude, out_is_statistic) ? 1 : magnitude;
  }
  if (options->magnitudes) add_measurements(graph, options->magnitudes, magnitudes);
  return magnitudes;
}
