// 3x3 convolutions by Winograd's method, which needs 2.25 to 5 times fewer products.
//
// A job transforms a block of tiles, multiplies each of their points by that point's weights, and transforms the sums
// back, a panel at a time. All of that stays in the L2 cache; only the weights stream through.
//
// Transformed weights are up to seven times larger. Where few tiles share them, fetching them would take longer than
// making them, so they are made *late*: during the run, a chunk of channels at a time. A tile with a wild value is
// convolved directly.
#include <string.h>

#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/narrow_panels.h"
#include "cpu/panels.h"
#include "cpu/tiling.h"
#include "schedule/access.h"

#define FEWEST_CHANNELS 16
#define FEWEST_HEAVY_TILES 24
#define BLOCK_BYTES (400 << 10)
#define LATE_CHANNELS 64
#define CYCLES_TO_MAKE 5.0      // a vector of late weights
#define BYTES_WORTH_A_CYCLE 12  // of memory kept: what a heavy layer must save to earn its transformed weights
#define BYTES_A_CYCLE 8         // from memory, to one core

typedef struct method {
  int side;  // of a tile's outputs; 1 stands for the direct convolution
  bool is_late;
} method;

typedef struct winograd_weights {
  const ing_cpu_kernels *kernels;
  method method;
  ing_cpu_weights layout;
  const char *source;
  ing_cpu_panels direct, panels;  // rows count through the taps or the points, then the channels
  char *taps, *points;            // the latter are NULL if they are made late
  atomic_char *is_wild;
} winograd_weights;

typedef struct winograd_plan {
  ing_cpu_epilogue_plan epilogue;
  int side;
  int64_t points, channels;
  ing_cpu_panels panels;
  const winograd_weights *weights;
} winograd_plan;

typedef struct bound_winograd {
  const winograd_plan *plan;
  const ing_cpu_kernels *kernels;
  ing_cpu_gemm_kernel *gemm;
  ing_cpu_epilogue epilogue;
  ing_cpu_view x;
  ing_cpu_sweep down, across;
  ing_cpu_tiling tiles;
  int64_t block_tiles;
  int64_t job_panels, panel_ranges;
  ing_cpu_winograd_tiles inputs, sums;  // with no addresses
  const int64_t *tile_offsets;
  int64_t chunk_channels, chunk_pitch;
  int64_t sums_at, spare_at, wild_at, patch_at, chunk_at;
  bool is_large;  // what it reads and writes is worth fetching ahead
} bound_winograd;

static const char *find_image(const bound_winograd *conv, const ing_cpu_worker *worker, int64_t item) {
  return ing_cpu_address(worker, &conv->x) + ing_cpu_offset(item, conv->x.shape, conv->x.strides, conv->x.rank - 3);
}

static void transform_inputs(const bound_winograd *conv, const ing_cpu_worker *worker, int64_t first, int64_t end) {
  ing_cpu_winograd_input input = {conv->inputs, .row_stride = conv->down.distance, .col_stride = conv->across.distance,
                                  .height = conv->down.inputs, .width = conv->across.inputs};

  for (int64_t tile = first; tile < end; tile += input.tiles.count) {
    const ing_cpu_tile_run run = ing_cpu_find_run(&conv->tiles, tile, end);
    input.tiles.points = worker->scratch + (tile - first) * input.tiles.tile_stride;
    input.tiles.count = run.count;
    input.is_wild = (bool *)worker->scratch + conv->wild_at + (tile - first);
    input.image = find_image(conv, worker, run.item);
    input.top = run.top - conv->down.padding;
    input.left = run.left - conv->across.padding;
    conv->kernels->winograd_input(conv->plan->side, &input);
  }
}

static ing_cpu_block find_taps(const winograd_weights *weights, int64_t panel, int64_t channel) {
  const int64_t pitch = ing_cpu_panel_pitch(&weights->direct, panel);
  return (ing_cpu_block){weights->taps + panel * weights->direct.panel_bytes + channel * pitch,
                         weights->layout.depth * pitch};
}

static void multiply_point(const bound_winograd *conv, ing_cpu_gemm *gemm, int64_t weights_distance) {
  conv->gemm(gemm);
  gemm->a += conv->inputs.point_stride;
  gemm->b += weights_distance;
  gemm->out.data += conv->sums.point_stride;
}

