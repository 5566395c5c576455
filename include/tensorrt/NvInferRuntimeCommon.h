// An older name for the runtime's header.
#pragma once

#include "NvInferRuntime.h"
