// The text form of a schedule, for people.
#include <inttypes.h>

#include "schedule/schedule.h"

static const char *const kind_names[] = {"map",       "rows", "matmul",  "conv", "window",
                                         "attention", "scan", "scatter", "sort", "nms"};
static const char *const buffer_prefixes[] = {"in", "out", "const", "tmp"};

static void print_dims(ing_text *text, const char *open, int count, const ing_dim *dims, const char *close) {
  ing_text_add(text, "%s", open);
  for (int k = 0; k < count; k++) {
    if (k > 0) ing_text_add(text, ", ");
    ing_dim_print(text, dims[k]);
  }
  ing_text_add(text, "%s", close);
}

static void print_access(ing_text *text, const ing_schedule *schedule, const ing_access *access, const ing_task *task) {
  const ing_buffer *buffer = &schedule->buffers.items[access->buffer];
  ing_text_add(text, "%s%d %s", buffer_prefixes[buffer->kind], access->buffer, ing_dtype_suffix(access->dtype));
  bool is_over_space = access->rank == task->space.rank;
  for (int k = 0; k < access->rank && is_over_space; k++) is_over_space = access->shape[k] == task->space.dims[k];
  if (!is_over_space) print_dims(text, " [", access->rank, access->shape, "]");
  print_dims(text, " by (", access->rank, access->strides, ")");
  if (!ing_dim_is(access->offset, 0)) print_dims(text, " from ", 1, &access->offset, "");
}

static void print_numbers(ing_text *text, const char *label, int count, const int64_t *numbers) {
  for (int k = 0; k < count; k++) ing_text_add(text, "%s%" PRId64, k == 0 ? label : "x", numbers[k]);
}

static void print_attributes(ing_text *text, const ing_task *task) {
  const ing_window *window = &task->window;
  if (task->kind == ING_TASK_ROWS) ing_text_add(text, " reduced=%d", task->reduced_rank);
  if (task->batch_rank > 0) ing_text_add(text, " batch=%d", task->batch_rank);
  print_numbers(text, " kernel=", window->rank, window->kernel);
  print_numbers(text, " strides=", window->rank, window->strides);
  print_numbers(text, " dilations=", window->rank, window->dilations);
  if (window->rank > 0) print_dims(text, " pad=(", window->rank, window->pad_before, ")");
  if (task->groups > 1) ing_text_add(text, " groups=%" PRId64, task->groups);
  if (task->weight_block) ing_text_add(text, " block=%" PRId64, task->weight_block);
  if (task->multiply_type) ing_text_add(text, " multiply=%s", ing_dtype_suffix(task->multiply_type));
  if (task->kind == ING_TASK_WINDOW || task->kind == ING_TASK_SCAN || task->kind == ING_TASK_SCATTER) {
    ing_text_add(text, " %s", ing_reducer_name(task->reducer));
  }
  if (task->zero_if_masked) ing_text_add(text, " zero_if_masked");
  if (task->descending) ing_text_add(text, " descending");
}

static void print_task(ing_text *text, const ing_schedule *schedule, int index) {
  const ing_task *task = &schedule->tasks.items[index];
  ing_text_add(text, "task %d: %s", index, kind_names[task->kind]);
  print_dims(text, " [", task->space.rank, task->space.dims, "]");
  print_attributes(text, task);
  ing_text_add(text, "  # %s", task->name);
  for (int i = 0; i < task->operands.count; i++) {
    ing_text_add(text, "\n  operand %d: ", i);
    print_access(text, schedule, &task->operands.items[i], task);
  }
  for (int i = 0; i < task->reads.count; i++) {
    ing_text_add(text, "\n  read %d: ", i);
    print_access(text, schedule, &task->reads.items[i], task);
  }
  if (task->score) {
    ing_text_add(text, "\n  score = ");
    ing_x_print(text, task->score);
  }
  for (int i = 0; i < task->reductions.count; i++) {
    ing_text_add(text, "\n  result %d = %s of ", i, ing_reducer_name(task->reductions.items[i].reducer));
    ing_x_print(text, task->reductions.items[i].value);
  }
  for (int i = 0; i < task->writes.count; i++) {
    ing_text_add(text, "\n  write%s ", task->writes.items[i].per_row ? " per row" : "");
    print_access(text, schedule, &task->writes.items[i].to, task);
    ing_text_add(text, " = ");
    ing_x_print(text, task->writes.items[i].value);
  }
  ing_text_add(text, "\n");
}

void ing_schedule_print(ing_text *text, const ing_schedule *schedule) {
  for (int i = 0; i < schedule->segments.count; i++) {
    const ing_segment *segment = &schedule->segments.items[i];
    for (int t = segment->first_task; t < segment->end_task; t++) print_task(text, schedule, t);
    for (int r = 0; r < segment->readbacks.count; r++) {
      const ing_readback *readback = &segment->readbacks.items[r];
      ing_text_add(text, "%s %s from tmp%d\n", r == 0 ? "wait for" : "     and",
                   schedule->graph->symbols.items[readback->symbol].name, readback->buffer);
    }
  }
}
