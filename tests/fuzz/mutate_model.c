// Changes a model as a model: attributes, shapes, types, constants and wiring. Most changes to its bytes would not
// get past the parser.
#include <math.h>
#include <string.h>

#include "engine/shared.h"
#include "fuzz.h"
#include "onnx/write.h"

typedef struct mutation {
  ing_arena *arena;
  ing_blob first, second;  // the second is empty unless two models are chained
  uint64_t state;
  ing_onnx_model *model;
  ing_onnx_graph *graph;  // the main graph, or one within it
  ing_onnx_bytes result;
} mutation;

#define DRAW(m, bound) ((int)draw(&(m)->state, bound))
#define ONE_OF(m, array) ((array)[DRAW(m, ING_COUNT_OF(array))])
#define ANY(m, list) ((list).count ? &(list).items[DRAW(m, (list).count)] : NULL)
#define DROP_ONE(m, list)                                   \
  if ((list).count) {                                       \
    const int dropped = DRAW(m, (list).count);              \
    (list).items[dropped] = (list).items[(list).count - 1]; \
    (list).count--;                                         \
  }
#define COPY(m, items, count) ing_arena_copy((m)->arena, items, count, sizeof *(items))

static const int64_t sizes[] = {0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 128};

static int64_t new_integer(mutation *m, int64_t old) {
  static const int64_t edges[] = {INT64_MAX, INT64_MIN, INT64_MAX - 1, -INT64_MAX,   INT32_MAX, INT32_MIN, 1LL << 31,
                                  1LL << 32, 1LL << 40, 1LL << 62,     -(1LL << 40), 65536,     255,       -128};
  switch (DRAW(m, 8)) {
    case 0: return ONE_OF(m, edges);
    case 1: return ONE_OF(m, sizes);
    case 2:
    case 3: return (int64_t)((uint64_t)old + (DRAW(m, 2) ? 1 : -1));
    default: return DRAW(m, 8) - 2;
  }
}

static float new_float(mutation *m) {
  static const float edges[] = {0, -0.0f, 1e-30f, 1e30f, -1e30f, 3e9f, 1e19f, INFINITY, -INFINITY, NAN};
  return DRAW(m, 4) ? (float)(DRAW(m, 17) - 4) / 4 : ONE_OF(m, edges);
}

static ing_dtype new_dtype(mutation *m) {
  static const ing_dtype usual[] = {ING_F32, ING_F16, ING_I64, ING_I32, ING_U8, ING_I8, ING_F64, ING_BOOL};
  const int code = DRAW(m, ING_DTYPE_COUNT);
  return DRAW(m, 3) || !ing_dtype_is_valid(code) ? ONE_OF(m, usual) : (ing_dtype)code;
}

static const char *new_name(mutation *m) { return ing_arena_format(m->arena, "v%d", DRAW(m, 1 << 20)); }

static const char *any_value(mutation *m) {
  const ing_onnx_node *node = ANY(m, m->graph->nodes);
  if (DRAW(m, 2) && node && node->outputs.count) return *ANY(m, node->outputs);
  if (DRAW(m, 2) && m->graph->initializers.count) return ANY(m, m->graph->initializers)->name;
  return m->graph->inputs.count ? ANY(m, m->graph->inputs)->name : "";
}

// Repeats the old elements, as numbers, in a new shape and type. A large tensor is left alone.
static void refill(mutation *m, ing_onnx_tensor *tensor, ing_dtype dtype, int rank, const int64_t *dims) {
  double count = 1;
  for (int k = 0; k < rank; k++) count *= (double)dims[k];
  if (count < 0 || count > 8192 || tensor->count > 1 << 16 || dtype == ING_STRING || !dtype) return;
  if (tensor->dtype == ING_STRING) tensor->count = 0;
  const size_t size = ing_dtype_size(dtype);
  char *old = ing_arena_alloc(m->arena, tensor->count + 1, size),
       *data = ing_arena_alloc(m->arena, (size_t)count, size);
  if (tensor->count) {
    const void *aligned = ing_arena_copy(m->arena, tensor->data, tensor->count, ing_dtype_size(tensor->dtype));
    succeeds(ingot_convert((ingot_dtype)dtype, old, (ingot_dtype)tensor->dtype, aligned, tensor->count));
  }
  for (int64_t i = 0; i < (int64_t)count; i++) {
    memcpy(data + i * size, old + (tensor->count ? i % tensor->count : 0) * size, size);
  }
  *tensor = (ing_onnx_tensor){tensor->name, dtype, rank, COPY(m, dims, rank), (int64_t)count, data};
}

