// Attention without tensor cores, for true FP32, for doubles and for any head size. A warp takes one query and up to
// 128 columns of the values, and walks over the keys 32 at a time with a running softmax.
//
// The emitter defines Real, ROWS(p), QUERIES(p), KEYS(p), DEPTH(p), VALUE_DEPTH(p), Score, Epilogue, and Q, K and V as
// for attention_mma.cuh.
template <class Matrix, class Base>
ING_DEVICE Real element(const Params &p, Base base, index_t row, index_t column) {
  return Matrix::Type::load(base[row * Matrix::row_stride(p) + column * Matrix::column_stride(p)]);
}

ING_DEVICE Real find_score(const Params &p, index_t row, index_t key) {
  const index_t item = row / QUERIES(p);
  const auto q = Q::base(p, item);
  const auto k = K::base(p, item);
  Real sum[1] = {0};
  for (index_t i = 0; i < DEPTH(p); i++) sum[0] += element<Q>(p, q, row % QUERIES(p), i) * element<K>(p, k, key, i);
  const Score::Row place = Score::row(p, row);
  Score::apply(p, place, key, Score::columns<false>(p, key), Score::reads(p, place, key), sum);
  return sum[0];
}

extern "C" __global__ void __launch_bounds__(128) ing_kernel(const __grid_constant__ Params p) {
  constexpr int COLUMNS_A_LANE = 4;
  const int lane = threadIdx.x % 32;
  const index_t row = (index_t)blockIdx.x * 4 + threadIdx.x / 32,
                first_column = blockIdx.y * 32 * COLUMNS_A_LANE + lane;
  ing_wait_for_inputs();
  ing_release_next();
  if (row >= ROWS(p)) return;
  const Real lowest = -(Real)ing_f32_from_bits(ING_F32_INFINITY_BITS);
  const auto v = V::base(p, row / QUERIES(p));
  Real largest = lowest, total = 0, results[COLUMNS_A_LANE] = {};
  for (index_t first = 0; first < KEYS(p); first += 32) {
    const Real score = first + lane < KEYS(p) ? find_score(p, row, first + lane) : lowest;
    Real most = fmax(score, largest);
    for (int distance = 16; distance; distance /= 2) most = fmax(most, __shfl_xor_sync(~0u, most, distance));
    const Real reference = most == lowest ? 0 : most, fade = exp(largest - reference), mine = exp(score - reference);
    largest = most;
    total *= fade;
    for (int i = 0; i < COLUMNS_A_LANE; i++) results[i] *= fade;
    for (int key = 0; key < 32 && first + key < KEYS(p); key++) {
      const Real weight = __shfl_sync(~0u, mine, key);
      total += weight;
      for (int i = 0; i < COLUMNS_A_LANE; i++) {
        if (first_column + 32 * i < VALUE_DEPTH(p))
          results[i] += weight * element<V>(p, v, first + key, first_column + 32 * i);
      }
    }
  }
  const Epilogue::Row place = Epilogue::row(p, row);
  for (int i = 0; i < COLUMNS_A_LANE; i++) {
    const index_t column = first_column + 32 * i;
    Real result[1] = {total == 0 && ZERO_IF_MASKED ? 0 : results[i] / total};
    if (column < VALUE_DEPTH(p)) {
      Epilogue::write(p, place, column, Epilogue::columns(p, column), Epilogue::reads(p, place, column), result);
    }
  }
}
