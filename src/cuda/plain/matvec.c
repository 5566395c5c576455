// Matrix products that are too thin for the tensor cores: a few rows by a constant matrix, which has a kernel of its
// own; and any product with a few rows or columns, as a row task.
#include <inttypes.h>
#include <math.h>

#include "cuda/plain/gates.h"
#include "cuda/plain/plain.h"

enum { THIN = 4, MOST_STEPS = 8 };

typedef struct variant {
  ing_access columns;
  ing_dtype dtype;
  int width, rows, threads, lanes, steps;
  ing_gates gates;  // of the next task, if that runs too
} variant;

static ing_dim row_count(const ing_task *task) { return ing_space_count(task, 0, task->space.rank - 1); }

static int64_t column_blocks(const variant *v) {
  const int slots = v->threads / v->lanes;
  return v->gates.map ? ing_divide_up(v->gates.units, slots / v->gates.count)
                      : ing_divide_up(ing_dim_value(v->columns.shape[0]), slots);
}

static void emit_matvec(ing_offer *offer, const void *state) {
  const variant *v = state;
  const ing_task *task = offer->task;
  const ing_access *a = &task->operands.items[0];
  const int64_t columns = ing_dim_value(v->columns.shape[0]);
  const int64_t depth = ing_dim_value(v->columns.shape[1]);
  const int64_t pitch = ing_divide_up(depth, v->width) * v->width;
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\n");
  ing_emit_epilogue(launch, task, "Out", 1);
  if (v->gates.map) {
    ing_emit_epilogue(launch, v->gates.map, "Cell", 1);
    ing_emit(launch, "#define GATES %d\nconstexpr int UNITS = %" PRId64 ";\nconstexpr bool KEEPS_PRODUCT = %d;\n",
             v->gates.count, v->gates.units, !ing_is_passed_on(offer, task));
  }
  ing_emit_size(launch, "row_count", row_count(task));
  ing_emit_size(launch, "input_stride", a->strides[a->rank - 1]);
  ing_emit_matrix(launch, "weights", &v->columns, v->dtype, columns, pitch);
  ing_emit(launch, "ING_DEVICE auto input(const Params &p, index_t row) { return %s",
           ing_emit_pointer(launch, a, false));
  ing_emit(launch,
           " + %s; }\ntypedef %s Input;\nconstexpr int WIDTH = %d, ROWS = %d, THREADS = %d, LANES = %d, STEPS = %d;\n"
           "constexpr int COLUMNS = %" PRId64 ", DEPTH = %" PRId64 ", PITCH = %" PRId64
           ";\n"
           "typedef Lanes<Type_%s, WIDTH, WIDTH, WIDTH> Weights;\n#include \"matvec.cuh\"\n",
           ing_emit_offset(launch, "row", a->rank - 1, a->shape, a->strides),
           ing_lanes_type(launch, a, v->width, false), v->width, v->rows, v->threads, v->lanes, v->steps, columns,
           depth, pitch, ing_dtype_suffix(v->dtype));
  launch->grid[0] = ing_dim_muli(ing_blocks_of(row_count(task), v->rows), column_blocks(v));
  launch->threads = v->threads;
}

static void offer_fixed(ing_offer *offer, const ing_access *columns, ing_gates gates) {
  const ing_task *task = offer->task;
  const int64_t rows = ing_dim_typical(row_count(task));
  const int64_t n = ing_dim_value(columns->shape[0]);
  variant v = {*columns, ing_matrix_dtype(task),
               .rows = rows > 2   ? THIN
                       : rows > 1 ? 2
                                  : 1,
               .threads = 256, .gates = gates};
  v.width = 16 / (int)ing_dtype_size(v.dtype);
  const int64_t vectors = ing_divide_up(ing_dim_value(columns->shape[1]), v.width);
  const double row_blocks = ceil((double)rows / v.rows);
  for (v.lanes = THIN; v.lanes * ing_max(1, gates.count) <= v.threads && (v.lanes == THIN || v.lanes < 2 * vectors);
       v.lanes *= 2) {
    const int64_t steps = ing_divide_up(vectors, v.lanes);
    const int64_t rounds = ing_divide_up(steps, v.rows > 2 ? MOST_STEPS / 2 : MOST_STEPS);
    v.steps = (int)ing_divide_up(steps, rounds);
    const double blocks = row_blocks * (double)column_blocks(&v);
    const double waves = ceil(blocks / (4.0 * offer->gpu->multiprocessors));
    const double latency_us = waves * (0.4 * (double)rounds + 0.02 * (double)(steps * v.rows) + 0.1 * (v.lanes > 32));
    const double estimate =
        ing_streaming_us(offer, 16.0 * (double)(vectors * n) * (0.5 + 0.5 * row_blocks), blocks) + latency_us - 0.4;
    const char *name = ing_arena_format(offer->arena, "matvec_%s_%dx%dx%d%s", ing_dtype_suffix(v.dtype), v.rows,
                                        v.lanes, v.steps, gates.map ? "_gates" : "");
    ing_add_candidate(offer, (ing_candidate){name, gates.map ? 2 : 1, estimate + (gates.map ? 0.2 : 0), emit_matvec,
                                             ing_arena_copy(offer->arena, &v, 1, sizeof(v))});
  }
}

