// Runs one segment of a program: finds or makes its binding and memory plan, launches it, and reads back its sizes.
#include <inttypes.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "builder/steps.h"
#include "ir/eval.h"
#include "runtime/runner.h"

enum { MOST_BINDINGS = 64, SURE_BINDINGS = 16, SCRATCH_ALIGNMENT = 256, SIZES_AT_ONCE = 512 };

typedef struct placement {
  int buffer;
  size_t offset;
} placement;

struct ing_bound_segment {
  ing_bound_segment *next;
  ing_binding *binding;
  size_t scratch_bytes;
  placement *placements;
  int placement_count;
  int64_t symbols[];
};

void ing_unbind_all(ingot_context *context, ing_bound_segment *bound) {
  for (ing_bound_segment *next = NULL; bound; bound = next) {
    next = bound->next;
    if (bound->binding) context->pool.device->backend->unbind(bound->binding);
    ing_free(bound->placements);
    ing_free(bound);
  }
}

static ing_status plan_memory(const ing_runner *runner, int segment, ing_bound_segment *bound) {
  const ing_schedule *schedule = runner->stage->schedule;
  size_t *offsets = ing_calloc(schedule->buffers.count, sizeof *offsets);
  if (!offsets) return ing_out_of_memory();
  memset(offsets, 0xff, schedule->buffers.count * sizeof *offsets);
  ing_status status = ing_plan_memory(schedule, segment, runner->symbols, offsets, &bound->scratch_bytes);
  int count = 0;
  for (int i = 0; i < schedule->buffers.count; i++) count += offsets[i] != SIZE_MAX;
  bound->placements = ing_calloc(count, sizeof *bound->placements);
  for (int i = 0; bound->placements && i < schedule->buffers.count; i++) {
    if (offsets[i] != SIZE_MAX) bound->placements[bound->placement_count++] = (placement){i, offsets[i]};
  }
  ing_free(offsets);
  return status || bound->placements ? status : ing_out_of_memory();
}

static ing_status bind(ingot_context *context, const ing_runner *runner, int segment, ing_bound_segment *bound) {
  const ing_device *device = context->pool.device;
  ING_TRY(plan_memory(runner, segment, bound));
  if (device->memory_bytes && bound->scratch_bytes > device->memory_bytes) {
    return ing_with_remedy(
        ing_error(ING_LIMIT, "these shapes need %zu MiB of scratch memory, and the device has %zu MiB",
                  bound->scratch_bytes >> 20, device->memory_bytes >> 20),
        "use smaller inputs");
  }
  return device->backend->bind(context->queue, runner->stage->program, segment, runner->symbols, &bound->binding);
}

// Spares the latest few, and takes the others in no order of age: dropping the oldest would make a program that goes
// round more shapes than are kept miss on every one.
static void drop_binding(ingot_context *context, ing_runner *runner, ing_bound_segment **place, int count) {
  enum { STRIDE = 29 };  // about the golden section of the places to choose from
  const int sure = count > SURE_BINDINGS ? SURE_BINDINGS : count - 1;
  runner->last_dropped = (runner->last_dropped + STRIDE) % (count - sure);
  for (int i = 0; i < sure + runner->last_dropped; i++) place = &(*place)->next;
  ing_bound_segment *dropped = *place;
  *place = dropped->next;
  dropped->next = NULL;
  ing_unbind_all(context, dropped);
}

// Leaves the binding for the current symbols first in the segment's list.
static ing_status find_binding(ingot_context *context, ing_runner *runner, int segment) {
  const size_t key_bytes = runner->stage->schedule->segments.items[segment].symbol_count * sizeof(int64_t);
  ing_bound_segment **first = &runner->bound[segment], **place = first;
  int count = 0;
  for (; *place && memcmp((*place)->symbols, runner->symbols, key_bytes) != 0; count++) place = &(*place)->next;
  ing_bound_segment *bound = *place;
  if (bound) {
    *place = bound->next;
  } else {
    // A seed never comes again, so there is no use in keeping more than the binding that may still be running.
    if (count == (runner->seed_symbol < 0 ? MOST_BINDINGS : 2)) drop_binding(context, runner, first, count);
    bound = ing_calloc(1, sizeof *bound + key_bytes);
    if (!bound) return ing_out_of_memory();
    memcpy(bound->symbols, runner->symbols, key_bytes);
    ing_status status = bind(context, runner, segment, bound);
    if (status) {
      ing_unbind_all(context, bound);
      return status;
    }
  }
  bound->next = *first;
  *first = bound;
  return ING_OK;
}

