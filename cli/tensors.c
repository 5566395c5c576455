// Makes, converts, prints and finds tensors in host memory.
#include "tensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

size_t value_count(const ingot_value *value) { return (size_t)ingot_shape_count(&value->shape); }
size_t value_bytes(const ingot_value *value) { return value_count(value) * ingot_dtype_size(value->dtype); }

ingot_value new_value(ingot_dtype dtype, const ingot_shape *shape) {
  const double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  const int64_t count = ingot_shape_count(shape);
  if (count < 0 || (double)count * (double)ingot_dtype_size(dtype) > memory) {
    fail("use a smaller shape, with every dimension given", "a tensor of shape %s does not fit in this machine's %s",
         shape_text(shape, "x"), size_text(memory));
  }
  return (ingot_value){
      .dtype = dtype, .shape = *shape, .data = ing_arena_alloc(arena, (size_t)count, ingot_dtype_size(dtype))};
}

ingot_value convert_value(const ingot_value *value, ingot_dtype dtype) {
  if (value->dtype == dtype) return *value;
  const ingot_value result = new_value(dtype, &value->shape);
  check(ingot_convert(dtype, (void *)result.data, value->dtype, value->data, value_count(value)));
  return result;
}

tensor copy_tensor(const char *name, const ingot_value *value) {
  ingot_value copy = *value;
  copy.data = ing_arena_copy(arena, value->data, value_bytes(value), 1);
  for (size_t i = 0; copy.dtype == INGOT_STRING && i < value_count(&copy); i++) {
    ingot_string *item = (ingot_string *)copy.data + i;
    item->chars = ing_arena_copy(arena, item->chars, item->size, 1);
  }
  return (tensor){FORMAT("%s", name), copy};
}

typedef struct inner_job {
  tensors (*body)(void *state);
  void *state;
  tensors results;
} inner_job;

static void run_body(void *state) {
  inner_job *job = state;
  job->results = job->body(job->state);
}

static void copy_results(void *state) {
  tensors *results = &((inner_job *)state)->results;
  tensors copies = {0};
  for (int i = 0; i < results->count; i++) PUSH(copies, copy_tensor(results->items[i].name, &results->items[i].value));
  *results = copies;
}

tensors keep_only_results(tensors (*body)(void *state), void *state) {
  inner_job job = {body, state};
  ing_arena *outer = arena;
  ing_arena *inner = NULL;
  check_status(ing_arena_create(&inner));
  arena = inner;
  ing_status status = ing_catch(inner, run_body, &job);
  arena = outer;
  if (!status) status = ing_catch(outer, copy_results, &job);
  ing_arena_destroy(inner);
  check_status(status);
  return job.results;
}

ingot_value unpack_layout(const ingot_tensor_info *info, const ingot_shape *shape, const void *packed) {
  const ingot_value value = new_value(info->dtype, shape);
  ingot_layout_unpack(info, shape, (void *)value.data, packed);
  return value;
}

// SplitMix64, scaled to [0, 1).
static double next_random(uint64_t *seed) {
  uint64_t bits = *seed += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return (double)((bits ^ (bits >> 31)) >> 40) * 0x1p-24;
}

ingot_value random_value(ingot_dtype dtype, const ingot_shape *shape, uint64_t *seed, double low, double high) {
  const ingot_value value = new_value(dtype, shape);
  if (dtype == INGOT_STRING) return value;
  const bool is_real = is_float(dtype);
  if (!is_real) {
    low = dtype == INGOT_INT8 ? -128 : 0;
    high = low + (dtype == INGOT_INT8 || dtype == INGOT_UINT8 ? 256 : 2);
  }
  enum { BLOCK = 1024 };
  float block[BLOCK];
  for (size_t done = 0, total = value_count(&value); done < total; done += BLOCK) {
    const size_t count = total - done < BLOCK ? total - done : BLOCK;
    for (size_t i = 0; i < count; i++) {
      const double drawn = low + (high - low) * next_random(seed);
      block[i] = (float)(is_real ? drawn : floor(drawn));
    }
    check(ingot_convert(dtype, (char *)value.data + done * ingot_dtype_size(dtype), INGOT_FLOAT32, block, count));
  }
  return value;
}

const char *json_quoted(const char *text) {
  json_t *string = json_string(text);
  if (!string) {  // not UTF-8
    char *ascii = FORMAT("%s", text);
    for (char *at = ascii; *at; at++) *at = *at & 0x80 ? '?' : *at;
    string = json_string(ascii);
  }
  char *dumped = json_dumps(string, JSON_ENCODE_ANY);
  json_decref(string);
  if (!dumped) check_status(ing_out_of_memory());
  ing_arena_defer(arena, free, dumped);
  ing_text safe = {.arena = arena};
  for (const char *at = dumped; *at; at++) ing_text_append(&safe, *at == '<' ? "\\u003c" : at, *at == '<' ? 6 : 1);
  return ing_text_string(&safe);
}

static void add_real(ing_text *text, double number, int digits, bool as_json) {
  if (as_json && !isfinite(number)) {
    ing_text_add(text, "%s", isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
  } else {
    ing_text_add(text, "%.*g", digits, number);
  }
}

void add_elements(ing_text *text, const ingot_value *value, bool as_json) {
  const bool as_is = value->dtype == INGOT_STRING || value->dtype == INGOT_UINT64;
  const ingot_value wide = as_is ? *value : convert_value(value, is_float(value->dtype) ? INGOT_FLOAT64 : INGOT_INT64);
  for (size_t i = 0, count = value_count(value); i < count; i++) {
    if (i) ing_text_add(text, "%s", as_json ? ", " : " ");
    if (wide.dtype == INGOT_FLOAT64) {
      add_real(text, ((const double *)wide.data)[i], value->dtype == INGOT_FLOAT64 ? 17 : 9, as_json);
    } else if (wide.dtype == INGOT_INT64) {
      ing_text_add(text, "%" PRId64, ((const int64_t *)wide.data)[i]);
    } else if (wide.dtype == INGOT_UINT64) {
      ing_text_add(text, "%" PRIu64, ((const uint64_t *)wide.data)[i]);
    } else {
      const ingot_string item = ((const ingot_string *)wide.data)[i];
      ing_text_add(text, "%s", json_quoted(FORMAT("%.*s", (int)item.size, item.size ? item.chars : "")));
    }
  }
}

bool is_tensor_file(const char *path) { return has_suffix(path, ".npy") || has_suffix(path, ".pb"); }

static void destroy_value(void *value) { ingot_value_destroy(value); }

ingot_value read_tensor_file(const char *path) {
  const ing_file file = ing_arena_read_file(arena, path);
  if (has_suffix(path, ".npy")) return parse_npy(path, file);
  ingot_value *value = NULL;
  check_status(ing_with_context(adopt(ingot_value_parse(file.bytes, file.size, &value)), "'%s'", path));
  ing_arena_defer(arena, destroy_value, value);
  return *value;
}