static void change_element(mutation *m, ing_onnx_tensor *tensor) {
  if (!tensor->count || tensor->dtype == ING_STRING) return;
  const size_t size = ing_dtype_size(tensor->dtype);
  char *data = ing_arena_copy(m->arena, tensor->data, tensor->count, size);
  char *element = data + DRAW(m, tensor->count) * size;
  if (ing_dtype_is_float(tensor->dtype)) {
    succeeds(ingot_convert((ingot_dtype)tensor->dtype, element, INGOT_FLOAT32, &(float){new_float(m)}, 1));
  } else {
    int64_t number = 0;
    memcpy(&number, element, size);
    number = tensor->dtype == ING_BOOL ? !number : new_integer(m, number);
    memcpy(element, &number, size);
  }
  tensor->data = data;
}

static void change_tensor(mutation *m, ing_onnx_tensor *tensor) {
  int64_t dims[INGOT_MAX_RANK + 2] = {0};
  int rank = tensor->rank;
  if (rank > INGOT_MAX_RANK) return;
  if (rank) memcpy(dims, tensor->dims, rank * sizeof *dims);
  switch (DRAW(m, 10)) {
    case 0: refill(m, tensor, new_dtype(m), rank, dims); return;
    case 1: dims[rank++] = 1 + DRAW(m, 2); break;
    case 2: rank -= rank > 0; break;
    case 3: dims[DRAW(m, rank)] = ONE_OF(m, sizes); break;
    default: change_element(m, tensor); return;
  }
  refill(m, tensor, tensor->dtype, rank, dims);
}

static void change_weight(mutation *m) {
  ing_onnx_tensor *tensor = ANY(m, m->graph->initializers);
  if (tensor) change_tensor(m, tensor);
}

static void change_text(mutation *m, ing_onnx_attr *attr) {
  static const char *const words[] = {"SAME_UPPER",    "SAME_LOWER",    "VALID",      "NOTSET",
                                      "constant",      "reflect",       "edge",       "wrap",
                                      "nearest",       "linear",        "cubic",      "add",
                                      "mul",           "max",           "min",        "none",
                                      "forward",       "reverse",       "border",     "zeros",
                                      "bidirectional", "align_corners", "asymmetric", "half_pixel",
                                      "floor",         "ceil",          "ij,jk",      "...i->i",
                                      "ii->",          "Relu",          "Tanh",       "tf_crop_and_resize"};
  ing_onnx_bytes *strings = COPY(m, attr->strings, attr->count), *chosen = &strings[DRAW(m, attr->count)];
  if (DRAW(m, 2) && chosen->size < 4096) {
    uint8_t *text = memcpy(ING_NEW(m->arena, uint8_t, chosen->size + 8), chosen->data, chosen->size);
    *chosen = (ing_onnx_bytes){(char *)text, LLVMFuzzerMutate(text, chosen->size, chosen->size + 8)};
  } else {
    chosen->data = ONE_OF(m, words);
    chosen->size = strlen(chosen->data);
  }
  attr->strings = strings;
}

static void change_attribute(mutation *m) {
  ing_onnx_node *node = ANY(m, m->graph->nodes);
  ing_onnx_attr *attr = node ? ANY(m, node->attrs) : NULL;
  if (!attr || attr->reference) return;
  const int old_count = attr->count;
  if (attr->kind >= ING_ATTR_FLOATS && attr->count && !DRAW(m, 6)) {
    attr->count += attr->strings || DRAW(m, 2) ? -1 : 1;
  }
  const int index = DRAW(m, attr->count);
  if (attr->ints) {
    int64_t *ints = memcpy(ING_NEW(m->arena, int64_t, old_count + 1), attr->ints, old_count * sizeof *ints);
    ints[index] = strcmp(attr->name, "to") == 0 ? new_dtype(m) : new_integer(m, ints[index]);
    attr->ints = ints;
  } else if (attr->floats) {
    float *floats = memcpy(ING_NEW(m->arena, float, old_count + 1), attr->floats, old_count * sizeof *floats);
    floats[index] = new_float(m);
    attr->floats = floats;
  } else if (attr->tensor) {
    change_tensor(m, (ing_onnx_tensor *)attr->tensor);
  } else if (attr->strings && attr->count) {
    change_text(m, attr);
  }
}

