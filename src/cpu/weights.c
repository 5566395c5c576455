// Finds or makes the items that hold a program's constants.
#include "cpu/weights.h"

#include <string.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "ir/eval.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define LARGEST_SHARED_BLOCK (32 * HUGE_PAGE)
#define MOST_PACKING_THREADS 8  // more would only wait for memory

extern const char ing_cpu_sources_digest[];  // of the code that folds and packs, which may change within a release

ing_key ing_cpu_packing_key(const ing_cpu_kernels *kernels) {
  const ing_key key = ING_CPU_WAY(ing_cpu_sources_digest, kernels->extensions, ing_cpu_has_spare_adders());
  return ing_key_add_text(key, kernels->name);
}

// Blocks grow with the model, so a small one stays small, and a large one leaves few huge pages half used.
static void add_block(ing_cpu_planner *planner, size_t wanted) {
  const size_t usual = (size_t)ing_min((int64_t)planner->weight_bytes, LARGEST_SHARED_BLOCK);
  const size_t bytes = wanted > usual ? wanted : usual;
  const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : 64;
  char *block = ing_calloc(bytes + alignment, 1);
  if (!block) {
    ing_raise(planner->arena, ing_out_of_memory());
  }
  ing_arena_defer(planner->arena, ing_free, block);
  planner->spare = block + (alignment - (uintptr_t)block % alignment) % alignment;
  planner->spare_bytes = bytes;
  ing_prefer_huge_pages(planner->spare, bytes);
}

static char *allocate(ing_cpu_planner *planner, size_t bytes) {
  if (bytes > planner->spare_bytes) {
    add_block(planner, bytes);
  }
  char *memory = planner->spare;
  planner->spare += bytes;
  planner->spare_bytes -= bytes;
  planner->weight_bytes += bytes;
  return memory;
}

ing_key ing_cpu_add_view(ing_cpu_planner *planner, ing_key way, const ing_cpu_view *view) {
  ing_node *node = planner->schedule->buffers.items[view->buffer].node;
  const ing_key identity = node ? ing_node_identity(node) : (ing_key){0};
  int64_t words[4 + 2 * ING_MAX_RANK] = {(int64_t)identity.low, (int64_t)identity.high, view->dtype, view->offset};
  memcpy(words + 4, view->shape, (size_t)view->rank * sizeof *words);
  memcpy(words + 4 + view->rank, view->strides, (size_t)view->rank * sizeof *words);
  return ing_key_add(way, words, (4 + 2 * (size_t)view->rank) * sizeof *words);
}

// An engine that brought no items will need every constant, so all cores can fold them at once.
static void fold_all(ing_cpu_planner *planner) {
  ing_node_list nodes = {0};
  for (int i = 0; i < planner->schedule->buffers.count; i++) {
    ing_node *node = planner->schedule->buffers.items[i].node;
    if (node) ING_PUSH(planner->arena, nodes, node);
  }
  ing_fold_large_nodes(planner->arena, &nodes);
  planner->has_folded = true;
}

void ing_cpu_read_constant(ing_cpu_planner *planner, ing_cpu_view *view) {
  if (!planner->has_folded && !planner->known->came_with_file) {
    fold_all(planner);
  }
  const ing_buffer *buffer = &planner->schedule->buffers.items[view->buffer];
  view->constant = buffer->node ? ing_node_data(buffer->node) : buffer->data;
}

static void note_item(ing_cpu_planner *planner, ing_packed item) {
  *ing_table_slot(&planner->items, &item.key, sizeof item.key) = ing_arena_copy(planner->arena, &item, 1, sizeof item);
  ING_PUSH(planner->arena, *planner->used, item);
}

static const ing_packed *find_item(ing_cpu_planner *planner, ing_key key, size_t bytes) {
  const ing_packed *item = ing_table_find(&planner->items, &key, sizeof key);
  if (item) {
    return item->content.size == bytes ? item : NULL;
  }
  item = ing_table_find(&planner->known->items, &key, sizeof key);
  if (!item || item->content.size != bytes) {
    return NULL;
  }
  note_item(planner, *item);
  return item;
}

