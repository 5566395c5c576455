// 3x3 convolutions of bytes by Winograd's method, in exact integers: a quarter of the products, of 16 bits each.
//
// A job transforms a block of tiles, and then takes it through some panels of the weights. The kernels give each sum
// modulo 2^26, so the method is used only where the weights cannot make a larger one.
#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/narrow_panels.h"
#include "schedule/access.h"

#define SIDE ING_CPU_BYTE_WINOGRAD_SIDE
#define SPAN (SIDE + 2)
#define POINTS ((int64_t)SPAN * SPAN)
#define LARGEST_SUM ((1 << 25) - 1)
#define LIGHT_BYTES (400 << 10)  // of weights that stay in the L2 cache
#define BYTES_A_CYCLE 8          // from memory, to one core
#define FEW_TILES 20
#define RUN_TILES 4  // whose sums wait in the L1 cache for the epilogue

typedef struct byte_winograd_plan {
  ing_cpu_epilogue_plan epilogue;
  ing_cpu_byte_winograd kernels;
  const ing_cpu_multiplier *multiplier;
  int64_t channels, pairs;
  ing_cpu_panels panels;  // rows count through the points, then the pairs of channels
  const char *weights;
} byte_winograd_plan;

typedef struct bound_byte_winograd {
  const byte_winograd_plan *plan;
  ing_cpu_epilogue epilogue;
  ing_cpu_view x;
  ing_cpu_sweep down, across;
  int64_t tiles_down, tiles_across, tiles, block_tiles, job_panels, panel_ranges;
  ing_cpu_block inputs, sums;  // with no addresses: a row is a point, and a column a tile
  const int64_t *tile_offsets;
  int64_t sums_at, spare_at;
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
  for (int64_t number = first; number < end; number++, tile.points += conv->inputs.step) {
    const int64_t row = number / conv->tiles_across;
    tile.image = ing_cpu_address(worker, &conv->x) + row / conv->tiles_down * conv->x.strides[0];
    tile.top = row % conv->tiles_down * SIDE - conv->down.padding;
    tile.left = number % conv->tiles_across * SIDE - conv->across.padding;
    conv->plan->kernels.spread(&tile);
  }
}

