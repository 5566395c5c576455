// Computes only the part of a tensor that is read.
//
//   slice(f(x))  =>  f(slice(x)), where every reader of f wants the same part
//
// This carries on up through maps, reductions along other axes, products and attention. A classifier that reads one
// token then runs its last block for that token alone.
#include "passes/pass.h"

// A stretch of one axis. With no `count`, it is the whole tensor.
typedef struct part {
  bool is_known;
  int axis;
  ing_dim start, count;
} part;

typedef struct pusher {
  int fixed_symbols;  // those below this index are known before the run starts
  // Each by old id.
  part *wanted;
  ing_node **whole, **narrowed;
} pusher;

static const part everything = {.is_known = true};

static ing_dim step_of(const ing_node *view, int axis, int source_axis) {
  return view->view.steps[axis * view->inputs[0]->shape.rank + source_axis];
}

// The stretch of one of its source's axes that a view reads, if it is simple and less than all of it.
static part part_along(const pusher *p, const ing_node *view, part own, int source_axis) {
  part read = {true, source_axis, view->view.starts[source_axis], ing_dim_const(view->graph, 1)};
  for (int k = 0, movers = 0; k < view->shape.rank; k++) {
    ing_dim step = step_of(view, k, source_axis);
    if (ing_dim_is(step, 0)) continue;
    if (!ing_dim_is(step, 1) || movers++) return everything;
    const bool is_cut = own.count && own.axis == k;
    read.start = is_cut ? ing_dim_add(read.start, own.start) : read.start;
    read.count = is_cut ? own.count : view->shape.dims[k];
  }
  const bool is_early =
      ing_dim_last_symbol(read.start) < p->fixed_symbols && ing_dim_last_symbol(read.count) < p->fixed_symbols;
  ing_dim extent = view->inputs[0]->shape.dims[source_axis];
  const bool saves =
      ing_dim_is(read.count, 1) ? !ing_dim_is(extent, 1) : ing_dim_typical(read.count) <= ing_dim_typical(extent) / 2;
  // An empty view may start anywhere, so the stretch must be shown to exist.
  return is_early && saves && ing_dim_lower(read.start) >= 0 &&
                 ing_dim_at_most(ing_dim_add(read.start, read.count), extent)
             ? read
             : everything;
}

static part part_of_viewed(const pusher *p, const ing_node *view, part own) {
  part read = everything;
  for (int a = 0; a < view->inputs[0]->shape.rank && !read.count; a++) read = part_along(p, view, own, a);
  return read;
}

static part part_of_reshaped(const ing_node *reshape, part own) {
  const ing_shape *source = &reshape->inputs[0]->shape;
  ing_dim before = ing_dim_product(reshape->graph, own.axis, reshape->shape.dims);
  for (int a = 0; a < source->rank; a++) {
    if (source->dims[a] == reshape->shape.dims[own.axis] &&
        ing_dim_product(reshape->graph, a, source->dims) == before) {
      return (part){true, a, own.start, own.count};
    }
  }
  return everything;
}

static bool can_narrow(const ing_node *node, part own) {
  if (ing_is_constant(node) || (node->expr && ing_x_has(node->expr, ING_X_INDEX))) return false;
  switch (node->prim) {
    case ING_VIEW:
    case ING_MAP:
    case ING_REDUCE:
    case ING_MATMUL: return true;
    case ING_ATTENTION: return own.axis == node->shape.rank - 2;
    case ING_RESHAPE: return part_of_reshaped(node, own).count != NULL;
    default: return false;
  }
}

static part part_of_input(const pusher *p, const ing_node *node, int input) {
  const part own = p->wanted[node->id];
  if (node->prim == ING_VIEW) return part_of_viewed(p, node, own);
  if (!own.count || (node->expr && ing_find_loads(node)[input])) return everything;
  switch (node->prim) {
    case ING_RESHAPE: return part_of_reshaped(node, own);
    case ING_MATMUL: return own.axis == node->shape.rank - 1 - input ? everything : own;
    case ING_ATTENTION: return input == 1 || input == 2 ? everything : own;
    default: return own;
  }
}

static void want(part *wanted, part more) {
  const bool agrees = wanted->axis == more.axis && wanted->start == more.start && wanted->count == more.count;
  *wanted = !wanted->is_known || agrees ? more : everything;
}

static ing_node *take(const pusher *p, const ing_node *node, int input) {
  const int id = node->inputs[input]->id;
  const part read = part_of_input(p, node, input);
  if (p->narrowed[id] || !read.count) return p->narrowed[id] ? p->narrowed[id] : p->whole[id];
  return ing_slice(p->whole[id], read.axis, read.start, read.count, 1);
}

static ing_node *rebase_view(const pusher *p, const ing_node *view, const ing_shape *shape) {
  const int id = view->inputs[0]->id;
  const part own = p->wanted[view->id];
  ing_dim starts[ING_MAX_RANK];
  for (int a = 0; a < view->inputs[0]->shape.rank; a++) {
    starts[a] = view->view.starts[a];
    if (own.count) starts[a] = ing_dim_add(starts[a], ing_dim_mul(step_of(view, own.axis, a), own.start));
    if (p->narrowed[id] && p->wanted[id].axis == a) starts[a] = ing_dim_sub(starts[a], p->wanted[id].start);
  }
  return ing_view(p->narrowed[id] ? p->narrowed[id] : p->whole[id], shape, starts, view->view.steps);
}

static ing_node *narrow(const pusher *p, const ing_node *old) {
  ing_node description = *old;
  description.shape.dims[p->wanted[old->id].axis] = p->wanted[old->id].count;
  if (old->prim == ING_VIEW) return rebase_view(p, old, &description.shape);
  ing_node **inputs = ING_NEW(old->graph->arena, ing_node *, old->input_count);
  for (int i = 0; i < old->input_count; i++) inputs[i] = take(p, old, i);
  return ing_with_inputs(&description, inputs);
}

// A node that is narrowed stays in place, and dies once the last view of it has moved to its narrow twin.
static ing_node *push(void *state, ing_node *node, const ing_node *old) {
  pusher *p = state;
  if (p->wanted[old->id].count) {
    p->narrowed[old->id] = narrow(p, old);
  } else if (old->prim == ING_VIEW && p->narrowed[old->inputs[0]->id]) {
    node = rebase_view(p, old, &old->shape);
  }
  return p->whole[old->id] = node;
}

void ing_push_slices(ing_graph *graph) {
  const int count = graph->nodes.count;
  pusher p = {0, ING_NEW(graph->arena, part, count), ING_NEW(graph->arena, ing_node *, count),
              ING_NEW(graph->arena, ing_node *, count)};
  while (p.fixed_symbols < graph->symbols.count && graph->symbols.items[p.fixed_symbols].kind != ING_SYMBOL_READ)
    p.fixed_symbols++;
  for (int i = 0; i < graph->outputs.count; i++) p.wanted[graph->outputs.items[i]->id] = everything;
  bool any = false;
  for (int id = count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    if (p.wanted[id].count && !can_narrow(node, p.wanted[id])) p.wanted[id] = everything;
    any |= p.wanted[id].count != NULL;
    for (int i = 0; i < node->input_count; i++) want(&p.wanted[node->inputs[i]->id], part_of_input(&p, node, i));
  }
  if (any) ing_graph_rewrite(graph, push, &p);
}
