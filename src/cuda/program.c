// Compiles a schedule: has the tuner choose plans, loads their code, and packs and uploads their weights.
#include "cuda/program.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "cuda/stopwatch.h"

enum { WEIGHTS_ALIGNMENT = 1024, BATCH_BYTES = 16 << 20 };

typedef struct part {
  const ing_weights *weights;
  int index;
  size_t offset;
  int run;  // parts of one run have no weights between them that are uploaded directly
} part;

typedef struct upload {
  size_t offset;
  const void *from;
  size_t bytes;
} upload;

typedef struct packing {
  const ing_cuda_program *program;
  const ing_plan_list *plans;
  upload ready;
  char *batch;  // the half of `staging` that is being filled
  ING_LIST(part) parts;
  ING_LIST(upload) direct;  // large constants that need no packing
  size_t bytes, largest;
  char *staging;  // holds one batch of whole weights, from part `first` on
  int first;
} packing;

// Weights lie in the order in which they are first used.
static void place_weights(ing_arena *arena, ing_table *placed, packing *p, ing_memory *memory) {
  const ing_weights *weights = memory->weights;
  const ing_memory *first = ing_table_find(placed, &weights->key, sizeof(weights->key));
  memory->offset = first ? first->offset : p->bytes;
  if (!first) {
    *ing_table_slot(placed, &weights->key, sizeof(weights->key)) = memory;
    const bool is_direct = weights->as_is && weights->bytes >= BATCH_BYTES;
    if (is_direct) {
      ING_PUSH(arena, p->direct, (upload){p->bytes, weights->as_is, weights->bytes});
    }
    for (int i = 0; !is_direct && i < weights->part_count; i++) {
      ING_PUSH(arena, p->parts, (part){weights, i, p->bytes, p->direct.count});
    }
    p->bytes += (weights->bytes + WEIGHTS_ALIGNMENT - 1) / WEIGHTS_ALIGNMENT * WEIGHTS_ALIGNMENT;
    p->largest = !is_direct && weights->bytes > p->largest ? weights->bytes : p->largest;
  }
}

static ing_status send(const packing *p, const upload *piece) {
  return piece->bytes
             ? ing_cuda_upload(p->program->device, p->program->weights + piece->offset, piece->from, piece->bytes)
             : ING_OK;
}

// Item 0 uploads the batch before, while the others pack this one into the other half of the staging memory.
static ing_status pack_or_upload(void *state, int index) {
  const packing *p = state;
  if (index == 0) {
    return send(p, &p->ready);
  }
  const part *item = &p->parts.items[p->first + index - 1];
  item->weights->pack(item->weights->state, item->index, p->batch + (item->offset - p->parts.items[p->first].offset));
  return ING_OK;
}

// Packing in batches keeps the host's copy small, and spares it the page faults that would cost more than the packing.
static ing_status upload_batches(packing *p, size_t room) {
  const part *parts = p->parts.items;

  for (int end = 0; end < p->parts.count; p->first = end) {
    const size_t start = parts[p->first].offset;
    while (end < p->parts.count && parts[end].run == parts[p->first].run &&
           parts[end].offset + parts[end].weights->bytes - start <= room) {
      end++;
    }
    p->batch = p->batch == p->staging ? p->staging + room : p->staging;
    ING_TRY(ing_parallel_for(0, 1 + end - p->first, pack_or_upload, p));
    p->ready = (upload){start, p->batch, parts[end - 1].offset + parts[end - 1].weights->bytes - start};
  }
  return pack_or_upload(p, 0);
}

static ing_status pack_weights(packing *p) {
  const size_t least = p->largest > BATCH_BYTES ? p->largest : p->bytes < BATCH_BYTES ? p->bytes : BATCH_BYTES;
  const size_t room = (least + WEIGHTS_ALIGNMENT - 1) / WEIGHTS_ALIGNMENT * WEIGHTS_ALIGNMENT;
  p->staging = ing_aligned_alloc(2 * room);
  if (!p->staging) {
    return ing_out_of_memory();
  }
  const ing_status status = upload_batches(p, room);
  ing_free(p->staging);
  return status;
}

static void release_weights(void *resource) {
  ing_cuda_program *program = resource;
  ing_cuda_release(&program->device->base, program->allocation, false);
}

static ing_status load_code(const ing_cuda_program *program, const ing_plan_list *plans) {
  ING_TRY(ing_load_module(program->device, program->stamp, 0));
  for (int i = 0; i < plans->count; i++) {
    const ing_plan *plan = plans->items[i];
    for (int l = 0; l < plan->launches.count; l++) {
      const ing_launch *launch = plan->launches.items[l];
      const ing_status status = ing_load_module(program->device, launch->params->module, launch->shared_bytes);
      ING_TRY(ing_with_context(status, "%s", plan->candidate->name));
    }
  }
  return ING_OK;
}

