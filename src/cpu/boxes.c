// Cuts a product's input into boxes, and copies them where that is needed.
#include "cpu/boxes.h"

#include <string.h>

#include "cpu/narrow.h"

int ing_cpu_find_sweeps(const ing_cpu_binder *binder, const ing_task *task, const ing_cpu_view *x,
                        ing_cpu_sweep *sweeps) {
  const ing_window *window = &task->window;
  sweeps[0] = (ing_cpu_sweep){x->shape[0], x->shape[0], 1, 1, 1, 0, x->strides[0]};
  for (int k = 0; k < window->rank; k++) {
    sweeps[k + 1] = (ing_cpu_sweep){.outputs = ing_dim_eval(task->space.dims[k + 1], binder->symbols),
                                    .inputs = x->shape[k + 1],
                                    .taps = window->kernel[k],
                                    .stride = window->strides[k],
                                    .dilation = window->dilations[k],
                                    .padding = ing_dim_eval(window->pad_before[k], binder->symbols),
                                    .distance = x->strides[k + 1]};
  }
  return window->rank + 1;
}

ing_cpu_boxes ing_cpu_describe_rows(int64_t rows, int64_t pitch, int64_t depth, int64_t depth_stride, ing_dtype dtype) {
  return (ing_cpu_boxes){1, {{rows, rows, 1, 1, 1, 0, pitch}}, depth, depth_stride, dtype, ing_compute_type(dtype)};
}

void ing_cpu_narrow_boxes(ing_cpu_boxes *boxes, const ing_cpu_multiplier *multiplier, int32_t pad_value) {
  const uint32_t value = (uint32_t)(pad_value + multiplier->offset);
  boxes->multiplier = multiplier;
  boxes->computed = multiplier->rows;
  boxes->padding = ing_dtype_size(multiplier->rows) == 1 ? (value & 0xff) * 0x01010101 : (value & 0xffff) * 0x00010001;
  // The column terms count every tap.
  boxes->skips_taps = pad_value == 0 && multiplier->offset == 0 && !multiplier->join_segments;
}

static bool needs_copy(const ing_cpu_boxes *boxes) {
  const int64_t step = (int64_t)ing_dtype_size(boxes->computed);
  bool is_padded = false;
  for (int axis = 0; axis < boxes->rank; axis++) {
    const ing_cpu_sweep *sweep = &boxes->sweeps[axis];
    is_padded |= sweep->padding > 0 || ing_cpu_span(sweep, sweep->outputs) - sweep->padding > sweep->inputs;
  }
  return is_padded || boxes->stored != boxes->computed || (boxes->depth > 1 && boxes->depth_stride != step) ||
         boxes->depth * step != boxes->elements * boxes->size;
}

int64_t *ing_cpu_list_offsets(ing_arena *arena, const int64_t *extents, const int64_t *strides, int rank) {
  int64_t *offsets = ING_NEW(arena, int64_t, (size_t)ing_cpu_product(extents, rank));
  int64_t count = 1;
  for (int axis = rank - 1; axis >= 0; count *= extents[axis--]) {
    for (int64_t i = count; i < count * extents[axis]; i++) {
      offsets[i] = offsets[i - count] + strides[axis];
    }
  }
  return offsets;
}

static void list_segments(ing_arena *arena, ing_cpu_boxes *boxes) {
  int64_t taps[ING_MAX_RANK], strides[ING_MAX_RANK];
  for (int axis = 0; axis < boxes->rank; axis++) {
    taps[axis] = boxes->sweeps[axis].taps;
    strides[axis] = boxes->sweeps[axis].dilation * boxes->distances[axis];
  }
  // Taps that follow one another in memory make one segment.
  int rank = boxes->rank;
  boxes->segment_depth = boxes->elements;
  while (rank > 0 && (taps[rank - 1] == 1 || strides[rank - 1] == boxes->segment_depth * boxes->size)) {
    boxes->segment_depth *= taps[--rank];
  }
  boxes->segment_rank = rank;
  boxes->segments = ing_cpu_product(taps, rank);
  boxes->segment_offsets = ing_cpu_list_offsets(arena, taps, strides, rank);
}

