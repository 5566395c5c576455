// Row tasks: reductions, softmax and normalisations. kernels/rows.cuh explains the terms.
#include <math.h>

#include "cuda/plain/plain.h"

typedef struct layout {
  const ing_task *task;  // with the axis of the vectors last
  bool across, abreast;
  int width;
  int first_reduced, end_reduced;
  ing_dim vectors;  // along the last axis
  ing_dim group_count, item_count;
  bool writes_all;
  bool is_interleaved;  // a row is many short runs, each followed in memory by the next row's: a group norm
  double bytes;
  int operations;  // for an item, beyond the usual few
} layout;

typedef struct variant {
  const layout *layout;
  int groups, lanes, split, items;
  bool held, staged;
} variant;
typedef ING_LIST(variant) variant_list;

// How many more of the bytes lie densely along the last kept axis than along the last reduced one. Reads count double.
static int preference_for_across(const ing_offer *offer, const ing_task *task, bool *out_is_mixed) {
  const int last = task->space.rank - 1;
  const int kept = last - task->reduced_rank;
  int weights[2] = {ing_gathered_length(offer, task, last), ing_gathered_length(offer, task, kept)};
  for (int i = 0; i < ing_task_access_count(task); i++) {
    const ing_access *access = ing_task_access(task, i);
    if (access->rank == task->space.rank && !ing_access_is_uniform(access, last) &&
        !ing_access_is_uniform(access, kept) &&
        (ing_access_is_dense(access, last) || ing_access_is_dense(access, kept))) {
      weights[!ing_access_is_dense(access, last)] +=
          (int)ing_dtype_size(access->dtype) * (i < task->reads.count ? 2 : 1);
    }
  }
  *out_is_mixed = weights[0] > 0 && weights[1] > 0;
  return weights[1] - weights[0];
}

static bool is_interleaved(const ing_task *task) {
  const int last = task->space.rank - 1;
  bool found = false;
  for (int i = 0; task->reduced_rank > 1 && i < task->reads.count; i++) {
    const ing_access *x = &task->reads.items[i];
    found |= x->rank == last + 1 && ing_dim_is(x->strides[last], 1) && !ing_access_is_uniform(x, last - 1) &&
             x->strides[last - task->reduced_rank] == x->shape[last];
  }
  return found && ing_dim_typical(task->space.dims[last]) < 64;
}

// The task with only its per-row writes and no reduced extent, or with only the rest.
static ing_task *part_of(const ing_offer *offer, const layout *l, bool per_row) {
  ing_task *part = ing_arena_copy(offer->arena, l->task, 1, sizeof(ing_task));
  part->writes.count = part->writes.capacity = 0;
  part->writes.items = NULL;
  for (int i = 0; i < l->task->writes.count; i++) {
    if (l->task->writes.items[i].per_row == per_row) {
      ING_PUSH(offer->arena, part->writes, l->task->writes.items[i]);
    }
  }
  for (int k = l->first_reduced; per_row && k < l->end_reduced; k++) {
    part->space.dims[k] = ing_dim_const(offer->schedule->graph, 1);
    part->reductions.count = 0;
  }
  return part;
}

static layout *lay_out(const ing_offer *offer, const ing_task *task, bool across, int most_width) {
  const int rank = task->space.rank;
  const int kept_rank = rank - task->reduced_rank;
  layout *l = ING_NEW(offer->arena, layout, 1);
  *l = (layout){.task = task, .across = across, .abreast = across, .first_reduced = kept_rank, .end_reduced = rank};
  l->bytes = ing_task_estimate(offer->schedule, task, NULL).bytes;
  if (l->across) {
    int order[ING_MAX_RANK];
    for (int k = 0; k < rank; k++) {
      order[k] = k == rank - 1 ? kept_rank - 1 : k + (k >= kept_rank - 1);
    }
    l->task = ing_permute_task(offer, task, order);
    l->first_reduced--;
    l->end_reduced--;
  }
  l->is_interleaved = !across && is_interleaved(task);
  const ing_task *full = part_of(offer, l, false);
  l->writes_all = full->writes.count > 0;
  l->width = ing_natural_width(offer, full);
  l->width = l->width > most_width ? most_width : l->width;
  const int extra = ing_task_exprs(offer->arena, task).count - 30;
  // Neighbours that are gathered together share the arithmetic on their indices.
  l->operations = extra <= 0                                   ? 0
                  : ing_gathered_length(offer, full, rank - 1) ? extra * (4 + l->width) / 4
                                                               : extra * l->width;
  l->vectors = ing_blocks_of(l->task->space.dims[rank - 1], l->width);
  l->group_count = ing_space_count(l->task, 0, l->first_reduced);
  l->item_count = ing_space_count(l->task, l->first_reduced, rank - 1);
  *(l->across ? &l->group_count : &l->item_count) = ing_dim_mul(l->across ? l->group_count : l->item_count, l->vectors);
  return l;
}

