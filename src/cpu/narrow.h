// The kernels for operands narrower than 32 bits, and the arguments that they take. All distances are in bytes.
#pragma once

#include "cpu/kernels.h"

#define ING_CPU_CODES 256     // the values of a byte
#define ING_CPU_TILE_SIDE 16  // of an AMX tile, in 32-bit elements

// A way to multiply rows by narrow weights. An element of the weights is 32 bits, and holds several depths.
struct ing_cpu_multiplier {
  const char *name;
  ing_dtype rows, weights;  // as the kernel reads them
  int run;                  // this many depths of a column are adjacent; an element's other runs follow all the columns
  int offset;               // what `convert` adds to each integer, which the column terms make up for
  ing_cpu_op *convert;      // makes such rows from stored ones, with any steps
  // Integer sums start from the column terms. With none, there must be one segment at offset 0, and whole vectors.
  ing_cpu_gemm_kernel *gemm;
  // If not NULL, the kernel wants the segments of each row joined by this, and whole tiles of rows and of depth.
  void (*join_segments)(const ing_cpu_gemm *from, ing_cpu_block to);
  // If not NULL, this makes rows of a panel from rows of weights with any steps, quickly enough to do during a run.
  ing_cpu_op *pack;
};

// Replaces each byte by that entry of a table of ING_CPU_CODES. Columns are adjacent, and `to` may be `from`.
typedef void ing_cpu_look_up(const uint8_t *table, ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols);

// Rounds, clamps, and multiplies by the step.
typedef struct ing_cpu_grid {
  float low, high, step;
} ing_cpu_grid;

// What a requantizer may do to x = (sum - offset) * scale + bias, in order.
enum {
  ING_CPU_SNAPS = 1 << 0,         // x = first(x)
  ING_CPU_SHIFTS = 1 << 1,        // x += shift
  ING_CPU_APPLIES_GELU = 1 << 2,  //
  ING_CPU_STRETCHES = 1 << 3,     // x *= stretch
  ING_CPU_ADDS_BYTES = 1 << 4,    // x += (residual - residual_zero) * residual_step
  ING_CPU_ADDS_FLOATS = 1 << 5,   // x += residual
  ING_CPU_MULTIPLIES = 1 << 6,    // x *= factor
  ING_CPU_DIVIDES = 1 << 7,       // x /= factor
  ING_CPU_SNAPS_LAST = 1 << 8,    // x = last(x)
  // Stores x. Otherwise it stores a code: round(x) - last.low as a saturated unsigned byte, exclusive-or `flip`.
  ING_CPU_GIVES_FLOATS = 1 << 9,
  ING_CPU_CLAMPS = 1 << 10,        // before it makes a code: needed unless x is known to be below 2^31
  ING_CPU_GIVES_HALVES = 1 << 11,  // stores x, which is whole, as ING_I16
};

// The usual endings of a quantised layer. Where x is rounded, the numbers are too small for it to overflow.
struct ing_cpu_requantizer {
  unsigned steps;
  ing_cpu_grid first, last;
  float residual_step, factor;
  int32_t residual_zero;
  bool has_signed_residual;
  uint8_t flip;
  // The same numbers as kernels use them: -residual_zero * residual_step, -last.low twice, and `flip` four times.
  float residual_shift;
  uint32_t zeros, flips;
  // Whatever else depends on the code alone, such as an activation, is looked up. Each table may be NULL.
  const uint8_t *table, *second_table;
  ing_cpu_look_up *look_up;
};

// Whether a product's kernel does it in registers. A residual needs 32 of them, as a panel of four vectors does.
static inline bool ing_cpu_is_common_ending(const ing_cpu_requantizer *how, int panel_vectors) {
  return how->steps == 0 ||
         (how->steps == (ING_CPU_SNAPS | ING_CPU_ADDS_BYTES) && !how->has_signed_residual && panel_vectors == 4);
}

