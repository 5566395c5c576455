// The types and layouts in which an engine takes and gives tensors, as views and casts that fuse with the model.
#pragma once

#include "ingot.h"
#include "ir/graph.h"

// Adds an input that lies in memory in `layout`, and returns it with its own shape.
ing_node *ing_input_in_layout(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, ingot_layout layout,
                              const char *name);
ing_node *ing_to_layout(ing_node *x, ingot_layout layout);  // its padding is zero
// A cast, except that an int64 which does not fit in an int32 is a fault, and that a `scale` above 0 applies between
// floats and int8.
ing_node *ing_convert(ing_node *x, ing_dtype dtype, float scale);
