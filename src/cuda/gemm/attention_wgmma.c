// Candidates for kernels/attention_wgmma.cuh.
#include <math.h>

#include "cuda/gemm/attention.h"

typedef struct attention_plan {
  const ing_attention_problem *problem;
  int row_bytes, slabs;
  int warpgroups, tile_n, blocks_per_sm, stages, query_stages, shared_bytes;
  bool keeps_keys;
} attention_plan;

// Emits load_q, load_k or load_v, and returns its tensor map. An axis that the operand is broadcast along has extent 1.
static const char *emit_loader(ing_launch *launch, const attention_plan *plan, int index, int rows) {
  const ing_task *task = plan->problem->task;
  const ing_access *access = &task->operands.items[index];
  ing_tensor_map map = ing_describe_tensor(access, 4);
  map.box[0] = plan->row_bytes / 2;
  map.box[1] = rows;
  map.swizzle = plan->row_bytes;
  const char *name = ing_emit_tensor_map(launch, &map, false);
  ing_emit(
      launch,
      "ING_DEVICE void load_%c(const Params &p, unsigned to, unsigned barrier, index_t item, int row, int column) {\n"
      "  copy_box(to, %s, barrier, column, row",
      "qkv"[index], name);
  for (int axis = task->batch_rank - 1; axis >= task->batch_rank - 2; axis--) {
    const bool varies = axis >= 0 && !ing_access_is_uniform(access, axis);
    ing_emit(launch, ", %s",
             varies ? ing_emit_coordinate(launch, "item", task->batch_rank, task->space.dims, axis) : "0");
  }
  ing_emit(launch, ");\n}\n");
  return name;
}

static void emit(ing_offer *offer, const void *state) {
  const attention_plan *plan = state;
  const ing_attention_problem *problem = plan->problem;
  ing_launch *launch = ing_attention_begin(offer, problem);
  ing_emit(launch, "#define BACKWARDS(p) %s\n", ing_emit_backwards(launch));
  ing_define_dim(launch, "ITEMS", problem->items);
  ing_emit(launch,
           "#define WARPGROUPS %d\n#define TILE_N %d\n#define ROW_BYTES %d\n#define SLABS %d\n#define STAGES %d\n"
           "#define QUERY_STAGES %d\n#define BLOCKS_PER_SM %d\n#define VALUE_DEPTH %d\n#include \"ptx.cuh\"\n",
           plan->warpgroups, plan->tile_n, plan->row_bytes, plan->slabs, plan->stages, plan->query_stages,
           plan->blocks_per_sm, (int)ing_dim_value(problem->value_depth));
  ing_emit(launch, "#define KEEPS_KEYS %d\n", plan->keeps_keys);
  const char *maps[3];
  for (int i = 0; i < 3; i++) maps[i] = emit_loader(launch, plan, i, i ? plan->tile_n : 64 * plan->warpgroups);
  ing_emit(launch,
           "ING_DEVICE void prefetch_maps(const Params &p) { prefetch_map(%s), prefetch_map(%s), prefetch_map(%s); }\n",
           maps[0], maps[1], maps[2]);
  ing_emit_wgmma(launch, problem->operand, plan->tile_n, ING_WGMMA_FIRST);
  ing_emit_wgmma(launch, problem->operand, plan->tile_n, ING_WGMMA_SHARED);
  ing_emit_wgmma(launch, problem->operand, plan->slabs * plan->row_bytes / 2, ING_WGMMA_REGISTERS);
  ing_emit(launch, "#include \"attention_wgmma.cuh\"\n");
  launch->threads = 128 * plan->warpgroups + 32;
  launch->shared_bytes = plan->shared_bytes;
  const ing_dim units = ing_dim_mul(problem->items, ing_blocks_of(problem->queries, 64 * plan->warpgroups));
  launch->grid[0] =
      ing_dim_min(units, ing_dim_const(offer->schedule->graph, offer->gpu->multiprocessors * plan->blocks_per_sm));
}

