// Recognises the epilogues that kernels can do by themselves.
#include "cpu/epilogue.h"

#include <math.h>

#define LARGEST_LINEAR_FORM 16
#define LARGEST_FACTOR 1e9F  // of a requantizer: four such multiplied together are still finite
#define MOST_LISTED_COLUMNS (1 << 20)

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
  if (x->op == ING_X_SELECT && x->args[0]->op == ING_X_LT && x->args[0]->args[0] == x->args[2] &&
      ing_x_is(x->args[0]->args[1], 0) && beside_number(x->args[1], ING_X_MUL, &pattern->slope) == x->args[2]) {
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

static linear_form start_form(ing_cpu_planner *planner, const ing_task *task, ing_cpu_epilogue_plan *plan) {
  const ing_dim cols = task->space.dims[task->space.rank - 1];
  const bool is_listable = ing_dim_is_const(cols) && ing_dim_value(cols) <= MOST_LISTED_COLUMNS;
  return (linear_form){planner, task, plan, is_listable ? ing_dim_value(cols) : 0};
}

// The values of x by column, if it is an ING_F32 or ING_I32 constant that varies along nothing else; or NULL.
static void *read_constant(const linear_form *form, const ing_expr *x) {
  ing_cpu_view view;
  const int last = form->task->space.rank - 1;
  const bool is_stored = x->op == ING_X_ARG &&
                         ing_cpu_view_constant(form->planner, &form->task->reads.items[x->slot], last, &view) &&
                         ing_cpu_product(view.shape, last) == 1;
  if (form->cols == 0 || (!is_stored && x->op != ING_X_CONST)) {
    return NULL;
  }
  union {
    float f32;
    int32_t i32;
  } number = {.i32 = (int32_t)x->constant.i};
  if (x->dtype == ING_F32) {
    number.f32 = (float)x->constant.f;
  }
  void *values = ING_NEW(form->planner->arena, float, form->cols);
  const ing_cpu_block from = is_stored ? (ing_cpu_block){(char *)view.constant + view.offset, 0, view.strides[last]}
                                       : (ing_cpu_block){(char *)&number};
  ing_cpu_copy(ing_cpu_plain_copy(x->dtype, is_stored ? view.dtype : x->dtype), (ing_cpu_block){values, 0, 4}, from, 1,
               form->cols);
  return values;
}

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
    float *values = read_constant(form, x->args[k]);
    if (values) {
      return add_term(form, x->args[1 - k], values);
    }
  }
  float *values = read_constant(form, x);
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
  const ing_write *write = &task->writes.items[0];
  if (task->writes.count != 1 || write->to.dtype != ING_F32 || write->value->dtype != ING_F32) {
    return false;
  }
  const ing_expr *clamped = peel_activation(write->value, &plan->pattern);
  const ing_expr *x = peel_clamp(clamped, &plan->pattern.low, &plan->pattern.high);
  plan->pattern.clamps = x != clamped;
  linear_form form = start_form(planner, task, plan);
  if (x->size > LARGEST_LINEAR_FORM || !add_term(&form, x, NULL) || form.results != 1) {
    return false;
  }
  plan->pattern.scale = form.scale;
  plan->pattern.bias = form.scale && !form.bias ? ING_NEW(planner->arena, float, form.cols) : form.bias;
  return true;
}

// From here on, a function that peels returns NULL if x is NULL or has another form.
static const ing_expr *peel(const ing_expr *x, ing_expr_op op) { return x && x->op == op ? x->args[0] : NULL; }

static const ing_expr *peel_cast(const ing_expr *x, ing_dtype target, ing_dtype source) {
  return peel(x, ING_X_CAST) && x->target == target && x->args[0]->dtype == source ? x->args[0] : NULL;
}

static const ing_expr *peel_number(const ing_expr *x, ing_expr_op op, float *out_number) {
  const ing_expr *inner = beside_number(x, op, out_number);
  return fabsf(*out_number) < LARGEST_FACTOR ? inner : NULL;
}

static const ing_expr *peel_grid(const ing_expr *x, ing_cpu_grid *grid) {
  x = peel_number(x, ING_X_MUL, &grid->step);
  x = x ? peel(peel_clamp(x, &grid->low, &grid->high), ING_X_ROUND) : NULL;
  return -LARGEST_FACTOR < grid->low && grid->low <= grid->high && grid->high < LARGEST_FACTOR ? x : NULL;
}

static bool read_term(const linear_form *form, const ing_expr *x, ing_cpu_term *out_term) {
  const char *values = read_constant(form, x);
  const ing_access *read = x->op == ING_X_ARG ? &form->task->reads.items[x->slot] : NULL;
  const bool is_read = !values && read && read->dtype == x->dtype;
  *out_term = (ing_cpu_term){values, is_read ? x : NULL};
  return values || is_read;
}

