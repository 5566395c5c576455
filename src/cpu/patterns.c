// Takes expressions apart, and works out their constant pieces.
#include "cpu/patterns.h"

#include <math.h>
#include <string.h>

#include "cpu/narrow.h"
#include "cpu/weights.h"

#define MOST_LISTED_COLUMNS (1 << 20)
#define LARGEST_TABULATED 96  // operations, with shared parts counted each time

const ing_expr *ing_cpu_beside_number(const ing_expr *x, ing_expr_op op, float *out_number) {
  for (int k = 0; x && x->op == op && k < 2; k++) {
    if (x->args[k]->op == ING_X_CONST && !isnan(x->args[k]->constant.f)) {
      *out_number = (float)x->args[k]->constant.f;
      return x->args[1 - k];
    }
  }
  return NULL;
}

const ing_expr *ing_cpu_peel_clamp(const ing_expr *x, float *out_low, float *out_high) {
  *out_low = -INFINITY;
  *out_high = INFINITY;
  const ing_expr *inner = ing_cpu_beside_number(x, ING_X_MAX, out_low);
  const ing_expr *innermost = ing_cpu_beside_number(inner ? inner : x, ING_X_MIN, out_high);
  if (inner) {
    *out_high = fmaxf(*out_high, *out_low);
    return innermost ? innermost : inner;
  }
  inner = ing_cpu_beside_number(innermost, ING_X_MAX, out_low);
  return inner ? inner : innermost ? innermost : x;
}

int64_t ing_cpu_listed_columns(const ing_task *task) {
  const ing_dim cols = task->space.dims[task->space.rank - 1];
  return ing_dim_is_const(cols) && ing_dim_value(cols) <= MOST_LISTED_COLUMNS ? ing_dim_value(cols) : 0;
}

static uint32_t bits_of(const ing_expr *constant) {
  const float real = constant->dtype == ING_F32 ? (float)constant->constant.f : 0;
  uint32_t bits = 0;
  memcpy(&bits, &real, sizeof bits);
  return constant->dtype == ING_F32 ? bits : (uint32_t)constant->constant.i;
}

void *ing_cpu_read_columns(ing_cpu_planner *planner, const ing_task *task, const ing_expr *x) {
  ing_cpu_view view;
  const int last = task->space.rank - 1;
  const int64_t cols = ing_cpu_listed_columns(task);
  const bool is_stored = x->op == ING_X_ARG &&
                         ing_cpu_view_constant(planner, &task->reads.items[x->slot], last, &view) &&
                         ing_cpu_product(view.shape, last) == 1;
  if (cols == 0 || (!is_stored && x->op != ING_X_CONST)) {
    return NULL;
  }
  void *values = ING_NEW(planner->arena, float, cols + planner->kernels->lanes);
  if (!is_stored) {
    uint32_t number = bits_of(x);
    ing_cpu_copy(ing_cpu_plain_copy(x->dtype, x->dtype), (ing_cpu_block){values, 0, 4},
                 (ing_cpu_block){(char *)&number}, 1, cols);
    return values;
  }
  char *stored = NULL;
  if (ing_cpu_claim_weights(planner, &view, ING_CPU_WAY("columns", x->dtype, cols), cols * 4, &stored)) {
    ing_cpu_copy(ing_cpu_plain_copy(x->dtype, view.dtype), (ing_cpu_block){stored, 0, 4},
                 (ing_cpu_block){(char *)view.constant + view.offset, 0, view.strides[last]}, 1, cols);
  }
  return memcpy(values, stored, (size_t)cols * 4);
}

typedef struct tabulation {
  const ing_expr *known;
  const void *values;
  int count, operations;
} tabulation;

static ing_cpu_op *find_plain(const ing_expr *x) {
  if (x->op == ING_X_CAST) {
    return ing_cpu_plain_cast(x->target, x->args[0]->dtype);
  }
  return x->op == ING_X_SELECT || x->op > ING_X_CHECK ? ing_cpu_plain_op(x->op, x->args[x->arg_count - 1]->dtype)
                                                      : NULL;
}

static bool evaluate(tabulation *table, const ing_expr *x, uint32_t *out) {
  if (x == table->known) {
    memcpy(out, table->values, (size_t)table->count * sizeof *out);
    return true;
  }
  if (x->dtype != ING_F32 && x->dtype != ING_I32) {
    return false;
  }
  if (x->op == ING_X_CONST) {
    for (int i = 0; i < table->count; i++) {
      out[i] = bits_of(x);
    }
    return true;
  }
  ing_cpu_op *op = find_plain(x);
  if (!op || ++table->operations > LARGEST_TABULATED) {
    return false;
  }
  uint32_t others[2][ING_CPU_CODES];
  ing_cpu_block blocks[4] = {{(char *)out, 0, 4}};
  for (int k = 0; k < x->arg_count; k++) {
    uint32_t *operand = k == 0 ? out : others[k - 1];
    blocks[k + 1] = (ing_cpu_block){(char *)operand, 0, 4};
    if (!evaluate(table, x->args[k], operand)) {
      return false;
    }
  }
  op(blocks, 1, table->count);
  return true;
}

bool ing_cpu_tabulate(const ing_expr *x, const ing_expr *known, void *values, int count) {
  uint32_t results[ING_CPU_CODES];
  const bool is_known = evaluate(&(tabulation){known, values, count}, x, results);
  if (is_known) {
    memcpy(values, results, (size_t)count * sizeof *results);
  }
  return is_known;
}