static void add_attribute(mutation *m) {
  static const char *const numbers[] = {"axis",   "keepdims",   "group",  "ceil_mode", "transA",
                                        "transB", "batch_dims", "layout", "reverse",   "block_size"};
  static const char *const lists[] = {"axes", "strides", "dilations", "pads", "perm", "output_padding", "output_shape"};
  ing_onnx_node *node = ANY(m, m->graph->nodes);
  if (!node) return;
  const bool is_list = DRAW(m, 2);
  const int count = is_list ? (int[]){0, 1, 2, 2, 2, 3, 4, 4}[DRAW(m, 8)] : 1;
  int64_t *ints = ING_NEW(m->arena, int64_t, count);
  for (int i = 0; i < count; i++) ints[i] = DRAW(m, 4) ? 1 + DRAW(m, 2) : new_integer(m, 0);
  const char *name = is_list ? ONE_OF(m, lists) : ONE_OF(m, numbers);
  if (ing_onnx_find_attr(node, name)) return;
  ING_PUSH(m->arena, node->attrs, (ing_onnx_attr){name, is_list ? ING_ATTR_INTS : ING_ATTR_INT, count, .ints = ints});
}

static void change_input(mutation *m) {
  ing_onnx_value *input = ANY(m, m->graph->inputs);
  if (!input || input->type.rank < 0) return;
  ing_onnx_type *type = &input->type;
  ing_onnx_dim *dims = ING_NEW(m->arena, ing_onnx_dim, type->rank + 1), *dim = &dims[DRAW(m, type->rank)];
  dims[type->rank] = (ing_onnx_dim){1, ""};
  for (int k = 0; k < type->rank; k++) dims[k] = type->dims[k];
  type->dims = dims;
  switch (DRAW(m, 8)) {
    case 0: type->dtype = new_dtype(m); break;
    case 1: type->rank += DRAW(m, 2) ? 1 : -1; break;
    case 2:
    case 3: *dim = (ing_onnx_dim){-1, (const char *[]){"", "n", "m"}[DRAW(m, 3)]}; break;
    default: *dim = (ing_onnx_dim){new_integer(m, dim->value), ""}; break;
  }
}

// A size that changes wherever it appears mostly leaves the model valid.
static void change_size_throughout(mutation *m) {
  const ing_onnx_value *input = ANY(m, m->graph->inputs);
  if (!input || input->type.rank <= 0) return;
  const int64_t old = input->type.dims[DRAW(m, input->type.rank)].value;
  const int64_t size = DRAW(m, 4) ? ONE_OF(m, sizes) : DRAW(m, 4) ? -1 : new_integer(m, old);
  for (int i = 0; i < m->graph->inputs.count; i++) {
    const ing_onnx_type *type = &m->graph->inputs.items[i].type;
    for (int k = 0; k < type->rank; k++) {
      if (type->dims[k].value == old) ((ing_onnx_dim *)type->dims)[k] = (ing_onnx_dim){size, size < 0 ? "s" : ""};
    }
  }
  for (int i = 0; size >= 0 && i < m->graph->initializers.count; i++) {
    ing_onnx_tensor *tensor = &m->graph->initializers.items[i];
    int64_t *dims = COPY(m, tensor->dims, tensor->rank);
    for (int k = 0; k < tensor->rank; k++) dims[k] = dims[k] == old ? size : dims[k];
    if (tensor->dtype != ING_I64) refill(m, tensor, tensor->dtype, tensor->rank, dims);
  }
}

static void change_type_throughout(mutation *m) {
  const ing_dtype old = m->graph->inputs.count ? ANY(m, m->graph->inputs)->type.dtype : ING_F32, dtype = new_dtype(m);
  for (int i = 0; i < m->graph->inputs.count; i++) {
    if (m->graph->inputs.items[i].type.dtype == old) m->graph->inputs.items[i].type.dtype = dtype;
  }
  for (int i = 0; i < m->graph->initializers.count; i++) {
    ing_onnx_tensor *tensor = &m->graph->initializers.items[i];
    if (tensor->dtype == old) refill(m, tensor, dtype, tensor->rank, tensor->dims);
  }
}

