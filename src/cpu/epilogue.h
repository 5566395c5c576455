// What happens to a kernel's sums. The usual epilogues are done by the kernel, as it stores them; for the rest, it
// leaves the sums in scratch memory and a vector program takes them from there.
#pragma once

#include "cpu/requantizer.h"
#include "cpu/vm.h"

typedef struct ing_cpu_epilogue_plan {
  const ing_cpu_code *code;
  bool is_usual;           // it is one write of activation(clamp(sum * scale + bias + addends))
  ing_cpu_output pattern;  // has the clamp, the activation, and the scale and the bias if they are constants
  int addend_count, addends[2];
  const ing_access *out, *twin;                 // a second write may take what the clamp is given; else `twin` is NULL
  const ing_cpu_requantizer_plan *requantizer;  // or NULL
} ing_cpu_epilogue_plan;

// `is_fused` says that the kernel gives ING_F32 sums and can do the usual epilogues.
ing_cpu_epilogue_plan ing_cpu_plan_epilogue(ing_cpu_planner *planner, const ing_task *task, bool is_fused);

// A matrix in a buffer.
typedef struct ing_cpu_matrix {
  const ing_cpu_view *view;  // NULL if there is none
  int64_t pitch;
} ing_cpu_matrix;

// The first of a task's reads that has an element for each position, in rows an even distance apart.
ing_cpu_matrix ing_cpu_find_read_matrix(ing_cpu_binder *binder, const ing_task *task);

typedef struct ing_cpu_epilogue {
  const ing_cpu_vm *vm;  // NULL if the kernel does it all
  int64_t size;          // of a sum
  ing_cpu_output pattern;
  ing_cpu_matrix out, bias, residual;           // with a program, the first and the last are only for fetching
  const ing_cpu_requantizer_plan *requantizer;  // if not NULL, it stands in for the program, and uses those two
  const ing_cpu_kernels *kernels;
  bool is_shared;
  ing_cpu_matrix second;                // its second output, or the twin
  ing_cpu_matrix terms[ING_CPU_TERMS];  // that it reads
} ing_cpu_epilogue;

// Rows count through all the task's axes but the last.
ing_cpu_epilogue ing_cpu_bind_epilogue(ing_cpu_binder *binder, const ing_cpu_epilogue_plan *plan, ing_dtype sum_type);

// Where to put the sums from `row` and `col` on. `spare` is used if they have to wait for a vector program.
// It is set in place: a core cannot copy a struct that it has just filled until all its earlier stores have landed.
void ing_cpu_open_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, int64_t row, int64_t col,
                         char *spare, int64_t spare_pitch, ing_cpu_output *out);

void ing_cpu_fetch_output(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker, const ing_cpu_region *region,
                          ing_cpu_fetcher *fetcher);

// All NULL where there is no requantizer.
ing_cpu_requantizing ing_cpu_start_requantizing(const ing_cpu_epilogue *epilogue, const ing_cpu_worker *worker,
                                                ing_cpu_region region);

// Call this once the sums of the region are in `out`.
static inline void ing_cpu_close_output(const ing_cpu_epilogue *epilogue, ing_cpu_worker *worker,
                                        const ing_cpu_output *out, ing_cpu_region region) {
  if (epilogue->requantizer) {
    const ing_cpu_requantizing job = ing_cpu_start_requantizing(epilogue, worker, region);
    epilogue->kernels->narrow->requantize(&job, (ing_cpu_block){out->data, out->pitch}, region.rows, region.cols);
  } else if (epilogue->vm) {
    ing_cpu_run_region(epilogue->vm, worker, region, (ing_cpu_block){out->data, out->pitch, epilogue->size});
  }
}
