// The CPU back end's entry points. Work is done by the time a call returns, so streams are empty and events are clocks.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "cpu/in_place.h"
#include "cpu/narrow.h"
#include "cpu/team.h"
#include "cpu/weights.h"

#define MAX_THREADS 1024
#define SLOT_BYTES (8 << 20)
#define CYCLES_WORTH_SHARING 60000
#define CYCLES_WORTH_WAKING 300000  // sleeping threads take tens of microseconds to join in

typedef struct cpu_device {
  ing_device base;
  ing_cpu_kernels kernels;
  int threads;
} cpu_device;

struct ing_program {
  const ing_schedule *schedule;
  const ing_cpu_kernels *kernels;
  const char *const *constants;
  const int *homes;
  ING_LIST(ing_step) steps;
  ING_LIST(ing_cpu_step) plans;  // by step
};

struct ing_queue {
  int threads;
  ing_cpu_team *team;
  int fault;  // -1 for none
  const ing_program *faulty_program;
};

struct ing_binding {
  ing_arena *arena;  // owns the binding
  ing_queue *queue;
  const ing_program *program;
  ing_cpu_work work;
  ING_LIST(int) phase_ends;  // by step
  double *end_times;
};

// Times a chain of additions, which take one cycle each, for some microseconds.
static double estimate_hertz(void) {
  enum { TURNS = 4096 };
  double quickest = INFINITY;
  for (int attempt = 0; attempt < 3; attempt++) {
    const double start = ing_cpu_now();
    for (uint64_t i = 0, x = 1; i < TURNS; i++) {
#pragma GCC unroll 8
      for (int k = 0; k < 8; k++) {
        x += i;
        __asm__ volatile("" : "+r"(x));
      }
    }
    quickest = fmin(quickest, ing_cpu_now() - start);
  }
  return quickest > 0 ? 8e3 * TURNS / quickest : 0;
}

static ing_status open_device(const ing_device_options *options, ing_device **out_device) {
  if (options->threads < 0 || options->threads > MAX_THREADS) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "cannot run on %d threads", options->threads),
                           "ask for 1 to %d, or for 0 to use every core", MAX_THREADS);
  }
  ing_cpu_kernels kernels;
  ING_TRY(ing_cpu_choose_kernels(options->target, &kernels));
  cpu_device *device = ing_calloc(1, sizeof *device);
  if (!device) {
    return ing_out_of_memory();
  }
  device->kernels = kernels;
  device->threads = options->threads ? options->threads : (int)ing_min(ing_usable_cores(), MAX_THREADS);
  device->base =
      (ing_device){.backend = &ing_cpu_backend,
                   .is_host = true,
                   .can_run = true,
                   .memory_bytes = ing_usable_memory(),
                   .packing = ing_cpu_packing_key(&kernels),
                   .traits = {.row_alignment = 4,
                              .pads_with_zero_point = true,
                              .rounds_operands = true,
                              .packs_weights = true,
                              .multiplies_halves = kernels.narrow->find_multiplier(kernels.extensions, ING_I16)}};
  // Two fused multiply-adds a cycle. A core draws about one cache line from memory in eight cycles, up to a point.
  const double hertz = estimate_hertz();
  device->base.peak_flops = hertz * 4 * kernels.lanes * device->threads;
  device->base.peak_bytes_per_second = hertz * 8 * (double)ing_min(device->threads, 8);
  snprintf(device->base.name, sizeof device->base.name, "CPU (%s)", kernels.name);
  *out_device = &device->base;
  return ING_OK;
}

static void close_device(ing_device *device) { ing_free(device); }

static ing_cpu_step plan_step(ing_cpu_planner *planner, const ing_task *task) {
  // The most specialised come first.
  static ing_cpu_plan *const planners[] = {ing_cpu_plan_coded_product, ing_cpu_plan_byte_pool, ing_cpu_plan_byte_slide,
                                           ing_cpu_plan_byte_winograd, ing_cpu_plan_slide,     ing_cpu_plan_winograd,
                                           ing_cpu_plan_product,       ing_cpu_plan_pool,      ing_cpu_plan_map,
                                           ing_cpu_plan_coded_softmax, ing_cpu_plan_rows,      ing_cpu_plan_attention,
                                           ing_cpu_plan_lines};
  for (int i = 0; i < ING_COUNT_OF(planners); i++) {
    const ing_cpu_step step = planners[i](planner, task);
    if (step.task_count > 0) {
      return step;
    }
  }
  ing_raise(planner->arena, ing_error(ING_INTERNAL, "the CPU has no kernel for a task of kind %d", task->kind));
}

