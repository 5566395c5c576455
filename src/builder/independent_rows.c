// Proves that a row of a batch gets the results that it would get alone.
//
// The model is lowered again, with one symbol for the first axis of every input, and that axis is followed through
// each primitive. Whatever no rule here vouches for is refused.
#include "builder/engine.h"
#include "ir/eval.h"

// Where a tensor has the batch. Along `axis`, position i belongs to row i / inner % batch, and its value depends on
// that row of the inputs alone: not on the other rows, on how many there are, or on the row's number.
typedef struct placement {
  int axis;       // -1 if the tensor is the same whatever the inputs hold
  ing_dim inner;  // NULL if all positions along the axis are equal, so that any split of it will do
} placement;

// What is known of a value. Exporters index a batch as `row * stride + offset`, which is harmless as long as it only
// serves to read that same row.
typedef struct reach {
  ing_dim stride;     // NULL if the value does not depend on the row's number
  ing_dim low, high;  // of the offset, or else of the value; NULL if they are not known
  bool is_unsafe;     // it depends on the row's number or on the batch in some other way
} reach;

typedef struct proof {
  const ingot_engine *engine;
  const ing_profile *profile;
  ing_stage *stage;
  ing_dim *dims;  // by input and axis
  ing_dim batch;
  int next_input;
  placement *placements;  // by node
  reach *node_reaches, *expr_reaches;
} proof;

static ing_dim axis_symbol(ing_graph *graph, const ingot_range *range, int axis, int64_t least) {
  const int64_t min = range->min.dims[axis] > least ? range->min.dims[axis] : least;
  const int64_t max = range->max.dims[axis] < 0 ? ING_UNBOUNDED : range->max.dims[axis];
  return ing_dim_symbol(graph, (ing_symbol){ING_SYMBOL_GIVEN, axis ? "size" : "batch", min, max, min});
}

// The batch is the last of the given symbols, so that a dimension's last symbol tells whether it may depend on it.
static void make_symbols(void *user, ing_graph *graph) {
  proof *job = user;
  const int input_count = job->engine->signature.input_count;
  job->dims = ING_NEW(graph->arena, ing_dim, (size_t)input_count * INGOT_MAX_RANK);
  job->next_input = 0;
  ingot_range rows = {.min.dims = {INT64_MAX}};
  for (int i = 0; i < input_count; i++) {
    const ing_input_limits *limits = &job->profile->inputs[i];
    const int64_t most = limits->shapes.max.dims[0] < 0 ? ING_UNBOUNDED : limits->shapes.max.dims[0];
    if (limits->shapes.min.dims[0] < rows.min.dims[0]) rows.min.dims[0] = limits->shapes.min.dims[0];
    if (most > rows.max.dims[0]) rows.max.dims[0] = most;
    for (int k = 1; k < limits->shapes.opt.rank; k++) {
      ing_dim *dim = &job->dims[limits->same_as[k]];
      if (!*dim) *dim = axis_symbol(graph, &limits->shapes, k, 0);
    }
  }
  job->batch = axis_symbol(graph, &rows, 0, 1);
}

static void describe_input(void *user, ing_import *import, ing_need need, bool as_data) {
  (void)need, (void)as_data;
  proof *job = user;
  const ing_input_limits *limits = &job->profile->inputs[job->next_input];
  import->dtype = (ing_dtype)job->engine->signature.tensors[job->next_input++].dtype;
  import->shape.rank = limits->shapes.opt.rank;
  for (int k = 0; k < import->shape.rank; k++) import->shape.dims[k] = k ? job->dims[limits->same_as[k]] : job->batch;
}

