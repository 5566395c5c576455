// Recognises the epilogues that kernels can do by themselves.
#include "cpu/epilogue.h"

#include "cpu/patterns.h"

#define LARGEST_LINEAR_FORM 16

static const ing_expr *peel_hard_swish(const ing_expr *x, float *out_slope) {
  for (int k = 0; x->op == ING_X_MUL && k < 2; k++) {
    float low = 0, high = 0, shift = 0;
    const ing_expr *scaled = ing_cpu_beside_number(ing_cpu_peel_clamp(x->args[k], &low, &high), ING_X_ADD, &shift);
    if (low == 0 && high == 1 && shift == 0.5F &&
        ing_cpu_beside_number(scaled, ING_X_MUL, out_slope) == x->args[1 - k]) {
      return x->args[1 - k];
    }
  }
  return NULL;
}

static const ing_expr *peel_activation(const ing_expr *x, ing_cpu_output *pattern) {
  if (x->op == ING_X_SELECT && x->args[0]->op == ING_X_LT && x->args[0]->args[0] == x->args[2] &&
      ing_x_is(x->args[0]->args[1], 0) && ing_cpu_beside_number(x->args[1], ING_X_MUL, &pattern->slope) == x->args[2]) {
    pattern->activation = ING_CPU_LEAKY;
    return x->args[2];
  }
  const ing_expr *inner = peel_hard_swish(x, &pattern->slope);
  pattern->activation = inner                    ? ING_CPU_HARD_SWISH
                        : x->op == ING_X_SILU    ? ING_CPU_SILU
                        : x->op == ING_X_GELU    ? ING_CPU_GELU
                        : x->op == ING_X_SIGMOID ? ING_CPU_SIGMOID
                                                 : ING_CPU_IDENTITY;
  return inner ? inner : pattern->activation ? x->args[0] : x;
}

// A sum of the result and other terms, whose constant parts are gathered by column.
typedef struct linear_form {
  ing_cpu_planner *planner;
  const ing_task *task;
  ing_cpu_epilogue_plan *plan;
  int64_t cols;  // 0 if that is not known
  float *scale, *bias;
  int results;
} linear_form;

// Adds x * factor to the form. No factor means 1.
static bool add_term(linear_form *form, const ing_expr *x, float *factor) {
  if (x->op == ING_X_RESULT) {
    form->scale = factor;
    return ++form->results == 1;
  }
  if (x->op == ING_X_ADD) {
    return add_term(form, x->args[0], factor) && add_term(form, x->args[1], factor);
  }
  for (int k = 0; x->op == ING_X_MUL && !factor && k < 2; k++) {
    float *values = ing_cpu_read_columns(form->planner, form->task, x->args[k]);
    if (values) {
      return add_term(form, x->args[1 - k], values);
    }
  }
  float *values = ing_cpu_read_columns(form->planner, form->task, x);
  for (int64_t col = 0; values && col < form->cols; col++) {
    values[col] = values[col] * (factor ? factor[col] : 1) + (form->bias ? form->bias[col] : 0);
  }
  if (values) {
    form->bias = values;
    return true;
  }
  if (factor || x->op != ING_X_ARG || form->task->reads.items[x->slot].dtype != ING_F32 ||
      form->plan->addend_count == 2) {
    return false;
  }
  form->plan->addends[form->plan->addend_count++] = x->slot;
  return true;
}

static bool match_usual(ing_cpu_planner *planner, const ing_task *task, ing_cpu_epilogue_plan *plan) {
  const ing_write *writes = task->writes.items;
  const bool has_twin = task->writes.count == 2;
  const ing_write *write = &writes[has_twin && writes[1].value->size > writes[0].value->size],
                  *twin = &writes[has_twin && write == writes];
  if (task->writes.count > 2 || write->to.dtype != ING_F32 || write->value->dtype != ING_F32 ||
      twin->to.dtype != ING_F32) {
    return false;
  }
  const ing_expr *clamped = peel_activation(write->value, &plan->pattern);
  const ing_expr *x = ing_cpu_peel_clamp(clamped, &plan->pattern.low, &plan->pattern.high);
  plan->pattern.clamps = x != clamped;
  linear_form form = {planner, task, plan, ing_cpu_listed_columns(task)};
  plan->out = &write->to;
  plan->twin = has_twin ? &twin->to : NULL;
  if ((has_twin && (twin->value != x || write->value == x)) || x->size > LARGEST_LINEAR_FORM ||
      !add_term(&form, x, NULL) || form.results != 1) {
    return false;
  }
  plan->pattern.scale = form.scale;
  plan->pattern.bias = form.scale && !form.bias ? ING_NEW(planner->arena, float, form.cols) : form.bias;
  return true;
}

