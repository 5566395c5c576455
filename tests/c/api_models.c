// Writes the test models with Ingot's own ONNX writer.
#include "api_models.h"

#include <stdlib.h>

#include "engine/types.h"
#include "onnx/write.h"
#include "unit.h"

typedef struct draft {
  ing_arena *arena;
  ing_onnx_graph *graph;
} draft;

static draft new_graph(ing_arena *arena) {
  if (!arena) assert_ok(ing_arena_create(&arena));
  draft d = {arena, ING_NEW(arena, ing_onnx_graph, 1)};
  d.graph->name = "test";
  return d;
}

static ing_onnx_names words_of(draft d, const char *text) {
  ing_onnx_names words = {0};
  char *rest = ing_arena_format(d.arena, "%s", text);
  for (char *word; (word = strtok_r(rest, " ", &rest));) ING_PUSH(d.arena, words, word);
  return words;
}

static ing_onnx_type tensor_type(draft d, ing_dtype dtype, const char *dims_text) {
  const ing_onnx_names words = words_of(d, dims_text);
  ing_onnx_dim *dims = ING_NEW(d.arena, ing_onnx_dim, words.count);
  for (int i = 0; i < words.count; i++) {
    char *end = NULL;
    const int64_t value = strtol(words.items[i], &end, 10);
    dims[i] = *end ? (ing_onnx_dim){-1, words.items[i]} : (ing_onnx_dim){value, ""};
  }
  return (ing_onnx_type){ING_ONNX_TENSOR, dtype, words.count, dims};
}

static void input(draft d, const char *name, ing_dtype dtype, const char *dims) {
  ING_PUSH(d.arena, d.graph->inputs, (ing_onnx_value){name, tensor_type(d, dtype, dims)});
}

static void output(draft d, const char *name, ing_dtype dtype) {
  ING_PUSH(d.arena, d.graph->outputs, (ing_onnx_value){name, {ING_ONNX_TENSOR, dtype, -1}});
}

static void weight(draft d, ing_onnx_tensor tensor) { ING_PUSH(d.arena, d.graph->initializers, tensor); }

static ing_onnx_node *node(draft d, const char *outputs, const char *op_type, const char *inputs) {
  const ing_onnx_node added = {"", op_type, "", "", .inputs = words_of(d, inputs), .outputs = words_of(d, outputs)};
  const int index = ING_PUSH(d.arena, d.graph->nodes, added);
  return &d.graph->nodes.items[index];
}

static ingot_model *finish(draft d) {
  ing_onnx_model written = {10, 0, "", "", "", "", .graph = *d.graph};
  ING_PUSH(d.arena, written.opsets, (ing_onnx_opset){"", 20});
  const ing_onnx_bytes bytes = ing_onnx_write(d.arena, &written);
  ingot_model *model = NULL;
  assert_ok(ingot_model_parse(bytes.data, bytes.size, NULL, &model));
  ing_arena_destroy(d.arena);
  return model;
}

ingot_model *scaling_model(float scale, int padding) { return scaling_model_of("n 4", scale, padding); }

ingot_model *scaling_model_of(const char *x_dims, float scale, int padding) {
  const draft d = new_graph(NULL);
  const float w[16] = {[0] = scale, [5] = scale, [10] = scale, [15] = scale};
  const int64_t dims[] = {4, 4, padding};
  input(d, "x", ING_F32, x_dims);
  weight(d, (ing_onnx_tensor){"w", ING_F32, 2, dims, 16, w});
  weight(d, (ing_onnx_tensor){"padding", ING_F32, 1, &dims[2], padding, ING_NEW(d.arena, float, padding)});
  node(d, "product", "MatMul", "x w");
  node(d, "y", "Relu", "product");
  output(d, "y", ING_F32);
  return finish(d);
}

ingot_model *sum_model(void) {
  const draft d = new_graph(NULL);
  input(d, "a", ING_F32, "n 2");
  input(d, "b", ING_F32, "n 2");
  node(d, "y", "Add", "a b");
  output(d, "y", ING_F32);
  return finish(d);
}

