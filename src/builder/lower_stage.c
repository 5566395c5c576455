// Finds where a stage ends, lowers it, and works out what it hands on.
#include "builder/boundary.h"
#include "builder/walk.h"

static int64_t intern(void *user, const char *text, size_t size) {
  (void)user;
  return ing_text_handle(text, size);
}

static void start_afresh(ing_walk *walk) {
  const ing_stage_request *request = walk->request;
  ing_stage *stage = walk->stage;
  stage->graph = ing_graph_create(walk->arena);
  stage->graph->source = request->flow->source;
  stage->graph->may_assume = !request->assumes_nothing;
  stage->imports.count = 0;
  walk->lowerer = (ing_lowerer){stage->graph, intern};
  walk->items = (ing_table){.arena = walk->arena};
  walk->needs_more = false;
  request->importer.begin(request->importer.user, stage->graph);
  for (int i = 0; i < walk->known_import_count; i++) {
    ing_walk_import(walk, walk->known_imports[i].slot, walk->known_imports[i].as_data);
  }
  for (int i = 0; request->importer.takes_all_inputs && i < request->block->inputs.count; i++) {
    ing_walk_get(walk, request->block->inputs.items[i]);
  }
}

// Lowers operations up to `limit`, and leaves the stage's end at the first that it could not.
static ing_outcome lower_until(ing_walk *walk, int limit) {
  start_afresh(walk);
  for (walk->stage->end = walk->request->start; walk->stage->end < limit; walk->stage->end++) {
    const ing_outcome outcome = ing_walk_op(walk, &walk->request->block->ops.items[walk->stage->end]);
    if (outcome != ING_LOWERED) return outcome;
  }
  return ING_LOWERED;
}

static bool gives_after_reading(const ing_graph *graph) {
  bool has_read = false;
  for (int i = 0; i < graph->symbols.count; i++) {
    has_read |= graph->symbols.items[i].kind == ING_SYMBOL_READ;
    if (has_read && graph->symbols.items[i].kind == ING_SYMBOL_GIVEN) return true;
  }
  return false;
}

// A symbol counts as unknown until every earlier one is known, so imports must not come after a size that is read.
static void put_imports_first(ing_walk *walk) {
  const ing_stage *stage = walk->stage;
  if (!gives_after_reading(stage->graph)) return;
  walk->known_imports = ing_arena_copy(walk->arena, stage->imports.items, stage->imports.count, sizeof(ing_import));
  walk->known_import_count = stage->imports.count;
  lower_until(walk, stage->end);
}

// A stage that has values must make progress, so its first operation gets what it needs. A later one that is blocked
// starts the next stage instead. What failed leaves imports and guards behind, so the stage is lowered again without.
static void lower_operations(ing_walk *walk) {
  const ing_stage_request *request = walk->request;
  ing_stage *stage = walk->stage;
  ing_outcome outcome = lower_until(walk, request->block->ops.count);
  while (outcome == ING_BLOCKED && stage->end == request->start && request->importer.has_values) {
    if (!walk->needs_more) {
      const ing_operation *op = &request->block->ops.items[stage->end];
      ing_raise(walk->arena,
                ing_operation_error(op, ING_INTERNAL, "it cannot be lowered, though its inputs are known"));
    }
    outcome = lower_until(walk, request->block->ops.count);
  }
  stage->host_follows = outcome == ING_FOR_HOST;
  if (outcome != ING_LOWERED) lower_until(walk, stage->end);
}

static bool passes_as_elements(const ing_node *node) {
  return node->elements && !ing_dtype_is_float(node->dtype) &&
         ing_dim_value(ing_shape_count(node->graph, &node->shape)) <= ING_MAX_KNOWN;
}

static int find_import(const ing_stage *stage, const ing_node *node) {
  for (int i = 0; node->prim == ING_INPUT && i < stage->imports.count; i++) {
    if (stage->imports.items[i].input_index == node->input_index) return i;
  }
  return -1;
}

