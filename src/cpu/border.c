// Recognises select(inside a box, a shifted load, a number), and does it with block copies.
#include "cpu/border.h"

#include <string.h>

#define LARGEST_CONDITION 128
#define LARGEST_NUMBER INT32_MAX

typedef struct bound_border {
  ing_cpu_view from, to;
  int value;
  int first, last;  // jobs divide the first axis; the last stands for all those after it too
  int64_t job_length;
  // By axis of the output: the part that is copied, and the input's stride.
  int64_t low[ING_MAX_RANK], high[ING_MAX_RANK], strides[ING_MAX_RANK];
} bound_border;

// A position on an axis plus a number; the number alone if the axis is -1.
typedef struct position {
  int axis;
  int64_t shift;
} position;

static bool read_number(const ing_cpu_binder *binder, const ing_expr *x, int64_t *out) {
  if (x->dtype != ING_I64 || (x->op != ING_X_CONST && x->op != ING_X_DIM)) {
    return false;
  }
  *out = x->op == ING_X_CONST ? x->constant.i : ing_dim_eval(x->dim, binder->symbols);
  return -LARGEST_NUMBER < *out && *out < LARGEST_NUMBER;
}

static bool read_position(const ing_cpu_binder *binder, const ing_expr *x, position *out) {
  *out = (position){-1, 0};
  if (x->op == ING_X_SUB && read_number(binder, x->args[1], &out->shift)) {
    out->shift = -out->shift;
    out->axis = x->args[0]->slot;
    return x->args[0]->op == ING_X_INDEX;
  }
  out->axis = x->op == ING_X_INDEX ? x->slot : -1;
  return x->op == ING_X_INDEX || read_number(binder, x, &out->shift);
}

static bool narrow(const ing_cpu_binder *binder, const ing_expr *x, bound_border *border) {
  if (x->op == ING_X_AND) {
    return narrow(binder, x->args[0], border) && narrow(binder, x->args[1], border);
  }
  position less, more;
  if (x->op != ING_X_LT || !read_position(binder, x->args[0], &less) || !read_position(binder, x->args[1], &more) ||
      (less.axis < 0) == (more.axis < 0)) {
    return false;
  }
  if (less.axis < 0) {
    border->low[more.axis] = ing_max(border->low[more.axis], less.shift - more.shift + 1);
  } else {
    border->high[less.axis] = ing_min(border->high[less.axis], more.shift - less.shift);
  }
  return true;
}

// Fails unless all of the box lies inside the input.
static bool follow_load(const ing_cpu_binder *binder, const ing_expr *load, bound_border *border) {
  for (int k = 0; k < load->arg_count; k++) {
    position at;
    if (!read_position(binder, load->args[k], &at)) {
      return false;
    }
    const int64_t low = at.axis < 0 ? 0 : border->low[at.axis], high = at.axis < 0 ? 1 : border->high[at.axis];
    if (low + at.shift < 0 || high + at.shift > border->from.shape[k]) {
      return false;
    }
    border->from.offset += (low + at.shift) * border->from.strides[k];
    if (at.axis >= 0) {
      border->strides[at.axis] += border->from.strides[k];
    }
  }
  return true;
}

// Writes positions start..end of an axis. `from` is the input at the box's low corner on this axis and the later ones.
static void write_axis(const bound_border *border, int axis, int64_t start, int64_t end, const char *from, char *to) {
  const int64_t low = ing_cpu_clamp(border->low[axis], start, end), high = ing_cpu_clamp(border->high[axis], low, end);
  const int64_t pitch = border->to.strides[axis];
  memset(to + start * pitch, border->value, (size_t)((low - start) * pitch));
  memset(to + high * pitch, border->value, (size_t)((end - high) * pitch));
  for (int64_t at = low; at < high; at++) {
    const char *part = from + (at - border->low[axis]) * border->strides[axis];
    if (axis == border->last) {
      memcpy(to + low * pitch, part, (size_t)((high - low) * pitch));
      return;
    }
    write_axis(border, axis + 1, 0, border->to.shape[axis + 1], part, to + at * pitch);
  }
}

static void run_border(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_border *border = state;
  const int64_t start = job * border->job_length;
  write_axis(border, border->first, start, ing_min(start + border->job_length, border->to.shape[border->first]),
             ing_cpu_address(worker, &border->from), ing_cpu_address(worker, &border->to));
}

// Fails unless the output is dense, and the box has something in it, in runs of adjacent bytes.
static bool find_runs(bound_border *border, const int64_t *extents, int rank) {
  int64_t bytes = 1;
  for (int axis = rank - 1; axis >= 0; bytes *= extents[axis--]) {
    if (border->low[axis] >= border->high[axis] || (extents[axis] > 1 && border->to.strides[axis] != bytes)) {
      return false;
    }
    border->to.shape[axis] = extents[axis];
    border->to.strides[axis] = bytes;
  }
  int last = rank - 1;
  while (last > 0 && border->high[last] - border->low[last] == extents[last] &&
         border->strides[last - 1] == border->to.strides[last - 1]) {
    last--;
  }
  border->last = last;
  while (border->first < last && extents[border->first] == 1) {
    border->first++;
  }
  return border->strides[rank - 1] == 1;
}

bool ing_cpu_bind_border(ing_cpu_binder *binder, const ing_task *task, const int64_t *extents) {
  const int rank = task->space.rank;
  if (task->writes.count != 1 || rank == 0) {
    return false;
  }
  const ing_access *to = &task->writes.items[0].to;
  const ing_expr *x = task->writes.items[0].value;
  if ((to->dtype != ING_U8 && to->dtype != ING_I8) || x->op != ING_X_SELECT || x->args[0]->size > LARGEST_CONDITION ||
      x->args[1]->op != ING_X_LOAD || x->args[2]->op != ING_X_CONST ||
      task->reads.items[x->args[1]->slot].dtype != to->dtype) {
    return false;
  }
  bound_border border = {ing_cpu_bind_view(binder, &task->reads.items[x->args[1]->slot]), ing_cpu_bind_view(binder, to),
                         (uint8_t)x->args[2]->constant.i};
  memcpy(border.high, extents, (size_t)rank * sizeof *extents);
  if (!narrow(binder, x->args[0], &border) || !follow_load(binder, x->args[1], &border) ||
      !find_runs(&border, extents, rank)) {
    return false;
  }
  const double cycles = (double)ing_cpu_product(extents, rank) / 16;
  border.job_length = ing_divide_up(extents[border.first], ing_cpu_job_target(binder, cycles));
  const int64_t jobs = ing_divide_up(extents[border.first], border.job_length);
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_border, ing_arena_copy(binder->arena, &border, 1, sizeof border), jobs},
                    cycles);
  return true;
}
