// What the heads that take labels share: an episode's classes, and the step from scores to logits.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

constexpr double kLn10 = 2.302585092994046;

template <class T>
T power_of_ten(const Array& exponent, const char* name) {
  exponent.required().expect<T>(name, {});
  return std::pow(T(10), *exponent.at<T>());
}

// One episode's support rows, sorted by class. A row with a negative label is in none.
template <class T>
class Classes {
 public:
  Classes(int64_t n, int64_t way) : n_(n), way_(way), rows_(n), starts_(way + 2), gaps_(way) {}

  void read(const int64_t* labels) {
    starts_.clear();
    for (int64_t i = 0; i < n_; ++i) {
      if (labels[i] >= way_) {
        throw std::invalid_argument("labels must be under way, which is " + std::to_string(way_));
      }
      if (labels[i] >= 0) ++starts_[labels[i] + 2];
    }
    std::partial_sum(starts_.data(), starts_.data() + way_ + 2, starts_.data());
    for (int64_t i = 0; i < n_; ++i) {
      if (labels[i] >= 0) rows_[starts_[labels[i] + 1]++] = i;
    }
    for (int64_t k = 0; k < way_; ++k) gaps_[k] = size(k) ? 0 : -INFINITY;
  }

  // Class k is rows()[start(k)] up to rows()[start(k + 1)].
  const int64_t* rows() const { return rows_.data(); }
  int64_t start(int64_t k) const { return starts_[k]; }
  int64_t size(int64_t k) const { return starts_[k + 1] - starts_[k]; }

  // A query's row [way] times `scale`. It is zero for a query that is not `real`, and in a class
  // with no rows it is zero too, or -inf `with_gaps`. `to` may be `from`.
  FASTFS_INLINE void scale_row(const T* from, T scale, bool real, bool with_gaps, T* to) const {
    for (int64_t k = 0; k < way_; k += kLanes<T>) {
      const int count = lanes_left<T>(k, way_);
      const Vec<T> gap = load(&gaps_[k], count);
      const Vec<T> value = real ? load(from + k, count) * scale : Vec<T>{};
      store(to + k, gap == 0 ? value : with_gaps ? gap : Vec<T>{}, count);
    }
  }

 private:
  const int64_t n_, way_;
  const Buffer<int64_t> rows_, starts_;
  const Buffer<T> gaps_;
};

FASTFS_ISA_END
