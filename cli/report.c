// Writes the HTML report: report.html, with the measurements put into it as JSON.
#include <string.h>

#include "results.h"

__asm__(".pushsection .rodata\nreport_page:\n.incbin \"" REPORT_PAGE "\"\n.byte 0\n.popsection");
extern const char report_page[] __attribute__((visibility("hidden")));

static void add_latencies(ing_text *text, const trace *t) {
  // Evenly spaced ranks keep the distribution's shape, and the page small.
  const size_t most = 2001;
  float *samples = NEW(float, t->count);
  for (size_t i = 0; i < t->count; i++) samples[i] = t->queries[i].ms[STAGE_COMPUTE];
  describe_samples(samples, t->count);
  const size_t count = t->count < most ? t->count : most;
  ing_text_add(text, "\"runs\": %zu, \"latencies\": [", t->count);
  for (size_t i = 0; i < count; i++)
    ing_text_add(text, "%s%.6g", i ? "," : "", samples[i ? i * (t->count - 1) / (count - 1) : 0]);
  ing_text_add(text, "]");
}

void export_report(const settings *s, const ingot_engine *engine, const trace *t, const layer_profile *profile) {
  static const char marker[] = "@DATA@";
  const char *place = strstr(report_page, marker);
  const ingot_device_info *device = ingot_device_describe(ingot_engine_device(engine));
  ing_text text = {.arena = arena};
  ing_text_append(&text, report_page, (size_t)(place - report_page));
  ing_text_add(&text, "{\"model\": %s, \"command\": %s, \"version\": \"%s\", \"device\": %s,\n",
               json_quoted(basename(s->load_engine ? s->load_engine : s->onnx)), json_quoted(join(s->arguments, " ")),
               ingot_version(), json_quoted(device->name));
  ing_text_add(&text, "\"peakFlops\": %g, \"peakBytes\": %g, \"scratchBytes\": %zu,\n", device->peak_flops,
               device->peak_bytes_per_second, ingot_engine_describe(engine)->scratch_bytes);
  add_latencies(&text, t);
  ing_text_add(&text, ",\n\"profile\": ");
  add_layer_profile_json(&text, profile);
  ing_text_add(&text, "}%s", place + strlen(marker));
  write_text_file(s->export_report, &text);
}
