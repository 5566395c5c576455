// Notes the time at which the kernels before it have ended, and then lingers for as long as it is told to.
#pragma once

#define ING_INDEX int
#include "common.cuh"

struct Params {
  ing_u64 *time;
  ing_u64 linger;  // in nanoseconds
};

extern "C" __global__ void ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  ing_wait_for_inputs();
  const ing_u64 start = ing_nanoseconds();
  *p.time = start;
  while (p.linger && ing_nanoseconds() - start < p.linger) {
  }
}
