// Joins maps into one expression, where that computes nothing twice.
//
// A map is inlined if all its users read it in place and end up in the same map. That covers chains, and diamonds such
// as x * sigmoid(x). Maps are fused through views, and into other primitives, when the graph is scheduled.
#include "passes/quantized.h"

// A fused map stays within what one kernel can be asked to do.
enum { MAX_OPERATIONS = 160, MAX_INPUTS = 14, UNCLAIMED = -1 };

typedef struct fusion {
  int *roots;         // by old id: the map that it ends up in, which may be itself
  ing_table inlined;  // the new nodes that their users take in
} fusion;

typedef struct budget {
  int operations, inputs;
  int integer_products;  // or convolutions that will be. Only one can end in the map; another is better stored once it
                         // is scaled
} budget;

static bool is_quantized_product(const ing_node *node) {
  return ing_is_contraction(node) && (node->dtype == ING_I32 || node->multiply_type == ING_F8E4M3);
}

static budget cost_of(const ing_node *map, bool has_scales) {
  budget cost = {ing_x_flatten(map->graph->arena, 1, &map->expr).count - map->input_count, map->input_count, 0};
  for (int i = 0; i < map->input_count; i++) {
    const ing_node *input = map->inputs[i];
    cost.integer_products += is_quantized_product(input) || (has_scales && input->prim == ING_CONV);
  }
  return cost;
}

// The users of `node` have all claimed it for `root`. A constant is better folded than inlined.
static bool admit(const ing_node *node, budget cost, const ing_node *root, budget *spent) {
  const budget total = {spent->operations + cost.operations, spent->inputs + cost.inputs - 1,
                        spent->integer_products + cost.integer_products};
  if (total.operations > MAX_OPERATIONS || total.inputs > MAX_INPUTS || node->elements ||
      (cost.integer_products > 0 && total.integer_products > 1 && ing_dtype_is_float(node->dtype)) ||
      ing_is_constant(node) != ing_is_constant(root)) {
    return false;
  }
  *spent = total;
  return true;
}

// By id: the last integer product that a map reads, itself or through other maps; or 0.
static int *find_last_products(const ing_graph *graph) {
  int *last = ING_NEW(graph->arena, int, graph->nodes.count);
  for (int id = 0; id < graph->nodes.count; id++) {
    const ing_node *node = graph->nodes.items[id];
    if (is_quantized_product(node)) last[id] = id;
    for (int i = 0; node->prim == ING_MAP && i < node->input_count; i++) {
      if (last[node->inputs[i]->id] > last[id]) last[id] = last[node->inputs[i]->id];
    }
  }
  return last;
}

static bool stays_as_bytes(const ing_graph *graph, const ing_node *bytes, int root) {
  ing_dequantizer d;
  const ing_node *map = graph->nodes.items[root];
  return ing_match_dequantizer(map, &d) && map->inputs[d.slot] == bytes;
}

static int *find_roots(const ing_graph *graph, bool has_scales) {
  const int count = graph->nodes.count;
  int *roots = ING_NEW(graph->arena, int, count);
  const int *last_products = find_last_products(graph);
  const int *uses = ing_count_uses(graph);
  budget *spent = ING_NEW(graph->arena, budget, count);
  for (int id = 0; id < count; id++) roots[id] = UNCLAIMED;
  for (int i = 0; i < graph->outputs.count; i++) roots[graph->outputs.items[i]->id] = graph->outputs.items[i]->id;
  for (int id = count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    const bool is_map = node->prim == ING_MAP;
    const budget cost = is_map ? cost_of(node, has_scales) : (budget){0};
    // What must wait for a later product is best stored where it is narrowest.
    const bool waits_as_bytes = roots[id] > id && ing_dtype_bits(node->dtype) == 8 && last_products[id] > 0 &&
                                last_products[id] < last_products[roots[id]];
    // So is what would else be stored just after it is dequantised: several readers can each do that.
    const bool is_only_dequantized =
        roots[id] > id && ing_is_byte(node->dtype) && uses[roots[id]] > 1 && stays_as_bytes(graph, node, roots[id]);
    if (!is_map || roots[id] <= id || waits_as_bytes || is_only_dequantized ||
        !admit(node, cost, graph->nodes.items[roots[id]], &spent[roots[id]])) {
      roots[id] = id;
      spent[id] = cost;
    }
    const bool *loads = is_map ? ing_find_loads(node) : NULL;
    for (int i = 0; i < node->input_count; i++) {
      const int input = node->inputs[i]->id;
      const bool agrees = roots[input] == UNCLAIMED || roots[input] == roots[id];
      roots[input] = is_map && !loads[i] && agrees ? roots[id] : input;
    }
  }
  return roots;
}

static ing_node *take_in_inputs(const fusion *f, ing_node *map) {
  ing_graph *graph = map->graph;
  const ing_expr **values = ING_NEW(graph->arena, const ing_expr *, map->input_count);
  const bool *loads = ing_find_loads(map);
  ing_node_list inputs = {0};
  bool found = false;
  for (int i = map->input_count - 1; i >= 0; i--) {
    const ing_node *input = map->inputs[i];
    if (loads[i] || !ing_table_find(&f->inlined, &input->id, sizeof(input->id))) continue;
    values[i] = ing_adopt_expr(input, NULL, &inputs);
    ing_absorb_origin(graph, input->origin);
    found = true;
  }
  if (!found) return map;
  const ing_expr *expr = ing_adopt_expr(map, values, &inputs);
  return ing_map(map->dtype, &map->shape, expr, inputs.count, inputs.items);
}

static ing_node *fuse(ing_sweep *sweep, ing_node *node, const ing_node *old) {
  fusion *f = sweep->state;
  if (node->prim != ING_MAP || old->prim != ING_MAP) return node;
  node = take_in_inputs(f, node);
  if (node->prim == ING_MAP && f->roots[old->id] != old->id && ing_uses(sweep, node) == 0) {
    *ing_table_slot(&f->inlined, &node->id, sizeof(node->id)) = node;
  }
  return node;
}

void ing_fuse_maps(ing_graph *graph, const ing_pass_options *options) {
  ing_sweep_graph(graph, fuse,
                  &(fusion){find_roots(graph, options->scales && options->scales->count > 0), {.arena = graph->arena}});
}