static ing_status check_inputs(const ingot_engine *engine, const ing_profile *profile) {
  if (!engine->signature.input_count) return ing_error(ING_UNSUPPORTED, "the model has no inputs");
  for (int i = 0; i < engine->signature.input_count; i++) {
    const ingot_tensor_info *tensor = &engine->signature.tensors[i];
    const ing_input_limits *limits = &profile->inputs[i];
    const ingot_range *range = &limits->shapes;
    bool has_rows = tensor->kind == INGOT_TENSOR && !tensor->is_optional && !tensor->is_shape_tensor &&
                    range->opt.rank > 0 && range->min.dims[0] != range->max.dims[0] && range->max.dims[0] != 1;
    for (int k = 0; has_rows && k < range->opt.rank; k++) has_rows = !k == !(limits->same_as[k] % INGOT_MAX_RANK);
    if (!has_rows) return ing_error(ING_UNSUPPORTED, "input '%s' has no first axis that is free to vary", tensor->name);
  }
  return ING_OK;
}

// Symbols that are computed, read from data or drawn at random come after the batch, and so count as varying with it.
static bool varies(const proof *job, ing_dim dim) {
  return ing_dim_last_symbol(dim) >= ing_dim_symbol_index(job->batch);
}

static bool any_varies(const proof *job, const ing_dim *dims, int count) {
  for (int i = 0; i < count; i++) {
    if (varies(job, dims[i])) return true;
  }
  return false;
}

static placement placed(const proof *job, const ing_node *node) { return job->placements[node->id]; }
static bool is_shared(const proof *job, const ing_node *node) { return placed(job, node).axis < 0; }

// Whether `input` has the batch along `axis`, split as `node` has it.
static bool follows(const proof *job, const ing_node *node, const ing_node *input, int axis) {
  placement *ours = &job->placements[node->id];
  const placement theirs = placed(job, input);
  if (ours->axis < 0 || theirs.axis < 0) return ours->axis == theirs.axis;
  if (theirs.axis != axis || input->shape.dims[axis] != node->shape.dims[ours->axis]) return false;
  if (!ours->inner) ours->inner = theirs.inner;
  return !theirs.inner || theirs.inner == ours->inner;
}

static bool first_follow(const proof *job, const ing_node *node, int count) {
  for (int i = 0; i < count; i++) {
    if (!follows(job, node, node->inputs[i], placed(job, node).axis)) return false;
  }
  return true;
}

static ing_dim count_after(const ing_node *node, int axis) {
  return ing_dim_product(node->graph, node->shape.rank - axis - 1, node->shape.dims + axis + 1);
}

// The distance in memory from one row to the next stays the same.
static bool reshape_keeps_rows(const proof *job, const ing_node *node) {
  const ing_node *source = node->inputs[0];
  placement *ours = &job->placements[node->id];
  const placement theirs = placed(job, source);
  if (ours->axis < 0 || theirs.axis < 0) return ours->axis == theirs.axis;
  const ing_dim ours_after = count_after(node, ours->axis), theirs_after = count_after(source, theirs.axis);
  if (ours_after == theirs_after && follows(job, node, source, theirs.axis)) return true;
  const ing_dim inner = theirs.inner ? theirs.inner : ing_dim_exact_div(source->shape.dims[theirs.axis], job->batch);
  ours->inner = ing_dim_exact_div(ing_dim_mul(inner, theirs_after), ours_after);
  return ours->inner && ing_dim_exact_div(ing_dim_exact_div(node->shape.dims[ours->axis], job->batch), ours->inner);
}

static bool view_keeps_rows(const proof *job, const ing_node *node) {
  const ing_node *source = node->inputs[0];
  const int rank = source->shape.rank, ours = placed(job, node).axis, theirs = placed(job, source).axis;
  if (any_varies(job, node->view.starts, rank) || any_varies(job, node->view.steps, rank * node->shape.rank)) {
    return false;
  }
  for (int k = 0; k < node->shape.rank; k++) {
    for (int a = 0; a < rank; a++) {
      if ((k == ours || a == theirs) && !ing_dim_is(node->view.steps[k * rank + a], k == ours && a == theirs)) {
        return false;
      }
    }
  }
  return theirs < 0 || (ing_dim_is(node->view.starts[theirs], 0) && follows(job, node, source, theirs));
}

static const reach unsafe = {.is_unsafe = true};

static bool is_plain(reach value) { return !value.stride && !value.is_unsafe; }

