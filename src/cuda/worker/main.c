// ingot-nvrtc: compiles kernels for the libingot that started it. It is of no use on a command line.
#include <stdio.h>

#include "cuda/compiler_process.h"

int main(int argc, char **argv) {
  if (ing_serve_compiles(argc, argv)) return 0;
  fputs("ingot-nvrtc compiles kernels for the libingot beside it, which starts it during a build.\n", stderr);
  return 2;
}
