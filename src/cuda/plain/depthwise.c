// Depthwise convolutions, and others whose groups have few input channels. kernels/depthwise.cuh has the method.
#include <math.h>

#include "cuda/plain/tiles.h"

enum { MOST_GROUP = 7, MOST_REGISTERS = 232, MOST_PATCH = 320, MOST_PRODUCTS = 2400 };

typedef struct variant {
  ing_tiling tiling;
  int group, group_outputs, width, input_width, patch[2], ahead;
  int slots, chunks, tiles, rounds, threads, resident_blocks;
} variant;

static ing_dim block_count(const variant *v) {
  return ing_dim_muli(ing_dim_mul(v->tiling.conv->space.dims[0], ing_parts_per_image(&v->tiling)), v->chunks);
}

static void emit_depthwise(ing_offer *offer, const void *state) {
  const variant *v = state;
  const ing_task *task = offer->task;
  const ing_access *x = &task->operands.items[0];
  ing_access sums;
  ing_launch *launch = ing_begin_tiled(offer, &v->tiling, x, v->width, &sums);
  ing_emit_taps(launch, task, v->width);
  ing_emit(launch,
           "typedef %s Input;\nconstexpr int GROUP = %d, GROUP_OUTPUTS = %d, INPUT_WIDTH = %d;\n"
           "constexpr int AHEAD = %d, SLOTS = %d, CHUNKS = %d, TILES = %d, ROUNDS = %d;\n"
           "constexpr int THREADS = %d, RESIDENT_BLOCKS = %d;\n#include \"depthwise.cuh\"\n",
           ing_lanes_type(launch, x, v->input_width, false), v->group, v->group_outputs, v->input_width, v->ahead,
           v->slots, v->chunks, v->tiles, v->rounds, v->threads, v->resident_blocks);
  launch->grid[0] = block_count(v);
  launch->threads = v->threads;
  launch->prefers_cache = ing_is_long(offer, task);
  ing_end_tiled(offer, &v->tiling, &sums);
}

static int taps_of(const ing_task *task, const variant *v) {
  return (int)(task->window.kernel[0] * task->window.kernel[1]) * v->group;
}

// Works out how far ahead a thread loads and how many blocks fit on a multiprocessor. Returns false if it would spill.
static bool budget_registers(const ing_task *task, variant *v) {
  const ing_window *window = &task->window;
  for (int axis = 0; axis < 2; axis++) {
    v->patch[axis] = (int)((v->tiling.tile[axis] - 1) * window->strides[axis] +
                           (window->kernel[axis] - 1) * window->dilations[axis] + 1);
  }
  const int row_registers =
      v->patch[1] * (int)ing_divide_up(v->input_width * (int64_t)ing_dtype_size(task->operands.items[0].dtype), 4);
  const int open_rows = (int)fmin(
      v->tiling.tile[0], (double)ing_divide_up((window->kernel[0] - 1) * window->dilations[0] + 1, window->strides[0]));
  v->ahead = (int)fmin(v->patch[0] - 1, fmax(1, floor(40.0 / row_registers)));
  const int registers = 20 +
                        (taps_of(task, v) + open_rows * v->tiling.tile[1] + 3 + (int)window->kernel[1]) * v->width +
                        (v->ahead + 1) * row_registers;
  v->resident_blocks = (int)fmax(1, floor(65536.0 / (v->threads * (double)registers)));
  return registers <= MOST_REGISTERS && v->patch[0] * v->patch[1] <= MOST_PATCH &&
         v->tiling.tile[0] * v->tiling.tile[1] * taps_of(task, v) * v->width <= MOST_PRODUCTS;
}

// Splits the channels among blocks so that few threads idle, and a pixel's piece is at least a cache line.
static void shape_block(const ing_task *task, variant *v, int threads) {
  const int64_t vectors = ing_divide_up(ing_dim_value(task->space.dims[3]), v->width);
  const int64_t tiles = (int64_t)fmax(1, (double)ing_dim_typical(ing_parts_per_image(&v->tiling)));
  const int vector_bytes = v->width * (int)ing_dtype_size(task->operands.items[0].dtype);
  double best = 0;
  for (int slots = 1; slots <= threads && slots <= vectors; slots++) {
    const int64_t chunks = ing_divide_up(vectors, slots);
    const int64_t blocks = ing_divide_up(tiles, threads / slots);
    const int64_t rows = ing_divide_up(tiles, blocks);
    const int64_t used = ing_divide_up(slots * rows, 32) * 32;
    const int piece = slots * vector_bytes;
    const double lines = chunks == 1 || piece % 128 == 0 ? 1
                         : piece % 32 == 0               ? piece / (piece + 24.0)
                                                         : piece / (piece + 96.0);
    const double score =
        (double)(vectors * tiles) / (double)(chunks * blocks * used) * lines * (1 + 0.02 * log2((double)(rows * used)));
    if (score > best) {
      best = score;
      v->slots = slots;
      v->chunks = (int)chunks;
      v->tiles = (int)rows;
      v->threads = (int)used;
    }
  }
  v->tiling.tiles_per_part = v->tiles;
}

