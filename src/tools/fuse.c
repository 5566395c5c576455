// Merges a node with its producer. The node takes over the work of both, and the producer is left to fall unused.
//
//   Conv(Pad(x, zeros))            =>  Conv(x) with larger pads
//   BatchNormalization(Conv(x))    =>  Conv(x) with scaled weights
//   Conv(x) + a channel's constant =>  Conv(x) with a bias; likewise for a product
//   MatMul(a, b) + c, of matrices  =>  Gemm(a, b, c)
//   Transpose(Transpose(x))        =>  Transpose(x)
//   Reshape(Reshape(x))            =>  Reshape(x), also with Squeeze, Unsqueeze or Flatten first
#include "ingot_tools.h"
#include "ir/eval.h"
#include "tools/rewrite.h"

typedef struct fuser {
  ing_simplifier *simplifier;
  ing_arena *arena;
  ing_onnx_graph *graph;
  ing_table producers, reads;
} fuser;

static const ing_known_value *input_value(const fuser *f, const ing_onnx_node *node, int index) {
  const ing_known_value *value =
      index < node->inputs.count ? ing_find_name(&f->simplifier->values, node->inputs.items[index]) : NULL;
  return value && value->node ? value : NULL;
}

static ing_node *constant_input(const fuser *f, const ing_onnx_node *node, int index) {
  const ing_known_value *value = input_value(f, node, index);
  return value && value->constant ? value->node : NULL;
}

static bool has_input(const ing_onnx_node *node, int index) {
  return index < node->inputs.count && *node->inputs.items[index];
}

// Only nodes that the compiler has checked are fused, so their inputs and attributes can be trusted.
static bool is_checked(const fuser *f, const ing_onnx_node *node) {
  const ing_known_value *value =
      node->outputs.count == 1 ? ing_find_name(&f->simplifier->values, node->outputs.items[0]) : NULL;
  return value && value->node && value->node->prim != ING_INPUT;
}

static const ing_onnx_node *producer(const fuser *f, const ing_onnx_node *node, int index) {
  return has_input(node, index) ? ing_find_name(&f->producers, node->inputs.items[index]) : NULL;
}

static const ing_onnx_node *sole_source(const fuser *f, const ing_onnx_node *node, int index, const char *op_type) {
  const ing_onnx_node *source = producer(f, node, index);
  if (!ing_is_op(source, op_type)) return NULL;
  return *(const int *)ing_find_name(&f->reads, node->inputs.items[index]) == 1 ? source : NULL;
}

static void set_ints(const fuser *f, ing_onnx_node *node, const char *name, const int64_t *ints, int count) {
  ing_onnx_attrs attrs = {0};
  for (int i = 0; i < node->attrs.count; i++) {
    if (strcmp(node->attrs.items[i].name, name) != 0) ING_PUSH(f->arena, attrs, node->attrs.items[i]);
  }
  ING_PUSH(
      f->arena, attrs,
      (ing_onnx_attr){name, ING_ATTR_INTS, count, .ints = ing_arena_copy(f->arena, ints, (size_t)count, sizeof *ints)});
  node->attrs = attrs;
}

static bool string_attr_is(const ing_onnx_node *node, const char *name, const char *fallback) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(node, name);
  return !attr || (attr->kind == ING_ATTR_STRING && strcmp(attr->strings[0].data, fallback) == 0);
}

static bool pads_with_zeros(const fuser *f, const ing_onnx_node *pad) {
  if (!string_attr_is(pad, "mode", "constant") || has_input(pad, 3)) return false;
  const ing_onnx_attr *attr = ing_onnx_find_attr(pad, "value");
  if (!has_input(pad, 2)) return !attr || (attr->kind == ING_ATTR_FLOAT && attr->floats[0] == 0);
  ing_node *value = constant_input(f, pad, 2);
  return value && ing_dim_is(ing_shape_count(value->graph, &value->shape), 1) &&
         ing_read_element(value->dtype, ing_node_data(value), 0).f == 0;
}

