// Copies an ONNX graph node by node, lowering each with the compiler to learn its shape and whether it is constant.
//
// The compiler's graph is interned and keeps shapes symbolic, so most rules need no knowledge of operators: a node
// whose results are constant becomes initializers, and one whose results equal earlier tensors is dropped.
#include "ingot_tools.h"
#include "ir/eval.h"
#include "ops/lower.h"
#include "tools/rewrite.h"

typedef struct scope {
  ing_simplifier *simplifier;
  ing_lowerer *lowerer;
  const struct scope *outer;
  ing_onnx_graph *target;  // a branch that is always taken shares its outer scope's
  ing_table *by_node;      // the target's first value for each of the compiler's nodes
  ing_table by_name;       // by the source's names
  ing_table stated;        // the types that the source states
  ing_table outputs;       // of the main graph: names that must stay with their nodes
  bool is_main;
} scope;

static bool folds(const scope *in) { return in->simplifier->steps & INGOT_FOLD_CONSTANTS; }

static ing_known_value *find_value(const scope *in, const char *name) {
  ing_known_value *value = NULL;
  for (; in && *name && !value; in = in->outer) value = ing_find_name(&in->by_name, name);
  return value;
}

static ing_known_value *find_equal(const scope *in, const ing_node *node) {
  ing_known_value *value = NULL;
  for (; in && node && !value; in = in->outer) value = ing_table_find(in->by_node, &node, sizeof node);
  return value;
}

static ing_known_value *fresh_value(ing_simplifier *s, const char *stem) {
  ing_known_value *value = ING_NEW(s->arena, ing_known_value, 1);
  value->name = stem;
  for (size_t suffix = s->values.count; ing_find_name(&s->values, value->name); suffix++) {
    value->name = ing_arena_format(s->arena, "%s_%zu", stem, suffix);
  }
  return *ing_name_slot(&s->values, value->name) = value;
}

// The main graph's names are set aside first, so only those of subgraphs ever change.
static ing_known_value *define(scope *in, const char *name, ing_node *node) {
  ing_known_value *value =
      in->is_main ? ing_find_name(&in->simplifier->values, name) : fresh_value(in->simplifier, name);
  value->home = in->target;
  value->node = node;
  *ing_name_slot(&in->by_name, name) = value;
  if (node && !find_equal(in, node)) *ing_table_slot(in->by_node, &node, sizeof node) = value;
  return value;
}

static void make_initializer(ing_arena *arena, ing_onnx_graph *graph, ing_known_value *value, const void *data) {
  const ing_node *node = value->node;
  int64_t *dims = ING_NEW(arena, int64_t, node->shape.rank);
  ing_onnx_tensor *tensor = ING_NEW(arena, ing_onnx_tensor, 1);
  *tensor = (ing_onnx_tensor){
      .name = value->name, .dtype = node->dtype, .rank = node->shape.rank, .dims = dims, .count = 1, .data = data};
  for (int axis = 0; axis < tensor->rank; axis++) tensor->count *= dims[axis] = ing_dim_value(node->shape.dims[axis]);
  value->constant = tensor;
  ING_PUSH(arena, graph->initializers, *tensor);
}

ing_known_value *ing_add_constant(ing_simplifier *simplifier, ing_onnx_graph *graph, const char *stem, ing_node *node) {
  ing_known_value *value = fresh_value(simplifier, stem);
  value->home = graph;
  value->node = node;
  make_initializer(simplifier->arena, graph, value, ing_node_data(node));
  return value;
}

typedef struct lowering {
  scope *in;
  const ing_onnx_node *node;
  ing_known_value **inputs;
  ing_node **results;
  const void **data;  // of each result, if all are to be folded
  bool is_lowered, is_constant;
} lowering;

// An unknown value of the same shape, which hides from later nodes that this one is constant.
static ing_node *opaque(ing_node *node) { return ing_node_like_both(node, node); }

static double constant_bytes(const ing_node *node) {
  double bytes = (double)ing_dtype_size(node->dtype);
  for (int axis = 0; axis < node->shape.rank; axis++) bytes *= (double)ing_dim_value(node->shape.dims[axis]);
  return bytes;
}

// With a seed, Ingot draws the same numbers in each run, but other runtimes go on to new ones, and have their own.
static bool is_random(const ing_onnx_node *node) {
  return !*node->domain && ing_onnx_find_attr(node, "seed") && (!ing_is_op(node, "Dropout") || node->inputs.count > 2);
}

