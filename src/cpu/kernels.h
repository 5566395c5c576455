// The kernels of one instruction set, and the arguments that they take. All distances are in bytes.
#pragma once

#include <stdint.h>

#include "cpu/fetcher.h"
#include "ir/graph.h"

// Element (r, c) lies at data + r * pitch + c * step.
typedef struct ing_cpu_block {
  char *data;
  int64_t pitch, step;
} ing_cpu_block;

// Computes blocks[0] from the blocks after it, element by element, one row after another. The result may lie exactly
// over an operand.
typedef void ing_cpu_op(const ing_cpu_block *blocks, int64_t rows, int64_t cols);

// A chain takes each element through a list of links, from a load to a store. Values are ING_F32 unless a link says
// otherwise. Its blocks have adjacent columns; those that a link combines with the value may have a step of 0.
typedef enum ing_cpu_link_op {
  ING_LINK_LOAD,
  ING_LINK_LOAD_U8,  // as ING_I32
  ING_LINK_LOAD_I8,
  ING_LINK_ADD,
  ING_LINK_SUB,
  ING_LINK_SUB_FROM,
  ING_LINK_MUL,
  ING_LINK_DIV,
  ING_LINK_ADD_I32,
  ING_LINK_SUB_I32,
  ING_LINK_AT_LEAST,  // the block is one number
  ING_LINK_AT_MOST,
  ING_LINK_SQUARE,
  ING_LINK_ROUND,
  ING_LINK_FROM_I32,
  ING_LINK_TO_U8,
  ING_LINK_TO_I8,
  ING_LINK_STORE,
  ING_LINK_STORE_BYTES,
} ing_cpu_link_op;

typedef struct ing_cpu_link {
  ing_cpu_link_op op;
  int block;
} ing_cpu_link;

typedef enum ing_cpu_activation {
  ING_CPU_IDENTITY,
  ING_CPU_SILU,
  ING_CPU_GELU,
  ING_CPU_SIGMOID,
  ING_CPU_LEAKY,       // x < 0 ? x * slope : x
  ING_CPU_HARD_SWISH,  // x * min(max(x * slope + 0.5, 0), 1)
} ing_cpu_activation;

// Where a kernel puts its sums, with adjacent columns. ING_F32 kernels store activation(clamp(sum * scale + bias +
// residual)).
typedef struct ing_cpu_output {
  char *data;
  int64_t pitch;
  const float *scale, *bias;  // by column, or NULL; a scale needs a bias
  const char *residual;       // or NULL
  int64_t residual_pitch;
  bool clamps;
  float low, high, slope;
  ing_cpu_activation activation;
  int64_t twin;  // if not 0, each value is also stored this far away as it is before the clamp and the activation
} ing_cpu_output;

// These are in cpu/narrow.h.
typedef struct ing_cpu_multiplier ing_cpu_multiplier;
typedef struct ing_cpu_requantizer ing_cpu_requantizer;
typedef struct ing_cpu_requantizing ing_cpu_requantizing;
typedef struct ing_cpu_narrow_kernels ing_cpu_narrow_kernels;

// What a product in pairs (see cpu/pairs.h) adds to a row's sums, and then multiplies them by. A term of NaN marks a
// row with a wild value.
typedef struct ing_cpu_row_terms {
  float term, scale;
} ing_cpu_row_terms;
#define ING_CPU_PAIRED_VECTORS 3
#define ING_CPU_DOT_COLUMNS 4
#define ING_CPU_UNPACKED_ROWS 3  // more than this repay the packing of b

// Multiplies rows of `a` by one panel of packed weights. A row is made of segments: the taps of a convolution.
typedef struct ing_cpu_gemm {
  const char *a;
  const int64_t *row_offsets, *segment_offsets;
  int64_t rows, segments, depth;  // `depth` counts the elements of one segment
  const char *b;                  // [segments * depth, cols rounded up to whole vectors]
  int64_t cols;                   // at most panel_vectors vectors
  int64_t b_pitch;                // for the kernels whose weights lie otherwise
  bool resumes;                   // the sums start from what the output holds
  const char *upcoming;           // weights to fetch into the cache meanwhile
  int64_t upcoming_bytes;
  ing_cpu_fetcher *fetcher;
  ing_cpu_output out;
  // For a product in pairs, or of bytes. The scales are NULL unless this call ends the sums.
  const ing_cpu_row_terms *row_terms;
  const float *col_terms, *col_scales;
  const ing_cpu_requantizing *requantizing;  // for bytes: if not NULL, it takes the sums instead of `out`
} ing_cpu_gemm;
typedef void ing_cpu_gemm_kernel(const ing_cpu_gemm *gemm);

