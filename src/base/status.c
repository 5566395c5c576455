// Errors that carry a message and a remedy.
#include "base/status.h"

#include "base/memory.h"

struct ingot_error {
  ing_code code;
  char *message, *remedy;
};

// Never written to or freed.
static const struct ingot_error out_of_memory = {ING_OUT_OF_MEMORY, "out of memory", NULL};

ing_status ing_out_of_memory(void) { return (ing_status)&out_of_memory; }

static int is_owned(ing_status status) { return status && status != &out_of_memory; }

ing_status ing_verror(ing_code code, const char *format, va_list args) {
  ing_status status = ing_calloc(1, sizeof *status);
  char *message = status ? ing_heap_vformat(format, args) : NULL;
  if (!message) {
    ing_free(status);
    return ing_out_of_memory();
  }
  *status = (struct ingot_error){.code = code, .message = message};
  return status;
}

ing_status ing_error(ing_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(code, format, args);
  va_end(args);
  return status;
}

// Without memory for the new text, the error keeps the old.
static void replace_text(char **place, char *text) {
  if (!text) return;
  ing_free(*place);
  *place = text;
}

ing_status ing_with_context(ing_status status, const char *format, ...) {
  if (!is_owned(status)) return status;
  va_list args;
  va_start(args, format);
  char *context = ing_heap_vformat(format, args);
  va_end(args);
  if (context) replace_text(&status->message, ing_heap_format("%s: %s", context, status->message));
  ing_free(context);
  return status;
}

ing_status ing_with_remedy(ing_status status, const char *format, ...) {
  if (!is_owned(status)) return status;
  va_list args;
  va_start(args, format);
  replace_text(&status->remedy, ing_heap_vformat(format, args));
  va_end(args);
  return status;
}

ing_code ing_status_code(ing_status status) { return status ? status->code : (ing_code)0; }
const char *ing_status_message(ing_status status) { return status ? status->message : "success"; }
const char *ing_status_remedy(ing_status status) { return status ? status->remedy : NULL; }

void ing_status_free(ing_status status) {
  if (!is_owned(status)) return;
  ing_free(status->message);
  ing_free(status->remedy);
  ing_free(status);
}
