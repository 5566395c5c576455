// The running softmax of one warp's queries, between the two products of attention.
//
// The includer defines QUERY_BLOCKS (of 16 queries), KEY_TILES and VALUE_TILES (of 8). A lane has two rows of each
// block: its slot s is row 8 * s + lane / 4. The emitter defines QUERIES(p), KEYS(p), ZERO_IF_MASKED, and either
//   SCORE_SCALE  if the score is just the product times this positive number, or
//   Score        the expression, with SCORE_VARIES_BY_QUERY unless it is the same function for all of an item's queries
#pragma once

#include "operand.cuh"

#ifdef SCORE_SCALE
constexpr float TO_EXPONENT = SCORE_SCALE * 1.44269504f;
#else
constexpr float TO_EXPONENT = 1.44269504f;
#endif
#define MINUS_INFINITY __uint_as_float(0xff800000)

// What a row's results are to be multiplied by, given the sum of its weights.
ING_DEVICE float normaliser(const Params &p, float total) {
  return total == 0 && ZERO_IF_MASKED ? 0 : ing_approximate_reciprocal(total);
}

struct Softmax {
  float scores[QUERY_BLOCKS][KEY_TILES * 4], results[QUERY_BLOCKS][VALUE_TILES * 4] = {};
  float largest[2 * QUERY_BLOCKS], total[2 * QUERY_BLOCKS] = {};
#ifndef SCORE_SCALE
  static constexpr int SCORE_ROWS = SCORE_VARIES_BY_QUERY ? 2 * QUERY_BLOCKS : 1;
  Score::Row score_rows[SCORE_ROWS];
  Score::Columns score_columns[KEY_TILES];
  Score::Reads score_reads[SCORE_ROWS][KEY_TILES];
#endif

  ING_DEVICE float &score(int slot, int i) { return scores[slot / 2][i / 2 * 4 + slot % 2 * 2 + i % 2]; }
  ING_DEVICE float &result(int slot, int i) { return results[slot / 2][i / 2 * 4 + slot % 2 * 2 + i % 2]; }
  static ING_DEVICE index_t key_of(index_t first_key, int i) {
    return first_key + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

  ING_DEVICE Softmax(const Params &p, index_t item, index_t first_row) {
#pragma unroll
    for (int slot = 0; slot < 2 * QUERY_BLOCKS; slot++) largest[slot] = MINUS_INFINITY;
#ifndef SCORE_SCALE
#pragma unroll
    for (int slot = 0; slot < SCORE_ROWS; slot++) {
      const index_t row = min(first_row + 8 * slot + (index_t)(threadIdx.x % 32 / 4), (index_t)QUERIES(p) - 1);
      score_rows[slot] = Score::row(p, item * QUERIES(p) + row);
    }
#endif
  }

  ING_DEVICE void read_masks(const Params &p, index_t first_key) {
#ifndef SCORE_SCALE
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; tile++) {
      const index_t key = key_of(first_key, 2 * tile) < KEYS(p) ? key_of(first_key, 2 * tile) : 0;
      score_columns[tile] = Score::columns<false>(p, key);
#pragma unroll
      for (int slot = 0; slot < SCORE_ROWS; slot++) score_reads[slot][tile] = Score::reads(p, score_rows[slot], key);
    }
#endif
  }

  // In the last step, keys may run out.
  template <bool LAST>
  ING_DEVICE void apply_masks(const Params &p, index_t first_key) {
#pragma unroll
    for (int i = 0; i < 2 * QUERY_BLOCKS * KEY_TILES; i++) {
      const int slot = i / KEY_TILES, tile = i % KEY_TILES;
      float two[2] = {score(slot, 2 * tile), score(slot, 2 * tile + 1)};
#ifndef SCORE_SCALE
      Score::apply(p, score_rows[slot % SCORE_ROWS], key_of(first_key, 2 * tile), score_columns[tile],
                   score_reads[slot % SCORE_ROWS][tile], two);
#endif
      const bool whole = !LAST || first_key + 8 * tile + 8 <= KEYS(p);
#pragma unroll
      for (int j = 0; j < 2; j++) {
        score(slot, 2 * tile + j) = whole || key_of(first_key, 2 * tile + j) < KEYS(p) ? two[j] : MINUS_INFINITY;
      }
    }
  }

  // exp(score - reference), for a reference that is finite.
  static ING_DEVICE float weight(float value, float reference) {
#ifdef SCORE_SCALE
    return ing_approximate_exp2(fmaf(value, TO_EXPONENT, -reference * TO_EXPONENT));
#else
    return ing_approximate_exp2((value - reference) * TO_EXPONENT);  // a mask may be near the end of the range
#endif
  }

  // Turns the products into weights, and fades the results so far to match.
  template <bool LAST>
  ING_DEVICE void weigh(const Params &p, index_t first_key) {
    apply_masks<LAST>(p, first_key);
#pragma unroll
    for (int slot = 0; slot < 2 * QUERY_BLOCKS; slot++) {
      float even = largest[slot], odd = score(slot, 1);
#pragma unroll
      for (int i = 0; i < KEY_TILES; i++)
        even = fmaxf(even, score(slot, 2 * i)), odd = fmaxf(odd, score(slot, 2 * i + 1));
      float most = fmaxf(even, odd);
      most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
      most = fmaxf(most, __shfl_xor_sync(~0u, most, 2));
      const float reference = most == MINUS_INFINITY ? 0 : most;
      if (first_key >= TILE_N) {
        const float fade = ing_approximate_exp2((largest[slot] - reference) * TO_EXPONENT);
        total[slot] *= fade;
#pragma unroll
        for (int i = 0; i < 2 * VALUE_TILES; i++) result(slot, i) *= fade;
      }
      largest[slot] = most;
#pragma unroll
      for (int i = 0; i < 2 * KEY_TILES; i++) total[slot] += score(slot, i) = weight(score(slot, i), reference);
    }
  }

  // The weights of 32 bytes' worth of keys, as a left operand. With TF32, a lane's two neighbouring keys stand for
  // positions q and q + 4, so the values have to be taken in that order too.
  ING_DEVICE void pack_weights(int block, int step, unsigned (&left)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      left[i] = pack_word(&scores[block][OPERAND_BYTES < 4 ? 8 * step + 2 * i : 4 * step + i % 2 * 2 + i / 2]);
    }
  }

  ING_DEVICE float row_total(int slot) const {
    const float half = total[slot] + __shfl_xor_sync(~0u, total[slot], 1);
    return half + __shfl_xor_sync(~0u, half, 2);
  }
};
