// An execution context as TensorRT shows it. It remembers all that it was told, so that it can say what is missing
// before a run, and carry on with a new engine after a refit.
#include "base/memory.h"
#include "engine/types.h"
#include "trt/trt.h"

typedef struct tensor_state {
  ingot_shape shape;
  bool has_shape;
  void *address;
  ingot_trt_output_allocator allocator;
  bool was_allocated;  // in this run
  bool has_values;
  int64_t values[INGOT_MAX_RANK];  // of a shape tensor, in its own type
  size_t capacity;                 // of the memory at `address`, as far as it is known
} tensor_state;

struct ingot_trt_context {
  ingot_trt_engine *engine;
  ingot_context *inner;
  ingot_context **retired;  // earlier ones, whose memory a CUDA graph of the caller's may still use
  int retired_count;
  int refit_count, profile;
  bool needs_measuring;  // the allocations behind the addresses may have changed
  void *scratch;
  size_t scratch_bytes;
  void *stream;  // of the run in progress
  tensor_state tensors[];
};

static int tensor_count(const ingot_trt_context *context) { return context->engine->info.tensor_count; }

static void *allocate_output(void *user, int index, const ingot_shape *shape, size_t bytes) {
  ingot_trt_context *context = user;
  tensor_state *state = &context->tensors[index];
  const ingot_trt_output_allocator *allocator = &state->allocator;
  const char *name = context->engine->bindings[index].name;
  if (!allocator->reallocate) return NULL;
  state->was_allocated = true;
  // An empty output still gets memory, since NULL would mean failure.
  void *memory = allocator->reallocate(allocator->user, name, state->address, bytes ? bytes : 1, INGOT_TRT_ALIGNMENT,
                                       context->stream);
  if (memory) allocator->notify_shape(allocator->user, name, shape);
  return memory;
}

static ing_status send_address(ingot_trt_context *context, int index) {
  tensor_state *state = &context->tensors[index];
  if (state->has_values) return ingot_context_set_address(context->inner, index, state->values, sizeof(state->values));
  void *address = state->allocator.reallocate ? NULL : state->address;
  return ingot_context_set_address(context->inner, index, address, address ? state->capacity : 0);
}

static ing_status drop_inner(ingot_trt_context *context) {
  if (context->inner && ingot_context_was_captured(context->inner)) {
    ingot_context **retired = ing_realloc(context->retired, context->retired_count + 1, sizeof *retired);
    if (!retired) return ing_out_of_memory();
    context->retired = retired;
    retired[context->retired_count++] = context->inner;
  } else {
    ingot_context_destroy(context->inner);
  }
  context->inner = NULL;
  return ING_OK;
}

// Makes the inner context for the engine's present weights, unless there is one.
static ing_status refresh(ingot_trt_context *context) {
  ingot_trt_engine *engine = context->engine;
  if (context->inner && context->refit_count == engine->refit_count) return ING_OK;
  ING_TRY(drop_inner(context));
  pthread_mutex_lock(&engine->lock);
  context->refit_count = engine->refit_count;
  ing_status status = ingot_context_create(engine->current, &context->inner);
  pthread_mutex_unlock(&engine->lock);
  ING_TRY(status);
  ingot_context_set_allocator(context->inner, allocate_output, context);
  ING_TRY(ingot_context_set_profile(context->inner, context->profile));
  if (context->scratch) ING_TRY(ingot_context_set_scratch(context->inner, context->scratch, context->scratch_bytes));
  for (int i = 0; i < tensor_count(context); i++) {
    if (context->tensors[i].has_shape) ING_TRY(ingot_context_set_shape(context->inner, i, &context->tensors[i].shape));
    ING_TRY(send_address(context, i));
  }
  return ING_OK;
}

