// Interning of nodes, and the leaves: inputs, constants and sizes.
#include "ir/node.h"

#include <inttypes.h>
#include <string.h>

#include "base/sparse_copy.h"
#include "ir/eval.h"

// The evaluator is trusted with this many elements, or with as many as the constants that it starts from.
#define CHEAP_ELEMENTS ((int64_t)1 << 24)
#define CHEAP_PRODUCTS 0x1p31

enum { INLINE_WORDS = 256 };

// What tells a node from every other.
typedef struct key {
  ing_arena *arena;
  bool is_lasting;  // it holds the values of dimensions, which are constant, and not their addresses
  ING_LIST(uint64_t) words;
  uint64_t inline_words[INLINE_WORDS];
} key;

static void add_word(key *k, uint64_t word) { ING_PUSH(k->arena, k->words, word); }
static void add_pointer(key *k, const void *pointer) { add_word(k, (uintptr_t)pointer); }

static void add_dims(key *k, int count, const ing_dim *dims) {
  for (int i = 0; i < count; i++) {
    add_word(k, k->is_lasting ? (uint64_t)ing_dim_value(dims[i]) : (uintptr_t)dims[i]);
  }
}

static void add_attributes(key *k, const ing_node *node) {
  switch (node->prim) {
    case ING_INPUT: add_word(k, node->input_index); break;
    case ING_CONSTANT:
      for (int64_t i = 0; i < ing_small_count(&node->shape); i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)node->data + i * ing_dtype_size(node->dtype), ing_dtype_size(node->dtype));
        add_word(k, bits);
      }
      add_pointer(k, node->elements ? NULL : node->data);
      add_pointer(k, node->recipe);
      break;
    case ING_VIEW:
      add_dims(k, node->inputs[0]->shape.rank, node->view.starts);
      add_dims(k, node->inputs[0]->shape.rank * node->shape.rank, node->view.steps);
      break;
    case ING_PAD: add_dims(k, node->shape.rank, node->pad_before); break;
    case ING_CONCAT: add_word(k, node->axis); break;
    case ING_REDUCE: add_word(k, node->axes); break;
    case ING_CONV:
    case ING_WINDOW:
      add_word(k, node->groups);
      add_word(k, node->window->pad_value);
      add_dims(k, node->window->rank, node->window->pad_before);
      for (int i = 0; i < node->window->rank; i++) {
        add_word(k, node->window->kernel[i]);
        add_word(k, node->window->strides[i]);
        add_word(k, node->window->dilations[i]);
      }
      break;
    case ING_MATMUL: add_word(k, node->weight_block); break;
    case ING_ATTENTION: add_word(k, node->zero_if_masked); break;
    case ING_SORT: add_word(k, node->descending); break;
    case ING_SIZE: add_word(k, node->symbol); break;
    default: break;
  }
}

static void start_key(key *k, const ing_node *node, bool is_lasting) {
  k->arena = node->graph->arena;
  k->is_lasting = is_lasting;
  k->words.items = k->inline_words;
  k->words.count = 0;
  k->words.capacity = INLINE_WORDS;
  add_word(k, node->prim | node->dtype << 8 | node->reducer << 16 | node->shape.rank << 24 |
                  (uint64_t)node->input_count << 32);
  add_dims(k, node->shape.rank, node->shape.dims);
}

ing_key ing_key_of_attributes(const ing_node *node) {
  key k;
  start_key(&k, node, true);
  if (node->prim != ING_CONSTANT) add_attributes(&k, node);
  return ing_key_add((ing_key){0}, k.words.items, k.words.count * sizeof(uint64_t));
}

static void copy_attributes(ing_node *node) {
  ing_arena *arena = node->graph->arena;
  node->inputs = ing_arena_copy(arena, node->inputs, node->input_count, sizeof(ing_node *));
  if (node->prim == ING_VIEW) {
    const size_t source_rank = node->inputs[0]->shape.rank;
    node->view.starts = ing_arena_copy(arena, node->view.starts, source_rank, sizeof(ing_dim));
    node->view.steps = ing_arena_copy(arena, node->view.steps, source_rank * node->shape.rank, sizeof(ing_dim));
  } else if (node->prim == ING_PAD) {
    node->pad_before = ing_arena_copy(arena, node->pad_before, node->shape.rank, sizeof(ing_dim));
  } else if (node->prim == ING_CONV || node->prim == ING_WINDOW) {
    node->window = ing_arena_copy(arena, node->window, 1, sizeof(ing_window));
  }
}

