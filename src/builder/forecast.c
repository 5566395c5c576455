// Forecasts: joining them, and turning them into a stage's symbols and back.
#include "builder/forecast.h"

#include "base/integers.h"

ing_quantity *ing_new_quantity(ing_arena *arena, int64_t min, int64_t max, int64_t typical) {
  return ing_arena_copy(arena, &(ing_quantity){min, max, ing_min(ing_max(typical, min), max)}, 1, sizeof(ing_quantity));
}

ing_forecast *ing_forecast_scalar(ing_arena *arena, ing_dtype dtype, const ing_quantity *element) {
  return ing_arena_copy(arena, &(ing_forecast){.dtype = dtype, .element_count = 1, .elements = {element}}, 1,
                        sizeof(ing_forecast));
}

const ing_forecast *ing_forecast_guess_if(ing_arena *arena, const ing_forecast *forecast, bool is_guess) {
  if (!forecast || !is_guess || forecast->is_guess) return forecast;
  ing_forecast *guess = ing_arena_copy(arena, forecast, 1, sizeof *forecast);
  guess->is_guess = true;
  return guess;
}

ing_forecast *ing_forecast_alike(ing_arena *arena, const ing_forecast *tensor) {
  ing_forecast *alike = ing_arena_copy(arena, tensor, 1, sizeof *tensor);
  alike->element_count = 0;
  for (int k = 0; k < tensor->rank; k++) {
    alike->dims[k] = ing_new_quantity(arena, tensor->dims[k]->min, tensor->dims[k]->max, tensor->dims[k]->typical);
  }
  return alike;
}

typedef struct joining {
  ing_arena *arena;
  bool widen, changed;
} joining;

// A constant 0 in a shape is a code, and must still be one once it is joined with a size.
static bool is_data(const ing_quantity *element) { return element->is_data || element->max == 0; }

static const ing_quantity *join(joining *job, const ing_quantity *a, const ing_quantity *b, bool is_element) {
  if (a == b || (job->widen && a->is_widened) || (a->min == a->max && b->min == a->min && b->max == a->min)) return a;
  const int64_t min = !job->widen ? ing_min(a->min, b->min) : is_element ? -INT32_MAX : 0;
  const int64_t max = !job->widen ? ing_max(a->max, b->max) : is_element ? INT32_MAX : ING_UNBOUNDED;
  ing_quantity *joined = ing_new_quantity(job->arena, min, max, ing_max(a->typical, b->typical));
  joined->is_widened = job->widen;
  joined->is_data = is_element && (is_data(a) || is_data(b));
  job->changed = true;
  return joined;
}

static const ing_forecast *join_sequences(ing_arena *arena, const ing_forecast *a, const ing_forecast *b) {
  if (!a->item || !b->item) return b->item ? b : a;
  const ing_forecast *item = ing_join_forecasts(arena, a->item, b->item, true);
  if (!item || item == a->item) return item ? a : NULL;
  return ing_arena_copy(arena, &(ing_forecast){INGOT_SEQUENCE, item->dtype, .item = item}, 1, sizeof *a);
}

const ing_forecast *ing_join_forecasts(ing_arena *arena, const ing_forecast *a, const ing_forecast *b, bool widen) {
  if (a->kind != b->kind) return NULL;
  if (a->kind != INGOT_TENSOR)
    return ing_forecast_guess_if(arena, join_sequences(arena, a, b), a->is_guess || b->is_guess);
  if (a->dtype != b->dtype || a->rank != b->rank) return NULL;
  joining job = {arena, widen};
  ing_forecast joined = *a;
  for (int k = 0; k < a->rank; k++) joined.dims[k] = join(&job, a->dims[k], b->dims[k], false);
  if (a->element_count && (job.changed || a->element_count != b->element_count)) {
    joined.element_count = 0;
    job.changed = true;
  }
  for (int i = 0; i < joined.element_count; i++) {
    joined.elements[i] = join(&job, a->elements[i], b->elements[i], true);
  }
  return ing_forecast_guess_if(arena, job.changed ? ing_arena_copy(arena, &joined, 1, sizeof joined) : a, b->is_guess);
}

static void begin_imports(void *user, ing_graph *graph) {
  ing_forecaster *forecaster = user;
  forecaster->graph = graph;
  forecaster->dims = forecaster->quantities = (ing_table){.arena = graph->arena};
}

static ing_dim to_dim(ing_forecaster *forecaster, const ing_quantity *quantity, const char *name, int index) {
  ing_dim dim = ing_table_find(&forecaster->dims, &quantity, sizeof quantity);
  if (dim) return dim;
  name = ing_arena_format(forecaster->graph->arena, "%s[%d]", name, index);
  dim = ing_dim_symbol(forecaster->graph, (ing_symbol){ING_SYMBOL_GIVEN, name, quantity->min, quantity->max,
                                                       quantity->typical, .is_data = quantity->is_data});
  *ing_table_slot(&forecaster->dims, &quantity, sizeof quantity) = (void *)dim;
  if (!ing_dim_is_const(dim)) *ing_table_slot(&forecaster->quantities, &dim, sizeof dim) = (void *)quantity;
  return dim;
}

