// Plans matrix products and direct convolutions, of any type, and cuts them into jobs.
#include "cpu/product.h"

#include <string.h>

#include "cpu/neighbours.h"
#include "schedule/access.h"
#define BLOCK_BYTES (192 << 10)  // of weights in use at once; as much again is on its way
#define BOX_BYTES (256 << 10)
#define FEWEST_BOX_ROWS 24
#define FEWEST_OWN_ROWS 80
#define SHARED_WEIGHT_BYTES (1 << 20)  // that every thread can fetch in the time of a few rows
#define LARGEST_PROLOGUE 9
#define WIDEST_UNPACKED 1024
#define ALTERNATING_BYTES (2 << 20)

typedef struct product_plan {
  ing_dtype dtype;                       // of the sums
  const ing_cpu_multiplier *multiplier;  // for narrower operands; or NULL
  ing_cpu_epilogue_plan epilogue;
  const char *packed;  // NULL if the weights are packed during the run
  ing_cpu_view packed_view;
  const ing_cpu_pairs *pairs;    // or NULL
  const ing_cpu_code *prologue;  // if not NULL, it computes the rows
} product_plan;

// An image of a few planes is read as it lies: its channels count as one more axis of taps, before the spatial ones.
static bool is_planar(const ing_task *task) {
  const ing_access *x = &task->operands.items[0], *w = &task->operands.items[1];
  const int last = x->rank - 1;
  return task->kind == ING_TASK_CONV && task->groups == 1 && x->rank < ING_MAX_RANK && ing_dtype_is_float(x->dtype) &&
         !ing_access_is_dense(x, last) && ing_dim_is(x->strides[last - 1], 1) && ing_dim_upper(w->shape[last]) <= 4 &&
         ing_dim_lower(w->shape[last]) > 0;
}

static ing_cpu_weights describe_taps(const ing_task *task, const ing_cpu_view *view) {
  ing_cpu_weights weights = ing_cpu_describe_weights(task, view);
  if (is_planar(task)) {
    memmove(weights.tap_extents + 1, weights.tap_extents, (size_t)weights.tap_rank * sizeof(int64_t));
    memmove(weights.tap_strides + 1, weights.tap_strides, (size_t)weights.tap_rank++ * sizeof(int64_t));
    weights.tap_extents[0] = weights.depth;
    weights.tap_strides[0] = weights.depth_stride;
    weights.depth = 1;
  }
  return weights;
}

static void describe_input(const ing_cpu_binder *binder, const ing_task *task, ing_cpu_bound_product *product) {
  const ing_cpu_view *a = &product->a;
  ing_cpu_boxes *boxes = &product->boxes;
  const int last = a->rank - 1;
  *boxes = ing_cpu_describe_rows(a->shape[last - 1], a->strides[last - 1], product->weights.depth, a->strides[last],
                                 a->dtype);
  if (product->gate) {
    *boxes = ing_cpu_describe_gated_rows(product->gate);
    product->a = product->gate->rows;
  }
  boxes->skips_taps = !product->pairs;  // whose column terms count every tap
  if (product->panels.multiplier) {
    ing_cpu_narrow_boxes(boxes, product->panels.multiplier, task->window.pad_value);
  }
  if (task->kind == ING_TASK_CONV) {
    boxes->rank = ing_cpu_find_sweeps(binder, task, a, boxes->sweeps);
    if (is_planar(task)) {
      memmove(boxes->sweeps + 2, boxes->sweeps + 1, (size_t)(boxes->rank++ - 1) * sizeof *boxes->sweeps);
      boxes->sweeps[1] = (ing_cpu_sweep){1, a->shape[last], a->shape[last], 1, 1, 0, a->strides[last]};
      boxes->depth_stride = a->size;
    }
    product->a_batch_strides[0] = boxes->depth * boxes->depth_stride;
    product->batch_cols = product->weights.cols;
    return;
  }
  product->batch_rows = a->shape[last - 1];
  for (int axis = 0; axis < last - 1; axis++) {
    product->a_batch_strides[axis] = a->strides[axis];
  }
}

