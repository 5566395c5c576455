// Quantised weights as they lie in the GPU's memory: in tiles of 16 columns by TILE_DEPTH, which a warp loads at once.
//
// Lane 4g + q has 16 bytes of a tile: of columns g and g + 8, depths 4q to 4q + 3 of each step of 16. They come in
// pairs, one in each half of a word, so that a shift and a mask give a register of an mma's first operand.
//
// The emitter defines CODE_BITS, CODE_COLUMNS, CODE_DEPTH, CODE_BLOCK, CODE_BLOCKS, FactorType, codes(p), factors(p),
// HAS_ZEROS and, for where that is false, SHARED_ZERO.
#pragma once

constexpr int TILE_DEPTH = 256 / CODE_BITS, DEPTH_TILES = (CODE_DEPTH + TILE_DEPTH - 1) / TILE_DEPTH;
constexpr int PAIRS_A_WORD = 16 / CODE_BITS;
constexpr unsigned CODE_MASK = (1U << CODE_BITS) - 1;

ING_DEVICE const unsigned *code_words(const Params &p, unsigned column_tile, unsigned depth_tile, unsigned lane) {
  return codes(p) + (((ing_u64)column_tile * DEPTH_TILES + depth_tile) * 32 + lane) * 4;
}

// Pair 4s + j of a lane is of step s and column g + 8 (j % 2), from depth 4q + 2 (j / 2) on.
ING_DEVICE unsigned code_pair(const unsigned *words, unsigned pair) {
  return words[pair / PAIRS_A_WORD] >> pair % PAIRS_A_WORD * CODE_BITS & CODE_MASK * 0x10001U;
}

// A number below 2^23, without a conversion instruction, which is slow.
ING_DEVICE float as_float(unsigned code) { return ing_f32_from_bits(0x4b000000U | code) - 0x1p23F; }

// The scales, and then the zero points, of columns g and g + 8 in one block.
struct Factors {
  static constexpr int COUNT = HAS_ZEROS ? 4 : 2;
  Vector<FactorType, COUNT> values;

  static ING_DEVICE auto address(const Params &p, unsigned column_tile, unsigned k, unsigned g) {
    const unsigned block = k / CODE_BLOCK < CODE_BLOCKS ? k / CODE_BLOCK : CODE_BLOCKS - 1;
    return factors(p) + (((ing_u64)column_tile * CODE_BLOCKS + block) * 8 + g) * COUNT;
  }
  ING_DEVICE float scale(bool upper) const { return upper ? values[1] : values[0]; }
  ING_DEVICE float zero(bool upper) const {
    if constexpr (HAS_ZEROS) {
      return upper ? values[COUNT - 1] : values[COUNT - 2];
    }
    return SHARED_ZERO;
  }
};

// Weight i of a run that starts at a multiple of 4; or 0 outside the matrix. A run's weights share their loads.
ING_DEVICE float dequantised(const Params &p, unsigned column, unsigned first, unsigned i) {
  const bool inside = column < CODE_COLUMNS && first < CODE_DEPTH;
  const unsigned tile = inside ? column / 16 : 0, k = inside ? first : 0, upper = column / 8 % 2;
  Factors factors;
  factors.values.load(Factors::address(p, tile, k, column % 8));
  const unsigned *words = code_words(p, tile, k / TILE_DEPTH, column % 8 * 4 + k / 4 % 4);
  const unsigned pair = code_pair(words + k % TILE_DEPTH / 16 * (4 / PAIRS_A_WORD), i / 2 * 2 + upper);
  const float weight = (as_float(pair >> i % 2 * 16 & CODE_MASK) - factors.zero(upper)) * factors.scale(upper);
  return inside && first + i < CODE_DEPTH ? weight : 0;
}
