// Binds buffers to a context, and issues the stages of a query.
#include "lane.h"

#include <string.h>

#include "inputs.h"

static void close_lane(void *resource) {
  lane *l = resource;
  for (stage s = 0; s < STAGE_COUNT; s++) {
    if (l->streams[s]) ingot_error_free(ingot_stream_wait(l->device, l->streams[s]));
  }
  ingot_context_destroy(l->context);
  for (int i = 0; i < l->count; i++) {
    if (l->bindings[i].host) ingot_release(l->device, INGOT_PINNED_MEMORY, l->bindings[i].host);
    if (l->bindings[i].device) ingot_release(l->device, INGOT_DEVICE_MEMORY, l->bindings[i].device);
  }
  for (stage s = 0; s < STAGE_COUNT; s++) {
    if (l->streams[s]) ingot_stream_destroy(l->device, l->streams[s]);
  }
}

static ingot_error *reserve_host(lane *l, binding *b) {
  b->bytes = ingot_tensor_bytes(b->info, &b->shape);
  if (b->host && b->bytes <= b->capacity) return NULL;
  if (b->host) ingot_release(l->device, INGOT_PINNED_MEMORY, b->host);
  b->host = NULL;
  b->capacity = b->bytes ? b->bytes : 1;
  return ingot_allocate(l->device, INGOT_PINNED_MEMORY, b->capacity, &b->host);
}

static void bind(lane *l, int index) {
  binding *b = &l->bindings[index];
  check(reserve_host(l, b));
  if (!ingot_device_describe(l->device)->is_host && !b->info->is_shape_tensor) {
    check(ingot_allocate(l->device, INGOT_DEVICE_MEMORY, b->capacity, &b->device));
  }
  check(ingot_context_set_address(l->context, index, b->device ? b->device : b->host, b->capacity));
}

static void bind_all(lane *l, tensors inputs) {
  for (int i = 0; i < l->input_count; i++) {
    binding *b = &l->bindings[i];
    b->shape = inputs.items[i].value.shape;
    check(ingot_context_set_shape(l->context, i, &b->shape));
    bind(l, i);
    memset(b->host, 0, b->bytes);
    ingot_layout_pack(b->info, &b->shape, b->host, inputs.items[i].value.data);
  }
  for (int i = l->input_count; i < l->count; i++) {
    binding *b = &l->bindings[i];
    check(ingot_context_shape(l->context, i, &b->shape));
    b->is_late = ingot_shape_count(&b->shape) < 0;
    l->has_late_outputs |= b->is_late;
    if (!b->is_late) bind(l, i);
  }
}

static bool keep_going(void *user) {
  (void)user;
  return !was_interrupted();
}

lane *open_lane(ingot_engine *engine, int profile, tensors inputs) {
  const ingot_engine_info *about = ingot_engine_describe(engine);
  lane *l = NEW(lane, 1);
  *l = (lane){.device = ingot_engine_device(engine),
              .bindings = NEW(binding, about->tensor_count),
              .count = about->tensor_count,
              .input_count = about->input_count};
  ing_arena_defer(arena, close_lane, l);
  check(ingot_context_create(engine, &l->context));
  check(ingot_context_set_profile(l->context, profile));
  ingot_context_set_poll(l->context, keep_going, NULL);
  for (stage s = 0; s < STAGE_COUNT; s++) check(ingot_stream_create(l->device, &l->streams[s]));

  bool has_buffers = true;
  for (int i = 0; i < l->count; i++) {
    const ingot_tensor_info *info = l->bindings[i].info = ingot_engine_tensor(engine, i);
    has_buffers &=
        info->kind == INGOT_TENSOR && info->dtype != INGOT_STRING && info->dtype != INGOT_NO_TYPE && !info->is_optional;
  }
  if (has_buffers) {
    bind_all(l, inputs);
  } else {
    l->host_inputs = NEW(ingot_value, l->input_count);
    for (int i = 0; i < l->input_count; i++) l->host_inputs[i] = inputs.items[i].value;
  }
  return l;
}

static ingot_error *copy_inputs(lane *l) {
  ingot_error *error = NULL;
  for (const binding *b = l->bindings; b < l->bindings + l->input_count && !error; b++) {
    if (b->device)
      error = ingot_copy(l->device, INGOT_TO_DEVICE, b->device, b->host, b->bytes, l->streams[STAGE_INPUT]);
  }
  return error;
}

static ingot_error *copy_outputs(lane *l) {
  if (l->has_late_outputs) ING_TRY(lane_wait(l, STAGE_COMPUTE));
  for (int i = l->input_count; i < l->count; i++) {
    binding *b = &l->bindings[i];
    if (b->is_late) {
      ING_TRY(ingot_context_shape(l->context, i, &b->shape));
      ING_TRY(reserve_host(l, b));
    }
    const void *source = b->is_late ? ingot_context_address(l->context, i) : b->device;
    if (source && b->bytes)
      ING_TRY(ingot_copy(l->device, INGOT_TO_HOST, b->host, source, b->bytes, l->streams[STAGE_OUTPUT]));
  }
  return NULL;
}

ingot_error *lane_issue(lane *l, stage which) {
  if (l->host_inputs)
    return which == STAGE_COMPUTE ? ingot_context_run(l->context, l->host_inputs, &l->host_outputs) : NULL;
  if (which == STAGE_COMPUTE) return ingot_context_enqueue(l->context, l->streams[STAGE_COMPUTE]);
  return which == STAGE_INPUT ? copy_inputs(l) : copy_outputs(l);
}

ingot_error *lane_wait(lane *l, stage which) {
  void *stream = l->streams[which];
  return which == STAGE_COMPUTE ? ingot_context_wait(l->context, stream) : ingot_stream_wait(l->device, stream);
}

ingot_error *lane_run(lane *l) {
  for (stage s = 0; s < STAGE_COUNT; s++) {
    ING_TRY(lane_issue(l, s));
    ING_TRY(lane_wait(l, s));
  }
  return NULL;
}

tensors lane_outputs(const lane *l) {
  tensors outputs = {0};
  for (int i = l->input_count; i < l->count; i++) {
    const binding *b = &l->bindings[i];
    if (!l->host_inputs) {
      PUSH(outputs, (tensor){b->info->name, unpack_layout(b->info, &b->shape, b->host)});
      continue;
    }
    const ingot_value *value = &l->host_outputs[i - l->input_count];
    if (value->kind == INGOT_TENSOR) PUSH(outputs, copy_tensor(b->info->name, value));
    for (size_t item = 0; value->kind == INGOT_SEQUENCE && item < value->item_count; item++) {
      PUSH(outputs, copy_tensor(FORMAT("%s[%zu]", b->info->name, item), &value->items[item]));
    }
  }
  return outputs;
}

typedef struct single_run {
  ingot_engine *engine;
  int profile;
  tensors inputs;
} single_run;

static tensors run_in_new_lane(void *state) {
  const single_run *run = state;
  tensors fitted = {0};
  for (int i = 0; i < run->inputs.count; i++) {
    const tensor *t = &run->inputs.items[i];
    PUSH(fitted, (tensor){t->name, fit_input_type(ingot_engine_tensor(run->engine, i), &t->value, t->name)});
  }
  lane *l = open_lane(run->engine, run->profile, fitted);
  check(lane_run(l));
  return lane_outputs(l);
}

tensors run_once(ingot_engine *engine, int profile, tensors inputs) {
  return keep_only_results(run_in_new_lane, &(single_run){engine, profile, inputs});
}
