// Finds a node's operator, checks the node against the operator's row, and lowers it.
#include <string.h>

#include "ops/op.h"

#define SPARE_PORTS 20  // more than any operator's inputs or outputs, leaving aside those that repeat

static const struct {
  const char *domain;
  const ing_op_def *rows;
} families[] = {
#define FAMILY(family, domain) {domain, ing_##family##_ops},
    ING_OP_FAMILIES(FAMILY)
#undef FAMILY
};

static const ing_op_def *find_any_version(const char *domain, const char *op_type) {
  for (int i = 0; i < ING_COUNT_OF(families); i++) {
    if (strcmp(families[i].domain, domain) != 0) {
      continue;
    }
    for (const ing_op_def *def = families[i].rows; def->name; def++) {
      if (def->name[0] == op_type[0] && strcmp(def->name, op_type) == 0) {
        return def;
      }
    }
  }
  return NULL;
}

const ing_op_def *ing_find_op(const char *domain, const char *op_type, int opset) {
  const ing_op_def *def = find_any_version(domain, op_type);
  if (!def) {
    return find_any_version(ING_ANY_DOMAIN, op_type);
  }
  return opset >= def->since && opset <= ING_NEWEST_OPSET ? def : NULL;
}

void ing_op_invalid(ing_op *op, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *message = ing_arena_vformat(op->graph->arena, format, args);
  va_end(args);
  ing_graph_fail(op->graph, ING_INVALID_MODEL,
                 "check the shapes given for the model's inputs; if they are right, correct this node or export the "
                 "model again",
                 "%s", message);
}

void ing_op_unsupported(ing_op *op, const char *remedy, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *message = ing_arena_vformat(op->graph->arena, format, args);
  va_end(args);
  ing_graph_fail(op->graph, ING_UNSUPPORTED, remedy, "%s, which is not supported", message);
}

const char *ing_op_shape_text(ing_op *op, const ing_shape *shape) {
  ing_text text = {.arena = op->graph->arena};
  ing_shape_print(&text, shape);
  return ing_text_string(&text);
}

// What the letter asks for, if the type is not that; else NULL.
static const char *type_mismatch(char letter, ing_dtype dtype, ing_dtype first) {
  const bool is_number = dtype != ING_STRING && dtype != ING_BOOL;
  switch (letter) {
    case 'n': return is_number ? NULL : "a number type";
    case 'f': return ing_dtype_is_float(dtype) ? NULL : "a floating-point type";
    case 'i': return is_number && !ing_dtype_is_float(dtype) ? NULL : "an integer type";
    case 'b': return dtype == ING_BOOL ? NULL : "bool";
    case '=': return dtype == first ? NULL : ing_dtype_name(first);
    default: return NULL;
  }
}

static void check_inputs(ing_op *op) {
  const int count = op->node->inputs.count;
  const char *letter = op->def->inputs;
  bool is_optional = false;
  int i = 0;
  for (; *letter; i++) {
    if (*letter == '|') {
      is_optional = true;
      letter++;
    }
    const bool repeats = letter[1] == '*';
    if (repeats && i >= count) {
      return;
    }
    if (!op->in[i] && (!is_optional || repeats)) {
      ing_op_invalid(op, "input %d is missing", i);
    }
    const char *wanted =
        op->in[i] ? type_mismatch(*letter, op->in[i]->dtype, (op->in[0] ? op->in[0] : op->in[i])->dtype) : NULL;
    if (wanted) {
      ing_graph_fail(op->graph, ING_INVALID_MODEL, "insert a Cast before this node", "input '%s' is %s, but must be %s",
                     op->node->inputs.items[i], ing_dtype_name(op->in[i]->dtype), wanted);
    }
    letter += !repeats;
  }
  for (const int most = i; i < count; i++) {
    if (op->in[i]) {
      ing_op_invalid(op, "it has %d inputs, but takes at most %d", count, most);
    }
  }
}

static void lower_checked(void *state) {
  ing_op *op = state;
  if (!op->def) {
    ing_op_unsupported(op, "see docs/operators.md", "it is at opset %d of domain '%s'", op->node->opset,
                       op->node->domain);
  }
  check_inputs(op);
  op->def->lower(op);
}

