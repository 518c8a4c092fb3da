// Fits ridge to several small episodes at once, with a SIMD lane for each one's system. The weights
// have the bits that LinearHead gives: up to kLargest rows, both take the same steps.
#pragma once

#include "cpu/linear_head.h"
#include "cpu/systems.h"

FASTFS_ISA_BEGIN

template <class T>
class RidgeLanes {
 public:
  static constexpr int64_t kLargest = 40;

  // `head` has its labels. It fits any episode whose system cannot be trusted here.
  RidgeLanes(LinearHead<T>& head, int64_t n, int64_t columns, int64_t width, T lam, int64_t room,
             bool half)
      : head_(head),
        n_(n),
        columns_(columns),
        width_(width),
        lam_(lam),
        systems_(n),
        grams_(room, n * n),
        solutions_(n * columns, kLanes<T>) {
    for (int64_t lane = 0; half && lane < room; ++lane) widened_.emplace_back(n, width);
  }

  // Starts the fit of one episode. `rows` must last until `finish`.
  void add(int lane, Stored<T> rows, Lookahead& lookahead) {
    begin_stage("Gram matrix");
    given_[lane] = rows;
    supports_[lane] = rows.half() ? rows.widen(widened_[lane], n_, width_) : rows.template as<T>();
    gram(supports_[lane], n_, width_, {grams_[lane], n_}, lookahead, kCacheShare / 2);
  }

  // Sets the rows of `weights` from lane * columns on, for each of the first `count` lanes.
  void finish(int count, Rows<T> weights) {
    begin_stage("factorisation");
    systems_.read(grams_, n_, count);
    const Vec<T> least = systems_.factorise(splat(lam_));
    solve();
    for (int lane = 0; lane < count; ++lane, weights = weights.from(columns_)) {
      begin_stage("weights");
      T largest = 0;
      for (int64_t j = 0; j < n_; ++j) largest = std::max(largest, grams_[lane][j * n_ + j] + lam_);
      if (lam_ > 0 && least[lane] > least_pivot(largest, n_)) {
        const Coefficients<T> solution{{solutions_.base + lane, solutions_.stride},
                                       columns_ * solutions_.stride};
        combine(solution, supports_[lane], weights, {columns_, width_, n_});
        for (int64_t column = 0; column < columns_; ++column) weights[column][width_] = 0;
      } else {
        Lookahead nothing(0, 0);
        head_.fit(given_[lane], weights, nothing);
      }
    }
  }

 private:
  void solve() {
    constexpr int kColumns = Systems<T>::kColumns;
    for (int64_t first = 0; first < columns_; first += kColumns) {
      const int64_t count = std::min<int64_t>(kColumns, columns_ - first);
      for (int64_t j = 0; j < n_; ++j) {
        for (int c = 0; c < kColumns; ++c) {
          systems_.sides(j)[c] = splat(c < count ? head_.targets()[j][first + c] : 0);
        }
      }
      systems_.substitute_forward(), systems_.substitute_back();
      for (int64_t j = 0; j < n_; ++j) {
        for (int c = 0; c < count; ++c)
          store(solutions_[j * columns_ + first + c], systems_.sides(j)[c]);
      }
    }
  }

  LinearHead<T>& head_;
  const int64_t n_, columns_, width_;
  const T lam_;
  Systems<T> systems_;
  const Matrix<T> grams_;           // [lanes, n * n]
  const Matrix<T> solutions_;       // [n * columns, lanes]
  std::vector<Matrix<T>> widened_;  // each lane's support, if it is half
  Stored<T> given_[kLanes<T>];
  Rows<T> supports_[kLanes<T>];
};

FASTFS_ISA_END
