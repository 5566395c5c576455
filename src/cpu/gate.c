// Moves a gate from a product's rows to its weights.
#include "cpu/gate.h"

#define FEWEST_PAIRED_ROWS 8
#define FEWEST_ROWS_A_COLUMN 8  // each thread scales all the weights
#define MOST_WEIGHT_BYTES (128 << 10)

static bool is_float_read(const ing_task *map, const ing_expr *x) {
  return x->op == ING_X_ARG && map->reads.items[x->slot].dtype == ING_F32 &&
         map->reads.items[x->slot].rank == map->space.rank;
}

const ing_cpu_gate *ing_cpu_bind_gate(ing_cpu_binder *binder, const ing_task *map, const ing_cpu_panels *panels,
                                      const ing_cpu_pairs *pairs) {
  const ing_expr *value = map->writes.items[0].value;
  const int last = map->space.rank - 1;
  if (last < 1 || last > 2 || value->op != ING_X_MUL || !is_float_read(map, value->args[0]) ||
      !is_float_read(map, value->args[1]) || panels->multiplier || panels->is_by_column || panels->rows == 0) {
    return NULL;
  }
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, &map->space, extents);
  const ing_cpu_view views[] = {ing_cpu_bind_view(binder, &map->reads.items[value->args[0]->slot]),
                                ing_cpu_bind_view(binder, &map->reads.items[value->args[1]->slot])};
  const int repeated = views[1].strides[last - 1] == 0;
  const ing_cpu_gate gate = {views[1 - repeated], views[repeated], last == 2 ? extents[0] : 1, extents[last - 1],
                             ing_cpu_find_op(binder->kernels, ING_X_MUL, ING_F32)};
  const bool pays =
      pairs ? gate.image_rows >= FEWEST_PAIRED_ROWS
            : gate.image_rows >= FEWEST_ROWS_A_COLUMN * panels->cols && panels->matrix_bytes <= MOST_WEIGHT_BYTES;
  const bool is_gate =
      gate.vectors.strides[last - 1] == 0 && gate.vectors.strides[last] == 4 && gate.rows.strides[last] == 4;
  return is_gate && pays ? ing_arena_copy(binder->arena, &gate, 1, sizeof gate) : NULL;
}

ing_cpu_boxes ing_cpu_describe_gated_rows(const ing_cpu_gate *gate) {
  const ing_cpu_view *rows = &gate->rows;
  ing_cpu_boxes boxes = ing_cpu_describe_rows(gate->images, rows->strides[0], rows->shape[rows->rank - 1], 4, ING_F32);
  boxes.sweeps[boxes.rank++] =
      (ing_cpu_sweep){gate->image_rows, gate->image_rows, 1, 1, 1, 0, rows->strides[rows->rank - 2]};
  return boxes;
}

static char *find_vector(const ing_cpu_gate *gate, const ing_cpu_worker *worker, int64_t image) {
  return ing_cpu_address(worker, &gate->vectors) + image * gate->vectors.strides[0];
}

void ing_cpu_gate_factors(const ing_cpu_gate *gate, const ing_cpu_worker *worker, int64_t image,
                          const ing_cpu_pairs *pairs, char *out) {
  const ing_cpu_block blocks[] = {
      {out, 0, 4}, {(char *)pairs->factors, 0, 4}, {find_vector(gate, worker, image), 0, 4}};
  gate->multiply(blocks, 1, pairs->panels.rows);
}

void ing_cpu_gate_weights(const ing_cpu_gate *gate, const ing_cpu_worker *worker, int64_t image,
                          const ing_cpu_panels *panels, const char *packed, char *out) {
  for (int64_t panel = 0; panel < panels->count; panel++) {
    const int64_t at = panel * panels->panel_bytes, pitch = ing_cpu_panel_pitch(panels, panel);
    const ing_cpu_block blocks[] = {
        {out + at, pitch, 4}, {(char *)packed + at, pitch, 4}, {find_vector(gate, worker, image), 4, 0}};
    gate->multiply(blocks, panels->rows, pitch / 4);
  }
}
