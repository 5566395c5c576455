// Counts the cores that the process may use: its affinity mask, capped by its control groups' quotas.
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpu/team.h"

// Reads the first two numbers of a file. Those that are missing, or are the word "max", are 0.
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
  char path[PATH_MAX + 64], line[64] = "";
  numbers[0] = numbers[1] = 0;
  FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
  if (!file) {
    return;
  }
  if (fgets(line, sizeof line, file)) {
    char *rest = NULL;
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
  }
  fclose(file);
}

// The lowest quota of a group and its ancestors, in cores. A container may see only the top of that path.
static int64_t apply_quotas(int64_t cores, const char *mount, const char *group) {
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%s%s", mount, group) >= (int)sizeof folder) {
    return cores;
  }
  for (char *end = folder + strlen(folder); end; end = strrchr(folder + strlen(mount), '/')) {
    *end = '\0';
    int64_t quota[2], period[2];
    read_numbers(folder, "cpu.max", quota);
    if (quota[0] <= 0) {
      read_numbers(folder, "cpu.cfs_quota_us", quota);
      read_numbers(folder, "cpu.cfs_period_us", period);
      quota[1] = period[0];
    }
    if (quota[0] > 0 && quota[1] > 0) {
      cores = ing_cpu_min(cores, ing_cpu_ceil_div(quota[0], quota[1]));
    }
  }
  return cores;
}

int ing_cpu_count_cores(void) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  FILE *groups = fopen("/proc/self/cgroup", "re");
  // Lines read "number:controllers:path". Version 2 of control groups names no controllers.
  for (char line[PATH_MAX]; groups && fgets(line, sizeof line, groups);) {
    line[strcspn(line, "\n")] = '\0';
    const char *controllers = strchr(line, ':');
    const char *path = controllers ? strchr(controllers + 1, ':') : NULL;
    if (path == NULL) {
      continue;
    }
    if (path == controllers + 1) {
      cores = apply_quotas(cores, "/sys/fs/cgroup", path + 1);
    } else if (strncmp(controllers, ":cpu,", 5) == 0 || strncmp(controllers, ":cpu:", 5) == 0) {
      cores = apply_quotas(cores, "/sys/fs/cgroup/cpu", path + 1);
    }
  }
  if (groups) {
    fclose(groups);
  }
  return (int)ing_cpu_max(cores, 1);
}
