// Checks, keeps and encodes build options. Decoding goes through the same checks as the setters.
#include "engine/options.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "engine/model.h"
#include "engine/timing_cache.h"
#include "engine/types.h"
#include "ir/scalar.h"

enum { MOST_PROFILES = 256 };

static const struct {
  const char *name;
  int64_t initial, max;
  bool is_for_one_call;  // and so not kept in an engine
  int64_t min;
} scalar_options[INGOT_OPTION_COUNT] = {
    [INGOT_OPTION_FP16] = {"FP16", 0, 1},
    [INGOT_OPTION_BF16] = {"BF16", 0, 1},
    [INGOT_OPTION_TF32] = {"TF32", 1, 1},
    [INGOT_OPTION_INT8] = {"INT8", 0, 1},
    [INGOT_OPTION_FP8] = {"FP8", 0, 1},
    [INGOT_OPTION_OPTIMIZATION_LEVEL] = {"optimization level", 3, 5},
    [INGOT_OPTION_WORKSPACE_BYTES] = {"workspace", 0, INT64_MAX},
    [INGOT_OPTION_DISK_CACHE] = {"disk cache", 1, 1, true},
    [INGOT_OPTION_INT32_IO] = {"int32 I/O", 0, 1},
    [INGOT_OPTION_PROBE] = {"probe", 1, 1},
    [INGOT_OPTION_OBEY_PRECISION] = {"obey precision", 0, 1, .is_for_one_call = true},
    [INGOT_OPTION_STRIP_WEIGHTS] = {"strip weights", 0, 1},
    [INGOT_OPTION_TACTIC_SOURCES] = {"tactic sources", 0, 31},
    [INGOT_OPTION_TIMING_RUNS] = {"timing runs", 8, 1000, true, .min = 1},
    [INGOT_OPTION_REQUIRE_TIMINGS] = {"require timings", 0, 1, true},
};

ingot_error *ingot_options_create(ingot_options **out_options) {
  ingot_options *options = *out_options = ing_calloc(1, sizeof *options);
  if (!options) return ing_out_of_memory();
  for (int i = 0; i < INGOT_OPTION_COUNT; i++) options->values[i] = scalar_options[i].initial;
  return ING_OK;
}

void ingot_options_destroy(ingot_options *options) {
  if (!options) return;
  for (int i = 0; i < options->rule_count; i++) ing_free(options->rules[i].name);
  ing_free(options->rules);
  ingot_timing_cache_destroy(options->timing_cache);
  ingot_model_destroy(options->model);
  ing_free(options);
}

ingot_error *ingot_options_set(ingot_options *options, ingot_option option, int64_t value) {
  if ((unsigned)option >= INGOT_OPTION_COUNT) return ing_error(ING_INVALID_ARGUMENT, "there is no option %d", option);
  if (value < scalar_options[option].min || value > scalar_options[option].max) {
    return ing_error(ING_INVALID_ARGUMENT, "the %s option must be from %" PRId64 " to %" PRId64 ", not %" PRId64,
                     scalar_options[option].name, scalar_options[option].min, scalar_options[option].max, value);
  }
  options->values[option] = value;
  return ING_OK;
}

int64_t ingot_options_get(const ingot_options *options, ingot_option option) {
  if ((unsigned)option >= INGOT_OPTION_COUNT) return 0;
  return options ? options->values[option] : scalar_options[option].initial;
}

void ing_take_call_options(ingot_options *options, const ingot_options *caller_options) {
  for (int i = 0; i < INGOT_OPTION_COUNT; i++) {
    if (scalar_options[i].is_for_one_call) options->values[i] = ingot_options_get(caller_options, (ingot_option)i);
  }
}

void ingot_options_set_callbacks(ingot_options *options, const ingot_callbacks *callbacks) {
  const ingot_callbacks given = callbacks ? *callbacks : (ingot_callbacks){0};
  options->log = (ing_log){given.message, given.progress, given.dump, given.user};
}

void ingot_options_set_timing_cache(ingot_options *options, ingot_timing_cache *cache) {
  if (cache) ing_retain(&cache->references);
  ingot_timing_cache_destroy(options->timing_cache);
  options->timing_cache = cache;
}

void ingot_options_set_model(ingot_options *options, ingot_model *model) {
  if (model) ing_retain(&model->references);
  ingot_model_destroy(options->model);
  options->model = model;
}

