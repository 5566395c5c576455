// Each worker is a thread that hands its sources to a process of its own, or compiles them itself where there is none.
#include "cuda/compilers.h"

#include <math.h>
#include <pthread.h>
#include <time.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "cuda/compiler_process.h"

// A process takes some 50 MB, and a twentieth of a second to start, which a few sources do not repay.
enum { MOST_WORKERS = 64, LEAST_JOBS_FOR_PROCESSES = 6 };

typedef struct worker {
  struct ing_compilers *pool;
  pthread_t thread;
  ing_compiler_process process;
  bool has_tried_process;
} worker;

struct ing_compilers {
  const ing_nvrtc *nvrtc;
  const char *program;
  int cores;
  worker workers[MOST_WORKERS];
  int worker_count;

  pthread_mutex_t lock;  // for the rest, the jobs and the workers' processes
  pthread_cond_t has_work, has_result;
  ing_compile_job *const *jobs;
  int job_count, next_job;
  ing_compile_job *done;
  bool uses_processes, is_stopping;
};

static ing_compile_job *start_next_job(ing_compilers *pool) {
  while (pool->next_job < pool->job_count) {
    ing_compile_job *job = pool->jobs[pool->next_job++];
    if (job->has_started) continue;
    job->has_started = true;
    return job;
  }
  return NULL;
}

// The next two are called with the lock, and let go of it while they work.

static void start_process(worker *self) {
  ing_compilers *pool = self->pool;
  self->has_tried_process = true;
  pthread_mutex_unlock(&pool->lock);
  const ing_compiler_process process = ing_start_compiler_process(pool->program, pool->nvrtc);
  pthread_mutex_lock(&pool->lock);
  self->process = process;
}

static void run_job(worker *self, ing_compile_job *job) {
  ing_compilers *pool = self->pool;
  bool is_done = false;
  if (self->process.id) {
    pthread_mutex_unlock(&pool->lock);
    is_done = ing_compile_in_process(&self->process, job->source, &job->cubin, &job->size, &job->status);
    pthread_mutex_lock(&pool->lock);
    if (!is_done) ing_interrupt_compiler_process(&self->process);
  }
  if (!is_done && pool->is_stopping) {
    job->has_started = false;
    return;
  }
  if (!is_done) {
    pthread_mutex_unlock(&pool->lock);
    job->status = ing_nvrtc_compile(pool->nvrtc, job->source, &job->cubin, &job->size);
    pthread_mutex_lock(&pool->lock);
  }
  job->next_done = pool->done;
  pool->done = job;
  pthread_cond_signal(&pool->has_result);
}

static void *work(void *state) {
  worker *self = state;
  ing_compilers *pool = self->pool;
  pthread_mutex_lock(&pool->lock);
  while (!pool->is_stopping) {
    if (pool->uses_processes && !self->has_tried_process) {
      start_process(self);
      continue;
    }
    ing_compile_job *job = start_next_job(pool);
    if (job) {
      run_job(self, job);
    } else {
      pthread_cond_wait(&pool->has_work, &pool->lock);
    }
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

void ing_stop_compilers(ing_compilers *pool) {
  pthread_mutex_lock(&pool->lock);
  pool->is_stopping = true;
  for (int i = 0; i < pool->worker_count; i++) ing_interrupt_compiler_process(&pool->workers[i].process);
  pthread_cond_broadcast(&pool->has_work);
  pthread_mutex_unlock(&pool->lock);
  for (int i = 0; i < pool->worker_count; i++) {
    pthread_join(pool->workers[i].thread, NULL);
    ing_end_compiler_process(&pool->workers[i].process);
  }
  for (ing_compile_job *job = pool->done, *next = NULL; job; job = next) {
    next = job->next_done;
    ing_free(job->cubin);
    ing_status_free(job->status);
    *job = (ing_compile_job){job->source, job->owner};
  }
  pool->done = NULL;
  pool->worker_count = pool->job_count = 0;
  pool->is_stopping = pool->uses_processes = false;
}

static void destroy_compilers(void *resource) {
  ing_compilers *pool = resource;
  ing_stop_compilers(pool);
  pthread_cond_destroy(&pool->has_result);
  pthread_cond_destroy(&pool->has_work);
  pthread_mutex_destroy(&pool->lock);
}

ing_compilers *ing_create_compilers(ing_arena *arena, const ing_nvrtc *nvrtc, bool starts_processes) {
  ing_compilers *pool = ING_NEW(arena, ing_compilers, 1);
  pool->nvrtc = nvrtc;
  pool->program = starts_processes ? ing_find_compiler_program(arena) : NULL;
  pool->cores = ing_usable_cores();
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&pool->has_result, &monotonic);
  pthread_condattr_destroy(&monotonic);
  pthread_cond_init(&pool->has_work, NULL);
  pthread_mutex_init(&pool->lock, NULL);
  ing_arena_defer(arena, destroy_compilers, pool);
  return pool;
}

void ing_queue_jobs(ing_compilers *pool, ing_compile_job *const *jobs, int count) {
  pthread_mutex_lock(&pool->lock);
  pool->jobs = jobs;
  pool->job_count = count;
  pool->next_job = 0;
  pool->uses_processes |= pool->program && count >= LEAST_JOBS_FOR_PROCESSES;
  while (pool->worker_count < count && pool->worker_count < pool->cores && pool->worker_count < MOST_WORKERS) {
    worker *added = &pool->workers[pool->worker_count];
    *added = (worker){pool};
    if (pthread_create(&added->thread, NULL, work, added) != 0) break;
    pool->worker_count++;
  }
  pthread_cond_broadcast(&pool->has_work);
  pthread_mutex_unlock(&pool->lock);
}

static struct timespec time_after(double seconds) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const long long nanoseconds = now.tv_nsec + llround(1e9 * fmax(seconds, 0));
  return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

ing_compile_job *ing_take_finished_job(ing_compilers *pool, double seconds) {
  const struct timespec end = time_after(seconds);
  pthread_mutex_lock(&pool->lock);
  // Where no thread can be had, the caller does the work.
  ing_compile_job *job = pool->worker_count == 0 ? start_next_job(pool) : NULL;
  if (job) run_job(&(worker){pool}, job);
  while (!pool->done && pthread_cond_timedwait(&pool->has_result, &pool->lock, &end) == 0) {
  }
  job = pool->done;
  if (job) pool->done = job->next_done;
  pthread_mutex_unlock(&pool->lock);
  return job;
}
