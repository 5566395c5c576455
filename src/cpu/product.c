// Matrix products and direct convolutions, of any type.
//
// A job multiplies one box of rows by a range of panels. The box stays in the L2 cache while each panel passes through
// it, and the next panel is fetched meanwhile, so weights that come from memory cost no time.
#include <string.h>

#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/gate.h"
#include "cpu/narrow_panels.h"
#include "cpu/neighbours.h"
#include "cpu/pairs.h"
#include "schedule/access.h"

#define BLOCK_BYTES (192 << 10)  // of weights in use at once; as much again is on its way
#define BOX_BYTES (256 << 10)
#define FEWEST_BOX_ROWS 24
#define FEWEST_OWN_ROWS 80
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

typedef struct bound_product {
  const ing_cpu_kernels *kernels;
  ing_cpu_gemm_kernel *gemm;
  ing_cpu_epilogue epilogue;
  ing_cpu_view a, b;
  ing_cpu_boxes boxes;
  ing_cpu_weights weights;  // with the strides of `packed`, if there is that
  ing_cpu_panels panels;
  const char *packed;
  const ing_cpu_pairs *pairs;
  const ing_cpu_vm *prologue;
  const ing_cpu_gate *gate;  // if not NULL, it stands in for the prologue
  // Rows that are computed, scaled or joined go to scratch.
  ing_cpu_boxes own;
  // A batch is a matmul's position on its batch axes, or a convolution's group.
  int64_t a_batch_strides[ING_MAX_RANK], batch_rows, batch_cols;
  int64_t block_depth;
  int64_t job_panels, panel_ranges;
  int64_t panel_turns;
  bool fetches_rows;  // unless a box is so large that the next would push it out
  bool is_unpacked;   // b is read where it lies
  bool
      alternates;  // between runs, the order of the panels turns round, so that it starts with those still in the cache
  bool finishes_at_once;  // a job's sums are so few that its vector program runs once, for all the panels
  bool requantizes;       // the kernel finishes each tile of sums as it is made
  bool is_large;          // what it reads and writes is worth fetching ahead
  bool is_panel_major;    // neighbouring jobs share their weights, rather than their rows
  int64_t box_at, own_at, terms_at, sums_at, panel_at, gated_at;  // in scratch
} bound_product;

static bool uses_tiles(const bound_product *product) {
  return product->panels.multiplier && product->panels.multiplier->join_segments;
}

static int64_t skip_idle(const ing_cpu_boxes *boxes, const ing_cpu_box *box, int64_t segment) {
  while (segment < boxes->segments && ing_cpu_is_idle(boxes, box, segment)) {
    segment++;
  }
  return segment;
}

// Multiplies by one panel, a block at a time. `limit` is where the weights that this thread may want next end.
static void multiply_panel(const bound_product *product, const ing_cpu_box *box, ing_cpu_gemm *given, int64_t pitch,
                           const char *limit) {
  const ing_cpu_boxes *boxes = product->own.row_offsets ? &product->own : &product->boxes;
  const int64_t rows = boxes->segments * boxes->segment_depth;
  if (rows <= product->block_depth && !box->has_idle_taps) {
    given->upcoming = given->b + rows * pitch;
    given->upcoming_bytes = ing_cpu_min(limit - given->upcoming, rows * pitch);
    product->gemm(given);
    return;
  }
  const ing_cpu_gemm whole = *given;
  ing_cpu_gemm gemm = whole;
  const int64_t depth = boxes->segment_depth, part = ing_cpu_min(depth, product->block_depth);
  const int64_t together = part == depth ? product->block_depth / ing_cpu_max(depth, 1) : 1;
  for (int64_t segment = skip_idle(boxes, box, 0), next = 0; segment < boxes->segments; segment = next) {
    gemm.segment_offsets = boxes->segment_offsets + segment;
    gemm.segments = ing_cpu_min(boxes->segments - segment, together);
    for (int64_t i = 1; box->has_idle_taps && i < gemm.segments; i++) {
      gemm.segments = ing_cpu_is_idle(boxes, box, segment + i) ? i : gemm.segments;
    }
    next = skip_idle(boxes, box, segment + gemm.segments);
    int64_t k = 0;
    do {
      gemm.a = whole.a + k * boxes->size;
      gemm.b = whole.b + (segment * depth + k) * pitch;
      gemm.depth = ing_cpu_min(depth - k, part);
      k += gemm.depth;
      const bool is_last = k == depth && next == boxes->segments;
      gemm.out = is_last ? whole.out : (ing_cpu_output){whole.out.data, whole.out.pitch};
      gemm.requantizing = is_last ? whole.requantizing : NULL;
      gemm.col_scales = is_last ? whole.col_scales : NULL;
      gemm.upcoming = whole.b + (k == depth ? next * depth : segment * depth + k) * pitch;
      gemm.upcoming_bytes = ing_cpu_min(limit - gemm.upcoming, gemm.segments * gemm.depth * pitch);
      product->gemm(&gemm);
      gemm.resumes = true;
    } while (k < depth);
  }
}

