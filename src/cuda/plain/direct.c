// Windows, convolutions and matrix products as plain loops in a map's threads. That is the way to pool. For the other
// two it is the last resort, which takes any type, group size and strides.
#include <inttypes.h>
#include <math.h>

#include "cuda/plain/plain.h"
#include "ir/apply.h"

enum { MOST_UNROLLED_TAPS = 27, TAPS_IN_FLIGHT = 16 };

static int64_t tap_count(const ing_window *window) {
  int64_t taps = 1;
  for (int k = 0; k < window->rank; k++) {
    taps *= window->kernel[k];
  }
  return taps;
}

static void begin_primitive(ing_launch *launch, const ing_map_shape *shape, ing_reducer reducer) {
  const ing_task *task = shape->task;
  ing_emit(launch,
           "#include \"reducers.cuh\"\ntypedef %s Reducer;\ntypedef Reducer::Value Result;\n"
           "ING_DEVICE void primitive(const Params &p, index_t row, index_t column, Result (&result)[%d]) {\n"
           "  constexpr int WIDTH = %d;\n  const index_t valid = %s - column;\n"
           "#pragma unroll\n  for (int i = 0; i < WIDTH; i++) result[i] = Reducer::identity();\n",
           ing_reducer_type(launch, reducer, task->operands.items[0].dtype), shape->width, shape->width,
           ing_emit_dim(launch, task->space.dims[task->space.rank - 1]));
}

// Opens a loop for each axis of the window, unrolled if it has few taps, or else the innermost `unrolled` times. There
// `x` points at the pixel and `inside` says if it exists.
static void open_taps(ing_launch *launch, const ing_task *task, int unrolled) {
  const ing_access *x = &task->operands.items[0];
  const ing_window *window = &task->window;
  const int row_rank = task->space.rank - 1;
  const char *offset = ing_format(launch, "%s * %s", ing_emit_coordinate(launch, "row", row_rank, task->space.dims, 0),
                                  ing_emit_dim(launch, x->strides[0]));
  const char *inside = "true";
  for (int k = 0; k < window->rank; k++) {
    const char *position = ing_emit_coordinate(launch, "row", row_rank, task->space.dims, k + 1);
    const int64_t copies = unrolled > 1 && tap_count(window) <= MOST_UNROLLED_TAPS ? window->kernel[k]
                           : k + 1 < window->rank                                  ? 1
                                                                                   : unrolled;
    ing_emit(launch,
             "#pragma unroll %" PRId64 "\n  for (int k%d = 0; k%d < %" PRId64
             "; k%d++) {\n"
             "  const index_t at%d = %s * %" PRId64 " + k%d * %" PRId64 " - %s;\n",
             copies, k, k, window->kernel[k], k, k, position, window->strides[k], k, window->dilations[k],
             ing_emit_dim(launch, window->pad_before[k]));
    inside = ing_format(launch, "%s && at%d >= 0 && at%d < %s", inside, k, k, ing_emit_dim(launch, x->shape[k + 1]));
    offset = ing_format(launch, "%s + at%d * %s", offset, k, ing_emit_dim(launch, x->strides[k + 1]));
  }
  ing_emit(launch, "  const bool inside = %s;\n  const auto *x = %s + (%s);\n", inside,
           ing_emit_pointer(launch, x, false), offset);
}

static void close_taps(ing_launch *launch, const ing_map_shape *shape) {
  for (int k = 0; k < shape->task->window.rank; k++) {
    ing_emit(launch, "  }\n");
  }
  ing_emit(launch, "}\n");
  ing_finish_map(launch, shape);
}

