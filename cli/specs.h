// The small languages inside flag values: named lists, shapes, types, layouts and sizes.
#pragma once

#include "flags.h"

typedef struct pair {
  const char *name, *value;
} pair;
typedef ING_LIST(pair) pairs;

// "name:value", cut at the last colon. A name may be in single quotes. `what` names the flag in messages.
pair parse_pair(const char *what, const char *text);
pairs parse_pairs(const char *what, const char *text);  // separated by commas; `text` may be NULL

pairs parse_files(const char *what, const char *text);   // likewise, with a leading ~ expanded in each value
pairs parse_shapes(const char *what, const char *text);  // likewise, as in image:1x3x224x224

// Fails, showing an example, unless each item of such a list has a colon.
void require_form(const char *what, const char *text, const char *example);

// The value for `name`, or NULL. An exact name beats a pattern, and a later item beats an earlier one.
const char *find_value(pairs list, const char *name);
// Fails unless each name in the list matches one of `names`. `noun` is "input", "output" or "tensor".
void require_known(const char *what, pairs list, const char *noun, strings names);

ingot_shape parse_shape(const char *what, const char *text);  // "1x3x8x8", "[1,3,8,8]", "1,3,8,8" or "scalar"
const char *shape_text(const ingot_shape *shape, const char *separator);
bool shapes_equal(const ingot_shape *a, const ingot_shape *b);
const char *dims_text(const ingot_tensor_info *tensor);  // "batch, 3, 224, 224"

// "float32[batch, 3, 224, 224]", and the layout unless it is the plain one.
const char *tensor_type_text(const ingot_tensor_info *tensor);

ingot_dtype parse_dtype(const char *what, const char *text);  // "fp16" or "float16"
const char *dtype_short_name(ingot_dtype dtype);
bool is_float(ingot_dtype dtype);
ingot_layout parse_layout(const char *what, const char *text);

int64_t parse_size(const char *what, const char *text, double bare_unit);  // in bytes
const char *size_text(double bytes);                                       // "1.5 MiB"
