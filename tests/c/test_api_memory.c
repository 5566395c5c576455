// Fails each allocation in turn, looks for leaks, and sees that runs allocate nothing.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api_models.h"
#include "builder/engine_file.h"
#include "engine/model.h"
#include "heap.h"
#include "ingot_precision.h"
#include "ingot_tools.h"
#include "ingot_trt.h"
#include "unit.h"

static long refusals;

typedef struct life {
  ingot_device *device;
  ingot_options *options;
  ingot_timing_cache *cache;
  ingot_model *model, *edited;
  ingot_editor *editor;
  ingot_calibrator *calibrator;
  char *scales;
  ingot_engine *built, *loaded, *from_file;
  ingot_context *context;
  void *bytes;
} life;

// A context must still work after a run that ran out of memory.
static ing_status run_with_retry(ingot_context *context, const ingot_value *inputs) {
  const ingot_value *outputs = NULL;
  ing_status status = ingot_context_run(context, inputs, &outputs);
  assert_ok(status ? ingot_context_run(context, inputs, &outputs) : ING_OK);
  return status;
}

static ing_status edit(life *l) {
  const ingot_graph_info *graph = NULL;
  ING_TRY(ingot_editor_create(l->model, NULL, &l->editor));
  ING_TRY(ingot_editor_simplify(l->editor, INGOT_FOLD_CONSTANTS | INGOT_FOLD_SHAPES | INGOT_FUSE, 1024));
  ING_TRY(ingot_editor_describe(l->editor, &graph));
  ING_TRY(ingot_editor_cut(l->editor, graph->inputs, graph->outputs));
  return ingot_editor_to_model(l->editor, &l->edited);
}

static ing_status calibrate(life *l, const ingot_value *inputs) {
  size_t size = 0;
  ING_TRY(ingot_calibrator_create(l->model, NULL, &l->calibrator));
  ING_TRY(ingot_calibrator_add(l->calibrator, inputs));
  ING_TRY(ingot_calibrator_write(l->calibrator, INGOT_CALIBRATE_MIN_MAX, 0, &l->scales, &size));
  ING_TRY(ingot_options_set(l->options, INGOT_OPTION_INT8, true));
  return ingot_options_read_calibration(l->options, l->model, l->scales, size);
}

