// Checks, before any long work, the files that the settings ask to be written.
#pragma once

#include "building.h"

// Each must be writable, and must replace neither an input nor another of them.
void check_destinations(const settings *s);

// Fails if one of them is a file of the model's external data, which are known only once it has been read.
void check_destinations_against(const settings *s, const ingot_model *model, const char *path);

ingot_model *open_source_model(const settings *s, const char *path);  // with that check; NULL for a NULL path