// While one chunk is multiplied, the next one's taps are fetched.
static void multiply_late(const bound_winograd *conv, const ing_cpu_worker *worker, const ing_cpu_gemm *whole,
                          int64_t panel) {
  const winograd_plan *plan = conv->plan;
  const ing_cpu_block chunk = {worker->scratch + conv->chunk_at, conv->chunk_pitch};
  const int64_t parts = plan->points / 9, part_bytes = ing_divide_up(conv->chunk_channels * whole->cols * 4, parts);
  for (int64_t channel = 0, next = 0; channel < plan->channels; channel = next) {
    next = ing_min(channel + conv->chunk_channels, plan->channels);
    ing_cpu_gemm gemm = *whole;
    gemm.a += channel * 4;
    gemm.b = chunk.data;
    gemm.depth = next - channel;
    gemm.resumes = channel > 0;
    conv->kernels->winograd_weights(plan->side, chunk, find_taps(plan->weights, panel, channel),
                                    gemm.depth * gemm.cols * 4);
    const int64_t next_panel = (panel + next / plan->channels) % plan->panels.count;
    const ing_cpu_block taps = find_taps(plan->weights, next_panel, next % plan->channels);
    for (int64_t point = 0; point < plan->points; point++) {
      gemm.upcoming = taps.data + point / parts * taps.pitch + point % parts * part_bytes;
      gemm.upcoming_bytes = point < 9 * parts ? part_bytes : 0;
      multiply_point(conv, &gemm, chunk.pitch);
    }
  }
}

static void multiply_panel(const bound_winograd *conv, const ing_cpu_worker *worker, int64_t tiles, int64_t panel,
                           ing_cpu_fetcher *fetcher) {
  static const int64_t whole_row = 0;
  const winograd_plan *plan = conv->plan;
  const int64_t pitch = ing_cpu_panel_pitch(&plan->panels, panel), bytes = plan->channels * pitch;
  const int64_t height = conv->kernels->tile_heights[pitch / 4 / plan->panels.lanes];
  ing_cpu_gemm gemm = {.a = worker->scratch,
                       .row_offsets = conv->tile_offsets,
                       .segment_offsets = &whole_row,
                       .rows = tiles,
                       .segments = 1,
                       .depth = plan->channels,
                       .cols = pitch / 4,
                       .fetcher = fetcher,
                       .upcoming_bytes = plan->panels.matrix_bytes > BLOCK_BYTES ? bytes : 0,
                       .out = {worker->scratch + conv->sums_at, conv->sums.tile_stride}};
  const int64_t chunks = plan->weights->points ? 1 : ing_divide_up(plan->channels, conv->chunk_channels);
  ing_cpu_pace_fetcher(fetcher, chunks * plan->points * ing_divide_up(tiles, height));
  if (!plan->weights->points) {
    multiply_late(conv, worker, &gemm, panel);
    return;
  }
  gemm.b = plan->weights->points + panel * plan->panels.panel_bytes;
  for (int64_t point = 0; point < plan->points; point++) {
    gemm.upcoming = gemm.b + bytes;
    multiply_point(conv, &gemm, bytes);
  }
}

// Does what the output transform would, for a run of one tile, straight from the image.
static void convolve_directly(const bound_winograd *conv, const ing_cpu_worker *worker, ing_cpu_tile_run run,
                              int64_t panel, const ing_cpu_winograd_output *output) {
  const int64_t pixel = conv->plan->channels * 4, side = conv->plan->side + 2;
  const char *image = find_image(conv, worker, run.item);
  char *patch = worker->scratch + conv->patch_at;
  memset(patch, 0, (size_t)(side * side * pixel));
  for (int64_t at = 0; at < side * side; at++) {
    const int64_t y = run.top - conv->down.padding + at / side, x = run.left - conv->across.padding + at % side;
    if (y >= 0 && y < conv->down.inputs && x >= 0 && x < conv->across.inputs) {
      memcpy(patch + at * pixel, image + y * conv->down.distance + x * conv->across.distance, (size_t)pixel);
    }
  }
  const int64_t columns[] = {0, pixel, 2 * pixel, 3 * pixel, 4 * pixel, 5 * pixel};
  const int64_t rows[] = {0, side * pixel, 2 * side * pixel};
  ing_cpu_gemm gemm = {patch,
                       columns,
                       rows,
                       output->width,
                       3,
                       3 * conv->plan->channels,
                       .b = find_taps(conv->plan->weights, panel, 0).data,
                       .cols = output->tiles.channels,
                       .out = output->out};
  for (int64_t y = 0; y < output->height; y++, gemm.a += side * pixel) {
    gemm.out.data = output->out.data + y * output->line * gemm.out.pitch;
    gemm.out.residual = output->out.residual ? output->out.residual + y * output->line * gemm.out.residual_pitch : NULL;
    conv->gemm(&gemm);
  }
}

