// Helpers for the plain kernel families.
#include "cuda/plain/plain.h"

#include <math.h>

#include "cuda/launch.h"

int64_t ing_power_of_two_above(int64_t value) {
  return value <= 1 ? 1 : value > INT64_C(1) << 62 ? INT64_C(1) << 62 : INT64_C(1) << (64 - __builtin_clzll(value - 1));
}

static const ing_expr *move_index(void *state, const ing_expr *x) {
  const int *new_axes = state;
  return x->op == ING_X_INDEX ? ing_x_index(x->graph, new_axes[x->slot]) : x;
}

static void permute_access(ing_access *access, const int *order) {
  const ing_access old = *access;
  for (int k = 0; k < old.rank; k++) {
    access->shape[k] = old.shape[order[k]];
    access->strides[k] = old.strides[order[k]];
  }
}

uint64_t ing_reads_over_space(const ing_offer *offer, const ing_task *task) {
  ing_arena *arena = offer->arena;
  const ing_expr_list all = ing_task_exprs(arena, task);
  return ing_x_uses(arena, all.count, all.items).args;
}

#define COPY_LIST(arena, list)     \
  ((list).capacity = (list).count, \
   (list).items = ing_arena_copy(arena, (list).items, (list).count, sizeof(*(list).items)))

ing_task *ing_copy_task(const ing_offer *offer, const ing_task *task) {
  ing_task *copy = ing_arena_copy(offer->arena, task, 1, sizeof(*task));
  COPY_LIST(offer->arena, copy->reads);
  COPY_LIST(offer->arena, copy->writes);
  COPY_LIST(offer->arena, copy->reductions);
  return copy;
}

bool ing_reads_what_is_written(const ing_task *reader, const ing_task *writer) {
  for (int r = 0; r < reader->reads.count; r++) {
    for (int w = 0; w < writer->writes.count; w++) {
      if (reader->reads.items[r].buffer == writer->writes.items[w].to.buffer) {
        return true;
      }
    }
  }
  return false;
}

bool ing_is_passed_on(const ing_offer *offer, const ing_task *task) {
  if (task->writes.count != 1) return false;
  const ing_buffer *buffer = &offer->schedule->buffers.items[task->writes.items[0].to.buffer];
  return buffer->kind == ING_BUFFER_TEMPORARY && buffer->last_task == task + 1 - offer->schedule->tasks.items;
}

ing_task *ing_permute_task(const ing_offer *offer, const ing_task *task, const int *order) {
  ing_task *copy = ing_copy_task(offer, task);
  int new_axes[ING_MAX_RANK];
  for (int k = 0; k < task->space.rank; k++) {
    new_axes[order[k]] = k;
    copy->space.dims[k] = task->space.dims[order[k]];
  }
  const uint64_t over_space = ing_reads_over_space(offer, task);
  for (int slot = 0; slot < copy->reads.count; slot++) {
    if (over_space >> slot & 1) {
      permute_access(&copy->reads.items[slot], order);
    }
  }
  for (int i = 0; i < copy->writes.count; i++) {
    permute_access(&copy->writes.items[i].to, order);
    copy->writes.items[i].value = ing_x_rewrite(task->writes.items[i].value, move_index, new_axes);
  }
  for (int i = 0; i < copy->reductions.count; i++) {
    copy->reductions.items[i].value = ing_x_rewrite(task->reductions.items[i].value, move_index, new_axes);
  }
  return copy;
}

int ing_gathered_length(const ing_offer *offer, const ing_task *task, int axis) {
  const ing_expr_list all = ing_task_exprs(offer->arena, task);
  int length = 0;
  for (int i = 0; i < all.count; i++) {
    const ing_expr *x = all.items[i];
    for (int k = 0; x->op == ING_X_LOAD && k < x->arg_count; k++) {
      const ing_access *access = &task->reads.items[x->slot];
      if (x->args[k]->op == ING_X_INDEX && x->args[k]->slot == axis && ing_dim_is(access->strides[k], 1)) {
        length = (int)fmax(length, fmin(8, ing_access_alignment(access, k)));
      }
    }
  }
  return length;
}

int ing_natural_width(const ing_offer *offer, const ing_task *task) {
  const uint64_t over_space = ing_reads_over_space(offer, task);
  int width = (int)fmax(1, ing_gathered_length(offer, task, task->space.rank - 1));
  int widest_type = 1;
  for (int i = 0; i < task->reads.count + task->writes.count; i++) {
    const bool written = i >= task->reads.count;
    const ing_access *access = ing_task_access(task, task->operands.count + i);
    if (written || over_space >> i & 1) {
      const int length = ing_vector_length(offer, access, 16, written);
      const int size = (int)ing_dtype_size(access->dtype);
      width = length > width ? length : width;
      widest_type = size > widest_type && !ing_access_is_uniform(access, access->rank - 1) ? size : widest_type;
    }
  }
  const int64_t extent = ing_power_of_two_above(ing_dim_upper(task->space.dims[task->space.rank - 1]));
  width = width * widest_type > 32 ? 32 / widest_type : width;
  return width < extent ? width : (int)extent;
}

ing_dim ing_space_count(const ing_task *task, int first, int end) {
  return ing_dim_product(ing_dim_graph(task->space.dims[0]), end - first, task->space.dims + first);
}

