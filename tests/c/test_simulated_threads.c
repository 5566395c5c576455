// Eight threads share one engine, on the CPU and on the hollow GPU. scripts/races.sh runs this under ThreadSanitizer.
#include <pthread.h>

#include "api_models.h"
#include "controls.h"
#include "unit.h"

enum { THREADS = 8, TURNS = 40, MOST_ROWS = 4096 };

typedef struct shared {
  ingot_engine *engine;
  ingot_options *options;  // with a timing cache
  int rank;                // of the first input
  bool checks_results;
} shared;

static float ones[4 * MOST_ROWS];

// Every model here doubles its first input once for each turn that it takes.
static ing_status run_once(const shared *s, ingot_context *context, int turn) {
  const int64_t rows = turn % 8 ? turn : MOST_ROWS, turns = s->rank == 1 ? turn % 20 : 1;
  const ingot_value inputs[] = {{INGOT_TENSOR, INGOT_FLOAT32, {s->rank, {rows, 4}}, ones},
                                {INGOT_TENSOR, INGOT_INT64, {0}, &turns}};
  const ingot_value *outputs = NULL;
  ING_TRY(ingot_context_run(context, inputs, &outputs));
  const bool is_right = !s->checks_results || ((const float *)outputs->data)[rows - 1] == (float)(1 << turns);
  return is_right ? ING_OK : ing_error(ING_INTERNAL, "turn %d is wrong", turn);
}

static ing_status save_and_load(const shared *s) {
  void *bytes = NULL;
  size_t size = 0;
  ingot_engine *copy = NULL;
  ING_TRY(ingot_engine_serialize(s->engine, &bytes, &size));
  ing_status status = ingot_engine_deserialize(ingot_engine_device(s->engine), bytes, size, s->options, &copy);
  ingot_engine_destroy(copy);
  ingot_bytes_free(bytes);
  return status;
}

static void *work(void *state) {
  const shared *s = state;
  ing_status status = ING_OK;
  for (int life = 0; life < 2 && !status; life++) {
    ingot_context *context = NULL;
    status = ingot_context_create(s->engine, &context);
    for (int turn = 0; turn < TURNS && !status; turn++) status = run_once(s, context, turn);
    ingot_context_destroy(context);
    if (!status) status = save_and_load(s);
  }
  return status;
}

static void share(const char *device_name, ingot_model *model, int rank) {
  ingot_device *device = NULL;
  ingot_timing_cache *cache = NULL;
  assert_ok(ingot_device_open(device_name, 2, &device));
  shared s = {.rank = rank, .checks_results = ingot_device_describe(device)->is_host};
  assert_ok(ingot_options_create(&s.options));
  assert_ok(ingot_timing_cache_create(&cache));
  ingot_options_set_timing_cache(s.options, cache);
  assert_ok(ingot_options_set(s.options, INGOT_OPTION_OPTIMIZATION_LEVEL, 1));
  assert_ok(ingot_build(device, model, s.options, &s.engine));
  pthread_t threads[THREADS];
  void *results[THREADS];
  for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, work, &s), 0);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], &results[i]);
  for (int i = 0; i < THREADS; i++) assert_ok(results[i]);
  ingot_engine_destroy(s.engine);
  ingot_options_destroy(s.options);
  ingot_timing_cache_destroy(cache);
  ingot_model_destroy(model);
  ingot_device_close(device);
}

TEST(on_the_cpu) {
  share("cpu", scaling_model(2, 0), 2);
  share("cpu", doubling_model(), 1);
}

TEST(on_the_gpu) {
  share("gpu", scaling_model(2, 0), 2);
  share("gpu", doubling_model(), 1);
  assert_int_equal(simulator.live_objects, 0);
}

int main(void) {
  use_hollow_gpu();
  for (int i = 0; i < ING_COUNT_OF(ones); i++) ones[i] = 1;
  const struct CMUnitTest tests[] = {cmocka_unit_test(on_the_cpu), cmocka_unit_test(on_the_gpu)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
