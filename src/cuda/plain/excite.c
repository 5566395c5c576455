// Squeeze-and-excite gates as one kernel. kernels/excite.cuh has the method.
#include "cuda/plain/excite.h"

#include <math.h>
#include <stdlib.h>

enum { SLICE_GRAIN = 8, MOST_CHANNELS = 1 << 14 };

bool ing_is_pool(const ing_task *task, ing_access *out_source) {
  if (!task || task->kind != ING_TASK_ROWS || task->reductions.count != 1) {
    return false;
  }
  const ing_reduction *reduction = &task->reductions.items[0];
  const int kept = task->space.rank - task->reduced_rank;
  bool plain = reduction->reducer == ING_REDUCE_SUM && reduction->value->op == ING_X_ARG &&
               reduction->value->dtype == ING_F32 && kept <= 2;
  for (int i = 0; i < task->writes.count; i++) {
    plain &= task->writes.items[i].per_row;
  }
  if (!plain) {
    return false;
  }
  const ing_access *x = &task->reads.items[reduction->value->slot];
  ing_graph *graph = reduction->value->graph;
  const ing_dim pixel_stride = ing_access_merged_stride(x, kept, x->rank);
  *out_source = (ing_access){
      x->buffer,
      x->dtype,
      3,
      x->offset,
      {kept == 2 ? x->shape[0] : ing_dim_const(graph, 1), x->shape[kept - 1], ing_space_count(task, kept, x->rank)},
      {kept == 2 ? x->strides[0] : ing_dim_const(graph, 0), x->strides[kept - 1], pixel_stride}};
  return pixel_stride != NULL;
}

ing_task *ing_pool_of(const ing_offer *offer, const ing_task *pool, const ing_access *source) {
  ing_task *task = ing_copy_task(offer, pool);
  const int kept = pool->space.rank - pool->reduced_rank;
  ing_access *x = &task->reads.items[pool->reductions.items[0].value->slot];
  *x = (ing_access){source->buffer, source->dtype, x->rank, source->offset};
  for (int k = 0; k < x->rank; k++) {
    const int axis = k < kept ? k + 2 - kept : 2;
    const bool is_extra = k >= kept && k < x->rank - 1;
    x->shape[k] = task->space.dims[k] = is_extra ? ing_dim_const(offer->schedule->graph, 1) : source->shape[axis];
    x->strides[k] = source->strides[axis];
  }
  return task;
}

// Whether the product's rows are the rows of the first write of `producer`, whose last axis is `last`.
static bool multiplies(const ing_task *product, const ing_task *producer, int last) {
  const ing_access *a = &product->operands.items[0];
  const ing_access *to = &producer->writes.items[0].to;
  const ing_dim rows = ing_space_count(producer, 0, last);
  const bool same_rows =
      rows == ing_space_count(product, 0, product->space.rank - 1) &&
      (ing_dim_is(rows, 1) || (ing_access_merged_stride(to, 0, last) &&
                               ing_access_merged_stride(to, 0, last) == ing_access_merged_stride(a, 0, a->rank - 1)));
  return same_rows && a->buffer == to->buffer && a->offset == to->offset && ing_dtype_bits(to->dtype) >= 16 &&
         a->shape[a->rank - 1] == to->shape[last] && a->strides[a->rank - 1] == to->strides[last];
}

static bool is_gate(const ing_offer *offer, int distance, ing_gate *gate, ing_access *out_source) {
  if (!ing_later_task(offer, distance + 2) || !ing_is_pool(offer->task + distance, out_source)) {
    return false;
  }
  const ing_task *tasks = gate->tasks = offer->task + distance;
  return ing_has_fixed_matrix(offer, &tasks[1], &gate->matrices[0]) &&
         ing_has_fixed_matrix(offer, &tasks[2], &gate->matrices[1]) &&
         ing_matrix_dtype(&tasks[1]) == ing_matrix_dtype(&tasks[2]) &&
         multiplies(&tasks[1], &tasks[0], tasks[0].space.rank - tasks[0].reduced_rank - 1) &&
         multiplies(&tasks[2], &tasks[1], tasks[1].space.rank - 1) &&
         !ing_reads_what_is_written(&tasks[1], &tasks[0]) && !ing_reads_what_is_written(&tasks[2], &tasks[0]) &&
         !ing_reads_what_is_written(&tasks[2], &tasks[1]);
}

// The threads that share one of `sums` sums of `terms` terms, so that the block has work for most of its threads.
static int lanes_for(int64_t sums, int64_t terms, int threads) {
  int lanes = 1;
  while (lanes < 32 && 2 * lanes * sums <= threads && 2 * lanes <= terms) {
    lanes *= 2;
  }
  return lanes;
}

