// Checks the walk of a product over AMX tiles against a model of the instructions, so that it needs no AMX.
#include <stdbool.h>

#include "unit.h"

enum { TILES = 8, ROWS = 16, ROW_BYTES = 64 };

static struct {
  bool is_configured;
  uint8_t tiles[TILES][ROWS][ROW_BYTES];
} unit;

// The layout is that of LDTILECFG: the palette, then 16-bit row lengths from byte 16, and row counts from byte 48.
static void configure_tiles(const void *configuration) {
  uint8_t wanted[64] = {1};
  for (int tile = 0; tile < TILES; tile++) {
    wanted[16 + 2 * tile] = ROW_BYTES;
    wanted[48 + tile] = ROWS;
  }
  assert_memory_equal(configuration, wanted, sizeof wanted);
  memset(unit.tiles, 0, sizeof unit.tiles);
  unit.is_configured = true;
}

static void move_tile(int tile, char *memory, int64_t pitch, bool loads) {
  assert_true(unit.is_configured);
  for (int row = 0; row < ROWS; row++, memory += pitch) {
    memcpy(loads ? (char *)unit.tiles[tile][row] : memory, loads ? memory : (char *)unit.tiles[tile][row], ROW_BYTES);
  }
}

static float read_bf16(const uint8_t *from) {
  const uint32_t bits = (uint32_t)from[1] << 24 | (uint32_t)from[0] << 16;
  float x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// Adds the products in one 32-bit element of each operand to a 32-bit sum.
static void add_products(void *sum, const uint8_t *x, const uint8_t *w, bool of_bytes) {
  int32_t whole = 0;
  float real = 0;
  memcpy(&whole, sum, 4);
  memcpy(&real, sum, 4);
  if (of_bytes) {
    whole += x[0] * (int8_t)w[0] + x[1] * (int8_t)w[1] + x[2] * (int8_t)w[2] + x[3] * (int8_t)w[3];
  } else {
    real += read_bf16(x) * read_bf16(w) + read_bf16(x + 2) * read_bf16(w + 2);
  }
  memcpy(sum, of_bytes ? (void *)&whole : &real, 4);
}

static void dot_tiles(int sums, int rows, int weights, bool of_bytes) {
  assert_true(unit.is_configured && sums != rows && sums != weights && rows != weights);
  for (int i = 0; i < ROWS; i++) {
    for (ptrdiff_t k = 0; k < ROWS; k++) {
      for (int j = 0; j < ROW_BYTES; j += 4) {
        add_products(&unit.tiles[sums][i][j], &unit.tiles[rows][i][4 * k], &unit.tiles[weights][k][j], of_bytes);
      }
    }
  }
}

#define CONFIGURE_TILES(configuration) configure_tiles(configuration)
#define RELEASE_TILES() (unit.is_configured = false)
#define ZERO_TILE(tile) memset(unit.tiles[tile], 0, sizeof unit.tiles[tile])
#define LOAD_TILE(tile, from, pitch) move_tile(tile, (char *)(from), pitch, true)
#define STORE_TILE(tile, to, pitch) move_tile(tile, to, pitch, false)
#define DOT_BYTE_TILES(sums, rows, weights) dot_tiles(sums, rows, weights, true)
#define DOT_BF16_TILES(sums, rows, weights) dot_tiles(sums, rows, weights, false)
#include "cpu/kernels/amx.h"

static void copy_sums(const ing_cpu_gemm *gemm, ing_cpu_block sums, int64_t row, int64_t rows) {
  for (int64_t i = 0; i < rows; i++) {
    memcpy(gemm->out.data + (row + i) * gemm->out.pitch, sums.data + i * sums.pitch, (size_t)gemm->cols * 4);
  }
}

// As bfloat16, the numbers lie between 0.5 and 2.
static char *make_operand(int64_t bytes, bool of_bytes) {
  char *data = test_malloc((size_t)bytes + 1);
  for (int64_t i = 0; i < bytes; i++) {
    data[i] = (char)(of_bytes || i % 2 == 0 ? (uint64_t)(i + bytes) * 2654435761U >> 11 : 0x3f);
  }
  return data;
}

static void check_product(int64_t rows, int64_t depth, int64_t cols, bool of_bytes) {
  const int64_t a_pitch = depth * 4 + ROW_BYTES, b_pitch = (cols + ROWS - 1) / ROWS * ROW_BYTES;
  char *a = make_operand((rows + ROWS - 1) / ROWS * ROWS * a_pitch, of_bytes);
  char *b = make_operand(depth * b_pitch, of_bytes), *out = test_malloc((size_t)(rows * cols * 4));
  int32_t first[4 * ROWS];
  for (int col = 0; col < ING_COUNT_OF(first); col++) {
    first[col] = of_bytes ? 1000 * col - 7 : 0;
  }
  const ing_cpu_gemm gemm = {
      a, (int64_t[]){0, a_pitch}, .rows = rows, .depth = depth, .b = b, .cols = cols, .out = {out, cols * 4}};
  walk_blocks(&gemm, (const char *)first, of_bytes, copy_sums);
  assert_false(unit.is_configured);
  for (int64_t at = 0; at < rows * cols; at++) {
    int32_t sum = first[at % cols];
    for (int64_t k = 0; k < depth; k++) {
      add_products(&sum, (uint8_t *)a + at / cols * a_pitch + 4 * k, (uint8_t *)b + k * b_pitch + at % cols * 4,
                   of_bytes);
    }
    assert_memory_equal(out + at * 4, &sum, 4);
  }
  test_free(a);
  test_free(b);
  test_free(out);
}

TEST(every_shape_of_block_gives_the_plain_sums) {
  static const int64_t heights[] = {1, 16, 17, 32, 45, 81}, widths[] = {5, 16, 31, 33, 48, 64};
  for (int i = 0; i < ING_COUNT_OF(heights); i++) {
    for (int j = 0; j < ING_COUNT_OF(widths); j++) {
      check_product(heights[i], (int64_t)ROWS * ((i + j) % 4), widths[j], true);
      check_product(heights[i], (int64_t)ROWS * ((i + j) % 3 + 1), widths[j], false);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_shape_of_block_gives_the_plain_sums)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
