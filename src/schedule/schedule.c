// The scheduler's steps in order, and the changes that back ends may make to a schedule.
#include "schedule/access.h"
#include "schedule/scheduler.h"

ing_schedule *ing_schedule_graph(ing_graph *graph, const ing_schedule_traits *traits) {
  ing_schedule *schedule = ING_NEW(graph->arena, ing_schedule, 1);
  schedule->graph = graph;
  ing_scheduler s = {.graph = graph, .arena = graph->arena, .traits = traits, .schedule = schedule};
  const ing_origin *origin = graph->origin;
  ing_describe_values(&s);
  ing_fuse(&s);
  ing_store_all(&s);
  ing_emit_tasks(&s);
  graph->origin = origin;
  return schedule;
}

int ing_schedule_add_scratch(ing_schedule *schedule, ing_dtype dtype, ing_dim count, int first, int last) {
  const ing_buffer scratch = {
      .kind = ING_BUFFER_TEMPORARY, .dtype = dtype, .count = count, .first_task = first, .last_task = last};
  return ING_PUSH(schedule->graph->arena, schedule->buffers, scratch);
}

void ing_schedule_join(ing_schedule *schedule, int first, int last) {
  for (int t = first; t <= last; t++) {
    const ing_task *task = &schedule->tasks.items[t];
    for (int i = 0; i < ing_task_access_count(task); i++) {
      ing_buffer *buffer = &schedule->buffers.items[ing_task_access(task, i)->buffer];
      if (buffer->first_task > first) buffer->first_task = first;
      if (buffer->last_task < last) buffer->last_task = last;
    }
  }
}
