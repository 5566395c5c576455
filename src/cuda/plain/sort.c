// Sort tasks, which are also top-k. kernels/sort_ranks.cuh and kernels/sort_digits.cuh have the methods.
#include "cuda/plain/sort.h"

#include <inttypes.h>
#include <math.h>

#include "cuda/plain/plain.h"

enum { THREADS = 256, FAN_IN = 16, DIGITS = 256, TILE_BYTES = 32 << 10, SHORTEST_FOR_DIGITS = 1024 };

typedef struct sort {
  const ing_sorting *how;
  ing_dim rows, length, kept;
  ing_dtype key_type;
  int sides;  // of scratch memory, between which the passes move keys and positions
  ing_access keys[2], positions[2];
} sort;

static sort describe(const ing_sorting *how) {
  const ing_access *x = &how->task->operands.items[0];
  const int last = how->task->space.rank - 1;
  const bool is_long = !how->bound && ing_dtype_size(ing_compute_type(x->dtype)) == 8;
  return (sort){how, ing_space_count(how->task, 0, last), x->shape[last], how->task->space.dims[last],
                is_long ? ING_U64 : ING_U32};
}

// An unbounded size is within the reach of an index, of 32 bits unless the plan has wide ones.
static int64_t largest_value(ing_dim size, bool is_wide) {
  return ing_min(ing_dim_upper(size), is_wide ? INT64_C(1) << 40 : INT32_MAX);
}

static int digit_count(const sort *s, bool is_wide) {
  if (!s->how->bound) return (int)ing_dtype_size(s->key_type);
  int count = 1;
  while (largest_value(s->how->bound, is_wide) >> 8 * count) count++;
  return count;
}

static void add_sides(ing_offer *offer, sort *s, int passes) {
  const ing_dim count = ing_dim_mul(s->rows, s->length);
  for (; s->sides < 2 && s->sides < passes - 1; s->sides++) {
    s->keys[s->sides] = ing_scratch_access(offer, s->key_type, count);
    s->positions[s->sides] = ing_scratch_access(offer, ing_index_dtype(offer), count);
  }
}

static void emit_sides(ing_launch *launch, const sort *s, const char *name, const char *type, const ing_access *sides) {
  const char *even = s->sides > 0 ? ing_emit_pointer(launch, &sides[0], true) : "nullptr";
  const char *odd = s->sides > 1 ? ing_emit_pointer(launch, &sides[1], true) : "nullptr";
  ing_emit(launch, "ING_DEVICE %s *%s(const Params &p, int side) { return side ? %s : %s; }\n", type, name, odd, even);
}

static ing_launch *begin_pass(ing_offer *offer, const sort *s, int pass) {
  const ing_task *task = s->how->task;
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_epilogue(launch, task, "Out", 1);
  ing_emit_element(launch, "element", &task->operands.items[0]);
  ing_emit_size(launch, "length", s->length);
  ing_emit_size(launch, "kept", s->kept);
  ing_emit_size(launch, "bound", s->how->bound ? s->how->bound : s->length);
  ing_emit(launch,
           "typedef ing_storage_%s Key;\nconstexpr bool DESCENDING = %d, IS_BOUNDED = %d;\nconstexpr int PASS = %d;\n",
           ing_dtype_suffix(s->key_type), task->descending, s->how->bound != NULL, pass);
  emit_sides(launch, s, "keys", "Key", s->keys);
  emit_sides(launch, s, "positions", "index_t", s->positions);
  launch->threads = THREADS;
  return launch;
}

static void emit_rank_pass(ing_offer *offer, const sort *s, int pass, int64_t run) {
  const ing_dim part = ing_dim_const(offer->schedule->graph, pass == 0 ? run : run / FAN_IN);
  const ing_dim part_kept = pass == 0 ? part : ing_dim_min(s->kept, part);
  const ing_dim slots = ing_dim_mul(ing_dim_ceil_div(s->length, part), part_kept);
  ing_launch *launch = begin_pass(offer, s, pass);
  ing_emit_size(launch, "row_count", s->rows);
  ing_emit_size(launch, "slot_count", slots);
  ing_emit_divider(launch, "per_row", slots);
  ing_emit_divider(launch, "per_run", part_kept);
  ing_emit(launch,
           "constexpr ing_i64 RUN = %" PRId64
           "LL;\nconstexpr int FAN_IN = %d, THREADS = %d;\n#include \"sort_ranks.cuh\"\n",
           run, FAN_IN, THREADS);
  const ing_dim blocks = ing_blocks_of(ing_dim_mul(s->rows, slots), THREADS);
  launch->grid[0] = pass == 0 ? blocks : ing_dim_mul(blocks, ing_dim_less(part, s->length));
}

