// Attention. A job takes some queries of one head: their scores never leave the cache.
#include <float.h>
#include <math.h>

#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/panels.h"

#define KEYS_AT_ONCE 64
#define SCORE_BYTES (128 << 10)

typedef struct attention_plan {
  ing_cpu_epilogue_plan epilogue;
  const ing_cpu_code *score;
} attention_plan;

// The keys or the values.
typedef struct operand {
  ing_cpu_view view;
  ing_cpu_weights weights;
  ing_cpu_panels panels;
  int64_t at;  // in scratch
} operand;

typedef struct bound_attention {
  const ing_cpu_kernels *kernels;
  ing_dtype dtype;
  int64_t size;
  ing_cpu_gemm_kernel *gemm;
  ing_cpu_op *multiply;
  const ing_cpu_vm *score;
  bool zero_if_masked;
  ing_cpu_epilogue epilogue;
  ing_cpu_view q;
  ing_cpu_boxes queries;
  operand keys, values;
  int64_t score_pitch;
  const int64_t *score_offsets;
  const int64_t *key_offsets;  // if not NULL, there are so few queries that keys and values are read where they lie
  int64_t box_at, scores_at, scales_at, sums_at;
} bound_attention;

static const char *find_head(const ing_cpu_worker *worker, const ing_cpu_view *view, int64_t head) {
  return ing_cpu_address(worker, view) + ing_cpu_offset(head, view->shape, view->strides, view->rank - 2);
}

static void pack(const bound_attention *attention, ing_cpu_worker *worker, const operand *x, int64_t head) {
  for (int64_t panel = 0; panel < x->panels.count; panel++) {
    ing_cpu_pack_panel(attention->kernels, &x->weights, &x->panels, find_head(worker, &x->view, head), panel,
                       worker->scratch + x->at + panel * x->panels.panel_bytes);
  }
}

static void multiply(const bound_attention *attention, const ing_cpu_worker *worker, ing_cpu_gemm gemm,
                     const operand *x, ing_cpu_block out) {
  static const int64_t whole_row = 0;
  gemm.segment_offsets = &whole_row;
  gemm.segments = 1;
  gemm.depth = x->panels.rows;
  for (int64_t panel = 0; panel < x->panels.count; panel++) {
    gemm.b = worker->scratch + x->at + panel * x->panels.panel_bytes;
    gemm.cols = ing_cpu_panel_cols(&x->panels, panel);
    gemm.out = (ing_cpu_output){out.data + panel * x->panels.width * out.step, out.pitch};
    attention->gemm(&gemm);
  }
}

// Here the keys are the rows, and each query is a column.
static void score_in_place(const bound_attention *attention, const char *keys, ing_cpu_box box, ing_cpu_block scores) {
  static const int64_t whole_row = 0;
  const ing_cpu_weights *k = &attention->keys.weights;
  for (int64_t query = 0; query < box.rows; query++) {
    for (int64_t first = 0; first < k->cols; first += KEYS_AT_ONCE) {
      const ing_cpu_gemm gemm = {keys + first * k->col_stride,
                                 attention->key_offsets,
                                 &whole_row,
                                 ing_min(k->cols - first, KEYS_AT_ONCE),
                                 1,
                                 k->depth,
                                 .b = box.data + attention->queries.row_offsets[query],
                                 .cols = 1,
                                 .out = {scores.data + query * scores.pitch + first * 4, 4}};
      attention->kernels->dot_gemm(&gemm);
    }
  }
}

static double exponentiate_f64(double *x, int64_t count) {
  double peak = -DBL_MAX, sum = 0;
  for (int64_t i = 0; i < count; i++) {
    peak = fmax(peak, x[i]);
  }
  for (int64_t i = 0; i < count; i++) {
    sum += x[i] = exp(x[i] - peak);
  }
  return sum;
}

