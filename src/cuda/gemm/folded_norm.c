// Candidates for a matmul, a LayerNorm or RMSNorm and another matmul as two launches (kernels/gemm_norm.cuh).
#include <string.h>

#include "cuda/gemm/wgmma.h"

enum { MOST_PLANS = 12 };  // of each launch

typedef struct pair {
  ing_wgmma_plan first, second;
} pair;

static ing_offer *offer_at_norm(const ing_offer *offer) {
  ing_offer *next = ing_arena_copy(offer->arena, offer, 1, sizeof *offer);
  next->task_index++;
  next->task++;
  return next;
}

static void emit(ing_offer *offer, const void *state) {
  pair *p = ing_arena_copy(offer->arena, state, 1, sizeof *p);
  const ing_dim parts = ing_blocks_of(p->first.gemm->columns, p->first.split > 1 ? 32 : p->first.tile_n);
  const ing_access moments = {
      .buffer = ing_add_scratch(offer, ING_F32, ing_dim_mul(p->first.gemm->rows, ing_dim_muli(parts, 2))),
      .dtype = ING_F32,
      .offset = ing_dim_const(offer->schedule->graph, 0),
  };
  p->first.moments = p->second.moments = &moments;
  p->first.moment_parts = p->second.moment_parts = (int)ing_dim_value(parts);
  ing_wgmma_emit(offer, &p->first);
  ing_wgmma_emit(offer, &p->second);
}

static ing_candidate_list best_plans(ing_offer *offer, const ing_gemm *gemm) {
  ing_candidate_list plans = ing_wgmma_candidates(offer, gemm);
  ing_rank_candidates(&plans);
  plans.count = plans.count < MOST_PLANS ? plans.count : MOST_PLANS;
  return plans;
}

void ing_offer_folded_norm(ing_offer *offer) {
  if (offer->wanted && !strchr(offer->wanted, '+')) return;
  const ing_task *last = ing_later_task(offer, 2);
  if (!offer->gpu->has_wgmma || !last || offer->task->kind != ING_TASK_MATMUL || offer->task->writes.count < 1 ||
      offer->task[1].kind != ING_TASK_ROWS || last->kind != ING_TASK_MATMUL) {
    return;
  }
  ing_gemm *first = ing_describe_gemm(offer, offer->task), *second = ing_describe_gemm(offer, last);
  if (!first || !second || first->operand != second->operand || !ing_absorb_prologue(offer_at_norm(offer), second) ||
      !ing_is_same_matrix(&offer->task->writes.items[0].to, second->a)) {
    return;
  }
  first->leaves_moments = true;
  first->epilogue_ops += 3;
  second->epilogue_ops += 2;
  const ing_candidate_list firsts = best_plans(offer, first), seconds = best_plans(offer, second);
  for (int i = 0; i < firsts.count; i++) {
    for (int j = 0; j < seconds.count; j++) {
      const ing_candidate *a = &firsts.items[i], *b = &seconds.items[j];
      const pair p = {*(const ing_wgmma_plan *)a->state, *(const ing_wgmma_plan *)b->state};
      ing_add_candidate(offer, (ing_candidate){.name = ing_arena_format(offer->arena, "%s+%s", a->name, b->name),
                                               .task_count = 3,
                                               .estimate_us = a->estimate_us + b->estimate_us,
                                               .halves = {i + 1, j + 1},
                                               .emit = emit,
                                               .state = ing_arena_copy(offer->arena, &p, 1, sizeof p)});
    }
  }
}
