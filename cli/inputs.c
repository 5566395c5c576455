// Fills each input from a file, from the shape flags or at random.
#include "inputs.h"

#include <string.h>
#include <unistd.h>

ingot_value fit_input_type(const ingot_tensor_info *info, const ingot_value *value, const char *path) {
  if (value->dtype == info->dtype) return *value;
  const char *wanted = ingot_dtype_name(info->dtype);
  if (is_float(value->dtype) != is_float(info->dtype) || value->dtype == INGOT_STRING || info->dtype == INGOT_STRING) {
    fail(FORMAT("save the values as %s", wanted), "'%s' holds %s, but input '%s' is %s", path,
         ingot_dtype_name(value->dtype), info->name, wanted);
  }
  const ingot_value converted = convert_value(value, info->dtype);
  ingot_difference lost;
  check(ingot_compare(&converted, value, 0, 0, &lost));
  if (is_float(info->dtype) ? lost.not_finite : lost.outside) {
    fail("scale the values down, or give the input a wider type",
         "'%s' holds values that do not fit input '%s', which is %s", path, info->name, wanted);
  }
  log_verbose("Converted '%s' from %s to %s", path, ingot_dtype_name(value->dtype), wanted);
  return converted;
}

static ingot_value read_raw(const ingot_tensor_info *info, const ingot_shape *shape, const char *path) {
  if (info->dtype == INGOT_STRING)
    fail("give it as a .pb file", "input '%s' holds strings, which have no raw form", info->name);
  const ing_file file = ing_arena_map_file(arena, path);
  const size_t expected = ingot_tensor_bytes(info, shape);
  if (file.size == expected) return unpack_layout(info, shape, file.bytes);
  if (info->dtype == INGOT_INT64 && info->layout == INGOT_CHW && file.size == expected / 2) {
    log_warning("'%s' has the size of int32 values: widening them for the int64 input '%s'", path, info->name);
    return convert_value(&(ingot_value){.dtype = INGOT_INT32, .shape = *shape, .data = file.bytes}, INGOT_INT64);
  }
  fail("give the shape with --shapes, or use a .npy file, which brings its shape and type",
       "Unexpected file size for input file: '%s' has %zu bytes, but input '%s' (%s, %s) takes %zu", path, file.size,
       info->name, ingot_dtype_name(info->dtype), shape_text(shape, "x"), expected);
}

// For a shape tensor, this gives its values.
static ingot_shape typical_shape(const ingot_engine *engine, int profile, int index) {
  const ingot_tensor_info *info = ingot_engine_tensor(engine, index);
  ingot_range range;
  check(ingot_engine_range(engine, profile, index, &range));
  if (range.opt.rank < 0) fail("give it with --shapes", "the model does not state the rank of input '%s'", info->name);
  for (int axis = 0; axis < range.max.rank; axis++) {
    if (range.max.dims[axis] >= 0) continue;
    log_warning(
        "Dynamic dimensions required for input: %s, but no shapes were provided. Running with: %s\n"
        "  to choose, write --shapes=%s:DIMS",
        info->name, shape_text(&range.opt, "x"), info->name);
    break;
  }
  return range.opt;
}

static ingot_value shape_tensor_value(const ingot_tensor_info *info, const ingot_shape *values) {
  ingot_value value = {.dtype = INGOT_INT64, .shape = info->shape};
  if (ingot_shape_count(&value.shape) < 0) value.shape = (ingot_shape){1, {values->rank}};
  if (ingot_shape_count(&value.shape) != values->rank) {
    fail("for a shape tensor, --shapes gives the values", "input '%s' is %s, but got the values %s", info->name,
         tensor_type_text(info), shape_text(values, "x"));
  }
  value.data = ing_arena_copy(arena, values->dims, (size_t)values->rank, sizeof *values->dims);
  return fit_input_type(info, &value, "--shapes");
}

