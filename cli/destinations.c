// Keeps the files that a command writes apart from those that it reads.
#include "destinations.h"

#include "inputs.h"

static strings destinations(const settings *s) {
  const char *const files[] = {s->save_engine,       s->export_output, s->export_times, s->export_profile,
                               s->export_layer_info, s->export_report, s->export_trace, s->save_calib};
  strings named = {0};
  for (int i = 0; i < ING_COUNT_OF(files); i++) {
    if (files[i]) PUSH(named, files[i]);
  }
  const pairs debug_files = parse_files("--saveDebugTensors", s->save_debug);
  for (int i = 0; i < debug_files.count; i++) PUSH(named, debug_files.items[i].value);
  return named;
}

void check_destinations(const settings *s) {
  const strings files = destinations(s);
  strings sources = input_paths(s->load_inputs);
  PUSH(sources, s->onnx);
  PUSH(sources, s->refit_from);
  PUSH(sources, s->calib);
  PUSH(sources, s->calib_data);
  for (int i = 0; i < s->plugins.count; i++) PUSH(sources, expand_home(s->plugins.items[i]));
  if (s->save_outputs && !s->skip_inference) check_status(ing_make_folder(s->save_outputs));
  for (int i = 0; i < files.count; i++) {
    const char *file = files.items[i];
    for (int k = 0; k < sources.count; k++) require_other_file(sources.items[k], file);
    if (file != s->save_engine) require_other_file(s->load_engine, file);
    for (int k = 0; k < i; k++) require_separate_files(files.items[k], file);
    require_separate_files(s->timing_cache, file);
    require_writable(file);
  }
}

void check_destinations_against(const settings *s, const ingot_model *model, const char *path) {
  const strings files = destinations(s);
  for (int i = 0; i < files.count; i++) require_other_than_weights(model, path, files.items[i]);
}

ingot_model *open_source_model(const settings *s, const char *path) {
  ingot_model *model = path ? open_model(path) : NULL;
  if (model) check_destinations_against(s, model, path);
  return model;
}
