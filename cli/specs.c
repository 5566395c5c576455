// Parses and prints the values of flags.
#include "specs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/match.h"

pair parse_pair(const char *what, const char *text) {
  const char *quote = text[0] == '\'' ? strstr(text + 1, "':") : NULL;
  if (quote) return (pair){FORMAT("%.*s", (int)(quote - text - 1), text + 1), quote + 2};
  const char *colon = strrchr(text, ':');
  if (!colon || colon == text) fail("write each item as name:value", "%s has no name in '%s'", what, text);
  return (pair){FORMAT("%.*s", (int)(colon - text), text), colon + 1 + strspn(colon + 1, " ")};
}

pairs parse_pairs(const char *what, const char *text) {
  const strings items = split(text, ',');
  pairs list = {0};
  for (int i = 0; i < items.count; i++) PUSH(list, parse_pair(what, items.items[i]));
  return list;
}

pairs parse_files(const char *what, const char *text) {
  const pairs files = parse_pairs(what, text);
  for (int i = 0; i < files.count; i++) files.items[i].value = expand_home(files.items[i].value);
  return files;
}

void require_form(const char *what, const char *text, const char *example) {
  const strings items = split(text, ',');
  for (int i = 0; i < items.count; i++) {
    if (strchr(items.items[i], ':')) continue;
    fail(FORMAT("write items like %s, with commas only between them", example), "%s cannot be '%s'", what, text);
  }
}

pairs parse_shapes(const char *what, const char *text) {
  require_form(what, text, "image:1x3x224x224");
  return parse_pairs(what, text);
}

const char *find_value(pairs list, const char *name) {
  const char *by_pattern = NULL;
  for (int i = list.count - 1; i >= 0; i--) {
    if (strcmp(list.items[i].name, name) == 0) return list.items[i].value;
    if (!by_pattern && ing_name_matches(list.items[i].name, name)) by_pattern = list.items[i].value;
  }
  return by_pattern;
}

void require_known(const char *what, pairs list, const char *noun, strings names) {
  enum { MOST_LISTED = 20 };
  for (int i = 0; i < list.count; i++) {
    const char *name = list.items[i].name;
    bool found = false;
    for (int j = 0; j < names.count && !found; j++) found = ing_name_matches(name, names.items[j]);
    if (found) continue;
    const char *guess = closest(name, names);
    fail(names.count <= MOST_LISTED ? FORMAT("the %ss are: %s", noun, join(names, ", "))
         : guess                    ? FORMAT("did you mean '%s'?", guess)
                                    : "'ingot inspect --show layers' lists the names",
         "%s: Cannot find %s with name \"%s\" in the network", what, noun, name);
  }
}

ingot_shape parse_shape(const char *what, const char *text) {
  ingot_shape shape = {0};
  const size_t length = strlen(text);
  const char *dims =
      length >= 2 && text[0] == '[' && text[length - 1] == ']' ? FORMAT("%.*s", (int)length - 2, text + 1) : text;
  if (!*dims || strcmp(dims, "scalar") == 0) return shape;
  for (const char *at = dims;; at++) {
    if (shape.rank == INGOT_MAX_RANK) fail(NULL, "%s: '%s' has more than %d dimensions", what, text, INGOT_MAX_RANK);
    const int size = (int)strcspn(at, "xX,");
    const char *dim = join(split(FORMAT("%.*s", size, at), ' '), " ");
    shape.dims[shape.rank++] = parse_integer(FORMAT("%s: a dimension of '%s'", what, text), dim, -1, INT64_MAX);
    at += size;
    if (!*at) return shape;
  }
}

const char *shape_text(const ingot_shape *shape, const char *separator) {
  strings dims = {0};
  for (int i = 0; i < shape->rank; i++) PUSH(dims, FORMAT("%" PRId64, shape->dims[i]));
  return join(dims, separator);
}

bool shapes_equal(const ingot_shape *a, const ingot_shape *b) {
  return a->rank == b->rank && (a->rank <= 0 || memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0);
}

