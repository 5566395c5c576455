// The interpreter of vector programs.
#include <string.h>

#include "cpu/vm_instruction.h"

static inline __attribute__((always_inline)) ing_cpu_block block_of_view(const ing_cpu_worker *worker,
                                                                         const ing_cpu_view *view,
                                                                         const ing_cpu_tile *tile) {
  const int64_t pitch = view->shape[0], step = view->shape[1];
  int64_t offset = tile->position[view->rank] * pitch + tile->position[view->rank + 1] * step;
  for (int axis = 0; axis < view->rank; axis++) {
    offset += tile->position[axis] * view->strides[axis];
  }
  return (ing_cpu_block){ing_cpu_address(worker, view) + offset, pitch, step};
}

static ing_cpu_block block_of_register(const ing_cpu_worker *worker, const instruction *x, int64_t cols) {
  return (ing_cpu_block){worker->registers + x->offset, x->form & ING_CPU_BY_ROW ? cols * x->size : 0,
                         x->form & ING_CPU_BY_COL ? x->size : 0};
}

// Copied whole, a block would be read in wider pieces than it was just written in, and so wait for all earlier stores.
static ing_cpu_block read_block(const volatile ing_cpu_block *block) {
  return (ing_cpu_block){block->data, block->pitch, block->step};
}

// Runs a kernel on lines that are as long as they can be.
static void call(const ing_cpu_vm *vm, ing_cpu_block *blocks, int count, const instruction *x, int64_t rows,
                 int64_t cols) {
  bool is_one_line = true;
  for (int k = 0; k < count; k++) {
    blocks[k].step = x->form == ING_CPU_BY_ROW ? blocks[k].pitch : blocks[k].step;
    is_one_line &= blocks[k].pitch == cols * blocks[k].step;
  }
  cols *= is_one_line ? rows : 1;
  rows = is_one_line ? 1 : rows;
  if (x->links) {
    vm->kernels->chain(x->links, blocks, rows, cols);
  } else {
    x->op(blocks, rows, cols);
  }
}

static void check(const ing_cpu_vm *vm, ing_cpu_worker *worker, int fault, ing_cpu_block index, ing_cpu_block bound,
                  int64_t rows, int64_t cols) {
  const bool is_one_line = index.pitch == cols * 8 && !bound.pitch && !bound.step;
  const int64_t length = is_one_line ? rows * cols : bound.step ? 1 : cols;
  bool is_outside = false;
  for (int64_t r = 0; r < (is_one_line ? 1 : rows); r++) {
    for (int64_t c = 0; c < cols; c += length) {
      is_outside |= vm->kernels->any_outside((const int64_t *)(index.data + r * index.pitch + c * index.step), length,
                                             *(const int64_t *)(bound.data + r * bound.pitch + c * bound.step));
    }
  }
  if (is_outside) {
    int none = -1;
    atomic_compare_exchange_strong(worker->fault, &none, fault);
  }
}

// A NaN beats every number, as it does in a maximum or a minimum.
#define SEARCH(name, type)                                                                                 \
  static void name(const instruction *x, ing_cpu_block values, const ing_cpu_tile *tile) {                 \
    const ing_cpu_block found = tile->results[x->slot], best = tile->best[x->slot];                        \
    const bool wants_maximum = x->reducer == ING_REDUCE_ARGMAX;                                            \
    for (int64_t r = 0; r < tile->rows; r++) {                                                             \
      for (int64_t c = 0; c < tile->cols; c++) {                                                           \
        const type value = *(const type *)(values.data + r * values.pitch + c * values.step);              \
        type *record = (type *)(best.data + r * best.pitch + c * best.step);                               \
        if (!(wants_maximum ? value <= *record : value >= *record) && !__builtin_isnan((double)*record)) { \
          *record = value;                                                                                 \
          *(int64_t *)(found.data + r * found.pitch + c * found.step) =                                    \
              tile->folded + (found.pitch ? 0 : r) + (found.step ? 0 : c);                                 \
        }                                                                                                  \
      }                                                                                                    \
    }                                                                                                      \
  }
SEARCH(search_f32, float)
SEARCH(search_f64, double)
SEARCH(search_i32, int32_t)
SEARCH(search_i64, int64_t)
SEARCH(search_u64, uint64_t)

static void search(const ing_cpu_vm *vm, const instruction *x, ing_cpu_block values, const ing_cpu_tile *tile) {
  const ing_cpu_block blocks[] = {tile->results[x->slot], tile->best[x->slot], values};
  if (x->dtype == ING_F32 && !blocks[0].pitch != !blocks[0].step) {
    vm->kernels->search(blocks, tile->rows, tile->cols, x->reducer == ING_REDUCE_ARGMAX, tile->folded);
    return;
  }
  switch (x->dtype) {
    case ING_F32: search_f32(x, values, tile); break;
    case ING_F64: search_f64(x, values, tile); break;
    case ING_I32: search_i32(x, values, tile); break;
    case ING_I64: search_i64(x, values, tile); break;
    default: search_u64(x, values, tile); break;
  }
}

