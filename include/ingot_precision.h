// Low precision by measurement: INT8 scales, calibration, and keeping the error within a bound. See ingot.h first.
#ifndef INGOT_PRECISION_H
#define INGOT_PRECISION_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

// The INT8 scale of the tensor of this exact name: its largest magnitude over 127. 0 leaves it in floating point.
// "name[*]" and "name[7]" give a matmul's input a scale for its last axis's channels, and a larger one for channel 7.
// Scales count only with INGOT_OPTION_INT8 or INGOT_OPTION_FP8, or for an input or output whose format is int8.
INGOT_API ingot_error *ingot_options_set_scale(ingot_options *options, const char *tensor, float scale);
// Sets the scales in a calibration cache, which is text in TensorRT's format. Names that the model lacks are skipped,
// but some name must match. A failure names the line, and sets nothing.
INGOT_API ingot_error *ingot_options_read_calibration(ingot_options *options, ingot_model *model, const void *cache,
                                                      size_t size);

// Runs a model on samples, in float32 on the CPU, and gathers the distribution of each tensor that could be INT8.
// It belongs to one thread at a time.
typedef struct ingot_calibrator ingot_calibrator;

typedef enum ingot_calibration {
  INGOT_CALIBRATE_LEAST_SQUARES,  // the range with the least squared error
  INGOT_CALIBRATE_ENTROPY,        // the range that loses the least information
  INGOT_CALIBRATE_MIN_MAX,        // the whole range
  INGOT_CALIBRATE_PERCENTILE,     // the range that holds `percentile` of the elements, such as 99.99
} ingot_calibration;

// Of the options, which may be NULL, only the progress callback counts.
INGOT_API ingot_error *ingot_calibrator_create(ingot_model *model, const ingot_options *options,
                                               ingot_calibrator **out_calibrator);
INGOT_API void ingot_calibrator_destroy(ingot_calibrator *calibrator);
// One value for each of the model's inputs, in the model's own types. Shapes may differ between samples.
INGOT_API ingot_error *ingot_calibrator_add(ingot_calibrator *calibrator, const ingot_value *inputs);
// A calibration cache for the samples so far, followed by a zero byte. Free it with ingot_bytes_free.
INGOT_API ingot_error *ingot_calibrator_write(ingot_calibrator *calibrator, ingot_calibration method, double percentile,
                                              char **out_cache, size_t *out_size);

// Widens nodes until each floating-point output is within `max_error` (relative L2) of float32's on the samples, and
// adds their precisions to the options. No node is widened that the search could leave narrow. `samples` holds the
// model's inputs for one sample after another. `out_choice` gets the choice as "node:fp32,node:fp32", which may be
// empty; free it with ingot_bytes_free. This builds and runs many engines on the device.
INGOT_API ingot_error *ingot_options_limit_error(ingot_options *options, ingot_device *device, ingot_model *model,
                                                 const ingot_value *samples, size_t sample_count, double max_error,
                                                 char **out_choice);

#ifdef __cplusplus
}
#endif

#endif
