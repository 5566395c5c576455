// The constructors of expressions: type checks, folding, identities that hold exactly, and interning.
#include "ir/expr.h"

#include <math.h>
#include <stddef.h>

#include "ir/apply.h"
#include "ir/expr_dims.h"
#include "ir/graph.h"

_Static_assert(ING_X_COUNT <= 64, "ing_expr.ops has a bit for each operation");

enum { MAX_SIZE = 1 << 28 };

typedef enum domain { DOMAIN_ANY, DOMAIN_FLOAT, DOMAIN_INT, DOMAIN_TEST } domain;

#define DESCRIBE(upper, lower, operands, domain) [ING_X_##upper] = {#lower, operands, DOMAIN_##domain},
static const struct {
  const char *name;
  int operands;  // 0 for all but the entries of ING_SCALAR_OPS
  domain domain;
} operations[ING_X_COUNT] = {[ING_X_CONST] = {.name = "const"},
                             [ING_X_DIM] = {.name = "dim"},
                             [ING_X_INDEX] = {.name = "index"},
                             [ING_X_ARG] = {.name = "arg"},
                             [ING_X_LOAD] = {.name = "load"},
                             [ING_X_RESULT] = {.name = "result"},
                             [ING_X_CAST] = {.name = "cast"},
                             [ING_X_BITCAST] = {.name = "bitcast"},
                             [ING_X_SELECT] = {.name = "select"},
                             [ING_X_CHECK] = {.name = "check"},
                             ING_SCALAR_OPS(DESCRIBE)};

const char *ing_expr_op_name(ing_expr_op op) { return operations[op].name; }

static const ing_expr *intern(ing_expr x) {
  struct {
    int64_t constant;
    ing_dim dim;
    int op, dtype, source, target, slot;
    int args[ING_MAX_RANK];
  } key = {x.constant.i, x.dim, x.op, x.dtype, x.source, x.target, x.slot, {0}};
  x.ops = 1ULL << x.op;
  x.size = 1;
  for (int i = 0; i < x.arg_count; i++) {
    key.args[i] = x.args[i]->id;
    x.ops |= x.args[i]->ops;
    x.size = x.size + x.args[i]->size < MAX_SIZE ? x.size + x.args[i]->size : MAX_SIZE;
  }
  ing_graph *graph = x.graph;
  void **slot = ing_table_slot(&graph->interned_exprs, &key, (char *)&key.args[x.arg_count] - (char *)&key);
  if (!*slot) {
    x.id = graph->expr_count++;
    x.args = x.arg_count ? ing_arena_copy(graph->arena, x.args, x.arg_count, sizeof(const ing_expr *)) : NULL;
    *slot = ing_arena_copy(graph->arena, &x, 1, sizeof(x));
  }
  return *slot;
}

// Interns an operation that ing_apply knows, unless its value is a constant or a dimension.
static const ing_expr *fold(ing_expr x) {
  const ing_scalar *constants[3] = {0};
  bool all_constant = true;
  bool all_uniform = true;
  for (int i = 0; i < x.arg_count; i++) {
    constants[i] = &x.args[i]->constant;
    all_constant &= x.args[i]->op == ING_X_CONST;
    all_uniform &= ing_x_is_uniform(x.args[i]);
  }
  if (all_constant) {
    ing_scalar value;
    ing_apply(&x, constants, &value, 1);
    return ing_x_const(x.graph, x.dtype, value);
  }
  ing_dim dim = all_uniform ? ing_x_fold_dims(&x) : NULL;
  return dim ? ing_x_cast(ing_x_dim(dim), x.dtype) : intern(x);
}

static void require_type(const ing_expr *x, ing_dtype dtype, ing_expr_op op) {
  if (x->dtype != dtype) {
    ing_graph_fail(x->graph, ING_INVALID_MODEL, "check the types of the node's inputs",
                   "an operand of '%s' is %s where %s is needed", ing_expr_op_name(op), ing_dtype_name(x->dtype),
                   ing_dtype_name(dtype));
  }
}

static void require_domain(ing_expr_op op, int operands, const ing_expr *x) {
  if (operations[op].operands != operands) {
    ing_graph_fail(x->graph, ING_INTERNAL, NULL, "'%s' was given %d operands", ing_expr_op_name(op), operands);
  }
  if (operations[op].domain == (ing_dtype_is_float(x->dtype) ? DOMAIN_INT : DOMAIN_FLOAT)) {
    ing_graph_fail(x->graph, ING_INVALID_MODEL, "check the types of the node's inputs", "'%s' is not defined for %s",
                   ing_expr_op_name(op), ing_dtype_name(x->dtype));
  }
}