static ing_status check_range(const ing_rule *rule, const char *name) {
  const ingot_range *range = &rule->range;
  const char *what = rule->kind == ING_RULE_SHAPES ? "shapes" : "values";
  if (rule->profile < 0 || rule->profile >= MOST_PROFILES) {
    return ing_error(ING_INVALID_ARGUMENT, "profiles count from 0 to %d, not %d", MOST_PROFILES - 1, rule->profile);
  }
  if (range->opt.rank < 0 || range->opt.rank > INGOT_MAX_RANK) {
    return ing_error(ING_LIMIT, "the %s of '%s' have %d numbers; the limit is %d", what, name, range->opt.rank,
                     INGOT_MAX_RANK);
  }
  bool ordered = range->min.rank == range->opt.rank && range->max.rank == range->opt.rank;
  for (int i = 0; ordered && i < range->opt.rank; i++) {
    ordered = range->min.dims[i] <= range->opt.dims[i] && range->opt.dims[i] <= range->max.dims[i] &&
              range->min.dims[i] >= (rule->kind == ING_RULE_SHAPES ? 0 : -INT64_MAX);
  }
  if (ordered) return ING_OK;
  return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "the %s of '%s' do not make a range: min %s, opt %s, max %s",
                                   what, name, ing_label_shape(&range->min).chars, ing_label_shape(&range->opt).chars,
                                   ing_label_shape(&range->max).chars),
                         "give three of one length, with %smin <= opt <= max in each place",
                         rule->kind == ING_RULE_SHAPES ? "0 <= " : "");
}

static ing_status check_rule(const ing_rule *rule, const char *name) {
  switch (rule->kind) {
    case ING_RULE_SHAPES:
    case ING_RULE_VALUES: return check_range(rule, name);
    case ING_RULE_EXTRA_OUTPUT: return ING_OK;
    case ING_RULE_INPUT_FORMAT:
    case ING_RULE_OUTPUT_FORMAT:
      if ((!rule->dtype || ingot_dtype_size(rule->dtype)) && ing_layout_describe(rule->layout)) return ING_OK;
      return ing_error(ING_INVALID_ARGUMENT, "the format of '%s' has an unknown type or layout", name);
    case ING_RULE_SCALE:
    case ING_RULE_MAGNITUDE:
      if (isfinite(rule->number) && rule->number >= 0) return ING_OK;
      return ing_error(ING_INVALID_ARGUMENT, "the scale of '%s' must be finite and not negative, but is %g", name,
                       rule->number);
    case ING_RULE_NODE_PRECISION:
    case ING_RULE_NODE_OUTPUT_TYPE:
      if (rule->dtype == INGOT_INT8 || rule->dtype == INGOT_FLOAT8_E4M3) return ING_OK;
      if (rule->dtype == INGOT_FLOAT32 || rule->dtype == INGOT_FLOAT16 || rule->dtype == INGOT_BFLOAT16) return ING_OK;
      return ing_error(ING_INVALID_ARGUMENT,
                       "the precision of '%s' must be float32, float16, bfloat16, int8 or float8e4m3fn, not %s", name,
                       ingot_dtype_name(rule->dtype));
  }
  return ing_with_remedy(ing_error(ING_UNSUPPORTED, "the option for '%s' is from a later release", name),
                         "update Ingot");
}

static ing_status add_rule(ingot_options *options, const char *name, ing_rule rule) {
  if (!name) return ing_error(ING_INVALID_ARGUMENT, "an option's name is NULL");
  ING_TRY(check_rule(&rule, name));
  if (options->rule_count == options->rule_capacity) {
    const int capacity = 2 * options->rule_capacity + 4;
    ing_rule *rules = ing_realloc(options->rules, capacity, sizeof *rules);
    if (!rules) return ing_out_of_memory();
    options->rules = rules;
    options->rule_capacity = capacity;
  }
  rule.name = ing_heap_format("%s", name);
  if (!rule.name) return ing_out_of_memory();
  options->rules[options->rule_count++] = rule;
  return ING_OK;
}

static ing_status add_range(ingot_options *options, const char *name, ing_rule rule, const ingot_shape *min,
                            const ingot_shape *opt, const ingot_shape *max) {
  if (!opt) opt = max ? max : min;
  if (!opt) return ing_error(ING_INVALID_ARGUMENT, "a range needs at least one of min, opt and max");
  rule.range = (ingot_range){min ? *min : *opt, *opt, max ? *max : *opt};
  return add_rule(options, name, rule);
}

ingot_error *ingot_options_set_shapes(ingot_options *options, int profile, const char *name, const ingot_shape *min,
                                      const ingot_shape *opt, const ingot_shape *max) {
  return add_range(options, name, (ing_rule){ING_RULE_SHAPES, .profile = profile}, min, opt, max);
}

ingot_error *ingot_options_set_values(ingot_options *options, int profile, const char *name, const ingot_shape *min,
                                      const ingot_shape *opt, const ingot_shape *max) {
  return add_range(options, name, (ing_rule){ING_RULE_VALUES, .profile = profile}, min, opt, max);
}

ingot_error *ingot_options_set_input_format(ingot_options *options, const char *name, ingot_dtype dtype,
                                            ingot_layout layout) {
  return add_rule(options, name, (ing_rule){ING_RULE_INPUT_FORMAT, .dtype = dtype, .layout = layout});
}

ingot_error *ingot_options_set_output_format(ingot_options *options, const char *name, ingot_dtype dtype,
                                             ingot_layout layout) {
  return add_rule(options, name, (ing_rule){ING_RULE_OUTPUT_FORMAT, .dtype = dtype, .layout = layout});
}

ingot_error *ingot_options_set_node_precision(ingot_options *options, const char *name, ingot_dtype dtype) {
  return add_rule(options, name, (ing_rule){ING_RULE_NODE_PRECISION, .dtype = dtype});
}

