// What an operator is: a row in its family's table, and a function that says what it means in primitives.
#pragma once

#include <inttypes.h>

#include "ops/lower.h"

// One node while it is being lowered.
typedef struct ing_op {
  ing_lowerer *lowerer;
  ing_graph *graph;
  const ing_onnx_node *node;
  const ing_op_def *def;
  // Both have room for all that the operator may have. An input that is left out is NULL. Outputs that the node does
  // not ask for may be set all the same.
  ing_node **in, **out;
  ing_need *needs;
  bool is_waiting;         // for what `needs` asks
  ing_node_list operands;  // see ops/formula.h
} ing_op;

struct ing_op_def {
  const char *name;
  int since;  // the first opset that is supported
  // A letter an input: a(ny type), n(umber), f(loat), i(nteger), b(ool), or '=' for the type of the first input.
  // Those after '|' may be left out, and '*' repeats the one before it.
  const char *inputs;
  void (*lower)(ing_op *op);
  int variant;  // tells apart the operators that share `lower`
  // For operators that work element by element: the value at one position, in the compute type.
  const ing_expr *(*element)(ing_op *op, const ing_expr *x);
};

#define ING_MICROSOFT "com.microsoft"
#define ING_ANY_DOMAIN "*"  // as TensorRT finds its plugins: by name alone, whatever the opset

// The tables, as X(family, domain). Each is ing_<family>_ops, and ends with a row of zeros. The first match counts.
// clang-format off
#define ING_OP_FAMILIES(X)                                                                                     \
  X(arithmetic, "") X(activation, "") X(cast, "") X(linear, "") X(einsum, "") X(conv, "") X(pool, "")          \
  X(normalize, "") X(softmax, "") X(reduce, "") X(shape, "") X(slice, "") X(gather, "") X(scatter, "")         \
  X(generate, "") X(random, "") X(resize, "") X(sample, "") X(select, "") X(detection, "") X(quantize, "")     \
  X(pack, "") X(gguf, "") X(attention, "") X(stateful, "") X(signal, "") X(preview, "ai.onnx.preview")         \
  X(ort_fused, ING_MICROSOFT) X(ort_attention, ING_MICROSOFT) X(ort_quantized, ING_MICROSOFT)                  \
  X(trt_nms, ING_ANY_DOMAIN) X(trt_layers, ING_ANY_DOMAIN)
// clang-format on

#define ING_DECLARE_FAMILY(family, domain) extern const ing_op_def ing_##family##_ops[];
ING_OP_FAMILIES(ING_DECLARE_FAMILY)
#undef ING_DECLARE_FAMILY

// Failures, which name the node.
_Noreturn void ing_op_invalid(ing_op *op, const char *format, ...) ING_PRINTF(2, 3);
_Noreturn void ing_op_unsupported(ing_op *op, const char *remedy, const char *format, ...) ING_PRINTF(3, 4);
const char *ing_op_shape_text(ing_op *op, const ing_shape *shape);

// Attributes. One of the wrong kind is refused.
typedef struct ing_ints {
  int count;
  const int64_t *items;
} ing_ints;

#define ING_ATTR_LIMIT INT32_MAX  // of sizes in attributes, so that the product of two cannot overflow
#define ING_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

const ing_onnx_attr *ing_attr(ing_op *op, const char *name, ing_onnx_attr_kind kind);  // NULL if absent
const ing_onnx_attr *ing_attr_required(ing_op *op, const char *name, ing_onnx_attr_kind kind);
int64_t ing_attr_int(ing_op *op, const char *name, int64_t otherwise);
// Within min..ING_ATTR_LIMIT. The attribute is required if `otherwise` is below `min`.
int64_t ing_attr_size(ing_op *op, const char *name, int64_t min, int64_t otherwise);
float ing_attr_float(ing_op *op, const char *name, float otherwise);
ing_ints ing_attr_ints(ing_op *op, const char *name);  // empty if absent
// Exactly `count` of them, each as in ing_attr_size.
void ing_attr_sizes(ing_op *op, const char *name, int count, int64_t min, int64_t otherwise, int64_t *out_sizes);
ing_shape ing_attr_shape(ing_op *op, const char *name);
int ing_attr_choice(ing_op *op, const char *name, const char *const *choices);  // its position; 0 if absent
ing_dtype ing_attr_dtype(ing_op *op, const char *name, ing_dtype otherwise);    // required if that is ING_NO_TYPE
int ing_attr_axis(ing_op *op, int64_t otherwise, int rank);                     // "axis", from 0

