// A compiled schedule: the chosen plans, their loaded code, and their weights on the GPU.
#pragma once

#include "cuda/variants.h"
#include "cuda/weights.h"

typedef struct ing_cuda_program {
  ing_cuda_device *device;
  const ing_schedule *schedule;
  ing_variants variants;
  int step_count;
  ing_step *steps;    // one for each of a variant's plans
  int *first_plans;   // by segment, and one past the last
  ing_module *stamp;  // for profiles
  ing_weight_block weights;
  const void **fault_sites;  // one for each fault; each points back to the program
} ing_cuda_program;

ing_program *ing_cuda_compile(ing_device *device, ing_schedule *schedule, const ing_compile_options *options);
const ing_step *ing_cuda_steps(const ing_program *program, int *out_count);