static ing_program *compile(ing_device *device, ing_schedule *schedule, const ing_compile_options *options) {
  ing_arena *arena = schedule->graph->arena;
  ing_cpu_planner planner = {.arena = arena,
                             .schedule = schedule,
                             .kernels = &((cpu_device *)device)->kernels,
                             .threads = ((cpu_device *)device)->threads,
                             // Each task may add one scratch buffer.
                             .constants = ING_NEW(arena, const char *, schedule->buffers.count + schedule->tasks.count),
                             .known = options->packed ? options->packed : &(ing_packed_table){0},
                             .used = options->out_packed ? options->out_packed : &(ing_packed_list){0},
                             .items = {.arena = arena}};
  schedule->slot_bytes = planner.threads > 1 ? SLOT_BYTES : 0;
  ing_program *program = ING_NEW(arena, ing_program, 1);
  *program = (ing_program){.schedule = schedule, .kernels = planner.kernels, .constants = planner.constants};
  for (int task = 0; task < schedule->tasks.count;) {
    // Loading lets go of the file's pages at each report, and chores that wait would only fault them in again.
    if (options->log && planner.chores.count == 0) {
      ing_raise_if(arena, ing_log_progress(options->log, "packing weights", task, schedule->tasks.count));
    }
    const ing_cpu_step step = plan_step(&planner, &schedule->tasks.items[task]);
    ING_PUSH(arena, program->plans, step);
    ING_PUSH(arena, program->steps, (ing_step){task, task + step.task_count, step.kernel});
    task += step.task_count;
    ing_cpu_do_chores(&planner, task == schedule->tasks.count);
  }
  program->homes = ing_cpu_share_buffers(schedule);
  return program;
}

static const ing_step *list_steps(const ing_program *program, int *out_count) {
  *out_count = program->steps.count;
  return program->steps.items;
}

static void close_queue(ing_queue *queue) {
  if (queue) {
    ing_cpu_team_destroy(queue->team);
    ing_free(queue);
  }
}

static ing_status open_queue(ing_device *device, ing_queue **out_queue) {
  ing_queue *queue = ing_calloc(1, sizeof *queue);
  if (!queue) {
    return ing_out_of_memory();
  }
  *queue = (ing_queue){.threads = ((cpu_device *)device)->threads, .fault = -1};
  const ing_status status = ing_cpu_team_create(queue->threads, &queue->team);
  if (status) {
    close_queue(queue);
    return status;
  }
  *out_queue = queue;
  return ING_OK;
}

static int take_fault(ing_queue *queue, const ing_program **out_program) {
  const int fault = queue->fault;
  if (fault >= 0 && out_program) {
    *out_program = queue->faulty_program;
  }
  queue->fault = -1;
  return fault;
}

typedef struct bind_request {
  ing_cpu_binder binder;
  ing_queue *queue;
  const ing_program *program;
  const ing_segment *segment;
  ing_binding *binding;
} bind_request;

static void bind_steps(void *state) {
  bind_request *request = state;
  ing_cpu_binder *binder = &request->binder;
  const ing_program *program = request->program;
  ing_binding *binding = ING_NEW(binder->arena, ing_binding, 1);
  *binding = (ing_binding){.arena = binder->arena, .queue = request->queue, .program = program};
  for (int i = 0; i < program->steps.count; i++) {
    const int task = program->steps.items[i].first_task;
    if (task >= request->segment->first_task && task < request->segment->end_task) {
      program->plans.items[i].bind(binder, program->plans.items[i].plan);
      ING_PUSH(binder->arena, binding->phase_ends, binder->phases.count);
    }
  }
  binding->end_times = ING_NEW(binder->arena, double, binder->phases.count);
  binding->work = (ing_cpu_work){.phases = binder->phases.items,
                                 .phase_count = binder->phases.count,
                                 .is_shared = binder->threads > 1 && binder->shared_cycles > CYCLES_WORTH_SHARING,
                                 .is_worth_waking = binder->shared_cycles > CYCLES_WORTH_WAKING,
                                 .register_bytes = binder->register_bytes};
  ing_raise_if(binder->arena, ing_cpu_team_reserve(request->queue->team, binding->work.is_shared ? binder->threads : 1,
                                                   binder->scratch_bytes, binder->register_bytes));
  request->binding = binding;
}