static void offer_plan(ing_offer *offer, attention_plan plan) {
  const ing_gpu *gpu = offer->gpu;
  const ing_attention_problem *problem = plan.problem;
  const int width = plan.slabs * plan.row_bytes, tile_m = 64 * plan.warpgroups;
  const int64_t queries = ing_typical_size(problem->queries),
                steps = ing_divide_up(ing_typical_size(problem->keys), plan.tile_n);
  const bool one_step = ing_dim_upper(problem->keys) <= plan.tile_n;
  const int registers = plan.tile_n / 2 + plan.tile_n / 8 * problem->mask_registers + (one_step ? 0 : width / 4) + 36;
  const int limit = ing_register_limit((128 * plan.warpgroups + 32) * plan.blocks_per_sm);
  if (registers > limit || plan.tile_n / 4 + width / 4 + 28 > limit || tile_m - 64 >= queries) return;

  const double units = (double)ing_typical_size(problem->items) * (double)ing_divide_up(queries, tile_m);
  const double each = ceil(units / gpu->multiprocessors), together = fmin(each, plan.blocks_per_sm);
  plan.keeps_keys = one_step && queries > tile_m && each > together;
  const double key_loads = plan.keeps_keys ? fmin(1, tile_m / (double)queries + 0.7 * together / each) : 1;
  const int stage_bytes = 2 * plan.slabs * (int)ing_divide_up(plan.tile_n * plan.row_bytes, 1024) * 1024;
  plan.query_stages = each > together ? 2 : 1;
  const int fixed = plan.query_stages * tile_m * width + 512;
  const int fit = (gpu->shared_per_multiprocessor / plan.blocks_per_sm - 1024 - fixed) / stage_bytes;
  plan.stages = (int)fmin(fmin(fit, 8), (double)steps * ceil(each / together));
  if (plan.stages < 1 || (plan.blocks_per_sm > 2 && each < plan.blocks_per_sm)) return;
  plan.shared_bytes = fixed + plan.stages * stage_bytes;

  // Clocks for one warpgroup's unit. Its stages take turns, and only other warpgroups overlap them.
  const double keys = (double)steps * plan.tile_n, crowd = together * plan.warpgroups;
  const double tensor = keys * width / 32,
               softmax = keys * (problem->scale > 0 ? 4.5 : 5.5) + (double)steps * 100 + 3 * width;
  const double busy =
      plan.warpgroups * fmax(fmax(tensor, softmax), (tensor + 1.5 * softmax + 300.0 * (double)steps) / crowd);
  const double load = (2 * keys * key_loads + 2 * tile_m) * width / fmin(56, 4200 / fmin(units, gpu->multiprocessors));
  const double clocks =
      each * fmax(busy, load) + fmin(busy, load) * (plan.stages > 1 || together > 1 ? 0.6 : 0.4 * each);
  ing_add_candidate(
      offer, (ing_candidate){
                 .name = ing_arena_format(offer->arena, "attention_%s_%dx%d_fit%d__wgmma",
                                          ing_operand_name(problem->operand), tile_m, plan.tile_n, plan.blocks_per_sm),
                 .estimate_us = 1.7 + (plan.blocks_per_sm == 1 ? 0.3 : 0) + clocks / 1700,
                 .style = plan.warpgroups,
                 .emit = emit,
                 .state = ing_arena_copy(offer->arena, &plan, 1, sizeof plan),
             });
}

void ing_offer_attention_wgmma(ing_offer *offer, const ing_attention_problem *problem) {
  const int64_t depth =
      (int64_t)fmax((double)ing_dim_value(problem->depth), (double)ing_dim_value(problem->value_depth));
  if (ing_operand_storage(problem->operand) == ING_F32 || problem->task->batch_rank > 2 || depth > 256 ||
      ing_dim_lower(problem->keys) < 1) {
    return;
  }
  for (int i = 0; i < 3; i++) {
    if (!ing_suits_tma(offer, &problem->task->operands.items[i], problem->operand, problem->task->batch_rank)) return;
  }
  attention_plan plan = {
      .problem = problem, .row_bytes = depth > 32 ? 128 : 64, .slabs = (int)ing_divide_up(depth, 64)};
  // The keys are cut into steps that are as nearly equal as can be.
  const int64_t keys = ing_typical_size(problem->keys);
  for (int most = 256; most >= 64; most = plan.tile_n - 16) {
    plan.tile_n = (int)ing_divide_up(ing_divide_up(keys, ing_divide_up(keys, most)), 16) * 16;
    if (!ing_dim_is_const(problem->keys)) plan.tile_n = most > 128 ? 128 : 64;
    for (plan.warpgroups = 1; plan.warpgroups <= 4; plan.warpgroups++) {
      for (plan.blocks_per_sm = 1; plan.blocks_per_sm <= 3; plan.blocks_per_sm++) offer_plan(offer, plan);
    }
  }
}
