// From the choices of a wgmma plan to its tiles, registers and shared memory, and to an estimate of its time.
#include <math.h>

#include "cuda/gemm/wgmma.h"

enum { MOST_STAGES = 12, LARGEST_BOX = 256, LARGEST_CLUSTER = 8 };

// Tensor cores keep only about 14 bits of a sum of FP8 products, and cut off the rest. Over this many products of one
// sign, that loses 0.2%.
enum { LONGEST_FP8_SUM = 128 };

static bool shape_patch(ing_wgmma_plan *plan) {
  const ing_task *task = plan->gemm->task;
  const ing_window *window = &task->window;
  const int outputs[2] = {plan->tile_m / 8 / plan->blocks_x, 8 * plan->blocks_x};
  plan->tiles_m = task->space.dims[0];
  for (int axis = 0; axis < 2; axis++) {
    plan->tile_step[axis] = outputs[axis];
    plan->tiles_across[axis] = ing_blocks_of(task->space.dims[1 + axis], outputs[axis]);
    if (plan->pool) {
      const ing_window *pool = &plan->pool->window;
      plan->pooled[axis] = (int)((outputs[axis] - pool->kernel[axis]) / pool->strides[axis] + 1);
      plan->tile_step[axis] = (int)(plan->pooled[axis] * pool->strides[axis]);
      plan->tile_shift[axis] = (int)ing_dim_value(pool->pad_before[axis]);
      plan->tiles_across[axis] = ing_blocks_of(plan->pool->space.dims[1 + axis], plan->pooled[axis]);
    }
    plan->tiles_m = ing_dim_mul(plan->tiles_m, plan->tiles_across[axis]);
  }
  plan->patch[0] = (int)((outputs[0] - 1) * window->strides[0] + (window->kernel[0] - 1) * window->dilations[0] + 1);
  if (plan->loader == ING_LOADER_CELLS) {
    plan->step_slabs = (int)ing_dim_value(ing_gemm_slabs(plan->gemm, &plan->packing));
    plan->patch[1] = (int)(outputs[1] + 2 * plan->step_slabs / window->kernel[0] - 1);
    plan->a_stage_bytes = (int)ing_round_up(plan->patch[0] * plan->patch[1] * 16, 1024);
    return plan->patch[0] * plan->patch[1] <= 6 * 128;  // a loader thread holds its cells in registers
  }
  plan->step_slabs = (int)plan->gemm->taps;
  plan->patch[1] = (int)(outputs[1] + (window->kernel[1] - 1) * window->dilations[1] / window->strides[1]);
  plan->plane_bytes = (int)ing_round_up(plan->patch[0] * plan->patch[1] * plan->packing.row_bytes, 1024);
  plan->a_stage_bytes = (int)window->strides[1] * plan->plane_bytes;
  return plan->patch[0] <= LARGEST_BOX && plan->patch[1] * window->strides[1] <= LARGEST_BOX;
}

static bool shape_rows(ing_wgmma_plan *plan) {
  // Short rows go several to a step, so that a step is worth its two barriers.
  const ing_dim slabs = ing_gemm_slabs(plan->gemm, &plan->packing);
  plan->step_slabs = 1;
  for (int count = 2; count * plan->packing.row_bytes <= 192; count++) {
    if (ing_dim_divisor(slabs) % count == 0) plan->step_slabs = count;
  }
  const ing_heads *heads = plan->gemm->heads;
  if (heads && (plan->tile_m != ing_round_up(ing_dim_upper(heads->attention->queries), 64))) return false;
  // A pair's second block would go past the last of an odd number of items.
  if (heads && ing_dim_divisor(heads->items) % plan->pair) return false;
  plan->tiles_m = heads ? heads->items : ing_blocks_of(plan->gemm->rows, plan->tile_m);
  plan->a_stage_bytes = plan->step_slabs * plan->tile_m * plan->packing.row_bytes;
  return plan->tile_m <= LARGEST_BOX;
}