static const char *const layout_names[] = {
    [INGOT_CHW] = "chw",           [INGOT_CHW2] = "chw2",
    [INGOT_HWC8] = "hwc8",         [INGOT_CHW4] = "chw4",
    [INGOT_CHW16] = "chw16",       [INGOT_CHW32] = "chw32",
    [INGOT_DHWC8] = "dhwc8",       [INGOT_CDHW32] = "cdhw32",
    [INGOT_HWC] = "hwc",           [INGOT_DLA_LINEAR] = "dla_linear",
    [INGOT_DLA_HWC4] = "dla_hwc4", [INGOT_HWC16] = "hwc16",
    [INGOT_DHWC] = "dhwc",
};

ingot_layout parse_layout(const char *what, const char *text) {
  strings names = {0};
  for (int i = 0; i < ING_COUNT_OF(layout_names); i++) {
    if (strcasecmp(text, layout_names[i]) == 0) return (ingot_layout)i;
    PUSH(names, layout_names[i]);
  }
  fail(FORMAT("choose one of %s", join(names, ", ")), "%s: '%s' is not a layout", what, text);
}

const char *dims_text(const ingot_tensor_info *tensor) {
  strings dims = {0};
  for (int i = 0; i < tensor->shape.rank; i++) {
    const int64_t size = tensor->shape.dims[i];
    PUSH(dims, size >= 0 ? FORMAT("%" PRId64, size) : tensor->dim_names[i] ? tensor->dim_names[i] : "?");
  }
  return tensor->shape.rank < 0 ? "..." : join(dims, ", ");
}

const char *tensor_type_text(const ingot_tensor_info *tensor) {
  const char *text = FORMAT("%s[%s]", ingot_dtype_name(tensor->dtype), dims_text(tensor));
  if (tensor->layout != INGOT_CHW) text = FORMAT("%s as %s", text, layout_names[tensor->layout]);
  if (tensor->kind == INGOT_SEQUENCE) text = FORMAT("sequence of %s", text);
  return tensor->is_optional ? FORMAT("optional %s", text) : text;
}

const char *dtype_short_name(ingot_dtype dtype) {
  switch (dtype) {
    case INGOT_FLOAT64: return "fp64";
    case INGOT_FLOAT32: return "fp32";
    case INGOT_FLOAT16: return "fp16";
    case INGOT_BFLOAT16: return "bf16";
    case INGOT_FLOAT8_E4M3: return "fp8";
    default: return ingot_dtype_name(dtype);
  }
}

ingot_dtype parse_dtype(const char *what, const char *text) {
  for (ingot_dtype dtype = INGOT_FLOAT32; dtype <= INGOT_INT2; dtype++) {
    if (!ingot_dtype_size(dtype)) continue;
    if (strcasecmp(text, dtype_short_name(dtype)) == 0 || strcasecmp(text, ingot_dtype_name(dtype)) == 0) return dtype;
  }
  fail("choose one of fp32, fp16, bf16, fp8, int8, uint8, int32, int64, bool", "%s: '%s' is not a type", what, text);
}

bool is_float(ingot_dtype dtype) { return strstr(ingot_dtype_name(dtype), "float") != NULL; }

static const char *const units[][3] = {{"B", "B", "B"}, {"KiB", "KB", "K"}, {"MiB", "MB", "M"}, {"GiB", "GB", "G"}};

int64_t parse_size(const char *what, const char *text, double bare_unit) {
  char *suffix = NULL;
  const double number = strtod(text, &suffix);
  double unit = *suffix ? -1 : bare_unit;
  for (int i = 0; i < ING_COUNT_OF(units); i++) {
    for (int j = 0; j < ING_COUNT_OF(units[i]); j++) {
      if (strcasecmp(suffix, units[i][j]) == 0) unit = (double)(1 << (10 * i));
    }
  }
  if (suffix == text || unit < 0 || !(number >= 0 && number * unit < 0x1p62)) {
    fail("give a number, which may end in B, K, M or G", "%s: '%s' is not a size", what, text);
  }
  return (int64_t)(number * unit);
}

const char *size_text(double bytes) {
  int unit = 0;
  for (; bytes >= 1000 && unit + 1 < ING_COUNT_OF(units); unit++) bytes /= 1024;
  return FORMAT("%.3g %s", bytes, units[unit][0]);
}
