// A binding holds a segment's calls for one set of shapes. Its first run issues them one by one, and later runs replay
// a graph. It keeps a few graphs, by their addresses, so a caller who takes turns among sets of buffers patches
// nothing.
#include "cuda/binding.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "cuda/hazards.h"
#include "cuda/program.h"
#include "cuda/stopwatch.h"

enum { REPLAYS = 4 };

typedef struct cuda_queue {
  ing_cuda_device *device;
  void *fault_word;                   // the Fault of kernels/common.cuh
  const void *const *volatile *site;  // its copy on the host
  bool fault_is_taken;                // the word is to be cleared before the next run
} cuda_queue;

typedef struct replay {
  ing_call_graph graph;
  void **addresses;  // like the binding's
  uint64_t last_run;
} replay;

typedef struct cuda_binding {
  ing_arena *arena;
  cuda_queue *queue;
  const ing_cuda_program *program;
  int segment;
  ing_call_context context;
  ING_LIST(ing_call) calls;
  ING_LIST(const ing_launch *) launches;
  int *step_ends;
  int step_count;
  ING_LIST(int) used;  // the buffers that the calls name
  void **addresses;    // by buffer: what the calls' parameters hold
  void *const *given;  // by buffer: what they are being set to
  bool is_addressed;
  uint64_t *after;
  replay replays[REPLAYS];
  uint64_t runs;
  void *times;  // for profiles
} cuda_binding;

static ing_status prepare_fault_word(cuda_queue *queue) {
  ing_cuda_device *device = queue->device;
  ING_TRY(ing_cuda_allocate(&device->base, sizeof(void *), true, (void **)&queue->site));
  *queue->site = NULL;
  void *word[2] = {NULL, NULL};
  ING_TRY(ING_CU(device, "mapping host memory", host_address, &word[1], (void *)queue->site, 0));
  ING_TRY(ing_cuda_allocate(&device->base, sizeof(word), false, &queue->fault_word));
  return ing_cuda_upload(device, queue->fault_word, (const void *)word, sizeof(word));
}

ing_status ing_cuda_open_queue(ing_device *base, ing_queue **out_queue) {
  ing_cuda_device *device = ing_cuda_device_of(base);
  bool pushed = false;
  ING_TRY(ing_cuda_enter(device, &pushed));
  cuda_queue *queue = ing_calloc(1, sizeof(*queue));
  if (queue) {
    queue->device = device;
  }
  const ing_status status = ing_cuda_leave(device, pushed, queue ? prepare_fault_word(queue) : ing_out_of_memory());
  if (status) {
    ing_cuda_close_queue((ing_queue *)queue);
    return status;
  }
  *out_queue = (ing_queue *)queue;
  return ING_OK;
}

void ing_cuda_close_queue(ing_queue *base) {
  cuda_queue *queue = (cuda_queue *)base;
  if (queue) {
    ing_cuda_release(&queue->device->base, queue->fault_word, false);
    ing_cuda_release(&queue->device->base, (void *)queue->site, true);
  }
  ing_free(queue);
}

int ing_cuda_take_fault(ing_queue *base, const ing_program **out_program) {
  cuda_queue *queue = (cuda_queue *)base;
  const void *const *site = *queue->site;
  if (!site) {
    return -1;
  }
  *queue->site = NULL;
  queue->fault_is_taken = true;
  const ing_cuda_program *program = *site;
  *out_program = *site;
  return (int)(site - program->fault_sites);
}

static char *address_of(const void *state, const ing_memory *memory) {
  const cuda_binding *b = state;
  return memory->weights ? b->program->weights.start + memory->offset : b->given[memory->buffer];
}

static ing_status check_sizes(const cuda_binding *b, const ing_plan *plan) {
  for (int i = 0; i < plan->unbounded.count; i++) {
    const int64_t size = ing_dim_eval(plan->unbounded.items[i], b->context.symbols);
    if (size >= ING_NARROW_INDEX_LIMIT) {
      return ing_with_remedy(
          ing_error(ING_LIMIT, "%s: %" PRId64 " elements are too many for this engine's 32-bit indices",
                    b->program->schedule->tasks.items[plan->first_task].name, size),
          "build the engine with --maxShapes, which gives it 64-bit indices where it needs them");
    }
  }
  return ING_OK;
}

static void add_call(cuda_binding *b, const ing_launch *launch, bool *is_used) {
  ing_call call;
  void *params = ing_new_params(b->arena, launch);
  ing_raise_if(b->arena, ing_prepare_call(&b->context, launch, params, &call));
  ING_PUSH(b->arena, b->calls, call);
  ING_PUSH(b->arena, b->launches, launch);
  for (int m = 0; m < launch->params->members.count; m++) {
    const ing_member *member = &launch->params->members.items[m];
    if (ing_member_has_buffer(member) && !is_used[member->memory.buffer]) {
      is_used[member->memory.buffer] = true;
      ING_PUSH(b->arena, b->used, member->memory.buffer);
    }
  }
}

