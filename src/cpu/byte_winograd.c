// 3x3 convolutions of bytes by Winograd's method, in exact integers: a quarter of the products, of 16 bits each.
//
// A job transforms a block of tiles, and then takes it through some panels of the weights. The kernels give each sum
// modulo 2^26, so the method is used only where the weights cannot make a larger one.
#include <string.h>

#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/narrow_panels.h"
#include "cpu/tiling.h"
#include "schedule/access.h"
#define SIDE ING_CPU_BYTE_WINOGRAD_SIDE
#define SPAN (SIDE + 2)
#define POINTS ((int64_t)SPAN * SPAN)
#define LARGEST_SUM ((1 << 25) - 1)
#define LARGEST_PAIRED_FILTER 964  // sum of nine taps: 16 times it, plus an input of 68 * 255, fits 16 bits
#define LIGHT_BYTES (400 << 10)    // of weights that stay in the L2 cache
#define BYTES_A_CYCLE 8            // from memory, to one core
#define FEW_TILES 20
#define LIGHT_BLOCK_TILES 20
#define HEAVY_BLOCK_TILES 30
#define RUN_TILES 4  // whose sums wait in the L1 cache for the epilogue

typedef struct byte_winograd_plan {
  ing_cpu_epilogue_plan epilogue;
  ing_cpu_byte_winograd kernels;
  const ing_cpu_multiplier *multiplier;
  const ing_cpu_byte_pairs *pairs;  // if not NULL, it stands in for the multiplier
  int64_t channels, depth;          // the latter counts elements of two channels
  ing_cpu_panels panels;            // rows count through the points, then the depth and any column terms
  const char *weights;
} byte_winograd_plan;

typedef struct bound_byte_winograd {
  const byte_winograd_plan *plan;
  ing_cpu_epilogue epilogue;
  ing_cpu_view x;
  ing_cpu_sweep down, across;
  ing_cpu_tiling tiles;
  int64_t block_tiles, job_panels, panel_ranges;
  ing_cpu_block inputs, sums;  // with no addresses: a row is a point, and a column a tile
  const int64_t *tile_offsets;
  int64_t sums_at, spare_at, terms_at;
  bool is_large;  // what it reads and writes is worth fetching ahead
} bound_byte_winograd;

static void spread_block(const bound_byte_winograd *conv, const ing_cpu_worker *worker, int64_t first, int64_t end) {
  ing_cpu_byte_tile tile = {.row_stride = conv->down.distance,
                            .col_stride = conv->across.distance,
                            .height = conv->down.inputs,
                            .width = conv->across.inputs,
                            .channels = conv->plan->channels,
                            .padding = (int16_t)conv->plan->epilogue.code->task->window.pad_value,
                            .points = worker->scratch,
                            .point_stride = conv->inputs.pitch};
  for (int64_t number = first; number < end;) {
    const ing_cpu_tile_run run = ing_cpu_find_run(&conv->tiles, number, end);
    tile.image = ing_cpu_address(worker, &conv->x) + run.item * conv->x.strides[0];
    tile.top = run.top - conv->down.padding;
    for (int64_t i = 0; i < run.count; i++, number++, tile.points += conv->inputs.step) {
      tile.left = run.left + i * SIDE - conv->across.padding;
      conv->plan->kernels.spread(&tile);
    }
  }
  for (int64_t i = 0; conv->plan->pairs && i < end - first; i++) {
    conv->plan->pairs->find_row_terms(worker->scratch + i * conv->inputs.step, conv->inputs.pitch, conv->plan->depth,
                                      (int32_t *)(worker->scratch + conv->terms_at) + i * POINTS);
  }
}

