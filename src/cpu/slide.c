// Depthwise convolutions of floats, on two spatial axes. Pools too, also of 8-bit integers, which are exact as floats.
//
// A job takes one block of channels down a patch of the image. The input rows under the window are kept, padded and
// dense, in a ring. Where a 1x1 convolution makes the input, it makes each row straight into the ring.
#include <math.h>
#include <string.h>

#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/neighbours.h"
#include "cpu/producer.h"
#include "ir/apply.h"
#include "schedule/access.h"
#define MAX_HEIGHT 64
#define MAX_SPAN 4096
#define PRODUCER_BYTES (640 << 10)  // of its rows, which every block of a patch reads
#define CROSSING_CYCLES 30          // for a vector that another core wrote, and will write again
#define MOST_EXACT_TAPS 256
#define RING_BYTES (96 << 10)

typedef struct slide_plan {
  const ing_cpu_producer_plan *producer;  // or NULL; its panels are the blocks
  ing_cpu_epilogue_plan epilogue;
  ing_cpu_panels blocks;  // of channels; a panel holds one block's weights
  const char *weights;    // NULL for a pool
  // In a convolution with small groups, the ring holds this many versions of each row: one for each input channel of a
  // group, which `sources` puts under all the group's outputs. To the kernel they are further rows of the window.
  int64_t versions;
  const int32_t *sources;    // by output channel: the first input channel of its group. NULL if that is itself
  int64_t widest;            // of a patch
  const ing_access *totals;  // if not NULL, receives the sums of each patch's rows, by channel
} slide_plan;

typedef struct bound_slide {
  const slide_plan *plan;
  const ing_cpu_kernels *kernels;
  ing_cpu_view x;
  ing_cpu_view y, totals;  // only where there are totals
  ing_cpu_producer producer;
  ing_cpu_op *read, *fill, *sum;
  ing_cpu_epilogue epilogue;
  ing_cpu_sweep down, across;
  float padding;
  bool takes_maximum;
  bool is_large;  // what it reads and writes is worth fetching ahead
  int64_t patch_height, patch_width, patches_down, patches_across;
  int64_t ring_rows, version_bytes, row_bytes, sums_at;
} bound_slide;

typedef struct patch {
  int64_t item, block, top, bottom, column, left, width;
  int64_t channels, pitch;
  bool is_prepared;  // the worker's last job was another block of this patch
  ing_cpu_fetcher *fetcher;
} patch;

static void fill(const bound_slide *slide, char *to, int64_t bytes) {
  ing_cpu_copy(slide->fill, (ing_cpu_block){to, 0, 4}, (ing_cpu_block){(char *)&slide->padding, 0, 0}, 1, bytes / 4);
}

static char *find_input(const bound_slide *slide, const ing_cpu_worker *worker, const patch *at, int64_t y, int64_t x) {
  const int64_t *strides = slide->x.strides;
  return ing_cpu_address(worker, &slide->x) + at->item * strides[0] + y * strides[1] + x * strides[2] +
         at->block * slide->plan->blocks.width * strides[3];
}

static void make_row(const bound_slide *slide, ing_cpu_worker *worker, const patch *at, int64_t y, char *row) {
  const ing_cpu_view *x = &slide->x;
  const int64_t start = at->left * slide->across.stride - slide->across.padding;
  const int64_t length = ing_cpu_span(&slide->across, at->width), low = ing_cpu_clamp(-start, 0, length);
  const int64_t high = ing_cpu_clamp(slide->across.inputs - start, low, length);
  const ing_cpu_block to = {row + low * at->pitch, at->pitch, 4};
  if (slide->plan->producer) {
    const int64_t position = (at->item * slide->down.inputs + y) * slide->across.inputs + start + low;
    const int64_t top = ing_max(at->top * slide->down.stride - slide->down.padding, 0);
    const ing_cpu_produced_line line = {y - top,         at->block,   position, high - low,
                                        at->is_prepared, at->fetcher, to.data,  to.pitch};
    ing_cpu_produce(&slide->producer, worker, &line);
    return;
  }
  char *from = find_input(slide, worker, at, y, start + low);
  if (slide->plan->sources) {
    const int32_t *sources = slide->plan->sources + at->block * slide->plan->blocks.width;
    from -= at->block * slide->plan->blocks.width * 4;
    for (int64_t i = 0; i < high - low; i++, from += x->strides[2]) {
      const char *versions[MAX_HEIGHT];
      for (int64_t version = 0; version < slide->plan->versions; version++) {
        versions[version] = from + version * 4;
      }
      slide->kernels->gather(to.data + i * to.pitch, slide->version_bytes, versions, slide->plan->versions, sources,
                             at->channels);
    }
    return;
  }
  ing_cpu_copy(slide->read, to, (ing_cpu_block){from, x->strides[2], x->strides[3]}, high - low, at->channels);
}

