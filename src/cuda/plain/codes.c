// Packs a matmul's quantised weights as kernels/codes.cuh reads them.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cuda/plain/plain.h"
#include "ir/scalar.h"

enum { TILE_COLUMNS = 16, TILE_WORDS = 128, CODES = 1, SCALES = 2, ZEROS = 3 };

typedef struct source {
  const char *data;
  ing_strided at;
} source;

typedef struct packer {
  source codes, scales, zeros;
  int bits;
  ing_dtype factor_type;
  bool has_zeros;
} packer;

static source source_of(const ing_offer *offer, const ing_task *task, int operand) {
  const ing_access *access = &task->operands.items[operand];
  return (source){offer->schedule->buffers.items[access->buffer].data, ing_access_eval(access, NULL)};
}

static bool has_element(const source *s, int64_t row, int64_t column) {
  return row < s->at.shape[0] && column < s->at.shape[1];
}

static int64_t index_of(const source *s, int64_t row, int64_t column) {
  return s->at.offset + row * s->at.strides[0] + column * s->at.strides[1];
}

static float read_factor(const source *s, int64_t block, int64_t column) {
  float value = 0;
  if (has_element(s, block, column)) memcpy(&value, s->data + index_of(s, block, column) * sizeof value, sizeof value);
  return value;
}

static int64_t depth_tiles(const packer *p) { return ing_divide_up(p->codes.at.shape[0] * p->bits, 256); }

// A part is one tile's columns, over the whole depth; likewise below.
static void pack_codes(const void *state, int part, void *out) {
  const packer *p = state;
  const int tile_depth = 256 / p->bits, pairs_a_word = 16 / p->bits;
  uint32_t *words = (uint32_t *)out + part * depth_tiles(p) * TILE_WORDS;
  memset(words, 0, depth_tiles(p) * TILE_WORDS * sizeof *words);
  for (int64_t k = 0; k < p->codes.at.shape[0]; k++) {
    uint32_t *lanes = words + k / tile_depth * TILE_WORDS + k / 4 % 4 * 4;
    for (int upper = 0; upper < 2; upper++) {
      const int pair = (int)(k % tile_depth / 16 * 4 + (k & 2)) + upper;
      const int word = pair / pairs_a_word, shift = pair % pairs_a_word * p->bits + (int)(k % 2) * 16;
      const int64_t first = (int64_t)part * TILE_COLUMNS + (int64_t)8 * upper;
      for (int g = 0; g < 8 && has_element(&p->codes, k, first + g); g++) {
        lanes[16 * g + word] |= (uint32_t)(uint8_t)p->codes.data[index_of(&p->codes, k, first + g)] << shift;
      }
    }
  }
}

static size_t factor_bytes(const packer *p) {
  return (size_t)TILE_COLUMNS * (1 + p->has_zeros) * ing_dtype_size(p->factor_type);  // of one tile and block
}

static void pack_factors(const void *state, int part, void *out) {
  const packer *p = state;
  const int count = p->has_zeros ? 4 : 2;
  for (int64_t block = 0; block < p->scales.at.shape[0]; block++) {
    float values[2 * TILE_COLUMNS];
    for (int i = 0; i < 8 * count; i++) {
      const int column = part * TILE_COLUMNS + i / count + i % 2 * 8;
      values[i] = read_factor(i % count < 2 ? &p->scales : &p->zeros, block, column);
    }
    ing_round_floats(p->factor_type, values, 8 * count,
                     (char *)out + (part * p->scales.at.shape[0] + block) * factor_bytes(p));
  }
}

static bool is_float16(float value) { return ing_load_f16(ing_store_f16(value)) == value; }
static bool is_code(float value) { return value >= 0 && value <= UINT8_MAX && value == (float)(int)value; }

static bool all_are(const source *s, bool (*test)(float value)) {
  for (int64_t block = 0; block < s->at.shape[0]; block++) {
    for (int64_t column = 0; column < s->at.shape[1]; column++) {
      if (!test(read_factor(s, block, column))) return false;
    }
  }
  return true;
}

static bool varies(const source *s) {
  for (int64_t i = 0; i < s->at.shape[0] * s->at.shape[1]; i++) {
    if (read_factor(s, i / s->at.shape[1], i % s->at.shape[1]) != read_factor(s, 0, 0)) return true;
  }
  return false;
}

bool ing_has_whole_zeros(const ing_offer *offer, const ing_task *task) {
  const source zeros = source_of(offer, task, ZEROS);
  return all_are(&zeros, is_code);
}

// With small blocks the factors are much of what is read, so they take as few bytes as hold them exactly.
void ing_emit_codes(ing_launch *launch, const ing_task *task) {
  const ing_offer *offer = launch->offer;
  const ing_access *operands = task->operands.items;
  packer *p = ING_NEW(offer->arena, packer, 1);
  *p = (packer){source_of(offer, task, CODES), source_of(offer, task, SCALES), source_of(offer, task, ZEROS),
                ing_dtype_bits(operands[CODES].dtype)};
  p->has_zeros = varies(&p->zeros);
  p->factor_type =
      all_are(&p->scales, is_float16) && (!p->has_zeros || all_are(&p->zeros, is_float16)) ? ING_F16 : ING_F32;
  const int64_t depth = p->codes.at.shape[0], columns = p->codes.at.shape[1], blocks = p->scales.at.shape[0];
  const int tiles = (int)ing_divide_up(columns, TILE_COLUMNS);
  const ing_weights codes = {ing_packing_key("codes", &operands[CODES]),
                             tiles * depth_tiles(p) * TILE_WORDS * sizeof(uint32_t),
                             ING_U8,
                             tiles,
                             pack_codes,
                             p};
  const ing_weights factors = {ing_key_add_access(ing_packing_key("factors", &operands[SCALES]), &operands[ZEROS]),
                               tiles * blocks * factor_bytes(p),
                               p->factor_type,
                               tiles,
                               pack_factors,
                               p};
  ing_emit(launch,
           "constexpr int CODE_BITS = %d, CODE_COLUMNS = %" PRId64 ", CODE_DEPTH = %" PRId64 ", CODE_BLOCK = %" PRId64
           ", CODE_BLOCKS = %" PRId64
           ";\ntypedef Type_%s FactorType;\nconstexpr bool HAS_ZEROS = %d;\n"
           "#define SHARED_ZERO ing_f32_from_bits(0x%xU)\n",
           p->bits, columns, depth, task->weight_block, blocks, ing_dtype_suffix(p->factor_type), p->has_zeros,
           p->has_zeros ? 0 : ing_f32_bits(read_factor(&p->zeros, 0, 0)));
  ing_emit(launch, "ING_DEVICE auto codes(const Params &p) { return (const unsigned *)%s; }\n",
           ing_emit_weights(launch, &codes));
  ing_emit(launch, "ING_DEVICE auto factors(const Params &p) { return (const FactorType::Stored *)%s; }\n",
           ing_emit_weights(launch, &factors));
}