void ing_cpu_cut_boxes(ing_cpu_binder *binder, ing_cpu_boxes *boxes, int64_t most_rows) {
  const ing_cpu_sweep *sweeps = boxes->sweeps;
  const int64_t step = (int64_t)ing_dtype_size(boxes->computed);
  const ing_cpu_multiplier *multiplier = boxes->multiplier;
  boxes->size = multiplier ? step * 4 / (int64_t)ing_dtype_size(multiplier->weights) : step;
  boxes->elements = ing_divide_up(boxes->depth * step, boxes->size);
  boxes->inner_rows = 1;
  for (boxes->cut = boxes->rank - 1; boxes->cut > 0 && boxes->inner_rows * sweeps[boxes->cut].outputs <= most_rows;) {
    boxes->inner_rows *= sweeps[boxes->cut--].outputs;
  }
  boxes->length = ing_cpu_even_part(sweeps[boxes->cut].outputs, most_rows / boxes->inner_rows);
  boxes->count = boxes->boxes_along = ing_divide_up(sweeps[boxes->cut].outputs, boxes->length);
  if (needs_copy(boxes)) {
    boxes->copy = multiplier ? multiplier->convert : ing_cpu_find_copy(binder->kernels, boxes->computed, boxes->stored);
  }

  int64_t extents[ING_MAX_RANK], strides[ING_MAX_RANK], bytes = boxes->elements * boxes->size;
  for (int axis = boxes->rank - 1; axis >= 0; axis--) {
    extents[axis] = axis < boxes->cut ? 1 : axis == boxes->cut ? boxes->length : sweeps[axis].outputs;
    boxes->count *= axis < boxes->cut ? sweeps[axis].outputs : 1;
    boxes->copy_extents[axis] = ing_cpu_span(&sweeps[axis], extents[axis]);
    boxes->distances[axis] = boxes->copy ? bytes : sweeps[axis].distance;
    strides[axis] = sweeps[axis].stride * boxes->distances[axis];
    if (boxes->copy && __builtin_mul_overflow(bytes, boxes->copy_extents[axis], &bytes)) {
      ing_raise(binder->arena, ing_error(ING_LIMIT, "a convolution's window spans more than memory can hold"));
    }
  }
  boxes->copy_bytes = boxes->copy ? bytes : 0;
  boxes->row_offsets = ing_cpu_list_offsets(binder->arena, extents, strides, boxes->rank);
  list_segments(binder->arena, boxes);
}

static void pad(const ing_cpu_boxes *boxes, char *out, int64_t bytes) {
  if (boxes->padding == (boxes->padding & 0xff) * 0x01010101) {
    memset(out, (uint8_t)boxes->padding, (size_t)bytes);
    return;
  }
  for (int64_t at = 0; at < bytes; at += 4) {
    memcpy(out + at, &boxes->padding, 4);
  }
}

static void copy_box(const ing_cpu_boxes *boxes, const ing_cpu_box *box, int axis, const int64_t *starts,
                     const char *input, char *out) {
  const ing_cpu_sweep *sweep = &boxes->sweeps[axis];
  const int64_t distance = boxes->distances[axis], first = box->first_tap[axis] * sweep->dilation;
  const int64_t end = boxes->copy_extents[axis] - (sweep->taps - box->end_tap[axis]) * sweep->dilation;
  const int64_t low = ing_cpu_clamp(-starts[axis], first, end);
  const int64_t high = ing_cpu_clamp(sweep->inputs - starts[axis], low, end);
  pad(boxes, out + first * distance, (low - first) * distance);
  pad(boxes, out + high * distance, (end - high) * distance);
  input += (starts[axis] + low) * sweep->distance;
  out += low * distance;
  if (axis < boxes->rank - 1) {
    for (int64_t i = 0; i < high - low; i++) {
      copy_box(boxes, box, axis + 1, starts, input + i * sweep->distance, out + i * distance);
    }
    return;
  }
  const ing_cpu_block to = {out, distance, (int64_t)ing_dtype_size(boxes->computed)},
                      from = {(char *)input, sweep->distance, boxes->depth_stride};
  const bool is_one_line = from.pitch == boxes->depth * from.step && to.pitch == boxes->depth * to.step;
  ing_cpu_copy(boxes->copy, to, from, is_one_line ? 1 : high - low, boxes->depth * (is_one_line ? high - low : 1));
}

