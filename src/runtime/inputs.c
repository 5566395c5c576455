// Checks the caller's inputs against the model and the profile, and puts them in the frame.
#include <inttypes.h>

#include "engine/types.h"
#include "ir/eval.h"
#include "runtime/context.h"

ing_status ing_check_input_shape(const ingot_context *context, int input, const ingot_shape *shape) {
  const ingot_tensor_info *tensor = &context->engine->signature.tensors[input];
  const ingot_range *range = &context->profile->inputs[input].shapes;
  if (ing_layout_bytes(tensor->layout, (ing_dtype)tensor->dtype, shape) == SIZE_MAX) {
    return ing_error(ING_INVALID_ARGUMENT,
                     "input '%s' cannot have shape %s: it takes at most %d dimensions, none negative or huge",
                     tensor->name, ing_label_shape(shape).chars, INGOT_MAX_RANK);
  }
  if (range->opt.rank < 0) return ING_OK;
  bool fits = shape->rank == range->opt.rank, is_fixed = true;
  for (int k = 0; k < range->opt.rank; k++) {
    fits &= shape->dims[k] >= range->min.dims[k] && (range->max.dims[k] < 0 || shape->dims[k] <= range->max.dims[k]);
    is_fixed &= range->max.dims[k] < 0 || range->max.dims[k] == range->min.dims[k];
  }
  if (fits) return ING_OK;
  if (is_fixed) {
    return ing_error(ING_INVALID_ARGUMENT, "input '%s' has shape %s, but the engine takes %s", tensor->name,
                     ing_label_shape(shape).chars, ing_label_shape(&range->max).chars);
  }
  return ing_with_remedy(
      ing_error(ING_INVALID_ARGUMENT, "input '%s' has shape %s, but the profile takes from %s to %s", tensor->name,
                ing_label_shape(shape).chars, ing_label_shape(&range->min).chars, ing_label_shape(&range->max).chars),
      "build the engine with a wider range of shapes");
}

static ing_status check_agreement(const ingot_context *context, int input) {
  const ingot_tensor_info *tensors = context->engine->signature.tensors;
  const ing_input_limits *limits = &context->profile->inputs[input];
  const ingot_shape *shape = &context->ports[input].shape;
  for (int k = 0; k < limits->shapes.opt.rank; k++) {
    const int other = limits->same_as[k] / INGOT_MAX_RANK, axis = limits->same_as[k] % INGOT_MAX_RANK;
    const int64_t expected = context->ports[other].shape.dims[axis];
    if (shape->dims[k] == expected) continue;
    return ing_with_remedy(
        ing_error(ING_INVALID_ARGUMENT,
                  "dimension '%s' is %" PRId64 " on axis %d of input '%s', but %" PRId64 " on axis %d of input '%s'",
                  tensors[input].dim_names[k], expected, axis, tensors[other].name, shape->dims[k], k,
                  tensors[input].name),
        "dimensions of one name must be equal; if they need not be, export the model with different names");
  }
  return ING_OK;
}

static ing_status check_values(const ingot_context *context, int input, const ing_value *value) {
  const ingot_range *range = &context->profile->inputs[input].values;
  for (int k = 0; k < range->opt.rank; k++) {
    const int64_t number = ing_read_element(value->dtype, value->host, k).i;
    if (number >= range->min.dims[k] && number <= range->max.dims[k]) continue;
    return ing_error(ING_INVALID_ARGUMENT,
                     "element %d of input '%s' is %" PRId64 ", but the profile takes from %" PRId64 " to %" PRId64, k,
                     context->engine->signature.tensors[input].name, number, range->min.dims[k], range->max.dims[k]);
  }
  return ING_OK;
}

static ing_value **frame_input(const ingot_context *context, int input) {
  return &context->frame[context->engine->flow->main->inputs.items[input]];
}

static ing_status finish_input(const ingot_context *context, int input) {
  const ingot_tensor_info *tensor = &context->engine->signature.tensors[input];
  ing_value *value = *frame_input(context, input);
  for (int k = 0; k < tensor->shape.rank; k++) value->varying_axes |= (uint32_t)(tensor->shape.dims[k] < 0) << k;
  value->is_known = tensor->is_shape_tensor;
  return tensor->is_shape_tensor ? check_values(context, input, value) : ING_OK;
}

