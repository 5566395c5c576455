// Dimensions, expressions, scalar conversions, and the canonical forms that the graph's constructors keep.
#include <math.h>

#include "ir/eval.h"
#include "ir/range.h"
#include "ir/scalar.h"
#include "unit.h"

// Each test gets a graph with two symbols: n is at least 1, and s at least 0.
static ing_graph *graph;
static ing_dim n, s;

static ing_dim number(int64_t value) { return ing_dim_const(graph, value); }

static ing_dim given(const char *name, int64_t min, int64_t max) {
  return ing_dim_symbol(graph,
                        (ing_symbol){.kind = ING_SYMBOL_GIVEN, .name = name, .min = min, .max = max, .typical = 8});
}

typedef struct test_body {
  ing_arena *arena;
  void (*run)(void);
} test_body;

static void run_body(void *state) {
  const test_body *body = state;
  graph = ing_graph_create(body->arena);
  n = given("n", 1, ING_UNBOUNDED);
  s = given("s", 0, ING_UNBOUNDED);
  body->run();
}

static ing_status in_graph(void (*run)(void)) {
  test_body body = {.run = run};
  assert_ok(ing_arena_create(&body.arena));
  ing_status status = ing_catch(body.arena, run_body, &body);
  ing_arena_destroy(body.arena);
  return status;
}

#define GRAPH_TEST(name)                           \
  static void name##_body(void);                   \
  TEST(name) { assert_ok(in_graph(name##_body)); } \
  static void name##_body(void)

static uint32_t random_below(uint64_t *seed, uint32_t bound) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*seed >> 33) % bound;
}

GRAPH_TEST(typical_sizes_leave_room_for_arithmetic) {
  ing_dim count = n;
  for (int i = 0; i < 5; i++) {
    count = ing_dim_mul(count, ing_dim_symbol(graph, (ing_symbol){ING_SYMBOL_GIVEN, "m", 0, ING_UNBOUNDED, 1 << 20}));
  }
  assert_int_equal(ing_dim_typical(count), ING_LARGEST_TYPICAL);
  assert_int_equal(ing_dim_typical(number(INT64_C(1) << 60)), INT64_C(1) << 60);
}

GRAPH_TEST(quotients_cancel) {
  assert_ptr_equal(ing_dim_div(ing_dim_mul(ing_dim_muli(n, 768), s), ing_dim_muli(s, 64)), ing_dim_muli(n, 12));
  assert_ptr_equal(ing_dim_divi(ing_dim_addi(ing_dim_muli(s, 2), 4), 2), ing_dim_addi(s, 2));
  assert_ptr_equal(ing_dim_divi(ing_dim_divi(s, 2), 3), ing_dim_divi(s, 6));
  ing_dim half = ing_dim_addi(ing_dim_divi(ing_dim_addi(n, -1), 2), 1);
  assert_ptr_equal(half, ing_dim_ceil_div(n, number(2)));
  assert_ptr_equal(ing_dim_ceil_div(half, number(2)), ing_dim_ceil_div(n, number(4)));
  ing_dim area = ing_dim_mul(ing_dim_addi(half, 1), ing_dim_addi(s, 3));
  assert_ptr_equal(ing_dim_div(ing_dim_mul(area, ing_dim_add(n, s)), area), ing_dim_add(n, s));
  assert_ptr_equal(ing_dim_mod(ing_dim_muli(s, 8), number(4)), number(0));
}

GRAPH_TEST(clamps_vanish) {
  assert_ptr_equal(ing_dim_min(s, number(INT64_MAX)), s);
  assert_ptr_equal(ing_dim_max(ing_dim_addi(s, -INT64_MAX), number(0)), number(0));
  assert_ptr_equal(ing_dim_min(ing_dim_addi(s, 2), s), s);
  ing_dim clipped = ing_dim_min(s, number(512));
  assert_ptr_equal(ing_dim_max(clipped, s), s);
  assert_ptr_equal(ing_dim_min(clipped, number(9)), ing_dim_min(number(9), s));
  assert_ptr_equal(ing_dim_min(ing_dim_mul(n, s), s), s);
  assert_ptr_equal(ing_dim_min(ing_dim_divi(s, 2), s), ing_dim_divi(s, 2));
  assert_int_equal(ing_dim_upper(ing_dim_mod(s, number(7))), 6);
  assert_int_equal(ing_dim_lower(ing_dim_mod(s, n)), 0);
}

static int64_t floor_quotient(int64_t a, int64_t b) { return b ? (int64_t)floor((double)a / (double)b) : 0; }

// Builds a random dimension, and works out its value without the simplifier.
static ing_dim random_dim(uint64_t *seed, int depth, const int64_t *symbols, int64_t *out_value) {
  const uint32_t choice = random_below(seed, depth > 0 ? 14 : 4);
  if (choice < 4) {
    *out_value = choice < 2 ? symbols[choice] : (int64_t)random_below(seed, 12) - 3;
    return choice < 2 ? graph->symbols.items[choice].value : number(*out_value);
  }
  int64_t a = 0;
  int64_t b = 0;
  ing_dim x = random_dim(seed, depth - 1, symbols, &a);
  ing_dim y = random_dim(seed, depth - 1, symbols, &b);
  ing_dim (*const operations[])(ing_dim, ing_dim) = {ing_dim_add, ing_dim_sub, ing_dim_mul,  ing_dim_div,  ing_dim_mod,
                                                     ing_dim_min, ing_dim_max, ing_dim_less, ing_dim_equal};
  const int64_t values[] = {
      a + b,         a - b, a * b,  floor_quotient(a, b), a - b * floor_quotient(a, b), a < b ? a : b,
      a > b ? a : b, a < b, a == b, a ? b : symbols[0]};
  const bool divides_by_zero = (choice == 7 || choice == 8) && b == 0;  // a common factor may be cancelled first
  const uint32_t at = divides_by_zero ? 0 : choice - 4;
  *out_value = values[at];
  return at < 9 ? operations[at](x, y) : ing_dim_select(x, y, n);
}

GRAPH_TEST(simplification_keeps_values_and_bounds_hold) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 20000; trial++) {
    const int64_t symbols[] = {1 + random_below(&seed, 9), random_below(&seed, 9)};
    int64_t value = 0;
    ing_dim dim = random_dim(&seed, 3, symbols, &value);
    assert_int_equal(ing_dim_eval(dim, symbols), value);
    assert_true(ing_dim_lower(dim) <= value && value <= ing_dim_upper(dim));
    assert_true(ing_dim_divisor(dim) == 0 ? value == 0 : value % ing_dim_divisor(dim) == 0);
  }
}

