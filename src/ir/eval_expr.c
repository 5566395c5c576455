// Evaluates an expression over a space, one operation at a time for a chunk of positions.
#include "ir/apply.h"
#include "ir/eval.h"
#include "ir/tensor.h"

typedef struct instruction {
  const ing_expr *x;
  const ing_scalar *args[ING_MAX_RANK];
  ing_scalar *values;
} instruction;

struct ing_expr_runner {
  const ing_evaluation *evaluation;
  ing_tensor space;    // its strides turn a position's number into its indices
  ing_tensor *merged;  // the inputs
  int count;
  instruction *instructions;
};

ing_expr_runner *ing_start_expr(const ing_evaluation *e, int rank, const int64_t *space) {
  const ing_expr_list parts = ing_x_flatten(e->arena, 1, &e->node->expr);
  ing_expr_runner *runner = ING_NEW(e->arena, ing_expr_runner, 1);
  *runner = (ing_expr_runner){e, ing_dense_tensor(ING_I64, rank, space, NULL),
                              ING_NEW(e->arena, ing_tensor, e->node->input_count + 1), parts.count,
                              ING_NEW(e->arena, instruction, parts.count)};
  for (int i = 0; i < e->node->input_count; i++) {
    runner->merged[i] = ing_tensor_merge_axes(&e->inputs[i]);
  }
  const int64_t width = runner->space.count < ING_CHUNK ? runner->space.count : ING_CHUNK;
  for (int i = 0; i < parts.count; i++) {
    instruction *step = &runner->instructions[i];
    step->x = parts.items[i];
    step->values = ING_NEW(e->arena, ing_scalar, width + 1);
    for (int k = 0; k < step->x->arg_count; k++) {
      step->args[k] = runner->instructions[ing_x_position(&parts, step->x->args[k])].values;
    }
    for (int j = 0; j < width && (step->x->op == ING_X_CONST || step->x->op == ING_X_DIM); j++) {
      step->values[j] = j == 0 ? ing_x_eval(step->x, e->symbols) : step->values[0];
    }
  }
  return runner;
}

static void run_index(const ing_tensor *space, const instruction *step, int64_t first, int count) {
  const int64_t period = space->strides[step->x->slot];
  const int64_t extent = space->shape[step->x->slot];
  int64_t phase = first % period;
  int64_t index = first / period % extent;
  for (int i = 0; i < count; i++) {
    step->values[i].i = index;
    if (++phase == period) {
      phase = 0;
      index = index + 1 == extent ? 0 : index + 1;
    }
  }
}

static void run_load(const ing_tensor *source, const instruction *step, int count) {
  for (int i = 0; i < count; i++) {
    int64_t offset = 0;
    bool inside = true;
    for (int axis = 0; axis < source->rank && inside; axis++) {
      const int64_t index = step->args[axis][i].i;
      inside = index >= 0 && index < source->shape[axis];
      offset += inside ? index * source->strides[axis] : 0;
    }
    step->values[i] = inside ? ing_read_element(source->dtype, source->data, offset) : (ing_scalar){0};
  }
}

static void run_check(const ing_evaluation *e, const instruction *step, int count) {
  for (int i = 0; i < count; i++) {
    step->values[i] = step->args[0][i];
    if (step->values[i].i < 0 || step->values[i].i >= step->args[1][i].i) {
      ing_raise(e->arena, ing_fault_error(e->node->graph, step->x->slot));
    }
  }
}

const ing_scalar *ing_run_expr(ing_expr_runner *runner, int64_t first, int count, const ing_scalar *results) {
  for (int i = 0; i < runner->count; i++) {
    const instruction *step = &runner->instructions[i];
    switch (step->x->op) {
      case ING_X_CONST:
      case ING_X_DIM: break;
      case ING_X_INDEX: run_index(&runner->space, step, first, count); break;
      case ING_X_ARG: ing_tensor_read(&runner->merged[step->x->slot], first, count, step->values); break;
      case ING_X_LOAD: run_load(&runner->evaluation->inputs[step->x->slot], step, count); break;
      case ING_X_RESULT: ing_read_elements(ING_I64, results, 1, step->values, count); break;
      case ING_X_CHECK: run_check(runner->evaluation, step, count); break;
      default: ing_apply(step->x, step->args, step->values, count);
    }
  }
  return runner->instructions[runner->count - 1].values;
}
