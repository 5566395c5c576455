// Writes outputs, timings and layers as files. Those that trtexec also writes keep its keys.

#include <math.h>
#include <string.h>

#include "base/table.h"
#include "results.h"

void export_outputs(const char *path, tensors outputs) {
  ing_text text = {.arena = arena};
  ing_text_add(&text, "[\n");
  for (int i = 0; i < outputs.count; i++) {
    const tensor *t = &outputs.items[i];
    ing_text_add(&text, "%c { \"name\" : %s\n  , \"dimensions\" : \"%s\"\n  , \"values\" : [ ", i ? ',' : ' ',
                 json_quoted(t->name), shape_text(&t->value.shape, "x"));
    add_elements(&text, &t->value, true);
    ing_text_add(&text, " ]\n  }\n");
  }
  ing_text_add(&text, "]\n");
  write_text_file(path, &text);
}

void save_outputs(const char *folder, tensors outputs) {
  check_status(ing_make_folder(folder));
  for (int i = 0; i < outputs.count; i++) write_npy(FORMAT("%s/output_%d.npy", folder, i), &outputs.items[i].value);
}

void save_raw_bindings(const lane *l) {
  if (l->host_inputs) fail("use --saveOutputs", "strings, sequences and optionals have no raw form");
  ing_table taken = {.arena = arena};
  for (const binding *b = l->bindings; b < l->bindings + l->count; b++) {
    const char *path = FORMAT("%s.%s.%s.%s.raw", as_file_name(b->info->name), b->info->is_input ? "input" : "output",
                              shape_text(&b->shape, "."), dtype_short_name(b->info->dtype));
    // Names that differ only in punctuation would overwrite each other.
    if (ing_find_name(&taken, path)) path = FORMAT("%d.%s", (int)(b - l->bindings), path);
    *ing_name_slot(&taken, path) = &taken;
    log_info("Writing raw tensor %s to %s", b->info->name, path);
    check_status(ing_file_write(path, b->host, b->bytes));
  }
}

static void save_raw(const char *path, const tensor *t) {
  if (t->value.dtype == INGOT_STRING) fail(NULL, "'%s' holds strings, which have no raw form", t->name);
  check_status(ing_file_write(path, t->value.data, value_bytes(&t->value)));
}

static void add_tensor_summary(ing_text *text, const tensor *t) {
  const size_t count = t->value.dtype == INGOT_STRING ? 0 : value_count(&t->value);
  const double *numbers = count ? convert_value(&t->value, INGOT_FLOAT64).data : NULL;
  double min = INFINITY, max = -INFINITY, sum = 0;
  size_t finite = 0;
  for (size_t i = 0; i < count; i++) {
    if (!isfinite(numbers[i])) continue;
    min = fmin(min, numbers[i]);
    max = fmax(max, numbers[i]);
    sum += numbers[i];
    finite++;
  }
  ing_text_add(text, "%s { \"name\" : %s, \"type\" : \"%s\", \"shape\" : [%s], \"notFinite\" : %zu",
               text->length ? "," : " ", json_quoted(t->name), dtype_short_name(t->value.dtype),
               shape_text(&t->value.shape, ", "), count - finite);
  if (finite) ing_text_add(text, ", \"min\" : %.9g, \"max\" : %.9g, \"mean\" : %.9g", min, max, sum / (double)finite);
  ing_text_add(text, " }\n");
}

static void save_all_as(const char *format, tensors outputs) {
  ing_text summary = {.arena = arena};
  for (int i = 0; i < outputs.count; i++) {
    const tensor *t = &outputs.items[i];
    const char *stem = FORMAT("%04d_%s", i, as_file_name(t->name));
    if (strcmp(format, "numpy") == 0) {
      write_npy(FORMAT("%s.npy", stem), &t->value);
    } else if (strcmp(format, "raw") == 0) {
      save_raw(FORMAT("%s.raw", stem), t);
    } else if (strcmp(format, "string") == 0) {
      ing_text text = {.arena = arena};
      add_elements(&text, &t->value, false);
      write_text_file(FORMAT("%s.str", stem), &text);
    } else if (strcmp(format, "summary") == 0) {
      add_tensor_summary(&summary, t);
    } else {
      fail("choose among summary, numpy, string and raw", "--saveAllDebugTensors cannot be '%s'", format);
    }
  }
  if (!summary.length) return;
  const char *json = FORMAT("[\n%s]\n", ing_text_string(&summary));
  check_status(ing_file_write("tensor_summary.json", json, strlen(json)));
}

