// Sequence operators during a run. They move references; only joining the items copies any data.
#include <inttypes.h>

#include "engine/types.h"
#include "runtime/context.h"

static ing_status find_joined_shape(const ing_operation *op, const ing_value *sequence, int axis, bool new_axis,
                                    ingot_shape *out_shape) {
  ing_value *const *items = ing_value_items(sequence);
  const ingot_shape *first = &items[0]->shape;
  int64_t extent = 0;
  for (int i = 0; i < sequence->item_count; i++) {
    ingot_shape shape = items[i]->shape;
    extent += new_axis ? 1 : shape.dims[axis];
    if (!new_axis) shape.dims[axis] = first->dims[axis];
    if (!ing_sizes_equal(&shape, first) || items[i]->dtype != items[0]->dtype) {
      return ing_operation_error(op, ING_INVALID_ARGUMENT, "cannot join %s%s and %s%s", ing_dtype_name(items[0]->dtype),
                                 ing_label_shape(first).chars, ing_dtype_name(items[i]->dtype),
                                 ing_label_shape(&items[i]->shape).chars);
    }
  }
  out_shape->rank = first->rank + new_axis;
  for (int k = 0; k < first->rank; k++) out_shape->dims[k + (new_axis && k >= axis)] = first->dims[k];
  out_shape->dims[axis] = extent;
  return ING_OK;
}

static ing_status spread_rows(const ing_value_pool *pool, char *to, size_t pitch, const char *from, size_t width,
                              size_t rows) {
  const ing_backend *backend = pool->device->backend;
  if (rows > 1 && backend->spread_rows) {
    ing_status declined = backend->spread_rows(pool->device, to, pitch, from, width, rows, pool->stream);
    if (!declined) return ING_OK;
    ing_status_free(declined);
  }
  for (size_t row = 0; row < rows; row++) {
    ING_TRY(backend->copy(pool->device, ING_COPY_ON_DEVICE, to + row * pitch, from + row * width, width, pool->stream));
  }
  return ING_OK;
}

static ing_status copy_items(ing_value_pool *pool, const ing_value *sequence, int axis, ing_value *joined) {
  ING_TRY(ing_value_to_device(pool, joined));
  if (joined->bytes == 0) return ING_OK;
  size_t rows = 1;
  for (int k = 0; k < axis; k++) rows *= (size_t)joined->shape.dims[k];
  char *column = joined->device;
  for (int i = 0; i < sequence->item_count; i++) {
    ing_value *item = ing_value_items(sequence)[i];
    const size_t width = item->bytes / rows;
    ING_TRY(ing_value_to_device(pool, item));
    if (width) ING_TRY(spread_rows(pool, column, joined->bytes / rows, item->device, width, rows));
    column += width;
  }
  return ING_OK;
}

ing_status ing_concat_items(ingot_context *context, const ing_operation *op, const ing_value *sequence, int64_t axis,
                            bool new_axis, ing_value **out_value) {
  if (sequence->item_count == 0) return ing_operation_error(op, ING_INVALID_ARGUMENT, "the sequence is empty");
  const ing_value *first = ing_value_items(sequence)[0];
  const int rank = first->shape.rank + new_axis;
  if (rank > INGOT_MAX_RANK)
    return ing_operation_error(op, ING_LIMIT, "the result has rank %d; the limit is %d", rank, INGOT_MAX_RANK);
  if (axis < -rank || axis >= rank) {
    return ing_operation_error(op, ING_INVALID_MODEL, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  }
  const int along = (int)(axis < 0 ? axis + rank : axis);
  ingot_shape shape = {0};
  ING_TRY(find_joined_shape(op, sequence, along, new_axis, &shape));
  ing_value *joined = NULL;
  ING_TRY(ing_value_new(&context->pool, INGOT_TENSOR, first->dtype, &shape, INGOT_CHW, &joined));
  ing_status status = copy_items(&context->pool, sequence, along, joined);
  if (status) ing_value_release(&context->pool, joined);
  *out_value = status ? NULL : joined;
  return status;
}

static ing_status find_position(ingot_context *context, const ing_operation *op, int count, int *out_position) {
  const bool inserts = op->kind == ING_OP_SEQUENCE_INSERT;
  const int last = count - !inserts;
  ing_value *given = ing_op_value(context, op, inserts ? 2 : 1);
  int64_t position = last;
  if (given) ING_TRY(ing_value_number(context, op, "position", given, &position));
  if (position < -count || position > last) {
    return ing_operation_error(op, ING_INVALID_ARGUMENT, "position %" PRId64 " is out of range for a sequence of %d",
                               position, count);
  }
  *out_position = (int)(position < 0 ? position + count : position);
  return ING_OK;
}

static ing_status edit(ingot_context *context, const ing_operation *op, const ing_value *sequence, int position,
                       ing_value **out_value) {
  ing_value *inserted = op->kind == ING_OP_SEQUENCE_INSERT ? ing_op_value(context, op, 1) : NULL;
  if (inserted && (inserted->kind != INGOT_TENSOR || (sequence->item_count && inserted->dtype != sequence->dtype))) {
    return ing_operation_error(op, ING_INVALID_MODEL, "only %s tensors can be inserted",
                               ing_dtype_name(sequence->dtype));
  }
  ING_TRY(ing_value_prefix(&context->pool, sequence, position, out_value));
  if (inserted) ING_TRY(ing_value_append(&context->pool, *out_value, inserted));
  for (int i = position + !inserted; i < sequence->item_count; i++) {
    ING_TRY(ing_value_append(&context->pool, *out_value, ing_value_items(sequence)[i]));
  }
  return ING_OK;
}

static ing_status apply(ingot_context *context, const ing_operation *op, ing_value *sequence, ing_value **out_value) {
  if (op->kind == ING_OP_ITEM && sequence->kind == INGOT_TENSOR) {
    *out_value = ing_value_retain(sequence);
    return ING_OK;
  }
  if (sequence->kind != INGOT_SEQUENCE)
    return ing_operation_error(op, ING_INVALID_MODEL, "its first input must be a sequence");
  if (op->kind == ING_OP_SEQUENCE_LENGTH)
    return ing_value_new_scalar(&context->pool, ING_I64, sequence->item_count, out_value);
  if (op->kind == ING_OP_CONCAT_FROM_SEQUENCE) {
    return ing_concat_items(context, op, sequence, ing_operation_attribute(op, "axis", 0),
                            ing_operation_attribute(op, "new_axis", 0) != 0, out_value);
  }
  int position = 0;
  ING_TRY(find_position(context, op, sequence->item_count, &position));
  if (op->kind == ING_OP_SEQUENCE_INSERT || op->kind == ING_OP_SEQUENCE_ERASE)
    return edit(context, op, sequence, position, out_value);
  *out_value = ing_value_retain(ing_value_items(sequence)[position]);
  return ING_OK;
}

ing_status ing_run_sequence_op(ingot_context *context, const ing_operation *op) {
  ing_value *result = NULL;
  ing_status status = apply(context, op, ing_op_value(context, op, 0), &result);
  ing_op_give(context, op, 0, result);
  return status;
}
