// The two matrix products that the kernels are built from. An output's value depends on the shape
// of the product, but never on the thread count.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

struct Shape {
  int64_t rows, columns, depth;
};

enum class Write { set, add, subtract };

// Rows that will be read soon: `dots` prefetches a few of them during each of its tiles.
template <class T>
struct Lookahead {
  Rows<T> rows;
  int64_t count;
  Rows<T> later_rows = {};
  int64_t later_count = 0, taken = 0;
  int64_t pace = 0;  // rows a tile

  int64_t left() const { return std::max<int64_t>(count + later_count - taken, 0); }

  FASTFS_INLINE const T* take(const T* otherwise) {
    const int64_t i = taken++;
    return i < count ? rows[i] : i - count < later_count ? later_rows[i - count] : otherwise;
  }
};

template <class T>
struct Product {
  Write write = Write::set;
  int threads = 1;
  Lookahead<T>* lookahead = nullptr;
  bool upper = false;     // only the upper triangle is wanted; the rest may be written or not
  bool any_rows = false;  // no value may depend on the number of rows
};

// Item (i, k) is rows[i][k * step].
template <class T>
struct Coefficients {
  Rows<T> rows;
  int64_t step = 1;
};

// For rows that are not taken through an index.
template <class T>
Coefficients<T> transposed(Rows<T> matrix) {
  return {{matrix.base, 1}, matrix.stride};
}

// out[i][j] = a[i] . b[j]
template <class T>
void dots(Rows<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how = {});

// out[i] = sum over k of a(i, k) * b[k]
template <class T>
void combine(Coefficients<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how = {});

// out[j][i] = from[i][j]
template <class T>
void transpose(Rows<T> from, Rows<T> out, int64_t rows, int64_t columns);

template <class T>
void copy(Rows<T> from, Rows<T> out, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const int count = lanes_left<T>(j, columns);
      store(out[i] + j, load(from[i] + j, count), count);
    }
  }
}

template <class T>
void fill(Rows<T> out, int64_t rows, int64_t columns, T value) {
  for (int64_t i = 0; i < rows; ++i) std::fill_n(out[i], columns, value);
}

FASTFS_ISA_END
