// Convolutions, and the geometry of sliding windows.
#include <stdlib.h>

#include "base/integers.h"
#include "ops/parts.h"

enum { MOST_PHASES = 1 << 20, MOST_DILATED_PHASES = 1024 };

typedef enum auto_pad { NOTSET, SAME_UPPER, SAME_LOWER, VALID } auto_pad;

static auto_pad read_auto_pad(ing_op *op) {
  return ing_attr_choice(op, "auto_pad", ING_CHOICES("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"));
}

static int64_t reach(const ing_window *window, int axis) {
  return (window->kernel[axis] - 1) * window->dilations[axis] + 1;
}

// The attributes as they stand, before auto_pad.
static ing_geometry read_window(ing_op *op, int rank, const int64_t *kernel) {
  ing_geometry geometry = {.window.rank = rank};
  int64_t pads[2 * ING_MAX_SPATIAL];
  ing_attr_sizes(op, "strides", rank, 1, 1, geometry.window.strides);
  ing_attr_sizes(op, "dilations", rank, 1, 1, geometry.window.dilations);
  ing_attr_sizes(op, "pads", 2 * rank, 0, 0, pads);
  const bool is_explicit = read_auto_pad(op) == NOTSET;
  for (int k = 0; k < rank; k++) {
    if (kernel[k] < 1 || kernel[k] > ING_ATTR_LIMIT) {
      ing_op_invalid(op, "the kernel has size %" PRId64 " on spatial axis %d", kernel[k], k);
    }
    geometry.window.kernel[k] = kernel[k];
    geometry.window.pad_before[k] = ing_op_dim(op, is_explicit ? pads[k] : 0);
    geometry.pad_after[k] = ing_op_dim(op, is_explicit ? pads[rank + k] : 0);
  }
  return geometry;
}

static void share_padding(ing_geometry *geometry, int axis, ing_dim total, bool more_after) {
  geometry->window.pad_before[axis] = ing_dim_divi(ing_dim_addi(total, !more_after), 2);
  geometry->pad_after[axis] = ing_dim_sub(total, geometry->window.pad_before[axis]);
}

ing_geometry ing_read_geometry(ing_op *op, int rank, const ing_dim *extents, const int64_t *kernel) {
  ing_geometry geometry = read_window(op, rank, kernel);
  const auto_pad mode = read_auto_pad(op);
  const bool rounds_up = ing_attr_int(op, "ceil_mode", 0) && mode == NOTSET;
  for (int k = 0; k < rank; k++) {
    const int64_t stride = geometry.window.strides[k];
    const ing_dim before_end = ing_dim_add(extents[k], geometry.window.pad_before[k]);
    const ing_dim most = ing_dim_divi(ing_dim_addi(before_end, stride - 1), stride);  // windows that start in time
    if (mode == SAME_UPPER || mode == SAME_LOWER) {
      const ing_dim covered = ing_dim_addi(ing_dim_muli(most, stride), reach(&geometry.window, k) - stride);
      share_padding(&geometry, k, ing_dim_max(ing_dim_sub(covered, extents[k]), ing_op_dim(op, 0)), mode == SAME_UPPER);
      geometry.out[k] = most;
      continue;
    }
    const ing_dim padded = ing_dim_add(before_end, geometry.pad_after[k]);
    const int64_t least = reach(&geometry.window, k) - (rounds_up ? stride - 1 : 0);
    ing_require_at_most(ing_op_dim(op, least), padded, "the window must fit in the padded input");
    geometry.out[k] = ing_dim_addi(ing_dim_divi(ing_dim_addi(padded, -least), stride), 1);
    geometry.out[k] = rounds_up ? ing_dim_min(geometry.out[k], most) : geometry.out[k];
  }
  return geometry;
}

ing_x ing_window_source(const ing_window *window, int axis, ing_x out, ing_x tap) {
  const ing_x start = ing_x_sub(ing_x_muln(out, window->strides[axis]), ing_x_dim(window->pad_before[axis]));
  return ing_x_add(start, ing_x_muln(tap, window->dilations[axis]));
}

