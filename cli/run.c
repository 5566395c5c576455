// The main command's order of work: build or load, save, run, report.
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "destinations.h"
#include "editing.h"
#include "inputs.h"
#include "results.h"

static void log_if_set(const char *label, const char *value) {
  if (value) log_info("%s: %s", label, value);
}

static void log_settings(const settings *s) {
  log_info("=== Model Options ===");
  log_if_set("Model", s->onnx);
  log_if_set("Load engine", s->load_engine);
  if (!s->load_engine) {
    log_info("=== Build Options ===");
    log_info("Precision: FP32%s%s%s%s", s->fp16 ? "+FP16" : "", s->bf16 ? "+BF16" : "", s->int8 ? "+INT8" : "",
             s->fp8 ? "+FP8" : "");
    log_info("TF32: %s", s->no_tf32 ? "Disabled" : "Enabled");
    log_info("BuilderOptimizationLevel: %d", s->optimization_level);
  }
  log_if_set("Save engine", s->save_engine);
  if (s->skip_inference) return;
  log_info("=== Inference Options ===");
  log_info("Iterations: %d\nDuration: %gs (+ %gms warm up)\nInference Streams: %d", s->iterations, s->duration,
           s->warm_up, s->streams);
  log_info("Data transfers: %s", s->no_transfers ? "Disabled" : "Enabled");
}

static void log_device(const ingot_device_info *device) {
  log_info("=== Device Information ===");
  log_info("Selected Device: %s", device->name);
  if (device->memory_bytes) log_info("Device Global Memory: %zu MiB", device->memory_bytes >> 20);
}

static ingot_engine *refit_engine(const settings *s, const ingot_engine *engine, ingot_model *model) {
  const double start = now_ms();
  ingot_engine *refitted = NULL;
  check(ingot_engine_refit(engine, model, make_options(s, NULL), &refitted));
  log_info("Engine refitted in %g ms.", now_ms() - start);
  return own_engine(refitted);
}

static void log_weights(ingot_model *model) {
  const ingot_tensor_list weights = describe_graph(open_editor(model))->weights;
  log_info("Refittable weights:");
  for (int i = 0; i < weights.count; i++)
    log_info("%s: %s", weights.items[i].name, tensor_type_text(&weights.items[i]));
}

static ingot_engine *obtain_engine(const settings *s, ingot_device *device, const char **stage_failure) {
  const double start = now_ms();
  if (s->load_engine) {
    *stage_failure = "Engine set up failed";
    ingot_engine *engine = load_engine(s, device, open_source_model(s, s->refit_from));
    const double seconds = (now_ms() - start) / 1e3;
    log_info("Engine loaded in %g sec.\nEngine deserialized in %g sec.", seconds, seconds);
    return engine;
  }
  *stage_failure = "Failed to parse onnx file";
  ingot_model *model = open_source_model(s, s->onnx);
  *stage_failure = "Engine set up failed";
  ingot_engine *engine = build_engine(s, device, model);
  log_info("Engine built in %g sec.", (now_ms() - start) / 1e3);
  if (s->refit_from) engine = refit_engine(s, engine, open_source_model(s, s->refit_from));
  struct rusage usage;
  if (s->monitor_memory && getrusage(RUSAGE_SELF, &usage) == 0)
    log_info("Peak host memory: %s", size_text(1024.0 * (double)usage.ru_maxrss));
  return engine;
}

static void save_engine(const ingot_engine *engine, const char *path) {
  check(ingot_engine_save(engine, path));
  struct stat info;
  if (stat(path, &info) == 0) log_info("Created engine with size: %g MiB", (double)info.st_size / (1 << 20));
}

static void time_deserializing(const settings *s, ingot_engine *engine) {
  enum { RUNS = 5 };
  void *bytes = NULL;
  size_t size = 0;
  check(ingot_engine_serialize(engine, &bytes, &size));
  ing_arena_defer(arena, ingot_bytes_free, bytes);
  ingot_options *options = make_options(s, NULL);
  if (ingot_options_get(ingot_engine_options(engine), INGOT_OPTION_STRIP_WEIGHTS))
    ingot_options_set_model(options, model_inside(engine));
  float times[RUNS];
  for (int i = 0; i < RUNS; i++) {
    ingot_engine *copy = NULL;
    const double start = now_ms();
    check(ingot_engine_deserialize(ingot_engine_device(engine), bytes, size, options, &copy));
    times[i] = (float)(now_ms() - start);
    ingot_engine_destroy(copy);
  }
  log_info("Finished deserializing engine in %d iterations, average time = %g milliseconds.", RUNS,
           describe_samples(times, RUNS).mean);
}

