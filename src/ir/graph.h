// The IR: a dataflow graph of a few primitives. Each node makes one tensor, so a node is also that value.
//
// There is no control flow here. A model whose structure depends on run-time values runs as several graphs.
// Constructors infer the type and shape, return an existing node where an equal one exists, and raise on failure.
#pragma once

#include "base/table.h"
#include "ir/expr.h"

#define ING_MAX_SPATIAL (ING_MAX_RANK - 2)
#define ING_MAX_ELEMENTS 64  // of a tensor whose `elements` are tracked
#define ING_FEW_CHANNELS 4   // as many as an image has

typedef struct ing_shape {
  int rank;
  ing_dim dims[ING_MAX_RANK];
} ing_shape;

typedef enum ing_prim {
  ING_INPUT,
  ING_CONSTANT,
  ING_RESHAPE,    // the same elements in row-major order
  ING_VIEW,       // an affine choice of elements: transpose, slice, broadcast, diagonal, sliding window
  ING_MAP,        // a scalar expression; inputs read by ING_X_ARG have the node's shape
  ING_PAD,        // inputs: x and a scalar to pad with; negative amounts crop
  ING_CONCAT,     //
  ING_REDUCE,     // reduced axes stay, with extent 1
  ING_SCAN,       // inclusive running sum or product along the last axis
  ING_MATMUL,     // [batch..., m, k] x [batch..., k, n], with equal batch axes
  ING_CONV,       // x [n, c, spatial...] and w [m, c / groups, kernel...]; padding is `pad_value`
  ING_WINDOW,     // maximum or sum over sliding windows of x [n, c, spatial...]; padding is skipped
  ING_ATTENTION,  // softmax(expr(q k^T)) v, of q [batch..., m, d], k [batch..., n, d] and v [batch..., n, e]
  ING_SCATTER,    // data [r, w] with rows [u] (ING_I64; skipped if out of range) taking updates [u, w], in order
  ING_SORT,       // the ING_I64 positions of the first k elements of the last axis, stably sorted; NaN is largest
  ING_NMS,        // greedy suppression (see ing_nms)
  ING_SIZE,       // hands its scalar ING_I64 input to the host, as the value of a symbol
} ing_prim;

typedef enum ing_reducer {
  ING_REDUCE_SUM,
  ING_REDUCE_PRODUCT,
  ING_REDUCE_MAX,  // of nothing: the lowest value of the compute type, -infinity for floats
  ING_REDUCE_MIN,
  ING_REDUCE_ARGMAX,  // the first such position, counted row-major over the reduced axes, as ING_I64
  ING_REDUCE_ARGMIN,
  ING_REDUCE_REPLACE,  // scatter only: the last update wins
} ing_reducer;

// Output position o and kernel position k read input position o * stride + k * dilation - pad_before.
typedef struct ing_window {
  int rank;
  int64_t kernel[ING_MAX_SPATIAL], strides[ING_MAX_SPATIAL], dilations[ING_MAX_SPATIAL];
  ing_dim pad_before[ING_MAX_SPATIAL];  // padding after follows from the output's extent
  int32_t pad_value;  // of a convolution of bytes; always 0 unless the back end's traits allow another
} ing_window;

// Where in the model a node came from. Many nodes share one.
typedef struct ing_origin {
  const char *name;     // the ONNX node's name, or its first output's
  const char *op_type;  //
  // Where a pass has fused several of the model's nodes: all of them, in order. The name above is the last one's.
  int part_count;
  const struct ing_origin *const *parts;
} ing_origin;

static inline int ing_origin_count(const ing_origin *origin) { return origin->part_count ? origin->part_count : 1; }
static inline const ing_origin *ing_origin_part(const ing_origin *origin, int index) {
  return origin->part_count ? origin->parts[index] : origin;
}

