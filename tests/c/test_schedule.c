// What the scheduler fuses, how it lays tensors out, and where it waits. Results are checked by the random graphs.
#include "schedule/access.h"
#include "unit.h"

static int set_up(void **state) {
  ing_arena *arena = NULL;
  assert_ok(ing_arena_create(&arena));
  ing_graph *graph = ing_graph_create(arena);
  static const ing_origin origin = {"layer", "Test"};
  graph->origin = &origin;
  *state = graph;
  return 0;
}

static int tear_down(void **state) {
  ing_arena_destroy(((ing_graph *)*state)->arena);
  return 0;
}

static const ing_shape *make_shape(ing_graph *g, int rank, const int64_t *sizes) {
  ing_shape *shape = ING_NEW(g->arena, ing_shape, 1);
  shape->rank = rank;
  for (int k = 0; k < rank; k++) shape->dims[k] = ing_dim_const(g, sizes[k]);
  return shape;
}
#define SHAPE(...) make_shape(g, ING_COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static ing_node *input(ing_graph *g, const ing_shape *shape) { return ing_input(g, ING_F32, shape, "x"); }

static ing_node *weights(ing_graph *g, const ing_shape *shape) {
  const int64_t count = ing_dim_value(ing_shape_count(g, shape));
  float *data = ING_NEW(g->arena, float, count);
  for (int64_t i = 0; i < count; i++) data[i] = (float)(g->nodes.count + i);
  return ing_constant(g, ING_F32, shape, data);
}

static ing_node *add(ing_node *a, ing_node *b) { return ing_binary(ING_X_ADD, a, b); }
static ing_node *mul(ing_node *a, ing_node *b) { return ing_binary(ING_X_MUL, a, b); }
static ing_node *gelu(ing_node *x) { return ing_unary(ING_X_GELU, x); }

static ing_node *linear(ing_node *x, int64_t n) {
  ing_graph *g = x->graph;
  return add(ing_matmul(x, weights(g, SHAPE(ing_dim_value(x->shape.dims[x->shape.rank - 1]), n))),
             weights(g, SHAPE(n)));
}

static ing_node *conv(ing_node *x, int64_t m, int64_t size) {
  ing_graph *g = x->graph;
  const ing_dim pad = ing_dim_const(g, size / 2);
  const ing_window window = {2, {size, size}, {1, 1}, {1, 1}, {pad, pad}};
  return ing_conv(x, weights(g, SHAPE(m, ing_dim_value(x->shape.dims[1]), size, size)), &window, 1, x->shape.dims + 2);
}

static ing_node *normalise(ing_node *x, uint32_t axes) {
  ing_node *centred = ing_binary(ING_X_SUB, x, ing_reduce(ING_REDUCE_SUM, x, axes));
  ing_node *spread = ing_unary(ING_X_SQRT, ing_reduce(ING_REDUCE_SUM, mul(centred, centred), axes));
  return ing_binary(ING_X_DIV, centred, spread);
}

// Schedules the graph with one more output, and checks the kinds of its tasks, a letter each.
static ing_schedule *expect_tasks(ing_node *output, const char *kinds) {
  ing_graph *g = output->graph;
  ING_PUSH(g->arena, g->outputs, output);
  ing_schedule *schedule = ing_schedule_graph(g, &(ing_schedule_traits){.row_alignment = 16});
  ing_text found = {.arena = g->arena};
  for (int i = 0; i < schedule->tasks.count; i++)
    ing_text_add(&found, "%c", "mrMCWAsxtn"[schedule->tasks.items[i].kind]);
  if (strcmp(ing_text_string(&found), kinds) != 0) {
    ing_text text = {.arena = g->arena};
    ing_schedule_print(&text, schedule);
    fail_msg("expected %s, but got %s:\n%s", kinds, ing_text_string(&found), ing_text_string(&text));
  }
  return schedule;
}

static void maps_fuse_through_transposes(void **state) {
  ing_graph *g = *state;
  ing_node *x = conv(input(g, SHAPE(2, 3, 14, 14)), 32, 3);
  ing_node *y = ing_transpose(conv(x, 32, 3), (int[]){0, 2, 3, 1});
  y = mul(linear(gelu(linear(normalise(y, 1 << 3), 128)), 32), weights(g, SHAPE(32)));
  const ing_schedule *schedule = expect_tasks(conv(add(x, ing_transpose(y, (int[]){0, 3, 1, 2})), 8, 1), "CCrMMM");
  const ing_task *task = &schedule->tasks.items[4];
  assert_int_equal(task->space.rank, 2);
  assert_true(ing_dim_is(task->space.dims[0], 392));
  assert_true(ing_access_is_dense(&task->writes.items[0].to, 1));
}

