// A stand-in for cuBLASLt, in float32. It suggests two algorithms: a sound one, and one that rounds odd rows otherwise.
// With SIMULATOR_LT_BROKEN in the environment it cannot be started.
#include <math.h>
#include <string.h>

#include "controls.h"
#include "cuda/vendor/interfaces.h"

#define DECLARE(member, symbol, result, parameters) result symbol parameters;
ING_LT_FUNCTIONS(DECLARE)
#define UNUSED __attribute__((unused))

typedef struct layout {
  int64_t rows, columns, pitch, item_stride;
  int items;
} layout;

typedef struct product {
  int transposes_a;
  const float *bias;
} product;

typedef struct job {
  product product;
  layout a, b, c, d;
  const float *a_data, *b_data, *c_data;
  float *d_data, beta;
  bool is_uneven;
} job;

static int create(void **out, size_t size) { return !(*out = calloc(1, size)); }

static int destroy(void *object) {
  free(object);
  return 0;
}

size_t cublasLtGetVersion(void) { return 130000; }
size_t cublasLtGetCudartVersion(void) { return 13000; }
int cublasLtCreate(void **out) { return getenv("SIMULATOR_LT_BROKEN") || create(out, 1); }
int cublasLtDestroy(void *handle) { return destroy(handle); }
int cublasLtMatmulDescCreate(void **out, UNUSED int compute, UNUSED int scale) { return create(out, sizeof(product)); }
int cublasLtMatmulDescDestroy(void *object) { return destroy(object); }
int cublasLtMatrixLayoutDestroy(void *object) { return destroy(object); }
int cublasLtMatmulPreferenceCreate(void **out) { return create(out, 1); }
int cublasLtMatmulPreferenceDestroy(void *object) { return destroy(object); }

int cublasLtMatmulPreferenceSetAttribute(UNUSED void *object, UNUSED int which, UNUSED const void *value,
                                         UNUSED size_t size) {
  return 0;
}

int cublasLtMatmulDescSetAttribute(void *object, int which, const void *value, size_t size) {
  product *p = object;
  if (which == ING_LT_TRANSPOSE_A) memcpy(&p->transposes_a, value, size);
  if (which == ING_LT_BIAS_POINTER) memcpy((void *)&p->bias, value, size);
  return 0;
}

int cublasLtMatrixLayoutCreate(void **out, int type, uint64_t rows, uint64_t columns, int64_t pitch) {
  if (type != ING_LT_F32 || create(out, sizeof(layout))) return 1;
  *(layout *)*out = (layout){(int64_t)rows, (int64_t)columns, pitch, .items = 1};
  return 0;
}

int cublasLtMatrixLayoutSetAttribute(void *object, int which, const void *value, size_t size) {
  layout *l = object;
  memcpy(which == ING_LT_BATCH_COUNT ? (void *)&l->items : &l->item_stride, value, size);
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(UNUSED void *handle, UNUSED void *description, UNUSED void *a, UNUSED void *b,
                                   UNUSED void *c, UNUSED void *d, UNUSED void *preference, UNUSED int most,
                                   ing_lt_algorithm *out, int *out_count) {
  out[0] = (ing_lt_algorithm){{true}};
  out[1] = (ing_lt_algorithm){{false}, .workspace_bytes = 256};
  *out_count = 2;
  return 0;
}

static int64_t place(const layout *l, int item, int64_t row, int64_t column) {
  return item * l->item_stride + column * l->pitch + row;
}

static float element(const job *j, int item, int64_t row, int64_t column) {
  float sum = j->product.bias ? j->product.bias[row] : 0;
  for (int64_t k = 0; k < j->b.rows; k++) {
    sum += j->a_data[j->product.transposes_a ? place(&j->a, item, k, row) : place(&j->a, item, row, k)] *
           j->b_data[place(&j->b, item, k, column)];
  }
  if (j->beta != 0) sum += j->beta * j->c_data[place(&j->c, item, row, column)];
  return j->is_uneven && column % 2 ? nextafterf(sum, INFINITY) : sum;
}

static void multiply(const void *state) {
  const job *j = state;
  for (int item = 0; item < j->d.items; item++) {
    for (int64_t i = 0; i < j->d.rows * j->d.columns; i++) {
      j->d_data[place(&j->d, item, i % j->d.rows, i / j->d.rows)] = element(j, item, i % j->d.rows, i / j->d.rows);
    }
  }
}

int cublasLtMatmul(UNUSED void *handle, void *description, UNUSED const void *alpha, const void *a_data, void *a,
                   const void *b_data, void *b, const void *beta, const void *c_data, void *c, void *d_data, void *d,
                   const void *algorithm, void *workspace, size_t workspace_bytes, UNUSED void *stream) {
  if (workspace_bytes && !workspace) return 1;
  const job j = {*(product *)description,
                 *(layout *)a,
                 *(layout *)b,
                 *(layout *)c,
                 *(layout *)d,
                 a_data,
                 b_data,
                 c_data,
                 d_data,
                 *(const float *)beta,
                 *(const uint64_t *)algorithm};
  return simulator_enqueue(multiply, &j, sizeof j);
}