static bool assign_registers(ing_wgmma_plan *plan) {
  const int groups = plan->teams * plan->team_groups, sums = plan->blocks * plan->tile_n / (plan->carry_steps ? 1 : 2);
  const int all_reads =
      plan->blocks * plan->tile_n * plan->gemm->read_bytes / 8 + (plan->rows || plan->gemm->heads ? 32 : 0);
  const bool cells = plan->loader == ING_LOADER_CELLS;
  // Registers can be handed over only by whole warpgroups.
  const bool is_short = groups == 2 ? sums > 96 || sums + all_reads > 124 : plan->team_groups == 3 && sums > 64;
  const bool hand_over = is_short && plan->blocks_per_sm == 1 && !cells;
  plan->threads = 128 * groups + (hand_over || cells || (plan->gemm->norm && plan->gemm->norm->is_written) ? 128 : 64);
  plan->consumer_registers = !hand_over ? 0 : groups == 2 ? 232 : 152;
  const int limit = hand_over ? plan->consumer_registers : ing_register_limit(plan->threads * plan->blocks_per_sm);
  const int least_reads = 4 * plan->blocks * plan->gemm->read_bytes;
  plan->read_budget = limit - sums - (sums > 160 ? 40 : 44);
  if (plan->gemm->map) plan->read_budget -= 40 * plan->blocks;

  // Attention starts once the sums have left the registers.
  const ing_heads *heads = plan->gemm->heads;
  if (heads && plan->tile_m / 8 * (4 + heads->attention->mask_registers) + 48 > limit) return false;
  if (plan->gemm->norm && sums > 160) return false;
  if (plan->gemm->norm) plan->read_budget -= 8 + 4 * plan->blocks;
  return plan->read_budget >= (sums > 160 ? 0 : least_reads) && (sums <= 160 || least_reads <= 8) &&
         (!cells || limit >= 80);
}

static int64_t column_tiles(const ing_wgmma_plan *plan) {
  return ing_divide_up(ing_typical_size(plan->gemm->columns), plan->tile_n);
}

static bool takes_one_tile(const ing_wgmma_plan *plan) { return plan->split > 1 || plan->abreast > 1; }

ing_dim ing_wgmma_grid(const ing_gpu *gpu, const ing_wgmma_plan *plan) {
  const ing_dim tiles =
      ing_dim_mul(ing_blocks_of(plan->tiles_m, plan->pair), ing_blocks_of(plan->gemm->columns, plan->tile_n));
  if (takes_one_tile(plan)) return ing_dim_muli(tiles, plan->split);
  int64_t most = gpu->multiprocessors * plan->blocks_per_sm / plan->pair;
  if (plan->resident_b) most -= most % column_tiles(plan);
  return ing_dim_muli(ing_dim_min(tiles, ing_dim_const(ing_dim_graph(tiles), most)), plan->pair);
}

static double typical_tiles(const ing_wgmma_plan *plan) {
  return (double)(ing_divide_up(ing_typical_size(plan->tiles_m), plan->pair) * plan->pair * column_tiles(plan));
}

static double typical_blocks(const ing_gpu *gpu, const ing_wgmma_plan *plan) {
  if (takes_one_tile(plan)) return typical_tiles(plan) * plan->split;
  int64_t most = (int64_t)gpu->multiprocessors * plan->blocks_per_sm;
  if (plan->resident_b) most -= most % column_tiles(plan);
  return fmin(typical_tiles(plan), (double)most);
}

static int staging_bytes(const ing_wgmma_plan *plan) {
  if (plan->split > 1) return plan->tile_m * (plan->tile_n * 4 + 64);
  if (plan->gemm->heads) return (plan->blocks > 1 ? 1 : plan->teams) * plan->tile_m * plan->tile_n * 2;
  if (plan->abreast > 1) return 4 * plan->team_groups * plan->rows->reductions.count * (128 * plan->abreast + 16);
  return plan->pool ? plan->teams * plan->tile_m * (plan->tile_n * plan->gemm->operand_bytes + 16) : 0;
}

