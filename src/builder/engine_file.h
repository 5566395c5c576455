// What saving and loading an engine share. docs/engines.md gives the layout.
#pragma once

#include "builder/engine.h"
#include "engine/container.h"

extern const ing_container_format ing_engine_format;

// These numbers are in engine files. Sections of other kinds are passed over.
enum {
  ING_SECTION_RELEASE = 1,
  ING_SECTION_DEVICE = 2,
  ING_SECTION_OPTIONS = 3,
  ING_SECTION_MODEL = 4,
  ING_SECTION_EXTERNAL_NAME = 5,
  ING_SECTION_EXTERNAL_DATA = 6,  // follows its name
  ING_SECTION_PLAN = 7,
  ING_SECTION_SOURCE_INDEX = 8,
  ING_SECTION_PACKED_KEYS = 9,  // the device's packing key, then one key for each section of the next kind
  ING_SECTION_PACKED = 10,
};

// A model of up to this size is copied into memory as its engine is loaded. A larger one stays in the file; so may
// one of an eighth of this, under a lease.
#define ING_LARGEST_COPIED_MODEL ((size_t)32 << 20)

// ingot_engine_load, with another such size.
ing_status ing_load_engine(ingot_device *device, const char *path, const ingot_options *options, size_t largest_copied,
                           ingot_engine **out_engine);