static void emit_by_ranks(ing_offer *offer, sort *s, bool is_wide) {
  const int64_t longest = largest_value(s->length, is_wide);
  int passes = 1;
  for (int64_t run = THREADS; run < longest; run *= FAN_IN) passes++;
  add_sides(offer, s, passes);
  int64_t run = passes > 1 ? THREADS : ing_power_of_two_above(longest);
  for (int pass = 0; pass < passes; pass++, run *= FAN_IN) emit_rank_pass(offer, s, pass, run);
}

static void emit_by_digits(ing_offer *offer, sort *s, bool is_wide) {
  const int passes = digit_count(s, is_wide);
  const int items = TILE_BYTES / THREADS / (int)(ing_dtype_size(s->key_type) + ing_dtype_size(ing_index_dtype(offer)));
  const ing_dim tiles = ing_blocks_of(s->length, (int64_t)THREADS * items);
  const ing_access counts = ing_scratch_matrix(offer, ing_index_dtype(offer), s->rows, ing_dim_muli(tiles, DIGITS));
  const ing_access ends = ing_scratch_matrix(offer, counts.dtype, counts.shape[0], counts.shape[1]);
  ing_task *scan = ing_scratch_task(offer, ING_TASK_SCAN, &ends, counts.dtype);
  scan->reducer = ING_REDUCE_SUM;
  ING_PUSH(offer->arena, scan->operands, counts);
  add_sides(offer, s, passes);
  for (int half = 0; half < 2 * passes; half++) {
    const bool is_counting = half % 2 == 0;
    ing_launch *launch = begin_pass(offer, s, half / 2);
    ing_emit_size(launch, "tile_count", tiles);
    ing_emit_divider(launch, "per_row", tiles);
    ing_emit(launch,
             "ING_DEVICE index_t *groups(const Params &p) { return %s; }\n"
             "constexpr bool COUNTS = %d, IS_LAST = %d;\nconstexpr int ITEMS = %d;\n#include \"sort_digits.cuh\"\n",
             ing_emit_pointer(launch, is_counting ? &counts : &ends, true), is_counting, half / 2 == passes - 1, items);
    launch->grid[0] = ing_dim_mul(s->rows, tiles);
    if (is_counting) ing_emit_long_scan(offer, scan);
  }
}

void ing_emit_sorting(ing_offer *offer, const ing_sorting *sorting) {
  sort s = describe(sorting);
  const bool is_wide = ing_index_dtype(offer) == ING_I64;
  if (sorting->bound && largest_value(sorting->bound, is_wide) > UINT32_MAX) s.key_type = ING_U64;
  (sorting->by_digits ? emit_by_digits : emit_by_ranks)(offer, &s, is_wide);
}

bool ing_sorting_is_sensible(const ing_sorting *sorting) {
  return !sorting->by_digits || ing_dim_typical(describe(sorting).length) > SHORTEST_FOR_DIGITS;
}

double ing_sorting_us(const ing_offer *offer, const ing_sorting *sorting) {
  const sort s = describe(sorting);
  const double length = (double)ing_dim_typical(s.length), kept = fmax(1, (double)ing_dim_typical(s.kept));
  const double rows = (double)ing_dim_typical(s.rows), launch_us = ing_streaming_us(offer, 0, 1);
  if (sorting->by_digits) {
    const double bytes = rows * length * (3.0 * (double)ing_dtype_size(s.key_type) + 8);
    return digit_count(&s, false) * (7 * launch_us + ing_streaming_us(offer, 1.5 * bytes, INFINITY));
  }
  // A multiprocessor makes so many comparisons, or steps of a search, in a microsecond.
  double us = 2 * launch_us + rows * length * fmin(length, THREADS) / (5e4 * offer->gpu->multiprocessors);
  for (int64_t part = THREADS; (double)part < length; part *= FAN_IN) {
    const double part_kept = fmin(kept, (double)part), steps = log2(2 * part_kept), parts = ceil(length / (double)part);
    us += launch_us + 0.3 * steps +
          rows * parts * part_kept * fmin(parts, FAN_IN) * steps / (6e3 * offer->gpu->multiprocessors);
  }
  return us;
}

static void emit_candidate(ing_offer *offer, const void *state) { ing_emit_sorting(offer, state); }

void ing_offer_sort(ing_offer *offer) {
  for (int by_digits = 0; offer->task->kind == ING_TASK_SORT && by_digits < 2; by_digits++) {
    const ing_sorting sorting = {offer->task, by_digits};
    if (!ing_sorting_is_sensible(&sorting)) continue;
    ing_add_candidate(
        offer, (ing_candidate){by_digits ? "sort_by_digits" : "sort_by_ranks", 1, ing_sorting_us(offer, &sorting),
                               emit_candidate, ing_arena_copy(offer->arena, &sorting, 1, sizeof sorting)});
  }
}
