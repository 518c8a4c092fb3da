// Factorising and solving one regularised system in scratch space: matrix + lam I = U^T U.
#pragma once

#include "cpu/products.h"

FASTFS_ISA_BEGIN

template <class T>
class Cholesky {
 public:
  explicit Cholesky(int64_t order)
      : matrix(order, order), order_(order), block_(order <= 40 ? 40 : 12), inverse_(order) {}

  // The caller fills the upper triangle, which `factorise` turns into U.
  Matrix<T> matrix;

  // False if a pivot cannot be trusted. Rows that `real` marks false must be zero.
  bool factorise(T lam, const bool* real, int threads, Lookahead* lookahead = nullptr) {
    T largest = 0;
    int64_t count = 0;
    for (int64_t j = 0; j < order_; ++j) {
      const bool used = !real || real[j];
      matrix[j][j] += used ? lam : 1;
      if (used) largest = std::max(largest, matrix[j][j]), ++count;
    }
    const T floor = largest * (count * std::numeric_limits<T>::epsilon());
    if (!(lam > 0) || !std::isfinite(floor)) return false;

    const int64_t width = round_up(order_, kLanes<T>);
    for (int64_t top = 0; top < order_; top += block_) {
      const int64_t bottom = std::min(top + block_, order_), left = top / kLanes<T> * kLanes<T>;
      if (top > 0) {
        combine(transposed(matrix.from(0, top)), matrix.from(0, left), matrix.from(top, left),
                {bottom - top, width - left, top}, {Write::subtract, threads});
      }
      for (int64_t j = top; j < bottom; ++j) {
        if (lookahead) lookahead->step();
        const int64_t diagonal = j / kLanes<T> * kLanes<T>;
        const T* column = matrix.base + j;
        const Vec<T> first = reduced(matrix, j, diagonal, column, matrix.stride, top, j);
        const T pivot = first[j - diagonal];
        if (!(pivot >= floor && pivot > 0) && (!real || real[j])) return false;
        const T scale = inverse_[j] = 1 / std::sqrt(pivot);
        store(row(matrix, j) + diagonal, first_lanes<T>(j - diagonal) ? Vec<T>{} : first * scale);
        for (int64_t at = diagonal + kLanes<T>; at < width; at += kLanes<T>) {
          store(row(matrix, j) + at, reduced(matrix, j, at, column, matrix.stride, top, j) * scale);
        }
      }
    }
    return true;
  }

  // Solves in place for the `columns` right-hand sides.
  void solve(const Matrix<T>& rhs, int64_t columns, int threads,
             Lookahead* lookahead = nullptr) const {
    const int64_t width = round_up(columns, kLanes<T>);
    const Product<T> subtract = {Write::subtract, threads};
    for (int64_t top = 0; top < order_; top += block_) {
      const int64_t bottom = std::min(top + block_, order_);
      if (top > 0) {
        combine(transposed(matrix.from(0, top)), rhs, rhs.from(top), {bottom - top, width, top},
                subtract);
      }
      for (int64_t j = top; j < bottom; ++j) {
        if (lookahead) lookahead->step();
        for (int64_t at = 0; at < width; at += kLanes<T>) {
          const Vec<T> rest = reduced(rhs, j, at, matrix.base + j, matrix.stride, top, j);
          store(row(rhs, j) + at, rest * inverse_[j]);
        }
      }
    }
    for (int64_t bottom = order_; bottom > 0; bottom -= block_) {
      const int64_t top = std::max<int64_t>(bottom - block_, 0);
      if (bottom < order_) {
        combine({matrix.from(top, bottom)}, rhs.from(bottom), rhs.from(top),
                {bottom - top, width, order_ - bottom}, subtract);
      }
      for (int64_t j = bottom - 1; j >= top; --j) {
        if (lookahead) lookahead->step();
        for (int64_t at = 0; at < width; at += kLanes<T>) {
          const Vec<T> rest = reduced<-1>(rhs, j, at, row(matrix, j), 1, bottom - 1, j);
          store(row(rhs, j) + at, rest * inverse_[j]);
        }
      }
    }
  }

  void save(Rows<T> factor) const {
    for (int64_t j = 0; j < order_; ++j) {
      std::fill_n(factor[j], j, T(0));
      std::copy(matrix[j] + j, matrix[j] + order_, factor[j] + j);
    }
  }

  void restore(Rows<T> factor) {
    copy(factor, matrix, order_, order_);
    for (int64_t j = 0; j < order_; ++j) inverse_[j] = 1 / matrix[j][j];
  }

 private:
  FASTFS_INLINE static T* row(const Rows<T>& rows, int64_t i) {
    return rows.base + i * rows.stride;
  }

  // A vector of row j, less weights[k * step] times that of each row k from `begin` up to `end`.
  // The row that was finished last comes last, so that the others need not wait for it.
  template <int Direction = 1>
  FASTFS_INLINE static Vec<T> reduced(const Rows<T>& rows, int64_t j, int64_t at, const T* weights,
                                      int64_t step, int64_t begin, int64_t end) {
    Vec<T> rest = load(row(rows, j) + at);
    for (int64_t k = begin; k != end; k += Direction) {
      rest = fma<T>(-splat(weights[k * step]), load(row(rows, k) + at), rest);
    }
    return rest;
  }

  int64_t order_, block_;
  Buffer<T> inverse_;  // of U's diagonal
};

FASTFS_ISA_END
