// Drives the evaluator: over the constants that a node depends on, or over a whole graph.
#include "ir/eval.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/parallel.h"
#include "base/sparse_copy.h"
#include "ir/node.h"
#include "ir/tensor.h"

// A folded node up to this size is remembered, so that no chain of them is evaluated again and again.
enum { REMEMBERED_BYTES = 1 << 16 };

static ing_tensor describe(ing_arena *arena, const ing_node *node, const int64_t *symbols, const void *data) {
  int64_t shape[ING_MAX_RANK];
  double count = 1;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    shape[axis] = ing_dim_eval(node->shape.dims[axis], symbols);
    count *= (double)shape[axis];
  }
  if (count > 0x1p59) {
    ing_raise(arena, ing_with_origin(ing_error(ING_LIMIT, "the size of a tensor overflows 64 bits"), node->origin));
  }
  return ing_dense_tensor(node->dtype, node->shape.rank, shape, data);
}

static size_t size_of(const ing_tensor *tensor) { return (size_t)tensor->count * ing_dtype_size(tensor->dtype); }

static void *allocate(ing_arena *arena, const ing_tensor *tensor) {
  void *data = ing_arena_alloc_data(arena, tensor->count > 0 ? tensor->count : 1, ing_dtype_size(tensor->dtype));
  return memset(data, 0, size_of(tensor));
}

static const void *copy_into(void *out, const ing_tensor *tensor) {
  const ing_tensor copy = ing_dense_tensor(tensor->dtype, tensor->rank, tensor->shape, out);
  ing_tensor_copy(&copy, tensor);
  return out;
}

static const void *dense_copy(ing_arena *arena, const ing_tensor *tensor) {
  return copy_into(allocate(arena, tensor), tensor);
}

static const void *dense_data(ing_arena *arena, const ing_tensor *tensor) {
  return ing_tensor_is_dense(tensor) ? tensor->data : dense_copy(arena, tensor);
}

static ing_tensor eval_view(const ing_evaluation *e) {
  const ing_tensor *source = &e->inputs[0];
  ing_tensor view = e->result;
  view.data = source->data;
  for (int k = 0; k < view.rank; k++) {
    view.strides[k] = 0;
  }
  for (int a = 0; a < source->rank && view.count > 0; a++) {
    const int64_t start = ing_dim_eval(e->node->view.starts[a], e->symbols);
    double reach[2] = {(double)start, (double)start};
    for (int k = 0; k < view.rank; k++) {
      const int64_t step = view.shape[k] > 1 ? ing_dim_eval(e->node->view.steps[k * source->rank + a], e->symbols) : 0;
      reach[step > 0] += (double)step * (double)(view.shape[k] - 1);
      view.strides[k] += step * source->strides[a];
    }
    if (reach[0] < 0 || reach[1] >= (double)source->shape[a]) {
      // Folding takes the guards for true, and they may contradict each other. A run has tested them.
      const ing_status status = !e->symbols && e->node->graph->guards.count
                                    ? ing_error(ING_INVALID_MODEL, "no input shapes suit both this node and the others")
                                    : ing_error(ING_INTERNAL, "a view reaches outside its source");
      ing_raise(e->arena, ing_with_origin(status, e->node->origin));
    }
    view.data += start * source->strides[a] * (int64_t)ing_dtype_size(view.dtype);
  }
  return view;
}

// A result that needs memory of its own gets it from `home`, unless `e.out` is set.
static ing_tensor eval_node(ing_evaluation e, ing_arena *home) {
  e.result = describe(e.arena, e.node, e.symbols, NULL);
  switch (e.node->prim) {
    case ING_CONSTANT: e.result.data = e.node->data; break;
    case ING_VIEW: return eval_view(&e);
    case ING_RESHAPE:
    case ING_SIZE: e.result.data = e.out ? copy_into(e.out, &e.inputs[0]) : dense_data(home, &e.inputs[0]); break;
    default:
      e.result.data = e.out = e.out ? memset(e.out, 0, size_of(&e.result)) : allocate(home, &e.result);
      if (e.node->prim == ING_MAP && e.node->shortcut) {
        e.node->shortcut(e.node, dense_data(e.arena, &e.inputs[0]), e.out);
      } else {
        ing_eval_primitive(&e);
      }
  }
  return e.result;
}

typedef struct folding {
  ing_node *root;
  ing_arena *scratch;
  ing_table tensors;  // by serial
  void *out;          // if it is set, the root's value goes there, and the graph is left alone
} folding;

// It may be absent.
static const void *known_data(const ing_node *node) { return node->prim == ING_CONSTANT ? node->data : node->folded; }

static ing_node *skip_deferral(ing_node *node) {
  while (node->prim == ING_CONSTANT && node->recipe) node = node->recipe;
  return node;
}