static reach constant_reach(ing_graph *graph, const void *data, int64_t count) {
  int64_t low = INT32_MAX, high = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t value = ing_read_element(ING_I64, data, i).i;
    if (value < 0 || value > INT32_MAX) return (reach){0};
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  return (reach){NULL, ing_dim_const(graph, low), ing_dim_const(graph, high)};
}

static reach add_reaches(reach a, reach b) {
  const ing_dim stride = a.stride && b.stride ? ing_dim_add(a.stride, b.stride) : a.stride ? a.stride : b.stride;
  return (reach){stride, ing_dim_add(a.low, b.low), ing_dim_add(a.high, b.high)};
}

// Sums and products are followed only where they count from 0 and are small, so that they cannot wrap.
static bool is_count(reach value) {
  return value.low && ing_dim_lower(value.low) >= 0 && ing_dim_typical(value.high) <= INT32_MAX &&
         (!value.stride || ing_dim_typical(value.stride) <= INT32_MAX);
}

static bool is_factor(reach value) { return is_count(value) && !value.stride && value.low == value.high; }

static reach scale_reach(reach a, ing_dim factor) {
  return (reach){a.stride ? ing_dim_mul(a.stride, factor) : NULL, ing_dim_mul(a.low, factor),
                 ing_dim_mul(a.high, factor)};
}

// Whether an index into an axis of this extent stays within the row that it is computed for.
static bool stays_in_row(const proof *job, reach index, ing_dim extent) {
  return index.stride && is_count(index) && ing_dim_at_most(ing_dim_addi(index.high, 1), index.stride) &&
         extent == ing_dim_mul(index.stride, job->batch);
}

static bool loads_own_row(const proof *job, const ing_node *node, const ing_expr *load) {
  const ing_node *source = node->inputs[load->slot];
  const placement theirs = placed(job, source);
  for (int k = 0; k < load->arg_count; k++) {
    if (k != theirs.axis && !is_plain(job->expr_reaches[load->args[k]->id])) return false;
  }
  if (!is_plain(job->node_reaches[source->id])) return false;
  if (theirs.axis < 0) return true;
  const ing_expr *row = load->args[theirs.axis];
  if (row->op == ING_X_INDEX) return row->slot == placed(job, node).axis && follows(job, node, source, theirs.axis);
  const reach index = job->expr_reaches[row->id];
  return stays_in_row(job, index, source->shape.dims[theirs.axis]) && index.stride == theirs.inner;
}

static reach position_reach(const proof *job, const ing_node *node, int axis) {
  placement *ours = &job->placements[node->id];
  const ing_dim zero = ing_dim_const(node->graph, 0), one = ing_dim_const(node->graph, 1);
  if (axis != ours->axis) {
    // A score's positions are not those of its node.
    return node->prim == ING_MAP ? (reach){NULL, zero, ing_dim_addi(node->shape.dims[axis], -1)} : (reach){0};
  }
  if (node->shape.dims[axis] != job->batch) return unsafe;
  ours->inner = one;
  return (reach){one, zero, zero};
}

static reach operation_reach(const proof *job, const ing_expr *x) {
  const reach *known = job->expr_reaches;
  const reach a = x->arg_count > 0 ? known[x->args[0]->id] : (reach){0};
  const reach b = x->arg_count > 1 ? known[x->args[1]->id] : (reach){0};
  if (x->op == ING_X_ADD && is_count(a) && is_count(b)) return add_reaches(a, b);
  if (x->op == ING_X_MUL && is_count(a) && is_factor(b)) return scale_reach(a, b.low);
  if (x->op == ING_X_MUL && is_factor(a) && is_count(b)) return scale_reach(b, a.low);
  if (x->op == ING_X_CHECK && x->args[1]->op == ING_X_DIM && stays_in_row(job, a, x->args[1]->dim)) return a;
  if (x->op == ING_X_SELECT && x->args[0]->op == ING_X_LT) {
    // A negative index would count from the end.
    const ing_expr *const *sides = x->args[0]->args;
    if (ing_x_is(sides[1], 0) && is_count(known[sides[0]->id])) return known[x->args[2]->id];
  }
  for (int i = 0; i < x->arg_count; i++) {
    if (!is_plain(known[x->args[i]->id])) return unsafe;
  }
  return (reach){0};
}

