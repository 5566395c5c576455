// Recognises the epilogues that kernels can do by themselves.
#include "cpu/epilogue.h"

#include <math.h>

// If x is `op` of a number and something else, returns that other operand and sets the number.
static const ing_expr *beside_number(const ing_expr *x, ing_expr_op op, float *out_number) {
  for (int k = 0; x && x->op == op && k < 2; k++) {
    if (x->args[k]->op == ING_X_CONST && !isnan(x->args[k]->constant.f)) {
      *out_number = (float)x->args[k]->constant.f;
      return x->args[1 - k];
    }
  }
  return NULL;
}

// Returns what lies inside a minimum and a maximum with numbers, either of which may be missing.
static const ing_expr *peel_clamp(const ing_expr *x, float *out_low, float *out_high) {
  *out_low = -INFINITY;
  *out_high = INFINITY;
  const ing_expr *inner = beside_number(x, ING_X_MAX, out_low);
  const ing_expr *innermost = beside_number(inner ? inner : x, ING_X_MIN, out_high);
  if (inner) {
    *out_high = fmaxf(*out_high, *out_low);
    return innermost ? innermost : inner;
  }
  inner = beside_number(innermost, ING_X_MAX, out_low);
  return inner ? inner : innermost ? innermost : x;
}

static const ing_expr *peel_hard_swish(const ing_expr *x, float *out_slope) {
  for (int k = 0; x->op == ING_X_MUL && k < 2; k++) {
    float low = 0, high = 0, shift = 0;
    const ing_expr *scaled = beside_number(peel_clamp(x->args[k], &low, &high), ING_X_ADD, &shift);
    if (low == 0 && high == 1 && shift == 0.5F && beside_number(scaled, ING_X_MUL, out_slope) == x->args[1 - k]) {
      return x->args[1 - k];
    }
  }
  return NULL;
}

static const ing_expr *peel_activation(const ing_expr *x, ing_cpu_output *pattern) {
  const ing_expr *inner = peel_hard_swish(x, &pattern->slope);
  pattern->activation = inner                    ? ING_CPU_HARD_SWISH
                        : x->op == ING_X_SILU    ? ING_CPU_SILU
                        : x->op == ING_X_GELU    ? ING_CPU_GELU
                        : x->op == ING_X_SIGMOID ? ING_CPU_SIGMOID
                                                 : ING_CPU_IDENTITY;
  return inner ? inner : pattern->activation ? x->args[0] : x;
}

static bool match_usual(const ing_task *task, ing_cpu_epilogue_plan *plan) {
  if (task->writes.count != 1) {
    return false;
  }
  const ing_write *write = &task->writes.items[0];
  if (write->to.dtype != ING_F32 || write->value->dtype != ING_F32) {
    return false;
  }
  const ing_expr *clamped = peel_activation(write->value, &plan->pattern);
  const ing_expr *x = peel_clamp(clamped, &plan->pattern.low, &plan->pattern.high);
  plan->pattern.clamps = x != clamped;
  while (x->op == ING_X_ADD && plan->addend_count < 2) {
    const int k = x->args[0]->op != ING_X_ARG;
    if (x->args[k]->op != ING_X_ARG || task->reads.items[x->args[k]->slot].dtype != ING_F32) {
      return false;
    }
    plan->addends[plan->addend_count++] = x->args[k]->slot;
    x = x->args[1 - k];
  }
  return x->op == ING_X_RESULT;
}

ing_cpu_epilogue_plan ing_cpu_plan_epilogue(ing_cpu_planner *planner, const ing_task *task, bool is_fused) {
  ing_cpu_epilogue_plan plan = {.code = ing_cpu_plan_code(planner, task)};
  plan.is_usual = is_fused && match_usual(task, &plan);
  return plan;
}

// Sets the matrix if the access has adjacent columns.
static bool bind_matrix(ing_cpu_binder *binder, const ing_access *access, const ing_cpu_axes *axes,
                        ing_cpu_matrix *out_matrix) {
  const ing_cpu_view view = ing_cpu_bind_view(binder, access);
  *out_matrix = (ing_cpu_matrix){ing_arena_copy(binder->arena, &view, 1, sizeof view),
                                 axes->source[0] < 0 ? 0 : view.strides[axes->source[0]]};
  return axes->source[1] < 0 || view.strides[axes->source[1]] == view.size;
}

static bool bind_usual(ing_cpu_binder *binder, const ing_cpu_epilogue_plan *plan, const ing_cpu_axes *axes,
                       ing_cpu_epilogue *epilogue) {
  const ing_task *task = plan->code->task;
  if (!plan->is_usual || axes->rank != 2 || !bind_matrix(binder, &task->writes.items[0].to, axes, &epilogue->out)) {
    return false;
  }
  // Kernels add the bias first, and the innermost addend is the last in the list.
  for (int i = plan->addend_count - 1; i >= 0; i--) {
    ing_cpu_matrix addend;
    if (epilogue->residual.view || !bind_matrix(binder, &task->reads.items[plan->addends[i]], axes, &addend)) {
      return false;
    }
    *(addend.pitch == 0 && !epilogue->bias.view ? &epilogue->bias : &epilogue->residual) = addend;
  }
  epilogue->pattern = plan->pattern;
  return true;
}

ing_cpu_epilogue ing_cpu_bind_epilogue(ing_cpu_binder *binder, const ing_cpu_epilogue_plan *plan, ing_dtype sum_type) {
  const ing_shape *space = &plan->code->task->space;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, space, extents);
  const ing_cpu_axes axes = ing_cpu_matrix_axes(binder, plan->code, extents);
  ing_cpu_epilogue epilogue = {.size = (int64_t)ing_dtype_size(sum_type)};
  if (!bind_usual(binder, plan, &axes, &epilogue)) {
    epilogue.vm = ing_cpu_bind_vm(binder, plan->code, &axes, (ing_cpu_vm_options){.result_form = ING_CPU_FULL});
  }
  return epilogue;
}

static char *element_of(const ing_cpu_worker *worker, ing_cpu_matrix matrix, int64_t row, int64_t col) {
  return matrix.view ? ing_cpu_address(worker, matrix.view) + row * matrix.pitch + col * 4 : NULL;
}

ing_cpu_output ing_cpu_open_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, int64_t row,
                                   int64_t col, char *spare, int64_t spare_pitch) {
  if (epilogue->vm) {
    return (ing_cpu_output){spare, spare_pitch};
  }
  ing_cpu_output out = epilogue->pattern;
  out.data = element_of(worker, epilogue->out, row, col);
  out.pitch = epilogue->out.pitch;
  out.bias = (const float *)element_of(worker, epilogue->bias, 0, col);
  out.residual = element_of(worker, epilogue->residual, row, col);
  out.residual_pitch = epilogue->residual.pitch;
  return out;
}
