// Packs weights into panels.
#include "cpu/panels.h"

#include <string.h>

#include "cpu/narrow_panels.h"

#define SORTED_COLUMNS 64
#define PART_BYTES (1 << 20)

ing_cpu_weights ing_cpu_describe_weights(const ing_task *task, const ing_cpu_view *view) {
  const int last = view->rank - 1;
  ing_cpu_weights weights;
  memset(&weights, 0, sizeof weights);  // it serves as a key, padding and all
  weights.dtype = view->dtype;
  const bool is_conv = task->kind == ING_TASK_CONV;
  const int depth_axis = is_conv ? last : last - 1, col_axis = is_conv ? 0 : last;
  weights.depth = view->shape[depth_axis];
  weights.depth_stride = view->strides[depth_axis];
  weights.cols = view->shape[col_axis] / (is_conv ? task->groups : 1);
  weights.col_stride = view->strides[col_axis];
  if (is_conv) {
    weights.batch_rank = 1;
    weights.batch_extents[0] = task->groups;
    weights.batch_strides[0] = weights.cols * weights.col_stride;
    weights.tap_rank = view->rank - 2;
    memcpy(weights.tap_extents, view->shape + 1, (size_t)weights.tap_rank * sizeof(int64_t));
    memcpy(weights.tap_strides, view->strides + 1, (size_t)weights.tap_rank * sizeof(int64_t));
  } else {
    weights.batch_rank = view->rank - 2;
    memcpy(weights.batch_extents, view->shape, (size_t)weights.batch_rank * sizeof(int64_t));
    memcpy(weights.batch_strides, view->strides, (size_t)weights.batch_rank * sizeof(int64_t));
  }
  return weights;
}

ing_cpu_panels ing_cpu_lay_out_panels(const ing_cpu_kernels *kernels, ing_dtype dtype, int64_t rows, int64_t cols) {
  return ing_cpu_lay_out_narrow_panels(kernels, dtype, rows, cols, kernels->panel_vectors);
}

ing_cpu_panels ing_cpu_lay_out_narrow_panels(const ing_cpu_kernels *kernels, ing_dtype dtype, int64_t rows,
                                             int64_t cols, int64_t widest) {
  ing_cpu_panels panels = {dtype, (int64_t)ing_dtype_size(dtype), kernels->lanes, rows, cols};

  const int64_t vectors = ing_divide_up(cols, panels.lanes);
  panels.width = ing_cpu_even_part(ing_max(vectors, 1), widest) * panels.lanes;
  panels.count = ing_divide_up(cols, panels.width);
  panels.panel_bytes = rows * panels.width * panels.size;
  panels.matrix_bytes = rows * vectors * panels.lanes * panels.size;
  return panels;
}

ing_cpu_panels ing_cpu_lay_out_columns(const ing_cpu_kernels *kernels, int64_t rows, int64_t cols) {
  ing_cpu_panels panels = ing_cpu_lay_out_panels(kernels, ING_F32, rows, cols);
  panels.panel_bytes = panels.matrix_bytes = rows * cols * 4;
  panels.is_by_column = true;
  return panels;
}

// As in an ONNX file: each depth's taps lie side by side.
static bool has_inner_taps(const ing_cpu_weights *weights) {
  int64_t stride = 4;
  for (int axis = weights->tap_rank - 1; axis >= 0; stride *= weights->tap_extents[axis--]) {
    if (weights->tap_extents[axis] > 1 && weights->tap_strides[axis] != stride) {
      return false;
    }
  }
  return weights->dtype == ING_F32 && stride > 4 && weights->depth_stride == stride;
}

// Tap by tap, such weights would be gathered one at a time. This transposes them whole, and then sorts the rows.
static void pack_inner_taps(ing_cpu_op *copy, const ing_cpu_weights *weights, ing_cpu_block to, const char *from,
                            int64_t cols) {
  enum { ROWS = 64, PITCH = SORTED_COLUMNS * 4 };
  _Alignas(64) char rows[ROWS * PITCH];
  const int64_t taps = weights->depth_stride / 4, count = taps * weights->depth;
  for (int64_t first = 0, tap = 0, depth = 0; first < count; first += ROWS) {
    const int64_t height = ing_min(count - first, ROWS);
    ing_cpu_copy(copy, (ing_cpu_block){rows, PITCH, 4},
                 (ing_cpu_block){(char *)from + first * 4, 4, weights->col_stride}, height, cols);
    for (int64_t row = 0; row < height; row++) {
      memcpy(to.data + (tap * weights->depth + depth) * to.pitch, rows + row * PITCH, (size_t)cols * 4);
      tap = tap + 1 < taps ? tap + 1 : 0;
      depth += tap == 0;
    }
  }
}