static void transform_sums(const bound_winograd *conv, ing_cpu_worker *worker, int64_t first, int64_t end,
                           int64_t panel) {
  const winograd_plan *plan = conv->plan;
  const int64_t line = conv->across.outputs, cols = ing_cpu_panel_cols(&plan->panels, panel);
  ing_cpu_winograd_output output = {conv->sums};
  output.tiles.channels = cols;

  for (int64_t tile = first; tile < end; tile += output.tiles.count) {
    ing_cpu_tile_run run = ing_cpu_find_run(&conv->tiles, tile, end);
    const char *flags = worker->scratch + conv->wild_at + (tile - first);
    const char *wild = *plan->weights->is_wild ? flags : memchr(flags, true, (size_t)run.count);
    run.count = wild ? ing_max(wild - flags, 1) : run.count;
    output.tiles.points = worker->scratch + conv->sums_at + (tile - first) * output.tiles.tile_stride;
    output.tiles.count = run.count;
    output.height = ing_min(conv->down.outputs - run.top, plan->side);
    output.width = ing_min(line - run.left, run.count * plan->side);
    output.line = conv->epilogue.vm ? output.width : line;
    ing_cpu_region region = {(run.item * conv->down.outputs + run.top) * line + run.left, output.width,
                             panel * plan->panels.width, cols};
    ing_cpu_open_output(&conv->epilogue, worker, region.row, region.col, worker->scratch + conv->spare_at, cols * 4,
                        &output.out);
    if (wild == flags) {
      convolve_directly(conv, worker, run, panel, &output);
    } else {
      conv->kernels->winograd_output(plan->side, &output);
    }
    for (int64_t row = 0; row < output.height; row++, region.row += line) {
      ing_cpu_close_output(&conv->epilogue, worker, &output.out, region);
      output.out.data += output.line * output.out.pitch;
    }
  }
}

// Fetches a panel's part of the output of some tiles, unless `panel` is -1; then it fetches their input.
static void add_fetches(const bound_winograd *conv, const ing_cpu_worker *worker, int64_t first, int64_t end,
                        int64_t panel, ing_cpu_fetcher *fetcher) {
  const winograd_plan *plan = conv->plan;
  for (int64_t tile = first; tile < end;) {
    const ing_cpu_tile_run run = ing_cpu_find_run(&conv->tiles, tile, end);
    const char *input = find_image(conv, worker, run.item) + (run.left - conv->across.padding) * conv->across.distance;
    const int64_t width = ing_min(conv->across.outputs - run.left, run.count * plan->side);
    for (int64_t y = run.top; panel < 0 && y < run.top + plan->side + 2; y++) {
      ing_cpu_add_fetch(fetcher, input + (y - conv->down.padding) * conv->down.distance, width + 2,
                        conv->across.distance, plan->channels * 4);
    }
    for (int64_t y = run.top; panel >= 0 && y < ing_min(run.top + plan->side, conv->down.outputs); y++) {
      const ing_cpu_region region = {(run.item * conv->down.outputs + y) * conv->across.outputs + run.left, width,
                                     panel * plan->panels.width, ing_cpu_panel_cols(&plan->panels, panel)};
      ing_cpu_fetch_output(&conv->epilogue, worker, &region, fetcher);
    }
    tile += run.count;
  }
}

static void run_winograd(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_winograd *conv = state;
  const ing_cpu_panels *panels = &conv->plan->panels;
  const int64_t block = job / conv->panel_ranges, first_panel = job % conv->panel_ranges * conv->job_panels;
  const int64_t first = block * conv->block_tiles, end = ing_min(first + conv->block_tiles, conv->tiles.count);
  const int64_t end_panel = ing_min(first_panel + conv->job_panels, panels->count);
  ing_cpu_fetcher fetcher;
  if (worker->prepared != block) {
    transform_inputs(conv, worker, first, end);
    worker->prepared = block;
  }
  for (int64_t panel = first_panel; panel < end_panel; panel++) {
    ing_cpu_restart_fetcher(&fetcher);
    if (conv->is_large) {
      add_fetches(conv, worker, first, end, panel, &fetcher);
    }
    if (conv->is_large && panel + 1 == panels->count) {
      add_fetches(conv, worker, end, ing_min(end + conv->block_tiles, conv->tiles.count), -1, &fetcher);
    }
    multiply_panel(conv, worker, end - first, panel, &fetcher);
    transform_sums(conv, worker, first, end, panel);
  }
}

