// The dot products of an episode's support rows with one another, read where they lie.
#pragma once

#include "cpu/products.h"

FASTFS_ISA_BEGIN

// The square of R x R products at (row, column), or on the diagonal only its upper triangle. It
// prefetches two rows on its way, unless only `spared` are left.
template <class T, int R, bool Diagonal>
FASTFS_INLINE void gram_tile(const T* const* x, int64_t row, int64_t column, int64_t width,
                             const Rows<T>& out, Lookahead& lookahead, int64_t spared) {
  constexpr int kSums = Diagonal ? R * (R + 1) / 2 : R * R;
  const T *left[R], *right[R];
  Vec<T> sums[kSums];
  FASTFS_UNROLL
  for (int r = 0; r < R; ++r) left[r] = x[row + r], right[r] = x[column + r];
  FASTFS_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = Vec<T>{};
  const auto step = [&](const auto& read) __attribute__((always_inline)) {
    Vec<T> held[R];
    FASTFS_UNROLL
    for (int c = 0; c < R; ++c) held[c] = in_register(read(right[c]));
    Vec<T>* total = sums;
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec<T> own = Diagonal ? held[r] : in_register(read(left[r]));
      FASTFS_UNROLL
      for (int c = Diagonal ? r : 0; c < R; ++c, ++total) *total = fma<T>(own, held[c], *total);
    }
  };
  int64_t k = 0;
  const int64_t whole = width & -kLanes<T>;
  const auto read = [&](const T* from) __attribute__((always_inline)) { return load(from + k); };
  if (const char* ahead[2]; lookahead.left() > spared && lookahead.take_indexed(ahead)) {
    const int64_t itemsize = lookahead.itemsize, apart = ahead[1] - ahead[0];
    const auto prefetch = [&](const char* at) __attribute__((always_inline)) {
      __builtin_prefetch(at, 0, 2), __builtin_prefetch(at + apart, 0, 2);
    };
    prefetch(ahead[0] + width * itemsize - 1);
    for (; k < whole; k += kLanes<T>, ahead[0] += kLanes<T> * itemsize)
      prefetch(ahead[0]), step(read);
    if (k < width) prefetch(ahead[0]);
  } else {
    for (; k < whole; k += kLanes<T>) step(read);
  }
  if (k < width) {
    step([&](const T* from) __attribute__((always_inline)) { return load(from + k, width - k); });
  }

  sum_each<T, kSums>(sums);
  alignas(kVectorBytes) T found[round_up(kSums, kLanes<T>)];
  FASTFS_UNROLL
  for (int i = 0; i < kSums; i += kLanes<T>) store(found + i, sums[i / kLanes<T>]);
  const T* from = found;
  T* const to = out.base + row * out.stride + column;
  const int64_t stride = out.stride;
  FASTFS_UNROLL
  for (int r = 0; r < R; ++r) {
    const int first = Diagonal ? r : 0;
    __builtin_memcpy(to + r * stride + first, from, (R - first) * sizeof(T));
    from += R - first;
  }
}

// The last tiles overlap those before them, which is harmless: no value depends on its tile.
template <class T, int R>
__attribute__((noinline)) void gram_tiles(const T* const* x, int64_t n, int64_t width, Rows<T> out,
                                          Lookahead& lookahead, int64_t spared) {
  // A panel of rows stays in the second-level cache while it meets all the rows up to its end.
  const int64_t panel = R * std::max<int64_t>((1 << 18) / (R * width * sizeof(T)), 2);
  for (int64_t begin = 0; begin < n; begin += panel) {
    const int64_t end = std::min(begin + panel, n);
    for (int64_t top = 0; top < end; top += R) {
      const int64_t row = std::min(top, n - R);
      if (top >= begin) gram_tile<T, R, true>(x, row, row, width, out, lookahead, spared);
      for (int64_t column = std::max(top + R, begin); column < end; column += R) {
        gram_tile<T, R, false>(x, row, std::min(column, n - R), width, out, lookahead, spared);
      }
    }
  }
}

// Sets the upper triangle of out [n,n] to x x^T. Meanwhile it prefetches from `lookahead`, whose
// rows have an index, up to `bytes`.
template <class T>
void gram(Rows<T> x, int64_t n, int64_t width, Rows<T> out, Lookahead& lookahead, int64_t bytes) {
  const T* few[64];
  std::vector<const T*> many(n > 64 ? n : 0);
  const T** const rows = n > 64 ? many.data() : few;
  for (int64_t i = 0; i < n; ++i) rows[i] = x[i];
  const int64_t spared =
      std::max<int64_t>(lookahead.left() - bytes / (width * lookahead.itemsize + 1), 0);
  constexpr int kMost = kRegisters == 32 ? 5 : 3;
  const int side = round_up(n, kMost) > round_up(n, 4) && kMost > 4 ? 4 : kMost;
  with_constant<kMost>(std::min<int64_t>(n, side),
                       [&](auto r) { gram_tiles<T, r>(rows, n, width, out, lookahead, spared); });
}

FASTFS_ISA_END
