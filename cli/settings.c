// The table of the main command's flags, and the rules between them.
#include "settings.h"

#include <limits.h>
#include <string.h>

enum { MAX_PROFILES = 1024 };

static profile_flags *reach_profile(settings *s, int index) {
  while (s->profiles.count <= index) PUSH(s->profiles, (profile_flags){0});
  return &s->profiles.items[index];
}

static void open_profile(void *target, const char *name, const char *value) {
  settings *s = target;
  s->open_profile = (int)parse_integer(name, value, 0, MAX_PROFILES - 1);
  reach_profile(s, s->open_profile);
}

void add_profile_shapes(void *target, const char *name, const char *value) {
  settings *s = target;
  profile_flags *profile = reach_profile(s, s->open_profile);
  const char **text = strstr(name, "min") ? &profile->min : strstr(name, "opt") ? &profile->opt : &profile->max;
  *text = *text ? FORMAT("%s,%s", *text, value) : value;
}

#define AT(field) offsetof(settings, field)

const flag trtexec_flags[] = {
    FLAGS_HEADING("Model and engine"),
    {"--onnx", "FILE", FLAG_PATH, AT(onnx), "The ONNX model to build."},
    {"--saveEngine", "FILE", FLAG_PATH, AT(save_engine),
     "Write the engine. With --loadEngine, it is written as rebuilt for this device."},
    {"--loadEngine", "FILE", FLAG_PATH, AT(load_engine), "Run a saved engine. Build flags beside it do nothing."},
    {"--skipInference --buildOnly", NULL, FLAG_SWITCH, AT(skip_inference), "Stop after building or loading."},
    {"--getPlanVersionOnly", NULL, FLAG_SWITCH, AT(plan_version_only),
     "Print the release that built the loaded engine, and stop."},

    FLAGS_HEADING("Shapes and formats"),
    {"--minShapes", "SHAPES", FLAG_CALL, 0,
     "The smallest input shapes, as in image:1x3x224x224,length:1. In a name, * stands for any text.",
     .call = add_profile_shapes},
    {"--optShapes", "SHAPES", FLAG_CALL, 0, "The input shapes to tune for.", .call = add_profile_shapes},
    {"--maxShapes", "SHAPES", FLAG_CALL, 0,
     "The largest input shapes. With no shape flag, a dynamic dimension has no bound.", .call = add_profile_shapes},
    {"--shapes", "SHAPES", FLAG_TEXT, AT(shapes),
     "The input shapes to run with (default: those tuned for). Alone, it also sets the three above."},
    {"--profile", "N", FLAG_CALL, 0, "The shape flags that follow belong to profile N. Profiles count from 0.",
     .call = open_profile},
    {"--useProfile", "N", FLAG_INTEGER, AT(use_profile), "The profile to run with (default 0).", 0, MAX_PROFILES - 1},
    {"--inputIOFormats", "FORMATS", FLAG_TEXT, AT(input_formats),
     "The type and layout of the engine's inputs, as in fp16:chw. Give one for all, or one each."},
    {"--outputIOFormats", "FORMATS", FLAG_TEXT, AT(output_formats), "The same for outputs."},

    FLAGS_HEADING("Precision"),
    {"--fp16", NULL, FLAG_SWITCH, AT(fp16),
     "Allow FP16 matrix operands and stored tensors. Inputs and outputs keep their types."},
    {"--bf16", NULL, FLAG_SWITCH, AT(bf16), "The same for BF16."},
    {"--noTF32 --fp32", NULL, FLAG_SWITCH, AT(no_tf32),
     "Keep FP32 matrix operands whole on a GPU, instead of rounding them to TF32."},
    {"--int8", NULL, FLAG_SWITCH, AT(int8),
     "Allow INT8 where a scale is known: from Q/DQ nodes, --calib or --calibData."},
    {"--best", NULL, FLAG_SWITCH, AT(best), "The same as --fp16 --int8."},
    {"--fp8", NULL, FLAG_SWITCH, AT(fp8),
     "Allow FP8 (E4M3) where --calib or --calibData gives a scale. With --int8 too, only for the layers that "
     "--layerPrecisions names."},
    {"--int4", NULL, FLAG_SWITCH, AT(int4), "Accepted: quantised weights need no flag."},
    {"--stronglyTyped", NULL, FLAG_SWITCH, AT(strongly_typed),
     "Use the model's own types, and cancel the precision switches."},
    {"--calib", "FILE", FLAG_PATH, AT(calib), "A calibration cache to read. It is never written."},
    {"--calibData", "DIR", FLAG_PATH, AT(calib_data),
     "Calibrate on samples: a .npy file each, or a folder each as for --loadInputs. The value random is for timing "
     "only."},
    {"--calibMethod", "METHOD", FLAG_TEXT, AT(calib_method),
     "How --calibData chooses ranges: mse (the default), entropy, minmax, or percentile[:99.99]."},
    {"--maxError", "E", FLAG_REAL, AT(max_error),
     "Widen layers until each output is within this relative error of FP32 on the samples of --calibData.", 0, 1},
    {"--noProbe", NULL, FLAG_SWITCH, AT(no_probe),
     "With --fp16, skip the run on the CPU that finds tensors too large for FP16."},
    {"--saveCalib", "FILE", FLAG_PATH, AT(save_calib), "Write the calibration cache."},
    {"--layerPrecisions", "NODE:TYPE,...", FLAG_TEXT, AT(layer_precisions),
     "The type that these ONNX nodes multiply in: fp32, fp16, bf16 or int8. In a name, * stands for any text."},
    {"--layerOutputTypes", "NODE:TYPE,...", FLAG_TEXT, AT(layer_output_types),
     "The type that these nodes' results are stored in."},
    {"--precisionConstraints", "none|prefer|obey", FLAG_TEXT, AT(precision_constraints),
     "Whether the two flags above are dropped, tried (the default), or must hold."},

    FLAGS_HEADING("Builder"),
    {"--builderOptimizationLevel", "N", FLAG_INTEGER, AT(optimization_level),
     "From 0 to 5 (default 3). Higher levels time more kernels; 0 times none.", 0, 5},
    {"--memPoolSize", "POOL:SIZE,...", FLAG_TEXT, AT(mem_pool_size),
     "workspace:SIZE limits one kernel's scratch memory. A size is in MiB, or ends in B, K, M or G."},
    {"--workspace", "SIZE", FLAG_TEXT, AT(workspace), "The same as --memPoolSize=workspace:SIZE."},
    {"--timingCacheFile", "FILE", FLAG_PATH, AT(timing_cache),
     "Kernel timings and code: read if the file exists, and written after the build."},
    {"--errorOnTimingCacheMiss", NULL, FLAG_SWITCH, AT(requires_timings),
     "Fail instead of timing a layer that is in neither the timing cache nor the user's cache folder."},
    {"--avgTiming", "N", FLAG_INTEGER, AT(timing_runs),
     "The runs behind the time of each kernel that comes close to winning (default 8).", 1, 1000},
    {"--tacticSources", "+LIB,-LIB", FLAG_TEXT, AT(tactic_sources),
     "+cublasLt and +cudnn also time those libraries' kernels, where they are installed. Both are off by default."},
    {"--noBuilderCache --noCompilationCache", NULL, FLAG_SWITCH, AT(no_cache),
     "Neither read nor write the user's cache folder."},
    {"--monitorMemory", NULL, FLAG_SWITCH, AT(monitor_memory), "Report the build's peak host memory."},
    {"--refit", NULL, FLAG_SWITCH, AT(always_so), "Accepted: every engine can be refitted."},
    {"--stripWeights --weightless --stripAllWeights", NULL, FLAG_SWITCH, AT(strip_weights),
     "Leave the model and its weights out of the saved engine. Loading it then needs --refitFromOnnx."},
    {"--refitFromOnnx", "FILE", FLAG_PATH, AT(refit_from), "Put this model's weights into the engine."},
    {"--markDebug", "TENSOR,...", FLAG_TEXT, AT(mark_debug), "Make these inner tensors outputs too."},
    {"--markUnfusedTensorsAsDebugTensors", NULL, FLAG_SWITCH, AT(mark_all_debug),
     "Make every inner tensor an output. This prevents most fusion."},
    {"--plugins --staticPlugins --dynamicPlugins", "FILE", FLAG_LIST, AT(plugins),
     "A plugin library written for Ingot's C API. Repeatable."},

    FLAGS_HEADING("Device"),
    {"--device", "DEVICE", FLAG_TEXT, AT(device),
     "A GPU's index, or cpu (default: GPU 0, or the CPU where there is none). Also reference, or an instruction set "
     "such as avx2."},
    {"--cpuThreads", "N", FLAG_INTEGER, AT(cpu_threads),
     "Threads for each context on the CPU (default: the cores that the process may use).", 0, 4096},
    {"--target", "sm_NN", FLAG_TEXT, AT(target),
     "Build for a GPU that need not be present, choosing kernels by the cost model. Nothing is run."},
    {"--useDLACore", "N", FLAG_INTEGER, AT(dla_core), "Ingot has no DLA back end, so this needs --allowGPUFallback.",
     -1, INT_MAX},
    {"--allowGPUFallback", NULL, FLAG_SWITCH, AT(gpu_fallback), "Run on the GPU what was meant for the DLA."},
    {"--buildDLAStandalone", NULL, FLAG_SWITCH, AT(dla_standalone),
     "Fails, and prints the command that builds for the GPU."},

    FLAGS_HEADING("Running"),
    {"--loadInputs", "NAME:FILE,...", FLAG_PATH, AT(load_inputs),
     "Input values, as raw bytes or as .npy or .pb files, which bring their shapes. Or one folder of input_0, input_1, "
     "... (.npy or .pb). The rest are random."},
    {"--iterations", "N", FLAG_INTEGER, AT(iterations), "Measure at least N runs (default 10).", 0, INT_MAX},
    {"--duration", "SECONDS", FLAG_REAL, AT(duration),
     "Measure for at least this long (default 3); -1 runs until Ctrl-C.", -1, 1e9},
    {"--warmUp", "MS", FLAG_REAL, AT(warm_up), "Run unmeasured for this long first (default 200).", 0, 1e9},
    {"--sleepTime", "MS", FLAG_REAL, AT(sleep_time), "Wait before the first run.", 0, 1e9},
    {"--idleTime", "MS", FLAG_REAL, AT(idle_time), "Wait between runs.", 0, 1e9},
    {"--infStreams --streams", "N", FLAG_INTEGER, AT(streams),
     "Run N contexts side by side, each with its own buffers (default 1).", 1, 1024},
    {"--threads", NULL, FLAG_SWITCH, AT(threads),
     "Drive each context from its own host thread. On the CPU that is always so."},
    {"--noDataTransfers", NULL, FLAG_SWITCH, AT(no_transfers),
     "Copy the inputs once before and the outputs once after, untimed."},
    {"--exposeDMA", NULL, FLAG_SWITCH, AT(expose_dma), "Do not overlap one run's copies with another's compute."},
    {"--useSpinWait", NULL, FLAG_SWITCH, AT(spin_wait), "Wait for the GPU by spinning."},
    {"--useCudaGraph", NULL, FLAG_SWITCH, AT(always_so), "Accepted: runs are always replayed as CUDA graphs."},
    {"--noSpinWait --includeDataTransfers", NULL, FLAG_SWITCH, AT(always_so), "Accepted: these are the defaults."},
    {"--timeDeserialize", NULL, FLAG_SWITCH, AT(time_deserialize), "Time loading the engine from memory, and stop."},
    {"--timeRefit", NULL, FLAG_SWITCH, AT(time_refit), "Time a refit with the engine's own weights."},

    FLAGS_HEADING("Reporting"),
    {"--verbose -v", NULL, FLAG_SWITCH, AT(verbose), "Also print [V] lines."},
    {"--avgRuns", "N", FLAG_INTEGER, AT(avg_runs), "Runs for each 'Average on' line (default 10).", 1, INT_MAX},
    {"--percentile", "P,...", FLAG_TEXT, AT(percentiles), "The percentiles to show (default 90,95,99)."},
    {"--dumpOutput", NULL, FLAG_SWITCH, AT(dump_output), "Log the last run's outputs."},
    {"--exportOutput", "FILE", FLAG_PATH, AT(export_output), "Write them as JSON."},
    {"--saveOutputs", "DIR", FLAG_PATH, AT(save_outputs), "Write them as output_0.npy, output_1.npy, ..."},
    {"--dumpRawBindingsToFile", NULL, FLAG_SWITCH, AT(dump_raw),
     "Write the last run's inputs and outputs as raw files in the current folder."},
    {"--saveDebugTensors", "TENSOR:FILE,...", FLAG_TEXT, AT(save_debug),
     "Write these outputs or marked tensors as raw files."},
    {"--saveAllDebugTensors", "FORMAT,...", FLAG_TEXT, AT(save_all_debug),
     "Write every output and marked tensor in the current folder: summary, numpy, string or raw."},
    {"--exportTimes", "FILE", FLAG_PATH, AT(export_times), "Write each run's timings as JSON."},
    {"--dumpProfile", NULL, FLAG_SWITCH, AT(dump_profile),
     "Log each layer's time, kernel, work and share of the roofline."},
    {"--exportProfile", "FILE", FLAG_PATH, AT(export_profile), "Write the same as JSON."},
    {"--separateProfileRun", NULL, FLAG_SWITCH, AT(always_so),
     "Accepted: layers are always timed in a pass of their own."},
    {"--exportReport", "FILE", FLAG_PATH, AT(export_report),
     "Write one HTML page with the fused graph, the kernels, the roofline and the latencies."},
    {"--exportTrace", "FILE", FLAG_PATH, AT(export_trace),
     "Write a timeline of the runs and the layers, which Perfetto opens."},
    {"--dumpLayerInfo", NULL, FLAG_SWITCH, AT(dump_layer_info), "Log the layers after fusion."},
    {"--exportLayerInfo", "FILE", FLAG_PATH, AT(export_layer_info), "Write them as JSON."},
    {"--profilingVerbosity --nvtxMode", "layer_names_only|detailed|none|default|verbose", FLAG_TEXT,
     AT(profiling_verbosity),
     "With detailed or verbose, layer information has tensors and kernels too. It works on any engine."},
    {"--dumpOptimizationProfile", NULL, FLAG_SWITCH, AT(dump_ranges), "Log each input's range of shapes."},
    {"--dumpRefit", NULL, FLAG_SWITCH, AT(dump_refit), "List the weights that a refit replaces."},
    {"--dumpIR", "[PASS]", FLAG_TEXT, AT(dump_ir),
     "Print the compiler's graph after each pass, or after those whose names contain PASS."},
    {"--dumpKernels", "[DIR]", FLAG_TEXT, AT(dump_kernels),
     "Print the source of each generated kernel, or write it into DIR."},

    FLAGS_HEADING("Accepted, with a warning that they have no effect"),
    {"--explicitBatch --explicitPrecision", NULL, FLAG_IGNORED, 0, "An ONNX model states its batch size and types."},
    {"--batch --maxBatch", "N", FLAG_IGNORED, 0, "Use --shapes and --maxShapes."},
    {"--uffInput --output", "NAMES", FLAG_IGNORED, 0, "It is for UFF and Caffe models."},
    {"--uffNHWC", NULL, FLAG_IGNORED, 0, "It is for UFF models."},
    {"--minShapesCalib --optShapesCalib --maxShapesCalib --calibProfile", "VALUE", FLAG_IGNORED, 0,
     "Calibration samples bring their own shapes."},
    {"--sparsity", "disable|enable|force", FLAG_IGNORED, 0, "Weights are treated as dense."},
    {"--minTiming --maxTactics --l2LimitForTiling --tilingOptimizationLevel --maxAuxStreams", "N", FLAG_IGNORED, 0,
     "The tuner decides; --builderOptimizationLevel sets its effort."},
    {"--heuristic", NULL, FLAG_IGNORED, 0, "--builderOptimizationLevel=0 builds without timing kernels."},
    {"--distributiveIndependence", NULL, FLAG_IGNORED, 0, "Equal batch items always give equal results."},
    {"--preview --decomposableAttentions", "NAMES", FLAG_IGNORED, 0,
     "It steers a part of TensorRT that Ingot does not have."},
    {"--directIO --asyncFileReader --pluginInstanceNorm --pi --enablePluginOverride --ignoreParsedPluginLibs", NULL,
     FLAG_IGNORED, 0, "It steers a part of TensorRT that Ingot does not have."},
    {"--setPluginsToSerialize", "FILE", FLAG_IGNORED, 0,
     "An engine never holds a plugin library; name it with --plugins when loading."},
    {"--allowWeightStreaming --weightStreamingBudget", "[SIZE]", FLAG_IGNORED, 0, "Weights stay on the device."},
    {"--versionCompatible --vc --excludeLeanRuntime", NULL, FLAG_IGNORED, 0, "Every engine loads in later releases."},
    {"--hardwareCompatibilityLevel", "none|ampere+|sameComputeCapability", FLAG_IGNORED, 0,
     "Every engine loads on any device."},
    {"--runtimePlatform", "SameAsBuild|WindowsAMD64", FLAG_IGNORED, 0, "Ingot runs on Linux."},
    {"--useRuntime --leanDLLPath --tempdir --tempfileControls", "VALUE", FLAG_IGNORED, 0,
     "There is one runtime, and it writes no executables."},
    {"--layerDeviceTypes --uint8AsymmetricQuantizationDLA --reportCapabilityDLA --adjustForDLA", "[VALUE]",
     FLAG_IGNORED, 0, "Ingot has no DLA back end."},
    {"--dumpKernelText --cpuOnly --remoteAutoTuningConfig --safetyPlugins", "[VALUE]", FLAG_IGNORED, 0,
     "It is for safety builds. See --dumpKernels and --device=cpu."},
    {"--useManagedMemory --persistentCacheRatio --allocationStrategy", "[VALUE]", FLAG_IGNORED, 0,
     "Ingot plans device memory itself."},
    {"--noCudaGraph", NULL, FLAG_IGNORED, 0, "Runs are always replayed as CUDA graphs."},

    FLAGS_HEADING("Refused"),
    {"--uff --deploy --model", "FILE", FLAG_REFUSED, 0,
     "Ingot reads only ONNX models: convert the model, and name it with --onnx."},
    {"--safe --restricted --consistency", NULL, FLAG_REFUSED, 0, "Ingot is not certified for safety use."},
    {0},
};

