// Build options, and the form in which an engine file keeps them.
#pragma once

#include "base/log.h"
#include "base/match.h"
#include "base/store.h"
#include "engine/plugins.h"
#include "ingot.h"

// These numbers are in engine files.
typedef enum ing_rule_kind {
  ING_RULE_SHAPES = 1,
  ING_RULE_VALUES = 2,
  ING_RULE_INPUT_FORMAT = 3,
  ING_RULE_OUTPUT_FORMAT = 4,
  ING_RULE_NODE_PRECISION = 5,
  ING_RULE_NODE_OUTPUT_TYPE = 6,
  ING_RULE_EXTRA_OUTPUT = 7,
  ING_RULE_SCALE = 16,      // this and the next give a number for the tensor of one exact name
  ING_RULE_MAGNITUDE = 17,  // what a probe run saw

} ing_rule_kind;

// An option for the tensors or nodes that a name matches.
typedef struct ing_rule {
  ing_rule_kind kind;
  char *name;
  int profile;
  ingot_range range;
  ingot_dtype dtype;
  ingot_layout layout;
  float number;
} ing_rule;

struct ingot_options {
  int64_t values[INGOT_OPTION_COUNT];
  ing_rule *rules;
  int rule_count, rule_capacity;
  ing_log log;
  ingot_timing_cache *timing_cache;
  ingot_model *model;
  ing_plugins plugins;
};

bool ing_rule_is_pattern(const ing_rule *rule);
// The rule that wins for a name, or NULL.
const ing_rule *ing_find_rule(const ingot_options *options, ing_rule_kind kind, int profile, const char *name);
ing_status ing_add_number(ingot_options *options, ing_rule_kind kind, const char *name, float number);
int ing_count_profiles(const ingot_options *options);

// Copies the numbers that belong to one call, and that an engine does not keep. NULL stands for the defaults.
void ing_take_call_options(ingot_options *options, const ingot_options *caller_options);

// Callbacks, caches, plugins and the model are left out: they belong to one call, not to the engine.
void ing_options_encode(const ingot_options *options, ing_text *out);
ingot_options *ing_options_decode(ing_arena *arena, ing_blob encoded);  // the arena owns the result
