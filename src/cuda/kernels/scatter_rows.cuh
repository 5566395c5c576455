// The primitive of the map that gives a scatter's result: each row takes in the entries of a list that name it.
//
// With SEARCHES it looks through the whole list. Otherwise scatter_marks.cuh has left where its entries are. So that a
// long run of them keeps no thread for long, earlier launches have combined its whole stretches of SPAN_1 entries, and
// of SPAN_2, counted from the run's start. Such a launch defines SPAN, and its rows are slots of that many entries, of
// which each holds the start of at most one stretch.
//
// The emitter defines those, Reducer, WIDTH, data(p, row, column), updates(p, update, column), stretch_1(p, slot,
// column), stretch_2 likewise, update_at(p, entry), data_rows(p), and the list's functions as for scatter_marks.cuh.
#pragma once

typedef Reducer::Value Result;

template <class Values>
ING_DEVICE void take_in(Result (&result)[WIDTH], const Values &values) {
#pragma unroll
  for (int i = 0; i < WIDTH; i++) result[i] = Reducer::combine(result[i], values[i]);
}

ING_DEVICE void take_run(const Params &p, index_t entry, index_t end, index_t column, Result (&result)[WIDTH]) {
#ifdef SPAN_2
#pragma unroll 4
  for (; end - entry >= SPAN_2; entry += SPAN_2) take_in(result, stretch_2(p, entry / SPAN_2, column));
#endif
#ifdef SPAN_1
#pragma unroll 4
  for (; end - entry >= SPAN_1; entry += SPAN_1) take_in(result, stretch_1(p, entry / SPAN_1, column));
#endif
#pragma unroll 4
  for (; entry < end; entry++) take_in(result, updates(p, update_at(p, entry), column));
}

#ifdef SPAN

ING_DEVICE void primitive(const Params &p, index_t slot, index_t column, Result (&result)[WIDTH]) {
#pragma unroll
  for (int i = 0; i < WIDTH; i++) result[i] = Reducer::identity();
  const index_t last = slot * SPAN + SPAN - 1;
  const ing_i64 row = target(p, last);
  if (!ing_is_below(row, (ing_i64)data_rows(p))) return;
  const index_t start = last - (last - firsts(p)[row]) % SPAN;
  if (ends(p)[row] - start >= SPAN) take_run(p, start, start + SPAN, column, result);
}

#else

ING_DEVICE void primitive(const Params &p, index_t row, index_t column, Result (&result)[WIDTH]) {
  const auto old = data(p, row, column);
#pragma unroll
  for (int i = 0; i < WIDTH; i++) result[i] = old[i];
  if constexpr (SEARCHES) {
    for (index_t entry = 0; entry < update_count(p); entry++) {
      if (target(p, entry) == row) take_in(result, updates(p, entry, column));
    }
  } else if (const index_t first = firsts(p)[row]; first < update_count(p)) {
    take_run(p, first, IS_SORTED ? ends(p)[row] : first + 1, column, result);
  }
}

#endif
