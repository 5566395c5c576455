// Reads a ModelProto. The numbers in the switches are the field numbers of onnx.proto.
#include <limits.h>
#include <string.h>

#include "onnx/foreign.h"
#include "onnx/tensor.h"

static void read_graph(ing_wire wire, ing_onnx_graph *graph);
static ing_onnx_type read_type(ing_wire wire, const char *owner);

static void descend(ing_wire_reader *reader) {
  if (reader->depth++ > ING_ONNX_MAX_NESTING) {
    ing_raise(reader->arena,
              ing_error(ING_LIMIT, "subgraphs or types are nested more than %d deep, the limit", ING_ONNX_MAX_NESTING));
  }
}

static const char *read_domain(const ing_wire *wire) {
  const char *domain = ing_wire_name(wire);
  return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static ing_onnx_dim read_dim(ing_wire wire) {
  ing_onnx_dim dim = {.value = -1, .name = ""};
  while (ing_wire_next(&wire)) {
    if (wire.field == 1) {
      dim.value = ing_wire_int(&wire) < 0 ? -1 : ing_wire_int(&wire);
    } else if (wire.field == 2) {
      dim.name = ing_wire_name(&wire);
    }
  }
  return dim;
}

static void read_shape(ing_wire wire, ing_onnx_type *type) {
  ING_LIST(ing_onnx_dim) dims = {0};
  while (ing_wire_next(&wire)) {
    if (wire.field == 1) {
      ING_PUSH(wire.reader->arena, dims, read_dim(ing_wire_message(&wire)));
    }
  }
  type->rank = dims.count;
  type->dims = dims.items;
}

static ing_onnx_type read_tensor_type(ing_wire wire, const char *owner) {
  ing_onnx_type type = {.kind = ING_ONNX_TENSOR, .rank = -1};
  while (ing_wire_next(&wire)) {
    if (wire.field == 1) {
      type.dtype = ing_onnx_read_dtype(wire.reader, ing_wire_int(&wire), owner);
    } else if (wire.field == 2) {
      read_shape(ing_wire_message(&wire), &type);
    }
  }
  return type;
}

static ing_onnx_type read_container_type(ing_wire wire, ing_onnx_type_kind kind, const char *owner) {
  ing_onnx_type element = {.rank = -1};
  descend(wire.reader);
  while (ing_wire_next(&wire)) {
    if (wire.field == 1) {
      element = read_type(ing_wire_message(&wire), owner);
    }
  }
  wire.reader->depth--;
  return (ing_onnx_type){kind, .rank = -1, .element = ing_arena_copy(wire.reader->arena, &element, 1, sizeof element)};
}

static ing_onnx_type read_type(ing_wire wire, const char *owner) {
  ing_onnx_type type = {.rank = -1};
  while (ing_wire_next(&wire)) {
    switch (wire.field) {
      case 1:
      case 8: type = read_tensor_type(ing_wire_message(&wire), owner); break;
      case 4: type = read_container_type(ing_wire_message(&wire), ING_ONNX_SEQUENCE, owner); break;
      case 9: type = read_container_type(ing_wire_message(&wire), ING_ONNX_OPTIONAL, owner); break;
      case 5:
      case 7: type.kind = ING_ONNX_OTHER; break;
      default: break;
    }
  }
  return type;
}

static ing_onnx_value read_value(ing_wire wire) {
  ing_onnx_value value = {.name = "", .type.rank = -1};
  while (ing_wire_next(&wire)) {
    if (wire.field == 1) {
      value.name = ing_wire_name(&wire);
    } else if (wire.field == 2) {
      value.type = read_type(ing_wire_message(&wire), value.name);
    } else if (wire.field == 3 || wire.field == 4) {
      ing_wire_add_note(&wire, &value.notes);
    }
  }
  return value;
}

// The kind of attribute that a field of AttributeProto holds.
static ing_onnx_attr_kind kind_of_field(uint32_t field) {
  if (field >= 2 && field <= 9) {
    return (ing_onnx_attr_kind)(field - 1);
  }
  if (field == 22) {
    return ING_ATTR_TENSOR;
  }
  return field == 14 ? ING_ATTR_TYPE : ING_ATTR_NONE;
}

static void read_attr_message(const ing_wire *wire, ing_onnx_attr *attr) {
  ing_arena *arena = wire->reader->arena;
  const ing_wire message = ing_wire_message(wire);
  if (attr->kind == ING_ATTR_GRAPH) {
    attr->graph = ING_NEW(arena, ing_onnx_graph, 1);
    read_graph(message, attr->graph);
  } else if (attr->kind == ING_ATTR_TYPE) {
    const ing_onnx_type type = read_type(message, attr->name);
    attr->type = ing_arena_copy(arena, &type, 1, sizeof type);
  } else {
    const ing_onnx_tensor tensor =
        wire->field == 22 ? ing_onnx_read_sparse_tensor(message) : ing_onnx_read_tensor(message);
    attr->tensor = ing_arena_copy(arena, &tensor, 1, sizeof tensor);
  }
}

static void read_attr_numbers(ing_wire wire, ing_onnx_attr *attr) {
  const uint32_t field = attr->kind + 1;
  int64_t count = 0;
  if (attr->kind == ING_ATTR_FLOAT || attr->kind == ING_ATTR_FLOATS) {
    attr->floats = ing_wire_numbers(wire, field, PB_WT_32BIT, sizeof(float), &count);
  } else {
    attr->ints = ing_wire_numbers(wire, field, PB_WT_VARINT, sizeof(int64_t), &count);
  }
  if (count > INT_MAX) {
    ing_wire_fail(wire.reader, "attribute '%s' is too long", attr->name);
  }
  // Some writers leave out a number that is zero; the array has a spare, cleared element for that.
  attr->count = attr->kind == ING_ATTR_FLOAT || attr->kind == ING_ATTR_INT ? 1 : (int)count;
}

static void read_attr_strings(ing_wire wire, ing_onnx_attr *attr) {
  ING_LIST(ing_onnx_bytes) strings = {0};
  while (ing_wire_next(&wire)) {
    if (kind_of_field(wire.field) == attr->kind) {
      ING_PUSH(wire.reader->arena, strings, ing_wire_text(&wire));
    }
  }
  if (attr->kind == ING_ATTR_STRING && strings.count == 0) {
    ING_PUSH(wire.reader->arena, strings, (ing_onnx_bytes){"", 0});
  }
  attr->strings = strings.items;
  attr->count = strings.count;
}

static ing_onnx_attr read_attr(ing_wire message) {
  ing_onnx_attr attr = {.name = ""};
  ing_wire last_value = {0};
  int64_t declared = 0;
  for (ing_wire wire = message; ing_wire_next(&wire);) {
    if (wire.field == 1) {
      attr.name = ing_wire_name(&wire);
    } else if (wire.field == 20) {
      declared = ing_wire_int(&wire);
    } else if (wire.field == 21 && ing_wire_bytes(&wire).size > 0) {
      attr.reference = ing_wire_name(&wire);
    } else if (kind_of_field(wire.field) != ING_ATTR_NONE) {
      last_value = wire;
    }
  }
  const ing_onnx_attr_kind found = kind_of_field(last_value.field);
  attr.kind = declared >= ING_ATTR_FLOAT && declared <= ING_ATTR_STRINGS ? (ing_onnx_attr_kind)declared : found;
  switch (attr.kind) {
    case ING_ATTR_NONE: break;
    case ING_ATTR_STRING:
    case ING_ATTR_STRINGS: read_attr_strings(message, &attr); break;
    case ING_ATTR_TENSOR:
    case ING_ATTR_GRAPH:
    case ING_ATTR_TYPE:
      if (found == attr.kind) {
        read_attr_message(&last_value, &attr);
      } else {
        attr.kind = ING_ATTR_NONE;
      }
      break;
    default: read_attr_numbers(message, &attr); break;
  }
  return attr;
}

// Counts the nodes before any is read, so that too many are refused at once, and their list never moves.
static void reserve_nodes(ing_wire wire, uint32_t field, ing_onnx_graph *graph) {
  ing_arena *arena = wire.reader->arena;
  int count = 0;
  while (ing_wire_next(&wire)) {
    count += wire.field == field;
    if (wire.field == field && ++wire.reader->node_count > ING_ONNX_MAX_NODES) {
      ing_raise(arena, ing_error(ING_LIMIT, "the model has more than %d nodes, the limit", ING_ONNX_MAX_NODES));
    }
  }
  if (graph->nodes.count || !count) return;
  graph->nodes.items = ING_NEW(arena, ing_onnx_node, count);
  graph->nodes.capacity = count;
}

static ing_onnx_node read_node(ing_wire wire) {
  ing_arena *arena = wire.reader->arena;
  ing_onnx_node node = {.name = "", .op_type = "", .overload = "", .domain = ""};
  while (ing_wire_next(&wire)) {
    switch (wire.field) {
      case 1: ING_PUSH(arena, node.inputs, ing_wire_name(&wire)); break;
      case 2: ING_PUSH(arena, node.outputs, ing_wire_name(&wire)); break;
      case 3: node.name = ing_wire_name(&wire); break;
      case 4: node.op_type = ing_wire_name(&wire); break;
      case 5: ING_PUSH(arena, node.attrs, read_attr(ing_wire_message(&wire))); break;
      case 7: node.domain = read_domain(&wire); break;
      case 8: node.overload = ing_wire_name(&wire); break;
      case 6:
      case 9: ing_wire_add_note(&wire, &node.notes); break;
      default: break;
    }
  }
  return node;
}

static void read_graph(ing_wire wire, ing_onnx_graph *graph) {
  ing_arena *arena = wire.reader->arena;
  graph->name = "";
  descend(wire.reader);
  reserve_nodes(wire, 1, graph);
  while (ing_wire_next(&wire)) {
    switch (wire.field) {
      case 1: ING_PUSH(arena, graph->nodes, read_node(ing_wire_message(&wire))); break;
      case 2: graph->name = ing_wire_name(&wire); break;
      case 5: ING_PUSH(arena, graph->initializers, ing_onnx_read_tensor(ing_wire_message(&wire))); break;
      case 11: ING_PUSH(arena, graph->inputs, read_value(ing_wire_message(&wire))); break;
      case 12: ING_PUSH(arena, graph->outputs, read_value(ing_wire_message(&wire))); break;
      case 13: ING_PUSH(arena, graph->value_infos, read_value(ing_wire_message(&wire))); break;
      case 10:
      case 16: ing_wire_add_note(&wire, &graph->notes); break;
      case 15: ING_PUSH(arena, graph->initializers, ing_onnx_read_sparse_tensor(ing_wire_message(&wire))); break;
      default: break;
    }
  }
  wire.reader->depth--;
}

static ing_onnx_opset read_opset(ing_wire wire) {
  ing_onnx_opset opset = {.domain = ""};
  while (ing_wire_next(&wire)) {
    if (wire.field == 1) {
      opset.domain = read_domain(&wire);
    } else if (wire.field == 2) {
      const int64_t version = ing_wire_int(&wire);
      opset.version = version < 0 || version > INT_MAX ? INT_MAX : (int)version;
    }
  }
  return opset;
}

static ing_onnx_value untyped_value(const ing_wire *wire) {
  return (ing_onnx_value){.name = ing_wire_name(wire), .type.rank = -1};
}

static ing_onnx_function read_function(ing_wire wire) {
  ing_arena *arena = wire.reader->arena;
  ing_onnx_function function = {.name = "", .domain = "", .overload = "", .body.name = ""};
  reserve_nodes(wire, 7, &function.body);
  while (ing_wire_next(&wire)) {
    switch (wire.field) {
      case 1: function.name = ing_wire_name(&wire); break;
      case 4: ING_PUSH(arena, function.body.inputs, untyped_value(&wire)); break;
      case 5: ING_PUSH(arena, function.body.outputs, untyped_value(&wire)); break;
      case 7: ING_PUSH(arena, function.body.nodes, read_node(ing_wire_message(&wire))); break;
      case 9: ING_PUSH(arena, function.opsets, read_opset(ing_wire_message(&wire))); break;
      case 10: function.domain = read_domain(&wire); break;
      case 11: ING_PUSH(arena, function.defaults, read_attr(ing_wire_message(&wire))); break;
      case 13: function.overload = ing_wire_name(&wire); break;
      default: break;
    }
  }
  return function;
}

static ing_table index_opsets(ing_arena *arena, const ing_onnx_opsets *opsets) {
  ing_table table = {.arena = arena};
  for (int i = 0; i < opsets->count; i++) {
    *ing_name_slot(&table, opsets->items[i].domain) = &opsets->items[i];
  }
  return table;
}

static void assign_opsets(ing_onnx_graph *graph, const ing_table *own, const ing_table *inherited) {
  for (int i = 0; i < graph->nodes.count; i++) {
    ing_onnx_node *node = &graph->nodes.items[i];
    const ing_onnx_opset *opset = ing_find_name(own, node->domain);
    opset = opset ? opset : ing_find_name(inherited, node->domain);
    node->opset = opset ? opset->version : 0;
    for (int k = 0; k < node->attrs.count; k++) {
      if (node->attrs.items[k].graph) {
        assign_opsets(node->attrs.items[k].graph, own, inherited);
      }
    }
  }
}

typedef struct parse_job {
  ing_wire_reader reader;
  ing_onnx_model *model;
} parse_job;

static void read_model(void *state) {
  parse_job *job = state;
  ing_arena *arena = job->reader.arena;
  ing_onnx_model *model = job->model;
  *model = (ing_onnx_model){.producer_name = "", .producer_version = "", .domain = "", .doc = ""};
  for (ing_wire wire = ing_wire_open(&job->reader, job->reader.file); ing_wire_next(&wire);) {
    switch (wire.field) {
      case 1: model->ir_version = ing_wire_int(&wire); break;
      case 2: model->producer_name = ing_wire_text(&wire).data; break;
      case 3: model->producer_version = ing_wire_text(&wire).data; break;
      case 4: model->domain = ing_wire_text(&wire).data; break;
      case 5: model->model_version = ing_wire_int(&wire); break;
      case 6: model->doc = ing_wire_text(&wire).data; break;
      case 7: read_graph(ing_wire_message(&wire), &model->graph); break;
      case 8: ING_PUSH(arena, model->opsets, read_opset(ing_wire_message(&wire))); break;
      case 14: ING_PUSH(arena, model->metadata, ing_wire_property(&wire)); break;
      case 25: ING_PUSH(arena, model->functions, read_function(ing_wire_message(&wire))); break;
      default: break;
    }
  }
  if (!model->graph.name || model->opsets.count == 0) {
    ing_wire_fail(&job->reader, "the file is truncated, or is not an ONNX model: it has no %s",
                  model->graph.name ? "opset" : "graph");
  }
}

ing_onnx_model *ing_onnx_parse(ing_arena *arena, ing_onnx_bytes bytes, const ing_onnx_external *external) {
  parse_job job = {{arena, bytes, external, .external_files.arena = arena}, ING_NEW(arena, ing_onnx_model, 1)};
  ing_status status = ing_catch(arena, read_model, &job);
  // Signatures are consulted only now, since a valid model could match one by chance.
  ing_status foreign = status && ing_status_code(status) == ING_INVALID_MODEL ? ing_onnx_refuse_foreign(bytes) : ING_OK;
  if (foreign) {
    ing_status_free(status);
    status = foreign;
  }
  ing_raise_if(arena, status);

  ing_onnx_model *model = job.model;
  const ing_table opsets = index_opsets(arena, &model->opsets);
  assign_opsets(&model->graph, &opsets, &opsets);
  for (int i = 0; i < model->functions.count; i++) {
    const ing_table own = index_opsets(arena, &model->functions.items[i].opsets);
    assign_opsets(&model->functions.items[i].body, &own, &opsets);
  }
  return model;
}
