// Gathers one instruction set's kernels for narrow operands.
#include "cpu/kernels/narrow_parts.h"

static const ing_cpu_multiplier *find_multiplier(unsigned extensions, ing_dtype stored) {
  switch (stored) {
    case ING_F32: return KERNEL(find_bf16_multiplier)(extensions);
    case ING_I16: return KERNEL(find_halves_multiplier)(extensions);
    default: return KERNEL(find_byte_multiplier)(extensions, stored);
  }
}

const ing_cpu_narrow_kernels KERNEL(narrow_kernels) = {
    .find_multiplier = find_multiplier,
    .find_slider = KERNEL(find_slider),
    .find_winograd = KERNEL(find_byte_winograd),
    .find_byte_pairs = KERNEL(find_byte_pairs),
    .find_look_up = KERNEL(find_look_up),
    .pool_bytes = KERNEL(pool_bytes),
    .code_softmax = KERNEL(code_softmax),
    .find_digit_kernels = KERNEL(find_digit_kernels),
    .coded_gemm = KERNEL(coded_gemm),
    .expand_codes = KERNEL(expand_codes),
    .requantize = KERNEL(requantize),
};