typedef struct product_job {
  int64_t batch, box, first_panel, end_panel;
} product_job;

static product_job find_job(const bound_product *product, int64_t job) {
  const int64_t boxes = product->boxes.count, ranges = product->panel_ranges, rest = job % (boxes * ranges);
  const int64_t first = (product->is_panel_major ? rest / boxes : rest % ranges) * product->job_panels;
  return (product_job){job / (boxes * ranges), product->is_panel_major ? rest % boxes : rest / ranges, first,
                       ing_cpu_min(first + product->job_panels, product->panels.count)};
}

static const char *find_input(const bound_product *product, const ing_cpu_worker *worker, int64_t batch) {
  return ing_cpu_address(worker, &product->a) +
         ing_cpu_offset(batch, product->weights.batch_extents, product->a_batch_strides, product->weights.batch_rank);
}

static ing_cpu_region find_region(const bound_product *product, int64_t batch, ing_cpu_box box, int64_t first_panel,
                                  int64_t end_panel) {
  const int64_t col = first_panel * product->panels.width;
  return (ing_cpu_region){batch * product->batch_rows + box.row, box.rows, batch * product->batch_cols + col,
                          ing_cpu_min(end_panel * product->panels.width, product->panels.cols) - col};
}

// While a panel is multiplied, the next one's part of the output is fetched; during the last, the next box is too.
static void plan_fetches(const bound_product *product, const ing_cpu_worker *worker, int64_t number, int64_t panel,
                         ing_cpu_box box, ing_cpu_fetcher *fetcher) {
  const product_job job = find_job(product, number), next = find_job(product, number + 1);
  const bool is_last = panel + 1 == job.end_panel;
  ing_cpu_restart_fetcher(fetcher);
  if (!is_last) {
    ing_cpu_fetch_output(&product->epilogue, worker, find_region(product, job.batch, box, panel + 1, panel + 2),
                         fetcher);
  } else {
    const bool wants_rows = (next.box != job.box || next.batch != job.batch) && product->fetches_rows;
    box = ing_cpu_fetch_box(&product->boxes, find_input(product, worker, next.batch), next.box,
                            wants_rows ? fetcher : NULL);
    ing_cpu_fetch_output(&product->epilogue, worker,
                         find_region(product, next.batch, box, next.first_panel, next.first_panel + 1), fetcher);
  }
  ing_cpu_pace_fetcher(fetcher, product->panel_turns);
}

// Leaves the factors or the weights for a box's image in scratch, unless those of the worker's last box will do.
static void apply_gate(const bound_product *product, const ing_cpu_worker *worker, int64_t box) {
  const int64_t image_boxes = product->boxes.count / product->gate->images, image = box / image_boxes;
  char *gated = worker->scratch + product->gated_at;
  if (worker->prepared >= 0 && worker->prepared / image_boxes == image) {
    return;
  }
  if (product->pairs) {
    ing_cpu_gate_factors(product->gate, worker, image, product->pairs, gated);
  } else {
    ing_cpu_gate_weights(product->gate, worker, image, &product->panels, product->packed, gated);
  }
}

// Returns a product with only its rows set.
static ing_cpu_gemm prepare_rows(const bound_product *product, ing_cpu_worker *worker, product_job job,
                                 ing_cpu_box *out_box) {
  const ing_cpu_weights *weights = &product->weights;
  if (product->gate) {
    apply_gate(product, worker, job.box);
  }
  const bool is_prepared = worker->prepared == job.batch * product->boxes.count + job.box;
  worker->prepared = job.batch * product->boxes.count + job.box;
  const ing_cpu_box box = *out_box = ing_cpu_open_box(&product->boxes, find_input(product, worker, job.batch), job.box,
                                                      worker->scratch + product->box_at, is_prepared);

  const ing_cpu_block own = {worker->scratch + product->own_at, product->own.distances[0], 4};
  ing_cpu_row_terms *terms = (ing_cpu_row_terms *)(worker->scratch + product->terms_at);
  const ing_cpu_boxes *boxes = &product->boxes;
  const ing_cpu_gemm given = {box.data, boxes->row_offsets, boxes->segment_offsets,
                              box.rows, boxes->segments,    boxes->segment_depth};
  const ing_cpu_gemm made = {
      own.data,          product->own.row_offsets, product->own.segment_offsets, box.rows, 1, product->panels.rows,
      .row_terms = terms};
  if (product->prologue && !is_prepared) {
    ing_cpu_run_region(product->prologue, worker,
                       (ing_cpu_region){job.batch * product->batch_rows + box.row, box.rows, 0, weights->depth}, own);
  }
  if (product->pairs && !is_prepared) {
    const float *factors = product->gate ? (float *)(worker->scratch + product->gated_at) : product->pairs->factors;
    product->kernels->pair_rows(product->prologue ? &made : &given, factors, own, terms);
  }
  if (uses_tiles(product) && !is_prepared) {
    product->panels.multiplier->join_segments(&given, own);
  }
  return product->own.row_offsets ? made : given;
}

