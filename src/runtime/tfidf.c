// TfIdfVectorizer: counts the n-grams of each row that are in the pool.
#include <inttypes.h>
#include <string.h>

#include "engine/types.h"
#include "runtime/host_ops.h"

typedef struct vectorizer {
  const ing_host_op *call;
  const ing_onnx_attr *indexes;  // of each n-gram's column
  ing_table grams;               // by their items: each value points into `indexes`
  int64_t shortest, longest, most_skipped;
  int64_t *key;  // room for the longest n-gram
} vectorizer;

static const ing_onnx_attr *need_ints(const ing_host_op *call, const char *name) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(call->op->node, name);
  if (!attr || !attr->ints) ing_host_op_fail(call, ING_INVALID_MODEL, "it needs a list of integers as '%s'", name);
  return attr;
}

// The items of the pool as integers, which for strings are their handles.
static const int64_t *read_pool(const ing_host_op *call, int *out_count) {
  const ing_onnx_attr *strings = ing_onnx_find_attr(call->op->node, "pool_strings");
  if (!strings || !strings->strings) {
    *out_count = need_ints(call, "pool_int64s")->count;
    return need_ints(call, "pool_int64s")->ints;
  }
  int64_t *handles = ING_NEW(call->arena, int64_t, strings->count);
  for (int i = 0; i < strings->count; i++)
    handles[i] = ing_text_handle(strings->strings[i].data, strings->strings[i].size);
  *out_count = strings->count;
  return handles;
}

static void read_grams(vectorizer *job) {
  const ing_onnx_attr *starts = need_ints(job->call, "ngram_counts");
  int pool_count = 0, gram = 0;
  const int64_t *pool = read_pool(job->call, &pool_count);
  for (int n = 1; n <= starts->count; n++) {
    const int64_t start = starts->ints[n - 1], end = n < starts->count ? starts->ints[n] : pool_count;
    if (start < 0 || end < start || end > pool_count || (end - start) % n ||
        gram + (end - start) / n > job->indexes->count) {
      ing_host_op_fail(job->call, ING_INVALID_MODEL, "'ngram_counts' and 'ngram_indexes' do not fit the pool");
    }
    for (int64_t at = start; at < end; at += n) {
      *ing_table_slot(&job->grams, pool + at, n * sizeof *pool) = (void *)&job->indexes->ints[gram++];
    }
  }
  if (job->longest > starts->count) job->longest = starts->count;
  job->key = ING_NEW(job->call->arena, int64_t, starts->count);
}

static void count_row(const vectorizer *job, const int64_t *row, int64_t length, float *counts) {
  for (int64_t n = job->shortest; n <= job->longest; n++) {
    // A single item is the same n-gram at any skip.
    for (int64_t skip = 0; skip <= (n == 1 ? 0 : job->most_skipped) && skip < length; skip++) {
      for (int64_t start = 0; start + (n - 1) * (skip + 1) < length; start++) {
        for (int64_t i = 0; i < n; i++) job->key[i] = row[start + i * (skip + 1)];
        const int64_t *column = ing_table_find(&job->grams, job->key, n * sizeof *job->key);
        if (column) counts[*column]++;
      }
    }
  }
}

static const int64_t *read_items(const ing_host_op *call) {
  const ingot_value *x = &call->inputs[0];
  const int64_t count = ingot_shape_count(&x->shape);
  int64_t *items = ING_NEW(call->arena, int64_t, count);
  if (x->dtype != INGOT_STRING) ing_raise_if(call->arena, ingot_convert(INGOT_INT64, items, x->dtype, x->data, count));
  for (int64_t i = 0; x->dtype == INGOT_STRING && i < count; i++) {
    const ingot_string text = ing_host_op_strings(call, 0)[i];
    items[i] = ing_text_handle(text.chars, text.size);
  }
  return items;
}

static void weigh(const ing_host_op *call, float *counts, int64_t count, int64_t width) {
  const char *mode = ing_host_op_text(call, "mode", "");
  if (strcmp(mode, "TF") == 0) return;
  const bool counts_once = strcmp(mode, "IDF") == 0;
  if (!counts_once && strcmp(mode, "TFIDF") != 0)
    ing_host_op_fail(call, ING_INVALID_MODEL, "'mode' must be TF, IDF or TFIDF");
  const ing_onnx_attr *weights = ing_onnx_find_attr(call->op->node, "weights");
  for (int64_t i = 0; i < count; i++) {
    if (counts_once && counts[i] > 0) counts[i] = 1;
    if (weights && weights->floats && i % width < weights->count) counts[i] *= weights->floats[i % width];
  }
}

void ing_run_tfidf(const ing_host_op *call) {
  ingot_shape shape = call->inputs[0].shape;
  if (shape.rank < 1 || shape.rank > 2) {
    ing_host_op_fail(call, ING_INVALID_ARGUMENT, "its input must have rank 1 or 2, not shape %s",
                     ing_label_shape(&shape).chars);
  }
  vectorizer job = {call,
                    need_ints(call, "ngram_indexes"),
                    {.arena = call->arena},
                    ing_operation_attribute(call->op, "min_gram_length", 0),
                    ing_operation_attribute(call->op, "max_gram_length", 0),
                    ing_operation_attribute(call->op, "max_skip_count", 0)};
  if (job.shortest < 1) ing_host_op_fail(call, ING_INVALID_MODEL, "'min_gram_length' must be at least 1");
  read_grams(&job);
  int64_t width = 0;
  for (int i = 0; i < job.indexes->count; i++) {
    const int64_t column = job.indexes->ints[i];
    if (column < 0 || column > INT32_MAX)
      ing_host_op_fail(call, ING_INVALID_MODEL, "'ngram_indexes' holds %" PRId64, column);
    if (column >= width) width = column + 1;
  }
  const int64_t *items = read_items(call);
  const int64_t rows = shape.rank == 2 ? shape.dims[0] : 1, length = shape.dims[shape.rank - 1];
  shape.dims[shape.rank - 1] = width;
  float *counts = ing_host_op_output(call, 0, INGOT_FLOAT32, &shape);
  for (int64_t row = 0; row < rows; row++) count_row(&job, items + row * length, length, counts + row * width);
  weigh(call, counts, rows * width, width);
}