// As a large engine is loaded, and then saved: its model stays in the file until then.
static ing_status load_from_file(life *l, size_t size) {
  const int file = memfd_create("engine", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  assert_int_equal(write(file, l->bytes, size), size);
  ing_status status = ing_load_engine(l->device, path, NULL, 0, &l->from_file);
  close(file);
  return status ? status : ingot_engine_save(l->from_file, "/dev/null");
}

static ing_status live(life *l, const ingot_model *source, const ingot_value *inputs) {
  size_t size = 0;
  ING_TRY(ingot_device_open("cpu", 1, &l->device));
  ING_TRY(ingot_options_create(&l->options));
  ING_TRY(ingot_timing_cache_create(&l->cache));
  ingot_options_set_timing_cache(l->options, l->cache);
  ING_TRY(ingot_options_set_output_format(l->options, "*", INGOT_NO_TYPE, INGOT_CHW));
  ING_TRY(ingot_model_parse(source->source.model.bytes, source->source.model.size, NULL, &l->model));
  ING_TRY(edit(l));
  if (inputs->shape.rank == 2) ING_TRY(calibrate(l, inputs));
  ING_TRY(ingot_build(l->device, l->model, l->options, &l->built));
  ING_TRY(ingot_engine_serialize(l->built, &l->bytes, &size));
  ING_TRY(ingot_engine_deserialize(l->device, l->bytes, size, NULL, &l->loaded));
  ING_TRY(load_from_file(l, size));
  ING_TRY(ingot_context_create(l->loaded, &l->context));
  return run_with_retry(l->context, inputs);
}

static void fail_each_allocation(ingot_model *source, const ingot_value *inputs) {
  const long before = heap.live_blocks;
  for (long nth = 0;; nth++) {
    life l = {0};
    heap.allocations = 0;
    heap.refused = nth;
    heap.counts_arenas = true;
    ing_status status = live(&l, source, inputs);
    heap.counts_arenas = false;
    heap.refused = -1;
    if (status) assert_fails(status, ING_OUT_OF_MEMORY, "memory");
    ingot_device_close(l.device);
    ingot_timing_cache_destroy(l.cache);
    ingot_options_destroy(l.options);
    ingot_model_destroy(l.model);
    ingot_editor_destroy(l.editor);
    ingot_model_destroy(l.edited);
    ingot_engine_destroy(l.built);
    ingot_engine_destroy(l.loaded);
    ingot_engine_destroy(l.from_file);
    ingot_context_destroy(l.context);
    ingot_bytes_free(l.bytes);
    ingot_calibrator_destroy(l.calibrator);
    ingot_bytes_free(l.scales);
    if (heap.live_blocks != before)
      fail_msg("%ld blocks leak when allocation %ld fails", heap.live_blocks - before, nth);
    if (heap.allocations <= nth) break;
    refusals++;
  }
  ingot_model_destroy(source);
}

static const float numbers[] = {1, 0, 3, 4, 0, 6, 7, 8};
static const int64_t turns = 20;
static const ingot_string words[] = {{"one", 3}, {"two", 3}};
static const ingot_value matrix = {INGOT_TENSOR, INGOT_FLOAT32, {2, {2, 4}}, numbers};
static const ingot_value vector_and_turns[] = {{INGOT_TENSOR, INGOT_FLOAT32, {1, {8}}, numbers},
                                               {INGOT_TENSOR, INGOT_INT64, {0}, &turns}};

TEST(any_allocation_may_fail) {
  fail_each_allocation(scaling_model(2, 1024), &matrix);
  fail_each_allocation(nonzero_model(), vector_and_turns);
  fail_each_allocation(doubling_model(), vector_and_turns);
  fail_each_allocation(text_model(), &(ingot_value){INGOT_TENSOR, INGOT_STRING, {1, {2}}, words});
}

typedef struct trt_life {
  ingot_network *network, *refitted;
  ingot_trt_engine *engine;
  ingot_trt_context *context;
  char *text;
} trt_life;

static ing_status live_as_tensorrt(trt_life *l, ingot_model *source) {
  int softmax = 0;
  float y[8];
  ING_TRY(ingot_network_create(&l->network));
  ING_TRY(ingot_network_import(l->network, source));
  const int output = ingot_network_describe(l->network).outputs[0];
  ING_TRY(ingot_network_add_layer(l->network, INGOT_LAYER_SOFTMAX, &output, 1, &softmax));
  ING_TRY(ingot_network_mark_output(l->network, output, false));
  ING_TRY(ingot_network_mark_output(l->network, ingot_network_layer(l->network, softmax)->outputs[0], true));
  ING_TRY(ingot_trt_build(l->network, &(ingot_trt_config){.threads = 1}, &l->engine));
  ING_TRY(ingot_trt_context_create(l->engine, &l->context));
  ING_TRY(ingot_trt_set_shape(l->context, 0, &matrix.shape));
  ING_TRY(ingot_trt_refit_begin(l->engine, &l->refitted));
  ING_TRY(ingot_trt_refit_from_model(l->refitted, source));
  ING_TRY(ingot_trt_refit(l->engine, l->refitted));
  ING_TRY(ingot_trt_inspect(l->engine, -1, false, &l->text));
  return ingot_trt_execute(l->context,
                           &(ingot_trt_run){.bindings = (void *[]){(void *)numbers, y}, .binding_count = 2});
}

TEST(any_allocation_may_fail_under_the_tensorrt_api) {
  setenv("INGOT_DEVICE", "cpu", true);
  ingot_model *source = scaling_model(2, 0);
  const long before = heap.live_blocks;
  for (long nth = 0;; nth++) {
    trt_life l = {0};
    heap.allocations = 0;
    heap.refused = nth;
    ing_status status = live_as_tensorrt(&l, source);
    heap.refused = -1;
    if (status) assert_fails(status, ING_OUT_OF_MEMORY, "memory");
    ingot_network_destroy(l.network);
    ingot_network_destroy(l.refitted);
    ingot_trt_engine_destroy(l.engine);
    ingot_trt_context_destroy(l.context);
    ingot_bytes_free(l.text);
    if (heap.live_blocks != before)
      fail_msg("%ld blocks leak when allocation %ld fails", heap.live_blocks - before, nth);
    if (heap.allocations <= nth) break;
    refusals++;
  }
  ingot_model_destroy(source);
}

static void assert_settles(ingot_model *model, const ingot_value *inputs) {
  ingot_context *context = make_context(model, NULL);
  const ingot_value *outputs = NULL;
  for (int run = 0; run < 10; run++) {
    // The outputs of two runs are alive at once, so the second still allocates.
    if (run == 2) heap.allocations = 0;
    assert_ok(ingot_context_run(context, inputs, &outputs));
  }
  assert_int_equal(heap.allocations, 0);
  ingot_context_destroy(context);
}

TEST(a_run_like_an_earlier_one_allocates_nothing) {
  assert_settles(scaling_model(2, 0), &matrix);
  assert_settles(nonzero_model(), vector_and_turns);
  assert_settles(doubling_model(), vector_and_turns);
}

TEST(new_shapes_do_not_pile_up) {
  ingot_context *context = make_context(nonzero_model(), NULL);
  static const float zeros[1000];
  long settled = 0;
  for (int n = 1; n <= 1000; n++) {
    const ingot_value *outputs = NULL;
    assert_ok(ingot_context_run(context, &(ingot_value){INGOT_TENSOR, INGOT_FLOAT32, {1, {n}}, zeros}, &outputs));
    if (n == 200) settled = heap.live_blocks;
  }
  assert_in_range(heap.live_blocks, 0, settled + 50);
  ingot_context_destroy(context);
}

TEST(a_growing_output_leaves_no_trail_of_buffers) {
  ingot_context *context = make_context(negation_model(INGOT_FLOAT32, "n"), NULL);
  static float zeros[1 << 20];
  ingot_value input = {INGOT_TENSOR, INGOT_FLOAT32, {1, {1 << 16}}, zeros};
  const ingot_value *outputs = NULL;
  // Enough shapes to fill the cache of bindings.
  for (int i = 0; i < 100; i++, input.shape.dims[0]++) assert_ok(ingot_context_run(context, &input, &outputs));
  const long before = heap.live_blocks;
  for (; input.shape.dims[0] < 1 << 20; input.shape.dims[0] += 1 << 14)
    assert_ok(ingot_context_run(context, &input, &outputs));
  assert_in_range(heap.live_blocks, 0, before + 8);
  ingot_context_destroy(context);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(any_allocation_may_fail_under_the_tensorrt_api),
      cmocka_unit_test(a_run_like_an_earlier_one_allocates_nothing),
      cmocka_unit_test(new_shapes_do_not_pile_up),
      cmocka_unit_test(a_growing_output_leaves_no_trail_of_buffers),
  };
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  print_message("%ld allocations were refused\n", refusals);
  return failures;
}
