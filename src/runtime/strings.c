// StringConcat, StringNormalizer, StringSplit, and Cast to and from strings. Text is UTF-8, whatever the locale.
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "engine/types.h"
#include "runtime/host_ops.h"

// The extent of `shape` on the axis that lines up with axis k of a shape of rank `rank`.
static int64_t aligned_extent(const ingot_shape *shape, int rank, int k) {
  return k < rank - shape->rank ? 1 : shape->dims[k - (rank - shape->rank)];
}

static int64_t broadcast_index(const ingot_shape *from, const ingot_shape *to, int64_t index) {
  int64_t source = 0, stride = 1;
  for (int k = to->rank - 1; k >= 0; k--) {
    const int64_t extent = aligned_extent(from, to->rank, k);
    source += index % to->dims[k] % extent * stride;
    index /= to->dims[k];
    stride *= extent;
  }
  return source;
}

void ing_run_string_concat(const ing_host_op *call) {
  const ingot_string *left = ing_host_op_strings(call, 0), *right = ing_host_op_strings(call, 1);
  const ingot_shape *a = &call->inputs[0].shape, *b = &call->inputs[1].shape;
  ingot_shape shape = {a->rank > b->rank ? a->rank : b->rank};
  for (int k = 0; k < shape.rank; k++) {
    const int64_t first = aligned_extent(a, shape.rank, k), second = aligned_extent(b, shape.rank, k);
    if (first != second && first != 1 && second != 1) {
      ing_host_op_fail(call, ING_INVALID_ARGUMENT, "shapes %s and %s do not broadcast", ing_label_shape(a).chars,
                       ing_label_shape(b).chars);
    }
    shape.dims[k] = first == 1 ? second : first;
  }
  ingot_string *joined = ing_host_op_output(call, 0, INGOT_STRING, &shape);
  for (int64_t i = 0, count = ingot_shape_count(&shape); i < count; i++) {
    const ingot_string head = left[broadcast_index(a, &shape, i)], tail = right[broadcast_index(b, &shape, i)];
    char *chars = ing_arena_alloc(call->arena, head.size + tail.size, 1);
    memcpy(mempcpy(chars, head.chars, head.size), tail.chars, tail.size);
    joined[i] = (ingot_string){chars, head.size + tail.size};
  }
}

static void free_locale(void *locale) { freelocale(locale); }

static locale_t neutral_locale(const ing_host_op *call) {
  locale_t locale = newlocale(LC_ALL_MASK, "C.UTF-8", (locale_t)0);
  if (!locale) locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!locale) ing_raise(call->arena, ing_out_of_memory());
  ing_arena_defer(call->arena, free_locale, locale);
  return locale;
}

// Bytes that are not UTF-8 stay as they are.
static ingot_string change_case(ing_arena *arena, locale_t locale, ingot_string text, bool to_upper) {
  char *start = ing_arena_alloc(arena, text.size + 1, 4), *end = start;
  const locale_t outer = uselocale(locale);
  for (size_t at = 0; at < text.size;) {
    wchar_t letter = 0;
    const size_t length = mbrtowc(&letter, text.chars + at, text.size - at, &(mbstate_t){0});
    if (length == 0 || length > 4) {
      *end++ = text.chars[at++];
    } else {
      end += wcrtomb(end, (wchar_t)(to_upper ? towupper(letter) : towlower(letter)), &(mbstate_t){0});
      at += length;
    }
  }
  uselocale(outer);
  return (ingot_string){start, (size_t)(end - start)};
}