static bool are_const(int count, const ing_dim *dims) {
  for (int i = 0; i < count; i++) {
    if (!ing_dim_is_const(dims[i])) {
      return false;
    }
  }
  return true;
}

static bool uses_symbols(const ing_node *node) {
  if (!ing_shape_is_const(&node->shape) || (node->expr && ing_x_has(node->expr, ING_X_DIM))) {
    return true;
  }
  switch (node->prim) {
    case ING_INPUT:
    case ING_SIZE: return true;
    case ING_VIEW:
      return !are_const(node->inputs[0]->shape.rank, node->view.starts) ||
             !are_const(node->inputs[0]->shape.rank * node->shape.rank, node->view.steps);
    case ING_PAD: return !are_const(node->shape.rank, node->pad_before);
    case ING_CONV:
    case ING_WINDOW: return !are_const(node->window->rank, node->window->pad_before);
    default: return false;
  }
}

static int64_t constant_count(const ing_node *node) {
  return ing_dim_value(ing_shape_count(node->graph, &node->shape));
}

size_t ing_node_bytes(const ing_node *node) {
  size_t bytes = ing_dtype_size(node->dtype);
  for (int axis = 0; axis < node->shape.rank; axis++) bytes *= (size_t)ing_dim_value(node->shape.dims[axis]);
  return bytes;
}

// How many elements of its inputs go into one of its own, where the inputs' sizes do not already show it.
static double work_per_element(const ing_node *node) {
  double work = 1;
  if (node->prim == ING_MATMUL) {
    work = (double)ing_dim_value(node->inputs[0]->shape.dims[node->shape.rank - 1]);
  } else if (node->prim == ING_ATTENTION || node->prim == ING_NMS) {
    work = (double)constant_count(node->inputs[1]);
  } else if (node->prim == ING_CONV || node->prim == ING_WINDOW) {
    work = node->prim == ING_CONV ? (double)ing_dim_value(node->inputs[1]->shape.dims[1]) : 1;
    for (int i = 0; i < node->window->rank; i++) {
      work *= (double)node->window->kernel[i];
    }
  }
  return work;
}

static int64_t count_constant_sources(const ing_node *node) {
  if (uses_symbols(node)) {
    return -1;
  }
  int64_t largest = constant_count(node);
  int64_t sources = node->prim == ING_CONSTANT ? largest : 0;
  for (int i = 0; i < node->input_count; i++) {
    const ing_node *input = node->inputs[i];
    if (input->constant_sources < 0) {
      return -1;
    }
    largest = constant_count(input) > largest ? constant_count(input) : largest;
    if (node->prim == ING_CONCAT && sources < INT64_MAX / 4) {
      sources += input->constant_sources;
    } else if (input->constant_sources > sources) {
      sources = input->constant_sources;
    }
  }
  const double work = work_per_element(node);
  const bool is_cheap = (largest <= CHEAP_ELEMENTS || largest / 2 <= sources) &&
                        (work <= 1 || work * (double)constant_count(node) <= CHEAP_PRODUCTS);
  return is_cheap ? sources : -1;
}

static void check_shape(ing_graph *graph, const ing_shape *shape) {
  for (int i = 0; i < shape->rank; i++) {
    if (ing_dim_lower(shape->dims[i]) < 0) {
      ing_require_at_most(ing_dim_const(graph, 0), shape->dims[i], "zero must not exceed an extent of the result");
    }
  }
  // With elements of 8 bytes, this keeps every size in bytes within 63 bits.
  if (ing_dim_lower(ing_shape_count(graph, shape)) > INT64_MAX / 16) {
    ing_graph_fail(graph, ING_LIMIT, "use smaller shapes", "the size of a tensor overflows 64 bits");
  }
}

ing_node *ing_intern_node(const ing_node *node) {
  ing_graph *graph = node->graph;
  key k;
  start_key(&k, node, false);
  add_pointer(&k, node->expr);
  for (int i = 0; i < node->input_count; i++) {
    add_pointer(&k, node->inputs[i]);
  }
  add_attributes(&k, node);
  const size_t key_size = k.words.count * sizeof(uint64_t);
  ing_node *found = ing_table_find(&graph->interned_nodes, k.words.items, key_size);
  if (found && found->id >= 0) {  // a node that has been dropped has no id
    return found;
  }
  check_shape(graph, &node->shape);
  ing_node *made = ing_arena_copy(graph->arena, node, 1, sizeof(*node));
  copy_attributes(made);
  made->stored = made->dtype;
  const bool multiplies = made->prim == ING_MATMUL || made->prim == ING_CONV || made->prim == ING_ATTENTION;
  made->multiply_type = multiplies ? made->inputs[0]->dtype : ING_NO_TYPE;
  made->origin = graph->origin;
  made->constant_sources = count_constant_sources(made);
  made->serial = graph->next_serial++;
  made->id = ING_PUSH(graph->arena, graph->nodes, made);
  *ing_table_slot(&graph->interned_nodes, k.words.items, key_size) = made;
  return made;
}

