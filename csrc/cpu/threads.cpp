#include "cpu/threads.h"

#include <pthread.h>

#include <exception>

#include "cpu/stages.h"

namespace fastfs {

// OpenMP's threads do not survive a fork, and a child that waits for them hangs.
static bool forked = false;
[[maybe_unused]] static const int watching =
    pthread_atfork(nullptr, nullptr, [] { forked = true; });

void run_workers(int threads, int64_t workers, void (*work)(void*), void* context) {
  if (workers < 1) return;
  if (threads <= 1 || workers == 1 || forked) return work(context);
  std::exception_ptr failure;
  std::atomic<int64_t> started{0};
  const char* const waiting = "waiting for threads";
  const char* const outer = begin_stage(waiting);
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  if (started++ < workers) {
    try {
      begin_stage(outer);
      work(context);
      begin_stage(waiting);
    } catch (...) {
#pragma omp critical(fastfs_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  begin_stage(outer);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fastfs
