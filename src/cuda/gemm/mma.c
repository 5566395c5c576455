// Candidates for kernels/gemm_mma.cuh, which runs any GEMM on any GPU.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cuda/gemm/gemm.h"

typedef struct mma_shape {
  int tile_m, tile_n, warp_m, warp_n, warps_k;
} mma_shape;

static const mma_shape shapes[] = {
    {128, 256, 64, 64, 1}, {256, 128, 64, 64, 1}, {128, 128, 64, 64, 1}, {128, 128, 64, 32, 1}, {256, 64, 64, 64, 1},
    {128, 96, 32, 96, 1},  {128, 192, 32, 96, 1}, {128, 64, 32, 32, 1},  {64, 128, 32, 64, 2},  {128, 64, 32, 64, 1},
    {64, 128, 32, 64, 1},  {128, 32, 32, 32, 1},  {64, 64, 32, 32, 1},   {64, 32, 16, 32, 1},   {64, 32, 32, 32, 4},
    {32, 64, 32, 32, 4},   {32, 32, 16, 32, 4},   {16, 32, 16, 32, 4},
};

typedef struct mma_plan {
  const ing_gemm *gemm;
  mma_shape shape;
  ing_packing packing;
  bool copy_a, reuses_a;
  int stages, threads, shared_bytes;
} mma_plan;

static void emit_matmul_row(ing_launch *launch, const ing_gemm *gemm) {
  const int rank = gemm->task->batch_rank;
  const char *item = ing_emit_offset(launch, "item", rank, gemm->a->shape, gemm->a->strides);
  ing_emit(launch, "    return {%s + row * %s};\n", item, ing_emit_dim(launch, gemm->a->strides[rank]));
}

static void emit_convolution_row(ing_launch *launch, const ing_gemm *gemm) {
  const ing_window *window = &gemm->task->window;
  const ing_dim *shape = gemm->task->space.dims, *strides = gemm->a->strides;
  const char *image = ing_emit_coordinate(launch, "row", window->rank + 1, shape, 0);
  ing_emit(launch, "    Row r = {%s * %s};\n", image, ing_emit_dim(launch, strides[0]));
  ing_emit(launch, "    r.offset += item * %s;\n",
           ing_emit_dim(launch, ing_dim_mul(gemm->channels, strides[window->rank + 1])));
  for (int axis = 0; axis < window->rank; axis++) {
    const char *output = ing_emit_coordinate(launch, "row", window->rank + 1, shape, axis + 1);
    ing_emit(launch, "    r.at[%d] = %s * %" PRId64 " - %s;\n", axis, output, window->strides[axis],
             ing_emit_dim(launch, window->pad_before[axis]));
    ing_emit(launch, "    r.offset += r.at[%d] * %s;\n", axis, ing_emit_dim(launch, strides[axis + 1]));
  }
  ing_emit(launch, "    return r;\n");
}

static void emit_depth(ing_launch *launch, const mma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  const int rank = gemm->spatial_rank;
  ing_emit(launch, "  static ING_DEVICE Depth depth(const Params &p, index_t k) {\n");
  ing_emit(launch, "    index_t tap = %s;\n",
           gemm->taps > 1 ? ing_emit_quotient(launch, "k", plan->packing.pitch) : "0");
  ing_emit(launch, "    const index_t channel = k - tap * %s;\n", ing_emit_dim(launch, plan->packing.pitch));
  ing_emit(launch, "    Depth d = {channel * %s};\n", ing_emit_dim(launch, gemm->a->strides[gemm->a->rank - 1]));
  ing_emit(launch, "    d.left = tap < %" PRId64 " ? %s - channel : 0;\n", gemm->taps,
           ing_emit_dim(launch, gemm->channels));
  for (int axis = 0; axis < rank; axis++) {
    ing_emit(launch, "    d.at[%d] = %s * %" PRId64 ";\n", axis,
             ing_emit_coordinate(launch, "tap", rank, gemm->b->shape + 1, axis), gemm->task->window.dilations[axis]);
    ing_emit(launch, "    d.offset += d.at[%d] * %s;\n", axis, ing_emit_dim(launch, gemm->a->strides[axis + 1]));
  }
  ing_emit(launch, "    return d;\n  }\n");
}

// An element of a lies at row.offset + depth.offset, if its coordinates row.at + depth.at are inside the image.
static void emit_source(ing_launch *launch, const mma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  const int rank = gemm->spatial_rank, slots = rank ? rank : 1;
  ing_emit(launch,
           "struct Source {\n  struct Row { index_t offset; int at[%d]; };\n"
           "  struct Depth { index_t offset; int left, at[%d]; };\n"
           "  static ING_DEVICE Row row(const Params &p, index_t item, index_t row) {\n",
           slots, slots);
  (rank ? emit_convolution_row : emit_matmul_row)(launch, gemm);
  ing_emit(launch, "  }\n");
  emit_depth(launch, plan);
  ing_emit(launch,
           "  static ING_DEVICE bool inside(const Params &p, const Row &row, const Depth &d) {\n    return true");
  for (int axis = 0; axis < rank; axis++) {
    ing_emit(launch, " && (unsigned)(row.at[%d] + d.at[%d]) < (unsigned)%s", axis, axis,
             ing_emit_dim(launch, gemm->a->shape[axis + 1]));
  }
  ing_emit(launch,
           ";\n  }\n  static ING_DEVICE auto base(const Params &p) { return %s; }\n"
           "  static ING_DEVICE float load(const Params &p, index_t at) { return ing_load_%s(base(p)[at]); }\n};\n",
           ing_emit_pointer(launch, gemm->a, false), ing_dtype_suffix(gemm->a->dtype));
}

