// Contexts through the public API: shapes, profiles, addresses, formats, faults and threads.
#include <pthread.h>
#include <stdalign.h>

#include "api_models.h"
#include "unit.h"

static ingot_options *new_options(void) {
  ingot_options *options = NULL;
  assert_ok(ingot_options_create(&options));
  return options;
}

static void assert_context_shape(ingot_context *context, int index, const ingot_shape *expected) {
  ingot_shape shape;
  assert_ok(ingot_context_shape(context, index, &shape));
  assert_shape(&shape, expected);
}

static void bind(ingot_context *context, int index, const ingot_shape *shape, void *address) {
  if (shape) assert_ok(ingot_context_set_shape(context, index, shape));
  assert_ok(ingot_context_set_address(context, index, address, SIZE_MAX));
}

static void assert_build_fails(ingot_model *model, ingot_options *options, const char *text) {
  ingot_device *device = NULL;
  ingot_engine *engine = NULL;
  assert_ok(ingot_device_open("cpu", 1, &device));
  assert_fails(ingot_build(device, model, options, &engine), ING_INVALID_ARGUMENT, text);
  assert_null(engine);
  ingot_device_close(device);
  ingot_options_destroy(options);
  ingot_model_destroy(model);
}

TEST(each_mistake_in_setting_up_a_run_is_named) {
  ingot_context *context = make_context(sum_model(), NULL);
  float a[4] = {1, 2, 3, 4}, y[4];
  assert_context_shape(context, 2, SHAPE(-1, 2));
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "'a' has the dynamic shape [?, 2]");
  assert_fails(ingot_context_set_shape(context, 0, SHAPE(2, 3)), ING_INVALID_ARGUMENT, "the engine takes [?, 2]");
  assert_fails(ingot_context_set_shape(context, 0, SHAPE(-1, 2)), ING_INVALID_ARGUMENT, "cannot have shape");
  assert_fails(ingot_context_set_shape(context, 0, SHAPE(INT64_MAX, 2)), ING_INVALID_ARGUMENT, "cannot have shape");
  assert_fails(ingot_context_set_shape(context, 2, SHAPE(2, 2)), ING_INVALID_ARGUMENT, "'y' is an output");
  assert_fails(ingot_context_set_address(context, 3, y, sizeof y), ING_INVALID_ARGUMENT, "no tensor 3");
  bind(context, 0, SHAPE(2, 2), a);
  bind(context, 1, SHAPE(1, 2), NULL);
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "'n' is 2 on axis 0 of input 'a', but 1");
  bind(context, 1, SHAPE(2, 2), NULL);
  assert_context_shape(context, 2, SHAPE(2, 2));
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "address of input 'b'");
  assert_ok(ingot_context_set_address(context, 1, a, 8));
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "takes 16 bytes, but its buffer has 8");
  bind(context, 1, NULL, a);
  assert_ok(ingot_context_set_address(context, 2, y, 12));
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "output 'y' of shape [2, 2] takes 16");
  bind(context, 2, NULL, y);
  assert_ok(ingot_context_enqueue(context, NULL));
  assert_memory_equal(y, ((float[]){2, 4, 6, 8}), sizeof y);
  ingot_context_destroy(context);
}

TEST(buffers_may_be_misaligned_or_empty) {
  ingot_context *context = make_context(sum_model(), NULL);
  alignas(16) float a[] = {0, 1, 2}, y[] = {9, 9, 9, 9};
  bind(context, 0, SHAPE(1, 2), a + 1);
  bind(context, 1, SHAPE(1, 2), a);
  bind(context, 2, NULL, y + 1);
  assert_ok(ingot_context_enqueue(context, NULL));
  assert_memory_equal(y, ((float[]){9, 1, 3, 9}), sizeof y);
  for (int i = 0; i < 3; i++) bind(context, i, i < 2 ? SHAPE(0, 2) : NULL, NULL);
  assert_ok(ingot_context_enqueue(context, NULL));
  assert_context_shape(context, 2, SHAPE(0, 2));
  ingot_context_destroy(context);
}