// A requantizer at work on a part of an output.
struct ing_cpu_requantizing {
  const ing_cpu_requantizer *how;
  ing_cpu_block out, second, residual;
  // These go by column. Those that a rounding follows can be read in whole vectors.
  const int32_t *offsets;  // or NULL
  const float *scales, *biases, *shifts, *stretches;
  bool is_shared;  // other cores may have used its memory last
};

static inline void ing_cpu_skip_rows(ing_cpu_requantizing *job, int64_t rows) {
  ing_cpu_block *blocks[] = {&job->out, &job->second, &job->residual};
  for (int i = 0; i < ING_COUNT_OF(blocks); i++) {
    blocks[i]->data = blocks[i]->data ? blocks[i]->data + rows * blocks[i]->pitch : NULL;
  }
}

// One input row of a depthwise convolution, for a panel of channels. Each element of `to` receives one position's byte
// in its lowest part, under those of the positions that are 1, 2 and 3 dilations earlier, as far as they fit.
typedef struct ing_cpu_byte_row {
  char *to;                                       // positions are whole vectors apart
  const char *from;                               // at position `low`
  int64_t distance, ahead;                        // between positions; to the bytes that will be wanted next
  int64_t low, high, length, dilation, channels;  // positions outside low..high-1 are padding
  uint8_t padding, flip;                          // every byte is stored exclusive-or `flip`
} ing_cpu_byte_row;

// One output row of that convolution.
typedef struct ing_cpu_byte_slide {
  const char *const *taps;  // for each row of `weights`, the elements that the first position multiplies it by
  const char *weights;      // [tap_count + 1, channels rounded up to whole vectors]; the sums start from the last row
  int64_t tap_count, distance, positions, channels;
  const ing_cpu_requantizing *requantizing;  // if not NULL, it takes the sums instead of `out`
  ing_cpu_block out;
} ing_cpu_byte_slide;

typedef struct ing_cpu_byte_slider {
  ing_dtype rows;  // what the parts of an element are: ING_U8, ING_I8 or ING_I16
  void (*spread)(const ing_cpu_byte_row *row);
  void (*slide)(const ing_cpu_byte_slide *slide);
} ing_cpu_byte_slider;

#define ING_CPU_BYTE_WINOGRAD_SIDE 4  // of a tile's outputs

// The bytes under one Winograd tile, and where their transforms go: for each point, a 16-bit integer for each channel,
// in whole vectors. Points are numbered column by column.
typedef struct ing_cpu_byte_tile {
  const char *image;
  int64_t row_stride, col_stride, height, width, top, left, channels;
  int16_t padding;
  char *points;
  int64_t point_stride;
} ing_cpu_byte_tile;

// The sums of tiles that lie side by side, in whole vectors, and the outputs that they become.
typedef struct ing_cpu_byte_sums {
  ing_cpu_block points;                      // a row is a point, and a column a tile
  int64_t height, width, cols;               // of the outputs
  int64_t line;                              // position (y, x) is row y * line + x of the output
  const ing_cpu_requantizing *requantizing;  // if not NULL, it takes the outputs instead of `out`
  ing_cpu_block out;                         // has room for whole tiles and vectors
} ing_cpu_byte_sums;

typedef struct ing_cpu_byte_winograd {
  void (*spread)(const ing_cpu_byte_tile *tile);
  void (*gather)(const ing_cpu_byte_sums *sums);
} ing_cpu_byte_winograd;

// The products of all the points of some tiles, by one panel.
typedef struct ing_cpu_byte_points {
  ing_cpu_block inputs, sums;  // a row is a point, and a column a tile
  const int32_t *row_terms;    // by tile, then point
  const char *weights;         // for each point, `depth` rows and a row of column terms
  int64_t tiles, depth, cols;  // the depth is even, and counts elements of two channels
  bool is_cold;                // each point's weights are fetched while those before are used
  ing_cpu_fetcher *fetcher;    // has a turn for each point
} ing_cpu_byte_points;