static ing_cpu_panels lay_out(const ing_cpu_kernels *kernels, const product_plan *plan,
                              const ing_cpu_weights *weights) {
  if (plan->multiplier) {
    return ing_cpu_lay_out_for_multiplier(kernels, plan->multiplier, weights);
  }
  const ing_dtype dtype = plan->dtype;
  const int64_t rows = ing_cpu_product(weights->tap_extents, weights->tap_rank) * weights->depth;
  const bool is_thin = dtype == ING_F32 && weights->cols <= ing_min(kernels->lanes / 4, ING_CPU_DOT_COLUMNS) &&
                       weights->depth >= kernels->lanes && rows >= 4 * kernels->lanes;
  return is_thin ? ing_cpu_lay_out_columns(kernels, rows, weights->cols)
                 : ing_cpu_lay_out_panels(kernels, dtype, rows, weights->cols);
}

static void describe_weights(const ing_cpu_binder *binder, const product_plan *plan, ing_cpu_bound_product *product) {
  const ing_task *task = plan->epilogue.code->task;
  ing_cpu_weights *weights = &product->weights;
  *weights = describe_taps(task, &product->b);
  product->pairs = plan->pairs && !*plan->pairs->is_wild ? plan->pairs : NULL;
  product->panels = plan->pairs ? plan->pairs->panels : lay_out(binder->kernels, plan, weights);
  product->packed = plan->packed;
  if (plan->packed) {
    const ing_cpu_weights packed = ing_cpu_describe_weights(task, &plan->packed_view);
    for (int64_t axis = weights->batch_rank - 1, bytes = product->panels.matrix_bytes; axis >= 0; axis--) {
      weights->batch_strides[axis] = packed.batch_extents[axis] > 1 ? bytes : 0;
      bytes *= packed.batch_extents[axis];
    }
  }
}

// A length of boxes near the wanted one that gives each thread exactly its part of the rows, as the steps around do. A
// box holds whole lines.
static int64_t divide_share(int64_t rows, int64_t line, int threads, int64_t wanted, int64_t most) {
  const int64_t share = ing_divide_up(rows / line, threads);
  for (int64_t lines = ing_min(2 * wanted + 1, most) / line;
       2 * lines * line > wanted && lines * line >= FEWEST_BOX_ROWS; lines--) {
    if (share % lines == 0) {
      return lines * line;
    }
  }
  return line > 1 ? wanted : ing_max(ing_cpu_even_part(share, wanted), ing_min(wanted, FEWEST_BOX_ROWS));
}

