// Describes an attention task for its kernels, and offers the one that runs anything: kernels/attention_plain.cuh.
#include "cuda/gemm/attention.h"

static void emit_matrix(ing_launch *launch, const ing_attention_problem *problem, int index) {
  const ing_access *access = &problem->operands[index];
  const int rank = problem->task->batch_rank;
  ing_emit(launch, "struct %c {\n  using Type = Type_%s;\n  static constexpr bool CHUNKED = %d;\n", "QKV"[index],
           ing_dtype_suffix(access->dtype), ing_is_chunked(access, problem->operand));
  const char *item = ing_emit_offset(launch, "item", rank, access->shape, access->strides);
  ing_emit(launch, "  static ING_DEVICE auto base(const Params &p, index_t item) { return %s + %s; }\n",
           ing_emit_pointer(launch, access, false), item);
  for (int axis = 0; axis < 2; axis++) {
    ing_emit(launch, "  static ING_DEVICE index_t %s_stride(const Params &p) { return %s; }\n", axis ? "column" : "row",
             ing_emit_dim(launch, access->strides[rank + axis]));
  }
  ing_emit(launch, "};\n");
}

void ing_emit_attention_operands(ing_launch *launch, const ing_attention_problem *problem) {
  for (int index = 0; index < 3; index++) emit_matrix(launch, problem, index);
}

static bool score_varies_along(ing_arena *arena, const ing_task *task, int axis) {
  const ing_expr_uses uses = ing_x_uses(arena, 1, &task->score);
  bool varies = uses.indices >> axis & 1;
  for (int slot = 0; slot < task->reads.count; slot++) {
    varies = varies || (uses.args >> slot & 1 && !ing_access_is_uniform(&task->reads.items[slot], axis));
  }
  return varies;
}

static int count_mask_registers(ing_arena *arena, const ing_task *task) {
  const uint64_t args = ing_x_uses(arena, 1, &task->score).args;
  int count = 0;
  for (int slot = 0; slot < task->reads.count; slot++) {
    if (args >> slot & 1) count += (int)ing_divide_up(2 * (int64_t)ing_dtype_size(task->reads.items[slot].dtype), 4);
  }
  return score_varies_along(arena, task, task->batch_rank) ? 2 * count : count;
}

// The score expression, presented to the lanes emitter as a task of its own over [batch..., m, n].
static void emit_score(ing_launch *launch, const ing_attention_problem *problem, int width) {
  static const char *const results[] = {"result[i]"};
  ing_arena *arena = launch->offer->arena;
  ing_task *scores = ING_NEW(arena, ing_task, 1);
  *scores = (ing_task){.space = problem->task->space, .reads = problem->task->reads};
  scores->space.dims[scores->space.rank - 1] = problem->keys;
  ING_PUSH(arena, scores->reductions, (ing_reduction){.value = problem->task->score});
  const ing_lanes *lanes = ing_begin_lanes(launch, scores, "Score", width);
  ing_emit(launch, "  template <class Real>\n  static ING_DEVICE void apply(" ING_LANE_PARAMETERS
                   ", Real (&result)[WIDTH]) {\n");
  ing_emit_lane_values(lanes, results, problem->task->score, "result");
  ing_emit(launch, "  }\n};\n");
}

static double plain_scale(const ing_expr *x) {
  if (x->op == ING_X_RESULT) return 1;
  if (x->op != ING_X_MUL) return 0;
  const int constant = x->args[1]->op == ING_X_CONST;
  if (x->args[constant]->op != ING_X_CONST) return 0;
  const double scale = x->args[constant]->constant.f * plain_scale(x->args[!constant]);
  return scale > 1e-6 && scale < 1e6 ? scale : 0;
}

static void emit_ends(ing_launch *launch, const ing_attention_problem *problem, const char *epilogue, int width) {
  ing_define_dim(launch, "QUERIES", problem->queries);
  ing_define_dim(launch, "KEYS", problem->keys);
  ing_emit(launch, "#define ZERO_IF_MASKED (%d || KEYS(p) == 0)\n", problem->task->zero_if_masked);
  ing_emit_epilogue(launch, problem->task, epilogue, width);
}

void ing_emit_softmax(ing_launch *launch, const ing_attention_problem *problem, const char *epilogue) {
  emit_ends(launch, problem, epilogue, 8);
  if (problem->scale > 0) {
    ing_emit(launch, "#define SCORE_SCALE ((float)%a)\n", problem->scale);
  } else {
    ing_emit(launch, "#define SCORE_VARIES_BY_QUERY %d\n", problem->score_varies);
    emit_score(launch, problem, 2);
  }
}

ing_launch *ing_attention_begin(ing_offer *offer, const ing_attention_problem *problem) {
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_operand(launch, problem->operand);
  ing_emit_softmax(launch, problem, "Epilogue");
  return launch;
}

typedef struct plain_plan {
  const ing_attention_problem *problem;
  int tile;
} plain_plan;

