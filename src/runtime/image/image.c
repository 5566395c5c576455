// ImageDecoder: tells the format by the file's first bytes, and puts the channels in the order that the node asks for.
#include "runtime/image/image.h"

#include <dlfcn.h>
#include <limits.h>
#include <stb/stb_image.h>
#include <string.h>

void ing_open_image_library(const ing_host_op *call, const char *name, const ing_entry_point *entry_points, int count,
                            void *out_functions) {
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  const bool is_usable = library && !ing_load_entry_points(library, entry_points, count, out_functions);
  if (library) dlclose(library);
  if (is_usable) return;
  ing_status status =
      ing_operation_error(call->op, ING_UNSUPPORTED, "an image of this format needs the library %s", name);
  ing_raise(call->arena, ing_with_remedy(status, "install it, or convert the image to PNG or JPEG"));
}

size_t ing_take_image_bytes(ing_image_file *file, void *out, size_t wanted) {
  if (file->position >= file->size) return 0;
  const size_t left = file->size - file->position, taken = wanted < left ? wanted : left;
  memcpy(out, file->bytes + file->position, taken);
  file->position += taken;
  return taken;
}

static ing_image read_by_stb(const ing_host_op *call, const ing_image_file *file) {
  int width = 0, height = 0, channels = 0;
  uint8_t *pixels = stbi_load_from_memory(file->bytes, (int)file->size, &width, &height, &channels, 3);
  if (pixels) ing_arena_defer(call->arena, stbi_image_free, pixels);
  return (ing_image){height, width, 3, pixels};
}

static ing_image read_image(const ing_host_op *call, ing_image_file *file) {
  enum { MAGIC_BYTES = 4 };
  static const struct {
    size_t offset;
    const char *magic;
    ing_image (*read)(const ing_host_op *call, ing_image_file *file);
  } formats[] = {
      {8, "WEBP", ing_read_webp},
      {0, "II*\0", ing_read_tiff},
      {0, "MM\0*", ing_read_tiff},
      {0, "II+\0", ing_read_tiff},
      {0, "MM\0+", ing_read_tiff},
      {4, "jP  ", ing_read_jpeg2000},
      {0, "\xff\x4f\xff\x51", ing_read_jpeg2000},
  };
  for (int i = 0; i < ING_COUNT_OF(formats); i++) {
    if (file->size >= formats[i].offset + MAGIC_BYTES &&
        memcmp(file->bytes + formats[i].offset, formats[i].magic, MAGIC_BYTES) == 0) {
      return formats[i].read(call, file);
    }
  }
  return read_by_stb(call, file);
}

void ing_run_image_decoder(const ing_host_op *call) {
  const ingot_value *file = &call->inputs[0];
  if (file->dtype != INGOT_UINT8 || file->shape.rank != 1 || file->shape.dims[0] > INT_MAX) {
    ing_host_op_fail(call, ING_INVALID_ARGUMENT, "its input must be the bytes of a file, as a uint8 vector");
  }
  const char *format = ing_host_op_text(call, "pixel_format", "RGB");
  const bool is_gray = strcmp(format, "Grayscale") == 0, is_bgr = strcmp(format, "BGR") == 0;
  if (!is_gray && !is_bgr && strcmp(format, "RGB") != 0) {
    ing_host_op_fail(call, ING_INVALID_MODEL, "'pixel_format' must be RGB, BGR or Grayscale, not '%s'", format);
  }
  // The libraries keep the file's address until the arena closes them.
  const ing_image_file whole = {file->data, (size_t)file->shape.dims[0]};
  const ing_image image = read_image(call, ing_arena_copy(call->arena, &whole, 1, sizeof whole));
  if (!image.pixels) {
    ing_host_op_fail(call, ING_UNSUPPORTED,
                     "the image is not a readable JPEG, JPEG 2000, PNG, BMP, GIF, PNM, TIFF or WebP file");
  }
  uint8_t *pixels =
      ing_host_op_output(call, 0, INGOT_UINT8, &(ingot_shape){3, {image.height, image.width, is_gray ? 1 : 3}});
  for (int64_t i = 0; i < image.height * image.width; i++) {
    const uint8_t *rgb = image.pixels + i * image.pixel_bytes;
    if (is_gray) {
      // ITU-R BT.601 luma, in 16-bit fixed point.
      pixels[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16);
    } else {
      for (int c = 0; c < 3; c++) pixels[3 * i + c] = rgb[is_bgr ? 2 - c : c];
    }
  }
}