static void a_transformer_layer_is_seven_tasks(void **state) {
  ing_graph *g = *state;
  const ing_dim batch = ing_dim_symbol(g, (ing_symbol){.name = "b", .min = 1, .max = 8, .typical = 2});
  const ing_dim length = ing_dim_symbol(g, (ing_symbol){.name = "s", .min = 0, .max = ING_UNBOUNDED, .typical = 9});
  ing_node *x = input(g, &(ing_shape){3, {batch, length, ing_dim_const(g, 64)}});
  ing_node *merged = linear(normalise(x, 1 << 2), 192);
  const ing_shape heads = {4, {batch, length, ing_dim_const(g, 4), ing_dim_const(g, 16)}};
  ing_node *qkv[3];
  for (int i = 0; i < 3; i++) {
    ing_node *part = ing_slice(merged, 2, ing_dim_const(g, 64 * i), ing_dim_const(g, 64), 1);
    qkv[i] = ing_transpose(ing_reshape(part, &heads), (int[]){0, 2, 1, 3});
  }
  ing_node *attended = ing_attention(ing_x_result(g, 0, ING_F32), false, 3, qkv);
  x = add(x, linear(ing_reshape(ing_transpose(attended, (int[]){0, 2, 1, 3}), &x->shape), 64));
  const ing_schedule *schedule = expect_tasks(add(x, linear(gelu(linear(normalise(x, 1 << 2), 256)), 64)), "rMAMrMM");
  for (int i = 0; i < schedule->tasks.count; i++) assert_int_equal(schedule->tasks.items[i].writes.count, 1);
  assert_ptr_equal(schedule->tasks.items[3].space.dims[0], ing_dim_mul(batch, length));
}

static void a_group_norm_reads_channels_last(void **state) {
  ing_graph *g = *state;
  ing_node *x = conv(input(g, SHAPE(2, 3, 8, 8)), 32, 3);
  ing_node *y = ing_reshape(normalise(ing_reshape(x, SHAPE(2, 4, 512)), 1 << 2), &x->shape);
  const ing_task *rows = &expect_tasks(conv(gelu(mul(y, weights(g, SHAPE(32, 1, 1)))), 8, 3), "CrC")->tasks.items[1];
  assert_int_equal(rows->reductions.count, 2);
  assert_true(ing_access_is_dense(&rows->reads.items[0], rows->space.rank - 1));
}

static void a_costly_map_is_written_by_the_rows_that_reduce_it(void **state) {
  ing_graph *g = *state;
  ing_node *x = gelu(add(input(g, SHAPE(5, 64)), input(g, SHAPE(5, 64))));
  const ing_schedule *schedule = expect_tasks(add(x, linear(normalise(x, 1 << 1), 64)), "rM");
  assert_int_equal(schedule->tasks.items[0].writes.count, 2);
}

static void a_gate_is_computed_once(void **state) {
  ing_graph *g = *state;
  ing_node *gate = ing_unary(ING_X_SIGMOID, input(g, SHAPE(2, 16, 1)));
  const ing_schedule *schedule = expect_tasks(mul(input(g, SHAPE(2, 16, 50)), gate), "mm");
  assert_true(ing_dim_is(schedule->tasks.items[0].space.dims[0], 32));
}

static void producers_write_into_growing_concats(void **state) {
  ing_graph *g = *state;
  ing_node *features[4] = {conv(input(g, SHAPE(1, 3, 8, 8)), 16, 3)};
  for (int i = 1; i < 4; i++) features[i] = gelu(conv(ing_concat(1, i, features), 8, 3));
  const ing_schedule *schedule = expect_tasks(conv(ing_concat(1, 4, features), 8, 1), "CCCCM");
  for (int i = 0; i < 4; i++) {
    assert_int_equal(schedule->tasks.items[i].writes.count, 1);
    assert_int_equal(schedule->tasks.items[i].writes.items[0].to.buffer,
                     schedule->tasks.items[4].operands.items[0].buffer);
  }
}

static void a_rotary_embedding_is_one_map(void **state) {
  ing_graph *g = *state;
  ing_node *x = input(g, SHAPE(4, 100, 64));
  const ing_dim half = ing_dim_const(g, 32);
  ing_node *halves[] = {ing_unary(ING_X_NEG, ing_slice(x, 2, half, half, 1)),
                        ing_slice(x, 2, ing_dim_const(g, 0), half, 1)};
  expect_tasks(add(mul(x, input(g, SHAPE(100, 64))), mul(ing_concat(2, 2, halves), input(g, SHAPE(100, 64)))), "m");
}