// Does those products in pairs, which keeps a core's adders busy too.
typedef struct ing_cpu_byte_pairs {
  void (*find_row_terms)(const char *points, int64_t point_stride, int64_t depth, int32_t *terms);  // of one tile
  void (*multiply)(const ing_cpu_byte_points *job);
} ing_cpu_byte_pairs;

// Weights that are (code - zero) * scale, in strips of one vector's columns. A column's codes fill 32-bit words, lowest
// first. Each array goes by strip, then down the strip, then by column.
typedef struct ing_cpu_codes {
  int bits;
  int64_t strip_words, block_words, blocks;  // down one column
  char *words;
  float *scales;
  char *zeros;       // unsigned bytes
  float *fractions;  // what remains of the zero points; or NULL
} ing_cpu_codes;

// Multiplies rows of ING_F32, padded with zeros to whole words of codes, by the columns from `col` on.
typedef struct ing_cpu_coded_gemm {
  ing_cpu_block a;
  int64_t rows;
  const ing_cpu_codes *codes;
  int64_t col, cols;  // the former starts a strip
  ing_cpu_output out;
} ing_cpu_coded_gemm;

#define ING_CPU_DIGIT_GROUP 32

// That many neighbouring values of a row, each as `unit` times three signed digits of base 256.
typedef struct ing_cpu_digits {
  uint8_t digits[ING_CPU_DIGIT_GROUP / 8][2][3][4];  // by word of codes, even or odd depth, digit, and byte
  float unit, total;
} ing_cpu_digits;

// For codes of 4 bits, whose blocks are whole groups. The words of a last group can all be read.
typedef struct ing_cpu_digit_kernels {
  bool (*split)(const char *row, int64_t groups, ing_cpu_digits *to);  // fails on values that digits do not suit
  void (*gemm)(const ing_cpu_coded_gemm *gemm);                        // its rows are such groups
} ing_cpu_digit_kernels;

#define ING_CPU_SOFTMAX_ROWS 16

// A probability p is stored as the ING_I16 grid(p * factor), or as `undefined` if it is NaN.
typedef struct ing_cpu_row_coding {
  float factor;
  ing_cpu_grid grid;
  int32_t undefined;
  float step;  // of scores that are unsigned bytes
} ing_cpu_row_coding;

struct ing_cpu_narrow_kernels {
  // For rows that are stored as ING_U8, ING_I8 or ING_I16; or as ING_F32, which are rounded to ING_BF16. It may return
  // NULL.
  const ing_cpu_multiplier *(*find_multiplier)(unsigned extensions, ing_dtype stored);
  const ing_cpu_byte_slider *(*find_slider)(unsigned extensions);
  ing_cpu_byte_winograd (*find_winograd)(ing_dtype stored);  // all NULL where it would not pay
  ing_cpu_look_up *(*find_look_up)(unsigned extensions);
  const ing_cpu_byte_pairs *(*find_byte_pairs)(unsigned extensions);  // or NULL
  // Takes maxima. The taps are of plain bytes.
  void (*pool_bytes)(const ing_cpu_byte_slide *pool, bool is_signed);
  // For at most ING_CPU_SOFTMAX_ROWS of `scores`, which are ING_F32 or ING_U8, as their step says. `spare` has room
  // for them as whole vectors of floats, and may be `scores`.
  void (*code_softmax)(const ing_cpu_row_coding *coding, ing_cpu_block to, ing_cpu_block scores, ing_cpu_block spare,
                       int64_t rows, int64_t cols);
  ing_cpu_digit_kernels (*find_digit_kernels)(unsigned extensions);  // both NULL where they would not pay
  void (*coded_gemm)(const ing_cpu_coded_gemm *gemm);
  // Makes rows of ING_F32 from depths first..end-1 of the strip at `col`, in whole words. `first` starts a word.
  void (*expand_codes)(const ing_cpu_codes *codes, int64_t col, int64_t first, int64_t end, ing_cpu_block to);
  void (*requantize)(const ing_cpu_requantizing *job, ing_cpu_block sums, int64_t rows, int64_t cols);
};
