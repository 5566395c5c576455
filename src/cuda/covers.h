// Remembers which candidates ran a whole schedule, so that loading its engine need not weigh all the others again.
#pragma once

#include "cuda/tuner.h"

// Names the choices for this schedule, at its typical shapes, on this device and with these options.
ing_key ing_cover_key(const ing_offer *base, const ing_device *device, const ing_plan_list *like);
// Gives each task that starts a step its one candidate, if the store has a cover whose candidates are all still
// offered.
bool ing_recall_cover(const ing_offer *base, ing_key key, ing_candidate_list *by_task);
void ing_remember_cover(const ing_offer *base, ing_key key, const ing_plan_list *plans);
