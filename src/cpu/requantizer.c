// Matches a task's writes with the steps of a requantizer, from the outside in.
//
// Once a value has been rounded to one of 256 codes, anything that depends on the code alone becomes a table. That
// covers every activation between two quantisers, and the second copy, at another scale, that a Concat may want.
#include "cpu/requantizer.h"

#include <math.h>
#include <string.h>

#include "cpu/patterns.h"
#include "schedule/access.h"

#define LARGEST_FACTOR 1e6F  // six such multiplied together are still finite
#define LARGEST_ZERO 16384   // a code's distance from 0, which kernels add in 16 bits

typedef struct match {
  const ing_task *task;
  ing_cpu_requantizer how;
  const ing_expr *terms[ING_CPU_TERMS], *residual;
} match;

// A function that peels returns NULL if x is NULL or has another form.
static const ing_expr *peel(const ing_expr *x, ing_expr_op op) { return x && x->op == op ? x->args[0] : NULL; }

static const ing_expr *peel_to_float(const ing_expr *x) {
  return peel(x, ING_X_CAST) && x->target == ING_F32 && x->args[0]->dtype == ING_I32 ? x->args[0] : NULL;
}

static bool is_moderate(float number) { return fabsf(number) < LARGEST_FACTOR; }

static const ing_expr *peel_factor(const ing_expr *x, float *out_number) {
  const ing_expr *inner = ing_cpu_beside_number(x, ING_X_MUL, out_number);
  return inner && is_moderate(*out_number) ? inner : NULL;
}

static const ing_expr *peel_grid(const ing_expr *x, ing_cpu_grid *grid) {
  grid->step = 1;
  x = x->op == ING_X_MUL ? peel_factor(x, &grid->step) : x;
  x = x ? peel(ing_cpu_peel_clamp(x, &grid->low, &grid->high), ING_X_ROUND) : NULL;
  return x && is_moderate(grid->low) && is_moderate(grid->high) && grid->low <= grid->high ? x : NULL;
}

static const ing_access *find_read(const match *m, const ing_expr *x) {
  return x && x->op == ING_X_ARG ? &m->task->reads.items[x->slot] : NULL;
}

static bool is_term(const match *m, const ing_expr *x) {
  const ing_access *read = find_read(m, x);
  for (int axis = 0; read && axis < read->rank - 1; axis++) {
    if (!ing_access_is_uniform(read, axis)) {
      return false;
    }
  }
  return read || x->op == ING_X_CONST;
}

static const ing_expr *peel_term(match *m, const ing_expr *x, ing_expr_op op, int term) {
  for (int k = 1; x && x->op == op && k >= (op == ING_X_SUB); k--) {
    if (is_term(m, x->args[k])) {
      m->terms[term] = x->args[k];
      return x->args[1 - k];
    }
  }
  return NULL;
}

static bool match_byte_residual(match *m, const ing_expr *x) {
  x = peel_to_float(peel_factor(x, &m->how.residual_step));
  const bool has_zero = peel(x, ING_X_SUB) && x->args[1]->op == ING_X_CONST;
  const int64_t zero = has_zero ? x->args[1]->constant.i : 0;
  m->residual = has_zero ? x->args[0] : x;
  const ing_access *read = find_read(m, m->residual);
  m->how.residual_zero = (int32_t)zero;
  m->how.has_signed_residual = read && read->dtype == ING_I8;
  return read && (read->dtype == ING_U8 || read->dtype == ING_I8) && zero >= INT8_MIN && zero <= UINT8_MAX;
}

static bool match_float_residual(match *m, const ing_expr *x) {
  m->residual = x;
  return find_read(m, x) && find_read(m, x)->dtype == ING_F32;
}

static const ing_expr *peel_residual(match *m, const ing_expr *x, bool (*matches)(match *, const ing_expr *)) {
  for (int k = 0; x->op == ING_X_ADD && !m->residual && k < 2; k++) {
    if (matches(m, x->args[k])) {
      return x->args[1 - k];
    }
    m->residual = NULL;
  }
  return NULL;
}

