// How a step of a CPU program is planned, bound and run.
//
// Planning happens once, and packs the weights. Binding knows every size, and leaves phases: sets of jobs that may run
// in any order on any thread. A phase starts when the one before it has ended. Both raise in their own arena.
#pragma once

#include <stdatomic.h>

#include "base/integers.h"
#include "cpu/kernels.h"
#include "schedule/backend.h"

typedef struct ing_cpu_bytes {
  const char *data;
  int64_t count;
} ing_cpu_bytes;

// What one thread has to work with. Its memory is aligned to 64 bytes.
typedef struct ing_cpu_worker {
  void *const *buffers;
  char *scratch;    // for the step
  char *registers;  // for the vector programs that it runs
  atomic_int *fault;
  bool is_odd_run;
  int64_t prepared;        // -1 as a phase starts; a job may note here what it has left in `scratch` for the next
  ing_cpu_bytes upcoming;  // the weights that this worker will want after this job, if it is its last of the phase
} ing_cpu_worker;

typedef void ing_cpu_job(const void *state, ing_cpu_worker *worker, int64_t job);

typedef struct ing_cpu_phase {
  ing_cpu_job *run;
  const void *state;
  int64_t jobs;
  ing_cpu_bytes (*foresee)(const void *state, int64_t job);  // the weights that a job starts with; may be NULL
} ing_cpu_phase;

// One of the independent parts of the work of filling weight memory.
typedef struct ing_cpu_chore {
  void (*run)(const void *state, int64_t part);
  const void *state;
  int64_t part;
} ing_cpu_chore;

typedef struct ing_cpu_planner {
  ing_arena *arena;
  ing_schedule *schedule;
  const ing_cpu_kernels *kernels;
  int threads;
  const char **constants;         // by buffer: the program's own copy, of those that kernels read as they are
  const ing_packed_table *known;  // the engine's; see weights.h
  ing_packed_list *used;
  ing_table items;  // those that are used, by key
  bool has_folded;
  char *spare;  // what is left of the last block of weight memory
  size_t spare_bytes, weight_bytes;
  ING_LIST(ing_cpu_chore) chores;
  size_t filled_bytes;  // what weight_bytes was when chores were last done
} ing_cpu_planner;

typedef struct ing_cpu_binder {
  ing_arena *arena;
  const ing_cpu_kernels *kernels;
  const char *const *constants;
  const int *homes;  // by buffer: the one whose memory it uses
  const int64_t *symbols;
  int threads;
  ING_LIST(ing_cpu_phase) phases;
  int64_t scratch_bytes, register_bytes;  // the most that a worker needs
  double shared_cycles;                   // of the phases that have several jobs
} ing_cpu_binder;

typedef struct ing_cpu_step {
  void (*bind)(ing_cpu_binder *binder, const void *plan);
  const void *plan;
  const char *kernel;
  int task_count;  // 0 where a planner declines
} ing_cpu_step;

// Each plans a step that starts at `task`, if it can.
typedef ing_cpu_step ing_cpu_plan(ing_cpu_planner *planner, const ing_task *task);
ing_cpu_plan ing_cpu_plan_map, ing_cpu_plan_coded_softmax, ing_cpu_plan_rows, ing_cpu_plan_product, ing_cpu_plan_slide,
    ing_cpu_plan_coded_product, ing_cpu_plan_byte_pool, ing_cpu_plan_byte_slide, ing_cpu_plan_byte_winograd,
    ing_cpu_plan_winograd, ing_cpu_plan_pool, ing_cpu_plan_attention, ing_cpu_plan_lines;

// An access with its numbers worked out. The offset and the strides are in bytes.
typedef struct ing_cpu_view {
  const char *constant;  // if it is not NULL, it stands in for the buffer
  int buffer;
  ing_dtype dtype;
  int rank;
  int64_t size;  // of an element
  int64_t offset, shape[ING_MAX_RANK], strides[ING_MAX_RANK];
} ing_cpu_view;

static inline char *ing_cpu_address(const ing_cpu_worker *worker, const ing_cpu_view *view) {
  return (view->constant ? (char *)view->constant : (char *)worker->buffers[view->buffer]) + view->offset;
}

static inline int64_t ing_cpu_clamp(int64_t x, int64_t low, int64_t high) { return ing_max(low, ing_min(x, high)); }
// The length of the equal parts, of at most `limit`, that a positive `total` falls into.
static inline int64_t ing_cpu_even_part(int64_t total, int64_t limit) {
  return ing_divide_up(total, ing_divide_up(total, ing_max(limit, 1)));
}

static inline void ing_cpu_copy(ing_cpu_op *copy, ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols) {
  if (rows > 0 && cols > 0) {
    copy((ing_cpu_block[]){to, from}, rows, cols);
  }
}

int64_t ing_cpu_product(const int64_t *extents, int count);
// The offset of element `index`, counted in row-major order.
int64_t ing_cpu_offset(int64_t index, const int64_t *extents, const int64_t *strides, int count);

// For planners.
// Says that kernels will read this access as it is.
void ing_cpu_use(ing_cpu_planner *planner, const ing_access *access);
void ing_cpu_use_operands(ing_cpu_planner *planner, const ing_task *task);
// The view of a constant, if all of it is known now. Axes that only repeat it get an extent of 1. To read
// through it, see weights.h.
bool ing_cpu_view_constant(const ing_cpu_planner *planner, const ing_access *access, int repeatable_axes,
                           ing_cpu_view *out_view);
ing_cpu_step ing_cpu_make_step(ing_cpu_planner *planner, void (*bind)(ing_cpu_binder *, const void *), const void *plan,
                               const char *kernel);

// For binders.
ing_cpu_view ing_cpu_bind_view(const ing_cpu_binder *binder, const ing_access *access);
// Returns the product of the extents.
int64_t ing_cpu_bind_shape(const ing_cpu_binder *binder, const ing_shape *shape, int64_t *extents);
// How many jobs work of about this many cycles is best cut into.
int64_t ing_cpu_job_target(const ing_cpu_binder *binder, double cycles);
void ing_cpu_add_phase(ing_cpu_binder *binder, ing_cpu_phase phase, double cycles);
// Lays out a step's scratch memory: returns the offset of `bytes` more after `*used`, which starts as 0.
int64_t ing_cpu_reserve(ing_cpu_binder *binder, int64_t *used, int64_t bytes);
