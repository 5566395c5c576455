// Makes lines of a matmul's result for the window that follows it.
#include "cpu/producer.h"

#include "cpu/boxes.h"
#include "schedule/access.h"

// A deep product is bound by arithmetic, and gains more from its own blocking unless it widens its input.
#define DEEPEST_NARROWING 127
#define DEEPEST 640

const ing_cpu_producer_plan *ing_cpu_plan_producer(ing_cpu_planner *planner, const ing_task *task) {
  const ing_access *a = &task->operands.items[0];
  ing_cpu_view b;
  if (task->batch_rank > 0 || task->weight_block != 0 || a->dtype != ING_F32 || !ing_access_is_dense(a, 1) ||
      task->writes.items[0].value->dtype != ING_F32 ||
      !ing_cpu_view_constant(planner, &task->operands.items[1], 0, &b)) {
    return NULL;
  }
  const bool widens = b.shape[1] >= 2 * b.shape[0] && task->multiply_type != ING_BF16;
  if (b.shape[0] > (widens ? DEEPEST : DEEPEST_NARROWING)) {
    return NULL;
  }
  ing_cpu_producer_plan *plan = ING_NEW(planner->arena, ing_cpu_producer_plan, 1);
  const ing_cpu_weights weights = ing_cpu_describe_weights(task, &b);
  plan->epilogue = ing_cpu_plan_epilogue(planner, task, true);
  plan->epilogue.code = ing_cpu_plan_value(planner, task, task->writes.items[0].value);
  plan->pairs = ing_cpu_plan_pairs(planner, task, &b);
  plan->panels = plan->pairs ? plan->pairs->panels
                             : ing_cpu_lay_out_panels(planner->kernels, ING_F32, weights.depth, weights.cols);
  plan->weights = plan->pairs ? plan->pairs->packed : ing_cpu_pack_constant(planner, &b, &weights, &plan->panels);
  ing_cpu_use(planner, a);
  return plan;
}

ing_cpu_producer ing_cpu_bind_producer(ing_cpu_binder *binder, const ing_cpu_producer_plan *plan, int64_t lines,
                                       int64_t length, int64_t *used) {
  ing_cpu_producer producer = {plan, binder->kernels, plan->pairs && !*plan->pairs->is_wild ? plan->pairs : NULL,
                               .lines = lines, .length = length};
  producer.gemm = producer.pairs ? binder->kernels->paired_gemm : binder->kernels->find_gemm(ING_F32);
  producer.epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_F32);
  producer.a = ing_cpu_bind_view(binder, &plan->epilogue.code->task->operands.items[0]);
  producer.row_offsets = ing_cpu_list_offsets(binder->arena, &length, producer.a.strides, 1);
  if (producer.pairs) {
    producer.own_pitch = ing_round_up(plan->panels.rows * 4, 64) | 64;
    producer.own_offsets = ing_cpu_list_offsets(binder->arena, &length, &producer.own_pitch, 1);
    producer.own_at = ing_cpu_reserve(binder, used, lines * length * producer.own_pitch);
    producer.terms_at = ing_cpu_reserve(binder, used, lines * length * (int64_t)sizeof(ing_cpu_row_terms));
  }
  return producer;
}

static void switch_to_pairs(const ing_cpu_producer *producer, const ing_cpu_worker *worker,
                            const ing_cpu_produced_line *line, ing_cpu_gemm *gemm) {
  const int64_t first = line->line * producer->length, col = line->panel * producer->plan->panels.width;
  const ing_cpu_block own = {worker->scratch + producer->own_at + first * producer->own_pitch, producer->own_pitch, 4};
  ing_cpu_row_terms *terms = (ing_cpu_row_terms *)(worker->scratch + producer->terms_at) + first;
  if (!line->is_prepared) {
    producer->kernels->pair_rows(gemm, producer->pairs->factors, own, terms);
  }
  gemm->a = own.data;
  gemm->row_offsets = producer->own_offsets;
  gemm->row_terms = terms;
  gemm->col_terms = producer->pairs->col_terms + col;
  gemm->col_scales = producer->pairs->col_scales + col;
}

void ing_cpu_produce(const ing_cpu_producer *producer, ing_cpu_worker *worker, const ing_cpu_produced_line *line) {
  static const int64_t whole_row = 0;
  const ing_cpu_panels *panels = &producer->plan->panels;
  const ing_cpu_region region = {line->position, line->length, line->panel * panels->width,
                                 ing_cpu_panel_cols(panels, line->panel)};
  ing_cpu_gemm gemm = {.a = ing_cpu_address(worker, &producer->a) + region.row * producer->a.strides[0],
                       .row_offsets = producer->row_offsets,
                       .segment_offsets = &whole_row,
                       .rows = region.rows,
                       .segments = 1,
                       .depth = panels->rows,
                       .fetcher = line->fetcher,
                       .b = producer->plan->weights + line->panel * panels->panel_bytes,
                       .cols = region.cols};
  ing_cpu_open_output(&producer->epilogue, worker, region.row, region.col, NULL, 0, &gemm.out);
  // Each line fetches its share of the next panel.
  const ing_cpu_bytes *after = &worker->upcoming;
  gemm.upcoming_bytes = (after->data ? after->count : panels->panel_bytes) / producer->lines;
  gemm.upcoming = (after->data ? after->data : gemm.b + panels->panel_bytes) + line->line * gemm.upcoming_bytes;
  gemm.out.data = line->to;
  gemm.out.pitch = line->pitch;
  if (producer->pairs) {
    switch_to_pairs(producer, worker, line, &gemm);
  }
  producer->gemm(&gemm);
  if (producer->epilogue.vm) {
    ing_cpu_close_output(&producer->epilogue, worker, &gemm.out, region);
  }
}
