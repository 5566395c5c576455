// Lists the wgmma plans that suit a GEMM.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/gemm/wgmma.h"
#include "schedule/access.h"

enum { LONG_PRODUCT_US = 20 };

// The name of the neighbouring task that the plan runs too, if any.
static const char *neighbour_of(ing_arena *arena, const ing_wgmma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  if (plan->rows) return ing_arena_format(arena, "_rows%d", plan->abreast);
  return plan->pool ? "_pool" : gemm->map ? "_map" : gemm->heads ? "_attention" : gemm->norm ? "_norm" : "";
}

static const char *name_of(ing_arena *arena, const ing_wgmma_plan *plan) {
  static const char *const loaders[] = {"matrix", "im2col", "halo", "cells"};
  ing_text name = {.arena = arena};
  ing_text_add(&name, "gemm_%s_%dx%dx%d_%s", ing_operand_name(plan->gemm->operand), plan->tile_m, plan->tile_n,
               plan->packing.row_bytes / plan->gemm->operand_bytes, loaders[plan->loader]);
  if (ing_loader_is_patch(plan->loader)) ing_text_add(&name, "%d", 8 * plan->blocks_x);
  ing_text_add(&name, "_team%dx%d_fit%d", plan->teams, plan->team_groups, plan->blocks_per_sm);
  if (plan->split > 1) ing_text_add(&name, "_split%d", plan->split);
  ing_text_add(&name, "%s%s%s__wgmma", plan->pair > 1 ? "_pair" : "", plan->resident_b ? "_resident" : "",
               plan->gemm->leaves_moments ? "_moments" : neighbour_of(arena, plan));
  return ing_text_string(&name);
}

static void offer_plan(ing_offer *offer, ing_candidate_list *found, ing_wgmma_plan plan) {
  if (!ing_wgmma_complete(offer->gpu, &plan)) return;
  ING_PUSH(offer->arena, *found,
           (ing_candidate){.name = name_of(offer->arena, &plan),
                           .task_count = *neighbour_of(offer->arena, &plan) ? 2 : 1,
                           .estimate_us = ing_wgmma_estimate_us(offer->gpu, &plan),
                           .style = 1 + plan.loader + 4 * (plan.split + 16 * (plan.pair + 2 * plan.blocks_per_sm)),
                           .emit = ing_wgmma_emit,
                           .state = ing_arena_copy(offer->arena, &plan, 1, sizeof plan)});
}

// A long product runs at the GPU's power limit, which brief trials do not reach. There a pair, which reads less from
// L2, is faster than a rival that ties with it.
static void offer_pairings(ing_offer *offer, ing_candidate_list *found, ing_wgmma_plan plan) {
  const int first = found->count;
  offer_plan(offer, found, plan);
  plan.pair = 2;
  if (plan.blocks_per_sm == 1 && plan.tile_n >= 96) offer_plan(offer, found, plan);
  if (found->count < first + 2 || plan.loader != ING_LOADER_MATRIX) return;
  const double alone_us = found->items[first].estimate_us;
  if (alone_us > LONG_PRODUCT_US && found->items[first + 1].estimate_us <= alone_us) {
    found->items[first] = found->items[--found->count];
  }
}

// The ways in which blocks can share work or operands.
static void offer_sharings(ing_offer *offer, ing_candidate_list *found, ing_wgmma_plan plan) {
  plan.split = plan.pair = 1;
  plan.resident_b = true;
  offer_plan(offer, found, plan);
  if (plan.loader == ING_LOADER_CELLS) return;
  plan.resident_b = false;
  offer_pairings(offer, found, plan);
  if (plan.teams > 1 || plan.gemm->heads || plan.pool || plan.rows || plan.gemm->norm || plan.blocks > 1 ||
      plan.tile_n > 128)
    return;
  for (plan.split = 2; plan.split <= 8; plan.split *= 2) offer_plan(offer, found, plan);
}