static void read_kernel(ing_op *op, int weight_input, int64_t *out_kernel) {
  const int rank = ing_op_input(op, 0, 3, ING_MAX_RANK)->shape.rank;
  const ing_node *w = ing_op_input(op, weight_input, rank, rank);
  const ing_ints stated = ing_attr_ints(op, "kernel_shape");
  for (int k = 0; k < rank - 2; k++) {
    out_kernel[k] = ing_op_extent(op, weight_input, 2 + k);
    if (stated.count > 0 && (stated.count != rank - 2 || stated.items[k] != out_kernel[k])) {
      ing_op_invalid(op, "kernel_shape does not agree with the weight's shape %s", ing_op_shape_text(op, &w->shape));
    }
  }
}

// Gives x the constant number of channels that the weight implies.
static ing_node *expect_channels(ing_op *op, ing_node *x, ing_dim channels, int weight_input) {
  if (ing_dim_is_const(x->shape.dims[1]) && x->shape.dims[1] != channels) {
    ing_graph_fail(op->graph, ING_INVALID_MODEL,
                   "convolutions read [batch, channels, height, width]; transpose a channels-last input first",
                   "input '%s' has %" PRId64 " channels, but weight '%s' expects %" PRId64, op->node->inputs.items[0],
                   ing_dim_value(x->shape.dims[1]), op->node->inputs.items[weight_input], ing_dim_value(channels));
  }
  ing_shape shape = x->shape;
  shape.dims[1] = channels;
  return ing_expect_shape(op, x, &shape, "the input");
}

static int64_t read_groups(ing_op *op, int weight_input) {
  const int64_t groups = ing_attr_size(op, "group", 1, 1);
  const int64_t filters = ing_op_extent(op, weight_input, 0);
  if (filters % groups != 0) {
    ing_op_invalid(op, "axis 0 of the weight has size %" PRId64 ", which group=%" PRId64 " does not divide", filters,
                   groups);
  }
  return groups;
}

ing_convolution ing_read_convolution(ing_op *op, int weight_input) {
  int64_t kernel[ING_MAX_SPATIAL];
  read_kernel(op, weight_input, kernel);
  const int64_t groups = read_groups(op, weight_input);
  const ing_dim channels = ing_dim_muli(ing_op_dim(op, ing_op_extent(op, weight_input, 1)), groups);
  ing_node *x = expect_channels(op, op->in[0], channels, weight_input);
  return (ing_convolution){x, groups, ing_read_geometry(op, x->shape.rank - 2, x->shape.dims + 2, kernel)};
}

ing_x ing_read_channels(ing_op *op, ing_node *vector, const ing_node *like, const char *what) {
  return ing_read(op,
                  ing_place(ing_expect_shape(op, vector, ING_DIMS(like->shape.dims[1]), what), 1, like->shape.rank));
}

ing_node *ing_add_bias(ing_op *op, ing_node *y, ing_node *bias) {
  if (!bias) {
    return y;
  }
  return ing_formula(op, y->dtype, &y->shape, ing_x_add(ing_read(op, y), ing_read_channels(op, bias, y, "the bias")));
}

void ing_lower_conv(ing_op *op) {
  const ing_convolution conv = ing_read_convolution(op, 1);
  op->out[0] =
      ing_add_bias(op, ing_conv(conv.x, op->in[1], &conv.geometry.window, conv.groups, conv.geometry.out), op->in[2]);
}