// Sets the input position where the box starts on each axis.
static ing_cpu_box locate_box(const ing_cpu_boxes *boxes, const char *input, int64_t box, int64_t *starts) {
  const int64_t along = box % boxes->boxes_along * boxes->length, outputs = boxes->sweeps[boxes->cut].outputs;
  int64_t outer = box / boxes->boxes_along;
  ing_cpu_box found = {input, (outer * outputs + along) * boxes->inner_rows,
                       ing_min(outputs - along, boxes->length) * boxes->inner_rows};
  for (int axis = boxes->rank - 1; axis >= 0; axis--) {
    const ing_cpu_sweep *sweep = &boxes->sweeps[axis];
    int64_t position = axis == boxes->cut ? along : 0;
    if (axis < boxes->cut) {
      position = outer % sweep->outputs;
      outer /= sweep->outputs;
    }
    starts[axis] = position * sweep->stride - sweep->padding;
    found.data += starts[axis] * sweep->distance;
  }
  return found;
}

// At least one tap stays busy on each axis, so that the sums are always written.
static void find_busy_taps(const ing_cpu_boxes *boxes, const int64_t *starts, ing_cpu_box *box) {
  for (int axis = 0; axis < boxes->rank; axis++) {
    const ing_cpu_sweep *sweep = &boxes->sweeps[axis];
    const int64_t reach = boxes->copy_extents[axis] - (sweep->taps - 1) * sweep->dilation;
    int64_t first = 0, end = sweep->taps;
    while (boxes->skips_taps && axis < boxes->segment_rank && first + 1 < end) {
      if (starts[axis] + first * sweep->dilation + reach <= 0) {
        first++;
      } else if (starts[axis] + (end - 1) * sweep->dilation >= sweep->inputs) {
        end--;
      } else {
        break;
      }
    }
    box->first_tap[axis] = first;
    box->end_tap[axis] = end;
    box->has_idle_taps |= end - first < sweep->taps;
  }
}

bool ing_cpu_is_idle(const ing_cpu_boxes *boxes, const ing_cpu_box *box, int64_t segment) {
  for (int axis = boxes->segment_rank - 1; box->has_idle_taps && axis >= 0; segment /= boxes->sweeps[axis--].taps) {
    const int64_t tap = segment % boxes->sweeps[axis].taps;
    if (tap < box->first_tap[axis] || tap >= box->end_tap[axis]) {
      return true;
    }
  }
  return false;
}

ing_cpu_box ing_cpu_open_box(const ing_cpu_boxes *boxes, const char *input, int64_t box, char *spare, bool is_copied) {
  int64_t starts[ING_MAX_RANK];
  ing_cpu_box opened = locate_box(boxes, input, box, starts);
  find_busy_taps(boxes, starts, &opened);
  if (boxes->copy && !is_copied) {
    copy_box(boxes, &opened, 0, starts, input, spare);
  }
  opened.data = boxes->copy ? spare : opened.data;
  return opened;
}

ing_cpu_box ing_cpu_fetch_box(const ing_cpu_boxes *boxes, const char *input, int64_t box, ing_cpu_fetcher *fetcher) {
  int64_t starts[ING_MAX_RANK];
  const ing_cpu_box found = locate_box(boxes, input, box, starts);
  const int64_t step = (int64_t)ing_dtype_size(boxes->stored);
  if (!fetcher || (boxes->depth > 1 && boxes->depth_stride != step)) {
    return found;
  }
  // The innermost axes make runs of bytes, the next makes rows, and the one after that is gone through here.
  int axis = boxes->rank - 1;
  int64_t bytes = boxes->depth * step;
  for (; axis >= 0 && boxes->sweeps[axis].distance >= 0 && boxes->sweeps[axis].distance <= bytes; axis--) {
    bytes += (boxes->copy_extents[axis] - 1) * boxes->sweeps[axis].distance;
  }
  const ing_cpu_sweep *rows = &boxes->sweeps[axis >= 0 ? axis : 0], *planes = &boxes->sweeps[axis > 0 ? axis - 1 : 0];
  const int64_t row_step = rows->taps == 1 ? rows->stride : 1, plane_step = planes->taps == 1 ? planes->stride : 1;
  const int64_t row_count = axis >= 0 ? ing_divide_up(boxes->copy_extents[axis], row_step) : 1;
  const int64_t plane_count = axis > 0 ? boxes->copy_extents[axis - 1] : 1;
  for (int64_t plane = 0; plane < plane_count && fetcher->count < ING_CPU_MAX_FETCHES - 3; plane += plane_step) {
    ing_cpu_add_fetch(fetcher, found.data + plane * planes->distance, row_count, rows->distance * row_step, bytes);
  }
  return found;
}