static bool must_stay(const lowering *job, const ing_node *result) {
  const ing_onnx_node *node = job->node;
  if (ing_is_op(node, "QuantizeLinear") || ing_is_op(node, "DequantizeLinear")) return true;
  if (ing_is_op(node, "Constant") || !ing_shape_is_const(&result->shape)) return false;
  double sources = 0;
  for (int i = 0; i < node->inputs.count; i++) sources += job->inputs[i] ? constant_bytes(job->inputs[i]->node) : 0;
  return constant_bytes(result) > sources && constant_bytes(result) > (double)job->in->simplifier->largest_fold;
}

static void find_constants(lowering *job) {
  const ing_onnx_node *node = job->node;
  bool from_constants = true;
  for (int i = 0; i < node->inputs.count; i++) from_constants &= !job->inputs[i] || job->inputs[i]->constant;
  const bool from_shapes = job->in->simplifier->steps & INGOT_FOLD_SHAPES;
  bool is_constant = true;
  for (int i = 0; i < node->outputs.count; i++) {
    ing_node *result = job->results[i];
    if (!result) continue;
    if (is_random(node) || (from_constants && must_stay(job, result))) {
      job->results[i] = opaque(result);
    } else if (result->dtype != ING_STRING && (from_constants || (from_shapes && result->elements))) {
      job->data[i] = ing_node_data(result);
    }
    is_constant &= job->data[i] != NULL;
  }
  job->is_constant = is_constant;
}

static void lower(void *state) {
  lowering *job = state;
  const ing_onnx_node *node = job->node;
  ing_arena *arena = job->in->simplifier->arena;
  ing_node **inputs = ING_NEW(arena, ing_node *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    inputs[i] = job->inputs[i] ? job->inputs[i]->node : NULL;
    if (job->inputs[i] && !inputs[i]) return;
  }
  if (!ing_find_op(node->domain, node->op_type, node->opset)) return;
  if (!ing_lower_node(job->in->lowerer, node, inputs, job->results, ING_NEW(arena, ing_need, node->inputs.count)))
    return;
  if (folds(job->in)) find_constants(job);
  job->is_lowered = true;
}

// A node that cannot be lowered is kept as it is: it may be in a branch that no run takes, or be another tool's.
static void try_to_lower(lowering *job) {
  const ing_simplifier *s = job->in->simplifier;
  ing_status status = ing_catch(s->arena, lower, job);
  const bool is_invalid = job->in->is_main && ing_status_code(status) == ING_INVALID_MODEL;
  if (ing_status_code(status) == ING_OUT_OF_MEMORY || (is_invalid && s->steps & INGOT_REFUSE_INVALID))
    ing_raise(s->arena, status);
  if (status) {
    ing_log_message(s->log, is_invalid ? ING_LOG_WARNING : ING_LOG_VERBOSE, "%s", ing_status_message(status));
    ing_status_free(status);
  }
  if (!job->is_lowered) memset(job->results, 0, (size_t)job->node->outputs.count * sizeof *job->results);
}

static bool is_main_output(const scope *in, const char *name) { return ing_find_name(&in->outputs, name) != NULL; }

static void define_constants(const lowering *job) {
  scope *in = job->in;
  for (int i = 0; i < job->node->outputs.count; i++) {
    const ing_node *result = job->results[i];
    if (!result) continue;
    // Later folds start from the values, instead of working out the whole chain again.
    ing_node *constant = ing_constant(result->graph, result->dtype, &result->shape, job->data[i]);
    ing_known_value *equal = find_equal(in, constant);
    const char *name = job->node->outputs.items[i];
    if (equal && equal->constant && !is_main_output(in, name)) {
      *ing_name_slot(&in->by_name, name) = equal;
    } else {
      make_initializer(in->simplifier->arena, in->target, define(in, name, constant), job->data[i]);
    }
  }
}

static bool reuse_earlier(const lowering *job) {
  scope *in = job->in;
  const ing_onnx_names outputs = job->node->outputs;
  if (ing_is_op(job->node, "Identity") && outputs.count == 1 && job->node->inputs.count == 1 && job->inputs[0]) {
    *ing_name_slot(&in->by_name, outputs.items[0]) = job->inputs[0];
    return true;
  }
  for (int i = 0; i < outputs.count; i++) {
    if (*outputs.items[i] && (is_main_output(in, outputs.items[i]) || !find_equal(in, job->results[i]))) return false;
  }
  for (int i = 0; i < outputs.count; i++)
    *ing_name_slot(&in->by_name, outputs.items[i]) = find_equal(in, job->results[i]);
  return true;
}

