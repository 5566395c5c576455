// The public API's contexts: their settings, the two ways to run, and questions about shapes.
#include "runtime/context.h"

#include <time.h>

#include "base/memory.h"
#include "engine/types.h"
#include "runtime/runner.h"

static int output_count(const ingot_context *context) {
  return context->engine->signature.count - context->engine->signature.input_count;
}

static ing_port *output_port(const ingot_context *context, int output) {
  return &context->ports[context->engine->signature.input_count + output];
}

static void forget_shapes(ingot_context *context) {
  context->shapes_agree = context->has_run = false;
  context->settled = NULL;
}

// Shapes that the profile fixes need not be set.
static void choose_profile(ingot_context *context, int profile) {
  context->profile = &context->engine->profiles[profile];
  forget_shapes(context);
  for (int i = 0; i < context->engine->signature.input_count; i++) {
    const ingot_range *range = &context->profile->inputs[i].shapes;
    if (range->min.rank < 0 || !ing_sizes_equal(&range->min, &range->max)) continue;
    context->ports[i].shape = range->min;
    context->ports[i].has_shape = true;
  }
}

static ing_status fill_context(ingot_context *context) {
  const ingot_engine *engine = context->engine;
  context->ports = ing_calloc(engine->signature.count, sizeof *context->ports);
  context->frame = ing_calloc(engine->flow->slots.count, sizeof *context->frame);
  context->outputs = ing_calloc(output_count(context), sizeof *context->outputs);
  context->host_outputs = ing_calloc(output_count(context), sizeof *context->host_outputs);
  context->first_runners = ing_calloc(engine->info.profile_count, sizeof *context->first_runners);
  context->runners = ing_calloc(engine->flow->position_count, sizeof *context->runners);
  if (!context->ports || !context->frame || !context->outputs || !context->host_outputs || !context->first_runners ||
      !context->runners) {
    return ing_out_of_memory();
  }
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  context->seed = ((uint64_t)now.tv_sec << 32) ^ (uint64_t)now.tv_nsec ^ (uintptr_t)context;
  choose_profile(context, 0);
  ing_device *device = context->pool.device;
  return device->can_run ? device->backend->open_queue(device, &context->queue) : ING_OK;
}

ingot_error *ingot_context_create(ingot_engine *engine, ingot_context **out_context) {
  *out_context = NULL;
  ingot_context *context = ing_calloc(1, sizeof *context);
  if (!context) return ing_out_of_memory();
  ing_retain(&engine->references);
  context->engine = engine;
  context->pool.device = engine->device->base;
  ing_status status = fill_context(context);
  if (status) {
    ingot_context_destroy(context);
  } else {
    *out_context = context;
  }
  return status;
}

static void free_blocks(ing_device *device, ing_scratch *blocks, int count) {
  for (int i = 0; i < count; i++) {
    if (blocks[i].memory) device->backend->release(device, blocks[i].memory, false);
  }
  ing_free(blocks);
}

static void destroy_runners(ingot_context *context, ing_runner **runners, int count) {
  for (int i = 0; runners && i < count; i++) ing_runner_destroy(context, runners[i]);
  ing_free(runners);
}

void ingot_context_destroy(ingot_context *context) {
  if (!context) return;
  ingot_engine *engine = context->engine;
  ing_device *device = context->pool.device;
  for (int i = 0; context->ports && i < engine->signature.count; i++)
    ing_value_release(&context->pool, context->ports[i].result);
  for (int i = 0; i < ING_TURN_PAGES; i++) ing_value_release(&context->pool, context->turn_pages[i]);
  ing_value_pool_empty(&context->pool);
  free_blocks(device, context->scratch, context->scratch_count);
  free_blocks(device, context->retired, context->retired_count);
  destroy_runners(context, context->first_runners, engine->info.profile_count);
  destroy_runners(context, context->runners, engine->flow->position_count);
  ing_clear_timings(&context->timings);
  ingot_release(engine->device, INGOT_PINNED_MEMORY, context->sizes);
  ingot_stream_destroy(engine->device, context->own_stream);
  if (context->queue) device->backend->close_queue(context->queue);
  ing_arena_destroy(context->texts.arena);
  ing_free(context->ports);
  ing_free(context->frame);
  ing_free(context->outputs);
  ing_free(context->host_outputs);
  ing_free(context);
  ingot_engine_destroy(engine);
}

