// RegexFullMatch. ONNX specifies RE2's syntax, which PCRE2 also reads.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "runtime/host_ops.h"

static void free_code(void *code) { pcre2_code_free(code); }
static void free_match(void *match) { pcre2_match_data_free(match); }

static _Noreturn void refuse(const ing_host_op *call, ing_code code, const char *what, int error) {
  PCRE2_UCHAR cause[160];
  pcre2_get_error_message(error, cause, sizeof cause);
  ing_host_op_fail(call, code, "%s: %s", what, (const char *)cause);
}

void ing_run_regex_full_match(const ing_host_op *call) {
  const ingot_string *texts = ing_host_op_strings(call, 0);
  const uint32_t options = PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_DOLLAR_ENDONLY;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)ing_host_op_text(call, "pattern", ""), PCRE2_ZERO_TERMINATED, options,
                                   &error, &offset, NULL);
  if (!code) refuse(call, ING_INVALID_MODEL, "its pattern is not valid", error);
  ing_arena_defer(call->arena, free_code, code);
  pcre2_match_data *match = pcre2_match_data_create(1, NULL);
  if (!match) ing_raise(call->arena, ing_out_of_memory());
  ing_arena_defer(call->arena, free_match, match);

  bool *matches = ing_host_op_output(call, 0, INGOT_BOOL, &call->inputs[0].shape);
  for (int64_t i = 0, count = ingot_shape_count(&call->inputs[0].shape); i < count; i++) {
    const int result = pcre2_match(code, (PCRE2_SPTR)texts[i].chars, texts[i].size, 0, 0, match, NULL);
    if (result < PCRE2_ERROR_NOMATCH) refuse(call, ING_INVALID_ARGUMENT, "a string cannot be matched", result);
    matches[i] = result >= 0;
  }
}