static void fuse_pad(const fuser *f, ing_onnx_node *conv) {
  const ing_onnx_node *pad = producer(f, conv, 0);
  if (!ing_is_op(pad, "Pad") || !pads_with_zeros(f, pad) || !string_attr_is(conv, "auto_pad", "NOTSET")) return;
  const ing_onnx_attr *stated = ing_onnx_find_attr(pad, "pads");
  ing_node *amounts = constant_input(f, pad, 1);
  const int rank = input_value(f, conv, 0)->node->shape.rank;
  const ing_onnx_attr *own = ing_onnx_find_attr(conv, "pads");
  if ((!amounts && (!stated || stated->count != 2 * rank)) || (own && own->count != 2 * (rank - 2))) return;
  int64_t pads[2 * ING_MAX_RANK];
  int count = 0;
  for (int i = 0; i < 2 * rank; i++) {
    const int64_t amount = amounts ? ing_read_element(amounts->dtype, ing_node_data(amounts), i).i : stated->ints[i];
    if (amount < 0 || (i % rank < 2 && amount)) return;
    if (i % rank < 2) continue;
    pads[count] = amount + (own ? own->ints[count] : 0);
    count++;
  }
  set_ints(f, conv, "pads", pads, count);
  conv->inputs.items[0] = pad->inputs.items[0];
}

// A vector along the first of `rank` axes.
static ing_node *along_first_axis(ing_node *vector, int rank) {
  ing_shape shape = {rank, {ing_shape_count(vector->graph, &vector->shape)}};
  for (int axis = 1; axis < rank; axis++) shape.dims[axis] = ing_dim_const(vector->graph, 1);
  return ing_reshape(vector, &shape);
}

// Makes `node` compute conv * scale + shift. Those two are vectors over the channels, and either may be NULL.
static void become_conv(const fuser *f, ing_onnx_node *node, const ing_onnx_node *conv, ing_node *scale,
                        ing_node *shift) {
  ing_node *weights = constant_input(f, conv, 1);
  ing_node *bias = constant_input(f, conv, 2);
  if (!weights || weights->dtype != ING_F32 || (has_input(conv, 2) && !bias)) return;
  if (scale && bias) bias = ing_binary(ING_X_MUL, bias, scale);
  if (shift) bias = bias ? ing_binary(ING_X_ADD, bias, shift) : shift;
  ing_onnx_names inputs = {0};
  const char *stem = node->outputs.items[0];
  ING_PUSH(f->arena, inputs, conv->inputs.items[0]);
  ING_PUSH(f->arena, inputs, conv->inputs.items[1]);
  if (scale) {
    ing_node *scaled = ing_binary(ING_X_MUL, weights, along_first_axis(scale, weights->shape.rank));
    inputs.items[1] =
        ing_add_constant(f->simplifier, f->graph, ing_arena_format(f->arena, "%s_weight", stem), scaled)->name;
  }
  if (bias) {
    bias = ing_broadcast(bias, &(ing_shape){1, {weights->shape.dims[0]}});
    ING_PUSH(f->arena, inputs,
             ing_add_constant(f->simplifier, f->graph, ing_arena_format(f->arena, "%s_bias", stem), bias)->name);
  }
  const ing_onnx_names outputs = node->outputs;
  *node = *conv;
  node->inputs = inputs;
  node->outputs = outputs;
}

static void fuse_batch_norm(const fuser *f, ing_onnx_node *node) {
  enum { GAIN = 1, OFFSET, MEAN, VARIANCE };
  const ing_onnx_node *conv = sole_source(f, node, 0, "Conv");
  const ing_onnx_attr *training = ing_onnx_find_attr(node, "training_mode");
  if (!conv || (training && training->ints[0])) return;
  ing_node *terms[VARIANCE + 1];
  for (int i = GAIN; i <= VARIANCE; i++) {
    terms[i] = constant_input(f, node, i);
    if (!terms[i] || terms[i]->dtype != ING_F32 || terms[i]->shape.rank != 1) return;
  }
  const ing_onnx_attr *stated = ing_onnx_find_attr(node, "epsilon");
  ing_node *epsilon = ing_number(f->simplifier->ir, ING_F32, stated ? stated->floats[0] : 1e-5);
  ing_node *scale =
      ing_binary(ING_X_DIV, terms[GAIN], ing_unary(ING_X_SQRT, ing_binary(ING_X_ADD, terms[VARIANCE], epsilon)));
  become_conv(f, node, conv, scale, ing_binary(ING_X_SUB, terms[OFFSET], ing_binary(ING_X_MUL, terms[MEAN], scale)));
}

// Whether the constant, broadcast against `x`, leaves its shape alone and varies along no axis but the second.
static bool is_per_channel(const ing_node *constant, const ing_node *x) {
  const int missing = x->shape.rank - constant->shape.rank;
  for (int axis = 0; missing >= 0 && axis < constant->shape.rank; axis++) {
    const ing_dim dim = constant->shape.dims[axis];
    if (!ing_dim_is(dim, 1) && (axis + missing != 1 || dim != x->shape.dims[1])) return false;
  }
  return missing >= 0 && constant->dtype == ING_F32;
}