ingot_error *ingot_context_set_profile(ingot_context *context, int profile) {
  ING_TRY(ing_check_profile(context->engine, profile));
  context->has_run = false;
  if (context->profile != &context->engine->profiles[profile]) choose_profile(context, profile);
  return ING_OK;
}

ingot_error *ingot_context_set_shape(ingot_context *context, int index, const ingot_shape *shape) {
  ING_TRY(ing_check_index(context->engine, index, true));
  ing_port *port = &context->ports[index];
  if (context->shapes_agree && ing_sizes_equal(&port->shape, shape)) return ING_OK;
  ING_TRY(ing_check_input_shape(context, index, shape));
  if (!ing_sizes_equal(&port->shape, shape)) forget_shapes(context);
  port->shape = *shape;
  port->has_shape = true;
  return ING_OK;
}

ingot_error *ingot_context_set_address(ingot_context *context, int index, void *address, size_t capacity) {
  ING_TRY(ing_check_index(context->engine, index, false));
  context->ports[index].address = address;
  context->ports[index].capacity = capacity;
  return ING_OK;
}

bool ingot_context_was_captured(const ingot_context *context) { return context->pool.was_captured; }

void *ingot_context_address(const ingot_context *context, int index) {
  if (index < 0 || index >= context->engine->signature.count) return NULL;
  return context->ports[index].address ? context->ports[index].address : context->ports[index].target;
}

void ingot_context_set_allocator(ingot_context *context, ingot_output_allocator *allocate, void *user) {
  context->allocate = allocate;
  context->allocator_user = user;
}

ingot_error *ingot_context_set_scratch(ingot_context *context, void *memory, size_t bytes) {
  if ((uintptr_t)memory % 256) return ing_error(ING_INVALID_ARGUMENT, "scratch memory must be aligned to 256 bytes");
  context->given_scratch = (ing_scratch){memory, bytes};
  return ING_OK;
}

void ingot_context_set_poll(ingot_context *context, bool (*keep_going)(void *user), void *user) {
  context->keep_going = keep_going;
  context->poll_user = user;
}

static ing_status check_output(const ingot_tensor_info *tensor, const ing_value *value) {
  if (value->kind == INGOT_TENSOR && value->dtype != ING_STRING &&
      (!tensor->dtype || (int)tensor->dtype == (int)value->dtype)) {
    return ING_OK;
  }
  return ing_with_remedy(
      ing_error(ING_INVALID_MODEL, "output '%s' is not a tensor of numbers of the type that the model declares",
                tensor->name),
      "declare its type, or run the model on host values, with ingot_context_run");
}

ing_status ing_place_output(ingot_context *context, int output, const ing_value *value, void **out_address) {
  const int index = context->engine->signature.input_count + output;
  const ingot_tensor_info *tensor = &context->engine->signature.tensors[index];
  ing_port *port = &context->ports[index];
  if (context->places_outputs && !port->is_placed) {
    ING_TRY(check_output(tensor, value));
    if (port->address && value->bytes > port->capacity) {
      return ing_error(ING_INVALID_ARGUMENT, "output '%s' of shape %s takes %zu bytes, but its buffer has %zu",
                       tensor->name, ing_label_shape(&value->shape).chars, value->bytes, port->capacity);
    }
    port->target = port->address;
    if (!port->address && context->allocate) {
      port->target = context->allocate(context->allocator_user, index, &value->shape, value->bytes);
      if (!port->target && value->bytes) {
        return ing_error(ING_OUT_OF_MEMORY, "the allocator gave no memory for the %zu bytes of output '%s'",
                         value->bytes, tensor->name);
      }
    }
    port->is_placed = true;
  }
  *out_address = port->target;
  return ING_OK;
}

