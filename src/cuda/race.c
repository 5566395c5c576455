// Sets up the graphs of a race, and decides it. It takes runs in batches, and stops as soon as the winner is clear.
#include "cuda/race.h"

#include <math.h>

#include "base/clock.h"
#include "base/integers.h"
#include "cuda/hazards.h"
#include "cuda/stopwatch.h"
#include "cuda/weights.h"
#include "ir/eval.h"

enum {
  ALIGNMENT = 1024,
  PATTERN_ELEMENTS = 4099,  // a prime, so that neighbouring rows differ
  LEAST_PAIRS = 4,          // in a batch
  MOST_PAIRS = 16,
  MOST_BATCHES = 4,
  BATCH_US = 1500,
  MOST_GRAPHS = 2 + 2 * MOST_PAIRS,
};
#define PACKED_BYTES_PER_SECOND 1e9  // a low guess
#define LEAST_GAIN 3e-4              // of the whole time

// One cover, ready to run. All of it is in an arena of its own.
typedef struct runner {
  ing_arena *arena;
  struct ing_race *race;
  ing_plan_list plans;
  ing_weight_block weights;  // those that no earlier winner has brought
  void **addresses;          // by buffer, and then by a plan's scratch
  ing_call_graph graph;
} runner;

struct ing_race {
  ing_arena *arena;
  const ing_schedule *schedule;
  ing_cuda_device *device;
  ing_module *stamp;
  double deadline;
  int64_t *symbols;
  void *stream;
  char *fixed;       // the fault word, the times, and the inputs and outputs
  void **addresses;  // by buffer, for those
  char *temporaries;
  size_t temporary_bytes;
  ING_LIST(runner *) winners;  // the last is the best
  runner *challenger;
  double best_us;
};

static size_t aligned(size_t bytes) { return (size_t)ing_round_up((int64_t)bytes, ALIGNMENT); }

static void release_runner(void *resource) {
  runner *r = resource;
  ing_destroy_call_graph(r->race->device, &r->graph);
  ing_release_weights(&r->weights);
}

static void end_race(void *resource) {
  ing_race *race = resource;
  ing_device *device = &race->device->base;
  ing_arena_destroy(race->challenger ? race->challenger->arena : NULL);
  for (int i = 0; i < race->winners.count; i++) ing_arena_destroy(race->winners.items[i]->arena);
  ing_cuda_destroy_stream(device, race->stream);
  ing_cuda_release(device, race->fixed, false);
  ing_cuda_release(device, race->temporaries, false);
}

// Floats lie in -1..1 and bytes are anything. Other integers are 1, which suits an index and a mask alike.
static void make_up_input(const ing_race *race, const ing_buffer *buffer, char *address, size_t bytes) {
  const size_t size = ing_dtype_size(buffer->dtype);
  void *pattern = ing_arena_alloc(race->arena, PATTERN_ELEMENTS, size);
  uint32_t state = 1;
  for (int i = 0; i < PATTERN_ELEMENTS; i++) {
    state = state * 1664525U + 1013904223U;
    ing_scalar value = {.i = buffer->dtype == ING_I8 || buffer->dtype == ING_U8 ? state >> 25 : 1};
    if (ing_dtype_is_float(buffer->dtype)) value.f = state / 0x1p31 - 1;
    ing_write_element(buffer->dtype, pattern, i, value);
  }
  ing_raise_if(race->arena,
               ing_cuda_repeat(race->device, address, bytes, pattern, PATTERN_ELEMENTS * size, race->stream));
}

static size_t boundary_bytes(const ing_race *race, const ing_buffer *buffer) {
  if (buffer->kind != ING_BUFFER_INPUT && buffer->kind != ING_BUFFER_OUTPUT) return 0;
  return ing_memory_bytes(&(ing_memory){.dtype = buffer->dtype, .count = buffer->count}, race->symbols);
}