ingot_error *ingot_options_set_node_output_type(ingot_options *options, const char *name, ingot_dtype dtype) {
  return add_rule(options, name, (ing_rule){ING_RULE_NODE_OUTPUT_TYPE, .dtype = dtype});
}

ing_status ing_add_number(ingot_options *options, ing_rule_kind kind, const char *name, float number) {
  return add_rule(options, name, (ing_rule){kind, .number = number});
}

ingot_error *ingot_options_add_output(ingot_options *options, const char *name) {
  return add_rule(options, name, (ing_rule){ING_RULE_EXTRA_OUTPUT});
}

bool ing_rule_is_pattern(const ing_rule *rule) { return strchr(rule->name, '*'); }

const ing_rule *ing_find_rule(const ingot_options *options, ing_rule_kind kind, int profile, const char *name) {
  const ing_rule *pattern = NULL;
  for (int i = options->rule_count - 1; i >= 0; i--) {
    const ing_rule *rule = &options->rules[i];
    if (rule->kind != kind || rule->profile != profile) continue;
    if (strcmp(rule->name, name) == 0) return rule;
    if (!pattern && ing_name_matches(rule->name, name)) pattern = rule;
  }
  return pattern;
}

int ing_count_profiles(const ingot_options *options) {
  int count = 1;
  for (int i = 0; i < options->rule_count; i++) {
    if (options->rules[i].profile >= count) count = options->rules[i].profile + 1;
  }
  return count;
}

// An engine file holds one of these for each option, followed by `name_size` bytes that end in a zero.
typedef struct record {
  int64_t kind;    // 0 for a scalar option
  int64_t index;   // the scalar option, or the profile
  int64_t value;   // the scalar option's value, the dtype, or the bits of the number
  int64_t layout;  //
  int64_t rank;
  int64_t min[INGOT_MAX_RANK], opt[INGOT_MAX_RANK], max[INGOT_MAX_RANK];
  uint64_t name_size;
} record;

static void append_record(ing_text *out, record *item, const char *name) {
  item->name_size = strlen(name) + 1;
  ing_text_append(out, item, sizeof *item);
  ing_text_append(out, name, item->name_size);
}

void ing_options_encode(const ingot_options *options, ing_text *out) {
  for (int i = 0; options && i < INGOT_OPTION_COUNT; i++) {
    if (scalar_options[i].is_for_one_call || options->values[i] == scalar_options[i].initial) continue;
    append_record(out, &(record){.index = i, .value = options->values[i]}, "");
  }
  for (int i = 0; options && i < options->rule_count; i++) {
    const ing_rule *rule = &options->rules[i];
    record item = {rule->kind, rule->profile, rule->dtype, rule->layout, rule->range.opt.rank};
    if (rule->number > 0) item.value = ing_f32_bits(rule->number);
    const size_t bytes = (size_t)item.rank * sizeof(int64_t);
    memcpy(item.min, rule->range.min.dims, bytes);
    memcpy(item.opt, rule->range.opt.dims, bytes);
    memcpy(item.max, rule->range.max.dims, bytes);
    append_record(out, &item, rule->name);
  }
}

static ing_status apply_record(ingot_options *options, const record *item, const char *name) {
  if (item->kind == 0) return ingot_options_set(options, (ingot_option)item->index, item->value);
  if (item->kind == ING_RULE_SCALE || item->kind == ING_RULE_MAGNITUDE) {
    return ing_add_number(options, (ing_rule_kind)item->kind, name, ing_f32_from_bits((unsigned)item->value));
  }
  const int rank = (int)item->rank;
  ing_rule rule = {(ing_rule_kind)item->kind, .profile = (int)item->index, .range = {{rank}, {rank}, {rank}},
                   .dtype = (ingot_dtype)item->value, .layout = (ingot_layout)item->layout};
  memcpy(rule.range.min.dims, item->min, sizeof item->min);
  memcpy(rule.range.opt.dims, item->opt, sizeof item->opt);
  memcpy(rule.range.max.dims, item->max, sizeof item->max);
  return add_rule(options, name, rule);
}

static void destroy_options(void *options) { ingot_options_destroy(options); }

ingot_options *ing_options_decode(ing_arena *arena, ing_blob encoded) {
  ingot_options *options = NULL;
  ing_raise_if(arena, ingot_options_create(&options));
  ing_arena_defer(arena, destroy_options, options);
  const char *next = encoded.bytes;
  for (size_t left = encoded.size; left > 0;) {
    record item = {0};
    if (left >= sizeof item) memcpy(&item, next, sizeof item);
    if (!item.name_size || item.name_size > left - sizeof item || next[sizeof item + item.name_size - 1] ||
        item.rank < 0 || item.rank > INGOT_MAX_RANK || (item.kind > ING_RULE_VALUES && item.index != 0)) {
      ing_raise(arena, ing_error(ING_DAMAGED, "its build options are malformed"));
    }
    ing_raise_if(arena, apply_record(options, &item, next + sizeof item));
    next += sizeof item + item.name_size;
    left -= sizeof item + item.name_size;
  }
  return options;
}