TEST(profiles_bound_the_shapes_and_named_dimensions_share_them) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_set_shapes(options, 0, "b", SHAPE(1, 2), SHAPE(2, 2), SHAPE(3, 2)));
  assert_ok(ingot_options_set_shapes(options, 1, "*", NULL, SHAPE(5, 2), NULL));
  ingot_engine *engine = build_engine(sum_model(), options);
  ingot_range range;
  assert_ok(ingot_engine_range(engine, 0, ingot_engine_find(engine, "a"), &range));
  assert_shape(&range.max, SHAPE(3, 2));
  assert_shape(&ingot_engine_tensor(engine, 2)->shape, SHAPE(-1, 2));

  ingot_context *context = NULL;
  assert_ok(ingot_context_create(engine, &context));
  assert_fails(ingot_context_set_shape(context, 0, SHAPE(5, 2)), ING_INVALID_ARGUMENT, "from [1, 2] to [3, 2]");
  assert_fails(ingot_context_set_profile(context, 2), ING_INVALID_ARGUMENT, "no profile 2");
  assert_ok(ingot_context_set_profile(context, 1));
  assert_context_shape(context, 2, SHAPE(5, 2));
  ingot_engine_destroy(engine);
  ingot_context_destroy(context);

  assert_fails(ingot_options_set_shapes(options, 0, "a", SHAPE(3, 2), SHAPE(2, 2), NULL), ING_INVALID_ARGUMENT,
               "range");
  assert_ok(ingot_options_set_shapes(options, 0, "a", NULL, SHAPE(2, 3), NULL));
  assert_build_fails(sum_model(), options, "[?, 2] in the model, which [2, 3] does not fit");
  options = new_options();
  assert_ok(ingot_options_set_shapes(options, 0, "c", NULL, SHAPE(1, 2), NULL));
  assert_build_fails(sum_model(), options, "no input called 'c'");
}

TEST(a_shape_tensor_settles_the_output_before_the_run) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_set_values(options, 0, "size", SHAPE(1, 1), SHAPE(2, 2), SHAPE(4, 4)));
  ingot_context *context = make_context(reshape_model(), options);
  float x[6] = {1, 2, 3, 4, 5, 6};
  int64_t size[] = {3, 2};
  bind(context, 0, SHAPE(6), x);
  bind(context, 1, NULL, size);
  assert_context_shape(context, 2, SHAPE(3, 2));
  assert_ok(ingot_context_enqueue(context, NULL));
  assert_memory_equal(ingot_context_address(context, 2), x, sizeof x);
  size[0] = 2;
  size[1] = 3;
  assert_context_shape(context, 2, SHAPE(2, 3));
  size[1] = 6;
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "element 1 of input 'size' is 6");
  ingot_context_destroy(context);
  ingot_options_destroy(options);
}

static void *allocate_positions(void *user, int index, const ingot_shape *shape, size_t bytes) {
  assert_int_equal(index, 1);
  assert_shape(shape, SHAPE(1, 2));
  assert_int_equal(bytes, 16);
  return user;
}

TEST(an_output_sized_by_data_goes_to_the_context_or_the_allocator) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_set_shapes(options, 0, "x", SHAPE(1), NULL, SHAPE(10)));
  ingot_context *context = make_context(nonzero_model(), options);
  float x[] = {0, 5, 0, 7};
  int64_t positions[2] = {0}, expected[] = {1, 3};
  bind(context, 0, SHAPE(4), x);
  assert_context_shape(context, 1, SHAPE(1, -1));
  size_t most = 0;
  assert_ok(ingot_context_max_bytes(context, 1, &most));
  assert_in_range(most, 4 * sizeof(int64_t), 10 * sizeof(int64_t));

  assert_ok(ingot_context_enqueue(context, NULL));
  assert_context_shape(context, 1, SHAPE(1, 2));
  assert_memory_equal(ingot_context_address(context, 1), expected, sizeof expected);
  ingot_context_set_allocator(context, allocate_positions, NULL);
  assert_fails(ingot_context_enqueue(context, NULL), ING_OUT_OF_MEMORY, "allocator gave no memory");
  ingot_context_set_allocator(context, allocate_positions, positions);
  assert_ok(ingot_context_enqueue(context, NULL));
  assert_memory_equal(positions, expected, sizeof expected);
  ingot_context_destroy(context);
  ingot_options_destroy(options);
}

