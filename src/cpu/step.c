// What all the steps' planners and binders share.
#include "cpu/step.h"

#include <string.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/parallel.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define LARGEST_SHARED_BLOCK (32 * HUGE_PAGE)
#define MOST_PACKING_THREADS 8    // more would only wait for memory
#define CYCLES_WORTH_A_JOB 16000  // handing a job and its data to another core costs about a fifth of this
#define JOBS_A_THREAD 4           // so that a slow core can leave some of its share to the others
#define LONG_SHARE_CYCLES 400000  // a shorter share gains more from fewer jobs

int64_t ing_cpu_product(const int64_t *extents, int count) {
  uint64_t product = 1;  // may wrap on the way to an extent of 0
  for (int i = 0; i < count; i++) {
    product *= (uint64_t)extents[i];
  }
  return (int64_t)product;
}

int64_t ing_cpu_offset(int64_t index, const int64_t *extents, const int64_t *strides, int count) {
  int64_t offset = 0;
  for (int axis = count - 1; axis > 0; axis--) {
    offset += index % extents[axis] * strides[axis];
    index /= extents[axis];
  }
  return count > 0 ? offset + index * strides[0] : 0;
}

void ing_cpu_prefer_huge_pages(void *memory, size_t bytes) {
  const size_t skipped = (HUGE_PAGE - (uintptr_t)memory % HUGE_PAGE) % HUGE_PAGE;
  if (bytes >= skipped + HUGE_PAGE) {
    (void)madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  }
}

// Blocks grow with the model, so a small one stays small, and a large one leaves few huge pages half used.
static void add_weight_block(ing_cpu_planner *planner, size_t wanted) {
  const size_t usual = (size_t)ing_min((int64_t)planner->weight_bytes, LARGEST_SHARED_BLOCK);
  const size_t bytes = wanted > usual ? wanted : usual;
  const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : 64;
  char *block = ing_calloc(bytes + alignment, 1);
  if (!block) {
    ing_raise(planner->arena, ing_out_of_memory());
  }
  ing_arena_defer(planner->arena, ing_free, block);
  planner->spare = block + (alignment - (uintptr_t)block % alignment) % alignment;
  planner->spare_bytes = bytes;
  ing_cpu_prefer_huge_pages(planner->spare, bytes);
}

void *ing_cpu_allocate_weights(ing_cpu_planner *planner, int64_t bytes) {
  const size_t rounded = (size_t)ing_round_up(ing_max(bytes, 1), 64);
  if (rounded > planner->spare_bytes) {
    add_weight_block(planner, rounded);
  }
  char *memory = planner->spare;
  planner->spare += rounded;
  planner->spare_bytes -= rounded;
  planner->weight_bytes += rounded;
  return memory;
}

void ing_cpu_postpone(ing_cpu_planner *planner, void (*run)(const void *state, int64_t part), const void *state,
                      int64_t parts) {
  for (int64_t part = 0; part < parts; part++) {
    ING_PUSH(planner->arena, planner->chores, (ing_cpu_chore){run, state, part});
  }
}

typedef struct chore_list {
  const ing_cpu_chore *items;
  int count, threads;
} chore_list;

// Threads that start far apart do not fault on the same pages.
static ing_status do_chore(void *state, int turn) {
  const chore_list *chores = state;
  const int64_t index = turn % chores->threads * ing_divide_up(chores->count, chores->threads) + turn / chores->threads;
  if (index < chores->count) {
    chores->items[index].run(chores->items[index].state, chores->items[index].part);
  }
  return ING_OK;
}

void ing_cpu_do_chores(ing_cpu_planner *planner, bool are_last) {
  const int64_t pages = (int64_t)((planner->weight_bytes - planner->filled_bytes) / HUGE_PAGE);
  const int64_t most = ing_min(planner->threads, MOST_PACKING_THREADS);
  if (are_last || most == 1 || pages >= most) {
    chore_list chores = {planner->chores.items, planner->chores.count, (int)ing_cpu_clamp(pages, 1, most)};
    const int turns = (int)ing_round_up(chores.count, chores.threads);
    ing_raise_if(planner->arena, ing_parallel_for(chores.threads, turns, do_chore, &chores));
    planner->chores.count = 0;
    planner->filled_bytes = planner->weight_bytes;
  }
}

typedef struct constant_copy {
  char *to;
  const char *from;
  size_t bytes;
} constant_copy;

static void copy_page(const void *state, int64_t page) {
  const constant_copy *copy = state;
  const size_t start = (size_t)page * HUGE_PAGE;
  memcpy(copy->to + start, copy->from + start, (size_t)ing_min((int64_t)(copy->bytes - start), HUGE_PAGE));
}

