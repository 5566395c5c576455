// Scatter tasks, turned round into gathers: each thread of a map finds the updates of its own row and applies them in
// order. So no two threads write one element, and the result is the same on every run.
#include "cuda/plain/plain.h"

enum { THREADS = 256, FEW_UPDATES = 32 };

// The updates form a list, in which a row finds its own.
typedef enum method {
  SEARCH_ALL,  // the list is in the given order, and each row looks through all of it
  LAST_FIRST,  // the list is reversed, and each row takes the first that names it
  SORTED,      // the list is sorted by row, and each row takes a run of it
} method;

typedef struct scatter {
  const ing_task *task;
  method method;
  ing_access firsts, order;
} scatter;

static void emit_list(ing_launch *launch, const scatter *s) {
  const ing_access *rows = &s->task->operands.items[1];
  ing_emit_size(launch, "update_count", rows->shape[0]);
  ing_emit_element(launch, "row_element", rows);
  ing_emit(launch,
           "ING_DEVICE ing_i64 target(const Params &p, index_t update) { return row_element(p, 0, update); }\n");
  ing_emit(launch, "ING_DEVICE index_t update_at(const Params &p, index_t entry) { return %s; }\n",
           s->method == SORTED ? ing_format(launch, "(index_t)%s[entry]", ing_emit_pointer(launch, &s->order, false))
           : s->method == LAST_FIRST ? "update_count(p) - 1 - entry"
                                     : "entry");
  if (s->method != SEARCH_ALL) {
    ing_emit(launch, "ING_DEVICE index_t *firsts(const Params &p) { return %s; }\n",
             ing_emit_pointer(launch, &s->firsts, true));
  }
}

static void emit_firsts(ing_offer *offer, const scatter *s, bool clears) {
  ing_launch *launch = ing_add_launch(offer);
  emit_list(launch, s);
  ing_emit_size(launch, "row_count", s->task->space.dims[0]);
  ing_emit(launch, "constexpr bool CLEARS = %d;\nconstexpr int THREADS = %d;\n#include \"scatter.cuh\"\n", clears,
           THREADS);
  launch->grid[0] = ing_blocks_of(clears ? s->task->space.dims[0] : s->task->operands.items[1].shape[0], THREADS);
  launch->threads = THREADS;
}

static void emit_order(ing_offer *offer, scatter *s) {
  const ing_access *rows = &s->task->operands.items[1];
  s->order = ing_scratch_access(offer, ING_I64, rows->shape[0]);
  ing_task *sort = ING_NEW(offer->arena, ing_task, 1);
  *sort = (ing_task){.kind = ING_TASK_SORT, .space = {1, {rows->shape[0]}}};
  const ing_expr *position = ing_x_result(offer->schedule->graph, 0, ING_I64);
  ING_PUSH(offer->arena, sort->operands, *rows);
  ING_PUSH(offer->arena, sort->writes, (ing_write){.to = s->order, .value = position, .overflow_fault = -1});
  ing_emit_sort(offer, sort);
}

static void emit_row_load(ing_launch *launch, const ing_access *access, const char *name, const char *row, int width) {
  const char *pointer = ing_emit_pointer(launch, access, false);
  const char *row_stride = ing_emit_dim(launch, access->strides[0]);
  const char *stride = ing_emit_dim(launch, access->strides[1]);
  ing_emit(launch, "  %s %s;\n  %s.load(%s + (%s * %s + column * %s), %s, %s - column);\n",
           ing_lanes_type(launch, access, width, false), name, name, pointer, row, row_stride, stride, stride,
           ing_emit_dim(launch, access->shape[1]));
}

static void emit_gather(ing_offer *offer, const scatter *s) {
  const ing_task *task = s->task;
  const int width = ing_natural_width(offer, task);
  ing_launch *launch = ing_add_launch(offer);
  emit_list(launch, s);
  ing_emit(launch,
           "#include \"reducers.cuh\"\ntypedef %s Reducer;\ntypedef Reducer::Value Result;\n"
           "ING_DEVICE void primitive(const Params &p, index_t row, index_t column, Result (&result)[%d]) {\n",
           ing_reducer_type(launch, task->reducer, task->operands.items[0].dtype), width);
  emit_row_load(launch, &task->operands.items[0], "data", "row", width);
  ing_emit(launch,
           "#pragma unroll\n  for (int i = 0; i < %d; i++) result[i] = data[i];\n"
           "  for (index_t entry = %s; entry < update_count(p); entry++) {\n"
           "  const index_t update = update_at(p, entry);\n  if (target(p, update) != row) %s;\n",
           width, s->method == SEARCH_ALL ? "0" : "firsts(p)[row]", s->method == SEARCH_ALL ? "continue" : "break");
  emit_row_load(launch, &task->operands.items[2], "values", "update", width);
  ing_emit(
      launch,
      "#pragma unroll\n  for (int i = 0; i < %d; i++) result[i] = Reducer::combine(result[i], values[i]);\n%s  }\n}\n",
      width, s->method == LAST_FIRST ? "  break;\n" : "");
  ing_finish_map(launch, &(ing_map_shape){task, width, THREADS, 1, 0});
}

static void emit_scatter(ing_offer *offer, const void *state) {
  scatter s = *(const scatter *)state;
  if (s.method == SORTED) {
    emit_order(offer, &s);
  }
  if (s.method != SEARCH_ALL) {
    s.firsts = ing_scratch_access(offer, ing_index_dtype(offer), s.task->space.dims[0]);
    emit_firsts(offer, &s, true);
    emit_firsts(offer, &s, false);
  }
  emit_gather(offer, &s);
}

void ing_offer_scatter(ing_offer *offer) {
  static const char *const names[] = {"scatter_few", "scatter_last", "scatter_sorted"};
  static const int launches[] = {1, 3, 5};
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_SCATTER) {
    return;
  }
  scatter *s = ING_NEW(offer->arena, scatter, 1);
  s->task = task;
  s->method = ing_dim_upper(task->operands.items[1].shape[0]) <= FEW_UPDATES ? SEARCH_ALL
              : task->reducer == ING_REDUCE_REPLACE                          ? LAST_FIRST
                                                                             : SORTED;
  ing_add_candidate(offer, (ing_candidate){names[s->method], 1, launches[s->method] * ing_task_us(offer, task),
                                           emit_scatter, s, .is_never_timed = s->method == SORTED});
}
