// Candidates for kernels/matvec_packed.cuh, which runs any matmul with quantised weights, and suits a few rows.
#include <math.h>

#include "cuda/plain/plain.h"

enum { SHARED_BYTES = 48 << 10, MANY_ROWS = 256 };

typedef struct variant {
  bool has_tensor_cores;
  int rows, tiles, warps, steps;
} variant;

static int64_t column_blocks(const ing_task *task, const variant *v) {
  return ing_divide_up(ing_dim_value(task->operands.items[1].shape[1]), (int64_t)16 * v->tiles);
}

static void emit(ing_offer *offer, const void *state) {
  const variant *v = state;
  const ing_task *task = offer->task;
  const ing_access *a = &task->operands.items[0];
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\n");
  ing_emit_epilogue(launch, task, "Out", 1);
  ing_emit_size(launch, "row_count", a->shape[0]);
  ing_emit_size(launch, "input_stride", a->strides[1]);
  ing_emit_codes(launch, task);
  ing_emit(launch, "ING_DEVICE auto input(const Params &p, index_t row) { return %s",
           ing_emit_pointer(launch, a, false));
  ing_emit(launch, " + row * %s; }\n", ing_emit_dim(launch, a->strides[0]));
  ing_emit(launch,
           "typedef %s Input;\n#define TENSOR_CORES %d\n#define ON_OVERFLOW(p) %s\n"
           "constexpr int ROWS = %d, TILES = %d, WARPS = %d, STEPS = %d;\n#include \"matvec_packed.cuh\"\n",
           ing_lanes_type(launch, a, 4, false), v->has_tensor_cores,
           task->overflow_fault < 0 ? "(void)0" : ing_emit_fault(launch, task->overflow_fault), v->rows, v->tiles,
           v->warps, v->steps);
  launch->grid[0] = ing_dim_muli(ing_blocks_of(a->shape[0], v->rows), column_blocks(task, v));
  launch->threads = 32 * v->warps;
}

// How many tiles of the depth a warp has on their way, if that may take this many registers.
static int steps_within(const ing_task *task, const variant *v, int budget) {
  const int bits = ing_dtype_bits(task->operands.items[1].dtype);
  const int input_bytes = (int)ing_dtype_size(task->operands.items[0].dtype);
  const int registers = 6 * v->tiles + 16 / bits * input_bytes * (v->has_tensor_cores ? v->rows / 8 : v->rows);
  const int64_t each = ing_divide_up(ing_dim_value(task->operands.items[1].shape[0]) * bits, (int64_t)256 * v->warps);
  return (int)ing_divide_up(each, ing_divide_up(each, ing_max(1, budget / registers)));
}

static void offer_variant(ing_offer *offer, variant v) {
  const ing_task *task = offer->task;
  const ing_access *codes = &task->operands.items[1];
  const int bits = ing_dtype_bits(codes->dtype);
  const int64_t depth = ing_dim_value(codes->shape[0]), depth_tiles = ing_divide_up(depth * bits, 256);
  if (v.warps * v.rows * (16 * v.tiles + 4) * 4 > SHARED_BYTES || (v.warps > 2 && v.warps >= 2 * depth_tiles)) return;
  const int64_t each = ing_divide_up(depth_tiles, v.warps);
  const int64_t rounds = ing_divide_up(each, v.steps);
  const double row_blocks = (double)ing_divide_up(ing_dim_typical(task->operands.items[0].shape[0]), v.rows);
  const double blocks = row_blocks * (double)column_blocks(task, &v);
  const double weights = (double)depth * 16 * v.tiles;  // of a block
  const double instructions = v.has_tensor_cores ? 2 + v.rows / 8.0 * (0.4 + 1.0 / v.tiles) : 4 + 1.2 * v.rows;
  const double busy_us = ceil(blocks / offer->gpu->multiprocessors) * weights * instructions / (100 * 1700);
  const double waiting_us = (0.6 * (double)rounds + 0.05 * (double)each * v.tiles) *
                            ceil(blocks * v.warps / (24.0 * offer->gpu->multiprocessors));
  const double reading_us = ing_streaming_us(offer, blocks / row_blocks * weights * bits / 8, blocks);
  const char *name = ing_arena_format(offer->arena, "matvec_u%d_%s_%dx%d_warps%dx%d", bits,
                                      v.has_tensor_cores ? "f16" : "f32", v.rows, 16 * v.tiles, v.warps, v.steps);
  ing_add_candidate(offer, (ing_candidate){name, 1, fmax(reading_us, 1 + busy_us) + 0.2 * busy_us + waiting_us, emit,
                                           ing_arena_copy(offer->arena, &v, 1, sizeof v)});
}

bool ing_is_worth_expanding(const ing_task *task) {
  return ing_dim_typical(task->operands.items[0].shape[0]) > (task->multiply_type == ING_F16 ? 64 : 16);
}

void ing_offer_packed_matvec(ing_offer *offer) {
  const ing_task *task = offer->task;
  const int64_t rows = ing_dim_typical(task->operands.items[0].shape[0]);
  variant v = {task->multiply_type == ING_F16 && ing_has_whole_zeros(offer, task)};
  const int least = v.has_tensor_cores ? 8 : 1;
  v.rows = (int)ing_power_of_two_above(rows < least ? least : rows > (int64_t)4 * least ? (int64_t)4 * least : rows);
  // The GEMM family is sure to win with many rows, so one candidate will do.
  for (v.tiles = 1; v.tiles <= (rows > MANY_ROWS ? 1 : 4); v.tiles *= 2) {
    for (v.warps = 2; v.warps <= (rows > MANY_ROWS ? 2 : 16); v.warps *= 2) {
      // With fewer registers, the next kernel finds room to start beside this one.
      v.steps = steps_within(task, &v, 40);
      offer_variant(offer, v);
      if (rows > MANY_ROWS || steps_within(task, &v, 80) == v.steps) continue;
      v.steps = steps_within(task, &v, 80);
      offer_variant(offer, v);
    }
  }
}