static patch find_patch(const bound_slide *slide, int64_t job) {
  const ing_cpu_panels *blocks = &slide->plan->blocks;
  patch at = {.block = job % blocks->count};
  job /= blocks->count;
  at.column = job % slide->patches_across;
  at.left = at.column * slide->patch_width;
  job /= slide->patches_across;
  at.top = job % slide->patches_down * slide->patch_height;
  at.item = job / slide->patches_down;
  at.bottom = ing_min(at.top + slide->patch_height, slide->down.outputs);
  at.width = ing_min(slide->across.outputs - at.left, slide->patch_width);
  at.channels = ing_cpu_panel_cols(blocks, at.block);
  at.pitch = ing_cpu_panel_pitch(blocks, at.block);
  return at;
}

// While an output row is made, the next one is fetched, with the input rows that it adds.
static void plan_fetches(const bound_slide *slide, const ing_cpu_worker *worker, const patch *at, int64_t y,
                         ing_cpu_fetcher *fetcher) {
  const ing_cpu_sweep *down = &slide->down, *across = &slide->across;
  const int64_t end = (y + 1) * down->stride - down->padding + ing_cpu_span(down, 1);
  const int64_t left = at->left * across->stride - across->padding, length = ing_cpu_span(across, at->width);
  const int64_t col = at->block * slide->plan->blocks.width, vectors = at->pitch / 4 / slide->kernels->lanes;
  int64_t turns = ing_divide_up(at->width, ING_CPU_SLIDE_WIDTH) * vectors;
  ing_cpu_restart_fetcher(fetcher);
  for (int64_t row = end - ing_min(down->stride, 4); row < end; row++) {
    const ing_cpu_view *x = slide->plan->producer ? &slide->producer.a : &slide->x;
    if (slide->plan->producer) {
      const int64_t position = (at->item * down->inputs + row) * across->inputs + left;
      ing_cpu_add_fetch(fetcher, ing_cpu_address(worker, x) + position * x->strides[0], at->is_prepared ? 0 : length,
                        x->strides[0], x->shape[1] * 4);
      turns += length / slide->kernels->tile_heights[vectors];
    } else if (x->strides[3] == x->size && !slide->plan->sources) {
      ing_cpu_add_fetch(fetcher, find_input(slide, worker, at, row, left), length, x->strides[2],
                        at->channels * x->size);
    }
  }
  const int64_t position = (at->item * down->outputs + y + 1) * across->outputs + at->left;
  ing_cpu_fetch_output(&slide->epilogue, worker, &(ing_cpu_region){position, at->width, col, at->channels}, fetcher);
  ing_cpu_pace_fetcher(fetcher, turns);
}

static void run_program(const bound_slide *slide, ing_cpu_worker *worker, const ing_cpu_slide *line, int64_t position,
                        int64_t col, char *totals) {
  ing_cpu_close_output(&slide->epilogue, worker, &line->out,
                       (ing_cpu_region){position, line->positions, col, line->channels});
  if (totals) {
    const int64_t pitch = slide->plan->blocks.cols * 4;
    char *row = ing_cpu_address(worker, &slide->y) + position * pitch + col * 4;
    memset(totals, 0, (size_t)line->channels * 4);
    slide->sum((ing_cpu_block[]){{totals, 0, 4}, {row, pitch, 4}}, line->positions, line->channels);
  }
}

