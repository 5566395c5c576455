// Places a segment's temporaries in one block. This runs for each new set of shapes.
//
// The largest temporary is placed first, each in the lowest gap left by those that are live along with it. Where so
// many are live at once that comparing them in pairs would take quadratic time, slots of like sizes are reused instead.
#include "base/memory.h"

#include <stdlib.h>

#include "schedule/schedule.h"

enum {
  ALIGNMENT = 256,
  MAX_ROUNDS = 12,
  PAIRS_PER_BLOCK = 256,
  CLASSES_PER_OCTAVE = 8,
  CLASS_COUNT = 64 * CLASSES_PER_OCTAVE
};
#define MAX_BYTES ((size_t)1 << 48)
#define UNPLACED SIZE_MAX

typedef struct block {
  int buffer, first, last;
  size_t bytes, offset, best_offset;
  size_t neighbours;  // where its list starts
  int neighbour_count;
  struct block *next_free;
} block;

typedef struct planner {
  block *blocks;  // by first task
  block **sorted, **nearby;
  int count;
} planner;

typedef int (*block_order)(const void *, const void *);

static int compare(size_t a, size_t b) { return (a > b) - (a < b); }

static int by_first_task(const void *left, const void *right) {
  const block *a = left;
  const block *b = right;
  return a->first != b->first ? a->first - b->first : a->buffer - b->buffer;
}

static int by_last_task(const void *left, const void *right) {
  const block *a = *(block *const *)left;
  const block *b = *(block *const *)right;
  return a->last != b->last ? a->last - b->last : a->buffer - b->buffer;
}

static int by_falling_size(const void *left, const void *right) {
  const block *a = *(block *const *)left;
  const block *b = *(block *const *)right;
  return a->bytes != b->bytes ? compare(b->bytes, a->bytes) : by_first_task(a, b);
}

static int by_offset(const void *left, const void *right) {
  return compare((*(block *const *)left)->offset, (*(block *const *)right)->offset);
}

static void sort_blocks(planner *p, block_order order) {
  for (int i = 0; i < p->count; i++) p->sorted[i] = &p->blocks[i];
  qsort((void *)p->sorted, p->count, sizeof *p->sorted, order);
}

// Counts the pairs that are live together, and lists them if there are lists. Gives up past a linear number.
static bool pair_up(planner *p, block **lists, size_t *out_pairs) {
  size_t pairs = 0;
  for (int i = 0; i < p->count; i++) {
    block *a = &p->blocks[i];
    for (block *b = a + 1; b < p->blocks + p->count && b->first <= a->last; b++) {
      if (++pairs > (size_t)PAIRS_PER_BLOCK * p->count) return false;
      if (lists) {
        lists[a->neighbours + a->neighbour_count] = b;
        lists[b->neighbours + b->neighbour_count] = a;
      }
      a->neighbour_count++;
      b->neighbour_count++;
    }
  }
  *out_pairs = pairs;
  return true;
}

static void place_in_lowest_gap(planner *p, block *b, block *const *neighbours) {
  int count = 0;
  for (int i = 0; i < b->neighbour_count; i++) {
    if (neighbours[i]->offset != UNPLACED) p->nearby[count++] = neighbours[i];
  }
  qsort((void *)p->nearby, count, sizeof *p->nearby, by_offset);
  size_t offset = 0;
  for (int i = 0; i < count && p->nearby[i]->offset < offset + b->bytes; i++) {
    const size_t end = p->nearby[i]->offset + p->nearby[i]->bytes;
    if (end > offset) offset = end;
  }
  b->offset = offset;
}

static size_t end_of_blocks(const planner *p) {
  size_t end = 0;
  for (const block *b = p->blocks; b < p->blocks + p->count; b++) {
    if (b->offset + b->bytes > end) end = b->offset + b->bytes;
  }
  return end;
}

static size_t place_in_order(planner *p, block *const *lists) {
  for (int i = 0; i < p->count; i++) p->blocks[i].offset = UNPLACED;
  for (int i = 0; i < p->count; i++) place_in_lowest_gap(p, p->sorted[i], lists + p->sorted[i]->neighbours);
  return end_of_blocks(p);
}

static size_t largest_live_set(const planner *p, block *const *lists) {
  size_t largest = 0;
  for (const block *b = p->blocks; b < p->blocks + p->count; b++) {
    size_t live = b->bytes;
    for (int i = 0; i < b->neighbour_count; i++) {
      if (lists[b->neighbours + i]->first <= b->first) live += lists[b->neighbours + i]->bytes;
    }
    if (live > largest) largest = live;
  }
  return largest;
}

// Moves the blocks that reach the end of the memory to the front of the order.
static void promote_highest(planner *p, size_t end) {
  int promoted = 0;
  int rest = 0;
  for (int i = 0; i < p->count; i++) {
    block *b = p->sorted[i];
    *(b->offset + b->bytes == end ? &p->sorted[promoted++] : &p->nearby[rest++]) = b;
  }
  for (int i = 0; i < rest; i++) p->sorted[promoted + i] = p->nearby[i];
}

// Largest first is usually as good as can be. Where it is not, the blocks that stick out get to choose earlier.
static void place_in_best_order(planner *p, block *const *lists) {
  const size_t least = largest_live_set(p, lists);
  const size_t enough = least + least / 16;
  size_t best = SIZE_MAX;
  sort_blocks(p, by_falling_size);
  for (int round = 0; round < MAX_ROUNDS && best > enough; round++) {
    const size_t bytes = place_in_order(p, lists);
    for (int i = 0; i < p->count && bytes < best; i++) p->blocks[i].best_offset = p->blocks[i].offset;
    if (bytes < best) best = bytes;
    promote_highest(p, bytes);
  }
  for (int i = 0; i < p->count; i++) p->blocks[i].offset = p->blocks[i].best_offset;
}

