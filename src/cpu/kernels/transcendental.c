// Vector loops of the circular and hyperbolic functions, and of powers. docs/cpu.md gives the error bounds.
//
// The rare lanes that a formula does not cover go to the C library one by one, so no result depends on its neighbours.
#include "cpu/kernels/functions.h"
#include "cpu/kernels/loops.h"

#define HALF_PI 1.57079633F
#define HALF_PI_HIGH 0x1.921fb54p+0  // short enough that its multiples are exact
#define HALF_PI_LOW 9.920935796805404e-10
#define LARGEST_ANGLE 0x1p22F
#define DOUBLE_ROUNDER 0x1.8p52

typedef double vd __attribute__((vector_size(LANES * 8)));
#define TO_DOUBLES(x) __builtin_convertvector(x, vd)
#define TO_FLOATS(x) __builtin_convertvector(x, vf)

// Of what is left of an angle after a whole number of quarter turns.
typedef struct turned {
  vu quarters;
  vf sin, cos;
} turned;

INLINE turned turn(vf x) {
  const vd wide = TO_DOUBLES(magnitude(x)), shifted = wide * M_2_PI + DOUBLE_ROUNDER, n = shifted - DOUBLE_ROUNDER;
  const vf r = TO_FLOATS(wide - n * HALF_PI_HIGH - n * HALF_PI_LOW), square = r * r;
  return (turned){(vu)(TO_FLOATS(n) + ROUNDER),
                  fused(r * square, POLYNOMIAL(square, -0.000195156568F, 0.00833216638F, -0.166666548F), r),
                  POLYNOMIAL(square, 2.43883666e-05F, -0.00138867421F, 0.0416666227F, -0.5F, 1)};
}

INLINE vf flip_sign(vf x, vu signs) { return (vf)((vu)x ^ (signs & 0x80000000U)); }

INLINE vf sine_after(turned angle, vu quarters) {
  return flip_sign(blend((quarters & 1) != 0, angle.cos, angle.sin), quarters << 30);
}

INLINE vf mend_large_angles(vf y, vf x, float (*exact)(float)) {
  const vi is_large = magnitude(x) >= LARGEST_ANGLE;
  for (unsigned lanes = lane_bits(is_large); lanes; lanes &= lanes - 1) {
    y[__builtin_ctz(lanes)] = exact(x[__builtin_ctz(lanes)]);
  }
  return y;
}

INLINE vf vector_sin(vf x) {
  const turned angle = turn(x);
  return mend_large_angles(flip_sign(sine_after(angle, angle.quarters), (vu)x), x, sinf);
}

INLINE vf vector_cos(vf x) {
  const turned angle = turn(x);
  return mend_large_angles(sine_after(angle, angle.quarters + 1), x, cosf);
}

INLINE vf vector_tan(vf x) {
  const turned angle = turn(x);
  const vf ratio = sine_after(angle, angle.quarters) / sine_after(angle, angle.quarters + 1);
  return mend_large_angles(flip_sign(ratio, (vu)x), x, tanf);
}

INLINE vf vector_atan(vf x) {
  const vi is_steep = magnitude(x) > 1;
  const vf a = blend(is_steep, 1 / magnitude(x), magnitude(x)), square = a * a;
  const vf tail = POLYNOMIAL(square, 0.00297457845F, -0.016581139F, 0.043553471F, -0.0758057276F, 0.10678938F,
                             -0.142142086F, 0.199941371F, -0.33333167F);
  const vf angle = fused(a * square, tail, a);
  return with_sign_of(blend(is_steep, HALF_PI - angle, angle), x);
}

// asin(a) up to 1/2, and from there on acos(a) / 2.
INLINE vf small_arc(vf a) {
  const vf square = blend(a > 0.5F, (1 - a) * 0.5F, a * a), sine = blend(a > 0.5F, square_root(square), a);
  const vf tail = POLYNOMIAL(square, 0.0422186184F, 0.0241475725F, 0.0454771042F, 0.0749524173F, 0.166667539F);
  return fused(sine * square, tail, sine);
}

INLINE vf vector_asin(vf x) {
  const vf a = magnitude(x), arc = small_arc(a);
  return with_sign_of(blend(a > 0.5F, HALF_PI - 2 * arc, arc), x);
}