void save_debug_tensors(const settings *s, tensors outputs) {
  const pairs files = parse_files("--saveDebugTensors", s->save_debug);
  strings names = {0};
  for (int i = 0; i < outputs.count; i++) PUSH(names, outputs.items[i].name);
  require_known("--saveDebugTensors", files, "marked tensor", names);
  for (int i = 0; i < outputs.count; i++) {
    const char *path = find_value(files, outputs.items[i].name);
    if (path) save_raw(path, &outputs.items[i]);
  }
  const strings formats = split(s->save_all_debug, ',');
  for (int i = 0; i < formats.count; i++) save_all_as(formats.items[i], outputs);
}

void export_times(const char *path, const trace *t) {
  static const char *const stage_keys[STAGE_COUNT] = {"H2d", "Compute", "D2h"};
  ing_text text = {.arena = arena};
  ing_text_add(&text, "[\n");
  for (size_t i = 0; i < t->count; i++) {
    const query *q = &t->queries[i];
    ing_text_add(&text, "%c { \"startEnqMs\" : %.9g, \"endEnqMs\" : %.9g", i ? ',' : ' ', q->enqueue_start,
                 q->enqueue_end);
    for (stage s = 0; s < STAGE_COUNT; s++) {
      ing_text_add(&text, ", \"start%sMs\" : %.9g, \"end%sMs\" : %.9g", stage_keys[s], q->start[s], stage_keys[s],
                   q->start[s] + q->ms[s]);
    }
    ing_text_add(&text, ", \"h2dMs\" : %.9g, \"computeMs\" : %.9g, \"d2hMs\" : %.9g, \"latencyMs\" : %.9g }\n",
                 q->ms[STAGE_INPUT], q->ms[STAGE_COMPUTE], q->ms[STAGE_OUTPUT], query_latency(q));
  }
  ing_text_add(&text, "]\n");
  write_text_file(path, &text);
}

static void add_step_tensors(ing_text *text, const ingot_step *step, bool inputs) {
  strings items = {0};
  for (const ingot_tensor_info *t = step->tensors; t != step->tensors + step->tensor_count; t++) {
    if (t->is_input != inputs) continue;
    PUSH(items, FORMAT("{ \"Name\" : %s, \"Location\" : \"Device\", \"Dimensions\" : [%s], \"Shape\" : %s, "
                       "\"Format/Datatype\" : \"%s\" }",
                       json_quoted(t->name), shape_text(&t->shape, ","), json_quoted(dims_text(t)),
                       ingot_dtype_name(t->dtype)));
  }
  ing_text_add(text, ", \"%s\" : [%s]", inputs ? "Inputs" : "Outputs", join(items, ", "));
}

static void add_step_details(ing_text *text, const ingot_step *step) {
  ing_text_add(text, "\"LayerType\" : %s, \"TacticName\" : %s, \"flops\" : %.17g, \"bytes\" : %.17g",
               json_quoted(step->kind), json_quoted(step->kernel), step->flops, step->bytes);
  add_step_tensors(text, step, true);
  add_step_tensors(text, step, false);
}

void add_layer_profile_json(ing_text *text, const layer_profile *profile) {
  ing_text_add(text, "[\n  { \"count\" : %d }\n", profile->runs);
  for (const layer *l = profile->layers; l < profile->layers + profile->count; l++) {
    ing_text_add(text,
                 ", { \"name\" : %s, \"timeMs\" : %.9g, \"averageMs\" : %.9g, \"medianMs\" : %.9g, \"percentage\" : "
                 "%.9g, \"roofline\" : %.4g, ",
                 json_quoted(l->step.name), l->total_ms, l->total_ms / profile->runs, l->median_ms,
                 profile->total_ms > 0 ? 100 * l->total_ms / profile->total_ms : 0, l->roofline);
    add_step_details(text, &l->step);
    ing_text_add(text, " }\n");
  }
  ing_text_add(text, "]\n");
}