static void multiply_block(const bound_byte_winograd *conv, const ing_cpu_worker *worker, int64_t tiles, int64_t panel,
                           ing_cpu_fetcher *fetcher) {
  const byte_winograd_plan *plan = conv->plan;
  const int64_t bytes = plan->depth * ing_cpu_panel_pitch(&plan->panels, panel);
  ing_cpu_gemm gemm = {worker->scratch,
                       conv->tile_offsets,
                       conv->tile_offsets,
                       tiles,
                       1,
                       plan->depth,
                       plan->weights + panel * plan->panels.panel_bytes,
                       ing_cpu_panel_pitch(&plan->panels, panel) / 4,
                       .upcoming_bytes = plan->panels.matrix_bytes > LIGHT_BYTES ? bytes : 0,
                       .out = {worker->scratch + conv->sums_at, conv->sums.step}};
  for (int point = 0; point < POINTS; point++, gemm.a += conv->inputs.pitch, gemm.out.data += conv->sums.pitch) {
    ing_cpu_take_turn(fetcher);
    gemm.upcoming = gemm.b + bytes;
    plan->multiplier->gemm(&gemm);
    gemm.b = gemm.upcoming;
  }
}

static void multiply_in_pairs(const bound_byte_winograd *conv, const ing_cpu_worker *worker, int64_t tiles,
                              int64_t panel, ing_cpu_fetcher *fetcher) {
  const byte_winograd_plan *plan = conv->plan;
  ing_cpu_byte_points job = {conv->inputs,
                             conv->sums,
                             (const int32_t *)(worker->scratch + conv->terms_at),
                             plan->weights + panel * plan->panels.panel_bytes,
                             tiles,
                             plan->depth,
                             ing_cpu_panel_cols(&plan->panels, panel),
                             plan->panels.matrix_bytes > LIGHT_BYTES || worker->prepared < 0,
                             fetcher};
  job.inputs.data = worker->scratch;
  job.sums.data = worker->scratch + conv->sums_at;
  plan->pairs->multiply(&job);
}

static void gather_block(const bound_byte_winograd *conv, ing_cpu_worker *worker, int64_t first, int64_t end,
                         int64_t panel) {
  const ing_cpu_panels *panels = &conv->plan->panels;
  const int64_t pitch = ing_cpu_panel_pitch(panels, panel), line = conv->across.outputs;
  for (int64_t tile = first; tile < end;) {
    const ing_cpu_tile_run run =
        ing_cpu_find_run(&conv->tiles, tile, conv->epilogue.requantizer ? end : ing_min(tile + RUN_TILES, end));
    ing_cpu_region region = {(run.item * conv->down.outputs + run.top) * line + run.left,
                             ing_min(line - run.left, run.count * SIDE), panel * panels->width,
                             ing_cpu_panel_cols(panels, panel)};
    const ing_cpu_requantizing requantizing = ing_cpu_start_requantizing(&conv->epilogue, worker, region);
    const ing_cpu_byte_sums sums = {
        {worker->scratch + conv->sums_at + (tile - first) * conv->sums.step, conv->sums.pitch, conv->sums.step},
        ing_min(conv->down.outputs - run.top, SIDE),
        region.rows,
        region.cols,
        requantizing.how ? line : run.count * SIDE,
        requantizing.how ? &requantizing : NULL,
        {worker->scratch + conv->spare_at, pitch}};
    conv->plan->kernels.gather(&sums);
    for (int64_t y = 0; !requantizing.how && y < sums.height; y++, region.row += line) {
      ing_cpu_close_output(&conv->epilogue, worker, &(ing_cpu_output){sums.out.data + y * sums.line * pitch, pitch},
                           region);
    }
    tile += run.count;
  }
}

