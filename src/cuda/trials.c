// Each candidate runs several times in one graph, so that it has a predecessor to overlap, as it will in a model.
#include "cuda/trials.h"

#include <math.h>
#include <stdio.h>

#include "base/integers.h"
#include "cuda/stopwatch.h"
#include "schedule/access.h"

enum {
  MAX_REPEATS = 6,
  ROUND_US = 60,
  ALIGNMENT = 1024,
  NOISE_SEED_BYTES = 1 << 16,
};

// What a candidate's memory holds. Indices are 0, so that they are in range; all else is noise.
typedef enum region { REGION_ZEROS, REGION_READ, REGION_WRITTEN, REGION_WEIGHTS, REGION_COUNT } region;

typedef struct placed {
  const ing_memory *memory;
  region region;
  size_t offset;
} placed;

typedef struct layout {
  ING_LIST(placed) items;
  size_t sizes[REGION_COUNT];
} layout;

typedef struct bench {
  ing_modules *modules;
  ing_module *stamp;
  ing_trial *trials;
  int count;
  int rounds;  // one more comes first, to warm the caches
  bool cold_weights;
  ing_arena *scratch;
  layout *layouts;
  size_t sizes[REGION_COUNT];
  char *memory, *regions[REGION_COUNT];
  void *fault_word, *times, *stream;
  const layout *current;
  size_t weights_cursor;  // goes round a region larger than the cache
} bench;

static size_t aligned(size_t bytes) { return (size_t)ing_round_up((int64_t)bytes, ALIGNMENT); }

static placed *find_placed(const layout *l, const ing_memory *memory) {
  for (int i = 0; i < l->items.count; i++) {
    if (ing_same_memory(l->items.items[i].memory, memory)) {
      return &l->items.items[i];
    }
  }
  return NULL;
}

static layout lay_out(ing_arena *arena, const ing_plan *plan) {
  layout l = {0};
  for (int i = 0; i < plan->launches.count; i++) {
    const ing_params *params = plan->launches.items[i]->params;
    for (int m = 0; m < params->members.count; m++) {
      const ing_memory *memory = &params->members.items[m].memory;
      if (!ing_member_has_memory(&params->members.items[m])) {
        continue;
      }
      if (!find_placed(&l, memory)) {
        const bool is_index = !ing_dtype_is_float(memory->dtype) && ing_dtype_size(memory->dtype) >= 4;
        ING_PUSH(arena, l.items,
                 (placed){memory,
                          is_index          ? REGION_ZEROS
                          : memory->weights ? REGION_WEIGHTS
                                            : REGION_READ,
                          0});
      }
      if (memory->written) {
        find_placed(&l, memory)->region = REGION_WRITTEN;
      }
    }
  }
  for (int i = 0; i < l.items.count; i++) {
    placed *item = &l.items.items[i];
    item->offset = l.sizes[item->region];
    l.sizes[item->region] += aligned(ing_memory_bytes(item->memory, NULL));
  }
  return l;
}

static char *stand_in(const void *state, const ing_memory *memory) {
  const bench *b = state;
  const placed *item = find_placed(b->current, memory);
  return b->regions[item->region] + item->offset + (item->region == REGION_WEIGHTS ? b->weights_cursor : 0);
}

// Each 16 bits are a float16 of either sign near 0.1, which makes them small and finite in the wider types too.
static ing_status fill_with_noise(const bench *b, char *start, size_t bytes) {
  uint16_t *seed = ING_NEW(b->scratch, uint16_t, NOISE_SEED_BYTES / 2);
  uint32_t state = 1;
  for (int i = 0; i < NOISE_SEED_BYTES / 2; i++) {
    state = state * 1664525U + 1013904223U;
    seed[i] = 0x2c00 | (state >> 16 & 0x83ff);
  }
  return ing_cuda_repeat(b->modules->device, start, bytes, seed, NOISE_SEED_BYTES, b->stream);
}

static ing_status prepare_memory(bench *b) {
  ing_cuda_device *device = b->modules->device;
  b->layouts = ING_NEW(b->scratch, layout, b->count);
  b->sizes[REGION_WEIGHTS] = b->cold_weights ? aligned(3 * device->gpu.l2_bytes) : 0;
  for (int i = 0; i < b->count; i++) {
    b->layouts[i] = lay_out(b->scratch, b->trials[i].plan);
    for (int r = 0; r < REGION_COUNT; r++) {
      b->sizes[r] = b->layouts[i].sizes[r] > b->sizes[r] ? b->layouts[i].sizes[r] : b->sizes[r];
    }
  }
  const size_t header = ALIGNMENT + aligned(ing_stopwatch_bytes(1 + b->rounds));
  const size_t noise = b->sizes[REGION_READ] + b->sizes[REGION_WRITTEN] + b->sizes[REGION_WEIGHTS];
  ING_TRY(ing_cuda_allocate(&device->base, header + b->sizes[REGION_ZEROS] + noise, false, (void **)&b->memory));
  ING_TRY(ing_cuda_create_stream(&device->base, &b->stream));
  b->fault_word = b->memory;
  b->times = b->memory + ALIGNMENT;
  for (int r = 0; r < REGION_COUNT; r++) {
    b->regions[r] = r == 0 ? b->memory + header : b->regions[r - 1] + b->sizes[r - 1];
  }
  // A fault word that is set already is never reported to the host.
  ING_TRY(ING_CU(device, "filling memory", fill, b->fault_word, 1, 4, b->stream));
  if (b->sizes[REGION_ZEROS]) {
    ING_TRY(ING_CU(device, "filling memory", fill, b->regions[REGION_ZEROS], 0, b->sizes[REGION_ZEROS] / 4, b->stream));
  }
  return fill_with_noise(b, b->regions[REGION_READ], noise);
}

