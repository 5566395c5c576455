// What each primitive computes, stated as plainly as it can be. Floating-point sums are taken in double.
#include <math.h>

#include "base/integers.h"
#include "ir/apply.h"
#include "ir/eval.h"
#include "ir/node.h"
#include "ir/tensor.h"

static int64_t last_extent(const ing_tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

static void put(const ing_evaluation *e, int64_t index, ing_scalar value) {
  ing_write_element(e->result.dtype, e->out, index, value);
}

static ing_dtype sum_type(ing_dtype dtype) { return ing_dtype_is_float(dtype) ? ING_F64 : ing_compute_type(dtype); }

static ing_scalar combine(ing_reducer reducer, ing_dtype dtype, ing_scalar a, ing_scalar b) {
  ing_scalar result = b;
  if (reducer != ING_REDUCE_REPLACE) {
    ing_apply_op(ing_reducer_op(reducer), sum_type(dtype), &a, &b, &result, 1);
  }
  return result;
}

// Negative, zero or positive. NaN is the largest value.
static int compare(ing_dtype dtype, ing_scalar a, ing_scalar b) {
  if (ing_dtype_is_float(dtype)) {
    return isnan(a.f) || isnan(b.f) ? !!isnan(a.f) - !!isnan(b.f) : (a.f > b.f) - (a.f < b.f);
  }
  const int64_t flip = dtype == ING_U64 ? INT64_MIN : 0;
  return ((a.i ^ flip) > (b.i ^ flip)) - ((a.i ^ flip) < (b.i ^ flip));
}

static ing_scalar dot(ing_dtype dtype, const ing_scalar *a, const ing_scalar *b, int64_t count) {
  if (!ing_dtype_is_float(dtype)) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
      sum += (uint64_t)a[i].i * (uint64_t)b[i].i;
    }
    return (ing_scalar){.i = (int64_t)sum};
  }
  double sums[4] = {0};  // several, so that one addition need not wait for the last
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int lane = 0; lane < 4; lane++) {
      sums[lane] += a[i + lane].f * b[i + lane].f;
    }
  }
  for (; i < count; i++) {
    sums[0] += a[i].f * b[i].f;
  }
  return (ing_scalar){.f = (sums[0] + sums[1]) + (sums[2] + sums[3])};
}

static ing_scalar *transposed_values(ing_arena *arena, ing_tensor matrix) {
  const ing_tensor original = matrix;
  for (int i = 1; i <= 2; i++) {
    matrix.shape[matrix.rank - i] = original.shape[matrix.rank - 3 + i];
    matrix.strides[matrix.rank - i] = original.strides[matrix.rank - 3 + i];
  }
  return ing_tensor_values(arena, &matrix);
}

static void eval_map(const ing_evaluation *e) {
  ing_expr_runner *runner = ing_start_expr(e, e->result.rank, e->result.shape);
  const int64_t size = (int64_t)ing_dtype_size(e->result.dtype);
  for (int64_t first = 0; first < e->result.count; first += ING_CHUNK) {
    const int count = (int)ing_min(ING_CHUNK, e->result.count - first);
    ing_write_elements(e->result.dtype, (char *)e->out + first * size, ing_run_expr(runner, first, count, NULL), count);
  }
}

static void narrow(ing_tensor *tensor, int axis, int64_t start, int64_t extent) {
  tensor->count = extent > 0 && tensor->count > 0 ? tensor->count / tensor->shape[axis] * extent : 0;
  tensor->shape[axis] = extent;
  if (tensor->count > 0) {
    tensor->data += start * tensor->strides[axis] * (int64_t)ing_dtype_size(tensor->dtype);
  }
}

static void eval_pad(const ing_evaluation *e) {
  ing_tensor to = e->result;
  ing_tensor from = e->inputs[0];
  ing_tensor padding = to;
  padding.data = e->inputs[1].data;
  for (int axis = 0; axis < to.rank; axis++) {
    const int64_t before = ing_dim_eval(e->node->pad_before[axis], e->symbols);
    const int64_t start = before > 0 ? before : 0;
    const int64_t extent = ing_min(to.shape[axis], before + from.shape[axis]) - start;
    narrow(&to, axis, start, extent);
    narrow(&from, axis, start - before, extent);
    padding.strides[axis] = 0;
  }
  ing_tensor_copy(&e->result, &padding);
  ing_tensor_copy(&to, &from);
}

static void eval_concat(const ing_evaluation *e) {
  const int axis = e->node->axis;
  int64_t start = 0;
  for (int i = 0; i < e->node->input_count; i++) {
    ing_tensor to = e->result;
    narrow(&to, axis, start, e->inputs[i].shape[axis]);
    ing_tensor_copy(&to, &e->inputs[i]);
    start += e->inputs[i].shape[axis];
  }
}