static ing_status check_set_shapes(ingot_context *context) {
  for (int i = 0; i < context->engine->signature.input_count; i++) {
    const ingot_tensor_info *tensor = &context->engine->signature.tensors[i];
    if (!context->ports[i].has_shape) {
      return ing_with_remedy(
          ing_error(ING_INVALID_ARGUMENT, "input '%s' has the dynamic shape %s, and no shape has been set",
                    tensor->name, ing_label_shape(&tensor->shape).chars),
          "set its shape before the run");
    }
    ING_TRY(ing_check_input_shape(context, i, &context->ports[i].shape));
    ING_TRY(check_agreement(context, i));
  }
  context->shapes_agree = true;
  return ING_OK;
}

static ing_status bind_address(ingot_context *context, int input, bool with_data) {
  const ingot_tensor_info *tensor = &context->engine->signature.tensors[input];
  const ing_port *port = &context->ports[input];
  ING_TRY(ing_value_new(&context->pool, INGOT_TENSOR, (ing_dtype)tensor->dtype, &port->shape, tensor->layout,
                        frame_input(context, input)));
  ing_value *value = *frame_input(context, input);
  if ((with_data || tensor->is_shape_tensor) && value->bytes) {
    if (!port->address)
      return ing_error(ING_INVALID_ARGUMENT, "the address of input '%s' has not been set", tensor->name);
    if (value->bytes > port->capacity) {
      return ing_error(ING_INVALID_ARGUMENT, "input '%s' of shape %s takes %zu bytes, but its buffer has %zu",
                       tensor->name, ing_label_shape(&port->shape).chars, value->bytes, port->capacity);
    }
    value->is_borrowed = true;
    value->host = tensor->is_shape_tensor ? port->address : NULL;
    value->device = tensor->is_shape_tensor ? NULL : port->address;
  }
  return finish_input(context, input);
}

ing_status ing_bind_addresses(ingot_context *context, bool with_data) {
  if (!context->shapes_agree) ING_TRY(check_set_shapes(context));
  for (int i = 0; i < context->engine->signature.input_count; i++) ING_TRY(bind_address(context, i, with_data));
  return ING_OK;
}

static ing_status check_tensor(const ingot_tensor_info *tensor, const ingot_value *value) {
  if (value->kind != INGOT_TENSOR) return ing_error(ING_INVALID_ARGUMENT, "input '%s' must hold tensors", tensor->name);
  if (value->dtype == tensor->dtype) return ING_OK;
  return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "input '%s' is %s, but the engine takes %s", tensor->name,
                                   ingot_dtype_name(value->dtype), ingot_dtype_name(tensor->dtype)),
                         "convert it to %s", ingot_dtype_name(tensor->dtype));
}

// Models often declare one shape for a sequence's items and are given others, so only their type is checked.
static ing_status check_host_value(ingot_context *context, int input, const ingot_value *value) {
  const ingot_tensor_info *tensor = &context->engine->signature.tensors[input];
  if (value->kind == INGOT_NOTHING && tensor->is_optional) return ING_OK;
  if (value->kind != tensor->kind) {
    return ing_error(ING_INVALID_ARGUMENT, "input '%s' must be a %s", tensor->name,
                     tensor->kind == INGOT_TENSOR ? "tensor" : "sequence");
  }
  if (value->kind == INGOT_SEQUENCE) {
    for (size_t i = 0; i < value->item_count; i++) ING_TRY(check_tensor(tensor, &value->items[i]));
    return ING_OK;
  }
  ING_TRY(check_tensor(tensor, value));
  ING_TRY(ingot_context_set_shape(context, input, &value->shape));
  return context->shapes_agree ? ING_OK : check_agreement(context, input);
}

ing_status ing_bind_host_values(ingot_context *context, const ingot_value *inputs) {
  const ing_signature *signature = &context->engine->signature;
  for (int i = 0; i < signature->input_count; i++) {
    const ingot_tensor_info *tensor = &signature->tensors[i];
    ING_TRY(check_host_value(context, i, &inputs[i]));
    ing_status status = ing_value_from_host(context, &inputs[i], tensor->layout, false, frame_input(context, i));
    if (status) return ing_with_context(status, "input '%s'", tensor->name);
    (*frame_input(context, i))->dtype = (ing_dtype)tensor->dtype;
    ING_TRY(finish_input(context, i));
  }
  return ING_OK;
}