static bool is_minus_one(const ing_node *shape, int axis) {
  return shape->elements && shape->elements[axis]->op == ING_X_CONST && shape->elements[axis]->constant.i == -1;
}

// A computed target shape can often be written as a constant, with 0 for "as the input" and -1 for "the rest".
static void fix_reshape_target(const lowering *job, ing_onnx_node *copy) {
  ing_simplifier *s = job->in->simplifier;
  if (copy->inputs.count != 2 || job->inputs[1]->constant) return;
  const ing_shape *from = &job->inputs[0]->node->shape;
  const ing_shape *to = &job->results[0]->shape;
  ing_dim dims[ING_MAX_RANK];
  int copied = 0, inferred = 0;
  bool was_inferred = false;
  for (int axis = 0; axis < to->rank; axis++) {
    dims[axis] = to->dims[axis];
    if (ing_dim_is(dims[axis], 0)) return;
    if (ing_dim_is_const(dims[axis])) continue;
    const bool is_copy = axis < from->rank && from->dims[axis] == dims[axis];
    dims[axis] = ing_dim_const(s->ir, is_copy ? 0 : -1);
    copied += is_copy;
    inferred += !is_copy;
    was_inferred |= !is_copy && is_minus_one(job->inputs[1]->node, axis);
  }
  // Beside a dimension that may be 0, "the rest" is undefined.
  if (inferred > 1 || (inferred && copied && !was_inferred)) return;
  const char *stem = ing_arena_format(s->arena, "%s_shape", copy->outputs.items[0]);
  copy->inputs.items[1] = ing_add_constant(s, job->in->target, stem, ing_from_dims(s->ir, to->rank, dims))->name;
  copy->attrs = (ing_onnx_attrs){0};
}

static void copy_contents(scope *in, const ing_onnx_graph *source);
static void copy_graph(scope *in, const ing_onnx_graph *source);

static scope inner_scope(const scope *outer, ing_onnx_graph *target) {
  const ing_table empty = {.arena = outer->simplifier->arena};
  ing_table *by_node = target == outer->target ? outer->by_node : ing_arena_copy(empty.arena, &empty, 1, sizeof empty);
  return (scope){outer->simplifier, outer->lowerer, outer, target, by_node, empty, empty, empty};
}

static bool inline_taken_branch(const lowering *job) {
  const ing_onnx_node *node = job->node;
  const ing_onnx_tensor *condition = node->inputs.count == 1 && job->inputs[0] ? job->inputs[0]->constant : NULL;
  if (!condition || condition->dtype != ING_BOOL || condition->count != 1) return false;
  const ing_onnx_attr *branch =
      ing_onnx_find_attr(node, *(const char *)condition->data ? "then_branch" : "else_branch");
  if (!branch || !branch->graph || branch->graph->inputs.count || branch->graph->outputs.count != node->outputs.count)
    return false;
  scope inner = inner_scope(job->in, job->in->target);
  copy_contents(&inner, branch->graph);
  for (int i = 0; i < node->outputs.count; i++) {
    *ing_name_slot(&job->in->by_name, node->outputs.items[i]) =
        find_value(&inner, branch->graph->outputs.items[i].name);
  }
  return true;
}

static void copy_subgraphs(const lowering *job, ing_onnx_node *copy) {
  ing_simplifier *s = job->in->simplifier;
  copy->attrs.items = ing_arena_copy(s->arena, copy->attrs.items, (size_t)copy->attrs.count, sizeof(ing_onnx_attr));
  copy->attrs.capacity = copy->attrs.count;
  int branches = 0;
  for (ing_onnx_attr *attr = copy->attrs.items; attr < copy->attrs.items + copy->attrs.count; attr++) {
    if (!attr->graph) continue;
    scope inner = inner_scope(job->in, ING_NEW(s->arena, ing_onnx_graph, 1));
    copy_graph(&inner, attr->graph);
    attr->graph = inner.target;
    if (!ing_is_op(copy, "If") || inner.target->outputs.count != copy->outputs.count) continue;
    for (int i = 0; i < copy->outputs.count; i++) {
      ing_node *given = ((ing_known_value *)ing_find_name(&s->values, inner.target->outputs.items[i].name))->node;
      job->results[i] = ing_node_like_both(branches ? job->results[i] : given, given);
    }
    branches++;
  }
}