// The input and the output of the block that starts at tile `first`.
static void add_fetches(const bound_byte_winograd *conv, const ing_cpu_worker *worker, int64_t first,
                        ing_cpu_fetcher *fetcher) {
  const ing_cpu_sweep *down = &conv->down, *across = &conv->across;
  for (int64_t tile = first, end = ing_min(first + conv->block_tiles, conv->tiles.count); tile < end;) {
    const ing_cpu_tile_run run = ing_cpu_find_run(&conv->tiles, tile, end);
    tile += run.count;
    const int64_t width = ing_min(across->outputs - run.left, run.count * SIDE);
    const char *image = ing_cpu_address(worker, &conv->x) + run.item * conv->x.strides[0] + run.left * across->distance;
    for (int64_t y = run.top; y < ing_min(run.top + SIDE, down->outputs); y++) {
      // The two rows above these came with the tiles above.
      ing_cpu_add_fetch(fetcher, image + (y + 2 - down->padding) * down->distance, width, across->distance,
                        conv->plan->channels);
      const ing_cpu_region region = {(run.item * down->outputs + y) * across->outputs + run.left, width, 0,
                                     conv->plan->panels.cols};
      ing_cpu_fetch_output(&conv->epilogue, worker, &region, fetcher);
    }
  }
}

static void run_byte_winograd(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_byte_winograd *conv = state;
  const int64_t block = job / conv->panel_ranges, first_panel = job % conv->panel_ranges * conv->job_panels;
  const int64_t first = block * conv->block_tiles, end = ing_min(first + conv->block_tiles, conv->tiles.count);
  if (worker->prepared != block) {
    spread_block(conv, worker, first, end);
  }
  for (int64_t panel = first_panel; panel < ing_min(first_panel + conv->job_panels, conv->plan->panels.count);
       panel++) {
    ing_cpu_fetcher fetcher;
    const bool fetches = conv->is_large && panel == first_panel;
    if (fetches) {
      ing_cpu_restart_fetcher(&fetcher);
      add_fetches(conv, worker, end, &fetcher);
      ing_cpu_pace_fetcher(&fetcher, POINTS);
    }
    (conv->plan->pairs ? multiply_in_pairs : multiply_block)(conv, worker, end - first, panel,
                                                             fetches ? &fetcher : NULL);
    gather_block(conv, worker, first, end, panel);
  }
  worker->prepared = block;
}

static ing_cpu_bytes foresee_byte_winograd(const void *state, int64_t job) {
  const bound_byte_winograd *conv = state;
  const ing_cpu_panels *panels = &conv->plan->panels;
  return (ing_cpu_bytes){conv->plan->weights + job % conv->panel_ranges * conv->job_panels * panels->panel_bytes,
                         ing_min(panels->panel_bytes, LIGHT_BYTES)};
}

// The points lie an odd number of cache lines apart, or they would all compete for one set.
static ing_cpu_block lay_out_points(int64_t tiles, int64_t tile_bytes) {
  return (ing_cpu_block){.pitch = ing_round_up(tiles * tile_bytes, 64) | 64, .step = tile_bytes};
}

static void cut_blocks(ing_cpu_binder *binder, bound_byte_winograd *conv, int64_t wanted) {
  const ing_cpu_panels *panels = &conv->plan->panels;
  // Weights that do not stay in the cache need enough rows to pay for their fetching.
  const bool is_heavy = panels->matrix_bytes > LIGHT_BYTES;
  const int64_t sharers = ing_min(wanted, binder->threads);
  const int64_t least_blocks = ing_divide_up(conv->tiles.count, is_heavy ? HEAVY_BLOCK_TILES : LIGHT_BLOCK_TILES);
  const int64_t even_blocks = is_heavy && least_blocks < 2 * sharers
                                  ? ing_max(least_blocks, ing_divide_up(sharers, panels->count))
                                  : ing_round_up(least_blocks, sharers);
  // Products in pairs are as quick with any number of tiles.
  const int64_t unit = conv->plan->pairs ? 1 : binder->kernels->tile_heights[panels->width / panels->lanes];
  conv->block_tiles = ing_min(ing_round_up(ing_divide_up(conv->tiles.count, even_blocks), unit), conv->tiles.count);
  const int64_t blocks = ing_divide_up(conv->tiles.count, conv->block_tiles);
  conv->job_panels = ing_divide_up(panels->count, ing_divide_up(wanted, blocks));
  conv->panel_ranges = ing_divide_up(panels->count, conv->job_panels);

  conv->inputs = lay_out_points(conv->block_tiles, ing_round_up(conv->plan->depth, panels->lanes) * 4);
  conv->sums = lay_out_points(conv->block_tiles, panels->width * 4);
  conv->tile_offsets = ing_cpu_list_offsets(binder->arena, &conv->block_tiles, &conv->inputs.step, 1);
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, POINTS * conv->inputs.pitch);
  conv->sums_at = ing_cpu_reserve(binder, &used, POINTS * conv->sums.pitch);
  conv->terms_at = ing_cpu_reserve(binder, &used, conv->block_tiles * POINTS * 4);
  conv->spare_at = ing_cpu_reserve(binder, &used, conv->sums.step * RUN_TILES * SIDE * SIDE);
}