static void fuse_constant_operand(const fuser *f, ing_onnx_node *node) {
  const int side = constant_input(f, node, 0) ? 1 : 0;
  ing_node *constant = constant_input(f, node, 1 - side);
  const ing_node *x = input_value(f, node, side)->node;
  if (!constant || node->attrs.count || !is_per_channel(constant, x)) return;
  const bool adds = ing_is_op(node, "Add");
  const ing_onnx_node *conv = sole_source(f, node, side, "Conv");
  const ing_onnx_node *product = sole_source(f, node, side, "MatMul");
  if (conv) {
    ing_node *vector = along_first_axis(constant, 1);
    become_conv(f, node, conv, adds ? NULL : vector, adds ? vector : NULL);
  } else if (product && adds && node->opset >= 7 && input_value(f, product, 0)->node->shape.rank == 2 &&
             input_value(f, product, 1)->node->shape.rank == 2) {
    const char *addend = node->inputs.items[1 - side];
    node->name = product->name;
    node->op_type = "Gemm";
    node->inputs = (ing_onnx_names){0};
    for (int i = 0; i < 3; i++) ING_PUSH(f->arena, node->inputs, i < 2 ? product->inputs.items[i] : addend);
  }
}

static void fuse_transposes(const fuser *f, ing_onnx_node *node) {
  const ing_onnx_node *inner = producer(f, node, 0);
  const ing_onnx_attr *first = ing_is_op(inner, "Transpose") ? ing_onnx_find_attr(inner, "perm") : NULL;
  const ing_onnx_attr *second = ing_onnx_find_attr(node, "perm");
  if (!first || !second) return;
  int64_t perm[ING_MAX_RANK];
  for (int i = 0; i < second->count; i++) perm[i] = first->ints[(second->ints[i] + first->count) % first->count];
  set_ints(f, node, "perm", perm, second->count);
  node->inputs.items[0] = inner->inputs.items[0];
}

static void fuse_reshapes(const fuser *f, ing_onnx_node *node) {
  const ing_onnx_node *inner = producer(f, node, 0);
  const ing_known_value *target = input_value(f, node, 1);
  if (!target || !target->constant) return;
  if (!ing_is_op(inner, "Reshape") && !ing_is_op(inner, "Squeeze") && !ing_is_op(inner, "Unsqueeze") &&
      !ing_is_op(inner, "Flatten"))
    return;
  // A 0 copies the input's dimension, which must not change.
  const ing_shape *was = &input_value(f, node, 0)->node->shape;
  const ing_shape *will_be = &input_value(f, inner, 0)->node->shape;
  for (int axis = 0; axis < target->constant->count; axis++) {
    const bool is_same = axis < was->rank && axis < will_be->rank && was->dims[axis] == will_be->dims[axis];
    if (!is_same && ing_read_element(target->constant->dtype, target->constant->data, axis).i == 0) return;
  }
  node->inputs.items[0] = inner->inputs.items[0];
}

static const struct {
  const char *op_type;
  ingot_simplification step;
  void (*apply)(const fuser *f, ing_onnx_node *node);
} rules[] = {
    {"Conv", INGOT_FUSE, fuse_pad},
    {"BatchNormalization", INGOT_FUSE_BATCH_NORM, fuse_batch_norm},
    {"Add", INGOT_FUSE, fuse_constant_operand},
    {"Mul", INGOT_FUSE, fuse_constant_operand},
    {"Transpose", INGOT_FUSE, fuse_transposes},
    {"Reshape", INGOT_FUSE, fuse_reshapes},
};

void ing_fuse_nodes(ing_simplifier *simplifier, ing_onnx_graph *graph) {
  fuser f = {simplifier, simplifier->arena, graph, {.arena = simplifier->arena}, {.arena = simplifier->arena}};
  for (int i = 0; i < graph->nodes.count; i++) ing_count_reads(&graph->nodes.items[i], &f.reads);
  for (int i = 0; i < graph->outputs.count; i++) ing_count_read(graph->outputs.items[i].name, &f.reads);
  for (ing_onnx_node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++) {
    for (int i = 0; i < node->attrs.count; i++) {
      if (node->attrs.items[i].graph) ing_fuse_nodes(simplifier, node->attrs.items[i].graph);
    }
    if (!is_checked(&f, node)) continue;
    for (int i = 0; i < ING_COUNT_OF(rules); i++) {
      if (simplifier->steps & rules[i].step && ing_is_op(node, rules[i].op_type)) rules[i].apply(&f, node);
    }
    *ing_name_slot(&f.producers, node->outputs.items[0]) = node;
  }
}
