// The left-hand operand of a product, cut into boxes: runs of consecutive output positions.
//
// A convolution's input is read where it lies if it needs no padding or conversion. Otherwise the part under a box is
// copied once, with its padding, and not once for each tap as im2col would. A matrix is the case of one axis.
#pragma once

#include "cpu/step.h"

// Output position o and tap t read input position o * stride + t * dilation - padding.
typedef struct ing_cpu_sweep {
  int64_t outputs, inputs, taps, stride, dilation, padding;
  int64_t distance;  // between input positions
} ing_cpu_sweep;

// How many input positions lie under some neighbouring outputs.
static inline int64_t ing_cpu_span(const ing_cpu_sweep *sweep, int64_t outputs) {
  return (outputs - 1) * sweep->stride + (sweep->taps - 1) * sweep->dilation + 1;
}

// Describes the batch axis and the spatial axes of a convolution or a pool, and returns their number.
int ing_cpu_find_sweeps(const ing_cpu_binder *binder, const ing_task *task, const ing_cpu_view *x,
                        ing_cpu_sweep *sweeps);

// The offsets of all the positions in a grid, in row-major order.
int64_t *ing_cpu_list_offsets(ing_arena *arena, const int64_t *extents, const int64_t *strides, int rank);

typedef struct ing_cpu_boxes {
  int rank;
  ing_cpu_sweep sweeps[ING_MAX_RANK];
  int64_t depth, depth_stride;
  ing_dtype stored, computed;
  const ing_cpu_multiplier *multiplier;  // if not NULL, it says how many depths the kernel takes as one element
  uint32_t padding;                      // four bytes of it, as the kernel sees them

  // The rest is set by ing_cpu_cut_boxes. A box has one position on the axes before `cut`, and all on those after it.
  int cut;
  int64_t length, boxes_along, inner_rows, count;
  ing_cpu_op *copy;        // NULL if the input is read where it lies
  int64_t size, elements;  // as the kernel sees them, at one position
  int64_t copy_bytes, copy_extents[ING_MAX_RANK], distances[ING_MAX_RANK];
  const int64_t *row_offsets, *segment_offsets;  // as in ing_cpu_gemm
  int64_t segments, segment_depth;
  int segment_rank;  // the taps on later axes lie within a segment
  bool skips_taps;   // segments that read only padding are left out, and that padding is not written
} ing_cpu_boxes;

ing_cpu_boxes ing_cpu_describe_rows(int64_t rows, int64_t pitch, int64_t depth, int64_t depth_stride, ing_dtype dtype);
// `pad_value` is as the input would store it.
void ing_cpu_narrow_boxes(ing_cpu_boxes *boxes, const ing_cpu_multiplier *multiplier, int32_t pad_value);
void ing_cpu_cut_boxes(ing_cpu_binder *binder, ing_cpu_boxes *boxes, int64_t most_rows);

typedef struct ing_cpu_box {
  const char *data;
  int64_t row, rows;
  // On each axis, the taps outside this range read nothing but padding.
  int64_t first_tap[ING_MAX_RANK], end_tap[ING_MAX_RANK];
  bool has_idle_taps;
} ing_cpu_box;

// `spare` has room for copy_bytes. `is_copied` says that it holds this box already.
ing_cpu_box ing_cpu_open_box(const ing_cpu_boxes *boxes, const char *input, int64_t box, char *spare, bool is_copied);
bool ing_cpu_is_idle(const ing_cpu_boxes *boxes, const ing_cpu_box *box, int64_t segment);
// Adds the input under a box to the fetcher, if there is one, and leaves room there for an output.
ing_cpu_box ing_cpu_fetch_box(const ing_cpu_boxes *boxes, const char *input, int64_t box, ing_cpu_fetcher *fetcher);