// Returns the number of jobs in a batch.
static int64_t cut_jobs(ing_cpu_binder *binder, ing_cpu_bound_product *product, int64_t rows, int64_t wanted) {
  const ing_cpu_panels *panels = &product->panels;
  const int64_t row_bytes =
      (product->pairs ? panels->rows : product->boxes.depth) * (int64_t)ing_dtype_size(product->boxes.computed) +
      panels->width * panels->size;
  // Weights that do not fit the cache are fetched again for each box, so boxes are then as large as is useful.
  const bool is_heavy = panels->matrix_bytes > 2 * BLOCK_BYTES || !product->packed;
  int64_t most_rows = is_heavy ? (product->pairs && panels->rows > 4096 ? 128 : 256)
                               : ing_cpu_clamp(BOX_BYTES / 4 / row_bytes, 48, 960);
  if (product->epilogue.requantizer &&
      ing_cpu_is_common_ending(&product->epilogue.requantizer->how, binder->kernels->panel_vectors) && !is_heavy) {
    most_rows = ing_cpu_clamp(BOX_BYTES / 8 / (row_bytes - 3 * panels->width), 48,
                              960);  // the outputs are bytes too
  }
  if (ing_cpu_uses_tiles(product)) {
    const int64_t block = 2 * ING_CPU_TILE_SIDE;
    most_rows =
        ing_cpu_clamp((is_heavy ? 2 * BOX_BYTES : BOX_BYTES / 8) / (panels->rows * 4 + 64) / block, 2, 8) * block;
  }
  // Threads divide the larger operand between them, unless each has rows enough to hide the fetching of all the
  // weights: then the rows stay with the core that made them.
  const bool has_more_weights = wanted > 1 && rows * product->boxes.depth < panels->rows * panels->cols;
  // A product in pairs also prepares each row that it takes, which counts where it has few columns.
  const bool has_dear_rows =
      product->pairs && panels->rows >= 2 * panels->cols && panels->matrix_bytes <= SHARED_WEIGHT_BYTES;
  const bool keeps_rows =
      product->packed && rows >= binder->threads * (has_dear_rows ? FEWEST_BOX_ROWS : FEWEST_OWN_ROWS);
  product->is_panel_major = has_more_weights && !keeps_rows;
  const int64_t wanted_boxes = product->is_panel_major ? wanted / 2 / panels->count
                               : has_more_weights      ? ing_min(wanted, binder->threads)
                                                       : wanted;
  const int64_t length = ing_cpu_clamp(ing_divide_up(rows, ing_max(wanted_boxes, 1)), FEWEST_BOX_ROWS, most_rows);
  const ing_cpu_boxes *boxes = &product->boxes;
  const int64_t line = boxes->rank == 1 || product->gate ? 1 : boxes->sweeps[boxes->rank - 1].outputs;
  const bool is_divided = wanted > 1 && !product->is_panel_major && !ing_cpu_uses_tiles(product);
  most_rows = is_divided ? divide_share(rows, line, binder->threads, length, most_rows + most_rows / 4) : length;
  most_rows = product->gate ? ing_min(most_rows, product->gate->image_rows) : most_rows;
  ing_cpu_cut_boxes(binder, &product->boxes, most_rows);
  const int64_t ranges = ing_divide_up(wanted, product->boxes.count);
  product->job_panels = ing_divide_up(panels->count, ranges);
  product->panel_ranges = ing_divide_up(panels->count, product->job_panels);
  const int64_t depth = product->pairs ? panels->rows : ing_max(product->boxes.segment_depth, 1);
  const int64_t deepest = BLOCK_BYTES / (panels->width * panels->size) / 16 * 16;
  product->block_depth = depth > deepest ? ing_round_up(ing_cpu_even_part(depth, deepest), 16) : deepest;
  product->block_depth = ing_cpu_uses_tiles(product) ? ing_max(panels->rows, 1) : product->block_depth;
  return product->boxes.count * product->panel_ranges;
}

static void lay_out_scratch(ing_cpu_binder *binder, ing_cpu_bound_product *product) {
  const ing_cpu_panels *panels = &product->panels;
  const int64_t rows = product->boxes.length * product->boxes.inner_rows;
  int64_t used = 0;
  product->box_at = ing_cpu_reserve(binder, &used, product->boxes.copy_bytes);
  const int64_t sum_bytes = product->epilogue.vm ? rows * panels->width * panels->size : 0;
  // Other endings run faster in one long loop over a box than tile by tile.
  const ing_cpu_requantizer_plan *ending = panels->multiplier ? product->epilogue.requantizer : NULL;
  product->requantizes = ending && (panels->multiplier->join_segments ||
                                    ing_cpu_is_common_ending(&ending->how, binder->kernels->panel_vectors));
  product->finishes_at_once =
      !product->requantizes && rows < FEWEST_BOX_ROWS && sum_bytes * product->job_panels <= BLOCK_BYTES;
  product->sums_at = ing_cpu_reserve(binder, &used, sum_bytes * (product->finishes_at_once ? product->job_panels : 1));
  product->panel_at = ing_cpu_reserve(binder, &used, product->packed ? 0 : panels->panel_bytes);
  if (product->gate) {
    product->gated_at = ing_cpu_reserve(binder, &used, product->pairs ? panels->rows * 4 : panels->matrix_bytes);
  }
  if (product->pairs || product->prologue || ing_cpu_uses_tiles(product)) {
    // Rows that lie a power of two apart would compete for one set of the cache.
    const int64_t pitch = ing_cpu_uses_tiles(product) ? (panels->rows * 4 + 64) | 64
                                                      : panels->rows * 4 + (panels->rows % 256 == 0 ? 64 : 0);
    const int64_t room = ing_round_up(rows, ing_cpu_uses_tiles(product) ? ING_CPU_TILE_SIDE : 1);
    product->own = ing_cpu_describe_rows(room, pitch, panels->rows, 4, ING_F32);
    ing_cpu_cut_boxes(binder, &product->own, room);
    product->own_at = ing_cpu_reserve(binder, &used, room * product->own.distances[0]);
    product->terms_at = ing_cpu_reserve(binder, &used, rows * (int64_t)sizeof(ing_cpu_row_terms));
  }
}

