// Matrix products.
#include "ops/parts.h"

ing_node *ing_numpy_matmul(ing_op *op, ing_node *a, ing_node *b) {
  if (a->shape.rank == 0 || b->shape.rank == 0) {
    ing_op_invalid(op, "it multiplies shapes %s and %s, but neither may be a scalar", ing_op_shape_text(op, &a->shape),
                   ing_op_shape_text(op, &b->shape));
  }
  const bool is_row = a->shape.rank == 1;
  const bool is_column = b->shape.rank == 1;
  ing_node *y = ing_matmul(is_row ? ing_unsqueeze(a, 1U << 0) : a, is_column ? ing_unsqueeze(b, 1U << 1) : b);
  const int last = y->shape.rank - 1;
  return ing_squeeze(y, (uint32_t)is_row << (last - 1) | (uint32_t)is_column << last);
}

static void lower_matmul(ing_op *op) {
  op->out[0] = ing_cast(ing_numpy_matmul(op, op->in[0], op->in[1]), op->in[0]->dtype);
}

// Y = alpha * A * B + beta * C, with A and B optionally transposed.
static void lower_gemm(ing_op *op) {
  ing_node *a = ing_op_input(op, 0, 1, ING_MAX_RANK);
  ing_node *b = ing_op_input(op, 1, 2, 2);
  a = ing_attr_int(op, "transA", 0) && a->shape.rank > 1 ? ing_swap_last_axes(a) : a;
  b = ing_attr_int(op, "transB", 0) ? ing_swap_last_axes(b) : b;
  const double alpha = ing_attr_float(op, "alpha", 1);
  const double beta = op->in[2] ? ing_attr_float(op, "beta", 1) : 0;
  ing_node *product = ing_numpy_matmul(op, a, b);
  if (alpha == 1 && beta == 0) {
    op->out[0] = ing_cast(product, a->dtype);
    return;
  }
  const ing_dtype work = alpha == 1 && beta == 1 ? ing_compute_type(a->dtype) : ing_real_type(a->dtype);
  ing_x y = ing_x_muln(ing_x_cast(ing_read(op, product), work), alpha);
  if (beta != 0) {
    const ing_x c = ing_read(op, ing_expect_broadcast(op, op->in[2], &product->shape, "C"));
    y = ing_x_add(y, ing_x_muln(ing_x_cast(c, work), beta));
  }
  op->out[0] = ing_formula(op, a->dtype, &product->shape, y);
}

const ing_op_def ing_linear_ops[] = {
    {"Gemm", 7, "n=|=", lower_gemm},
    {"MatMul", 1, "n=", lower_matmul},
    {0},
};