static void prepare_calls(void *state) {
  cuda_binding *b = state;
  const ing_cuda_program *program = b->program;
  const ing_schedule *schedule = program->schedule;
  const int symbol_count = schedule->segments.items[b->segment].symbol_count;
  int64_t *symbols = ING_NEW(b->arena, int64_t, schedule->graph->symbols.count + 1);
  for (int i = 0; i < symbol_count; i++) {
    symbols[i] = b->context.symbols[i];
  }
  b->context.symbols = symbols;
  b->step_count = program->first_plans[b->segment + 1] - program->first_plans[b->segment];
  b->step_ends = ING_NEW(b->arena, int, b->step_count);
  bool *is_used = ING_NEW(b->arena, bool, schedule->buffers.count);
  for (int step = 0; step < b->step_count; step++) {
    const ing_plan *plan =
        ing_nearest_variant(&program->variants, symbols)->items[program->first_plans[b->segment] + step];
    ing_raise_if(b->arena, check_sizes(b, plan));
    for (int l = 0; l < plan->launches.count; l++) {
      if (!ing_launch_is_empty(plan->launches.items[l], symbols)) {
        add_call(b, plan->launches.items[l], is_used);
      }
    }
    b->step_ends[step] = b->calls.count;
  }
  b->after = ING_NEW(b->arena, uint64_t, 2 * b->calls.count);
  b->addresses = ING_NEW(b->arena, void *, schedule->buffers.count);
  for (int r = 0; r < REPLAYS; r++) {
    b->replays[r].addresses = ING_NEW(b->arena, void *, schedule->buffers.count);
  }
}

ing_status ing_cuda_bind(ing_queue *base, const ing_program *compiled, int segment, const int64_t *symbols,
                         ing_binding **out_binding) {
  cuda_queue *queue = (cuda_queue *)base;
  const ing_cuda_program *program = (const ing_cuda_program *)compiled;
  cuda_binding *b = ing_calloc(1, sizeof(*b));
  if (!b) {
    return ing_out_of_memory();
  }
  *b = (cuda_binding){.queue = queue,
                      .program = program,
                      .segment = segment,
                      .context = {queue->device, symbols, queue->fault_word, program->fault_sites, address_of, b}};
  ing_status status = ing_arena_create(&b->arena);
  status = status ? status : ing_catch(b->arena, prepare_calls, b);
  if (status) {
    ing_cuda_unbind((ing_binding *)b);
    return status;
  }
  *out_binding = (ing_binding *)b;
  return ING_OK;
}

void ing_cuda_unbind(ing_binding *base) {
  cuda_binding *b = (cuda_binding *)base;
  if (!b) {
    return;
  }
  ing_cuda_device *device = b->queue->device;
  for (int r = 0; r < REPLAYS; r++) {
    ing_destroy_call_graph(device, &b->replays[r].graph);
  }
  ing_cuda_release(&device->base, b->times, false);
  ing_arena_destroy(b->arena);
  ing_free(b);
}

static bool any_moved(const ing_launch *launch, void *const *before, void *const *after) {
  for (int m = 0; m < launch->params->members.count; m++) {
    const ing_member *member = &launch->params->members.items[m];
    if (ing_member_has_buffer(member) && before[member->memory.buffer] != after[member->memory.buffer]) {
      return true;
    }
  }
  return false;
}

static bool same_addresses(const cuda_binding *b, void *const *these, void *const *those) {
  int i = 0;
  while (i < b->used.count && these[b->used.items[i]] == those[b->used.items[i]]) {
    i++;
  }
  return i == b->used.count;
}

static void copy_addresses(const cuda_binding *b, void **to, void *const *from) {
  for (int i = 0; i < b->used.count; i++) {
    to[b->used.items[i]] = from[b->used.items[i]];
  }
}

static ing_status address_calls(cuda_binding *b, void *const *buffers) {
  const bool was_addressed = b->is_addressed;
  b->is_addressed = false;
  b->given = buffers;
  for (int i = 0; i < b->calls.count; i++) {
    if (!was_addressed || any_moved(b->launches.items[i], b->addresses, buffers)) {
      ING_TRY(ing_address_call(&b->context, b->launches.items[i], &b->calls.items[i]));
    }
  }
  copy_addresses(b, b->addresses, buffers);
  b->is_addressed = true;
  return ING_OK;
}

static ing_status issue_calls(cuda_binding *b, void *const *buffers, void *stream) {
  ING_TRY(address_calls(b, buffers));
  for (int i = 0; i < b->calls.count; i++) {
    ING_TRY(ing_issue_call(b->queue->device, &b->calls.items[i], i > 0 && !b->calls.items[i - 1].in_library, stream));
  }
  return ING_OK;
}

