// Fitting and scoring the heads of fused evaluation. A class has one logit, or `shot` for the
// nearest neighbour. Only their order counts, so the first is taken from all and is zero. Each of
// the others is a row of weights, with the bias after its last item: query . weights[j] + bias.
#pragma once

#include "cpu/ridge.h"

FASTFS_ISA_BEGIN

// The rows of weights. A lone logit keeps a row, of zeros, through which a NaN still shows.
inline int64_t weight_rows(Head head, int64_t way, int64_t n) {
  return std::max<int64_t>((head == Head::nearest ? n : way) - 1, 1);
}

template <class T>
class LinearHead {
 public:
  // For `n` support rows, which come class by class. With `keeps_first`, ridge has one more row of
  // weights, which gives the first logit itself.
  LinearHead(Head head, int64_t way, int64_t n, int64_t width, T lam, bool half,
             bool keeps_first = false)
      : head_(head),
        n_(n),
        logits_(head == Head::nearest ? n : way),
        columns_(weight_rows(head, way, n)),
        width_(width),
        lam_(lam),
        ridge_(head == Head::ridge ? n_ : 0, width, columns_ + keeps_first, 1),
        copies_(half || !ridge_.dual),
        targets_(ridge_.n, ridge_.c),
        dense_(copies_ ? n_ : 0, width),
        bounds_(logits_ + 1) {}

  bool has_size(int64_t way, int64_t n) const {
    return n == n_ && (head_ == Head::nearest || way == logits_);
  }

  // Before `fit`. Support row i is of the class label_of(i).
  template <class Labels>
  void label(const Labels& label_of) {
    for (int64_t i = 0; i < n_; ++i)
      bounds_[(head_ == Head::nearest ? i : label_of(i)) + 1] = i + 1;
    for (int64_t i = 0; i < ridge_.n; ++i) {
      const int64_t own = label_of(i);
      for (int64_t column = 0; column < logits_ - 1; ++column) {
        targets_[i][column] = (own == column + 1) - (own == 0);
      }
      if (ridge_.c > columns_) targets_[i][columns_] = own == 0;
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
      const int64_t other = std::min(column + 1, logits_ - 1), begin = bounds_[other],
                    end = bounds_[other + 1];
      const T share = T(1) / (end - begin), ratio = T(end - begin) / bounds_[1];
      Vec<T> total{};
      for (int64_t j = 0; j < width_; j += kLanes<T>) {
        const int count = lanes_left<T>(j, width_);
        const Vec<T> origin = load(support[0] + j, count);
        Vec<T> first{}, mean{};
        for (int64_t i = 0; i < bounds_[1]; ++i) first += load(support[i] + j, count) - origin;
        for (int64_t i = begin; i < end; ++i) mean += load(support[i] + j, count) - origin;
        first *= ratio;  // as if both classes had as many rows
        const Vec<T> step = (mean - first) * share;
        store(weights[column] + j, step);
        total = fma<T>(step, fma<T>(mean + first, splat(share / 2), origin), total);
      }
      weights[column][width_] = -sum<T>(total);
    }
  }

  const Head head_;
  const int64_t n_, logits_, columns_, width_;
  const T lam_;
  Ridge<T> ridge_;
  const bool copies_;
  const Matrix<T> targets_, dense_;
  std::vector<int64_t> bounds_;  // of each logit's support rows
};

// For the queries in a vector's lanes: the highest logit, its first place, and 1 if any is NaN.
template <class T>
struct Top {
  Vec<T> best{};
  Mask<T> chosen{}, undefined{};

  // From products [columns,queries], at query `i`.
  FASTFS_INLINE Top(Rows<T> products, int64_t i, Rows<T> weights, int64_t columns, int64_t width) {
    for (int64_t column = 0; column < columns; ++column) {
      const Vec<T> logit = load(products[column] + i) + weights[column][width];
      undefined = logit != logit ? splat(Integer<T>(1)) : undefined;
      chosen = logit > best ? splat(Integer<T>(column + 1)) : chosen;
      best = at_least<T>(best, logit);
    }
  }
};

// Counts right answers, with SIMD lanes as queries.
template <class T>
class Scorer {
 public:
  static constexpr int64_t kBlock = 480;  // queries at a time; whole tiles and whole vectors

  Scorer(Head head, const Draw& draw, int64_t width)
      : columns_(weight_rows(head, draw.way, draw.way * draw.shot)),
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
        const Top<T> top(logits_, i, weights, columns_, width_);
        const Mask<T> real = first_lanes<T>(lanes_left<T>(i, count));
        const Mask<T> place = top.chosen - load(&truth_[first + done + i]);
        right -= (place >= 0) & (place < Integer<T>(per_class_)) & real;
        invalid |= top.undefined & real;
      }
    }
    if (sum<Integer<T>>(invalid)) return std::numeric_limits<float>::quiet_NaN();
    return sum<Integer<T>>(right);
  }

 private:
  const int64_t columns_, per_class_, width_;
  const Matrix<T> logits_;          // [columns,queries]
  const Buffer<Integer<T>> truth_;  // the first logit of each query's class
};

FASTFS_ISA_END
