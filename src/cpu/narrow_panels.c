// Multipliers and their weights.
#include "cpu/narrow_panels.h"

#include <string.h>

#include "schedule/access.h"

#define SHALLOWEST_BF16 16  // rounding the rows of a shallower product costs more than it saves
#define PACKED_AT_ONCE 256  // depths

static bool suits_bf16(const ing_cpu_planner *planner, const ing_task *task) {
  const ing_access *a = &task->operands.items[0], *b = &task->operands.items[1];
  const bool is_conv = task->kind == ING_TASK_CONV;
  ing_cpu_view view;
  return task->multiply_type == ING_BF16 && a->dtype == ING_F32 && b->dtype == ING_F32 &&
         ing_cpu_view_constant(planner, b, is_conv ? 0 : b->rank - 2, &view) &&
         view.shape[b->rank - (is_conv ? 1 : 2)] >= SHALLOWEST_BF16;
}

// Most of a tile would be padding in a product of few rows, or of little depth.
static bool fills_tiles(const ing_task *task) {
  const ing_access *b = &task->operands.items[1];
  double rows = 1, depth = 1;
  for (int axis = task->batch_rank; axis < task->space.rank - 1; axis++) {
    // The rows may be typically few only because the first axis is taken to be 1.
    rows *=
        ing_dim_is_const(task->space.dims[axis]) ? (double)ing_dim_value(task->space.dims[axis]) : ING_CPU_TILE_SIDE;
  }
  for (int axis = task->kind == ING_TASK_CONV ? 1 : b->rank - 2; axis < b->rank - (task->kind != ING_TASK_CONV);
       axis++) {
    depth *= (double)ing_dim_typical(b->shape[axis]);
  }
  return rows >= 4 && depth > ING_CPU_TILE_SIDE;
}

const ing_cpu_multiplier *ing_cpu_choose_multiplier(const ing_cpu_planner *planner, const ing_task *task) {
  const ing_dtype a = task->operands.items[0].dtype;
  const bool has_bytes = (a == ING_U8 || a == ING_I8) && task->operands.items[1].dtype == ING_I8;
  const bool has_halves = a == ING_I16 && task->operands.items[1].dtype == ING_I16;
  if (!has_bytes && !has_halves && !suits_bf16(planner, task)) {
    return NULL;
  }
  unsigned extensions = planner->kernels->extensions;
  if ((extensions & ING_CPU_TILES) && (has_halves || !fills_tiles(task) || !ing_cpu_claim_tiles())) {
    extensions &= ~(unsigned)ING_CPU_TILES;
  }
  return planner->kernels->narrow->find_multiplier(extensions, a);
}

bool ing_cpu_suits_tiles(const ing_cpu_planner *planner, const ing_task *task) {
  const ing_cpu_multiplier *multiplier = ing_cpu_choose_multiplier(planner, task);
  return multiplier && multiplier->join_segments;
}

static int64_t count_elements(const ing_cpu_multiplier *multiplier, int64_t depth) {
  return ing_divide_up(depth * (int64_t)ing_dtype_size(multiplier->weights), 4);
}

ing_cpu_panels ing_cpu_lay_out_for_multiplier(const ing_cpu_kernels *kernels, const ing_cpu_multiplier *multiplier,
                                              const ing_cpu_weights *weights) {
  int64_t rows = ing_cpu_product(weights->tap_extents, weights->tap_rank) * count_elements(multiplier, weights->depth);
  rows = ing_round_up(rows, multiplier->join_segments ? ING_CPU_TILE_SIDE : 1);
  const bool has_terms = multiplier->weights != ING_BF16;
  ing_cpu_panels panels =
      ing_cpu_lay_out_panels(kernels, has_terms ? ING_I32 : ING_F32, rows + has_terms, weights->cols);
  panels.rows = rows;
  panels.multiplier = multiplier;
  return panels;
}

// Spreads adjacent depths of a column over the rows of a panel, in runs of `run` bytes that lie `distance` apart.
static void spread_runs(char *to, int64_t distance, const char *from, int64_t bytes, int64_t run) {
  for (int64_t at = 0; at < bytes; at += run, to += distance) {
    run == 4 ? memcpy(to, from + at, 4) : memcpy(to, from + at, 2);
  }
}

// Makes a line of adjacent weights, with zeros up to a whole element, and returns the sum of any integers.
static uint32_t read_line(const ing_cpu_multiplier *multiplier, const char *from, int64_t step, int64_t count,
                          char *line) {
  if (multiplier->weights == ING_BF16) {
    multiplier->convert((ing_cpu_block[]){{line, 0, 2}, {(char *)from, 0, step}}, 1, count);
    return 0;
  }
  uint32_t sum = 0;
  for (int64_t k = 0; k < count; k++) {
    line[k] = from[k * step];
    sum += (uint32_t)(int8_t)line[k];
  }
  memset(line + count, 0, 3);
  return sum;
}

void ing_cpu_pack_for_multiplier(const ing_cpu_weights *weights, const ing_cpu_panels *panels, const char *matrix,
                                 int64_t panel, char *out) {
  const ing_cpu_multiplier *multiplier = panels->multiplier;
  const bool has_terms = multiplier->weights != ING_BF16;
  const int64_t pitch = ing_cpu_panel_pitch(panels, panel), size = (int64_t)ing_dtype_size(multiplier->weights),
                run = multiplier->run * size;
  uint32_t *terms = (uint32_t *)(out + panels->rows * pitch);
  memset(out, 0, (size_t)((panels->rows + has_terms) * pitch));
  for (int64_t tap = 0; tap < ing_cpu_product(weights->tap_extents, weights->tap_rank); tap++) {
    const char *from = matrix + ing_cpu_offset(tap, weights->tap_extents, weights->tap_strides, weights->tap_rank);
    if (multiplier->pack) {
      ing_cpu_copy(multiplier->pack, (ing_cpu_block){out, pitch, 4},
                   (ing_cpu_block){(char *)from, weights->depth_stride, weights->col_stride}, weights->depth,
                   ing_cpu_panel_cols(panels, panel));
      out += count_elements(multiplier, weights->depth) * pitch;
      continue;
    }
    for (int64_t k = 0; k < weights->depth; k += PACKED_AT_ONCE) {
      const int64_t count = ing_min(weights->depth - k, PACKED_AT_ONCE);
      for (int64_t col = 0; col < ing_cpu_panel_cols(panels, panel); col++) {
        char line[PACKED_AT_ONCE * 2 + 4];
        const uint32_t sum = read_line(multiplier, from + k * weights->depth_stride + col * weights->col_stride,
                                       weights->depth_stride, count, line);
        spread_runs(out + col * run, pitch * run / 4, line, count * size, run);
        if (has_terms) {
          terms[col] -= (uint32_t)multiplier->offset * sum;
        }
      }
      out += count_elements(multiplier, count) * pitch;
    }
  }
}
