// Compiles digits.onnx, and asks it which digit a small picture shows.
//
//   cc classify.c $(pkg-config --cflags --libs ingot) -o classify && ./classify digits.onnx
#include <ingot.h>
#include <stdio.h>
#include <stdlib.h>

static const char picture[8][9] = {
    " +####+ ",  //
    " +++##+ ",  //
    "    #+  ",  //
    "  +###+ ",  //
    "  +##++ ",  //
    "   #+   ",  //
    "  +#    ",  //
    "  #+    ",
};

static void check(ingot_error *error) {
  if (!error) return;
  fprintf(stderr, "error: %s\n", ingot_error_message(error));
  if (ingot_error_remedy(error)) fprintf(stderr, "  fix: %s\n", ingot_error_remedy(error));
  exit(1);
}

int main(int argc, char **argv) {
  float pixels[8][8];
  for (int y = 0; y < 8; y++) {
    for (int x = 0; x < 8; x++) pixels[y][x] = picture[y][x] == '#' ? 1.0F : picture[y][x] == '+' ? 0.5F : 0.0F;
    printf("  %s\n", picture[y]);
  }

  // With no device and no options, this builds for GPU 0, or for the CPU where there is none.
  ingot_engine *engine = NULL;
  ingot_context *context = NULL;
  check(ingot_build_file(NULL, argc > 1 ? argv[1] : "digits.onnx", NULL, &engine));
  check(ingot_context_create(engine, &context));

  const ingot_value image = {.dtype = INGOT_FLOAT32, .shape = {4, {1, 1, 8, 8}}, .data = pixels};
  const ingot_value *outputs = NULL;
  check(ingot_context_run(context, &image, &outputs));

  const float *probabilities = outputs[0].data;
  int best = 0;
  for (int digit = 1; digit < 10; digit++) best = probabilities[digit] > probabilities[best] ? digit : best;
  printf("This is a %d, with probability %.3f (computed on %s).\n", best, probabilities[best],
         ingot_device_describe(ingot_engine_device(engine))->name);

  ingot_context_destroy(context);
  ingot_engine_destroy(engine);
  return 0;
}