static double count_tiles(const ing_task *task, const int64_t *symbols, int64_t side) {
  const ing_dim *dims = task->space.dims;
  return (double)ing_dim_at(dims[0], symbols) * (double)ing_divide_up(ing_dim_at(dims[1], symbols), side) *
         (double)ing_divide_up(ing_dim_at(dims[2], symbols), side);
}

static const ing_cpu_byte_pairs *find_pairs(const ing_cpu_kernels *kernels, int64_t channels) {
  return ing_cpu_has_spare_adders() && channels % 4 == 0 ? kernels->narrow->find_byte_pairs(kernels->extensions) : NULL;
}

// Of this method, or of the direct convolution. With no symbols, it is for the typical shapes.
static double estimate_cycles(const ing_cpu_kernels *kernels, const ing_task *task, const int64_t *symbols,
                              bool is_direct) {
  const int64_t lanes = kernels->lanes;
  const ing_dim *dims = task->space.dims;
  const double tiles = count_tiles(task, symbols, is_direct ? 1 : SIDE);
  const double channels = (double)ing_dim_at(task->operands.items[0].shape[3], symbols);
  const double vectors = (double)ing_divide_up(ing_dim_at(dims[3], symbols), lanes);
  const double weights = channels * vectors * (is_direct ? 9 : POINTS);  // counted in vectors
  const bool is_paired = vectors > 1 && find_pairs(kernels, (int64_t)channels);
  const double multiplying = tiles * weights /
                             (is_direct && (kernels->extensions & ING_CPU_DOT) ? 8
                              : is_paired                                      ? 5.2
                                                                               : 4);
  const double fetching = weights * (double)lanes * (is_direct ? 1 : 2) / BYTES_A_CYCLE;
  const double transforming = is_direct ? 0 : tiles * (channels / (double)lanes * 50 + vectors * 130 + 100);
  return (multiplying > fetching ? multiplying + fetching / 4 : fetching + multiplying / 4) + transforming;
}

static void bind_byte_winograd(ing_cpu_binder *binder, const void *state) {
  const byte_winograd_plan *plan = state;
  const ing_task *task = plan->epilogue.code->task;
  bound_byte_winograd conv = {plan, .x = ing_cpu_bind_view(binder, &task->operands.items[0])};
  ing_cpu_sweep sweeps[3];
  ing_cpu_find_sweeps(binder, task, &conv.x, sweeps);
  conv.down = sweeps[1];
  conv.across = sweeps[2];
  conv.tiles = ing_cpu_cut_tiles(SIDE, sweeps[0].outputs, conv.down.outputs, conv.across.outputs);
  if (conv.tiles.count == 0) {
    return;
  }
  conv.is_large = conv.tiles.count * SIDE * SIDE * (plan->channels + plan->panels.cols) > ING_CPU_FETCH_THRESHOLD;
  conv.epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_I32);
  const double cycles = estimate_cycles(binder->kernels, task, binder->symbols, false);
  cut_blocks(binder, &conv, ing_cpu_job_target(binder, cycles));
  const int64_t jobs = ing_divide_up(conv.tiles.count, conv.block_tiles) * conv.panel_ranges;
  ing_cpu_add_phase(binder,
                    (ing_cpu_phase){run_byte_winograd, ing_arena_copy(binder->arena, &conv, 1, sizeof conv), jobs,
                                    foresee_byte_winograd},
                    cycles);
}

