// Logs timings, layers and outputs. Scripts parse these lines, so they keep trtexec's labels.
#include "results.h"

percentiles parse_percentiles(const char *text) {
  const strings items = split(text, ',');
  percentiles list = {0};
  for (int i = 0; i < items.count; i++) PUSH(list, (float)parse_real("--percentile", items.items[i], 0, 100));
  return list;
}

static float enqueue_time(const query *q) { return (float)(q->enqueue_end - q->enqueue_start); }
static float input_time(const query *q) { return q->ms[STAGE_INPUT]; }
static float compute_time(const query *q) { return q->ms[STAGE_COMPUTE]; }
static float output_time(const query *q) { return q->ms[STAGE_OUTPUT]; }

static double mean_of(const query *queries, size_t count, float (*figure)(const query *)) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += figure(&queries[i]);
  return sum / (double)count;
}

// A fast engine has thousands of groups, which would push the rest of the log off the screen.
static void log_averages(const settings *s, const trace *t) {
  const size_t shown_at_each_end = s->verbose ? 200 : 5;
  const size_t size = (size_t)s->avg_runs;
  const size_t groups = t->count / size;
  log_heading("Trace details");
  log_info("Trace averages of %zu runs:", size);
  for (size_t i = 0; i < groups; i++) {
    if (i == shown_at_each_end && groups > 2 * shown_at_each_end) {
      log_info("... Omitting %zu lines", groups - 2 * shown_at_each_end);
      i = groups - shown_at_each_end;
    }
    const query *group = t->queries + i * size;
    log_info("Average on %zu runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)", size,
             mean_of(group, size, compute_time), mean_of(group, size, query_latency),
             mean_of(group, size, enqueue_time));
  }
}

static statistics log_figure(const char *label, const trace *t, float (*figure)(const query *), percentiles wanted) {
  float *samples = NEW(float, t->count);
  for (size_t i = 0; i < t->count; i++) samples[i] = figure(&t->queries[i]);
  const statistics stats = describe_samples(samples, t->count);
  ing_text tail = {.arena = arena};
  for (int i = 0; i < wanted.count; i++) {
    ing_text_add(&tail, ", percentile(%g%%) = %g ms", wanted.items[i], percentile_of(&stats, wanted.items[i]));
  }
  log_info("%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms%s", label, samples[0], samples[t->count - 1],
           stats.mean, stats.median, ing_text_string(&tail));
  return stats;
}

static double wall_seconds(const trace *t) {
  double end = 0;
  for (const query *q = t->queries; q < t->queries + t->count; q++) {
    if (q->start[STAGE_OUTPUT] + output_time(q) > end) end = q->start[STAGE_OUTPUT] + output_time(q);
  }
  return (end - t->queries[0].start[STAGE_INPUT]) / 1e3;
}

void log_performance(const settings *s, const trace *t, percentiles wanted) {
  const double seconds = wall_seconds(t);
  log_info("Warmup completed %zu queries over %g ms", t->warm_up_count, s->warm_up);
  log_info("Timing trace has %zu queries over %g s", t->count, seconds);
  log_averages(s, t);
  log_heading("Performance summary");
  log_info("Throughput: %g qps", (double)t->count / seconds);
  log_figure("Latency", t, query_latency, wanted);
  const statistics enqueue = log_figure("Enqueue Time", t, enqueue_time, wanted);
  const statistics input = log_figure("H2D Latency", t, input_time, wanted);
  const statistics compute = log_figure("GPU Compute Time", t, compute_time, wanted);
  const statistics output = log_figure("D2H Latency", t, output_time, wanted);
  log_info("Total Host Walltime: %g s", seconds);
  log_info("Total GPU Compute Time: %g s", compute.sum / 1e3);

  if (t->overlaps && enqueue.median > 0.8 * compute.median) {
    log_warning("* Enqueuing takes about as long as computing, so the host may be what limits throughput.");
  }
  if (input.median >= compute.median || output.median >= compute.median) {
    log_warning("* A copy takes longer than the compute. --noDataTransfers leaves the copies out.");
  }
  if (s->streams > 1) log_warning("* The streams compete for the device, which lengthens each one's latency.");
  const double variation = 100 * compute.deviation / compute.mean;
  if (variation > 2.5) log_warning("* GPU compute time is unstable, with coefficient of variance = %g%%.", variation);
  log_info("Explanations of the performance metrics are printed in the verbose logs.");
  log_verbose(
      "Throughput: queries over the wall time. A query is one run of the whole batch.\n"
      "H2D Latency, D2H Latency: the time to copy a query's inputs to the GPU, or its outputs back.\n"
      "GPU Compute Time: the time between events before and after the engine's work. On the CPU, the time of the run.\n"
      "Latency: the sum of those three, without any waiting between them.\n"
      "Enqueue Time: the host's time inside the call that starts a run.\n"
      "Total Host Walltime: from the start of the first measured query to the end of the last.");
}