// False if another candidate is wanted, as the start of its name shows.
static bool may_be_wanted(const ing_offer *offer, const ing_wgmma_plan *plan) {
  if (!offer->wanted) return true;
  char tile[48];
  snprintf(tile, sizeof tile, "_%dx%dx%d_", 64 * plan->team_groups * plan->blocks, plan->tile_n,
           plan->packing.row_bytes / plan->gemm->operand_bytes);
  return strstr(offer->wanted, tile) != NULL;
}

static void offer_tiles(ing_offer *offer, ing_candidate_list *found, ing_wgmma_plan plan) {
  static const int crews[][2] = {{1, 1}, {1, 2}, {1, 3}, {2, 1}, {3, 1}};
  const int64_t columns = ing_typical_size(plan.gemm->columns);
  for (plan.tile_n = 32; plan.tile_n <= 256; plan.tile_n += 32) {
    // A narrower tile that needs no more tiles is better in every way.
    const bool is_too_wide =
        plan.tile_n > 32 && ing_divide_up(columns, plan.tile_n - 32) == ing_divide_up(columns, plan.tile_n);
    if (plan.gemm->heads ? plan.tile_n != 3 * plan.gemm->heads->depth : is_too_wide) continue;
    for (int crew = 0; crew < ING_COUNT_OF(crews); crew++) {
      plan.teams = crews[crew][0];
      plan.team_groups = crews[crew][1];
      const int widest = ing_loader_is_patch(plan.loader) ? plan.team_groups : 1;
      for (plan.blocks = 1; plan.blocks <= 4 && plan.blocks * plan.tile_n <= 384; plan.blocks *= 2) {
        if (!may_be_wanted(offer, &plan)) continue;
        for (plan.blocks_x = 1; plan.blocks_x <= widest; plan.blocks_x += widest > 2 ? 2 : 1) {
          for (plan.blocks_per_sm = 1; plan.blocks_per_sm <= 2; plan.blocks_per_sm++)
            offer_sharings(offer, found, plan);
        }
      }
    }
  }
}

// The next task, if it is a max pool over this one's whole result, and nothing else needs that result.
static const ing_task *fusable_pool(const ing_offer *offer, const ing_gemm *gemm) {
  const ing_access *between = ing_private_result(offer);
  const ing_task *pool = offer->task + 1;
  if (!between || pool->kind != ING_TASK_WINDOW || pool->reducer != ING_REDUCE_MAX ||
      !ing_access_equal(between, &pool->operands.items[0]) || gemm->operand_bytes == 1 ||
      (between->dtype != ing_operand_storage(gemm->operand) && between->dtype != ING_I8 && between->dtype != ING_U8)) {
    return NULL;
  }
  for (int axis = 0; axis < 2; axis++) {
    const ing_dim pad = pool->window.pad_before[axis];
    if (pool->window.kernel[axis] > 4 || pool->window.dilations[axis] != 1 || !ing_dim_is_const(pad)) return NULL;
    // A window that holds only padding would give minus infinity, which no byte stands for.
    const ing_dim last =
        ing_dim_sub(ing_dim_muli(ing_dim_addi(pool->space.dims[1 + axis], -1), pool->window.strides[axis]), pad);
    if (!ing_dtype_is_float(between->dtype) && (ing_dim_value(pad) >= pool->window.kernel[axis] ||
                                                !ing_dim_at_most(ing_dim_addi(last, 1), between->shape[1 + axis]))) {
      return NULL;
    }
  }
  return pool;
}

static void offer_patches(ing_offer *offer, ing_candidate_list *found, ing_wgmma_plan plan) {
  offer_tiles(offer, found, plan);
  plan.pool = fusable_pool(offer, plan.gemm);
  if (plan.pool) offer_tiles(offer, found, plan);
}

ing_dim ing_im2col_upper_corner(const ing_gemm *gemm, int axis) {
  const ing_window *window = &gemm->task->window;
  const ing_dim last = ing_dim_muli(ing_dim_addi(gemm->task->space.dims[1 + axis], -1), window->strides[axis]);
  return ing_dim_sub(ing_dim_sub(last, window->pad_before[axis]), ing_dim_addi(gemm->a->shape[1 + axis], -1));
}

