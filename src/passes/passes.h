// The passes that turn an imported graph into the one that is scheduled. They change what is computed only by
// rounding, and narrow a type only where the options allow it.
#pragma once

#include "base/log.h"
#include "ir/graph.h"

// An activation that is expected to pass this is too near float16's limit of 65,504 for other inputs to be safe.
#define ING_FLOAT16_ROOM 8000.0
#define ING_FLOAT16_LEAST_NORMAL 0x1p-14

// The user's choice of type for the model's nodes whose names match `pattern`, in which '*' stands for any text.
typedef struct ing_layer_type {
  const char *pattern;
  ing_dtype dtype;  // ING_F32, ING_F16, ING_BF16; or ING_I8 or ING_F8E4M3, which need a scale
} ing_layer_type;

// Calibration lists the means of a tensor's channels as the scale of "tensor[means 0123fedc...]": each is an int16 in
// hex, and the scale is their unit.
#define ING_MEANS_MARK "[means "
#define ING_MEAN_DIGITS 4

typedef struct ing_channel_means {
  const char *digits;
  int64_t count;
  double unit;
} ing_channel_means;

// Returns the length of the tensor's own name; or 0 if this is any other scale.
size_t ing_parse_means(const char *name, double scale, ing_channel_means *out);

// Starts as {0}, which keeps every type as the model states it.
typedef struct ing_pass_options {
  bool fp16, bf16;       // float32 activations and weights may be narrowed; with both, float16 where its range will do
  bool keeps_floats;     // the device stores no narrow floats and multiplies no float16, whatever is asked
  bool has_cheap_steps;  // a step costs nothing to start, so a merge must save traffic to be worth a copy of weights
  bool defers_folding;   // of large constants, until the back end reads them
  bool packs_weights;    // else weights that alone are quantised are expanded
  bool multiplies_halves;                  // else two quantised activations are multiplied in floating point
  bool pads_with_zero_point;               // else such padding is written out before a convolution
  bool sorts_whole_rows;                   // however few elements are wanted
  bool feeds_stages;                       // the outputs go on to further work, which may round or compare them
  bool multiplies_fp8;                     // else float8 operands are dequantised first
  const ing_layer_type *layer_precisions;  // the type that a node multiplies in; the last match wins
  int layer_precision_count;
  const ing_layer_type *layer_output_types;  // the type that a node's result is stored in
  int layer_output_type_count;
  bool obey;  // a precision that cannot be had is an error

  ing_dtype scaled_type;  // what a layer whose input has a scale multiplies: ING_I8 or ING_F8E4M3

  // Each is NULL, or leads from the names of the model's tensors to doubles.
  const ing_table *scales;      // largest magnitudes over 127
  const ing_table *magnitudes;  // the largest that a probe run saw, where that was too large or small for float16

  const ing_table *means;  // to ing_channel_means; not NULL if `scales` is not

  const ing_log *log;  // may be NULL; its `dump` gets the graph as imported and after each pass
} ing_pass_options;

// Raises in the graph's arena. Nodes are replaced: find them again through graph->inputs and graph->outputs, whose
// order, types and shapes stay as they were.
void ing_run_passes(ing_graph *graph, const ing_pass_options *options);