// What a file states of inner tensors is often stale, so only the element type and the rank are believed.
static ing_node *node_as_stated(const scope *in, const char *name) {
  const ing_onnx_value *stated = ing_find_name(&in->stated, name);
  if (!stated || stated->type.kind != ING_ONNX_TENSOR || stated->type.rank <= 0) return NULL;
  const ing_onnx_type type = ing_with_unknown_sizes(in->simplifier->arena, stated->type);
  return ing_node_of_type(in->simplifier->ir, NULL, &type);
}

static void keep_node(const lowering *job) {
  scope *in = job->in;
  ing_arena *arena = in->simplifier->arena;
  ing_onnx_node copy = *job->node;
  copy.inputs = copy.outputs = copy.captures = (ing_onnx_names){0};
  for (int i = 0; i < job->node->inputs.count; i++)
    ING_PUSH(arena, copy.inputs, job->inputs[i] ? job->inputs[i]->name : "");
  for (int i = 0; i < job->node->outputs.count; i++) ING_PUSH(arena, copy.outputs, "");
  copy_subgraphs(job, &copy);
  for (int i = 0; i < copy.outputs.count; i++) {
    const char *name = job->node->outputs.items[i];
    if (*name)
      copy.outputs.items[i] = define(in, name, job->results[i] ? job->results[i] : node_as_stated(in, name))->name;
  }
  if (folds(in) && in->simplifier->steps & INGOT_FOLD_SHAPES && job->is_lowered && job->results[0] &&
      ing_is_op(&copy, "Reshape"))
    fix_reshape_target(job, &copy);
  ING_PUSH(arena, in->target->nodes, copy);
}

static void copy_node(scope *in, const ing_onnx_node *node) {
  ing_arena *arena = in->simplifier->arena;
  lowering job = {in, node, ING_NEW(arena, ing_known_value *, node->inputs.count),
                  ING_NEW(arena, ing_node *, node->outputs.count), ING_NEW(arena, const void *, node->outputs.count)};
  for (int i = 0; i < node->inputs.count; i++) job.inputs[i] = find_value(in, node->inputs.items[i]);
  if (folds(in) && ing_is_op(node, "If") && inline_taken_branch(&job)) return;
  try_to_lower(&job);
  if (job.is_constant) {
    define_constants(&job);
  } else if (!folds(in) || !reuse_earlier(&job)) {
    keep_node(&job);
  }
}

static void copy_contents(scope *in, const ing_onnx_graph *source) {
  ing_arena *arena = in->simplifier->arena;
  for (int i = 0; i < source->value_infos.count; i++) {
    *ing_name_slot(&in->stated, source->value_infos.items[i].name) = &source->value_infos.items[i];
  }
  for (int i = 0; i < source->initializers.count; i++) {
    ing_onnx_tensor *copy = ing_arena_copy(arena, &source->initializers.items[i], 1, sizeof *copy);
    const bool can_lower = copy->dtype != ING_STRING && copy->rank <= ING_MAX_RANK;
    ing_known_value *value = define(in, copy->name, can_lower ? ing_lower_tensor(in->lowerer, copy) : NULL);
    copy->name = value->name;
    value->constant = copy;
    ING_PUSH(arena, in->target->initializers, *copy);
  }
  for (int i = 0; i < source->nodes.count; i++) copy_node(in, &source->nodes.items[i]);
}

static void copy_inputs(scope *in, const ing_onnx_graph *source) {
  ing_simplifier *s = in->simplifier;
  ing_table weights = {.arena = s->arena};
  ing_table symbols = {.arena = s->arena};
  for (int i = 0; in->is_main && i < source->initializers.count; i++)
    *ing_name_slot(&weights, source->initializers.items[i].name) = in;
  for (int i = 0; i < source->inputs.count; i++) {
    ing_onnx_value input = source->inputs.items[i];
    if (ing_find_name(&weights, input.name)) continue;
    // A loop's state may change its shape from turn to turn, whatever the file says.
    input.name = define(in, input.name, in->is_main ? ing_node_of_type(s->ir, &symbols, &input.type) : NULL)->name;
    ING_PUSH(s->arena, in->target->inputs, input);
  }
}

