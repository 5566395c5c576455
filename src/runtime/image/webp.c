// WebP, by libwebp.
#include "runtime/image/image.h"

typedef struct library {
  int (*get_info)(const uint8_t *bytes, size_t size, int *out_width, int *out_height);
  uint8_t *(*decode_rgb_into)(const uint8_t *bytes, size_t size, uint8_t *out, size_t out_size, int row_bytes);
} library;

ing_image ing_read_webp(const ing_host_op *call, ing_image_file *file) {
  static const ing_entry_point entry_points[] = {{"WebPGetInfo", offsetof(library, get_info)},
                                                 {"WebPDecodeRGBInto", offsetof(library, decode_rgb_into)}};
  library webp;
  ing_open_image_library(call, "libwebp.so.7", entry_points, ING_COUNT_OF(entry_points), &webp);
  int width = 0, height = 0;
  if (!webp.get_info(file->bytes, file->size, &width, &height)) return (ing_image){0};
  const size_t size = (size_t)height * width * 3;
  uint8_t *pixels = ING_NEW(call->arena, uint8_t, size);
  return (ing_image){height, width, 3, webp.decode_rgb_into(file->bytes, file->size, pixels, size, 3 * width)};
}
