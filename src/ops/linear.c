// Matrix products and determinants.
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
void ing_lower_gemm(ing_op *op) {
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

// With few rows, each reads only its own groups' weights. With many, multiplying by every group is faster.
static void lower_grouped_matmul(ing_op *op) {
  ing_node *w = ing_op_input(op, 1, 3, 3);
  w = ing_attr_int(op, "transB", 0) ? ing_swap_last_axes(w) : w;
  ing_node *chosen = ing_op_input(op, 2, 2, 2);
  const ing_dim *sizes = w->shape.dims;
  ing_node *x = ing_expect_shape(op, op->in[0], ING_DIMS(chosen->shape.dims[0], sizes[1]), "the input");
  ing_shape shape = *ING_DIMS(chosen->shape.dims[0], chosen->shape.dims[1], sizes[2]);
  const ing_position here = ing_here(op);
  const ing_x group = ing_checked_index(op, ing_x_cast(ing_read_at(op, chosen, here.at), ING_I64), sizes[0]);
  ing_x y = NULL;
  if (ing_dim_typical(ing_span(chosen, 0, 2)) < ing_dim_typical(sizes[0])) {
    const ing_x weight = ing_read_at(op, w, (ing_x[]){group, here.at[2], here.at[3]});
    const ing_x term = ing_x_mul(ing_read_at(op, x, (ing_x[]){here.at[0], here.at[2]}), weight);
    ing_node *terms = ing_formula(op, term->dtype, ING_DIMS(shape.dims[0], shape.dims[1], sizes[1], sizes[2]), term);
    y = ing_read(op, ing_squeeze(ing_reduce(ING_REDUCE_SUM, terms, 1U << 2), 1U << 2));
  } else {
    y = ing_read_at(op, ing_matmul(x, w), (ing_x[]){group, here.at[0], here.at[2]});
  }
  if (op->in[3]) {
    ing_node *bias = ing_expect_shape(op, op->in[3], ING_DIMS(sizes[0], sizes[2]), "the bias");
    y = ing_x_add(y, ing_read_at(op, bias, (ing_x[]){group, here.at[2]}));
  }
  op->out[0] = ing_formula(op, x->dtype, &shape, y);
}

// Gaussian elimination with partial pivoting. Each step leaves matrices that are one row and one column smaller.
static void lower_det(ing_op *op) {
  enum { MAX_SIZE = 4096 };
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  ing_shape batch = x->shape;
  batch.rank -= 2;
  const int64_t size = ing_op_extent(op, 0, batch.rank);
  if (size != ing_op_extent(op, 0, batch.rank + 1)) {
    ing_op_invalid(op, "the matrices of shape %s are not square", ing_op_shape_text(op, &x->shape));
  }
  if (size > MAX_SIZE) {
    ing_op_unsupported(op, "use smaller matrices", "the matrices have more than %d rows", MAX_SIZE);
  }
  ing_node *a = ing_widen(ing_merge_axes(x, 0, batch.rank));
  const ing_dim count = a->shape.dims[0];
  const ing_position here = ing_here(op);
  const ing_x zero = ing_x_int(op->graph, 0);
  const ing_x next_row = ing_x_addn(here.at[1], 1);
  const ing_x next_column = ing_x_addn(here.at[2], 1);
  ing_node *product = ing_full(op, a->dtype, ING_DIMS(count), 1);
  for (int64_t rest = size - 1; rest >= 0; rest--) {
    ing_node *largest = ing_reduce(ING_REDUCE_ARGMAX, ing_unary(ING_X_ABS, ing_take(a, 2, 0)), 1U << 1);
    const ing_x pivot_row = ing_read_at(op, largest, (ing_x[]){here.at[0], zero});
    const ing_x pivot = ing_read_at(op, a, (ing_x[]){here.at[0], pivot_row, zero});
    const ing_x factor = ing_x_select(ing_x_equals(pivot_row, 0), pivot, ing_x_unary(ING_X_NEG, pivot));
    product = ing_formula(op, a->dtype, ING_DIMS(count), ing_x_mul(ing_read(op, product), factor));
    const ing_x row = ing_x_select(ing_x_eq(next_row, pivot_row), zero, next_row);
    const ing_x lead = ing_read_at(op, a, (ing_x[]){here.at[0], row, zero});
    const ing_x ratio = ing_x_select(ing_x_equals(pivot, 0), pivot, ing_x_div(lead, pivot));
    const ing_x removed = ing_x_mul(ratio, ing_read_at(op, a, (ing_x[]){here.at[0], pivot_row, next_column}));
    a = ing_formula(op, a->dtype, ING_DIMS(count, ing_op_dim(op, rest), ing_op_dim(op, rest)),
                    ing_x_sub(ing_read_at(op, a, (ing_x[]){here.at[0], row, next_column}), removed));
  }
  op->out[0] = ing_cast(ing_reshape(product, &batch), x->dtype);
}

const ing_op_def ing_linear_ops[] = {
    {"Det", 11, "f", lower_det},
    {"Gemm", 7, "n=|=", ing_lower_gemm},
    {"GroupedMatMul", 29, "f=i|=", lower_grouped_matmul},
    {"MatMul", 1, "n=", lower_matmul},
    {0},
};
