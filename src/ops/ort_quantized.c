// The operators that ONNX Runtime's quantiser leaves in a model.
#include "ops/quantize.h"

// Inputs come in threes (values, scale, zero point), followed by the result's scale and zero point.
static void finish(ing_op *op, ing_node *y, int scale_input, ing_dtype dtype) {
  op->out[0] = ing_quantize_output(op, &y->shape, ing_read(op, y), scale_input, dtype);
}

static void lower_binary(ing_op *op) {
  ing_node *a = ing_dequantize_input(op, 0, 1);
  finish(op, ing_binary(op->def->variant, a, ing_dequantize_input(op, 3, 4)), 6, op->in[0]->dtype);
}

static ing_x sigmoid(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_unary(ING_X_SIGMOID, x);
}

static ing_x leaky_relu(ing_op *op, ing_x x) { return ing_x_leaky_relu(x, ing_attr_float(op, "alpha", 0.01F)); }

static void lower_unary(ing_op *op) {
  ing_node *x = ing_dequantize_input(op, 0, 1);
  op->out[0] = ing_quantize_output(op, &x->shape, op->def->element(op, ing_read(op, x)), 3, op->in[0]->dtype);
}

enum { SLIDING, GLOBAL };

static void lower_average_pool(ing_op *op) {
  const int rank = ing_op_input(op, 0, 3, ING_MAX_RANK)->shape.rank;
  const int channel_axis = ing_attr_int(op, "channels_last", 0) ? rank - 1 : 1;
  ing_node *x = ing_move_axis(ing_dequantize_input(op, 0, 1), channel_axis, 1);
  ing_node *y = op->def->variant == GLOBAL ? ing_mean(op, x, ing_axis_range(2, rank)) : ing_average_pool(op, x);
  finish(op, ing_move_axis(y, 1, channel_axis), 3, op->in[0]->dtype);
}

static void lower_softmax(ing_op *op) {
  ing_node *x = ing_dequantize_input(op, 0, 1);
  const int axis = ing_attr_axis(op, -1, x->shape.rank);
  ing_node *rows = ing_attr_int(op, "opset", 13) < 13 ? ing_merge_axes(x, axis, x->shape.rank) : x;
  finish(op, ing_reshape(ing_softmax(op, rows, axis, ING_F32), &x->shape), 3, op->in[0]->dtype);
}

static void lower_where(ing_op *op) {
  ing_node *yes = ing_dequantize_input(op, 1, 2);
  ing_node *no = ing_dequantize_input(op, 4, 5);
  ing_shape shape = ing_broadcast_shapes(&yes->shape, &no->shape);
  shape = ing_broadcast_shapes(&shape, &op->in[0]->shape);
  const ing_x value = ing_x_select(ing_read(op, op->in[0]), ing_read(op, yes), ing_read(op, no));
  op->out[0] = ing_quantize_output(op, &shape, value, 7, op->in[1]->dtype);
}

static void lower_concat(ing_op *op) {
  const int count = op->node->inputs.count / 3;
  ing_node **parts = ING_NEW(op->graph->arena, ing_node *, count);
  for (int i = 0; i < count; i++) {
    finish(op, ing_dequantize_input(op, 2 + 3 * i, 3 + 3 * i), 0, op->in[1]->dtype);
    parts[i] = op->out[0];
  }
  op->out[0] = ing_concat(ing_attr_axis(op, 0, op->in[2]->shape.rank), count, parts);
}

static void lower_qgemm(ing_op *op) {
  ing_quantized a = {ing_op_input(op, 0, 2, 2), op->in[1], op->in[2]};
  ing_quantized b = {ing_op_input(op, 3, 2, 2), op->in[4], op->in[5]};
  a.values = ing_attr_int(op, "transA", 0) ? ing_swap_last_axes(a.values) : a.values;
  b.values = ing_attr_int(op, "transB", 0) ? ing_swap_last_axes(b.values) : b.values;
  ing_node *sums = ing_integer_matmul(op, a, b);
  if (op->in[6]) {
    sums = ing_binary(ING_X_ADD, sums, ing_expect_broadcast(op, ing_cast(op->in[6], ING_I32), &sums->shape, "C"));
  }
  const ing_x scale = ing_x_muln(ing_product_scale(op, a, b, sums), ing_attr_float(op, "alpha", 1));
  const ing_x y = ing_x_dequantize(ing_read(op, sums), scale, NULL);
  op->out[0] = op->in[8] ? ing_quantize_output(op, &sums->shape, y, 7, op->in[8]->dtype)
                         : ing_formula(op, ING_F32, &sums->shape, y);
}