static double estimate_us(const ing_offer *offer, const variant *v) {
  const ing_task *task = offer->task;
  const double outputs = v->tiling.tile[0] * v->tiling.tile[1];
  const double loads = v->patch[0] * v->patch[1];
  const double narrow = ing_dtype_size(task->operands.items[0].dtype) < 4;
  const double work = 25 + outputs * (v->width * (taps_of(task, v) + 6) + 6) + loads * (3 + narrow * v->input_width);
  const double setup = 40 + taps_of(task, v) * (1 + v->width / 2.0);
  const double blocks = fmax(1, (double)ing_dim_typical(block_count(v)));
  const double per_multiprocessor = ceil(blocks / offer->gpu->multiprocessors);
  const double waves = ceil(per_multiprocessor / v->resident_blocks);
  const double warps = per_multiprocessor * v->threads / 32;
  // The first wave sets itself up while the kernel before still runs.
  const double issue_us = fmax(ceil(warps / 4), 1.5) * (work * v->rounds + setup * (waves - 0.7) / waves) / 1500;
  const double waiting_us =
      0.45 * (waves * v->rounds * (1 + 0.3 * (v->patch[0] - 1 - v->ahead) / (v->ahead + 1)) + 0.6 * (waves - 1) - 1);
  const double reread = loads / (outputs * (double)(task->window.strides[0] * task->window.strides[1]));
  const double bytes = ing_task_estimate(offer->schedule, task, NULL).bytes * (0.9 + 0.06 * reread);
  const double memory_us = ing_streaming_us(offer, bytes, blocks) - ing_streaming_us(offer, 0, 1);
  return ing_streaming_us(offer, 0, 1) + hypot(memory_us, issue_us + 0.5 * waiting_us);
}

static void add_variant(ing_offer *offer, const variant *v) {
  const char *rounds = v->rounds > 1 ? ing_arena_format(offer->arena, "x%d", v->rounds) : "";
  const char *name = ing_arena_format(offer->arena, "depthwise_%s_%dx%dx%d_%dx%d%s",
                                      ing_dtype_suffix(offer->task->operands.items[0].dtype), v->tiling.tile[0],
                                      v->tiling.tile[1], v->width, v->slots, v->tiles, rounds);
  ing_offer_tiled(offer, (ing_candidate){name, 1, estimate_us(offer, v), emit_depthwise, v, .style = v->width},
                  sizeof(*v));
}

// Returns whether any tile fits in the registers.
static bool offer_tiles(ing_offer *offer, variant base) {
  static const int tiles[][2] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 2}, {4, 4}, {8, 2}, {8, 4}, {4, 8},
                                 {3, 4}, {5, 4}, {3, 5}, {5, 5}, {1, 7}, {2, 7}, {7, 1}, {7, 2}, {7, 4}, {16, 2}};
  bool any = false;
  for (int t = 0; t < ING_COUNT_OF(tiles); t++) {
    variant v = base;
    v.tiling = (ing_tiling){offer->task, {tiles[t][0], tiles[t][1]}, 1};
    shape_block(offer->task, &v, 128);
    if (!budget_registers(offer->task, &v)) {
      continue;
    }
    any = true;
    add_variant(offer, &v);
    if (ing_dim_typical(block_count(&v)) >= INT64_C(8) * v.resident_blocks * offer->gpu->multiprocessors &&
        ing_dim_typical(ing_parts_per_image(&v.tiling)) >= 16) {
      v.rounds = 4;
      v.tiling.tiles_per_part *= v.rounds;
      add_variant(offer, &v);
    }
  }
  return any;
}

void ing_offer_depthwise(ing_offer *offer) {
  const ing_task *task = offer->task;
  if (!ing_can_tile(offer, task)) {
    return;
  }
  const ing_access *x = &task->operands.items[0];
  const int64_t group = ing_dim_value(task->operands.items[1].shape[3]);
  const int64_t outputs = ing_dim_value(task->space.dims[3]) / task->groups;
  // One wide group is a product for the tensor cores.
  if (group > MOST_GROUP || (outputs > 8 && task->groups == 1)) {
    return;
  }
  const int widest = group == outputs ? (int)fmax((double)group, ing_vector_length(offer, x, 8, false)) : 4;
  bool any = false;
  for (int width = 8; width >= 1 && !(any && width * ing_dtype_size(x->dtype) < 4); width /= 2) {
    // A thread takes whole groups, or a part of one.
    if (width <= widest && (width % outputs == 0 || outputs % width == 0)) {
      const int input_width = (int)(ing_divide_up(width, outputs) * group);
      any |= offer_tiles(offer, (variant){.group = (int)group,
                                          .group_outputs = (int)outputs,
                                          .width = width,
                                          .input_width = input_width,
                                          .rounds = 1});
    }
  }
}