TEST(shapes_behind_a_loop_are_known_before_the_run) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_set_values(options, 0, "turns", SHAPE(1), NULL, SHAPE(100)));
  ingot_context *context = make_context(doubling_model(), options);
  float x[] = {1, 2}, y[2];
  int64_t turns = 3;
  bind(context, 0, SHAPE(2), x);
  bind(context, 1, NULL, &turns);
  bind(context, 2, NULL, y);
  assert_context_shape(context, 2, SHAPE(2));
  assert_ok(ingot_context_enqueue(context, NULL));
  assert_memory_equal(y, ((float[]){8, 16}), sizeof y);
  assert_context_shape(context, 3, SHAPE(3, 2));
  ingot_context_destroy(context);
  ingot_options_destroy(options);
}

TEST(a_fault_names_its_node_and_later_runs_work) {
  ingot_context *context = make_context(lookup_model(), NULL);
  int64_t index = 3;
  const ingot_value input = {INGOT_TENSOR, INGOT_INT64, {1, {1}}, &index}, *y = NULL;
  assert_fails(ingot_context_run(context, &input, &y), ING_FAULT, "'lookup'");
  index = -1;
  assert_ok(ingot_context_run(context, &input, &y));
  assert_true(*(const float *)y->data == 30);
  assert_fails(ingot_context_run(context, &(ingot_value){INGOT_TENSOR, INGOT_INT32, {1, {1}}, &index}, &y),
               ING_INVALID_ARGUMENT, "'index' is int32, but the engine takes int64");
  ingot_context_destroy(context);
}

TEST(outputs_can_be_the_next_inputs) {
  ingot_context *context = make_context(doubling_model(), NULL);
  float x[] = {1, 2};
  int64_t turns = 0;
  ingot_value inputs[] = {{INGOT_TENSOR, INGOT_FLOAT32, {1, {2}}, x}, {INGOT_TENSOR, INGOT_INT64, {0}, &turns}};
  const ingot_value *outputs = NULL;
  for (; turns < 4; turns++) {
    assert_ok(ingot_context_run(context, inputs, &outputs));
    x[0] = 0;  // even after no turns, the output is not the caller's memory
    inputs[0] = outputs[0];
  }
  assert_memory_equal(outputs[0].data, ((float[]){64, 128}), sizeof x);
  assert_memory_equal(outputs[1].data, ((float[]){8, 16, 16, 32, 32, 64}), 3 * sizeof x);
  ingot_context_destroy(context);

  context = make_context(text_model(), NULL);
  inputs[0] = (ingot_value){INGOT_TENSOR, INGOT_STRING, {1, {2}}, (ingot_string[]){{"a", 1}, {NULL, 0}}};
  for (int run = 0; run < 3; run++, inputs[0] = outputs[0]) assert_ok(ingot_context_run(context, inputs, &outputs));
  const ingot_string *first = outputs[1].items[0].data;
  assert_int_equal(first->size, 4);
  assert_memory_equal(first->chars, "a!!!", 4);
  assert_fails(ingot_context_enqueue(context, NULL), ING_INVALID_ARGUMENT, "'words' is not a plain tensor");
  ingot_context_destroy(context);
}

static bool count_down(void *left) { return --*(int *)left > 0; }

static bool cancel_at(void *left, const char *phase, int done, int total) {
  (void)phase, (void)done, (void)total;
  return count_down(left);
}