// What was worked out, with the stated names for the dimensions that it leaves unknown.
static ing_onnx_type output_type(const ing_node *node, ing_onnx_type stated) {
  if (!node || (stated.kind != ING_ONNX_TENSOR && stated.kind != ING_ONNX_UNTYPED)) return stated;
  const ing_onnx_type type = ing_type_of_node(node);
  for (int axis = 0; stated.kind == ING_ONNX_TENSOR && stated.rank == type.rank && axis < type.rank; axis++) {
    if (type.dims[axis].value < 0 && *stated.dims[axis].name) ((ing_onnx_dim *)type.dims)[axis] = stated.dims[axis];
  }
  return type;
}

static void copy_outputs(scope *in, const ing_onnx_graph *source, ing_table *given) {
  ing_arena *arena = in->simplifier->arena;
  for (int i = 0; i < source->outputs.count; i++) {
    const ing_onnx_value *output = &source->outputs.items[i];
    const ing_known_value *value = find_value(in, output->name);
    const bool is_ready = in->is_main ? strcmp(value->name, output->name) == 0
                                      : value->home == in->target && !ing_find_name(given, value->name);
    if (!is_ready) {
      ing_onnx_node identity = {
          .name = "", .op_type = "Identity", .overload = "", .domain = "", .opset = in->simplifier->opset};
      ING_PUSH(arena, identity.inputs, value->name);
      value = define(in, output->name, value->node);
      ING_PUSH(arena, identity.outputs, value->name);
      ING_PUSH(arena, in->target->nodes, identity);
    }
    *ing_name_slot(given, value->name) = in;
    ING_PUSH(arena, in->target->outputs,
             (ing_onnx_value){value->name, output_type(value->node, output->type), output->notes});
  }
}

static void record_types(const scope *in, const ing_table *outputs) {
  const ing_simplifier *s = in->simplifier;
  for (int i = 0; i < in->target->nodes.count; i++) {
    const ing_onnx_names names = in->target->nodes.items[i].outputs;
    for (int k = 0; k < names.count; k++) {
      const ing_known_value *value = ing_find_name(&s->values, names.items[k]);
      if (!value || ing_find_name(outputs, value->name)) continue;
      const ing_onnx_value *stated = ing_find_name(&in->stated, value->name);
      if (!stated && !(value->node && s->steps & INGOT_RECORD_SHAPES)) continue;
      const ing_onnx_type type = output_type(value->node, stated ? stated->type : (ing_onnx_type){0});
      ING_PUSH(s->arena, in->target->value_infos,
               (ing_onnx_value){value->name, type, stated ? stated->notes : (ing_onnx_notes){0}});
    }
  }
}

static void copy_graph(scope *in, const ing_onnx_graph *source) {
  ing_table outputs = {.arena = in->simplifier->arena};
  in->target->name = source->name;
  in->target->notes = source->notes;
  copy_inputs(in, source);
  copy_contents(in, source);
  copy_outputs(in, source, &outputs);
  record_types(in, &outputs);
}

static void set_aside(ing_simplifier *s, const char *name) {
  if (*name && !ing_find_name(&s->values, name)) fresh_value(s, name);
}

ing_onnx_graph ing_simplify(ing_simplifier *simplifier, const ing_onnx_graph *source) {
  ing_arena *arena = simplifier->arena;
  simplifier->ir = ing_graph_create(arena);
  simplifier->values = (ing_table){.arena = arena};
  const scope root = {.simplifier = simplifier, .lowerer = &(ing_lowerer){.graph = simplifier->ir}};
  scope top = inner_scope(&root, ING_NEW(arena, ing_onnx_graph, 1));
  top.outer = NULL;
  top.is_main = true;
  for (int i = 0; i < source->inputs.count; i++) set_aside(simplifier, source->inputs.items[i].name);
  for (int i = 0; i < source->initializers.count; i++) set_aside(simplifier, source->initializers.items[i].name);
  for (int i = 0; i < source->outputs.count; i++) *ing_name_slot(&top.outputs, source->outputs.items[i].name) = &top;
  for (int i = 0; i < source->nodes.count; i++) {
    for (int k = 0; k < source->nodes.items[i].outputs.count; k++)
      set_aside(simplifier, source->nodes.items[i].outputs.items[k]);
  }
  copy_graph(&top, source);
  return *top.target;
}
