// Files' names, and the checks that keep one file from replacing another.
#pragma once

#include "console.h"

bool has_suffix(const char *text, const char *suffix);
const char *as_file_name(const char *name);  // with _ for each character that is unsafe in one
bool is_folder(const char *path);
// FOLDER/STEM_INDEX.npy or .pb, or NULL if neither exists.
const char *find_numbered_file(const char *folder, const char *stem, int index);

void require_other_file(const char *input, const char *output);      // each may be NULL
void require_separate_files(const char *first, const char *second);  // two outputs; the first may be NULL
void require_writable(const char *path);                             // may be NULL; leaves it as it is
void write_text_file(const char *path, const ing_text *text);
