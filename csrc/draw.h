// The episode stream, version 1, for host and device. Stored results depend on every bit of it.
//
// Episode i of a seed has one key for its classes and one for the rows of each slot. A key drives
// a Fisher-Yates shuffle of which only the first items are worked out, so the cost does not
// depend on how many classes or rows there are, and asking for more items keeps the first ones.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FASTFS_HOST_DEVICE __host__ __device__
#else
#define FASTFS_HOST_DEVICE
#endif

namespace fastfs::stream {

// Output number `counter` of SplitMix64 seeded with `key`.
FASTFS_HOST_DEVICE inline uint64_t derive(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  return bits ^ (bits >> 31);
}

FASTFS_HOST_DEVICE inline uint64_t episode_key(uint64_t seed, uint64_t index) {
  return derive(derive(seed, 0), index);
}

FASTFS_HOST_DEVICE inline uint64_t classes_key(uint64_t episode) { return derive(episode, 0); }

FASTFS_HOST_DEVICE inline uint64_t rows_key(uint64_t episode, int64_t slot) {
  return derive(episode, slot + 1);
}

// The place in [step, size) that the shuffle swaps with `step`. The bias is under size / 2^64.
FASTFS_HOST_DEVICE inline int64_t swap_target(uint64_t key, int64_t step, int64_t size) {
  const uint64_t bits = derive(key, step), range = size - step;
#ifdef __CUDA_ARCH__
  return step + __umul64hi(bits, range);
#else
  return step + static_cast<int64_t>((static_cast<unsigned __int128>(bits) * range) >> 64);
#endif
}

// Item `step` of the shuffle: undo the earlier swaps to see what lay at its target.
// `target_of(k)` is swap_target for step k, which a caller may have at hand.
template <class Targets>
FASTFS_HOST_DEVICE inline int64_t shuffled_item(int64_t step, Targets target_of) {
  int64_t item = target_of(step);
  for (int64_t earlier = step - 1; earlier >= 0; --earlier) {
    if (target_of(earlier) == item) item = earlier;
  }
  return item;
}

}  // namespace fastfs::stream
