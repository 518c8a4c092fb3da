// Factorising and solving one regularised system in scratch space: matrix + lam I = U^T U.
#pragma once

#include "cpu/products.h"

FASTFS_ISA_BEGIN

// The least pivot to trust, in a system of `count` rows with this largest diagonal entry. Float32
// is held to a few parts in a thousand, since float64 can take its place.
template <class T>
T least_pivot(T largest, int64_t count) {
  return largest *
         (std::max<int64_t>(count, sizeof(T) == 4 ? 2048 : 0) * std::numeric_limits<T>::epsilon());
}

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
    const T floor = least_pivot(largest, count);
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
        T* const own = row(matrix, j);
        const T pivot = own[j];
        if (!(pivot >= floor && pivot > 0) && (!real || real[j])) return false;
        const T scale = inverse_[j] = 1 / std::sqrt(pivot);
        const int64_t diagonal = j / kLanes<T> * kLanes<T>;
        store(own + diagonal,
              first_lanes<T>(j - diagonal) ? Vec<T>{} : load(own + diagonal) * scale);
        for (int64_t at = diagonal + kLanes<T>; at < width; at += kLanes<T>) {
          store(own + at, load(own + at) * scale);
        }
        for (int64_t at = diagonal; at < width; at += kLanes<T>) {
          eliminate(load(own + at), row(matrix, j + 1) + at, matrix.stride, own + j + 1, 1,
                    std::min(bottom, at + kLanes<T>) - j - 1);
        }
      }
    }
    return true;
  }

  // Solves in place for the `columns` right-hand sides.
  void solve(const Matrix<T>& rhs, int64_t columns, int threads,
             Lookahead* lookahead = nullptr) const {
    in_strips(columns, threads, [&](int64_t left, int64_t width) {
      substitute_forward(rhs.from(0, left), width, 0, threads > 1 ? nullptr : lookahead);
      substitute_back(rhs.from(0, left), width, threads > 1 ? nullptr : lookahead);
    });
  }

  // out = U^-T, which is lower triangular. `out` must already be zero above its diagonal.
  void invert_factor(const Matrix<T>& out, int threads) const {
    in_strips(order_, threads, [&](int64_t left, int64_t width) {
      fill(out.from(left, left), order_ - left, width, T(0));
      for (int64_t j = left; j < std::min(left + width, order_); ++j) out[j][j] = 1;
      substitute_forward(out.from(0, left), width, left, nullptr);
    });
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
  // body(left, width) for strips of whole vectors, which the threads share.
  template <class Body>
  void in_strips(int64_t columns, int threads, const Body& body) const {
    constexpr int64_t kStrip = 4 * kLanes<T>;
    const int64_t width = round_up(columns, kLanes<T>), count = divide_up(width, kStrip);
    if (count == 1) return body(0, width);
    parallel_for(count, double(order_) * order_, threads, [&](int64_t strip, int64_t end) {
      for (; strip < end; ++strip) body(strip * kStrip, std::min(kStrip, width - strip * kStrip));
    });
  }

  // rhs = U^-T rhs. The rows above `first` count as zeros, and are not touched.
  void substitute_forward(Rows<T> rhs, int64_t width, int64_t first, Lookahead* lookahead) const {
    for (int64_t top = first; top < order_; top += block_) {
      const int64_t bottom = std::min(top + block_, order_);
      if (top > first) {
        combine(transposed(matrix.from(first, top)), rhs.from(first), rhs.from(top),
                {bottom - top, width, top - first}, {Write::subtract});
      }
      for (int64_t j = top; j < bottom; ++j) {
        if (lookahead) lookahead->step();
        for (int64_t at = 0; at < width; at += kLanes<T>) {
          const Vec<T> found = load(row(rhs, j) + at) * inverse_[j];
          store(row(rhs, j) + at, found);
          eliminate(found, row(rhs, j + 1) + at, rhs.stride, row(matrix, j) + j + 1, 1,
                    bottom - j - 1);
        }
      }
    }
  }

  // rhs = U^-1 rhs
  void substitute_back(Rows<T> rhs, int64_t width, Lookahead* lookahead) const {
    for (int64_t bottom = order_; bottom > 0; bottom -= block_) {
      const int64_t top = std::max<int64_t>(bottom - block_, 0);
      if (bottom < order_) {
        combine({matrix.from(top, bottom)}, rhs.from(bottom), rhs.from(top),
                {bottom - top, width, order_ - bottom}, {Write::subtract});
      }
      for (int64_t j = bottom - 1; j >= top; --j) {
        if (lookahead) lookahead->step();
        for (int64_t at = 0; at < width; at += kLanes<T>) {
          const Vec<T> found = load(row(rhs, j) + at) * inverse_[j];
          store(row(rhs, j) + at, found);
          eliminate(found, row(rhs, j - 1) + at, -rhs.stride, row(matrix, j - 1) + j,
                    -matrix.stride, j - top);
        }
      }
    }
  }

  FASTFS_INLINE static T* row(const Rows<T>& rows, int64_t i) {
    return rows.base + i * rows.stride;
  }

  // Takes weights[i * step] times `found` from each of `count` vectors that are `stride` apart.
  // The first of them is the next to be finished, and none waits for another.
  FASTFS_INLINE static void eliminate(Vec<T> found, T* rows, int64_t stride, const T* weights,
                                      int64_t step, int64_t count) {
    for (; count > 0; --count, rows += stride, weights += step) {
      store(rows, fma<T>(-found, splat(*weights), load(rows)));
    }
  }

  int64_t order_, block_;
  Buffer<T> inverse_;  // of U's diagonal
};

FASTFS_ISA_END
