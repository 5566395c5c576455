// Scan tasks: running sums and products. kernels/scan.cuh has the method.
#include <math.h>

#include "cuda/plain/plain.h"

enum { THREADS = 256, ITEMS = 4, TILE = THREADS * ITEMS, MOST_PIECES = 1024 };

typedef enum method { WHOLE_ROWS, SERIAL, PIECES, METHOD_COUNT } method;

typedef struct scan {
  const ing_task *task;
  method method;
  ing_dim rows, length, piece_length, pieces;
} scan;

static scan plan_scan(const ing_task *task, method how) {
  const int last = task->space.rank - 1;
  scan s = {task, how, ing_space_count(task, 0, last), task->space.dims[last]};
  const ing_dim one = ing_dim_const(ing_dim_graph(s.length), 1);
  s.piece_length = how == PIECES
                       ? ing_dim_muli(ing_dim_max(ing_blocks_of(s.length, (int64_t)MOST_PIECES * TILE), one), TILE)
                       : s.length;
  s.pieces = how == PIECES ? ing_dim_ceil_div(s.length, s.piece_length) : one;
  return s;
}

static void emit_launch(ing_offer *offer, const scan *s, const ing_access *totals, bool finds_totals) {
  const ing_access *x = &s->task->operands.items[0];
  const int items = s->method == SERIAL ? 1 : ITEMS;
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\ntypedef %s Reducer;\n",
           ing_reducer_type(launch, s->task->reducer, x->dtype));
  ing_emit_epilogue(launch, s->task, "Out", items);
  ing_emit_elements(launch, "elements", x, items);
  ing_emit_size(launch, "row_count", s->rows);
  ing_emit_size(launch, "length", s->length);
  ing_emit_size(launch, "piece_count", s->pieces);
  ing_emit_size(launch, "piece_length", s->piece_length);
  ing_emit_divider(launch, "per_row", s->pieces);
  ing_emit(launch,
           "ING_DEVICE Reducer::Value *totals(const Params &p) { return %s; }\n"
           "constexpr bool SERIAL = %d, TOTALS = %d;\nconstexpr int THREADS = %d;\n#include \"scan.cuh\"\n",
           totals ? ing_emit_pointer(launch, totals, true) : "nullptr", s->method == SERIAL, finds_totals, THREADS);
  launch->grid[0] = s->method == SERIAL ? ing_blocks_of(s->rows, THREADS) : ing_dim_mul(s->rows, s->pieces);
  launch->threads = THREADS;
}

static void emit_scan(ing_offer *offer, const void *state) {
  const scan *s = state;
  if (s->method != PIECES) {
    emit_launch(offer, s, NULL, false);
    return;
  }
  const ing_access totals =
      ing_scratch_access(offer, ing_compute_type(s->task->operands.items[0].dtype), ing_dim_mul(s->rows, s->pieces));
  emit_launch(offer, s, &totals, true);
  emit_launch(offer, s, &totals, false);
}

void ing_emit_long_scan(ing_offer *offer, const ing_task *task) {
  const scan s =
      plan_scan(task, ing_dim_upper(task->space.dims[task->space.rank - 1]) > 4 * TILE ? PIECES : WHOLE_ROWS);
  emit_scan(offer, &s);
}

static double estimate_us(const ing_offer *offer, const scan *s) {
  const double rows = (double)ing_dim_typical(s->rows);
  const double blocks = s->method == SERIAL ? ceil(rows / THREADS) : rows * (double)ing_dim_typical(s->pieces);
  const double steps = ceil((double)ing_dim_typical(s->piece_length) / (s->method == SERIAL ? 8 : TILE));
  const double waves = ceil(blocks / (8.0 * offer->gpu->multiprocessors));
  const double bytes = ing_task_estimate(offer->schedule, s->task, NULL).bytes;
  return (ing_streaming_us(offer, bytes, blocks) + 0.7 * waves * steps) * (s->method == PIECES ? 1.7 : 1);
}

void ing_offer_scan(ing_offer *offer) {
  static const char *const names[] = {"scan_block", "scan_serial", "scan_split"};
  for (method how = 0; offer->task->kind == ING_TASK_SCAN && how < METHOD_COUNT; how++) {
    const scan s = plan_scan(offer->task, how);
    if (how == PIECES && ing_dim_upper(s.length) <= TILE) continue;
    ing_add_candidate(offer, (ing_candidate){names[how], 1, estimate_us(offer, &s), emit_scan,
                                             ing_arena_copy(offer->arena, &s, 1, sizeof s)});
  }
}