static int weight_at(const ing_cpu_view *w, int64_t filter, int tap, int64_t channel) {
  return (int8_t)w->constant[w->offset + filter * w->strides[0] + tap / 3 * w->strides[1] + tap % 3 * w->strides[2] +
                             channel * w->strides[3]];
}

enum {
  LARGE_SUMS = 1,
  LARGE_FILTERS = 2,  // only one point's inputs and weights can pass 16 bits together, and only if unsigned
};

static int measure_weights(const ing_cpu_view *w, const void *input_type) {
  const ing_dtype input = *(const ing_dtype *)input_type;
  int found = 0;
  for (int64_t filter = 0; filter < w->shape[0]; filter++) {
    int64_t total = 0, magnitude = 0;
    for (int64_t channel = 0; channel < w->shape[3]; channel++) {
      int sum = 0;
      for (int tap = 0; tap < 9; tap++) {
        const int weight = weight_at(w, filter, tap, channel);
        sum += weight;
        magnitude += weight < 0 ? -weight : weight;
      }
      total += sum;
      found |= input == ING_U8 && sum > LARGEST_PAIRED_FILTER ? LARGE_FILTERS : 0;
    }
    // An unsigned input is a signed one plus 128.
    found |= 128 * (magnitude + (input == ING_U8 ? ing_max(total, -total) : 0)) > LARGEST_SUM ? LARGE_SUMS : 0;
  }
  return found;
}

// Gives 24 times the usual transform, but 6 times at infinity.
static void transform_taps(int a, int b, int c, int *y) {
  y[0] = 6 * a;
  y[1] = -4 * (a + b + c);
  y[2] = -4 * (a - b + c);
  y[3] = a + 2 * b + 4 * c;
  y[4] = a - 2 * b + 4 * c;
  y[5] = 6 * c;
}

static void transform_filter(const ing_cpu_view *w, int64_t filter, int64_t channel, int16_t *points,
                             int64_t distance) {
  int half[3][SPAN], y[SPAN];
  for (int row = 0; row < 3; row++) {
    transform_taps(weight_at(w, filter, 3 * row, channel), weight_at(w, filter, 3 * row + 1, channel),
                   weight_at(w, filter, 3 * row + 2, channel), half[row]);
  }
  for (int col = 0; col < SPAN; col++) {
    transform_taps(half[0][col], half[1][col], half[2][col], y);
    for (int row = 0; row < SPAN; row++, points += distance) {
      *points = (int16_t)y[row];
    }
  }
}

typedef struct filter_bank {
  ing_cpu_view w;
  ing_cpu_panels panels;
  char *points;
  bool is_paired;
} filter_bank;

// Fills the last of a point's rows, which are `width` 16-bit integers long.
static void find_col_terms(int16_t *point, int64_t rows, int64_t width) {
  for (int64_t col = 0; col < width; col += 2) {
    uint32_t term = 0;
    for (const int16_t *x = point + col; x < point + (rows - 1) * width; x += 2 * width) {
      term -= (uint32_t)(x[0] * x[width]) + (uint32_t)(x[1] * x[width + 1]);
    }
    memcpy(point + (rows - 1) * width + col, &term, sizeof term);
  }
}

static void transform_panel(const void *state, int64_t panel) {
  const filter_bank *bank = state;
  const ing_cpu_panels *panels = &bank->panels;
  const int64_t pitch = ing_cpu_panel_pitch(panels, panel) / 2;
  int16_t *to = (int16_t *)(bank->points + panel * panels->panel_bytes);
  for (int64_t channel = 0; channel < bank->w.shape[3]; channel++) {
    for (int64_t col = 0; col < ing_cpu_panel_cols(panels, panel); col++) {
      transform_filter(&bank->w, panel * panels->width + col, channel, to + channel / 2 * pitch + col * 2 + channel % 2,
                       panels->rows / POINTS * pitch);
    }
  }
  for (int64_t row = 0; bank->is_paired && row < panels->rows; row += panels->rows / POINTS) {
    find_col_terms(to + row * pitch, panels->rows / POINTS, pitch);
  }
}