INLINE vf vector_acos(vf x) {
  const vf a = magnitude(x), arc = small_arc(a);
  return blend(a > 0.5F, blend(x < 0, 2 * (HALF_PI - arc), 2 * arc), HALF_PI - with_sign_of(arc, x));
}

// e^a / 2, which is finite a little further than e^a is.
INLINE vf half_exp(vf a) {
  const vi is_large = a > 64;
  return vector_exp(blend(is_large, a - 1, a)) * blend(is_large, splat((float)(M_E / 2)), splat(0.5F));
}

INLINE vf vector_sinh(vf x) {
  const vf a = magnitude(x), half = half_exp(a), square = a * a;
  const vf small = fused(a * square, POLYNOMIAL(square, 1 / 362880.0F, 1 / 5040.0F, 1 / 120.0F, 1 / 6.0F), a);
  return with_sign_of(blend(a < 1, small, half - 0.25F / half), x);
}

INLINE vf vector_cosh(vf x) {
  const vf half = half_exp(magnitude(x));
  return half + 0.25F / half;
}

// 2^(y log2 x). The exponent is in double precision, since its absolute error is the result's relative one.
INLINE vf vector_pow(vf x, vf y) {
  const vi exponent = (vi)((vu)x - 0x3f3504f3U) >> 23;  // leaves a mantissa within a factor sqrt(2) of 1
  const vd mantissa = TO_DOUBLES((vf)((vu)x - ((vu)exponent << 23)));
  const vd s = (mantissa - 1) / (mantissa + 1), t = s * s;
  const vd atanh = s * (1 + t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9 + t * (1.0 / 11))))));
  const vf whole = __builtin_convertvector(exponent, vf);  // GCC 12 with sanitizers cannot go straight to doubles
  const vd product = TO_DOUBLES(y) * (TO_DOUBLES(whole) + atanh * (2 * M_LOG2E));
  const vf rough = TO_FLOATS(product), n = round_to_even(at_most(at_least(rough, splat(-200)), splat(200)));
  const vf rest = at_most(at_least(TO_FLOATS((product - TO_DOUBLES(n)) * M_LN2), splat(-1)), splat(1));
  const vi is_zero = ((vi)x == 0) & (y > 0);
  const vi is_covered = is_zero | ((x >= 0x1p-126F) & (x < INFINITY) & (magnitude(y) < INFINITY));
  vf result = blend(is_zero, x, times_power_of_two(exp_near_zero(rest), blend(is_covered, n, splat(0))));
  for (unsigned lanes = lane_bits(~is_covered); lanes; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    result[lane] = powf(x[lane], y[lane]);
  }
  return result;
}

UNARY(sin, vector_sin(x))
UNARY(cos, vector_cos(x))
UNARY(tan, vector_tan(x))
UNARY(asin, vector_asin(x))
UNARY(acos, vector_acos(x))
UNARY(atan, vector_atan(x))
UNARY(sinh, vector_sinh(x))
UNARY(cosh, vector_cosh(x))

static void pow_f32(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c += LANES) {
      const int64_t count = smaller(cols - c, LANES);
      const vf x = operand(blocks[1].data + r * blocks[1].pitch, blocks[1].step, c, count);
      const vf y = operand(blocks[2].data + r * blocks[2].pitch, blocks[2].step, c, count);
      store_part(blocks[0].data + r * blocks[0].pitch + c * 4, vector_pow(blend(first_lanes(count), x, splat(1)), y),
                 count);
    }
  }
}

ing_cpu_op *KERNEL(find_transcendental)(ing_expr_op op) {
  static ing_cpu_op *const ops[ING_X_COUNT] = {
      [ING_X_SIN] = sin_f32,   [ING_X_COS] = cos_f32,   [ING_X_TAN] = tan_f32,
      [ING_X_ASIN] = asin_f32, [ING_X_ACOS] = acos_f32, [ING_X_ATAN] = atan_f32,
      [ING_X_SINH] = sinh_f32, [ING_X_COSH] = cosh_f32, [ING_X_POW] = pow_f32};
  return ops[op];
}
