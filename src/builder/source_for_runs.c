// Reads, as a load ends, the parts of the source from which a run might have to compile a stage, so that runs do not
// depend on the engine's file.
#include "builder/engine.h"

typedef struct keeper {
  ing_arena *arena;
  const ing_flow *flow;
  ing_sparse_copy *source;
  bool *is_seen;  // by slot
  ing_slots pending;
} keeper;

static void keep_tensor(const keeper *job, const ing_onnx_tensor *tensor) {
  if (!tensor || !tensor->data) return;
  const size_t bytes = (size_t)tensor->count * ing_dtype_size(tensor->dtype);
  ing_raise_if(job->arena, ing_sparse_need(job->source, tensor->data, bytes));
}

static void note_slots(keeper *job, const ing_slots *slots) {
  for (int i = 0; i < slots->count; i++) {
    const int slot = slots->items[i];
    if (slot < 0 || job->is_seen[slot]) continue;
    job->is_seen[slot] = true;
    ING_PUSH(job->arena, job->pending, slot);
  }
}

static void note_block(keeper *job, const ing_block *block, int start);

static void note_op(keeper *job, const ing_operation *op) {
  note_slots(job, &op->inputs);
  for (int i = 0; op->node && i < op->node->attrs.count; i++) keep_tensor(job, op->node->attrs.items[i].tensor);
  for (int i = 0; i < ING_COUNT_OF(op->bodies); i++) {
    if (op->bodies[i]) note_block(job, op->bodies[i], 0);
  }
}

static void note_block(keeper *job, const ing_block *block, int start) {
  for (int i = start; i < block->ops.count; i++) note_op(job, &block->ops.items[i]);
  note_slots(job, &block->outputs);
}

static bool assumes_anything(const ing_stage *stage) {
  for (int i = 0; i < stage->graph->guards.count; i++) {
    if (stage->graph->guards.items[i].is_assumption) return true;
  }
  return false;
}

// A first stage that assumes nothing suits all the inputs that its profile allows. One that covers a large model is
// trusted anyway: most decoders have assumptions that no sensible input breaks, and their weights would take twice the
// memory.
static int first_unsettled_op(const ingot_engine *engine, bool is_large) {
  const int count = engine->flow->main->ops.count;
  int first = count + 1;
  for (int p = 0; p < engine->info.profile_count; p++) {
    const ing_stage *stage = engine->profiles[p].first_stage;
    if (!stage || engine->device->is_reference) return 0;
    if (assumes_anything(stage) && (stage->end < count || !is_large)) return 0;
    if (stage->end < count && stage->end < first) first = stage->end;
  }
  return first;
}

void ing_keep_source_for_runs(const ingot_engine *engine, bool is_large) {
  const ing_flow *flow = engine->flow;
  const int first = first_unsettled_op(engine, is_large);
  if (!engine->source.sparse || first > flow->main->ops.count) return;
  keeper job = {engine->arena, flow, engine->source.sparse, ING_NEW(engine->arena, bool, flow->slots.count)};
  ing_raise_if(job.arena, first == 0 ? ing_sparse_need_all(job.source) : ing_sparse_need_outline(job.source));
  note_block(&job, flow->main, first);
  while (job.pending.count > 0) {
    const ing_slot *slot = &flow->slots.items[job.pending.items[--job.pending.count]];
    keep_tensor(&job, slot->initializer);
    if (slot->constant_op) note_op(&job, slot->constant_op);
  }
}
