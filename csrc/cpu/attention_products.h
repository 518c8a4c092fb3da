// The small matrix products of attention, and the prefetching that they do on their way.
#pragma once

#include "cpu/products.h"

FASTFS_ISA_BEGIN

// The rows that a thread's next task will read and write. One head's rows lie too far apart for
// the processor to foresee them.
template <class T>
class NextRows {
 public:
  void add(Rows<T> rows) { arrays_[count_++] = rows; }

  // Spreads `rows` rows of each array over about `cycles` of work.
  void start(int64_t rows, int64_t width, int64_t cycles) {
    rows_ = rows, bytes_ = width * sizeof(T), cycles_a_row_ = cycles / (rows + 1) + 1;
  }

  // Prefetches as many rows as are due after so much more work.
  FASTFS_INLINE void advance(int64_t cycles) {
    for (due_ += cycles; due_ > 0 && done_ < rows_; due_ -= cycles_a_row_, ++done_) {
      for (int i = 0; i < count_; ++i) {
        const char* row = reinterpret_cast<char*>(arrays_[i].base + done_ * arrays_[i].stride);
        for (int64_t at = 0; at < bytes_; at += kCacheLine) __builtin_prefetch(row + at, 0, 2);
      }
    }
  }

 private:
  Rows<T> arrays_[7];
  int count_ = 0;
  int64_t rows_ = 0, bytes_ = 0, cycles_a_row_ = 0, done_ = 0, due_ = 0;
};

// How a product's terms are added up, and how a finished sum becomes a T.
template <class T>
struct PlainSums {
  using Item = T;
  static FASTFS_INLINE Vec<T> step(Vec<T> sums, Vec<T> a, Vec<T> b) { return fma<T>(a, b, sums); }
  static FASTFS_INLINE Vec<T> value(Vec<T> sums) { return sums; }
};

// out[i] = scales[i] * (sum over k of a(i, k) * b[k]), where no Rows has an index. Item (i, k) is
// a[i][k], or a[k][i] if `Transposed`. The rows of b, and of a transposed a, fill whole vectors.
template <class T, bool Transposed, class Sums = PlainSums<T>>
struct ScaledProduct {
  using Item = typename Sums::Item;
  Rows<Item> a, b;
  Rows<T> out;
  Shape shape;
  bool adds = false;          // to what `out` holds
  const T* scales = nullptr;  // or ones

  void run(NextRows<T>& next) const {
    constexpr int kWidest = kRegisters == 32 ? 4 : 2;
    for (int64_t column = 0, vectors; column < shape.columns; column += vectors * kLanes<T>) {
      vectors = next_part(divide_up(shape.columns - column, kLanes<T>), kWidest);
      with_constant<kWidest>(vectors, [&](auto v) { strip<decltype(v)::value>(column, next); });
    }
  }

 private:
  template <int V>
  __attribute__((noinline)) void strip(int64_t column, NextRows<T>& next) const {
    constexpr int kTall = std::min(8, kRegisters * 3 / 4 / V), kShort = 4;
    for (int64_t row = 0; row < shape.rows;) {
      const int64_t left = shape.rows - row;
      const bool tall = left > kShort && (left <= kTall || left > 2 * kShort);
      next.advance((tall ? kTall : kShort) * V * shape.depth / 2);
      tall ? tile<kTall, V>(row, column) : tile<kShort, V>(row, column);
      row += tall ? kTall : kShort;
    }
  }

  template <int R, int V>
  FASTFS_INLINE void tile(int64_t row, int64_t column) const {
    const int64_t height = shape.rows - row, step = Transposed ? a.stride : 1;
    const Item *left[R], *right = b.base + column;
    Vec<Item> sums[R][V];
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r) {
      left[r] = a.base + (Transposed ? row + r : (row + (r < height ? r : 0)) * a.stride);
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) sums[r][v] = Vec<Item>{};
    }
    int64_t at = 0;
    const int64_t end = shape.depth * step, stride = b.stride;
    do {
      Vec<Item> terms[V];
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) terms[v] = in_register(load(right + v * kLanes<T>));
      FASTFS_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec<Item> weight = splat(left[r][at]);
        FASTFS_UNROLL
        for (int v = 0; v < V; ++v) sums[r][v] = Sums::step(sums[r][v], weight, terms[v]);
      }
      right += stride;
    } while ((at += step) != end);

    Vec<T> values[R][V];
    FASTFS_UNROLL
    for (int i = 0; i < R * V; ++i) values[i / V][i % V] = Sums::value(sums[i / V][i % V]);
    const int last = lanes_left<T>(column + (V - 1) * kLanes<T>, shape.columns);
    const bool add = adds;
    const T* const by = scales;
    const int64_t apart = out.stride;
    T* to = out.base + row * apart + column;
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r, to += apart) {
      if (r >= height) break;
      if (by) {
        FASTFS_UNROLL
        for (int v = 0; v < V; ++v) values[r][v] *= by[row + r];
      }
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        T* const place = to + v * kLanes<T>;
        if (v == V - 1 && last < kLanes<T>) {
          write_part(place, values[r][v], last, add);
        } else {
          store(place, add ? load(place) + values[r][v] : values[r][v]);
        }
      }
    }
  }

  FASTFS_INLINE static void write_part(T* place, Vec<T> value, int count, bool add) {
    store(place, add ? load(place, count) + value : value, count);
  }
};

FASTFS_ISA_END
