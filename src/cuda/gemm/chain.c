// Candidates for kernels/gemm_chain.cuh: two matmuls in a row, and perhaps a normalisation before them.
#include <math.h>

#include "cuda/gemm/neighbours.h"
#include "schedule/access.h"

enum { ROW_BYTES = 128, ROW_ELEMENTS = 64, WIDEST = 256, DEEPEST = 512, MOST_STAGES = 16, BARRIER_BYTES = 512 };

typedef struct chain {
  const ing_task *rows;  // or NULL; it takes a as its result
  const ing_access *a;
  const ing_gemm *first, *second;
  int depth, hidden, tile_n;
  int warpgroups, chunk, stages, consumer_registers, read_budget, shared_bytes;
} chain;

static ing_dim tile_count(const chain *c) { return ing_blocks_of(c->first->rows, 64 * c->warpgroups); }
static int a_slabs(const chain *c) { return (int)ing_divide_up(c->depth, ROW_ELEMENTS); }

static ing_packing packing_of(const ing_gemm *gemm, ing_depth_order order) {
  return (ing_packing){order, ROW_BYTES, ing_dim_muli(ing_blocks_of(gemm->channels, ROW_ELEMENTS), ROW_ELEMENTS)};
}

static void emit(ing_offer *offer, const void *state) {
  const chain *c = state;
  const ing_packing first = packing_of(c->first, ING_BY_TAP), second = packing_of(c->second, ING_BY_FRAGMENT);
  ing_launch *launch = ing_gemm_begin(offer, c->second, &second);
  launch->threads = 128 * c->warpgroups + (c->consumer_registers ? 128 : 32);
  launch->shared_bytes = c->shared_bytes;
  launch->grid[0] = ing_dim_min(tile_count(c), ing_dim_const(offer->schedule->graph, offer->gpu->multiprocessors));
  ing_tensor_map map = ing_describe_tensor(c->a, 2);
  map.box[0] = ROW_ELEMENTS;
  map.box[1] = 64;
  map.swizzle = ROW_BYTES;
  ing_emit(launch, "#define MAP_A(p) (%s)\n", ing_emit_tensor_map(launch, &map, false));
  ing_emit(launch, "#define FIRST_B(p) (%s)\n", ing_emit_weights(launch, ing_packed_b(offer, c->first, &first)));
  ing_emit(launch, "#define BACKWARDS(p) %s\n", ing_emit_backwards(launch));
  ing_emit(launch,
           "#define DEPTH %d\n#define HIDDEN %d\n#define TILE_N %d\n#define CHUNK %d\n#define WARPGROUPS %d\n"
           "#define THREADS %d\n#define STAGES %d\n#define CONSUMER_REGISTERS %d\n#define READ_BUDGET %d\n"
           "#define WRITES_HIDDEN %d\n",
           c->depth, c->hidden, c->tile_n, c->chunk, c->warpgroups, launch->threads, c->stages, c->consumer_registers,
           c->read_budget, !ing_is_passed_on(offer, c->first->task));
  ing_emit_epilogue(launch, c->first->task, "Hidden", 8);
  if (c->rows) {
    ing_emit(launch, "#define WRITES_NORMALISED %d\n", !ing_is_passed_on(offer, offer->task));
    ing_emit_normalisation(launch, c->rows);
  }
  ing_emit_wgmma(launch, c->first->operand, c->chunk, ING_WGMMA_FIRST);
  ing_emit_wgmma(launch, c->first->operand, c->chunk, ING_WGMMA_SHARED);
  ing_emit_wgmma(launch, c->first->operand, c->tile_n, ING_WGMMA_CHAINED);
  ing_emit(launch, "#include \"gemm_chain.cuh\"\n");
}

// In clocks for one tile: that of the busiest unit, or of one warpgroup's stages in a line.
static double estimate_us(const ing_offer *offer, const chain *c) {
  const ing_gemm *first = c->first, *second = c->second;
  const double tiles = (double)ing_typical_size(tile_count(c)), blocks = fmin(tiles, offer->gpu->multiprocessors);
  const double chunks = (double)c->hidden / c->chunk;
  const double tensor = c->hidden * (c->depth * (c->chunk == 64 ? 1.15 : 1) + fmax(c->tile_n, 64)) / 32;
  const double issue =
      0.6 * (c->hidden * (first->epilogue_ops + 1) + c->tile_n * second->epilogue_ops + (c->rows ? 8 * c->depth : 0));
  const double line = tensor + 1.3 * issue + chunks * (first->read_bytes ? 700 : 150) + 900;
  const double hidden_bytes = first->read_bytes + (ing_is_passed_on(offer, first->task) ? 0 : first->write_bytes);
  const double bytes =
      64.0 * c->warpgroups *
      (2 * c->depth + c->hidden * hidden_bytes + c->tile_n * (second->read_bytes + second->write_bytes));
  const double weights = c->stages == 2 * chunks ? 0 : 2.0 * c->hidden * (c->depth + c->tile_n);
  const double memory = fmax(bytes / fmin(40, 2200 / blocks), (bytes + weights) / fmin(60, 6000 / blocks));
  const double busy = c->warpgroups * (fmax(tensor, issue) + 0.2 * fmin(tensor, issue));
  return 2.6 + ceil(tiles / blocks) * fmax(fmax(busy, line), memory) / 1700;
}