static bool lay_out_shared(const ing_gpu *gpu, ing_wgmma_plan *plan) {
  const int b_step = plan->step_slabs * plan->tile_n * plan->packing.row_bytes;
  const int64_t steps = ing_divide_up(ing_typical_size(plan->steps), plan->split);
  const int64_t resident = plan->resident_b ? steps * b_step : 0;
  const int staging = staging_bytes(plan);
  const int barriers = 8 * (2 * MOST_STAGES + 2);
  const int budget = gpu->shared_per_multiprocessor / plan->blocks_per_sm - 1024 - barriers - staging;
  const int64_t fit = (budget - resident) / (plan->a_stage_bytes + (plan->resident_b ? 0 : b_step));
  const int64_t wanted = steps * (int64_t)ceil(typical_tiles(plan) * plan->split / typical_blocks(gpu, plan));
  // A stage is released only once the next is in use, so one stage serves only a tile of one step.
  const int least = ing_dim_upper(plan->steps) > plan->split ? 2 : 1;
  if (fit < least || fit < fmin((double)wanted, ing_loader_is_patch(plan->loader) ? 2 : 3)) return false;
  plan->stages = (int)fmax(least, fmin(fmin((double)fit, (double)wanted), MOST_STAGES));
  plan->b_offset = plan->stages * plan->a_stage_bytes;
  plan->staging_offset = plan->b_offset + (int)(plan->resident_b ? resident : plan->stages * b_step);
  plan->barrier_offset = plan->staging_offset + staging;
  plan->shared_bytes = plan->barrier_offset + barriers;
  return true;
}

bool ing_wgmma_complete(const ing_gpu *gpu, ing_wgmma_plan *plan) {
  plan->tile_m = 64 * plan->team_groups * plan->blocks;
  plan->abreast = plan->rows ? (int)column_tiles(plan) : 1;
  if (plan->abreast > 1 && (plan->abreast > LARGEST_CLUSTER || plan->teams > 1 || plan->pair > 1 || plan->resident_b))
    return false;
  if (plan->rows && (plan->blocks > 2 || plan->blocks * plan->tile_n > 256)) return false;

  if (!(ing_loader_is_patch(plan->loader) ? shape_patch(plan) : shape_rows(plan))) return false;
  plan->steps = ing_dim_divi(ing_gemm_slabs(plan->gemm, &plan->packing), plan->step_slabs);
  if (ing_dim_lower(plan->steps) < plan->split) return false;
  if (plan->gemm->operand == ING_OPERAND_E4M3) {
    const int most = (int)fmax(1, floor((double)LONGEST_FP8_SUM / (plan->step_slabs * plan->packing.row_bytes)));
    plan->carry_steps = ing_dim_upper(plan->steps) > (int64_t)most * plan->split ? most : 0;
  }
  if (!assign_registers(plan)) return false;

  const double tiles = typical_tiles(plan), places = gpu->multiprocessors * plan->blocks_per_sm;
  if (plan->split > 1 && tiles * plan->split > places) return false;
  if (plan->pair > 1 && tiles < 0.7 * gpu->multiprocessors) return false;
  if (plan->teams > 1 && tiles <= (plan->teams - 1) * places) return false;
  if (plan->resident_b) {
    if (!ing_dim_is_const(plan->steps) || !ing_dim_is_const(plan->gemm->columns)) return false;
    if ((double)column_tiles(plan) > places / 4 || (tiles <= places && plan->loader != ING_LOADER_CELLS)) return false;
  }
  return lay_out_shared(gpu, plan);
}