static void choose_kernel(const ing_cpu_binder *binder, const ing_task *task, ing_cpu_bound_product *product) {
  const ing_cpu_kernels *kernels = binder->kernels;
  ing_cpu_panels *panels = &product->panels;
  const bool has_few_rows = task->kind == ING_TASK_MATMUL && product->batch_rows <= ING_CPU_UNPACKED_ROWS;
  product->alternates =
      has_few_rows && product->packed && panels->matrix_bytes <= (int64_t)binder->threads * ALTERNATING_BYTES;
  product->is_unpacked = has_few_rows && !product->packed && !panels->is_by_column && product->b.dtype == ING_F32 &&
                         !panels->multiplier && product->weights.col_stride == 4;
  if (product->is_unpacked) {
    panels->width = ing_round_up(ing_min(ing_divide_up(panels->cols, binder->threads), WIDEST_UNPACKED), 64);
    panels->count = ing_divide_up(panels->cols, panels->width);
    panels->panel_bytes = panels->width * 4;
    product->gemm = kernels->unpacked_gemm;
  } else if (product->pairs || panels->is_by_column) {
    product->gemm = product->pairs ? kernels->paired_gemm : kernels->dot_gemm;
  } else {
    product->gemm = panels->multiplier ? panels->multiplier->gemm : kernels->find_gemm(product->boxes.computed);
  }
}

static void set_up_fetching(ing_cpu_bound_product *product, int64_t outputs) {
  const ing_cpu_panels *panels = &product->panels;
  const int64_t rows = product->boxes.length * product->boxes.inner_rows,
                row_bytes = product->boxes.elements * panels->size;
  const int64_t height =
      ing_cpu_uses_tiles(product)
          ? 2 * ING_CPU_TILE_SIDE
          : product->kernels->tile_heights[ing_min(panels->width / panels->lanes, product->kernels->panel_vectors)];
  product->is_large =
      !product->is_unpacked && outputs * panels->size + outputs / panels->cols * row_bytes > ING_CPU_FETCH_THRESHOLD;
  product->fetches_rows = rows * row_bytes <= BOX_BYTES;
  product->panel_turns = ing_divide_up(rows, height) * ing_divide_up(ing_max(panels->rows, 1), product->block_depth);
}

static void bind_product(ing_cpu_binder *binder, const void *state) {
  const product_plan *plan = state;
  const ing_task *task = plan->epilogue.code->task;
  int64_t extents[ING_MAX_RANK];
  const int64_t count = ing_cpu_bind_shape(binder, &task->space, extents);
  if (count == 0) {
    return;
  }
  ing_cpu_bound_product *product = ING_NEW(binder->arena, ing_cpu_bound_product, 1);
  product->kernels = binder->kernels;
  product->epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, plan->dtype);
  product->a = ing_cpu_bind_view(binder, &task->operands.items[0]);
  product->b = ing_cpu_bind_view(binder, &task->operands.items[1]);
  describe_weights(binder, plan, product);
  if (plan->prologue && plan->packed && task->batch_rank == 0) {
    product->gate = ing_cpu_bind_gate(binder, plan->prologue->task, &product->panels, product->pairs);
  }
  describe_input(binder, task, product);
  choose_kernel(binder, task, product);

  const ing_cpu_panels *panels = &product->panels;
  const int64_t batches = ing_cpu_product(product->weights.batch_extents, product->weights.batch_rank);
  const double cycles = (double)count * ((double)panels->rows / (2.0 * (double)panels->lanes) + 0.5) +
                        (double)batches * (double)panels->matrix_bytes / 8;
  const int64_t wanted = ing_divide_up(ing_cpu_job_target(binder, cycles), batches);
  const int64_t jobs = batches * cut_jobs(binder, product, count / batches / panels->cols, wanted);

  set_up_fetching(product, count);
  if (plan->prologue && !product->gate) {
    ing_cpu_bind_shape(binder, &plan->prologue->task->space, extents);
    product->prologue = ing_cpu_bind_matrix_vm(binder, plan->prologue, extents);
    // The rows are never stored, so `a` is free to say what to fetch for them.
    const ing_cpu_matrix source = ing_cpu_find_read_matrix(binder, plan->prologue->task);
    product->fetches_rows &=
        source.view && source.view->dtype == ING_F32 && source.pitch == product->boxes.sweeps[0].distance;
    product->a = source.view ? *source.view : product->a;
  }
  lay_out_scratch(binder, product);
  ing_cpu_add_phase(binder, (ing_cpu_phase){ing_cpu_run_product, product, jobs, ing_cpu_foresee_product}, cycles);
}