static void make_weight_an_input(mutation *m) {
  if (!m->graph->initializers.count) return;
  ing_onnx_tensor *tensor = ANY(m, m->graph->initializers);
  ing_onnx_dim *dims = ING_NEW(m->arena, ing_onnx_dim, tensor->rank);
  for (int k = 0; k < tensor->rank; k++) dims[k] = (ing_onnx_dim){tensor->dims[k], ""};
  ING_PUSH(m->arena, m->graph->inputs,
           (ing_onnx_value){tensor->name, {ING_ONNX_TENSOR, tensor->dtype, tensor->rank, dims}});
  *tensor = m->graph->initializers.items[--m->graph->initializers.count];
}

static void make_input_a_weight(mutation *m) {
  ing_onnx_value *input = ANY(m, m->graph->inputs);
  if (!input || input->type.rank < 0) return;
  int64_t *dims = ING_NEW(m->arena, int64_t, input->type.rank);
  for (int k = 0; k < input->type.rank; k++) dims[k] = input->type.dims[k].value < 0 ? 2 : input->type.dims[k].value;
  static const float numbers[] = {1, 0, 2, 0.5f, 1, -1, 0.25f};
  ing_onnx_tensor tensor = {input->name, ING_F32, .count = ING_COUNT_OF(numbers), .data = numbers};
  refill(m, &tensor, input->type.dtype, input->type.rank, dims);
  if (tensor.data == numbers) return;
  ING_PUSH(m->arena, m->graph->initializers, tensor);
  *input = m->graph->inputs.items[--m->graph->inputs.count];
}

static const char *const operators[] = {
    "Relu",      "Neg",        "Abs",     "Identity", "Transpose", "Softmax",   "Sigmoid",  "Flatten",   "Squeeze",
    "ReduceSum", "ReduceMean", "Shape",   "Size",     "NonZero",   "ReduceMax", "ArgMax",   "Not",       "Dropout",
    "Add",       "Sub",        "Mul",     "Div",      "Max",       "MatMul",    "Gemm",     "Less",      "Equal",
    "Mod",       "Pow",        "Reshape", "Expand",   "Gather",    "Tile",      "CastLike", "Unsqueeze", "Conv"};
enum { UNARY_COUNT = 18 };

static void insert_node(mutation *m) {
  ing_onnx_node *reader = ANY(m, m->graph->nodes);
  if (!reader || !reader->inputs.count) return;
  const char **source = ANY(m, reader->inputs);
  const int chosen = DRAW(m, ING_COUNT_OF(operators));
  ing_onnx_node node = {"", operators[chosen], "", ""};
  ING_PUSH(m->arena, node.inputs, *source);
  if (chosen >= UNARY_COUNT) ING_PUSH(m->arena, node.inputs, DRAW(m, 2) ? *source : any_value(m));
  ING_PUSH(m->arena, node.outputs, *source = new_name(m));
  ING_PUSH(m->arena, m->graph->nodes, node);
}

static void rewire(mutation *m) {
  ing_onnx_node *node = ANY(m, m->graph->nodes);
  if (!node) return;
  switch (DRAW(m, 12)) {
    case 0: node->op_type = DRAW(m, 2) ? ONE_OF(m, operators) : ANY(m, m->graph->nodes)->op_type; break;
    case 1: ING_PUSH(m->arena, node->inputs, any_value(m)); break;
    case 2: node->inputs.count -= node->inputs.count > 0; break;
    case 3: ING_PUSH(m->arena, node->outputs, DRAW(m, 4) ? new_name(m) : ""); break;
    case 4: DROP_ONE(m, node->outputs) break;
    case 5: DROP_ONE(m, node->attrs) break;
    case 6: DROP_ONE(m, m->graph->outputs) break;
    case 7: ING_PUSH(m->arena, m->graph->outputs, (ing_onnx_value){any_value(m), {.rank = -1}}); break;
    case 8: ANY(m, m->model->opsets)->version = 1 + DRAW(m, 26); break;
    default:
      if (node->inputs.count) *ANY(m, node->inputs) = DRAW(m, 6) ? any_value(m) : "";
  }
}

