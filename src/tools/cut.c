// Cuts out the part of a graph that lies between chosen tensors.
#include "tools/editor.h"

typedef struct cutting {
  ingot_editor *editor;
  ingot_tensor_list inputs, outputs;
  ing_table types;  // of every tensor of the main graph
} cutting;

static void note_types(cutting *job, ing_onnx_values values) {
  for (int i = 0; i < values.count; i++) *ing_name_slot(&job->types, values.items[i].name) = &values.items[i].type;
}

static void collect_types(cutting *job, const ing_onnx_graph *graph) {
  ing_arena *arena = job->editor->arena;
  ing_onnx_type *unknown = ING_NEW(arena, ing_onnx_type, 1);
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_names names = graph->nodes.items[i].outputs;
    for (int k = 0; k < names.count; k++) *ing_name_slot(&job->types, names.items[k]) = unknown;
  }
  for (int i = 0; i < graph->initializers.count; i++) {
    const ing_onnx_type type = ing_type_of_weight(arena, &graph->initializers.items[i]);
    *ing_name_slot(&job->types, graph->initializers.items[i].name) = ing_arena_copy(arena, &type, 1, sizeof type);
  }
  note_types(job, graph->value_infos);
  note_types(job, graph->outputs);
  note_types(job, graph->inputs);
}

// Also enters the names in `chosen`. One that is named twice is taken once.
static ing_onnx_values choose(const cutting *job, ingot_tensor_list wanted, ing_onnx_values present,
                              ing_table *chosen) {
  ing_arena *arena = job->editor->arena;
  ing_onnx_values values = wanted.count ? (ing_onnx_values){0} : present;
  for (int i = 0; i < values.count; i++) *ing_name_slot(chosen, values.items[i].name) = chosen;
  for (const ingot_tensor_info *tensor = wanted.items; tensor < wanted.items + wanted.count; tensor++) {
    const ing_onnx_type *known = *tensor->name ? ing_find_name(&job->types, tensor->name) : NULL;
    if (!known)
      ing_raise(arena, ing_error(ING_INVALID_ARGUMENT, "the model's main graph has no tensor '%s'", tensor->name));
    if (ing_find_name(chosen, tensor->name)) continue;
    *ing_name_slot(chosen, tensor->name) = chosen;
    ing_onnx_type type = *known;
    if (tensor->dtype && type.kind != ING_ONNX_TENSOR) type = (ing_onnx_type){.kind = ING_ONNX_TENSOR, .rank = -1};
    if (tensor->dtype) type.dtype = (ing_dtype)tensor->dtype;
    if (tensor->shape.rank >= 0) type = ing_with_shape(arena, type, &tensor->shape);
    ING_PUSH(arena, values, (ing_onnx_value){ing_arena_format(arena, "%s", tensor->name), type});
  }
  return values;
}

// What used to make the new inputs must no longer define them.
static void detach_inputs(ing_arena *arena, ing_onnx_graph *graph, const ing_table *inputs) {
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_names names = graph->nodes.items[i].outputs;
    for (int k = 0; k < names.count; k++) {
      if (ing_find_name(inputs, names.items[k]))
        names.items[k] = ing_arena_format(arena, "%s (cut off)", names.items[k]);
    }
  }
  int kept = 0;
  for (int i = 0; i < graph->initializers.count; i++) {
    if (!ing_find_name(inputs, graph->initializers.items[i].name))
      graph->initializers.items[kept++] = graph->initializers.items[i];
  }
  graph->initializers.count = kept;
}

static void check_inputs(const cutting *job, ing_onnx_graph *graph, ing_onnx_values old, const ing_table *chosen) {
  ing_arena *arena = job->editor->arena;
  ing_table reads = {.arena = arena};
  for (int i = 0; i < graph->nodes.count; i++) ing_count_reads(&graph->nodes.items[i], &reads);
  for (int i = 0; i < graph->outputs.count; i++) ing_count_read(graph->outputs.items[i].name, &reads);
  for (int i = 0; i < old.count; i++) {
    if (!ing_find_name(&reads, old.items[i].name) || ing_find_name(chosen, old.items[i].name)) continue;
    ing_status status =
        ing_error(ING_INVALID_ARGUMENT, "the outputs also depend on the model's input '%s'", old.items[i].name);
    ing_raise(arena, ing_with_remedy(status, "add it to the inputs, or cut the other paths from it too"));
  }
  for (int i = 0; i < graph->inputs.count; i++) {
    const ing_onnx_value *input = &graph->inputs.items[i];
    if (input->type.kind != ING_ONNX_UNTYPED && (input->type.kind != ING_ONNX_TENSOR || input->type.dtype)) continue;
    ing_status status = ing_error(ING_INVALID_ARGUMENT, "the type of '%s' cannot be worked out", input->name);
    ing_raise(arena, ing_with_remedy(status, "give its shape and type along with its name"));
  }
}

static void cut(void *state) {
  cutting *job = state;
  ingot_editor *editor = job->editor;
  ing_onnx_graph graph = ing_editor_rewrite(editor, INGOT_RECORD_SHAPES, 0);
  collect_types(job, &graph);
  const ing_onnx_values old_inputs = graph.inputs;
  ing_table inputs = {.arena = editor->arena};
  ing_table outputs = {.arena = editor->arena};
  graph.inputs = choose(job, job->inputs, graph.inputs, &inputs);
  graph.outputs = choose(job, job->outputs, graph.outputs, &outputs);
  detach_inputs(editor->arena, &graph, &inputs);
  ing_remove_unused(editor->arena, &graph);
  check_inputs(job, &graph, old_inputs, &inputs);
  int kept = 0;
  for (int i = 0; i < graph.value_infos.count; i++) {
    const ing_onnx_value inner = graph.value_infos.items[i];
    if (!ing_find_name(&inputs, inner.name) && !ing_find_name(&outputs, inner.name))
      graph.value_infos.items[kept++] = inner;
  }
  graph.value_infos.count = kept;
  ing_editor_replace(editor, graph);
}

ingot_error *ingot_editor_cut(ingot_editor *editor, ingot_tensor_list inputs, ingot_tensor_list outputs) {
  return ing_catch(editor->arena, cut, &(cutting){editor, inputs, outputs, {.arena = editor->arena}});
}
