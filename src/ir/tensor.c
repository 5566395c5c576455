// Strided tensors on the host: copying and reading them.
#include "ir/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "ir/apply.h"

enum { BLOCK = 32 };  // the side of a tile that is transposed within the first-level cache

ing_tensor ing_dense_tensor(ing_dtype dtype, int rank, const int64_t *shape, const void *data) {
  ing_tensor tensor = {.dtype = dtype, .rank = rank, .data = data, .count = 1};
  for (int axis = rank - 1; axis >= 0; axis--) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = tensor.count;
    tensor.count = (int64_t)((uint64_t)tensor.count * (uint64_t)shape[axis]);  // only an empty tensor can wrap
  }
  return tensor;
}

// Drops unit axes from tensors of one shape, and joins the neighbours that all of them step through evenly. The rank
// stays at least 1.
static void merge_axes(int count, ing_tensor *tensors) {
  int rank = 0;
  for (int axis = 0; axis < tensors[0].rank; axis++) {
    const int64_t extent = tensors[0].shape[axis];
    bool joins = rank > 0;
    for (int i = 0; i < count && joins; i++) {
      joins = tensors[i].strides[rank - 1] == tensors[i].strides[axis] * extent;
    }
    if (extent == 1) {
      continue;
    }
    rank += !joins;
    for (int i = 0; i < count; i++) {
      tensors[i].shape[rank - 1] = joins ? tensors[i].shape[rank - 1] * extent : extent;
      tensors[i].strides[rank - 1] = tensors[i].strides[axis];
    }
  }
  for (int i = 0; i < count; i++) {
    tensors[i].rank = rank > 0 ? rank : 1;
    if (rank == 0) {
      tensors[i].shape[0] = tensors[i].strides[0] = 1;
    }
  }
}

ing_tensor ing_tensor_merge_axes(const ing_tensor *tensor) {
  ing_tensor merged = *tensor;
  if (tensor->count > 0) {
    merge_axes(1, &merged);
  }
  return merged;
}

bool ing_tensor_is_dense(const ing_tensor *tensor) {
  const ing_tensor merged = ing_tensor_merge_axes(tensor);
  return merged.count == 0 || (merged.rank == 1 && merged.strides[0] == 1);
}

static const char *address(const ing_tensor *tensor, int64_t flat) {
  int64_t offset = 0;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    offset += flat % tensor->shape[axis] * tensor->strides[axis];
    flat /= tensor->shape[axis];
  }
  return tensor->data + offset * (int64_t)ing_dtype_size(tensor->dtype);
}

typedef struct plane {
  int64_t rows, columns;
  int64_t row_steps[2], column_steps[2];  // in bytes, of the target and of the source
} plane;

// Inlined for each size of element, so that the copy of one is a single move.
static inline void copy_tiles(const plane *p, char *to, const char *from, size_t size) {
  for (int64_t top = 0; top < p->rows; top += BLOCK) {
    for (int64_t left = 0; left < p->columns; left += BLOCK) {
      const int64_t bottom = top + BLOCK < p->rows ? top + BLOCK : p->rows;
      const int64_t right = left + BLOCK < p->columns ? left + BLOCK : p->columns;
      for (int64_t r = top; r < bottom; r++) {
        for (int64_t c = left; c < right; c++) {
          memcpy(to + r * p->row_steps[0] + c * p->column_steps[0], from + r * p->row_steps[1] + c * p->column_steps[1],
                 size);
        }
      }
    }
  }
}

static void copy_plane(plane p, char *to, const char *from, int64_t size) {
  if (p.column_steps[0] == size && p.column_steps[1] == size) {
    for (int64_t r = 0; r < p.rows; r++) {
      memcpy(to + r * p.row_steps[0], from + r * p.row_steps[1], p.columns * size);
    }
    return;
  }
  switch (size) {
    case 1: copy_tiles(&p, to, from, 1); break;
    case 2: copy_tiles(&p, to, from, 2); break;
    case 4: copy_tiles(&p, to, from, 4); break;
    default: copy_tiles(&p, to, from, 8);
  }
}

void ing_tensor_copy(const ing_tensor *to, const ing_tensor *from) {
  if (from->count == 0) {
    return;
  }
  ing_tensor pair[] = {*to, *from};
  merge_axes(2, pair);
  // A plane is the last axis and the other one along which the source is densest.
  const int last = pair[0].rank - 1;
  int across = last - 1;
  for (int axis = 0; axis < last; axis++) {
    across = llabs(pair[1].strides[axis]) < llabs(pair[1].strides[across]) ? axis : across;
  }
  const int64_t size = (int64_t)ing_dtype_size(from->dtype);
  plane p = {.rows = across >= 0 ? pair[0].shape[across] : 1, .columns = pair[0].shape[last]};
  for (int i = 0; i < 2; i++) {
    p.row_steps[i] = across >= 0 ? pair[i].strides[across] * size : 0;
    p.column_steps[i] = pair[i].strides[last] * size;
    pair[i].shape[last] = pair[i].shape[across >= 0 ? across : last] = 1;
  }
  for (int64_t i = 0; i < from->count / (p.rows * p.columns); i++) {
    copy_plane(p, (char *)address(&pair[0], i), address(&pair[1], i), size);
  }
}

void ing_tensor_read(const ing_tensor *tensor, int64_t first, int64_t count, ing_scalar *out) {
  const int64_t width = tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1;
  const int64_t stride = tensor->rank > 0 ? tensor->strides[tensor->rank - 1] : 0;
  for (int64_t done = 0; done < count;) {
    const int64_t left_in_row = width - (first + done) % width;
    const int64_t run = left_in_row < count - done ? left_in_row : count - done;
    ing_read_elements(tensor->dtype, address(tensor, first + done), stride, out + done, run);
    done += run;
  }
}

ing_scalar *ing_tensor_values(ing_arena *arena, const ing_tensor *tensor) {
  const ing_tensor merged = ing_tensor_merge_axes(tensor);
  ing_scalar *values = ING_NEW(arena, ing_scalar, tensor->count + 1);
  ing_tensor_read(&merged, 0, tensor->count, values);
  return values;
}
