// Measures the usable cores and memory, and runs a loop on short-lived threads.
#include "base/parallel.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

static int smaller(int a, int b) { return a < b ? a : b; }

// Field `index` of a one-line file; 0 if it is missing or not a number ("max").
static long read_number(const char *folder, const char *name, int index) {
  char text[PATH_MAX + 64];
  snprintf(text, sizeof text, "%s/%s", folder, name);
  FILE *file = fopen(text, "re");
  if (!file) return 0;
  char *at = fgets(text, sizeof text, file);
  fclose(file);
  long number = 0;
  for (int i = 0; at && i <= index; i++) number = strtol(at, &at, 10);
  return number;
}

static int cores_in_quota(long quota, long period) {
  if (quota <= 0 || period <= 0 || quota / period >= INT_MAX) return INT_MAX;
  return (int)((quota + period - 1) / period);
}

static long group_cores(const char *folder) {
  return cores_in_quota(read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
}

static long group_memory(const char *folder) { return read_number(folder, "memory.max", 0); }

static long tighter(long limit, long other) { return other > 0 && other < limit ? other : limit; }

// Under cgroup v2, the process's own group and each of its ancestors may set a limit.
static long unified_limit(long limit, long (*limit_in)(const char *folder)) {
  static const char root[] = "/sys/fs/cgroup";
  char folder[PATH_MAX + sizeof root];
  char line[PATH_MAX];
  snprintf(folder, sizeof folder, "%s", root);
  FILE *groups = fopen("/proc/self/cgroup", "re");
  while (groups && fgets(line, sizeof line, groups)) {
    line[strcspn(line, "\n")] = '\0';
    if (strncmp(line, "0::", 3) == 0) snprintf(folder, sizeof folder, "%s%s", root, line + 3);
  }
  if (groups) fclose(groups);
  for (; strlen(folder) >= strlen(root); *strrchr(folder, '/') = '\0') {
    limit = tighter(limit, limit_in(folder));
  }
  return limit;
}

static int legacy_quota(void) {
  const char *folder = "/sys/fs/cgroup/cpu";
  return cores_in_quota(read_number(folder, "cpu.cfs_quota_us", 0), read_number(folder, "cpu.cfs_period_us", 0));
}

int ing_usable_cores(void) {
  cpu_set_t set;
  int cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : (int)sysconf(_SC_NPROCESSORS_ONLN);
  cores = (int)unified_limit(smaller(cores, legacy_quota()), group_cores);
  return cores > 0 ? cores : 1;
}

size_t ing_usable_memory(void) {
  const long installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const long legacy = read_number("/sys/fs/cgroup/memory", "memory.limit_in_bytes", 0);
  return (size_t)unified_limit(tighter(installed, legacy), group_memory);
}

int ing_threads_for(size_t work, size_t share) {
  const size_t shares = work / share;
  return shares < 2 ? 1 : smaller(shares < INT_MAX ? (int)shares : INT_MAX, ing_usable_cores());
}

bool ing_start_quiet_thread(pthread_t *out_thread, void *(*run)(void *state), void *state) {
  sigset_t all, usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  const bool has_started = pthread_create(out_thread, NULL, run, state) == 0;
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  return has_started;
}

typedef struct loop {
  ing_status (*task)(void *state, int index);
  void *state;
  int count;
  atomic_llong next;
  atomic_bool failed;
} loop;

typedef struct worker {
  loop *loop;
  pthread_t thread;
  ing_status failure;
  int failed_at;
} worker;

static void *work(void *argument) {
  worker *self = argument;
  loop *shared = self->loop;
  while (!shared->failed) {
    const long long index = shared->next++;
    if (index >= shared->count) break;
    self->failed_at = (int)index;
    self->failure = shared->task(shared->state, (int)index);
    if (self->failure) shared->failed = true;
  }
  return NULL;
}

ing_status ing_parallel_for(int threads, int count, ing_status (*task)(void *state, int index), void *state) {
  if (count <= 0) return ING_OK;
  const int extra = smaller(count, threads > 0 ? threads : ing_usable_cores()) - 1;
  loop shared = {.task = task, .state = state, .count = count};
  // Where a thread cannot be had, the others take its share.
  worker *others = ing_calloc((size_t)extra, sizeof *others);
  int started = 0;
  for (; others && started < extra; started++) {
    others[started].loop = &shared;
    if (pthread_create(&others[started].thread, NULL, work, &others[started]) != 0) break;
  }
  worker first = {.loop = &shared};
  work(&first);
  for (int i = 0; i < started; i++) {
    pthread_join(others[i].thread, NULL);
    const bool earlier = others[i].failure && (!first.failure || others[i].failed_at < first.failed_at);
    ing_status_free(earlier ? first.failure : others[i].failure);
    if (earlier) first = others[i];
  }
  ing_free(others);
  return first.failure;
}