static bool finds_position(const ing_reduction *reduction) {
  return reduction->reducer == ING_REDUCE_ARGMAX || reduction->reducer == ING_REDUCE_ARGMIN;
}

static int largest_state_bytes(const ing_task *task) {
  int bytes = 4;
  for (int j = 0; j < task->reductions.count; j++) {
    const ing_reduction *reduction = &task->reductions.items[j];
    const int size = finds_position(reduction) ? 16 : (int)ing_dtype_size(reduction->value->dtype);
    bytes = size > bytes ? size : bytes;
  }
  return bytes;
}

static int slot_count(const variant *v) { return v->groups * (v->layout->across ? v->layout->width : 1); }

static int shared_step(const variant *v) {
  if (v->lanes * v->split == 1) {
    return 0;
  }
  const int warps = (int)ing_divide_up(v->layout->abreast ? v->groups * v->lanes : v->lanes, 32);
  const int bytes = (int)ing_divide_up(slot_count(v) * largest_state_bytes(v->layout->task), 16) * 16;
  return (warps + 1 + (v->staged ? 1 : v->split)) * bytes + 16;
}

static void emit_structs(ing_launch *launch, const layout *l) {
  const ing_task *task = l->task;
  const int count = task->reductions.count;
  const char **results = ING_NEW(launch->offer->arena, const char *, count);
  const char **reducers = ING_NEW(launch->offer->arena, const char *, count);
  const ing_lanes *full = ing_begin_lanes(launch, part_of(launch->offer, l, false), "Full", l->width);
  ing_emit(launch, "  static constexpr bool WRITES = %d;\n  template <int J> struct Step;\n  struct Results {",
           l->writes_all);
  for (int j = 0; j < count; j++) {
    results[j] = ing_format(launch, "results.result%d[%s]", j, l->across ? "i" : "0");
    reducers[j] = ing_reducer_type(launch, task->reductions.items[j].reducer, task->reductions.items[j].value->dtype);
    ing_emit(launch, " %s::Result result%d[%d];", reducers[j], j, l->across ? l->width : 1);
  }
  ing_emit(launch, " };\n  static ING_DEVICE void write(%s, const Results &results) {\n", ING_LANE_PARAMETERS);
  ing_emit_lane_writes(full, results);
  ing_emit(launch, "  }\n};\n");
  for (int j = 0; j < count; j++) {
    ing_emit(launch,
             "template <> struct Full::Step<%d> {\n  typedef %s Reducer;\n"
             "  static ING_DEVICE Reducer::Result *result(Results &results) { return results.result%d; }\n"
             "  static ING_DEVICE void values(%s, const Results &results, Reducer::Value *values) {\n",
             j, reducers[j], j, ING_LANE_PARAMETERS);
    ing_emit_lane_values(full, results, task->reductions.items[j].value, "values");
    ing_emit(launch, "  }\n};\n");
  }
  const ing_lanes *summary =
      ing_begin_lanes(launch, part_of(launch->offer, l, true), "Summary", l->across ? l->width : 1);
  ing_emit(launch, "  static ING_DEVICE void write(%s, const Full::Results &results) {\n", ING_LANE_PARAMETERS);
  ing_emit_lane_writes(summary, results);
  ing_emit(launch, "  }\n};\n");
}

