// Runs an engine on made-up inputs, and judges the outcome.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "controls.h"
#include "fuzz.h"
#include "heap.h"
#include "ingot_tools.h"

// A model may rightly ask for any amount of work, so these keep each input brief.
enum { MOST_INPUT_ELEMENTS = 1 << 15, MOST_POLLS = 300, MOST_WORK = 4 << 20, HEAP_BYTES = 48 << 20 };

__attribute__((constructor)) static void set_up(void) {
  heap.most_bytes = HEAP_BYTES;
  simulator.most_bytes = (size_t)256 << 20;  // it is the host's memory, which libFuzzer limits
  use_hollow_gpu();
}

void report(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char text[1024];
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  // Some targets run with their output closed, and the sanitizer's stays open.
  extern void report_summary(const char *text) __asm__("__sanitizer_report_error_summary");
  report_summary("FINDING:");
  report_summary(text);
  abort();
}

bool succeeds(ingot_error *error) {
  if (!error) return true;
  if (ingot_error_code(error) == INGOT_INTERNAL) report("an internal error: %s", ingot_error_message(error));
  ingot_error_free(error);
  return false;
}

ingot_device *device_called(const char *name) {
  static struct {
    const char *name;
    ingot_device *device;
  } opened[16];
  int i = 0;
  while (opened[i].name && strcmp(opened[i].name, name) != 0) i++;
  if (!opened[i].name) succeeds(ingot_device_open(opened[i].name = name, 1, &opened[i].device));
  return opened[i].device ? opened[i].device : device_called("cpu");
}

static int polls_left;

static bool keep_running(void *user) {
  (void)user;
  return polls_left-- > 0;
}

static bool keep_building(void *user, const char *phase, int done, int total) {
  (void)user, (void)phase, (void)total;
  return done < 100 * MOST_POLLS;
}

ingot_options *impatient_options(void) {
  ingot_options *options = NULL;
  if (!succeeds(ingot_options_create(&options))) report("no options");
  ingot_options_set_callbacks(options, &(ingot_callbacks){.progress = keep_building});
  succeeds(ingot_options_set(options, INGOT_OPTION_OPTIMIZATION_LEVEL, 0));
  return options;
}

ingot_model *fixed_model(void) {
  static ingot_model *model;
  if (!model && !succeeds(ingot_model_open("model.onnx", &model))) report("model.onnx is missing");
  return model;
}

typedef struct trial {
  ing_arena *arena;
  ingot_engine *engine, *oracle;
  uint64_t seed;
  double noise;  // the relative change to make to each floating-point input
} trial;

// Dimensions of one name get one size.
static ingot_shape choose_shape(const trial *t, int index) {
  const ingot_tensor_info *tensor = ingot_engine_tensor(t->engine, index);
  ingot_shape shape = tensor->shape;
  ingot_range range = {0};
  succeeds(ingot_engine_range(t->engine, 0, index, &range));
  if (shape.rank < 0) shape = (ingot_shape){2, {2, 3}};
  for (int k = 0; k < shape.rank; k++) {
    if (shape.dims[k] >= 0) continue;
    uint64_t state = ing_key_add_text((ing_key){t->seed}, tensor->dim_names[k]).low;
    shape.dims[k] = (int64_t[]){0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 17}[draw(&state, 12)];
    const bool has_range = range.max.rank == shape.rank && range.max.dims[k] >= 0;
    if (has_range) shape.dims[k] = draw(&state, 2) ? range.min.dims[k] : range.max.dims[k];
  }
  return shape;
}

// Floats are multiples of a quarter, so that most sums are exact in any order.
static const void *make_elements(const trial *t, ingot_dtype dtype, size_t count, uint64_t state) {
  if (dtype == INGOT_STRING) {
    static const char *const words[] = {"", "a", "B c", "1.5", "-3", "\xc3\xa9", "\xff"};
    ingot_string *texts = ING_NEW(t->arena, ingot_string, count);
    for (size_t i = 0; i < count; i++) {
      const char *word = words[draw(&state, ING_COUNT_OF(words))];
      texts[i] = (ingot_string){word, strlen(word)};
    }
    return texts;
  }
  double *numbers = ING_NEW(t->arena, double, count);
  uint64_t noise_state = state + (t->noise < 0);
  for (size_t i = 0; i < count; i++) {
    numbers[i] = ing_dtype_is_float((ing_dtype)dtype) ? (double)draw(&state, 17) / 4 - 2 : (double)draw(&state, 3);
    if (ing_dtype_is_float((ing_dtype)dtype)) numbers[i] += t->noise * ((double)draw(&noise_state, 201) / 100 - 1);
  }
  void *elements = ing_arena_alloc(t->arena, count, ingot_dtype_size(dtype));
  succeeds(ingot_convert(dtype, elements, INGOT_FLOAT64, numbers, count));
  return elements;
}

