// cmocka, after the headers that it needs, and checks on a status.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
// cmocka.h must come last.
#include <cmocka.h>

#include "base/status.h"

// Declares a test that needs no fixture.
#define TEST(name) static void name(void **state __attribute__((unused)))

static inline void assert_ok(ing_status status) {
  if (status) fail_msg("%s", ing_status_message(status));
}

// Checks the code and that the message contains `text`, and frees the status.
static inline void assert_fails(ing_status status, ing_code code, const char *text) {
  if (!strstr(ing_status_message(status), text)) fail_msg("'%s' lacks '%s'", ing_status_message(status), text);
  assert_int_equal(ing_status_code(status), code);
  ing_status_free(status);
}