static void emit_positions(ing_launch *launch, const layout *l) {
  const int last = l->task->space.rank - 1;
  const ing_dim outer = ing_space_count(l->task, l->first_reduced, last);
  const ing_dim extent = l->task->space.dims[last];
  ing_emit_size(launch, "group_count", l->group_count);
  ing_emit_size(launch, "item_count", l->item_count);
  ing_emit_size(launch, "extent", extent);
  ing_emit_size(launch, "outer_count", outer);
  ing_emit_size(launch, "vector_count", l->vectors);
  ing_emit(launch, "ING_DEVICE index_t per_vector(const Params &p, index_t x) { return %s; }\n",
           !l->across && ing_dim_is(outer, 1) ? "0" : ing_emit_quotient(launch, "x", l->vectors));
  const int64_t bits = l->width | ing_dim_divisor(extent);
  ing_emit(launch, "constexpr int GRAIN = %d;\n", (int)(bits & -bits));
}

static bool is_one_wave(const ing_offer *offer, const variant *v) {
  return ing_dim_typical(v->layout->group_count) * v->lanes * v->split <= INT64_C(512) * offer->gpu->multiprocessors;
}

static void emit_launch(ing_offer *offer, const variant *v, int stage, const ing_access *partials,
                        ing_dim partials_step) {
  const layout *l = v->layout;
  const int reductions = l->task->reductions.count;
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\n");
  emit_structs(launch, l);
  emit_positions(launch, l);
  const int blocks = stage == reductions && !l->writes_all ? 1 : v->split;
  ing_emit_block_index(launch, blocks);
  ing_emit(launch, "ING_DEVICE void *partials(const Params &p, int reduction) { return %s",
           partials ? ing_emit_pointer(launch, partials, true) : "nullptr");
  ing_emit(launch, "%s%s; }\n", partials ? " + reduction * " : "", partials ? ing_emit_dim(launch, partials_step) : "");
  ing_emit(
      launch,
      "constexpr bool ACROSS = %d, ABREAST = %d, HELD = %d, PRELOADS = %d;\n"
      "constexpr int GROUPS = %d, LANES = %d, SPLIT = %d, ITEMS = %d, STAGE = %d, REDUCTIONS = %d, SHARED_STEP = %d;\n"
      "#include \"rows.cuh\"\n",
      l->across, l->abreast, v->held, v->held && is_one_wave(offer, v), v->groups, v->lanes, v->split, v->items, stage,
      reductions, shared_step(v));

  launch->grid[0] = ing_dim_muli(ing_blocks_of(l->group_count, v->groups), blocks);
  launch->cluster[0] = v->staged ? 1 : v->split;
  launch->threads = v->groups * v->lanes;
  launch->shared_bytes = reductions * shared_step(v);
  launch->prefers_cache = ing_is_long(offer, l->task);
}

static void emit_rows(ing_offer *offer, const void *state) {
  const variant *v = state;
  if (!v->staged) {
    emit_launch(offer, v, -1, NULL, NULL);
    return;
  }
  const ing_task *task = v->layout->task;
  const int64_t block_bytes = (int64_t)v->split * slot_count(v) * largest_state_bytes(task);
  const ing_dim step = ing_dim_muli(ing_blocks_of(v->layout->group_count, v->groups), block_bytes);
  const ing_access partials = ing_scratch_access(offer, ING_U8, ing_dim_muli(step, task->reductions.count));
  for (int stage = 0; stage <= task->reductions.count; stage++) {
    emit_launch(offer, v, stage, &partials, step);
  }
}

