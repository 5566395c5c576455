// Finds a map that takes the slices of a product as gates.
#include "cuda/plain/gates.h"

#include "cuda/plain/plain.h"

enum { MOST_GATES = 8 };

typedef struct matching {
  const ing_task *map;
  const ing_access *product;
  ing_gates gates;
  bool has_failed;
} matching;

// Which slice of the product a read over the map's space is, or -1.
static int slice_of(const matching *m, const ing_access *read) {
  const ing_access *product = m->product;
  const ing_dim start = ing_dim_sub(read->offset, product->offset);
  if (!ing_dim_is_const(start) || !ing_access_is_dense(read, read->rank - 1) ||
      ing_access_merged_stride(read, 0, read->rank - 1) != ing_access_merged_stride(product, 0, product->rank - 1)) {
    return -1;
  }
  const int64_t column = ing_dim_value(start);
  return column >= 0 && column % m->gates.units == 0 && column / m->gates.units < m->gates.count
             ? (int)(column / m->gates.units)
             : -1;
}

static const ing_expr *read_as_gate(void *state, const ing_expr *x) {
  matching *m = state;
  if ((x->op != ING_X_ARG && x->op != ING_X_LOAD) || m->map->reads.items[x->slot].buffer != m->product->buffer)
    return x;
  const int slice = x->op == ING_X_ARG ? slice_of(m, &m->map->reads.items[x->slot]) : -1;
  m->has_failed |= slice < 0;
  return slice < 0 ? x : ing_x_result(x->graph, slice, ING_F32);
}

ing_gates ing_gates_after(const ing_offer *offer) {
  const ing_task *task = offer->task, *map = ing_later_task(offer, 1);
  if (!map || map->kind != ING_TASK_MAP || task->writes.count != 1 || !ing_reads_what_is_written(map, task)) {
    return (ing_gates){0};
  }
  const ing_access *product = &task->writes.items[0].to;
  const int last = product->rank - 1;
  const ing_dim units = map->space.dims[map->space.rank - 1];
  const int64_t columns = ing_dim_value(product->shape[last]);
  if (ing_compute_type(product->dtype) != ING_F32 || ing_dtype_size(product->dtype) < 2 ||
      !ing_access_is_dense(product, last) || !ing_access_merged_stride(product, 0, last) || !ing_dim_is_const(units) ||
      ing_dim_value(units) < 1 || columns % ing_dim_value(units) != 0 || columns / ing_dim_value(units) > MOST_GATES ||
      ing_space_count(map, 0, map->space.rank - 1) != ing_space_count(task, 0, last)) {
    return (ing_gates){0};
  }
  ing_task *gated = ing_copy_task(offer, map);
  matching m = {map, product, {gated, (int)(columns / ing_dim_value(units)), ing_dim_value(units)}};
  for (int i = 0; i < gated->writes.count; i++) {
    gated->writes.items[i].value = ing_x_rewrite(map->writes.items[i].value, read_as_gate, &m);
  }
  for (int g = 0; g < m.gates.count; g++) {
    ING_PUSH(offer->arena, gated->reductions,
             (ing_reduction){.value = ing_x_result(offer->schedule->graph, g, ING_F32)});
  }
  return m.has_failed ? (ing_gates){0} : m.gates;
}