ingot_model *lookup_model(void) {
  const draft d = new_graph(NULL);
  input(d, "index", ING_I64, "1");
  weight(d, (ing_onnx_tensor){"table", ING_F32, 1, (int64_t[]){3}, 3, (float[]){10, 20, 30}});
  node(d, "y", "Gather", "table index")->name = "lookup";
  output(d, "y", ING_F32);
  return finish(d);
}

ingot_model *nonzero_model(void) {
  const draft d = new_graph(NULL);
  input(d, "x", ING_F32, "n");
  node(d, "y", "NonZero", "x");
  output(d, "y", ING_I64);
  return finish(d);
}

ingot_model *reshape_model(void) {
  const draft d = new_graph(NULL);
  input(d, "x", ING_F32, "n");
  input(d, "size", ING_I64, "2");
  node(d, "y", "Reshape", "x size");
  output(d, "y", ING_F32);
  return finish(d);
}

ingot_model *negation_model(ingot_dtype dtype, const char *dims) {
  const draft d = new_graph(NULL);
  input(d, "x", (ing_dtype)dtype, dims);
  node(d, "y", "Neg", "x");
  output(d, "y", (ing_dtype)dtype);
  return finish(d);
}

ingot_model *doubling_model(void) {
  const draft d = new_graph(NULL), body = new_graph(d.arena);
  input(body, "turn", ING_I64, "");
  input(body, "going", ING_BOOL, "");
  input(body, "state", ING_F32, "n");
  node(body, "doubled", "Add", "state state");
  output(body, "going", ING_BOOL);
  output(body, "doubled", ING_F32);
  output(body, "state", ING_F32);

  input(d, "x", ING_F32, "n");
  input(d, "turns", ING_I64, "");
  weight(d, (ing_onnx_tensor){"yes", ING_BOOL, 0, NULL, 1, (bool[]){true}});
  ing_onnx_node *loop = node(d, "y rows", "Loop", "turns yes x");
  ING_PUSH(d.arena, loop->attrs, (ing_onnx_attr){"body", ING_ATTR_GRAPH, .graph = body.graph});
  output(d, "y", ING_F32);
  output(d, "rows", ING_F32);
  return finish(d);
}

ingot_model *text_model(void) {
  const draft d = new_graph(NULL);
  input(d, "words", ING_STRING, "n");
  weight(d, (ing_onnx_tensor){"mark", ING_STRING, 0, NULL, 1, .strings = (ing_onnx_bytes[]){{"!", 1}}});
  node(d, "y", "StringConcat", "words mark");
  node(d, "parts", "SplitToSequence", "y");
  output(d, "y", ING_STRING);
  const ing_onnx_type item = tensor_type(d, ING_STRING, "1");
  ING_PUSH(d.arena, d.graph->outputs, (ing_onnx_value){"parts", {ING_ONNX_SEQUENCE, .element = &item}});
  return finish(d);
}

ingot_engine *build_engine(ingot_model *model, const ingot_options *options) {
  ingot_device *device = NULL;
  ingot_engine *engine = NULL;
  assert_ok(ingot_device_open("cpu", 1, &device));
  assert_ok(ingot_build(device, model, options, &engine));
  ingot_device_close(device);
  ingot_model_destroy(model);
  return engine;
}

ingot_context *make_context(ingot_model *model, const ingot_options *options) {
  ingot_engine *engine = build_engine(model, options);
  ingot_context *context = NULL;
  assert_ok(ingot_context_create(engine, &context));
  ingot_engine_destroy(engine);
  return context;
}

void assert_scales(ingot_engine *engine, float scale) {
  ingot_context *context = NULL;
  assert_ok(ingot_context_create(engine, &context));
  const ingot_value x = {INGOT_TENSOR, INGOT_FLOAT32, {2, {1, 4}}, (float[]){1, -2, 3, 4}}, *y = NULL;
  assert_ok(ingot_context_run(context, &x, &y));
  assert_memory_equal(y->data, ((float[]){scale, 0, 3 * scale, 4 * scale}), 4 * sizeof(float));
  ingot_context_destroy(context);
}

void assert_shape(const ingot_shape *got, const ingot_shape *expected) {
  const ing_shape_label got_label = ing_label_shape(got), expected_label = ing_label_shape(expected);
  assert_string_equal(got_label.chars, expected_label.chars);
}