void ing_cpu_pack_panel(const ing_cpu_kernels *kernels, const ing_cpu_weights *weights, const ing_cpu_panels *panels,
                        const char *matrix, int64_t panel, char *out) {
  const int64_t cols = ing_cpu_panel_cols(panels, panel), pitch = ing_cpu_panel_pitch(panels, panel);
  if (panels->multiplier) {
    ing_cpu_pack_for_multiplier(weights, panels, matrix + panel * panels->width * weights->col_stride, panel, out);
    return;
  }
  if (cols * panels->size < pitch) {
    memset(out, 0, (size_t)(panels->rows * pitch));
  }
  ing_cpu_op *copy = ing_cpu_find_copy(kernels, panels->dtype, weights->dtype);
  if (panels->dtype == ING_F32 && !panels->is_by_column && has_inner_taps(weights)) {
    for (int64_t col = 0; col < cols; col += SORTED_COLUMNS) {
      pack_inner_taps(copy, weights, (ing_cpu_block){out + col * 4, pitch},
                      matrix + (panel * panels->width + col) * weights->col_stride,
                      ing_min(cols - col, SORTED_COLUMNS));
    }
    return;
  }
  const int64_t taps = ing_cpu_product(weights->tap_extents, weights->tap_rank);
  for (int64_t tap = 0; tap < taps; tap++) {
    const int64_t offset = panel * panels->width * weights->col_stride +
                           ing_cpu_offset(tap, weights->tap_extents, weights->tap_strides, weights->tap_rank);
    ing_cpu_copy(copy,
                 (ing_cpu_block){out + tap * weights->depth * pitch, pitch,
                                 (panels->is_by_column ? panels->rows : 1) * panels->size},
                 (ing_cpu_block){(char *)matrix + offset, weights->depth_stride, weights->col_stride}, weights->depth,
                 cols);
  }
}

ing_key ing_cpu_add_panels(ing_key way, const ing_cpu_weights *weights, const ing_cpu_panels *panels) {
  const ing_cpu_multiplier *by = panels->multiplier ? panels->multiplier : &(ing_cpu_multiplier){0};
  const ing_key both[] = {
      way, ING_CPU_WAY(by->name, by->rows, by->weights, by->run, by->offset, panels->dtype, panels->rows, panels->cols,
                       panels->width, panels->panel_bytes, panels->is_by_column)};
  return ing_key_add(ing_key_add((ing_key){0}, both, sizeof both), weights, sizeof *weights);
}

typedef struct packing {
  const ing_cpu_kernels *kernels;
  ing_cpu_weights weights;
  ing_cpu_panels panels;
  const char *from;
  char *to;
  int64_t count, together;  // of the panels of all the matrices: in all, and in one part
} packing;

static void pack_part(const void *state, int64_t part) {
  const packing *job = state;
  const ing_cpu_weights *weights = &job->weights;
  for (int64_t i = part * job->together; i < ing_min((part + 1) * job->together, job->count); i++) {
    const int64_t matrix = i / job->panels.count, panel = i % job->panels.count;
    const int64_t offset = ing_cpu_offset(matrix, weights->batch_extents, weights->batch_strides, weights->batch_rank);
    ing_cpu_pack_panel(job->kernels, weights, &job->panels, job->from + offset, panel,
                       job->to + matrix * job->panels.matrix_bytes + panel * job->panels.panel_bytes);
  }
}

const char *ing_cpu_pack_constant(ing_cpu_planner *planner, const ing_cpu_view *view, const ing_cpu_weights *weights,
                                  const ing_cpu_panels *panels) {
  const int64_t matrices = ing_cpu_product(weights->batch_extents, weights->batch_rank);
  const ing_key way = ing_cpu_add_panels(ING_CPU_WAY("panels", matrices), weights, panels);
  ing_cpu_view source = *view;
  char *packed = NULL;
  if (ing_cpu_claim_weights(planner, &source, way, matrices * panels->matrix_bytes, &packed) && panels->rows > 0) {
    packing *job = ING_NEW(planner->arena, packing, 1);
    *job = (packing){planner->kernels,
                     *weights,
                     *panels,
                     source.constant + source.offset,
                     packed,
                     matrices * panels->count,
                     ing_divide_up(PART_BYTES, ing_max(panels->panel_bytes, 1))};
    ing_cpu_postpone(planner, pack_part, job, ing_divide_up(job->count, job->together));
  }
  return packed;
}
