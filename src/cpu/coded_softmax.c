// Softmax whose results are quantised at once, as in the attention of a Q/DQ model. Each row takes one loop to its
// exponentials, and one to the 16-bit integers that the next product reads.
#include <float.h>
#include <math.h>

#include "cpu/patterns.h"
#include "cpu/requantizer.h"
#include "cpu/vm.h"
#include "schedule/access.h"

#define LONGEST_ROW 16384

typedef struct softmax_plan {
  const ing_cpu_code *scores;
  const ing_access *source;  // if not NULL, the kernel reads the scores from here itself
  ing_cpu_row_coding coding;
} softmax_plan;

typedef struct bound_softmax {
  const ing_cpu_kernels *kernels;
  const ing_cpu_row_coding *coding;
  const ing_cpu_vm *scores;  // NULL if they are read from `source`
  ing_cpu_view source, out;
  int64_t tile_rows, job_rows, pitch;
} bound_softmax;

static void run_softmax(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_softmax *softmax = state;
  const ing_cpu_view *out = &softmax->out;
  const int64_t end = ing_min((job + 1) * softmax->job_rows, out->shape[0]), cols = out->shape[1];
  const ing_cpu_block spare = {worker->scratch, softmax->pitch, 4};
  for (int64_t row = job * softmax->job_rows; row < end; row += softmax->tile_rows) {
    const int64_t rows = ing_min(end - row, softmax->tile_rows);
    const ing_cpu_view *source = &softmax->source;
    ing_cpu_block scores = spare;
    if (softmax->scores) {
      ing_cpu_run_region(softmax->scores, worker, (ing_cpu_region){row, rows, 0, cols}, spare);
    } else {
      scores =
          (ing_cpu_block){ing_cpu_address(worker, source) + row * source->strides[0], source->strides[0], source->size};
    }
    softmax->kernels->narrow->code_softmax(
        softmax->coding, (ing_cpu_block){ing_cpu_address(worker, out) + row * out->strides[0], out->strides[0]}, scores,
        spare, rows, cols);
  }
}

static void bind_softmax(ing_cpu_binder *binder, const void *state) {
  const softmax_plan *plan = state;
  const ing_task *task = plan->scores->task;
  bound_softmax *softmax = ING_NEW(binder->arena, bound_softmax, 1);
  *softmax =
      (bound_softmax){binder->kernels, &plan->coding, .out = ing_cpu_bind_view(binder, &task->writes.items[0].to)};
  const int64_t rows = softmax->out.shape[0], cols = softmax->out.shape[1];
  if (rows == 0 || cols == 0) {
    return;
  }
  if (plan->source) {
    softmax->source = ing_cpu_bind_view(binder, plan->source);
  } else {
    softmax->scores = ing_cpu_bind_matrix_vm(binder, plan->scores, softmax->out.shape);
  }
  softmax->pitch = ing_round_up(cols, binder->kernels->lanes) * 4;
  softmax->tile_rows = ing_cpu_clamp(ING_CPU_TILE / cols, 1, ING_CPU_SOFTMAX_ROWS);
  const double cycles = (double)rows * (double)cols * 10 / binder->kernels->lanes;
  softmax->job_rows = ing_divide_up(rows, ing_cpu_job_target(binder, cycles));
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, softmax->tile_rows * softmax->pitch);
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_softmax, softmax, ing_divide_up(rows, softmax->job_rows)}, cycles);
}

// The expression of the probabilities, if the task's reductions are those of a softmax; or NULL.
static const ing_expr *find_probability(const ing_task *task) {
  const ing_reduction *reductions = task->reductions.items;
  if (task->kind != ING_TASK_ROWS || task->space.rank != 2 || task->reductions.count != 2 ||
      reductions[0].reducer != ING_REDUCE_MAX || reductions[1].reducer != ING_REDUCE_SUM ||
      reductions[0].value->dtype != ING_F32) {
    return NULL;
  }
  const ing_expr *score = reductions[0].value;
  const ing_expr *power = ing_x_unary(ING_X_EXP, ing_x_sub(score, ing_x_result(score->graph, 0, ING_F32)));
  return reductions[1].value == power ? ing_x_div(power, ing_x_result(score->graph, 1, ING_F32)) : NULL;
}

// Some exports replace the NaN of a row that is all masked.
static bool is_probability(const ing_expr *x, const ing_expr *probability) {
  const ing_expr *is_number = ing_x_eq(probability, probability);
  return x == probability || (x && x->op == ING_X_SELECT && x->args[2] == probability &&
                              x->args[0] == ing_x_eq(is_number, ing_x_like(is_number, 0)));
}

static bool match_coding(ing_arena *arena, const ing_write *write, const ing_expr *probability,
                         ing_cpu_row_coding *out) {
  const ing_expr *scaled = ing_cpu_match_halves(arena, write, &out->grid);
  if (!scaled) {
    return false;
  }
  const bool divides = scaled->op == ING_X_DIV && scaled->args[1]->op == ING_X_CONST;
  const ing_expr *x = divides ? scaled->args[0] : ing_cpu_beside_number(scaled, ING_X_MUL, &out->factor);
  out->factor = divides ? (float)(1 / scaled->args[1]->constant.f) : out->factor;
  union {
    float probability;
    int32_t stored;
  } undefined = {NAN};
  const bool matches = is_probability(x, probability) && fabsf(out->factor) <= FLT_MAX &&
                       ing_cpu_tabulate(write->value, probability, &undefined, 1);
  out->undefined = undefined.stored;
  return matches;
}

// Scores that are floats as they lie, or dequantised bytes, whose zero point makes no difference.
static const ing_access *find_source(const ing_task *task, const ing_expr *x, float *out_step) {
  const ing_expr *code = ing_cpu_beside_number(x, ING_X_MUL, out_step);
  const bool is_coded = code && code->op == ING_X_CAST && code->target == ING_F32 && *out_step > 0 && *out_step < 1e6F;
  x = is_coded ? code->args[0] : x;
  x = is_coded && x->op == ING_X_SUB && x->args[1]->op == ING_X_CONST && x->args[1]->constant.i >= 0 &&
              x->args[1]->constant.i <= UINT8_MAX
          ? x->args[0]
          : x;
  const ing_access *read = x->op == ING_X_ARG ? &task->reads.items[x->slot] : NULL;
  return read && read->dtype == (is_coded ? ING_U8 : ING_F32) && ing_access_is_dense(read, 1) ? read : NULL;
}

ing_cpu_step ing_cpu_plan_coded_softmax(ing_cpu_planner *planner, const ing_task *task) {
  const ing_expr *probability = find_probability(task);
  softmax_plan plan = {0};
  if (!probability || task->writes.count != 1 || !ing_access_is_dense(&task->writes.items[0].to, 1) ||
      ing_dim_typical(task->space.dims[1]) > LONGEST_ROW ||
      !match_coding(planner->arena, &task->writes.items[0], probability, &plan.coding)) {
    return (ing_cpu_step){0};
  }
  plan.source = find_source(task, task->reductions.items[0].value, &plan.coding.step);
  plan.scores = ing_cpu_plan_value(planner, task, task->reductions.items[0].value);
  return ing_cpu_make_step(planner, bind_softmax, ing_arena_copy(planner->arena, &plan, 1, sizeof plan), "softmax_i16");
}
