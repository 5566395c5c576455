// Fuzzes ONNX files through reading, building and running. The CPU's results must be the reference device's. Some
// inputs go instead to the GPU's planner, through the model tools or through a network, or have one of their
// allocations refused.
#include <string.h>

#include "fuzz.h"
#include "heap.h"
#include "ingot_network.h"
#include "ingot_tools.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  const size_t changed = seed % 10 ? mutate_model(data, size, most, seed) : 0;
  return changed ? changed : LLVMFuzzerMutate(data, size, most);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second, size_t second_size,
                                 uint8_t *out, size_t most, unsigned seed) {
  if (seed % 3) return 0;
  return chain_models((ing_blob){first, first_size}, (ing_blob){second, second_size}, out, most, seed);
}

static ingot_model *simplified(ingot_model *model) {
  const unsigned steps = INGOT_RECORD_SHAPES | INGOT_FOLD_CONSTANTS | INGOT_FOLD_SHAPES | INGOT_FUSE |
                         INGOT_FUSE_BATCH_NORM | INGOT_REMOVE_UNUSED;
  ingot_editor *editor = NULL;
  const ingot_graph_info *graph = NULL;
  ingot_model *edited = NULL;
  if (!succeeds(ingot_editor_create(model, NULL, &editor))) return NULL;
  succeeds(ingot_editor_simplify(editor, steps, 1 << 16));
  succeeds(ingot_editor_to_model(editor, &edited));
  if (succeeds(ingot_editor_describe(editor, &graph))) succeeds(ingot_editor_cut(editor, graph->inputs, graph->inner));
  ingot_editor_destroy(editor);
  return edited;
}

static ingot_model *through_a_network(ingot_model *model) {
  ingot_network *network = NULL;
  ingot_model *exported = NULL;
  if (succeeds(ingot_network_create(&network)) && succeeds(ingot_network_import(network, model))) {
    succeeds(ingot_network_export(network, &exported));
  }
  ingot_network_destroy(network);
  return exported;
}

// Where the results are compared, both engines get the same options.
static ingot_options *draw_options(const ingot_model *model, bool compares, uint64_t *state) {
  ingot_options *options = impatient_options();
  if (!compares) {
    succeeds(
        ingot_options_set(options, draw(state, 4) ? INGOT_OPTION_FP16 : INGOT_OPTION_BF16, (int64_t)draw(state, 2)));
    succeeds(ingot_options_set(options, INGOT_OPTION_PROBE, !draw(state, 16)));
    succeeds(ingot_options_set(options, INGOT_OPTION_OPTIMIZATION_LEVEL, !draw(state, 16)));
    if (!draw(state, 8)) succeeds(ingot_options_set_output_format(options, "*", INGOT_FLOAT16, draw(state, 13)));
  }
  if (!draw(state, 16)) succeeds(ingot_options_set_input_format(options, "*", INGOT_NO_TYPE, draw(state, 13)));
  const int64_t most = draw(state, 4) ? 0 : 1 + (int64_t)draw(state, 9);
  for (int i = 0; most && i < ingot_model_input_count(model); i++) {
    const ingot_tensor_info *input = ingot_model_tensor(model, i);
    ingot_shape min = input->shape, max = input->shape;
    for (int k = 0; k < min.rank; k++) {
      if (min.dims[k] < 0) min.dims[k] = 1, max.dims[k] = most;
    }
    succeeds(ingot_options_set_shapes(options, 0, input->name, &min, &max, &max));
  }
  return options;
}

// `original`, which may be NULL, must give the same results on the reference device.
static void build_and_run(ingot_model *model, const char *device, ingot_model *original, uint64_t state) {
  ingot_options *options = draw_options(model, original, &state);
  ingot_engine *engine = NULL, *oracle = NULL;
  if (!draw(&state, 8)) heap.refused = heap.allocations + (long)draw(&state, 16 << draw(&state, 10));
  if (succeeds(ingot_build(device_called(device), model, options, &engine))) {
    if (original && ingot_model_input_count(original) == ingot_model_input_count(model) &&
        ingot_model_tensor_count(original) == ingot_model_tensor_count(model)) {
      succeeds(ingot_build(device_called("reference"), original, options, &oracle));
    }
    if (!draw(&state, 4)) succeeds(ingot_engine_check_rows(engine));
    exercise(engine, oracle, state);
  }
  heap.refused = -1;
  ingot_engine_destroy(engine);
  ingot_engine_destroy(oracle);
  ingot_options_destroy(options);
}

// Two engines draw different numbers, and a few draws can repeat often enough to pass for a stable result.
static bool may_be_random(const uint8_t *data, size_t size) {
  static const char *const operators[] = {"Bernoulli", "Dropout", "Multinomial", "Random"};
  bool found = false;
  for (int i = 0; i < ING_COUNT_OF(operators); i++) found |= !!memmem(data, size, operators[i], strlen(operators[i]));
  return found;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const struct {
    const char *device;
    bool compares;
    ingot_model *(*rewrite)(ingot_model *model);
  } ways[] = {{"cpu", true},
              {"cpu", true},
              {"avx2", true},
              {"portable", true},
              {"gpu"},
              {"gpu"},
              {"sm_75"},
              {"reference", true, simplified},
              {"reference", true, through_a_network}};
  for (int i = 0; i < ING_COUNT_OF(ways); i++) device_called(ways[i].device);
  heap.counts_arenas = true;
  uint64_t state = ing_key_add((ing_key){0}, data, size).low;
  ingot_model *model = NULL;
  if (!succeeds(ingot_model_parse(data, size, NULL, &model))) return 0;
  const uint64_t way = draw(&state, ING_COUNT_OF(ways));
  ingot_model *rewritten = ways[way].rewrite ? ways[way].rewrite(model) : NULL;
  const bool compares = ways[way].compares && !may_be_random(data, size);
  build_and_run(rewritten ? rewritten : model, ways[way].device, compares ? model : NULL, state);
  ingot_model_destroy(rewritten);
  ingot_model_destroy(model);
  return 0;
}
