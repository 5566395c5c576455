// Candidates for attention: kernels/attention_mma.cuh where tensor cores apply, else kernels/attention_plain.cuh.
#include <math.h>

#include "cuda/gemm/operand.h"

typedef struct attention {
  const ing_task *task;
  ing_operand operand;
  ing_dim items, queries, keys, depth, value_depth;
  int warps_m, warps_n, warp_m, warp_n, stages, shared_bytes;
} attention;

static void emit_matrix(ing_launch *launch, const attention *plan, int index) {
  const ing_access *access = &plan->task->operands.items[index];
  const int rank = plan->task->batch_rank;
  ing_emit(launch, "struct %c {\n  using Type = Type_%s;\n  static constexpr bool CHUNKED = %d;\n", "QKV"[index],
           ing_dtype_suffix(access->dtype), ing_is_chunked(access, plan->operand));
  const char *item = ing_emit_offset(launch, "item", rank, access->shape, access->strides);
  ing_emit(launch, "  static ING_DEVICE auto base(const Params &p, index_t item) { return %s + %s; }\n",
           ing_emit_pointer(launch, access, false), item);
  for (int axis = 0; axis < 2; axis++) {
    ing_emit(launch, "  static ING_DEVICE index_t %s_stride(const Params &p) { return %s; }\n", axis ? "column" : "row",
             ing_emit_dim(launch, access->strides[rank + axis]));
  }
  ing_emit(launch, "};\n");
}

// The score expression, presented to the lanes emitter as a task of its own over [batch..., m, n].
static void emit_score(ing_launch *launch, const attention *plan, int width) {
  static const char *const results[] = {"result[i]"};
  ing_arena *arena = launch->offer->arena;
  ing_task *scores = ING_NEW(arena, ing_task, 1);
  *scores = (ing_task){.space = plan->task->space, .reads = plan->task->reads};
  scores->space.dims[scores->space.rank - 1] = plan->keys;
  ING_PUSH(arena, scores->reductions, (ing_reduction){.value = plan->task->score});
  const ing_lanes *lanes = ing_begin_lanes(launch, scores, "Score", width);
  ing_emit(launch, "  template <class Real>\n  static ING_DEVICE void apply(" ING_LANE_PARAMETERS
                   ", Real (&result)[WIDTH]) {\n");
  ing_emit_lane_values(lanes, results, plan->task->score, "result");
  ing_emit(launch, "  }\n};\n");
}

// The positive constant that the score multiplies the product by, if that is all it does; else 0.
static double plain_scale(const ing_expr *x) {
  if (x->op == ING_X_RESULT) return 1;
  if (x->op != ING_X_MUL) return 0;
  const int constant = x->args[1]->op == ING_X_CONST;
  if (x->args[constant]->op != ING_X_CONST) return 0;
  const double scale = x->args[constant]->constant.f * plain_scale(x->args[!constant]);
  return scale > 1e-6 && scale < 1e6 ? scale : 0;
}

static ing_launch *begin_launch(ing_offer *offer, const attention *plan, int epilogue_width) {
  ing_launch *launch = ing_add_launch(offer);
  ing_define_dim(launch, "QUERIES", plan->queries);
  ing_define_dim(launch, "KEYS", plan->keys);
  ing_emit(launch, "#define ZERO_IF_MASKED (%d || KEYS(p) == 0)\n", plan->task->zero_if_masked);
  for (int index = 0; index < 3; index++) emit_matrix(launch, plan, index);
  ing_emit_epilogue(launch, plan->task, "Epilogue", epilogue_width);
  return launch;
}

static void emit_plain(ing_offer *offer, const void *state) {
  const attention *plan = state;
  const ing_dim rows = ing_dim_mul(plan->items, plan->queries);
  ing_launch *launch = begin_launch(offer, plan, 1);
  ing_emit(launch, "using Real = ing_%s;\n", ing_dtype_suffix(ing_compute_type(plan->task->operands.items[0].dtype)));
  ing_define_dim(launch, "ROWS", rows);
  ing_define_dim(launch, "DEPTH", plan->depth);
  ing_define_dim(launch, "VALUE_DEPTH", plan->value_depth);
  emit_score(launch, plan, 1);
  ing_emit(launch, "#include \"attention_plain.cuh\"\n");
  launch->threads = 128;
  launch->grid[0] = ing_blocks_of(rows, 4);
  launch->grid[1] = ing_blocks_of(plan->value_depth, 128);
}

static void emit_mma(ing_offer *offer, const void *state) {
  const attention *plan = state;
  ing_launch *launch = begin_launch(offer, plan, 8);
  ing_emit_operand(launch, plan->operand);
  ing_define_fault(launch, "ON_OVERFLOW", plan->task->overflow_fault);
  const double scale = plain_scale(plan->task->score);
  if (scale > 0) {
    ing_emit(launch, "#define SCORE_SCALE ((float)%a)\n", scale);
  } else {
    emit_score(launch, plan, 2);
  }
  ing_emit(launch,
           "#define TILE_M %d\n#define TILE_N %d\n#define WARP_M %d\n#define WARP_N %d\n#define STAGES %d\n"
           "#define DEPTH %d\n#define VALUE_DEPTH %d\n#include \"attention_mma.cuh\"\n",
           plan->warps_m * plan->warp_m, plan->warps_n * plan->warp_n, plan->warp_m, plan->warp_n, plan->stages,
           (int)ing_dim_value(plan->depth), (int)ing_dim_value(plan->value_depth));
  launch->threads = 32 * plan->warps_m * plan->warps_n;
  launch->shared_bytes = plan->shared_bytes;
  launch->grid[0] = ing_dim_mul(plan->items, ing_blocks_of(plan->queries, plan->warps_m * plan->warp_m));
}

