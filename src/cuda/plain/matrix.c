// Packs a constant as a plain row-major matrix.
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "cuda/plain/plain.h"
#include "ir/eval.h"
#include "ir/scalar.h"

// A part is several rows, so that a source that has to be transposed is still read in whole cache lines.
enum { PART_ROWS = 16, RUN = 64 };

typedef struct matrix {
  const char *data;
  ing_strided source;
  ing_dtype from, to;
  int64_t source_rows, rows, pitch;
} matrix;

#ifdef __x86_64__
// Rounding in software would be most of the time that an engine takes to load.
__attribute__((target("f16c"))) static void round_eights_to_f16(const float *values, int count, uint16_t *out) {
  for (int i = 0; i + 8 <= count; i += 8) {
    _mm_storeu_si128((__m128i *)(out + i), _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
  }
}

__attribute__((target("f16c"))) static void round_eights_in_place(float *values, int count) {
  for (int i = 0; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(values + i,
                     _mm256_cvtph_ps(_mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT)));
  }
}
#endif

void ing_round_floats(ing_dtype dtype, const float *values, int count, void *out) {
  if (dtype == ING_F32) {
    memcpy(out, values, count * sizeof(float));
    return;
  }
  int done = 0;
#ifdef __x86_64__
  if (dtype == ING_F16 && __builtin_cpu_supports("avx2")) {
    round_eights_to_f16(values, count, out);
    done = count / 8 * 8;
  }
#endif
  for (int i = done; i < count; i++) {
    ((uint16_t *)out)[i] = dtype == ING_F16 ? ing_store_f16(values[i]) : ing_store_bf16(values[i]);
  }
}

void ing_round_in_place(ing_dtype dtype, float *values, int count) {
  int done = 0;
#ifdef __x86_64__
  if (dtype == ING_F16 && __builtin_cpu_supports("avx2")) {
    round_eights_in_place(values, count);
    done = count / 8 * 8;
  }
#endif
  for (int i = done; i < count; i++) {
    values[i] = dtype == ING_F16 ? ing_load_f16(ing_store_f16(values[i])) : ing_load_bf16(ing_store_bf16(values[i]));
  }
}

static void pack_run(const matrix *m, int64_t from, int64_t stride, int count, char *out) {
  if (m->from != ING_F32 || ing_compute_type(m->to) != ING_F32) {
    for (int i = 0; i < count; i++) {
      ing_write_element(m->to, out, i, ing_read_element(m->from, m->data, from + i * stride));
    }
    return;
  }
  float values[RUN];
  for (int i = 0; i < count; i++) {
    memcpy(&values[i], m->data + (from + i * stride) * (int64_t)sizeof(float), sizeof(float));
  }
  ing_round_floats(m->to, values, count, out);
}

static int64_t row_offset(const ing_strided *source, int64_t row) {
  int64_t offset = source->offset;
  for (int k = source->rank - 2; k >= 0; k--) {
    offset += row % source->shape[k] * source->strides[k];
    row /= source->shape[k];
  }
  return offset;
}

static void pack_rows(const void *state, int part, void *out) {
  const matrix *m = state;
  const int64_t first = (int64_t)part * PART_ROWS;
  const int64_t size = (int64_t)ing_dtype_size(m->to);
  int64_t offsets[PART_ROWS];
  int count = 0;
  for (int64_t row = first; row < first + PART_ROWS && row < m->rows; row++) {
    memset((char *)out + row * m->pitch * size, 0, (size_t)(m->pitch * size));
    if (row < m->source_rows) {
      offsets[count++] = row_offset(&m->source, row);
    }
  }
  const int last = m->source.rank - 1;
  const int64_t columns = m->source.shape[last], stride = m->source.strides[last];
  for (int64_t column = 0; column < columns; column += RUN) {
    for (int r = 0; r < count; r++) {
      pack_run(m, offsets[r] + column * stride, stride, columns - column < RUN ? (int)(columns - column) : RUN,
               (char *)out + ((first + r) * m->pitch + column) * size);
    }
  }
}

bool ing_can_pack(const ing_offer *offer, const ing_access *access) {
  bool fixed =
      offer->schedule->buffers.items[access->buffer].kind == ING_BUFFER_CONSTANT && ing_dim_is_const(access->offset);
  for (int k = 0; k < access->rank; k++) {
    fixed &=
        ing_dim_is_const(access->shape[k]) && ing_dim_is_const(access->strides[k]) && !ing_dim_is(access->shape[k], 0);
  }
  return fixed;
}

