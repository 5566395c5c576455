// Reductions, with the writes that use their results: sums, softmax, normalisations.
//
// A group is what is reduced together: one row, whose vectors are its items; or, if ACROSS, WIDTH neighbouring rows,
// with one vector of theirs as an item. A block has GROUPS groups of LANES threads, and SPLIT blocks share a group.
// Neighbouring threads take neighbouring items; or, if ABREAST, neighbouring groups.
// The blocks combine as a cluster; or else, if STAGE >= 0, through global memory, with one launch for each reduction
// and one for the writes. A thread takes ITEMS items at a time. If HELD, that is all of its share, and it stays in
// registers.
//
// The emitter defines those, and Full (the reads, Results, Step<J> and the writes of every position), Summary (the
// writes of one value a row), REDUCTIONS, GRAIN, SHARED_STEP, group_count(p), item_count(p), extent(p), outer_count(p),
// vector_count(p), per_vector(p, x) and partials(p, J). The order of combining depends on nothing but the position in
// the group.
#pragma once

constexpr int WIDTH = Full::WIDTH;
constexpr int N = ACROSS ? WIDTH : 1;  // results in a group
constexpr int THREADS = GROUPS * LANES;
constexpr int WARP_LANES = ABREAST ? (GROUPS < 32 ? 32 / GROUPS : 1) : LANES < 32 ? LANES : 32;
constexpr int PARTS = LANES / WARP_LANES;
constexpr int SLOTS = GROUPS * N;
constexpr bool CLUSTER = SPLIT > 1 && STAGE < 0;
// The last launch of several needs only one block a group, unless it writes every position.
constexpr int BLOCKS = STAGE == REDUCTIONS && !Full::WRITES ? 1 : SPLIT;
constexpr int STRIDE = LANES * BLOCKS;

// The row and column of an item, and its position among those that are reduced together.
ING_DEVICE void locate(const Params &p, index_t group, index_t item, index_t &row, index_t &column, index_t &position) {
  const index_t vector = ACROSS ? group : item;
  const index_t outer = per_vector(p, vector);
  column = (vector - outer * vector_count(p)) * WIDTH;
  if constexpr (ACROSS) {
    __builtin_assume(column >= 0 && column < extent(p));
  }
  row = ACROSS ? outer * outer_count(p) + item : group * outer_count(p) + outer;
  position = ACROSS ? item : outer * extent(p) + column;
}

struct Thread {
  int slot, lane, rank;  // its group in the block; itself in that group; its block among those that share it
  index_t block, group;
  bool exists;

  ING_DEVICE Thread(const Params &p) {
    slot = ABREAST ? threadIdx.x % GROUPS : threadIdx.x / LANES;
    lane = ABREAST ? threadIdx.x / GROUPS : threadIdx.x % LANES;
    rank = blockIdx.x % BLOCKS;
    block = block_index(p);
    exists = block * GROUPS + slot < group_count(p);
    // A group past the end repeats the last one, and writes nothing. That spares every load a test.
    group = exists ? block * GROUPS + slot : group_count(p) - 1;
  }
  ING_DEVICE index_t first_item() const { return rank * LANES + lane; }
};

struct Batch {
  Full::Row rows[ITEMS];
  index_t columns[ITEMS], positions[ITEMS];
  Full::Columns preloaded[ITEMS];
  Full::Reads reads[ITEMS];

  // An item that does not exist gets a column past the end, where nothing is read or written.
  ING_DEVICE void place(const Params &p, const Thread &me, index_t first) {
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      const index_t item = first + k * STRIDE;
      index_t row;
      locate(p, me.group, item, row, columns[k], positions[k]);
      rows[k] = Full::row(p, row);
      columns[k] = item < item_count(p) ? columns[k] : (extent(p) + WIDTH - 1) / WIDTH * WIDTH;
      if constexpr (PRELOADS) {
        preloaded[k] = Full::columns(p, columns[k]);
      }
    }
  }

  // Loading constants before the wait saves latency, but holding them costs a long kernel half of its threads.
  ING_DEVICE Full::Columns constants(const Params &p, int k) const {
    return PRELOADS ? preloaded[k] : Full::columns<false>(p, columns[k]);
  }

  ING_DEVICE void read(const Params &p) {
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      reads[k] = Full::reads(p, rows[k], columns[k]);
    }
  }

  template <class Visit>
  ING_DEVICE void for_each_batch(const Params &p, const Thread &me, Visit visit) {
    if constexpr (HELD) {
      visit();
    } else {
#pragma unroll 1
      for (index_t first = me.first_item(); first < item_count(p); first += ITEMS * STRIDE) {
        place(p, me, first);
        read(p);
        visit();
      }
    }
  }
};

template <int J>
struct Reduction {
  typedef Full::Step<J> Step;
  typedef typename Step::Reducer Reducer;
  typedef typename Reducer::State State;
  struct Shared {
    State parts[PARTS][SLOTS];
    Gathering<State[SLOTS], CLUSTER ? SPLIT : 1> totals;
  };
  static_assert(LANES * SPLIT == 1 || sizeof(Shared) <= SHARED_STEP);
  State states[N];

  static ING_DEVICE Shared &shared() { return *reinterpret_cast<Shared *>(&ing_shared<char>() + J * SHARED_STEP); }
  static ING_DEVICE State *partial(const Params &p, const Thread &me, int rank) {
    return reinterpret_cast<State *>(partials(p, J)) + (me.block * SPLIT + rank) * SLOTS;
  }

