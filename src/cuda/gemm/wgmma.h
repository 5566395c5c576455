// One way to run a GEMM on kernels/gemm_wgmma.cuh. The names are those of that file.
#pragma once

#include "cuda/gemm/neighbours.h"

typedef enum ing_loader { ING_LOADER_MATRIX, ING_LOADER_IM2COL, ING_LOADER_HALO, ING_LOADER_CELLS } ing_loader;

typedef struct ing_wgmma_plan {
  // What is chosen.
  const ing_gemm *gemm;
  ing_loader loader;
  ing_packing packing;
  const ing_task *pool, *rows;  // the next task, if it is fused
  int teams, team_groups, blocks, blocks_x, tile_n;
  int split, pair, blocks_per_sm;
  bool resident_b;

  // What follows from that. Pairs are (y, x).
  int tile_m, abreast, step_slabs, carry_steps, stages, threads, consumer_registers, read_budget;
  int patch[2], tile_step[2], tile_shift[2], pooled[2], plane_bytes;
  int a_stage_bytes, b_offset, staging_offset, barrier_offset, shared_bytes;

  ing_dim steps, tiles_across[2], tiles_m;

  // Where a folded norm's moments pass from one launch to the next.
  const ing_access *moments;
  int moment_parts;
} ing_wgmma_plan;

static inline bool ing_loader_is_patch(ing_loader loader) { return loader >= ING_LOADER_HALO; }

// Works out the rest of a plan from its choices, or returns false if they do not fit the problem or the GPU.
bool ing_wgmma_complete(const ing_gpu *gpu, ing_wgmma_plan *plan);
// The blocks to launch.
ing_dim ing_wgmma_grid(const ing_gpu *gpu, const ing_wgmma_plan *plan);
double ing_wgmma_estimate_us(const ing_gpu *gpu, const ing_wgmma_plan *plan);
void ing_wgmma_emit(ing_offer *offer, const void *state);

// The plans that suit a GEMM, each as the state of a candidate.
ing_candidate_list ing_wgmma_candidates(ing_offer *offer, const ing_gemm *gemm);

// How far the last window of an axis starts from the last input position: TMA's upper corner.
ing_dim ing_im2col_upper_corner(const ing_gemm *gemm, int axis);
