// What the kernel files offer one another. Each name gains the instruction set as a suffix.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

#define PASTE_ISA(name, isa) name##_##isa
#define WITH_ISA(name, isa) PASTE_ISA(name, isa)
#define KERNEL(name) WITH_ISA(ing_cpu_##name, ING_ISA)

#define PANEL_VECTORS (REGISTERS / 8)

ing_cpu_op *KERNEL(find_op)(ing_expr_op op, ing_dtype dtype);
ing_cpu_op *KERNEL(find_cast)(ing_dtype target, ing_dtype source);
ing_cpu_op *KERNEL(find_copy)(ing_dtype to, ing_dtype from);
ing_cpu_op *KERNEL(find_fold)(ing_reducer reducer, ing_dtype dtype);
ing_cpu_gemm_kernel *KERNEL(find_gemm)(ing_dtype dtype);
void KERNEL(slide)(const ing_cpu_slide *slide);
float KERNEL(exponentiate)(float *x, int64_t count);

// Applies the output's activation in place. Inlined after a tile of sums, it would push them out of the registers.
void KERNEL(activate)(const ing_cpu_output *out, char *data, int64_t pitch, int64_t rows, int64_t cols);

// The part of an output's work that comes before the activation, for `count` lanes at `row`, `col`.
INLINE void finish(const ing_cpu_output *out, vf sum, int64_t row, int64_t col, int64_t count) {
  if (out->bias) {
    sum += load_part(out->bias + col, count);
  }
  if (out->residual) {
    sum += load_part(out->residual + row * out->residual_pitch + col * 4, count);
  }
  if (out->clamps) {
    sum = at_most(at_least(sum, splat(out->low)), splat(out->high));
  }
  store_part(out->data + row * out->pitch + col * 4, sum, count);
}
