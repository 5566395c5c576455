// Refuses each of the GPU back end's requests in turn, to the driver and to the heap, on the hollow simulator.
#include "api_models.h"
#include "controls.h"
#include "heap.h"
#include "long_run.h"
#include "unit.h"

typedef struct life {
  ingot_device *device;
  ingot_options *options;
  ingot_engine *built, *loaded;
  ingot_context *context;
  void *bytes;
} life;

// Enough runs to make a graph and replay it. A context must still work after one that ran out of memory.
static ing_status run_thrice(ingot_context *context, const ingot_value *inputs) {
  const ingot_value *outputs = NULL;
  ing_status status = ING_OK;
  for (int run = 0; run < 3 && !status; run++) status = ingot_context_run(context, inputs, &outputs);
  for (int run = 0; run < 3 && status; run++) assert_ok(ingot_context_run(context, inputs, &outputs));
  return status;
}

static ing_status live(life *l, ingot_model *model, const ingot_value *inputs) {
  size_t size = 0;
  ING_TRY(ingot_device_open("gpu", 1, &l->device));
  ING_TRY(ingot_options_create(&l->options));
  ING_TRY(ingot_options_set(l->options, INGOT_OPTION_OPTIMIZATION_LEVEL, 1));
  ING_TRY(ingot_build(l->device, model, l->options, &l->built));
  ING_TRY(ingot_engine_serialize(l->built, &l->bytes, &size));
  ING_TRY(ingot_engine_deserialize(l->device, l->bytes, size, NULL, &l->loaded));
  ING_TRY(ingot_context_create(l->loaded, &l->context));
  return run_thrice(l->context, inputs);
}

static long refuse_each(_Atomic long *requests, long *refused, ingot_model *model, const ingot_value *inputs) {
  const long blocks = heap.live_blocks;
  long nth = 0;
  for (bool was_refused = true; was_refused; nth++) {
    life l = {0};
    *requests = 0;
    *refused = nth;
    heap.counts_arenas = true;
    ing_status status = live(&l, model, inputs);
    heap.counts_arenas = false;
    *refused = -1;
    was_refused = *requests > nth;
    if (status && ing_status_code(status) != ING_OUT_OF_MEMORY) fail_msg("%ld: %s", nth, ing_status_message(status));
    assert_true(was_refused || !status);
    ing_status_free(status);
    ingot_device_close(l.device);
    ingot_options_destroy(l.options);
    ingot_engine_destroy(l.built);
    ingot_engine_destroy(l.loaded);
    ingot_context_destroy(l.context);
    ingot_bytes_free(l.bytes);
    if (heap.live_blocks != blocks || simulator.live_objects) {
      fail_msg("%ld blocks and %ld of the driver's objects leak when request %ld is refused", heap.live_blocks - blocks,
               (long)simulator.live_objects, nth);
    }
  }
  ingot_model_destroy(model);
  return nth - 1;
}

static void refuse_each_for_all_models(_Atomic long *requests, long *refused) {
  static const float numbers[8];
  static const int64_t turns = 20;
  const ingot_value matrix = {INGOT_TENSOR, INGOT_FLOAT32, {2, {2, 4}}, numbers};
  const ingot_value vector_and_turns[] = {{INGOT_TENSOR, INGOT_FLOAT32, {1, {8}}, numbers},
                                          {INGOT_TENSOR, INGOT_INT64, {0}, &turns}};
  long count = refuse_each(requests, refused, scaling_model(2, 0), &matrix);
  count += refuse_each(requests, refused, nonzero_model(), vector_and_turns);
  count += refuse_each(requests, refused, doubling_model(), vector_and_turns);
  print_message("%ld requests were refused\n", count);
}

TEST(the_driver_may_refuse_any_request) { refuse_each_for_all_models(&simulator.requests, &simulator.refused); }

TEST(any_allocation_may_fail) { refuse_each_for_all_models(&heap.allocations, &heap.refused); }

// The simulated GPU has 4 GiB, and hollow kernels never read their input.
TEST(a_context_gives_back_idle_memory_before_it_fails) {
  ingot_model *model = negation_model(INGOT_FLOAT32, "n");
  ingot_engine *engine = NULL;
  ingot_context *context = NULL;
  _Alignas(16) static float x[4];
  assert_ok(ingot_build(NULL, model, NULL, &engine));
  assert_ok(ingot_context_create(engine, &context));
  assert_ok(ingot_context_set_address(context, 0, x, SIZE_MAX));
  static const int64_t mebibytes[] = {1200, 1, 1, 3300, 4000, 1};
  for (int i = 0; i < ING_COUNT_OF(mebibytes); i++) {
    assert_ok(ingot_context_set_shape(context, 0, SHAPE(mebibytes[i] << 18)));
    ing_status status = ingot_context_enqueue(context, NULL);
    if (mebibytes[i] == 4000) {
      assert_fails(status, ING_OUT_OF_MEMORY, "a run needs");
    } else {
      assert_ok(status);
    }
  }
  ingot_context_destroy(context);
  ingot_engine_destroy(engine);
  ingot_model_destroy(model);
}

// An object weighs enough that a few thousand leaked ones would show.
static size_t simulated_bytes(void) { return simulator.live_bytes + 4096 * simulator.live_objects; }

TEST(a_long_run_stays_flat) {
  ingot_device *gpu = NULL;
  assert_ok(ingot_device_open("gpu", 1, &gpu));
  assert_long_run_stays_flat(gpu, simulated_bytes, false);
  ingot_device_close(gpu);
  assert_int_equal(simulator.live_objects, 0);
}

int main(void) {
  use_hollow_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_driver_may_refuse_any_request),
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(a_context_gives_back_idle_memory_before_it_fails),
      cmocka_unit_test(a_long_run_stays_flat),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