// The points lie an odd number of cache lines apart, or they would all compete for one set.
static ing_cpu_winograd_tiles lay_out_tiles(const bound_winograd *conv, int64_t channels) {
  const int64_t tile_stride = ing_round_up(channels, conv->kernels->lanes) * 4;
  return (ing_cpu_winograd_tiles){.channels = channels,
                                  .tile_stride = tile_stride,
                                  .point_stride = ing_round_up(conv->block_tiles * tile_stride, 64) | 64};
}

static void cut_blocks(ing_cpu_binder *binder, bound_winograd *conv, int64_t wanted) {
  const winograd_plan *plan = conv->plan;
  const ing_cpu_panels *panels = &plan->panels;
  const int64_t height = binder->kernels->tile_heights[panels->width / panels->lanes];
  const int64_t fitting = BLOCK_BYTES / (plan->points * (plan->channels + panels->width) * 4);
  // Weights that do not stay in the cache need enough rows to pay for their fetching.
  const bool is_heavy = panels->matrix_bytes > BLOCK_BYTES;
  int64_t most = ing_cpu_clamp(fitting, is_heavy ? FEWEST_HEAVY_TILES : height, 40);
  most = is_heavy && conv->tiles.count <= 64 ? conv->tiles.count : most;
  most = ing_min(most, is_heavy ? ing_divide_up(conv->tiles.count * panels->count, ing_min(wanted, binder->threads))
                                : ing_divide_up(conv->tiles.count, wanted));
  conv->block_tiles = ing_min(ing_round_up(ing_cpu_even_part(conv->tiles.count, most), height), conv->tiles.count);
  const int64_t blocks = ing_divide_up(conv->tiles.count, conv->block_tiles);
  conv->job_panels = ing_divide_up(panels->count, ing_divide_up(wanted, blocks));
  conv->panel_ranges = ing_divide_up(panels->count, conv->job_panels);

  conv->inputs = lay_out_tiles(conv, plan->channels);
  conv->sums = lay_out_tiles(conv, panels->width);
  conv->tile_offsets = ing_cpu_list_offsets(binder->arena, &conv->block_tiles, &conv->inputs.tile_stride, 1);
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, plan->points * conv->inputs.point_stride);
  conv->sums_at = ing_cpu_reserve(binder, &used, plan->points * conv->sums.point_stride);
  conv->spare_at = ing_cpu_reserve(binder, &used, conv->epilogue.vm ? plan->points * conv->sums.point_stride : 0);
  conv->wild_at = ing_cpu_reserve(binder, &used, conv->block_tiles);
  conv->patch_at = ing_cpu_reserve(binder, &used, plan->points * plan->channels * 4);
  conv->chunk_channels = ing_cpu_even_part(plan->channels, LATE_CHANNELS);
  conv->chunk_pitch = ing_round_up(conv->chunk_channels * panels->width * 4, 64) | 64;
  conv->chunk_at = ing_cpu_reserve(binder, &used, plan->weights->points ? 0 : plan->points * conv->chunk_pitch);
}

static double estimate_cycles(int lanes, method how, const int64_t *extents, int64_t channels) {
  const int side = how.side;
  const double tiles = (double)(extents[0] * ing_divide_up(extents[1], side) * ing_divide_up(extents[2], side));
  const double points = (side + 2) * (side + 2), filters = (double)(channels * extents[3]);
  const double making =
      how.is_late ? (tiles <= 64 ? 1 : tiles / FEWEST_HEAVY_TILES) * CYCLES_TO_MAKE * points * filters / lanes : 0;
  const double multiplying = tiles * points * filters / (2 * lanes) + making;
  const double fetching = (how.is_late ? 9 : points) * filters * 4 / BYTES_A_CYCLE;
  const double transforming =
      side == 1 ? 0 : tiles * points * (double)(channels + extents[3]) / lanes * (2 + side / 2.0);
  return (multiplying > fetching ? multiplying + fetching / 4 : fetching + multiplying / 4) + transforming;
}