int ing_op_axis(ing_op *op, int64_t axis, int rank);  // counts a negative one from the end
uint32_t ing_op_axis_set(ing_op *op, ing_ints axes, int rank);
ing_ints ing_op_axis_list(ing_op *op, ing_ints axes, int rank);  // distinct and from 0; all of them if it is empty

// Inputs, by position. Each refuses one that is left out.
typedef ING_LIST(ing_dim) ing_dims;

bool ing_op_wants(const ing_op *op, int output);
ing_node *ing_op_input(ing_op *op, int input, int min_rank, int max_rank);
ing_node *ing_op_scalar(ing_op *op, int input);  // one element, as rank 0
// These may end the lowering, to be tried again when more is known (see ing_lower_node).
_Noreturn void ing_op_wait(ing_op *op, int input, ing_need need);
int64_t ing_op_extent(ing_op *op, int input, int axis);
int64_t ing_op_count(ing_op *op, int input);
int64_t ing_op_int(ing_op *op, int input);  // of one element
// A list that older opsets give as attribute `name` (which may be NULL), and newer ones as an input. Empty if absent.
ing_ints ing_op_ints(ing_op *op, const char *name, int input);
// Likewise, but the values may depend on shapes or data. One below `min` fails the build or the run.
ing_dims ing_op_dims(ing_op *op, const char *name, int input, int64_t min);
void ing_op_expect_length(ing_op *op, const char *what, int64_t length, int64_t expected);

// Shapes.
#define ING_DIMS(...) (&(ing_shape){(int)(sizeof((ing_dim[]){__VA_ARGS__}) / sizeof(ing_dim)), {__VA_ARGS__}})
#define ING_SCALAR_SHAPE (&(ing_shape){0})

static inline ing_dim ing_op_dim(const ing_op *op, int64_t value) { return ing_dim_const(op->graph, value); }
static inline uint32_t ing_axis_range(int first, int end) { return (1U << end) - (1U << first); }

void ing_push_dim(ing_shape *shape, ing_dim dim);
void ing_push_dims(ing_shape *shape, const ing_node *x, int first, int end);
ing_shape ing_op_shape(ing_op *op, int input);            // the one that an input's elements spell
ing_dim ing_span(const ing_node *x, int first, int end);  // the product of those dimensions
ing_node *ing_flatten(ing_node *x);
ing_node *ing_merge_axes(ing_node *x, int first, int end);  // into one axis, even if there are none
ing_node *ing_swap_last_axes(ing_node *x);
ing_node *ing_place(ing_node *x, int axis, int rank);         // so that, broadcast to `rank`, its axes begin at `axis`
ing_node *ing_take(ing_node *x, int axis, int64_t position);  // without that axis
ing_node *ing_reverse(ing_node *x, int axis);
ing_node *ing_widen(ing_node *x);                            // to its compute type
ing_node *ing_repeat(ing_node *x, int axis, ing_dim times);  // each element, next to itself
ing_dim ing_divide_evenly(ing_dim extent, ing_dim parts, const char *what);
// Checks that x has this shape, or broadcasts to it, and returns it with that shape.
ing_node *ing_expect_shape(ing_op *op, ing_node *x, const ing_shape *shape, const char *what);
ing_node *ing_expect_broadcast(ing_op *op, ing_node *x, const ing_shape *shape, const char *what);