static void fold(const instruction *x, ing_cpu_block values, const ing_cpu_tile *tile) {
  const ing_cpu_block into = tile->results[x->slot];
  x->op((ing_cpu_block[]){into, values, into}, tile->rows, tile->cols);
}

void ing_cpu_run_tile(const ing_cpu_vm *vm, ing_cpu_worker *worker, const ing_cpu_tile *tile) {
  ing_cpu_block *values = (ing_cpu_block *)worker->registers;
  for (int i = 0; i < vm->count; i++) {
    const instruction *x = &vm->instructions[i];
    const int64_t rows = x->form & ING_CPU_BY_ROW ? tile->rows : 1, cols = x->form & ING_CPU_BY_COL ? tile->cols : 1;
    ing_cpu_block out = block_of_register(worker, x, cols), blocks[MAX_OPERANDS + 1];
    switch (x->kind) {
      case VM_CONSTANT: out.data = (char *)&x->constant; break;
      case VM_INDEX: vm->kernels->spread((ing_cpu_block[]){out, {(char *)&tile->position[x->slot]}}, 1, 1, rows); break;
      case VM_SPREAD:
        vm->kernels->spread((ing_cpu_block[]){out, read_block(&values[x->args[0]])}, vm->instructions[x->args[0]].slope,
                            rows, cols);
        break;
      case VM_COMPARE:
        vm->kernels->compare_runs(
            (ing_cpu_block[]){out, read_block(&values[x->args[0]]), read_block(&values[x->args[1]])}, x->slot,
            x->expr->op == ING_X_LE, rows, cols);
        break;
      case VM_VIEW: out = block_of_view(worker, x->view, tile); break;
      case VM_READ: call(vm, (ing_cpu_block[]){out, block_of_view(worker, x->view, tile)}, 2, x, rows, cols); break;
      case VM_RESULT: out = read_block(&tile->results[x->slot]); break;
      case VM_OPERATE:
        out = x->view ? block_of_view(worker, x->view, tile) : x->replaces_result ? tile->results[0] : out;
        blocks[0] = out;
        for (int k = 0; k < x->arg_count; k++) {
          blocks[k + 1] = read_block(&values[x->args[k]]);
        }
        call(vm, blocks, x->arg_count + 1, x, rows, cols);
        break;
      case VM_CHECK: check(vm, worker, x->slot, values[x->args[0]], values[x->args[1]], rows, cols); break;
      case VM_LOAD:
        out = x->target ? block_of_view(worker, x->target, tile) : out;
        ing_cpu_run_load(vm, x, values, ing_cpu_address(worker, x->view), out, rows, cols);
        break;
      case VM_WRITE:
        call(vm, (ing_cpu_block[]){block_of_view(worker, x->view, tile), read_block(&values[x->args[0]])}, 2, x, rows,
             cols);
        break;
      case VM_KEEP:
        call(vm, (ing_cpu_block[]){read_block(tile->results), read_block(&values[x->args[0]])}, 2, x, rows, cols);
        break;
      case VM_FOLD: fold(x, read_block(&values[x->args[0]]), tile); break;
      case VM_SEARCH: search(vm, x, values[x->args[0]], tile); break;
    }
    values[i] = out;
  }
}

void ing_cpu_run_region(const ing_cpu_vm *vm, ing_cpu_worker *worker, ing_cpu_region region, ing_cpu_block result) {
  if (region.cols == 0) {
    return;
  }
  const int row_axis = vm->axes.rank - 2;
  const int64_t *extents = vm->axes.extents;
  const int64_t width = ing_min(region.cols, region.rows >= 8 ? vm->widest : vm->capacity);
  const int64_t fitting = vm->capacity / width, height = fitting > 16 ? fitting / 16 * 16 : fitting;
  ing_cpu_block part = result;
  ing_cpu_tile tile = {.results = &part};
  for (int64_t axis = row_axis, rest = region.row; axis >= 0 && rest > 0; rest /= extents[axis--]) {
    tile.position[axis] = rest % extents[axis];
  }
  for (int64_t row = 0; row < region.rows; row += tile.rows) {
    tile.rows = ing_min(ing_min(region.rows - row, height), extents[row_axis] - tile.position[row_axis]);
    for (int64_t col = 0; col < region.cols; col += width) {
      tile.position[row_axis + 1] = region.col + col;
      tile.cols = ing_min(region.cols - col, width);
      part.data = result.data ? result.data + row * result.pitch + col * result.step : NULL;
      ing_cpu_run_tile(vm, worker, &tile);
    }
    tile.position[row_axis] += tile.rows;
    for (int axis = row_axis; axis > 0 && tile.position[axis] == extents[axis]; axis--) {
      tile.position[axis] = 0;
      tile.position[axis - 1]++;
    }
  }
}
