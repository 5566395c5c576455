// Depthwise convolutions of bytes, on two spatial axes.
//
// A job takes one panel of channels down a patch of the image. Each input row is spread once into a ring that stays in
// the L1 cache, in the form in which one instruction multiplies several of a window's taps.
#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/panels.h"
#include "schedule/access.h"

#define MOST_TAPS 256
#define MOST_SPAN 256
#define LONGEST_STRIDE 8
#define RING_BYTES (28 << 10)
#define BAND_BYTES (256 << 10)  // of input, which the next panel of channels finds in the L2 cache
#define FEWEST_BAND_ROWS 16

typedef struct byte_slide_plan {
  ing_cpu_epilogue_plan epilogue;
  const ing_cpu_byte_slider *slider;
  int64_t together;  // taps in an element
  int64_t groups;    // of that many, in a row of the window
  uint8_t flip, padding;
  ing_cpu_panels panels;
  const char *weights;
} byte_slide_plan;

typedef struct bound_byte_slide {
  const byte_slide_plan *plan;
  ing_cpu_epilogue epilogue;
  ing_cpu_view x;
  ing_cpu_sweep down, across;
  int64_t patch_height, patch_width, patches_down, patches_across;
  int64_t ring_rows, row_bytes, sums_at;
} bound_byte_slide;

// The tap whose byte is lowest in a group's element.
static int64_t last_tap(const byte_slide_plan *plan, int64_t group, int64_t taps) {
  return ing_min((group + 1) * plan->together, taps) - 1;
}

// The ring's row `newest` holds the last input row under the window.
static void find_taps(const bound_byte_slide *slide, const char *ring, int64_t newest, int64_t pitch,
                      const char **taps) {
  for (int64_t y = 0, row = newest + 1; y < slide->down.taps; y++, row += slide->down.dilation) {
    row -= row >= slide->ring_rows ? slide->ring_rows : 0;
    for (int64_t group = 0; group < slide->plan->groups; group++) {
      *taps++ = ring + row * slide->row_bytes +
                last_tap(slide->plan, group, slide->across.taps) * slide->across.dilation * pitch;
    }
  }
}

static void slide_patch(const bound_byte_slide *slide, ing_cpu_worker *worker, int64_t panel, ing_cpu_region region,
                        const char *image, int64_t top, int64_t left) {
  const byte_slide_plan *plan = slide->plan;
  const ing_cpu_sweep *down = &slide->down, *across = &slide->across;
  const int64_t pitch = ing_cpu_panel_pitch(&plan->panels, panel), start = left * across->stride - across->padding;
  const int64_t length = ing_cpu_span(across, region.rows), low = ing_cpu_clamp(-start, 0, length);
  const int64_t high = ing_cpu_clamp(across->inputs - start, low, length);
  ing_cpu_byte_row row = {.distance = across->distance,
                          .ahead = down->distance * down->stride,
                          .low = low,
                          .length = length,
                          .dilation = across->dilation,
                          .channels = region.cols,
                          .padding = plan->padding,
                          .flip = plan->flip};
  const char *taps[MOST_TAPS];
  ing_cpu_requantizing requantizing = ing_cpu_start_requantizing(&slide->epilogue, worker, region);
  const ing_cpu_byte_slide line = {taps,
                                   plan->weights + panel * plan->panels.panel_bytes,
                                   plan->panels.rows - 1,
                                   across->stride * pitch,
                                   region.rows,
                                   region.cols,
                                   requantizing.how ? &requantizing : NULL,
                                   {worker->scratch + slide->sums_at, pitch}};
  const int64_t bottom = ing_min(top + slide->patch_height, down->outputs);
  for (int64_t y = top, made = INT64_MIN, newest = 0; y < bottom; y++, region.row += across->outputs) {
    const int64_t first = y * down->stride - down->padding;
    for (made = ing_max(made, first); made < first + slide->ring_rows; made++) {
      const bool is_inside = made >= 0 && made < down->inputs;
      newest = newest + 1 == slide->ring_rows ? 0 : newest + 1;
      row.to = worker->scratch + newest * slide->row_bytes;
      row.from = is_inside ? image + made * down->distance + (start + low) * across->distance : NULL;
      row.high = is_inside ? high : low;
      plan->slider->spread(&row);
    }
    find_taps(slide, worker->scratch, newest, pitch, taps);
    plan->slider->slide(&line);
    if (!line.requantizing) {
      ing_cpu_close_output(&slide->epilogue, worker, &(ing_cpu_output){line.out.data, pitch}, region);
    }
    ing_cpu_skip_rows(&requantizing, across->outputs);
  }
}