static bool takes_cells(const mma_plan *plan) { return plan->packing.order == ING_BY_CELL; }

static void emit(ing_offer *offer, const void *state) {
  const mma_plan *plan = state;
  const ing_gemm *gemm = plan->gemm;
  const mma_shape *shape = &plan->shape;
  mma_plan source = *plan;
  if (takes_cells(plan)) {
    source.gemm = ing_copy_to_cells(offer, gemm, &plan->packing);
    const ing_dim slabs = ing_dim_divi(ing_gemm_slabs(gemm, &plan->packing), source.gemm->taps);
    source.packing.pitch = ing_dim_muli(slabs, plan->packing.row_bytes / gemm->operand_bytes);
  }
  ing_launch *launch = ing_gemm_begin(offer, gemm, &plan->packing);
  ing_emit(
      launch,
      "#define TILE_M %d\n#define TILE_N %d\n#define WARP_M %d\n#define WARP_N %d\n#define WARPS_K %d\n"
      "#define STAGES %d\n#define COPY_A %d\n#define FIRST_ROW(p, item) (%s)\n#define FIRST_COLUMN(p, item) (%s)\n",
      shape->tile_m, shape->tile_n, shape->warp_m, shape->warp_n, shape->warps_k, plan->stages,
      plan->copy_a + plan->reuses_a, gemm->spatial_rank ? "0" : "item * ROWS(p)",
      gemm->spatial_rank ? "item * COLUMNS(p)" : "0");
  const int slab_elements = plan->packing.row_bytes / gemm->operand_bytes;
  ing_emit(launch, "#define WHOLE_SLABS %d\n",
           source.gemm->channels == source.packing.pitch &&
               ing_dim_divisor(ing_dim_muli(source.packing.pitch, source.gemm->taps)) % slab_elements == 0);
  emit_source(launch, &source);
  ing_emit(launch, "#include \"gemm_mma.cuh\"\n");
  launch->prefers_cache = plan->reuses_a;
  launch->threads = plan->threads;
  launch->shared_bytes = plan->shared_bytes;
  launch->grid[0] = ing_dim_mul(ing_dim_mul(ing_blocks_of(gemm->rows, shape->tile_m), gemm->items),
                                ing_blocks_of(gemm->columns, shape->tile_n));
}

static double tile_count(const mma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  return (double)ing_divide_up(ing_typical_size(gemm->rows), plan->shape.tile_m) *
         (double)ing_divide_up(ing_typical_size(gemm->columns), plan->shape.tile_n) *
         (double)ing_typical_size(gemm->items);
}

// A multiprocessor's clocks for a slab are those of its busiest unit, or the latency of a load if nothing hides it.
static double estimate_us(const ing_gpu *gpu, const mma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  const mma_shape *shape = &plan->shape;
  const double row_bytes = plan->packing.row_bytes, area = shape->tile_m * shape->tile_n;
  const double each = ceil(tile_count(plan) / gpu->multiprocessors);
  const double sums = shape->warp_m * shape->warp_n / 32.0;
  const double resident =
      fmax(1, fmin(fmin(each, floor((double)gpu->shared_per_multiprocessor / (plan->shared_bytes + 1024))),
                   floor(65536 / (plan->threads * (sums + 64)))));
  const double multiply = area * row_bytes / (gemm->operand == ING_OPERAND_F32 ? 400 : 2100);
  const double shared = area * row_bytes * (1.0 / shape->warp_m + 1.0 / shape->warp_n) / 128;
  const double load = (shape->tile_m * (plan->reuses_a ? 0.7 : plan->copy_a ? 1 : 6) + shape->tile_n) * row_bytes / 40;
  const double latency = (plan->copy_a ? 100 + 700.0 / (plan->stages - 1) : 900) / resident;
  // Schedulers with few warps have nothing to issue while one waits at the barrier or works out addresses.
  const double idle = 1 + 128 / (resident * plan->threads);
  const double slab = fmax(0.75 * idle * fmax(multiply, shared) + 0.2 * load, fmax(load, latency));
  const double epilogue = area * fmax(gemm->epilogue_ops / 80, (gemm->read_bytes + gemm->write_bytes) / 20.0);
  const double slabs = (double)ing_typical_size(ing_gemm_slabs(gemm, &plan->packing));
  const double copy =
      takes_cells(plan) ? 1 + 4e6 * (double)ing_typical_size(ing_cell_elements(gemm)) / gpu->bytes_per_second : 0;
  return 1.6 + copy + each * (slabs * slab + epilogue + (shape->warps_k > 1 ? 200 : 0) + 700 / resident) / 1700;
}