static void run_attention(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_attention *attention = state;
  const int64_t head = job / attention->queries.count, size = attention->size;
  const int64_t keys = attention->keys.panels.cols, width = attention->values.panels.cols;
  if (!attention->key_offsets && worker->prepared != head) {
    pack(attention, worker, &attention->keys, head);
    pack(attention, worker, &attention->values, head);
    worker->prepared = head;
  }
  const ing_cpu_box box = ing_cpu_open_box(&attention->queries, find_head(worker, &attention->q, head),
                                           job % attention->queries.count, worker->scratch + attention->box_at, false);
  const int64_t row = head * attention->queries.sweeps[0].outputs + box.row;
  const ing_cpu_block scores = {worker->scratch + attention->scores_at, attention->score_pitch, size};
  const ing_cpu_block scales = {worker->scratch + attention->scales_at, size, 0};
  const ing_cpu_block sums = {worker->scratch + attention->sums_at, width * size, size};

  if (attention->key_offsets) {
    score_in_place(attention, find_head(worker, &attention->keys.view, head), box, scores);
  } else {
    multiply(attention, worker, (ing_cpu_gemm){box.data, attention->queries.row_offsets, .rows = box.rows},
             &attention->keys, scores);
  }
  if (attention->score) {
    ing_cpu_run_region(attention->score, worker, (ing_cpu_region){row, box.rows, 0, keys}, scores);
  }
  for (int64_t r = 0; r < box.rows; r++) {
    void *line = scores.data + r * scores.pitch;
    const bool is_f32 = attention->dtype == ING_F32;
    const double sum = is_f32 ? attention->kernels->exponentiate(line, keys) : exponentiate_f64(line, keys);
    const double scale = sum == 0 && (keys == 0 || attention->zero_if_masked) ? 0 : 1 / sum;
    if (is_f32) {
      ((float *)scales.data)[r] = (float)scale;
    } else {
      ((double *)scales.data)[r] = scale;
    }
  }
  const ing_cpu_gemm weighing = {scores.data,
                                 attention->score_offsets,
                                 .rows = box.rows,
                                 .depth = keys,
                                 .b = find_head(worker, &attention->values.view, head),
                                 .cols = width,
                                 .b_pitch = attention->values.weights.depth_stride,
                                 .out = {sums.data, sums.pitch}};
  if (attention->key_offsets) {
    attention->kernels->unpacked_gemm(&weighing);
  } else {
    multiply(attention, worker, weighing, &attention->values, sums);
  }
  attention->multiply((ing_cpu_block[]){sums, sums, scales}, box.rows, width);
  ing_cpu_close_output(&attention->epilogue, worker, &(ing_cpu_output){sums.data, sums.pitch},
                       (ing_cpu_region){row, box.rows, 0, width});
}

static operand bind_operand(ing_cpu_binder *binder, const ing_access *access, bool is_transposed, int64_t *used) {
  operand x = {.view = ing_cpu_bind_view(binder, access)};
  const int depth = x.view.rank - 2 + is_transposed, col = x.view.rank - 1 - is_transposed;
  x.weights = (ing_cpu_weights){x.view.dtype, .depth = x.view.shape[depth], .depth_stride = x.view.strides[depth],
                                .cols = x.view.shape[col], .col_stride = x.view.strides[col]};
  x.panels = ing_cpu_lay_out_panels(binder->kernels, ing_compute_type(x.view.dtype), x.weights.depth, x.weights.cols);
  x.at = ing_cpu_reserve(binder, used, x.panels.matrix_bytes);
  return x;
}

static const ing_cpu_vm *bind_score(ing_cpu_binder *binder, const ing_cpu_code *code, int64_t keys) {
  if (keys == 0 || code->task->score->op == ING_X_RESULT) {
    return NULL;
  }
  const int last = code->task->space.rank - 1;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, &code->task->space, extents);
  extents[last] = keys;
  return ing_cpu_bind_matrix_vm(binder, code, extents);
}