static char *find_totals(const bound_slide *slide, const ing_cpu_worker *worker, const patch *at, int64_t y) {
  const ing_cpu_panels *blocks = &slide->plan->blocks;
  const int64_t line = (at->item * slide->down.outputs + y) * slide->patches_across + at->column;
  return ing_cpu_address(worker, &slide->totals) + (line * blocks->cols + at->block * blocks->width) * 4;
}

// Sets the rows of the window that starts at input row `start`, and their weights. Those in the padding are left out.
static void choose_rows(const bound_slide *slide, const patch *at, const char *ring, int64_t start, const char **rows,
                        ing_cpu_slide *line) {
  const slide_plan *plan = slide->plan;
  const ing_cpu_sweep *down = &slide->down;
  int64_t tap = 0, row = start;
  for (; tap < down->taps && row < 0; tap++) {
    row += down->dilation;
  }
  line->weights = plan->weights ? plan->weights + at->block * plan->blocks.panel_bytes +
                                      tap * plan->versions * slide->across.taps * at->pitch
                                : NULL;
  line->height = 0;
  for (int64_t place = tap < down->taps ? row % slide->ring_rows : 0; tap < down->taps && row < down->inputs;
       tap++, row += down->dilation) {
    for (int64_t version = 0; version < plan->versions; version++) {
      rows[line->height++] = ring + place * slide->row_bytes + version * slide->version_bytes;
    }
    place += down->dilation - (place + down->dilation < slide->ring_rows ? 0 : slide->ring_rows);
  }
}

static void run_slide(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_slide *slide = state;
  const slide_plan *plan = slide->plan;
  const ing_cpu_sweep *down = &slide->down, *across = &slide->across;
  ing_cpu_fetcher fetcher;
  patch at = find_patch(slide, job);
  at.fetcher = slide->is_large ? &fetcher : NULL;
  char *ring = worker->scratch;
  const patch last = find_patch(slide, ing_max(worker->prepared, 0));
  // The padding lies in the same places for all the patches of a column that are equally wide in channels.
  if (worker->prepared < 0 || last.left != at.left || last.pitch != at.pitch) {
    fill(slide, ring, slide->ring_rows * slide->row_bytes);
  }
  at.is_prepared = worker->prepared >= 0 && worker->prepared - last.block == job - at.block;
  worker->prepared = job;
  const char *rows[MAX_HEIGHT];
  ing_cpu_slide line = {.rows = rows,
                        .pitch = at.pitch,
                        .takes_maximum = slide->takes_maximum,
                        .padding = slide->padding,
                        .gives_integers = !ing_dtype_is_float(slide->x.dtype),

                        .width = across->taps,
                        .stride = across->stride,
                        .dilation = across->dilation,
                        .positions = at.width,
                        .channels = at.channels,
                        .fetcher = at.fetcher};
  for (int64_t y = at.top, made = 0; y < at.bottom; y++) {
    const int64_t start = y * down->stride - down->padding, end = ing_min(start + ing_cpu_span(down, 1), down->inputs);
    if (slide->is_large) {
      plan_fetches(slide, worker, &at, y, &fetcher);
    }
    for (made = ing_max(made, start); made < end; made++) {
      make_row(slide, worker, &at, made, ring + made % slide->ring_rows * slide->row_bytes);
    }
    choose_rows(slide, &at, ring, start, rows, &line);
    const int64_t position = (at.item * down->outputs + y) * across->outputs + at.left,
                  col = at.block * plan->blocks.width;
    ing_cpu_open_output(&slide->epilogue, worker, position, col, worker->scratch + slide->sums_at, at.channels * 4,
                        &line.out);
    char *totals = plan->totals ? find_totals(slide, worker, &at, y) : NULL;
    line.next_line =
        !slide->is_large && !slide->epilogue.vm && y + 1 < at.bottom ? across->outputs * line.out.pitch : 0;
    line.totals = slide->epilogue.vm ? NULL : (float *)totals;
    slide->kernels->slide(&line);
    if (slide->epilogue.vm) {
      run_program(slide, worker, &line, position, col, totals);
    }
  }
}

