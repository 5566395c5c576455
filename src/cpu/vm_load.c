// Loads at computed indices: as runs where the indices grow evenly along the columns, else element by element.
#include <string.h>

#include "cpu/vm_instruction.h"

#define BATCH 128
#define GATHER_BATCH 1024
#define ROWS_GATHERED_TOGETHER 8  // whose lines stay in the L1 cache, however they lie
#define FAR_AWAY ((int64_t)1 << 61)
#define OUTSIDE INT64_MIN

typedef struct index_line {
  const int64_t *values;
  int64_t step;   // in `values`: 0 or 1
  int64_t slope;  // added for each column, where the step is 0
} index_line;

// Narrows low..high to the columns c where 0 <= start + slope * c < extent.
static void clip(int64_t start, int64_t slope, int64_t extent, int64_t *low, int64_t *high) {
  if (start < -FAR_AWAY || start > FAR_AWAY || (slope == 0 && (start < 0 || start >= extent))) {
    *high = 0;
  } else if (slope != 0) {
    const int64_t first = slope > 0 ? start : extent - 1 - start, pace = slope > 0 ? slope : -slope;
    *low = first < 0 ? ing_max(*low, ing_divide_up(-first, pace)) : *low;
    *high = first < extent ? ing_min(*high, ing_divide_up(extent - first, pace)) : 0;
  }
}

static void load_run(const instruction *load, const index_line *indices, const char *source, char *out, int64_t count) {
  const ing_cpu_view *view = load->view;
  int64_t low = 0, high = count, offset = 0, step = 0;
  for (int axis = 0; axis < view->rank; axis++) {
    clip(indices[axis].values[0], indices[axis].slope, view->shape[axis], &low, &high);
  }
  if (low > 0 || high < count) {
    memset(out, 0, (size_t)(count * load->size));
  }
  if (low >= high) {
    return;
  }
  for (int axis = 0; axis < view->rank; axis++) {
    offset += (indices[axis].values[0] + indices[axis].slope * low) * view->strides[axis];
    step += indices[axis].slope * view->strides[axis];
  }
  ing_cpu_copy(load->op, (ing_cpu_block){out + low * load->size, 0, load->size},
               (ing_cpu_block){(char *)source + offset, 0, step}, 1, high - low);
}

static void locate(const ing_cpu_view *view, const index_line *indices, int64_t first, int64_t count,
                   int64_t *offsets) {
  memset(offsets, 0, (size_t)count * sizeof *offsets);
  for (int axis = 0; axis < view->rank; axis++) {
    const index_line line = indices[axis];
    const uint64_t extent = (uint64_t)view->shape[axis];
    const int64_t stride = view->strides[axis];
    for (int64_t i = 0; i < count; i++) {
      const uint64_t index = (uint64_t)line.values[(first + i) * line.step] + (uint64_t)((first + i) * line.slope);
      offsets[i] = index < extent && offsets[i] != OUTSIDE ? offsets[i] + (int64_t)index * stride : OUTSIDE;
    }
  }
}

static inline void gather(char *to, const char *source, const int64_t *offsets, int64_t count, size_t size) {
  static const char zeros[8];
  for (int64_t i = 0; i < count; i++) {
    memcpy(to + (size_t)i * size, offsets[i] == OUTSIDE ? zeros : source + offsets[i], size);
  }
}

static void load_elements(const instruction *load, const index_line *indices, const char *source, char *out,
                          int64_t count) {
  const ing_cpu_view *view = load->view;
  for (int64_t first = 0; first < count; first += BATCH, out += BATCH * load->size) {
    const int64_t batch = ing_min(count - first, BATCH);
    int64_t offsets[BATCH], stored[BATCH];
    char *to = view->dtype == load->dtype ? out : (char *)stored;
    locate(view, indices, first, batch, offsets);
    switch (view->size) {
      case 1: gather(to, source, offsets, batch, 1); break;
      case 2: gather(to, source, offsets, batch, 2); break;
      case 4: gather(to, source, offsets, batch, 4); break;
      default: gather(to, source, offsets, batch, 8); break;
    }
    if (to != out) {
      ing_cpu_copy(load->op, (ing_cpu_block){out, 0, load->size}, (ing_cpu_block){to, 0, view->size}, 1, batch);
    }
    // This is the one type whose zero bits do not mean 0.
    for (int64_t i = 0; view->dtype == ING_F8E8M0 && i < batch; i++) {
      ((float *)out)[i] = offsets[i] == OUTSIDE ? 0 : ((float *)out)[i];
    }
  }
}