static void cut_queries(ing_cpu_binder *binder, bound_attention *attention, int64_t wanted, int64_t *used) {
  const ing_cpu_view *q = &attention->q;
  const int64_t count = q->shape[q->rank - 2], size = attention->size;
  attention->queries =
      ing_cpu_describe_rows(count, q->strides[q->rank - 2], q->shape[q->rank - 1], q->strides[q->rank - 1], q->dtype);
  attention->score_pitch = ing_round_up(attention->keys.panels.cols * size, 64) | 64;
  const int64_t fitting = ing_min(SCORE_BYTES / attention->score_pitch, ing_divide_up(count, wanted));
  ing_cpu_cut_boxes(binder, &attention->queries, ing_cpu_clamp(fitting, 24, 48));
  const int64_t rows = attention->queries.length;
  attention->score_offsets = ing_cpu_list_offsets(binder->arena, &rows, &attention->score_pitch, 1);
  attention->box_at = ing_cpu_reserve(binder, used, attention->queries.copy_bytes);
  attention->scores_at = ing_cpu_reserve(binder, used, rows * attention->score_pitch);
  attention->scales_at = ing_cpu_reserve(binder, used, rows * size);
  attention->sums_at = ing_cpu_reserve(binder, used, rows * attention->values.panels.cols * size);
}

static void bind_attention(ing_cpu_binder *binder, const void *state) {
  const attention_plan *plan = state;
  const ing_task *task = plan->score->task;
  const int rank = task->space.rank;
  int64_t extents[ING_MAX_RANK], used = 0;
  ing_cpu_bind_shape(binder, &task->space, extents);
  if (ing_cpu_product(extents, rank) == 0) {
    return;
  }
  bound_attention *attention = ING_NEW(binder->arena, bound_attention, 1);
  attention->kernels = binder->kernels;
  attention->zero_if_masked = task->zero_if_masked;
  attention->q = ing_cpu_bind_view(binder, &task->operands.items[0]);
  attention->dtype = ing_compute_type(attention->q.dtype);
  attention->size = (int64_t)ing_dtype_size(attention->dtype);
  attention->gemm = binder->kernels->find_gemm(attention->dtype);
  attention->multiply = ing_cpu_find_op(binder->kernels, ING_X_MUL, attention->dtype);
  attention->keys = bind_operand(binder, &task->operands.items[1], true, &used);
  attention->values = bind_operand(binder, &task->operands.items[2], false, &used);
  const ing_cpu_weights *k = &attention->keys.weights, *v = &attention->values.weights;
  if (extents[rank - 2] <= ING_CPU_UNPACKED_ROWS && k->dtype == ING_F32 && v->dtype == ING_F32 &&
      k->depth_stride == 4 && v->col_stride == 4) {
    attention->key_offsets = ing_cpu_list_offsets(binder->arena, &(int64_t){KEYS_AT_ONCE}, &k->col_stride, 1);
  }
  attention->score = bind_score(binder, plan->score, attention->keys.panels.cols);
  attention->epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, attention->dtype);

  const int64_t heads = ing_cpu_product(extents, rank - 2);
  const double bytes = (double)(attention->keys.panels.matrix_bytes + attention->values.panels.matrix_bytes);
  const double cycles = (double)heads * bytes * ((double)extents[rank - 2] / (6.0 * binder->kernels->lanes) + 0.2);
  cut_queries(binder, attention, ing_divide_up(ing_cpu_job_target(binder, cycles), heads), &used);
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_attention, attention, heads * attention->queries.count}, cycles);
}

ing_cpu_step ing_cpu_plan_attention(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind != ING_TASK_ATTENTION) {
    return (ing_cpu_step){0};
  }
  attention_plan *plan = ING_NEW(planner->arena, attention_plan, 1);
  plan->epilogue = ing_cpu_plan_epilogue(planner, task, false);
  plan->score = ing_cpu_plan_value(planner, task, task->score);
  ing_cpu_use_operands(planner, task);
  return ing_cpu_make_step(planner, bind_attention, plan, "attention");
}
