// A graph's errors, guards and faults, and the arithmetic of shapes.
#include "ir/graph.h"

#include "ir/node.h"

ing_graph *ing_graph_create(ing_arena *arena) {
  ing_graph *graph = ING_NEW(arena, ing_graph, 1);
  graph->arena = arena;
  graph->interned_dims.arena = arena;
  graph->interned_exprs.arena = arena;
  graph->interned_nodes.arena = arena;
  graph->identities.arena = arena;
  return graph;
}

ing_status ing_with_origin(ing_status status, const ing_origin *origin) {
  return origin ? ing_with_context(status, "node '%s' (%s)", origin->name, origin->op_type) : status;
}

void ing_graph_fail(ing_graph *graph, ing_code code, const char *remedy, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_with_origin(ing_verror(code, format, args), graph->origin);
  va_end(args);
  ing_raise(graph->arena, remedy ? ing_with_remedy(status, "%s", remedy) : status);
}

static void require(ing_dim holds, ing_dim a, ing_dim b, const char *what) {
  ing_graph *graph = ing_dim_graph(holds);
  if (ing_dim_is(ing_dim_resolve(holds), 0)) {
    ing_text text = {.arena = graph->arena};
    ing_dim_print(&text, ing_dim_resolve(a));
    ing_text_add(&text, " and ");
    ing_dim_print(&text, ing_dim_resolve(b));
    ing_graph_fail(graph, ING_INVALID_MODEL, "check the shapes of the node's inputs, and those given for the model's",
                   "%s, but they are %s", what, ing_text_string(&text));
  }
  if (ing_dim_lower(ing_dim_resolve(holds)) > 0) {
    return;
  }
  // No key of a node is this short.
  void **seen = ing_table_slot(&graph->interned_nodes, &holds, sizeof(ing_dim));
  if (!*seen) {
    *seen = graph;
    const char *copy = ing_arena_format(graph->arena, "%s", what);
    ING_PUSH(graph->arena, graph->guards, (ing_guard){holds, a, b, copy, graph->origin});
  }
}

static bool is_given_symbol(ing_dim dim) {
  const int index = ing_dim_symbol_index(dim);
  return index >= 0 && ing_dim_graph(dim)->symbols.items[index].kind == ING_SYMBOL_GIVEN;
}

// If "difference = 0" gives a given symbol in terms of earlier ones, they stand for it from now on.
static void note_alias(ing_dim difference) {
  ing_graph *graph = ing_dim_graph(difference);
  const int last = ing_dim_last_symbol(difference);
  if (last < 0 || !is_given_symbol(graph->symbols.items[last].value)) {
    return;
  }
  ing_symbol *symbol = &graph->symbols.items[last];
  const ing_dim solutions[] = {ing_dim_sub(symbol->value, difference), ing_dim_add(symbol->value, difference)};
  for (int i = 0; i < ING_COUNT_OF(solutions); i++) {
    if (ing_dim_last_symbol(solutions[i]) < last) {
      symbol->value = solutions[i];
      graph->has_aliases = true;
    }
  }
}

ing_dim ing_require_equal(ing_dim a, ing_dim b, const char *what) {
  if (a == b) {
    return a;
  }
  a = ing_dim_resolve(a);
  b = ing_dim_resolve(b);
  require(ing_dim_equal(a, b), a, b, what);
  const int last_a = ing_dim_last_symbol(a);
  const int last_b = ing_dim_last_symbol(b);
  const bool a_is_simpler = last_a < last_b || (last_a == last_b && ing_dim_symbol_index(b) < 0);
  note_alias(ing_dim_sub(a, b));
  return a_is_simpler ? a : b;
}

void ing_require_at_most(ing_dim a, ing_dim b, const char *what) {
  require(ing_dim_equal(ing_dim_less(b, a), ing_dim_const(ing_dim_graph(a), 0)), a, b, what);
}

void ing_require_rank(ing_graph *graph, int rank) {
  if (rank > ING_MAX_RANK) {
    ing_graph_fail(graph, ING_LIMIT, "merge neighbouring axes with Reshape",
                   "a tensor would have %d axes; the limit is %d", rank, ING_MAX_RANK);
  }
}

int ing_add_fault(ing_graph *graph, const char *what, const char *remedy) {
  return ING_PUSH(graph->arena, graph->faults, (ing_fault){graph->origin, what, remedy});
}

ing_dim ing_shape_count(ing_graph *graph, const ing_shape *shape) {
  return ing_dim_product(graph, shape->rank, shape->dims);
}

