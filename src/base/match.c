// Matches names against patterns.
#include "base/match.h"

#include <stddef.h>

// Only the latest star ever has to take more text, so there is no deeper backtracking.
bool ing_name_matches(const char *pattern, const char *name) {
  const char *after_star = NULL;
  const char *retry = NULL;
  while (*name) {
    if (*pattern == '*') {
      after_star = ++pattern;
      retry = name;
    } else if (*pattern == *name) {
      pattern++;
      name++;
    } else if (after_star) {
      pattern = after_star;
      name = ++retry;
    } else {
      return false;
    }
  }
  while (*pattern == '*') pattern++;
  return *pattern == '\0';
}