static void plan_weights(ing_cpu_planner *planner, const ing_task *task, product_plan *plan) {
  const ing_access *b = &task->operands.items[1];
  if (!ing_cpu_view_constant(planner, b, task->kind == ING_TASK_MATMUL ? b->rank - 2 : 0, &plan->packed_view)) {
    ing_cpu_use(planner, b);
    return;
  }
  const ing_cpu_weights weights = describe_taps(task, &plan->packed_view);
  const ing_cpu_panels panels = lay_out(planner->kernels, plan, &weights);
  plan->pairs = plan->multiplier ? NULL : ing_cpu_plan_pairs(planner, task, &plan->packed_view);
  plan->packed =
      plan->pairs ? plan->pairs->packed : ing_cpu_pack_constant(planner, &plan->packed_view, &weights, &panels);
}

static ing_cpu_step plan_product(ing_cpu_planner *planner, const ing_task *task, const ing_cpu_code *prologue) {
  product_plan *plan = ING_NEW(planner->arena, product_plan, 1);
  plan->dtype = ing_compute_type(task->operands.items[0].dtype);
  plan->multiplier = ing_cpu_choose_multiplier(planner, task);
  plan->epilogue = ing_cpu_plan_epilogue(planner, task, plan->dtype == ING_F32);
  plan->prologue = prologue;
  ing_cpu_use(planner, &task->operands.items[0]);
  plan_weights(planner, task, plan);
  const char *kernel = ing_arena_format(
      planner->arena, "%s%s_%s%s%s", prologue ? "map_" : "", task->kind == ING_TASK_CONV ? "conv" : "gemm",
      plan->multiplier ? plan->multiplier->name : ing_dtype_suffix(plan->dtype), plan->pairs ? "_paired" : "",
      plan->epilogue.is_usual || plan->epilogue.requantizer ? "" : "_program");
  return ing_cpu_make_step(planner, bind_product, plan, kernel);
}

// Threads that share a box each compute its rows, so the map has to be cheap: a gate, or a scale and a shift.
static bool is_prologue(const ing_task *task, const ing_task *next) {
  return next && next->kind == ING_TASK_MATMUL && next->multiply_type != ING_BF16 && next->weight_block == 0 &&
         task->writes.items[0].value->dtype == ING_F32 && task->writes.items[0].value->size <= LARGEST_PROLOGUE &&
         !ing_x_has(task->writes.items[0].value, ING_X_CHECK);
}

ing_cpu_step ing_cpu_plan_product(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind == ING_TASK_MAP && is_prologue(task, ing_cpu_sole_consumer(planner, task))) {
    const ing_cpu_code *prologue = ing_cpu_plan_value(planner, task, task->writes.items[0].value);
    return ing_cpu_absorb(planner, task, plan_product(planner, &task[1], prologue));
  }
  const bool is_product = task->kind == ING_TASK_MATMUL || task->kind == ING_TASK_CONV;
  return is_product ? plan_product(planner, task, NULL) : (ing_cpu_step){0};
}
