// What the plain kernels use of src/cuda/kernels/ptx.cuh, for the simulated GPU.
#pragma once

inline unsigned shared_address(const void *pointer) { return (const char *)pointer - gpu->current->shared; }

inline void load_matrices(unsigned (&m)[4], unsigned address) {
  __builtin_assume(address % 16 == 0 && address < gpu->current->shared_bytes);
  const auto *all = gpu->exchange(&address, 1);
  for (int i = 0; i < 4; i++) {
    memcpy(&m[i], gpu->current->shared + all[8 * i + threadIdx.x % 32 / 4][0] + threadIdx.x % 4 * 4, 4);
  }
}