// A window kernel works on this many positions at once, and may read the input of those past the last.
#define ING_CPU_SLIDE_WIDTH 8

// One output row of a depthwise convolution or a pool, for a block of ING_F32 channels.
typedef struct ing_cpu_slide {
  const char *const *rows;  // the padded input row under each row of the window
  int64_t pitch;            // between positions in those rows, and between taps in `weights`; in whole vectors
  const char *weights;      // NULL for a pool
  bool takes_maximum;
  float padding;        // what a maximum starts from
  bool gives_integers;  // the sums are whole, and are stored as ING_I32
  int64_t height, width, stride, dilation;
  int64_t positions, channels;
  ing_cpu_fetcher *fetcher;  // has a turn for each vector of sums, ING_CPU_SLIDE_WIDTH at a time
  ing_cpu_output out;
  int64_t next_line;  // if not 0, the output this far ahead is asked for meanwhile
  float *totals;      // if not NULL, receives the sums of the results, by channel
} ing_cpu_slide;

// The methods that save multiplications mix values that a sum would keep apart. So a *wild* value, one that is not
// finite or whose square passes this, would spoil results that do not depend on it, and is multiplied as usual instead.
#define ING_CPU_WILD_SQUARE 0x1p64F

// A run of Winograd tiles in their transformed form. Points are numbered column by column.
typedef struct ing_cpu_winograd_tiles {
  char *points;
  int64_t count, channels;
  int64_t tile_stride, point_stride;
} ing_cpu_winograd_tiles;

typedef struct ing_cpu_winograd_input {
  ing_cpu_winograd_tiles tiles;
  const char *image;
  int64_t row_stride, col_stride, height, width;
  int64_t top, left;  // of the first tile; whatever lies outside the image is 0
  bool *is_wild;      // by tile: receives whether it holds a wild value
} ing_cpu_winograd_input;

typedef struct ing_cpu_winograd_output {
  ing_cpu_winograd_tiles tiles;
  int64_t height, width;  // of the part of the run that is stored
  int64_t line;           // position (y, x) is row y * line + x of `out`
  ing_cpu_output out;
} ing_cpu_winograd_output;

// Instructions that some processors add to their instruction set.
enum {
  ING_CPU_DOT = 1 << 0,  // products of four bytes: VNNI, or Arm's SDOT
  ING_CPU_BF16 = 1 << 1,
  ING_CPU_BYTE_PERMUTES = 1 << 2,  // VBMI
  ING_CPU_TILES = 1 << 3,          // AMX
};

