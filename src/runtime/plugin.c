// Runs a plugin's node between two stages.
#include "runtime/context.h"

typedef struct plugin_run {
  ing_value_pool *pool;
  const ingot_plugin_op *op;
  ing_plugin_frame frame;
  bool on_host;  // the engine is on a GPU, but the plugin is not
  ing_value *results[INGOT_PLUGIN_MAX_TENSORS], *workspace;
} plugin_run;

static ing_status take_inputs(ingot_context *context, const ing_operation *op, plugin_run *run) {
  for (int i = 0; i < op->inputs.count; i++) {
    const ing_value *value = ing_op_value(context, op, i);
    if (!value) continue;
    if (value->kind != INGOT_TENSOR || value->dtype == ING_STRING)
      return ing_error(ING_UNSUPPORTED, "input %d must be a tensor of numbers", i);
    run->frame.inputs[i] = (ingot_plugin_tensor){(ingot_dtype)value->dtype, value->shape};
  }
  ING_TRY(ing_plugin_infer(op->plugin, &run->frame));
  for (int i = 0; i < op->inputs.count; i++) {
    ing_value *value = ing_op_value(context, op, i);
    if (!value) continue;
    ING_TRY(run->on_host ? ing_value_to_host(run->pool, value) : ing_value_to_device(run->pool, value));
    run->frame.inputs[i].data = run->on_host ? (void *)value->host : value->device;
  }
  return ING_OK;
}

static ing_status allocate(const plugin_run *run, ingot_dtype dtype, const ingot_shape *shape, ing_value **out_value,
                           void **out_data) {
  if (run->on_host) return ing_value_new_on_host(run->pool, (ing_dtype)dtype, shape, out_value, out_data);
  ING_TRY(ing_value_new(run->pool, INGOT_TENSOR, (ing_dtype)dtype, shape, INGOT_CHW, out_value));
  ING_TRY(ing_value_to_device(run->pool, *out_value));
  *out_data = (*out_value)->device;
  return ING_OK;
}

static ing_status call_plugin(void *state) {
  const plugin_run *run = state;
  const char *complaint =
      (run->on_host || run->pool->device->is_host ? run->op->run_cpu : run->op->run_cuda)(&run->frame.call);
  return complaint ? ing_error(ING_FAULT, "its plugin failed: %s", complaint) : ING_OK;
}

static ing_status prepare_and_call(ingot_context *context, const ing_operation *op, plugin_run *run) {
  ing_device *device = run->pool->device;
  if (device->is_host && !run->op->run_cpu) return ing_error(ING_UNSUPPORTED, "its plugin runs only on a GPU");
  ING_TRY(take_inputs(context, op, run));
  ingot_plugin_call *call = &run->frame.call;
  for (int i = 0; i < op->outputs.count; i++) {
    ingot_plugin_tensor *output = &run->frame.outputs[i];
    ING_TRY(allocate(run, output->dtype, &output->shape, &run->results[i], &output->data));
  }
  const ingot_shape workspace = {1, {(int64_t)call->workspace_bytes}};
  if (call->workspace_bytes) ING_TRY(allocate(run, INGOT_UINT8, &workspace, &run->workspace, &call->workspace));
  if (device->is_host || run->on_host) return call_plugin(run);
  call->stream = run->pool->stream;
  return device->backend->call_within(device, call_plugin, run);
}

ing_status ing_run_plugin_op(ingot_context *context, const ing_operation *op) {
  plugin_run run = {&context->pool, op->plugin->op};
  run.on_host = !run.pool->device->is_host && !run.op->run_cuda;
  ing_status status = ing_at_node(op->node, prepare_and_call(context, op, &run));
  ing_value_release(run.pool, run.workspace);
  for (int i = 0; i < op->outputs.count; i++) ing_op_give(context, op, i, run.results[i]);
  return status;
}