// Wider vectors save loads and cost shuffles, so they are taken only where a thread would have many loads.
static void size_pool(ing_gate *g, int64_t parts, ing_dtype dtype) {
  for (g->pool_width = 1;; g->pool_width *= 2) {
    const int64_t vectors = (int64_t)g->slice / g->pool_width * g->rows;
    g->pool_lanes = lanes_for(vectors, parts / 2, g->threads);
    const int64_t loads = ing_divide_up(vectors * g->pool_lanes, g->threads) * ing_divide_up(parts, g->pool_lanes);
    if (loads <= 4 || g->pool_width * ing_dtype_size(dtype) >= 16 || g->pool_width == SLICE_GRAIN) {
      return;
    }
  }
}

static bool size_gate(const ing_offer *offer, ing_gate *g, int64_t images, int64_t parts, ing_dtype part_dtype) {
  const int64_t channels = ing_dim_value(g->matrices[0].shape[1]);
  const int64_t hidden = ing_dim_value(g->matrices[0].shape[0]);
  const int64_t outputs = ing_dim_value(g->matrices[1].shape[0]);
  if (channels > MOST_CHANNELS || hidden > MOST_CHANNELS || outputs > MOST_CHANNELS ||
      (g->blocks > 1 && channels < 4 * g->blocks)) {
    return false;
  }
  const int width = 16 / (int)ing_dtype_size(ing_matrix_dtype(&g->tasks[1]));
  const int64_t pitch = ing_divide_up(hidden, SLICE_GRAIN) * SLICE_GRAIN;
  g->slice = (int)ing_divide_up(channels, SLICE_GRAIN * g->blocks) * SLICE_GRAIN;
  g->out_slice = (int)ing_divide_up(outputs, g->blocks);
  g->threads = g->slice * hidden > 2048 || g->slice * parts * g->rows > 1024 ? 512 : 256;
  size_pool(g, parts, part_dtype);
  const int64_t columns[2] = {hidden, g->out_slice};
  const int64_t vectors[2] = {g->slice / width, pitch / width};
  int64_t held = 0;
  double steps = 0;
  for (int i = 0; i < 2; i++) {
    g->lanes[i] = lanes_for(columns[i], vectors[i], g->threads);
    held += ing_divide_up(vectors[i], g->lanes[i]) * columns[i] * g->lanes[i];
    steps += (double)(ing_divide_up(vectors[i], g->lanes[i]) * ing_divide_up(columns[i] * g->lanes[i], g->threads));
  }
  const int64_t bytes = 16 * held + 4 * g->rows * (g->slice + pitch * (2 + g->blocks)) + 16;
  const int64_t pool_passes = ing_divide_up((int64_t)g->slice / g->pool_width * g->rows * g->pool_lanes, g->threads);
  g->shared_bytes = (int)bytes;
  const double blocks = ceil((double)images / g->rows) * g->blocks;
  const double waves = ceil(blocks / (0.85 * offer->gpu->multiprocessors));
  const double loads = (double)(pool_passes * ing_divide_up(parts, g->pool_lanes));
  const double piece = fmin(128, 32.0 / g->pool_lanes * g->pool_width * (double)ing_dtype_size(part_dtype));
  const double lines = (double)(g->slice * g->rows * parts) * (double)ing_dtype_size(part_dtype) / piece;
  const double block_us = 0.4 * ceil(loads / 8) + lines * fmax(1, piece / 32) / 1500 +
                          steps * g->threads * (1 + 1.3 * g->rows) / 2e4 + (double)bytes / 2e5 +
                          (g->blocks > 1 ? 0.25 + 0.015 * g->blocks * g->rows : 0);
  g->estimate_us = ing_streaming_us(offer, 0, 1) + waves * block_us;
  g->name = ing_arena_format(offer->arena, "excite_%dx%dx%d", g->blocks, g->rows, g->threads);
  return bytes <= offer->gpu->shared_per_block && steps <= 48 && pool_passes <= 16;
}

static int compare_gates(const void *left, const void *right) {
  const ing_gate *a = left;
  const ing_gate *b = right;
  return a->estimate_us != b->estimate_us ? (a->estimate_us < b->estimate_us ? -1 : 1)
                                          : a->blocks * 16 + a->rows - b->blocks * 16 - b->rows;
}

