// Both ends of the socket between the library and ingot-nvrtc. A message is a header and then its bytes: a kernel's
// source one way, and its cubin or the compiler's complaint the other.
//
// The process is never signalled, since the program that embeds Ingot may have reaped it and its id may be another's.
// It exits as soon as its socket is shut, which also happens if that program dies.
#include "cuda/compiler_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "cuda/libraries.h"

enum { ARGUMENT_DIGEST = 1, ARGUMENT_LIBRARY, ARGUMENT_SM, ARGUMENT_COUNT };

typedef struct header {
  uint32_t size, is_failure;
} header;

static bool transfer(int socket, void *bytes, size_t size, bool sends) {
  for (char *at = bytes; size > 0;) {
    const ssize_t moved = sends ? send(socket, at, size, MSG_NOSIGNAL) : recv(socket, at, size, 0);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    at += moved;
    size -= (size_t)moved;
  }
  return true;
}

static bool send_message(int socket, const char *bytes, size_t size, bool is_failure) {
  header head = {(uint32_t)size, is_failure};
  return transfer(socket, &head, sizeof head, true) && transfer(socket, (void *)bytes, size, true);
}

// The bytes are on the heap, and a zero follows them.
static char *receive_message(int socket, header *out_head) {
  char *bytes = transfer(socket, out_head, sizeof *out_head, false) ? ing_calloc((size_t)out_head->size + 1, 1) : NULL;
  if (bytes && transfer(socket, bytes, out_head->size, false)) return bytes;
  ing_free(bytes);
  return NULL;
}

const char *ing_find_compiler_program(ing_arena *arena) {
  const char *folder = ing_own_folder(arena);
  const char *path = folder ? ing_arena_format(arena, "%s/ingot-nvrtc", folder) : NULL;
  return path && access(path, X_OK) == 0 ? path : NULL;
}

// In a group of its own, the process does not hear a terminal's Ctrl-C, which is for the caller to act on.
static pid_t spawn(char *const *arguments, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  if (posix_spawn_file_actions_init(&actions)) return 0;
  pid_t id = 0;
  if (posix_spawnattr_init(&attributes) == 0) {
    if (posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO) ||
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO) ||
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP) ||
        posix_spawn(&id, arguments[0], &actions, &attributes, arguments, environ)) {
      id = 0;
    }
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&actions);
  return id;
}

ing_compiler_process ing_start_compiler_process(const char *program, const ing_nvrtc *nvrtc) {
  char sm[16];
  snprintf(sm, sizeof sm, "%d", ing_nvrtc_sm(nvrtc));
  const char *arguments[ARGUMENT_COUNT + 1] = {program, ing_kernel_header_digest, ing_nvrtc_path(nvrtc), sm};
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return (ing_compiler_process){0};
  const pid_t id = spawn((char *const *)arguments, ends[1]);
  close(ends[1]);
  if (!id) close(ends[0]);
  return (ing_compiler_process){id, ends[0]};
}

bool ing_compile_in_process(const ing_compiler_process *process, const char *source, char **out_cubin, size_t *out_size,
                            ing_status *out_status) {
  header head;
  char *bytes =
      send_message(process->socket, source, strlen(source), false) ? receive_message(process->socket, &head) : NULL;
  if (!bytes) return false;
  if (head.is_failure) {
    *out_status = ing_error(ING_INTERNAL, "%s", bytes);
    ing_free(bytes);
  } else {
    *out_status = ING_OK;
    *out_cubin = bytes;
    *out_size = head.size;
  }
  return true;
}

void ing_interrupt_compiler_process(const ing_compiler_process *process) {
  if (process->id) shutdown(process->socket, SHUT_RDWR);
}

void ing_end_compiler_process(ing_compiler_process *process) {
  if (!process->id) return;
  ing_interrupt_compiler_process(process);
  close(process->socket);
  while (waitpid(process->id, NULL, 0) < 0 && errno == EINTR) {
  }
  process->id = 0;
}

static void *exit_on_hang_up(void *unused) {
  (void)unused;
  while (poll(&(struct pollfd){STDIN_FILENO, POLLRDHUP}, 1, -1) < 0 && errno == EINTR) {
  }
  _exit(0);
}

typedef struct server {
  ing_arena *arena;
  char **arguments;
} server;

// Any trouble but a source's own ends the process. The library then compiles by itself, and reports what it meets.
static void serve(void *state) {
  const server *s = state;
  const int sm = (int)strtol(s->arguments[ARGUMENT_SM], NULL, 10);
  const ing_nvrtc *nvrtc = ing_open_nvrtc(s->arena, s->arguments[ARGUMENT_LIBRARY], sm, 0);
  for (bool goes_on = true; goes_on;) {
    header head;
    char *source = receive_message(STDIN_FILENO, &head), *cubin = NULL;
    if (!source) return;
    size_t size = 0;
    const ing_status status = ing_nvrtc_compile(nvrtc, source, &cubin, &size);
    const char *reply = status ? ing_status_message(status) : cubin;
    goes_on = (!status || ing_status_code(status) == ING_INTERNAL) &&
              send_message(STDIN_FILENO, reply, status ? strlen(reply) : size, status != ING_OK);
    ing_status_free(status);
    ing_free(cubin);
    ing_free(source);
  }
}

bool ing_serve_compiles(int argc, char **argv) {
  if (argc != ARGUMENT_COUNT || strcmp(argv[ARGUMENT_DIGEST], ing_kernel_header_digest) != 0) return false;
#ifdef SYS_close_range
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);  // the caller's files would stay open for as long as this runs
#endif
  pthread_t watcher;
  if (pthread_create(&watcher, NULL, exit_on_hang_up, NULL) != 0) return false;
  server s = {.arguments = argv};
  ing_status_free(ing_in_scratch_arena(&s.arena, serve, &s));
  return true;
}