static void overflow_a_size(void) { ing_dim_mul(number(INT64_MAX), number(2)); }
static void require_the_impossible(void) { ing_require_equal(ing_dim_addi(s, 1), s, "these must be equal"); }

TEST(impossible_sizes_are_refused) {
  assert_fails(in_graph(overflow_a_size), ING_LIMIT, "overflows");
  assert_fails(in_graph(require_the_impossible), ING_INVALID_MODEL, "these must be equal, but they are s+1 and s");
}

GRAPH_TEST(arithmetic_on_dimensions_stays_symbolic) {
  const ing_expr *narrow = ing_x_cast(ing_x_dim(s), ING_I32);
  assert_ptr_equal(ing_x_to_dim(ing_x_mul(narrow, ing_x_like(narrow, 3))), ing_dim_muli(s, 3));
  const ing_expr *real = ing_x_cast(ing_x_dim(s), ING_F32);
  const ing_expr *third = ing_x_unary(ING_X_CEIL, ing_x_div(real, ing_x_like(real, 3)));
  assert_ptr_equal(ing_x_to_dim(ing_x_cast(third, ING_I64)), ing_dim_ceil_div(s, number(3)));
  assert_true(ing_x_is(ing_x_eq(ing_x_dim(s), ing_x_int(graph, -1)), 0));

  ing_dim root = ing_x_to_dim(ing_x_cast(ing_x_unary(ING_X_SQRT, real), ING_I64));
  int64_t symbols[3] = {1, 200};
  assert_int_equal(ing_dim_lower(root), 0);
  assert_ok(ing_resolve_symbols(graph, 0, 3, symbols));
  assert_int_equal(ing_dim_eval(root, symbols), 14);
}

GRAPH_TEST(ranges_see_through_clips_and_squashes) {
  const ing_expr *x = ing_x_arg(graph, 0, ING_F32);
  const ing_range clipped = ing_x_range(ing_x_min(ing_x_max(x, ing_x_like(x, 0)), ing_x_like(x, 6)), NULL, NULL);
  assert_true(clipped.lower == 0 && clipped.upper >= 6 && clipped.upper < 6.001);
  assert_true(ing_range_magnitude(ing_x_range(ing_x_unary(ING_X_TANH, x), NULL, NULL)) < 1.001);
  assert_true(ing_x_range(ing_x_mul(x, x), NULL, NULL).lower == 0);
}

static ing_node *new_input(int rank, const ing_dim *dims) {
  ing_shape shape = {.rank = rank};
  memcpy(shape.dims, dims, rank * sizeof(ing_dim));
  return ing_input(graph, ING_F32, &shape, "x");
}