static void an_input_with_many_channels_is_moved_once(void **state) {
  ing_graph *g = *state;
  ing_node *x = input(g, SHAPE(1, 6, 8, 8));
  const ing_schedule *schedule = expect_tasks(add(conv(x, 8, 3), conv(x, 8, 5)), "mCC");
  const ing_access *operand = &schedule->tasks.items[1].operands.items[0];
  assert_true(ing_access_is_dense(operand, 3));
  assert_int_equal(ing_access_alignment(operand, 3), 8);
}

static void a_wide_tensor_gets_a_narrow_copy_from_its_producer(void **state) {
  ing_graph *g = *state;
  ing_node *x = linear(input(g, SHAPE(8, 32)), 32);
  ing_node *product = ing_matmul(x, weights(g, SHAPE(32, 32)));
  product->multiply_type = ING_F16;
  const ing_schedule *schedule = expect_tasks(add(product, x), "MM");
  const ing_task *tasks = schedule->tasks.items;
  assert_int_equal(tasks[0].writes.count, 2);
  assert_int_equal(tasks[1].operands.items[0].dtype, ING_F16);
  assert_int_equal(tasks[1].reads.items[0].dtype, ING_F32);
  assert_string_equal(g->faults.items[tasks[0].writes.items[0].overflow_fault].remedy,
                      "build with --layerPrecisions=layer:fp32");
  assert_int_equal(tasks[0].writes.items[1].overflow_fault, -1);
}

static void a_widened_input_is_read_in_place(void **state) {
  ing_graph *g = *state;
  ing_node *x = ing_cast(ing_input(g, ING_F16, SHAPE(1, 3, 8, 8), "x"), ING_F32);
  assert_int_equal(expect_tasks(conv(x, 8, 3), "C")->tasks.items[0].operands.items[0].dtype, ING_F16);
}

static void a_mask_is_made_before_the_layers(void **state) {
  ing_graph *g = *state;
  ing_node *x = linear(input(g, SHAPE(9, 16)), 16);
  ing_node *inputs[] = {x, x, x, ing_unary(ING_X_LOG, input(g, SHAPE(9)))};
  expect_tasks(ing_attention(ing_x_add(ing_x_result(g, 0, ING_F32), ing_x_arg(g, 3, ING_F32)), false, 4, inputs),
               "mMA");
}

static void samples_are_taken_from_channels_last(void **state) {
  ing_graph *g = *state;
  ing_node *inputs[] = {input(g, SHAPE(32, 100)), ing_input(g, ING_I64, SHAPE(500), "at")};
  const ing_expr *sum = ing_x_number(g, ING_F32, 1);
  for (int tap = 0; tap < 4; tap++) {
    const ing_expr *at[] = {ing_x_index(g, 0), ing_x_add(ing_x_arg(g, 1, ING_I64), ing_x_int(g, tap))};
    sum = ing_x_add(sum, ing_x_load(g, 0, ING_F32, 2, at));
  }
  const ing_task *task = &expect_tasks(ing_map(ING_F32, SHAPE(32, 500), sum, 2, inputs), "mm")->tasks.items[1];
  assert_true(ing_dim_is(task->space.dims[1], 32));
  assert_true(ing_access_is_dense(&task->reads.items[1], 0));
}

static void shared_maps_with_a_common_user_are_one_task(void **state) {
  ing_graph *g = *state;
  ing_node *centre = gelu(input(g, SHAPE(100)));
  ing_node *half = ing_unary(ING_X_EXP, input(g, SHAPE(100)));
  ING_PUSH(g->arena, g->outputs, ing_binary(ING_X_SUB, centre, half));
  assert_int_equal(expect_tasks(add(centre, half), "m")->tasks.items[0].writes.count, 2);
}

static void a_reshape_that_only_a_guard_allows_is_not_a_copy(void **state) {
  ing_graph *g = *state;
  ing_dim sizes[3];
  for (int i = 0; i < 3; i++)
    sizes[i] = ing_dim_symbol(g, (ing_symbol){.name = "s", .min = 1, .max = 999, .typical = 9});
  const ing_dim channels = ing_dim_const(g, 16);
  ing_node *tokens = linear(input(g, &(ing_shape){2, {sizes[0], channels}}), 16);
  const ing_shape image = {4, {ing_dim_const(g, 1), channels, sizes[1], sizes[2]}};
  expect_tasks(conv(ing_reshape(ing_transpose(tokens, (int[]){1, 0}), &image), 8, 3), "MC");
}

