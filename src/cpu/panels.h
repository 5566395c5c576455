// Packs the right-hand operand of a product into panels: strips of columns, each as wide as the kernel's tile, in which
// the rows lie one after another.
#pragma once

#include "cpu/weights.h"

// Matrices, one for each batch position, whose rows count through the taps and then the depth.
typedef struct ing_cpu_weights {
  ing_dtype dtype;
  int batch_rank, tap_rank;
  int64_t batch_extents[ING_MAX_RANK], batch_strides[ING_MAX_RANK];
  int64_t tap_extents[ING_MAX_SPATIAL], tap_strides[ING_MAX_SPATIAL];
  int64_t depth, depth_stride, cols, col_stride;
} ing_cpu_weights;

// The weights in a view of a matmul's b or a convolution's w.
ing_cpu_weights ing_cpu_describe_weights(const ing_task *task, const ing_cpu_view *view);

typedef struct ing_cpu_panels {
  ing_dtype dtype;  // a compute type
  int64_t size, lanes;
  int64_t rows, cols;
  int64_t width, count;  // only the last panel may be narrower
  int64_t panel_bytes, matrix_bytes;
  bool is_by_column;                     // there is one panel, in which each column's elements are adjacent
  const ing_cpu_multiplier *multiplier;  // if not NULL, the elements hold its narrower weights
} ing_cpu_panels;

ing_cpu_panels ing_cpu_lay_out_panels(const ing_cpu_kernels *kernels, ing_dtype dtype, int64_t rows, int64_t cols);

// With panels of at most this many vectors.
ing_cpu_panels ing_cpu_lay_out_narrow_panels(const ing_cpu_kernels *kernels, ing_dtype dtype, int64_t rows,
                                             int64_t cols, int64_t widest);
ing_cpu_panels ing_cpu_lay_out_columns(const ing_cpu_kernels *kernels, int64_t rows, int64_t cols);

static inline int64_t ing_cpu_panel_cols(const ing_cpu_panels *panels, int64_t panel) {
  return ing_min(panels->cols - panel * panels->width, panels->width);
}
static inline int64_t ing_cpu_panel_pitch(const ing_cpu_panels *panels, int64_t panel) {
  const int64_t padded = (ing_cpu_panel_cols(panels, panel) + panels->lanes - 1) & -panels->lanes;
  return (panels->is_by_column ? 1 : padded) * panels->size;
}

// Packs one panel of the matrix that starts at `matrix`.
void ing_cpu_pack_panel(const ing_cpu_kernels *kernels, const ing_cpu_weights *weights, const ing_cpu_panels *panels,
                        const char *matrix, int64_t panel, char *out);

// Extends a way of packing with the form of the weights, and with that of the panels which they become.
ing_key ing_cpu_add_panels(ing_key way, const ing_cpu_weights *weights, const ing_cpu_panels *panels);
// Packs every matrix of a constant, as a chore.
const char *ing_cpu_pack_constant(ing_cpu_planner *planner, const ing_cpu_view *view, const ing_cpu_weights *weights,
                                  const ing_cpu_panels *panels);