ing_key ing_key_add_access(ing_key key, const ing_access *source) {
  if (!source) {
    return ing_key_add_text(key, "none");
  }
  const ing_strided fixed = ing_access_eval(source, NULL);
  const int64_t start[] = {source->buffer, fixed.offset, fixed.rank};
  key = ing_key_add(key, start, sizeof(start));
  key = ing_key_add(key, fixed.shape, (size_t)fixed.rank * sizeof(int64_t));
  return ing_key_add(key, fixed.strides, (size_t)fixed.rank * sizeof(int64_t));
}

ing_key ing_packing_key(const char *packing, const ing_access *source) {
  return ing_key_add_access(ing_key_add_text((ing_key){0}, packing), source);
}

const char *ing_emit_packed_matrix(ing_launch *launch, const ing_access *source, ing_dtype dtype, int64_t rows,
                                   int64_t pitch) {
  const ing_offer *offer = launch->offer;
  matrix *m = ING_NEW(offer->arena, matrix, 1);
  *m = (matrix){offer->schedule->buffers.items[source->buffer].data,
                ing_access_eval(source, NULL),
                source->dtype,
                dtype,
                1,
                rows,
                pitch};
  const int64_t form[] = {dtype, rows, pitch};
  const ing_key key = ing_key_add(ing_packing_key("matrix", source), form, sizeof(form));
  for (int k = 0; k < source->rank - 1; k++) {
    m->source_rows *= m->source.shape[k];
  }
  const ing_weights weights = {
      key, (size_t)(rows * pitch) * ing_dtype_size(dtype), dtype, (int)ing_divide_up(rows, PART_ROWS), pack_rows, m};
  return ing_emit_weights(launch, &weights);
}

void ing_emit_matrix(ing_launch *launch, const char *name, const ing_access *source, ing_dtype dtype, int64_t rows,
                     int64_t pitch) {
  ing_emit(launch, "ING_DEVICE auto %s(const Params &p) { return (const ing_storage_%s *)%s; }\n", name,
           ing_dtype_suffix(dtype), ing_emit_packed_matrix(launch, source, dtype, rows, pitch));
}

bool ing_has_fixed_matrix(const ing_offer *offer, const ing_task *task, ing_access *out_columns) {
  if (task->kind != ING_TASK_MATMUL || task->weight_block ||
      ing_compute_type(task->operands.items[0].dtype) != ING_F32) {
    return false;
  }
  const ing_access *b = &task->operands.items[1];
  const int k = task->batch_rank;
  for (int axis = 0; axis < k; axis++) {
    if (!ing_access_is_uniform(b, axis)) {
      return false;
    }
  }
  *out_columns = (ing_access){
      b->buffer, b->dtype, 2, b->offset, {b->shape[k + 1], b->shape[k]}, {b->strides[k + 1], b->strides[k]}};
  return ing_can_pack(offer, out_columns);
}

ing_dtype ing_matrix_dtype(const ing_task *task) {
  const ing_dtype stored = task->operands.items[1].dtype;
  return ing_dtype_bits(stored) == 16                ? stored
         : ing_dtype_bits(task->multiply_type) == 16 ? task->multiply_type
                                                     : ING_F32;
}

void ing_emit_taps(ing_launch *launch, const ing_task *conv, int width) {
  const ing_access *w = &conv->operands.items[1];
  ing_access taps = *w;
  for (int k = 0; k < w->rank; k++) {
    taps.shape[k] = w->shape[(k + 1) % w->rank];
    taps.strides[k] = w->strides[(k + 1) % w->rank];
  }
  const ing_dtype dtype = ing_compute_type(w->dtype);
  const int64_t rows = ing_dim_value(ing_dim_product(ing_dim_graph(w->offset), w->rank - 1, taps.shape));
  const int64_t pitch = ing_divide_up(ing_dim_value(w->shape[0]), 8) * 8;
  const int longest = 16 / (int)ing_dtype_size(dtype);
  ing_emit_matrix(launch, "weights", &taps, dtype, rows, pitch);
  ing_emit(launch, "typedef Lanes<Type_%s, %d, %d, %d> Weights;\nconstexpr int WEIGHT_PITCH = %d;\n",
           ing_dtype_suffix(dtype), width, width < longest ? width : longest, width, (int)pitch);
}
