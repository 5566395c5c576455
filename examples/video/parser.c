// A parser for a detector whose one output has rows of centre x, centre y, width, height and a score for each class.
//
//   cc -shared -fPIC -Iinclude examples/video/parser.c -o parser.so
//
// The config names it with custom-lib-path=parser.so and parse-bbox-func-name=centres.
#include "ingot_video_parser.h"

INGOT_BOX_PARSER(centres) {
  const ingot_video_output *rows = &parse->outputs[0];
  if (rows->shape.rank != 2 || rows->shape.dims[1] != 4 + parse->class_count)
    return "expected a box and a score for each class";
  for (int64_t i = 0; i < rows->shape.dims[0]; i++) {
    const float *row = rows->data + i * rows->shape.dims[1];
    for (int c = 0; c < parse->class_count; c++) {
      parse->add(parse, (ingot_video_box){c, row[4 + c], row[0] - row[2] / 2, row[1] - row[3] / 2, row[2], row[3]});
    }
  }
  return NULL;
}