// The images, rows, columns and channels of the output; with no symbols, the typical ones.
static void find_extents(const ing_task *task, const int64_t *symbols, int64_t extents[4]) {
  const int first = task->space.rank - 4;
  extents[0] = 1;
  for (int axis = 0; axis < task->space.rank; axis++) {
    const int64_t extent = ing_dim_at(task->space.dims[axis], symbols);
    extents[ing_max(axis - first, 0)] = axis > first ? extent : extents[0] * extent;
  }
}

static void bind_winograd(ing_cpu_binder *binder, const void *state) {
  const winograd_plan *plan = state;
  const ing_task *task = plan->epilogue.code->task;
  int64_t extents[4];
  find_extents(task, binder->symbols, extents);
  if (ing_cpu_product(extents, 4) == 0) {
    return;
  }
  bound_winograd *conv = ING_NEW(binder->arena, bound_winograd, 1);
  conv->plan = plan;
  conv->kernels = binder->kernels;
  conv->gemm = binder->kernels->find_gemm(ING_F32);
  conv->epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_F32);
  conv->x = ing_cpu_bind_view(binder, &task->operands.items[0]);
  ing_cpu_sweep sweeps[ING_MAX_RANK];
  const int rank = ing_cpu_find_sweeps(binder, task, &conv->x, sweeps);
  conv->is_large = ing_cpu_product(extents, 3) * (plan->channels + extents[3]) * 4 > ING_CPU_FETCH_THRESHOLD;
  conv->down = sweeps[rank - 2];
  conv->across = sweeps[rank - 1];
  conv->tiles = ing_cpu_cut_tiles(plan->side, extents[0], extents[1], extents[2]);

  const double cycles = estimate_cycles(binder->kernels->lanes, plan->weights->method, extents, plan->channels);
  cut_blocks(binder, conv, ing_min(ing_cpu_job_target(binder, cycles), 2 * binder->threads - 1));
  const int64_t jobs = ing_divide_up(conv->tiles.count, conv->block_tiles) * conv->panel_ranges;
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_winograd, conv, jobs}, cycles);
}

// Spatial axes before the last two may only count images, as the frames of a video do.
static bool suits_winograd(const ing_task *task) {
  const ing_window *window = &task->window;
  if (task->kind != ING_TASK_CONV || task->groups != 1) {
    return false;
  }
  const ing_access *x = &task->operands.items[0];
  for (int k = 0; k < window->rank; k++) {
    const bool counts_images =
        window->kernel[k] == 1 && ing_dim_is(window->pad_before[k], 0) && x->shape[k + 1] == task->space.dims[k + 1];
    if (window->strides[k] != 1 ||
        (k < window->rank - 2 ? !counts_images : window->kernel[k] != 3 || window->dilations[k] != 1)) {
      return false;
    }
  }
  const int last = x->rank - 1;
  return x->dtype == ING_F32 && ing_access_is_dense(x, last) && ing_dim_lower(x->shape[last]) >= FEWEST_CHANNELS &&
         ing_dim_lower(task->space.dims[last]) >= FEWEST_CHANNELS;
}

static method choose_method(const ing_cpu_planner *planner, const ing_task *task, int64_t channels) {
  int64_t extents[4];
  find_extents(task, NULL, extents);
  const int lanes = planner->kernels->lanes;
  method best = {1};
  double least = estimate_cycles(lanes, best, extents, channels);
  for (int side = 2; side <= 6; side += 2) {
    const double bytes = 4.0 * (side + 2) * (side + 2) * (double)(channels * extents[3]);
    const bool is_heavy = bytes > 8 * BLOCK_BYTES;
    const double early =
        estimate_cycles(lanes, (method){side}, extents, channels) + (is_heavy ? bytes / BYTES_WORTH_A_CYCLE : 0);
    const double late = is_heavy ? estimate_cycles(lanes, (method){side, true}, extents, channels) : early;
    // Larger tiles round more and, made early, take more memory, so they have to win clearly.
    const double cycles = late < early ? late : early;
    if (cycles < (late < early && best.side > 1 ? least : 0.9 * least)) {
      best = (method){side, late < early};
      least = cycles;
    }
  }
  return best;
}