settings *default_settings(int argc, char **argv) {
  settings *s = NEW(settings, 1);
  *s = (settings){.optimization_level = 3,
                  .timing_runs = 8,
                  .dla_core = -1,
                  .iterations = 10,
                  .streams = 1,
                  .duration = 3,
                  .warm_up = 200,
                  .avg_runs = 10,
                  .percentiles = "90,95,99",
                  .scales = NEW(ing_file, 1)};
  for (int i = 0; i < argc; i++) PUSH(s->arguments, argv[i]);
  return s;
}

static const char *quoted_for_shell(const char *word) {
  static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=:,./";
  if (*word && word[strspn(word, plain)] == '\0') return word;
  ing_text text = {.arena = arena};
  for (; *word; word++) ing_text_append(&text, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
  return FORMAT("'%s'", ing_text_string(&text));
}

static const char *command_without_dla(const settings *s) {
  strings kept = {0};
  for (int i = 0; i < s->arguments.count; i++) {
    const char *word = s->arguments.items[i];
    if (strstr(word, "--useDLACore") != word && strstr(word, "--buildDLAStandalone") != word) {
      PUSH(kept, quoted_for_shell(word));
    }
  }
  return join(kept, " ");
}

static void resolve_device(settings *s) {
  if (s->dla_standalone) {
    fail(FORMAT("build for the GPU instead: %s", command_without_dla(s)),
         "Ingot has no DLA back end, so it cannot make a file that cuDLA loads");
  }
  if (s->dla_core >= 0 && !s->gpu_fallback) {
    fail("add --allowGPUFallback to run every layer on the GPU, or drop --useDLACore", "Ingot has no DLA back end");
  }
  if (s->dla_core >= 0) log_warning("Ingot has no DLA back end: every layer falls back to the main device.");
  if (!s->target) return;
  if (s->device) fail("keep one of them", "--target and --device both choose the device");
  if (strncmp(s->target, "sm_", 3) != 0)
    fail("name a GPU architecture, such as sm_90", "--target cannot be '%s'", s->target);
  s->device = s->target;
  s->skip_inference = true;
}

static void resolve_precision(settings *s) {
  if (s->best && s->strongly_typed) fail("keep one of them", "--best and --stronglyTyped contradict each other");
  if (s->best) s->fp16 = s->int8 = true;
  if (s->strongly_typed && (s->fp16 || s->bf16 || s->int8 || s->fp8)) {
    log_warning("--stronglyTyped cancels --fp16, --bf16, --int8 and --fp8.");
    s->fp16 = s->bf16 = s->int8 = s->fp8 = false;
  }
  if (s->precision_constraints && strcasecmp(s->precision_constraints, "none") == 0 &&
      (s->layer_precisions || s->layer_output_types)) {
    log_warning("--precisionConstraints=none drops --layerPrecisions and --layerOutputTypes.");
    s->layer_precisions = s->layer_output_types = NULL;
  }
}

void resolve_settings(settings *s) {
  if (!s->onnx && !s->load_engine) {
    fail("name a model with --onnx=FILE, or an engine with --loadEngine=FILE",
         "Model missing or format not recognized");
  }
  if (s->duration < 0 && s->duration != -1)
    fail("give a time in seconds, or -1", "--duration cannot be %g", s->duration);
  if (s->load_engine && s->save_calib) log_warning("Nothing is built, so --saveCalib writes nothing.");
  if (s->dump_kernels) s->dump_kernels = expand_home(s->dump_kernels);
  s->marked = split(s->mark_debug, ',');
  resolve_device(s);
  resolve_precision(s);
}
