// Rows that will be read soon. Arithmetic on other rows prefetches them as it goes: prefetches
// that come in a burst only wait for one another.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

// The first N of `count` rows that have an index. Past them, the last is repeated.
template <class T, int N>
FASTFS_INLINE void gather(const Rows<T>& from, int64_t count, const T* (&rows)[N]) {
  FASTFS_UNROLL
  for (int r = 0; r < N; ++r) {
    int64_t index =
        from.index[__builtin_expect(count >= N, 1) ? r : std::min<int64_t>(r, count - 1)];
    asm("" : "+r"(index));  // addresses that are worked out in vectors come late
    rows[r] = from.base + index * from.stride;
  }
}

class Lookahead {
 public:
  // Memory delivers nearly twice as much to four runs of addresses as to one.
  static constexpr int kStreams = 4;

  // Every row has `width` items of `itemsize` bytes.
  Lookahead(int64_t width, int itemsize) : itemsize(itemsize), row_bytes_(width * itemsize) {}

  const int itemsize;
  int pace = 1;  // rows for each tile of a product

  // Lists `count` rows after the others. There is room for two such lists.
  Lookahead& then(Rows<char> rows, int64_t count) {
    (counts_[0] ? rows_[1] : rows_[0]) = rows;
    (counts_[0] ? counts_[1] : counts_[0]) = count;
    return *this;
  }

  int64_t left() const { return std::max<int64_t>(counts_[0] + counts_[1] - taken_, 0); }

  // Passes over those of the first `count` rows that have not been taken: it is too late for them.
  void skip(int64_t count) { taken_ = std::max(taken_, count); }

  // Fills `rows` [room] with up to `count` rows for the caller to prefetch, and then `otherwise`.
  void take(int count, const char** rows, int room, const void* otherwise) {
    const int64_t real = std::min<int64_t>(count, left());
    for (int r = 0; r < room; ++r) rows[r] = static_cast<const char*>(otherwise);
    for (int r = 0; r < real; ++r) {
      const bool later = taken_ >= counts_[0];
      rows[r] = row(rows_[later], taken_++ - later * counts_[0], counts_[later]);
    }
  }

  // The same, quicker, where the lists have an index: N rows, of which the last may be repeated.
  // With none left it gives false.
  template <int N>
  FASTFS_INLINE bool take_indexed(const char* (&rows)[N]) {
    const bool later = taken_ >= counts_[0];
    const int64_t first = taken_ - later * counts_[0], count = counts_[later] - first;
    if (count <= 0) return false;
    gather(rows_[later].from(first), count, rows);
    taken_ += std::min<int64_t>(count, N);
    return true;
  }

  // Prefetches the last line of each row that is left in the first list. A prefetch waits for its
  // page's address, and these wait side by side.
  void find_pages() const {
    for (int64_t i = taken_; i < counts_[0]; ++i)
      __builtin_prefetch(rows_[0][i] + row_bytes_ - 1, 0, 2);
  }

  // Prefetches a cache line of each stream, for loops that do not run along rows.
  FASTFS_INLINE void step() {
    if (stepped_ >= row_bytes_) {
      if (left() == 0) return;
      take(kStreams, stepping_, kStreams, this);
      stepped_ = 0;
    }
    for (const char* row : stepping_) __builtin_prefetch(row + stepped_, 0, 2);
    stepped_ += kCacheLine;
  }

  // Prefetches all the rest at once, for a loop that would read them in a slow order.
  void finish() {
    while (left() > 0 || stepped_ < row_bytes_) step();
  }

 private:
  // Rows that are neighbours in memory are dealt out from kStreams places at once.
  FASTFS_INLINE static const char* row(const Rows<char>& rows, int64_t i, int64_t count) {
    if (rows.index) return rows[i];
    constexpr uint64_t kChunk = 8 * kStreams;
    const uint64_t place = i % kChunk, first = i - place;
    const uint64_t run = std::min<uint64_t>(count - first, kChunk) / kStreams;
    return rows[place < run * kStreams ? first + place % kStreams * run + place / kStreams : i];
  }

  const int64_t row_bytes_;
  Rows<char> rows_[2];
  int64_t counts_[2] = {}, taken_ = 0, stepped_ = row_bytes_;
  const char* stepping_[kStreams] = {};
};

FASTFS_ISA_END