static void export_tensor(ing_walk *walk, ing_node *node, ing_export export) {
  ing_graph *graph = walk->stage->graph;
  export.dtype = node->dtype;
  export.shape = node->shape;
  export.index = export.layout == INGOT_CHW ? find_import(walk->stage, node) : -1;
  if (export.index >= 0) {
    export.kind = ING_EXPORT_IMPORT;
  } else if (export.output_index < 0 && export.layout == INGOT_CHW && passes_as_elements(node)) {
    export.kind = ING_EXPORT_ELEMENTS;
    export.elements = node->elements;
  } else {
    export.kind = ING_EXPORT_OUTPUT;
    ing_node *output = ing_to_layout(node, export.layout);
    export.index = ING_PUSH(walk->arena, graph->outputs, output);
  }
  ING_PUSH(walk->arena, walk->stage->exports, export);
}

static void export_slot(ing_walk *walk, int slot, bool may_be_final) {
  const ing_slot *info = &walk->request->flow->slots.items[slot];
  const ing_item *item = ing_walk_get(walk, slot);
  ing_export export = {ING_EXPORT_NOTHING, slot, .output_index = may_be_final ? info->output_index : -1,
                       .dtype = item->dtype, .layout = info->layout};
  if (item->kind == INGOT_TENSOR) {
    export_tensor(walk, item->node, export);
    return;
  }
  if (item->kind == INGOT_SEQUENCE) {
    export.kind = item->is_opaque ? ING_EXPORT_IMPORT : ING_EXPORT_SEQUENCE;
    export.index = item->is_opaque ? item->import_index : item->nodes.count;
  }
  ING_PUSH(walk->arena, walk->stage->exports, export);
  for (int i = 0; i < item->nodes.count; i++) {
    export_tensor(walk, item->nodes.items[i], (ing_export){.slot = -1, .output_index = -1});
  }
}

// The host cannot lower, so the constants that it is about to read are made for it.
static void export_constants(ing_walk *walk, const ing_slots *slots, bool may_be_final) {
  ing_table done = {.arena = walk->arena};
  for (int i = 0; i < slots->count; i++) {
    const int slot = slots->items[i];
    if (slot < 0 || !ing_slot_is_constant(&walk->request->flow->slots.items[slot])) continue;
    if (ing_table_find(&done, &slot, sizeof slot)) continue;
    *ing_table_slot(&done, &slot, sizeof slot) = walk;
    export_slot(walk, slot, may_be_final);
  }
}

static void export_results(ing_walk *walk) {
  const ing_stage_request *request = walk->request;
  const ing_slot *slots = request->flow->slots.items;
  ing_stage *stage = walk->stage;
  for (int i = request->start; i < stage->end; i++) {
    const ing_operation *op = &request->block->ops.items[i];
    for (int j = 0; j < op->outputs.count; j++) {
      const int slot = op->outputs.items[j];
      if (slot >= 0 && slots[slot].last_use >= stage->end) export_slot(walk, slot, true);
    }
    for (int j = 0; j < op->dying.count; j++) {
      if (slots[op->dying.items[j]].producer < request->start) ING_PUSH(walk->arena, stage->drops, op->dying.items[j]);
    }
  }
  if (stage->host_follows) export_constants(walk, &request->block->ops.items[stage->end].inputs, false);
  if (stage->end == request->block->ops.count) {
    export_constants(walk, &request->block->outputs, request->block == request->flow->main);
  }
}

void ing_lower_stage(ing_stage *stage, const ing_stage_request *request) {
  ing_walk walk = {stage->arena, request, stage, .needs = {.arena = stage->arena}};
  lower_operations(&walk);
  put_imports_first(&walk);
  export_results(&walk);
  stage->has_work = stage->graph->outputs.count > 0;
  for (int i = 0; i < stage->graph->symbols.count; i++) {
    stage->has_work |= stage->graph->symbols.items[i].kind == ING_SYMBOL_READ;
  }
}
