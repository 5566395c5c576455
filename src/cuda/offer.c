// Asks the kernel families for candidates, and has a candidate emit its launches.
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "cuda/launch.h"
#include "schedule/access.h"

static const struct {
  const char *name;
  void (*offer)(ing_offer *offer);
} families[] = {
    {"gemm", ing_offer_gemm},
    {"attention", ing_offer_attention},
    {"map", ing_offer_map},
    {"rows", ing_offer_rows},
    {"direct", ing_offer_direct},
    {"depthwise", ing_offer_depthwise},
    {"diagonal", ing_offer_diagonal},
    {"excite", ing_offer_excite},
    {"matvec", ing_offer_matvec},
    {"scan", ing_offer_scan},
    {"scatter", ing_offer_scatter},
    {"sort", ing_offer_sort},
    {"nms", ing_offer_nms},
    {"chain", ing_offer_gemm_chain},
    {"folded", ing_offer_folded_norm},
    {"tiled", ing_offer_tiled_product},
    {"cublaslt", ing_offer_cublaslt},
    {"cudnn", ing_offer_cudnn},
};

const ing_task *ing_later_task(const ing_offer *offer, int distance) {
  return offer->task_index + distance < offer->state->end_task ? offer->task + distance : NULL;
}

void ing_add_candidate(ing_offer *offer, ing_candidate candidate) {
  candidate.task_count = candidate.task_count > 0 ? candidate.task_count : 1;
  candidate.family = offer->state->family;
  if (ing_later_task(offer, candidate.task_count - 1) && (!offer->wanted || !strcmp(offer->wanted, candidate.name))) {
    ING_PUSH(offer->arena, offer->state->candidates, candidate);
  }
}

static ing_offer *offer_for(const ing_offer *base, int task_index) {
  ing_offer *offer = ing_arena_copy(base->arena, base, 1, sizeof(*base));
  offer->task_index = task_index;
  offer->task = &base->schedule->tasks.items[task_index];
  offer->state = ING_NEW(base->arena, ing_offer_state, 1);
  const ing_segment *segment = base->schedule->segments.items;
  while (segment->end_task <= task_index) {
    segment++;
  }
  offer->state->end_task = segment->end_task;
  return offer;
}

static bool are_rivals(const ing_candidate *a, const ing_candidate *b) {
  return a->family == b->family && a->task_count == b->task_count;
}

static int compare_estimates(const void *left, const void *right) {
  const ing_candidate *a = left;
  const ing_candidate *b = right;
  if (!are_rivals(a, b)) {
    return a->family != b->family ? a->family - b->family : a->task_count - b->task_count;
  }
  return a->estimate_us != b->estimate_us ? (a->estimate_us < b->estimate_us ? -1 : 1) : a->rank - b->rank;
}

// Makes each of the sorted candidates look a little slower for every better rival of its style.
static void spread_styles(ing_candidate *candidates, int count) {
  for (int i = 0; i < count; i++) {
    int better = 0;
    for (int j = i - 1; candidates[i].style && j >= 0 && are_rivals(&candidates[j], &candidates[i]); j--) {
      better += candidates[j].style == candidates[i].style;
    }
    candidates[i].estimate_us *= 1 + 0.03 * better;
  }
}

void ing_rank_candidates(ing_candidate_list *list) {
  ing_candidate *candidates = list->items;
  const int count = list->count;
  if (count == 0) {
    return;
  }
  for (int i = 0; i < count; i++) {
    candidates[i].rank = i;
  }
  qsort(candidates, (size_t)count, sizeof(*candidates), compare_estimates);
  spread_styles(candidates, count);
  qsort(candidates, (size_t)count, sizeof(*candidates), compare_estimates);
  for (int i = 0; i < count; i++) {
    candidates[i].rank = i > 0 && are_rivals(&candidates[i - 1], &candidates[i]) ? candidates[i - 1].rank + 1 : 0;
  }
}

// If any candidate's name matches, the others go.
static void keep_matches(ing_candidate_list *list, const char *pattern) {
  int kept = 0;
  for (int i = 0; i < list->count; i++) {
    if (fnmatch(pattern, list->items[i].name, 0) == 0) {
      list->items[kept++] = list->items[i];
    }
  }
  list->count = kept > 0 ? kept : list->count;
}

