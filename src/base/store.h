// What a compilation remembers, as blobs under content keys: the tuner's choices and device code.
//
// The compiler is deterministic once these are given, so an engine's plan is nothing but the blobs that its build
// used. A store looks in the plan, then in the timing cache, then in the disk cache.
// Safe to use from several threads.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"

typedef struct ing_key {
  uint64_t low, high;
} ing_key;

static inline bool ing_keys_equal(ing_key a, ing_key b) { return a.low == b.low && a.high == b.high; }

// Extends a key, which starts as {0}, with more bytes.
ing_key ing_key_add(ing_key key, const void *bytes, size_t size);
ing_key ing_key_add_text(ing_key key, const char *text);  // with its terminator; NULL counts as ""

typedef enum ing_blob_kind { ING_BLOB_CHOICE, ING_BLOB_CODE } ing_blob_kind;

typedef struct ing_blob {
  const void *bytes;  // valid as long as the store
  size_t size;
} ing_blob;

typedef struct ing_store ing_store;

bool ing_store_find(ing_store *store, ing_blob_kind kind, ing_key key, ing_blob *out_blob);
// Copies the bytes. They also go to the disk cache, where there is one.
ing_status ing_store_add(ing_store *store, ing_blob_kind kind, ing_key key, const void *bytes, size_t size);
// Makes a blob that was found or added part of the plan; the rest (the tuner's losers) stay out of the engine.
void ing_store_keep(ing_store *store, ing_blob_kind kind, ing_key key);

// The rest is for the builder.

// `parent` may be NULL. It is searched after the new store, and must outlive it or be detached.
ing_status ing_store_create(ing_store *parent, bool use_disk, ing_store **out_store);
void ing_store_destroy(ing_store *store);  // takes NULL
void ing_store_detach(ing_store *store);

// Appends the kept blobs to `out`, in an order that depends on their keys alone.
void ing_store_export(ing_store *store, ing_text *out);
// Adds exported blobs, copying them. If they are `kept`, a later export has them even if nothing has asked for them.
ing_status ing_store_import(ing_store *store, ing_blob exported, bool kept);
// Gives `cache` every choice, and the code that was kept.
ing_status ing_store_share(ing_store *store, ing_store *cache);
// Whether a blob that was kept had to be made, or came from a cache, instead of having been imported.
bool ing_store_kept_new(ing_store *store);