ing_cpu_epilogue_plan ing_cpu_plan_epilogue(ing_cpu_planner *planner, const ing_task *task, bool is_fused) {
  ing_cpu_epilogue_plan plan = {.code = ing_cpu_plan_code(planner, task)};
  plan.is_usual = is_fused && match_usual(planner, task, &plan);
  plan.requantizer = is_fused ? NULL : ing_cpu_plan_requantizer(planner, task);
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
  if (!plan->is_usual || axes->rank != 2 || !bind_matrix(binder, plan->out, axes, &epilogue->out)) {
    return false;
  }
  if (plan->twin &&
      (!bind_matrix(binder, plan->twin, axes, &epilogue->second) || epilogue->second.pitch != epilogue->out.pitch)) {
    return false;
  }
  for (int i = 0; i < plan->addend_count; i++) {
    ing_cpu_matrix addend;
    if (!bind_matrix(binder, &task->reads.items[plan->addends[i]], axes, &addend)) {
      return false;
    }
    const bool is_bias = addend.pitch == 0 && !plan->pattern.bias && !epilogue->bias.view;
    if (!is_bias && epilogue->residual.view) {
      return false;
    }
    *(is_bias ? &epilogue->bias : &epilogue->residual) = addend;
  }
  epilogue->pattern = plan->pattern;
  return true;
}

static void bind_requantizer(ing_cpu_binder *binder, const ing_cpu_requantizer_plan *plan, const ing_cpu_axes *axes,
                             ing_cpu_epilogue *epilogue) {
  ing_cpu_epilogue bound = {epilogue->vm, epilogue->size, .requantizer = plan, .kernels = binder->kernels,
                            .is_shared = binder->threads > 1};
  bool fits = plan && axes->rank == 2 && bind_matrix(binder, plan->out, axes, &bound.out) &&
              (!plan->second || bind_matrix(binder, plan->second, axes, &bound.second)) &&
              (!plan->residual || bind_matrix(binder, plan->residual, axes, &bound.residual));
  for (int term = 0; fits && term < ING_CPU_TERMS; term++) {
    fits = !plan->terms[term].read || bind_matrix(binder, plan->terms[term].read, axes, &bound.terms[term]);
  }
  if (fits) {
    *epilogue = bound;
  }
}

static ing_cpu_matrix find_matrix(ing_cpu_binder *binder, const ing_shape *space, const ing_access *access) {
  if (access->rank != space->rank) {
    return (ing_cpu_matrix){0};
  }
  const ing_cpu_view view = ing_cpu_bind_view(binder, access);
  bool is_matrix = view.strides[view.rank - 1] == view.size;
  int64_t pitch = 0, rows = 1;
  for (int axis = view.rank - 2; axis >= 0; rows *= view.shape[axis--]) {
    pitch = rows == 1 ? view.strides[axis] : pitch;
    is_matrix &=
        access->shape[axis] == space->dims[axis] && (view.shape[axis] == 1 || view.strides[axis] == pitch * rows);
  }
  return (ing_cpu_matrix){is_matrix && pitch > 0 ? ing_arena_copy(binder->arena, &view, 1, sizeof view) : NULL, pitch};
}

ing_cpu_matrix ing_cpu_find_read_matrix(ing_cpu_binder *binder, const ing_task *task) {
  ing_cpu_matrix found = {0};
  for (int i = 0; i < task->reads.count && !found.view; i++) {
    found = find_matrix(binder, &task->space, &task->reads.items[i]);
  }
  return found;
}

