// Sharing work among OpenMP threads. No result may depend on which thread took which item.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace fastfs {

// Calls work(context) on `workers` threads of a team of `threads`; rethrows the first exception.
void run_workers(int threads, int64_t workers, void (*work)(void*), void* context);

// Hands out [0, count) in ranges.
class WorkQueue {
 public:
  // `cost` is the rough number of cycles that an item takes.
  WorkQueue(int64_t count, double cost, int threads) : count_(count), threads_(threads) {
    constexpr double kWorthAThread = 10'000;
    constexpr int64_t kRangesPerThread = 16;
    const auto least = static_cast<int64_t>(kWorthAThread / std::max(cost, 1.0)) + 1;
    grain_ = std::max(least, count / (kRangesPerThread * std::max(threads, 1)));
  }

  // Makes the ranges up to `items` long, while each thread still has a few.
  void lengthen(int64_t items) {
    grain_ = std::max(grain_, std::min(items, count_ / (4 * std::max(threads_, 1))));
  }

  // Calls `worker` on each thread that there is work for. It is to call `take` until that fails.
  template <class Worker>
  void run(Worker worker) {
    const int64_t ranges = (count_ + grain_ - 1) / grain_;
    run_workers(threads_, ranges, [](void* each) { (*static_cast<Worker*>(each))(); }, &worker);
  }

  bool take(int64_t& begin, int64_t& end) {
    begin = next_.fetch_add(grain_, std::memory_order_relaxed);
    end = std::min(begin + grain_, count_);
    return begin < count_;
  }

 private:
  int64_t count_, grain_;
  int threads_;
  alignas(64) std::atomic<int64_t> next_{0};
};

// body(begin, end) over [0, count), for work that needs no scratch space.
template <class Body>
void parallel_for(int64_t count, double cost, int threads, Body body) {
  WorkQueue queue(count, cost, threads);
  queue.run([&] {
    for (int64_t begin, end; queue.take(begin, end);) body(begin, end);
  });
}

}  // namespace fastfs
