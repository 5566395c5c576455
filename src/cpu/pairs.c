// Decides where to multiply in pairs, and prepares the weights for it.
#include "cpu/pairs.h"

#define FEWEST_ROWS 14
#define SHALLOWEST 64
#define NARROWEST 96
#define BAND_ROWS 16

static bool is_worth_pairing(const ing_cpu_planner *planner, const ing_task *task, const ing_cpu_weights *weights) {
  if (!planner->kernels->pair_rows || !ing_cpu_has_spare_adders() || ing_compute_type(weights->dtype) != ING_F32) {
    return false;
  }
  double rows = 1;
  for (int axis = 0; axis < task->space.rank - 1; axis++) {
    rows *= (double)ing_dim_typical(task->space.dims[axis]);
  }
  // A convolution whose taps often fall in the padding gains more by skipping them.
  for (int k = 0; k < weights->tap_rank; k++) {
    if (4 * ing_dim_typical(task->window.pad_before[k]) > ing_dim_typical(task->space.dims[k + 1])) {
      return false;
    }
  }
  const int64_t depth = ing_cpu_product(weights->tap_extents, weights->tap_rank) * weights->depth;
  return ing_cpu_product(weights->batch_extents, weights->batch_rank) == 1 && weights->depth % 2 == 0 &&
         weights->depth >= planner->kernels->lanes && depth >= SHALLOWEST && weights->cols >= NARROWEST &&
         rows >= FEWEST_ROWS;
}

typedef struct pairing {
  const ing_cpu_kernels *kernels;
  ing_cpu_weights weights;
  const char *from;
  ing_cpu_pairs *pairs;
} pairing;

// Weights with many zeros pick some inputs out, and the others' sizes must not disturb those.
static int is_dense(const ing_cpu_view *view, const void *state) {
  const pairing *job = state;
  const ing_cpu_weights *weights = &job->weights;
  ing_cpu_op *read = ing_cpu_find_copy(job->kernels, ING_F32, weights->dtype);
  enum { SAMPLES = 1024 };
  int zeros = 0;
  for (uint64_t i = 0; i < SAMPLES; i++) {
    const uint64_t at = (i * 0x9e3779b97f4a7c15U >> 20) % (uint64_t)(weights->depth * weights->cols);
    const int64_t tap = (int64_t)i % ing_cpu_product(weights->tap_extents, weights->tap_rank);
    const int64_t offset = ing_cpu_offset(tap, weights->tap_extents, weights->tap_strides, weights->tap_rank) +
                           (int64_t)at / weights->cols * weights->depth_stride +
                           (int64_t)at % weights->cols * weights->col_stride;
    float x = 0;
    ing_cpu_copy(read, (ing_cpu_block){(char *)&x, 0, 4},
                 (ing_cpu_block){(char *)view->constant + view->offset + offset}, 1, 1);
    zeros += x == 0;
  }
  return zeros < SAMPLES / 4;
}

// Packs `count` rows of every panel.
static void pack_band(const pairing *job, int64_t first, int64_t count) {
  ing_cpu_pairs *pairs = job->pairs;
  ing_cpu_weights weights = job->weights;
  ing_cpu_panels band = pairs->panels;
  weights.depth = count < band.rows ? count : weights.depth;
  band.rows = count;
  for (int64_t panel = 0; panel < band.count; panel++) {
    const int64_t pitch = ing_cpu_panel_pitch(&band, panel);
    char *to = (char *)pairs->packed + panel * band.panel_bytes + first * pitch;
    ing_cpu_pack_panel(job->kernels, &weights, &band, job->from + first * weights.depth_stride, panel, to);
    if (job->kernels->has_wild_value(to, count * pitch)) {
      *pairs->is_wild = 1;
    }
  }
}

static void pack_in_pairs(const void *state, int64_t part) {
  (void)part;
  const pairing *job = state;
  ing_cpu_pairs *pairs = job->pairs;
  const ing_cpu_panels *panels = &pairs->panels;
  // A whole panel of a row-major matrix would take a little from each row, which the processor cannot fetch ahead.
  const bool is_row_major = job->weights.tap_rank == 0 && job->weights.col_stride < job->weights.depth_stride;
  const int64_t height = is_row_major ? BAND_ROWS : panels->rows;
  for (int64_t row = 0; row < panels->rows; row += height) {
    pack_band(job, row, ing_min(panels->rows - row, height));
  }
  if (!*pairs->is_wild) {
    job->kernels->pair_weights((float *)pairs->packed, panels->rows, panels->cols, panels->width,
                               (float *)pairs->factors, (float *)pairs->col_terms, (float *)pairs->col_scales);
  }
}

const ing_cpu_pairs *ing_cpu_plan_pairs(ing_cpu_planner *planner, const ing_task *task, const ing_cpu_view *view) {
  pairing job = {planner->kernels, ing_cpu_describe_weights(task, view)};
  const ing_cpu_weights *weights = &job.weights;
  if (!is_worth_pairing(planner, task, weights) ||
      !ing_cpu_test_constant(planner, view, ING_CPU_WAY("is dense", task->kind), is_dense, &job)) {
    return NULL;
  }
  const ing_cpu_panels panels = ing_cpu_lay_out_narrow_panels(
      planner->kernels, ING_F32, ing_cpu_product(weights->tap_extents, weights->tap_rank) * weights->depth,
      weights->cols, ING_CPU_PAIRED_VECTORS);
  const int64_t padded = panels.count * panels.width, factors_at = ing_round_up(panels.matrix_bytes, 64);
  const int64_t terms_at = factors_at + ing_round_up(panels.rows * 4, 64), flag_at = terms_at + 2 * padded * 4;
  ing_cpu_view source = *view;
  char *memory = NULL;
  const bool is_new = ing_cpu_claim_weights(
      planner, &source, ing_cpu_add_panels(ING_CPU_WAY("pairs", 0), weights, &panels), flag_at + 1, &memory);
  const float *terms = (float *)(memory + terms_at);
  job.pairs = ING_NEW(planner->arena, ing_cpu_pairs, 1);
  *job.pairs = (ing_cpu_pairs){panels, memory, (float *)(memory + factors_at), terms, terms + padded, memory + flag_at};
  if (is_new) {
    job.from = source.constant + source.offset;
    ing_cpu_postpone(planner, pack_in_pairs, ing_arena_copy(planner->arena, &job, 1, sizeof job), 1);
  }
  return job.pairs;
}
