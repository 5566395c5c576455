// Elementary functions on vectors. The polynomials are minimax fits; docs/cpu.md gives the error bounds.
#pragma once

#include <math.h>

#include "base/status.h"
#include "cpu/kernels/vector.h"

// The highest power comes first.
INLINE vf polynomial(vf x, const float *terms, int count) {
  vf sum = splat(terms[0]);
  UNROLL for (int i = 1; i < count; i++) { sum = fused(sum, x, splat(terms[i])); }
  return sum;
}
#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, ING_COUNT_OF(((const float[]){__VA_ARGS__})))

#define LOG2_E 1.44269504F
#define LN2_HIGH 0.693359375F  // short enough that its multiples are exact
#define LN2_LOW (-2.12194440e-4F)
#define ROUNDER 12582912.0F  // 1.5 * 2^23: adding it leaves no fraction

// Within ln(2) / 2 of it.
INLINE vf exp_near_zero(vf x) {
  return POLYNOMIAL(x, 0.00138146213F, 0.00836872717F, 0.0416683885F, 0.166665205F, 0.499999934F, 1, 1);
}

INLINE vf vector_exp(vf x) {
  x = at_most(at_least(x, splat(-110)), splat(90));
  const vf n = fused(x, splat(LOG2_E), splat(ROUNDER)) - ROUNDER;
  const vf r = fused(n, splat(-LN2_LOW), fused(n, splat(-LN2_HIGH), x));
  return times_power_of_two(exp_near_zero(r), n);
}

// 2^x. Cheaper than vector_exp, for callers that can bear the rounding of x, and results at the ends of the
// range becoming 0 or infinity.
INLINE vf vector_exp2(vf x) {
#if LANES == 16
  // The reduction gives 0 for an infinity, and the scaling rounds x down and saturates, so nothing needs clamping.
  const vf r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  return times_power_of_two(POLYNOMIAL(r, 0.00186713007F, 0.00901703164F, 0.0557999127F, 0.240164444F, 0.693151295F, 1),
                            x);
#else
  // The rounded x gets the exponent's bias in its low bits. The ends of the range give the scales 0 and infinity.
  x = at_most(at_least(x, splat(-127)), splat(128));
  const vf shifted = x + (ROUNDER + 127), r = x - (shifted - (ROUNDER + 127));
  return POLYNOMIAL(r, 0.00132647314F, 0.00967153285F, 0.0555073392F, 0.240222418F, 0.693146977F, 1) *
         (vf)((vu)shifted << 23);
#endif
}

INLINE vf vector_log(vf x) {
  const vi is_tiny = x < 0x1p-126F;
  const vu bits = (vu)blend(is_tiny, x * 0x1p23F, x);
  const vi exponent = (vi)(bits - 0x3f3504f3U) >> 23;  // leaves a mantissa within a factor sqrt(2) of 1
  const vf r = (vf)(bits - ((vu)exponent << 23)) - 1;
  const vf n = __builtin_convertvector(exponent - (is_tiny & 23), vf);
  const vf tail = POLYNOMIAL(r, -0.0785975755F, 0.128820324F, -0.131288752F, 0.141811478F, -0.166245386F, 0.200022877F,
                             -0.250008108F, 0.333333167F, -0.5F);
  const vf y = fused(n, splat(LN2_HIGH), r + fused(r * r, tail, n * LN2_LOW));
  const vf special = blend(x == 0, splat(-INFINITY), blend(x < 0, splat(NAN), x));
  return blend((x > 0) & (x < INFINITY), y, special);
}

INLINE vf vector_expm1(vf x) {
  const vf tail = POLYNOMIAL(x, 1 / 40320.0F, 1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F);
  return blend(magnitude(x) < 0.5F, fused(x * x, tail, x), vector_exp(x) - 1);
}

// The quotient makes up for what the rounding of 1 + x loses.
INLINE vf vector_log1p(vf x) {
  const vf sum = 1 + x, correction = blend((sum > 0) & (x < 0x1p24F), (x - (sum - 1)) / sum, splat(0));
  return vector_log(sum) + correction;
}

INLINE vf vector_sigmoid(vf x) { return 1 / (1 + vector_exp2(x * -LOG2_E)); }
INLINE vf vector_silu(vf x) { return x / (1 + vector_exp2(x * -LOG2_E)); }

