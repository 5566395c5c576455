// Runs a YOLO-style detector and a secondary classifier on a batch of made-up NV12 frames, without GStreamer, and
// prints a row of numbers for each object.
//
//   video_batch DEVICE DETECTOR.onnx CLASSIFIER.onnx
#include <stdio.h>
#include <stdlib.h>

#include "core/video.h"

enum { FRAMES = 4 };

// A bright, coloured rectangle on dark noise. Each frame has another size.
static vid_frame make_frame(int index) {
  const int width = 1920 - 320 * index, height = 1080 - 120 * index, luma_bytes = width * height;
  uint8_t *luma = vid_resize(NULL, luma_bytes, 2), *chroma = luma + luma_bytes;
  for (int y = 0; y < height; y++) {
    for (int x = 0; x < width; x++) {
      const bool inside = x >= 100 * (index + 1) && x < 800 && y >= 200 && y < 600;
      luma[y * width + x] = (inside ? 150 : 16) + (x * 7 + y * 13) % 11;
      chroma[y / 2 * width + x] = !inside ? 128 : x % 2 ? 220 - 60 * index : 60 + 50 * index;
    }
  }
  return (vid_frame){width,
                     height,
                     width,
                     height,
                     .is_yuv = true,
                     .kr = 0.2126,
                     .kb = 0.0722,
                     .components = {{luma, luma_bytes, 0, width, 1},
                                    {chroma, luma_bytes / 2, 0, width, 2, 1, 1},
                                    {chroma, luma_bytes / 2, 1, width, 2, 1, 1}}};
}

static void run(const vid_settings *settings, vid_frame *frames) {
  vid_error error;
  vid_model *model = vid_model_open(settings, &error);
  if (!model || !vid_model_run(model, frames, FRAMES, &error)) {
    fprintf(stderr, "%s\n", error.text);
    exit(1);
  }
  vid_model_close(model);
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  vid_frame frames[FRAMES];
  for (int i = 0; i < FRAMES; i++) frames[i] = make_frame(i);
  vid_class_settings every_class = {.pre_threshold = 0.2f, .iou_threshold = 0.5f, .top_k = -1};
  run(&(vid_settings){.onnx_path = argv[2],
                      .device = argv[1],
                      .batch_size = FRAMES,
                      .gie = 1,
                      .keep_aspect = true,
                      .center = true,
                      .scale = 1 / 255.0f,
                      .parser_name = "NvDsInferParseYolo",
                      .use_nms = true,
                      .class_count = 1,
                      .classes = &every_class},
      frames);
  run(&(vid_settings){.onnx_path = argv[3],
                      .device = argv[1],
                      .batch_size = 3,
                      .gie = 2,
                      .type = VID_CLASSIFIER,
                      .bilinear = true,
                      .scale = 1 / 255.0f,
                      .is_secondary = true,
                      .on_gie = 1},
      frames);
  for (int i = 0; i < FRAMES; i++) {
    for (int k = 0; k < frames[i].object_count; k++) {
      const vid_object *object = &frames[i].objects[k];
      printf("%d %f %f %f %f %f %d %f\n", i, object->box.left, object->box.top, object->box.width, object->box.height,
             object->score, object->labels[0].class_id, object->labels[0].score);
    }
    vid_frame_clear(&frames[i]);
    free((void *)frames[i].components[0].plane);
  }
  return 0;
}