static void run_byte_slide(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_byte_slide *slide = state;
  const ing_cpu_panels *panels = &slide->plan->panels;
  const int64_t panel = job % panels->count, patch = job / panels->count, band = patch / slide->patches_across;
  const int64_t left = patch % slide->patches_across * slide->patch_width;
  const int64_t top = band % slide->patches_down * slide->patch_height, item = band / slide->patches_down;
  const ing_cpu_region region = {(item * slide->down.outputs + top) * slide->across.outputs + left,
                                 ing_min(slide->across.outputs - left, slide->patch_width), panel * panels->width,
                                 ing_cpu_panel_cols(panels, panel)};
  slide_patch(slide, worker, panel, region,
              ing_cpu_address(worker, &slide->x) + item * slide->x.strides[0] + region.col, top, left);
}

static void cut_patches(ing_cpu_binder *binder, bound_byte_slide *slide, int64_t wanted) {
  const ing_cpu_panels *panels = &slide->plan->panels;
  const ing_cpu_sweep *down = &slide->down, *across = &slide->across;
  const int64_t pitch = panels->width * 4;
  slide->ring_rows = ing_cpu_span(down, 1);
  const int64_t fitting = RING_BYTES / (slide->ring_rows * pitch * across->stride);
  slide->patch_width =
      ing_round_up(ing_cpu_even_part(across->outputs, ing_max(fitting, 2 * ing_cpu_span(across, 1))), 4);
  slide->patches_across = ing_divide_up(across->outputs, slide->patch_width);
  const int64_t length = ing_cpu_span(across, slide->patch_width);
  const int64_t cached = ing_max(BAND_BYTES / (length * down->stride * panels->cols), FEWEST_BAND_ROWS);
  const int64_t shared = ing_divide_up(down->outputs, ing_divide_up(wanted, slide->patches_across * panels->count));
  slide->patch_height = ing_cpu_even_part(down->outputs, ing_cpu_clamp(shared, 4, cached));
  slide->patches_down = ing_divide_up(down->outputs, slide->patch_height);
  slide->row_bytes = length * pitch;
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, slide->ring_rows * slide->row_bytes);
  slide->sums_at = ing_cpu_reserve(binder, &used, slide->patch_width * pitch);
}

static void bind_byte_slide(ing_cpu_binder *binder, const void *state) {
  const byte_slide_plan *plan = state;
  const ing_task *task = plan->epilogue.code->task;
  int64_t extents[ING_MAX_RANK];
  const int64_t count = ing_cpu_bind_shape(binder, &task->space, extents);
  if (count == 0) {
    return;
  }
  bound_byte_slide *slide = ING_NEW(binder->arena, bound_byte_slide, 1);
  *slide = (bound_byte_slide){plan, ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_I32),
                              ing_cpu_bind_view(binder, &task->operands.items[0])};
  ing_cpu_sweep sweeps[3];
  ing_cpu_find_sweeps(binder, task, &slide->x, sweeps);
  slide->down = sweeps[1];
  slide->across = sweeps[2];
  const double cycles = (double)count * (double)(plan->panels.rows + 6) / (2.0 * binder->kernels->lanes);
  cut_patches(binder, slide, ing_divide_up(ing_cpu_job_target(binder, cycles), extents[0]));
  const int64_t jobs = extents[0] * slide->patches_down * slide->patches_across * plan->panels.count;
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_byte_slide, slide, jobs}, cycles);
}