static void add_reduced_axis(ing_access *access, ing_dim extent) {
  access->shape[access->rank] = extent;
  access->strides[access->rank++] = ing_dim_const(ing_dim_graph(extent), 0);
}

// The product as a sum over a last axis, of the space [batch..., rows..., n, k].
static ing_task *as_rows(const ing_offer *offer) {
  const ing_task *product = offer->task;
  const ing_access *a = &product->operands.items[0];
  const ing_access *b = &product->operands.items[1];
  ing_graph *graph = offer->schedule->graph;
  const int batch_rank = product->batch_rank;
  const int n = product->space.rank - 1;
  const ing_dim depth = b->shape[batch_rank];
  ing_task *task = ing_copy_task(offer, product);
  const uint64_t over_space = ing_reads_over_space(offer, task);
  for (int slot = 0; slot < task->reads.count; slot++) {
    if (over_space >> slot & 1) {
      add_reduced_axis(&task->reads.items[slot], depth);
    }
  }
  for (int i = 0; i < task->writes.count; i++) {
    add_reduced_axis(&task->writes.items[i].to, depth);
    task->writes.items[i].per_row = true;
  }
  task->kind = ING_TASK_ROWS;
  task->space.dims[task->space.rank++] = depth;
  task->reduced_rank = 1;
  task->operands.count = 0;
  ing_access left = *a;
  ing_access right = *b;
  left.rank = right.rank = task->space.rank;
  ing_dim row_stride = a->strides[batch_rank];
  for (int k = n + 1; k >= batch_rank; k--) {
    left.shape[k] = right.shape[k] = task->space.dims[k];
    left.strides[k] = k > n ? a->strides[batch_rank + 1] : k == n ? ing_dim_const(graph, 0) : row_stride;
    right.strides[k] = k >= n ? b->strides[batch_rank + (k == n)] : ing_dim_const(graph, 0);
    row_stride = k < n ? ing_dim_mul(row_stride, task->space.dims[k]) : row_stride;
  }
  const ing_expr *x = ing_x_arg(graph, ING_PUSH(offer->arena, task->reads, left), a->dtype);
  const ing_expr *y = ing_x_arg(graph, ING_PUSH(offer->arena, task->reads, right), b->dtype);
  ING_PUSH(offer->arena, task->reductions, (ing_reduction){ING_REDUCE_SUM, ing_x_mul(x, y)});
  if (!ing_dim_is(task->space.dims[n], 1)) {
    return task;
  }
  // With one column, the last of the row axes is the one that vectors might run along.
  int order[ING_MAX_RANK];
  for (int k = 0; k <= n + 1; k++) {
    order[k] = k == n - 1 ? n : k == n ? n - 1 : k;
  }
  return ing_permute_task(offer, task, order);
}

void ing_offer_matvec(ing_offer *offer) {
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_MATMUL) {
    return;
  }
  if (task->weight_block) {
    ing_offer_packed_matvec(offer);
    return;
  }
  const ing_access *a = &task->operands.items[0];
  ing_access columns;
  const bool is_thin = ing_dim_typical(a->shape[task->batch_rank]) <= THIN ||
                       ing_dim_typical(task->space.dims[task->space.rank - 1]) <= THIN;
  if (ing_has_fixed_matrix(offer, task, &columns) && ing_dim_typical(row_count(task)) <= 2 * THIN) {
    offer_fixed(offer, &columns, (ing_gates){0});
    const ing_gates gates = ing_gates_after(offer);
    if (gates.map) offer_fixed(offer, &columns, gates);
  } else if (is_thin && task->space.rank < ING_MAX_RANK && task->reads.count <= 62 &&
             ing_compute_type(a->dtype) == ing_compute_type(task->operands.items[1].dtype)) {
    ing_offer_as_rows(offer, as_rows(offer));
  }
}