void export_layer_profile(const char *path, const layer_profile *profile) {
  ing_text text = {.arena = arena};
  add_layer_profile_json(&text, profile);
  write_text_file(path, &text);
}

void export_layers(const char *path, const ingot_engine *engine, bool detailed) {
  ing_text text = {.arena = arena};
  ing_text_add(&text, "{\"Layers\": [\n");
  const ingot_step *step = NULL;
  for (int i = 0; (step = ingot_engine_step(engine, i)); i++) {
    ing_text_add(&text, "%c %s%s", i ? ',' : ' ', detailed ? "{ \"Name\" : " : "", json_quoted(step->name));
    if (detailed) {
      ing_text_add(&text, ", ");
      add_step_details(&text, step);
    }
    ing_text_add(&text, "%s\n", detailed ? " }" : "");
  }
  ing_text_add(&text, "],\n\"Bindings\": [");
  const ingot_tensor_info *info = NULL;
  for (int i = 0; (info = ingot_engine_tensor(engine, i)); i++)
    ing_text_add(&text, "%s%s", i ? ", " : "", json_quoted(info->name));
  ing_text_add(&text, "]}\n");
  write_text_file(path, &text);
}

// In the Trace Event Format, a "process" is a group of tracks and a "thread" is a track.
static void add_track_name(ing_text *text, const char *level, int group, int track, const char *name) {
  ing_text_add(text, ",\n{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":\"%s\"}}", level,
               group, track, name);
}

// The caller closes the object.
static void add_span(ing_text *text, int group, int track, const char *quoted_name, double start_ms, double ms) {
  ing_text_add(text, ",\n{\"ph\":\"X\",\"name\":%s,\"pid\":%d,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f", quoted_name, group,
               track, start_ms * 1e3, ms * 1e3);
}

void export_trace(const char *path, const trace *t, const layer_profile *profile) {
  enum { LAYERS = 1, QUERIES = 2, TRACKS_PER_LANE = STAGE_COUNT + 1, MOST_QUERIES = 10000 };
  static const char *const tracks[TRACKS_PER_LANE] = {"H2D", "Compute", "D2H", "Enqueue"};
  ing_text text = {.arena = arena};
  ing_text_add(&text, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
  ing_text_add(&text,
               "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"Layers, median times\"}}",
               LAYERS);
  add_track_name(&text, "process", QUERIES, 0, "Queries");
  double start = t->queries[0].start[STAGE_COMPUTE];
  for (const layer *l = profile->layers; l < profile->layers + profile->count; l++) {
    // Whole nanoseconds, so that rounding cannot make neighbours overlap.
    start = round(start * 1e6) / 1e6;
    const double ms = floor(l->median_ms * 1e6) / 1e6;
    add_span(&text, LAYERS, LAYERS, json_quoted(l->step.name), start, ms);
    ing_text_add(&text, ",\"args\":{");
    add_step_details(&text, &l->step);
    ing_text_add(&text, "}}");
    start += ms;
  }
  int named_lanes = 0;
  for (size_t i = 0; i < t->count && i < MOST_QUERIES; i++) {
    const query *q = &t->queries[i];
    for (; named_lanes <= q->lane; named_lanes++) {
      for (int k = 0; k < TRACKS_PER_LANE; k++) {
        add_track_name(&text, "thread", QUERIES, QUERIES + 1 + named_lanes * TRACKS_PER_LANE + k,
                       FORMAT("Stream %d %s", named_lanes, tracks[k]));
      }
    }
    for (int k = 0; k < TRACKS_PER_LANE; k++) {
      const double ms = k < STAGE_COUNT ? q->ms[k] : q->enqueue_end - q->enqueue_start;
      if (ms <= 0) continue;
      add_span(&text, QUERIES, QUERIES + 1 + q->lane * TRACKS_PER_LANE + k, FORMAT("\"%s\"", tracks[k]),
               k < STAGE_COUNT ? q->start[k] : q->enqueue_start, ms);
      ing_text_add(&text, "}");
    }
  }
  ing_text_add(&text, "\n]}\n");
  write_text_file(path, &text);
}