static const ing_expr *peel_step(match *m, const ing_expr *x, unsigned step) {
  switch (step) {
    case ING_CPU_SNAPS: return peel_grid(x, &m->how.first);
    case ING_CPU_SHIFTS: return peel_term(m, x, ING_X_ADD, ING_CPU_SHIFT_TERMS);
    case ING_CPU_APPLIES_GELU: return peel(x, ING_X_GELU);
    case ING_CPU_STRETCHES: return peel_term(m, x, ING_X_MUL, ING_CPU_STRETCH_TERMS);
    case ING_CPU_ADDS_BYTES: return peel_residual(m, x, match_byte_residual);
    case ING_CPU_ADDS_FLOATS: return peel_residual(m, x, match_float_residual);
    case ING_CPU_MULTIPLIES: return m->how.steps & ING_CPU_DIVIDES ? NULL : peel_factor(x, &m->how.factor);
    case ING_CPU_DIVIDES:
      m->how.factor = peel(x, ING_X_DIV) && x->args[1]->op == ING_X_CONST ? (float)x->args[1]->constant.f : NAN;
      return is_moderate(1 / m->how.factor) ? x->args[0] : NULL;
    default: return peel_grid(x, &m->how.last);
  }
}

static bool match_scaled_sum(match *m, const ing_expr *x) {
  const ing_expr *unbiased = peel_term(m, x, ING_X_ADD, ING_CPU_BIASES);
  x = peel_to_float(peel_term(m, unbiased ? unbiased : x, ING_X_MUL, ING_CPU_SCALES));
  x = peel(x, ING_X_SUB) ? peel_term(m, x, ING_X_SUB, ING_CPU_OFFSETS) : x;
  return x && x->op == ING_X_RESULT;
}

// Matches x with as few as it can of `step` and those before it.
static bool match_steps(match *m, const ing_expr *x, unsigned step) {
  match tried = *m;
  if (step == 0 ? match_scaled_sum(&tried, x) : match_steps(&tried, x, step >> 1)) {
    *m = tried;
    return true;
  }
  tried = *m;
  tried.how.steps |= step;
  x = step ? peel_step(&tried, x, step) : NULL;
  const bool matches = x && match_steps(&tried, x, step >> 1);
  *m = matches ? tried : *m;
  return matches;
}

// If x tells apart only ING_CPU_CODES neighbouring values of a rounding, returns that rounding and sets the lowest.
static const ing_expr *find_rounding(const ing_expr *x, float *out_lowest) {
  const bool is_cast = x->op == ING_X_CAST && (x->target == ING_U8 || x->target == ING_I8);
  float high = 0, zero = 0;
  const ing_expr *inner = ing_cpu_peel_clamp(is_cast ? x->args[0] : x, out_lowest, &high);
  if (is_cast) {
    inner = inner->op == ING_X_ADD ? ing_cpu_beside_number(inner, ING_X_ADD, &zero) : inner;
    *out_lowest = (x->target == ING_I8 ? INT8_MIN : 0) - zero;
  }
  const bool is_code = (is_cast || high - *out_lowest < ING_CPU_CODES) && fabsf(*out_lowest) < LARGEST_ZERO &&
                       *out_lowest == rintf(*out_lowest);
  return is_code && peel(inner, ING_X_ROUND) && inner->dtype == ING_F32 ? inner : NULL;
}

uint8_t *ing_cpu_tabulate_write(ing_arena *arena, const ing_write *write, const ing_expr *part, const void *values) {
  uint32_t results[ING_CPU_CODES];
  memcpy(results, values, sizeof results);
  if ((write->to.dtype != ING_U8 && write->to.dtype != ING_I8) ||
      !ing_cpu_tabulate(ing_x_cast(write->value, write->to.dtype), part, results, ING_CPU_CODES)) {
    return NULL;
  }
  uint8_t *table = ING_NEW(arena, uint8_t, ING_CPU_CODES);
  for (int code = 0; code < ING_CPU_CODES; code++) {
    table[code] = (uint8_t)results[code];
  }
  return table;
}