TEST(loops_and_builds_can_be_cancelled) {
  ingot_context *context = make_context(doubling_model(), NULL);
  int64_t turns = INT64_MAX;
  const ingot_value inputs[] = {{INGOT_TENSOR, INGOT_FLOAT32, {1, {1}}, (float[]){1}},
                                {INGOT_TENSOR, INGOT_INT64, {0}, &turns}};
  const ingot_value *outputs = NULL;
  int left = 100;
  ingot_context_set_poll(context, count_down, &left);
  assert_fails(ingot_context_run(context, inputs, &outputs), ING_CANCELLED, "cancelled");
  left = 100;
  turns = 2;
  assert_ok(ingot_context_run(context, inputs, &outputs));
  assert_true(*(const float *)outputs[0].data == 4);
  ingot_context_destroy(context);

  ingot_options *options = new_options();
  ingot_options_set_callbacks(options, &(ingot_callbacks){.progress = cancel_at, .user = &left});
  ingot_model *model = doubling_model();
  ingot_device *device = NULL;
  assert_ok(ingot_device_open("cpu", 1, &device));
  ingot_engine *engine = NULL;
  for (int allowed = 1; !engine; allowed++) {
    left = allowed;
    ingot_error *error = ingot_build(device, model, options, &engine);
    assert_int_equal(error != NULL, left <= 0);
    if (error) assert_fails(error, ING_CANCELLED, "");
  }
  ingot_engine_destroy(engine);
  ingot_device_close(device);
  ingot_model_destroy(model);
  ingot_options_destroy(options);
}

// Element (0, c, h, w) of a [1, 3, 5, 7] tensor is worth its row-major index plus one.
static void check_layout(ingot_layout layout, size_t bytes, int c_step, int h_step, int w_step) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_set_output_format(options, "*", INGOT_FLOAT16, layout));
  ingot_engine *packer = build_engine(negation_model(INGOT_FLOAT32, "1 c 5 w"), options);
  const ingot_tensor_info *packed = ingot_engine_tensor(packer, 1);
  assert_int_equal(ingot_tensor_bytes(packed, SHAPE(1, 3, 5, 7)), bytes);
  ingot_shape strides;
  assert_ok(ingot_tensor_strides(packed, SHAPE(1, 3, 5, 7), &strides));
  assert_shape(&strides, SHAPE((int64_t)bytes / 2, layout == INGOT_CHW2 ? 70 : c_step, h_step, w_step));

  float x[105], expected[480] = {0}, got[480];
  for (int i = 0; i < 105; i++) {
    const int c = i / 35, channel_offset = layout == INGOT_CHW2 ? c / 2 * 70 + c % 2 : c * c_step;
    x[i] = (float)i + 1;
    expected[channel_offset + i / 7 % 5 * h_step + i % 7 * w_step] = -x[i];
  }
  ingot_context *packing = NULL;
  assert_ok(ingot_context_create(packer, &packing));
  const ingot_value *y = NULL, *back = NULL;
  assert_ok(ingot_context_run(packing, &(ingot_value){INGOT_TENSOR, INGOT_FLOAT32, {4, {1, 3, 5, 7}}, x}, &y));
  assert_ok(ingot_convert(INGOT_FLOAT32, got, INGOT_FLOAT16, y->data, bytes / 2));
  assert_memory_equal(got, expected, bytes * 2);

  assert_ok(ingot_options_set_output_format(options, "y", INGOT_NO_TYPE, INGOT_CHW));
  assert_ok(ingot_options_set_input_format(options, "x", INGOT_FLOAT16, layout));
  ingot_context *unpacking = make_context(negation_model(INGOT_FLOAT32, "1 3 5 7"), options);
  assert_ok(ingot_context_run(unpacking, y, &back));
  assert_memory_equal(back->data, x, sizeof x);
  ingot_context_destroy(unpacking);
  ingot_context_destroy(packing);
  ingot_engine_destroy(packer);
  ingot_options_destroy(options);
}

TEST(formats_change_the_type_and_the_addresses_of_elements) {
  check_layout(INGOT_CHW, 210, 35, 7, 1);
  check_layout(INGOT_CHW2, 280, 1, 14, 2);
  check_layout(INGOT_HWC, 210, 1, 21, 3);
  check_layout(INGOT_HWC8, 560, 1, 56, 8);
  check_layout(INGOT_DLA_LINEAR, 960, 160, 32, 1);
  ingot_options *options = new_options();
  assert_ok(ingot_options_set_input_format(options, "x", INGOT_INT8, INGOT_CHW));
  assert_build_fails(negation_model(INGOT_FLOAT32, "4"), options, "no scale");
  options = new_options();
  assert_ok(ingot_options_set_input_format(options, "x", INGOT_NO_TYPE, INGOT_HWC));
  assert_build_fails(negation_model(INGOT_FLOAT32, "4"), options, "hwc layout needs a rank from 3");
}

