// Puts the groups in order, splits them into segments, and notes when each temporary is live.
//
// The order is depth first from the results, so that a tensor is made just before it is used. A task goes in the first
// segment that it can, so that sizes which do not depend on each other cost the host one wait.
#include <stdlib.h>

#include "schedule/access.h"
#include "schedule/scheduler.h"

enum { MAX_HOISTED_ELEMENTS = 1 << 16 };  // in all, since they stay live until they are used

typedef struct visit {
  ing_group *group;
  int next_need;
} visit;

typedef struct orderer {
  ing_scheduler *s;
  int *symbol_segments;  // the first segment in which each symbol has its value
  ING_LIST(visit) stack;
  ING_LIST(ing_group *) order;
} orderer;

static int by_stamp(const void *left, const void *right) {
  const ing_group *a = *(ing_group *const *)left;
  const ing_group *b = *(ing_group *const *)right;
  if (a->stamp != b->stamp) return a->stamp < b->stamp ? -1 : 1;
  return a->serial - b->serial;
}

static void sort_by_stamp(ing_group **groups, int count) {
  if (count > 1) qsort((void *)groups, count, sizeof *groups, by_stamp);
}

static void enter(orderer *o, ing_group *group) {
  if (group->visited) return;
  group->visited = true;
  sort_by_stamp(group->needs.items, group->needs.count);
  ING_PUSH(o->s->arena, o->stack, (visit){group, 0});
}

static void order_from(orderer *o, ing_group *root) {
  enter(o, root);
  while (o->stack.count > 0) {
    visit *top = &o->stack.items[o->stack.count - 1];
    ing_group *group = top->group;
    if (top->next_need < group->needs.count) {
      enter(o, group->needs.items[top->next_need++]);
      continue;
    }
    o->stack.count--;
    group->segment = group->last_symbol < 0 ? 0 : o->symbol_segments[group->last_symbol];
    for (int i = 0; i < group->needs.count; i++) {
      group->segment = ing_later(group->segment, group->needs.items[i]->segment);
    }
    if (group->uses.count > 0) ING_PUSH(o->s->arena, o->order, group);
  }
}

// Symbols get their values in order, so a size is read no earlier than those before it.
static void order_sizes(orderer *o) {
  ing_scheduler *s = o->s;
  ing_schedule *schedule = s->schedule;
  const int symbol_count = s->graph->symbols.count;
  for (int i = 0; i < s->sizes.count; i++) {
    const ing_size_read *size = &s->sizes.items[i];
    const ing_node *node = size->value->node;
    order_from(o, size->writer);
    while (schedule->segments.count <= size->writer->segment) {
      ING_PUSH(s->arena, schedule->segments, (ing_segment){.symbol_count = node->symbol});
    }
    ING_PUSH(s->arena, schedule->segments.items[schedule->segments.count - 1].readbacks,
             (ing_readback){size->buffer, node->symbol});
    const int end = i + 1 < s->sizes.count ? s->sizes.items[i + 1].value->node->symbol : symbol_count;
    for (int symbol = node->symbol; symbol < end; symbol++) o->symbol_segments[symbol] = schedule->segments.count;
  }
  ING_PUSH(s->arena, schedule->segments, (ing_segment){.symbol_count = symbol_count});
}

// Small maps of the inputs alone, such as a mask, go first. There they are out of the way of the tasks that follow one
// another closely, and can run beside the first of those.
static void hoist_small_tasks(orderer *o) {
  ing_group **rest = ING_NEW(o->s->arena, ing_group *, o->order.count);
  int hoisted = 0;
  int left = 0;
  int64_t elements = 0;
  for (int i = 0; i < o->order.count; i++) {
    ing_group *group = o->order.items[i];
    const int64_t count = ing_dim_typical(group->count);
    group->is_hoisted = i > 0 && group->task.kind == ING_TASK_MAP && count <= MAX_HOISTED_ELEMENTS - elements;
    for (int k = 0; k < group->needs.count; k++) group->is_hoisted &= group->needs.items[k]->is_hoisted;
    elements += group->is_hoisted ? count : 0;
    *(group->is_hoisted ? &o->order.items[hoisted++] : &rest[left++]) = group;
  }
  for (int i = 0; i < left; i++) o->order.items[hoisted + i] = rest[i];
}

static void place_tasks(const orderer *o) {
  ing_schedule *schedule = o->s->schedule;
  ing_segment *segments = schedule->segments.items;
  for (int i = 0; i < o->order.count; i++) segments[o->order.items[i]->segment].end_task++;
  int first = 0;
  for (int i = 0; i < schedule->segments.count; i++) {
    const int count = segments[i].end_task;
    segments[i].first_task = segments[i].end_task = first;
    first += count;
  }
  schedule->tasks.items = ING_NEW(o->s->arena, ing_task, o->order.count);
  schedule->tasks.count = schedule->tasks.capacity = o->order.count;
  for (int i = 0; i < o->order.count; i++) {
    ing_group *group = o->order.items[i];
    schedule->tasks.items[segments[group->segment].end_task++] = ing_finish_task(o->s, group);
  }
}

static void note_lives(ing_schedule *schedule) {
  for (int t = 0; t < schedule->tasks.count; t++) {
    const ing_task *task = &schedule->tasks.items[t];
    for (int i = 0; i < ing_task_access_count(task); i++) {
      ing_buffer *buffer = &schedule->buffers.items[ing_task_access(task, i)->buffer];
      if (buffer->first_task < 0) buffer->first_task = t;
      buffer->last_task = t;
    }
  }
  for (int i = 0; i < schedule->segments.count; i++) {
    const ing_segment *segment = &schedule->segments.items[i];
    for (int r = 0; r < segment->readbacks.count; r++) {
      ing_buffer *buffer = &schedule->buffers.items[segment->readbacks.items[r].buffer];
      buffer->last_task = ing_later(buffer->last_task, segment->end_task);
    }
  }
}

void ing_emit_tasks(ing_scheduler *s) {
  orderer o = {.s = s, .symbol_segments = ING_NEW(s->arena, int, s->graph->symbols.count)};
  order_sizes(&o);
  sort_by_stamp(s->output_writers.items, s->output_writers.count);
  for (int i = 0; i < s->output_writers.count; i++) order_from(&o, s->output_writers.items[i]);
  hoist_small_tasks(&o);
  place_tasks(&o);
  note_lives(s->schedule);
}