INLINE vf vector_tanh(vf x) {
  const vf a = magnitude(x);
  const vf square = a * a;
  const vf tail = POLYNOMIAL(square, -0.00571682687F, 0.0206504051F, -0.0537434465F, 0.133314907F, -0.333332839F);
  const vf large = 1 - 2 / (1 + vector_exp2(a * (2 * LOG2_E)));
  return with_sign_of(blend(a < 0.625F, fused(a * square, tail, a), large), x);
}

INLINE vf vector_erf(vf x) {
  const vf a = at_most(magnitude(x), splat(4));
  const vf small =
      a * POLYNOMIAL(a * a, -0.000599921902F, 0.00499479477F, -0.0267676964F, 0.112818453F, -0.376124964F, 1.12837915F);
  const vf log2_erfc = POLYNOMIAL(a, 0.000281257699F, -0.00437678214F, 0.032013441F, -0.149833834F, -0.919379264F,
                                  -1.62682299F, -0.000298520231F);
  return with_sign_of(blend(a < 0.92F, small, 1 - vector_exp2(log2_erfc)), x);
}

// max(x, 0) - |x| * Q(|x|), where Q is the normal distribution's tail.
INLINE vf vector_gelu(vf x) {
#if LANES == 16
  // A polynomial for each of 16 intervals. Shuffles look the terms up, and leave the multipliers free.
  static const float terms[6][LANES] = {
      {-8.8428979e-05F, -5.8619687e-05F, 6.1678109e-06F, 5.0454424e-05F, 5.0415517e-05F, 2.4004558e-05F,
       -2.2712298e-07F, -9.9722002e-06F, -9.0792103e-06F, -5.1249233e-06F, -2.1394296e-06F, -7.0078268e-07F,
       -1.8526734e-07F, -4.0172034e-08F, -7.2175131e-09F, 0},
      {-1.676384e-06F, -0.00039526746F, -0.00052858463F, -0.00036992638F, -0.00010082142F, 8.9602708e-05F,
       0.00014398663F, 0.00011253088F, 6.220957e-05F, 2.6608839e-05F, 9.1399059e-06F, 2.5709427e-06F, 5.9920446e-07F,
       1.1660844e-07F, 1.904955e-08F, 0},
      {0.0039636087F, 0.0031116494F, 0.0011381298F, -0.00074444055F, -0.0016852655F, -0.0016562332F, -0.0011422905F,
       -0.00061072477F, -0.00026317885F, -9.3225528e-05F, -2.745819e-05F, -6.7739186e-06F, -1.4067096e-06F,
       -2.4678174e-07F, -3.6670162e-08F, 0},
      {-5.5439637e-08F, 0.01101572F, 0.017524471F, 0.01795031F, 0.014030686F, 0.0088264819F, 0.0045761014F,
       0.0019801321F, 0.00072054191F, 0.00022156542F, 5.7764623e-05F, 1.279864e-05F, 2.4141381e-06F, 3.8817496e-07F,
       5.3260031e-08F, 0},
      {-0.15583683F, -0.14438965F, -0.11485078F, -0.078426668F, -0.045975397F, -0.023137643F, -0.0099964232F,
       -0.0037076786F, -0.0011805694F, -0.00032271045F, -7.57298e-05F, -1.5256437e-05F, -2.6385926e-06F,
       -3.9176442e-07F, -4.9935771e-08F, 0},
      {0.5F, 0.34803723F, 0.21732774F, 0.12062362F, 0.059085121F, 0.02540239F, 0.0095454801F, 0.0031249408F,
       0.00088902558F, 0.0002193604F, 4.6869939e-05F, 8.6612102e-06F, 1.382835e-06F, 1.9059421e-07F, 2.2662074e-08F,
       0}};
  const vf a = at_most(magnitude(x), splat(5.9F)), shifted = fused(a, splat(2.56F), splat(ROUNDER));
  const vf r = fused(a, splat(2.56F), ROUNDER - shifted);
  vf tail = _mm512_permutexvar_ps((__m512i)shifted, load(terms[0]));
  UNROLL for (int i = 1; i < ING_COUNT_OF(terms); i++) {
    tail = fused(tail, r, _mm512_permutexvar_ps((__m512i)shifted, load(terms[i])));
  }
  return fused(-a, tail, at_least(x, splat(0)));
#else
  const vf a = at_most(magnitude(x), splat(16));
  const vf log2_tail = POLYNOMIAL(a, -1.10977254e-06F, 1.92624351e-05F, -9.56017454e-05F, -0.000338523378F,
                                  0.00729837001F, -0.0526355171F, -0.459171006F, -1.15110838F, -1);
  return fused(-a, vector_exp2(log2_tail), at_least(x, splat(0)));
#endif
}