void ing_cpu_use(ing_cpu_planner *planner, const ing_access *access) {
  const ing_buffer *buffer = &planner->schedule->buffers.items[access->buffer];
  if (buffer->kind != ING_BUFFER_CONSTANT || planner->constants[access->buffer]) {
    return;
  }
  const int64_t bytes = ing_dim_value(buffer->count) * (int64_t)ing_dtype_size(buffer->dtype);
  constant_copy *copy = ING_NEW(planner->arena, constant_copy, 1);
  *copy = (constant_copy){ing_cpu_allocate_weights(planner, bytes), buffer->data, (size_t)bytes};
  ing_cpu_postpone(planner, copy_page, copy, ing_divide_up(bytes, HUGE_PAGE));
  planner->constants[access->buffer] = copy->to;
}

void ing_cpu_use_operands(ing_cpu_planner *planner, const ing_task *task) {
  for (int i = 0; i < task->operands.count; i++) {
    ing_cpu_use(planner, &task->operands.items[i]);
  }
}

bool ing_cpu_view_constant(const ing_cpu_planner *planner, const ing_access *access, int repeatable_axes,
                           ing_cpu_view *out_view) {
  const ing_buffer *buffer = &planner->schedule->buffers.items[access->buffer];
  if (buffer->kind != ING_BUFFER_CONSTANT || !ing_dim_is_const(access->offset)) {
    return false;
  }
  const int64_t size = (int64_t)ing_dtype_size(access->dtype);
  *out_view = (ing_cpu_view){buffer->data, access->buffer, access->dtype,
                             access->rank, size,           .offset = ing_dim_value(access->offset) * size};
  for (int axis = 0; axis < access->rank; axis++) {
    const bool repeats = axis < repeatable_axes && ing_dim_is(access->strides[axis], 0);
    if (!ing_dim_is_const(access->strides[axis]) || !(repeats || ing_dim_is_const(access->shape[axis]))) {
      return false;
    }
    out_view->shape[axis] = repeats ? 1 : ing_dim_value(access->shape[axis]);
    out_view->strides[axis] = ing_dim_value(access->strides[axis]) * size;
  }
  return true;
}

ing_cpu_step ing_cpu_make_step(ing_cpu_planner *planner, void (*bind)(ing_cpu_binder *, const void *), const void *plan,
                               const char *kernel) {
  return (ing_cpu_step){bind, plan, ing_arena_format(planner->arena, "%s__%s", kernel, planner->kernels->name), 1};
}

ing_cpu_view ing_cpu_bind_view(const ing_cpu_binder *binder, const ing_access *access) {
  const int64_t size = (int64_t)ing_dtype_size(access->dtype);
  ing_cpu_view view = {binder->constants[access->buffer],
                       binder->homes[access->buffer],
                       access->dtype,
                       access->rank,
                       size,
                       .offset = ing_dim_eval(access->offset, binder->symbols) * size};
  for (int axis = 0; axis < access->rank; axis++) {
    view.shape[axis] = ing_dim_eval(access->shape[axis], binder->symbols);
    view.strides[axis] = view.shape[axis] > 1 ? ing_dim_eval(access->strides[axis], binder->symbols) * size : 0;
  }
  return view;
}

int64_t ing_cpu_bind_shape(const ing_cpu_binder *binder, const ing_shape *shape, int64_t *extents) {
  for (int axis = 0; axis < shape->rank; axis++) {
    extents[axis] = ing_dim_eval(shape->dims[axis], binder->symbols);
  }
  return ing_cpu_product(extents, shape->rank);
}

int64_t ing_cpu_job_target(const ing_cpu_binder *binder, double cycles) {
  const int64_t threads = binder->threads;
  const int64_t most = threads * (cycles >= (double)(threads * LONG_SHARE_CYCLES) ? JOBS_A_THREAD : JOBS_A_THREAD / 2);
  if (threads == 1 || cycles >= (double)(most * CYCLES_WORTH_A_JOB)) {
    return threads == 1 ? 1 : most;
  }
  const int64_t jobs = (int64_t)(cycles / CYCLES_WORTH_A_JOB);
  return jobs > threads ? jobs / threads * threads : ing_max(jobs, 1);
}

void ing_cpu_add_phase(ing_cpu_binder *binder, ing_cpu_phase phase, double cycles) {
  if (phase.jobs > 0) {
    ING_PUSH(binder->arena, binder->phases, phase);
    binder->shared_cycles += phase.jobs > 1 ? cycles : 0;
  }
}

int64_t ing_cpu_reserve(ing_cpu_binder *binder, int64_t *used, int64_t bytes) {
  const int64_t offset = *used;
  *used += ing_round_up(bytes, 64);
  binder->scratch_bytes = ing_max(binder->scratch_bytes, *used);
  return offset;
}