bool ing_x_is_uniform(const ing_expr *x) {
  return !(ing_x_has(x, ING_X_INDEX) || ing_x_has(x, ING_X_ARG) || ing_x_has(x, ING_X_LOAD) ||
           ing_x_has(x, ING_X_RESULT) || ing_x_has(x, ING_X_CHECK));
}

bool ing_x_is(const ing_expr *x, double value) {
  if (x->op != ING_X_CONST) {
    return false;
  }
  if (ing_dtype_is_float(x->dtype)) {
    return x->constant.f == value;
  }
  return (x->dtype == ING_U64 ? (double)(uint64_t)x->constant.i : (double)x->constant.i) == value;
}

const ing_expr *ing_x_const(ing_graph *graph, ing_dtype dtype, ing_scalar value) {
  dtype = ing_compute_type(dtype);
  if (dtype == ING_F32) {
    value.f = (float)value.f;
  } else if (dtype == ING_I32) {
    value.i = (int32_t)value.i;
  }
  return intern((ing_expr){.graph = graph, .op = ING_X_CONST, .dtype = dtype, .constant = value});
}

const ing_expr *ing_x_number(ing_graph *graph, ing_dtype dtype, double value) {
  return ing_x_cast(ing_x_const(graph, ING_F64, (ing_scalar){.f = value}), ing_compute_type(dtype));
}

const ing_expr *ing_x_int(ing_graph *graph, int64_t value) {
  return ing_x_const(graph, ING_I64, (ing_scalar){.i = value});
}

const ing_expr *ing_x_like(const ing_expr *like, double value) { return ing_x_number(like->graph, like->dtype, value); }

const ing_expr *ing_x_dim(ing_dim dim) {
  ing_graph *graph = ing_dim_graph(dim);
  if (ing_dim_lower(dim) == ing_dim_upper(dim)) {
    return ing_x_int(graph, ing_dim_lower(dim));
  }
  return intern((ing_expr){.graph = graph, .op = ING_X_DIM, .dtype = ING_I64, .dim = dim});
}

const ing_expr *ing_x_index(ing_graph *graph, int axis) {
  return intern((ing_expr){.graph = graph, .op = ING_X_INDEX, .dtype = ING_I64, .slot = axis});
}

const ing_expr *ing_x_arg(ing_graph *graph, int slot, ing_dtype dtype) {
  return intern((ing_expr){.graph = graph, .op = ING_X_ARG, .dtype = ing_compute_type(dtype), .slot = slot});
}

const ing_expr *ing_x_result(ing_graph *graph, int slot, ing_dtype dtype) {
  return intern((ing_expr){.graph = graph, .op = ING_X_RESULT, .dtype = ing_compute_type(dtype), .slot = slot});
}

const ing_expr *ing_x_load(ing_graph *graph, int slot, ing_dtype dtype, int rank, const ing_expr *const *indices) {
  for (int i = 0; i < rank; i++) {
    require_type(indices[i], ING_I64, ING_X_LOAD);
  }
  return intern((ing_expr){.graph = graph,
                           .op = ING_X_LOAD,
                           .dtype = ing_compute_type(dtype),
                           .slot = slot,
                           .arg_count = rank,
                           .args = indices});
}

// Whether it is always 0 or 1. The search is shallow, so that it costs little.
static bool is_truth(const ing_expr *x, int depth) {
  if (x->dtype != ING_I32 || depth == 0) {
    return false;
  }
  switch (x->op) {
    case ING_X_CONST: return x->constant.i == 0 || x->constant.i == 1;
    case ING_X_CAST: return x->target == ING_BOOL;
    case ING_X_AND: return is_truth(x->args[0], depth - 1) || is_truth(x->args[1], depth - 1);
    case ING_X_OR:
    case ING_X_XOR: return is_truth(x->args[0], depth - 1) && is_truth(x->args[1], depth - 1);
    default: return operations[x->op].domain == DOMAIN_TEST;
  }
}