bool ing_lower_node(ing_lowerer *lowerer, const ing_onnx_node *node, ing_node *const *inputs, ing_node **out_outputs,
                    ing_need *out_needs) {
  ing_graph *graph = lowerer->graph;
  const ing_origin origin = {ing_onnx_node_label(node), node->op_type};
  graph->origin = ing_arena_copy(graph->arena, &origin, 1, sizeof origin);
  ing_op op = {lowerer, graph, node, ing_find_op(node->domain, node->op_type, node->opset), .needs = out_needs};
  op.in = ING_NEW(graph->arena, ing_node *, node->inputs.count + SPARE_PORTS);
  op.out = ING_NEW(graph->arena, ing_node *, node->outputs.count + SPARE_PORTS);
  for (int i = 0; i < node->inputs.count; i++) {
    op.in[i] = inputs[i];
    out_needs[i] = ING_NEED_NOTHING;
  }
  ing_status status = ing_catch(graph->arena, lower_checked, &op);
  if (op.is_waiting) {
    ing_status_free(status);
    return false;
  }
  ing_raise_if(graph->arena, status);
  for (int i = 0; i < node->outputs.count; i++) {
    if (ing_op_wants(&op, i) && !op.out[i]) {
      ing_op_invalid(&op, "it cannot give output %d ('%s')", i, node->outputs.items[i]);
    }
    out_outputs[i] = ing_op_wants(&op, i) ? ing_abbreviate(op.out[i]) : NULL;
    if (out_outputs[i] && !out_outputs[i]->name) {
      out_outputs[i]->name = node->outputs.items[i];
    }
  }
  return true;
}

ing_node *ing_lower_tensor(ing_lowerer *lowerer, const ing_onnx_tensor *tensor) {
  ing_graph *graph = lowerer->graph;
  ing_shape shape = {0};
  for (int k = 0; k < tensor->rank; k++) {
    ing_push_dim(&shape, ing_dim_const(graph, tensor->dims[k]));
  }
  const void *data = tensor->data;
  if (tensor->dtype == ING_STRING) {
    if (!lowerer->intern) {
      ing_graph_fail(graph, ING_UNSUPPORTED, "use numbers instead", "tensor '%s' holds strings", tensor->name);
    }
    int64_t *handles = ING_NEW(graph->arena, int64_t, tensor->count + 1);
    for (int64_t i = 0; i < tensor->count; i++) {
      handles[i] = lowerer->intern(lowerer->user, tensor->strings[i].data, tensor->strings[i].size);
    }
    data = handles;
  }
  ing_node *constant = ing_constant(graph, tensor->dtype, &shape, data);
  if (!constant->name && *tensor->name) {
    constant->name = tensor->name;
  }
  return constant;
}

typedef struct missing_op {
  const ing_onnx_node *first;
  int count;
} missing_op;

typedef struct survey {
  bool (*handled)(void *user, const ing_onnx_node *node);
  void *user;
  ing_table by_name;
  ING_LIST(missing_op *) missing;
} survey;

static void survey_graph(survey *found, const ing_onnx_graph *graph) {
  ing_arena *arena = found->by_name.arena;
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_node *node = &graph->nodes.items[i];
    if (!ing_find_op(node->domain, node->op_type, node->opset) &&
        !(found->handled && found->handled(found->user, node))) {
      const char *key = ing_arena_format(arena, "%s\n%s", node->domain, node->op_type);
      void **slot = ing_name_slot(&found->by_name, key);
      if (!*slot) {
        *slot = ing_arena_copy(arena, &(missing_op){node, 0}, 1, sizeof(missing_op));
        ING_PUSH(arena, found->missing, *slot);
      }
      ((missing_op *)*slot)->count++;
    }
    for (int k = 0; k < node->attrs.count; k++) {
      if (node->attrs.items[k].graph) {
        survey_graph(found, node->attrs.items[k].graph);
      }
    }
  }
}

void ing_check_operators(ing_arena *arena, const ing_onnx_model *model,
                         bool (*handled)(void *user, const ing_onnx_node *node), void *user) {
  survey found = {handled, user, .by_name.arena = arena};
  survey_graph(&found, &model->graph);
  if (found.missing.count == 0) {
    return;
  }
  ing_text list = {.arena = arena};
  bool only_versions = true;
  for (int i = 0; i < found.missing.count; i++) {
    const ing_onnx_node *node = found.missing.items[i]->first;
    const ing_op_def *def = find_any_version(node->domain, node->op_type);
    ing_text_add(&list, "\n  %s%s%s", node->domain, *node->domain ? "." : "", node->op_type);
    if (def) {
      ing_text_add(&list, " at opset %d (supported from %d to %d)", node->opset, def->since, ING_NEWEST_OPSET);
    }
    ing_text_add(&list, ", in node '%s'", ing_onnx_node_label(node));
    if (found.missing.items[i]->count > 1) {
      ing_text_add(&list, " and %d more", found.missing.items[i]->count - 1);
    }
    only_versions = only_versions && def;
  }
  ing_status status = ing_error(ING_UNSUPPORTED, "the model uses %d unsupported operator%s:%s", found.missing.count,
                                found.missing.count > 1 ? "s" : "", ing_text_string(&list));
  ing_raise(arena, ing_with_remedy(status, "%s",
                                   only_versions ? "export the model at a supported opset, or convert it with "
                                                   "onnx.version_converter"
                                                 : "export the model with the operators of docs/operators.md, or load "
                                                   "a plugin that provides these"));
}