static ing_node *add_bias(ing_op *op, ing_dtype dtype, const ing_shape *shape, ing_x y, ing_node *bias) {
  if (bias) {
    y = ing_x_add(y, ing_x_cast(ing_read(op, ing_expect_broadcast(op, bias, shape, "the bias")), y->dtype));
  }
  return ing_formula(op, dtype, shape, y);
}

static ing_node *real_product(ing_op *op, ing_quantized a, ing_quantized b, ing_node *bias) {
  ing_node *sums = ing_integer_matmul(op, a, b);
  const ing_x y = ing_x_dequantize(ing_read(op, sums), ing_product_scale(op, a, b, sums), NULL);
  return add_bias(op, b.scale->dtype, &sums->shape, y, bias);
}

static void lower_matmul_integer_to_float(ing_op *op) {
  op->out[0] = real_product(op, (ing_quantized){op->in[0], op->in[2], op->in[4]},
                            (ing_quantized){op->in[1], op->in[3], op->in[5]}, op->in[6]);
}

static void lower_dynamic_quantize_matmul(ing_op *op) {
  op->out[0] = real_product(op, ing_quantize_by_range(op, op->in[0]), (ing_quantized){op->in[1], op->in[2], op->in[3]},
                            op->in[4]);
}

static int64_t read_bits(ing_op *op) {
  const int64_t bits = ing_attr_int(op, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    ing_op_unsupported(op, "quantise to 2, 4 or 8 bits", "its weights have %" PRId64 " bits", bits);
  }
  return bits;
}

// Bytes along the last axis hold several codes each, lowest first. The last index counts codes.
static ing_x read_code(ing_op *op, ing_node *bytes, ing_position at, int64_t bits) {
  ing_x *last = &at.at[bytes->shape.rank - 1];
  const ing_x per_byte = ing_x_int(op->graph, 8 / bits);
  const ing_x shift = ing_x_cast(ing_x_muln(ing_x_binary(ING_X_REM, *last, per_byte), (double)bits), ING_I32);
  *last = ing_x_div(*last, per_byte);
  const ing_x byte = ing_x_cast(ing_read_at(op, bytes, at.at), ING_I32);
  return ing_x_and(ing_x_binary(ING_X_SHR, byte, shift), ing_x_like(byte, (1 << bits) - 1));
}

static ing_node *as_rows(ing_op *op, ing_node *x, ing_dim rows, ing_dim length, const char *what) {
  return ing_reshape(ing_expect_shape(op, ing_flatten(x), ING_DIMS(ing_dim_mul(rows, length)), what),
                     ING_DIMS(rows, length));
}

static void lower_matmul_nbits(ing_op *op) {
  if (ing_attr_int(op, "weight_prepacked", 0)) {
    ing_op_unsupported(op, "quantise the model without prepacking", "its weights are packed for one kind of GPU");
  }
  const int64_t bits = read_bits(op);
  const int64_t block_size = ing_attr_size(op, "block_size", 1, 0);
  const ing_dim depth = ing_op_dim(op, ing_attr_size(op, "K", 1, 0));
  const ing_dim columns = ing_op_dim(op, ing_attr_size(op, "N", 1, 0));
  const ing_dim blocks = ing_dim_ceil_div(depth, ing_op_dim(op, block_size));
  const ing_dim per_byte = ing_op_dim(op, 8 / bits);
  const ing_position here = ing_here(op);
  ing_position block = {{here.at[0], ing_x_div(here.at[1], ing_x_int(op->graph, block_size))}};
  if (op->in[4]) {
    block.at[1] =
        ing_checked_index(op, ing_x_cast(ing_read_at(op, ing_flatten(op->in[4]), &here.at[1]), ING_I64), blocks);
  }
  ing_node *codes =
      as_rows(op, op->in[1], columns, ing_dim_ceil_div(ing_dim_muli(blocks, block_size), per_byte), "B, in bytes,");
  const ing_x scale = ing_read_at(op, as_rows(op, op->in[2], columns, blocks, "the list of scales"), block.at);
  ing_x zero_point = ing_x_like(scale, 1 << (bits - 1));
  if (op->in[3]) {
    const bool is_packed = op->in[3]->dtype == ING_U8;
    ing_node *table = as_rows(op, op->in[3], columns, is_packed ? ing_dim_ceil_div(blocks, per_byte) : blocks,
                              "the list of zero points");
    zero_point =
        ing_x_cast(is_packed ? read_code(op, table, block, bits) : ing_read_at(op, table, block.at), scale->dtype);
  }
  const ing_x weight = ing_x_dequantize(ing_x_cast(read_code(op, codes, here, bits), scale->dtype), scale, zero_point);
  ing_node *w = ing_formula(op, op->in[0]->dtype, ING_DIMS(columns, depth), weight);
  ing_node *y = ing_numpy_matmul(op, op->in[0], ing_swap_last_axes(w));
  op->out[0] = add_bias(op, y->dtype, &y->shape, ing_read(op, y), op->in[5]);
}