static void offer_plan(ing_offer *offer, chain c) {
  static const int registers[] = {0, 232, 160};
  c.consumer_registers = registers[c.warpgroups - 1];
  const int limit = c.consumer_registers ? c.consumer_registers : ing_register_limit(128);
  c.read_budget = limit - c.tile_n / 2 - c.chunk * 3 / 4 - 40;
  if (c.hidden % c.chunk || c.read_budget < 4 * c.first->read_bytes || (c.rows && c.depth / 2 + 72 > limit)) return;

  const int a_bytes = c.warpgroups * a_slabs(&c) * 64 * ROW_BYTES, wanted = 2 * c.hidden / c.chunk;
  const int stage_bytes = (int)fmax(a_slabs(&c) * c.chunk * ROW_BYTES, 2.0 * c.chunk * c.tile_n);
  const int fit = (offer->gpu->shared_per_block - a_bytes - BARRIER_BYTES) / stage_bytes;
  c.stages = (int)fmin(fmin(fit, wanted), MOST_STAGES);
  if (c.stages < fmin(wanted, 4)) return;
  c.shared_bytes = a_bytes + c.stages * stage_bytes + BARRIER_BYTES;
  const char *name =
      ing_arena_format(offer->arena, "gemm_%s_%dx%dx%d_chain%s__wgmma", ing_operand_name(c.first->operand),
                       64 * c.warpgroups, c.tile_n, c.chunk, c.rows ? "_norm" : "");
  ing_add_candidate(offer, (ing_candidate){.name = name,
                                           .task_count = c.rows ? 3 : 2,
                                           .estimate_us = estimate_us(offer, &c),
                                           .emit = emit,
                                           .state = ing_arena_copy(offer->arena, &c, 1, sizeof c)});
}

static const ing_gemm *describe_link(const ing_offer *offer, int distance) {
  const ing_task *task = ing_later_task(offer, distance);
  const ing_gemm *gemm =
      task && task->kind == ING_TASK_MATMUL && !task->batch_rank ? ing_describe_gemm(offer, task) : NULL;
  return gemm && gemm->operand_bytes == 2 && gemm->constant_b && gemm->a->dtype == ing_operand_storage(gemm->operand)
             ? gemm
             : NULL;
}

// Whether the first write of `from` is the a of `to`, and nothing else that it writes is read by the chain.
static bool feeds(const ing_task *from, const ing_gemm *to, const ing_task *last) {
  bool alone = from->writes.count > 0 && ing_is_same_matrix(&from->writes.items[0].to, to->a);
  for (int i = 0; i < from->writes.count; i++) {
    for (const ing_task *task = to->task; task <= last; task++) {
      for (int slot = 0; slot < task->reads.count; slot++) {
        alone = alone && task->reads.items[slot].buffer != from->writes.items[i].to.buffer;
      }
    }
  }
  return alone;
}

static bool absorb_rows(ing_offer *offer, chain *c) {
  const ing_task *rows = offer->task;
  if (c->depth > WIDEST || c->depth % 8 || !feeds(rows, c->first, c->second->task)) return false;
  for (int slot = 0; slot < rows->reads.count && !c->rows; slot++) {
    c->a = ing_read_as_matrix(offer->arena, &rows->reads.items[slot], c->first->a);
    c->rows = c->a ? ing_normalisation_of(offer->arena, rows, slot) : NULL;
  }
  return c->rows != NULL;
}

void ing_offer_gemm_chain(ing_offer *offer) {
  if (!offer->gpu->has_wgmma) return;
  const bool has_rows = offer->task->kind == ING_TASK_ROWS;
  chain c = {.first = describe_link(offer, has_rows), .second = describe_link(offer, has_rows + 1)};
  if (!c.first || !c.second || c.first->operand != c.second->operand ||
      !feeds(c.first->task, c.second, c.second->task) || ing_dim_value(c.first->channels) < 1 ||
      ing_dim_value(c.first->channels) > DEEPEST || ing_dim_value(c.second->columns) < 1 ||
      ing_dim_value(c.second->columns) > WIDEST || ing_dim_value(c.first->columns) < 1 ||
      ing_dim_value(c.first->columns) > 64 * WIDEST) {
    return;
  }
  c.a = c.first->a;
  c.depth = (int)ing_dim_value(c.first->channels);
  c.hidden = (int)ing_dim_value(c.first->columns);
  c.tile_n = (int)ing_divide_up(ing_dim_value(c.second->columns), 32) * 32;
  if ((has_rows && !absorb_rows(offer, &c)) || !ing_suits_tma(offer, c.a, c.first->operand, 0)) return;
  for (c.warpgroups = 1; c.warpgroups <= 3; c.warpgroups++) {
    for (c.chunk = 64; c.chunk <= 128; c.chunk *= 2) offer_plan(offer, c);
  }
}