ing_access ing_scratch_access(ing_offer *offer, ing_dtype dtype, ing_dim count) {
  ing_graph *graph = offer->schedule->graph;
  return (ing_access){.buffer = ing_add_scratch(offer, dtype, count),
                      .dtype = dtype,
                      .rank = 1,
                      .offset = ing_dim_const(graph, 0),
                      .shape = {count},
                      .strides = {ing_dim_const(graph, 1)}};
}

ing_access ing_scratch_matrix(ing_offer *offer, ing_dtype dtype, ing_dim rows, ing_dim columns) {
  ing_access matrix = ing_scratch_access(offer, dtype, ing_dim_mul(rows, columns));
  matrix.rank = 2;
  matrix.shape[0] = rows;
  matrix.strides[1] = matrix.strides[0];
  matrix.shape[1] = matrix.strides[0] = columns;
  return matrix;
}

ing_task *ing_scratch_task(const ing_offer *offer, ing_task_kind kind, const ing_access *to, ing_dtype result) {
  ing_task *task = ING_NEW(offer->arena, ing_task, 1);
  *task = (ing_task){.kind = kind, .space = {to->rank}};
  for (int k = 0; k < to->rank; k++) task->space.dims[k] = to->shape[k];
  const ing_expr *value = ing_x_result(offer->schedule->graph, 0, result);
  ING_PUSH(offer->arena, task->writes, (ing_write){.to = *to, .value = value, .overflow_fault = -1});
  return task;
}

const char *ing_reducer_type(ing_launch *launch, ing_reducer reducer, ing_dtype dtype) {
  static const char *const names[] = {
      [ING_REDUCE_SUM] = "Sum",        [ING_REDUCE_PRODUCT] = "Product", [ING_REDUCE_MAX] = "Max",
      [ING_REDUCE_MIN] = "Min",        [ING_REDUCE_ARGMAX] = "ArgMax",   [ING_REDUCE_ARGMIN] = "ArgMin",
      [ING_REDUCE_REPLACE] = "Replace"};
  return ing_format(launch, "%s<ing_%s>", names[reducer], ing_dtype_suffix(ing_compute_type(dtype)));
}

void ing_emit_size(ing_launch *launch, const char *name, ing_dim dim) {
  ing_emit(launch, "ING_DEVICE index_t %s(const Params &p) { return %s; }\n", name, ing_emit_dim(launch, dim));
}

void ing_emit_divider(ing_launch *launch, const char *name, ing_dim divisor) {
  ing_emit(launch, "ING_DEVICE index_t %s(const Params &p, index_t x) { return %s; }\n", name,
           ing_emit_quotient(launch, "x", divisor));
}

double ing_streaming_us(const ing_offer *offer, double bytes, double blocks) {
  const double multiprocessor_bytes_per_us = 5e4;
  const double launch_us = offer->gpu->has_dependent_launch ? 1.0 : 2.5;
  return launch_us +
         bytes / fmin(0.85e-6 * offer->gpu->bytes_per_second, fmax(blocks, 1) * multiprocessor_bytes_per_us);
}

double ing_task_us(const ing_offer *offer, const ing_task *task) {
  return ing_streaming_us(offer, ing_task_estimate(offer->schedule, task, NULL).bytes, INFINITY);
}

bool ing_is_long(const ing_offer *offer, const ing_task *task) {
  return !offer->gpu->has_dependent_launch || ing_task_us(offer, task) > 20;
}

void ing_emit_element(ing_launch *launch, const char *name, const ing_access *access) {
  const int last = access->rank - 1;
  const char *pointer = ing_emit_pointer(launch, access, false);
  const char *offset = ing_emit_offset(launch, "row", last, access->shape, access->strides);
  ing_emit(launch,
           "ING_DEVICE auto %s(const Params &p, index_t row, index_t i) { return ing_load_%s(%s[%s + i * %s]); }\n",
           name, ing_dtype_suffix(access->dtype), pointer, offset, ing_emit_dim(launch, access->strides[last]));
}

void ing_emit_elements(ing_launch *launch, const char *name, const ing_access *access, int width) {
  const int last = access->rank - 1;
  const char *pointer = ing_emit_pointer(launch, access, false);
  const char *offset = ing_emit_offset(launch, "row", last, access->shape, access->strides);
  const char *stride = ing_emit_dim(launch, access->strides[last]);
  const char *length = ing_emit_dim(launch, access->shape[last]);
  ing_emit(launch,
           "ING_DEVICE auto %s(const Params &p, index_t row, index_t i) {\n  %s lanes;\n"
           "  lanes.load(%s + (%s + i * %s), %s, %s - i);\n  return lanes;\n}\n",
           name, ing_lanes_type(launch, access, width, false), pointer, offset, stride, stride, length);
}

ing_dtype ing_index_dtype(const ing_offer *offer) { return offer->state->plan->wide ? ING_I64 : ING_I32; }

double ing_special_ops(const ing_offer *offer, const ing_task *task) {
  const ing_expr_list all = ing_task_exprs(offer->arena, task);
  double count = 0;
  for (int i = 0; i < all.count; i++) {
    count += all.items[i]->op >= ING_X_SQRT && all.items[i]->op <= ING_X_GELU;
  }
  return count;
}

void ing_emit_block_index(ing_launch *launch, int cluster) {
  ing_emit(launch,
           "ING_DEVICE unsigned block_index(const Params &p) { return (%s ? gridDim.x - 1 - blockIdx.x : blockIdx.x) / "
           "%d; }\n",
           ing_emit_backwards(launch), cluster);
}
