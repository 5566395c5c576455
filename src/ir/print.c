// The text form of a graph, for people.
#include <inttypes.h>

#include "ir/node.h"

enum { PRINTED_ELEMENTS = 8 };

static const char *const prim_names[] = {[ING_INPUT] = "input",
                                         [ING_CONSTANT] = "constant",
                                         [ING_RESHAPE] = "reshape",
                                         [ING_VIEW] = "view",
                                         [ING_MAP] = "map",
                                         [ING_PAD] = "pad",
                                         [ING_CONCAT] = "concat",
                                         [ING_REDUCE] = "reduce",
                                         [ING_SCAN] = "scan",
                                         [ING_MATMUL] = "matmul",
                                         [ING_CONV] = "conv",
                                         [ING_WINDOW] = "window",
                                         [ING_ATTENTION] = "attention",
                                         [ING_SCATTER] = "scatter",
                                         [ING_SORT] = "sort",
                                         [ING_NMS] = "nms",
                                         [ING_SIZE] = "size"};
const char *ing_reducer_name(ing_reducer reducer) {
  static const char *const names[] = {
      [ING_REDUCE_SUM] = "sum",        [ING_REDUCE_PRODUCT] = "product", [ING_REDUCE_MAX] = "max",
      [ING_REDUCE_MIN] = "min",        [ING_REDUCE_ARGMAX] = "argmax",   [ING_REDUCE_ARGMIN] = "argmin",
      [ING_REDUCE_REPLACE] = "replace"};
  return names[reducer];
}

static void print_dims(ing_text *text, const char *label, int count, const ing_dim *dims) {
  ing_text_add(text, " %s=", label);
  for (int i = 0; i < count; i++) {
    ing_text_add(text, "%s", i > 0 ? "," : "");
    ing_dim_print(text, dims[i]);
  }
}

static void print_numbers(ing_text *text, const char *label, int count, const int64_t *numbers) {
  ing_text_add(text, " %s=", label);
  for (int i = 0; i < count; i++) {
    ing_text_add(text, "%s%" PRId64, i > 0 ? "x" : "", numbers[i]);
  }
}

// Prints the source's index along each of its axes.
static void print_view(ing_text *text, const ing_node *node) {
  const int source_rank = node->inputs[0]->shape.rank;
  ing_text_add(text, " [");
  for (int a = 0; a < source_rank; a++) {
    const char *joint = "";
    ing_text_add(text, "%s", a > 0 ? ", " : "");
    for (int k = 0; k < node->shape.rank; k++) {
      ing_dim step = node->view.steps[k * source_rank + a];
      if (ing_dim_is(step, 0)) {
        continue;
      }
      ing_text_add(text, "%si%d", joint, k);
      if (!ing_dim_is(step, 1)) {
        ing_text_add(text, ing_dim_is_const(step) ? "*" : "*(");
        ing_dim_print(text, step);
        ing_text_add(text, "%s", ing_dim_is_const(step) ? "" : ")");
      }
      joint = " + ";
    }
    if (!*joint || !ing_dim_is(node->view.starts[a], 0)) {
      ing_text_add(text, "%s", joint);
      ing_dim_print(text, node->view.starts[a]);
    }
  }
  ing_text_add(text, "]");
}