  ING_DEVICE void add_items(const Params &p, const Batch &batch, const Full::Results &results) {
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      typename Reducer::Value values[WIDTH];
      Step::values(p, batch.rows[k], batch.columns[k], batch.constants(p, k), batch.reads[k], results, values);
      State item[WIDTH];
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        const bool exists = GRAIN == WIDTH || i / GRAIN * GRAIN < extent(p) - batch.columns[k];
        item[i] = exists ? Reducer::of(values[i], batch.positions[k] + (ACROSS ? 0 : i)) : Reducer::identity();
      }
#pragma unroll
      for (int i = WIDTH - 1; i >= N; i--) {
        item[(i - 1) / 2] = Reducer::combine(item[(i - 1) / 2], item[i]);
      }
#pragma unroll
      for (int i = 0; i < N; i++) {
        states[i] = batch.columns[k] < extent(p) ? Reducer::combine(states[i], item[i]) : states[i];
      }
    }
  }

  ING_DEVICE void add_partials(const Params &p, const Thread &me) {
#pragma unroll 4
    for (int rank = me.lane; rank < SPLIT; rank += LANES) {
#pragma unroll
      for (int i = 0; i < N; i++) {
        states[i] = Reducer::combine(states[i], partial(p, me, rank)[me.slot * N + i]);
      }
    }
  }

  static ING_DEVICE State fold_parts(int slot) {
    State state = shared().parts[0][slot];
#pragma unroll
    for (int k = 1; k < PARTS; k++) {
      state = Reducer::combine(state, shared().parts[k][slot]);
    }
    return state;
  }

  static ING_DEVICE void open_mailboxes() {
    shared().totals.open();
    if constexpr (J + 1 < REDUCTIONS) {
      Reduction<J + 1>::open_mailboxes();
    }
  }

  // Leaves the group's states in each of its threads; or, in this reduction's own launch, the block's in global memory.
  ING_DEVICE void combine_threads(const Params &p, const Thread &me) {
#pragma unroll
    for (int i = 0; i < N; i++) {
      states[i] = ABREAST ? ing_reduce_lanes<Reducer, GROUPS, 32>(states[i])
                          : ing_reduce_lanes<Reducer, 1, WARP_LANES>(states[i]);
    }
    if constexpr (PARTS > 1 || SPLIT > 1) {
      if (me.lane % WARP_LANES == 0) {
#pragma unroll
        for (int i = 0; i < N; i++) {
          shared().parts[me.lane / WARP_LANES][me.slot * N + i] = states[i];
        }
      }
      __syncthreads();
      if constexpr (N == 1 && !CLUSTER && STAGE != J) {
        states[0] = fold_parts(me.slot);
      } else {
        combine_warps(p, me);
      }
    }
  }

  ING_DEVICE void combine_warps(const Params &p, const Thread &me) {
    for (int slot = threadIdx.x; slot < SLOTS; slot += THREADS) {
      (STAGE == J ? partial(p, me, me.rank) : shared().totals.own.part)[slot] = fold_parts(slot);
    }
    if constexpr (STAGE != J) {
      shared().totals.template gather<THREADS>(me.rank);
#pragma unroll
      for (int k = 0; k < (CLUSTER ? SPLIT : 1) * N; k++) {
        const State total = shared().totals.of(k / N)[me.slot * N + k % N];
        states[k % N] = k < N ? total : Reducer::combine(states[k % N], total);
      }
    }
  }

  // Does this reduction and the later ones.
  ING_DEVICE void run(const Params &p, const Thread &me, Batch &batch, Full::Results &results) {
#pragma unroll
    for (int i = 0; i < N; i++) {
      states[i] = Reducer::identity();
    }
    if constexpr (J < STAGE) {
      add_partials(p, me);
    } else {
      batch.for_each_batch(p, me, [&] { add_items(p, batch, results); });
    }
    combine_threads(p, me);
#pragma unroll
    for (int i = 0; i < N; i++) {
      Step::result(results)[i] = Reducer::finish(states[i]);
    }
    if constexpr (J + 1 < REDUCTIONS && J != STAGE) {
      Reduction<J + 1>().run(p, me, batch, results);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  if constexpr (CLUSTER) {
    Reduction<0>::open_mailboxes();
    Mailbox::meet();
  }
  const Thread me(p);
  Batch batch;
  if constexpr (HELD) {
    batch.place(p, me, me.first_item());
  }
  const index_t row = ACROSS ? per_vector(p, me.group) : me.group;
  const index_t column = ACROSS ? (me.group - row * vector_count(p)) * WIDTH : 0;
  const Summary::Row summary = Summary::row(p, row);
  const Summary::Columns summary_constants = Summary::columns(p, column);
  ing_wait_for_inputs();
  if constexpr (HELD) {
    batch.read(p);
  }
  const Summary::Reads summary_reads = Summary::reads(p, summary, column);

  Full::Results results;
  Reduction<0>().run(p, me, batch, results);
  if constexpr (STAGE < 0 || STAGE == REDUCTIONS) {
    if (me.exists && me.lane == 0 && me.rank == 0) {
      Summary::write(p, summary, column, summary_constants, summary_reads, results);
    }
    if (Full::WRITES && me.exists) {
      batch.for_each_batch(p, me, [&] {
#pragma unroll
        for (int k = 0; k < ITEMS; k++) {
          Full::write(p, batch.rows[k], batch.columns[k], batch.constants(p, k), batch.reads[k], results);
        }
      });
    }
  }
}