static void offer_shape(ing_offer *offer, mma_plan plan) {
  const ing_gemm *gemm = plan.gemm;
  const mma_shape *shape = &plan.shape;
  const int row_bytes = plan.packing.row_bytes, sums = shape->warp_m * shape->warp_n / 32;
  plan.threads = 32 * shape->tile_m / shape->warp_m * shape->tile_n / shape->warp_n * shape->warps_k;
  const int loads = shape->tile_m * row_bytes / gemm->operand_bytes / plan.threads;
  if (shape->warps_k > row_bytes / 32 || (gemm->operand == ING_OPERAND_F32 && sums > 64)) return;
  if (!plan.copy_a && (sums > 64 || loads > 32 || gemm->operand_bytes == 1)) return;

  // Two blocks should fit a multiprocessor: a second one of this kernel, or the first of the next.
  const int stage_bytes = (shape->tile_m + shape->tile_n) * row_bytes;
  const int budget =
      sums * plan.threads > 16384 ? offer->gpu->shared_per_block : offer->gpu->shared_per_multiprocessor / 2 - 1024;
  const int64_t wanted = ing_typical_size(ing_gemm_slabs(gemm, &plan.packing)) + 1;
  const int most = !plan.copy_a || offer->gpu->sm < 80 ? 2 : tile_count(&plan) > offer->gpu->multiprocessors ? 4 : 8;
  plan.stages = (int)fmax(2, fmin(fmin(most, (double)wanted), floor((double)budget / stage_bytes)));
  plan.shared_bytes = (int)fmax(plan.stages * stage_bytes, (shape->warps_k - 1) * shape->tile_m * shape->tile_n * 4);
  if (plan.shared_bytes > offer->gpu->shared_per_block) return;

  const char *name = ing_arena_format(offer->arena, "gemm_%s_%dx%dx%d_warp%dx%d_split%d_%s__mma",
                                      ing_operand_name(gemm->operand), shape->tile_m, shape->tile_n,
                                      row_bytes / gemm->operand_bytes, shape->warp_m, shape->warp_n, shape->warps_k,
                                      takes_cells(&plan) ? "cells"
                                      : plan.reuses_a    ? "reuse"
                                      : plan.copy_a      ? "copy"
                                                         : "gather");
  ing_add_candidate(offer, (ing_candidate){.name = name,
                                           .estimate_us = estimate_us(offer->gpu, &plan),
                                           .style = shape->warp_m * shape->warp_n + shape->warps_k + 8 * plan.reuses_a,
                                           .emit = emit,
                                           .state = ing_arena_copy(offer->arena, &plan, 1, sizeof plan)});
}

static void offer_cells(ing_offer *offer, const ing_gemm *gemm) {
  mma_plan plan = {.gemm = gemm, .copy_a = true, .reuses_a = true};
  for (int row_bytes = 32; row_bytes <= 64; row_bytes *= 2) {
    // The copy may be larger than any tensor of the task, by which the width of indices is chosen.
    if (!ing_cell_packing(gemm, row_bytes, &plan.packing) || ing_dim_upper(ing_cell_elements(gemm)) >= 1 << 30) return;
    for (int i = 0; i < ING_COUNT_OF(shapes); i++) {
      plan.shape = shapes[i];
      offer_shape(offer, plan);
    }
  }
}

void ing_offer_gemm_mma(ing_offer *offer, const ing_gemm *gemm) {
  if (offer->wanted && !strstr(offer->wanted, "__mma")) return;
  offer_cells(offer, gemm);
  const int chunk = 16 / gemm->operand_bytes;
  const bool groups_aligned =
      !gemm->spatial_rank || gemm->task->groups == 1 || ing_dim_divisor(gemm->channels) % chunk == 0;
  mma_plan plan = {.gemm = gemm, .copy_a = ing_is_chunked(gemm->a, gemm->operand) && groups_aligned};
  const ing_dim pitch = plan.copy_a ? ing_dim_muli(ing_blocks_of(gemm->channels, chunk), chunk) : gemm->channels;
  plan.packing.pitch = ing_dim_max(pitch, ing_dim_const(offer->schedule->graph, 1));
  const int64_t depth_bytes = ing_typical_size(pitch) * gemm->taps * gemm->operand_bytes;
  for (int row_bytes = 32; row_bytes <= 128; row_bytes *= 2) {
    if (row_bytes == 32 ? depth_bytes > 96 : depth_bytes <= row_bytes / 2) continue;
    plan.packing.row_bytes = row_bytes;
    for (int i = 0; i < ING_COUNT_OF(shapes); i++) {
      plan.shape = shapes[i];
      plan.reuses_a = false;
      offer_shape(offer, plan);
      plan.reuses_a = plan.copy_a && gemm->taps > 1 && offer->gpu->sm >= 80 && depth_bytes <= 256 * gemm->taps;
      if (plan.reuses_a) offer_shape(offer, plan);
    }
  }
}