// NULL if they would be large.
static const ingot_value *make_inputs(const trial *t) {
  const int input_count = ingot_engine_describe(t->engine)->input_count;
  ingot_value *inputs = ING_NEW(t->arena, ingot_value, input_count);
  for (int i = 0; i < input_count; i++) {
    const ingot_tensor_info *tensor = ingot_engine_tensor(t->engine, i);
    const ingot_dtype dtype = tensor->dtype ? tensor->dtype : INGOT_FLOAT32;
    const ingot_shape shape = choose_shape(t, i);
    const size_t bytes = ingot_tensor_bytes(&(ingot_tensor_info){.dtype = dtype, .layout = tensor->layout}, &shape);
    const size_t count = bytes / ingot_dtype_size(dtype);
    if (count > MOST_INPUT_ELEMENTS) return NULL;
    inputs[i] = (ingot_value){INGOT_TENSOR, dtype, shape, make_elements(t, dtype, count, t->seed + i)};
    if (tensor->kind == INGOT_SEQUENCE) {
      const ingot_value *items = ing_arena_copy(t->arena, (ingot_value[]){inputs[i], inputs[i]}, 2, sizeof *items);
      inputs[i] = (ingot_value){INGOT_SEQUENCE, dtype, .item_count = t->seed % 3, .items = items};
    }
    if (tensor->is_optional && t->seed % 4 == 0) inputs[i] = (ingot_value){INGOT_NOTHING};
  }
  return inputs;
}

static void destroy_context(void *context) { ingot_context_destroy(context); }

// NULL if the run fails.
static const ingot_value *run(const trial *t, ingot_engine *engine) {
  const ingot_value *inputs = make_inputs(t), *outputs = NULL;
  ingot_context *context = NULL;
  if (!inputs || !succeeds(ingot_context_create(engine, &context))) return NULL;
  ing_arena_defer(t->arena, destroy_context, context);
  ingot_context_set_poll(context, keep_running, NULL);
  // A GPU's second run is a graph.
  for (int turns = ingot_device_describe(ingot_engine_device(engine))->is_host ? 1 : 2; turns > 0; turns--) {
    polls_left = MOST_POLLS;
    if (!succeeds(ingot_context_run(context, inputs, &outputs))) return NULL;
  }
  return outputs;
}

static bool agree(const ingot_value *got, const ingot_value *wanted, double tolerance) {
  if (got->kind != wanted->kind || got->item_count != wanted->item_count) return false;
  for (size_t i = 0; i < got->item_count; i++) {
    if (!agree(&got->items[i], &wanted->items[i], tolerance)) return false;
  }
  if (got->kind != INGOT_TENSOR) return true;
  if (got->dtype != wanted->dtype || got->shape.rank != wanted->shape.rank) return false;
  if (memcmp(got->shape.dims, wanted->shape.dims, got->shape.rank * sizeof(int64_t)) != 0) return false;
  ingot_difference difference;
  if (got->dtype == INGOT_STRING || !succeeds(ingot_compare(got, wanted, 0, 0, &difference))) return true;
  return difference.largest <= tolerance || difference.relative <= tolerance || !isfinite(difference.relative);
}

// Rounding may decide a result, as where terms cancel before a division or a comparison. Then noise changes it too.
static bool is_stable(trial t, int output, const ingot_value *wanted) {
  for (int i = 0; i < 5; i++) {
    t.noise = 1e-4 * pow(-3, i);
    const ingot_value *moved = run(&t, t.oracle);
    if (!moved || !agree(&moved[output], wanted, 0.02)) return false;
  }
  return true;
}

static void run_and_compare(void *state) {
  const trial *t = state;
  const ingot_engine_info *info = ingot_engine_describe(t->engine);
  const ingot_value *got = run(t, t->engine), *wanted = got && t->oracle ? run(t, t->oracle) : NULL;
  for (int i = 0; wanted && i < info->tensor_count - info->input_count; i++) {
    if (!agree(&got[i], &wanted[i], 0.1) && is_stable(*t, i, &wanted[i])) {
      report("output '%s' differs from the reference's on %s",
             ingot_engine_tensor(t->engine, info->input_count + i)->name,
             ingot_device_describe(ingot_engine_device(t->engine))->name);
    }
  }
}

void exercise(ingot_engine *engine, ingot_engine *oracle, uint64_t seed) {
  double work = 0;
  for (int i = 0; ingot_engine_step(engine, i); i++) {
    work += ingot_engine_step(engine, i)->flops + ingot_engine_step(engine, i)->bytes;
  }
  bool is_dynamic = false;
  for (int i = 0; i < ingot_engine_describe(engine)->input_count; i++) {
    is_dynamic |= ingot_shape_count(&ingot_engine_tensor(engine, i)->shape) < 0;
  }
  // The steps of a dynamic model are described at larger shapes than those that run here.
  if (work > (is_dynamic ? 64.0 : 1.0) * MOST_WORK) return;
  for (int turn = 0; turn <= is_dynamic; turn++) {
    trial t = {NULL, engine, oracle, seed + turn};
    if (!succeeds(ing_arena_create(&t.arena))) return;
    succeeds(ing_catch(t.arena, run_and_compare, &t));
    ing_arena_destroy(t.arena);
  }
}
