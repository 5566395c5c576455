// The store: a hash table of blobs under one lock, in front of a parent store and the disk cache.
#include "base/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/disk_cache.h"
#include "base/kernels/hash.h"
#include "base/memory.h"

// How an exported blob starts. Its bytes follow, unpadded.
typedef struct record {
  uint64_t kind;
  ing_key key;
  uint64_t size;
} record;

typedef struct entry {
  struct entry *next;  // in its bucket
  record record;
  void *bytes;
  bool kept, imported;
} entry;

enum { BUCKET_COUNT = 1024, LEAST_BYTES_FOR_AVX2 = 1024 };

struct ing_store {
  pthread_mutex_t lock;
  ing_store *parent;
  bool wants_folder;  // the folder is not looked for until it is needed
  char *folder;
  bool trimmed;
  entry *buckets[BUCKET_COUNT];
};

static ing_key hash_of(const void *bytes, size_t size) {
#ifdef __x86_64__
  if (size >= LEAST_BYTES_FOR_AVX2 && __builtin_cpu_supports("avx2")) return ing_hash_avx2(bytes, size);
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  return (ing_key){hash.low64, hash.high64};
}

ing_key ing_key_add(ing_key key, const void *bytes, size_t size) {
  const ing_key both[] = {key, hash_of(bytes, size)};
  return hash_of(both, sizeof both);
}

ing_key ing_key_add_text(ing_key key, const char *text) {
  return text ? ing_key_add(key, text, strlen(text) + 1) : ing_key_add(key, "", 1);
}

ing_status ing_store_create(ing_store *parent, bool use_disk, ing_store **out_store) {
  ing_store *store = *out_store = ing_calloc(1, sizeof *store);
  if (!store) return ing_out_of_memory();
  pthread_mutex_init(&store->lock, NULL);
  store->parent = parent;
  store->wants_folder = use_disk;
  return ING_OK;
}

void ing_store_destroy(ing_store *store) {
  if (!store) return;
  for (int i = 0; i < BUCKET_COUNT; i++) {
    for (entry *item = store->buckets[i], *next = NULL; item; item = next) {
      next = item->next;
      ing_free(item->bytes);
      ing_free(item);
    }
  }
  pthread_mutex_destroy(&store->lock);
  ing_free(store->folder);
  ing_free(store);
}

// The functions down to the next public one want the lock held.

// Buckets are sorted, so that an export does not depend on the order in which threads added blobs.
static entry **place_of(ing_store *store, const record *wanted) {
  entry **place = &store->buckets[wanted->key.low % BUCKET_COUNT];
  while (*place && memcmp(&(*place)->record, wanted, offsetof(record, size)) < 0) place = &(*place)->next;
  return place;
}

static entry *look_up(ing_store *store, ing_blob_kind kind, ing_key key) {
  const record wanted = {kind, key};
  entry *item = *place_of(store, &wanted);
  return item && memcmp(&item->record, &wanted, offsetof(record, size)) == 0 ? item : NULL;
}

// A blob that is there already stays, since someone may hold its bytes. NULL if memory runs out.
static entry *insert(ing_store *store, ing_blob_kind kind, ing_key key, ing_blob blob) {
  entry *item = look_up(store, kind, key);
  if (item) return item;
  item = ing_calloc(1, sizeof *item);
  void *bytes = item ? ing_aligned_alloc(blob.size) : NULL;
  if (!bytes) {
    ing_free(item);
    return NULL;
  }
  if (blob.size) memcpy(bytes, blob.bytes, blob.size);
  *item = (entry){.record = {kind, key, blob.size}, .bytes = bytes};
  entry **place = place_of(store, &item->record);
  item->next = *place;
  return *place = item;
}

static const char *find_folder(ing_store *store) {
  if (store->wants_folder) store->folder = ing_disk_cache_folder();
  store->wants_folder = false;
  return store->folder;
}

static entry *fetch(ing_store *store, ing_blob_kind kind, ing_key key) {
  ing_blob blob;
  if (store->parent && ing_store_find(store->parent, kind, key, &blob)) return insert(store, kind, key, blob);
  const char *folder = find_folder(store);
  ing_file file;
  if (!folder || !ing_disk_cache_read(folder, kind, key, &file, &blob)) return NULL;
  entry *item = insert(store, kind, key, blob);
  ing_file_close(&file);
  return item;
}

