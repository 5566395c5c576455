// Attention without tensor cores, for true FP32 and for any head size. A block takes TILE queries and as
// many columns of the values, and walks over the keys TILE at a time with a running softmax.
//
// The emitter defines TILE, QUERIES(p), KEYS(p), DEPTH(p), VALUE_DEPTH(p), ZERO_IF_MASKED, Score, Epilogue, and
// Q, K and V as for attention_mma.cuh.
using Value = float;

#include "square_tiles.cuh"

// A function that gives the elements of one item's matrix, from a row and a column on.
template <class Matrix>
ING_DEVICE auto elements_from(const Params &p, index_t item, index_t first_row, index_t first_column) {
  return [&p, base = Matrix::base(p, item), first_row, first_column](index_t row, index_t column) {
    return Matrix::Type::load(
        base[(first_row + row) * Matrix::row_stride(p) + (first_column + column) * Matrix::column_stride(p)]);
  };
}

// One query's. Each of the threads that share it has the same largest score, and a part of the total.
struct RunningSoftmax {
  Value largest = Max<Value>::identity(), total = 0;

  // Turns products into weights, and fades the results so far to match.
  ING_DEVICE void weigh(const Params &p, index_t query, index_t key, Value (&scores)[SIDE], Value (&results)[SIDE]) {
    const Value lowest = Max<Value>::identity();
    if (key < KEYS(p)) {
      const Score::Row row = Score::row(p, query);
      Score::apply(p, row, key, Score::columns<false>(p, key), Score::reads(p, row, key), scores);
    }
    Value most = largest;
#pragma unroll
    for (int i = 0; i < SIDE; i++) most = ing_max(most, scores[i] = key + i < KEYS(p) ? scores[i] : lowest);
    most = ing_reduce_lanes<Max<Value>, 1, ACROSS>(most);
    const Value reference = most == lowest ? 0 : most, fade = exp(largest - reference);
    largest = most;
    total *= fade;
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
      results[i] *= fade;
      total += scores[i] = exp(scores[i] - reference);
    }
  }

  ING_DEVICE void normalise(const Params &p, Value (&results)[SIDE]) const {
    const Value whole = ing_reduce_lanes<Sum<Value>, 1, ACROSS>(total);
#pragma unroll
    for (int i = 0; i < SIDE; i++) results[i] = whole == 0 && ZERO_IF_MASKED ? 0 : results[i] / whole;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  __shared__ __align__(16) Value weights[TILE][TILE + 16];
  const unsigned tiles = (QUERIES(p) + TILE - 1) / TILE;
  const index_t item = blockIdx.x / tiles, top = (index_t)(blockIdx.x % tiles) * TILE, left = blockIdx.y * TILE;
  const index_t first_query = item * QUERIES(p) + top, queries = QUERIES(p) - top, columns = VALUE_DEPTH(p) - left;
  ing_wait_for_inputs();
  ing_release_next();
  RunningSoftmax softmax[SIDE];
  Value results[SIDE][SIDE] = {};
#pragma unroll 1
  for (index_t first = 0; first < KEYS(p); first += TILE) {
    const index_t keys = ing_min(KEYS(p) - first, (index_t)TILE);
    Value scores[SIDE][SIDE] = {};
    add_product<true, true>(scores, queries, keys, DEPTH(p), elements_from<Q>(p, item, top, 0),
                            elements_from<K>(p, item, first, 0));
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
      softmax[i].weigh(p, first_query + ing_min((index_t)(own_row() + i), queries - 1), first + own_column(), scores[i],
                       results[i]);
#pragma unroll
      for (int j = 0; j < SIDE; j++) weights[own_row() + i][own_column() + j] = scores[i][j];
    }
    __syncthreads();
    const auto values = elements_from<V>(p, item, first, left);
    add_product<true, false>(
        results, queries, columns, keys, [](int query, index_t key) { return weights[query][key]; },
        [&](int column, index_t key) { return values(key, column); });
  }
#pragma unroll
  for (int i = 0; i < SIDE; i++) softmax[i].normalise(p, results[i]);
  write_tile<Epilogue>(p, results, first_query, left, queries, columns);
}