static void run_product(const void *state, ing_cpu_worker *worker, int64_t number) {
  const bound_product *product = state;
  const ing_cpu_weights *weights = &product->weights;
  const ing_cpu_panels *panels = &product->panels;
  const product_job job = find_job(product, number);
  const char *packed = product->gate && !product->pairs ? worker->scratch + product->gated_at : product->packed;
  const char *b = (packed ? packed : ing_cpu_address(worker, &product->b)) +
                  ing_cpu_offset(job.batch, weights->batch_extents, weights->batch_strides, weights->batch_rank);
  ing_cpu_box box;
  ing_cpu_fetcher fetcher;
  ing_cpu_gemm gemm = prepare_rows(product, worker, job, &box);
  gemm.fetcher = product->is_large ? &fetcher : NULL;

  gemm.b_pitch = product->is_unpacked ? weights->depth_stride : panels->rows * panels->size;
  const ing_cpu_region whole = find_region(product, job.batch, box, job.first_panel, job.end_panel);
  char *sums = worker->scratch + product->sums_at;
  const bool is_reversed = product->alternates && worker->is_odd_run;

  for (int64_t turn = job.first_panel; turn < job.end_panel; turn++) {
    const int64_t panel = is_reversed ? job.first_panel + job.end_panel - 1 - turn : turn;
    const int64_t pitch = product->is_unpacked ? gemm.b_pitch : ing_cpu_panel_pitch(panels, panel);
    const ing_cpu_region region = find_region(product, job.batch, box, panel, panel + 1);
    const bool is_ready = product->packed || product->is_unpacked;
    gemm.b = is_ready ? b + panel * panels->panel_bytes : worker->scratch + product->panel_at;
    gemm.cols = region.cols;
    ing_cpu_open_output(&product->epilogue, worker, region.row, region.col,
                        sums + (product->finishes_at_once ? region.col - whole.col : 0) * panels->size,
                        (product->finishes_at_once ? whole.cols : region.cols) * panels->size, &gemm.out);
    if (product->pairs) {
      gemm.col_terms = product->pairs->col_terms + panel * panels->width;
      gemm.col_scales = product->pairs->col_scales + panel * panels->width;
    } else {
      gemm.col_terms = (const float *)(gemm.b + panels->rows * pitch);
    }
    ing_cpu_requantizing requantizing;
    if (product->requantizes) {
      requantizing = ing_cpu_start_requantizing(&product->epilogue, worker, region);
      gemm.requantizing = &requantizing;
    }
    if (product->is_large) {
      plan_fetches(product, worker, number, panel, box, &fetcher);
    }
    if (!is_ready) {
      ing_cpu_pack_panel(product->kernels, weights, panels, b, panel, worker->scratch + product->panel_at);
    }
    multiply_panel(product, &box, &gemm, pitch,
                   product->packed && !product->alternates ? b + panels->matrix_bytes : gemm.b);
    if (!product->finishes_at_once && !product->requantizes) {
      ing_cpu_close_output(&product->epilogue, worker, &gemm.out, region);
    }
  }
  if (product->finishes_at_once) {
    ing_cpu_close_output(&product->epilogue, worker, &(ing_cpu_output){sums, whole.cols * panels->size}, whole);
  }
}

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

static void describe_input(const ing_cpu_binder *binder, const ing_task *task, bound_product *product) {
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
  const bool is_thin = dtype == ING_F32 && weights->cols <= ing_cpu_min(kernels->lanes / 4, ING_CPU_DOT_COLUMNS) &&
                       weights->depth >= kernels->lanes && rows >= 4 * kernels->lanes;
  return is_thin ? ing_cpu_lay_out_columns(kernels, rows, weights->cols)
                 : ing_cpu_lay_out_panels(kernels, dtype, rows, weights->cols);
}

