// The constructors of the primitives that hold an expression: maps and attention.
#include "ir/expr_dims.h"
#include "ir/node.h"

enum { MAX_AFFINE_SIZE = 64 };

// Ties an expression to its inputs: known values are inlined, and what is still read is numbered in order of use.
typedef struct binding {
  ing_graph *graph;
  const ing_shape *space;
  int given_count;
  ing_node *const *given;
  ing_node_list inputs;
  ING_LIST(ing_expr_op) ways;  // how each input is read: ING_X_ARG or ING_X_LOAD
  int first_slot;              // the inputs before this are operands, not read by the expression
} binding;

// start + the sum over axes k of steps[k] * index k.
typedef struct affine {
  ing_dim start, steps[ING_MAX_RANK];
} affine;

static int add_input(binding *b, ing_node *input, ing_expr_op way) {
  ING_PUSH(b->graph->arena, b->ways, way);
  return ING_PUSH(b->graph->arena, b->inputs, input);
}

static int slot_of(binding *b, ing_node *input, ing_expr_op way) {
  for (int slot = b->first_slot; slot < b->inputs.count; slot++) {
    if (b->inputs.items[slot] == input && b->ways.items[slot] == way) {
      return slot;
    }
  }
  return add_input(b, input, way);
}

// Adds scale * x to `sum`, if x is affine in the position.
static bool add_affine(affine *sum, const ing_expr *x, ing_dim scale) {
  ing_dim value = ing_x_as_dim(x);
  ing_dim factor = x->op == ING_X_MUL ? ing_x_as_dim(x->args[1]) : NULL;
  ing_dim known = value ? value : factor;
  // Larger numbers are out of range anyway, and could overflow here.
  if (known && (ing_dim_lower(known) > INT32_MAX || ing_dim_upper(known) < -INT32_MAX ||
                ing_dim_divisor(scale) > INT32_MAX / 4)) {
    return false;
  }
  if (value) {
    sum->start = ing_dim_add(sum->start, ing_dim_mul(scale, value));
  } else if (x->op == ING_X_INDEX) {
    sum->steps[x->slot] = ing_dim_add(sum->steps[x->slot], scale);
  } else if (x->op == ING_X_ADD || x->op == ING_X_SUB) {
    return add_affine(sum, x->args[0], scale) &&
           add_affine(sum, x->args[1], ing_dim_muli(scale, x->op == ING_X_ADD ? 1 : -1));
  } else {
    return factor && add_affine(sum, x->args[0], ing_dim_mul(scale, factor));
  }
  return true;
}

static bool find_affine(const ing_expr *x, const ing_shape *space, affine *out) {
  out->start = ing_dim_const(x->graph, 0);
  for (int k = 0; k < space->rank; k++) out->steps[k] = out->start;
  return x->dtype == ING_I64 && x->size <= MAX_AFFINE_SIZE && add_affine(out, x, ing_dim_const(x->graph, 1));
}

// Whether a + gap <= b can be proved at every position.
static bool always_at_most(const ing_expr *a, int gap, const ing_expr *b, const ing_shape *space) {
  affine low;
  affine high;
  if (!find_affine(a, space, &low) || !find_affine(b, space, &high)) return false;
  ing_dim least = ing_dim_sub(high.start, low.start);
  for (int k = 0; k < space->rank; k++) {
    ing_dim step = ing_dim_sub(high.steps[k], low.steps[k]);
    if (ing_dim_lower(step) >= 0) continue;
    if (ing_dim_upper(step) > 0) return false;
    least = ing_dim_add(least, ing_dim_mul(step, ing_dim_addi(space->dims[k], -1)));
  }
  return ing_dim_lower(least) >= gap;
}

static bool stays_within(const ing_expr *index, const ing_expr *extent, const ing_shape *space) {
  return always_at_most(ing_x_int(index->graph, 0), 0, index, space) && always_at_most(index, 1, extent, space);
}