static ing_status place_in_gaps(planner *p, size_t pairs) {
  block **lists = (block **)ing_calloc(2 * pairs + 1, sizeof *lists);
  if (!lists) return ing_out_of_memory();
  size_t start = 0;
  for (int i = 0; i < p->count; i++) {
    p->blocks[i].neighbours = start;
    start += p->blocks[i].neighbour_count;
    p->blocks[i].neighbour_count = 0;
  }
  pair_up(p, lists, &pairs);
  place_in_best_order(p, lists);
  ing_free((void *)lists);
  return ING_OK;
}

// Rounds a size up by at most an eighth, and numbers the sizes that result.
static int size_class(size_t *bytes) {
  size_t units = *bytes / ALIGNMENT;
  int octave = 0;
  for (; units >= (size_t)2 * CLASSES_PER_OCTAVE; octave++) units = (units + 1) / 2;
  *bytes = (units << octave) * ALIGNMENT;
  return octave * CLASSES_PER_OCTAVE + (int)units;
}

// Returns false if that would take more than `most` bytes.
static bool place_in_slots(planner *p, size_t most) {
  block *free_slots[CLASS_COUNT] = {0};
  sort_blocks(p, by_last_task);
  size_t end = 0;
  int released = 0;
  for (block *b = p->blocks; b < p->blocks + p->count; b++) {
    for (; p->sorted[released]->last < b->first; released++) {
      size_t bytes = p->sorted[released]->bytes;
      block **slots = &free_slots[size_class(&bytes)];
      p->sorted[released]->next_free = *slots;
      *slots = p->sorted[released];
    }
    size_t bytes = b->bytes;
    block **slots = &free_slots[size_class(&bytes)];
    b->offset = *slots ? (*slots)->offset : end;
    if (*slots) {
      *slots = (*slots)->next_free;
    } else {
      end += bytes;
    }
  }
  return end <= most;
}

static bool starts_in(const ing_buffer *buffer, const ing_segment *segment) {
  return buffer->kind == ING_BUFFER_TEMPORARY && buffer->first_task >= segment->first_task &&
         buffer->first_task < segment->end_task;
}

static ing_status list_blocks(planner *p, const ing_schedule *schedule, int segment, const int64_t *symbols) {
  size_t total = 0;
  for (int i = 0; i < schedule->buffers.count; i++) {
    const ing_buffer *buffer = &schedule->buffers.items[i];
    if (!starts_in(buffer, &schedule->segments.items[segment])) continue;
    const int64_t count = ing_dim_eval(buffer->count, symbols);
    const size_t bytes =
        count > (int64_t)MAX_BYTES ? MAX_BYTES : (count < 0 ? 0 : count) * ing_dtype_size(buffer->dtype);
    total += bytes;
    if (bytes >= MAX_BYTES || total >= SIZE_MAX / 4) {
      return ing_with_remedy(ing_error(ING_LIMIT, "tensor '%s' needs more memory than any device has",
                                       buffer->name ? buffer->name : schedule->tasks.items[buffer->first_task].name),
                             "use smaller inputs");
    }
    p->blocks[p->count++] = (block){.buffer = i,
                                    .first = buffer->first_task,
                                    .last = buffer->last_task,
                                    .bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT};
  }
  qsort(p->blocks, p->count, sizeof *p->blocks, by_first_task);
  return ING_OK;
}

static ing_status plan(planner *p, const ing_schedule *schedule, int segment, const int64_t *symbols) {
  if (!p->blocks || !p->sorted) return ing_out_of_memory();
  ING_TRY(list_blocks(p, schedule, segment, symbols));
  p->nearby = p->sorted + p->count;
  size_t pairs = 0;
  if (schedule->slot_bytes > 0 && place_in_slots(p, schedule->slot_bytes)) return ING_OK;
  if (pair_up(p, NULL, &pairs)) return place_in_gaps(p, pairs);
  place_in_slots(p, SIZE_MAX);
  return ING_OK;
}

ing_status ing_plan_memory(const ing_schedule *schedule, int segment, const int64_t *symbols, size_t *offsets,
                           size_t *out_bytes) {
  size_t count = 1;
  for (int i = 0; i < schedule->buffers.count; i++) {
    count += starts_in(&schedule->buffers.items[i], &schedule->segments.items[segment]);
  }
  planner p = {.blocks = ing_calloc(count, sizeof(block)), .sorted = (block **)ing_calloc(2 * count, sizeof(block *))};
  const ing_status status = plan(&p, schedule, segment, symbols);
  *out_bytes = status ? 0 : end_of_blocks(&p);
  for (int i = 0; i < p.count && !status; i++) offsets[p.blocks[i].buffer] = p.blocks[i].offset;
  ing_free(p.blocks);
  ing_free((void *)p.sorted);
  return status;
}

double ing_most_live_bytes(const ing_schedule *schedule, const int64_t *symbols, ing_arena *arena) {
  const int task_count = schedule->tasks.count;
  double *changes = ING_NEW(arena, double, task_count + 1), live = 0, most = 0;
  for (int i = 0; i < schedule->buffers.count; i++) {
    const ing_buffer *buffer = &schedule->buffers.items[i];
    if (buffer->kind != ING_BUFFER_TEMPORARY || buffer->first_task < 0 || buffer->first_task >= task_count) continue;
    const double bytes = (double)ing_dim_eval(buffer->count, symbols) * (double)ing_dtype_size(buffer->dtype);
    changes[buffer->first_task] += bytes;
    changes[buffer->last_task < task_count ? buffer->last_task + 1 : task_count] -= bytes;
  }
  for (int task = 0; task < task_count; task++) {
    live += changes[task];
    most = live > most ? live : most;
  }
  return most;
}