static void offer_shape(ing_offer *offer, attention plan) {
  const ing_gpu *gpu = offer->gpu;
  const int bytes = (int)ing_dtype_size(ing_operand_storage(plan.operand));
  const int key_bytes = (int)ing_divide_up(ing_dim_value(plan.depth) * bytes, 32) * 32;
  const int values = (int)ing_divide_up(ing_dim_value(plan.value_depth), 16) * 16;
  const int tile_m = plan.warps_m * plan.warp_m, tile_n = plan.warps_n * plan.warp_n,
            warps = plan.warps_m * plan.warps_n;
  const int per_key = plain_scale(plan.task->score) > 0 ? 1 : 2;
  const int registers = plan.warp_m / 16 * (key_bytes / 8 + values / 2 + per_key * plan.warp_n / 2) + 40;
  const int64_t queries = ing_typical_size(plan.queries), keys = ing_typical_size(plan.keys),
                steps = ing_divide_up(keys, tile_n);
  if (registers > fmin(250, 512.0 / (double)ing_divide_up(warps, 4))) return;
  if ((tile_m > 16 && tile_m - plan.warp_m >= queries) || (tile_n > 16 && tile_n / 2 >= keys)) return;

  const int stage_bytes = tile_n * (key_bytes + values * bytes + 32);
  plan.stages = ing_dim_upper(plan.keys) <= tile_n ? 1 : steps > 2 && stage_bytes < 20000 && gpu->sm >= 80 ? 3 : 2;
  plan.shared_bytes =
      (int)fmax(tile_m * (key_bytes + 16) + plan.stages * stage_bytes, plan.warps_n * tile_m * (values + 8) * 4);
  if (plan.shared_bytes > gpu->shared_per_block) return;

  // Clocks of one scheduler for one warp, and of the loads for one block.
  const double blocks = (double)ing_typical_size(plan.items) * (double)ing_divide_up(queries, tile_m);
  const double each = ceil(blocks / gpu->multiprocessors);
  const double resident =
      fmax(1, fmin(fmin(each, floor((double)gpu->shared_per_multiprocessor / (plan.shared_bytes + 1024))),
                   floor(2048.0 / (warps * registers))));
  const double width = key_bytes + values * bytes;
  const double step = plan.warp_n * (plan.warp_m * (width / 560 + 0.12 * (1 + per_key)) + width / 90) +
                      plan.warp_m * (values / 32.0 + 3);
  const double busy = (double)steps * step * fmax(warps * resident / 4, 1.8) / resident;
  const double load = ((double)keys * width + tile_m * width) / 40;
  const double fixed = (1200 + 300.0 * (double)(steps - 1) / plan.stages + 40 * plan.warps_n) / resident;
  ing_add_candidate(
      offer, (ing_candidate){
                 .name = ing_arena_format(offer->arena, "attention_%s_%dx%d_warp%dx%d__mma",
                                          ing_operand_name(plan.operand), tile_m, tile_n, plan.warp_m, plan.warp_n),
                 .estimate_us = 1.5 + each * (fmax(busy, load) + fmin(busy, load) / resident + fixed) / 1700,
                 .emit = emit_mma,
                 .state = ing_arena_copy(offer->arena, &plan, 1, sizeof plan),
             });
}

static void offer_shapes(ing_offer *offer, attention plan) {
  static const int crews[][2] = {{1, 1}, {1, 4}, {1, 8}, {2, 2}, {2, 4}, {4, 1}, {4, 2}, {5, 1}, {7, 1}, {8, 1}};
  for (int crew = 0; crew < ING_COUNT_OF(crews); crew++) {
    plan.warps_m = crews[crew][0];
    plan.warps_n = crews[crew][1];
    for (plan.warp_m = 16; plan.warp_m <= (plan.warps_n > 1 ? 16 : 32); plan.warp_m += 16) {
      for (plan.warp_n = 16; plan.warp_n <= 128; plan.warp_n *= 2) offer_shape(offer, plan);
    }
  }
}

void ing_offer_attention(ing_offer *offer) {
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_ATTENTION) return;
  const int rank = task->batch_rank;
  const ing_access *q = &task->operands.items[0], *v = &task->operands.items[2];
  attention *plan = ING_NEW(offer->arena, attention, 1);
  *plan = (attention){
      .task = task,
      .operand = ing_choose_operand(offer, task),
      .items = ing_dim_product(offer->schedule->graph, rank, task->space.dims),
      .queries = q->shape[rank],
      .depth = q->shape[rank + 1],
      .keys = v->shape[rank],
      .value_depth = v->shape[rank + 1],
  };
  const bool small_heads = ing_dim_is_const(plan->depth) && ing_dim_is_const(plan->value_depth) &&
                           ing_dim_value(plan->depth) > 0 && ing_dim_value(plan->value_depth) > 0 &&
                           ing_dim_value(plan->depth) <= 512 && ing_dim_value(plan->value_depth) <= 512;
  if (small_heads && plan->operand != ING_OPERAND_F32 && q->dtype != ING_F64) offer_shapes(offer, *plan);
  const double us = ing_task_estimate(offer->schedule, task, NULL).flops / 1e6;
  ing_add_candidate(
      offer, (ing_candidate){.name = "attention_plain", .estimate_us = 6 + us, .emit = emit_plain, .state = plan});
}