// Settles the tests on positions whose outcome is the same all over the space.
static const ing_expr *decide(const ing_expr *x, const ing_shape *space) {
  if (x->op == ING_X_CHECK) return stays_within(x->args[0], x->args[1], space) ? x->args[0] : x;
  if (x->op != ING_X_LT && x->op != ING_X_LE) return x;
  const int gap = x->op == ING_X_LT;
  if (always_at_most(x->args[0], gap, x->args[1], space)) return ing_x_like(x, 1);
  return always_at_most(x->args[1], 1 - gap, x->args[0], space) ? ing_x_like(x, 0) : x;
}

// A load whose indices are affine and always in range is a view, which kernels read faster. Else NULL.
static ing_node *load_as_view(const binding *b, const ing_expr *load, ing_node *source) {
  ing_dim starts[ING_MAX_RANK];
  ing_dim steps[ING_MAX_RANK * ING_MAX_RANK];
  for (int a = 0; a < load->arg_count; a++) {
    affine index;
    if (!find_affine(load->args[a], b->space, &index) ||
        !stays_within(load->args[a], ing_x_dim(source->shape.dims[a]), b->space))
      return NULL;
    starts[a] = index.start;
    for (int k = 0; k < b->space->rank; k++) {
      steps[k * load->arg_count + a] = index.steps[k];
    }
  }
  return ing_view(source, b->space, starts, steps);
}

static ing_node *given_input(const binding *b, const ing_expr *x) {
  ing_node *input = x->slot < b->given_count ? b->given[x->slot] : NULL;
  if (!input || (x->op == ING_X_LOAD && x->arg_count != input->shape.rank)) {
    ing_graph_fail(b->graph, ING_INTERNAL, NULL, "an expression does not fit its input %d", x->slot);
  }
  if (ing_compute_type(input->dtype) != x->dtype) {
    ing_graph_fail(b->graph, ING_INVALID_MODEL, "check the types of the node's inputs",
                   "an input is %s where %s is needed", ing_dtype_name(input->dtype), ing_dtype_name(x->dtype));
  }
  return input;
}

static const ing_expr *bind_part(void *state, const ing_expr *x) {
  binding *b = state;
  if (x->op == ING_X_INDEX) {
    if (x->slot >= b->space->rank) {
      ing_graph_fail(b->graph, ING_INTERNAL, NULL, "an expression uses axis %d of %d", x->slot, b->space->rank);
    }
    return ing_dim_is(b->space->dims[x->slot], 1) ? ing_x_int(b->graph, 0) : x;
  }
  if (x->op != ING_X_ARG && x->op != ING_X_LOAD) return decide(x, b->space);
  ing_node *input = given_input(b, x);
  ing_node *aligned = x->op == ING_X_ARG ? ing_broadcast(input, b->space) : load_as_view(b, x, input);
  if (!aligned) {
    return ing_x_load(b->graph, slot_of(b, input, ING_X_LOAD), x->dtype, x->arg_count, x->args);
  }
  const ing_expr *value = ing_uniform_value(aligned);
  return value ? value : ing_x_arg(b->graph, slot_of(b, aligned, ING_X_ARG), x->dtype);
}

// Inlining a value can fold away other reads, so this goes on until the inputs settle.
static const ing_expr *bind(binding *b, const ing_expr *expr) {
  for (;;) {
    for (int slot = 0; slot < b->first_slot; slot++) {
      add_input(b, b->given[slot], ING_X_RESULT);
    }
    const ing_expr *bound = ing_x_rewrite(expr, bind_part, b);
    if (bound == expr) {
      return bound;
    }
    expr = bound;
    *b = (binding){b->graph, b->space, b->inputs.count, b->inputs.items, .first_slot = b->first_slot};
  }
}

