// Says what shape an output will have, from the build's forecast and the input shapes that are set.
#include "runtime/runner.h"

static bool inputs_are_set(const ingot_context *context) {
  for (int i = 0; i < context->engine->signature.input_count; i++) {
    const ing_port *port = &context->ports[i];
    if (!port->has_shape || (context->engine->signature.tensors[i].is_shape_tensor && !port->address)) return false;
  }
  return true;
}

static ing_status settle_first_stage(ingot_context *context, ing_runner **out_runner) {
  ing_status status = ing_bind_addresses(context, false);
  if (!status) status = ing_match_first_stage(context, out_runner);
  // Inputs that break its assumptions get another stage. If it is the whole model, that takes no values either.
  const ing_block *main = context->engine->flow->main;
  if (!status && !*out_runner && context->profile->first_stage->end == main->ops.count) {
    status = ing_find_runner(context, main, 0, out_runner);
  }
  const ing_slots *inputs = &main->inputs;
  for (int i = 0; i < inputs->count; i++) ing_value_replace(&context->pool, &context->frame[inputs->items[i]], NULL);
  return status || !*out_runner ? status : ing_runner_settle(*out_runner, (*out_runner)->first_read);
}

// A caller asks for each output in turn, which must not cost a look at every input each time.
static void remember_runner(ingot_context *context, ing_runner *runner) {
  bool is_lasting = runner->stage == context->profile->first_stage;
  for (int i = 0; i < context->engine->signature.input_count; i++) {
    const ingot_tensor_info *tensor = &context->engine->signature.tensors[i];
    is_lasting &= tensor->kind == INGOT_TENSOR && !tensor->is_shape_tensor && !tensor->is_optional;
  }
  context->settled = is_lasting ? runner : NULL;
}

static bool is_known(const ing_runner *runner, ing_dim dim) {
  return runner && dim && ing_dim_last_symbol(dim) < runner->first_read;
}

// For a stage that was compiled after the build, and so has no forecast.
static void read_export(const ing_runner *runner, int slot, ingot_shape *shape) {
  for (int i = 0; i < runner->stage->exports.count; i++) {
    const ing_export *export = &runner->stage->exports.items[i];
    if (export->slot != slot) continue;
    for (int k = 0; k < export->shape.rank; k++) {
      if (is_known(runner, export->shape.dims[k]))
        shape->dims[k] = ing_dim_eval(export->shape.dims[k], runner->symbols);
    }
  }
}

// Gives -1 for what is not known. With `as_bound`, a dimension that depends on data is the most that it can be.
static ing_status find_output_shape(ingot_context *context, int output, bool as_bound, ingot_shape *shape) {
  const int index = context->engine->signature.input_count + output;
  const ing_forecast *forecast = context->profile->outputs[output];
  const bool is_forecast = forecast && forecast->kind == INGOT_TENSOR && !forecast->is_guess;
  if (context->has_run && !as_bound) {
    *shape = context->ports[index].shape;
  } else {
    // The sizes that a model declares for its outputs are often wrong, and a caller would size a buffer by them.
    shape->rank = is_forecast ? forecast->rank : context->engine->signature.tensors[index].shape.rank;
    for (int k = 0; k < shape->rank; k++) shape->dims[k] = -1;
  }
  if (!is_forecast) return ING_OK;

  ing_runner *runner = context->settled;
  if (!runner && inputs_are_set(context)) {
    ING_TRY(settle_first_stage(context, &runner));
    if (!runner) return ING_OK;
    remember_runner(context, runner);
    if (runner->stage != context->profile->first_stage) {
      read_export(runner, context->engine->flow->main->outputs.items[output], shape);
      return ING_OK;
    }
  }
  for (int k = 0; k < forecast->rank; k++) {
    const ing_quantity *extent = forecast->dims[k];
    if (is_known(runner, extent->dim)) {
      shape->dims[k] = ing_dim_eval(extent->dim, runner->symbols);
    } else if (extent->min == extent->max || (as_bound && extent->max != ING_UNBOUNDED)) {
      shape->dims[k] = extent->max;
    }
  }
  return ING_OK;
}

static ing_status find_shape(ingot_context *context, int index, bool as_bound, ingot_shape *out_shape) {
  const ing_signature *signature = &context->engine->signature;
  ING_TRY(ing_check_index(context->engine, index, false));
  if (index >= signature->input_count)
    return find_output_shape(context, index - signature->input_count, as_bound, out_shape);
  *out_shape = context->ports[index].has_shape ? context->ports[index].shape : signature->tensors[index].shape;
  return ING_OK;
}

ingot_error *ingot_context_shape(ingot_context *context, int index, ingot_shape *out_shape) {
  return find_shape(context, index, false, out_shape);
}

ingot_error *ingot_context_max_bytes(ingot_context *context, int index, size_t *out_bytes) {
  ingot_shape shape;
  ING_TRY(find_shape(context, index, true, &shape));
  *out_bytes = ingot_tensor_bytes(&context->engine->signature.tensors[index], &shape);
  return ING_OK;
}
