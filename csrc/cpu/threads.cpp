#include "cpu/threads.h"

#include <pthread.h>

#include <exception>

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
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  if (started++ < workers) {
    try {
      work(context);
    } catch (...) {
#pragma omp critical(fastfs_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fastfs
