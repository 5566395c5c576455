// Runs a chain of cheap operations on a group of vectors that stays in registers, so that each operation costs one
// instruction for each vector instead of a load and a store as well.
#include "cpu/kernels/parts.h"

#define MOST_VECTORS (REGISTERS / 2)

#define FETCH_AHEAD 2048

// A group is some vectors that lie a row or a vector apart.
typedef struct group {
  int64_t row, col, count;  // `count` lanes of each are used
  bool goes_down, has_long_rows;
} group;

INLINE vf saturate(vf x, float low, float high) {
  const vi is_number = x == x;  // NOLINT(misc-redundant-expression)
  return (vf)(is_number & __builtin_convertvector(at_most(at_least(x, splat(low)), splat(high)), vi));
}

#define EACH(...) \
  UNROLL for (int i = 0; i < vectors; i++) { __VA_ARGS__; }

// Sets each vector x from itself and the operand y.
#define COMBINE(result)                                                                                         \
  if (distance == 0) {                                                                                          \
    const vf y = block->step ? load_part(at, g.count) : load_splat(at);                                         \
    EACH(const vf x = values[i]; (void)x; values[i] = (vf)(result))                                             \
  } else if (block->step) {                                                                                     \
    EACH(const vf x = values[i], y = load_part(at, g.count); (void)x; values[i] = (vf)(result); at += distance) \
  } else {                                                                                                      \
    EACH(const vf x = values[i], y = load_splat(at); (void)x; values[i] = (vf)(result); at += distance)         \
  }
#define COMBINE_WITH_NUMBER(result)                  \
  {                                                  \
    const vf y = load_splat(at);                     \
    EACH(const vf x = values[i]; values[i] = result) \
  }
#define APPLY(result) EACH(const vf x = values[i]; values[i] = (vf)(result))

INLINE void run_group(const ing_cpu_link *links, const ing_cpu_block *blocks, group g, int vectors) {
  vf values[MOST_VECTORS];
  EACH(values[i] = splat(0))
  for (;; links++) {
    const ing_cpu_block *block = &blocks[links->block];
    const int64_t distance = g.goes_down ? block->pitch : block->step * LANES;
    char *at = block->data + g.row * block->pitch + g.col * block->step;
    switch (links->op) {
      case ING_LINK_LOAD:
        // The loads come in bursts, between which the processor stops fetching a long row from memory.
        if (vectors == MOST_VECTORS && distance == VECTOR_BYTES && g.has_long_rows) {
          EACH(__builtin_prefetch(at + FETCH_AHEAD + i * VECTOR_BYTES))
        }
        COMBINE(y) break;
      case ING_LINK_LOAD_U8: EACH(values[i] = load_bytes(at, g.count, false); at += distance) break;
      case ING_LINK_LOAD_I8: EACH(values[i] = load_bytes(at, g.count, true); at += distance) break;
      case ING_LINK_ADD: COMBINE(x + y) break;
      case ING_LINK_SUB: COMBINE(x - y) break;
      case ING_LINK_SUB_FROM: COMBINE(y - x) break;
      case ING_LINK_MUL: COMBINE(x * y) break;
      case ING_LINK_DIV: COMBINE(x / y) break;
      case ING_LINK_ADD_I32: COMBINE((vu)x + (vu)y) break;
      case ING_LINK_SUB_I32: COMBINE((vu)x - (vu)y) break;
      case ING_LINK_AT_LEAST: COMBINE_WITH_NUMBER(at_least(x, y)) break;
      case ING_LINK_AT_MOST: COMBINE_WITH_NUMBER(at_most(x, y)) break;
      case ING_LINK_SQUARE: APPLY(x * x) break;
      case ING_LINK_ROUND: APPLY(round_to_even(x)) break;
      case ING_LINK_FROM_I32: APPLY(__builtin_convertvector((vi)x, vf)) break;
      case ING_LINK_TO_U8: APPLY(saturate(x, 0, UINT8_MAX)) break;
      case ING_LINK_TO_I8: APPLY(saturate(x, INT8_MIN, INT8_MAX)) break;
      case ING_LINK_STORE: EACH(store_part(at, values[i], g.count); at += distance) return;
      case ING_LINK_STORE_BYTES: EACH(store_bytes(at, values[i], g.count); at += distance) return;
      default: __builtin_unreachable();
    }
  }
}

#define DEFINE_GROUP(name, vectors)                                                                                    \
  static __attribute__((noinline)) void name(const ing_cpu_link *links, const ing_cpu_block *blocks, const group *g) { \
    run_group(links, blocks, *g, vectors);                                                                             \
  }
DEFINE_GROUP(run_large_group, MOST_VECTORS)
DEFINE_GROUP(run_small_group, 4)
DEFINE_GROUP(run_one_vector, 1)

// Runs the largest group that `left` vectors can fill, and returns its size.
INLINE int64_t run_some(const ing_cpu_link *links, const ing_cpu_block *blocks, const group *g, int64_t left) {
  (left >= MOST_VECTORS ? run_large_group : left >= 4 ? run_small_group : run_one_vector)(links, blocks, g);
  return left >= MOST_VECTORS ? MOST_VECTORS : left >= 4 ? 4 : 1;
}

void KERNEL(chain)(const ing_cpu_link *links, const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  // Groups go along the rows as far as those fill them, and down the columns that are left.
  const int64_t unit = rows >= MOST_VECTORS ? MOST_VECTORS * LANES : rows >= 4 ? 4 * LANES : LANES;
  const int64_t along = cols / unit * unit;
  for (group g = {.count = LANES, .has_long_rows = cols * 4 >= 2 * FETCH_AHEAD}; g.row < rows && along > 0; g.row++) {
    for (g.col = 0; g.col < along;) {
      g.col += LANES * run_some(links, blocks, &g, (along - g.col) / LANES);
    }
  }
  for (group g = {.col = along, .goes_down = true}; g.col < cols; g.col += LANES) {
    g.count = smaller(cols - g.col, LANES);
    for (g.row = 0; g.row < rows;) {
      g.row += run_some(links, blocks, &g, rows - g.row);
    }
  }
}