static reach expr_reach(const proof *job, const ing_node *node, const ing_expr *x) {
  if (x->op == ING_X_DIM) return varies(job, x->dim) ? unsafe : (reach){NULL, x->dim, x->dim};
  if (x->op == ING_X_CONST && x->dtype == ING_I64) return constant_reach(x->graph, &x->constant.i, 1);
  if (x->op == ING_X_INDEX) return position_reach(job, node, x->slot);
  if (x->op == ING_X_LOAD) return loads_own_row(job, node, x) ? (reach){0} : unsafe;
  if (x->op != ING_X_ARG) return operation_reach(job, x);
  const ing_node *input = node->inputs[x->slot];
  return follows(job, node, input, placed(job, node).axis) ? job->node_reaches[input->id] : unsafe;
}

static bool expr_keeps_rows(const proof *job, const ing_node *node) {
  const ing_expr_list parts = ing_x_flatten(job->stage->arena, 1, &node->expr);
  for (int i = 0; i < parts.count; i++) job->expr_reaches[parts.items[i]->id] = expr_reach(job, node, parts.items[i]);
  const reach result = job->expr_reaches[node->expr->id];
  if (node->prim != ING_MAP || node->dtype != ING_I64) return is_plain(result);
  job->node_reaches[node->id] = result;
  return !result.is_unsafe;
}

// Row numbers may be moved about and go into expressions, but into no other primitive.
static bool pass_on_reaches(const proof *job, const ing_node *node) {
  if (node->prim == ING_CONSTANT && node->dtype == ING_I64) {
    const int64_t count = ing_dim_value(ing_shape_count(node->graph, &node->shape));
    job->node_reaches[node->id] = constant_reach(node->graph, ing_node_data((ing_node *)node), count);
  }
  if (node->prim == ING_VIEW || node->prim == ING_RESHAPE) {
    job->node_reaches[node->id] = job->node_reaches[node->inputs[0]->id];
    return true;
  }
  for (int i = 0; node->prim != ING_MAP && i < node->input_count; i++) {
    if (!is_plain(job->node_reaches[node->inputs[i]->id])) return false;
  }
  return true;
}

static bool matmul_keeps_rows(const proof *job, const ing_node *node) {
  const int axis = placed(job, node).axis, side = axis - (node->shape.rank - 2);
  if (axis < 0 || side < 0) return first_follow(job, node, 2);
  return follows(job, node, node->inputs[side], axis) && is_shared(job, node->inputs[1 - side]);
}

static bool keeps_rows(const proof *job, const ing_node *node) {
  const int axis = placed(job, node).axis, rank = node->shape.rank;
  switch (node->prim) {
    case ING_INPUT: job->placements[node->id].inner = ing_dim_const(node->graph, 1); return axis == 0;
    case ING_CONSTANT: return axis < 0;
    case ING_RESHAPE: return reshape_keeps_rows(job, node);
    case ING_VIEW: return view_keeps_rows(job, node);
    case ING_MAP: return expr_keeps_rows(job, node);
    case ING_PAD:
      return !any_varies(job, node->pad_before, rank) && (axis < 0 || ing_dim_is(node->pad_before[axis], 0)) &&
             first_follow(job, node, 1) && is_shared(job, node->inputs[1]);
    case ING_CONCAT: return axis != node->axis && first_follow(job, node, node->input_count);
    case ING_REDUCE: return first_follow(job, node, 1);
    case ING_SCAN:
    case ING_SORT: return axis != rank - 1 && first_follow(job, node, 1);
    case ING_MATMUL: return matmul_keeps_rows(job, node);
    case ING_CONV:
    case ING_WINDOW:
      return axis <= 0 && !any_varies(job, node->window->pad_before, node->window->rank) &&
             first_follow(job, node, 1) && (node->prim == ING_WINDOW || is_shared(job, node->inputs[1]));
    case ING_ATTENTION: return axis < rank - 2 && first_follow(job, node, 3) && expr_keeps_rows(job, node);
    case ING_SCATTER:
    case ING_NMS: return axis < 0 && first_follow(job, node, node->input_count);
    case ING_SIZE: return false;
  }
  return false;
}