const ing_expr *ing_x_cast(const ing_expr *x, ing_dtype target) {
  if (x->dtype == target || (x->op == ING_X_CAST && x->target == target) || (target == ING_BOOL && is_truth(x, 4))) {
    return x;
  }
  if (target == ING_STRING) {
    return ing_x_cast(x, ING_I64);
  }
  // These widenings lose nothing, so what follows may as well start from the narrower value.
  if (x->op == ING_X_CAST && ((x->target == ING_I64 && x->args[0]->dtype == ING_I32) ||
                              (x->target == ING_F64 && x->args[0]->dtype == ING_F32))) {
    return ing_x_cast(x->args[0], target);
  }
  return fold((ing_expr){.graph = x->graph,
                         .op = ING_X_CAST,
                         .dtype = ing_compute_type(target),
                         .target = target,
                         .arg_count = 1,
                         .args = &x});
}

const ing_expr *ing_x_bitcast(const ing_expr *x, ing_dtype source, ing_dtype target) {
  require_type(x, ing_compute_type(source), ING_X_BITCAST);
  if (ing_dtype_size(source) != ing_dtype_size(target)) {
    ing_graph_fail(x->graph, ING_INVALID_MODEL, "choose a type of the same width",
                   "the bits of %s cannot be read as %s", ing_dtype_name(source), ing_dtype_name(target));
  }
  return fold((ing_expr){.graph = x->graph,
                         .op = ING_X_BITCAST,
                         .dtype = ing_compute_type(target),
                         .source = source,
                         .target = target,
                         .arg_count = 1,
                         .args = &x});
}

const ing_expr *ing_x_select(const ing_expr *condition, const ing_expr *yes, const ing_expr *no) {
  require_type(no, yes->dtype, ING_X_SELECT);
  if (condition->dtype != ING_I32) {
    condition = ing_x_cast(condition, ING_BOOL);
  }
  if (condition->op == ING_X_CONST || yes == no) {
    return ing_x_is(condition, 0) ? no : yes;
  }
  const ing_expr *args[] = {condition, yes, no};
  return fold((ing_expr){.graph = yes->graph, .op = ING_X_SELECT, .dtype = yes->dtype, .arg_count = 3, .args = args});
}

const ing_expr *ing_x_check(const ing_expr *index, const ing_expr *bound, int fault) {
  require_type(index, ING_I64, ING_X_CHECK);
  require_type(bound, ING_I64, ING_X_CHECK);
  ing_dim value = ing_x_as_dim(index);
  ing_dim limit = ing_x_as_dim(bound);
  if (value && limit && ing_dim_lower(value) >= 0 && ing_x_is(ing_x_lt(index, bound), 1)) {
    return index;
  }
  const ing_expr *args[] = {index, bound};
  return intern((ing_expr){
      .graph = index->graph, .op = ING_X_CHECK, .dtype = ING_I64, .slot = fault, .arg_count = 2, .args = args});
}

const ing_expr *ing_x_unary(ing_expr_op op, const ing_expr *x) {
  require_domain(op, 1, x);
  if (op == ING_X_NEG && x->op == ING_X_NEG) {
    return x->args[0];
  }
  return fold((ing_expr){.graph = x->graph, .op = op, .dtype = x->dtype, .arg_count = 1, .args = &x});
}

static bool commutes(ing_expr_op op) {
  return op == ING_X_ADD || op == ING_X_MUL || op == ING_X_MIN || op == ING_X_MAX || op == ING_X_AND ||
         op == ING_X_OR || op == ING_X_XOR || op == ING_X_EQ;
}

// An operand that leaves the other as it is. Adding a floating-point 0 does not: it turns -0 into 0.
static bool is_neutral(ing_expr_op op, const ing_expr *b) {
  switch (op) {
    case ING_X_MUL:
    case ING_X_DIV:
    case ING_X_POW: return ing_x_is(b, 1);
    case ING_X_ADD: return ing_x_is(b, 0) && !ing_dtype_is_float(b->dtype);
    case ING_X_SUB:
    case ING_X_OR:
    case ING_X_XOR:
    case ING_X_SHL:
    case ING_X_SHR: return b->op == ING_X_CONST && b->constant.i == 0;
    case ING_X_MIN: return b->op == ING_X_CONST && b->constant.i == ing_highest_value(b->dtype).i;
    case ING_X_MAX: return b->op == ING_X_CONST && b->constant.i == ing_lowest_value(b->dtype).i;
    default: return false;
  }
}

