// Scan tasks: running sums and products.
#include <math.h>

#include "cuda/plain/plain.h"

enum { THREADS = 256, ITEMS = 4 };

typedef struct variant {
  bool serial;
  int split;
} variant;

static void emit_launch(ing_offer *offer, const variant *v, const ing_access *totals, bool finds_totals) {
  const ing_task *task = offer->task;
  const int last = task->space.rank - 1;
  const ing_dim rows = ing_space_count(task, 0, last);
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\ntypedef %s Reducer;\n",
           ing_reducer_type(launch, task->reducer, task->operands.items[0].dtype));
  ing_emit_epilogue(launch, task, "Out", 1);
  ing_emit_element(launch, "element", &task->operands.items[0]);
  ing_emit_size(launch, "row_count", rows);
  ing_emit_size(launch, "length", task->space.dims[last]);
  ing_emit(launch,
           "ING_DEVICE Reducer::Value *totals(const Params &p) { return %s; }\n"
           "constexpr bool SERIAL = %d, TOTALS = %d;\nconstexpr int THREADS = %d, ITEMS = %d, SPLIT = %d;\n"
           "#include \"scan.cuh\"\n",
           totals ? ing_emit_pointer(launch, totals, true) : "nullptr", v->serial, finds_totals, THREADS, ITEMS,
           v->split);
  launch->grid[0] = v->serial ? ing_blocks_of(rows, THREADS) : ing_dim_muli(rows, v->split);
  launch->threads = THREADS;
}

static void emit_scan(ing_offer *offer, const void *state) {
  const variant *v = state;
  if (v->split == 1) {
    emit_launch(offer, v, NULL, false);
    return;
  }
  const ing_dim count = ing_dim_muli(ing_space_count(offer->task, 0, offer->task->space.rank - 1), v->split);
  const ing_access totals = ing_scratch_access(offer, ing_compute_type(offer->task->operands.items[0].dtype), count);
  emit_launch(offer, v, &totals, true);
  emit_launch(offer, v, &totals, false);
}

void ing_offer_scan(ing_offer *offer) {
  static const variant variants[] = {{false, 1}, {true, 1}, {false, THREADS}};
  static const char *const names[] = {"scan_block", "scan_serial", "scan_split"};
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_SCAN) {
    return;
  }
  const ing_dim length = task->space.dims[task->space.rank - 1];
  const double rows = (double)ing_dim_typical(ing_space_count(task, 0, task->space.rank - 1));
  const double bytes = ing_task_estimate(offer->schedule, task, NULL).bytes;
  for (int i = 0; i < ING_COUNT_OF(variants); i++) {
    const variant *v = &variants[i];
    const double blocks = v->serial ? ceil(rows / THREADS) : rows * v->split;
    const double steps = ceil((double)ing_dim_typical(length) / (v->serial ? 1 : THREADS * ITEMS * v->split));
    const double waves = ceil(blocks / (8.0 * offer->gpu->multiprocessors));
    const double launch_us = ing_streaming_us(offer, bytes, blocks) + waves * steps * (v->serial ? 0.3 : 0.8);
    if (v->split == 1 || ing_dim_upper(length) > THREADS * ITEMS) {
      ing_add_candidate(offer, (ing_candidate){names[i], 1, launch_us * (v->split > 1 ? 2 : 1), emit_scan, v});
    }
  }
}
