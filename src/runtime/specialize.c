// Finds or compiles the stage for the values that a run has reached.
//
// A number (a dimension, or an element that the host knows) is a constant until it is seen or expected to vary, and a
// symbol from then on. Varying numbers that have always been equal share a symbol. So each new stage is more general
// than the last, and a model soon stops compiling.
#include "ir/eval.h"
#include "runtime/runner.h"

// What a new stage relies on. Each is tried if the one before does not suit the values, or is too complex to compile.
typedef enum reliance { ON_ASSUMPTIONS, ON_NOTHING, ON_EVERY_NUMBER } reliance;

typedef struct specializer {
  ingot_context *context;
  const ing_stage *previous;  // the newest stage at this position, or NULL
  reliance relies;
  ing_graph *graph;
  ing_table earlier;  // its imports, by slot
  ing_table symbols;  // by symbol_key
} specializer;

typedef struct symbol_key {
  ing_dim earlier;
  int64_t number;
} symbol_key;

static void begin_imports(void *user, ing_graph *graph) {
  specializer *job = user;
  job->graph = graph;
  job->symbols = job->earlier = (ing_table){.arena = graph->arena};
  for (int i = 0; job->previous && i < job->previous->imports.count; i++) {
    ing_import *import = &job->previous->imports.items[i];
    *ing_table_slot(&job->earlier, &import->slot, sizeof import->slot) = import;
  }
}

static bool varies(const specializer *job, int64_t number, ing_dim earlier, bool is_expected_to) {
  return job->relies != ON_EVERY_NUMBER && (is_expected_to || (earlier && !ing_dim_is(earlier, number)));
}

static ing_dim shared_symbol(specializer *job, ing_symbol symbol, ing_dim earlier) {
  const symbol_key key = {earlier, symbol.typical};
  ing_dim dim = ing_table_find(&job->symbols, &key, sizeof key);
  if (dim) return dim;
  if (symbol.typical == 0 && symbol.max > 0) symbol.typical = 1;
  dim = ing_dim_symbol(job->graph, symbol);
  *ing_table_slot(&job->symbols, &key, sizeof key) = (void *)dim;
  return dim;
}

static const char *number_name(const specializer *job, const ing_import *import, const char *brackets, int index) {
  const char *name = job->context->engine->flow->slots.items[import->slot].name;
  return ing_arena_format(job->graph->arena, "%s%c%d%c", name, brackets[0], index, brackets[1]);
}

// NULL if a varying element is so large that arithmetic on it might wrap, which dimensions do not.
static const ing_dim *describe_elements(specializer *job, const ing_import *import, const ing_value *value,
                                        const ing_import *earlier) {
  const int count = (int)ingot_shape_count(&value->shape);
  const ing_dim *before = earlier ? earlier->elements : NULL;
  for (int k = 0; before && k < value->shape.rank; k++) {
    if (!ing_dim_is(earlier->shape.dims[k], value->shape.dims[k])) before = NULL;
  }
  ing_dim *elements = ING_NEW(job->graph->arena, ing_dim, count);
  for (int i = 0; i < count; i++) {
    const int64_t number = ing_read_element(value->dtype, value->host, i).i;
    const bool is_varying = varies(job, number, before ? before[i] : NULL, value->varying_elements >> i & 1);
    if (number == INT64_MIN || (is_varying && (number > INT32_MAX || number < -INT32_MAX))) return NULL;
    if (!is_varying) elements[i] = ing_dim_const(job->graph, number);
  }
  for (int i = 0; i < count; i++) {
    const int64_t number = ing_read_element(value->dtype, value->host, i).i;
    const ing_symbol symbol = {ING_SYMBOL_GIVEN,
                               number_name(job, import, "()", i),
                               number < 0 ? -INT32_MAX : 0,
                               INT32_MAX,
                               number,
                               .is_data = !(value->varying_elements >> i & 1)};
    if (!elements[i]) elements[i] = shared_symbol(job, symbol, before ? before[i] : NULL);
  }
  return elements;
}