static void emit_window(ing_offer *offer, const void *state) {
  const ing_map_shape *shape = state;
  const ing_task *task = shape->task;
  const ing_access *x = &task->operands.items[0];
  ing_launch *launch = ing_add_launch(offer);
  begin_primitive(launch, shape, task->reducer);
  // A window that holds only padding gives the lowest value of the stored type, which the compute type's would wrap
  // from.
  if (task->reducer == ING_REDUCE_MAX && !ing_dtype_is_float(x->dtype) && x->dtype != ing_compute_type(x->dtype)) {
    ing_emit(launch, "  for (int i = 0; i < WIDTH; i++) result[i] = %" PRId64 ";\n", ing_lowest_value(x->dtype).i);
  }
  open_taps(launch, task, TAPS_IN_FLIGHT);
  const char *stride = ing_emit_dim(launch, x->strides[x->rank - 1]);
  ing_emit(launch,
           "  %s tap;\n  tap.load(x + column * %s, %s, inside ? valid : 0);\n#pragma unroll\n"
           "  for (int i = 0; i < WIDTH; i++) result[i] = inside ? Reducer::combine(result[i], tap[i]) : result[i];\n",
           ing_lanes_type(launch, x, shape->width, false), stride, stride);
  close_taps(launch, shape);
}

// One channel a group, whatever the window: the input and the packed weights both come as vectors.
static void emit_channelwise(ing_offer *offer, const void *state) {
  const ing_map_shape *shape = state;
  const ing_task *task = shape->task;
  const ing_access *x = &task->operands.items[0];
  const ing_dtype dtype = ing_compute_type(x->dtype);
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_taps(launch, task, shape->width);
  begin_primitive(launch, shape, ING_REDUCE_SUM);
  ing_emit(launch, "  const ing_%s *w = weights(p) + column;\n", ing_dtype_suffix(dtype));
  open_taps(launch, task, TAPS_IN_FLIGHT);
  const char *stride = ing_emit_dim(launch, x->strides[x->rank - 1]);
  ing_emit(launch,
           "  %s a;\n  a.load(x + column * %s, %s, inside ? valid : 0);\n  Weights b;\n  b.load(w, 1, WIDTH);\n"
           "  w += WEIGHT_PITCH;\n#pragma unroll\n"
           "  for (int i = 0; i < WIDTH; i++) result[i] = ing_add(result[i], ing_mul(a[i], b[i]));\n",
           ing_lanes_type(launch, x, shape->width, false), stride, stride);
  close_taps(launch, shape);
}

static bool is_channelwise(const ing_offer *offer) {
  const ing_task *task = offer->task;
  const ing_access *w = &task->operands.items[1];
  return task->kind == ING_TASK_CONV && ing_can_pack(offer, w) && ing_dim_is(w->shape[0], task->groups) &&
         ing_dim_is(w->shape[w->rank - 1], 1) &&
         ing_compute_type(w->dtype) == ing_compute_type(task->operands.items[0].dtype);
}

static void emit_conv(ing_offer *offer, const void *state) {
  const ing_map_shape *shape = state;
  const ing_task *task = shape->task;
  const ing_access *x = &task->operands.items[0];
  const ing_access *w = &task->operands.items[1];
  const int last = w->rank - 1;
  ing_launch *launch = ing_add_launch(offer);
  begin_primitive(launch, shape, ING_REDUCE_SUM);
  open_taps(launch, task, 1);
  ing_emit(launch, "  const auto *w = %s", ing_emit_pointer(launch, w, false));
  for (int k = 0; k < task->window.rank; k++) {
    ing_emit(launch, " + k%d * %s", k, ing_emit_dim(launch, w->strides[k + 1]));
  }
  const char *depth = ing_emit_dim(launch, w->shape[last]);
  const char *group = ing_emit_quotient(launch, "m", ing_dim_divi(w->shape[0], task->groups));
  const char *x_stride = ing_emit_dim(launch, x->strides[last]);
  const char *m_stride = ing_emit_dim(launch, w->strides[0]);
  ing_emit(launch,
           ";\n#pragma unroll 4\n  for (index_t c = 0; c < (inside ? %s : 0); c++) {\n#pragma unroll\n"
           "    for (int i = 0; i < WIDTH; i++) {\n      const index_t m = i < valid ? column + i : column;\n"
           "      const Result a = ing_load_%s(x[(%s * %s + c) * %s]), b = ing_load_%s(w[m * %s + c * %s]);\n"
           "      result[i] = ing_add(result[i], ing_mul(a, b));\n    }\n  }\n",
           depth, ing_dtype_suffix(x->dtype), group, depth, x_stride, ing_dtype_suffix(w->dtype), m_stride,
           ing_emit_dim(launch, w->strides[last]));
  close_taps(launch, shape);
}