static void describe_weights(const ing_cpu_binder *binder, const product_plan *plan, bound_product *product) {
  const ing_task *task = plan->epilogue.code->task;
  ing_cpu_weights *weights = &product->weights;
  *weights = describe_taps(task, &product->b);
  product->pairs = plan->pairs && !plan->pairs->is_wild ? plan->pairs : NULL;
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

// A length of boxes near the wanted one that gives each thread exactly its part of the rows, as the steps around do.
static int64_t divide_share(int64_t rows, int threads, int64_t wanted, int64_t most) {
  const int64_t share = ing_cpu_ceil_div(rows, threads);
  for (int64_t length = ing_cpu_min(2 * wanted + 1, most); 2 * length > wanted && length >= FEWEST_BOX_ROWS; length--) {
    if (share % length == 0) {
      return length;
    }
  }
  return ing_cpu_max(ing_cpu_even_part(share, wanted), ing_cpu_min(wanted, FEWEST_BOX_ROWS));
}

// Returns the number of jobs in a batch.
static int64_t cut_jobs(ing_cpu_binder *binder, bound_product *product, int64_t rows, int64_t wanted) {
  const ing_cpu_panels *panels = &product->panels;
  const int64_t row_bytes =
      (product->pairs ? panels->rows : product->boxes.depth) * (int64_t)ing_dtype_size(product->boxes.computed) +
      panels->width * panels->size;
  // Weights that do not fit the cache are fetched again for each box, so boxes are then as large as is useful.
  const bool is_heavy = panels->matrix_bytes > 2 * BLOCK_BYTES || !product->packed;
  int64_t most_rows = is_heavy ? (product->pairs && panels->rows > 4096 ? 128 : 256)
                               : ing_cpu_clamp(BOX_BYTES / 8 / row_bytes, 48, 240);
  if (product->epilogue.requantizer && !is_heavy) {
    most_rows = ing_cpu_clamp(BOX_BYTES / 8 / (row_bytes - 3 * panels->width), 48, 960);  // the outputs are bytes too
  }
  if (uses_tiles(product)) {
    const int64_t block = 2 * ING_CPU_TILE_SIDE;
    most_rows =
        ing_cpu_clamp((is_heavy ? 2 * BOX_BYTES : BOX_BYTES / 8) / (panels->rows * 4 + 64) / block, 2, 8) * block;
  }
  // Threads divide the larger operand between them, unless each has rows enough to hide the fetching of all the
  // weights: then the rows stay with the core that made them.
  const bool has_more_weights = wanted > 1 && rows * product->boxes.depth < panels->rows * panels->cols;
  const bool keeps_rows = product->packed && !panels->multiplier && rows >= binder->threads * FEWEST_OWN_ROWS;
  product->is_panel_major = has_more_weights && !keeps_rows;
  const int64_t wanted_boxes = product->is_panel_major ? wanted / 2 / panels->count
                               : has_more_weights      ? ing_cpu_min(wanted, binder->threads)
                                                       : wanted;
  const int64_t length =
      ing_cpu_clamp(ing_cpu_ceil_div(rows, ing_cpu_max(wanted_boxes, 1)), FEWEST_BOX_ROWS, most_rows);
  const bool is_divided =
      wanted > 1 && !product->is_panel_major && (product->boxes.rank == 1 || product->gate) && !uses_tiles(product);
  most_rows = is_divided ? divide_share(rows, binder->threads, length, most_rows + most_rows / 4) : length;
  most_rows = product->gate ? ing_cpu_min(most_rows, product->gate->image_rows) : most_rows;
  ing_cpu_cut_boxes(binder, &product->boxes, most_rows);
  const int64_t ranges = ing_cpu_ceil_div(wanted, product->boxes.count);
  product->job_panels = ing_cpu_ceil_div(panels->count, ranges);
  product->panel_ranges = ing_cpu_ceil_div(panels->count, product->job_panels);
  const int64_t depth = product->pairs ? panels->rows : ing_cpu_max(product->boxes.segment_depth, 1);
  const int64_t deepest = BLOCK_BYTES / (panels->width * panels->size) / 16 * 16;
  product->block_depth = depth > deepest ? ing_cpu_round_up(ing_cpu_even_part(depth, deepest), 16) : deepest;
  product->block_depth = uses_tiles(product) ? ing_cpu_max(panels->rows, 1) : product->block_depth;
  return product->boxes.count * product->panel_ranges;
}

static void lay_out_scratch(ing_cpu_binder *binder, bound_product *product) {
  const ing_cpu_panels *panels = &product->panels;
  const int64_t rows = product->boxes.length * product->boxes.inner_rows;
  int64_t used = 0;
  product->box_at = ing_cpu_reserve(binder, &used, product->boxes.copy_bytes);
  const int64_t sum_bytes = product->epilogue.vm ? rows * panels->width * panels->size : 0;
  product->requantizes = product->epilogue.requantizer && panels->multiplier;
  product->finishes_at_once =
      !product->requantizes && rows < FEWEST_BOX_ROWS && sum_bytes * product->job_panels <= BLOCK_BYTES;
  product->sums_at = ing_cpu_reserve(binder, &used, sum_bytes * (product->finishes_at_once ? product->job_panels : 1));
  product->panel_at = ing_cpu_reserve(binder, &used, product->packed ? 0 : panels->panel_bytes);
  if (product->gate) {
    product->gated_at = ing_cpu_reserve(binder, &used, product->pairs ? panels->rows * 4 : panels->matrix_bytes);
  }
  if (product->pairs || product->prologue || uses_tiles(product)) {
    // Rows that lie a power of two apart would compete for one set of the cache.
    const int64_t pitch =
        uses_tiles(product) ? (panels->rows * 4 + 64) | 64 : panels->rows * 4 + (panels->rows % 256 == 0 ? 64 : 0);
    const int64_t room = ing_cpu_round_up(rows, uses_tiles(product) ? ING_CPU_TILE_SIDE : 1);
    product->own = ing_cpu_describe_rows(room, pitch, panels->rows, 4, ING_F32);
    ing_cpu_cut_boxes(binder, &product->own, room);
    product->own_at = ing_cpu_reserve(binder, &used, room * product->own.distances[0]);
    product->terms_at = ing_cpu_reserve(binder, &used, rows * (int64_t)sizeof(ing_cpu_row_terms));
  }
}

static void choose_kernel(const ing_cpu_binder *binder, const ing_task *task, bound_product *product) {
  const ing_cpu_kernels *kernels = binder->kernels;
  ing_cpu_panels *panels = &product->panels;
  const bool has_few_rows = task->kind == ING_TASK_MATMUL && product->batch_rows <= ING_CPU_UNPACKED_ROWS;
  product->alternates =
      has_few_rows && product->packed && panels->matrix_bytes <= (int64_t)binder->threads * ALTERNATING_BYTES;
  product->is_unpacked = has_few_rows && !product->packed && !panels->is_by_column && product->b.dtype == ING_F32 &&
                         !panels->multiplier && product->weights.col_stride == 4;
  if (product->is_unpacked) {
    panels->width = ing_cpu_round_up(ing_cpu_min(ing_cpu_ceil_div(panels->cols, binder->threads), WIDEST_UNPACKED), 64);
    panels->count = ing_cpu_ceil_div(panels->cols, panels->width);
    panels->panel_bytes = panels->width * 4;
    product->gemm = kernels->unpacked_gemm;
  } else if (product->pairs || panels->is_by_column) {
    product->gemm = product->pairs ? kernels->paired_gemm : kernels->dot_gemm;
  } else {
    product->gemm = panels->multiplier ? panels->multiplier->gemm : kernels->find_gemm(product->boxes.computed);
  }
}

static void set_up_fetching(bound_product *product, int64_t outputs) {
  const ing_cpu_panels *panels = &product->panels;
  const int64_t rows = product->boxes.length * product->boxes.inner_rows,
                row_bytes = product->boxes.elements * panels->size;
  const int64_t height =
      uses_tiles(product)
          ? 2 * ING_CPU_TILE_SIDE
          : product->kernels->tile_heights[ing_cpu_min(panels->width / panels->lanes, product->kernels->panel_vectors)];
  product->is_large =
      !product->is_unpacked && outputs * panels->size + outputs / panels->cols * row_bytes > ING_CPU_FETCH_THRESHOLD;
  product->fetches_rows = rows * row_bytes <= BOX_BYTES;
  product->panel_turns =
      ing_cpu_ceil_div(rows, height) * ing_cpu_ceil_div(ing_cpu_max(panels->rows, 1), product->block_depth);
}

static void bind_product(ing_cpu_binder *binder, const void *state) {
  const product_plan *plan = state;
  const ing_task *task = plan->epilogue.code->task;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, &task->space, extents);
  const int64_t count = ing_cpu_product(extents, task->space.rank);
  if (count == 0) {
    return;
  }
  bound_product *product = ING_NEW(binder->arena, bound_product, 1);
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
  const int64_t wanted = ing_cpu_ceil_div(ing_cpu_job_target(binder, cycles), batches);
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
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_product, product, jobs}, cycles);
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