static void describe_engine(const settings *s, const ingot_engine *engine) {
  const char *level = s->profiling_verbosity ? s->profiling_verbosity : "";
  const bool detailed = strcasecmp(level, "detailed") == 0 || strcasecmp(level, "verbose") == 0;
  if (s->dump_ranges) log_ranges(engine);
  if (s->dump_refit) log_weights(model_inside(engine));
  if (s->dump_layer_info) log_layers(engine, detailed);
  if (s->export_layer_info) export_layers(s->export_layer_info, engine, detailed);
}

static lane **open_lanes(const settings *s, ingot_engine *engine) {
  const char *shapes = s->shapes;
  if (!shapes && s->load_engine && s->use_profile < s->profiles.count) shapes = s->profiles.items[s->use_profile].opt;
  const tensors inputs = make_inputs(engine, &(input_request){.files = s->load_inputs,
                                                              .shapes = parse_shapes("--shapes", shapes),
                                                              .profile = s->use_profile,
                                                              .low = -1,
                                                              .high = 1});
  lane **lanes = NEW(lane *, s->streams);
  for (int i = 0; i < s->streams; i++) lanes[i] = open_lane(engine, s->use_profile, inputs);
  for (const binding *b = lanes[0]->bindings; b < lanes[0]->bindings + lanes[0]->count && !lanes[0]->host_inputs; b++) {
    log_info("%s binding for %s with dimensions %s is created.", b->info->is_input ? "Input" : "Output", b->info->name,
             shape_text(&b->shape, "x"));
  }
  return lanes;
}

static void report_outputs(const settings *s, const lane *l) {
  if (s->dump_raw) save_raw_bindings(l);
  if (!s->dump_output && !s->export_output && !s->save_outputs && !s->save_debug && !s->save_all_debug) return;
  const tensors outputs = lane_outputs(l);
  if (s->dump_output) log_outputs(outputs);
  if (s->export_output) export_outputs(s->export_output, outputs);
  if (s->save_outputs) save_outputs(s->save_outputs, outputs);
  save_debug_tensors(s, outputs);
}

static void report_layers(const settings *s, const ingot_engine *engine, lane *l, const trace *t) {
  if (!s->dump_profile && !s->export_profile && !s->export_report && !s->export_trace) return;
  const layer_profile profile = time_layers(s, l);
  if (s->dump_profile) log_layer_profile(&profile);
  if (s->export_profile) export_layer_profile(s->export_profile, &profile);
  if (s->export_trace) export_trace(s->export_trace, t, &profile);
  if (s->export_report) export_report(s, engine, t, &profile);
}

static void warn_of_unwritten(const settings *s) {
  if (s->export_output || s->save_outputs || s->export_times || s->export_profile || s->export_report ||
      s->export_trace || s->dump_raw || s->save_debug || s->save_all_debug) {
    log_warning("Nothing is run, so no outputs, timings or reports are written.");
  }
}

void build_and_run(int argc, char **argv, const char **stage_failure) {
  settings *s = default_settings(argc, argv);
  parse_flags((flag_table){trtexec_flags, s}, argc - 1, argv + 1);
  log_configure(true, s->verbose);
  resolve_settings(s);
  const percentiles wanted = parse_percentiles(s->percentiles);
  check_destinations(s);
  log_settings(s);
  ingot_device *device = open_device(s);
  log_device(ingot_device_describe(device));

  ingot_engine *engine = obtain_engine(s, device, stage_failure);
  if (s->plan_version_only) log_info("Plan was created with Ingot version %s", ingot_engine_describe(engine)->built_by);
  if (s->save_engine) save_engine(engine, s->save_engine);
  describe_engine(s, engine);
  if (s->time_refit) refit_engine(s, engine, model_inside(engine));
  if (s->time_deserialize) time_deserializing(s, engine);
  if (s->skip_inference || s->plan_version_only || s->time_deserialize || !ingot_device_describe(device)->can_run) {
    warn_of_unwritten(s);
    return;
  }

  *stage_failure = "Inference set up failed";
  lane **lanes = open_lanes(s, engine);
  *stage_failure = "Error occurred during inference";
  log_info("Starting inference");
  const trace t = time_queries(s, lanes);
  if (was_interrupted() && s->duration >= 0) fail(NULL, "interrupted");
  *stage_failure = NULL;
  log_performance(s, &t, wanted);
  if (s->export_times) export_times(s->export_times, &t);
  report_outputs(s, lanes[0]);
  report_layers(s, engine, lanes[0], &t);
}
