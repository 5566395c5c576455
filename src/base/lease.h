// A read lease on a file: whoever opens the file to write to it, or truncates it, waits until its holder has made a
// call.
//
// The system gives leases only to a file's owner and to root, on most local file systems, while nobody has the file
// open for writing. It also lets a writer go on after 45 s. So a lease may save work, but nothing's safety can rest on
// one.
#pragma once

#include "base/arena.h"

typedef struct ing_lease ing_lease;

// Returns NULL if there is none to be had. The descriptor is open for reading only, and outlives the arena's hold on
// the lease. Raises.
ing_lease *ing_lease_take(ing_arena *arena, int descriptor);
// Until this is called, writers only wait. `let_go` is called at most once, on a thread of the lease's own.
void ing_lease_serve(ing_lease *lease, void (*let_go)(void *user), void *user);