static void prepare_inputs_and_outputs(ing_race *race) {
  const ing_schedule *schedule = race->schedule;
  const size_t header = ALIGNMENT + aligned(ing_stopwatch_bytes(MOST_GRAPHS));
  size_t total = header;
  for (int i = 0; i < schedule->buffers.count; i++) total += aligned(boundary_bytes(race, &schedule->buffers.items[i]));
  ing_raise_if(race->arena, ing_cuda_allocate(&race->device->base, total, false, (void **)&race->fixed));
  // A fault word that is set already is never reported to the host.
  ing_raise_if(race->arena, ING_CU(race->device, "filling memory", fill, race->fixed, 1, 4, race->stream));
  race->addresses = ING_NEW(race->arena, void *, schedule->buffers.count);
  char *next = race->fixed + header;
  for (int i = 0; i < schedule->buffers.count; i++) {
    const ing_buffer *buffer = &schedule->buffers.items[i];
    race->addresses[i] = next;
    if (buffer->kind == ING_BUFFER_INPUT) make_up_input(race, buffer, next, boundary_bytes(race, buffer));
    next += aligned(boundary_bytes(race, buffer));
  }
}

static char *find_weights(const runner *r, const ing_weights *weights) {
  char *found = ing_find_weights(&r->weights, weights);
  for (int i = 0; !found && i < r->race->winners.count; i++) {
    found = ing_find_weights(&r->race->winners.items[i]->weights, weights);
  }
  return found;
}

static char *address_of(const void *state, const ing_memory *memory) {
  const runner *r = state;
  return memory->weights ? find_weights(r, memory->weights) : r->addresses[memory->buffer];
}

typedef ING_LIST(const ing_launch *) launch_list;
typedef ING_LIST(size_t) size_list;

// A trial's scratch is numbered from the end of the schedule's buffers, so all plans share the same few places.
static void note_memory(runner *r, const ing_launch *launch, size_list *scratch) {
  for (int m = 0; m < launch->params->members.count; m++) {
    ing_member *member = &launch->params->members.items[m];
    const int place = member->memory.buffer - r->race->schedule->buffers.count;
    if (member->memory.weights && !find_weights(r, member->memory.weights))
      ing_place_weights(&r->weights, &member->memory);
    if (!ing_member_has_buffer(member) || place < 0) continue;
    while (scratch->count <= place) ING_PUSH(r->arena, *scratch, 0);
    const size_t bytes = aligned(ing_memory_bytes(&member->memory, r->race->symbols));
    scratch->items[place] = bytes > scratch->items[place] ? bytes : scratch->items[place];
  }
}

// All runners use one block, which the first sizes with room to spare. Returns false if this one needs more.
static bool place_temporaries(runner *r, const size_list *scratch) {
  ing_race *race = r->race;
  ing_schedule joined = *race->schedule;
  const int count = joined.buffers.count;
  joined.buffers.items = ing_arena_copy(r->arena, joined.buffers.items, count, sizeof(ing_buffer));
  for (int i = 0; i < r->plans.count; i++) ing_join_tasks(&joined, r->plans.items[i]);
  size_t *offsets = ING_NEW(r->arena, size_t, count + scratch->count), bytes = 0;
  ing_raise_if(r->arena, ing_plan_memory(&joined, 0, race->symbols, offsets, &bytes));
  for (int i = 0; i < scratch->count; i++) {
    offsets[count + i] = aligned(bytes);
    bytes = aligned(bytes) + scratch->items[i];
  }
  if (!race->temporaries) {
    race->temporary_bytes = 2 * bytes + (32 << 20);
    ing_raise_if(r->arena,
                 ing_cuda_allocate(&race->device->base, race->temporary_bytes, false, (void **)&race->temporaries));
  }
  r->addresses = ING_NEW(r->arena, void *, count + scratch->count);
  for (int i = 0; i < count + scratch->count; i++) {
    const bool is_temporary = i >= count || joined.buffers.items[i].kind == ING_BUFFER_TEMPORARY;
    r->addresses[i] = is_temporary ? race->temporaries + offsets[i] : race->addresses[i];
  }
  return bytes <= race->temporary_bytes;
}