// For a transposed convolution, `out` is the output's extent and the padding is what gets cropped from it.
static ing_geometry read_transposed_geometry(ing_op *op, const ing_node *x, const int64_t *kernel) {
  const int rank = x->shape.rank - 2;
  ing_geometry geometry = read_window(op, rank, kernel);
  const auto_pad mode = read_auto_pad(op);
  int64_t extra[ING_MAX_SPATIAL];
  int64_t stated[ING_MAX_RANK];
  const int stated_count = ing_attr_ints(op, "output_shape").count == rank + 2 ? rank + 2 : rank;
  ing_attr_sizes(op, "output_padding", rank, 0, 0, extra);
  ing_attr_sizes(op, "output_shape", stated_count, 0, 0, stated);
  for (int k = 0; k < rank; k++) {
    const int64_t stride = geometry.window.strides[k];
    const ing_dim scaled = ing_dim_muli(x->shape.dims[2 + k], stride);
    const ing_dim full = ing_dim_addi(scaled, reach(&geometry.window, k) + extra[k] - stride);
    const int64_t size = stated[stated_count - rank + k];
    if (size > 0 || mode == SAME_UPPER || mode == SAME_LOWER) {
      geometry.out[k] = size > 0 ? ing_op_dim(op, size) : scaled;
      share_padding(&geometry, k, ing_dim_max(ing_dim_sub(full, geometry.out[k]), ing_op_dim(op, 0)),
                    mode == SAME_UPPER);
    } else {
      geometry.out[k] = ing_dim_sub(full, ing_dim_add(geometry.window.pad_before[k], geometry.pad_after[k]));
      ing_require_at_most(ing_op_dim(op, 0), geometry.out[k], "the padding must not exceed the output");
    }
  }
  return geometry;
}

// The outputs at one remainder modulo the stride, a *phase*, are a plain convolution of the input. Neighbouring phases
// whose taps lie alike make a run, and share one. No tap is made up: a weight of 0 would spread a NaN.
typedef struct phase_run {
  int64_t first, count;
  int64_t taps;       // may be 0
  int64_t first_tap;  // of the first phase; the others' follow it
  int64_t delay;      // how many steps back that tap reads
} phase_run;

typedef struct phased_axis {
  ING_LIST(phase_run) runs;
  int64_t tap_step, dilation;  // between a phase's taps: in the kernel, and in the input
  ing_dim skipped, steps;      // the steps that are cropped whole, and those that are computed
} phased_axis;

typedef struct phased_conv {
  ing_op *op;
  ing_node *x, *bias;
  int64_t groups;
  ing_dim filters;
  int rank;
  phased_axis axes[ING_MAX_SPATIAL];
  phase_run chosen[ING_MAX_SPATIAL];
} phased_conv;

static int64_t farthest_back(const phased_axis *axis, const phase_run *run) {
  return run->delay + (run->taps - 1) * axis->dilation;
}

static int by_phase(const void *a, const void *b) {
  const int64_t difference = ((const phase_run *)a)->first - ((const phase_run *)b)->first;
  return (difference > 0) - (difference < 0);
}

static phased_axis find_runs(ing_arena *arena, int64_t kernel, int64_t stride, int64_t dilation) {
  ING_LIST(phase_run) phases = {0};
  int64_t period = 1;
  while (period < kernel && period * dilation % stride != 0) {
    period++;
  }
  for (int64_t tap = 0; tap < period; tap++) {
    ING_PUSH(
        arena, phases,
        (phase_run){tap * dilation % stride, 1, (kernel - tap + period - 1) / period, tap, tap * dilation / stride});
  }
  qsort(phases.items, phases.count, sizeof(phase_run), by_phase);
  phased_axis axis = {.tap_step = period, .dilation = period < kernel ? period * dilation / stride : 1};
  ING_PUSH(arena, axis.runs, phases.items[0]);
  for (int i = 1; i <= phases.count; i++) {
    phase_run *last = &axis.runs.items[axis.runs.count - 1];
    const phase_run next = i < phases.count ? phases.items[i] : (phase_run){stride};
    const int64_t end = last->first + last->count;
    if (dilation == 1 && next.taps == last->taps) {
      last->count++;
      continue;
    }
    if (next.first > end) {
      ING_PUSH(arena, axis.runs, (phase_run){end, next.first - end});
    }
    if (next.count > 0) {
      ING_PUSH(arena, axis.runs, next);
    }
  }
  return axis;
}

