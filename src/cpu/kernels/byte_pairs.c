// The products of a Winograd convolution of bytes, in pairs (see cpu/pairs.h). In integers the identity is exact and
// needs no scaling, as long as an input plus a weight fits 16 bits.
#include "cpu/kernels/requantize.h"
#include "cpu/kernels/tiles.h"

#if HAS_PAIRS
#define POINTS ((ING_CPU_BYTE_WINOGRAD_SIDE + 2) * (ING_CPU_BYTE_WINOGRAD_SIDE + 2))
#define POINTS_AT_ONCE 12
#define PAIRED_HEIGHTS 0, 8, 8, 7, 5

// Leaves `count` vectors of twice as many, each with half as many lanes for each of their totals.
INLINE void add_lanes(vf *sums, int count) {
  UNROLL for (int i = 0; i < count; i++) {
    sums[i] = (vf)((vu)zip_low(sums[i], sums[i + count]) + (vu)zip_high(sums[i], sums[i + count]));
  }
}

static void find_row_terms(const char *points, int64_t point_stride, int64_t elements, int32_t *terms) {
  for (int first = 0; first < POINTS; first += POINTS_AT_ONCE, points += POINTS_AT_ONCE * point_stride) {
    vf sums[LANES];
    UNROLL for (int i = 0; i < LANES; i++) { sums[i] = splat(0); }
    for (int64_t at = 0; at < elements; at += LANES) {
      UNROLL for (int i = 0; i < POINTS_AT_ONCE; i++) {
        const vf x = load_part(points + i * point_stride + at * 4, smaller(elements - at, LANES));
        sums[i] = dot_halves_at_once(x, (vf)_mm512_srli_epi64((__m512i)x, 32), sums[i]);
      }
    }
    // Leaves the total of sums[i] in lane i.
    add_lanes(sums, 8);
    add_lanes(sums, 4);
    add_lanes(sums, 2);
    add_lanes(sums, 1);
    store_part(terms + first, (vf)(0 - (vu)sums[0]), POINTS_AT_ONCE);
  }
}

INLINE vf add_halves(vf a, vf b) { return (vf)_mm512_add_epi16((__m512i)a, (__m512i)b); }

// Leaving the last vector out of the pairing evens out the work of the adders and the multipliers.
INLINE void multiply_pairs(const ing_cpu_byte_points *job, ing_cpu_block inputs, const char *b, const int32_t *terms,
                           ing_cpu_block out, prefetch *upcoming, int height, int vectors) {
  const int64_t bytes = job->depth * 4, step = upcoming->step;
  const char *col_terms = b + job->depth * vectors * VECTOR_BYTES, *ahead = upcoming->at;
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  EACH_SUM {
    sums[i][j] = j < vectors - 1 ? (vf)((vi)load(col_terms + j * VECTOR_BYTES) + terms[i * POINTS]) : splat(0);
  }
  for (int64_t k = 0; k < bytes; k += 8, b += 2 * vectors * VECTOR_BYTES, ahead += 2 * step) {
    vf even[PANEL_VECTORS], odd[PANEL_VECTORS];
    EACH_VECTOR {
      even[j] = load(b + j * VECTOR_BYTES);
      odd[j] = load(b + (vectors + j) * VECTOR_BYTES);
    }
    // Such large weights would push those of the other layers out of the last cache.
    __builtin_prefetch(ahead, 0, 0);
    __builtin_prefetch(ahead + step, 0, 0);
    UNROLL for (int i = 0; i < height; i++) {
      const vf x = load_splat(inputs.data + i * inputs.step + k), y = load_splat(inputs.data + i * inputs.step + k + 4);
      EACH_VECTOR {
        sums[i][j] = j < vectors - 1 ? dot_halves_at_once(add_halves(x, odd[j]), add_halves(y, even[j]), sums[i][j])
                                     : dot_halves_at_once(y, odd[j], dot_halves_at_once(x, even[j], sums[i][j]));
      }
    }
  }
  upcoming->at = ahead;
  EACH_SUM { store(out.data + i * out.step + j * VECTOR_BYTES, sums[i][j]); }
}

INLINE void multiply_point(const ing_cpu_byte_points *job, int point, int vectors) {
  const int most = (const int[]){PAIRED_HEIGHTS}[vectors];
  const int64_t bytes = (job->depth + 1) * vectors * VECTOR_BYTES, parts = (job->tiles + most - 1) / most;
  const char *b = job->weights + point * bytes;
  prefetch upcoming = {b + job->is_cold * bytes, job->is_cold ? smaller(vectors * VECTOR_BYTES / parts + 1, 64) : 0};
  ing_cpu_block inputs = job->inputs, out = job->sums;
  inputs.data += point * inputs.pitch;
  out.data += point * out.pitch;
  const int32_t *terms = job->row_terms + point;
  const int64_t least = job->tiles / parts, taller = job->tiles % parts;
  for (int64_t part = 0; part < parts; part++) {
    const int64_t height = least + (part < taller);
    UNROLL for (int each = 1; each <= most; each++) {
      if (height == each) {
        multiply_pairs(job, inputs, b, terms, out, &upcoming, each, vectors);
      }
    }
    inputs.data += height * inputs.step;
    out.data += height * out.step;
    terms += height * POINTS;
  }
}

static void multiply_points(const ing_cpu_byte_points *given) {
  const ing_cpu_byte_points job = *given;
  for (int point = 0; point < POINTS; point++) {
    ing_cpu_take_turn(job.fetcher);
    WITH_VECTORS(job.cols, multiply_point(&job, point, vectors))
  }
}
#endif

const ing_cpu_byte_pairs *KERNEL(find_byte_pairs)(unsigned extensions) {
#if HAS_PAIRS
  static const ing_cpu_byte_pairs pairs = {find_row_terms, multiply_points};
  if (extensions & ING_CPU_DOT) {
    return &pairs;
  }
#endif
  (void)extensions;
  return NULL;
}
