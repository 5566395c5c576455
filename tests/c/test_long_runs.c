// A context that lives long stays right and takes no more memory, on the CPU and on a GPU if there is one.
#include <dlfcn.h>
#include <stdlib.h>

#include "long_run.h"
#include "unit.h"

TEST(on_the_cpu) {
  ingot_device *cpu = NULL;
  assert_ok(ingot_device_open("cpu", 1, &cpu));
  assert_long_run_stays_flat(cpu, NULL, true);
  ingot_device_close(cpu);
}

// The driver counts all processes together, so this wants the GPU to itself.
static size_t gpu_bytes(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context = NULL;
  int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*make_current)(void *) = dlsym(driver, "cuCtxSetCurrent");
  int (*measure)(size_t *, size_t *) = dlsym(driver, "cuMemGetInfo_v2");
  size_t unused = 0, total = 0;
  assert_false(retain(&context, 0) || make_current(context) || measure(&unused, &total));
  return total - unused;
}

TEST(on_the_gpu) {
  ingot_device *gpu = NULL;
  ing_status_free(ingot_device_open("gpu", 1, &gpu));
  if (!gpu) skip();
  assert_long_run_stays_flat(gpu, getenv("INGOT_ALONE") ? gpu_bytes : NULL, true);
  ingot_device_close(gpu);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(on_the_cpu), cmocka_unit_test(on_the_gpu)};
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