typedef struct ing_node {
  ing_graph *graph;
  int id;  // its index in graph->nodes; producers come first
  ing_prim prim;
  ing_dtype dtype;
  ing_dtype stored;  // the type it has in memory, if it is stored: `dtype` unless the precision pass narrows it
  // ING_MATMUL, ING_CONV, ING_ATTENTION: the narrowest type that operands may be rounded to. It is that of the first
  // operand unless the precision pass narrows it.
  ing_dtype multiply_type;
  ing_shape shape;
  int input_count;
  struct ing_node **inputs;
  const ing_origin *origin;
  const char *name;  // of the ONNX tensor that it stands for, or NULL

  // For a small tensor that depends on shapes and constants alone: its elements, row-major, as expressions of
  // constants and dimensions. This is how shape arithmetic vanishes at build time. Else NULL.
  const ing_expr *const *elements;
  // If it depends on constants alone and is cheap enough to evaluate, the number of their elements; else -1.
  int64_t constant_sources;
  int64_t serial;      // higher than those of its inputs. Unlike the id, it never changes
  const void *folded;  // what ing_node_data has given

  // ING_MAP. Also ING_ATTENTION, where ING_X_RESULT is the score, positions are [batch..., m, n], and inputs from
  // the fourth on may be read.
  const ing_expr *expr;
  ing_reducer reducer;  // ING_REDUCE, ING_SCAN, ING_WINDOW, ING_SCATTER
  union {
    int input_index;  // ING_INPUT
    struct {  // ING_CONSTANT. Read it with ing_node_data: the elements may still be in a file, or not worked out yet
      const void *data;
      struct ing_node *recipe;  // instead of `data`: a node outside the graph that has the same elements
    };
    struct {  // ING_VIEW: source index a = starts[a] + the sum over axes k of steps[k * source rank + a] * i[k]
      const ing_dim *starts, *steps;
    } view;
    // ING_MAP of one input: NULL, or a faster way than the evaluator's to its elements, from that input's dense ones.
    void (*shortcut)(const struct ing_node *map, const void *input, void *out);
    const ing_dim *pad_before;  // ING_PAD
    int axis;                   // ING_CONCAT
    uint32_t axes;              // ING_REDUCE: a bit for each reduced axis
    struct {                    // ING_CONV, ING_WINDOW
      const ing_window *window;
      int64_t groups;
    };
    int64_t weight_block;  // ING_MATMUL: 0, but see ing_packed_matmul
    bool zero_if_masked;   // ING_ATTENTION: a row whose scores are all -infinity gives 0, not NaN
    bool descending;       // ING_SORT
    int symbol;            // ING_SIZE
  };
} ing_node;

// A condition on symbols that could not be decided at build time. It is tested as soon as they are known.
typedef struct ing_guard {
  ing_dim holds;     // nonzero if all is well
  ing_dim a, b;      // the two numbers to report
  const char *what;  // "the inner dimensions must be equal"
  const ing_origin *origin;
  bool is_assumption;  // if it fails, the inputs may be valid, but need a graph that was made without may_assume
} ing_guard;

// Something that a kernel can report. Kernels know it by its index.
typedef struct ing_fault {
  const ing_origin *origin;
  const char *what, *remedy;
} ing_fault;

typedef ING_LIST(ing_node *) ing_node_list;

struct ing_graph {
  ing_arena *arena;
  ing_node_list nodes, inputs, outputs;
  ING_LIST(ing_symbol) symbols;
  ING_LIST(ing_guard) guards;
  ING_LIST(ing_fault) faults;
  const ing_origin *origin;  // given to new nodes, guards and faults
  const int64_t *tuned_for;  // or NULL: values of the symbols that stand in for their typical ones
  ing_table interned_dims, interned_exprs, interned_nodes, identities;
  struct ing_sparse_copy *source;  // or NULL: constants that lie in it may be absent
  int64_t next_serial;
  int tidy_nodes, tidy_outputs;  // their numbers after the last rewrite, when every node was live and in order
  int expr_count;
  // Lets two unrelated symbolic extents that are broadcast together be taken as equal. They nearly always are, and
  // allowing for either to be 1 makes every later size a nest of choices in which no pattern can be seen.
  bool may_assume;
  bool has_aliases;  // some symbol's `value` is not the symbol itself
};

ing_graph *ing_graph_create(ing_arena *arena);

// Raises an error that begins with the current origin: "node 'name' (Op): ".
_Noreturn void ing_graph_fail(ing_graph *graph, ing_code code, const char *remedy, const char *format, ...)
    ING_PRINTF(4, 5);
// Each raises ING_INVALID_MODEL if the condition is known to be false, and adds a guard if it is not known.
ing_dim ing_require_equal(ing_dim a, ing_dim b, const char *what);  // returns the simpler of the two
void ing_require_at_most(ing_dim a, ing_dim b, const char *what);
int ing_add_fault(ing_graph *graph, const char *what, const char *remedy);

ing_dim ing_shape_count(ing_graph *graph, const ing_shape *shape);
bool ing_shape_equal(const ing_shape *a, const ing_shape *b);
bool ing_shape_is_const(const ing_shape *shape);
ing_shape ing_broadcast_shapes(const ing_shape *a, const ing_shape *b);
void ing_shape_print(ing_text *text, const ing_shape *shape);

// The primitives.
ing_node *ing_input(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, const char *name);
ing_node *ing_constant(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, const void *data);  // not copied
// A constant with the elements of `recipe`, which depends on constants alone. They are worked out only if they are
// read.
ing_node *ing_deferred_constant(ing_node *recipe, const ing_shape *shape);
ing_node *ing_reshape(ing_node *x, const ing_shape *shape);
ing_node *ing_view(ing_node *x, const ing_shape *shape, const ing_dim *starts, const ing_dim *steps);
// Inputs that `expr` reads by ING_X_ARG are broadcast to `shape`. The result is `expr` cast to `dtype`.
// The node's own `expr` includes that cast, so it can stand in for the node; only a rounding to ING_F16 or ING_BF16
// that `expr` does not ask for is left to the store. Inputs are renumbered, and each is read in one way, ARG or LOAD.
ing_node *ing_map(ing_dtype dtype, const ing_shape *shape, const ing_expr *expr, int input_count,
                  ing_node *const *inputs);
