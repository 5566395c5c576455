// What the parts that measure a model share. They sit above the runtime, since they build engines and run them.
// These functions raise.
#pragma once

#include "builder/engine.h"
#include "ingot_precision.h"

// A copy that the arena owns, with the callbacks and the caches. NULL stands for the defaults.
ingot_options *ing_copy_options(ing_arena *arena, const ingot_options *options);
void ing_drop_rules(ingot_options *options, ing_rule_kind first, ing_rule_kind last);  // of those kinds
// A context of a new engine, both owned by the arena. `edit` may be NULL.
ingot_context *ing_open_context(ing_arena *arena, ingot_device *device, ingot_model *model,
                                const ingot_options *options, const ing_model_edit *edit);
// The same in plain float32 on the CPU, and in silence. Of `options`, only the plugins and the progress callback count.
ingot_context *ing_open_observer(ing_arena *arena, ingot_model *model, const ingot_options *options,
                                 const ing_model_edit *edit);

// The names of the graph's tensors that depend on the values of its inputs, as keys.
ing_table ing_find_activations(ing_arena *arena, const ing_onnx_graph *graph);
bool ing_add_name(ing_table *names, const char *name);             // whether it is new
bool ing_is_one_of(const ing_onnx_node *node, const char *types);  // `types` is like " Conv Gemm "
bool ing_holds_floats(const ingot_value *value);
// Elements first..first+count-1 of a tensor.
void ing_read_doubles(const ingot_value *value, int64_t first, int64_t count, double *out);

// Under FP16, adds the magnitudes of the tensors that a run on made-up inputs finds too large or small for float16.
void ing_probe_ranges(ing_arena *arena, ingot_model *model, ingot_options *options);
