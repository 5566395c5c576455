// The findings are stored as encoded options, under a key made from the whole model and the shapes that it is run at.
#include "measure/probe_cache.h"

#include "base/pieces.h"
#include "engine/timing_cache.h"

static void destroy_store(void *store) { ing_store_destroy(store); }

static ing_key add_content(ing_arena *arena, ing_key key, ing_blob content) {
  const ing_key sum = ing_checksum(arena, content);
  return ing_key_add(key, &sum, sizeof sum);
}

static ing_key probe_key(ing_arena *arena, const ing_source *source, const ingot_options *options) {
  ing_key key =
      add_content(arena, ing_key_add_text(ing_key_add_text((ing_key){0}, "probe"), ingot_version()), source->model);
  for (int i = 0; i < source->externals.count; i++) {
    key = add_content(arena, ing_key_add_text(key, source->externals.items[i].location),
                      source->externals.items[i].content);
  }
  for (const ing_rule *rule = options->rules; rule < options->rules + options->rule_count; rule++) {
    if ((rule->kind != ING_RULE_SHAPES && rule->kind != ING_RULE_VALUES) || rule->profile != 0) continue;
    key = ing_key_add(ing_key_add_text(key, rule->name), &rule->kind, sizeof rule->kind);
    key = ing_key_add(key, rule->range.opt.dims, (size_t)rule->range.opt.rank * sizeof(int64_t));
  }
  return key;
}

ing_probe_cache ing_open_probe_cache(ing_arena *arena, const ingot_model *model, const ingot_options *options) {
  ing_probe_cache cache = {.first_rule = options->rule_count};
  const bool uses_disk = options->values[INGOT_OPTION_DISK_CACHE];
  if (!uses_disk && !options->timing_cache) return cache;
  ing_raise_if(arena,
               ing_store_create(options->timing_cache ? options->timing_cache->store : NULL, uses_disk, &cache.store));
  ing_arena_defer(arena, destroy_store, cache.store);
  cache.key = probe_key(arena, &model->source, options);
  return cache;
}

static void share(ing_arena *arena, const ing_probe_cache *cache, const ingot_options *options) {
  if (options->timing_cache) ing_raise_if(arena, ing_store_share(cache->store, options->timing_cache->store));
}

bool ing_recall_probe(ing_arena *arena, const ing_probe_cache *cache, ingot_options *options) {
  ing_blob blob;
  if (!cache->store || !ing_store_find(cache->store, ING_BLOB_CHOICE, cache->key, &blob)) return false;
  const ingot_options *found = ing_options_decode(arena, blob);
  for (const ing_rule *rule = found->rules; rule < found->rules + found->rule_count; rule++) {
    ing_raise_if(arena, ing_add_number(options, ING_RULE_MAGNITUDE, rule->name, rule->number));
  }
  share(arena, cache, options);
  return true;
}

void ing_remember_probe(ing_arena *arena, const ing_probe_cache *cache, const ingot_options *options) {
  if (!cache->store) return;
  ingot_options findings = *options;
  findings.rule_count -= cache->first_rule;
  findings.rules = findings.rule_count ? options->rules + cache->first_rule : NULL;
  ing_text encoded = {.arena = arena};
  ing_options_encode(&findings, &encoded);
  ing_raise_if(arena, ing_store_add(cache->store, ING_BLOB_CHOICE, cache->key, encoded.chars, encoded.length));
  share(arena, cache, options);
}
