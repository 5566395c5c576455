// First layers, whose pixels are too few bytes to copy one by one, take them in cells of 16 bytes.
#include <inttypes.h>

#include "cuda/gemm/gemm.h"

int64_t ing_cell_pixels(const ing_gemm *gemm) {
  const int64_t stride = gemm->task->window.strides[1];
  int64_t pixels = 16 / gemm->operand_bytes / ing_power_of_two_above(ing_dim_value(gemm->channels));
  while (pixels > 1 && stride % pixels) pixels /= 2;
  return pixels;
}

bool ing_cell_packing(const ing_gemm *gemm, int row_bytes, ing_packing *out) {
  if (gemm->spatial_rank != 2 || !ing_dim_is(gemm->items, 1) || !ing_dim_is_const(gemm->channels) ||
      !gemm->constant_b || gemm->operand_bytes == 1 || ing_dim_value(gemm->channels) < 1 || ing_cell_pixels(gemm) < 1 ||
      gemm->task->window.dilations[1] != 1 || gemm->taps > 128) {
    return false;
  }
  const int64_t pitch = 16 / gemm->operand_bytes / ing_cell_pixels(gemm);
  *out = (ing_packing){ING_BY_CELL, row_bytes, ing_dim_const(ing_dim_graph(gemm->rows), pitch)};
  return true;
}

// How many cells lie between one window and the next.
static int64_t cell_stride(const ing_gemm *gemm) { return gemm->task->window.strides[1] / ing_cell_pixels(gemm); }

void ing_emit_load_pixel(ing_launch *launch, const ing_gemm *gemm) {
  ing_emit(launch,
           "ING_DEVICE void load_pixel(const Params &p, index_t i0, index_t i1, index_t i2, float *values) {\n");
  ing_emit(launch, "#pragma unroll\n  for (int i3 = 0; i3 < %" PRId64 "; i3++) values[i3] = ing_load_%s((%s)[0",
           ing_dim_value(gemm->channels), ing_dtype_suffix(gemm->a->dtype), ing_emit_pointer(launch, gemm->a, false));
  for (int axis = 0; axis < 4; axis++)
    ing_emit(launch, " + i%d * %s", axis, ing_emit_dim(launch, gemm->a->strides[axis]));
  ing_emit(launch, "]);\n}\n");
}

// The cells along y and x that the windows cover.
static ing_dim cells_along(const ing_gemm *gemm, int axis) {
  const ing_window *window = &gemm->task->window;
  const ing_dim outputs = gemm->task->space.dims[1 + axis];
  return axis ? ing_dim_addi(ing_dim_muli(outputs, cell_stride(gemm)),
                             ing_divide_up(window->kernel[1], ing_cell_pixels(gemm)))
              : ing_dim_addi(ing_dim_muli(outputs, window->strides[0]), (window->kernel[0] - 1) * window->dilations[0]);
}

ing_dim ing_cell_elements(const ing_gemm *gemm) {
  const ing_dim cells = ing_dim_mul(gemm->task->space.dims[0], ing_dim_mul(cells_along(gemm, 0), cells_along(gemm, 1)));
  return ing_dim_muli(cells, 16 / gemm->operand_bytes);
}

static void emit_copy(ing_offer *offer, const ing_gemm *gemm, const ing_access *cells) {
  const ing_window *window = &gemm->task->window;
  const ing_dim count = ing_dim_divi(ing_cell_elements(gemm), 16 / gemm->operand_bytes);
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_operand(launch, gemm->operand);
  ing_emit(launch, "#define PIXELS %" PRId64 "\n#define CELLS(p) (%s)\n", ing_cell_pixels(gemm),
           ing_emit_pointer(launch, cells, true));
  ing_define_dim(launch, "CELL_COUNT", count);
  for (int axis = 0; axis < 2; axis++) {
    ing_define_dim(launch, axis ? "CELLS_X" : "CELLS_Y", cells_along(gemm, axis));
    ing_define_dim(launch, axis ? "PAD_X" : "PAD_Y", window->pad_before[axis]);
    ing_define_dim(launch, axis ? "IN_X" : "IN_Y", gemm->a->shape[1 + axis]);
  }
  ing_define_fault(launch, "ON_OVERFLOW", gemm->task->overflow_fault);
  ing_emit_load_pixel(launch, gemm);
  ing_emit(launch, "#include \"gemm_cells.cuh\"\n");
  launch->threads = 256;
  launch->grid[0] = ing_blocks_of(count, launch->threads);
}

const ing_gemm *ing_copy_to_cells(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing) {
  ing_graph *graph = offer->schedule->graph;
  const ing_dtype dtype = ing_operand_storage(gemm->operand);
  const ing_dim cell = ing_dim_const(graph, 16 / gemm->operand_bytes), line = ing_dim_mul(cell, cells_along(gemm, 1));
  ing_gemm *over = ing_arena_copy(offer->arena, gemm, 1, sizeof *gemm);
  ing_task *task = ing_arena_copy(offer->arena, gemm->task, 1, sizeof *task);
  ing_access *b = ing_arena_copy(offer->arena, gemm->b, 1, sizeof *b);
  over->channels = ing_dim_muli(packing->pitch, task->window.kernel[1]);
  const ing_access cells = {
      .buffer = ing_add_scratch(offer, dtype, ing_cell_elements(gemm)),
      .dtype = dtype,
      .rank = 4,
      .offset = ing_dim_const(graph, 0),
      .shape = {task->space.dims[0], cells_along(gemm, 0), cells_along(gemm, 1), over->channels},
      .strides = {ing_dim_mul(line, cells_along(gemm, 0)), line, cell, ing_dim_const(graph, 1)},
  };
  emit_copy(offer, gemm, &cells);
  task->window.kernel[1] = 1;
  task->window.strides[1] = cell_stride(gemm);
  task->window.pad_before[0] = task->window.pad_before[1] = ing_dim_const(graph, 0);
  b->shape[2] = ing_dim_const(graph, 1);
  over->task = task;
  over->a = ing_arena_copy(offer->arena, &cells, 1, sizeof cells);
  over->b = b;
  over->taps = task->window.kernel[0];
  return over;
}
