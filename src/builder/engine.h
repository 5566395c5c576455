// An engine: a model's source and options, its flow, and the stages that have been compiled from it.
#pragma once

#include "builder/forecast.h"
#include "builder/stage_cache.h"

// What one profile allows of an input.
typedef struct ing_input_limits {
  ingot_range shapes;  // as ingot_engine_range gives them; the rank is -1 if any will do
  ingot_range values;  // of a shape tensor
  // Axis k must equal axis same_as[k] % INGOT_MAX_RANK of input same_as[k] / INGOT_MAX_RANK: itself, or an earlier one.
  int same_as[INGOT_MAX_RANK];
} ing_input_limits;

typedef struct ing_profile {
  ing_input_limits *inputs;
  double started;                // its build, by ing_seconds
  ing_stage *first_stage;        // NULL if the inputs' types and ranks are not known until a run
  const ing_forecast **outputs;  // NULL for each that has none
} ing_profile;

// A change to the model's graph, which is in order, before it is compiled. Such an engine cannot be saved.
// `apply` may use only the arena that it is given: a raise in another would unwind past the build, and leak it.
typedef struct ing_model_edit {
  void (*apply)(void *user, ing_arena *arena, ing_onnx_graph *graph);
  void *user;
} ing_model_edit;

struct ingot_engine {
  ing_references references;
  ing_arena *arena;
  ingot_device *device;
  ingot_model *model;  // that owns the source, unless that came with an engine file
  ing_source source;
  ing_model_edit edit;  // used only while it is built
  ing_blob encoded_options;
  ingot_options *options;
  ing_store *store;
  ing_packed_table packed;      // from its file, and from the stages that its build made
  ing_packed_list used_packed;  // by those stages, once each
  ing_table used_keys;
  size_t newly_packed_bytes;

  ing_signature signature;
  const ingot_tensor_info *host_only_tensor;  // one that cannot be given by an address, if there is any
  ing_table indices;                          // of tensors, by name: each value is the tensor's info
  const ing_flow *flow;
  ing_profile *profiles;
  ing_stage_cache *cache;
  ingot_engine_info info;
};

// Building and loading both start with this, set the source and the encoded options, and then compile. They raise.
ingot_engine *ing_engine_begin(ing_arena *arena, ingot_device *device, const ingot_options *caller_options);
void ing_engine_take_model(ingot_engine *engine, ingot_model *model);
void ing_engine_compile(ingot_engine *engine, const ingot_options *caller_options, const ing_log *log);
// What ingot_build does once it has probed the model. `edit` may be NULL.
ing_status ing_build_engine(ingot_device *device, ingot_model *model, const ingot_options *options,
                            const ing_model_edit *edit, ingot_engine **out_engine);
// Ends a load. Raises.
void ing_keep_source_for_runs(const ingot_engine *engine, bool is_large);

// A build that starts with the engine's plan, and must end with its inputs and outputs.
ing_status ing_refit_engine(const ingot_engine *engine, ingot_model *model, const ingot_options *options,
                            ingot_engine **out_engine);
// Raises unless a model for a refit has the inputs and outputs of the one that it replaces.
void ing_require_same_tensors(ing_arena *arena, const ing_signature *old, const ing_signature *new);
ing_status ing_check_profile(const ingot_engine *engine, int profile);
ing_status ing_check_index(const ingot_engine *engine, int index, bool of_input);

// Parts of ing_engine_compile.
void ing_add_outputs(ingot_engine *engine, ing_onnx_graph *graph);
void ing_apply_formats(ingot_engine *engine, const ing_signature *declared);
void ing_make_profiles(ingot_engine *engine);
// Takes over a reference to the stage, and shares its packed weights with later stages and with saves.
void ing_engine_keep_stage(ingot_engine *engine, ing_stage *stage);
// Compiles the profile's first stage, if it can have one.
void ing_compile_profile(ingot_engine *engine, ing_profile *profile, const ing_log *log);
// Compiles its later stages, as far as they can be foreseen, and forecasts its outputs.
void ing_rehearse(ingot_engine *engine, ing_profile *profile, const ing_log *log);
