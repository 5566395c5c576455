// Normalisations that a matmul's kernel can run on rows that it holds in registers (kernels/gemm_reduce.cuh).
#include "cuda/gemm/neighbours.h"
#include "schedule/access.h"

enum { MOST_REDUCTIONS = 3 };

typedef struct substitution {
  int read, result;
} substitution;

static const ing_expr *read_as_result(void *state, const ing_expr *x) {
  const substitution *s = state;
  return x->op == ING_X_ARG && x->slot == s->read ? ing_x_result(x->graph, s->result, x->dtype) : x;
}

ing_task *ing_task_taking_result(ing_arena *arena, const ing_task *task, int read) {
  substitution s = {read, task->reductions.count};
  ing_task *copy = ing_arena_copy(arena, task, 1, sizeof *task);
  copy->writes.items = ing_arena_copy(arena, task->writes.items, task->writes.count, sizeof(ing_write));
  copy->reductions.items = ing_arena_copy(arena, task->reductions.items, task->reductions.count, sizeof(ing_reduction));
  for (int i = 0; i < copy->writes.count; i++) {
    copy->writes.items[i].value = ing_x_rewrite(task->writes.items[i].value, read_as_result, &s);
  }
  for (int i = 0; i < copy->reductions.count; i++) {
    copy->reductions.items[i].value = ing_x_rewrite(task->reductions.items[i].value, read_as_result, &s);
  }
  return copy;
}

bool ing_is_same_matrix(const ing_access *a, const ing_access *b) {
  const int a_last = a->rank - 1, b_last = b->rank - 1;
  if (a_last < 1 || b_last < 1 || a->buffer != b->buffer || a->offset != b->offset) return false;
  ing_graph *graph = ing_dim_graph(a->offset);
  const ing_dim row_stride = ing_access_merged_stride(a, 0, a_last);
  return a->shape[a_last] == b->shape[b_last] && a->strides[a_last] == b->strides[b_last] && row_stride &&
         row_stride == ing_access_merged_stride(b, 0, b_last) &&
         ing_dim_product(graph, a_last, a->shape) == ing_dim_product(graph, b_last, b->shape);
}

// The one read of `rows` that sees anything which `matmul` writes, if that is its first write, whole; else -1.
static int read_of_result(const ing_task *matmul, const ing_task *rows) {
  int found = -1;
  for (int slot = 0; slot < rows->reads.count; slot++) {
    for (int i = 0; i < matmul->writes.count; i++) {
      const ing_access *read = &rows->reads.items[slot], *written = &matmul->writes.items[i].to;
      if (read->buffer != written->buffer) continue;
      if (found >= 0 || i > 0 || !ing_is_same_matrix(read, written)) return -1;
      found = slot;
    }
  }
  return found;
}

static bool reduces_results_alone(ing_arena *arena, const ing_task *rows) {
  for (int i = 0; i < rows->reductions.count; i++) {
    const ing_reduction *reduction = &rows->reductions.items[i];
    const ing_expr_uses uses = ing_x_uses(arena, 1, &reduction->value);
    if (uses.args || uses.loads || uses.indices || reduction->value->dtype != ING_F32 ||
        (reduction->reducer != ING_REDUCE_SUM && reduction->reducer != ING_REDUCE_MAX)) {
      return false;
    }
  }
  return true;
}

const ing_task *ing_normalisation_of(ing_arena *arena, const ing_task *rows, int read) {
  if (rows->kind != ING_TASK_ROWS || rows->reduced_rank != 1 || rows->reductions.count < 1 ||
      rows->reductions.count > MOST_REDUCTIONS)
    return NULL;
  rows = ing_task_taking_result(arena, rows, read);
  for (int i = 0; i < rows->writes.count; i++) {
    const ing_write *write = &rows->writes.items[i];
    if (write->per_row || ing_x_uses(arena, 1, &write->value).loads >> read & 1) return NULL;
  }
  return reduces_results_alone(arena, rows) ? rows : NULL;
}

const ing_task *ing_rows_after(const ing_offer *offer, const ing_gemm *gemm) {
  const ing_task *matmul = gemm->task, *rows = ing_later_task(offer, 1);
  if (matmul != offer->task || matmul->kind != ING_TASK_MATMUL || !rows || !ing_dim_is_const(gemm->columns) ||
      ing_dim_value(gemm->columns) % 8 || matmul->writes.count < 1 ||
      ing_compute_type(matmul->writes.items[0].to.dtype) != ING_F32 ||
      ing_dtype_bits(matmul->writes.items[0].to.dtype) < 16) {
    return NULL;
  }
  const int read = read_of_result(matmul, rows);
  return read < 0 ? NULL : ing_normalisation_of(offer->arena, rows, read);
}

void ing_emit_normalisation(ing_launch *launch, const ing_task *rows) {
  const int count = rows->reductions.count;
  unsigned maxima = 0;
  for (int i = 0; i < count; i++) maxima |= (unsigned)(rows->reductions.items[i].reducer == ING_REDUCE_MAX) << i;
  ing_emit(launch, "#define REDUCTIONS %d\n", count);
  ing_emit_epilogue(launch, rows, "Normalised", 8);
  const ing_lanes *lanes = ing_begin_lanes(launch, rows, "Reductions", 8);
  ing_emit(launch,
           "  static constexpr unsigned MAXIMA = %u;\n"
           "  template <int J> static ING_DEVICE float identity() {\n"
           "    return MAXIMA >> J & 1 ? -ing_f32_from_bits(ING_F32_INFINITY_BITS) : -0.F;\n  }\n"
           "  template <int J> static ING_DEVICE float combine(float a, float b) {\n"
           "    return MAXIMA >> J & 1 ? ing_max_f32(a, b) : a + b;\n  }\n"
           "  template <int J>\n"
           "  static ING_DEVICE void values(const Params &p, const float *result, const float *totals, float *to) {\n",
           maxima);
  for (int i = 0; i < count; i++) {
    ing_emit(launch, "    if constexpr (J == %d) {\n", i);
    ing_emit_lane_values(lanes, ing_epilogue_results(launch, rows), rows->reductions.items[i].value, "to");
    ing_emit(launch, "    }\n");
  }
  ing_emit(launch, "  }\n};\n");
}