static ing_status bind(ing_queue *queue, const ing_program *program, int segment, const int64_t *symbols,
                       ing_binding **out_binding) {
  ing_arena *arena = NULL;
  ING_TRY(ing_arena_create(&arena));
  bind_request request = {
      .binder = {arena, program->kernels, program->constants, program->homes, symbols, .threads = queue->threads},
      .queue = queue,
      .program = program,
      .segment = &program->schedule->segments.items[segment]};
  const ing_status status = ing_catch(arena, bind_steps, &request);
  if (status) {
    ing_arena_destroy(arena);
    return status;
  }
  *out_binding = request.binding;
  return ING_OK;
}

static void unbind(ing_binding *binding) { ing_arena_destroy(binding ? binding->arena : NULL); }

static ing_status run(ing_binding *binding, void *const *buffers, void *stream, float *step_ms) {
  (void)stream;
  ing_queue *queue = binding->queue;
  atomic_int fault = -1;
  binding->work.is_odd_run ^= true;
  ing_cpu_work work = binding->work;
  work.buffers = buffers;
  work.fault = &fault;
  work.end_times = step_ms ? binding->end_times : NULL;
  double start = step_ms ? ing_cpu_now() : 0;
  ing_cpu_team_run(queue->team, &work);
  if (queue->fault < 0) {
    queue->fault = atomic_load_explicit(&fault, memory_order_relaxed);
    queue->faulty_program = binding->program;
  }
  for (int step = 0; step_ms && step < binding->phase_ends.count; step++) {
    const int phases = binding->phase_ends.items[step];
    const double end = phases > 0 && work.end_times[phases - 1] > start ? work.end_times[phases - 1] : start;
    step_ms[step] = (float)(end - start);
    start = end;
  }
  return ING_OK;
}

static ing_status allocate(ing_device *device, size_t bytes, bool pinned_host, void **out_memory) {
  (void)device, (void)pinned_host;
  *out_memory = ing_aligned_alloc(bytes ? bytes : 1);
  if (!*out_memory) {
    return ing_out_of_memory();
  }
  ing_prefer_huge_pages(*out_memory, bytes);
  return ING_OK;
}

static void release(ing_device *device, void *memory, bool pinned_host) {
  (void)device, (void)pinned_host;
  ing_free(memory);
}

static ing_status copy(ing_device *device, ing_copy_kind kind, void *to, const void *from, size_t bytes, void *stream) {
  (void)device, (void)kind, (void)stream;
  if (bytes > 0) {
    memmove(to, from, bytes);
  }
  return ING_OK;
}

static ing_status create_stream(ing_device *device, void **out_stream) {
  (void)device;
  *out_stream = NULL;
  return ING_OK;
}

static void destroy_stream(ing_device *device, void *stream) { (void)device, (void)stream; }

static ing_status wait_for_nothing(ing_device *device, void *handle) {
  (void)device, (void)handle;
  return ING_OK;
}

static ing_status create_event(ing_device *device, bool spin, void **out_event) {
  (void)device, (void)spin;
  *out_event = ing_calloc(1, sizeof(double));
  return *out_event ? ING_OK : ing_out_of_memory();
}

static void destroy_event(ing_device *device, void *event) { release(device, event, false); }

static ing_status record_event(ing_device *device, void *event, void *stream) {
  (void)device, (void)stream;
  *(double *)event = ing_cpu_now();
  return ING_OK;
}

static ing_status order_after_event(ing_device *device, void *stream, void *event) {
  (void)stream;
  return wait_for_nothing(device, event);
}

static ing_status time_between(ing_device *device, void *start, void *end, float *out_ms) {
  (void)device;
  *out_ms = (float)(*(double *)end - *(double *)start);
  return ING_OK;
}

const ing_backend ing_cpu_backend = {
    .open = open_device,
    .close = close_device,
    .compile = compile,
    .steps = list_steps,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .take_fault = take_fault,
    .bind = bind,
    .unbind = unbind,
    .run = run,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .wait_for_stream = wait_for_nothing,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .wait_for_event = wait_for_nothing,
    .order_after_event = order_after_event,
    .time_between = time_between,
};
