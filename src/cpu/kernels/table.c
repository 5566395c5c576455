// Gathers one instruction set's kernels.
#include "cpu/kernels/parts.h"

const ing_cpu_kernels KERNEL(kernels) = {
    .narrow = &KERNEL(narrow_kernels),
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .find_op = KERNEL(find_op),
    .find_cast = KERNEL(find_cast),
    .find_copy = KERNEL(find_copy),
    .find_fold = KERNEL(find_fold),
    .find_gemm = KERNEL(find_gemm),
    .tile_heights = KERNEL(tile_heights),
    .has_wild_value = KERNEL(has_wild_value),
    .winograd_weights = KERNEL(winograd_weights),
    .winograd_input = KERNEL(winograd_input),
    .winograd_output = KERNEL(winograd_output),
    .locate = KERNEL(locate),
    .gather = KERNEL(gather),
    .gather_rows = KERNEL(gather_rows),
    .spread = KERNEL(spread),
    .compare_runs = KERNEL(compare_runs),
    .any_outside = KERNEL(any_outside),
    .search = KERNEL(search),
    .sift = KERNEL(sift),
    .overlaps = KERNEL(overlaps),
    .chain = KERNEL(chain),
    .dot_gemm = KERNEL(dot_gemm),
    .unpacked_gemm = KERNEL(unpacked_gemm),
    .slide = KERNEL(slide),
    .exponentiate = KERNEL(exponentiate),
#if HAS_PAIRS
    .pair_weights = KERNEL(pair_weights),
    .pair_rows = KERNEL(pair_rows),
    .paired_gemm = KERNEL(paired_gemm),
#endif
};
