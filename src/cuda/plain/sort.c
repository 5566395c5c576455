// Sort tasks, which are also top-k. kernels/sort.cuh has the method.
#include <inttypes.h>

#include "cuda/plain/plain.h"

enum { THREADS = 256, FAN_IN = 16 };

typedef struct sort {
  const ing_task *task;
  ing_dim rows, length, kept;
  bool merges;
  ing_access keys[2], positions[2];
} sort;

static void emit_sides(ing_launch *launch, const sort *s, const char *name, const char *type, const ing_access *sides) {
  const char *even = s->merges ? ing_emit_pointer(launch, &sides[0], true) : "nullptr";
  const char *odd = s->merges ? ing_emit_pointer(launch, &sides[1], true) : "nullptr";
  ing_emit(launch, "ING_DEVICE %s *%s(const Params &p, int side) { return side ? %s : %s; }\n", type, name, odd, even);
}

static void emit_pass(ing_offer *offer, const sort *s, int pass, int64_t run) {
  ing_graph *graph = offer->schedule->graph;
  const ing_dim part = ing_dim_const(graph, pass == 0 ? run : run / FAN_IN);
  const ing_dim part_kept = pass == 0 ? part : ing_dim_min(s->kept, part);
  const ing_dim slots = ing_dim_mul(ing_dim_ceil_div(s->length, part), part_kept);
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_epilogue(launch, s->task, "Out", 1);
  ing_emit_element(launch, "element", &s->task->operands.items[0]);
  ing_emit_size(launch, "row_count", s->rows);
  ing_emit_size(launch, "length", s->length);
  ing_emit_size(launch, "kept", s->kept);
  ing_emit_size(launch, "slot_count", slots);
  ing_emit_divider(launch, "per_row", slots);
  ing_emit_divider(launch, "per_run", part_kept);
  const bool long_keys = ing_dtype_size(ing_compute_type(s->task->operands.items[0].dtype)) == 8;
  emit_sides(launch, s, "keys", long_keys ? "ing_u64" : "unsigned", s->keys);
  emit_sides(launch, s, "positions", "index_t", s->positions);
  ing_emit(launch,
           "constexpr bool DESCENDING = %d;\nconstexpr ing_i64 RUN = %" PRId64
           "LL;\n"
           "constexpr int PASS = %d, FAN_IN = %d, THREADS = %d;\n#include \"sort.cuh\"\n",
           s->task->descending, run, pass, FAN_IN, THREADS);
  const ing_dim blocks = ing_blocks_of(ing_dim_mul(s->rows, slots), THREADS);
  launch->grid[0] = pass == 0 ? blocks : ing_dim_mul(blocks, ing_dim_less(part, s->length));
  launch->threads = THREADS;
}

void ing_emit_sort(ing_offer *offer, const ing_task *task) {
  const ing_access *x = &task->operands.items[0];
  const int last = task->space.rank - 1;
  sort s = {task, ing_space_count(task, 0, last), x->shape[last], task->space.dims[last]};
  const int64_t limit = ing_index_dtype(offer) == ING_I32 ? INT32_MAX : INT64_C(1) << 40;
  const int64_t longest = ing_dim_upper(s.length) < limit ? ing_dim_upper(s.length) : limit;
  s.merges = longest > THREADS;
  for (int side = 0; s.merges && side < 2; side++) {
    const ing_dim count = ing_dim_mul(s.rows, s.length);
    s.keys[side] =
        ing_scratch_access(offer, ing_dtype_size(ing_compute_type(x->dtype)) == 8 ? ING_U64 : ING_U32, count);
    s.positions[side] = ing_scratch_access(offer, ing_index_dtype(offer), count);
  }
  int64_t run = s.merges ? THREADS : ing_power_of_two_above(longest);
  emit_pass(offer, &s, 0, run);
  for (int pass = 1; run < longest; pass++) {
    run *= FAN_IN;
    emit_pass(offer, &s, pass, run);
  }
}

static void emit_task(ing_offer *offer, const void *state) { ing_emit_sort(offer, state); }

void ing_offer_sort(ing_offer *offer) {
  if (offer->task->kind == ING_TASK_SORT) {
    ing_add_candidate(offer,
                      (ing_candidate){"sort_by_rank", 1, 3 * ing_task_us(offer, offer->task), emit_task, offer->task});
  }
}
