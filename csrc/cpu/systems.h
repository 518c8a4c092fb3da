// Small regularised systems side by side: each SIMD lane factorises and solves its own. One such
// system alone is a chain of dependent steps, which leaves most of the processor idle.
#pragma once

#include "cpu/products.h"

FASTFS_ISA_BEGIN

template <class T>
class Systems {
 public:
  static constexpr int kColumns = 8;  // right-hand sides at a time; enough to hide the latency

  explicit Systems(int64_t order)
      : order_(order),
        stride_((order + kColumns) | 1),
        matrix_(order * stride_),
        inverse_(order),
        sides_(order * kColumns) {
    matrix_.clear(), sides_.clear();
  }

  // Lane i takes the upper triangle of `matrices[i]`, whose rows are `stride` items apart.
  void read(Rows<T> matrices, int64_t stride, int lanes) {
    for (int64_t j = 0; j < order_; ++j) {
      const Rows<T> row = {reinterpret_cast<T*>(&matrix_[j * stride_ + j]), kLanes<T>};
      transpose(matrices.from(0, j * stride + j), row, lanes, order_ - j);
    }
  }

  // matrix + lam I = U^T U. Gives the least pivot, or zero where one is not positive.
  Vec<T> factorise(Vec<T> lam) {
    Vec<T> least = splat(std::numeric_limits<T>::infinity());
    for (int64_t j = 0; j < order_; ++j) {
      Vec<T>* const row = &matrix_[j * stride_];
      row[j] += lam;
      for (int64_t at = j; at < order_; at += kColumns) {
        reduce(row + at, splat(T(1)), &matrix_[j], stride_, &matrix_[at], stride_, j);
      }
      Vec<T> root;
      for (int lane = 0; lane < kLanes<T>; ++lane) root[lane] = std::sqrt(row[j][lane]);
      least = row[j] > 0 ? at_most<T>(least, row[j]) : Vec<T>{};
      const Vec<T> scale = inverse_[j] = 1 / root;
      for (int64_t at = j; at < order_; ++at) row[at] *= scale;
      for (int64_t at = order_; at < stride_; ++at) row[at] = Vec<T>{};
    }
    return least;
  }

  // Row j of the kColumns right-hand sides, which the substitutions work on in place.
  Vec<T>* sides(int64_t j) const { return &sides_[j * kColumns]; }

  // sides = U^-T sides. The rows above `first` count as zeros, and are not touched.
  void substitute_forward(int64_t first = 0) const {
    for (int64_t j = first; j < order_; ++j) {
      reduce(sides(j), inverse_[j], &matrix_[first * stride_ + j], stride_, sides(first), kColumns,
             j - first);
    }
  }

  // sides = U^-1 sides
  void substitute_back() const {
    for (int64_t j = order_ - 1; j >= 0; --j) {
      reduce(sides(j), inverse_[j], &matrix_[j * stride_ + order_ - 1], -1, sides(order_ - 1),
             -kColumns, order_ - 1 - j);
    }
  }

 private:
  // out = scale * (out - the sum over k < count of weights[k * step] * rows[k * stride])
  FASTFS_INLINE static void reduce(Vec<T>* out, Vec<T> scale, const Vec<T>* weights, int64_t step,
                                   const Vec<T>* rows, int64_t stride, int64_t count) {
    Vec<T> rest[kColumns];
    FASTFS_UNROLL
    for (int i = 0; i < kColumns; ++i) rest[i] = out[i];
    for (int64_t k = 0; k < count; ++k) {
      FASTFS_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        rest[i] = fma<T>(-weights[k * step], rows[k * stride + i], rest[i]);
      }
    }
    FASTFS_UNROLL
    for (int i = 0; i < kColumns; ++i) out[i] = rest[i] * scale;
  }

  const int64_t order_, stride_;
  const Buffer<Vec<T>> matrix_, inverse_, sides_;
};

FASTFS_ISA_END