bool ing_store_find(ing_store *store, ing_blob_kind kind, ing_key key, ing_blob *out_blob) {
  pthread_mutex_lock(&store->lock);
  const entry *item = look_up(store, kind, key);
  if (!item) item = fetch(store, kind, key);
  if (item) *out_blob = (ing_blob){item->bytes, item->record.size};
  pthread_mutex_unlock(&store->lock);
  return item;
}

ing_status ing_store_add(ing_store *store, ing_blob_kind kind, ing_key key, const void *bytes, size_t size) {
  const ing_blob blob = {bytes, size};
  pthread_mutex_lock(&store->lock);
  const entry *item = insert(store, kind, key, blob);
  const char *folder = find_folder(store);
  if (folder && !store->trimmed) {
    ing_disk_cache_trim(folder, ING_DISK_CACHE_BYTES);
    store->trimmed = true;
  }
  pthread_mutex_unlock(&store->lock);
  if (folder) ing_disk_cache_write(folder, kind, key, blob);
  return item ? ING_OK : ing_out_of_memory();
}

void ing_store_keep(ing_store *store, ing_blob_kind kind, ing_key key) {
  pthread_mutex_lock(&store->lock);
  entry *item = look_up(store, kind, key);
  if (item) item->kept = true;
  pthread_mutex_unlock(&store->lock);
}

typedef ing_status entry_visitor(void *state, const entry *item);

static ing_status visit(ing_store *store, entry_visitor *visitor, void *state) {
  ing_status status = ING_OK;
  pthread_mutex_lock(&store->lock);
  for (int i = 0; i < BUCKET_COUNT; i++) {
    for (const entry *item = store->buckets[i]; item && !status; item = item->next) status = visitor(state, item);
  }
  pthread_mutex_unlock(&store->lock);
  return status;
}

typedef struct exporter {
  ing_text *out;
  const entry *item;
} exporter;

static void append_entry(void *state) {
  const exporter *job = state;
  ing_text_append(job->out, &job->item->record, sizeof(record));
  ing_text_append(job->out, job->item->bytes, job->item->record.size);
}

// Catches, since a raise must not unwind past the lock.
static ing_status export_entry(void *state, const entry *item) {
  exporter job = {state, item};
  return item->kept ? ing_catch(job.out->arena, append_entry, &job) : ING_OK;
}

void ing_store_export(ing_store *store, ing_text *out) { ing_raise_if(out->arena, visit(store, export_entry, out)); }

static ing_status import_blob(ing_store *store, const record *head, const void *bytes, bool kept) {
  pthread_mutex_lock(&store->lock);
  entry *item = insert(store, (ing_blob_kind)head->kind, head->key, (ing_blob){bytes, head->size});
  if (item) {
    item->imported = true;
    item->kept |= kept;
  }
  pthread_mutex_unlock(&store->lock);
  return item ? ING_OK : ing_out_of_memory();
}

ing_status ing_store_import(ing_store *store, ing_blob exported, bool kept) {
  const char *next = exported.bytes;
  for (size_t left = exported.size; left > 0;) {
    record head = {0};
    if (left >= sizeof head) memcpy(&head, next, sizeof head);
    if (left < sizeof head || head.size > left - sizeof head || head.kind > ING_BLOB_CODE) {
      return ing_error(ING_DAMAGED, "its list of compiled kernels is malformed");
    }
    ING_TRY(import_blob(store, &head, next + sizeof head, kept));
    next += sizeof head + head.size;
    left -= sizeof head + head.size;
  }
  return ING_OK;
}

static ing_status share_entry(void *cache, const entry *item) {
  const bool wanted = item->record.kind == ING_BLOB_CHOICE || item->kept;
  return wanted ? import_blob(cache, &item->record, item->bytes, true) : ING_OK;
}

ing_status ing_store_share(ing_store *store, ing_store *cache) { return visit(store, share_entry, cache); }

static ing_status note_new(void *found, const entry *item) {
  *(bool *)found |= item->kept && !item->imported;
  return ING_OK;
}

bool ing_store_kept_new(ing_store *store) {
  bool found = false;
  ing_status_free(visit(store, note_new, &found));
  return found;
}

void ing_store_detach(ing_store *store) {
  pthread_mutex_lock(&store->lock);
  store->parent = NULL;
  pthread_mutex_unlock(&store->lock);
}