// Appends one run of the plan to the calls.
static ing_status add_calls(bench *b, const ing_plan *plan, ing_call *calls, int *count) {
  const ing_call_context context = {b->modules->device, NULL, b->fault_word, NULL, stand_in, b};
  const size_t weights = b->current->sizes[REGION_WEIGHTS];
  if (b->weights_cursor + weights > b->sizes[REGION_WEIGHTS] || !b->cold_weights) {
    b->weights_cursor = 0;
  }
  for (int i = 0; i < plan->launches.count; i++) {
    const ing_launch *launch = plan->launches.items[i];
    if (!ing_launch_is_empty(launch, NULL)) {
      ing_call *call = &calls[(*count)++];
      void *params = ing_new_params(b->scratch, launch);
      ING_TRY(ing_load_launch(context.device, launch));
      ING_TRY(ing_prepare_call(&context, launch, params, call));
      ING_TRY(ing_address_call(&context, launch, call));
    }
  }
  b->weights_cursor += weights;
  return ING_OK;
}

static ing_status time_trial(bench *b, ing_trial *trial) {
  const ing_plan *plan = trial->plan;
  const int repeats = (int)fmin(MAX_REPEATS, ceil(ROUND_US / fmax(plan->candidate->estimate_us, 1)));
  ing_call *calls = ING_NEW(b->scratch, ing_call, (1 + b->rounds * repeats) * plan->launches.count);
  int *ends = ING_NEW(b->scratch, int, 1 + b->rounds);
  int count = 0;
  for (int round = 0; round <= b->rounds; round++) {
    for (int r = 0; r < (round == 0 ? 1 : repeats); r++) {
      ING_TRY(add_calls(b, plan, calls, &count));
    }
    ends[round] = count;
  }
  for (int i = 0; i < ends[0]; i++) {
    ING_TRY(calls[i].in_library ? ing_check_call(b->modules->device, &calls[i], b->stream) : ING_OK);
  }
  float *us = ING_NEW(b->scratch, float, 1 + b->rounds);
  ING_TRY(ing_time_groups(b->modules->device, b->stamp->function, b->times, calls, ends, 1 + b->rounds, b->stream, us));
  // Other work on the GPU only ever adds time, so the slower half is left out of the mean.
  ing_sort_times(us + 1, b->rounds);
  const int kept = (b->rounds + 1) / 2;
  trial->microseconds = 0;
  for (int round = 1; round <= kept; round++) {
    trial->microseconds += us[round] / (float)(kept * repeats);
  }
  return ING_OK;
}

static void run_all(void *state) {
  bench *b = state;
  const ing_cuda_device *device = b->modules->device;
  const ing_log *log = b->modules->options->log;
  ing_raise_if(b->scratch, prepare_memory(b));
  ing_raise_if(b->scratch, ing_load_module(device, b->stamp, 0));
  for (int i = 0; i < b->count; i++) {
    ing_raise_if(b->scratch, ing_log_progress(log, "timing kernels", i, b->count));
    ing_trial *trial = &b->trials[i];
    b->current = &b->layouts[i];
    const ing_status status = time_trial(b, trial);
    // An error in a running kernel ruins the context, so nothing can go on. One in launching it is the candidate's own,
    // unless memory ran out: dropping the candidate for that would leave a slower choice in the cache.
    if (status && (ing_status_code(status) == ING_OUT_OF_MEMORY || device->driver.stream_wait(b->stream) != 0)) {
      ing_raise(b->scratch, ing_with_context(status, "timing %s", trial->plan->candidate->name));
    }
    if (status) {
      char message[256];
      snprintf(message, sizeof(message), "%s", ing_status_message(status));
      ing_status_free(status);
      trial->failure = ing_arena_format(b->scratch, "%s", message);
    }
  }
  ing_raise_if(b->scratch, ing_log_progress(log, "timing kernels", b->count, b->count));
}

static void destroy_arena(void *arena) { ing_arena_destroy(*(ing_arena **)arena); }

bool ing_run_trials(ing_modules *modules, ing_module *stamp, ing_trial *trials, int count, int rounds,
                    bool cold_weights) {
  ing_arena *arena = modules->arena;
  ing_cuda_device *device = modules->device;
  ing_arena **scratch = ING_NEW(arena, ing_arena *, 1);
  ing_arena_defer(arena, destroy_arena, (void *)scratch);
  ing_raise_if(arena, ing_arena_create(scratch));
  bench b = {modules, stamp, trials, count, rounds, cold_weights, *scratch};
  bool pushed = false;
  ing_raise_if(arena, ing_cuda_enter(device, &pushed));
  const ing_status status = ing_catch(b.scratch, run_all, &b);
  ing_cuda_destroy_stream(&device->base, b.stream);
  ing_cuda_release(&device->base, b.memory, false);
  if (ing_cuda_leave(device, pushed, status) && b.layouts && !b.memory) {
    ing_status_free(status);
    return false;
  }
  ing_raise_if(arena, status);
  for (int i = 0; i < count; i++) {
    trials[i].failure = trials[i].failure ? ing_arena_format(arena, "%s", trials[i].failure) : NULL;
  }
  ing_arena_destroy(*scratch);
  *scratch = NULL;
  return true;
}