// Returns x itself if it does not apply `op` to a term.
static const ing_expr *peel_term(const linear_form *form, const ing_expr *x, ing_expr_op op, ing_cpu_term *out_term) {
  for (int k = 1; x && x->op == op && k >= (op == ING_X_SUB); k--) {
    if (read_term(form, x->args[k], out_term)) {
      return x->args[1 - k];
    }
  }
  return x;
}

static bool is_moderate(const linear_form *form, ing_cpu_term term) {
  for (int64_t col = 0; term.values && col < form->cols; col++) {
    if (!(fabsf(((const float *)term.values)[col]) < LARGEST_FACTOR)) {
      return false;
    }
  }
  return !term.read;
}

// Of two addends, the outer one is the residual.
static const ing_expr *peel_dequantizing(const linear_form *form, const ing_expr *x, ing_cpu_requantizer *how) {
  *how = (ing_cpu_requantizer){ING_CPU_DEQUANTIZES, .ends_in_gelu = x->op == ING_X_GELU, .dtype = ING_F32};
  x = how->ends_in_gelu ? x->args[0] : x;
  for (int k = 0; x->op == ING_X_ADD && k < 2; k++) {
    const ing_expr *addend = x->args[k];
    if (x->args[1 - k]->op == ING_X_ADD && addend->op == ING_X_ARG &&
        form->task->reads.items[addend->slot].dtype == ING_F32) {
      form->plan->residual = addend;
      return x->args[1 - k];
    }
  }
  return x;
}

static const ing_expr *peel_saturation(const ing_expr *x, ing_cpu_requantizer *how) {
  float zero = 0;
  x = peel_cast(x, how->dtype, ING_F32);
  x = x && x->op == ING_X_ADD ? peel_number(x, ING_X_ADD, &zero) : x;
  if (fabsf(zero) > UINT8_MAX || zero != rintf(zero)) {
    return NULL;
  }
  how->zero = (int32_t)zero;
  how->last.low = (how->dtype == ING_I8 ? INT8_MIN : 0) - zero;
  how->last.high = how->last.low + UINT8_MAX;
  return peel(x, ING_X_ROUND);
}

static bool match_residual(const linear_form *form, const ing_expr *x, ing_cpu_requantizer *how) {
  x = peel_cast(peel_number(x, ING_X_MUL, &how->factor), ING_F32, ING_I32);
  if (peel(x, ING_X_SUB) && x->args[1]->op == ING_X_CONST &&
      ing_cpu_clamp(x->args[1]->constant.i, INT8_MIN, UINT8_MAX) == x->args[1]->constant.i) {
    how->residual_zero = (int32_t)x->args[1]->constant.i;
    x = x->args[0];
  }
  if (!x || x->op != ING_X_ARG) {
    return false;
  }
  const ing_dtype dtype = form->task->reads.items[x->slot].dtype;
  if (dtype != ING_U8 && dtype != ING_I8) {
    return false;
  }
  form->plan->residual = x;
  how->has_signed_residual = dtype == ING_I8;
  return true;
}

// Returns x itself if it has no middle.
static const ing_expr *peel_middle(const linear_form *form, const ing_expr *x, ing_cpu_requantizer *how) {
  for (int k = 0; x && (x->op == ING_X_ADD || x->op == ING_X_MUL) && k < 2; k++) {
    const ing_expr *inner = peel_grid(x->args[k], &how->first), *other = x->args[1 - k];
    if (inner && x->op == ING_X_ADD && match_residual(form, other, how)) {
      how->middle = ING_CPU_ADDS_RESIDUAL;
      return inner;
    }
    if (inner && x->op == ING_X_MUL &&
        peel_number(peel_number(peel_grid(other, &how->gate), ING_X_ADD, &how->shift), ING_X_MUL, &how->factor) ==
            x->args[k]) {
      how->middle = ING_CPU_GATES;
      return inner;
    }
  }
  return x;
}

static const ing_cpu_requantizer *match_requantizer(const linear_form *form) {
  const ing_write *write = &form->task->writes.items[0];
  ing_cpu_requantizer how = {.dtype = write->to.dtype};
  const bool gives_floats = how.dtype == ING_F32 && write->value->dtype == ING_F32;
  if (form->task->writes.count != 1 || (!gives_floats && how.dtype != ING_U8 && how.dtype != ING_I8)) {
    return NULL;
  }
  const ing_expr *x = gives_floats ? peel_grid(write->value, &how.last) : peel_saturation(write->value, &how);
  x = gives_floats && !x ? peel_dequantizing(form, write->value, &how) : peel_middle(form, x, &how);
  ing_cpu_epilogue_plan *plan = form->plan;
  x = peel_term(form, peel_term(form, x, ING_X_ADD, &plan->biases), ING_X_MUL, &plan->scales);
  x = peel_term(form, peel_cast(x, ING_F32, ING_I32), ING_X_SUB, &plan->offsets);
  const bool is_safe =
      how.middle == ING_CPU_DEQUANTIZES || (is_moderate(form, plan->scales) && is_moderate(form, plan->biases));
  const bool matches = x && x->op == ING_X_RESULT && (plan->scales.values || plan->scales.read) && is_safe;
  return matches ? ing_arena_copy(form->planner->arena, &how, 1, sizeof how) : NULL;
}

