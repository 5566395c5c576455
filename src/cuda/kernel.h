// The interface between kernel families and the rest of the CUDA back end.
//
// A family looks at a task and offers candidates. A candidate is cheap until the tuner asks it to emit its launches:
// source text, arguments and grids, all in terms of the schedule's buffers and symbols. Everything here lives in the
// schedule's arena, and raises there.
#pragma once

#include "schedule/backend.h"

typedef struct ing_gpu {
  int sm;          // compute capability, as in 90
  bool has_wgmma;  // and TMA: sm_90 only, unless the mma.sync path is forced
  bool has_clusters, has_dependent_launch;
  int multiprocessors;
  int shared_per_block, shared_per_multiprocessor;  // bytes
  size_t l2_bytes;
  double bytes_per_second;
} ing_gpu;

// Constants in the form that a kernel reads. Equal keys are packed and uploaded once, and only for the winners.
typedef struct ing_weights {
  ing_key key;  // names the source access and the packing; it need not cover the bytes
  size_t bytes;
  ing_dtype dtype;  // so that the tuner can stand in plausible values
  // Called for each part, from any thread; together the calls write all of `out`.
  int part_count;
  void (*pack)(const void *state, int part, void *out);
  const void *state;
  const void *as_is;  // or NULL: where the bytes lie already. The three above are then of no use
} ing_weights;

// A TMA descriptor over a buffer. Axes are listed fastest first, as in cuTensorMapEncodeTiled and ...Im2col.
typedef struct ing_tensor_map {
  int buffer;
  ing_dtype dtype;
  ing_dim offset;  // in elements, like the strides
  int rank;
  ing_dim extents[5], strides[5];  // strides[0] is 1
  int box[5];                      // im2col: channels a pixel, then pixels a column
  int element_strides[5];
  int swizzle;  // 0, 32, 64 or 128 bytes
  bool round_to_tf32;
  bool im2col;
  ing_dim lower_corner[3], upper_corner[3];
} ing_tensor_map;

// One launch. `source` defines `extern "C" __global__ void ing_kernel(const __grid_constant__ Params p)`, usually by
// including a skeleton last. The back end puts "common.cuh" and the definition of Params before it.
typedef struct ing_launch {
  const struct ing_offer *offer;
  ing_text source;
  ing_dim grid[3];  // NULL is 1. A launch with an empty grid is skipped
  int threads;
  int cluster[3];  // 0 is 1
  int shared_bytes;
  bool prefers_cache;                      // a large L1 cache matters more to it than overlapping its neighbours
  const struct ing_library_call *library;  // or NULL: a vendor's call stands in for the source and the grid
  struct ing_params *params;  // built up by cuda/emit.h, which also notes the buffers that are read and written
} ing_launch;

typedef struct ing_candidate {
  const char *name;    // spells out every parameter: it is what the tuner remembers
  int task_count;      // it covers this many tasks, from the offered one on; 0 is 1
  double estimate_us;  // ranks a family's candidates: the best few are timed, or the best is taken untimed
  void (*emit)(struct ing_offer *offer, const void *state);  // calls ing_add_launch for each launch, in order
  const void *state;
  int style;         // or 0. A cost model errs alike within a style, so the shortlist takes from several
  bool needs_trial;  // it may be used only once it has been timed, which also tests it
  // Or 0. It is two launches that are chosen apart, and these are their ranks from 1. Times are taken to add up, so
  // only those with a 1 are timed at first.
  int halves[2];
  int family, rank;  // the back end's own: the rank is among its family's candidates that cover as many tasks
} ing_candidate;
typedef ING_LIST(ing_candidate) ing_candidate_list;

typedef struct ing_offer {
  ing_arena *arena;
  const ing_gpu *gpu;
  const ing_compile_options *options;
  ing_schedule *schedule;
  struct ing_vendors *vendors;  // or NULL
  int task_index;
  const ing_task *task;
  const char *wanted;  // or NULL: only a candidate of this name is kept, so a family with many may skip the rest
  struct ing_offer_state *state;  // the back end's own
} ing_offer;

// The task this many places after the offered one, or NULL past the end of the segment.
const ing_task *ing_later_task(const ing_offer *offer, int distance);

void ing_add_candidate(ing_offer *offer, ing_candidate candidate);
// Sorts them, the most promising of each family first.
void ing_rank_candidates(ing_candidate_list *list);
ing_launch *ing_add_launch(ing_offer *offer);
// Memory for the candidate being emitted, live while it runs. The result is a buffer index like any other.
int ing_add_scratch(ing_offer *offer, ing_dtype dtype, ing_dim count);

// The families. Each is asked about every task, and offers nothing for those that it cannot run.
void ing_offer_gemm(ing_offer *offer);         // floating-point matmul and convolution
void ing_offer_gemm_chain(ing_offer *offer);   // two narrow matmuls
void ing_offer_folded_norm(ing_offer *offer);  // two matmuls with a normalisation between them
void ing_offer_attention(ing_offer *offer);    //
void ing_offer_map(ing_offer *offer);
void ing_offer_rows(ing_offer *offer);
void ing_offer_direct(ing_offer *offer);  // windows; and any matmul or convolution, slowly
void ing_offer_depthwise(ing_offer *offer);
void ing_offer_diagonal(ing_offer *offer);       // depthwise on the tensor cores
void ing_offer_excite(ing_offer *offer);         // a global pool and two small matmuls
void ing_offer_matvec(ing_offer *offer);         // matmuls of a few rows
void ing_offer_tiled_product(ing_offer *offer);  // matmuls of doubles and wide integers
void ing_offer_scan(ing_offer *offer);
void ing_offer_scatter(ing_offer *offer);
void ing_offer_sort(ing_offer *offer);
void ing_offer_nms(ing_offer *offer);
void ing_offer_cublaslt(ing_offer *offer);  // these two come last: they look at the others' estimates
void ing_offer_cudnn(ing_offer *offer);