// Adds the indices of one form to the offsets.
static void add_indices(const ing_cpu_vm *vm, const instruction *load, const ing_cpu_block *values, ing_cpu_form form,
                        ing_cpu_region at, int32_t *offsets) {
  for (int axis = 0; axis < load->view->rank; axis++) {
    const ing_cpu_block index = values[load->args[axis]];
    if (vm->instructions[load->args[axis]].form == form) {
      vm->kernels->locate(offsets, (const int64_t *)(index.data + at.row * index.pitch) + at.col, at.cols,
                          load->view->shape[axis], (int32_t)(load->view->strides[axis] / 4));
    }
  }
}

// Where the elements of each of some rows are counted from, or NULL if one of the indices that all its columns share
// is out of range.
static void find_rows(const ing_cpu_vm *vm, const instruction *load, const ing_cpu_block *values, const char *source,
                      int64_t first, int64_t count, const char **out_rows) {
  int varying[ING_MAX_RANK], varying_count = 0;
  for (int axis = 0; axis < load->view->rank; axis++) {
    const ing_cpu_block index = values[load->args[axis]];
    const uint64_t value = *(const uint64_t *)index.data;
    if (index.step || vm->instructions[load->args[axis]].slope) {
      continue;
    }
    if (index.pitch) {
      varying[varying_count++] = axis;
    } else if (source) {
      source = value < (uint64_t)load->view->shape[axis] ? source + (int64_t)value * load->view->strides[axis] : NULL;
    }
  }
  for (int64_t r = 0; r < count; r++) {
    out_rows[r] = source;
  }
  for (int k = 0; k < varying_count; k++) {
    const ing_cpu_block index = values[load->args[varying[k]]];
    const int64_t extent = load->view->shape[varying[k]], stride = load->view->strides[varying[k]];
    for (int64_t r = 0; r < count; r++) {
      const int64_t value = *(const int64_t *)(index.data + (first + r) * index.pitch);
      out_rows[r] = out_rows[r] && (uint64_t)value < (uint64_t)extent ? out_rows[r] + value * stride : NULL;
    }
  }
}

static void gather_tile(const ing_cpu_vm *vm, const instruction *load, const ing_cpu_block *values, const char *source,
                        ing_cpu_block out, int64_t rows, int64_t cols) {
  bool has_full_index = false;
  for (int axis = 0; axis < load->view->rank; axis++) {
    has_full_index |= vm->instructions[load->args[axis]].form == ING_CPU_FULL;
  }
  for (ing_cpu_region at = {0}; at.col < cols; at.col += at.cols) {
    int32_t shared[GATHER_BATCH], own[GATHER_BATCH];
    at.cols = ing_min(cols - at.col, GATHER_BATCH);
    memset(shared, 0, (size_t)at.cols * 4);
    add_indices(vm, load, values, ING_CPU_BY_COL, at, shared);
    for (int64_t top = 0; top < rows; top += BATCH) {
      const char *starts[BATCH];
      const int64_t count = ing_min(rows - top, BATCH), together = has_full_index ? 1 : ROWS_GATHERED_TOGETHER;
      find_rows(vm, load, values, source, top, count, starts);
      for (int64_t row = 0; row < count; row += together) {
        at.row = top + row;
        if (has_full_index) {
          add_indices(vm, load, values, ING_CPU_FULL, at, memcpy(own, shared, (size_t)at.cols * 4));
        }
        vm->kernels->gather(out.data + at.row * out.pitch + at.col * 4, out.pitch, starts + row,
                            ing_min(count - row, together), has_full_index ? own : shared, at.cols);
      }
    }
  }
}

