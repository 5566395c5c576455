// What the kernel files offer one another. Each name gains the instruction set as a suffix.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/functions.h"

#define PASTE_ISA(name, isa) name##_##isa
#define WITH_ISA(name, isa) PASTE_ISA(name, isa)
#define KERNEL(name) WITH_ISA(ing_cpu_##name, ING_ISA)

#define PANEL_VECTORS (REGISTERS / 8)
#define HAS_PAIRS (LANES == 16)

ing_cpu_op *KERNEL(find_op)(ing_expr_op op, ing_dtype dtype);
ing_cpu_op *KERNEL(find_transcendental)(ing_expr_op op);  // of ING_F32
ing_cpu_op *KERNEL(find_cast)(ing_dtype target, ing_dtype source);
ing_cpu_op *KERNEL(find_copy)(ing_dtype to, ing_dtype from);
ing_cpu_op *KERNEL(find_fold)(ing_reducer reducer, ing_dtype dtype);
ing_cpu_gemm_kernel *KERNEL(find_gemm)(ing_dtype dtype);
void KERNEL(pair_weights)(float *packed, int64_t depth, int64_t cols, int64_t width, float *factors, float *terms,
                          float *scales);
void KERNEL(pair_rows)(const ing_cpu_gemm *from, const float *factors, ing_cpu_block to, ing_cpu_row_terms *terms);
ing_cpu_gemm_kernel KERNEL(paired_gemm), KERNEL(dot_gemm), KERNEL(unpacked_gemm);
extern const ing_cpu_narrow_kernels KERNEL(narrow_kernels);
void KERNEL(locate)(int32_t *offsets, const int64_t *indices, int64_t count, int64_t extent, int32_t stride);
void KERNEL(gather)(char *to, int64_t pitch, const char *const *from, int64_t rows, const int32_t *offsets,
                    int64_t cols);
void KERNEL(gather_rows)(ing_cpu_block to, const char *const *from, int64_t rows, int64_t cols, int64_t low,
                         int64_t high);
void KERNEL(spread)(const ing_cpu_block *blocks, int64_t slope, int64_t rows, int64_t cols);
void KERNEL(compare_runs)(const ing_cpu_block *blocks, int gain, bool or_equal, int64_t rows, int64_t cols);
bool KERNEL(any_outside)(const int64_t *indices, int64_t count, int64_t extent);
void KERNEL(search)(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool wants_maximum, int64_t first);
int64_t KERNEL(sift)(const char *x, int64_t count, float bar, bool wants_large, int32_t *positions);
bool KERNEL(overlaps)(const float *others, int64_t pitch, int64_t count, const float *box, float limit);
void KERNEL(chain)(const ing_cpu_link *links, const ing_cpu_block *blocks, int64_t rows, int64_t cols);
void KERNEL(slide)(const ing_cpu_slide *slide);
bool KERNEL(has_wild_value)(const char *vectors, int64_t bytes);
void KERNEL(winograd_weights)(int m, ing_cpu_block points, ing_cpu_block taps, int64_t bytes);
void KERNEL(winograd_input)(int m, const ing_cpu_winograd_input *input);
void KERNEL(winograd_output)(int m, const ing_cpu_winograd_output *output);
extern const int KERNEL(tile_heights)[PANEL_VECTORS + 1];
float KERNEL(exponentiate)(float *x, int64_t count);

// Applies one of the long activations to a tile's sums, which lie row after row, and stores them from `row` on. Inlined
// after the tile, it would push them out of the registers.
void KERNEL(store_activated)(const ing_cpu_output *out, const vf *sums, int64_t row, int64_t rows, int64_t cols);

INLINE vf leaky(vf x, float slope) { return blend(x < 0, x * slope, x); }

INLINE vf hard_swish(vf x, float slope) {
  return x * at_most(at_least(fused(x, splat(slope), splat(0.5F)), splat(0)), splat(1));
}

INLINE void activate(const ing_cpu_output *out, vf *x, int count) {
#define ACTIVATE(result) \
  UNROLL for (int i = 0; i < count; i++) { x[i] = result; }
  if (out->activation == ING_CPU_IDENTITY) {
    return;
  }
  switch (out->activation) {
    case ING_CPU_SILU: ACTIVATE(vector_silu(x[i])) break;
    case ING_CPU_GELU: ACTIVATE(vector_gelu(x[i])) break;
    case ING_CPU_SIGMOID: ACTIVATE(vector_sigmoid(x[i])) break;
    case ING_CPU_LEAKY: ACTIVATE(leaky(x[i], out->slope)) break;
    default: ACTIVATE(hard_swish(x[i], out->slope)) break;
  }
}

// Does an output's work, and leaves the results in `sums`. That holds `most` rows from `row` on, of which the first
// `rows` are wanted, with `count` lanes from `col` on.
INLINE void finish(const ing_cpu_output *out, vf *sums, int most, int64_t rows, int64_t row, int64_t col,
                   int64_t count) {
  if (out->scale) {
    const vf scale = load_part(out->scale + col, count), bias = load_part(out->bias + col, count);
    UNROLL for (int i = 0; i < most; i++) { sums[i] = fused(sums[i], scale, bias); }
  } else if (out->bias) {
    const vf bias = load_part(out->bias + col, count);
    UNROLL for (int i = 0; i < most; i++) { sums[i] += bias; }
  }
  if (out->residual) {
    const char *from = out->residual + row * out->residual_pitch + col * 4;
    UNROLL for (int i = 0; i < most; i++) {
      if (i < rows) {
        sums[i] += load_part(from + i * out->residual_pitch, count);
      }
    }
  }
  char *to = out->data + row * out->pitch + col * 4;
  UNROLL for (int i = 0; i < most; i++) {
    if (out->twin && i < rows) {
      store_part(to + out->twin + i * out->pitch, sums[i], count);
    }
  }
  if (out->clamps) {
    UNROLL for (int i = 0; i < most; i++) { sums[i] = at_most(at_least(sums[i], splat(out->low)), splat(out->high)); }
  }
  activate(out, sums, most);
  UNROLL for (int i = 0; i < most; i++) {
    if (i < rows) {
      store_part(to + i * out->pitch, sums[i], count);
    }
  }
}