ing_node *ing_pad(ing_node *x, ing_node *value, const ing_dim *before, const ing_dim *after);
ing_node *ing_concat(int axis, int input_count, ing_node *const *inputs);
ing_node *ing_reduce(ing_reducer reducer, ing_node *x, uint32_t axes);
ing_node *ing_scan(ing_reducer reducer, ing_node *x);
// Batch axes are broadcast. Products of integers narrower than 32 bits are ING_I32, here and in ing_conv.
ing_node *ing_matmul(ing_node *a, ing_node *b);
// For back ends alone, so the evaluator does not know it. The second operand is (codes - zeros) * scales, of ING_U4 or
// ING_U8 codes [k, n], and ING_F32 scales and zeros [ceil(k / block), n].
ing_node *ing_packed_matmul(ing_node *a, ing_node *codes, ing_node *scales, ing_node *zeros, int64_t block);
ing_node *ing_conv(ing_node *x, ing_node *w, const ing_window *window, int64_t groups, const ing_dim *out_spatial);
ing_node *ing_pool(ing_reducer reducer, ing_node *x, const ing_window *window, const ing_dim *out_spatial);
ing_node *ing_attention(const ing_expr *score, bool zero_if_masked, int input_count, ing_node *const *inputs);
ing_node *ing_scatter(ing_reducer reducer, ing_node *data, ing_node *rows, ing_node *updates);
ing_node *ing_sort(ing_node *x, ing_dim k, bool descending);
// boxes [g, n, 4] are ING_F32 (low y, low x, high y, high x), best first; eligible [g, n] is ING_BOOL; `overlap` is
// an ING_F32 scalar and `limit` an ING_I64 one. The result, ING_BOOL [g, n], marks in each group the first `limit`
// eligible boxes whose intersection over union with every earlier marked box is at most `overlap`.
ing_node *ing_nms(ing_node *boxes, ing_node *eligible, ing_node *overlap, ing_node *limit);
// The value of a one-element integer tensor as a dimension. Unless its elements are known, the host waits for it
// during the run, and a value outside min..max fails the run.
ing_dim ing_size(ing_node *x, int64_t min, int64_t max, int64_t typical);

// The same primitive, with its name and origin, on other inputs of the same shapes.
ing_node *ing_with_inputs(const ing_node *node, ing_node *const *inputs);

// Views and maps that are wanted everywhere.
ing_node *ing_transpose(ing_node *x, const int *perm);  // result axis k is axis perm[k] of x
ing_node *ing_move_axis(ing_node *x, int from, int to);
ing_node *ing_slice(ing_node *x, int axis, ing_dim start, ing_dim count, int64_t step);
ing_node *ing_broadcast(ing_node *x, const ing_shape *shape);  // also right for an extent that is 1 only at run time
ing_node *ing_abbreviate(ing_node *x);  // its extents, and a view's starts, as by ing_dim_abbreviate
ing_node *ing_squeeze(ing_node *x, uint32_t axes);
ing_node *ing_unsqueeze(ing_node *x, uint32_t result_axes);
ing_node *ing_fill(ing_dtype dtype, const ing_shape *shape, const ing_expr *expr);  // a map of no inputs
ing_node *ing_number(ing_graph *graph, ing_dtype dtype, double value);              // rank 0
ing_node *ing_from_dims(ing_graph *graph, int count, const ing_dim *dims);          // ING_I64 [count]
ing_node *ing_cast(ing_node *x, ing_dtype dtype);
ing_node *ing_unary(ing_expr_op op, ing_node *x);
ing_node *ing_binary(ing_expr_op op, ing_node *a, ing_node *b);  // broadcasts; tests give ING_BOOL

// The one value of all its elements, as an expression of constants and dimensions; or NULL.
const ing_expr *ing_uniform_value(const ing_node *x);
bool ing_may_pool_nothing(const ing_node *pool);  // whether one of its windows may hold padding alone
static inline bool ing_is_alias(const ing_node *node) { return node->prim == ING_VIEW || node->prim == ING_RESHAPE; }
bool ing_only_reshapes(const ing_node *node);  // a reshape, or a view that only adds and drops unit axes

// Rebuilds the graph in order, as every pass does. `rewrite` sees each live node with its inputs already rewritten,
// along with the node as it was, and returns it or its replacement. Dead nodes are dropped, and ids renumbered,
// at the end: until then the old nodes keep their ids, and new ones get higher ids. A null `rewrite` changes nothing.
void ing_graph_rewrite(ing_graph *graph, ing_node *(*rewrite)(void *state, ing_node *node, const ing_node *old),
                       void *state);
bool *ing_find_live(ing_arena *arena, const ing_graph *graph);  // by id: what outputs and sizes need, and inputs
int *ing_count_uses(const ing_graph *graph);                    // by id; being an output counts as a use

const char *ing_reducer_name(ing_reducer reducer);
void ing_graph_print(ing_text *text, const ing_graph *graph);
void ing_graph_verify(ing_graph *graph);  // raises ING_INTERNAL at the first ill-formed node
