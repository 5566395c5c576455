// Scatter tasks, turned round into gathers: each thread of a map finds the updates of its own row and applies them. So
// no two threads write one element, and the result is the same on every run. kernels/scatter_rows.cuh has the method.
#include <inttypes.h>

#include "cuda/plain/plain.h"
#include "cuda/plain/sort.h"

enum { THREADS = 256, FEW_UPDATES = 32, LEVELS = 2, LEVEL_BITS = 6 };

// The updates form a list, in which a row finds its own.
typedef enum method {
  SEARCH_ALL,  // the list is in the given order, and each row looks through all of it
  LAST_FIRST,  // the list is reversed, and each row takes the first that names it
  BY_RANKS,    // the list is sorted by row, in this way or the next, and each row takes a run of it
  BY_DIGITS,
} method;

typedef struct scatter {
  const ing_task *task;
  method method;
  ing_dim updates;
  ing_access order, firsts, ends;
  int levels;  // of stretches, so far
  ing_access stretches[LEVELS];
} scatter;

static bool is_sorted(const scatter *s) { return s->method >= BY_RANKS; }
static int64_t span_of(int level) { return INT64_C(1) << LEVEL_BITS * (level + 1); }

static ing_launch *begin_launch(ing_offer *offer, const scatter *s) {
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_size(launch, "update_count", s->updates);
  ing_emit_element(launch, "row_element", &s->task->operands.items[1]);
  const char *update = is_sorted(s) ? ing_format(launch, "%s[entry]", ing_emit_pointer(launch, &s->order, false))
                       : s->method == LAST_FIRST ? "update_count(p) - 1 - entry"
                                                 : "entry";
  const char *firsts = s->method != SEARCH_ALL ? ing_emit_pointer(launch, &s->firsts, true) : "nullptr";
  const char *ends = is_sorted(s) ? ing_emit_pointer(launch, &s->ends, true) : "nullptr";
  ing_emit(
      launch,
      "ING_DEVICE index_t update_at(const Params &p, index_t entry) { return %s; }\n"
      "ING_DEVICE ing_i64 target(const Params &p, index_t entry) { return row_element(p, 0, update_at(p, entry)); }\n"
      "ING_DEVICE index_t *firsts(const Params &p) { return %s; }\n"
      "ING_DEVICE index_t *ends(const Params &p) { return %s; }\nconstexpr bool IS_SORTED = %d, SEARCHES = %d;\n",
      update, firsts, ends, is_sorted(s), s->method == SEARCH_ALL);
  return launch;
}

static void emit_marks(ing_offer *offer, const scatter *s, bool clears) {
  ing_launch *launch = begin_launch(offer, s);
  ing_emit_size(launch, "row_count", s->task->space.dims[0]);
  ing_emit(launch, "constexpr bool CLEARS = %d;\nconstexpr int THREADS = %d;\n#include \"scatter_marks.cuh\"\n", clears,
           THREADS);
  launch->grid[0] = ing_blocks_of(clears ? s->task->space.dims[0] : s->updates, THREADS);
  launch->threads = THREADS;
}

static ing_sorting sorting_of(const ing_offer *offer, const scatter *s) {
  ing_task *sort = ing_scratch_task(offer, ING_TASK_SORT, &s->order, ING_I64);
  ING_PUSH(offer->arena, sort->operands, s->task->operands.items[1]);
  return (ing_sorting){sort, s->method == BY_DIGITS, s->task->space.dims[0]};
}

// The map of the scatter itself, or of the next level of stretches.
static void emit_rows(ing_offer *offer, const scatter *s, const ing_task *map) {
  const ing_task *task = s->task;
  const int width = ing_natural_width(offer, task);
  ing_launch *launch = begin_launch(offer, s);
  ing_emit_size(launch, "data_rows", task->space.dims[0]);
  ing_emit_elements(launch, "data", &task->operands.items[0], width);
  ing_emit_elements(launch, "updates", &task->operands.items[2], width);
  for (int level = 0; level < s->levels; level++) {
    ing_emit(launch, "#define SPAN_%d %" PRId64 "\n", level + 1, span_of(level));
    ing_emit_elements(launch, ing_format(launch, "stretch_%d", level + 1), &s->stretches[level], width);
  }
  if (map != task) ing_emit(launch, "#define SPAN %" PRId64 "\n", span_of(s->levels));
  ing_emit(launch,
           "#include \"reducers.cuh\"\ntypedef %s Reducer;\nconstexpr int WIDTH = %d;\n#include \"scatter_rows.cuh\"\n",
           ing_reducer_type(launch, task->reducer, task->operands.items[0].dtype), width);
  ing_finish_map(launch, &(ing_map_shape){map, width, THREADS, 1, 0});
}

static void emit_stretches(ing_offer *offer, scatter *s) {
  const ing_dtype dtype = ing_compute_type(s->task->operands.items[0].dtype);
  for (; s->levels < LEVELS && ing_dim_upper(s->updates) > 4 * span_of(s->levels); s->levels++) {
    ing_access *stretches = &s->stretches[s->levels];
    *stretches = ing_scratch_matrix(offer, dtype, ing_dim_divi(s->updates, span_of(s->levels)), s->task->space.dims[1]);
    emit_rows(offer, s, ing_scratch_task(offer, ING_TASK_MAP, stretches, dtype));
  }
}

static void emit_scatter(ing_offer *offer, const void *state) {
  scatter s = *(const scatter *)state;
  if (is_sorted(&s)) {
    s.order = ing_scratch_access(offer, ing_index_dtype(offer), s.updates);
    const ing_sorting sorting = sorting_of(offer, &s);
    ing_emit_sorting(offer, &sorting);
    s.ends = ing_scratch_access(offer, ing_index_dtype(offer), s.task->space.dims[0]);
  }
  if (s.method != SEARCH_ALL) {
    s.firsts = ing_scratch_access(offer, ing_index_dtype(offer), s.task->space.dims[0]);
    emit_marks(offer, &s, true);
    emit_marks(offer, &s, false);
  }
  if (is_sorted(&s)) emit_stretches(offer, &s);
  emit_rows(offer, &s, s.task);
}

static void offer_method(ing_offer *offer, method how) {
  static const char *const names[] = {"scatter_few", "scatter_last", "scatter_by_ranks", "scatter_by_digits"};
  const ing_access *rows = &offer->task->operands.items[1];
  const scatter s = {offer->task, how, rows->shape[0], .order = *rows};  // that order serves for an estimate
  double us = (how == SEARCH_ALL ? 1 : 3) * ing_task_us(offer, offer->task);
  if (is_sorted(&s)) {
    const ing_sorting sorting = sorting_of(offer, &s);
    if (!ing_sorting_is_sensible(&sorting)) return;
    us += ing_sorting_us(offer, &sorting);
  }
  ing_add_candidate(offer,
                    (ing_candidate){names[how], 1, us, emit_scatter, ing_arena_copy(offer->arena, &s, 1, sizeof s)});
}

void ing_offer_scatter(ing_offer *offer) {
  if (offer->task->kind != ING_TASK_SCATTER) return;
  if (ing_dim_upper(offer->task->operands.items[1].shape[0]) <= FEW_UPDATES) {
    offer_method(offer, SEARCH_ALL);
  } else if (offer->task->reducer == ING_REDUCE_REPLACE) {
    offer_method(offer, LAST_FIRST);
  } else {
    offer_method(offer, BY_RANKS);
    offer_method(offer, BY_DIGITS);
  }
}
