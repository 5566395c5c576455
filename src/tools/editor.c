// Opens, simplifies and saves a model for the public API.
#include "tools/editor.h"

#include "base/file.h"
#include "onnx/write.h"

// The first version of the format in which an initializer need not be an input too.
enum { IR_VERSION_OF_PLAIN_WEIGHTS = 4 };

static void release_source(void *model) { ingot_model_destroy(model); }

static const ing_onnx_opset *find_opset(const ing_onnx_model *model, const char *domain) {
  for (int i = 0; i < model->opsets.count; i++) {
    if (strcmp(model->opsets.items[i].domain, domain) == 0) return &model->opsets.items[i];
  }
  return NULL;
}

// The nodes of expanded functions may use domains that only the function imported.
static void import_function_opsets(ing_arena *arena, ing_onnx_model *model, const ing_onnx_function *functions,
                                   int count) {
  for (const ing_onnx_function *function = functions; function < functions + count; function++) {
    for (int i = 0; i < function->opsets.count; i++) {
      if (!find_opset(model, function->opsets.items[i].domain))
        ING_PUSH(arena, model->opsets, function->opsets.items[i]);
    }
  }
}

typedef struct opening {
  ingot_editor fields;
  ingot_editor *editor;
} opening;

static void open_editor(void *state) {
  opening *job = state;
  ing_arena *arena = job->fields.arena;
  ing_retain(&job->fields.source->references);
  ing_arena_defer(arena, release_source, job->fields.source);
  ing_onnx_model *model = job->fields.model = ing_source_parse(arena, &job->fields.source->source);
  import_function_opsets(arena, model, model->functions.items, model->functions.count);
  ing_onnx_prepare(arena, model);
  model->functions.count = 0;
  job->editor = ing_arena_copy(arena, &job->fields, 1, sizeof job->fields);
}

ingot_error *ingot_editor_create(ingot_model *model, const ingot_callbacks *callbacks, ingot_editor **out_editor) {
  opening job = {.fields = {.source = model}};
  if (callbacks) job.fields.log = (ing_log){.message = callbacks->message, .user = callbacks->user};
  ing_status status = ing_in_new_arena(&job.fields.arena, open_editor, &job);
  *out_editor = job.editor;
  return status;
}

void ingot_editor_destroy(ingot_editor *editor) {
  if (editor) ing_arena_destroy(editor->arena);
}

ing_onnx_graph ing_editor_rewrite(ingot_editor *editor, unsigned steps, size_t largest_fold) {
  const ing_onnx_opset *opset = find_opset(editor->model, "");
  ing_simplifier simplifier = {editor->arena, &editor->log, steps, largest_fold, opset ? opset->version : 0};
  ing_onnx_graph graph = ing_simplify(&simplifier, &editor->model->graph);
  const bool fuses = steps & (INGOT_FUSE | INGOT_FUSE_BATCH_NORM);
  if (fuses) {
    ing_remove_unused(editor->arena, &graph);  // unused readers would make a tensor look shared
    ing_fuse_nodes(&simplifier, &graph);
  }
  if (fuses || steps & (INGOT_REMOVE_UNUSED | INGOT_FOLD_CONSTANTS)) ing_remove_unused(editor->arena, &graph);
  return graph;
}

void ing_editor_replace(ingot_editor *editor, ing_onnx_graph graph) {
  ing_onnx_model changed = *editor->model;
  changed.graph = graph;
  if (changed.ir_version < IR_VERSION_OF_PLAIN_WEIGHTS) changed.ir_version = IR_VERSION_OF_PLAIN_WEIGHTS;
  ing_onnx_prepare(editor->arena, &changed);
  *editor->model = changed;
}

typedef struct edit {
  ingot_editor *editor;
  unsigned steps;
  size_t largest_fold;
  const char *name;
  const ingot_shape *shape;
} edit;