static const char *transform_weights(ing_cpu_planner *planner, const byte_winograd_plan *plan, const ing_cpu_view *w) {
  filter_bank *bank = ING_NEW(planner->arena, filter_bank, 1);
  *bank = (filter_bank){*w, plan->panels, .is_paired = plan->pairs};
  const ing_key way = ING_CPU_WAY("byte winograd", plan->panels.width, bank->is_paired);
  if (ing_cpu_claim_weights(planner, &bank->w, way, plan->panels.matrix_bytes, &bank->points)) {
    ing_cpu_postpone(planner, transform_panel, bank, plan->panels.count);
  }
  return bank->points;
}

static bool suits_byte_winograd(const ing_cpu_kernels *kernels, const ing_task *task) {
  const ing_window *window = &task->window;
  bool suits = task->kind == ING_TASK_CONV && task->groups == 1 && window->rank == 2;
  for (int k = 0; suits && k < 2; k++) {
    suits = window->kernel[k] == 3 && window->strides[k] == 1 && window->dilations[k] == 1;
  }
  const ing_access *x = task->operands.items;
  return suits && (x->dtype == ING_U8 || x->dtype == ING_I8) && x[1].dtype == ING_I8 && ing_access_is_dense(x, 3) &&
         estimate_cycles(kernels, task, NULL, false) < 0.9 * estimate_cycles(kernels, task, NULL, true);
}

ing_cpu_step ing_cpu_plan_byte_winograd(ing_cpu_planner *planner, const ing_task *task) {
  const ing_cpu_kernels *kernels = planner->kernels;
  ing_cpu_view w;
  if (!suits_byte_winograd(kernels, task) || ing_cpu_suits_tiles(planner, task) ||
      !ing_cpu_view_constant(planner, &task->operands.items[1], 0, &w)) {
    return (ing_cpu_step){0};
  }
  const ing_dtype input = task->operands.items[0].dtype;
  byte_winograd_plan plan = {.kernels = kernels->narrow->find_winograd(input),
                             .multiplier = kernels->narrow->find_multiplier(kernels->extensions, ING_I16),
                             .channels = w.shape[3],
                             .depth = ing_divide_up(w.shape[3], 2)};
  const int sizes = plan.multiplier
                        ? ing_cpu_test_constant(planner, &w, ING_CPU_WAY("sizes", input), measure_weights, &input)
                        : LARGE_SUMS;
  if (sizes & LARGE_SUMS) {
    return (ing_cpu_step){0};
  }
  plan.pairs = sizes & LARGE_FILTERS ? NULL : find_pairs(kernels, plan.channels);
  plan.epilogue = ing_cpu_plan_epilogue(planner, task, false);
  // A tile fetches at most one line of weights for each depth, which keeps pace with few rows only if it is narrow.
  // Narrow panels also give more threads a share.
  const bool is_narrow = count_tiles(task, NULL, SIDE) <= FEW_TILES &&
                         (!plan.pairs || w.shape[0] < planner->threads * kernels->panel_vectors * kernels->lanes);
  plan.panels = ing_cpu_lay_out_narrow_panels(kernels, ING_I32, POINTS * (plan.depth + (plan.pairs != NULL)),
                                              w.shape[0], is_narrow ? 2 : kernels->panel_vectors);
  plan.weights = transform_weights(planner, &plan, &w);
  ing_cpu_use(planner, &task->operands.items[0]);
  return ing_cpu_make_step(planner, bind_byte_winograd, ing_arena_copy(planner->arena, &plan, 1, sizeof plan),
                           ing_arena_format(planner->arena, "winograd_i8_4x4%s%s", plan.pairs ? "_paired" : "",
                                            plan.epilogue.requantizer ? "" : "_program"));
}