static ing_cpu_bytes foresee_slide(const void *state, int64_t job) {
  const ing_cpu_producer_plan *producer = ((const bound_slide *)state)->plan->producer;
  const ing_cpu_panels *panels = &producer->panels;
  return (ing_cpu_bytes){producer->weights + job % panels->count * panels->panel_bytes, panels->panel_bytes};
}

// Each patch has its producer make the rows that it shares with its neighbours again.
static int64_t choose_patch_height(const ing_cpu_binder *binder, const bound_slide *slide, int64_t wanted) {
  const ing_cpu_sweep *down = &slide->down;
  const int64_t depth = slide->plan->producer ? slide->plan->producer->panels.rows : 0;
  const int64_t columns = slide->patches_across * slide->plan->blocks.count;
  const int64_t one_each = ing_divide_up(down->outputs, ing_max(ing_min(wanted, binder->threads) / columns, 1));
  const int64_t least = ing_cpu_clamp(one_each, 2, slide->plan->producer ? 3 * slide->ring_rows : 4);
  const int64_t fitting =
      PRODUCER_BYTES / (ing_cpu_span(&slide->across, slide->patch_width) * down->stride * depth * 4 + 1);
  const int64_t bands = ing_divide_up(wanted, columns);
  const int64_t height = ing_max(ing_min(ing_divide_up(down->outputs, bands), fitting), least);
  // Products divide their rows between the threads. To take rows from another core can cost more than to make a few
  // twice.
  const int64_t share = ing_divide_up(down->outputs, binder->threads);
  const int64_t repeated_cycles = (slide->ring_rows - down->stride) * slide->across.stride * (depth + 16) / 2;
  return repeated_cycles < share * CROSSING_CYCLES ? ing_divide_up(share, ing_max((share + height / 2) / height, 1))
                                                   : ing_cpu_even_part(down->outputs, height);
}

static void cut_patches(ing_cpu_binder *binder, bound_slide *slide, int64_t wanted) {
  const ing_cpu_sweep *down = &slide->down, *across = &slide->across;
  const int64_t pitch = slide->plan->blocks.width * 4;
  slide->ring_rows = ing_cpu_span(down, 1);
  slide->patch_width = ing_round_up(ing_cpu_even_part(across->outputs, slide->plan->widest), ING_CPU_SLIDE_WIDTH);
  slide->patches_across = ing_divide_up(across->outputs, slide->patch_width);
  slide->patch_height = choose_patch_height(binder, slide, wanted);
  slide->patches_down = ing_divide_up(down->outputs, slide->patch_height);
  slide->version_bytes = ing_cpu_span(across, slide->patch_width) * pitch;
  slide->row_bytes = slide->plan->versions * slide->version_bytes;

  int64_t used = 0;
  ing_cpu_reserve(binder, &used, slide->ring_rows * slide->row_bytes);
  slide->sums_at = ing_cpu_reserve(binder, &used, slide->patch_width * pitch);
  if (slide->plan->producer) {
    const int64_t lines = ing_cpu_clamp(down->inputs, 1, ing_cpu_span(down, slide->patch_height));
    const int64_t length = ing_cpu_clamp(across->inputs, 1, ing_cpu_span(across, slide->patch_width));
    slide->producer = ing_cpu_bind_producer(binder, slide->plan->producer, lines, length, &used);
  }
}

