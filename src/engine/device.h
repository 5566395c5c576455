// The public API's device: a back end's device, shared by the engines on it.
#pragma once

#include "engine/shared.h"
#include "ingot.h"
#include "schedule/backend.h"

struct ingot_device {
  ing_references references;
  ing_device *base;
  bool is_reference;  // graphs are evaluated as they are; `base` is the CPU, for memory and streams
  ingot_device_info info;
};

// Gives a new reference to `device`, or opens the default one if that is NULL.
ing_status ing_device_share(ingot_device *device, ingot_device **out_device);
// Fails for a GPU that is only a target.
ing_status ing_device_require_present(const ingot_device *device);