ingot_error *ingot_trt_context_create(ingot_trt_engine *engine, ingot_trt_context **out_context) {
  ingot_trt_context *context = ing_calloc(1, sizeof(*context) + (engine->info.tensor_count * sizeof(tensor_state)));
  if (!context) return ing_out_of_memory();
  ing_retain(&engine->references);
  context->engine = engine;
  ing_status status = refresh(context);
  if (status) ingot_trt_context_destroy(context);
  *out_context = status ? NULL : context;
  return status;
}

void ingot_trt_context_destroy(ingot_trt_context *context) {
  if (!context) return;
  ingot_context_destroy(context->inner);
  for (int i = 0; i < context->retired_count; i++) ingot_context_destroy(context->retired[i]);
  ing_free(context->retired);
  ingot_trt_engine_destroy(context->engine);
  ing_free(context);
}

ingot_error *ingot_trt_after_fork(ingot_trt_context *context) {
  if (!ingot_device_describe(context->engine->device)->is_host) {
    return ing_with_remedy(ing_error(ING_DEVICE_ERROR, "CUDA does not survive a fork, so this context cannot run"),
                           "start the process afresh, as multiprocessing's 'spawn' does");
  }
  context->inner = NULL;
  return ING_OK;
}

// Turns a binding into a tensor's index.
static ing_status locate(ingot_trt_context *context, int *binding) {
  ING_TRY(ing_trt_check_binding(context->engine, *binding));
  *binding %= tensor_count(context);
  return refresh(context);
}

ingot_error *ingot_trt_set_profile(ingot_trt_context *context, int profile) {
  ING_TRY(refresh(context));
  if (profile == context->profile) return ING_OK;
  ING_TRY(ingot_context_set_profile(context->inner, profile));
  context->profile = profile;
  for (int i = 0; i < tensor_count(context); i++) context->tensors[i].has_shape = false;
  return ING_OK;
}

ingot_error *ingot_trt_set_shape(ingot_trt_context *context, int binding, const ingot_shape *shape) {
  ING_TRY(locate(context, &binding));
  ING_TRY(ingot_context_set_shape(context->inner, binding, shape));
  context->tensors[binding].shape = *shape;
  context->tensors[binding].has_shape = true;
  context->needs_measuring = true;
  return ING_OK;
}

ingot_error *ingot_trt_set_values(ingot_trt_context *context, int binding, const ingot_shape *values) {
  ING_TRY(locate(context, &binding));
  const ingot_tensor_info *tensor = &context->engine->bindings[binding];
  if (!tensor->is_shape_tensor || ingot_shape_count(&tensor->shape) != values->rank) {
    return ing_error(ING_INVALID_ARGUMENT, "'%s' is not a shape tensor of %d values", tensor->name, values->rank);
  }
  ING_TRY(ingot_convert(tensor->dtype, context->tensors[binding].values, INGOT_INT64, values->dims, values->rank));
  context->tensors[binding].has_values = true;
  return send_address(context, binding);
}

static ing_status measure(ingot_trt_context *context, int index, const void *address) {
  const ingot_tensor_info *tensor = &context->engine->bindings[index];
  ingot_device *device = tensor->is_shape_tensor ? NULL : context->engine->device;
  return ing_with_context(ingot_check_address(device, address, &context->tensors[index].capacity), "'%s'",
                          tensor->name);
}

// A program that grows a buffer may get the old address back, and then sees no reason to set it again.
static ing_status measure_again(ingot_trt_context *context) {
  for (int i = 0; i < tensor_count(context); i++) {
    const tensor_state *state = &context->tensors[i];
    if (!state->address || state->capacity == SIZE_MAX || state->allocator.reallocate) continue;
    ING_TRY(measure(context, i, state->address));
    ING_TRY(send_address(context, i));
  }
  context->needs_measuring = false;
  return ING_OK;
}