ing_node *ing_map(ing_dtype dtype, const ing_shape *shape, const ing_expr *expr, int input_count,
                  ing_node *const *inputs) {
  binding b = {expr->graph, shape, input_count, inputs, .first_slot = 0};
  expr = bind(&b, expr);
  // A value read from a tensor of the result's type needs no cast.
  const ing_expr *bare = expr->op == ING_X_CAST && expr->target == dtype ? expr->args[0] : expr;
  if ((bare->op == ING_X_ARG || bare->op == ING_X_LOAD) && b.inputs.items[bare->slot]->dtype == dtype) {
    if (bare->op == ING_X_ARG) {
      return b.inputs.items[bare->slot];
    }
    expr = bare;
  } else if (expr->dtype != ING_F32 || (dtype != ING_F16 && dtype != ING_BF16)) {
    expr = ing_x_cast(expr, dtype);
  }
  return ing_make_node(&(ing_node){.graph = b.graph,
                                   .prim = ING_MAP,
                                   .dtype = dtype,
                                   .shape = *shape,
                                   .input_count = b.inputs.count,
                                   .inputs = b.inputs.items,
                                   .expr = expr});
}

ing_node *ing_attention(const ing_expr *score, bool zero_if_masked, int input_count, ing_node *const *inputs) {
  ing_graph *graph = score->graph;
  ing_node **given = ing_arena_copy(graph->arena, inputs, input_count, sizeof(ing_node *));
  ing_shape shape = ing_broadcast_batches(3, given);
  const int rows = shape.rank;
  ing_shape keys = given[1]->shape;
  ing_shape values = given[2]->shape;
  keys.dims[rows + 1] = given[0]->shape.dims[rows + 1];
  values.dims[rows] = keys.dims[rows];
  given[1] = ing_conform(given[1], &keys, "the head sizes of queries and keys must be equal");
  given[2] = ing_conform(given[2], &values, "the numbers of keys and values must be equal");

  shape.dims[shape.rank++] = given[0]->shape.dims[rows];
  shape.dims[shape.rank++] = keys.dims[rows];
  binding b = {graph, &shape, input_count, given, .first_slot = 3};
  score = bind(&b, score);
  shape.dims[rows + 1] = values.dims[rows + 1];
  return ing_make_node(&(ing_node){.graph = graph,
                                   .prim = ING_ATTENTION,
                                   .dtype = given[0]->dtype,
                                   .shape = shape,
                                   .input_count = b.inputs.count,
                                   .inputs = b.inputs.items,
                                   .expr = score,
                                   .zero_if_masked = zero_if_masked});
}

ing_node *ing_fill(ing_dtype dtype, const ing_shape *shape, const ing_expr *expr) {
  return ing_map(dtype, shape, expr, 0, NULL);
}

ing_node *ing_number(ing_graph *graph, ing_dtype dtype, double value) {
  return ing_fill(dtype, &(ing_shape){0}, ing_x_number(graph, dtype, value));
}

ing_node *ing_cast(ing_node *x, ing_dtype dtype) {
  return x->dtype == dtype ? x : ing_map(dtype, &x->shape, ing_x_cast(ing_x_arg(x->graph, 0, x->dtype), dtype), 1, &x);
}

ing_node *ing_unary(ing_expr_op op, ing_node *x) {
  return ing_map(x->dtype, &x->shape, ing_x_unary(op, ing_x_arg(x->graph, 0, x->dtype)), 1, &x);
}

ing_node *ing_binary(ing_expr_op op, ing_node *a, ing_node *b) {
  const ing_shape shape = ing_broadcast_shapes(&a->shape, &b->shape);
  const ing_expr *expr = ing_x_binary(op, ing_x_arg(a->graph, 0, a->dtype), ing_x_arg(a->graph, 1, b->dtype));
  const bool is_test = op == ING_X_EQ || op == ING_X_LT || op == ING_X_LE;
  return ing_map(is_test ? ING_BOOL : a->dtype, &shape, expr, 2, (ing_node *[]){a, b});
}
