// Puts a task's expressions in order, and finds the axes to walk them on.
#include "cpu/vm.h"

#define SHORTEST_RUN 32

typedef struct code_builder {
  ing_cpu_planner *planner;
  ing_cpu_code *code;
  ing_table numbers;  // from an expression to its node's number
} code_builder;

static int *find_number(code_builder *builder, const ing_expr *x) {
  return ing_table_find(&builder->numbers, &x->id, sizeof x->id);
}

static void add_root(code_builder *builder, ing_cpu_fate fate, int index, const ing_expr *value) {
  ing_arena *arena = builder->planner->arena;
  ing_cpu_code *code = builder->code;
  const ing_expr_list list = ing_x_flatten(arena, 1, &value);
  for (int i = 0; i < list.count; i++) {
    const ing_expr *x = list.items[i];
    if (find_number(builder, x)) {
      continue;
    }
    int *numbers = ING_NEW(arena, int, x->arg_count + 1);  // its operands', then its own
    for (int k = 0; k < x->arg_count; k++) {
      numbers[k] = *find_number(builder, x->args[k]);
    }
    numbers[x->arg_count] = ING_PUSH(arena, code->nodes, (ing_cpu_node){x, numbers});
    *ing_table_slot(&builder->numbers, &x->id, sizeof x->id) = &numbers[x->arg_count];
    if (x->op == ING_X_ARG || x->op == ING_X_LOAD) {
      ing_cpu_use(builder->planner, &code->task->reads.items[x->slot]);
    }
  }
  ING_PUSH(arena, code->roots, (ing_cpu_root){fate, index, *find_number(builder, value), code->nodes.count});
}

static code_builder start_code(ing_cpu_planner *planner, const ing_task *task) {
  ing_cpu_code *code = ING_NEW(planner->arena, ing_cpu_code, 1);
  code->task = task;
  return (code_builder){planner, code, {.arena = planner->arena}};
}

const ing_cpu_code *ing_cpu_plan_code(ing_cpu_planner *planner, const ing_task *task) {
  code_builder builder = start_code(planner, task);
  for (int i = 0; i < task->reductions.count; i++) {
    add_root(&builder, ING_CPU_FOLD, i, task->reductions.items[i].value);
  }
  for (int i = 0; i < task->writes.count; i++) {
    const ing_write *write = &task->writes.items[i];
    const ing_expr *value = write->value;
    const bool is_cast = value->op == ING_X_CAST && value->target == write->to.dtype;
    if (value->dtype != ing_compute_type(write->to.dtype)) {
      value = ing_x_cast(value, write->to.dtype);
    } else if (is_cast && value->args[0]->dtype == value->dtype) {
      value = value->args[0];  // storing it rounds in the same way
    }
    add_root(&builder, ING_CPU_WRITE, i, value);
  }
  return builder.code;
}

const ing_cpu_code *ing_cpu_plan_value(ing_cpu_planner *planner, const ing_task *task, const ing_expr *value) {
  code_builder builder = start_code(planner, task);
  add_root(&builder, ING_CPU_KEEP, 0, value);
  return builder.code;
}

double ing_cpu_code_cycles(const ing_cpu_code *code) { return 0.2 * (code->nodes.count + code->roots.count); }

// Counts the tensors over the space for which stride[outer] == factor * stride[inner], with 1 standing in for the
// stride along an `inner` of -1. Returns how many there are in all.
static int count_strides(const ing_cpu_binder *binder, const ing_cpu_code *code, int outer, int inner, int64_t factor,
                         int *out_matches) {
  int total = 0;
  *out_matches = 0;
  for (int i = 0; i < code->nodes.count + code->roots.count; i++) {
    const ing_access *access = NULL;
    if (i < code->nodes.count) {
      const ing_expr *x = code->nodes.items[i].expr;
      access = x->op == ING_X_ARG ? &code->task->reads.items[x->slot] : NULL;
    } else {
      const ing_cpu_root *root = &code->roots.items[i - code->nodes.count];
      access = root->fate == ING_CPU_WRITE ? &code->task->writes.items[root->index].to : NULL;
    }
    if (access) {
      const int64_t unit = inner < 0 ? 1 : ing_dim_eval(access->strides[inner], binder->symbols);
      *out_matches += ing_dim_eval(access->strides[outer], binder->symbols) == factor * unit;
      total++;
    }
  }
  return total;
}