// The row is overwritten: it is folded in half until one element is left.
static ing_scalar reduce_row(ing_reducer reducer, ing_dtype dtype, ing_scalar *row, int64_t length) {
  if (ing_reducer_op(reducer) != ING_X_CONST) {
    for (int64_t left = length; left > 1; left -= left / 2) {
      ing_apply_op(ing_reducer_op(reducer), sum_type(dtype), row, row + left - left / 2, row, left / 2);
    }
    return length > 0 ? row[0] : ing_reducer_identity(reducer, dtype);
  }
  int64_t best = 0;
  for (int64_t i = 0; i < length; i++) {
    if (ing_dtype_is_float(dtype) && isnan(row[i].f)) {  // the maximum and the minimum are both NaN
      return (ing_scalar){.i = i};
    }
    best = compare(dtype, row[i], row[best]) == (reducer == ING_REDUCE_ARGMAX ? 1 : -1) ? i : best;
  }
  return (ing_scalar){.i = best};
}

static void eval_reduce(const ing_evaluation *e) {
  const ing_tensor *x = &e->inputs[0];
  ing_tensor rows = *x;  // with the reduced axes last
  int rank = 0;
  for (uint32_t reduced = 0; reduced < 2; reduced++) {
    for (int axis = 0; axis < x->rank; axis++) {
      if ((e->node->axes >> axis & 1) == reduced) {
        rows.shape[rank] = x->shape[axis];
        rows.strides[rank++] = x->strides[axis];
      }
    }
  }
  const int64_t length = x->count / e->result.count;
  ing_scalar *row = ING_NEW(e->arena, ing_scalar, length + 1);
  rows = ing_tensor_merge_axes(&rows);
  for (int64_t i = 0; i < e->result.count; i++) {
    ing_tensor_read(&rows, i * length, length, row);
    put(e, i, reduce_row(e->node->reducer, x->dtype, row, length));
  }
}

static void eval_scan(const ing_evaluation *e) {
  ing_scalar *values = ing_tensor_values(e->arena, &e->inputs[0]);
  for (int64_t i = 0; i < e->result.count; i++) {
    if (i % last_extent(&e->result) > 0) {
      values[i] = combine(e->node->reducer, e->result.dtype, values[i - 1], values[i]);
    }
  }
  ing_write_elements(e->result.dtype, e->out, values, e->result.count);
}

static void eval_matmul(const ing_evaluation *e) {
  const ing_scalar *a = ing_tensor_values(e->arena, &e->inputs[0]);
  const ing_scalar *b = transposed_values(e->arena, e->inputs[1]);
  const int64_t m = e->result.shape[e->result.rank - 2];
  const int64_t n = last_extent(&e->result);
  const int64_t k = last_extent(&e->inputs[0]);
  for (int64_t row = 0; row < e->result.count / n; row++) {
    for (int64_t column = 0; column < n; column++) {
      put(e, row * n + column, dot(e->result.dtype, a + row * k, b + (row / m * n + column) * k, k));
    }
  }
}

// The windows of a convolution or a pool, over dense planes.
typedef struct windows {
  int64_t taps, in_plane, out_plane;
  int64_t before[ING_MAX_SPATIAL];
  int64_t *offsets;  // of each tap of the current window within an input plane, or -1 in the padding
} windows;

static windows start_windows(const ing_evaluation *e) {
  const ing_window *window = e->node->window;
  windows w = {.taps = 1, .in_plane = 1, .out_plane = 1};
  for (int i = 0; i < window->rank; i++) {
    w.taps *= window->kernel[i];
    w.in_plane *= e->inputs[0].shape[i + 2];
    w.out_plane *= e->result.shape[i + 2];
    w.before[i] = ing_dim_eval(window->pad_before[i], e->symbols);
  }
  w.offsets = ING_NEW(e->arena, int64_t, w.taps + 1);
  return w;
}

static void move_window(const ing_evaluation *e, windows *w, int64_t position) {
  const ing_window *window = e->node->window;
  for (int64_t tap = 0; tap < w->taps; tap++) {
    int64_t out = position;
    int64_t in_kernel = tap;
    int64_t stride = 1;
    int64_t offset = 0;
    for (int i = window->rank - 1; i >= 0 && offset >= 0; i--) {
      const int64_t extent = e->inputs[0].shape[i + 2];
      const int64_t at = out % e->result.shape[i + 2] * window->strides[i] +
                         in_kernel % window->kernel[i] * window->dilations[i] - w->before[i];
      offset = at >= 0 && at < extent ? offset + at * stride : -1;
      out /= e->result.shape[i + 2];
      in_kernel /= window->kernel[i];
      stride *= extent;
    }
    w->offsets[tap] = offset;
  }
}