ing_gate_list ing_plan_gates(const ing_offer *offer, int distance, int64_t part_count, ing_dtype part_dtype) {
  ing_gate_list gates = {0};
  ing_gate gate = {0};
  ing_access source;
  if (!is_gate(offer, distance, &gate, &source)) {
    return gates;
  }
  // Clusters of 16 are beyond what every GPU promises.
  const int most_blocks = offer->gpu->sm == 90 && offer->gpu->multiprocessors >= 112 ? 16
                          : offer->gpu->has_clusters                                 ? 8
                                                                                     : 1;
  const int64_t images = ing_dim_typical(source.shape[0]);
  for (gate.blocks = 1; gate.blocks <= most_blocks; gate.blocks *= 2) {
    for (gate.rows = 1; gate.rows == 1 || (gate.rows <= 4 && 4 * gate.rows <= images); gate.rows *= 2) {
      if (size_gate(offer, &gate, images, part_count, part_dtype)) {
        ING_PUSH(offer->arena, gates, gate);
      }
    }
  }
  if (gates.count > 0) {
    qsort(gates.items, (size_t)gates.count, sizeof(gate), compare_gates);
  }
  return gates;
}

void ing_emit_gate(ing_offer *offer, const ing_gate *g, const ing_access *source) {
  const ing_dtype dtype = ing_matrix_dtype(&g->tasks[1]);
  const int hidden = (int)ing_dim_value(g->matrices[0].shape[0]);
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\ntypedef Type_%s Weight;\n", ing_dtype_suffix(dtype));
  ing_emit_epilogue(launch, ing_summary_task(offer, &g->tasks[0]), "Pool", g->pool_width);
  ing_emit_epilogue(launch, &g->tasks[1], "Hidden", 1);
  ing_emit_epilogue(launch, &g->tasks[2], "Out", 1);
  ing_emit_size(launch, "row_count", source->shape[0]);
  ing_emit_size(launch, "part_count", source->shape[2]);
  ing_emit_matrix(launch, "first_weights", &g->matrices[0], dtype, hidden, (int64_t)g->blocks * g->slice);
  ing_emit_matrix(launch, "second_weights", &g->matrices[1], dtype, (int64_t)g->blocks * g->out_slice,
                  ing_divide_up(hidden, SLICE_GRAIN) * SLICE_GRAIN);
  ing_emit_size(launch, "image_stride", source->strides[0]);
  ing_emit_size(launch, "channel_stride", source->strides[1]);
  ing_emit_size(launch, "part_stride", source->strides[2]);
  const ing_access parts = {source->buffer,
                            source->dtype,
                            3,
                            source->offset,
                            {source->shape[0], source->shape[2], source->shape[1]},
                            {source->strides[0], source->strides[2], source->strides[1]}};
  ing_emit(launch, "typedef %s Part;\nING_DEVICE auto parts(const Params &p) { return %s; }\n",
           ing_lanes_type(launch, &parts, g->pool_width, false), ing_emit_pointer(launch, source, false));
  ing_emit(launch,
           "constexpr int CHANNELS = %d, HIDDEN = %d, OUTPUTS = %d, SLICE = %d, OUT_SLICE = %d;\n"
           "constexpr int BLOCKS = %d, ROWS = %d, THREADS = %d, SHARED_BYTES = %d;\n"
           "constexpr int POOL_LANES = %d, FIRST_LANES = %d, SECOND_LANES = %d;\n#include \"excite.cuh\"\n",
           (int)ing_dim_value(g->matrices[0].shape[1]), hidden, (int)ing_dim_value(g->matrices[1].shape[0]), g->slice,
           g->out_slice, g->blocks, g->rows, g->threads, g->shared_bytes, g->pool_lanes, g->lanes[0], g->lanes[1]);
  launch->grid[0] = ing_dim_muli(ing_blocks_of(source->shape[0], g->rows), g->blocks);
  launch->cluster[0] = g->blocks;
  launch->threads = g->threads;
  launch->shared_bytes = g->shared_bytes;
}

static void emit_alone(ing_offer *offer, const void *state) {
  ing_access source;
  ing_is_pool(offer->task, &source);
  ing_emit_gate(offer, state, &source);
}

void ing_offer_excite(ing_offer *offer) {
  ing_access source;
  if (ing_is_pool(offer->task, &source)) {
    const ing_gate_list gates = ing_plan_gates(offer, 0, ing_dim_typical(source.shape[2]), source.dtype);
    for (int i = 0; i < gates.count; i++) {
      ing_add_candidate(
          offer, (ing_candidate){gates.items[i].name, 3, gates.items[i].estimate_us, emit_alone, &gates.items[i]});
    }
  }
}
