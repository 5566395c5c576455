// The jobs of a matrix product or a direct convolution.
#include "cpu/product.h"

static int64_t skip_idle(const ing_cpu_boxes *boxes, const ing_cpu_box *box, int64_t segment) {
  while (segment < boxes->segments && ing_cpu_is_idle(boxes, box, segment)) {
    segment++;
  }
  return segment;
}

// Multiplies by one panel, a block at a time. `after` are the weights that this thread will want next.
static void multiply_panel(const ing_cpu_bound_product *product, const ing_cpu_box *box, ing_cpu_gemm *given,
                           int64_t pitch, ing_cpu_bytes after) {
  const ing_cpu_boxes *boxes = product->own.row_offsets ? &product->own : &product->boxes;
  const int64_t rows = boxes->segments * boxes->segment_depth;
  if (rows <= product->block_depth && !box->has_idle_taps) {
    given->upcoming = after.data;
    given->upcoming_bytes = after.count;
    product->gemm(given);
    return;
  }
  const ing_cpu_gemm whole = *given;
  ing_cpu_gemm gemm = whole;
  const int64_t depth = boxes->segment_depth, part = ing_min(depth, product->block_depth);
  const int64_t together = part == depth ? product->block_depth / ing_max(depth, 1) : 1;
  for (int64_t segment = skip_idle(boxes, box, 0), next = 0; segment < boxes->segments; segment = next) {
    gemm.segment_offsets = boxes->segment_offsets + segment;
    gemm.segments = ing_min(boxes->segments - segment, together);
    for (int64_t i = 1; box->has_idle_taps && i < gemm.segments; i++) {
      gemm.segments = ing_cpu_is_idle(boxes, box, segment + i) ? i : gemm.segments;
    }
    next = skip_idle(boxes, box, segment + gemm.segments);
    int64_t k = 0;
    do {
      gemm.a = whole.a + k * boxes->size;
      gemm.b = whole.b + (segment * depth + k) * pitch;
      gemm.depth = ing_min(depth - k, part);
      k += gemm.depth;
      const bool is_last = k == depth && next == boxes->segments;
      gemm.out = is_last ? whole.out : (ing_cpu_output){whole.out.data, whole.out.pitch};
      gemm.requantizing = is_last ? whole.requantizing : NULL;
      gemm.col_scales = is_last ? whole.col_scales : NULL;
      gemm.upcoming = is_last ? after.data : whole.b + (k == depth ? next * depth : segment * depth + k) * pitch;
      gemm.upcoming_bytes = is_last ? after.count : gemm.segments * gemm.depth * pitch;
      product->gemm(&gemm);
      gemm.resumes = true;
    } while (k < depth);
  }
}

typedef struct product_job {
  int64_t batch, box, first_panel, end_panel;
} product_job;

static product_job find_job(const ing_cpu_bound_product *product, int64_t job) {
  const int64_t boxes = product->boxes.count, ranges = product->panel_ranges, rest = job % (boxes * ranges);
  const int64_t first = (product->is_panel_major ? rest / boxes : rest % ranges) * product->job_panels;
  return (product_job){job / (boxes * ranges), product->is_panel_major ? rest % boxes : rest / ranges, first,
                       ing_min(first + product->job_panels, product->panels.count)};
}

static const char *find_input(const ing_cpu_bound_product *product, const ing_cpu_worker *worker, int64_t batch) {
  return ing_cpu_address(worker, &product->a) +
         ing_cpu_offset(batch, product->weights.batch_extents, product->a_batch_strides, product->weights.batch_rank);
}

static ing_cpu_region find_region(const ing_cpu_bound_product *product, int64_t batch, ing_cpu_box box,
                                  int64_t first_panel, int64_t end_panel) {
  const int64_t col = first_panel * product->panels.width;
  return (ing_cpu_region){batch * product->batch_rows + box.row, box.rows, batch * product->batch_cols + col,
                          ing_min(end_panel * product->panels.width, product->panels.cols) - col};
}

// While a panel is multiplied, the next one's part of the output is fetched; during the last, the next box is too.
static void plan_fetches(const ing_cpu_bound_product *product, const ing_cpu_worker *worker, int64_t number,
                         int64_t panel, ing_cpu_box box, ing_cpu_fetcher *fetcher) {
  const product_job job = find_job(product, number), next = find_job(product, number + 1);
  const bool is_last = panel + 1 == job.end_panel;
  ing_cpu_restart_fetcher(fetcher);
  if (is_last) {
    const bool wants_rows = (next.box != job.box || next.batch != job.batch) && product->fetches_rows;
    box = ing_cpu_fetch_box(&product->boxes, find_input(product, worker, next.batch), next.box,
                            wants_rows ? fetcher : NULL);
  }
  const int64_t next_panel = is_last ? next.first_panel : panel + 1;
  const ing_cpu_region region = find_region(product, is_last ? next.batch : job.batch, box, next_panel, next_panel + 1);
  ing_cpu_fetch_output(&product->epilogue, worker, &region, fetcher);
  ing_cpu_pace_fetcher(fetcher, product->panel_turns);
}

// Leaves the factors or the weights for a box's image in scratch, unless those of the worker's last box will do.
static void apply_gate(const ing_cpu_bound_product *product, const ing_cpu_worker *worker, int64_t box) {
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
static ing_cpu_gemm prepare_rows(const ing_cpu_bound_product *product, ing_cpu_worker *worker, product_job job,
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
  if (ing_cpu_uses_tiles(product) && !is_prepared) {
    product->panels.multiplier->join_segments(&given, own);
  }
  return product->own.row_offsets ? made : given;
}

// Of a panel of the packed matrix `b`; nothing where fetching ahead would not help.
static ing_cpu_bytes find_first_block(const ing_cpu_bound_product *product, const char *b, int64_t panel) {
  const ing_cpu_panels *panels = &product->panels;
  if (!product->packed || product->alternates || panel >= panels->count) {
    return (ing_cpu_bytes){0};
  }
  return (ing_cpu_bytes){b + panel * panels->panel_bytes,
                         ing_min(panels->rows, product->block_depth) * ing_cpu_panel_pitch(panels, panel)};
}

ing_cpu_bytes ing_cpu_foresee_product(const void *state, int64_t number) {
  const ing_cpu_bound_product *product = state;
  const product_job job = find_job(product, number);
  return job.batch == 0 ? find_first_block(product, product->packed, job.first_panel) : (ing_cpu_bytes){0};
}

void ing_cpu_run_product(const void *state, ing_cpu_worker *worker, int64_t number) {
  const ing_cpu_bound_product *product = state;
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
    const bool is_last = turn + 1 == job.end_panel;
    multiply_panel(product, &box, &gemm, pitch,
                   is_last && worker->upcoming.data ? worker->upcoming : find_first_block(product, b, panel + 1));
    if (!product->finishes_at_once && !product->requantizes) {
      ing_cpu_close_output(&product->epilogue, worker, &gemm.out, region);
    }
  }
  if (product->finishes_at_once) {
    ing_cpu_close_output(&product->epilogue, worker, &(ing_cpu_output){sums, whole.cols * panels->size}, whole);
  }
}