static int by_serial(const void *a, const void *b) {
  const int64_t x = (*(ing_node *const *)a)->serial, y = (*(ing_node *const *)b)->serial;
  return (x > y) - (x < y);
}

static ing_tensor *tensor_of(const folding *f, const ing_node *node) {
  return ing_table_find(&f->tensors, &node->serial, sizeof node->serial);
}

// The root and all that it needs, in order.
static ing_node_list list_needs(folding *f) {
  ing_node_list needs = {0};
  ING_PUSH(f->scratch, needs, f->root);
  for (int at = 0; at < needs.count; at++) {
    const ing_node *node = needs.items[at];
    for (int i = 0; i < ing_source_count(node) && !known_data(node); i++) {
      ing_node *source = ing_source_node(node, i);
      void **slot = ing_table_slot(&f->tensors, &source->serial, sizeof source->serial);
      if (!*slot) {
        *slot = ING_NEW(f->scratch, ing_tensor, 1);
        ING_PUSH(f->scratch, needs, source);
      }
    }
  }
  qsort(needs.items, needs.count, sizeof(ing_node *), by_serial);
  return needs;
}

static const void *present_data(ing_arena *arena, const ing_node *node) {
  const void *data = known_data(node);
  if (data) ing_raise_if(arena, ing_sparse_need(node->graph->source, data, ing_node_bytes(node)));
  return data;
}

static void fold_node(folding *f, ing_node *node) {
  ing_tensor result = describe(f->scratch, node, NULL, present_data(f->scratch, node));
  if (node->prim == ING_CONSTANT && node->recipe) {
    result.data = dense_data(f->scratch, tensor_of(f, node->recipe));
  } else if (!result.data) {
    ing_tensor *inputs = ING_NEW(f->scratch, ing_tensor, node->input_count + 1);
    for (int i = 0; i < node->input_count; i++) {
      inputs[i] = *tensor_of(f, node->inputs[i]);
    }
    const bool keep = !f->out && (node == f->root || (!ing_is_alias(node) && size_of(&result) <= REMEMBERED_BYTES));
    void *out = node == f->root ? f->out : NULL;
    ing_arena *home = node->graph->arena;
    result = eval_node((ing_evaluation){.arena = f->scratch, .node = node, .inputs = inputs, .out = out},
                       keep && !ing_is_alias(node) ? home : f->scratch);
    // A view may point into scratch memory, which is about to go.
    if (keep && ing_is_alias(node)) {
      const bool lasts = known_data(node->inputs[0]) && node->prim == ING_VIEW;
      result.data = lasts ? dense_data(home, &result) : dense_copy(home, &result);
    }
    if (keep) node->folded = result.data;
    if (out && node->prim == ING_VIEW) copy_into(out, &result);
  }
  if (node != f->root) {
    *tensor_of(f, node) = result;
  }
}

static void fold_needs(void *state) {
  folding *f = state;
  const ing_node_list needs = list_needs(f);
  for (int i = 0; i < needs.count; i++) {
    fold_node(f, needs.items[i]);
  }
}

// Either arena may raise.
static void fold_in_scratch(void *state) {
  folding *f = state;
  ing_raise_if(f->root->graph->arena, ing_catch(f->scratch, fold_needs, f));
}

const void *ing_node_data(ing_node *node) {
  node = skip_deferral(node);
  if (node->constant_sources >= 0 && !known_data(node)) {
    ing_arena *arena = node->graph->arena;
    folding f = {.root = node};
    ing_raise_if(arena, ing_arena_create(&f.scratch));
    f.tensors.arena = f.scratch;
    ing_status status = ing_catch(arena, fold_in_scratch, &f);
    ing_arena_destroy(f.scratch);
    ing_raise_if(arena, status);
  }
  return present_data(node->graph->arena, node);
}

static ing_status fold_apart(void *state, int index) {
  folding *f = (folding *)state + index;
  ING_TRY(ing_arena_create(&f->scratch));
  f->tensors.arena = f->scratch;
  ing_status status = ing_catch(f->scratch, fold_needs, f);
  ing_arena_destroy(f->scratch);
  return status;
}

void ing_fold_large_nodes(ing_arena *arena, const ing_node_list *nodes) {
  ING_LIST(folding) jobs = {0};
  for (int i = 0; i < nodes->count; i++) {
    ing_node *node = skip_deferral(nodes->items[i]);
    const ing_tensor result = describe(arena, node, NULL, NULL);
    if (known_data(node) || size_of(&result) <= REMEMBERED_BYTES) continue;
    ING_PUSH(arena, jobs, (folding){node, .out = ing_arena_alloc_data(arena, size_of(&result), 1)});
  }
  ing_raise_if(arena, ing_parallel_for(0, jobs.count, fold_apart, jobs.items));
  for (int i = 0; i < jobs.count; i++) jobs.items[i].root->folded = jobs.items[i].out;
}

