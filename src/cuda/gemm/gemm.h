// The implicit-GEMM family: a matmul or a convolution, seen as `items` products of [rows, depth] by [depth, columns].
//
// The depth runs over kernel positions (taps) and channels; a matmul has one tap. An item is a matmul's batch item or
// a convolution's group.
#pragma once

#include "cuda/gemm/attention.h"

// A rows task that writes (x - centre) * scale * gain + bias, where x is the GEMM's a.
typedef struct ing_row_norm {
  const ing_task *task;
  const ing_expr *centre, *scale;  // of the task's reductions: the sum of x, if it has two, and the centred squares
  const ing_access *gain, *bias;   // constants along the channels; either may be NULL
  bool is_written;                 // other tasks read its result too
} ing_row_norm;

// Attention over a matmul's result. Part i (queries, keys, values) of head h begins at column firsts[i] + h * stride.
typedef struct ing_heads {
  const ing_attention_problem *attention;
  ing_dim items;  // each has a run of the rows
  int64_t count, depth, stride, firsts[3];
} ing_heads;

typedef struct ing_gemm {
  const ing_task *task;
  // At most one of these is set.
  const ing_task *map;       // the task before it, over [rows..., channels], whose ING_X_RESULT is a
  const ing_row_norm *norm;  // the task before it
  const ing_heads *heads;    // the task after it, for which its columns are taken head by head
  const ing_access *a, *b;
  ing_operand operand;
  int operand_bytes;
  ing_dim items, rows, columns, channels;
  int spatial_rank;  // 0 for a matmul
  int64_t taps;
  bool leaves_moments;          // of its rows, for a norm that is folded into the next matmul
  bool constant_b;              // it is packed at build time
  double epilogue_ops;          // instructions for one output, roughly
  int read_bytes, write_bytes;  // of the epilogue, for one output
} ing_gemm;

// A matmul or convolution task as a GEMM, or NULL if the family does not take it.
ing_gemm *ing_describe_gemm(const ing_offer *offer, const ing_task *task);

// How the depth is laid out in slabs of `row_bytes`.
typedef enum ing_depth_order {
  ING_BY_TAP,       // each tap's channels in turn, `pitch` apart
  ING_BY_BLOCK,     // a slab for each tap, for one slab's worth of channels after another
  ING_BY_CELL,      // for each kernel row, its pixels `pitch` apart, filled up to whole slabs
  ING_BY_FRAGMENT,  // as ING_BY_TAP, with each 32 channels shuffled as columns are
} ing_depth_order;

typedef struct ing_packing {
  ing_depth_order order;
  int row_bytes;
  ing_dim pitch;
} ing_packing;

ing_dim ing_gemm_slabs(const ing_gemm *gemm, const ing_packing *packing);

// Starts the multiplying launch, after one that packs b if it is not constant. Defines the operand type, ROW_BYTES,
// ROWS, COLUMNS, SLABS, EARLY_B, B_SLAB, ON_OVERFLOW and Epilogue.
ing_launch *ing_gemm_begin(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing);

// How a first layer's weights are packed for its image in cells, if it suits that.
bool ing_cell_packing(const ing_gemm *gemm, int row_bytes, ing_packing *out);
int64_t ing_cell_pixels(const ing_gemm *gemm);  // in a cell: the most that fit, and divide the stride
// Defines load_pixel(p, image, y, x, values), which gives each channel of a pixel.
void ing_emit_load_pixel(ing_launch *launch, const ing_gemm *gemm);
ing_dim ing_cell_elements(const ing_gemm *gemm);
// Adds a launch that copies the image into cells. The result reads them, with a row of the window as each tap.
const ing_gemm *ing_copy_to_cells(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing);

// Constant weights, packed.
const ing_weights *ing_packed_b(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing);

void ing_offer_gemm_mma(ing_offer *offer, const ing_gemm *gemm);
void ing_offer_gemm_wgmma(ing_offer *offer, const ing_gemm *gemm);
