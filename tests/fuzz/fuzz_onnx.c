// Fuzzes ONNX files through reading, building and running. The CPU's results must be the reference device's. Some
// inputs go instead to the GPU's planner or to the model tools, or have one of their allocations refused.
#include "fuzz.h"
#include "heap.h"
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

static void edit(ingot_model *model) {
  const unsigned steps = INGOT_RECORD_SHAPES | INGOT_FOLD_CONSTANTS | INGOT_FOLD_SHAPES | INGOT_FUSE |
                         INGOT_FUSE_BATCH_NORM | INGOT_REMOVE_UNUSED;
  ingot_editor *editor = NULL;
  const ingot_graph_info *graph = NULL;
  ingot_model *edited = NULL;
  if (!succeeds(ingot_editor_create(model, NULL, &editor))) return;
  succeeds(ingot_editor_simplify(editor, steps, 1 << 16));
  if (succeeds(ingot_editor_describe(editor, &graph))) succeeds(ingot_editor_cut(editor, graph->inputs, graph->inner));
  succeeds(ingot_editor_to_model(editor, &edited));
  ingot_model_destroy(edited);
  ingot_editor_destroy(editor);
}

static void build_and_run(ingot_model *model, const char *device, bool compares, uint64_t state) {
  ingot_options *options = impatient_options();
  ingot_engine *engine = NULL, *oracle = NULL;
  succeeds(ingot_options_set(options, INGOT_OPTION_FP16, !compares && draw(&state, 2)));
  succeeds(ingot_options_set(options, INGOT_OPTION_PROBE, false));
  heap.counts_arenas = true;
  if (!draw(&state, 8)) heap.refused = heap.allocations + (long)draw(&state, 16 << draw(&state, 10));
  if (succeeds(ingot_build(device_called(device), model, options, &engine))) {
    if (compares) succeeds(ingot_build(device_called("reference"), model, options, &oracle));
    if (!draw(&state, 4)) succeeds(ingot_engine_check_rows(engine));
    exercise(engine, oracle, state);
  }
  heap.refused = -1;
  ingot_engine_destroy(engine);
  ingot_engine_destroy(oracle);
  ingot_options_destroy(options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const devices[] = {"cpu", "cpu", "avx2", "portable", "gpu", "gpu", "sm_75"};
  enum { CPU_COUNT = 4 };
  for (int i = 0; i < ING_COUNT_OF(devices); i++) device_called(devices[i]);
  device_called("reference");
  uint64_t state = ing_key_add((ing_key){0}, data, size).low;
  ingot_model *model = NULL;
  if (!succeeds(ingot_model_parse(data, size, NULL, &model))) return 0;
  const uint64_t way = draw(&state, ING_COUNT_OF(devices) + 1);
  if (way == ING_COUNT_OF(devices)) {
    edit(model);
  } else {
    build_and_run(model, devices[way], way < CPU_COUNT, state);
  }
  ingot_model_destroy(model);
  return 0;
}