// Copies the current window of each of some planes.
static void gather_patch(const windows *w, const ing_scalar *planes, int64_t count, ing_scalar padding,
                         ing_scalar *out) {
  for (int64_t c = 0; c < count; c++) {
    for (int64_t tap = 0; tap < w->taps; tap++) {
      *out++ = w->offsets[tap] >= 0 ? planes[c * w->in_plane + w->offsets[tap]] : padding;
    }
  }
}

static void eval_conv(const ing_evaluation *e) {
  const ing_scalar *x = ing_tensor_values(e->arena, &e->inputs[0]);
  const ing_scalar *weights = ing_tensor_values(e->arena, &e->inputs[1]);
  windows w = start_windows(e);
  const int64_t groups = e->node->groups;
  const int64_t channels = e->inputs[1].shape[1];
  const int64_t filters = e->result.shape[1] / groups;
  const int64_t depth = channels * w.taps;
  ing_scalar *patch = ING_NEW(e->arena, ing_scalar, depth + 1);
  for (int64_t position = 0; position < w.out_plane; position++) {
    move_window(e, &w, position);
    for (int64_t g = 0; g < e->result.shape[0] * groups; g++) {
      gather_patch(&w, x + g * channels * w.in_plane, channels, (ing_scalar){.i = e->node->window->pad_value}, patch);
      for (int64_t f = 0; f < filters; f++) {
        const ing_scalar *filter = weights + (g % groups * filters + f) * depth;
        put(e, (g * filters + f) * w.out_plane + position, dot(e->result.dtype, patch, filter, depth));
      }
    }
  }
}

static void eval_pool(const ing_evaluation *e) {
  const ing_scalar *x = ing_tensor_values(e->arena, &e->inputs[0]);
  const ing_scalar identity = e->node->reducer == ING_REDUCE_MAX ? ing_lowest_value(e->result.dtype) : (ing_scalar){0};
  windows w = start_windows(e);
  ing_scalar *patch = ING_NEW(e->arena, ing_scalar, w.taps + 1);
  for (int64_t position = 0; position < w.out_plane; position++) {
    move_window(e, &w, position);
    for (int64_t plane = 0; plane < e->result.count / w.out_plane; plane++) {
      gather_patch(&w, x + plane * w.in_plane, 1, identity, patch);
      put(e, plane * w.out_plane + position, reduce_row(e->node->reducer, e->result.dtype, patch, w.taps));
    }
  }
}

static void softmax(ing_scalar *row, int64_t length, bool zero_if_masked) {
  const double top = row[reduce_row(ING_REDUCE_ARGMAX, ING_F64, row, length).i].f;
  double sum = 0;
  for (int64_t i = 0; i < length; i++) {
    row[i].f = exp(row[i].f - top);
    sum += row[i].f;
  }
  for (int64_t i = 0; i < length; i++) {
    row[i].f = zero_if_masked && top == -INFINITY ? 0 : row[i].f / sum;
  }
}

static void eval_attention(const ing_evaluation *e) {
  const ing_scalar *q = ing_tensor_values(e->arena, &e->inputs[0]);
  const ing_scalar *k = ing_tensor_values(e->arena, &e->inputs[1]);
  const ing_scalar *v = transposed_values(e->arena, e->inputs[2]);
  const int rank = e->result.rank;
  const int64_t m = e->result.shape[rank - 2];
  const int64_t n = e->inputs[1].shape[rank - 2];
  const int64_t depth = last_extent(&e->inputs[0]);
  const int64_t width = last_extent(&e->result);
  ing_tensor space = e->result;
  space.shape[rank - 1] = n;
  ing_expr_runner *runner = ing_start_expr(e, rank, space.shape);
  ing_scalar *scores = ING_NEW(e->arena, ing_scalar, n + 1);
  for (int64_t row = 0; row < e->result.count / width; row++) {
    for (int64_t j = 0; j < n; j++) {
      scores[j] = dot(ING_F64, q + row * depth, k + (row / m * n + j) * depth, depth);
    }
    for (int64_t j = 0; j < n; j += ING_CHUNK) {
      const int count = (int)ing_min(ING_CHUNK, n - j);
      ing_write_elements(ING_F64, scores + j, ing_run_expr(runner, row * n + j, count, scores + j), count);
    }
    softmax(scores, n, e->node->zero_if_masked);
    for (int64_t column = 0; column < width; column++) {
      put(e, row * width + column, dot(ING_F64, scores, v + (row / m * width + column) * n, n));
    }
  }
}

