// Runs phases on several threads.
//
// A whole run is one call into pthreadpool, after which the threads sleep. Within it, each worker takes jobs from its
// own share of a phase and then from the others' shares. A phase ends when its jobs are done, whichever threads did
// them, so a thread that the system has set aside holds nobody up unless it is in the middle of a job.
#include "cpu/team.h"

#include <pthreadpool.h>
#include <sched.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

#define JOB_BITS 40
#define SPINS_BEFORE_YIELDING 2000

typedef struct member {
  // The phase that this share was last taken from, above JOB_BITS, and how many of its jobs have been taken.
  _Alignas(64) atomic_uint_least64_t cursor;
  _Alignas(64) char *memory;
  int64_t bytes;
} member;

struct ing_cpu_team {
  _Alignas(64) atomic_int_least64_t jobs_done;  // in all the phases of this run
  _Alignas(64) int threads;
  pthreadpool_t pool;
  pid_t pool_owner;
  const ing_cpu_work *work;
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
    team->members[i] = (member){.memory = NULL};
  }
  *out_team = team;
  return ING_OK;
}

void ing_cpu_team_destroy(ing_cpu_team *team) {
  if (!team) {
    return;
  }
  if (team->pool && team->pool_owner == getpid()) {
    pthreadpool_destroy(team->pool);
  }
  for (int i = 0; i < team->threads; i++) {
    ing_free(team->members[i].memory);
  }
  ing_free(team);
}

ing_status ing_cpu_team_reserve(ing_cpu_team *team, int threads, int64_t scratch_bytes, int64_t register_bytes) {
  const int64_t bytes = ing_cpu_round_up(register_bytes, 64) + scratch_bytes + 64;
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
                          .scratch = memory + ing_cpu_round_up(work->register_bytes, 64),
                          .fault = work->fault,
                          .is_odd_run = work->is_odd_run};
}

// Returns the next of a share's `count` jobs, or -1.
static int64_t take_job(member *share, uint64_t phase, int64_t count) {
  const uint64_t start = phase << JOB_BITS;
  uint64_t seen = atomic_load_explicit(&share->cursor, memory_order_relaxed);
  for (;;) {
    const uint64_t next = seen < start ? start : seen;
    if (next - start >= (uint64_t)count) {
      return -1;
    }
    if (atomic_compare_exchange_weak_explicit(&share->cursor, &seen, next + 1, memory_order_relaxed,
                                              memory_order_relaxed)) {
      return (int64_t)(next - start);
    }
  }
}

static void wait_for_jobs(ing_cpu_team *team, int64_t count) {
  for (int spins = 0; atomic_load_explicit(&team->jobs_done, memory_order_acquire) < count;) {
    if (spins == SPINS_BEFORE_YIELDING) {
      sched_yield();
      continue;
    }
    spins++;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }
}

// Works through the shares of a phase, its own first, until `end` jobs of the run are done or none is left to take.
static void take_part(ing_cpu_team *team, int index, ing_cpu_worker *worker, int number, int64_t end) {
  const ing_cpu_phase *phase = &team->work->phases[number];
  const int64_t shares = ing_cpu_min(team->threads, phase->jobs);
  worker->prepared = -1;
  // Workers without a share leave a small phase to those whose caches hold its data; the first is always there.
  for (int64_t turn = 0; turn < shares && index < shares; turn++) {
    const int64_t share = (index + turn) % shares;
    const int64_t first = phase->jobs * share / shares, count = phase->jobs * (share + 1) / shares - first;
    int64_t done = 0;
    for (int64_t job; (job = take_job(&team->members[share], (uint64_t)number, count)) >= 0; done++) {
      phase->run(phase->state, worker, first + job);
    }
    if (done > 0 && atomic_fetch_add_explicit(&team->jobs_done, done, memory_order_acq_rel) + done == end) {
      if (team->work->end_times) {
        team->work->end_times[number] = ing_cpu_now();
      }
      return;
    }
  }
}

static void work_as_member(void *state, size_t index) {
  ing_cpu_team *team = state;
  const ing_cpu_work *work = team->work;
  ing_cpu_worker worker = make_worker(team, work, index);
  int64_t end = 0;
  for (int number = 0; number < work->phase_count; number++) {
    wait_for_jobs(team, end);
    end += work->phases[number].jobs;
    take_part(team, (int)index, &worker, number, end);
  }
}

static void work_alone(const ing_cpu_team *team, const ing_cpu_work *work) {
  ing_cpu_worker worker = make_worker(team, work, 0);
  for (int number = 0; number < work->phase_count; number++) {
    const ing_cpu_phase *phase = &work->phases[number];
    worker.prepared = -1;
    for (int64_t job = 0; job < phase->jobs; job++) {
      phase->run(phase->state, &worker, job);
    }
    if (work->end_times) {
      work->end_times[number] = ing_cpu_now();
    }
  }
}

// A child of fork has none of the pool's threads, so it leaves that pool alone and makes another.
static bool start_pool(ing_cpu_team *team) {
  const pid_t process = getpid();
  if (!team->pool || team->pool_owner != process) {
    team->pool = pthreadpool_create((size_t)team->threads);
    team->pool_owner = process;
  }
  return team->pool;
}

void ing_cpu_team_run(ing_cpu_team *team, const ing_cpu_work *work) {
  if (!work->is_shared || !start_pool(team)) {
    work_alone(team, work);
    return;
  }
  team->work = work;
  atomic_store_explicit(&team->jobs_done, 0, memory_order_relaxed);
  for (int i = 0; i < team->threads; i++) {
    atomic_store_explicit(&team->members[i].cursor, 0, memory_order_relaxed);
  }
  pthreadpool_parallelize_1d(team->pool, work_as_member, team, (size_t)team->threads, PTHREADPOOL_FLAG_YIELD_WORKERS);
}
