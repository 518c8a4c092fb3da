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

}  // namespace

// Each item of `flops` is a task for one thread, and is set to the operations that it did.
void multiply_adds(Array flops, int64_t rounds, int threads) {
  FASTFS_BY_DTYPE(flops, arithmetic, flops, rounds, threads);
}

// Each row of `values` is a task for one thread, which adds it up `rounds` times.
void sum_array(Array values, Array sums, int64_t rounds, int threads) {
  FASTFS_BY_DTYPE(values, reading, values, sums, rounds, threads);
}

FASTFS_ISA_END