static bool is_empty(const ing_shape *shape) {
  for (int i = 0; i < shape->rank; i++) {
    if (ing_dim_is(shape->dims[i], 0)) {
      return true;
    }
  }
  return false;
}

ing_node *ing_make_node(const ing_node *node) {
  ing_graph *graph = node->graph;
  if (is_empty(&node->shape) && !ing_shape_is_const(&node->shape)) {
    const ing_expr *zero = ing_x_number(graph, node->dtype, 0);
    return ing_intern_node(
        &(ing_node){.graph = graph, .prim = ING_MAP, .dtype = node->dtype, .shape = node->shape, .expr = zero});
  }
  const ing_expr **elements = ing_find_elements(node);
  if (elements) {
    return ing_from_elements(node, elements);
  }
  ing_node *made = ing_intern_node(node);
  const void *data = ing_small_count(&made->shape) >= 0 ? ing_node_data(made) : NULL;
  return data ? ing_constant(graph, made->dtype, &made->shape, data) : made;
}

ing_node *ing_input(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, const char *name) {
  ing_node *input = ing_intern_node(&(ing_node){.graph = graph,
                                                .prim = ING_INPUT,
                                                .dtype = dtype,
                                                .shape = *shape,
                                                .name = name,
                                                .input_index = graph->inputs.count});
  ING_PUSH(graph->arena, graph->inputs, input);
  return input;
}

ing_node *ing_constant(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, const void *data) {
  ing_node node = {.graph = graph, .prim = ING_CONSTANT, .dtype = dtype, .shape = *shape, .data = data};
  const int64_t count = ing_small_count(shape);
  if (count >= 0) {
    ing_raise_if(graph->arena, ing_sparse_need(graph->source, data, ing_node_bytes(&node)));
    const ing_expr **elements = ING_NEW(graph->arena, const ing_expr *, count + 1);
    for (int64_t i = 0; i < count; i++) {
      elements[i] = ing_x_const(graph, dtype, ing_read_element(dtype, data, i));
    }
    node.elements = elements;
    node.data = count > 0 ? data : elements;
  }
  return ing_intern_node(&node);
}

ing_node *ing_deferred_constant(ing_node *recipe, const ing_shape *shape) {
  if (ing_small_count(shape) >= 0) return ing_constant(recipe->graph, recipe->dtype, shape, ing_node_data(recipe));
  return ing_intern_node(&(ing_node){
      .graph = recipe->graph, .prim = ING_CONSTANT, .dtype = recipe->dtype, .shape = *shape, .recipe = recipe});
}

static ing_dim known_size(ing_node *x, int64_t min, int64_t max) {
  ing_dim size = x->elements ? ing_x_to_dim(x->elements[0]) : NULL;
  if (size && min > -ING_UNBOUNDED) {
    ing_require_at_most(ing_dim_const(x->graph, min), size, "the least allowed value must not exceed a size");
  }
  if (size && max < ING_UNBOUNDED) {
    ing_require_at_most(size, ing_dim_const(x->graph, max), "a size must not exceed its greatest allowed value");
  }
  return size;
}

ing_dim ing_size(ing_node *x, int64_t min, int64_t max, int64_t typical) {
  ing_graph *graph = x->graph;
  x = ing_cast(ing_reshape(x, &(ing_shape){0}), ING_I64);
  ing_dim size = known_size(x, min, max);
  if (size) {
    return size;
  }
  const int64_t memo[] = {-1, (int64_t)(uintptr_t)x, min, max};
  size = ing_table_find(&graph->interned_nodes, memo, sizeof(memo));
  if (size) {
    return size;
  }
  const char *name = graph->origin ? graph->origin->name : "size";
  size = ing_dim_symbol(
      graph, (ing_symbol){.kind = ING_SYMBOL_READ, .name = name, .min = min, .max = max, .typical = typical});
  if (!ing_dim_is_const(size)) {
    ing_intern_node(&(ing_node){.graph = graph,
                                .prim = ING_SIZE,
                                .dtype = ING_I64,
                                .input_count = 1,
                                .inputs = &x,
                                .symbol = ing_dim_symbol_index(size)});
  }
  *ing_table_slot(&graph->interned_nodes, memo, sizeof(memo)) = (void *)size;
  return size;
}
