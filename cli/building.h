// Turns the settings into a device, build options and an engine. The arena owns what these return.
#pragma once

#include "settings.h"
#include "tensors.h"

ingot_device *open_device(const settings *s);
ingot_model *open_model(const char *path);
// Fails if `output`, which may be NULL, is one of the files of external data that the model at `path` reads.
void require_other_than_weights(const ingot_model *model, const char *path, const char *output);
// With the callbacks and caches, and, if there is a model, with every build flag.
ingot_options *make_options(const settings *s, ingot_model *model);
ingot_engine *build_engine(const settings *s, ingot_device *device, ingot_model *model);
ingot_engine *load_engine(const settings *s, ingot_device *device, ingot_model *weights);  // `weights` may be NULL
ingot_model *model_inside(const ingot_engine *engine);
ingot_model *own_model(ingot_model *model);
ingot_engine *own_engine(ingot_engine *engine);

strings input_names(const ingot_model *model);
void apply_calibration(const settings *s, ingot_device *device, ingot_model *model, ingot_options *options);
void apply_build_flags(const settings *s, ingot_model *model, ingot_options *options);
