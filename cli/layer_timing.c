// Times each layer over several runs, and sets its time beside the device's limits.
#include <math.h>

#include "timing.h"

// Medians settle long before these are reached.
enum { LONGEST_MS = 1000, MOST_RUNS = 1000 };

typedef ING_LIST(float) samples;

static const char *keep(const char *text) { return text ? FORMAT("%s", text) : NULL; }

// A context's steps last only until its next run.
static layer new_layer(const ingot_step *step) {
  ingot_tensor_info *infos = ing_arena_copy(arena, step->tensors, (size_t)step->tensor_count, sizeof *infos);
  for (ingot_tensor_info *info = infos; info < infos + step->tensor_count; info++) {
    info->name = keep(info->name);
    for (int axis = 0; axis < info->shape.rank; axis++) info->dim_names[axis] = keep(info->dim_names[axis]);
  }
  return (layer){.step = {.name = keep(step->name),
                          .kind = keep(step->kind),
                          .kernel = keep(step->kernel ? step->kernel : ""),
                          .flops = step->flops,
                          .bytes = step->bytes,
                          .tensors = infos,
                          .tensor_count = step->tensor_count}};
}

static void summarise(layer *result, samples times, const ingot_device_info *device) {
  const statistics stats = describe_samples(times.items, (size_t)times.count);
  result->total_ms = stats.sum;
  result->median_ms = stats.median;
  // Tensor cores multiply bytes twice as fast.
  const bool is_doubled =
      device->gpu_index >= 0 && result->step.tensor_count > 0 && ingot_dtype_size(result->step.tensors[0].dtype) == 1;
  const double compute_s = device->peak_flops > 0 ? result->step.flops / (device->peak_flops * (1 + is_doubled)) : 0;
  const double memory_s = device->peak_bytes_per_second > 0 ? result->step.bytes / device->peak_bytes_per_second : 0;
  result->roofline = stats.median > 0 ? fmax(compute_s, memory_s) * 1e3 / stats.median : 0;
}

layer_profile time_layers(const settings *s, lane *l) {
  if (l->host_inputs) fail(NULL, "an engine that takes or gives strings, sequences or optionals cannot be profiled");
  layer_profile profile = {0};
  samples *times = NULL;
  samples totals = {0};
  const double end = now_ms() + (s->duration < 0 ? LONGEST_MS : fmin(s->duration * 1e3, LONGEST_MS));
  do {
    const ingot_step *steps = NULL;
    int count = 0;
    check(ingot_context_profile(l->context, l->streams[STAGE_COMPUTE], &steps, &count));
    if (!times) {
      profile = (layer_profile){.layers = NEW(layer, count), .count = count};
      times = NEW(samples, count);
      for (int i = 0; i < count; i++) profile.layers[i] = new_layer(&steps[i]);
    }
    float total = 0;
    for (int i = 0; i < count && i < profile.count; i++) {
      PUSH(times[i], steps[i].ms);
      total += steps[i].ms;
    }
    PUSH(totals, total);
  } while (!was_interrupted() && totals.count < MOST_RUNS && (totals.count < s->iterations || now_ms() < end));

  for (int i = 0; i < profile.count; i++) summarise(&profile.layers[i], times[i], ingot_device_describe(l->device));
  const statistics stats = describe_samples(totals.items, (size_t)totals.count);
  profile.runs = totals.count;
  profile.total_ms = stats.sum;
  profile.median_ms = stats.median;
  return profile;
}
