// Loops that do nothing but arithmetic, or nothing but read, to measure the machine's limits.
#include "cpu/simd.h"

FASTFS_ISA_BEGIN
namespace {

template <class T>
void arithmetic(Array flops, int64_t rounds, int threads) {
  constexpr int kChains = 12;  // enough to hide the latency of a multiply-add
  flops.required().expect_dense<T>("flops", {flops.size[0]});
  parallel_for(flops.size[0], 1e9, threads, [&](int64_t item, int64_t end) {
    for (; item < end; ++item) {
      Vec<T> chains[kChains], total{};
      const Vec<T> factor = splat(T(1) / (rounds + 2));
      FASTFS_UNROLL
      for (int i = 0; i < kChains; ++i) chains[i] = splat(T(i));
      for (int64_t round = 0; round < rounds; ++round) {
        FASTFS_UNROLL
        for (int i = 0; i < kChains; ++i) chains[i] = fma<T>(chains[i], factor, factor);
      }
      FASTFS_UNROLL
      for (int i = 0; i < kChains; ++i) total += chains[i];
      *flops.at<T>(item) = sum<T>(total) > 0 ? T(2 * kChains * kLanes<T>) * rounds : 0;
    }
  });
}

template <class T>
void reading(Array values, Array sums, int64_t rounds, int threads) {
  constexpr int kStreams = 8;
  values.required().expect<T>("values", {values.size[0], values.size[1]});
  sums.required().expect_dense<T>("sums", {values.size[0]});
  const int64_t part = values.size[1] / (kStreams * kLanes<T>)*kLanes<T>;
  parallel_for(values.size[0], 1e9, threads, [&](int64_t item, int64_t end) {
    for (; item < end; ++item) {
      const T* row = values.at<T>(item);
      Vec<T> totals[kStreams] = {};
      for (int64_t round = 0; round < rounds; ++round) {
        for (int64_t at = 0; at < part; at += kLanes<T>) {
          FASTFS_UNROLL
          for (int i = 0; i < kStreams; ++i) totals[i] += load(row + i * part + at);
        }
        for (int64_t at = kStreams * part; at < values.size[1]; ++at) totals[0][0] += row[at];
      }
      FASTFS_UNROLL
      for (int i = 1; i < kStreams; ++i) totals[0] += totals[i];
      *sums.at<T>(item) = sum<T>(totals[0]);
    }
  });
}

template <class T>
void gathering(Array table, Array ids, Array sums, int threads) {
  constexpr int kRows = 4, kAhead = 8;
  const int64_t tokens = ids.size[0], count = sums.size[0], width = table.size[1];
  table.required().expect<T>("table", {table.size[0], width});
  ids.required().expect<int64_t>("ids", {tokens});
  sums.required().expect_dense<T>("sums", {count, width});
  const Rows<T> rows = rows_of<T>(table, ids.at<int64_t>());
  const auto start = [&](int64_t item) { return tokens / kRows * item / count * kRows; };
  parallel_for(
      count, double(tokens) * width / (count + 1), threads, [&](int64_t item, int64_t end) {
        const int64_t horizon = start(end), columns = width;
        check_ids(rows.index, start(item), horizon, table.size[0]);
        for (; item < end; ++item) {
          Vec<T> total{};
          T* const to = sums.at<T>(item);
          for (int64_t token = start(item), last = start(item + 1); token < last; token += kRows) {
            const T *now[kRows], *ahead[kRows];
            FASTFS_UNROLL
            for (int i = 0; i < kRows; ++i) {
              now[i] = rows[token + i], ahead[i] = rows[std::min(token + i + kAhead, horizon - 1)];
            }
            for (int64_t j = 0; j + kLanes<T> <= columns; j += kLanes<T>) {
              __builtin_prefetch(to + j);
              FASTFS_UNROLL
              for (int i = 0; i < kRows; ++i) __builtin_prefetch(ahead[i] + j);
              total +=
                  (load(now[0] + j) + load(now[1] + j)) + (load(now[2] + j) + load(now[3] + j));
            }
            FASTFS_UNROLL
            for (int i = 0; i < kRows && columns > 0; ++i) total += now[i][columns - 1];
          }
          for (int64_t j = 0; j < columns; j += kLanes<T>)
            store(to + j, total, lanes_left<T>(j, columns));
        }
      });
}

}  // namespace

// Reads the rows `ids` of a table, and after each equal share of them fills a row of `sums`.
void sum_rows(Array table, Array ids, Array sums, int threads) {
  FASTFS_BY_DTYPE(table, gathering, table, ids, sums, threads);
}

// Each item of `flops` is a task for one thread, and is set to the operations that it did.
void multiply_adds(Array flops, int64_t rounds, int threads) {
  FASTFS_BY_DTYPE(flops, arithmetic, flops, rounds, threads);
}

// Each row of `values` is a task for one thread, which adds it up `rounds` times.
void sum_array(Array values, Array sums, int64_t rounds, int threads) {
  FASTFS_BY_DTYPE(values, reading, values, sums, rounds, threads);
}

FASTFS_ISA_END