static ingot_value make_input(const ingot_engine *engine, int index, const char *path, input_request *request) {
  const ingot_tensor_info *info = ingot_engine_tensor(engine, index);
  const char *dims = find_value(request->shapes, info->name);
  if (path) log_step("Using values loaded from %s for input %s", path, info->name);
  if (info->kind == INGOT_SEQUENCE) {
    if (path) fail("use the C or Python API", "input '%s' is a sequence, which a file cannot give", info->name);
    log_warning("Using an empty sequence for input %s", info->name);
    return (ingot_value){.kind = INGOT_SEQUENCE, .dtype = info->dtype};
  }
  if (path && is_tensor_file(path)) {
    const ingot_value value = read_tensor_file(path);
    const ingot_shape stated = dims && !info->is_shape_tensor ? parse_shape("--shapes", dims) : value.shape;
    if (!shapes_equal(&stated, &value.shape)) {
      log_warning("Running with the shape of '%s', %s, instead of %s", path, shape_text(&value.shape, "x"), dims);
    }
    return fit_input_type(info, &value, path);
  }
  if (path && info->is_shape_tensor) return read_raw(info, &info->shape, path);
  const ingot_shape shape = dims ? parse_shape("--shapes", dims) : typical_shape(engine, request->profile, index);
  for (int axis = 0; axis < shape.rank && !info->is_shape_tensor; axis++) {
    if (shape.dims[axis] < 0)
      fail("give a size for each axis", "input '%s' cannot run with the shape %s", info->name, dims);
  }
  if (path) return read_raw(info, &shape, path);
  if (info->is_shape_tensor) return shape_tensor_value(info, &shape);
  log_step("Using random values for input %s", info->name);
  return random_value(info->dtype, &shape, &request->seed, request->low, request->high);
}

static pairs files_in_folder(const char *folder, strings names) {
  pairs files = {0};
  for (int i = 0; i < names.count; i++) {
    const char *path = find_numbered_file(folder, "input", i);
    if (!path) {
      fail("number the files from 0, in the order of the model's inputs",
           "'%s' has no input_%d.npy or input_%d.pb for input '%s'", folder, i, i, names.items[i]);
    }
    PUSH(files, (pair){names.items[i], path});
  }
  const char *extra = find_numbered_file(folder, "input", names.count);
  if (extra)
    fail("check that the folder belongs to this model", "'%s' is one more than the %d inputs", extra, names.count);
  return files;
}

// A value without a name. One that is a file may hold any character.
static bool is_bare_path(const char *spec) { return spec && (!strchr(spec, ':') || access(spec, F_OK) == 0); }

static pairs input_files(const char *spec, strings names) {
  if (spec && is_folder(spec)) return files_in_folder(spec, names);
  if (!is_bare_path(spec)) return parse_files("--loadInputs", spec);
  if (names.count != 1) {
    fail("write --loadInputs=NAME:FILE,... or name a folder that exists", "--loadInputs: '%s' is not a folder", spec);
  }
  pairs files = {0};
  PUSH(files, (pair){names.items[0], spec});
  return files;
}

strings input_paths(const char *spec) {
  strings paths = {0};
  if (spec && is_folder(spec)) {
    for (int i = 0; find_numbered_file(spec, "input", i); i++) PUSH(paths, find_numbered_file(spec, "input", i));
  } else if (is_bare_path(spec)) {
    PUSH(paths, spec);
  } else {
    const pairs files = parse_files("--loadInputs", spec);
    for (int i = 0; i < files.count; i++) PUSH(paths, files.items[i].value);
  }
  return paths;
}

tensors make_inputs(const ingot_engine *engine, const input_request *request) {
  strings names = {0};
  for (int i = 0; i < ingot_engine_describe(engine)->input_count; i++)
    PUSH(names, ingot_engine_tensor(engine, i)->name);
  const pairs files = input_files(request->files, names);
  require_known("--loadInputs", files, "input", names);
  require_known("--shapes", request->shapes, "input", names);
  input_request state = *request;
  tensors inputs = {0};
  for (int i = 0; i < names.count; i++) {
    const ingot_value value = make_input(engine, i, find_value(files, names.items[i]), &state);
    PUSH(inputs, (tensor){names.items[i], value});
  }
  return inputs;
}