static ing_status load_the_rest(const packing *p) {
  for (int i = 0; i < p->direct.count; i++) {
    ING_TRY(send(p, &p->direct.items[i]));
  }
  bool pushed = false;
  ING_TRY(ing_cuda_enter(p->program->device, &pushed));
  return ing_cuda_leave(p->program->device, pushed, load_code(p->program, p->plans));
}

static ing_status load_half(void *state, int index) { return index == 0 ? load_the_rest(state) : pack_weights(state); }

// The driver's work goes on beside the packing.
static ing_status load_program(ing_cuda_program *program, packing *p) {
  ING_TRY(ing_cuda_allocate(&program->device->base, p->bytes + WEIGHTS_ALIGNMENT, false, &program->allocation));
  program->weights = (char *)program->allocation + (0 - (uintptr_t)program->allocation) % WEIGHTS_ALIGNMENT;
  return ing_parallel_for(0, 2, load_half, p);
}

static void note_plan(const ing_modules *modules, const ing_plan *plan, ing_table *placed, packing *p) {
  for (int l = 0; l < plan->launches.count; l++) {
    ing_params *params = plan->launches.items[l]->params;
    if (!params->module->kept) {
      ing_dump_module(modules, params->module, plan->candidate->name);
    }
    params->module->kept = true;
    ing_store_keep(modules->options->store, ING_BLOB_CODE, params->module->key);
    for (int m = 0; m < params->members.count; m++) {
      if (params->members.items[m].memory.weights) {
        place_weights(placed->arena, placed, p, &params->members.items[m].memory);
      }
    }
  }
}

static void choose_directions(const ing_plan_list *plans) {
  bool next_runs_backwards = false;
  for (int i = plans->count - 1; i >= 0; i--) {
    const ing_plan *plan = plans->items[i];
    for (int l = plan->launches.count - 1; l >= 0; l--) {
      ing_params *params = plan->launches.items[l]->params;
      params->runs_backwards = params->is_reversible && !next_runs_backwards;
      next_runs_backwards = params->runs_backwards;
    }
  }
}

static void list_steps(ing_arena *arena, ing_cuda_program *program) {
  const ing_schedule *schedule = program->schedule;
  const ing_plan_list *plans = &program->variants.list.items[0].plans;
  program->step_count = plans->count;
  program->steps = ING_NEW(arena, ing_step, plans->count);
  for (int i = 0; i < plans->count; i++) {
    const ing_plan *plan = plans->items[i];
    program->steps[i] = (ing_step){plan->first_task, plan->first_task + plan->candidate->task_count,
                                   ing_arena_format(arena, "%s", plan->candidate->name)};
  }
  program->first_plans = ING_NEW(arena, int, schedule->segments.count + 1);
  for (int s = 0, i = 0; s < schedule->segments.count; s++) {
    while (i < plans->count && program->steps[i].first_task < schedule->segments.items[s].end_task) {
      i++;
    }
    program->first_plans[s + 1] = i;
  }
  program->fault_sites = ING_NEW(arena, const void *, schedule->graph->faults.count);
  for (int i = 0; i < schedule->graph->faults.count; i++) {
    program->fault_sites[i] = program;
  }
}

ing_program *ing_cuda_compile(ing_device *base, ing_schedule *schedule, const ing_compile_options *options) {
  ing_arena *arena = schedule->graph->arena;
  ing_cuda_device *device = ing_cuda_device_of(base);
  ing_modules *modules = ing_create_modules(arena, device, options);
  const ing_offer offer = {.arena = arena, .gpu = &device->gpu, .options = options, .schedule = schedule};
  ing_cuda_program *program = ING_NEW(arena, ing_cuda_program, 1);
  *program = (ing_cuda_program){.device = device, .schedule = schedule};
  program->stamp = ing_find_module(modules, ING_STAMP_SOURCE, false);
  program->variants = ing_tune_variants(&offer, modules, program->stamp);
  ing_store_keep(options->store, ING_BLOB_CODE, program->stamp->key);
  list_steps(arena, program);

  ing_table placed = {.arena = arena};
  ing_plan_list all = {0};
  packing p = {.program = program, .plans = &all};
  for (int v = 0; v < program->variants.list.count; v++) {
    const ing_plan_list *plans = &program->variants.list.items[v].plans;
    choose_directions(plans);
    for (int i = 0; i < plans->count; i++) {
      note_plan(modules, plans->items[i], &placed, &p);
      ING_PUSH(arena, all, plans->items[i]);
    }
  }
  if (base->can_run) {
    ing_arena_defer(arena, release_weights, program);
    ing_raise_if(arena, load_program(program, &p));
  }
  return (ing_program *)program;
}

const ing_step *ing_cuda_steps(const ing_program *base, int *out_count) {
  const ing_cuda_program *program = (const ing_cuda_program *)base;
  *out_count = program->step_count;
  return program->steps;
}