static void create_graph(runner *r, const launch_list *launches) {
  const ing_race *race = r->race;
  const ing_call_context context = {race->device, race->symbols, race->fixed, NULL, address_of, r};
  ing_call *calls = ING_NEW(r->arena, ing_call, launches->count);
  for (int i = 0; i < launches->count; i++) {
    const ing_launch *launch = launches->items[i];
    ing_raise_if(r->arena, ing_load_launch(race->device, launch));
    ing_raise_if(r->arena, ing_prepare_call(&context, launch, ing_new_params(r->arena, launch), &calls[i]));
    ing_raise_if(r->arena, ing_address_call(&context, launch, &calls[i]));
  }
  uint64_t *after = race->device->forks ? ING_NEW(r->arena, uint64_t, 2 * launches->count) : NULL;
  if (after) ing_order_launches(launches->items, launches->count, race->symbols, r->addresses, after);
  ing_raise_if(r->arena, ing_create_call_graph(race->device, calls, launches->count, after, &r->graph));
}

typedef struct runner_job {
  ing_arena *arena;
  ing_race *race;
  const ing_plan_list *plans;
  runner *runner;
} runner_job;

// Leaves the runner without a graph if it takes too much memory or time.
static void prepare_runner(void *state) {
  runner_job *job = state;
  const ing_race *race = job->race;
  runner *r = job->runner = ING_NEW(job->arena, runner, 1);
  *r = (runner){job->arena, job->race, *job->plans, ing_new_weight_block(job->arena, race->device)};
  ing_arena_defer(r->arena, release_runner, r);
  ing_choose_directions(&r->plans);
  launch_list launches = {0};
  size_list scratch = {0};
  for (int i = 0; i < r->plans.count && r->plans.items[i]->first_task < race->schedule->segments.items[0].end_task;
       i++) {
    const ing_plan *plan = r->plans.items[i];
    for (int l = 0; l < plan->launches.count; l++) {
      if (ing_launch_is_empty(plan->launches.items[l], race->symbols)) continue;
      ING_PUSH(r->arena, launches, plan->launches.items[l]);
      note_memory(r, plan->launches.items[l], &scratch);
    }
  }
  if (ing_seconds() + (double)r->weights.bytes / PACKED_BYTES_PER_SECOND > race->deadline) return;
  if (launches.count == 0 || !place_temporaries(r, &scratch)) return;
  if (r->weights.bytes) ing_raise_if(r->arena, ing_upload_weights(&r->weights, NULL, NULL));
  create_graph(r, &launches);
}

static void dismiss_challenger(ing_race *race) {
  ing_arena_destroy(race->challenger->arena);
  race->challenger = NULL;
}

static bool enter_challenger(ing_race *race, const ing_plan_list *plans) {
  runner_job job = {.race = race, .plans = plans};
  ing_raise_if(race->arena, ing_in_new_arena(&job.arena, prepare_runner, &job));
  race->challenger = job.runner;
  if (!job.runner->graph.executable) dismiss_challenger(race);
  return race->challenger != NULL;
}

static runner *best_runner(const ing_race *race) { return race->winners.items[race->winners.count - 1]; }

static void promote_challenger(ing_race *race) {
  if (race->winners.count > 0) ing_destroy_call_graph(race->device, &best_runner(race)->graph);
  ING_PUSH(race->arena, race->winners, race->challenger);
  race->challenger = NULL;
}

// The first of the challenger's kernels that the best cover does not have in its place.
static const char *newcomer(const ing_race *race) {
  const ing_plan_list *best = &best_runner(race)->plans;
  for (int i = 0; race->challenger && i < race->challenger->plans.count && i < best->count; i++) {
    const ing_candidate *candidate = race->challenger->plans.items[i]->candidate;
    if (candidate != best->items[i]->candidate) return candidate->name;
  }
  return "its best kernels";
}

static void time_graphs(const ing_race *race, void *const *graphs, int count, float *out_us) {
  const ing_status status = ing_time_graphs(race->device, race->stamp->function, race->fixed + ALIGNMENT, graphs, count,
                                            race->stream, out_us);
  if (status) ing_raise(race->arena, ing_with_context(status, "timing the whole model with %s", newcomer(race)));
}