static void bind_slide(ing_cpu_binder *binder, const void *state) {
  const slide_plan *plan = state;
  const ing_task *task = plan->epilogue.code->task;
  int64_t extents[ING_MAX_RANK];
  const int64_t count = ing_cpu_bind_shape(binder, &task->space, extents);
  if (count == 0) {
    return;
  }
  bound_slide *slide = ING_NEW(binder->arena, bound_slide, 1);
  slide->plan = plan;
  slide->kernels = binder->kernels;
  slide->x = ing_cpu_bind_view(binder, &task->operands.items[0]);
  slide->read = ing_cpu_find_copy(binder->kernels, ING_F32, slide->x.dtype);
  slide->fill = ing_cpu_find_copy(binder->kernels, ING_F32, ING_F32);
  slide->epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_F32);
  slide->takes_maximum = !plan->weights && task->reducer == ING_REDUCE_MAX;
  const ing_scalar lowest = ing_lowest_value(slide->x.dtype);
  slide->padding = !slide->takes_maximum ? 0 : ing_dtype_is_float(slide->x.dtype) ? -INFINITY : (float)lowest.i;
  ing_cpu_sweep sweeps[3];
  ing_cpu_find_sweeps(binder, task, &slide->x, sweeps);
  if (plan->totals) {
    slide->y = ing_cpu_bind_view(binder, &task->writes.items[0].to);
    slide->totals = ing_cpu_bind_view(binder, plan->totals);
    slide->sum = binder->kernels->find_fold(ING_REDUCE_SUM, ING_F32);
  }
  slide->is_large = count * 8 > ING_CPU_FETCH_THRESHOLD;
  slide->down = sweeps[1];
  slide->across = sweeps[2];

  const int64_t produced = plan->producer ? plan->producer->panels.rows * slide->down.stride * slide->across.stride : 0;
  const double cycles = (double)count * (0.5 + (double)(plan->blocks.rows + produced) / (2.0 * binder->kernels->lanes));
  cut_patches(binder, slide, ing_divide_up(ing_cpu_job_target(binder, cycles), extents[0]));
  const int64_t jobs = extents[0] * slide->patches_down * slide->patches_across * plan->blocks.count;
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_slide, slide, jobs, plan->producer ? foresee_slide : NULL}, cycles);
}

static bool is_byte(ing_dtype dtype) { return dtype == ING_U8 || dtype == ING_I8; }

static bool is_depthwise(const ing_task *task) {
  return ing_dim_is(task->operands.items[0].shape[3], task->groups) && ing_dim_is(task->space.dims[3], task->groups);
}

// Such groups would leave most lanes of a product idle.
static bool has_small_groups(const ing_cpu_planner *planner, const ing_task *task) {
  const ing_access *x = &task->operands.items[0];
  const int64_t most = task->groups * planner->kernels->lanes / 4;
  return x->dtype == ING_F32 && ing_access_is_dense(x, 3) && ing_dim_lower(x->shape[3]) > 0 &&
         ing_dim_upper(x->shape[3]) <= ing_min(most, INT32_MAX) && ing_dim_upper(task->space.dims[3]) <= most &&
         task->window.kernel[0] <= MAX_HEIGHT / 4;
}

static bool can_slide(const ing_cpu_planner *planner, const ing_task *task) {
  const ing_window *window = &task->window;
  if ((task->kind != ING_TASK_CONV && task->kind != ING_TASK_WINDOW) || window->rank != 2) {
    return false;
  }
  const ing_access *x = &task->operands.items[0];

  const bool is_exact =
      is_byte(x->dtype) && task->kind == ING_TASK_WINDOW && window->kernel[0] * window->kernel[1] <= MOST_EXACT_TAPS;
  if ((ing_compute_type(x->dtype) != ING_F32 && !is_exact) || !ing_dim_is_const(x->shape[3]) ||
      window->strides[1] > MAX_HEIGHT || window->kernel[0] > MAX_HEIGHT || window->dilations[0] > MAX_SPAN ||
      window->kernel[1] > MAX_SPAN || window->dilations[1] > MAX_SPAN) {
    return false;
  }
  const int64_t area = ((window->kernel[0] - 1) * window->dilations[0] + 1) * window->kernel[1] * window->dilations[1];
  return area <= MAX_SPAN && (task->kind == ING_TASK_WINDOW ||
                              (task->groups > 1 && (is_depthwise(task) || has_small_groups(planner, task))));
}