bool ing_cpu_claim_weights(ing_cpu_planner *planner, ing_cpu_view *view, ing_key way, int64_t bytes,
                           char **out_memory) {
  const size_t size = (size_t)ing_round_up(ing_max(bytes, 1), 64);
  const ing_key key = ing_key_add(ing_cpu_add_view(planner, way, view), &size, sizeof size);
  const ing_packed *item = find_item(planner, key, size);
  if (item) {
    *out_memory = (char *)item->content.bytes;
    return false;
  }
  ing_cpu_read_constant(planner, view);
  *out_memory = allocate(planner, size);
  note_item(planner, (ing_packed){key, {*out_memory, size}});
  return true;
}

int ing_cpu_test_constant(ing_cpu_planner *planner, const ing_cpu_view *view, ing_key question,
                          int (*test)(const ing_cpu_view *view, const void *state), const void *state) {
  ing_cpu_view readable = *view;
  char *answer = NULL;
  if (ing_cpu_claim_weights(planner, &readable, question, 1, &answer)) {
    *answer = (char)test(&readable, state);
  }
  return (uint8_t)*answer;
}

void ing_cpu_postpone(ing_cpu_planner *planner, void (*run)(const void *state, int64_t part), const void *state,
                      int64_t parts) {
  for (int64_t part = 0; part < parts; part++) {
    ING_PUSH(planner->arena, planner->chores, (ing_cpu_chore){run, state, part});
  }
}

typedef struct chore_list {
  const ing_cpu_chore *items;
  int count, threads;
} chore_list;

// Threads that start far apart do not fault on the same pages.
static ing_status do_chore(void *state, int turn) {
  const chore_list *chores = state;
  const int64_t index = turn % chores->threads * ing_divide_up(chores->count, chores->threads) + turn / chores->threads;
  if (index < chores->count) {
    chores->items[index].run(chores->items[index].state, chores->items[index].part);
  }
  return ING_OK;
}

void ing_cpu_do_chores(ing_cpu_planner *planner, bool are_last) {
  const int64_t pages = (int64_t)((planner->weight_bytes - planner->filled_bytes) / HUGE_PAGE);
  const int64_t most = ing_min(planner->threads, MOST_PACKING_THREADS);
  if (are_last || most == 1 || pages >= most) {
    chore_list chores = {planner->chores.items, planner->chores.count, (int)ing_cpu_clamp(pages, 1, most)};
    const int turns = (int)ing_round_up(chores.count, chores.threads);
    ing_raise_if(planner->arena, ing_parallel_for(chores.threads, turns, do_chore, &chores));
    planner->chores.count = 0;
    planner->filled_bytes = planner->weight_bytes;
  }
}

typedef struct constant_copy {
  char *to;
  const char *from;
  size_t bytes;
} constant_copy;

static void copy_page(const void *state, int64_t page) {
  const constant_copy *copy = state;
  const size_t start = (size_t)page * HUGE_PAGE;
  memcpy(copy->to + start, copy->from + start, (size_t)ing_min((int64_t)(copy->bytes - start), HUGE_PAGE));
}

// The compiler counts on the values of a bool, or of a code of a few bits, so those are never taken from a file.
void ing_cpu_use(ing_cpu_planner *planner, const ing_access *access) {
  const ing_buffer *buffer = &planner->schedule->buffers.items[access->buffer];
  if (buffer->kind != ING_BUFFER_CONSTANT || planner->constants[access->buffer]) {
    return;
  }
  const int64_t size = (int64_t)ing_dtype_size(buffer->dtype), bytes = ing_dim_value(buffer->count) * size;
  ing_cpu_view whole = {.buffer = access->buffer, .dtype = buffer->dtype};
  char *memory = NULL;
  bool is_new = true;
  if (buffer->dtype != ING_BOOL && ing_dtype_bits(buffer->dtype) >= 8) {
    is_new = ing_cpu_claim_weights(planner, &whole, ING_CPU_WAY("as it is", bytes), bytes, &memory);
  } else {
    ing_cpu_read_constant(planner, &whole);
    memory = allocate(planner, (size_t)ing_round_up(ing_max(bytes, 1), 64));
  }
  if (is_new) {
    constant_copy *copy = ING_NEW(planner->arena, constant_copy, 1);
    *copy = (constant_copy){memory, whole.constant, (size_t)bytes};
    ing_cpu_postpone(planner, copy_page, copy, ing_divide_up(bytes, HUGE_PAGE));
  }
  planner->constants[access->buffer] = memory;
}