void ing_run_string_normalizer(const ing_host_op *call) {
  const ingot_string *words = ing_host_op_strings(call, 0);
  ingot_shape shape = call->inputs[0].shape;
  if (shape.rank != 1 && (shape.rank != 2 || shape.dims[0] != 1)) {
    ing_host_op_fail(call, ING_INVALID_ARGUMENT, "its input must have shape [C] or [1, C], not %s",
                     ing_label_shape(&shape).chars);
  }
  const locale_t locale = neutral_locale(call);
  const bool folds_case = !ing_operation_attribute(call->op, "is_case_sensitive", 0);
  const char *action = ing_host_op_text(call, "case_change_action", "NONE");
  const ing_onnx_attr *listed = ing_onnx_find_attr(call->op->node, "stopwords");
  ing_table stopwords = {.arena = call->arena};
  for (int i = 0; listed && listed->strings && i < listed->count; i++) {
    ingot_string word = {listed->strings[i].data, listed->strings[i].size};
    if (folds_case) word = change_case(call->arena, locale, word, false);
    *ing_table_slot(&stopwords, word.chars, word.size) = &stopwords;
  }

  const int64_t count = shape.dims[shape.rank - 1];
  if (count == 0) shape.dims[shape.rank - 1] = 1;
  ingot_string *kept = ing_host_op_output(call, 0, INGOT_STRING, &shape);
  int64_t kept_count = 0;
  for (int64_t i = 0; i < count; i++) {
    const ingot_string key = folds_case ? change_case(call->arena, locale, words[i], false) : words[i];
    if (ing_table_find(&stopwords, key.chars, key.size)) continue;
    kept[kept_count++] = strcmp(action, "NONE") == 0
                             ? words[i]
                             : change_case(call->arena, locale, words[i], strcmp(action, "UPPER") == 0);
  }
  // If nothing is left, the result is one empty string.
  call->outputs[0].shape.dims[shape.rank - 1] = kept_count ? kept_count : 1;
}

typedef ING_LIST(ingot_string) string_list;

static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static string_list split_at_spaces(ing_arena *arena, ingot_string text, int64_t most_splits) {
  string_list parts = {0};
  for (size_t at = 0;;) {
    while (at < text.size && is_space(text.chars[at])) at++;
    if (at == text.size) return parts;
    const size_t start = at;
    while (at < text.size && (parts.count == most_splits || !is_space(text.chars[at]))) at++;
    ING_PUSH(arena, parts, (ingot_string){text.chars + start, at - start});
  }
}

static string_list split_at(ing_arena *arena, ingot_string text, const char *delimiter, int64_t most_splits) {
  string_list parts = {0};
  const size_t length = strlen(delimiter);
  for (const char *found; parts.count != most_splits && (found = memmem(text.chars, text.size, delimiter, length));) {
    const size_t size = (size_t)(found - text.chars);
    ING_PUSH(arena, parts, (ingot_string){text.chars, size});
    text = (ingot_string){found + length, text.size - size - length};
  }
  ING_PUSH(arena, parts, text);
  return parts;
}

void ing_run_string_split(const ing_host_op *call) {
  const ingot_string *texts = ing_host_op_strings(call, 0);
  ingot_shape shape = call->inputs[0].shape;
  if (shape.rank == INGOT_MAX_RANK) ing_host_op_fail(call, ING_LIMIT, "the result's rank is over %d", INGOT_MAX_RANK);
  const char *delimiter = ing_host_op_text(call, "delimiter", "");
  const int64_t most_splits = ing_operation_attribute(call->op, "maxsplit", -1), count = ingot_shape_count(&shape);
  string_list *parts = ING_NEW(call->arena, string_list, count);
  int64_t *lengths = ing_host_op_output(call, 1, INGOT_INT64, &shape), longest = 0;
  for (int64_t i = 0; i < count; i++) {
    parts[i] = *delimiter ? split_at(call->arena, texts[i], delimiter, most_splits)
                          : split_at_spaces(call->arena, texts[i], most_splits);
    lengths[i] = parts[i].count;
    if (lengths[i] > longest) longest = lengths[i];
  }
  shape.dims[shape.rank++] = longest;
  ingot_string *rows = ing_host_op_output(call, 0, INGOT_STRING, &shape);
  for (int64_t i = 0; i < count; i++) {
    for (int j = 0; j < parts[i].count; j++) rows[i * longest + j] = parts[i].items[j];
  }
}

