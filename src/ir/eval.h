// The plain evaluator of the primitives. It folds constants, and is the oracle that the back ends are tested against.
#pragma once

#include "base/store.h"
#include "ir/graph.h"

// The dense, row-major elements of a node that depends on constants alone, or NULL. They may be unaligned.
const void *ing_node_data(ing_node *node);
// Two such nodes with the same identity have the same elements, in any process. Nothing is worked out to find it.
ing_key ing_node_identity(ing_node *node);
// Works out the large ones among such nodes on all cores, for ing_node_data to give later.
void ing_fold_large_nodes(ing_arena *arena, const ing_node_list *nodes);

// Element `index` of dense data, in its compute type; and the reverse, which casts.
ing_scalar ing_read_element(ing_dtype dtype, const void *data, int64_t index);
void ing_write_element(ing_dtype dtype, void *data, int64_t index, ing_scalar value);

// Tests the guards whose last symbol is in first..end-1, after working out the computed symbols in that range.
ing_status ing_resolve_symbols(const ing_graph *graph, int first, int end, int64_t *symbols);
// Whether the given symbols suit the graph's assumptions. Works out the computed symbols that they use.
bool ing_assumptions_hold(const ing_graph *graph, int64_t *symbols);
ing_status ing_fault_error(const ing_graph *graph, int fault);

// Runs the whole graph, unfused, on dense inputs. `symbols` holds the given ones and receives the rest. The outputs
// are allocated in `arena`, in which failures are also raised. The graph is not changed.
void ing_graph_eval(ing_arena *arena, const ing_graph *graph, int64_t *symbols, const void *const *inputs,
                    const void **out_outputs);
