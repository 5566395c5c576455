// What the tools share: editors that the arena owns, and lists of tensors as Polygraphy writes them.
#pragma once

#include "building.h"
#include "commands.h"

// Folding stops short of constants larger than this, unless they are no larger than their sources.
#define DEFAULT_LARGEST_FOLD ((size_t)16 << 20)

typedef ING_LIST(ingot_tensor_info) tensor_infos;

ingot_editor *open_editor(ingot_model *model);
const ingot_graph_info *describe_graph(ingot_editor *editor);
ingot_model *edited_model(ingot_editor *editor);

ingot_tensor_info tensor_named(const char *name);  // with its type and shape left to be worked out
ingot_tensor_list as_list(tensor_infos infos);
strings names_of(ingot_tensor_list list);
strings computed_tensors(const ingot_graph_info *graph);  // those that nodes make from the inputs, in order
// Items are "name:[1,3,8,8]" or "name:1,3,8,8". If there is one input, its name may be left out.
pairs parse_input_shapes(const char *what, strings items, strings input_names);
void set_input_shapes(ingot_editor *editor, const char *what, strings items);

const char *only_file(const char *tool_name, strings words);  // fails unless there is exactly one
// Returns NULL if the file is not a model and is not named like one, so that it may be an engine.
ingot_model *open_if_model(const char *path);
void save_model(ingot_editor *editor, const char *path, bool external_data);