static void describe_value(void *user, ing_import *import, ing_need need, bool as_data) {
  specializer *job = user;
  ing_arena *arena = job->graph->arena;
  ing_value *value = job->context->frame[import->slot];
  import->kind = value->kind;
  if (value->kind != INGOT_TENSOR) return;
  const ing_import *earlier = ing_table_find(&job->earlier, &import->slot, sizeof import->slot);
  if (earlier && (earlier->kind != INGOT_TENSOR || earlier->shape.rank != value->shape.rank)) earlier = NULL;

  if (need == ING_NEED_VALUE) {
    ing_raise_if(arena, ing_value_to_host(&job->context->pool, value));
    import->value = ing_arena_copy(arena, value->host, value->bytes, 1);
  } else if (value->is_known && !as_data) {
    import->elements = describe_elements(job, import, value, earlier);
  }
  import->dtype = value->dtype;
  import->shape.rank = value->shape.rank;
  for (int k = 0; k < value->shape.rank; k++) {
    const int64_t extent = value->shape.dims[k];
    const ing_dim before = earlier ? earlier->shape.dims[k] : NULL;
    const bool is_symbol =
        need == ING_NEED_NOTHING && !import->elements && varies(job, extent, before, value->varying_axes >> k & 1);
    const ing_symbol symbol = {ING_SYMBOL_GIVEN, number_name(job, import, "[]", k), 0, ING_UNBOUNDED, extent};
    import->shape.dims[k] = is_symbol ? shared_symbol(job, symbol, before) : ing_dim_const(job->graph, extent);
  }
}

static bool poll_progress(void *user, const char *phase, int done, int total) {
  (void)phase, (void)done, (void)total;
  const ingot_context *context = user;
  return !context->keep_going || context->keep_going(context->poll_user);
}

// The stage has a store of its own, so that what it compiled goes when it does.
static ing_status compile_variant(ingot_context *context, const ing_block *block, int start, const ing_stage *previous,
                                  reliance relies, ing_stage **out_stage) {
  const ingot_engine *engine = context->engine;
  specializer job = {context, previous, relies};
  const ing_log log = {.progress = poll_progress, .user = context};
  ing_stage_request request = {engine->flow,
                               block,
                               start,
                               {begin_imports, describe_value, &job, true},
                               engine->device,
                               engine->options,
                               .log = &log,
                               .assumes_nothing = relies != ON_ASSUMPTIONS,
                               .packed = &engine->packed};
  ING_TRY(ing_sparse_need_outline(engine->source.sparse));
  ING_TRY(ing_store_create(engine->store, engine->options->values[INGOT_OPTION_DISK_CACHE], &request.store));
  ing_status status = ing_compile_stage(&request, out_stage);
  if (status) {
    ing_store_destroy(request.store);
  } else {
    (*out_stage)->own_store = request.store;
  }
  return status;
}

// Leaves `*out_runner` NULL if the stage does not suit the frame.
static ing_status try_stage(ingot_context *context, ing_stage *stage, ing_runner **out_runner) {
  ING_TRY(ing_runner_create(stage, out_runner));
  bool matches = false;
  ing_status status = ing_runner_match(context, *out_runner, &matches);
  if (!matches) {
    ing_runner_destroy(context, *out_runner);
    *out_runner = NULL;
  }
  return status;
}

static ing_status make_runner(ingot_context *context, const ing_block *block, int start, const ing_variants *known,
                              ing_runner **out_runner) {
  for (int i = 0; i < known->count && !*out_runner; i++) ING_TRY(try_stage(context, known->stages[i], out_runner));
  for (reliance relies = ON_ASSUMPTIONS; relies <= ON_EVERY_NUMBER && !*out_runner; relies++) {
    ing_stage *stage = NULL;
    ing_status status = compile_variant(context, block, start, known->count ? known->stages[0] : NULL, relies, &stage);
    if (status && ing_status_code(status) == ING_LIMIT && relies != ON_EVERY_NUMBER) {
      ing_status_free(status);
      continue;
    }
    ING_TRY(status);
    status = try_stage(context, stage, out_runner);
    if (*out_runner) ing_stage_cache_add(context->engine->cache, block->first_position + start, stage);
    ing_stage_release(stage);
    ING_TRY(status);
  }
  if (*out_runner) return ING_OK;
  return ing_error(ING_INTERNAL, "a stage does not suit the values that it was compiled for");
}

ing_status ing_find_runner(ingot_context *context, const ing_block *block, int start, ing_runner **out_runner) {
  const int position = block->first_position + start;
  ing_runner **first = &context->runners[position], **place = first;
  for (int count = 1; *place; count++) {
    bool matches = false;
    ING_TRY(ing_runner_match(context, *place, &matches));
    if (matches) break;
    if (count < ING_MOST_VARIANTS) {
      place = &(*place)->next;
    } else {
      // The device may still be running the program that is about to go.
      ING_TRY(ingot_context_wait(context, context->pool.stream));
      ing_runner_destroy(context, *place);
      *place = NULL;
    }
  }
  ing_runner *runner = *place;
  if (runner) {
    *place = runner->next;
  } else {
    const ing_variants known = ing_stage_cache_list(context->engine->cache, position);
    ing_status status = make_runner(context, block, start, &known, &runner);
    for (int i = 0; i < known.count; i++) ing_stage_release(known.stages[i]);
    ING_TRY(status);
  }
  runner->next = *first;
  *out_runner = *first = runner;
  return ING_OK;
}