// At most one axis may vary with the batch, and only in proportion to it.
static bool find_axis(const proof *job, const ing_node *node) {
  placement *ours = &job->placements[node->id];
  ours->axis = -1;
  for (int k = 0; k < node->shape.rank; k++) {
    if (!varies(job, node->shape.dims[k])) continue;
    const ing_dim factor = ing_dim_exact_div(node->shape.dims[k], job->batch);
    if (ours->axis >= 0 || !factor || varies(job, factor)) return false;
    ours->axis = k;
  }
  return true;
}

static _Noreturn void blame(const proof *job, const ing_origin *origin, const char *why) {
  ing_raise(job->stage->arena, origin
                                   ? ing_error(ING_UNSUPPORTED, "node '%s' (%s) %s", origin->name, origin->op_type, why)
                                   : ing_error(ING_UNSUPPORTED, "the model %s", why));
}

static void check_graph(proof *job, const ing_graph *graph) {
  const bool *live = ing_find_live(job->stage->arena, graph);
  job->placements = ING_NEW(job->stage->arena, placement, graph->nodes.count);
  job->node_reaches = ING_NEW(job->stage->arena, reach, graph->nodes.count);
  job->expr_reaches = ING_NEW(job->stage->arena, reach, graph->expr_count);
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_node *node = graph->nodes.items[i];
    if (live[i] && !(find_axis(job, node) && pass_on_reaches(job, node) && keeps_rows(job, node))) {
      blame(job, node->origin, "may make a row depend on the rest of its batch");
    }
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const ing_node *output = graph->outputs.items[i];
    if (!is_plain(job->node_reaches[output->id])) blame(job, output->origin, "gives the number of a row in its batch");
  }
  for (int i = 0; i < graph->guards.count; i++) {
    const ing_guard *guard = &graph->guards.items[i];
    if (varies(job, guard->holds)) blame(job, guard->origin, "may not take every batch size");
  }
}

static void check_stage(void *state) {
  proof *job = state;
  const ing_stage *stage = job->stage;
  const ing_flow *flow = job->engine->flow;
  if (stage->end < flow->main->ops.count) {
    ing_raise(stage->arena, ing_operation_error(&flow->main->ops.items[stage->end], ING_UNSUPPORTED,
                                                "what it does with the rows is not known until a run"));
  }
  check_graph(job, stage->graph);
  for (int i = 0; i < stage->exports.count; i++) {
    const ing_export *export = &stage->exports.items[i];
    const bool is_tensor = export->kind == ING_EXPORT_OUTPUT || export->kind == ING_EXPORT_IMPORT;
    if (is_tensor && export->shape.rank > 0 && export->shape.dims[0] == job->batch) continue;
    ing_raise(stage->arena, ing_error(ING_UNSUPPORTED, "output '%s' does not have one row for each row of the inputs",
                                      flow->slots.items[export->slot].name));
  }
}

static ing_status check_profile(const ingot_engine *engine, const ing_profile *profile) {
  ING_TRY(check_inputs(engine, profile));
  proof job = {engine, profile};
  const ing_stage_request request = {.flow = engine->flow,
                                     .block = engine->flow->main,
                                     .importer = {make_symbols, describe_input, &job, .takes_all_inputs = true},
                                     .device = engine->device,
                                     .options = engine->options,
                                     .log = &(ing_log){0},
                                     .lower_only = true,
                                     .assumes_nothing = true};
  ING_TRY(ing_compile_stage(&request, &job.stage));
  ing_status status = ing_catch(job.stage->arena, check_stage, &job);
  ing_stage_release(job.stage);
  return status;
}

ingot_error *ingot_engine_check_rows(const ingot_engine *engine) {
  ING_TRY(ing_sparse_need_outline(engine->source.sparse));
  for (int p = 0; p < engine->info.profile_count; p++) ING_TRY(check_profile(engine, &engine->profiles[p]));
  return ING_OK;
}