static void describe_forecast(void *user, ing_import *import, ing_need need, bool as_data) {
  (void)need;
  ing_forecaster *forecaster = user;
  const ing_forecast *forecast = forecaster->frame[import->slot];
  const char *name = forecaster->flow->slots.items[import->slot].name;
  import->kind = forecast->kind;
  if (forecast->kind != INGOT_TENSOR) return;
  import->dtype = forecast->dtype;
  import->shape.rank = forecast->rank;
  for (int k = 0; k < forecast->rank; k++) import->shape.dims[k] = to_dim(forecaster, forecast->dims[k], name, k);
  if (as_data || !forecast->element_count) return;
  ing_dim *elements = ING_NEW(forecaster->graph->arena, ing_dim, forecast->element_count);
  for (int i = 0; i < forecast->element_count; i++) elements[i] = to_dim(forecaster, forecast->elements[i], name, i);
  import->elements = elements;
}

ing_importer ing_forecast_importer(ing_forecaster *forecaster) {
  return (ing_importer){begin_imports, describe_forecast, forecaster};
}

// `seen` has the dimensions that were met after the stage was compiled, when its own arena can no longer be used.
typedef struct reading {
  ing_forecaster *forecaster;
  bool is_first;
  ing_table seen;
} reading;

static const ing_quantity *from_dim(reading *job, ing_dim dim) {
  const ing_quantity *imported = job->is_first ? NULL : ing_table_find(&job->forecaster->quantities, &dim, sizeof dim);
  if (imported) return imported;
  void **slot = ing_table_slot(&job->seen, &dim, sizeof dim);
  if (*slot) return *slot;
  ing_quantity *quantity =
      ing_new_quantity(job->forecaster->arena, ing_dim_lower(dim), ing_dim_upper(dim), ing_dim_typical(dim));
  quantity->dim = job->is_first ? dim : NULL;
  const int symbol = ing_dim_symbol_index(dim);
  quantity->is_data = symbol < 0 ? ing_dim_least_choice(dim) <= 0 : ing_dim_graph(dim)->symbols.items[symbol].is_data;
  return *slot = quantity;
}

static const ing_quantity *from_element(reading *job, const ing_expr *element) {
  ing_arena *arena = job->forecaster->arena;
  if (element->op == ING_X_DIM) return from_dim(job, element->dim);
  if (element->op == ING_X_CONST)
    return ing_new_quantity(arena, element->constant.i, element->constant.i, element->constant.i);
  return ing_new_quantity(arena, -INT32_MAX, INT32_MAX, 1);
}

static ing_forecast *from_shape(reading *job, ing_dtype dtype, const ing_shape *shape) {
  ing_forecast *tensor = ING_NEW(job->forecaster->arena, ing_forecast, 1);
  *tensor = (ing_forecast){INGOT_TENSOR, dtype, shape->rank};
  for (int k = 0; k < shape->rank; k++) tensor->dims[k] = from_dim(job, shape->dims[k]);
  return tensor;
}

static const ing_forecast *from_export(reading *job, const ing_stage *stage, const ing_export *export) {
  if (export->kind == ING_EXPORT_IMPORT) return job->forecaster->frame[stage->imports.items[export->index].slot];
  ing_forecast *result = from_shape(job, export->dtype, &export->shape);
  if (export->kind == ING_EXPORT_SEQUENCE) result->kind = INGOT_SEQUENCE;
  if (export->kind == ING_EXPORT_NOTHING) result->kind = INGOT_NOTHING;
  if (export->kind != ING_EXPORT_ELEMENTS) return result;
  result->element_count = 1;
  for (int k = 0; k < result->rank; k++) result->element_count *= (int)result->dims[k]->max;
  for (int i = 0; i < result->element_count; i++) {
    result->elements[i] = from_element(job, export->elements[i]);
    if (result->elements[i]->max == INT64_MIN) result->element_count = 0;
  }
  return result;
}

bool ing_forecast_exports(ing_forecaster *forecaster, const ing_stage *stage, bool is_first) {
  reading job = {forecaster, is_first, {.arena = forecaster->arena}};
  for (int i = 0; is_first && i < stage->imports.count; i++) {
    const ing_import *import = &stage->imports.items[i];
    ing_forecast *input = from_shape(&job, import->dtype, &import->shape);
    input->element_count = import->elements ? 1 : 0;
    for (int k = 0; import->elements && k < input->rank; k++) input->element_count *= (int)input->dims[k]->max;
    for (int j = 0; j < input->element_count; j++) input->elements[j] = from_dim(&job, import->elements[j]);
    forecaster->frame[import->slot] = input;
  }
  // A run checks the first stage's assumptions before it gives any shape, but cannot check a later one's.
  bool is_guess = false;
  for (int i = 0; !is_first && i < stage->graph->guards.count; i++)
    is_guess |= stage->graph->guards.items[i].is_assumption;
  for (int i = 0; i < stage->imports.count; i++) is_guess |= forecaster->frame[stage->imports.items[i].slot]->is_guess;
  int slot = -1;
  for (int i = 0; i < stage->exports.count; i++) {
    const ing_forecast *result = from_export(&job, stage, &stage->exports.items[i]);
    if (stage->exports.items[i].slot >= 0) {
      slot = stage->exports.items[i].slot;
    } else {
      result = ing_forecast_insert(forecaster->arena, forecaster->frame[slot], result);
      if (!result) return false;
    }
    forecaster->frame[slot] = ing_forecast_guess_if(forecaster->arena, result, is_guess);
  }
  return true;
}

const ing_forecast *ing_forecast_insert(ing_arena *arena, const ing_forecast *sequence, const ing_forecast *item) {
  if (item->kind != INGOT_TENSOR) return NULL;
  const ing_forecast single = {INGOT_SEQUENCE, item->dtype, .item = ing_forecast_alike(arena, item),
                               .is_guess = item->is_guess};
  return ing_join_forecasts(arena, sequence, ing_arena_copy(arena, &single, 1, sizeof single), true);
}