// The last row of a panel makes up for `offset`, which is what spreading adds to each input.
static const char *pack_weights(ing_cpu_planner *planner, const byte_slide_plan *plan, ing_cpu_view *w, int offset) {
  const ing_cpu_panels *panels = &plan->panels;
  const int64_t bits = 32 / plan->together;
  const ing_key way = ING_CPU_WAY("byte slide", plan->together, offset, panels->width);
  char *packed = NULL;
  if (!ing_cpu_claim_weights(planner, w, way, panels->matrix_bytes, &packed)) {
    return packed;
  }
  for (int64_t channel = 0; channel < panels->cols; channel++) {
    const int64_t panel = channel / panels->width, width = ing_cpu_panel_pitch(panels, panel) / 4;
    uint32_t *column = (uint32_t *)(packed + panel * panels->panel_bytes) + channel % panels->width;
    for (int64_t y = 0; y < w->shape[1]; y++) {
      for (int64_t x = 0; x < w->shape[2]; x++) {
        const uint32_t weight =
            (uint32_t)(int8_t)w->constant[w->offset + channel * w->strides[0] + y * w->strides[1] + x * w->strides[2]];
        const int64_t group = x / plan->together, place = last_tap(plan, group, w->shape[2]) - x;
        column[(y * plan->groups + group) * width] |= (weight & ((1U << bits) - 1)) << (place * bits);
        column[(panels->rows - 1) * width] -= (uint32_t)offset * weight;
      }
    }
  }
  return packed;
}

static bool suits_byte_slide(const ing_task *task) {
  const ing_window *window = &task->window;
  if (task->kind != ING_TASK_CONV || window->rank != 2 || task->groups == 1) {
    return false;
  }
  for (int k = 0; k < 2; k++) {
    if (window->kernel[k] > MOST_SPAN || window->strides[k] > LONGEST_STRIDE || window->dilations[k] > MOST_SPAN ||
        window->kernel[k] * window->dilations[k] > MOST_SPAN) {
      return false;
    }
  }
  const ing_access *x = &task->operands.items[0];
  return (x->dtype == ING_U8 || x->dtype == ING_I8) && task->operands.items[1].dtype == ING_I8 &&
         ing_access_is_dense(x, 3) && ing_dim_is(x->shape[3], task->groups) &&
         ing_dim_is(task->space.dims[3], task->groups) && window->kernel[0] * window->kernel[1] <= MOST_TAPS;
}

ing_cpu_step ing_cpu_plan_byte_slide(ing_cpu_planner *planner, const ing_task *task) {
  ing_cpu_view w;
  if (!suits_byte_slide(task) || !ing_cpu_view_constant(planner, &task->operands.items[1], 0, &w)) {
    return (ing_cpu_step){0};
  }
  byte_slide_plan *plan = ING_NEW(planner->arena, byte_slide_plan, 1);
  plan->epilogue = ing_cpu_plan_epilogue(planner, task, false);
  plan->slider = planner->kernels->narrow->find_slider(planner->kernels->extensions);
  plan->together = 4 / (int64_t)ing_dtype_size(plan->slider->rows);
  plan->groups = ing_divide_up(w.shape[2], plan->together);
  const int offset = 128 * ((task->operands.items[0].dtype == ING_I8) - (plan->slider->rows == ING_I8));
  plan->flip = offset ? 0x80 : 0;
  plan->padding = (uint8_t)task->window.pad_value;
  plan->panels = ing_cpu_lay_out_panels(planner->kernels, ING_I32, w.shape[1] * plan->groups + 1, task->groups);
  plan->weights = pack_weights(planner, plan, &w, offset);
  ing_cpu_use(planner, &task->operands.items[0]);
  return ing_cpu_make_step(planner, bind_byte_slide, plan,
                           plan->epilogue.requantizer ? "depthwise_i8" : "depthwise_i8_program");
}