static int64_t find_widest_patch(const ing_window *window, int64_t pitch) {
  const int64_t height = (window->kernel[0] - 1) * window->dilations[0] + 1;
  const int64_t fitting = RING_BYTES / (height * window->strides[1] * pitch);
  return ing_round_up(ing_max(fitting, 4 * window->kernel[1] * window->dilations[1]), ING_CPU_SLIDE_WIDTH);
}

// The output channels of all the groups become the columns of one matrix, with the versions between its taps' axes.
static void plan_weights(ing_cpu_planner *planner, const ing_task *task, const ing_cpu_view *w, slide_plan *plan) {
  ing_cpu_weights weights = ing_cpu_describe_weights(task, w);
  const int64_t group_outputs = weights.cols;
  weights.cols = w->shape[0];
  weights.batch_rank = 0;
  weights.tap_rank = 3;
  weights.tap_extents[2] = weights.tap_extents[1];
  weights.tap_strides[2] = weights.tap_strides[1];
  weights.tap_extents[1] = weights.depth;
  weights.tap_strides[1] = weights.depth_stride;
  weights.depth = 1;
  plan->weights = ing_cpu_pack_constant(planner, w, &weights, &plan->blocks);
  if (!is_depthwise(task)) {
    int32_t *sources = ING_NEW(planner->arena, int32_t, weights.cols);
    for (int64_t col = 0; col < weights.cols; col++) {
      sources[col] = (int32_t)(col / group_outputs * plan->versions);
    }
    plan->sources = sources;
  }
}

ing_cpu_step ing_cpu_plan_slide(ing_cpu_planner *planner, const ing_task *first) {
  const ing_task *task = first->kind == ING_TASK_MATMUL ? ing_cpu_sole_consumer(planner, first) : first;
  ing_cpu_view w;
  const bool is_conv = task && task->kind == ING_TASK_CONV;
  if (!task || !can_slide(planner, task) ||
      (is_conv && !ing_cpu_view_constant(planner, &task->operands.items[1], 0, &w))) {
    return (ing_cpu_step){0};
  }
  const bool is_grouped = is_conv && !is_depthwise(task);
  const ing_cpu_producer_plan *producer = task == first || is_grouped ? NULL : ing_cpu_plan_producer(planner, first);
  if (task != first && !producer) {
    return (ing_cpu_step){0};
  }
  slide_plan *plan = ING_NEW(planner->arena, slide_plan, 1);
  plan->producer = producer;
  const bool is_float = ing_dtype_is_float(task->operands.items[0].dtype);
  plan->epilogue = ing_cpu_plan_epilogue(planner, task, is_float);
  plan->versions = is_conv ? w.shape[3] : 1;
  const int64_t vectors = producer ? producer->panels.width / producer->panels.lanes : planner->kernels->panel_vectors;
  plan->blocks =
      ing_cpu_lay_out_narrow_panels(planner->kernels, ING_F32, ing_cpu_product(task->window.kernel, 2) * plan->versions,
                                    is_conv ? w.shape[0] : ing_dim_value(task->operands.items[0].shape[3]), vectors);
  plan->widest = find_widest_patch(&task->window, plan->versions * plan->blocks.width * 4);
  const ing_dim *extents = task->space.dims;
  if (ing_dim_typical(extents[2]) >= ING_CPU_SLIDE_WIDTH / 2) {
    const ing_dim patches = ing_dim_ceil_div(extents[2], ing_dim_const(planner->schedule->graph, plan->widest));
    plan->totals = ing_cpu_offer_totals(planner, first, task, ing_dim_mul(extents[1], patches));
  }
  if (is_conv) {
    plan_weights(planner, task, &w, plan);
  }
  ing_cpu_use(planner, &task->operands.items[0]);
  const char *kernel = ing_arena_format(
      planner->arena, "%s%s_%s%s%s", producer ? "gemm_" : "", is_conv ? "depthwise" : "pool", is_float ? "f32" : "i8",
      producer && producer->pairs ? "_paired" : "", plan->epilogue.is_usual ? "" : "_program");
  const ing_cpu_step step = ing_cpu_make_step(planner, bind_slide, plan, kernel);
  return producer ? ing_cpu_absorb(planner, first, step) : step;
}