ingot_error *ingot_trt_set_address(ingot_trt_context *context, int binding, void *address) {
  ING_TRY(locate(context, &binding));
  tensor_state *state = &context->tensors[binding];
  if (address && address != state->address) ING_TRY(measure(context, binding, address));
  context->needs_measuring |= address == state->address;
  state->address = address;
  state->has_values = false;
  return send_address(context, binding);
}

ingot_error *ingot_trt_set_allocator(ingot_trt_context *context, int binding,
                                     const ingot_trt_output_allocator *allocator) {
  ING_TRY(locate(context, &binding));
  const ingot_tensor_info *tensor = &context->engine->bindings[binding];
  if (tensor->is_input)
    return ing_error(ING_INVALID_ARGUMENT, "'%s' is an input, so it has no allocator", tensor->name);
  context->tensors[binding].allocator = allocator ? *allocator : (ingot_trt_output_allocator){0};
  return send_address(context, binding);
}

ingot_error *ingot_trt_set_scratch(ingot_trt_context *context, void *memory, size_t bytes) {
  ING_TRY(refresh(context));
  ING_TRY(ingot_context_set_scratch(context->inner, memory, bytes));
  context->scratch = memory;
  context->scratch_bytes = bytes;
  return ING_OK;
}

static bool has_shape(const ingot_trt_context *context, int index) {
  return context->tensors[index].has_shape || ingot_shape_count(&context->engine->bindings[index].shape) >= 0;
}

bool ingot_trt_is_specified(const ingot_trt_context *context, int binding) {
  const ingot_tensor_info *tensor = ingot_trt_tensor(context->engine, binding);
  if (!tensor || !tensor->is_input) return tensor != NULL;
  const int index = binding % tensor_count(context);
  const tensor_state *state = &context->tensors[index];
  return has_shape(context, index) && (!tensor->is_shape_tensor || state->has_values || state->address);
}

static ing_status require_shapes(const ingot_trt_context *context) {
  for (int i = 0; i < context->engine->info.input_count; i++) {
    if (has_shape(context, i)) continue;
    const ingot_tensor_info *tensor = &context->engine->bindings[i];
    ing_status status = ing_error(ING_INVALID_ARGUMENT, "input '%s' has the dynamic shape %s, and none has been set",
                                  tensor->name, ing_label_shape(&tensor->shape).chars);
    return ing_with_remedy(status, "call set_input_shape (in C++, setInputShape) first");
  }
  return ING_OK;
}

void *ingot_trt_address(const ingot_trt_context *context, int binding) {
  return ingot_trt_tensor(context->engine, binding) ? context->tensors[binding % tensor_count(context)].address : NULL;
}

ingot_error *ingot_trt_shape(ingot_trt_context *context, int binding, ingot_shape *out_shape) {
  ING_TRY(locate(context, &binding));
  const tensor_state *state = &context->tensors[binding];
  *out_shape = state->has_shape ? state->shape : context->engine->bindings[binding].shape;
  if (binding < context->engine->info.input_count) return ING_OK;
  for (int i = 0; i < context->engine->info.input_count; i++) {
    if (!ingot_trt_is_specified(context, i)) return ING_OK;
  }
  return ingot_context_shape(context->inner, binding, out_shape);
}

// In groups of channels where the layout has them, as TensorRT counts.
ingot_error *ingot_trt_strides(ingot_trt_context *context, int binding, ingot_shape *out_strides) {
  ingot_shape shape;
  ING_TRY(ingot_trt_shape(context, binding, &shape));
  const ingot_tensor_info *tensor = &context->engine->bindings[binding];
  ING_TRY(ingot_tensor_strides(tensor, &shape, out_strides));
  int axis = 0;
  int components = 0;
  ingot_trt_vectorization(tensor, &axis, &components);
  for (int i = 0; i < shape.rank; i++) out_strides->dims[i] = (out_strides->dims[i] + components - 1) / components;
  return ING_OK;
}