static double estimate_us(const ing_offer *offer, const variant *v) {
  const layout *l = v->layout;
  const int reductions = l->task->reductions.count;
  const int threads = v->groups * v->lanes;
  const double groups = fmax(1, (double)ing_dim_typical(l->group_count));
  const double items = fmax(1, (double)ing_dim_typical(l->item_count));
  const double blocks = ceil(groups / v->groups) * v->split;
  const double batches = ceil(items / (v->lanes * v->split * v->items));
  const int passes = v->held ? 1 : reductions + l->writes_all;
  // Rereading mostly hits a cache. A warp that reads short pieces wastes part of each line.
  const double extent = (double)ing_dim_typical(l->task->space.dims[l->task->space.rank - 1]);
  const double piece = l->across    ? v->groups * l->width
                       : l->abreast ? v->groups * extent
                                    : fmin(extent, v->lanes * l->width);
  const double wanted = l->is_interleaved ? 64 : fmin(64, extent);
  const double waste = piece >= wanted ? 1 : 1 + 0.15 * (wanted / fmax(piece, 1) - 1);
  const double bytes = l->bytes * (0.7 + 0.3 * passes) * waste;

  const int results = l->across ? l->width : 1;
  const double shuffles = log2(l->abreast ? fmax(1, 32.0 / v->groups) : fmin(v->lanes, 32));
  const bool barrier = v->split > 1 || (l->abreast ? v->lanes > 1 : v->lanes > 32);
  const double combining = reductions * (2 * shuffles * results + (barrier ? 20 + 2 * results : 0));
  const double instructions =
      40 + combining +
      batches * v->items * (l->width * 3 * (reductions + 2 * l->writes_all) + 8 * passes + l->operations);
  const double warps = ceil(blocks / offer->gpu->multiprocessors) * threads / 32;
  const double issue_us = instructions * fmax(warps / 4, 4) / 1700;
  const double waiting_us =
      (0.4 * (batches * passes - 1) + reductions * (0.02 * shuffles + 0.05 * barrier)) * ceil(warps / 48);
  // Each block of a later stage reads the partial results of all that share its groups.
  const double partials_us = 0.1 * ceil((double)v->split / v->lanes) +
                             (l->writes_all || reductions > 1 ? ceil(blocks / offer->gpu->multiprocessors) : 1) *
                                 v->split * slot_count(v) / 5e3;
  const double joining_us = v->staged
                                ? reductions * (ing_streaming_us(offer, 0, 1) + (reductions + 1) / 2.0 * partials_us)
                            : v->split > 1 ? 0.2 + 0.25 * reductions
                                           : 0;
  const double memory_us = ing_streaming_us(offer, bytes, blocks) - ing_streaming_us(offer, 0, 1);
  return ing_streaming_us(offer, 0, 1) + joining_us + hypot(memory_us, issue_us + waiting_us);
}

static void add_variant(const ing_offer *offer, variant_list *list, variant v) {
  const layout *l = v.layout;
  const int threads = v.groups * v.lanes;
  const int64_t sharing = (int64_t)v.lanes * v.split;
  const int64_t upper = ing_dim_upper(l->item_count);
  const int64_t typical = ing_dim_typical(l->item_count);
  // What a thread holds, as 32-bit values, must leave it registers to work with.
  const int reads = l->task->reads.count > 3 ? l->task->reads.count : 3;
  const int room = (threads > 512   ? 24
                    : threads > 256 ? 32
                                    : 64) *
                   3 / reads / (largest_state_bytes(l->task) > 4 ? 2 : 1);
  const int most = (int)fmax(1, fmin(12, (double)room / l->width));
  v.held = !v.staged && upper <= sharing * most;
  v.items = (int)fmax(
      1, v.held ? (double)ing_divide_up(upper, sharing) : fmin(fmin(most, 4), (double)ing_divide_up(typical, sharing)));
  const bool too_many = sharing >= 2 * typical && (v.split > 1 || (l->abreast ? threads > 128 : v.lanes > 1));
  if (too_many || l->task->reductions.count * shared_step(&v) > 48 << 10) {
    return;
  }
  ING_PUSH(offer->arena, *list, v);
}

static void add_splits(const ing_offer *offer, variant_list *list, variant v) {
  add_variant(offer, list, v);
  const int64_t blocks = ing_divide_up(ing_dim_typical(v.layout->group_count), v.groups);
  const int64_t wanted = INT64_C(8) * offer->gpu->multiprocessors;
  if (v.groups * v.lanes < 256 || v.groups * v.lanes > 512 || (!v.layout->abreast && v.groups > 1)) {
    return;
  }
  for (v.split = 2; offer->gpu->has_clusters && v.split <= 8 && blocks * v.split <= wanted; v.split *= 2) {
    add_variant(offer, list, v);
  }
  v.staged = true;
  for (v.split = 4; v.groups * v.lanes == 256 && v.split <= 1024 && blocks * v.split <= wanted; v.split *= 4) {
    add_variant(offer, list, v);
  }
}