static void outputs_that_alias_are_copied(void **state) {
  ing_graph *g = *state;
  ing_node *x = input(g, SHAPE(4, 4));
  ing_node *y = gelu(x);
  ING_PUSH(g->arena, g->outputs, x);
  ING_PUSH(g->arena, g->outputs, y);
  const ing_task *tasks = expect_tasks(y, "mm")->tasks.items;
  assert_int_equal(tasks[0].writes.count + tasks[1].writes.count, 3);
}

static void independent_sizes_share_a_wait(void **state) {
  ing_graph *g = *state;
  ing_node *parts[2];
  for (int i = 0; i < 2; i++) {
    const ing_dim size = ing_size(ing_reduce(ING_REDUCE_SUM, ing_input(g, ING_I64, SHAPE(9), "n"), 1), 0, 9, 4);
    parts[i] = gelu(ing_slice(input(g, SHAPE(9)), 0, ing_dim_const(g, 0), size, 1));
  }
  const ing_schedule *schedule = expect_tasks(ing_concat(0, 2, parts), "rrmm");
  assert_int_equal(schedule->segments.count, 2);
  assert_int_equal(schedule->segments.items[0].readbacks.count, 2);
  assert_int_equal(schedule->segments.items[0].end_task, 2);
}

// Plans temporaries with random sizes and lives, checks that none collide, and compares with the largest live set.
static double memory_overhead(ing_graph *g, int count, int longest_life) {
  ing_schedule schedule = {.graph = g};
  ING_PUSH(g->arena, schedule.segments, (ing_segment){.end_task = count});
  size_t *live = ING_NEW(g->arena, size_t, count + longest_life);
  uint32_t noise = 1;
  for (int i = 0; i < count; i++) {
    noise = noise * 1664525U + 1013904223U;
    const int64_t bytes = 256 << (noise >> 29);
    const int last = i + 1 + (int)(noise >> 8 & 0xffff) % longest_life;
    ing_schedule_add_scratch(&schedule, ING_U8, ing_dim_const(g, bytes), i, last);
    for (int t = i; t <= last; t++) live[t] += bytes;
  }
  size_t *offsets = ING_NEW(g->arena, size_t, count);
  size_t total = 0;
  assert_ok(ing_plan_memory(&schedule, 0, NULL, offsets, &total));
  const ing_buffer *buffers = schedule.buffers.items;
  size_t peak = 0;
  for (int a = 0; a < count; a++) {
    if (live[a] > peak) peak = live[a];
    const size_t end = offsets[a] + ing_dim_value(buffers[a].count);
    assert_true(offsets[a] % 256 == 0 && end <= total);
    for (int b = a + 1; b < count && b <= buffers[a].last_task; b++) {
      assert_true(end <= offsets[b] || offsets[b] + ing_dim_value(buffers[b].count) <= offsets[a]);
    }
  }
  return (double)total / (double)peak;
}

static void memory_is_close_to_the_largest_live_set(void **state) {
  assert_true(memory_overhead(*state, 500, 6) <= 1.2);
  assert_true(memory_overhead(*state, 4000, 3000) <= 1.2);
}

int main(void) {
#define SCHEDULE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
  const struct CMUnitTest tests[] = {
      SCHEDULE_TEST(maps_fuse_through_transposes),
      SCHEDULE_TEST(a_transformer_layer_is_seven_tasks),
      SCHEDULE_TEST(a_group_norm_reads_channels_last),
      SCHEDULE_TEST(a_costly_map_is_written_by_the_rows_that_reduce_it),
      SCHEDULE_TEST(a_gate_is_computed_once),
      SCHEDULE_TEST(producers_write_into_growing_concats),
      SCHEDULE_TEST(a_rotary_embedding_is_one_map),
      SCHEDULE_TEST(an_input_with_many_channels_is_moved_once),
      SCHEDULE_TEST(a_wide_tensor_gets_a_narrow_copy_from_its_producer),
      SCHEDULE_TEST(a_widened_input_is_read_in_place),
      SCHEDULE_TEST(a_mask_is_made_before_the_layers),
      SCHEDULE_TEST(samples_are_taken_from_channels_last),
      SCHEDULE_TEST(shared_maps_with_a_common_user_are_one_task),
      SCHEDULE_TEST(a_reshape_that_only_a_guard_allows_is_not_a_copy),
      SCHEDULE_TEST(outputs_that_alias_are_copied),
      SCHEDULE_TEST(independent_sizes_share_a_wait),
      SCHEDULE_TEST(memory_is_close_to_the_largest_live_set),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
