// Candidates for kernels/attention_mma.cuh.
#include <math.h>

#include "cuda/gemm/attention.h"

enum { MOST_SPLIT = 32, FEWEST_SHARED_KEYS = 64 };

typedef struct attention_plan {
  const ing_attention_problem *problem;
  int warps_m, warps_n, warp_m, warp_n, split, stages, shared_bytes;
} attention_plan;

static int padded_values(const ing_attention_problem *problem) {
  return (int)ing_round_up(ing_dim_value(problem->value_depth), 16);
}

static ing_launch *add_launch(ing_offer *offer, const attention_plan *plan, const ing_access *parts, bool joins) {
  const ing_attention_problem *problem = plan->problem;
  ing_launch *launch = ing_attention_begin(offer, problem);
  ing_emit_attention_operands(launch, problem);
  ing_define_fault(launch, "ON_OVERFLOW", problem->task->overflow_fault);
  ing_define_dim(launch, "ALL_QUERIES", ing_dim_mul(problem->items, problem->queries));
  ing_emit(launch, "#define SPLIT %d\n#define JOINS %d\n#define PARTS(p) ((float *)%s)\n", plan->split, joins,
           plan->split > 1 ? ing_emit_pointer(launch, parts, !joins) : "nullptr");
  ing_emit(launch,
           "#define TILE_M %d\n#define TILE_N %d\n#define WARP_M %d\n#define WARP_N %d\n#define STAGES %d\n"
           "#define DEPTH %d\n#define VALUE_DEPTH %d\n#include \"attention_mma.cuh\"\n",
           plan->warps_m * plan->warp_m, plan->warps_n * plan->warp_n, plan->warp_m, plan->warp_n, plan->stages,
           (int)ing_dim_value(problem->depth), (int)ing_dim_value(problem->value_depth));
  launch->threads = 32 * plan->warps_m * plan->warps_n;
  return launch;
}

static void emit(ing_offer *offer, const void *state) {
  const attention_plan *plan = state;
  const ing_attention_problem *problem = plan->problem;
  const ing_dim queries = ing_dim_mul(problem->items, problem->queries);
  ing_access parts = {0};
  if (plan->split > 1)
    parts =
        ing_scratch_access(offer, ING_F32, ing_dim_muli(queries, (int64_t)plan->split * (padded_values(problem) + 8)));
  ing_launch *launch = add_launch(offer, plan, &parts, false);
  launch->shared_bytes = plan->shared_bytes;
  launch->grid[0] = ing_dim_mul(ing_dim_muli(problem->items, plan->split),
                                ing_blocks_of(problem->queries, plan->warps_m * plan->warp_m));
  if (plan->split == 1) return;
  launch = add_launch(offer, plan, &parts, true);
  launch->grid[0] = ing_blocks_of(ing_dim_mul(queries, ing_blocks_of(problem->value_depth, 8)), launch->threads);
}

static void offer_shape(ing_offer *offer, attention_plan plan) {
  const ing_gpu *gpu = offer->gpu;
  const ing_attention_problem *problem = plan.problem;
  const int bytes = (int)ing_dtype_size(ing_operand_storage(problem->operand));
  const int key_bytes = (int)ing_divide_up(ing_dim_value(problem->depth) * bytes, 32) * 32;
  const int values = padded_values(problem);
  const int tile_m = plan.warps_m * plan.warp_m, tile_n = plan.warps_n * plan.warp_n,
            warps = plan.warps_m * plan.warps_n;
  const int per_key = problem->scale > 0 ? 1 : 2;
  const int registers = plan.warp_m / 16 * (key_bytes / 8 + values / 2 + per_key * plan.warp_n / 2) + 40;
  const int64_t queries = ing_typical_size(problem->queries),
                keys = ing_divide_up(ing_typical_size(problem->keys), plan.split), steps = ing_divide_up(keys, tile_n);
  if (registers > fmin(250, 512.0 / (double)ing_divide_up(warps, 4))) return;
  if ((tile_m > 16 && tile_m - plan.warp_m >= queries) || (tile_n > 16 && tile_n / 2 >= keys)) return;

  const int stage_bytes = tile_n * (key_bytes + values * bytes + 32);
  plan.stages = ing_dim_upper(problem->keys) <= (int64_t)tile_n * plan.split ? 1
                : steps > 2 && stage_bytes < 20000 && gpu->sm >= 80          ? 3
                                                                             : 2;
  plan.shared_bytes =
      (int)fmax(tile_m * (key_bytes + 16) + plan.stages * stage_bytes, plan.warps_n * tile_m * (values + 8) * 4);
  if (plan.shared_bytes > gpu->shared_per_block) return;

  // Clocks of one scheduler for one warp, and of the loads for one block.
  const double blocks = (double)ing_typical_size(problem->items) * (double)ing_divide_up(queries, tile_m) * plan.split;
  if (plan.split > 1 && (blocks > 3 * gpu->multiprocessors || keys < FEWEST_SHARED_KEYS)) return;
  const double each = ceil(blocks / gpu->multiprocessors);
  const double resident =
      fmax(1, fmin(fmin(each, floor((double)gpu->shared_per_multiprocessor / (plan.shared_bytes + 1024))),
                   floor(2048.0 / (warps * registers))));
  const double width = key_bytes + values * bytes;
  const double step = plan.warp_n * (plan.warp_m * (width / 420 + 0.12 * (1 + per_key)) + width / 90) +
                      plan.warp_m * (values / 32.0 + 3);
  const double busy = (double)steps * step * fmax(warps * resident / 4, 1.8) / resident;
  const double load = ((double)keys * width + tile_m * width) / 26;
  const double fixed = (1200 + 300.0 * (double)(steps - 1) / plan.stages + 40 * plan.warps_n) / resident;
  const char *split = plan.split > 1 ? ing_arena_format(offer->arena, "_split%d", plan.split) : "";
  ing_add_candidate(offer, (ing_candidate){
                               .name = ing_arena_format(offer->arena, "attention_%s_%dx%d_warp%dx%d%s__mma",
                                                        ing_operand_name(problem->operand), tile_m, tile_n, plan.warp_m,
                                                        plan.warp_n, split),
                               .estimate_us = (plan.split > 1 ? 3.2 + 0.02 * plan.split : 1.5) +
                                              each * (fmax(busy, load) + fmin(busy, load) / resident + fixed) / 1700,
                               .style = plan.split > 1 ? plan.split : 0,
                               .emit = emit,
                               .state = ing_arena_copy(offer->arena, &plan, 1, sizeof plan),
                           });
}

void ing_offer_attention_mma(ing_offer *offer, const ing_attention_problem *problem) {
  attention_plan plan = {.problem = problem};
  static const int crews[][2] = {{1, 1}, {1, 4}, {1, 8}, {2, 2}, {2, 4}, {4, 1}, {4, 2}, {5, 1}, {7, 1}, {8, 1}};
  for (int crew = 0; crew < ING_COUNT_OF(crews); crew++) {
    plan.warps_m = crews[crew][0];
    plan.warps_n = crews[crew][1];
    for (plan.warp_m = 16; plan.warp_m <= (plan.warps_n > 1 ? 16 : 32); plan.warp_m += 16) {
      for (plan.warp_n = 16; plan.warp_n <= 128; plan.warp_n *= 2) {
        for (plan.split = 1; plan.split <= MOST_SPLIT; plan.split *= 2) offer_shape(offer, plan);
      }
    }
  }
}