// Like the kernel gather_rows, for any type and step.
static void convert_rows(const instruction *load, ing_cpu_block out, const char *const *from, int64_t step,
                         ing_cpu_region part, int64_t cols) {
  for (int64_t row = 0, count = 0; row < part.rows; row += count) {
    for (count = 1; row + count < part.rows && from[row + count] == from[row];) {
      count++;
    }
    char *to = out.data + row * out.pitch;
    for (int64_t i = 0; (!from[row] || part.cols < cols) && i < count; i++) {
      memset(to + i * out.pitch, 0, (size_t)(cols * load->size));
    }
    if (from[row]) {
      ing_cpu_copy(load->op, (ing_cpu_block){to + part.col * load->size, out.pitch, load->size},
                   (ing_cpu_block){(char *)from[row], 0, step}, count, part.cols);
    }
  }
}

// Copies the rows, if each is one run, and all of them leave the tensor at the same columns.
static bool copy_runs(const ing_cpu_vm *vm, const instruction *load, const ing_cpu_block *values, const char *source,
                      ing_cpu_block out, int64_t rows, int64_t cols) {
  const ing_cpu_view *view = load->view;
  int64_t low = 0, high = cols, step = 0;
  for (int axis = 0; axis < view->rank; axis++) {
    const ing_cpu_block index = values[load->args[axis]];
    const int64_t slope = vm->instructions[load->args[axis]].slope;
    if (slope) {
      clip(*(const int64_t *)index.data, slope, view->shape[axis], &low, &high);
    }
    if (index.step || (slope && index.pitch) || low >= high) {
      return false;
    }
  }
  for (int axis = 0; axis < view->rank; axis++) {
    const int64_t slope = vm->instructions[load->args[axis]].slope;
    step += slope * view->strides[axis];
    source += slope ? (*(const int64_t *)values[load->args[axis]].data + slope * low) * view->strides[axis] : 0;
  }
  for (int64_t row = 0; row < rows; row += BATCH, out.data += BATCH * out.pitch) {
    const char *from[BATCH];
    const int64_t count = ing_min(rows - row, BATCH);
    find_rows(vm, load, values, source, row, count, from);
    if (step == 4 && view->size == 4 && view->dtype == load->dtype) {
      vm->kernels->gather_rows(out, from, count, cols, low, high);
    } else {
      convert_rows(load, out, from, step, (ing_cpu_region){0, count, low, high - low}, cols);
    }
  }
  return true;
}

void ing_cpu_run_load(const ing_cpu_vm *vm, const instruction *load, const ing_cpu_block *values, const char *source,
                      ing_cpu_block out, int64_t rows, int64_t cols) {
  if (load->is_gathered) {
    gather_tile(vm, load, values, source, out, rows, cols);
    return;
  }
  if (load->form == ING_CPU_FULL && copy_runs(vm, load, values, source, out, rows, cols)) {
    return;
  }
  // Values that vary only by row lie side by side, and so make one line.
  const bool is_column = load->form == ING_CPU_BY_ROW;
  for (int64_t row = 0; row < (is_column ? 1 : rows); row++) {
    index_line indices[ING_MAX_RANK];
    bool is_run = true;
    for (int axis = 0; axis < load->view->rank; axis++) {
      const ing_cpu_block index = values[load->args[axis]];
      indices[axis] =
          (index_line){(const int64_t *)(index.data + row * index.pitch), (is_column ? index.pitch : index.step) != 0,
                       vm->instructions[load->args[axis]].slope};
      is_run &= !indices[axis].step;
    }
    (is_run ? load_run : load_elements)(load, indices, source, out.data + row * out.pitch, is_column ? rows : cols);
  }
}