ing_candidate_list ing_collect_candidates(const ing_offer *base, int task_index) {
  ing_offer *offer = offer_for(base, task_index);
  const char *skipped = getenv("INGOT_CUDA_SKIP");
  const char *pattern = getenv("INGOT_CUDA_KERNEL");
  ing_candidate_list *list = &offer->state->candidates;
  for (int f = 0; f < ING_COUNT_OF(families); f++) {
    offer->state->family = f;
    if (!skipped || !strstr(skipped, families[f].name)) {
      families[f].offer(offer);
    }
  }
  if (pattern) {
    keep_matches(list, pattern);
  }
  ing_rank_candidates(list);
  return *list;
}

ing_launch *ing_add_launch(ing_offer *offer) {
  ing_launch *launch = ING_NEW(offer->arena, ing_launch, 1);
  *launch =
      (ing_launch){.offer = offer, .source = {.arena = offer->arena}, .params = ING_NEW(offer->arena, ing_params, 1)};
  ING_PUSH(offer->arena, offer->state->plan->launches, launch);
  return launch;
}

int ing_add_scratch(ing_offer *offer, ing_dtype dtype, ing_dim count) {
  ing_plan *plan = offer->state->plan;
  const int64_t most = ing_dim_upper(count) < ING_UNBOUNDED ? ing_dim_upper(count) : ing_dim_typical(count);
  plan->has_scratch = true;
  plan->scratch_bytes += (double)most * (double)ing_dtype_size(dtype);
  return ing_schedule_add_scratch(offer->schedule, dtype, count, plan->first_task,
                                  plan->first_task + plan->candidate->task_count - 1);
}

static void note_size(ing_arena *arena, ing_plan *plan, ing_dim size) {
  const int64_t upper = ing_dim_upper(size);
  if (upper >= ING_NARROW_INDEX_LIMIT) {
    plan->wide |= upper < ING_UNBOUNDED || ing_dim_typical(size) >= ING_NARROW_INDEX_LIMIT;
    ING_PUSH(arena, plan->unbounded, size);
  }
}

static void choose_index_type(const ing_offer *offer, ing_plan *plan) {
  const ing_schedule *schedule = offer->schedule;
  for (int t = 0; t < plan->candidate->task_count; t++) {
    const ing_task *task = offer->task + t;
    note_size(offer->arena, plan, ing_shape_count(schedule->graph, &task->space));
    for (int i = 0; i < ing_task_access_count(task); i++) {
      note_size(offer->arena, plan, schedule->buffers.items[ing_task_access(task, i)->buffer].count);
    }
  }
  if (plan->wide) {
    plan->unbounded.count = 0;
  }
}

ing_plan *ing_emit_plan(const ing_offer *base, int task_index, const ing_candidate *candidate, bool trial) {
  ing_offer *offer = offer_for(base, task_index);
  ing_plan *plan = offer->state->plan = ING_NEW(base->arena, ing_plan, 1);
  *plan = (ing_plan){.candidate = candidate, .first_task = task_index};
  choose_index_type(offer, plan);
  const int buffer_count = base->schedule->buffers.count;
  candidate->emit(offer, candidate->state);
  for (int i = 0; i < plan->launches.count; i++) {
    ing_finish_launch(plan->launches.items[i]);
  }
  if (trial) {
    base->schedule->buffers.count = buffer_count;
  }
  return plan;
}

void ing_join_tasks(ing_schedule *schedule, const ing_plan *plan) {
  if (plan->candidate->task_count > 1) {
    ing_schedule_join(schedule, plan->first_task, plan->first_task + plan->candidate->task_count - 1);
  }
}

void ing_choose_directions(const ing_plan_list *plans) {
  bool next_runs_backwards = false;
  for (int i = plans->count - 1; i >= 0; i--) {
    const ing_plan *plan = plans->items[i];
    for (int l = plan->launches.count - 1; l >= 0; l--) {
      ing_params *params = plan->launches.items[l]->params;
      params->runs_backwards = params->is_reversible && !next_runs_backwards;
      next_runs_backwards = params->runs_backwards;
    }
  }
}

size_t ing_memory_bytes(const ing_memory *memory, const int64_t *symbols) {
  if (memory->weights) return memory->weights->bytes;
  const int64_t count = ing_min(ing_max(ing_dim_at(memory->count, symbols), 0), ING_LARGEST_TYPICAL);
  return (size_t)count * ing_dtype_size(memory->dtype);
}

bool ing_same_memory(const ing_memory *a, const ing_memory *b) {
  if (a->weights && b->weights) {
    return a->weights->key.low == b->weights->key.low && a->weights->key.high == b->weights->key.high;
  }
  return a->buffer == b->buffer;
}