static ing_status check_symbol(const ing_symbol *symbol, int64_t value) {
  if (symbol->kind == ING_SYMBOL_READ && (value < symbol->min || value > symbol->max) &&
      !(value < symbol->min && symbol->min == -ING_UNBOUNDED)) {
    ing_status status = ing_error(
        ING_INVALID_ARGUMENT, "node '%s': a size that comes from the data is %" PRId64 ", but must be at %s %" PRId64,
        symbol->name, value, value < symbol->min ? "least" : "most", value < symbol->min ? symbol->min : symbol->max);
    return ing_with_remedy(status, "check the values of the inputs that this size comes from");
  }
  return ING_OK;
}

ing_status ing_resolve_symbols(const ing_graph *graph, int first, int end, int64_t *symbols) {
  for (int i = first; i < end; i++) {
    const ing_symbol *symbol = &graph->symbols.items[i];
    if (symbol->kind == ING_SYMBOL_COMPUTED) {
      symbols[i] = ing_x_eval(symbol->expr, symbols).i;
    }
    ING_TRY(check_symbol(symbol, symbols[i]));
  }
  for (int i = 0; i < graph->guards.count; i++) {
    const ing_guard *guard = &graph->guards.items[i];
    const int last = ing_dim_last_symbol(guard->holds);
    if (last < first || last >= end || ing_dim_eval(guard->holds, symbols) != 0) {
      continue;
    }
    const bool has_numbers = ing_dim_last_symbol(guard->a) < end && ing_dim_last_symbol(guard->b) < end;
    ing_status status = has_numbers
                            ? ing_error(ING_INVALID_ARGUMENT, "%s, but they are %" PRId64 " and %" PRId64, guard->what,
                                        ing_dim_eval(guard->a, symbols), ing_dim_eval(guard->b, symbols))
                            : ing_error(ING_INVALID_ARGUMENT, "%s", guard->what);
    return ing_with_remedy(ing_with_origin(status, guard->origin), "give inputs whose shapes and values fit the model");
  }
  return ING_OK;
}

bool ing_assumptions_hold(const ing_graph *graph, int64_t *symbols) {
  for (int i = 0, known = 0; i < graph->guards.count; i++) {
    const ing_guard *guard = &graph->guards.items[i];
    for (; guard->is_assumption && known <= ing_dim_last_symbol(guard->holds); known++) {
      if (graph->symbols.items[known].kind == ING_SYMBOL_COMPUTED) {
        symbols[known] = ing_x_eval(graph->symbols.items[known].expr, symbols).i;
      }
    }
    if (guard->is_assumption && ing_dim_eval(guard->holds, symbols) == 0) {
      return false;
    }
  }
  return true;
}

ing_status ing_fault_error(const ing_graph *graph, int fault) {
  const ing_fault *entry = &graph->faults.items[fault];
  ing_status status = ing_with_origin(ing_error(ING_FAULT, "%s", entry->what), entry->origin);
  return entry->remedy ? ing_with_remedy(status, "%s", entry->remedy) : status;
}

// Resolves the symbols from `first` up to the next one that has to be read.
static void resolve_known(ing_arena *arena, const ing_graph *graph, int first, int end, int64_t *symbols) {
  while (end < graph->symbols.count && graph->symbols.items[end].kind != ING_SYMBOL_READ) {
    end++;
  }
  ing_raise_if(arena, ing_resolve_symbols(graph, first, end, symbols));
}

void ing_graph_eval(ing_arena *arena, const ing_graph *graph, int64_t *symbols, const void *const *inputs,
                    const void **out_outputs) {
  const bool *live = ing_find_live(arena, graph);
  ing_tensor *tensors = ING_NEW(arena, ing_tensor, graph->nodes.count + 1);
  resolve_known(arena, graph, 0, 0, symbols);
  for (int id = 0; id < graph->nodes.count; id++) {
    const ing_node *node = graph->nodes.items[id];
    if (node->prim == ING_INPUT) {
      tensors[id] = describe(arena, node, symbols, inputs[node->input_index]);
    } else if (live[id]) {
      ing_tensor *operands = ING_NEW(arena, ing_tensor, node->input_count + 1);
      for (int i = 0; i < node->input_count; i++) {
        operands[i] = tensors[node->inputs[i]->id];
      }
      tensors[id] =
          eval_node((ing_evaluation){.arena = arena, .symbols = symbols, .node = node, .inputs = operands}, arena);
    }
    if (node->prim == ING_SIZE) {
      symbols[node->symbol] = ing_read_element(ING_I64, tensors[id].data, 0).i;
      resolve_known(arena, graph, node->symbol, node->symbol + 1, symbols);
    }
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    out_outputs[i] = dense_copy(arena, &tensors[graph->outputs.items[i]->id]);
  }
}
