// Fitting and scoring the heads of fused evaluation. A class has one logit, or `shot` for the
// nearest neighbour. Only their order counts, so the first is taken from all and is zero. Each of
// the others is a row of weights, with the bias after its last item: query . weights[j] + bias.
#pragma once

#include "cpu/ridge.h"

FASTFS_ISA_BEGIN

// The rows of weights. A lone logit keeps a row, of zeros, through which a NaN still shows.
inline int64_t weight_rows(Head head, const Draw& draw) {
  return std::max<int64_t>((head == Head::nearest ? draw.way * draw.shot : draw.way) - 1, 1);
}

template <class T>
class LinearHead {
 public:
  LinearHead(Head head, const Draw& draw, int64_t width, T lam, bool half)
      : head_(head),
        n_(draw.way * draw.shot),
        members_(head == Head::nearest ? 1 : draw.shot),
        columns_(weight_rows(head, draw)),
        width_(width),
        lam_(lam),
        ridge_(head == Head::ridge ? n_ : 0, width, columns_, 1),
        copies_(half || !ridge_.dual),
        targets_(ridge_.n, columns_),
        dense_(copies_ ? n_ : 0, width) {
    for (int64_t i = 0; i < ridge_.n; ++i) {
      for (int64_t column = 0; column < draw.way - 1; ++column) {
        targets_[i][column] = (i / draw.shot == column + 1) - (i < draw.shot);
      }
    }
  }

  // The rows of `weights` must fill whole vectors.
  void fit(Stored<T> rows, Rows<T> weights, Lookahead* lookahead) {
    const Rows<T> support = copies_ ? rows.widen(dense_, n_, width_) : rows.template as<T>();
    if (head_ != Head::ridge) return fit_distances(support, weights);
    ridge_.fit(support, targets_, lam_, nullptr, weights, lookahead);
    for (int64_t column = 0; column < columns_; ++column) weights[column][width_] = 0;
  }

 private:
  // (|q - o|^2 - |q - p|^2) / 2 is q . (p - o) - (p - o) . (p + o) / 2, for the first mean o.
  // Means are summed as steps from the first row, so an offset that all rows share is not squared.
  void fit_distances(Rows<T> support, Rows<T> weights) {
    for (int64_t column = 0; column < columns_; ++column) {
      const Rows<T> others = support.from(n_ > members_ ? (column + 1) * members_ : 0);
      Vec<T> total{};
      for (int64_t j = 0; j < width_; j += kLanes<T>) {
        const int count = lanes_left<T>(j, width_);
        const Vec<T> origin = load(support[0] + j, count);
        Vec<T> first{}, mean{};
        for (int64_t i = 0; i < members_; ++i) {
          first += load(support[i] + j, count) - origin;
          mean += load(others[i] + j, count) - origin;
        }
        const Vec<T> step = (mean - first) * (T(1) / members_);
        store(weights[column] + j, step);
        total = fma<T>(step, fma<T>(mean + first, splat(T(0.5) / members_), origin), total);
      }
      weights[column][width_] = -sum<T>(total);
    }
  }

  const Head head_;
  const int64_t n_, members_, columns_, width_;
  const T lam_;
  Ridge<T> ridge_;
  const bool copies_;
  const Matrix<T> targets_, dense_;
};

// Counts right answers, with SIMD lanes as queries.
template <class T>
class Scorer {
 public:
  Scorer(Head head, const Draw& draw, int64_t width)
      : columns_(weight_rows(head, draw)),
        per_class_(head == Head::nearest ? draw.shot : 1),
        width_(width),
        logits_(columns_, std::min(draw.way * draw.query, kBlock)),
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
        Vec<T> best{};
        Mask<T> chosen{}, undefined{};
        for (int64_t column = 0; column < columns_; ++column) {
          const Vec<T> logit = load(logits_[column] + i) + weights[column][width_];
          undefined = logit != logit ? splat(Integer<T>(1)) : undefined;
          chosen = logit > best ? splat(Integer<T>(column + 1)) : chosen;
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
  const Buffer<Integer<T>> truth_;  // the first logit of each query's class
};

FASTFS_ISA_END
