// FlexAttention: attention whose scores and probabilities pass through subgraphs.
#include <string.h>

#include "ops/attention.h"

enum { OPERAND_COUNT = 3 };  // any further inputs are the outer values that the subgraphs read

static void define(ing_table *scope, const char *name, ing_node *value) { *ing_name_slot(scope, name) = value; }

static ing_node *look_up(ing_op *op, const ing_table *scope, const char *name) {
  ing_node *value = ing_find_name(scope, name);
  if (!value && *name) {
    ing_op_unsupported(op, "make it an initializer of the subgraph", "a subgraph reads the outer value '%s'", name);
  }
  return value;
}

static void lower_inner_node(ing_op *op, ing_table *scope, const ing_onnx_node *node) {
  ing_arena *arena = op->graph->arena;
  ing_node **inputs = ING_NEW(arena, ing_node *, node->inputs.count);
  ing_node **outputs = ING_NEW(arena, ing_node *, node->outputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    inputs[i] = look_up(op, scope, node->inputs.items[i]);
  }
  const ing_origin *origin = op->graph->origin;
  const bool is_lowered =
      ing_lower_node(op->lowerer, node, inputs, outputs, ING_NEW(arena, ing_need, node->inputs.count));
  op->graph->origin = origin;
  if (!is_lowered) {
    ing_op_unsupported(op, "give the model fixed shapes", "the structure of its inner node '%s' depends on the run",
                       ing_onnx_node_label(node));
  }
  for (int i = 0; i < node->outputs.count; i++) {
    define(scope, node->outputs.items[i], outputs[i]);
  }
}

static ing_node *modify(ing_op *op, const char *name, ing_node *x) {
  const ing_onnx_attr *attr = ing_attr(op, name, ING_ATTR_GRAPH);
  if (!attr) {
    return x;
  }
  const ing_onnx_graph *graph = attr->graph;
  if (graph->inputs.count != 1 || graph->outputs.count != 1 || !*graph->outputs.items[0].name) {
    ing_op_invalid(op, "subgraph '%s' must have one input and one output", name);
  }
  ing_table scope = {.arena = op->graph->arena};
  for (int i = OPERAND_COUNT; i < op->node->inputs.count; i++) define(&scope, op->node->inputs.items[i], op->in[i]);
  for (int i = 0; i < graph->initializers.count; i++) {
    define(&scope, graph->initializers.items[i].name, ing_lower_tensor(op->lowerer, &graph->initializers.items[i]));
  }
  define(&scope, graph->inputs.items[0].name, x);
  for (int i = 0; i < graph->nodes.count; i++) {
    lower_inner_node(op, &scope, &graph->nodes.items[i]);
  }
  return ing_cast(ing_expect_shape(op, look_up(op, &scope, graph->outputs.items[0].name), &x->shape, name), x->dtype);
}

static void lower_flex_attention(ing_op *op) {
  ing_heads heads = {ing_op_input(op, 0, 4, 4), ing_op_input(op, 1, 4, 4), ing_op_input(op, 2, 4, 4),
                     .is_explicit = true};
  const ing_x raw = ing_raw_scores(op, &heads);
  const ing_dtype precision = ing_attr_dtype(op, "softmax_precision", raw->dtype);
  ing_node *scores = modify(op, "score_mod", ing_formula(op, precision, &heads.scores, raw));
  ing_node *probabilities = modify(op, "prob_mod", ing_softmax(op, scores, 3, precision));
  ing_node *values = ing_repeat(heads.v, 1, ing_dim_div(heads.q->shape.dims[1], heads.v->shape.dims[1]));
  op->out[0] = ing_cast(ing_matmul(probabilities, ing_cast(values, precision)), heads.q->dtype);
}

const ing_op_def ing_preview_ops[] = {
    {"FlexAttention", 1, "f==|a*", lower_flex_attention},
    {0},
};
