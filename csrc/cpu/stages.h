// The clock behind `fastfs profile`, which divides one thread's time among the kernels' stages.
// A kernel calls `begin_stage("factorisation")`, and that stage lasts until the next one begins.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <tuple>
#include <vector>

namespace fastfs {

// Only the thread that starts the clock is timed, so the stages add up to the time of its calls.
class StageClock {
 public:
  using Lap = std::tuple<const char*, const char*, double>;  // a kernel, a stage, and seconds

  bool times_this_thread() const {
    const std::thread::id owner = owner_.load(std::memory_order_relaxed);
    return owner != std::thread::id() && owner == std::this_thread::get_id();
  }

  void start() {
    laps_.clear();
    kernel_ = stage_ = nullptr;
    owner_ = std::this_thread::get_id();
  }

  std::vector<Lap> stop() {
    owner_ = std::thread::id();
    return laps_;
  }

  // Gives the stage that has just ended. Names must be literals, as they are told apart by address.
  [[gnu::cold, gnu::noinline]] const char* begin(const char* stage) {
    const Clock::time_point now = Clock::now();
    const char* const ended = stage_;
    if (kernel_) seconds() += std::chrono::duration<double>(now - since_).count();
    stage_ = stage, since_ = now;
    return ended;
  }

  // A null `kernel` is the return to Python.
  void enter(const char* kernel) {
    begin(nullptr);
    kernel_ = kernel;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double& seconds() {
    for (auto& [kernel, stage, total] : laps_) {
      if (kernel == kernel_ && stage == stage_) return total;
    }
    return std::get<double>(laps_.emplace_back(kernel_, stage_, 0.0));
  }

  std::atomic<std::thread::id> owner_{std::thread::id()};
  const char *kernel_ = nullptr, *stage_ = nullptr;
  Clock::time_point since_;
  std::vector<Lap> laps_;
};

inline StageClock stage_clock;

// Costs a load and a branch, or about 30 ns under the clock. Gives the stage that it ends.
inline const char* begin_stage(const char* name) {
  return stage_clock.times_this_thread() ? stage_clock.begin(name) : nullptr;
}

// Counts its lifetime as a call of a kernel.
struct TimedKernel {
  explicit TimedKernel(const char* name) {
    if (stage_clock.times_this_thread()) stage_clock.enter(name);
  }
  ~TimedKernel() {
    if (stage_clock.times_this_thread()) stage_clock.enter(nullptr);
  }
};

}  // namespace fastfs
