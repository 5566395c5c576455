// Names each step after the model's nodes, and lists the tensors that enter and leave it.
#include "builder/steps.h"

#include "schedule/access.h"

static const char *kind_name(ing_task_kind kind) {
  static const char *const names[] = {
      [ING_TASK_MAP] = "map",   [ING_TASK_ROWS] = "reduce",     [ING_TASK_MATMUL] = "matmul",
      [ING_TASK_CONV] = "conv", [ING_TASK_WINDOW] = "pool",     [ING_TASK_ATTENTION] = "attention",
      [ING_TASK_SCAN] = "scan", [ING_TASK_SCATTER] = "scatter", [ING_TASK_SORT] = "sort",
      [ING_TASK_NMS] = "nms",
  };
  return (unsigned)kind < ING_COUNT_OF(names) ? names[kind] : "other";
}

typedef ING_LIST(ingot_tensor_info) tensor_list;

static void list_access(ing_text *text, tensor_list *tensors, bool is_input, const ing_schedule *schedule,
                        const ing_access *access) {
  const ing_buffer *buffer = &schedule->buffers.items[access->buffer];
  if (buffer->kind == ING_BUFFER_CONSTANT) return;
  ing_shape shape = {access->rank};
  for (int i = 0; i < access->rank; i++) shape.dims[i] = access->shape[i];
  const char *name = buffer->name ? buffer->name : ing_arena_format(text->arena, "temporary %d", access->buffer);
  ing_text_add(text, "%s%s: %s", text->length ? ", " : "", name, ing_dtype_name(access->dtype));
  ing_shape_print(text, &shape);
  ingot_tensor_info info = {name, is_input, .dtype = (ingot_dtype)access->dtype, .shape = {shape.rank}};
  for (int i = 0; i < shape.rank; i++) {
    info.shape.dims[i] = ing_dim_is_const(shape.dims[i]) ? ing_dim_value(shape.dims[i]) : -1;
    if (info.shape.dims[i] >= 0) continue;
    ing_text formula = {.arena = text->arena};
    ing_dim_print(&formula, shape.dims[i]);
    info.dim_names[i] = ing_text_string(&formula);
  }
  ING_PUSH(text->arena, *tensors, info);
}

static ingot_step describe(const ing_stage *stage, const ing_step *step) {
  ing_text name = {.arena = stage->arena}, inputs = name, outputs = name;
  tensor_list tensors = {0};
  ing_task_kind kind = ING_TASK_MAP;
  for (int t = step->first_task; t < step->end_task; t++) {
    const ing_task *task = &stage->schedule->tasks.items[t];
    ing_text_add(&name, "%s%s", name.length ? " + " : "", task->name);
    if (kind == ING_TASK_MAP) kind = task->kind;
    const int read_count = ing_task_access_count(task) - task->writes.count;
    for (int i = 0; i < ing_task_access_count(task); i++) {
      list_access(i < read_count ? &inputs : &outputs, &tensors, i < read_count, stage->schedule,
                  ing_task_access(task, i));
    }
  }
  return (ingot_step){ing_text_string(&name),       kind_name(kind),           step->kernel,
                      ing_text_string(&inputs),     ing_text_string(&outputs), .tensors = tensors.items,
                      .tensor_count = tensors.count};
}

ingot_step ing_step_at(const ing_stage *stage, int index, const int64_t *symbols) {
  ingot_step step = stage->steps[index];
  const ing_step *tasks = &stage->program_steps[index];
  const ing_task_cost cost = ing_step_estimate(stage->schedule, tasks->first_task, tasks->end_task, symbols);
  step.flops = cost.flops;
  step.bytes = cost.bytes;
  return step;
}

void ing_describe_steps(ing_stage *stage, const ing_backend *backend) {
  stage->program_steps = backend->steps(stage->program, &stage->step_count);
  stage->steps = ING_NEW(stage->arena, ingot_step, stage->step_count);
  for (int i = 0; i < stage->step_count; i++) {
    stage->steps[i] = describe(stage, &stage->program_steps[i]);
    stage->steps[i] = ing_step_at(stage, i, NULL);
  }
}