bool ing_cpu_only_flips(const uint8_t *table) {
  for (int code = 0; code < ING_CPU_CODES; code++) {
    if (table[code] != (code ^ table[0])) {
      return false;
    }
  }
  return true;
}

typedef union code_values {
  float real[ING_CPU_CODES];
  int32_t whole[ING_CPU_CODES];
} code_values;

// As find_rounding, and lists the values of x from the lowest rounding up.
static const ing_expr *list_codes(const ing_expr *x, float *out_lowest, code_values *out_values) {
  const ing_expr *rounding = find_rounding(x, out_lowest);
  for (int i = 0; rounding && i < ING_CPU_CODES; i++) {
    out_values->real[i] = *out_lowest + (float)i;
  }
  return rounding && ing_cpu_tabulate(x, rounding, out_values, ING_CPU_CODES) ? rounding : NULL;
}

// Tries `code` as the part that all the writes depend on alone.
static bool match_code(ing_cpu_planner *planner, const ing_expr *code, match *m) {
  code_values values;
  float lowest = 0;
  const ing_expr *rounding = list_codes(code, &lowest, &values);
  const uint8_t *tables[2] = {0};
  bool is_known = rounding && match_steps(m, rounding->args[0], ING_CPU_DIVIDES);
  for (int i = 0; is_known && i < m->task->writes.count; i++) {
    tables[i] = ing_cpu_tabulate_write(planner->arena, &m->task->writes.items[i], code, &values);
    is_known = tables[i];
  }
  m->how.last = (ing_cpu_grid){lowest, lowest + UINT8_MAX, 1};
  m->how.table = tables[0];
  m->how.second_table = tables[1];
  return is_known;
}

static bool match_bytes(ing_cpu_planner *planner, match *m) {
  const ing_task *task = m->task;
  const ing_expr_list parts = ing_x_flatten(planner->arena, 1, &task->writes.items[0].value);
  for (int i = 0; task->writes.count <= 2 && i < parts.count; i++) {
    *m = (match){task};
    if (match_code(planner, parts.items[i], m)) {
      return true;
    }
  }
  return false;
}

const ing_expr *ing_cpu_match_halves(ing_arena *arena, const ing_write *write, ing_cpu_grid *out_grid) {
  const ing_expr_list parts = write->to.dtype == ING_I16 ? ing_x_flatten(arena, 1, &write->value) : (ing_expr_list){0};
  for (int i = parts.count - 1; i >= 0 && write->value->dtype == ING_I32; i--) {
    code_values values;
    float lowest = 0;
    const ing_expr *rounding = list_codes(parts.items[i], &lowest, &values);
    bool matches = rounding && ing_cpu_tabulate(write->value, parts.items[i], &values, ING_CPU_CODES);
    for (int code = 0; matches && code < ING_CPU_CODES; code++) {
      matches = values.whole[code] == (int32_t)lowest + code;
    }
    if (matches) {
      *out_grid = (ing_cpu_grid){lowest, lowest + UINT8_MAX, 1};
      return rounding->args[0];
    }
  }
  return NULL;
}

static bool match_writes(ing_cpu_planner *planner, match *m) {
  const ing_write *write = &m->task->writes.items[0];
  if (m->task->writes.count == 1 && write->to.dtype == ING_F32 && write->value->dtype == ING_F32) {
    m->how.steps = ING_CPU_GIVES_FLOATS;
    return match_steps(m, write->value, ING_CPU_SNAPS_LAST);
  }
  const ing_expr *x = m->task->writes.count == 1 ? ing_cpu_match_halves(planner->arena, write, &m->how.last) : NULL;
  m->how.steps = ING_CPU_SNAPS_LAST | ING_CPU_GIVES_HALVES;
  const bool matches = x ? match_steps(m, x, ING_CPU_DIVIDES) : match_bytes(planner, m);
  return matches && !(m->how.steps & ING_CPU_ADDS_FLOATS);
}

