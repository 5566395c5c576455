// Matrix products of doubles and of wide integers. kernels/tiled_product.cuh has the method.
#include <math.h>

#include "cuda/plain/plain.h"

enum { FEWEST_LINES = 8 };

// A multiprocessor makes about 32 products of doubles a cycle, once it has a large tile's threads.
double ing_square_tiles_us(const ing_offer *offer, int tile, double blocks, double depth) {
  return depth * fmax(ceil(blocks / offer->gpu->multiprocessors) * tile * (tile + 8), 2048) / (32 * 1700.0);
}

static ing_dim rows_of(const ing_task *task) { return task->operands.items[0].shape[task->batch_rank]; }
static ing_dim columns_of(const ing_task *task) { return task->space.dims[task->space.rank - 1]; }

static ing_dim tile_count(const ing_task *task, int tile) {
  const ing_dim each = ing_dim_mul(ing_blocks_of(rows_of(task), tile), ing_blocks_of(columns_of(task), tile));
  return ing_dim_mul(ing_space_count(task, 0, task->batch_rank), each);
}

static void emit_product(ing_offer *offer, const void *state) {
  const int tile = *(const int *)state;
  const ing_task *task = offer->task;
  const ing_access *a = &task->operands.items[0], *b = &task->operands.items[1];
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_epilogue(launch, task, "Out", ING_SQUARE_SIDE);
  ing_emit_element(launch, "a", a);
  ing_emit_element(launch, "b", b);
  ing_emit_size(launch, "rows", rows_of(task));
  ing_emit_size(launch, "columns", columns_of(task));
  ing_emit_size(launch, "depth", a->shape[a->rank - 1]);
  ing_emit_divider(launch, "per_row", ing_blocks_of(columns_of(task), tile));
  ing_emit_divider(launch, "per_item", ing_blocks_of(rows_of(task), tile));
  ing_emit(launch,
           "typedef ing_%s Value;\nconstexpr int TILE = %d;\nconstexpr bool A_ALONG = %d, B_ALONG = %d;\n"
           "#include \"tiled_product.cuh\"\n",
           ing_dtype_suffix(ing_compute_type(a->dtype)), tile, ing_access_is_dense(a, a->rank - 1),
           ing_access_is_dense(b, b->rank - 2));
  launch->grid[0] = tile_count(task, tile);
  launch->threads = ing_square_threads(tile);
}

void ing_offer_tiled_product(ing_offer *offer) {
  static const int tiles[] = {32, 64};
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_MATMUL || task->weight_block) return;
  const ing_access *a = &task->operands.items[0];
  if (ing_compute_type(a->dtype) == ING_F32 || ing_dim_typical(rows_of(task)) < FEWEST_LINES ||
      ing_dim_typical(columns_of(task)) < FEWEST_LINES) {
    return;
  }
  const double depth = (double)ing_dim_typical(a->shape[a->rank - 1]);
  for (int i = 0; i < ING_COUNT_OF(tiles); i++) {
    const double blocks = (double)ing_dim_typical(tile_count(task, tiles[i]));
    const double us = ing_task_us(offer, task) + ing_square_tiles_us(offer, tiles[i], blocks, depth);
    const char *name = ing_arena_format(offer->arena, "tiled_%s_%d", ing_dtype_suffix(a->dtype), tiles[i]);
    ing_add_candidate(offer, (ing_candidate){name, 1, us, emit_product, &tiles[i]});
  }
}
