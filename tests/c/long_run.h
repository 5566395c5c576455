// Over 100,000 runs of one context, each with a shape, values and addresses that the one before did not have.
#pragma once

#include "ingot.h"

// `device_bytes` tells how much device memory is in use; it may be NULL. A hollow GPU has no results to check.
void assert_long_run_stays_flat(ingot_device *device, size_t (*device_bytes)(void), bool checks_results);