// The fewest digits that read back as the same number.
static void format_float(char *buffer, size_t size, locale_t locale, double number, bool is_double) {
  if (!isfinite(number)) {
    snprintf(buffer, size, "%s", isnan(number) ? "NaN" : number < 0 ? "-INF" : "INF");
    return;
  }
  const locale_t outer = uselocale(locale);
  for (int digits = 6; digits <= 17; digits++) {
    snprintf(buffer, size, "%.*g", digits, number);
    if ((is_double ? strtod(buffer, NULL) : strtof(buffer, NULL)) == number) break;
  }
  uselocale(outer);
}

typedef union wide_number {
  double real;
  int64_t integer;
  uint64_t natural;
} wide_number;

static ingot_dtype wide_type(ingot_dtype dtype) {
  if (ing_dtype_is_float((ing_dtype)dtype)) return INGOT_FLOAT64;
  return dtype == INGOT_UINT64 ? INGOT_UINT64 : INGOT_INT64;
}

static void cast_to_strings(const ing_host_op *call, locale_t locale) {
  const ingot_value *x = &call->inputs[0];
  const int64_t count = ingot_shape_count(&x->shape);
  const ingot_dtype wide = wide_type(x->dtype);
  wide_number *numbers = ING_NEW(call->arena, wide_number, count);
  ing_raise_if(call->arena, ingot_convert(wide, numbers, x->dtype, x->data, count));
  ingot_string *texts = ing_host_op_output(call, 0, INGOT_STRING, &x->shape);
  for (int64_t i = 0; i < count; i++) {
    char buffer[32] = "";
    if (wide == INGOT_FLOAT64) format_float(buffer, sizeof buffer, locale, numbers[i].real, x->dtype == INGOT_FLOAT64);
    if (wide == INGOT_INT64) snprintf(buffer, sizeof buffer, "%" PRId64, numbers[i].integer);
    if (wide == INGOT_UINT64) snprintf(buffer, sizeof buffer, "%" PRIu64, numbers[i].natural);
    texts[i] = (ingot_string){ing_arena_copy(call->arena, buffer, strlen(buffer), 1), strlen(buffer)};
  }
}

// Whole numbers are read as such, since a double would round the large ones.
static void parse_number(const ing_host_op *call, locale_t locale, ingot_string string, ingot_dtype dtype, void *out) {
  const char *text =
      ing_arena_format(call->arena, "%.*s", (int)(string.size < 1000 ? string.size : 1000), string.chars);
  ingot_dtype wide = wide_type(dtype);
  wide_number number = {0};
  char *end = NULL;
  errno = 0;
  if (wide == INGOT_INT64) number.integer = strtoll(text, &end, 10);
  if (wide == INGOT_UINT64) number.natural = strtoull(text, &end, 10);
  if (!end || *end || errno) {
    wide = INGOT_FLOAT64;
    number.real = strtod_l(text, &end, locale);
  }
  const bool has_digits = end != text;
  while (is_space(*end)) end++;
  if (!has_digits || (size_t)(end - text) != string.size)
    ing_host_op_fail(call, ING_INVALID_ARGUMENT, "'%.80s' is not a number", text);
  ing_raise_if(call->arena, ingot_convert(dtype, out, wide, &number, 1));
}

void ing_run_string_cast(const ing_host_op *call) {
  const locale_t locale = neutral_locale(call);
  const ingot_value *x = &call->inputs[0];
  if (x->dtype != INGOT_STRING) {
    cast_to_strings(call, locale);
    return;
  }
  const int64_t to = call->op->inputs.count > 1 ? call->inputs[1].dtype : ing_operation_attribute(call->op, "to", 0);
  const size_t size = to > 0 && to < ING_DTYPE_COUNT ? ingot_dtype_size((ingot_dtype)to) : 0;
  if (!size) ing_host_op_fail(call, ING_INVALID_MODEL, "there is no element type %" PRId64, to);
  char *numbers = ing_host_op_output(call, 0, (ingot_dtype)to, &x->shape);
  for (int64_t i = 0, count = ingot_shape_count(&x->shape); i < count; i++) {
    parse_number(call, locale, ing_host_op_strings(call, 0)[i], (ingot_dtype)to, numbers + i * size);
  }
}
