// The readers behind ImageDecoder. Each gives 8-bit RGB in the call's arena, or NULL pixels for a damaged file.
//
// Few models need the rarer formats, so their libraries are opened at run time, and their calls are declared here.
#pragma once

#include "base/entry_points.h"
#include "runtime/host_ops.h"

typedef struct ing_image {
  int64_t height, width;
  int pixel_bytes;  // red, green and blue come first
  const uint8_t *pixels;
} ing_image;

// A file in memory, for libraries that read through callbacks.
typedef struct ing_image_file {
  const uint8_t *bytes;
  size_t size, position;
} ing_image_file;

ing_image ing_read_jpeg2000(const ing_host_op *call, ing_image_file *file);
ing_image ing_read_tiff(const ing_host_op *call, ing_image_file *file);
ing_image ing_read_webp(const ing_host_op *call, ing_image_file *file);

// Fills in a struct of pointers to the library's functions, or raises.
void ing_open_image_library(const ing_host_op *call, const char *name, const ing_entry_point *entry_points, int count,
                            void *out_functions);
size_t ing_take_image_bytes(ing_image_file *file, void *out, size_t wanted);  // returns how many there were