// With few tiles, time goes into fetching the weights, so each thread should have a panel of its own to fetch.
static int64_t choose_panel_vectors(const ing_cpu_planner *planner, const ing_task *task, int side) {
  int64_t extents[4];
  find_extents(task, NULL, extents);
  const double tiles =
      (double)extents[0] * (double)ing_divide_up(extents[1], side) * (double)ing_divide_up(extents[2], side);
  const int64_t blocks =
      tiles < planner->threads * FEWEST_HEAVY_TILES ? (int64_t)tiles / FEWEST_HEAVY_TILES : planner->threads;
  const int64_t panels = ing_divide_up(planner->threads, ing_max(blocks, 1));
  const int64_t vectors = ing_divide_up(extents[3], planner->kernels->lanes);
  return ing_cpu_clamp(vectors / panels, 1, planner->kernels->panel_vectors);
}

static void pack_panel(const void *state, int64_t panel) {
  const winograd_weights *weights = state;
  const ing_cpu_block taps = find_taps(weights, panel, 0);
  ing_cpu_pack_panel(weights->kernels, &weights->layout, &weights->direct, weights->source, panel, taps.data);
  if (weights->kernels->has_wild_value(taps.data, 9 * taps.pitch)) {
    *weights->is_wild = 1;
  }
  if (weights->points) {
    const ing_cpu_block points = {weights->points + panel * weights->panels.panel_bytes, taps.pitch};
    weights->kernels->winograd_weights(weights->method.side, points, taps, taps.pitch);
  }
}

static const winograd_weights *plan_weights(ing_cpu_planner *planner, const ing_task *task, const ing_cpu_view *w,
                                            method how) {
  const ing_cpu_weights layout = ing_cpu_describe_weights(task, w);
  const int64_t vectors = choose_panel_vectors(planner, task, how.side),
                points = (int64_t)(how.side + 2) * (how.side + 2);
  winograd_weights *weights = ING_NEW(planner->arena, winograd_weights, 1);
  *weights = (winograd_weights){
      planner->kernels, how, layout,
      .direct = ing_cpu_lay_out_narrow_panels(planner->kernels, ING_F32, 9 * layout.depth, layout.cols, vectors),
      .panels = ing_cpu_lay_out_narrow_panels(planner->kernels, ING_F32, points * layout.depth, layout.cols, vectors)};
  const int64_t points_at = ing_round_up(weights->direct.matrix_bytes, 64);
  const int64_t flag_at = points_at + (how.is_late ? 0 : weights->panels.matrix_bytes);
  const ing_key way = ing_cpu_add_panels(ING_CPU_WAY("winograd", how.side, how.is_late), &layout, &weights->panels);
  ing_cpu_view source = *w;
  if (ing_cpu_claim_weights(planner, &source, way, flag_at + 1, &weights->taps)) {
    weights->source = source.constant + source.offset;
    ing_cpu_postpone(planner, pack_panel, weights, weights->panels.count);
  }
  weights->points = how.is_late ? NULL : weights->taps + points_at;
  weights->is_wild = (atomic_char *)(weights->taps + flag_at);
  return weights;
}

ing_cpu_step ing_cpu_plan_winograd(ing_cpu_planner *planner, const ing_task *task) {
  ing_cpu_view w;
  if (!suits_winograd(task) || ing_cpu_suits_tiles(planner, task) ||
      !ing_cpu_view_constant(planner, &task->operands.items[1], 0, &w)) {
    return (ing_cpu_step){0};
  }
  const int64_t channels = w.shape[w.rank - 1];
  const method how = choose_method(planner, task, channels);
  const int side = how.side;
  if (side == 1) {
    return (ing_cpu_step){0};
  }
  const winograd_weights *weights = plan_weights(planner, task, &w, how);
  winograd_plan *plan = ING_NEW(planner->arena, winograd_plan, 1);
  *plan = (winograd_plan){ing_cpu_plan_epilogue(planner, task, true),
                          side,
                          (int64_t)(side + 2) * (side + 2),
                          channels,
                          weights->panels,
                          weights};
  ing_cpu_use(planner, &task->operands.items[0]);
  return ing_cpu_make_step(planner, bind_winograd, plan,
                           ing_arena_format(planner->arena, "winograd_f32_%dx%d%s%s", side, side,
                                            how.is_late ? "_late" : "", plan->epilogue.is_usual ? "" : "_program"));
}