static ing_onnx_graph *any_graph(mutation *m) {
  ing_onnx_graph *graph = &m->model->graph;
  if (m->model->functions.count && DRAW(m, 2)) graph = &ANY(m, m->model->functions)->body;
  for (int tries = 0; tries < 3 && graph->nodes.count; tries++) {
    const ing_onnx_node *node = ANY(m, graph->nodes);
    const ing_onnx_attr *attr = ANY(m, node->attrs);
    if (attr && attr->graph && DRAW(m, 2)) graph = attr->graph;
  }
  return graph;
}

static void rename_values(mutation *m, ing_onnx_graph *graph, const char *suffix) {
#define RENAME(name) (name) = *(name) ? ing_arena_format(m->arena, "%s%s", name, suffix) : ""
  for (int i = 0; i < graph->inputs.count; i++) RENAME(graph->inputs.items[i].name);
  for (int i = 0; i < graph->outputs.count; i++) RENAME(graph->outputs.items[i].name);
  for (int i = 0; i < graph->initializers.count; i++) RENAME(graph->initializers.items[i].name);
  for (int n = 0; n < graph->nodes.count; n++) {
    ing_onnx_node *node = &graph->nodes.items[n];
    for (int i = 0; i < node->inputs.count; i++) RENAME(node->inputs.items[i]);
    for (int i = 0; i < node->outputs.count; i++) RENAME(node->outputs.items[i]);
    for (int i = 0; i < node->attrs.count; i++) {
      if (node->attrs.items[i].graph) rename_values(m, node->attrs.items[i].graph, suffix);
    }
  }
}

// The first input of `next` becomes an output of the model so far.
static void append_model(mutation *m, ing_onnx_model *next) {
  ing_onnx_graph *graph = &m->model->graph, *added = &next->graph;
  if (!graph->outputs.count || !added->inputs.count) return;
  rename_values(m, added, ing_arena_format(m->arena, "%c", 'a' + DRAW(m, 26)));
  ing_onnx_node link = {"", "Identity", "", ""};
  ING_PUSH(m->arena, link.inputs, graph->outputs.items[--graph->outputs.count].name);
  ING_PUSH(m->arena, link.outputs, added->inputs.items[0].name);
  ING_PUSH(m->arena, graph->nodes, link);
  for (int i = 1; i < added->inputs.count; i++) ING_PUSH(m->arena, graph->inputs, added->inputs.items[i]);
  for (int i = 0; i < added->nodes.count; i++) ING_PUSH(m->arena, graph->nodes, added->nodes.items[i]);
  for (int i = 0; i < added->outputs.count; i++) ING_PUSH(m->arena, graph->outputs, added->outputs.items[i]);
  for (int i = 0; i < added->initializers.count; i++) {
    ING_PUSH(m->arena, graph->initializers, added->initializers.items[i]);
  }
  for (int i = 0; i < next->opsets.count; i++) ING_PUSH(m->arena, m->model->opsets, next->opsets.items[i]);
}

static ing_onnx_model *parse(mutation *m, ing_blob bytes) {
  return ing_onnx_parse(m->arena, (ing_onnx_bytes){bytes.bytes, bytes.size}, NULL);
}

static void mutate(void *state) {
  static void (*const changes[])(mutation *) = {
      change_weight,    change_weight, change_weight,          change_attribute,       change_attribute,
      change_attribute, add_attribute, change_size_throughout, change_size_throughout, change_type_throughout,
      change_input,     change_input,  make_weight_an_input,   make_input_a_weight,    insert_node,
      rewire,           rewire};
  mutation *m = state;
  m->model = parse(m, m->first);
  if (m->second.size) append_model(m, parse(m, m->second));
  for (int count = m->second.size ? 0 : 1 + DRAW(m, 2); count > 0; count--) {
    m->graph = any_graph(m);
    ONE_OF(m, changes)(m);
  }
  m->result = ing_onnx_write(m->arena, m->model);
}

size_t chain_models(ing_blob first, ing_blob second, uint8_t *out, size_t most, uint64_t seed) {
  mutation m = {NULL, first, second, seed};
  const size_t size = succeeds(ing_in_new_arena(&m.arena, mutate, &m)) && m.result.size <= most ? m.result.size : 0;
  if (size) memcpy(out, m.result.data, size);
  ing_arena_destroy(m.arena);
  return size;
}

size_t mutate_model(uint8_t *data, size_t size, size_t most, uint64_t seed) {
  return chain_models((ing_blob){data, size}, (ing_blob){0}, data, most, seed);
}
