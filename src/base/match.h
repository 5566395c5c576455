// Names with wildcards, as options give them.
#pragma once

#include <stdbool.h>

bool ing_name_matches(const char *pattern, const char *name);  // each '*' stands for any text