// A graph's branches hold while the temporaries share memory in the same way, as they do if they all move together.
static bool keeps_branches(const cuda_binding *b, void *const *before, void *const *after) {
  bool has_shift = false;
  uintptr_t shift = 0;
  for (int i = 0; b->queue->device->forks && i < b->used.count; i++) {
    const int buffer = b->used.items[i];
    if (b->program->schedule->buffers.items[buffer].kind == ING_BUFFER_TEMPORARY) {
      const uintptr_t moved = (uintptr_t)after[buffer] - (uintptr_t)before[buffer];
      if (has_shift && moved != shift) {
        return false;
      }
      shift = moved;
      has_shift = true;
    }
  }
  return true;
}

static bool moves_library_call(const cuda_binding *b, void *const *before, void *const *after) {
  for (int i = 0; i < b->calls.count; i++) {
    if (b->calls.items[i].in_library && any_moved(b->launches.items[i], before, after)) {
      return true;
    }
  }
  return false;
}

static ing_status update_replay(cuda_binding *b, replay *r, void *const *buffers) {
  const ing_cuda_device *device = b->queue->device;
  ING_TRY(address_calls(b, buffers));
  if (r->graph.executable && keeps_branches(b, r->addresses, buffers) &&
      !moves_library_call(b, r->addresses, buffers)) {
    for (int i = 0; i < b->calls.count; i++) {
      if (any_moved(b->launches.items[i], r->addresses, buffers)) {
        ING_TRY(ing_patch_call_graph(device, &r->graph, i, &b->calls.items[i]));
      }
    }
    return ING_OK;
  }
  ing_destroy_call_graph(device, &r->graph);
  if (device->forks) {
    ing_order_launches(b->launches.items, b->launches.count, b->context.symbols, buffers, b->after);
  }
  return ing_create_call_graph(device, b->calls.items, b->calls.count, device->forks ? b->after : NULL, &r->graph);
}

static ing_status replay_calls(cuda_binding *b, void *const *buffers, void *stream) {
  replay *chosen = NULL;
  replay *oldest = b->replays;
  for (replay *r = b->replays; !chosen && r < b->replays + REPLAYS; r++) {
    chosen = r->graph.executable && same_addresses(b, r->addresses, buffers) ? r : NULL;
    oldest = r->last_run < oldest->last_run ? r : oldest;
  }
  if (!chosen) {
    chosen = oldest;
    const ing_status status = update_replay(b, chosen, buffers);
    if (status) {
      ing_destroy_call_graph(b->queue->device, &chosen->graph);
      return status;
    }
    copy_addresses(b, chosen->addresses, buffers);
  }
  chosen->last_run = b->runs;
  return ING_CU(b->queue->device, "launching a graph", graph_launch, chosen->graph.executable, stream);
}

static ing_status profile_calls(cuda_binding *b, void *const *buffers, void *stream, float *step_ms) {
  ing_cuda_device *device = b->queue->device;
  ING_TRY(address_calls(b, buffers));
  if (!b->times) {
    ING_TRY(ing_cuda_allocate(&device->base, ing_stopwatch_bytes(b->step_count), false, &b->times));
  }
  ING_TRY(ing_time_groups(device, b->program->stamp->function, b->times, b->calls.items, b->step_ends, b->step_count,
                          stream, step_ms));
  for (int step = 0; step < b->step_count; step++) {
    step_ms[step] *= 1e-3F;
  }
  return ING_OK;
}

static ing_status run(cuda_binding *b, void *const *buffers, void *stream, float *step_ms) {
  cuda_queue *queue = b->queue;
  int capturing = 0;
  ING_TRY(ING_CU(queue->device, "using the stream", stream_capturing, stream, &capturing));
  if (queue->fault_is_taken) {
    ING_TRY(ING_CU(queue->device, "clearing a fault", fill, queue->fault_word, 0, 2, stream));
    queue->fault_is_taken = capturing;
  }
  if (step_ms && !capturing) {
    return profile_calls(b, buffers, stream, step_ms);
  }
  if (step_ms) {
    memset(step_ms, 0, (size_t)b->step_count * sizeof(float));
  }
  const bool direct = capturing || b->runs++ == 0 || b->calls.count <= 1;
  return direct ? issue_calls(b, buffers, stream) : replay_calls(b, buffers, stream);
}

ing_status ing_cuda_run(ing_binding *base, void *const *buffers, void *stream, float *step_ms) {
  cuda_binding *b = (cuda_binding *)base;
  bool pushed = false;
  ING_TRY(ing_cuda_enter(b->queue->device, &pushed));
  return ing_cuda_leave(b->queue->device, pushed, run(b, buffers, stream, step_ms));
}