static void multiply_block(const bound_byte_winograd *conv, const ing_cpu_worker *worker, int64_t tiles, int64_t panel,
                           ing_cpu_fetcher *fetcher) {
  const byte_winograd_plan *plan = conv->plan;
  const int64_t bytes = plan->pairs * ing_cpu_panel_pitch(&plan->panels, panel);
  ing_cpu_gemm gemm = {worker->scratch,
                       conv->tile_offsets,
                       conv->tile_offsets,
                       tiles,
                       1,
                       plan->pairs,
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

static void gather_block(const bound_byte_winograd *conv, ing_cpu_worker *worker, int64_t first, int64_t end,
                         int64_t panel) {
  const ing_cpu_panels *panels = &conv->plan->panels;
  const int64_t pitch = ing_cpu_panel_pitch(panels, panel), line = conv->across.outputs;
  for (int64_t tile = first, count = 0; tile < end; tile += count) {
    const int64_t row = tile / conv->tiles_across, col = tile % conv->tiles_across, top = row % conv->tiles_down * SIDE;
    count = ing_min(ing_min(end - tile, conv->tiles_across - col), RUN_TILES);
    ing_cpu_region region = {(row / conv->tiles_down * conv->down.outputs + top) * line + col * SIDE,
                             ing_min(line - col * SIDE, count * SIDE), panel * panels->width,
                             ing_cpu_panel_cols(panels, panel)};
    ing_cpu_output out = {worker->scratch + conv->spare_at, pitch};
    for (int64_t i = 0; i < count; i++) {
      conv->plan->kernels.gather(worker->scratch + conv->sums_at + (tile + i - first) * conv->sums.step,
                                 conv->sums.pitch, (ing_cpu_block){out.data + i * SIDE * pitch, pitch}, count * SIDE,
                                 region.cols);
    }
    for (int64_t y = top; y < ing_min(top + SIDE, conv->down.outputs); y++, region.row += line) {
      ing_cpu_close_output(&conv->epilogue, worker, &out, region);
      out.data += count * SIDE * pitch;
    }
  }
}

// The input and the output of the block that starts at tile `first`.
static void add_fetches(const bound_byte_winograd *conv, const ing_cpu_worker *worker, int64_t first,
                        ing_cpu_fetcher *fetcher) {
  const ing_cpu_sweep *down = &conv->down, *across = &conv->across;
  for (int64_t tile = first, end = ing_min(first + conv->block_tiles, conv->tiles), count = 0; tile < end;
       tile += count) {
    const int64_t row = tile / conv->tiles_across, item = row / conv->tiles_down;
    const int64_t top = row % conv->tiles_down * SIDE, left = tile % conv->tiles_across * SIDE;
    count = ing_min(end - tile, conv->tiles_across - left / SIDE);
    const int64_t width = ing_min(across->outputs - left, count * SIDE);
    const char *image = ing_cpu_address(worker, &conv->x) + item * conv->x.strides[0] + left * across->distance;
    for (int64_t y = top; y < ing_min(top + SIDE, down->outputs); y++) {
      // The two rows above these came with the tiles above.
      ing_cpu_add_fetch(fetcher, image + (y + 2 - down->padding) * down->distance, width, across->distance,
                        conv->plan->channels);
      const ing_cpu_region region = {(item * down->outputs + y) * across->outputs + left, width, 0,
                                     conv->plan->panels.cols};
      ing_cpu_fetch_output(&conv->epilogue, worker, region, fetcher);
    }
  }
}

static void run_byte_winograd(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_byte_winograd *conv = state;
  const int64_t block = job / conv->panel_ranges, first_panel = job % conv->panel_ranges * conv->job_panels;
  const int64_t first = block * conv->block_tiles, end = ing_min(first + conv->block_tiles, conv->tiles);
  if (worker->prepared != block) {
    spread_block(conv, worker, first, end);
    worker->prepared = block;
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
    multiply_block(conv, worker, end - first, panel, fetches ? &fetcher : NULL);
    gather_block(conv, worker, first, end, panel);
  }
}

// The points lie an odd number of cache lines apart, or they would all compete for one set.
static ing_cpu_block lay_out_points(int64_t tiles, int64_t tile_bytes) {
  return (ing_cpu_block){.pitch = ing_round_up(tiles * tile_bytes, 64) | 64, .step = tile_bytes};
}

static void cut_blocks(ing_cpu_binder *binder, bound_byte_winograd *conv, int64_t wanted) {
  const ing_cpu_panels *panels = &conv->plan->panels;
  const int64_t height = binder->kernels->tile_heights[panels->width / panels->lanes];
  // Weights that do not stay in the cache need enough rows to pay for their fetching.
  const bool is_heavy = panels->matrix_bytes > LIGHT_BYTES;
  const int64_t blocks_wanted = is_heavy ? ing_divide_up(ing_min(wanted, binder->threads), panels->count) : wanted;
  const int64_t most = ing_min(is_heavy ? 30 : 2 * height, ing_divide_up(conv->tiles, blocks_wanted));
  conv->block_tiles = ing_min(ing_round_up(ing_cpu_even_part(conv->tiles, most), height), conv->tiles);
  const int64_t blocks = ing_divide_up(conv->tiles, conv->block_tiles);
  conv->job_panels = ing_divide_up(panels->count, ing_divide_up(wanted, blocks));
  conv->panel_ranges = ing_divide_up(panels->count, conv->job_panels);

  conv->inputs = lay_out_points(conv->block_tiles, ing_round_up(conv->plan->pairs, panels->lanes) * 4);
  conv->sums = lay_out_points(conv->block_tiles, panels->width * 4);
  conv->tile_offsets = ing_cpu_list_offsets(binder->arena, &conv->block_tiles, &conv->inputs.step, 1);
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, POINTS * conv->inputs.pitch);
  conv->sums_at = ing_cpu_reserve(binder, &used, POINTS * conv->sums.pitch);
  conv->spare_at = ing_cpu_reserve(binder, &used, conv->sums.step * RUN_TILES * SIDE * SIDE);
}

static double count_tiles(const ing_task *task, const int64_t *symbols, int64_t side) {
  const ing_dim *dims = task->space.dims;
  return (double)ing_dim_at(dims[0], symbols) * (double)ing_divide_up(ing_dim_at(dims[1], symbols), side) *
         (double)ing_divide_up(ing_dim_at(dims[2], symbols), side);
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
  const double multiplying = tiles * weights / (is_direct && (kernels->extensions & ING_CPU_DOT) ? 8 : 4);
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
  conv.tiles_down = ing_divide_up(conv.down.outputs, SIDE);
  conv.tiles_across = ing_divide_up(conv.across.outputs, SIDE);
  conv.tiles = sweeps[0].outputs * conv.tiles_down * conv.tiles_across;
  if (conv.tiles == 0) {
    return;
  }
  conv.is_large = conv.tiles * SIDE * SIDE * (plan->channels + plan->panels.cols) > ING_CPU_FETCH_THRESHOLD;
  conv.epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_I32);
  const double cycles = estimate_cycles(binder->kernels, task, binder->symbols, false);
  cut_blocks(binder, &conv, ing_cpu_job_target(binder, cycles));
  const int64_t jobs = ing_divide_up(conv.tiles, conv.block_tiles) * conv.panel_ranges;
  ing_cpu_add_phase(
      binder, (ing_cpu_phase){run_byte_winograd, ing_arena_copy(binder->arena, &conv, 1, sizeof conv), jobs}, cycles);
}