typedef struct ing_cpu_kernels {
  const char *name;
  unsigned extensions;  // those that may be used
  const ing_cpu_narrow_kernels *narrow;
  int lanes;                // of 32 bits, in a vector
  int panel_vectors;        // the width of the widest panel
  const int *tile_heights;  // the rows that a product does at once, by its panel's width in vectors

  // Each of these returns NULL where the plain kernel is all there is. They want adjacent columns in the result, and
  // a step of one element or of 0 in operands; only `find_copy` takes any.
  ing_cpu_op *(*find_op)(ing_expr_op op, ing_dtype dtype);
  ing_cpu_op *(*find_cast)(ing_dtype target, ing_dtype source);
  ing_cpu_op *(*find_copy)(ing_dtype to, ing_dtype from);
  // Folds blocks[1] into blocks[0], which has a step of 0 or a pitch of 0.
  ing_cpu_op *(*find_fold)(ing_reducer reducer, ing_dtype dtype);

  void (*chain)(const ing_cpu_link *links, const ing_cpu_block *blocks, int64_t rows, int64_t cols);
  // Adds index * stride to each offset, and sets it to -1 where the index is not in 0..extent-1 or it is -1 already.
  void (*locate)(int32_t *offsets, const int64_t *indices, int64_t count, int64_t extent, int32_t stride);
  // Each row takes the 32-bit elements at these offsets from from[row]. An offset of -1, or a NULL row, gives 0.
  void (*gather)(char *to, int64_t pitch, const char *const *from, int64_t rows, const int32_t *offsets, int64_t cols);
  // Fills columns low..high-1 of each row with the 32-bit elements at from[row]. The rest, and NULL rows, become 0.
  void (*gather_rows)(ing_cpu_block to, const char *const *from, int64_t rows, int64_t cols, int64_t low, int64_t high);
  // Each row of ING_I64 in blocks[0] begins with that row's value in blocks[1], and grows by `slope`.
  void (*spread)(const ing_cpu_block *blocks, int64_t slope, int64_t rows, int64_t cols);
  // Sets blocks[0] to whether a + gain * column is less than b, where a and b are the row's ING_I64 in the next two.
  void (*compare_runs)(const ing_cpu_block *blocks, int gain, bool or_equal, int64_t rows, int64_t cols);
  bool (*any_outside)(const int64_t *indices, int64_t count, int64_t extent);

  // These three take ING_F32. A search updates the positions in blocks[0] and the records in blocks[1], which go by
  // row or by column, from the values in blocks[2], whose positions count from `first`.
  void (*search)(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool wants_maximum, int64_t first);
  // Lists the positions of the values that do not fall short of the bar, and returns their number.
  int64_t (*sift)(const char *x, int64_t count, float bar, bool wants_large, int32_t *positions);
  // Whether a box's intersection over union with any other is above the limit. Each of their sides is a row of
  // `others`.
  bool (*overlaps)(const float *others, int64_t pitch, int64_t count, const float *box, float limit);

  // For a compute type.
  ing_cpu_gemm_kernel *(*find_gemm)(ing_dtype dtype);
  // Of ING_F32. The first has its lanes along the depth: b holds at most ING_CPU_DOT_COLUMNS columns, `b_pitch` apart.
  // The second takes one segment, and any number of columns of b where they lie, in rows `b_pitch` apart.
  ing_cpu_gemm_kernel *dot_gemm, *unpacked_gemm;
  // These three are NULL in instruction sets with too few registers. The first scales packed weights in place, and
  // fills in cleared `factors`; the second scales the rows of `from`, and joins their segments.
  void (*pair_weights)(float *packed, int64_t depth, int64_t cols, int64_t width, float *factors, float *terms,
                       float *scales);
  void (*pair_rows)(const ing_cpu_gemm *from, const float *factors, ing_cpu_block to, ing_cpu_row_terms *terms);
  ing_cpu_gemm_kernel *paired_gemm;
  void (*slide)(const ing_cpu_slide *slide);
  bool (*has_wild_value)(const char *vectors, int64_t bytes);
  // For tiles of m by m outputs. Makes a row of `points` for each point from nine rows of `taps`, of `bytes` each.
  void (*winograd_weights)(int m, ing_cpu_block points, ing_cpu_block taps, int64_t bytes);
  void (*winograd_input)(int m, const ing_cpu_winograd_input *input);
  void (*winograd_output)(int m, const ing_cpu_winograd_output *output);
  // Replaces x by exp(x - its maximum), and returns the sum of that. If all of x is -infinity, it becomes 0.
  float (*exponentiate)(float *x, int64_t count);
} ing_cpu_kernels;

extern const ing_cpu_kernels ing_cpu_kernels_portable, ing_cpu_kernels_avx2, ing_cpu_kernels_avx512;

// The best kernels that this processor can run, or those that `name` asks for.
ing_status ing_cpu_choose_kernels(const char *name, ing_cpu_kernels *out_kernels);

// Asks the system to let this process use AMX. From then on, a stack for signals needs room for the tiles, so this
// waits until a model wants them. It fails if the process already has a stack that is too small.
bool ing_cpu_claim_tiles(void);

// Whether this processor can add vectors while all its multipliers are busy.
bool ing_cpu_has_spare_adders(void);

// The plain kernels take any steps and any alignment, and work through the elements in order.
ing_cpu_op *ing_cpu_plain_op(ing_expr_op op, ing_dtype dtype);
ing_cpu_op *ing_cpu_plain_cast(ing_dtype target, ing_dtype source);
ing_cpu_op *ing_cpu_plain_copy(ing_dtype to, ing_dtype from);

// The fastest kernel there is. `dtype` is that of the last operand. A copy is within one type, or between a type and
// its compute type, or from ING_U8 or ING_I8 to ING_F32.
ing_cpu_op *ing_cpu_find_op(const ing_cpu_kernels *kernels, ing_expr_op op, ing_dtype dtype);
ing_cpu_op *ing_cpu_find_cast(const ing_cpu_kernels *kernels, ing_dtype target, ing_dtype source);
ing_cpu_op *ing_cpu_find_copy(const ing_cpu_kernels *kernels, ing_dtype to, ing_dtype from);

// The operation that a reducer repeats, and the value that it starts from.
ing_expr_op ing_cpu_reducer_op(ing_reducer reducer);
void ing_cpu_fill_identity(ing_reducer reducer, ing_dtype dtype, void *data, int64_t count);
