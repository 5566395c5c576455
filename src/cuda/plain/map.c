// Map tasks: element-wise work, copies, gathers and transposes.
#include <math.h>

#include "cuda/plain/plain.h"

void ing_finish_map(ing_launch *launch, const ing_map_shape *shape) {
  const ing_task *task = shape->task;
  const int last = task->space.rank - 1;
  const ing_dim rows = ing_space_count(task, 0, last);
  const ing_dim vectors = ing_blocks_of(task->space.dims[last], shape->width);
  ing_emit_epilogue(launch, task, "Out", shape->width);
  ing_emit_size(launch, "row_count", rows);
  ing_emit_block_index(launch, 1);
  ing_emit_size(launch, "vector_count", vectors);
  ing_emit_divider(launch, "per_vector", vectors);
  ing_emit(launch, "constexpr int THREADS = %d, ITEMS = %d, ROW_TILE_BITS = %d;\n#include \"map.cuh\"\n",
           shape->threads, shape->items, shape->row_tile_bits);
  const ing_dim tiles = ing_dim_mul(ing_blocks_of(rows, 1 << shape->row_tile_bits), vectors);
  launch->grid[0] = ing_blocks_of(tiles, shape->threads * shape->items >> shape->row_tile_bits);
  launch->threads = shape->threads;
  launch->prefers_cache = ing_is_long(launch->offer, launch->offer->task);
}

static void emit_map(ing_offer *offer, const void *state) {
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "typedef float Result;\nING_DEVICE void primitive(const Params &, index_t, index_t, Result *) {}\n");
  ing_finish_map(launch, state);
}

// An axis other than the last along which some tensor is dense, or -1.
static int transposed_axis(const ing_task *task) {
  const int last = task->space.rank - 1;
  for (int i = 0; i < ing_task_access_count(task); i++) {
    const ing_access *access = ing_task_access(task, i);
    if (access->rank != task->space.rank || ing_access_is_dense(access, last) || ing_access_is_uniform(access, last)) {
      continue;
    }
    for (int axis = last - 1; axis >= 0; axis--) {
      if (ing_dim_is(access->strides[axis], 1) && access->shape[axis] == task->space.dims[axis] &&
          ing_dim_typical(access->shape[axis]) >= 4) {
        return axis;
      }
    }
  }
  return -1;
}

static const ing_task *with_rows_along(const ing_offer *offer, int axis) {
  const int last = offer->task->space.rank - 1;
  int order[ING_MAX_RANK];
  for (int k = 0; k <= last; k++) {
    order[k] = k == last ? last : k == last - 1 ? axis : k + (k >= axis);
  }
  return ing_permute_task(offer, offer->task, order);
}

static void add_map(ing_offer *offer, ing_map_shape shape, double handicap) {
  const ing_task *task = shape.task;
  const double count = (double)ing_dim_typical(ing_space_count(task, 0, task->space.rank));
  const double blocks = ceil(count / (shape.width * shape.items * shape.threads));
  const double bytes = ing_task_estimate(offer->schedule, offer->task, NULL).bytes;
  // More work for a thread pays only once there are waves of blocks to spare.
  const double waves = blocks * shape.threads / (2048.0 * offer->gpu->multiprocessors);
  const double speed = shape.items == 1 ? 1 : waves >= 2 ? 1.03 : 0.97;
  const char *tile = shape.row_tile_bits ? ing_arena_format(offer->arena, "_t%d", 1 << shape.row_tile_bits) : "";
  ing_add_candidate(offer, (ing_candidate){.name = ing_arena_format(offer->arena, "map_%dx%dx%d%s", shape.threads,
                                                                    shape.items, shape.width, tile),
                                           .estimate_us = handicap * ing_streaming_us(offer, bytes, blocks) / speed,
                                           .emit = emit_map,
                                           .state = ing_arena_copy(offer->arena, &shape, 1, sizeof(shape))});
}

void ing_offer_map(ing_offer *offer) {
  if (offer->task->kind != ING_TASK_MAP) {
    return;
  }
  const int axis = transposed_axis(offer->task);
  const ing_task *task = axis < 0 ? offer->task : with_rows_along(offer, axis);
  const int width = ing_natural_width(offer, task);
  const int64_t vectors = ing_dim_typical(ing_space_count(task, 0, task->space.rank)) / width;
  const bool fills_gpu = vectors >= INT64_C(1024) * offer->gpu->multiprocessors;
  ing_map_shape shape = {task, width, fills_gpu ? 256 : 128, 1, 0};
  if (axis >= 0) {
    const int64_t extent = ing_dim_typical(offer->task->space.dims[axis]);
    shape.row_tile_bits = extent <= 4 ? 2 : extent <= 8 ? 3 : 4;
  }
  add_map(offer, shape, 1);
  if (fills_gpu) {
    shape.items = width >= 4 ? 2 : 4;
    add_map(offer, shape, 1);
  }
  if (fills_gpu && shape.row_tile_bits == 4) {
    shape.row_tile_bits = 5;
    add_map(offer, shape, 1.01);
  }
}
