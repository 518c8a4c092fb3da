// Fitting and scoring the heads of fused evaluation. Each is `columns` rows of weights, with the
// bias after a row's last item: logit = query . weights[j] + bias. A class has one such row, or
// `shot` for the nearest neighbour.
#pragma once

#include "cpu/ridge.h"

FASTFS_ISA_BEGIN

template <class T>
class LinearHead {
 public:
  LinearHead(Head head, const Draw& draw, int64_t width, T lam, bool half)
      : head_(head),
        n_(draw.way * draw.shot),
        columns_(head == Head::nearest ? n_ : draw.way),
        width_(width),
        lam_(lam),
        ridge_(head == Head::ridge ? n_ : 0, width, columns_, 1),
        copies_(half || !ridge_.dual),
        targets_(ridge_.n, columns_),
        dense_(copies_ ? n_ : 0, width) {
    for (int64_t i = 0; i < ridge_.n; ++i) targets_[i][i / draw.shot] = 1;
  }

  // The rows of `weights` must fill whole vectors.
  void fit(Stored<T> rows, Rows<T> weights, Lookahead* lookahead) {
    const Rows<T> support = copies_ ? rows.widen(dense_, n_, width_) : rows.template as<T>();
    if (head_ != Head::ridge) return fit_distances(support, weights);
    ridge_.fit(support, targets_, lam_, nullptr, weights, lookahead);
    for (int64_t column = 0; column < columns_; ++column) weights[column][width_] = 0;
  }

 private:
  // -|q - p|^2 / 2 is q . (p - o) - (p - o) . (p + o) / 2, and terms that all p share. With the
  // first row as o, an offset that the features have in common is not squared.
  void fit_distances(Rows<T> support, Rows<T> weights) {
    const int64_t members = n_ / columns_;
    for (int64_t column = 0; column < columns_; ++column) {
      Vec<T> total{};
      for (int64_t j = 0; j < width_; j += kLanes<T>) {
        const int count = lanes_left<T>(j, width_);
        const Vec<T> origin = load(support[0] + j, count);
        Vec<T> mean{};
        for (int64_t i = column * members; i < (column + 1) * members; ++i) {
          mean += load(support[i] + j, count) - origin;
        }
        mean *= T(1) / members;
        store(weights[column] + j, mean);
        total = fma<T>(mean, fma<T>(mean, splat(T(0.5)), origin), total);
      }
      weights[column][width_] = -sum<T>(total);
    }
  }

  const Head head_;
  const int64_t n_, columns_, width_;
  const T lam_;
  Ridge<T> ridge_;
  const bool copies_;
  const Matrix<T> targets_, dense_;
};

// Counts right answers, with SIMD lanes as queries.
template <class T>
class Scorer {
 public:
  Scorer(const Draw& draw, int64_t columns, int64_t width)
      : columns_(columns),
        per_class_(columns / draw.way),
        width_(width),
        logits_(columns, std::min(draw.way * draw.query, kBlock)),
        truth_(draw.way * draw.query + kLanes<T>) {
    truth_.clear();
    for (int64_t i = 0; i < draw.way * draw.query; ++i) truth_[i] = i / draw.query * per_class_;
  }

  // Among `total` rows, which are an episode's queries from number `first`. NaN if a logit is.
  float count_right(Stored<T> rows, int64_t first, int64_t total, Rows<T> weights,
                    Lookahead* lookahead) const {
    Mask<T> right{}, invalid{};
    for (int64_t done = 0; done < total; done += kBlock) {
      const int64_t count = std::min(kBlock, total - done);
      stored_dots(rows.from(done), weights, logits_, {count, columns_, width_},
                  {Write::set, 1, lookahead, false, true});
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        Vec<T> best = splat(-std::numeric_limits<T>::infinity());
        Mask<T> chosen{}, undefined{};
        for (int64_t column = 0; column < columns_; ++column) {
          const Vec<T> logit = load(logits_[column] + i) + weights[column][width_];
          undefined = logit != logit ? splat(Integer<T>(1)) : undefined;
          chosen = logit > best ? splat(Integer<T>(column)) : chosen;
          best = at_least<T>(best, logit);
        }
        const Mask<T> real = first_lanes<T>(lanes_left<T>(i, count));
        const Mask<T> place = chosen - load(&truth_[first + done + i]);
        right -= (place >= 0) & (place < Integer<T>(per_class_)) & real;
        invalid |= undefined & real;
      }
    }
    if (sum<Integer<T>>(invalid)) return std::numeric_limits<float>::quiet_NaN();
    return sum<Integer<T>>(right);
  }

 private:
  static constexpr int64_t kBlock = 480;  // queries at a time; whole tiles and whole vectors
  const int64_t columns_, per_class_, width_;
  const Matrix<T> logits_;          // [columns,queries]
  const Buffer<Integer<T>> truth_;  // the first column of each query's class
};

FASTFS_ISA_END
