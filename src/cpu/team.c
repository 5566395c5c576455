// Runs phases on several threads: the caller's, and helpers that come and go.
//
// Each worker takes jobs from its own share of a phase, and then from the others' shares. Whoever ends a phase opens
// the next. Nobody waits for a thread, only for jobs, so a helper that sleeps or that the system has set aside holds
// nothing up unless it is in the middle of one. (A pool whose calls end when all its threads have reported loses a
// scheduler's tick on each call, once the machine is busy.)
//
// Jobs are numbered through all the runs. A helper that has fallen behind finds its numbers taken, and reads nothing of
// a run until it holds a job, which keeps that run alive.
#include "cpu/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/parallel.h"
#define SPINS_BEFORE_YIELDING 1000
// How long a helper waits for work before it sleeps, in milliseconds. The second covers the gap between the steps of a
// loop, or between calls made one after another.
#define PATIENCE_IN_A_RUN 2.0
#define PATIENCE_AFTER_A_RUN 0.2
#define PATIENCE_BEFORE_TAKING 0.01  // jobs of another's share
#define TIME_BETWEEN_MOVES 2.0
// After each worker's memory, and never touched. A core fetches far past what it uses, and would take its neighbour's
// lines.
#define GAP_BYTES (256 << 10)

typedef struct member {
  _Alignas(64) atomic_int_least64_t cursor;  // the phase's first number, plus the jobs taken from this share
  _Alignas(64) char *memory;
  int64_t bytes;
  ing_cpu_team *team;
  pthread_t thread;
  bool has_company;  // when it last went through the other shares, none was left all to it
} member;

struct ing_cpu_team {
  _Alignas(64) atomic_int_least64_t done;
  atomic_int_least64_t first, end;  // the numbers of the open phase's jobs
  int phase;
  atomic_bool is_running;
  atomic_int callers_core;
  _Alignas(64) atomic_int sleepers, alarms;
  atomic_bool is_closing;
  _Alignas(64) int threads;
  const ing_cpu_work *work;
  bool may_wake;
  _Alignas(64) int helpers;  // started by `owner`
  pid_t owner;
  double last_end;
  member members[];
};

double ing_cpu_now(void) { return 1e3 * ing_seconds(); }

ing_status ing_cpu_team_create(int threads, ing_cpu_team **out_team) {
  ing_cpu_team *team = ing_aligned_alloc(sizeof *team + (size_t)threads * sizeof(member));
  if (!team) {
    return ing_out_of_memory();
  }
  *team = (ing_cpu_team){.threads = threads};
  for (int i = 0; i < threads; i++) {
    team->members[i] = (member){.team = team};
  }
  *out_team = team;
  return ING_OK;
}