GRAPH_TEST(views_compose_and_identities_vanish) {
  ing_node *x = new_input(3, (ing_dim[]){n, s, number(6)});
  assert_ptr_equal(ing_move_axis(ing_move_axis(x, 0, 2), 2, 0), x);
  assert_ptr_equal(ing_reshape(ing_reshape(x, &(ing_shape){1, {ing_dim_muli(ing_dim_mul(n, s), 6)}}), &x->shape), x);
  assert_int_equal(ing_unsqueeze(x, 5)->prim, ING_VIEW);
  assert_ptr_equal(ing_squeeze(ing_unsqueeze(x, 5), 5), x);
  assert_ptr_equal(ing_binary(ING_X_MUL, x, ing_number(graph, ING_F32, 1)), x);
  assert_int_equal(ing_binary(ING_X_ADD, x, ing_number(graph, ING_F32, 2))->input_count, 1);
  const ing_expr *at[] = {ing_x_index(graph, 0), ing_x_index(graph, 1), ing_x_int(graph, 5)};
  assert_int_equal(ing_map(ING_F32, &(ing_shape){2, {n, s}}, ing_x_load(graph, 0, ING_F32, 3, at), 1, &x)->prim,
                   ING_VIEW);
  assert_int_equal(graph->guards.count, 0);
}

GRAPH_TEST(shape_arithmetic_needs_no_producers) {
  ing_node *shape = ing_from_dims(graph, 3, (ing_dim[]){n, s, number(6)});
  ing_node *count = ing_reduce(ING_REDUCE_PRODUCT, ing_concat(0, 2, (ing_node *[]){shape, shape}), 1);
  assert_int_equal(count->input_count, 0);
  ing_dim once = ing_dim_muli(ing_dim_mul(n, s), 6);
  assert_ptr_equal(ing_size(count, 0, ING_UNBOUNDED, 1), ing_dim_mul(once, once));
  assert_int_equal(ing_slice(shape, 0, number(2), number(1), 1)->prim, ING_CONSTANT);
}

GRAPH_TEST(equal_symbols_become_one) {
  ing_node *a = new_input(2, (ing_dim[]){n, number(2)});
  ing_node *b = new_input(2, (ing_dim[]){given("m", 1, 64), number(3)});
  ing_node *early = ing_unary(ING_X_EXP, b);
  ING_PUSH(graph->arena, graph->outputs, ing_concat(1, 2, (ing_node *[]){a, early}));
  ing_graph_rewrite(graph, NULL, NULL);
  ing_graph_verify(graph);
  assert_int_equal(graph->outputs.items[0]->inputs[1]->prim, ING_MAP);
  assert_ptr_equal(graph->outputs.items[0]->inputs[1]->shape.dims[0], n);
  assert_ok(ing_resolve_symbols(graph, 0, 3, (int64_t[]){4, 0, 4}));
  assert_fails(ing_resolve_symbols(graph, 0, 3, (int64_t[]){4, 0, 5}), ING_INVALID_ARGUMENT, "they are 4 and 5");
}

GRAPH_TEST(an_extent_that_is_1_at_run_time_broadcasts) {
  ing_node *a = new_input(1, &n);
  ing_node *b = new_input(1, &s);
  ING_PUSH(graph->arena, graph->outputs, ing_binary(ING_X_ADD, a, b));
  const void *out = NULL;
  ing_graph_eval(graph->arena, graph, (int64_t[]){1, 3}, (const void *[]){(float[]){10}, (float[]){1, 2, 3}}, &out);
  assert_memory_equal(out, ((float[]){11, 12, 13}), 3 * sizeof(float));
  assert_int_equal(ing_dim_eval(graph->outputs.items[0]->shape.dims[0], (int64_t[]){1, 0}), 0);
  assert_fails(ing_resolve_symbols(graph, 0, 2, (int64_t[]){2, 3}), ING_INVALID_ARGUMENT, "broadcast");
}

GRAPH_TEST(large_constants_fold_through_strides) {
  enum { ROWS = 70, COLUMNS = 45 };
  int16_t *data = ING_NEW(graph->arena, int16_t, ROWS * COLUMNS);
  for (int i = 0; i < ROWS * COLUMNS; i++) data[i] = (int16_t)i;
  ing_node *matrix = ing_constant(graph, ING_I16, &(ing_shape){2, {number(ROWS), number(COLUMNS)}}, data);
  ing_node *turned = ing_slice(ing_move_axis(matrix, 0, 1), 1, number(ROWS - 1), number(ROWS), -1);
  const int16_t *copied = ing_node_data(turned);
  const float *cast = ing_node_data(ing_cast(turned, ING_F32));
  for (int i = 0; i < ROWS * COLUMNS; i++) {
    assert_int_equal(copied[i], (ROWS - 1 - i % ROWS) * COLUMNS + i / ROWS);
    assert_true(cast[i] == copied[i]);
  }
  assert_null(ing_node_data(ing_fill(ING_I64, &(ing_shape){1, {number((int64_t)1 << 40)}}, ing_x_index(graph, 0))));
}