// Everything is in clocks of one multiprocessor. A step takes as long as its busiest unit: tensor cores, shared
// memory, or the path from L2.
double ing_wgmma_estimate_us(const ing_gpu *gpu, const ing_wgmma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  const double blocks = typical_blocks(gpu, plan), row_bytes = plan->packing.row_bytes;
  // A cluster has to lie within one group of multiprocessors, and groups come in several sizes.
  const double usable = gpu->multiprocessors * (plan->abreast > 2 ? 0.91 : 1);
  const double each = ceil(blocks / usable), together = fmin(each, plan->blocks_per_sm);
  const double tiles = ceil(typical_tiles(plan) * plan->split / blocks);
  const double steps = (double)ing_divide_up(ing_typical_size(plan->steps), plan->split);
  const double rate = fmin(66, 6400 / fmin(blocks, gpu->multiprocessors));

  const double multiplies = plan->tile_m / 64.0 * plan->step_slabs * row_bytes / 32;
  // One warpgroup alone leaves gaps between its instructions.
  const double gaps = plan->team_groups * together > 1 ? 1 : 1.08;
  const double tensor = gaps * multiplies * fmax(plan->tile_n / 2.0, 18 + plan->tile_n * 0.29);
  const double a_rows = ing_loader_is_patch(plan->loader)
                            ? plan->patch[0] * plan->patch[1] * (double)gemm->task->window.strides[1]
                            : plan->step_slabs * plan->tile_m;
  const double a_clocks = a_rows * (plan->loader == ING_LOADER_CELLS ? 1 : fmax(row_bytes / rate, 1.2));
  const double b_clocks = plan->step_slabs * plan->tile_n * row_bytes / plan->pair / rate;
  // Weights that fit the ring arrive while the previous kernel runs.
  const double b_share = plan->resident_b ? 0 : fmax(0, 1 - plan->stages / (steps * tiles));
  const double load = a_clocks + b_share * b_clocks;
  const double latency = steps * tiles > plan->stages ? (700 + 0.6 * load + (plan->stages < 3 ? 0.6 * tensor : 0)) /
                                                            fmax(1, plan->stages - 1) / together
                                                      : 0;
  const double rewrite = gemm->map ? a_rows * row_bytes / (plan->team_groups * together > 1 ? 40 : 24) : 0;
  const double multiply = steps * (fmax(fmax(tensor, load), fmax(latency, rewrite)) + 0.1 * fmin(tensor, load) + 20);

  const double area = (double)plan->tile_m * plan->tile_n;
  const double lanes = plan->teams * plan->team_groups * together > 1 ? 100 : 60;
  const double bytes = (gemm->read_bytes + gemm->write_bytes) / (plan->pool || gemm->heads ? 4.0 : 1.0);
  double epilogue =
      150 + area / plan->split * fmax((gemm->epilogue_ops + (plan->pool ? 4 : 0)) / lanes, bytes / (rate * 0.45));
  if (plan->split > 1) epilogue += 400 + 150 * plan->split + area * 4 / 18;
  if (plan->rows) epilogue += area * 8 / lanes + (plan->abreast > 1 ? 500 : 100) * plan->rows->reductions.count;

  if (gemm->heads) epilogue += 900 + 12.0 * plan->tile_m * plan->tile_m / lanes;
  const double count = tiles * each;
  const bool overlapped = plan->teams * together > 1;
  const double total = overlapped
                           ? count * fmax(multiply, epilogue) + (1 + 0.15 * (count - 1)) * fmin(multiply, epilogue)
                           : count * (multiply + epilogue);
  const double folding = !gemm->norm ? 1 : gemm->norm->is_written ? 1.25 : 1.1;
  const double crowding = plan->blocks_per_sm == 1 ? 0.45 : 0;  // the next kernel cannot start beside it
  return 1.3 + crowding + (plan->pair > 1 ? 0.4 : 0) + folding * total / 1700 + 0.8 * (ceil(each / together) - 1);
}
