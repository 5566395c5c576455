// Blobs in the user's cache folder, a file each. Nothing here fails: a cache that is missing, damaged, unwritable or
// open to other users only costs time.
#pragma once

#include "base/file.h"
#include "base/store.h"

#define ING_DISK_CACHE_BYTES ((size_t)512 << 20)

// $INGOT_CACHE_DIR, else ingot/ in $XDG_CACHE_HOME or ~/.cache; created if need be. The caller frees the result,
// which is NULL if there is no folder that only this user can write to.
char *ing_disk_cache_folder(void);

// On success the blob lies in `out_file`, which the caller closes.
bool ing_disk_cache_read(const char *folder, ing_blob_kind kind, ing_key key, ing_file *out_file, ing_blob *out_blob);
void ing_disk_cache_write(const char *folder, ing_blob_kind kind, ing_key key, ing_blob blob);
// Removes the blobs that were used longest ago, until the rest take at most `limit` bytes.
void ing_disk_cache_trim(const char *folder, size_t limit);
