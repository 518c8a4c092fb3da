// The two matrix products that the kernels are built from. An output's value depends on the shape
// of the product, but never on the thread count.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/stored.h"

FASTFS_ISA_BEGIN

struct Shape {
  int64_t rows, columns, depth;
};

enum class Write { set, add, subtract };

template <class V>
FASTFS_INLINE V written(V old, V value, Write write) {
  return write == Write::add ? old + value : old - value;
}

// The size of the next part when `left` items are cut into even parts of at most `most`.
FASTFS_INLINE int next_part(int64_t left, int most) {
  return left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
}

template <class T>
struct Product {
  Write write = Write::set;
  int threads = 1;
  Lookahead* lookahead = nullptr;
  bool upper = false;  // only the upper triangle is wanted; the rest may be written or not
  // `dots` sets out[j][i], and no value depends on the number of rows.
  bool by_column = false;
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

// The same, where a may be half.
template <class T>
void stored_dots(Stored<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how = {});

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
