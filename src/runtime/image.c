// ImageDecoder, for the formats that stb_image reads.
#include <limits.h>
#include <stb/stb_image.h>
#include <string.h>

#include "runtime/host_ops.h"

static void free_pixels(void *pixels) { stbi_image_free(pixels); }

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
  int width = 0, height = 0, channels = 0;
  uint8_t *rgb = stbi_load_from_memory(file->data, (int)file->shape.dims[0], &width, &height, &channels, 3);
  if (!rgb) ing_host_op_fail(call, ING_UNSUPPORTED, "the image is not a readable JPEG, PNG, BMP, GIF or PNM file");
  ing_arena_defer(call->arena, free_pixels, rgb);

  uint8_t *pixels = ing_host_op_output(call, 0, INGOT_UINT8, &(ingot_shape){3, {height, width, is_gray ? 1 : 3}});
  for (size_t i = 0; i < (size_t)height * width; i++, rgb += 3) {
    if (is_gray) {
      // ITU-R BT.601 luma, in 16-bit fixed point.
      pixels[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16);
    } else {
      for (int c = 0; c < 3; c++) pixels[3 * i + c] = rgb[is_bgr ? 2 - c : c];
    }
  }
}
