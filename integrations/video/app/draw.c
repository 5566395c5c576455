// Draws boxes, labels and masks.
#include <inttypes.h>
#include <stb/stb_easy_font.h>

#include "app/app.h"

enum { LINE_HEIGHT = 12, LONGEST_TEXT = 80, MOST_STROKES = 20 * LONGEST_TEXT };

static const uint32_t palette[] = {0xff3030, 0x30d030, 0x3080ff, 0xffc000, 0xe040e0, 0x00d0d0};

typedef struct canvas {
  uint8_t *pixels;
  int width, height, stride;
} canvas;

static uint32_t *pixel(const canvas *c, int x, int y) { return (uint32_t *)(c->pixels + (size_t)y * c->stride) + x; }

static uint32_t color_of(int class_id) { return palette[MAX(class_id, 0) % G_N_ELEMENTS(palette)]; }

static void fill(const canvas *c, int left, int top, int width, int height, uint32_t color) {
  for (int y = MAX(top, 0); y < MIN(top + height, c->height); y++) {
    for (int x = MAX(left, 0); x < MIN(left + width, c->width); x++) *pixel(c, x, y) = color;
  }
}

static void draw_text(const canvas *c, int left, int bottom, int zoom, const char *text) {
  g_autofree char *plain = g_str_to_ascii(text, "C");
  char shown[LONGEST_TEXT];
  g_strlcpy(shown, g_strstrip(plain), sizeof shown);
  if (!*shown) return;
  for (char *letter = shown; *letter; letter++) {
    if (!g_ascii_isprint(*letter)) *letter = '?';
  }
  struct {
    float x, y, z, color;
  } corners[MOST_STROKES][4];
  const int top = MAX(bottom - LINE_HEIGHT * zoom, 0);
  fill(c, left, top, (stb_easy_font_width(shown) + 4) * zoom, LINE_HEIGHT * zoom, 0);
  for (int i = stb_easy_font_print(2, 2, shown, NULL, corners, sizeof corners); i--;) {
    const int x = corners[i][0].x, y = corners[i][0].y;
    fill(c, left + x * zoom, top + y * zoom, (corners[i][2].x - x) * zoom, (corners[i][2].y - y) * zoom, 0xffffff);
  }
}

static void draw_mask(const canvas *c, const vid_object *object, int left, int top, int width, int height) {
  if (!object->mask_width || !object->mask_height) return;
  for (int y = MAX(top, 0); y < MIN(top + height, c->height); y++) {
    const int32_t *row = object->mask + (int64_t)(y - top) * object->mask_height / height * object->mask_width;
    for (int x = MAX(left, 0); x < MIN(left + width, c->width); x++) {
      const int class_id = row[(int64_t)(x - left) * object->mask_width / width];
      if (class_id != VID_NONE)
        *pixel(c, x, y) = (*pixel(c, x, y) >> 1 & 0x7f7f7f) + (color_of(class_id) >> 1 & 0x7f7f7f);
    }
  }
}

void app_draw(const app_style *style, const vid_frame *frame, uint8_t *pixels, int width, int height, int stride) {
  const canvas c = {pixels, width, height, stride};
  const float x = (float)width / frame->view_width, y = (float)height / frame->view_height;
  for (int i = 0; i < frame->object_count; i++) {
    const vid_object *object = &frame->objects[i];
    const int left = object->box.left * x, top = object->box.top * y, w = object->box.width * x,
              h = object->box.height * y;
    if (style->draws_masks) draw_mask(&c, object, left, top, w, h);
    if (style->draws_boxes && object->class_id != VID_NONE) {
      const uint32_t color = color_of(object->class_id);
      fill(&c, left, top, w, style->border, color);
      fill(&c, left, top + h - style->border, w, style->border, color);
      fill(&c, left, top, style->border, h, color);
      fill(&c, left + w - style->border, top, style->border, h, color);
    }
    if (!style->draws_text) continue;
    g_autoptr(GString) text = g_string_new(object->text);
    if (style->draws_tracks && object->track != VID_NONE) g_string_append_printf(text, " %" PRId64, object->track);
    for (int k = 0; k < object->label_count; k++) g_string_append_printf(text, " %s", object->labels[k].text);
    draw_text(&c, left, top, MAX((style->text_size + 4) / 8, 1), text->str);
  }
}