static ing_status lengthen(ing_scratch **blocks, int *count, int wanted) {
  if (wanted <= *count) return ING_OK;
  ing_scratch *longer = ing_realloc(*blocks, wanted, sizeof *longer);
  if (!longer) return ing_out_of_memory();
  memset(longer + *count, 0, (wanted - *count) * sizeof *longer);
  *blocks = longer;
  *count = wanted;
  return ING_OK;
}

// A graph that the caller has captured may still use the old block. Then it is kept, and the new one is at least twice
// as large, which bounds their sum.
static ing_status grow_scratch(ingot_context *context, ing_scratch *block, size_t bytes) {
  ing_device *device = context->pool.device;
  if (block->memory && !context->pool.was_captured) {
    ING_TRY(device->backend->wait_for_stream(device, context->pool.stream));
    device->backend->release(device, block->memory, false);
  } else if (block->memory) {
    ING_TRY(lengthen(&context->retired, &context->retired_count, context->retired_count + 1));
    context->retired[context->retired_count - 1] = *block;
  }
  const size_t least = block->bytes + (context->pool.was_captured ? block->bytes : block->bytes / 8);
  if (bytes < least) bytes = least;
  *block = (ing_scratch){0};
  void *memory = NULL;
  ING_TRY(ing_value_pool_allocate(&context->pool, bytes + SCRATCH_ALIGNMENT, false, &memory));
  *block = (ing_scratch){memory, bytes};
  return ING_OK;
}

// Later segments read what one leaves in scratch memory, so each takes memory that the stage's earlier ones have not:
// the rest of one of their blocks, which another stage may have made large, or else a block of its own.
static ing_status find_scratch(ingot_context *context, const ing_schedule *schedule, int segment, size_t bytes,
                               char **out_memory) {
  if (segment == 0 && context->given_scratch.memory && bytes <= context->given_scratch.bytes) {
    *out_memory = context->given_scratch.memory;
    return ING_OK;
  }
  ING_TRY(lengthen(&context->scratch, &context->scratch_count, segment + 1));
  ing_scratch *block = context->scratch, *own = &context->scratch[segment];
  while (block < own && (!block->memory || block->taken + bytes > block->bytes)) block++;
  if (block == own && (!own->memory || own->bytes < bytes)) {
    // The host gives memory only as it is touched, so room for later segments costs nothing until they use it.
    const ing_device *device = context->pool.device;
    const bool leaves_room = device->is_host && schedule->segments.count > 1 && bytes < device->memory_bytes / 8;
    ING_TRY(grow_scratch(context, own, leaves_room ? 2 * bytes : bytes));
  }
  *out_memory = (char *)block->memory + -(uintptr_t)block->memory % SCRATCH_ALIGNMENT + block->taken;
  block->taken += (size_t)ing_round_up((int64_t)bytes, SCRATCH_ALIGNMENT);
  return ING_OK;
}

static const ing_graph *find_graph(const ing_runner *runner, const ing_program *program) {
  while (runner && runner->stage->program != program) runner = runner->next;
  return runner ? runner->stage->graph : NULL;
}

ing_status ing_check_fault(ingot_context *context) {
  const ing_program *program = NULL;
  const int fault = context->pool.device->backend->take_fault(context->queue, &program);
  if (fault < 0) return ING_OK;
  const ing_graph *graph = NULL;
  for (int i = 0; !graph && i < context->engine->info.profile_count; i++)
    graph = find_graph(context->first_runners[i], program);
  for (int i = 0; !graph && i < context->engine->flow->position_count; i++)
    graph = find_graph(context->runners[i], program);
  if (graph && fault < graph->faults.count) return ing_fault_error(graph, fault);
  return ing_error(ING_FAULT, "an earlier run met an index out of range, or overflowed a narrow type");
}

