// JPEG 2000, as a JP2 file or a bare code stream, by OpenJPEG 2.
#include "base/integers.h"
#include "runtime/image/image.h"

enum { CODE_STREAM = 0, JP2_FILE = 2, LAST_PLAIN_COLOR_SPACE = 2, STREAM_BUFFER_BYTES = 1 << 16 };
enum { PARAMETER_BYTES = 1 << 14 };  // more than opj_dparameters_t, whose defaults are all that is needed

// opj_image_comp_t, and the start of opj_image_t.
typedef struct component {
  uint32_t step_x, step_y, width, height, left, top, bits, unused_bits, is_signed, resolutions, reduction;
  const int32_t *samples;
  uint16_t is_alpha;
} component;

typedef struct picture {
  uint32_t left, top, right, bottom, component_count;
  int color_space;
  const component *components;
} picture;

typedef struct library {
  void *(*new_stream)(size_t buffer_bytes, int is_input);
  void (*free_stream)(void *stream);
  void (*on_read)(void *stream, size_t (*read)(void *out, size_t size, void *file));
  void (*on_skip)(void *stream, int64_t (*skip)(int64_t size, void *file));
  void (*on_seek)(void *stream, int (*seek)(int64_t position, void *file));
  void (*set_file)(void *stream, void *file, void (*release)(void *file));
  void (*set_size)(void *stream, uint64_t size);
  void *(*new_codec)(int format);
  void (*free_codec)(void *codec);
  void (*default_parameters)(void *out_parameters);
  int (*set_up)(void *codec, void *parameters);
  int (*read_header)(void *stream, void *codec, picture **out_picture);
  int (*decode)(void *codec, void *stream, picture *picture);
  void (*free_picture)(void *picture);
} library;

static const ing_entry_point entry_points[] = {
    {"opj_stream_create", offsetof(library, new_stream)},
    {"opj_stream_destroy", offsetof(library, free_stream)},
    {"opj_stream_set_read_function", offsetof(library, on_read)},
    {"opj_stream_set_skip_function", offsetof(library, on_skip)},
    {"opj_stream_set_seek_function", offsetof(library, on_seek)},
    {"opj_stream_set_user_data", offsetof(library, set_file)},
    {"opj_stream_set_user_data_length", offsetof(library, set_size)},
    {"opj_create_decompress", offsetof(library, new_codec)},
    {"opj_destroy_codec", offsetof(library, free_codec)},
    {"opj_set_default_decoder_parameters", offsetof(library, default_parameters)},
    {"opj_setup_decoder", offsetof(library, set_up)},
    {"opj_read_header", offsetof(library, read_header)},
    {"opj_decode", offsetof(library, decode)},
    {"opj_image_destroy", offsetof(library, free_picture)},
};

static size_t read_bytes(void *out, size_t size, void *file) {
  const size_t taken = ing_take_image_bytes(file, out, size);
  return taken ? taken : SIZE_MAX;
}

static int64_t skip(int64_t size, void *file) {
  ((ing_image_file *)file)->position += (size_t)size;
  return size;
}

static int seek(int64_t position, void *file) {
  ((ing_image_file *)file)->position = (size_t)position;
  return 1;
}

static void *owned(ing_arena *arena, void *resource, void (*release)(void *)) {
  if (!resource) ing_raise(arena, ing_out_of_memory());
  ing_arena_defer(arena, release, resource);
  return resource;
}

// NULL for a damaged file.
static const picture *decode(const ing_host_op *call, ing_image_file *file) {
  ing_arena *arena = call->arena;
  library api;
  ing_open_image_library(call, "libopenjp2.so.7", entry_points, ING_COUNT_OF(entry_points), &api);
  void *stream = owned(arena, api.new_stream(STREAM_BUFFER_BYTES, 1), api.free_stream);
  api.on_read(stream, read_bytes);
  api.on_skip(stream, skip);
  api.on_seek(stream, seek);
  api.set_file(stream, file, NULL);
  api.set_size(stream, file->size);
  void *codec = owned(arena, api.new_codec(file->bytes[0] == 0 ? JP2_FILE : CODE_STREAM), api.free_codec);
  void *parameters = ing_arena_alloc(arena, PARAMETER_BYTES, 1);
  api.default_parameters(parameters);
  picture *result = NULL;
  const bool has_header = api.set_up(codec, parameters) && api.read_header(stream, codec, &result);
  if (result) ing_arena_defer(arena, api.free_picture, result);
  return has_header && api.decode(codec, stream, result) ? result : NULL;
}

static void scale_to_bytes(const component *from, uint8_t *out) {
  const int64_t largest = (INT64_C(1) << from->bits) - 1, offset = from->is_signed ? (largest + 1) / 2 : 0;
  for (size_t i = 0; i < (size_t)from->height * from->width; i++) {
    const int64_t level = ing_min(ing_max(from->samples[i] + offset, 0), largest);
    out[3 * i] = (uint8_t)((level * UINT8_MAX + largest / 2) / largest);
  }
}

ing_image ing_read_jpeg2000(const ing_host_op *call, ing_image_file *file) {
  const picture *decoded = decode(call, file);
  if (!decoded || decoded->component_count == 0) return (ing_image){0};
  const component *first = decoded->components;
  uint8_t *pixels = ing_arena_alloc(call->arena, (size_t)first->height * first->width, 3);
  for (int c = 0; c < 3; c++) {
    const component *channel = decoded->component_count < 3 ? first : first + c;
    if (!channel->samples || channel->bits < 1 || channel->bits > 31) return (ing_image){0};
    if (decoded->color_space > LAST_PLAIN_COLOR_SPACE || channel->width != first->width ||
        channel->height != first->height) {
      ing_host_op_fail(call, ING_UNSUPPORTED, "a JPEG 2000 image must be gray or RGB, with no subsampled component");
    }
    scale_to_bytes(channel, pixels + c);
  }
  return (ing_image){first->height, first->width, 3, pixels};
}