bool ing_shape_equal(const ing_shape *a, const ing_shape *b) {
  bool equal = a->rank == b->rank;
  for (int i = 0; equal && i < a->rank; i++) {
    equal = a->dims[i] == b->dims[i];
  }
  return equal;
}

bool ing_shape_is_const(const ing_shape *shape) {
  for (int i = 0; i < shape->rank; i++) {
    if (!ing_dim_is_const(shape->dims[i])) {
      return false;
    }
  }
  return true;
}

// Whether `a` can be 1 while `b` is not. In min(s, 512) against s, for one, it cannot.
static bool may_stretch(ing_dim a, ing_dim b) {
  ing_graph *graph = ing_dim_graph(a);
  ing_dim two = ing_dim_const(graph, 2);
  return !ing_dim_is(ing_dim_equal(a, ing_dim_const(graph, 1)), 0) && ing_dim_min(a, two) != ing_dim_min(b, two);
}

// Takes two symbolic extents to be equal, if that can be tested before a run starts. Returns the simpler, or NULL.
static ing_dim assume_equal(ing_dim a, ing_dim b) {
  ing_graph *graph = ing_dim_graph(a);
  if (!graph->may_assume || ing_dim_is_const(a) || ing_dim_is_const(b) || ing_dim_is(ing_dim_equal(a, b), 0)) {
    return NULL;
  }
  for (int i = 0; i <= ing_dim_last_symbol(a) || i <= ing_dim_last_symbol(b); i++) {
    if (graph->symbols.items[i].kind == ING_SYMBOL_READ) {
      return NULL;
    }
  }
  const int first_guard = graph->guards.count;
  ing_dim simpler = ing_require_equal(a, b, "extents that are broadcast together were assumed to be equal");
  for (int i = first_guard; i < graph->guards.count; i++) {
    graph->guards.items[i].is_assumption = true;
  }
  return simpler;
}

ing_dim ing_broadcast_step(ing_dim from, ing_dim to) {
  static const char what[] = "extents that are broadcast together must be equal, or one must be 1";
  ing_graph *graph = ing_dim_graph(from);
  ing_dim one = ing_dim_const(graph, 1);
  from = ing_dim_resolve(from);
  to = ing_dim_resolve(to);
  if (from == to || from == one) {
    return ing_dim_const(graph, from != one);
  }
  if (to == one || !may_stretch(from, to)) {
    ing_require_equal(from, to, what);
    return one;
  }
  if (assume_equal(from, to)) {
    return one;
  }
  require(ing_dim_add(ing_dim_equal(from, to), ing_dim_equal(from, one)), from, to, what);
  return ing_dim_less(one, from);
}

static ing_dim broadcast_extents(ing_dim a, ing_dim b) {
  ing_dim one = ing_dim_const(ing_dim_graph(a), 1);
  if (a == b || a == one || b == one) {
    return a == one ? b : a;
  }
  a = ing_dim_resolve(a);
  b = ing_dim_resolve(b);
  const bool a_stretches = may_stretch(a, b);
  const bool b_stretches = may_stretch(b, a);
  ing_dim result = a_stretches || b_stretches ? assume_equal(a, b) : NULL;
  if (result) {
    return result;
  }
  if (a_stretches && b_stretches) {
    result =
        ing_dim_lower(a) > 0 && ing_dim_lower(b) > 0 ? ing_dim_max(a, b) : ing_dim_select(ing_dim_equal(a, one), b, a);
  } else if (a_stretches || b_stretches) {
    result = a_stretches ? b : a;
  } else {
    return ing_require_equal(a, b, "extents that are broadcast together must be equal, or one must be 1");
  }
  ing_broadcast_step(a, result);
  ing_broadcast_step(b, result);
  return result;
}

ing_shape ing_broadcast_shapes(const ing_shape *a, const ing_shape *b) {
  ing_shape result = a->rank >= b->rank ? *a : *b;
  for (int back = 1; back <= a->rank && back <= b->rank; back++) {
    result.dims[result.rank - back] = broadcast_extents(a->dims[a->rank - back], b->dims[b->rank - back]);
  }
  return result;
}

void ing_shape_print(ing_text *text, const ing_shape *shape) {
  ing_text_add(text, "[");
  for (int i = 0; i < shape->rank; i++) {
    ing_text_add(text, "%s", i > 0 ? ", " : "");
    ing_dim_print(text, shape->dims[i]);
  }
  ing_text_add(text, "]");
}
