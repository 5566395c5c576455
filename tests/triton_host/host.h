// A model, as the stand-in for Triton holds it.
#pragma once

#include "triton_api.h"

struct TRITONBACKEND_Model {
  const char *folder, *config;
  void *state;
};
