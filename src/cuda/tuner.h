// Chooses the candidates that run a schedule.
#pragma once

#include "cuda/launch.h"
#include "cuda/modules.h"

// The cheapest plans that cover the tasks, in order. Their modules are compiled, as is `stamp`; their scratch is in
// the schedule, and their tasks are joined. Given `like`, they group the tasks as those plans do, and may be among
// them.
ing_plan_list ing_choose_plans(const ing_offer *base, ing_modules *modules, ing_module *stamp,
                               const ing_plan_list *like);
