// Walks through all the shapes of six axes with 1 to 7 elements each, in a scattered order.
#include "long_run.h"

#include <malloc.h>
#include <stdlib.h>

#include "api_models.h"
#include "heap.h"
#include "unit.h"

enum { AXES = 6, SIDE = 7, RUNS = 117649, STEP = 48611, MOST_FLOATS = 4 * RUNS, SLACK = 4096, SETTLED = RUNS / 4 };

typedef struct bench {
  ingot_device *device;
  ingot_context *context, *finder;
  float *x, *y, *host_x, *host_y;
} bench;

static ingot_shape shape_of(int64_t run) {
  ingot_shape shape = {AXES + 1, {[AXES] = 4}};
  for (int64_t k = 0, rest = run * STEP % RUNS; k < AXES; k++, rest /= SIDE) shape.dims[k] = SIDE - rest % SIDE;
  return shape;
}

static void run_once(const bench *b, int64_t run, ingot_shape shape, bool checks_results) {
  const size_t count = ingot_shape_count(&shape), bytes = count * sizeof(float);
  const size_t from = run * 61 % SLACK, to = run * 67 % SLACK;
  assert_ok(ingot_context_set_shape(b->context, 0, &shape));
  assert_ok(ingot_context_set_address(b->context, 0, b->x + from, bytes));
  assert_ok(ingot_context_set_address(b->context, 1, b->y + to, bytes));
  // A GPU's second run of a shape makes a graph.
  for (int turn = 0; turn <= (run % 16 == 0); turn++) assert_ok(ingot_context_enqueue(b->context, NULL));
  if (checks_results) assert_ok(ingot_copy(b->device, INGOT_TO_HOST, b->host_y, b->y + to, bytes, NULL));
  assert_ok(ingot_context_wait(b->context, NULL));
  for (size_t i = 0; checks_results && i < count; i++) {
    const float x = b->host_x[from + i];
    if (b->host_y[i] != (x > 0 ? 2 * x : 0)) fail_msg("element %zu of run %ld is wrong", i, (long)run);
  }
}

// The size of this result depends on the values.
static void find_once(const bench *b, int64_t run, bool checks_results) {
  const ingot_value x = {INGOT_TENSOR, INGOT_FLOAT32, {1, {1000 - run % 997}}, b->host_x + run}, *found = NULL;
  assert_ok(ingot_context_run(b->finder, &x, &found));
  int64_t count = 0;
  for (int64_t i = 0; i < x.shape.dims[0]; i++) count += b->host_x[run + i] != 0;
  if (checks_results) assert_int_equal(found->shape.dims[1], count);
}

static float *allocate_floats(ingot_device *device, ingot_memory kind) {
  void *memory = NULL;
  assert_ok(ingot_allocate(device, kind, (MOST_FLOATS + SLACK) * sizeof(float), &memory));
  return memory;
}

static ingot_context *context_on(ingot_device *device, ingot_model *model) {
  ingot_options *options = NULL;
  ingot_engine *engine = NULL;
  ingot_context *context = NULL;
  assert_ok(ingot_options_create(&options));
  assert_ok(ingot_options_set(options, INGOT_OPTION_OPTIMIZATION_LEVEL, 0));
  assert_ok(ingot_build(device, model, options, &engine));
  assert_ok(ingot_context_create(engine, &context));
  ingot_engine_destroy(engine);
  ingot_model_destroy(model);
  ingot_options_destroy(options);
  return context;
}

void assert_long_run_stays_flat(ingot_device *device, size_t (*device_bytes)(void), bool checks_results) {
  const bench b = {device,
                   context_on(device, scaling_model_of("a b c d e f 4", 2, 0)),
                   context_on(device, nonzero_model()),
                   allocate_floats(device, INGOT_DEVICE_MEMORY),
                   allocate_floats(device, INGOT_DEVICE_MEMORY),
                   allocate_floats(device, INGOT_PINNED_MEMORY),
                   allocate_floats(device, INGOT_PINNED_MEMORY)};
  for (uint32_t i = 0; i < MOST_FLOATS + SLACK; i++) b.host_x[i] = (float)(i * i * 2654435761U >> 27) - 8;
  assert_ok(ingot_copy(device, INGOT_TO_DEVICE, b.x, b.host_x, (MOST_FLOATS + SLACK) * sizeof(float), NULL));
  // A context keeps a buffer of each size that it has needed, so every size is met before the count begins.
  for (int64_t rows = RUNS; rows > 0; rows = rows * 15 / 16) {
    run_once(&b, 1, (ingot_shape){AXES + 1, {1, 1, 1, 1, 1, rows, 4}}, checks_results);
  }
  size_t own[2] = {0}, all[2] = {0}, on_device[2] = {0};
  for (int64_t run = 0; run < RUNS; run++) {
    run_once(&b, run, shape_of(run), checks_results);
    if (run % 16 == 0) find_once(&b, run, checks_results);
    if (run != SETTLED && run != RUNS - 1) continue;
    own[run != SETTLED] = heap.live_bytes;
    all[run != SETTLED] = mallinfo2().uordblks;  // with the driver's
    on_device[run != SETTLED] = device_bytes ? device_bytes() : 0;
  }
  print_message("bytes after runs %d and %d: Ingot's heap %zu, %zu; the whole heap %zu, %zu; the device %zu, %zu\n",
                SETTLED, RUNS, own[0], own[1], all[0], all[1], on_device[0], on_device[1]);
  // A leak of 12 bytes a run would pass this margin.
  enum { MARGIN = 1 << 20 };
  assert_true(own[1] <= own[0] + MARGIN && all[1] <= all[0] + MARGIN && on_device[1] <= on_device[0] + MARGIN);
  ingot_context_destroy(b.context);
  ingot_context_destroy(b.finder);
  ingot_release(device, INGOT_DEVICE_MEMORY, b.x);
  ingot_release(device, INGOT_DEVICE_MEMORY, b.y);
  ingot_release(device, INGOT_PINNED_MEMORY, b.host_x);
  ingot_release(device, INGOT_PINNED_MEMORY, b.host_y);
}
