// Usage: PROGRAM SAVED THREADS RESULT [NAME DTYPE DIMS FILE]...
//
// Prints the monotonic clock as the first result is ready, and the process's peak memory in bytes. Then writes the
// first output to RESULT. DIMS is as in 1x3x224x224.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "start.h"

static start_input read_input(char **words) {
  start_input input = {words[0], (int)strtol(words[1], NULL, 10)};
  input.bytes = input.dtype == ONNX_INT64 ? 8 : 4;
  for (char *next = words[2]; *next && input.rank < MOST_AXES; next += *next == 'x') {
    input.dims[input.rank] = strtol(next, &next, 10);
    input.bytes *= (size_t)input.dims[input.rank++];
  }
  FILE *file = fopen(words[3], "rb");
  input.data = malloc(input.bytes);
  if (!file || !input.data || fread(input.data, 1, input.bytes, file) != input.bytes) err(1, "%s", words[3]);
  fclose(file);
  return input;
}

static long peak_bytes(void) {
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  while (status && fgets(line, sizeof line, status)) {
    if (strncmp(line, "VmHWM:", 6) == 0) return 1024 * strtol(line + 6, NULL, 10);
  }
  errx(1, "the system gives no peak memory");
}

int main(int argc, char **argv) {
  const int count = argc / 4 - 1;
  if (argc % 4 != 0 || count > MOST_INPUTS) errx(2, "wrong arguments");
  start_input inputs[MOST_INPUTS];
  for (int i = 0; i < count; i++) inputs[i] = read_input(argv + 4 + 4 * i);
  const start_result result = load_and_run(argv[1], (int)strtol(argv[2], NULL, 10), inputs, count);

  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  printf("%.6f %ld\n", (double)now.tv_sec + 1e-9 * (double)now.tv_nsec, peak_bytes());
  FILE *file = fopen(argv[3], "wb");
  if (!file || fwrite(result.data, 4, result.count, file) != result.count) err(1, "%s", argv[3]);
  _exit(fflush(NULL) != 0);
}