// Only the chosen rows are dequantised.
static void lower_gather_block_quantized(ing_op *op) {
  ing_node *data = ing_op_input(op, 0, 1, ING_MAX_RANK);
  const int rank = data->shape.rank;
  const bool is_packed = data->dtype == ING_U8;
  const int64_t bits = read_bits(op);
  const int gather_axis = ing_op_axis(op, ing_attr_int(op, "gather_axis", 0), rank);
  const int block_axis = ing_op_axis(op, ing_attr_int(op, "quantize_axis", 1), rank);
  const ing_dim block_size = ing_op_dim(op, ing_attr_size(op, "block_size", 1, 128));
  ing_shape codes = data->shape;
  codes.dims[rank - 1] = ing_dim_muli(codes.dims[rank - 1], is_packed ? 8 / bits : 1);
  ing_shape blocks = codes;
  blocks.dims[block_axis] = ing_dim_ceil_div(codes.dims[block_axis], block_size);
  ing_node *indices = ing_flatten(op->in[1]);
  ing_position source = ing_here(op);
  const ing_x index = ing_x_cast(ing_read_at(op, indices, &source.at[gather_axis]), ING_I64);
  source.at[gather_axis] = ing_checked_index(op, index, codes.dims[gather_axis]);
  ing_position block = source;
  block.at[block_axis] = ing_x_div(source.at[block_axis], ing_x_dim(block_size));
  const ing_x scale = ing_read_at(op, ing_expect_shape(op, op->in[2], &blocks, "'scales'"), block.at);
  ing_x zero_point = ing_x_number(op->graph, data->dtype, is_packed ? 1 << (bits - 1) : 0);
  if (op->in[3]) {
    blocks.dims[rank - 1] = ing_dim_ceil_div(blocks.dims[rank - 1], ing_op_dim(op, is_packed ? 8 / bits : 1));
    ing_node *table = ing_expect_shape(op, op->in[3], &blocks, "'zero_points'");
    zero_point = is_packed ? read_code(op, table, block, bits) : ing_read_at(op, table, block.at);
  }
  const ing_x code = is_packed ? read_code(op, data, source, bits) : ing_read_at(op, data, source.at);
  codes.dims[gather_axis] = indices->shape.dims[0];
  ing_node *y = ing_formula(op, op->in[2]->dtype, &codes, ing_x_dequantize(code, scale, zero_point));
  const ing_shape shape = ing_gathered_shape(y, gather_axis, op->in[1]);
  op->out[0] = ing_reshape(y, &shape);
}

const ing_op_def ing_ort_quantized_ops[] = {
    {"DequantizeLinear", 1, "nf|=", ing_lower_dequantize_linear},
    {"DynamicQuantizeMatMul", 1, "fif|if", lower_dynamic_quantize_matmul},
    {"GatherBlockQuantized", 1, "iif|=", lower_gather_block_quantized},
    {"MatMulIntegerToFloat", 1, "iiff|iif", lower_matmul_integer_to_float},
    {"MatMulNBits", 1, "fi=|ni=", lower_matmul_nbits},
    {"QGemm", 1, "if=ifi|ifi", lower_qgemm},
    {"QLinearAdd", 1, "if|==f=f=", lower_binary, ING_X_ADD},
    {"QLinearAveragePool", 1, "if|=f=", lower_average_pool, SLIDING},
    {"QLinearConcat", 1, "fiifi|n*", lower_concat},
    {"QLinearGlobalAveragePool", 1, "if=f=", lower_average_pool, GLOBAL},
    {"QLinearLeakyRelu", 1, "if|=f=", lower_unary, .element = leaky_relu},
    {"QLinearMul", 1, "if|==f=f=", lower_binary, ING_X_MUL},
    {"QLinearSigmoid", 1, "if|=f=", lower_unary, .element = sigmoid},
    {"QLinearSoftmax", 1, "if|=f=", lower_softmax},
    {"QLinearWhere", 1, "bifiififi", lower_where},
    {"QuantizeLinear", 1, "nn|n", ing_lower_quantize_linear},
    {0},
};
