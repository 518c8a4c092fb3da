// Threads that go through one sequence of steps together, inside one parallel region.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "encoder/encoder.h"

namespace fastfs {

// The tasks of all steps are numbered in one run, and one starts when the earlier steps are done.
// Nobody waits for a thread that holds no task, so any number of the members may turn up.
struct Crew {
  int size = 1;
  alignas(64) std::atomic<int64_t> taken{0};
  alignas(64) std::atomic<int64_t> done{0};
};

class Member {
 public:
  Member(Crew& crew, bool timed) : crew_(crew), timed_(timed) {}

  // Calls body(begin, end) on this thread's share of [0, count). The body must not throw.
  template <class Body>
  void share(Stage stage, int64_t count, const Body& body) {
    const int64_t tasks = std::min<int64_t>(count, crew_.size);
    if (ticket_ < 0) ticket_ = crew_.taken++;
    for (; ticket_ < first_ + tasks; ticket_ = crew_.taken++) {
      for (int spins = 0; crew_.done.load(std::memory_order_acquire) < first_;) {
        if (spins < kPatience)
          ++spins;
        else
          std::this_thread::yield();
      }
      const int64_t task = ticket_ - first_;
      if (timed_) seconds[stage] -= now();
      body(count * task / tasks, count * (task + 1) / tasks);
      if (timed_) seconds[stage] += now();
      crew_.done.fetch_add(1, std::memory_order_release);
    }
    first_ += tasks;
  }

  double seconds[kStages] = {};

 private:
  static constexpr int kPatience = 20'000;

  static double now() {
    using namespace std::chrono;
    return duration<double>(steady_clock::now().time_since_epoch()).count();
  }

  Crew& crew_;
  bool timed_;
  int64_t first_ = 0, ticket_ = -1;
};

}  // namespace fastfs
