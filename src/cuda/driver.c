// Finds the CUDA driver and turns its result codes into statuses.
#include "cuda/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include "cuda/libraries.h"
#include "schedule/backend.h"

static const char *const driver_library = "libcuda.so.1";

static const ing_entry_point entry_points[] = {
#define ING_DESCRIBE(member, symbol, required, parameters) {#symbol, offsetof(ing_cuda_driver, member), !(required)},
    ING_CU_FUNCTIONS(ING_DESCRIBE)
#undef ING_DESCRIBE
};

static ing_status load_entry_points(ing_cuda_driver *driver) {
  void *library = dlopen(driver_library, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) {
    return ing_with_remedy(ing_error(ING_DEVICE_ERROR, "cannot load the NVIDIA driver: %s", dlerror()),
                           "install the driver (in a container, start it with --gpus all), or use --device=cpu");
  }
  const char *missing = ing_load_entry_points(library, entry_points, ING_COUNT_OF(entry_points), driver);
  dlclose(library);
  if (missing) {
    return ing_with_remedy(ing_error(ING_DEVICE_ERROR, "the NVIDIA driver is too old: it has no %s", missing),
                           "install a driver for CUDA 11.4 or later, or use --device=cpu");
  }
  return ING_OK;
}

ing_status ing_cuda_open_driver(ing_cuda_driver *out_driver) {
  ING_TRY(load_entry_points(out_driver));
  return ing_with_remedy(ing_cuda_check(out_driver, out_driver->init(0), "starting the NVIDIA driver"),
                         "check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES; or use --device=cpu");
}

ing_status ing_cuda_check(const ing_cuda_driver *driver, int result, const char *doing) {
  if (result == 0) {
    return ING_OK;
  }
  const char *name = NULL;
  const char *text = NULL;
  driver->error_name(result, &name);
  driver->error_string(result, &text);
  return ing_error(result == ING_CU_OUT_OF_MEMORY ? ING_OUT_OF_MEMORY : ING_DEVICE_ERROR, "%s failed: %s (%s, code %d)",
                   doing, text ? text : "unknown error", name ? name : "CUDA", result);
}

// Whether the kernel shows a GPU: a discrete one, a Jetson's, or one under WSL.
static bool has_device_file(void) {
  static const char *const paths[] = {"/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu"};
  for (int i = 0; i < ING_COUNT_OF(paths); i++) {
    if (access(paths[i], F_OK) == 0) {
      return true;
    }
  }
  return false;
}

bool ing_cuda_is_present(void) {
  ing_cuda_driver driver = {0};
  ing_status status = load_entry_points(&driver);
  if (status) {
    ing_status_free(status);
    return has_device_file();
  }
  // A driver that sees no device has had them hidden on purpose, or is a left-over on a machine without one.
  const int result = driver.init(0);
  return result == 0 || (result != ING_CU_NO_DEVICE && has_device_file());
}
