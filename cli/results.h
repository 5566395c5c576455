// Presents what was built, measured and computed: in the log (summary.c), as files (exports.c) and as a page
// (report.c).
#pragma once

#include "timing.h"

typedef ING_LIST(float) percentiles;

percentiles parse_percentiles(const char *text);
void log_performance(const settings *s, const trace *t, percentiles wanted);
void log_layer_profile(const layer_profile *profile);
void log_layers(const ingot_engine *engine, bool detailed);
void log_ranges(const ingot_engine *engine);
void log_outputs(tensors outputs);

void export_outputs(const char *path, tensors outputs);
void save_outputs(const char *folder, tensors outputs);
void save_raw_bindings(const lane *l);
void save_debug_tensors(const settings *s, tensors outputs);
void export_times(const char *path, const trace *t);
void add_layer_profile_json(ing_text *text, const layer_profile *profile);
void export_layer_profile(const char *path, const layer_profile *profile);
void export_layers(const char *path, const ingot_engine *engine, bool detailed);
void export_trace(const char *path, const trace *t, const layer_profile *profile);

void export_report(const settings *s, const ingot_engine *engine, const trace *t, const layer_profile *profile);