static void eval_scatter(const ing_evaluation *e) {
  const ing_scalar *rows = ing_tensor_values(e->arena, &e->inputs[1]);
  const ing_scalar *updates = ing_tensor_values(e->arena, &e->inputs[2]);
  const ing_dtype dtype = e->result.dtype;
  const int64_t width = e->result.shape[1];
  ing_tensor_copy(&e->result, &e->inputs[0]);
  for (int64_t u = 0; u < e->inputs[1].count; u++) {
    for (int64_t j = 0; j < width && rows[u].i >= 0 && rows[u].i < e->result.shape[0]; j++) {
      const int64_t at = rows[u].i * width + j;
      put(e, at, combine(e->node->reducer, dtype, ing_read_element(dtype, e->out, at), updates[u * width + j]));
    }
  }
}

// A merge sort of positions, which is stable. `spare` is as long as `order`.
static void sort_positions(const ing_evaluation *e, const ing_scalar *row, int64_t *order, int64_t *spare,
                           int64_t count) {
  if (count < 2) {
    return;
  }
  const int64_t half = count / 2;
  sort_positions(e, row, order, spare, half);
  sort_positions(e, row, order + half, spare, count - half);
  for (int64_t i = 0; i < half; i++) {
    spare[i] = order[i];
  }
  const int out_of_order = e->node->descending ? -1 : 1;
  for (int64_t left = 0, right = half, at = 0; left < half; at++) {
    const bool from_right =
        right < count && compare(e->inputs[0].dtype, row[spare[left]], row[order[right]]) == out_of_order;
    order[at] = from_right ? order[right++] : spare[left++];
  }
}

static void eval_sort(const ing_evaluation *e) {
  const ing_scalar *values = ing_tensor_values(e->arena, &e->inputs[0]);
  const int64_t length = last_extent(&e->inputs[0]);
  const int64_t kept = last_extent(&e->result);
  int64_t *order = ING_NEW(e->arena, int64_t, 2 * length);
  for (int64_t row = 0; row < e->result.count / kept; row++) {
    for (int64_t i = 0; i < length; i++) {
      order[i] = i;
    }
    sort_positions(e, values + row * length, order, order + length, length);
    for (int64_t i = 0; i < kept; i++) {
      put(e, row * kept + i, (ing_scalar){.i = order[i]});
    }
  }
}

static float side(double low, double high) { return (float)high - (float)low; }

static bool overlaps(const ing_scalar *a, const ing_scalar *b, float most) {
  const float height = side(fmax(a[0].f, b[0].f), fmin(a[2].f, b[2].f));
  const float width = side(fmax(a[1].f, b[1].f), fmin(a[3].f, b[3].f));
  const float areas = side(a[0].f, a[2].f) * side(a[1].f, a[3].f) + side(b[0].f, b[2].f) * side(b[1].f, b[3].f);
  return height > 0 && width > 0 && height * width / (areas - height * width) > most;
}

static void eval_nms(const ing_evaluation *e) {
  const ing_scalar *boxes = ing_tensor_values(e->arena, &e->inputs[0]);
  const ing_scalar *eligible = ing_tensor_values(e->arena, &e->inputs[1]);
  const float most = (float)ing_tensor_values(e->arena, &e->inputs[2])->f;
  const int64_t limit = ing_tensor_values(e->arena, &e->inputs[3])->i;
  const int64_t n = e->result.shape[1];
  int64_t *marked = ING_NEW(e->arena, int64_t, n);
  for (int64_t i = 0, count = 0; i < e->result.count; i++) {
    count = i % n == 0 ? 0 : count;
    bool keep = eligible[i].i && count < limit;
    for (int64_t j = 0; j < count && keep; j++) {
      keep = !overlaps(boxes + 4 * i, boxes + 4 * marked[j], most);
    }
    if (keep) {
      marked[count++] = i;
      put(e, i, (ing_scalar){.i = 1});
    }
  }
}

void ing_eval_primitive(const ing_evaluation *e) {
  static void (*const evaluators[])(const ing_evaluation *e) = {
      [ING_MAP] = eval_map,         [ING_PAD] = eval_pad,     [ING_CONCAT] = eval_concat,
      [ING_REDUCE] = eval_reduce,   [ING_SCAN] = eval_scan,   [ING_MATMUL] = eval_matmul,
      [ING_CONV] = eval_conv,       [ING_WINDOW] = eval_pool, [ING_ATTENTION] = eval_attention,
      [ING_SCATTER] = eval_scatter, [ING_SORT] = eval_sort,   [ING_NMS] = eval_nms};
  if (e->result.count > 0) {
    evaluators[e->node->prim](e);
  }
}
