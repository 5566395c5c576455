// TIFF, by libtiff 4.5 or later, the first whose messages can be silenced for one file.
#include <stdarg.h>
#include <stdio.h>

#include "runtime/image/image.h"

enum { TAG_WIDTH = 256, TAG_HEIGHT = 257, TAG_EXTRA_SAMPLES = 338, TOP_LEFT = 1, PREMULTIPLIED = 1 };

typedef int message_handler(void *tiff, void *user, const char *module, const char *format, va_list args);
typedef ptrdiff_t transfer(void *file, void *bytes, ptrdiff_t size);

typedef struct library {
  void *(*new_options)(void);
  void (*free_options)(void *options);
  void (*on_error)(void *options, message_handler *handler, void *user);
  void (*on_warning)(void *options, message_handler *handler, void *user);
  void *(*open)(const char *name, const char *mode, void *file, transfer *read, transfer *write,
                uint64_t (*seek)(void *file, uint64_t offset, int whence), int (*close)(void *file),
                uint64_t (*size)(void *file), void *map, void *unmap, void *options);
  void (*close)(void *tiff);
  int (*get_field)(void *tiff, uint32_t tag, ...);
  int (*set_field)(void *tiff, uint32_t tag, ...);
  int (*read_rgba)(void *tiff, uint32_t width, uint32_t height, uint32_t *out, int orientation, int stops_on_error);
} library;

static const ing_entry_point entry_points[] = {
    {"TIFFOpenOptionsAlloc", offsetof(library, new_options)},
    {"TIFFOpenOptionsFree", offsetof(library, free_options)},
    {"TIFFOpenOptionsSetErrorHandlerExtR", offsetof(library, on_error)},
    {"TIFFOpenOptionsSetWarningHandlerExtR", offsetof(library, on_warning)},
    {"TIFFClientOpenExt", offsetof(library, open)},
    {"TIFFClose", offsetof(library, close)},
    {"TIFFGetField", offsetof(library, get_field)},
    {"TIFFSetField", offsetof(library, set_field)},
    {"TIFFReadRGBAImageOriented", offsetof(library, read_rgba)},
};

static int ignore_message(void *tiff, void *user, const char *module, const char *format, va_list args) {
  (void)tiff, (void)user, (void)module, (void)format, (void)args;
  return 1;
}

static ptrdiff_t read_bytes(void *file, void *out, ptrdiff_t size) {
  return (ptrdiff_t)ing_take_image_bytes(file, out, (size_t)size);
}

static ptrdiff_t refuse_write(void *file, void *bytes, ptrdiff_t size) {
  (void)file, (void)bytes, (void)size;
  return -1;
}

static uint64_t seek(void *state, uint64_t offset, int whence) {
  ing_image_file *file = state;
  return file->position = offset + (whence == SEEK_CUR ? file->position : whence == SEEK_END ? file->size : 0);
}

static int leave_open(void *file) {
  (void)file;
  return 0;
}

static uint64_t size_of(void *file) { return ((const ing_image_file *)file)->size; }

ing_image ing_read_tiff(const ing_host_op *call, ing_image_file *file) {
  library api;
  ing_open_image_library(call, "libtiff.so.6", entry_points, ING_COUNT_OF(entry_points), &api);
  void *options = api.new_options();
  if (!options) ing_raise(call->arena, ing_out_of_memory());
  api.on_error(options, ignore_message, NULL);
  api.on_warning(options, ignore_message, NULL);
  void *tiff = api.open("image", "rm", file, read_bytes, refuse_write, seek, leave_open, size_of, NULL, NULL, options);
  api.free_options(options);
  if (!tiff) return (ing_image){0};
  ing_arena_defer(call->arena, api.close, tiff);
  uint32_t width = 0, height = 0;
  if (!api.get_field(tiff, TAG_WIDTH, &width) || !api.get_field(tiff, TAG_HEIGHT, &height)) return (ing_image){0};
  // Alpha is dropped, so libtiff must not multiply the colours by it.
  uint16_t extra_count = 0, *extra_kinds = NULL;
  if (api.get_field(tiff, TAG_EXTRA_SAMPLES, &extra_count, &extra_kinds) && extra_count == 1) {
    api.set_field(tiff, TAG_EXTRA_SAMPLES, 1, &(uint16_t){PREMULTIPLIED});
  }
  uint32_t *pixels = ING_NEW(call->arena, uint32_t, (size_t)height * width);  // red is the low byte
  return (ing_image){height, width, 4,
                     api.read_rgba(tiff, width, height, pixels, TOP_LEFT, 1) ? (uint8_t *)pixels : NULL};
}