static int64_t *typical_symbols(ing_arena *arena, const ing_graph *graph, int count) {
  int64_t *symbols = ING_NEW(arena, int64_t, graph->symbols.count + 1);
  for (int i = 0; i < graph->symbols.count; i++) {
    symbols[i] = graph->tuned_for ? graph->tuned_for[i] : graph->symbols.items[i].typical;
  }
  const ing_status status = ing_resolve_symbols(graph, 0, count, symbols);
  ing_status_free(status);
  return status ? NULL : symbols;
}

ing_race *ing_begin_race(ing_arena *arena, const ing_offer *base, ing_modules *modules, ing_module *stamp,
                         const ing_plan_list *best, double deadline) {
  ing_race *race = ING_NEW(arena, ing_race, 1);
  *race = (ing_race){arena, base->schedule, modules->device, stamp, deadline};
  ing_arena_defer(arena, end_race, race);
  race->symbols = typical_symbols(arena, base->schedule->graph, base->schedule->segments.items[0].symbol_count);
  if (!race->symbols) return NULL;
  ing_raise_if(arena, ing_load_module(race->device, stamp, 0));
  ing_raise_if(arena, ing_cuda_create_stream(&race->device->base, &race->stream));
  prepare_inputs_and_outputs(race);
  if (!enter_challenger(race, best)) return NULL;
  promote_challenger(race);
  void *const graph = best_runner(race)->graph.executable;
  float us[2];
  time_graphs(race, (void *const[]){graph, graph}, 2, us);
  race->best_us = us[1];
  return race;
}

static int pairs_in_batch(const ing_race *race) {
  return (int)fmin(fmax(BATCH_US / race->best_us, LEAST_PAIRS), MOST_PAIRS);
}

bool ing_race_has_time(const ing_race *race) {
  return ing_seconds() + 2e-6 * (2 + 2 * pairs_in_batch(race)) * race->best_us < race->deadline;
}

// Each of the challenger's runs is compared with the best's on either side of it, which cancels a steady drift. Its
// first only warms the caches. Neither ever follows itself, which would be faster.
static void run_batch(ing_race *race, int pairs, float *out_differences) {
  void *graphs[MOST_GRAPHS];
  float us[MOST_GRAPHS], best_us[MOST_PAIRS];
  for (int i = 0; i < 2 + 2 * pairs; i++) graphs[i] = (i % 2 ? best_runner(race) : race->challenger)->graph.executable;
  time_graphs(race, graphs, 2 + 2 * pairs, us);
  for (int i = 0; i < pairs; i++) {
    best_us[i] = (us[1 + 2 * i] + us[3 + 2 * i]) / 2;
    out_differences[i] = us[2 + 2 * i] - best_us[i];
  }
  ing_sort_times(best_us, pairs);
  race->best_us = best_us[pairs / 2];
}

// The mean of the middle half and its standard error, neither of which a disturbed run can move far.
static void summarise(float *differences, ing_race_result *result) {
  const int count = result->runs, outer = count / 4;
  ing_sort_times(differences, count);
  result->difference_us = 0;
  for (int i = outer; i < count - outer; i++) result->difference_us += (double)differences[i] / (count - 2 * outer);
  result->error_us = (differences[count - 1 - outer] - differences[outer] + LEAST_GAIN * result->best_us) / sqrt(count);
}

ing_race_result ing_race_against_best(ing_race *race, const ing_plan_list *challenger) {
  ing_race_result result = {0};
  if (!enter_challenger(race, challenger)) return result;
  float differences[MOST_BATCHES * MOST_PAIRS];
  for (int batch = 1; batch <= MOST_BATCHES; batch++) {
    const int pairs = pairs_in_batch(race);
    run_batch(race, pairs, differences + result.runs);
    result.runs += pairs;
    result.best_us = race->best_us;
    summarise(differences, &result);
    const double gain = -result.difference_us - LEAST_GAIN * result.best_us;
    const bool is_last = batch == MOST_BATCHES || ing_seconds() > race->deadline;
    result.has_won = batch > 1 && gain > (is_last ? 1.5 : 3) * result.error_us;
    if (result.has_won || gain < -0.5 * result.error_us || (is_last && batch > 1)) break;
  }
  (result.has_won ? promote_challenger : dismiss_challenger)(race);
  return result;
}