ing_cpu_epilogue ing_cpu_bind_epilogue(ing_cpu_binder *binder, const ing_cpu_epilogue_plan *plan, ing_dtype sum_type) {
  const ing_shape *space = &plan->code->task->space;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, space, extents);
  const ing_cpu_axes axes = ing_cpu_matrix_axes(binder, plan->code, extents);
  ing_cpu_epilogue epilogue = {.size = (int64_t)ing_dtype_size(sum_type)};
  if (!bind_usual(binder, plan, &axes, &epilogue)) {
    epilogue.vm = ing_cpu_bind_vm(binder, plan->code, &axes, (ing_cpu_vm_options){.result_form = ING_CPU_FULL});
    epilogue.out = find_matrix(binder, space, &plan->code->task->writes.items[0].to);
    epilogue.second = (ing_cpu_matrix){0};
    epilogue.residual = ing_cpu_find_read_matrix(binder, plan->code->task);
    bind_requantizer(binder, plan->requantizer, &axes, &epilogue);
  }
  return epilogue;
}

static char *element_of(const ing_cpu_worker *worker, ing_cpu_matrix matrix, int64_t row, int64_t col) {
  return matrix.view ? ing_cpu_address(worker, matrix.view) + row * matrix.pitch + col * matrix.view->size : NULL;
}

void ing_cpu_open_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, int64_t row, int64_t col,
                         char *spare, int64_t spare_pitch, ing_cpu_output *out) {
  if (epilogue->vm) {
    *out = (ing_cpu_output){spare, spare_pitch};
    return;
  }
  const ing_cpu_output *pattern = &epilogue->pattern;
  *out = *pattern;
  out->data = element_of(worker, epilogue->out, row, col);
  out->pitch = epilogue->out.pitch;
  out->twin = epilogue->second.view
                  ? (int64_t)((uintptr_t)element_of(worker, epilogue->second, row, col) - (uintptr_t)out->data)
                  : 0;
  out->scale = pattern->scale ? pattern->scale + col : NULL;
  out->bias = pattern->bias ? pattern->bias + col : (const float *)element_of(worker, epilogue->bias, 0, col);
  out->residual = element_of(worker, epilogue->residual, row, col);
  out->residual_pitch = epilogue->residual.pitch;
}

static const void *find_term(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, int term, int64_t col) {
  const char *values = epilogue->requantizer->terms[term].values;
  return values ? values + col * 4 : element_of(worker, epilogue->terms[term], 0, col);
}

static ing_cpu_block find_block(const ing_cpu_worker *worker, ing_cpu_matrix matrix, ing_cpu_region region) {
  return (ing_cpu_block){element_of(worker, matrix, region.row, region.col), matrix.pitch,
                         matrix.view ? matrix.view->size : 0};
}

ing_cpu_requantizing ing_cpu_start_requantizing(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker,
                                                ing_cpu_region region) {
  if (!epilogue->requantizer) {
    return (ing_cpu_requantizing){0};
  }
  return (ing_cpu_requantizing){&epilogue->requantizer->how,
                                find_block(worker, epilogue->out, region),
                                find_block(worker, epilogue->second, region),
                                find_block(worker, epilogue->residual, region),
                                find_term(epilogue, worker, ING_CPU_OFFSETS, region.col),
                                find_term(epilogue, worker, ING_CPU_SCALES, region.col),
                                find_term(epilogue, worker, ING_CPU_BIASES, region.col),
                                find_term(epilogue, worker, ING_CPU_SHIFT_TERMS, region.col),
                                find_term(epilogue, worker, ING_CPU_STRETCH_TERMS, region.col),
                                epilogue->is_shared};
}

void ing_cpu_fetch_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, const ing_cpu_region *region,
                          ing_cpu_fetcher *fetcher) {
  const ing_cpu_matrix matrices[] = {epilogue->residual, epilogue->out, epilogue->second};
  for (int i = 0; i < ING_COUNT_OF(matrices); i++) {
    if (matrices[i].view) {
      const int place = fetcher->count;
      ing_cpu_add_fetch(fetcher, element_of(worker, matrices[i], region->row, region->col), region->rows,
                        matrices[i].pitch, region->cols * matrices[i].view->size);
      if (fetcher->count > place) {
        fetcher->fetches[place].is_output = i > 0;
      }
    }
  }
}