// The codes go to a write that needs no table, if there is one.
static void assign_writes(ing_arena *arena, const ing_task *task, ing_cpu_requantizer_plan *plan) {
  ing_cpu_requantizer *how = &plan->how;
  const uint8_t *const tables[] = {how->table, how->second_table};
  const int first = tables[1] && ing_cpu_only_flips(tables[1]);
  const bool is_direct = !tables[first] || ing_cpu_only_flips(tables[first]);
  plan->out = &task->writes.items[first].to;
  how->flip = is_direct && tables[first] ? tables[first][0] : 0;
  how->table = is_direct ? NULL : tables[first];
  if (tables[1]) {
    uint8_t *second = ING_NEW(arena, uint8_t, ING_CPU_CODES);
    for (int code = 0; code < ING_CPU_CODES; code++) {
      second[code ^ how->flip] = tables[1 - first][code];
    }
    how->second_table = second;
    plan->second = &task->writes.items[1 - first].to;
  }
}

// Only moderate constants may lead to a code, since a NaN would give the wrong one.
static bool read_term(ing_cpu_planner *planner, const match *m, int term, ing_cpu_term *out) {
  const ing_expr *x = m->terms[term];
  const bool leads_to_code = !(m->how.steps & ING_CPU_GIVES_FLOATS) && term != ING_CPU_OFFSETS;
  if (!x && leads_to_code && term == ING_CPU_BIASES) {
    x = ing_x_number(planner->schedule->graph, ING_F32, 0);
  }
  const float *values = x ? ing_cpu_read_columns(planner, m->task, x) : NULL;
  *out = (ing_cpu_term){(const char *)values, values ? NULL : find_read(m, x)};
  for (int64_t col = 0; values && leads_to_code && col < ing_cpu_listed_columns(m->task); col++) {
    if (!is_moderate(values[col])) {
      return false;
    }
  }
  return !x || values || (out->read && out->read->dtype == x->dtype && !leads_to_code);
}

static bool may_overflow(const ing_task *task, const ing_cpu_requantizer_plan *plan) {
  const ing_cpu_grid *first = &plan->how.first;
  if (plan->how.steps == (ING_CPU_SNAPS | ING_CPU_ADDS_BYTES)) {
    return !is_moderate(fmaxf(-first->low, first->high) * first->step);
  }
  bool may = plan->how.steps != 0;
  for (int64_t col = 0; !may && col < ing_cpu_listed_columns(task); col++) {
    may = fabsf(((const float *)plan->terms[ING_CPU_SCALES].values)[col]) > 0.99F;
  }
  return may;
}

const ing_cpu_requantizer_plan *ing_cpu_plan_requantizer(ing_cpu_planner *planner, const ing_task *task) {
  match m = {task};
  if (!match_writes(planner, &m)) {
    return NULL;
  }
  ing_cpu_requantizer_plan plan = {m.how, .residual = find_read(&m, m.residual)};
  for (int term = 0; term < ING_CPU_TERMS; term++) {
    if (!read_term(planner, &m, term, &plan.terms[term])) {
      return NULL;
    }
  }
  plan.how.steps |=
      !(m.how.steps & (ING_CPU_GIVES_FLOATS | ING_CPU_GIVES_HALVES)) && may_overflow(task, &plan) ? ING_CPU_CLAMPS : 0;
  assign_writes(planner->arena, task, &plan);
  plan.how.residual_shift = (float)-plan.how.residual_zero * plan.how.residual_step;
  plan.how.zeros = plan.how.steps & ING_CPU_GIVES_FLOATS ? 0 : (uint16_t)(int)-plan.how.last.low * 0x00010001U;
  plan.how.flips = plan.how.flip * 0x01010101U;
  plan.how.look_up = planner->kernels->narrow->find_look_up(planner->kernels->extensions);
  return ing_arena_copy(planner->arena, &plan, 1, sizeof plan);
}