static void wake_helpers(ing_cpu_team *team) {
  team->alarms++;
  syscall(SYS_futex, &team->alarms, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void ing_cpu_team_destroy(ing_cpu_team *team) {
  if (!team) {
    return;
  }
  if (team->helpers > 0 && team->owner == getpid()) {
    team->is_closing = true;
    wake_helpers(team);
    for (int i = 1; i <= team->helpers; i++) {
      pthread_join(team->members[i].thread, NULL);
    }
  }
  for (int i = 0; i < team->threads; i++) {
    ing_free(team->members[i].memory);
  }
  ing_free(team);
}

ing_status ing_cpu_team_reserve(ing_cpu_team *team, int threads, int64_t scratch_bytes, int64_t register_bytes) {
  const int64_t bytes = ing_round_up(register_bytes, 64) + scratch_bytes + (team->threads > 1 ? GAP_BYTES : 64);
  for (int i = 0; i < threads; i++) {
    member *worker = &team->members[i];
    if (worker->bytes < bytes) {
      char *memory = ing_aligned_alloc((size_t)bytes);
      if (!memory) {
        return ing_out_of_memory();
      }
      ing_free(worker->memory);
      worker->memory = memory;
      worker->bytes = bytes;
    }
  }
  return ING_OK;
}

static ing_cpu_worker make_worker(const ing_cpu_team *team, const ing_cpu_work *work, size_t index) {
  char *memory = team->members[index].memory;
  return (ing_cpu_worker){.buffers = work->buffers,
                          .registers = memory,
                          .scratch = memory + ing_round_up(work->register_bytes, 64),
                          .fault = work->fault,
                          .is_odd_run = work->is_odd_run,
                          .prepared = -1};
}

// Returns the next of a share's `count` jobs, or -1.
static int64_t take_job(member *share, int64_t first, int64_t count) {
  int64_t seen = atomic_load_explicit(&share->cursor, memory_order_relaxed);
  for (;;) {
    const int64_t next = ing_max(seen, first);
    if (next - first >= count) {
      return -1;
    }
    if (atomic_compare_exchange_weak_explicit(&share->cursor, &seen, next + 1, memory_order_relaxed,
                                              memory_order_relaxed)) {
      return next - first;
    }
  }
}

static void open_phase(ing_cpu_team *team, int number, int64_t first) {
  if (number == team->work->phase_count) {
    atomic_store_explicit(&team->is_running, false, memory_order_release);
    return;
  }
  const int64_t jobs = team->work->phases[number].jobs;
  const bool may_wake = jobs > 1 && team->may_wake;
  team->phase = number;
  atomic_store_explicit(&team->first, first, memory_order_release);
  team->end = first + jobs;
  if (may_wake && team->sleepers > 0) {
    wake_helpers(team);
  }
}

// `idle` counts the calls since there was work.
static void relax(int64_t idle) {
  if (idle >= SPINS_BEFORE_YIELDING) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

// A job that changes cores takes its cache lines along, which slows the next phase and the next run, and so invites
// more of the same. Others get a moment to end their own shares.
static bool ends_soon(const ing_cpu_team *team, int64_t end) {
  const double deadline = ing_cpu_now() + PATIENCE_BEFORE_TAKING;
  while (atomic_load_explicit(&team->end, memory_order_relaxed) == end && team->is_running) {
    if (ing_cpu_now() > deadline) {
      return false;
    }
    relax(0);
  }
  return true;
}

static void note_end(const ing_cpu_work *work, int number) {
  if (work->end_times) {
    work->end_times[number] = ing_cpu_now();
  }
}

// Weights come from memory, so they are fetched while the phase before theirs ends.
static ing_cpu_bytes foresee(const ing_cpu_work *work, int number, int index, int threads) {
  const ing_cpu_phase *next = &work->phases[number + 1];
  if (number + 1 == work->phase_count || !next->foresee || index >= next->jobs) {
    return (ing_cpu_bytes){0};
  }
  return next->foresee(next->state, next->jobs * index / ing_min(threads, next->jobs));
}

static void run_whole_phase(const ing_cpu_work *work, int number, ing_cpu_worker *worker) {
  const ing_cpu_phase *phase = &work->phases[number];
  worker->prepared = -1;
  for (int64_t job = 0; job < phase->jobs; job++) {
    worker->upcoming = job + 1 == phase->jobs ? foresee(work, number, 0, 1) : (ing_cpu_bytes){0};
    phase->run(phase->state, worker, job);
  }
  note_end(work, number);
}

// The first worker does phases of one job without opening them, since each opening takes a cache line from the others.
static void end_phase(ing_cpu_team *team, int index, ing_cpu_worker *worker, int64_t end) {
  const ing_cpu_work *work = team->work;
  int number = team->phase;
  note_end(work, number++);
  for (; index == 0 && number < work->phase_count && work->phases[number].jobs == 1; number++) {
    run_whole_phase(work, number, worker);
  }
  open_phase(team, number, end);
}

// Works through the shares of the open phase, its own first, unless that phase ends at `*seen` too.
static bool take_part(ing_cpu_team *team, int index, int64_t *seen) {
  const int64_t end = atomic_load_explicit(&team->end, memory_order_acquire);
  if (end == *seen) {
    return false;
  }
  *seen = end;
  // This is not positive if a later phase has opened meanwhile.
  const int64_t first = atomic_load_explicit(&team->first, memory_order_acquire), jobs = end - first;
  const int64_t shares = ing_min(team->threads, jobs);
  ing_cpu_worker worker = {0};
  // Workers without a share leave a small phase to those whose caches hold its data; the first is always there.
  for (int64_t turn = 0; turn < shares && index < shares; turn++) {
    if (turn == 1 && team->members[index].has_company && ends_soon(team, end)) {
      break;
    }
    const int64_t share = (index + turn) % shares;
    const int64_t start = jobs * share / shares, count = jobs * (share + 1) / shares - start;
    int64_t done = 0;
    for (int64_t job; (job = take_job(&team->members[share], first, count)) >= 0; done++) {
      const ing_cpu_phase *phase = &team->work->phases[team->phase];
      worker = worker.scratch ? worker : make_worker(team, team->work, (size_t)index);
      worker.upcoming =
          turn == 0 && job + 1 == count ? foresee(team->work, team->phase, index, team->threads) : (ing_cpu_bytes){0};
      phase->run(phase->state, &worker, start + job);
    }
    if (turn > 0) {
      team->members[index].has_company = done < count && (turn == 1 || team->members[index].has_company);
    }
#ifdef __x86_64__
    // Others have looked at this cursor; it is asked back now, so that the next phase does not start by waiting for it.
    __asm__ volatile("prefetchw %0" : : "m"(team->members[index].cursor));
#endif
    if (done > 0 && atomic_fetch_add_explicit(&team->done, done, memory_order_acq_rel) + done == end) {
      end_phase(team, index, &worker, end);
      break;
    }
  }
  return index < shares;
}

static void sleep_until_woken(ing_cpu_team *team, int64_t seen) {
  const int alarms = team->alarms;
  team->sleepers++;
  if (team->end == seen && !team->is_closing) {
    syscall(SYS_futex, &team->alarms, FUTEX_WAIT_PRIVATE, alarms, NULL, NULL, 0);
  }
  team->sleepers--;
}

// The system often wakes a thread on its waker's core, and is slow to part two that never sleep.
static void leave_core(int core) {
  cpu_set_t allowed;
  if (core >= 0 && core < CPU_SETSIZE && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0) {
      sched_setaffinity(0, sizeof allowed, &allowed);
    }
  }
}

static void *help(void *state) {
  ing_cpu_team *team = ((member *)state)->team;
  const int index = (int)((member *)state - team->members);
  double idle_since = 0, last_move = 0;
  for (int64_t seen = 0, idle = 0; !atomic_load_explicit(&team->is_closing, memory_order_relaxed); idle++) {
    const int core = atomic_load_explicit(&team->callers_core, memory_order_relaxed);
    if (core == sched_getcpu() && ing_cpu_now() - last_move > TIME_BETWEEN_MOVES) {
      leave_core(core);
      last_move = ing_cpu_now();
    }
    if (take_part(team, index, &seen)) {
      idle = 0;
      continue;
    }
    relax(idle);
    if (idle == SPINS_BEFORE_YIELDING) {
      idle_since = ing_cpu_now();
    } else if (idle > SPINS_BEFORE_YIELDING &&
               ing_cpu_now() - idle_since > (team->is_running ? PATIENCE_IN_A_RUN : PATIENCE_AFTER_A_RUN)) {
      sleep_until_woken(team, seen);
      idle = 0;
    }
  }
  return NULL;
}

static void work_alone(const ing_cpu_team *team, const ing_cpu_work *work) {
  ing_cpu_worker worker = make_worker(team, work, 0);
  for (int number = 0; number < work->phase_count; number++) {
    run_whole_phase(work, number, &worker);
  }
}

// A child of fork has none of its parent's helpers. Where a thread cannot be had, the others take its share.
static void start_helpers(ing_cpu_team *team) {
  const pid_t process = getpid();
  if (team->owner == process) {
    return;
  }
  team->owner = process;
  team->sleepers = team->helpers = 0;
  for (member *next = team->members + 1; team->helpers + 1 < team->threads; next++, team->helpers++) {
    if (!ing_start_quiet_thread(&next->thread, help, next)) {
      break;
    }
  }
}

void ing_cpu_team_run(ing_cpu_team *team, const ing_cpu_work *work) {
  if (!work->is_shared) {
    work_alone(team, work);
    return;
  }
  team->work = work;
  team->may_wake = work->is_worth_waking || ing_cpu_now() - team->last_end < PATIENCE_AFTER_A_RUN;
  if (team->may_wake) {
    start_helpers(team);
  }
  atomic_store_explicit(&team->callers_core, sched_getcpu(), memory_order_relaxed);
  int64_t seen = team->end;
  atomic_store_explicit(&team->is_running, true, memory_order_relaxed);
  open_phase(team, 0, seen);
  for (int64_t idle = 0; atomic_load_explicit(&team->is_running, memory_order_acquire); idle++) {
    if (take_part(team, 0, &seen)) {
      idle = 0;
    } else {
      relax(idle);
    }
  }
  team->last_end = ing_cpu_now();
}