static void log_layer_row(const layer_profile *profile, double total, double median, const char *name) {
  log_info("%11.2f%13.4f%13.4f%10.1f   %s", total, total / profile->runs, median,
           profile->total_ms > 0 ? 100 * total / profile->total_ms : 0, name);
}

static const char *first_result_text(const ingot_step *step) {
  for (const ingot_tensor_info *t = step->tensors; t != step->tensors + step->tensor_count; t++) {
    if (!t->is_input) return FORMAT("%s %s", ingot_dtype_name(t->dtype), dims_text(t));
  }
  return "";
}

void log_layer_profile(const layer_profile *profile) {
  const layer *const end = profile->layers + profile->count;
  log_heading(FORMAT("Profile (%d iterations )", profile->runs));
  log_info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%%)   Layer");
  for (const layer *l = profile->layers; l < end; l++) log_layer_row(profile, l->total_ms, l->median_ms, l->step.name);
  log_layer_row(profile, profile->total_ms, profile->median_ms, "Total");

  log_heading("Kernels");
  log_info(" Median(us)      MFLOP         MB    GFLOP/s     GB/s  Roofline(%%)   Kernel [result] layer");
  for (const layer *l = profile->layers; l < end; l++) {
    const double per_ns = l->median_ms > 0 ? 1e-6 / l->median_ms : 0;
    log_info("%11.1f%11.1f%11.3f%11.0f%9.0f%13s   %s [%s] %.48s", l->median_ms * 1e3, l->step.flops / 1e6,
             l->step.bytes / 1e6, l->step.flops * per_ns, l->step.bytes * per_ns,
             l->roofline > 0 ? FORMAT("%.0f", 100 * l->roofline) : "-", l->step.kernel, first_result_text(&l->step),
             l->step.name);
  }
}

void log_layers(const ingot_engine *engine, bool detailed) {
  log_info("Layers:");
  const ingot_step *step = NULL;
  for (int i = 0; (step = ingot_engine_step(engine, i)); i++) {
    if (detailed) {
      log_info("Name: %s, LayerType: %s, Inputs: [%s], Outputs: [%s], TacticName: %s", step->name, step->kind,
               step->inputs, step->outputs, step->kernel);
    } else {
      log_info("%s", step->name);
    }
  }
  log_info("\nBindings:");
  const ingot_tensor_info *info = NULL;
  for (int i = 0; (info = ingot_engine_tensor(engine, i)); i++) log_info("%s", info->name);
}

void log_ranges(const ingot_engine *engine) {
  const ingot_engine_info *about = ingot_engine_describe(engine);
  for (int profile = 0; profile < about->profile_count; profile++) {
    for (int i = 0; i < about->input_count; i++) {
      ingot_range range;
      check(ingot_engine_range(engine, profile, i, &range));
      log_info("Model input %s (profile %d): min=%s, opt=%s, max=%s", ingot_engine_tensor(engine, i)->name, profile,
               shape_text(&range.min, "x"), shape_text(&range.opt, "x"), shape_text(&range.max, "x"));
    }
  }
}

void log_outputs(tensors outputs) {
  log_info("Output Tensors:");
  for (const tensor *t = outputs.items; t < outputs.items + outputs.count; t++) {
    ing_text values = {.arena = arena};
    add_elements(&values, &t->value, false);
    log_info("%s: (%s)\n%s", t->name, shape_text(&t->value.shape, "x"), ing_text_string(&values));
  }
}