static void emit_plain(ing_offer *offer, const void *state) {
  const plain_plan *plan = state;
  const ing_attention_problem *problem = plan->problem;
  ing_launch *launch = ing_add_launch(offer);
  emit_ends(launch, problem, "Epilogue", ING_SQUARE_SIDE);
  ing_emit(launch, "constexpr int TILE = %d;\n", plan->tile);
  ing_define_dim(launch, "DEPTH", problem->depth);
  ing_define_dim(launch, "VALUE_DEPTH", problem->value_depth);
  ing_emit_attention_operands(launch, problem);
  emit_score(launch, problem, ING_SQUARE_SIDE);
  ing_emit(launch, "#include \"attention_plain.cuh\"\n");
  launch->threads = ing_square_threads(plan->tile);
  launch->grid[0] = ing_dim_mul(problem->items, ing_blocks_of(problem->queries, plan->tile));
  launch->grid[1] = ing_blocks_of(problem->value_depth, plan->tile);
}

static void offer_plain(ing_offer *offer, const ing_attention_problem *problem) {
  for (plain_plan plan = {problem, 32}; plan.tile <= 64; plan.tile *= 2) {
    const double blocks = (double)ing_typical_size(problem->items) *
                          (double)ing_divide_up(ing_typical_size(problem->queries), plan.tile) *
                          (double)ing_divide_up(ing_typical_size(problem->value_depth), plan.tile);
    const double depth = (double)ing_divide_up(ing_typical_size(problem->keys), plan.tile) *
                         (double)(ing_typical_size(problem->depth) + 2 * plan.tile);
    ing_add_candidate(offer, (ing_candidate){.name = ing_arena_format(offer->arena, "attention_plain_%d", plan.tile),
                                             .estimate_us = 3 + ing_square_tiles_us(offer, plan.tile, blocks, depth),
                                             .emit = emit_plain,
                                             .state = ing_arena_copy(offer->arena, &plan, 1, sizeof plan)});
  }
}

const ing_attention_problem *ing_describe_attention(const ing_offer *offer, const ing_task *task) {
  const int rank = task->batch_rank;
  const ing_access *q = &task->operands.items[0], *v = &task->operands.items[2];
  ing_attention_problem *problem = ING_NEW(offer->arena, ing_attention_problem, 1);
  *problem = (ing_attention_problem){
      .scale = plain_scale(task->score),
      .task = task,
      .operands = task->operands.items,
      .score_varies = score_varies_along(offer->arena, task, rank),
      .operand = ing_choose_operand(offer, task),
      .items = ing_dim_product(offer->schedule->graph, rank, task->space.dims),
      .queries = q->shape[rank],
      .depth = q->shape[rank + 1],
      .keys = v->shape[rank],
      .value_depth = v->shape[rank + 1],
      .mask_registers = count_mask_registers(offer->arena, task),
  };
  return problem;
}

// Heads that share their keys and values are better taken as one item, which reads those once. That needs the queries
// of those heads to lie evenly apart, as they do when a decoder has one for each.
static const ing_attention_problem *with_heads_joined(const ing_offer *offer, const ing_attention_problem *problem) {
  const int axis = problem->task->batch_rank - 1;
  if (axis < 0 || !ing_access_is_uniform(&problem->operands[1], axis) ||
      !ing_access_is_uniform(&problem->operands[2], axis))
    return problem;
  const ing_dim stride = ing_access_merged_stride(&problem->operands[0], axis, axis + 2);
  if (!stride) return problem;
  ing_attention_problem *joined = ing_arena_copy(offer->arena, problem, 1, sizeof *problem);
  ing_access *operands = ing_arena_copy(offer->arena, problem->operands, 3, sizeof *operands);
  joined->operands = operands;
  joined->items = ing_space_count(problem->task, 0, axis);
  joined->queries = operands[0].shape[axis + 1] = ing_space_count(problem->task, axis, axis + 2);
  joined->score_varies |= score_varies_along(offer->arena, problem->task, axis);
  operands[0].strides[axis + 1] = stride;
  for (int i = 0; i < 3; i++) operands[i].shape[axis] = ing_dim_const(offer->schedule->graph, 1);
  return joined;
}

void ing_offer_attention(ing_offer *offer) {
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_ATTENTION) return;
  const ing_attention_problem *problem = ing_describe_attention(offer, task);
  const bool small_heads = ing_dim_is_const(problem->depth) && ing_dim_is_const(problem->value_depth) &&
                           ing_dim_value(problem->depth) > 0 && ing_dim_value(problem->value_depth) > 0 &&
                           ing_dim_value(problem->depth) <= 512 && ing_dim_value(problem->value_depth) <= 512;
  if (small_heads && problem->operand != ING_OPERAND_F32) {
    ing_offer_attention_mma(offer, with_heads_joined(offer, problem));
    if (offer->gpu->has_wgmma) ing_offer_attention_wgmma(offer, problem);
  }
  offer_plain(offer, with_heads_joined(offer, problem));
}
