// Small ONNX models for the tests of the public API. Each call makes a new one, which the caller destroys.
#pragma once

#include "ingot.h"

// y = Relu(x w), with x [n, 4]. w is `scale` times the identity; `padding` floats of unused weights make the file
// large.
ingot_model *scaling_model(float scale, int padding);
ingot_model *scaling_model_of(const char *x_dims, float scale, int padding);  // "n m 4"
// y = a + b, both [n, 2].
ingot_model *sum_model(void);
// y = [10, 20, 30][index], in a node called "lookup".
ingot_model *lookup_model(void);
// y = NonZero(x), with x [n].
ingot_model *nonzero_model(void);
// y = Reshape(x, size), with x [n] and size int64 [2].
ingot_model *reshape_model(void);
// y = Neg(x), of this type and with these dimensions, given as words.
ingot_model *negation_model(ingot_dtype dtype, const char *dims);
// Doubles x [n] `turns` times, giving y, and each turn's value in `rows`.
ingot_model *doubling_model(void);
// y = words [n] + "!", and `parts`, a sequence of its elements.
ingot_model *text_model(void);

// Builds for the CPU with one thread, and destroys the model.
ingot_engine *build_engine(ingot_model *model, const ingot_options *options);
// Likewise, and leaves the context as the only owner of the rest.
ingot_context *make_context(ingot_model *model, const ingot_options *options);
// Checks that an engine of scaling_model scales by this much.
void assert_scales(ingot_engine *engine, float scale);

#define SHAPE(...) (&(ingot_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
void assert_shape(const ingot_shape *got, const ingot_shape *expected);