static void simplify(void *state) {
  const edit *job = state;
  ing_editor_replace(job->editor, ing_editor_rewrite(job->editor, job->steps, job->largest_fold));
}

ingot_error *ingot_editor_simplify(ingot_editor *editor, unsigned steps, size_t largest_fold) {
  return ing_catch(editor->arena, simplify, &(edit){editor, steps, largest_fold});
}

ing_onnx_type ing_with_shape(ing_arena *arena, ing_onnx_type type, const ingot_shape *shape) {
  if (shape->rank < 0 || shape->rank > INGOT_MAX_RANK) {
    ing_raise(arena, ing_error(ING_INVALID_ARGUMENT, "a shape cannot have rank %d", shape->rank));
  }
  ing_onnx_dim *dims = ING_NEW(arena, ing_onnx_dim, shape->rank);
  for (int axis = 0; axis < shape->rank; axis++) {
    const bool keeps_name = shape->dims[axis] < 0 && type.kind == ING_ONNX_TENSOR && type.rank == shape->rank;
    dims[axis] = (ing_onnx_dim){shape->dims[axis] < 0 ? -1 : shape->dims[axis], keeps_name ? type.dims[axis].name : ""};
  }
  return (ing_onnx_type){.kind = ING_ONNX_TENSOR, .dtype = type.dtype, .rank = shape->rank, .dims = dims};
}

static void set_input_shape(void *state) {
  const edit *job = state;
  ing_arena *arena = job->editor->arena;
  ing_onnx_graph graph = job->editor->model->graph;
  graph.inputs = graph.outputs = graph.value_infos = (ing_onnx_values){0};
  const ing_onnx_graph *old = &job->editor->model->graph;
  bool is_found = false;
  for (int i = 0; i < old->inputs.count; i++) {
    ing_onnx_value input = old->inputs.items[i];
    if (strcmp(input.name, job->name) == 0 && input.type.kind == ING_ONNX_TENSOR) {
      input.type = ing_with_shape(arena, input.type, job->shape);
      is_found = true;
    }
    ING_PUSH(arena, graph.inputs, input);
  }
  if (!is_found) ing_raise(arena, ing_error(ING_INVALID_ARGUMENT, "the model has no input tensor '%s'", job->name));
  for (int i = 0; i < old->outputs.count; i++) {
    const ing_onnx_value *output = &old->outputs.items[i];
    ING_PUSH(arena, graph.outputs,
             (ing_onnx_value){output->name, ing_with_unknown_sizes(arena, output->type), output->notes});
  }
  job->editor->model->graph = graph;
}

ingot_error *ingot_editor_set_input_shape(ingot_editor *editor, const char *name, const ingot_shape *shape) {
  return ing_catch(editor->arena, set_input_shape, &(edit){editor, .name = name, .shape = shape});
}

// Written bytes are large and wanted once, so they get an arena of their own.
typedef struct writing {
  ing_arena *arena;
  const ing_onnx_model *model;
  const char *path;
  bool external_data;
  ingot_model **out_model;
} writing;

static void write_model(void *state) {
  const writing *job = state;
  if (job->path) {
    ing_onnx_save(job->arena, job->model, job->path, job->external_data);
    return;
  }
  const ing_onnx_bytes bytes = ing_onnx_write(job->arena, job->model);
  ing_raise_if(job->arena, ingot_model_parse(bytes.data, bytes.size, NULL, job->out_model));
}

static ing_status write_in_arena(writing job) { return ing_in_scratch_arena(&job.arena, write_model, &job); }

ingot_error *ingot_editor_save(ingot_editor *editor, const char *path, bool external_data) {
  return write_in_arena((writing){.model = editor->model, .path = path ? path : "", .external_data = external_data});
}

ingot_error *ingot_editor_to_model(ingot_editor *editor, ingot_model **out_model) {
  *out_model = NULL;
  return write_in_arena((writing){.model = editor->model, .out_model = out_model});
}