static void emit_matmul(ing_offer *offer, const void *state) {
  const ing_map_shape *shape = state;
  const ing_task *task = shape->task;
  const ing_access *a = &task->operands.items[0];
  const ing_access *b = &task->operands.items[1];
  const int batch_rank = task->batch_rank;
  ing_launch *launch = ing_add_launch(offer);
  begin_primitive(launch, shape, ING_REDUCE_SUM);
  ing_emit(launch, "  const index_t batch = %s;\n", ing_emit_quotient(launch, "row", a->shape[batch_rank]));
  ing_emit(launch, "  const auto *a = %s", ing_emit_pointer(launch, a, false));
  ing_emit(launch, " + %s;\n", ing_emit_offset(launch, "row", batch_rank + 1, a->shape, a->strides));
  const char *n_stride = ing_emit_dim(launch, b->strides[batch_rank + 1]);
  ing_emit(launch, "  const auto *b = %s + column * %s", ing_emit_pointer(launch, b, false), n_stride);
  ing_emit(launch, " + %s;\n", ing_emit_offset(launch, "batch", batch_rank, b->shape, b->strides));
  const char *depth = ing_emit_dim(launch, a->shape[batch_rank + 1]);
  const char *a_stride = ing_emit_dim(launch, a->strides[batch_rank + 1]);
  ing_emit(launch,
           "#pragma unroll 4\n  for (index_t k = 0; k < %s; k++) {\n    const Result x = ing_load_%s(a[k * %s]);\n"
           "    %s y;\n    y.load(b + k * %s, %s, valid);\n#pragma unroll\n"
           "    for (int i = 0; i < WIDTH; i++) result[i] = ing_add(result[i], ing_mul(x, (Result)y[i]));\n  }\n}\n",
           depth, ing_dtype_suffix(a->dtype), a_stride, ing_lanes_type(launch, b, shape->width, false),
           ing_emit_dim(launch, b->strides[batch_rank]), n_stride);
  ing_finish_map(launch, shape);
}

static void add_direct(ing_offer *offer, const char *kind, int width, void (*emit)(ing_offer *, const void *)) {
  const ing_task *task = offer->task;
  const ing_map_shape shape = {task, width, 128, 1, 0};
  const ing_task_cost cost = ing_task_estimate(offer->schedule, task, NULL);
  const double threads = fmax(1, (double)ing_dim_typical(ing_space_count(task, 0, task->space.rank)) / width);
  double estimate = ing_streaming_us(offer, cost.bytes, ceil(threads / shape.threads));
  if (task->kind != ING_TASK_WINDOW) {
    // Each step of a thread's loop waits for memory, and a multiprocessor issues about sixteen products a cycle.
    const double steps = cost.flops / 2 / threads / width;
    estimate += 1 + fmax(0.1 * steps, cost.flops / 2 / (16 * 1500.0 * offer->gpu->multiprocessors));
  }
  ing_add_candidate(offer,
                    (ing_candidate){.name = ing_arena_format(offer->arena, "%s_%s_x%d", kind,
                                                             ing_dtype_suffix(task->operands.items[0].dtype), width),
                                    .estimate_us = estimate,
                                    .emit = emit,
                                    .state = ing_arena_copy(offer->arena, &shape, 1, sizeof(shape))});
}

void ing_offer_direct(ing_offer *offer) {
  const ing_task *task = offer->task;
  if (task->kind == ING_TASK_WINDOW) {
    const int width = ing_natural_width(offer, task);
    add_direct(offer, "window", width, emit_window);
    if (width >= 8 &&
        ing_dim_typical(ing_space_count(task, 0, task->space.rank)) < INT64_C(1024) * offer->gpu->multiprocessors) {
      add_direct(offer, "window", width / 4, emit_window);
    }
  } else if (task->kind == ING_TASK_CONV || (task->kind == ING_TASK_MATMUL && !task->weight_block)) {
    const int width = ing_dim_upper(task->space.dims[task->space.rank - 1]) >= 3 ? 4 : 1;
    const bool is_conv = task->kind == ING_TASK_CONV;
    add_direct(offer, is_conv ? "direct_conv" : "direct_matmul", width,
               !is_conv                ? emit_matmul
               : is_channelwise(offer) ? emit_channelwise
                                       : emit_conv);
  }
}