bool ing_cpu_can_merge(const ing_cpu_binder *binder, const ing_cpu_code *code, int outer, int inner, int64_t extent) {
  for (int i = 0; i < code->nodes.count; i++) {
    const ing_expr *x = code->nodes.items[i].expr;
    if (x->op == ING_X_INDEX && (x->slot == outer || x->slot == inner)) {
      return false;
    }
  }
  int matches = 0;
  const int total = count_strides(binder, code, outer, inner, extent, &matches);
  return matches == total;
}

void ing_cpu_add_axes(const ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents, int first,
                      int end, ing_cpu_axes *axes) {
  const int start = axes->rank;
  for (int axis = first; axis < end; axis++) {
    if (extents[axis] == 1) {
      continue;
    }
    if (axes->rank == start || !ing_cpu_can_merge(binder, code, axes->source[axes->rank - 1], axis, extents[axis])) {
      axes->extents[axes->rank++] = 1;
    }
    axes->source[axes->rank - 1] = axis;
    axes->extents[axes->rank - 1] *= extents[axis];
  }
  if (axes->rank == start) {
    axes->source[axes->rank] = -1;
    axes->extents[axes->rank++] = 1;
  }
}

ing_cpu_axes ing_cpu_matrix_axes(const ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents) {
  const int last = code->task->space.rank - 1;
  ing_cpu_axes axes = {0};
  ing_cpu_add_axes(binder, code, extents, 0, last, &axes);
  ing_cpu_add_axes(binder, code, extents, last, last + 1, &axes);
  return axes;
}

const ing_cpu_vm *ing_cpu_bind_matrix_vm(ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents) {
  const ing_cpu_axes axes = ing_cpu_matrix_axes(binder, code, extents);
  return ing_cpu_bind_vm(binder, code, &axes, (ing_cpu_vm_options){.result_form = ING_CPU_FULL});
}

void ing_cpu_move_axis(ing_cpu_axes *axes, int from, int to) {
  const int source = axes->source[from];
  const int64_t extent = axes->extents[from];
  for (int axis = from; axis < to; axis++) {
    axes->source[axis] = axes->source[axis + 1];
    axes->extents[axis] = axes->extents[axis + 1];
  }
  axes->source[to] = source;
  axes->extents[to] = extent;
}

// Whether a load takes neighbouring elements as a position grows along an axis of the space.
static bool loads_run(const ing_cpu_binder *binder, const ing_cpu_code *code, const ing_expr *load, int source) {
  for (int k = 0; k < load->arg_count; k++) {
    const ing_expr *index = load->args[k];
    if (index->op == ING_X_ADD) {
      index = index->args[index->args[0]->op != ING_X_INDEX];
    }
    if (index->op == ING_X_INDEX && index->slot == source &&
        ing_dim_eval(code->task->reads.items[load->slot].strides[k], binder->symbols) == 1) {
      return true;
    }
  }
  return false;
}

int ing_cpu_find_lane_axis(const ing_cpu_binder *binder, const ing_cpu_code *code, const ing_cpu_axes *axes) {
  int best = axes->rank - 1, most = ing_cpu_count_adjacent(binder, code, axes, best);
  for (int axis = best - 1; axis >= 0; axis--) {
    const int count =
        axes->extents[axis] >= ING_CPU_FEWEST_LANES ? ing_cpu_count_adjacent(binder, code, axes, axis) : 0;
    best = count > most ? axis : best;
    most = count > most ? count : most;
  }
  return best;
}

int ing_cpu_count_adjacent(const ing_cpu_binder *binder, const ing_cpu_code *code, const ing_cpu_axes *axes, int axis) {
  int matches = 0;
  if (axes->source[axis] >= 0) {
    count_strides(binder, code, axes->source[axis], -1, 1, &matches);
  }
  // A load that has to go element by element costs far more than a transposed tensor.
  for (int i = 0; i < code->nodes.count; i++) {
    const ing_expr *x = code->nodes.items[i].expr;
    matches +=
        x->op == ING_X_LOAD && axes->extents[axis] >= SHORTEST_RUN && loads_run(binder, code, x, axes->source[axis])
            ? 8
            : 0;
  }
  return matches;
}