// Adds the axes that the plain convolution's filters count through, and returns where the phases start among them.
// They come first unless there are groups, so that with the channels last, whole pixels are interleaved.
static int push_filter_axes(const phased_conv *conv, ing_shape *shape) {
  if (conv->groups > 1) {
    ing_push_dim(shape, conv->filters);
  }
  for (int k = 0; k < conv->rank; k++) {
    ing_push_dim(shape, ing_op_dim(conv->op, conv->chosen[k].count));
  }
  if (conv->groups == 1) {
    ing_push_dim(shape, conv->filters);
  }
  return conv->groups > 1;
}

// The weight [filters * phases, channels a group, taps...] for the chosen runs. Its taps go backwards.
static ing_node *phase_weight(const phased_conv *conv) {
  ing_op *op = conv->op;
  ing_node *w = op->in[1];
  const ing_dim group_channels = ing_dim_divi(w->shape.dims[0], conv->groups);
  ing_shape filter = {0};
  const int first_phase = push_filter_axes(conv, &filter);
  ing_shape shape = *ING_DIMS(ing_shape_count(op->graph, &filter), group_channels);
  const ing_position here = ing_here(op);
  ing_position parts;
  ing_unravel(here.at[0], filter.rank, filter.dims, parts.at);
  const ing_x index = parts.at[first_phase ? 0 : conv->rank], group_filters = ing_x_dim(w->shape.dims[1]);
  ing_position source = {{ing_x_add(ing_x_mul(ing_x_div(index, group_filters), ing_x_dim(group_channels)), here.at[1]),
                          ing_x_binary(ING_X_REM, index, group_filters)}};
  for (int k = 0; k < conv->rank; k++) {
    const phase_run *run = &conv->chosen[k];
    ing_push_dim(&shape, ing_op_dim(op, run->taps));
    const ing_x back = ing_x_muln(ing_x_from(run->taps - 1, here.at[2 + k]), conv->axes[k].tap_step);
    source.at[2 + k] = ing_x_addn(ing_x_add(back, parts.at[first_phase + k]), run->first_tap);
  }
  return ing_formula(op, w->dtype, &shape, ing_read_at(op, w, source.at));
}

// Gives [n, steps, phases, steps, phases..., filters] for the chosen runs.
static ing_node *convolve_runs(const phased_conv *conv) {
  ing_op *op = conv->op;
  ing_window plain = {.rank = conv->rank};
  ing_shape split = *ING_DIMS(conv->x->shape.dims[0]), flat = *ING_DIMS(split.dims[0], conv->filters);
  const int first_phase = 1 + push_filter_axes(conv, &split), filter_axis = first_phase == 1 ? 1 + conv->rank : 1;
  int perm[ING_MAX_RANK] = {0};
  perm[1 + 2 * conv->rank] = filter_axis;
  bool has_taps = true;
  for (int k = 0; k < conv->rank; k++) {
    const phase_run *run = &conv->chosen[k];
    has_taps &= run->taps > 0;
    plain.kernel[k] = run->taps;
    plain.strides[k] = 1;
    plain.dilations[k] = conv->axes[k].dilation;
    plain.pad_before[k] = ing_dim_sub(ing_op_dim(op, farthest_back(&conv->axes[k], run)), conv->axes[k].skipped);
    flat.dims[1] = ing_dim_muli(flat.dims[1], run->count);
    ing_push_dim(&flat, conv->axes[k].steps);

    perm[1 + 2 * k] = 2 + conv->rank + k;
    perm[2 + 2 * k] = first_phase + k;
  }
  ing_node *y = has_taps ? ing_conv(conv->x, phase_weight(conv), &plain, conv->groups, flat.dims + 2)
                         : ing_full(op, conv->x->dtype, &flat, 0);
  if (conv->bias) {
    ing_shape axes = split;
    axes.dims[0] = ing_op_dim(op, 1);
    ing_node *spread = ing_broadcast(ing_place(conv->bias, filter_axis, split.rank), &axes);
    y = ing_add_bias(op, y, ing_reshape(spread, ING_DIMS(flat.dims[1])));
  }
  ing_push_dims(&split, y, 2, y->shape.rank);
  return ing_transpose(ing_reshape(y, &split), perm);
}