// Corners and offsets have 8 bits. Where the size varies, the upper corner stays within a stride of its typical value.
static bool suits_im2col(const ing_gemm *gemm) {
  const ing_window *window = &gemm->task->window;
  for (int axis = 0; axis < 2; axis++) {
    if (window->strides[axis] > 8 || (window->kernel[axis] - 1) * window->dilations[axis] > 100 ||
        llabs(ing_dim_typical(window->pad_before[axis])) > 100 ||
        llabs(ing_dim_typical(ing_im2col_upper_corner(gemm, axis))) > 100) {
      return false;
    }
  }
  return true;
}

static void offer_loaders(ing_offer *offer, ing_candidate_list *found, const ing_gemm *gemm) {
  if (gemm->operand == ING_OPERAND_F32 || !ing_dim_is(gemm->items, 1) || ing_dim_lower(gemm->channels) < 1) return;
  const bool image = gemm->spatial_rank == 2 && ing_dim_is_const(gemm->channels);
  ing_wgmma_plan cells = {.gemm = gemm, .loader = ING_LOADER_CELLS};
  if (ing_cell_packing(gemm, 32, &cells.packing) && ing_cell_pixels(gemm) == gemm->task->window.strides[1]) {
    offer_patches(offer, found, cells);
  }
  if (!(image || gemm->a->rank == 2) || !ing_suits_tma(offer, gemm->a, gemm->operand, 0)) return;

  const ing_task *rows = gemm->leaves_moments || gemm->heads ? NULL : ing_rows_after(offer, gemm);
  const int64_t channel_bytes = ing_typical_size(gemm->channels) * gemm->operand_bytes;
  for (int row_bytes = 32; row_bytes <= 128; row_bytes *= 2) {
    if (row_bytes > 32 && channel_bytes <= row_bytes / 2) continue;
    const int elements = row_bytes / gemm->operand_bytes;
    ing_wgmma_plan plan = {
        .gemm = gemm,
        .loader = image ? ING_LOADER_IM2COL : ING_LOADER_MATRIX,
        .packing = {ING_BY_TAP, row_bytes, ing_dim_muli(ing_blocks_of(gemm->channels, elements), elements)},
    };
    // Shorter rows load more slowly, and pay only where they save much padding.
    const bool saves = row_bytes == 128 || channel_bytes <= row_bytes ||
                       ing_divide_up(channel_bytes, row_bytes) * 5 <= ing_divide_up(channel_bytes, 2 * row_bytes) * 8;
    if (saves && (!image || suits_im2col(gemm))) offer_tiles(offer, found, plan);
    plan.rows = rows;
    if (saves && rows) offer_tiles(offer, found, plan);
    const int64_t *strides = gemm->task->window.strides;
    if (image && gemm->constant_b && gemm->taps > 1 && gemm->taps <= 49 && strides[0] <= 2 && strides[1] <= 2) {
      plan.loader = ING_LOADER_HALO;
      plan.packing.order = ING_BY_BLOCK;
      offer_patches(offer, found, plan);
    }
  }
}

ing_candidate_list ing_wgmma_candidates(ing_offer *offer, const ing_gemm *gemm) {
  ing_candidate_list found = {0};
  offer_loaders(offer, &found, gemm);
  return found;
}

void ing_offer_gemm_wgmma(ing_offer *offer, const ing_gemm *gemm) {
  ing_candidate_list found = ing_wgmma_candidates(offer, gemm);
  ing_gemm *by_heads = ing_arena_copy(offer->arena, gemm, 1, sizeof *gemm);
  by_heads->heads = ing_heads_after(offer, gemm);
  if (by_heads->heads) offer_loaders(offer, &found, by_heads);
  for (int i = 0; i < found.count; i++) ing_add_candidate(offer, found.items[i]);
}