// Each finite value survives a round trip, and each midpoint between two goes to the one with the even code.
static void check_format(ing_dtype dtype, uint16_t largest_code, double largest) {
  double previous = 0;
  for (uint16_t code = 0; code <= largest_code; code++) {
    const double value = ing_read_element(dtype, &code, 0).f;
    const float middle = (float)((previous + value) / 2);
    const float probes[] = {(float)value, middle, nextafterf(middle, 0), nextafterf(middle, INFINITY)};
    const int expected[] = {code, code & ~1, code - 1, code};
    for (int i = 0; i < (code > 0 ? 4 : 1); i++) {
      uint16_t stored = 0;
      ing_write_element(dtype, &stored, 0, (ing_scalar){.f = probes[i]});
      assert_int_equal(stored, expected[i]);
    }
    previous = value;
  }
  assert_true(previous == largest);
}

TEST(narrow_floats_round_to_nearest_even) {
  check_format(ING_F16, 0x7bff, 65504);
  check_format(ING_BF16, 0x7f7f, 0x1.fep127);
  check_format(ING_F8E4M3, 0x7e, 448);
  check_format(ING_F8E4M3FNUZ, 0x7f, 240);
  check_format(ING_F8E5M2, 0x7b, 57344);
  check_format(ING_F8E5M2FNUZ, 0x7f, 57344);
  check_format(ING_F6E2M3, 0x1f, 7.5);
  check_format(ING_F6E3M2, 0x1f, 28);
  check_format(ING_F4E2M1, 0x7, 6);
  assert_true(ing_cast_f16_f32(65519.9F) == 65504 && isinf(ing_cast_f16_f32(-65520)) && isnan(ing_cast_f16_f32(NAN)));
  assert_true(isnan(ing_cast_f8e4m3_f32(1e6F)) && isnan(ing_cast_f8e4m3fnuz_f32(INFINITY)) &&
              ing_cast_f4e2m1_f32(-99) == -6);
  assert_true(ing_cast_f16_f64(1 + 0x1p-11 + 0x1p-40) == 1 + 0x1p-10);  // rounding twice would give 1
}

TEST(integer_casts_saturate_or_wrap) {
  assert_int_equal(ing_cast_i32_f32(3e9F), INT32_MAX);
  assert_int_equal(ing_cast_i64_f64(-INFINITY), INT64_MIN);
  assert_int_equal(ing_cast_u64_f32(1e30F), UINT64_MAX);
  assert_int_equal(ing_cast_u8_f32(NAN), 0);
  assert_int_equal(ing_cast_i8_f32(-7.9F), -7);
  assert_int_equal(ing_cast_i8_i64(200), -56);
  assert_int_equal(ing_cast_i4_i32(9), -7);
  assert_int_equal(ing_cast_u32_i32(-1), UINT32_MAX);
}

TEST(integer_operations_are_defined_everywhere) {
  assert_int_equal(ing_div_i32(INT32_MIN, -1), INT32_MIN);
  assert_int_equal(ing_rem_i64(7, 0), 0);
  assert_int_equal(ing_shl_i32(1, 32), 0);
  assert_int_equal(ing_shr_i32(-8, 40), -1);
  assert_int_equal(ing_pow_i32(-1, -3), -1);
  assert_int_equal(ing_pow_i64(-3, 3), -27);
  assert_true(isnan(ing_max_f32(NAN, 1)) && isnan(ing_min_f32(1, NAN)));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(typical_sizes_leave_room_for_arithmetic),
      cmocka_unit_test(quotients_cancel),
      cmocka_unit_test(clamps_vanish),
      cmocka_unit_test(simplification_keeps_values_and_bounds_hold),
      cmocka_unit_test(impossible_sizes_are_refused),
      cmocka_unit_test(arithmetic_on_dimensions_stays_symbolic),
      cmocka_unit_test(ranges_see_through_clips_and_squashes),
      cmocka_unit_test(views_compose_and_identities_vanish),
      cmocka_unit_test(shape_arithmetic_needs_no_producers),
      cmocka_unit_test(equal_symbols_become_one),
      cmocka_unit_test(an_extent_that_is_1_at_run_time_broadcasts),
      cmocka_unit_test(large_constants_fold_through_strides),
      cmocka_unit_test(narrow_floats_round_to_nearest_even),
      cmocka_unit_test(integer_casts_saturate_or_wrap),
      cmocka_unit_test(integer_operations_are_defined_everywhere),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