ingot_error *ingot_trt_max_bytes(ingot_trt_context *context, int binding, int64_t *out_bytes) {
  ING_TRY(locate(context, &binding));
  ING_TRY(require_shapes(context));
  size_t bytes = 0;
  ING_TRY(ingot_context_max_bytes(context->inner, binding, &bytes));
  if (bytes == SIZE_MAX) {
    const char *name = context->engine->bindings[binding].name;
    return ing_with_remedy(ing_error(ING_UNSUPPORTED, "the size of '%s' has no bound", name),
                           "give it an output allocator");
  }
  *out_bytes = (int64_t)bytes;
  return ING_OK;
}

static ing_status take_bindings(ingot_trt_context *context, const ingot_trt_run *run) {
  const int count = tensor_count(context);
  if (run->binding_count != count && run->binding_count != context->engine->binding_count) {
    return ing_error(ING_INVALID_ARGUMENT, "the engine has %d inputs and outputs, but %d addresses were given", count,
                     run->binding_count);
  }
  void *const *bindings = run->bindings + (run->binding_count == count ? 0 : context->profile * count);
  for (int i = 0; i < count; i++) {
    if (!context->tensors[i].has_values) ING_TRY(ingot_trt_set_address(context, i, bindings[i]));
  }
  return ING_OK;
}

static ing_status require_addresses(ingot_trt_context *context) {
  for (int i = 0; i < tensor_count(context); i++) {
    const tensor_state *state = &context->tensors[i];
    if (state->address || state->has_values || state->allocator.reallocate) continue;
    ingot_shape shape;
    ING_TRY(ingot_trt_shape(context, i, &shape));
    if (ingot_shape_count(&shape) == 0) continue;
    const ingot_tensor_info *tensor = &context->engine->bindings[i];
    ing_status status =
        ing_error(ING_INVALID_ARGUMENT, "%s '%s' has no address", tensor->is_input ? "input" : "output", tensor->name);
    return ing_with_remedy(status, "call set_tensor_address (in C++, setTensorAddress) for each input and output");
  }
  return ING_OK;
}

static ing_status launch(ingot_trt_context *context, const ingot_trt_run *run) {
  if (!run->report_time) return ingot_context_enqueue(context->inner, run->stream);
  const ingot_step *steps = NULL;
  int count = 0;
  ING_TRY(ingot_context_profile(context->inner, run->stream, &steps, &count));
  for (int i = 0; i < count; i++) run->report_time(run->user, steps[i].name, steps[i].ms);
  return ING_OK;
}

// An allocator is told of every output, even one that needed no memory.
static ing_status notify_empty_outputs(ingot_trt_context *context) {
  for (int i = context->engine->info.input_count; i < tensor_count(context); i++) {
    if (!context->tensors[i].allocator.reallocate || context->tensors[i].was_allocated) continue;
    ingot_shape shape;
    ING_TRY(ingot_context_shape(context->inner, i, &shape));
    allocate_output(context, i, &shape, 0);
  }
  return ING_OK;
}

ingot_error *ingot_trt_execute(ingot_trt_context *context, const ingot_trt_run *run) {
  ING_TRY(refresh(context));
  if (run->bindings) ING_TRY(take_bindings(context, run));
  ING_TRY(require_shapes(context));
  ING_TRY(require_addresses(context));
  if (context->needs_measuring) ING_TRY(measure_again(context));
  for (int i = 0; i < tensor_count(context); i++) context->tensors[i].was_allocated = false;
  context->stream = run->stream;
  ingot_context_set_poll(context->inner, run->keep_going, run->user);
  ING_TRY(launch(context, run));
  ING_TRY(notify_empty_outputs(context));
  ingot_device *device = context->engine->device;
  if (run->input_consumed) ING_TRY(ingot_event_record(device, run->input_consumed, run->stream));
  return run->waits || ingot_device_describe(device)->is_host ? ingot_context_wait(context->inner, run->stream)
                                                              : ING_OK;
}