// The copies go to pinned memory, since each one to ordinary memory would be a wait of its own.
static ing_status fetch_sizes(ingot_context *context, ing_runner *runner, const ing_readback *readbacks, int count) {
  ingot_device *device = context->engine->device;
  if (!context->sizes)
    ING_TRY(ingot_allocate(device, INGOT_PINNED_MEMORY, SIZES_AT_ONCE * sizeof(int64_t), &context->sizes));
  int64_t *sizes = context->sizes;
  for (int i = 0; i < count; i++) {
    ING_TRY(ingot_copy(device, INGOT_TO_HOST, &sizes[i], runner->buffers[readbacks[i].buffer], sizeof *sizes,
                       context->pool.stream));
  }
  ING_TRY(ingot_context_wait(context, context->pool.stream));
  for (int i = 0; i < count; i++) runner->symbols[readbacks[i].symbol] = sizes[i];
  return ING_OK;
}

static ing_status read_sizes(ingot_context *context, ing_runner *runner, const ing_segment *segment) {
  for (int first = 0; first < segment->readbacks.count; first += SIZES_AT_ONCE) {
    const int count = (int)ing_min(segment->readbacks.count - first, SIZES_AT_ONCE);
    ING_TRY(fetch_sizes(context, runner, &segment->readbacks.items[first], count));
  }
  return ING_OK;
}

void ing_clear_timings(ing_timings *timings) {
  for (int i = 0; i < timings->stage_count; i++) ing_stage_release(timings->stages[i]);
  ing_free(timings->stages);
  ing_free(timings->steps);
  *timings = (ing_timings){.epoch = timings->epoch + 1};
}

static ing_status list_steps(ing_timings *timings, ing_runner *runner) {
  ing_stage *stage = runner->stage;
  ing_stage **stages = ing_realloc(timings->stages, timings->stage_count + 1, sizeof *stages);
  if (!stages) return ing_out_of_memory();
  timings->stages = stages;
  ingot_step *steps = ing_realloc(timings->steps, timings->step_count + stage->step_count, sizeof *steps);
  if (!steps) return ing_out_of_memory();
  timings->steps = steps;
  ing_retain(&stage->references);
  stages[timings->stage_count++] = stage;
  runner->timing_epoch = timings->epoch;
  runner->first_timing = timings->step_count;
  for (int i = 0; i < stage->step_count; i++) {
    ingot_step *step = &steps[timings->step_count++];
    *step = stage->steps[i];
    step->flops = step->bytes = 0;
  }
  return ING_OK;
}

// The turns of a loop add up in the same steps.
static ing_status add_timings(ing_timings *timings, ing_runner *runner, const ing_segment *segment) {
  if (runner->timing_epoch != timings->epoch) ING_TRY(list_steps(timings, runner));
  const float *ms = runner->step_ms;
  for (int i = 0; i < runner->stage->step_count; i++) {
    const int task = runner->stage->program_steps[i].first_task;
    if (task < segment->first_task || task >= segment->end_task) continue;
    const ingot_step measured = ing_step_at(runner->stage, i, runner->symbols);
    ingot_step *total = &timings->steps[runner->first_timing + i];
    total->flops += measured.flops;
    total->bytes += measured.bytes;
    total->ms += *ms++;
  }
  return ING_OK;
}

ing_status ing_run_segment(ingot_context *context, ing_runner *runner, int segment) {
  const ing_segment *info = &runner->stage->schedule->segments.items[segment];
  const ing_device *device = context->pool.device;
  if (info->readbacks.count) ING_TRY(ing_require_host_access(&context->pool));
  ING_TRY(find_binding(context, runner, segment));
  const ing_bound_segment *bound = runner->bound[segment];
  char *scratch = NULL;
  if (segment < context->scratch_count) context->scratch[segment].taken = 0;
  if (bound->placement_count)
    ING_TRY(find_scratch(context, runner->stage->schedule, segment, bound->scratch_bytes, &scratch));
  for (int i = 0; i < bound->placement_count; i++) {
    runner->buffers[bound->placements[i].buffer] = scratch + bound->placements[i].offset;
  }
  float *step_ms = context->timings.is_on ? runner->step_ms : NULL;
  ING_TRY(device->backend->run(bound->binding, runner->buffers, context->pool.stream, step_ms));
  if (step_ms) ING_TRY(add_timings(&context->timings, runner, info));
  if (info->readbacks.count) return read_sizes(context, runner, info);
  return device->is_host ? ing_check_fault(context) : ING_OK;
}