TEST(an_int32_output_that_does_not_fit_is_a_fault) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_set(options, INGOT_OPTION_INT32_IO, 1));
  ingot_context *context = make_context(negation_model(INGOT_INT64, "1"), options);
  int32_t number = INT32_MAX;
  const ingot_value x = {INGOT_TENSOR, INGOT_INT32, {1, {1}}, &number}, *y = NULL;
  assert_ok(ingot_context_run(context, &x, &y));
  assert_true(*(const int32_t *)y->data == -INT32_MAX);
  number = INT32_MIN;
  assert_fails(ingot_context_run(context, &x, &y), ING_FAULT, "does not fit in int32");
  ingot_context_destroy(context);
  ingot_options_destroy(options);
}

TEST(inner_tensors_can_be_outputs_and_steps_are_profiled) {
  ingot_options *options = new_options();
  assert_ok(ingot_options_add_output(options, "product"));
  ingot_context *context = make_context(scaling_model(2, 0), options);
  float x[] = {1, -2, 3, 4};
  bind(context, 0, SHAPE(1, 4), x);
  const ingot_step *steps = NULL;
  int count = 0;
  assert_ok(ingot_context_profile(context, NULL, &steps, &count));
  assert_memory_equal(ingot_context_address(context, 2), ((float[]){2, -4, 6, 8}), sizeof x);
  assert_true(count >= 1 && steps[0].flops >= 2 * 16 && steps[0].ms >= 0);
  assert_non_null(strstr(steps[0].name, "product"));
  ingot_context_destroy(context);
  assert_ok(ingot_options_add_output(options, "absent"));
  assert_build_fails(scaling_model(2, 0), options, "'absent'");
}

// Returns NULL if every run was right.
static void *run_many(void *engine) {
  ingot_context *context = NULL;
  ingot_error *error = ingot_context_create(engine, &context);
  bool is_right = true;
  for (int64_t n = 1; !error && is_right && n <= 80; n++) {
    ingot_string words[80];
    for (int i = 0; i < n; i++) words[i] = (ingot_string){"abcdefgh", i % 8};
    const ingot_value *outputs = NULL;
    error = ingot_context_run(
        context, &(ingot_value){INGOT_TENSOR, INGOT_STRING, {1, {n % 20 + 1 < n ? n % 20 + 1 : n}}, words}, &outputs);
    const size_t last = error ? 0 : outputs[1].item_count - 1;
    is_right = !error && ((const ingot_string *)outputs[1].items[last].data)->size == last % 8 + 1;
  }
  ingot_error_free(error);
  ingot_context_destroy(context);
  return is_right && context ? NULL : engine;
}

TEST(threads_share_an_engine_that_compiles_as_they_run) {
  ingot_engine *engine = build_engine(text_model(), NULL);
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) assert_int_equal(pthread_create(&threads[i], NULL, run_many, engine), 0);
  for (int i = 0; i < 4; i++) {
    void *failure = NULL;
    pthread_join(threads[i], &failure);
    assert_null(failure);
  }
  ingot_engine_destroy(engine);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_mistake_in_setting_up_a_run_is_named),
      cmocka_unit_test(buffers_may_be_misaligned_or_empty),
      cmocka_unit_test(profiles_bound_the_shapes_and_named_dimensions_share_them),
      cmocka_unit_test(a_shape_tensor_settles_the_output_before_the_run),
      cmocka_unit_test(an_output_sized_by_data_goes_to_the_context_or_the_allocator),
      cmocka_unit_test(shapes_behind_a_loop_are_known_before_the_run),
      cmocka_unit_test(a_fault_names_its_node_and_later_runs_work),
      cmocka_unit_test(outputs_can_be_the_next_inputs),
      cmocka_unit_test(loops_and_builds_can_be_cancelled),
      cmocka_unit_test(formats_change_the_type_and_the_addresses_of_elements),
      cmocka_unit_test(an_int32_output_that_does_not_fit_is_a_fault),
      cmocka_unit_test(inner_tensors_can_be_outputs_and_steps_are_profiled),
      cmocka_unit_test(threads_share_an_engine_that_compiles_as_they_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