static void add_blocks(const ing_offer *offer, variant_list *list, const layout *l) {
  if (!l->abreast) {
    for (int lanes = 1; lanes <= 1024; lanes *= 2) {
      add_splits(offer, list,
                 (variant){.layout = l, .groups = lanes < 128 ? 128 / lanes : 1, .lanes = lanes, .split = 1});
    }
    return;
  }
  add_variant(offer, list, (variant){.layout = l, .groups = 128, .lanes = 1, .split = 1});
  for (int groups = 2; groups <= 32 && (groups == 2 || groups < 2 * ing_dim_typical(l->group_count)); groups *= 2) {
    for (int threads = 64; threads <= 1024; threads *= 2) {
      add_splits(offer, list, (variant){.layout = l, .groups = groups, .lanes = threads / groups, .split = 1});
    }
  }
}

static variant_list list_variants(const ing_offer *offer, const ing_task *task) {
  variant_list list = {0};
  bool is_mixed = false;
  const bool across = preference_for_across(offer, task, &is_mixed) > 0;
  // A task that leaves most of the GPU idle takes as long as one thread does, so narrower vectors help.
  const bool is_small =
      ing_dim_typical(ing_space_count(task, 0, task->space.rank)) < INT64_C(4096) * offer->gpu->multiprocessors;
  for (int other = 0; other <= is_mixed; other++) {
    const layout *l = lay_out(offer, task, across != other, 8);
    add_blocks(offer, &list, l);
    if (l->is_interleaved) {
      layout *abreast = ing_arena_copy(offer->arena, l, 1, sizeof(*l));
      abreast->abreast = true;
      add_blocks(offer, &list, abreast);
    }
    for (int width = l->width / 2; width >= (is_small ? 2 : l->across ? 4 : 8); width /= 2) {
      add_blocks(offer, &list, lay_out(offer, task, l->across, width));
    }
  }
  return list;
}

void ing_offer_as_rows(ing_offer *offer, const ing_task *task) {
  const variant_list list = list_variants(offer, task);
  for (const variant *v = list.items; v < list.items + list.count; v++) {
    const char *split =
        v->split == 1 ? "" : ing_arena_format(offer->arena, "_%s%d", v->staged ? "staged" : "cluster", v->split);
    const char *name = ing_arena_format(offer->arena, "rows_%s_%dx%dx%dx%d%s%s",
                                        v->layout->across    ? "across"
                                        : v->layout->abreast ? "abreast"
                                                             : "along",
                                        v->groups, v->lanes, v->items, v->layout->width, v->held ? "_held" : "", split);
    ing_add_candidate(offer, (ing_candidate){name, 1, estimate_us(offer, v), emit_rows, v,
                                             .style = 4 * v->layout->width + 2 * v->staged + v->layout->abreast});
  }
}

void ing_offer_rows(ing_offer *offer) {
  if (offer->task->kind == ING_TASK_ROWS) {
    ing_offer_as_rows(offer, offer->task);
  }
}

void ing_emit_rows(ing_offer *offer, const ing_task *task) {
  const variant_list list = list_variants(offer, task);
  const variant *best = list.items;
  for (int i = 1; i < list.count; i++) {
    best = estimate_us(offer, &list.items[i]) < estimate_us(offer, best) ? &list.items[i] : best;
  }
  emit_rows(offer, best);
}

ing_task *ing_summary_task(const ing_offer *offer, const ing_task *task) {
  ing_task *summary = ing_copy_task(offer, task);
  const uint64_t over_space = ing_reads_over_space(offer, task);
  summary->reductions.count = 0;
  summary->space.rank -= task->reduced_rank;
  for (int slot = 0; slot < summary->reads.count; slot++) {
    summary->reads.items[slot].rank -= over_space >> slot & 1 ? task->reduced_rank : 0;
  }
  for (int i = 0; i < summary->writes.count; i++) {
    summary->writes.items[i].to.rank -= task->reduced_rank;
  }
  return summary;
}