static ing_status begin_run(ingot_context *context, void *stream, bool places_outputs) {
  ING_TRY(ing_device_require_present(context->engine->device));
  ing_value_pool *pool = &context->pool;
  pool->stream = stream;
  if (!pool->device->is_host) ING_TRY(pool->device->backend->is_capturing(pool->device, stream, &pool->is_capturing));
  pool->was_captured |= pool->is_capturing;
  context->places_outputs = places_outputs;
  context->has_run = false;
  for (int i = 0; i < output_count(context); i++) {
    output_port(context, i)->target = NULL;
    output_port(context, i)->is_placed = false;
  }
  ing_status status = ing_check_fault(context);
  return status ? ing_with_context(status, "in an earlier run") : ING_OK;
}

// The last run's results are kept until here, since they may have been this run's inputs.
static ing_status end_run(ingot_context *context, ing_status status) {
  if (status) ing_clear_frame(context);
  for (int i = 0; i < output_count(context); i++) {
    ing_port *port = output_port(context, i);
    ing_value_replace(&context->pool, &port->result, context->outputs[i]);
    context->outputs[i] = NULL;
    if (port->result) port->shape = port->result->shape;
  }
  context->has_run = !status;
  return status;
}

static ing_status deliver_output(ingot_context *context, int output) {
  ing_value *value = context->outputs[output];
  void *address = NULL;
  ING_TRY(ing_place_output(context, output, value, &address));
  if (address) return ing_value_copy_to(&context->pool, value, address);
  ING_TRY(ing_value_own(&context->pool, value));
  ING_TRY(ing_value_to_device(&context->pool, value));
  output_port(context, output)->target = value->device;
  return ING_OK;
}

static ing_status enqueue(ingot_context *context) {
  if (context->engine->host_only_tensor) {
    return ing_with_remedy(
        ing_error(ING_INVALID_ARGUMENT, "'%s' is not a plain tensor of numbers, so it has no address",
                  context->engine->host_only_tensor->name),
        "run the model on host values, with ingot_context_run");
  }
  ING_TRY(ing_bind_addresses(context, true));
  ING_TRY(ing_run_model(context));
  for (int i = 0; i < output_count(context); i++) ING_TRY(deliver_output(context, i));
  return ING_OK;
}

ingot_error *ingot_context_enqueue(ingot_context *context, void *stream) {
  ING_TRY(begin_run(context, stream, true));
  ing_status status = end_run(context, enqueue(context));
  if (context->texts.arena) {
    ing_arena_destroy(context->texts.arena);
    context->texts = (ing_texts){0};
  }
  return status;
}

ingot_error *ingot_context_wait(ingot_context *context, void *stream) {
  ING_TRY(ingot_stream_wait(context->engine->device, stream));
  return ing_check_fault(context);
}

ingot_error *ingot_context_profile(ingot_context *context, void *stream, const ingot_step **out_steps, int *out_count) {
  ing_clear_timings(&context->timings);
  context->timings.is_on = true;
  ing_status status = ingot_context_enqueue(context, stream);
  context->timings.is_on = false;
  *out_steps = context->timings.steps;
  *out_count = context->timings.step_count;
  return status ? status : ingot_context_wait(context, stream);
}

static ing_status run_on_host_values(ingot_context *context, const ingot_value *inputs) {
  ING_TRY(ing_bind_host_values(context, inputs));
  ING_TRY(ing_run_model(context));
  for (int i = 0; i < output_count(context); i++) {
    ing_value *value = context->outputs[i];
    ING_TRY(ing_value_own(&context->pool, value));
    for (int j = 0; j < value->item_count; j++) ING_TRY(ing_value_own(&context->pool, ing_value_items(value)[j]));
    ING_TRY(ing_value_view(context, value, &context->host_outputs[i]));
  }
  return ingot_context_wait(context, context->pool.stream);
}

ingot_error *ingot_context_run(ingot_context *context, const ingot_value *inputs, const ingot_value **out_outputs) {
  *out_outputs = NULL;
  if (!context->own_stream) ING_TRY(ingot_stream_create(context->engine->device, &context->own_stream));
  ING_TRY(begin_run(context, context->own_stream, false));
  ing_arena *old_texts = context->texts.arena;
  context->texts = (ing_texts){0};
  ing_status status = end_run(context, run_on_host_values(context, inputs));
  ing_arena_destroy(old_texts);
  if (!status) *out_outputs = context->host_outputs;
  return status;
}