// Joins all the phases of the axes from `k` on.
static ing_node *join_runs(phased_conv *conv, int k) {
  if (k == conv->rank) {
    return convolve_runs(conv);
  }
  const int count = conv->axes[k].runs.count;
  ing_node **parts = ING_NEW(conv->op->graph->arena, ing_node *, count);
  for (int i = 0; i < count; i++) {
    conv->chosen[k] = conv->axes[k].runs.items[i];
    parts[i] = join_runs(conv, k + 1);
  }
  return count == 1 ? parts[0] : ing_concat(2 + 2 * k, count, parts);
}

// A dilation gives each phase a run of its own, so a small file could ask for any number of convolutions.
static void limit_phases(ing_op *op, const ing_window *window) {
  double phases = 1, runs = 1;
  for (int k = 0; k < window->rank; k++) {
    const double used = (double)ing_min(window->kernel[k], window->strides[k]);
    phases *= used;
    runs *= window->dilations[k] > 1 ? used : 1;
  }
  if (phases > MOST_PHASES || runs > MOST_DILATED_PHASES) {
    ing_graph_fail(op->graph, ING_LIMIT, "split the layer into several with smaller strides",
                   "the strides interleave %.0f convolutions; the limit is %d, or %d with a dilation", phases,
                   MOST_PHASES, MOST_DILATED_PHASES);
  }
}

static void lower_conv_transpose(ing_op *op) {
  int64_t kernel[ING_MAX_SPATIAL];
  read_kernel(op, 1, kernel);
  phased_conv conv = {op, .groups = read_groups(op, 1)};
  conv.filters = ing_dim_muli(ing_op_dim(op, ing_op_extent(op, 1, 1)), conv.groups);
  conv.x = expect_channels(op, op->in[0], op->in[1]->shape.dims[0], 1);
  conv.bias = op->in[2] ? ing_expect_shape(op, op->in[2], ING_DIMS(conv.filters), "the bias") : NULL;
  const ing_geometry geometry = read_transposed_geometry(op, conv.x, kernel);
  const ing_window *window = &geometry.window;
  limit_phases(op, window);
  conv.rank = window->rank;
  ing_shape merged = *ING_DIMS(conv.x->shape.dims[0]);
  ing_dim crop[ING_MAX_SPATIAL];
  for (int k = 0; k < conv.rank; k++) {
    const int64_t stride = window->strides[k];
    phased_axis *axis = &conv.axes[k];
    *axis = find_runs(op->graph->arena, kernel[k], stride, window->dilations[k]);
    // Steps that would be cropped whole are not computed, as far as the padding allows.
    axis->skipped = ing_dim_divi(window->pad_before[k], stride);
    for (const phase_run *run = axis->runs.items; run < axis->runs.items + axis->runs.count; run++) {
      axis->skipped = run->taps ? ing_dim_min(axis->skipped, ing_op_dim(op, farthest_back(axis, run))) : axis->skipped;
    }
    crop[k] = ing_dim_sub(window->pad_before[k], ing_dim_muli(axis->skipped, stride));
    axis->steps = ing_dim_divi(ing_dim_addi(ing_dim_add(crop[k], geometry.out[k]), stride - 1), stride);
    ing_push_dim(&merged, ing_dim_muli(axis->steps, stride));
  }
  ing_push_dim(&merged, conv.filters);
  ing_node *y = ing_move_axis(ing_reshape(join_runs(&conv, 0), &merged), 1 + conv.rank, 1);
  for (int k = 0; k < conv.rank; k++) {
    y = ing_slice(y, 2 + k, crop[k], geometry.out[k], 1);
  }
  op->out[0] = y;
}

const ing_op_def ing_conv_ops[] = {
    {"Conv", 1, "f=|=", ing_lower_conv},
    {"ConvTranspose", 1, "f=|=", lower_conv_transpose},
    {0},
};