static int weight_at(const ing_cpu_view *w, int64_t filter, int tap, int64_t channel) {
  return (int8_t)w->constant[w->offset + filter * w->strides[0] + tap / 3 * w->strides[1] + tap % 3 * w->strides[2] +
                             channel * w->strides[3]];
}

static bool has_small_sums(const ing_cpu_view *w, ing_dtype input) {
  for (int64_t filter = 0; filter < w->shape[0]; filter++) {
    int64_t total = 0, magnitude = 0;
    for (int tap = 0; tap < 9; tap++) {
      for (int64_t channel = 0; channel < w->shape[3]; channel++) {
        const int weight = weight_at(w, filter, tap, channel);
        total += weight;
        magnitude += weight < 0 ? -weight : weight;
      }
    }
    // An unsigned input is a signed one plus 128.
    if (128 * (magnitude + (input == ING_U8 ? ing_max(total, -total) : 0)) > LARGEST_SUM) {
      return false;
    }
  }
  return true;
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
} filter_bank;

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
}

static const char *transform_weights(ing_cpu_planner *planner, const byte_winograd_plan *plan, const ing_cpu_view *w) {
  const ing_cpu_weights key = ing_cpu_describe_weights(plan->epilogue.code->task, w);
  void **slot = ing_cpu_packed_slot(planner, w, &key, (intptr_t)plan->kernels.gather);
  if (!*slot) {
    filter_bank *bank = ING_NEW(planner->arena, filter_bank, 1);
    *bank = (filter_bank){*w, plan->panels, ing_cpu_allocate_weights(planner, plan->panels.matrix_bytes)};
    *slot = bank->points;
    ing_cpu_postpone(planner, transform_panel, bank, plan->panels.count);
  }
  return *slot;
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
                             .pairs = ing_divide_up(w.shape[3], 2)};
  if (!plan.multiplier || !has_small_sums(&w, input)) {
    return (ing_cpu_step){0};
  }
  plan.epilogue = ing_cpu_plan_epilogue(planner, task, false);
  // A tile fetches at most one line of weights for each depth, which keeps pace with few rows only if it is narrow.
  const bool has_few_tiles = count_tiles(task, NULL, SIDE) <= FEW_TILES;
  plan.panels = ing_cpu_lay_out_narrow_panels(kernels, ING_I32, POINTS * plan.pairs, w.shape[0],
                                              has_few_tiles ? 2 : kernels->panel_vectors);
  plan.weights = transform_weights(planner, &plan, &w);
  ing_cpu_use(planner, &task->operands.items[0]);
  return ing_cpu_make_step(planner, bind_byte_winograd, ing_arena_copy(planner->arena, &plan, 1, sizeof plan),
                           plan.epilogue.requantizer ? "winograd_i8_4x4" : "winograd_i8_4x4_program");
}