static void print_attributes(ing_text *text, const ing_node *node) {
  if (node->prim == ING_REDUCE || node->prim == ING_SCAN || node->prim == ING_WINDOW || node->prim == ING_SCATTER) {
    ing_text_add(text, " %s", ing_reducer_name(node->reducer));
  }
  switch (node->prim) {
    case ING_CONSTANT:
      for (int i = 0; i < ing_small_count(&node->shape) && ing_small_count(&node->shape) <= PRINTED_ELEMENTS; i++) {
        ing_text_add(text, " ");
        ing_x_print(text, node->elements[i]);
      }
      break;
    case ING_VIEW: print_view(text, node); break;
    case ING_PAD: print_dims(text, "before", node->shape.rank, node->pad_before); break;
    case ING_CONCAT: ing_text_add(text, " axis=%d", node->axis); break;
    case ING_REDUCE: ing_text_add(text, " axes=0x%x", node->axes); break;
    case ING_CONV:
    case ING_WINDOW:
      print_numbers(text, "kernel", node->window->rank, node->window->kernel);
      print_numbers(text, "strides", node->window->rank, node->window->strides);
      print_numbers(text, "dilations", node->window->rank, node->window->dilations);
      print_dims(text, "before", node->window->rank, node->window->pad_before);
      if (node->window->pad_value) {
        ing_text_add(text, " pad_value=%d", node->window->pad_value);
      }
      if (node->groups > 1) {
        ing_text_add(text, " groups=%" PRId64, node->groups);
      }
      break;
    case ING_MATMUL:
      if (node->weight_block) {
        ing_text_add(text, " block=%" PRId64, node->weight_block);
      }
      break;
    case ING_ATTENTION: ing_text_add(text, "%s", node->zero_if_masked ? " zero_if_masked" : ""); break;
    case ING_SORT: ing_text_add(text, node->descending ? " descending" : " ascending"); break;
    case ING_SIZE: ing_text_add(text, " s%d", node->symbol); break;
    default: break;
  }
}

static void print_node(ing_text *text, const ing_node *node) {
  ing_text_add(text, "%%%d: %s", node->id, ing_dtype_suffix(node->dtype));
  ing_shape_print(text, &node->shape);
  ing_text_add(text, " = %s", prim_names[node->prim]);
  for (int i = 0; i < node->input_count; i++) {
    ing_text_add(text, " %%%d", node->inputs[i]->id);
  }
  print_attributes(text, node);
  if (node->expr) {
    ing_text_add(text, " { ");
    ing_x_print(text, node->expr);
    ing_text_add(text, " }");
  }
  if (node->stored != node->dtype) {
    ing_text_add(text, " stored=%s", ing_dtype_suffix(node->stored));
  }
  if (node->multiply_type && node->multiply_type != node->inputs[0]->dtype) {
    ing_text_add(text, " multiply=%s", ing_dtype_suffix(node->multiply_type));
  }
  if (node->name) {
    ing_text_add(text, "  # %s", node->name);
  }
  ing_text_add(text, "\n");
}

void ing_graph_print(ing_text *text, const ing_graph *graph) {
  static const char *const kinds[] = {[ING_SYMBOL_GIVEN] = "given",
                                      [ING_SYMBOL_COMPUTED] = "computed",
                                      [ING_SYMBOL_READ] = "read",
                                      [ING_SYMBOL_SEED] = "seed"};
  for (int i = 0; i < graph->symbols.count; i++) {
    const ing_symbol *symbol = &graph->symbols.items[i];
    ing_text_add(text, "symbol s%d %s '%s' %" PRId64 "..%" PRId64 " typical %" PRId64, i, kinds[symbol->kind],
                 symbol->name ? symbol->name : "", symbol->min, symbol->max, symbol->typical);
    if (symbol->expr) {
      ing_text_add(text, " = ");
      ing_x_print(text, symbol->expr);
    }
    ing_text_add(text, "\n");
  }
  for (int i = 0; i < graph->guards.count; i++) {
    const ing_guard *guard = &graph->guards.items[i];
    ing_text_add(text, "guard '%s'", guard->what);
    print_dims(text, "of", 2, (ing_dim[]){guard->a, guard->b});
    ing_text_add(text, "\n");
  }
  for (int id = 0; id < graph->nodes.count; id++) {
    print_node(text, graph->nodes.items[id]);
  }
  ing_text_add(text, "outputs");
  for (int i = 0; i < graph->outputs.count; i++) {
    ing_text_add(text, " %%%d", graph->outputs.items[i]->id);
  }
  ing_text_add(text, "\n");
}
