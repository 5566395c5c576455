// The system tells a lease's holder of a writer by a signal. That is sent to one thread, which blocks it and waits for
// it, so no handler is installed and no other thread is disturbed.
#include "base/lease.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/parallel.h"

#define NOTICE SIGURG  // a process ignores it by default

struct ing_lease {
  int descriptor;
  pid_t process;
  pthread_t thread;
  sem_t has_asked, may_serve;
  bool is_granted;
  atomic_bool is_ending;
  void (*let_go)(void *user);
  void *user;
};

static void await(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) {
  }
}

static bool ask(int descriptor) {
  const struct f_owner_ex this_thread = {F_OWNER_TID, (pid_t)syscall(SYS_gettid)};
  return fcntl(descriptor, F_SETSIG, NOTICE) == 0 && fcntl(descriptor, F_SETOWN_EX, &this_thread) == 0 &&
         fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
}

static void *hold(void *state) {
  ing_lease *lease = state;
  lease->is_granted = ask(lease->descriptor);
  sem_post(&lease->has_asked);
  if (!lease->is_granted) return NULL;
  await(&lease->may_serve);
  sigset_t notice;
  sigemptyset(&notice);
  sigaddset(&notice, NOTICE);
  // Once a writer waits, the lease reads as F_UNLCK.
  while (!lease->is_ending && fcntl(lease->descriptor, F_GETLEASE) == F_RDLCK) sigwaitinfo(&notice, NULL);
  if (!lease->is_ending) lease->let_go(lease->user);
  fcntl(lease->descriptor, F_SETLEASE, F_UNLCK);
  return NULL;
}

// A child of fork has no such thread, and the lease remains its parent's.
static void end(void *resource) {
  ing_lease *lease = resource;
  if (lease->process != getpid()) return;
  lease->is_ending = true;
  sem_post(&lease->may_serve);
  pthread_kill(lease->thread, NOTICE);
  pthread_join(lease->thread, NULL);
}

ing_lease *ing_lease_take(ing_arena *arena, int descriptor) {
  ing_lease *lease = ING_NEW(arena, ing_lease, 1);
  *lease = (ing_lease){descriptor, getpid()};
  sem_init(&lease->has_asked, 0, 0);
  sem_init(&lease->may_serve, 0, 0);
  if (!ing_start_quiet_thread(&lease->thread, hold, lease)) return NULL;
  await(&lease->has_asked);
  if (!lease->is_granted) {
    pthread_join(lease->thread, NULL);
    return NULL;
  }
  ing_arena_defer(arena, end, lease);
  return lease;
}

void ing_lease_serve(ing_lease *lease, void (*let_go)(void *user), void *user) {
  lease->let_go = let_go;
  lease->user = user;
  sem_post(&lease->may_serve);
}