// NULL if no identity applies. An operand that can raise a fault is never dropped.
static const ing_expr *simplify_integers(ing_expr_op op, const ing_expr *a, const ing_expr *b) {
  const bool can_drop = !ing_x_has(a, ING_X_CHECK);
  if (can_drop && (((op == ING_X_MUL || op == ING_X_AND) && ing_x_is(b, 0)) || (op == ING_X_REM && ing_x_is(b, 1)) ||
                   (op == ING_X_SUB && a == b))) {
    return ing_x_like(a, 0);
  }
  if (op == ING_X_AND && ing_x_is(b, 1) && is_truth(a, 4)) {
    return a;
  }
  if ((op == ING_X_ADD || op == ING_X_MUL) && a->op == op && ing_x_is_uniform(b) && !ing_x_is_uniform(a) &&
      ing_x_is_uniform(a->args[1])) {
    return ing_x_binary(op, a->args[0], ing_x_binary(op, a->args[1], b));
  }
  if (op == ING_X_LT && a->op == ING_X_INDEX && ing_x_is(b, 0)) {
    return ing_x_number(a->graph, ING_I32, 0);
  }
  return NULL;
}

const ing_expr *ing_x_binary(ing_expr_op op, const ing_expr *a, const ing_expr *b) {
  require_domain(op, 2, a);
  require_type(b, a->dtype, op);
  const bool a_is_simpler =
      (a->op == ING_X_CONST && b->op != ING_X_CONST) || (ing_x_is_uniform(a) && !ing_x_is_uniform(b));
  if (commutes(op) && a_is_simpler) {
    return ing_x_binary(op, b, a);
  }
  if (is_neutral(op, b) || (a == b && (op == ING_X_MIN || op == ING_X_MAX || op == ING_X_AND || op == ING_X_OR))) {
    return a;
  }
  const ing_expr *simpler = ing_dtype_is_float(a->dtype) ? NULL : simplify_integers(op, a, b);
  if (simpler) {
    return simpler;
  }
  const ing_expr *args[] = {a, b};
  const ing_dtype dtype = operations[op].domain == DOMAIN_TEST ? ING_I32 : a->dtype;
  return fold((ing_expr){.graph = a->graph, .op = op, .dtype = dtype, .arg_count = 2, .args = args});
}

// A square root differs from the power at -infinity, where it is NaN, and at -0, whose sign it keeps.
static const ing_expr *power_of_a_half(const ing_expr *x) {
  const ing_expr *is_lowest = ing_x_binary(ING_X_EQ, x, ing_x_like(x, -INFINITY));
  return ing_x_unary(ING_X_SQRT, ing_x_select(is_lowest, ing_x_like(x, INFINITY), ing_x_add(x, ing_x_like(x, 0))));
}

const ing_expr *ing_x_power(const ing_expr *x, const ing_expr *exponent) {
  const double n = exponent->op == ING_X_CONST && ing_dtype_is_float(x->dtype) ? exponent->constant.f : NAN;
  if (n == 2 || n == 3) {
    return n == 2 ? ing_x_mul(x, x) : ing_x_mul(ing_x_mul(x, x), x);
  }
  if (n == -1 || n == -0.5) {
    return ing_x_div(ing_x_like(x, 1), n == -1 ? x : power_of_a_half(x));
  }
  return n == 0.5 ? power_of_a_half(x) : ing_x_binary(ING_X_POW, x, exponent);
}

const ing_expr *ing_x_with_args(const ing_expr *x, const ing_expr *const *args) {
  bool same = true;
  for (int i = 0; i < x->arg_count; i++) {
    same &= args[i] == x->args[i];
  }
  if (same) {
    return x;
  }
  switch (x->op) {
    case ING_X_LOAD: return ing_x_load(x->graph, x->slot, x->dtype, x->arg_count, args);
    case ING_X_CAST: return ing_x_cast(args[0], x->target);
    case ING_X_BITCAST: return ing_x_bitcast(args[0], x->source, x->target);
    case ING_X_SELECT: return ing_x_select(args[0], args[1], args[2]);
    case ING_X_CHECK: return ing_x_check(args[0], args[1], x->slot);
    default: return x->arg_count == 1 ? ing_x_unary(x->op, args[0]) : ing_x_binary(x->op, args[0], args[1]);
  }
}
