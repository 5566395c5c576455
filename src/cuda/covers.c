// A cover is stored as a byte for each step's number of tasks, and then its candidate's name, with its terminator.
#include "cuda/covers.h"

#include <stdlib.h>
#include <string.h>

#include "schedule/access.h"

ing_key ing_cover_key(const ing_offer *base, const ing_device *device, const ing_plan_list *like) {
  const ing_compile_options *options = base->options;
  const int64_t settings[] = {options->effort, options->allow_tf32, (int64_t)options->workspace_limit,
                              base->gpu->has_wgmma, options->tactic_sources};
  ing_key key = ing_key_add((ing_key){0}, settings, sizeof settings);
  key = ing_key_add_text(ing_key_add_text(key, device->name), ing_kernel_header_digest);
  static const char *const switches[] = {"INGOT_CUDA_CANDIDATE", "INGOT_CUDA_KERNEL", "INGOT_CUDA_SKIP"};
  for (int i = 0; i < ING_COUNT_OF(switches); i++) key = ing_key_add_text(key, getenv(switches[i]));
  for (int i = 0; i < base->schedule->tasks.count; i++) {
    const ing_key task = ing_task_key(base->schedule, &base->schedule->tasks.items[i]);
    key = ing_key_add(key, &task, sizeof task);
  }
  for (int i = 0; like && i < like->count; i++) key = ing_key_add(key, &like->items[i]->first_task, sizeof(int));
  return key;
}

static bool recall_step(const ing_offer *base, int task, const char *step, ing_candidate_list *out) {
  ing_offer offer = *base;
  offer.wanted = step + 1;
  const ing_candidate_list named = ing_collect_candidates(&offer, task);
  for (int c = 0; c < named.count; c++) {
    if (named.items[c].task_count == step[0]) {
      *out = (ing_candidate_list){&named.items[c], 1, 1};
      return true;
    }
  }
  return false;
}

bool ing_recall_cover(const ing_offer *base, ing_key key, ing_candidate_list *by_task) {
  const int task_count = base->schedule->tasks.count;
  ing_blob blob;
  if (!ing_store_find(base->options->store, ING_BLOB_CHOICE, key, &blob) || blob.size == 0) return false;
  const char *step = blob.bytes, *end = step + blob.size;
  int task = 0;
  while (end[-1] == 0 && end - step > 1 && task < task_count && recall_step(base, task, step, &by_task[task])) {
    task += step[0];
    step += strlen(step) + 1;
  }
  if (task != task_count) {
    memset(by_task, 0, task_count * sizeof *by_task);
    return false;
  }
  ing_store_keep(base->options->store, ING_BLOB_CHOICE, key);
  return true;
}

void ing_remember_cover(const ing_offer *base, ing_key key, const ing_plan_list *plans) {
  ING_LIST(char) bytes = {0};
  for (int i = 0; i < plans->count; i++) {
    const ing_candidate *candidate = plans->items[i]->candidate;
    ING_PUSH(base->arena, bytes, (char)candidate->task_count);
    for (size_t at = 0; at <= strlen(candidate->name); at++) ING_PUSH(base->arena, bytes, candidate->name[at]);
  }
  if (bytes.count == 0) return;
  ing_raise_if(base->arena, ing_store_add(base->options->store, ING_BLOB_CHOICE, key, bytes.items, bytes.count));
  ing_store_keep(base->options->store, ING_BLOB_CHOICE, key);
}