ing_cpu_epilogue_plan ing_cpu_plan_epilogue(ing_cpu_planner *planner, const ing_task *task, bool is_fused) {
  ing_cpu_epilogue_plan plan = {.code = ing_cpu_plan_code(planner, task)};
  plan.is_usual = is_fused && match_usual(planner, task, &plan);
  if (!is_fused) {
    const linear_form form = start_form(planner, task, &plan);
    plan.requantizer = match_requantizer(&form);
  }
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

static void bind_requantizer(ing_cpu_binder *binder, const ing_cpu_epilogue_plan *plan, const ing_cpu_axes *axes,
                             ing_cpu_epilogue *epilogue) {
  const ing_task *task = plan->code->task;
  ing_cpu_epilogue bound = {epilogue->vm, epilogue->size, .requantizer = plan->requantizer, .kernels = binder->kernels,
                            .plan = plan};
  const ing_expr *reads[] = {plan->residual, plan->offsets.read, plan->scales.read, plan->biases.read};
  ing_cpu_matrix *matrices[] = {&bound.residual, &bound.offsets, &bound.scales, &bound.biases};
  bool fits = plan->requantizer && axes->rank == 2 && bind_matrix(binder, &task->writes.items[0].to, axes, &bound.out);
  for (int i = 0; fits && i < ING_COUNT_OF(reads); i++) {
    fits = !reads[i] || bind_matrix(binder, &task->reads.items[reads[i]->slot], axes, matrices[i]);
  }
  if (fits && bound.offsets.pitch == 0 && bound.scales.pitch == 0 && bound.biases.pitch == 0) {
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
    epilogue.residual = ing_cpu_find_read_matrix(binder, plan->code->task);
    bind_requantizer(binder, plan, &axes, &epilogue);
  }
  return epilogue;
}

static char *element_of(const ing_cpu_worker *worker, ing_cpu_matrix matrix, int64_t row, int64_t col) {
  return matrix.view ? ing_cpu_address(worker, matrix.view) + row * matrix.pitch + col * matrix.view->size : NULL;
}

ing_cpu_output ing_cpu_open_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, int64_t row,
                                   int64_t col, char *spare, int64_t spare_pitch) {
  if (epilogue->vm) {
    return (ing_cpu_output){spare, spare_pitch};
  }
  ing_cpu_output out = epilogue->pattern;
  out.data = element_of(worker, epilogue->out, row, col);
  out.pitch = epilogue->out.pitch;
  out.scale = out.scale ? out.scale + col : NULL;
  out.bias = out.bias ? out.bias + col : (const float *)element_of(worker, epilogue->bias, 0, col);
  out.residual = element_of(worker, epilogue->residual, row, col);
  out.residual_pitch = epilogue->residual.pitch;
  return out;
}

static const void *find_term(const ing_cpu_worker *worker, ing_cpu_term term, ing_cpu_matrix read, int64_t col) {
  return term.values ? term.values + col * 4 : element_of(worker, read, 0, col);
}

ing_cpu_requantizing ing_cpu_start_requantizing(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker,
                                                ing_cpu_region region) {
  return (ing_cpu_requantizing){epilogue->requantizer,
                                element_of(worker, epilogue->out, region.row, region.col),
                                element_of(worker, epilogue->residual, region.row, region.col),
                                epilogue->out.pitch,
                                epilogue->residual.pitch,
                                find_term(worker, epilogue->plan->offsets, epilogue->offsets, region.col),
                                find_term(worker, epilogue->plan->scales, epilogue->scales, region.col),
                                find_term(worker, epilogue->plan->biases, epilogue->biases, region.col)};
}

void ing_cpu_fetch_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, ing_cpu_region region,
                          ing_cpu_fetcher *fetcher) {
  const ing_cpu_matrix matrices[] = {epilogue->residual, epilogue->out};
  for (int i = 0; i < ING_COUNT_OF(matrices); i++) {
    if (matrices[i].view) {
      ing_cpu_add_fetch(fetcher, element_of(worker, matrices[i], region.row, region.col), region.rows,
                        matrices[i].pitch, region.cols * matrices[i].view->size);
    }
  }
}
