// Reads TensorRT's calibration caches: a header, then "tensor name: scale" lines, with each scale as float32 bits in
// hex.
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/scalar.h"
#include "measure/measure.h"
#include "passes/passes.h"

typedef struct entry {
  const char *name;
  float scale;
} entry;

typedef struct reader {
  ing_arena *arena;
  ingot_options *options;
  const ingot_model *model;
  const char *text;
  size_t size;
  int line;
} reader;

static _Noreturn void refuse(const reader *r, const char *problem, const char *remedy) {
  ing_status status = ing_error(ING_INVALID_ARGUMENT, "line %d of the calibration cache %s", r->line, problem);
  ing_raise(r->arena, ing_with_remedy(status, "%s", remedy));
}

static char *trim(char *text) {
  char *end = text + strlen(text);
  while (end > text && isspace((unsigned char)end[-1])) *--end = '\0';
  while (isspace((unsigned char)*text)) text++;
  return text;
}

static entry parse_entry(const reader *r, char *line, bool ends_file) {
  char *colon = strrchr(line, ':');
  const char *digits = colon ? trim(colon + 1) : "";
  const size_t length = strspn(digits, "0123456789abcdefABCDEF");
  if (length == 0 || length > 8 || digits[length]) {
    refuse(r, ing_arena_format(r->arena, "is not a name, a colon and up to 8 hex digits: '%.80s'", line),
           "give a cache that --saveCalib or TensorRT wrote; its lines look like 'input: 3c010a14'");
  }
  *colon = '\0';
  const entry parsed = {trim(line), ing_f32_from_bits((unsigned)strtoul(digits, NULL, 16))};
  // The first digits of a scale would read as a tiny one, which turns the whole tensor to its limits.
  if (ends_file && length < 8 && parsed.scale != 0) {
    refuse(r, ing_arena_format(r->arena, "is cut short in the scale of '%s'", parsed.name),
           "copy or make the cache again");
  }
  if (!isfinite(parsed.scale) || parsed.scale < 0) {
    refuse(r, ing_arena_format(r->arena, "gives '%s' the scale %g", parsed.name, parsed.scale),
           "calibrate again on finite inputs, or delete the line to leave that tensor in floating point");
  }
  return parsed;
}

static void collect_names(const ing_onnx_graph *graph, ing_table *names) {
  for (int i = 0; i < graph->inputs.count; i++) ing_add_name(names, graph->inputs.items[i].name);
  for (const ing_onnx_node *node = graph->nodes.items; node != graph->nodes.items + graph->nodes.count; node++) {
    for (int i = 0; i < node->outputs.count; i++) ing_add_name(names, node->outputs.items[i]);
    for (int i = 0; i < node->attrs.count; i++) {
      if (node->attrs.items[i].graph) collect_names(node->attrs.items[i].graph, names);
    }
  }
}

// A name may end in a channel, as in "x[7]" or "x[*]", or in the channels' means.
static bool is_known(const ing_table *names, const char *name) {
  ing_channel_means means;
  const size_t tensor_length = ing_parse_means(name, 0, &means);
  if (tensor_length > 0) return ing_table_find(names, name, tensor_length);
  const char *channel = strrchr(name, '[');
  const size_t length = channel ? strspn(channel + 1, "0123456789*") : 0;
  return ing_find_name(names, name) ||
         (length > 0 && strcmp(channel + 1 + length, "]") == 0 && ing_table_find(names, name, channel - name));
}

static void read_cache(void *state) {
  reader *r = state;
  r->line = 1;
  if (r->size > 0 && memchr(r->text, 0, r->size)) refuse(r, "is not plain text", "save the cache as UTF-8");
  char *rest = ING_NEW(r->arena, char, r->size + 1);
  if (r->size > 0) memcpy(rest, r->text, r->size);
  rest += strncmp(rest, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  const char *line_end = strchr(rest, '\n') ? "\n" : "\r";

  ing_onnx_model *model = ing_source_parse(r->arena, &r->model->source);
  ing_table names = {.arena = r->arena};
  ing_onnx_prepare(r->arena, model);
  collect_names(&model->graph, &names);

  ING_LIST(entry) entries = {0};
  const char *first_name = NULL;
  int first_line = 1;
  for (; rest; r->line++) {
    char *line = trim(strsep(&rest, line_end));
    if (!*line || (!first_name && strncasecmp(line, "TRT-", 4) == 0 && !strchr(line, ':'))) continue;
    const entry parsed = parse_entry(r, line, !rest);
    first_line = first_name ? first_line : r->line;
    first_name = first_name ? first_name : parsed.name;
    if (is_known(&names, parsed.name)) ING_PUSH(r->arena, entries, parsed);
  }
  r->line = first_line;
  if (!first_name) refuse(r, "is followed by no scales", "calibrate with --calibData");
  if (entries.count == 0) {
    refuse(
        r,
        ing_arena_format(r->arena, "names '%s', and neither that nor any other is a tensor of the model", first_name),
        "use the cache that was made for this very ONNX file, or calibrate it with --calibData");
  }
  for (int i = 0; i < entries.count; i++) {
    ing_raise_if(r->arena, ingot_options_set_scale(r->options, entries.items[i].name, entries.items[i].scale));
  }
}

ingot_error *ingot_options_set_scale(ingot_options *options, const char *tensor, float scale) {
  return ing_add_number(options, ING_RULE_SCALE, tensor, scale);
}

ingot_error *ingot_options_read_calibration(ingot_options *options, ingot_model *model, const void *cache,
                                            size_t size) {
  reader r = {NULL, options, model, cache, size};
  return ing_in_scratch_arena(&r.arena, read_cache, &r);
}
