// Fitting and scoring the heads of fused evaluation. A class has one logit, or `shot` for the
// nearest neighbour. Only their order counts, so the first is taken from all and is zero. Each of
// the others is a row of weights, with the bias after its last item: query . weights[j] + bias.
#pragma once

#include "cpu/gram.h"
#include "cpu/ridge.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN

constexpr int64_t kCacheShare = 512 << 10;  // the bytes that may count on the second-level cache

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
  void fit(Stored<T> rows, Rows<T> weights, Lookahead& lookahead) {
    begin_stage(head_ == Head::ridge ? "Gram matrix" : "weights");
    const Rows<T> support = copies_ ? rows.widen(dense_, n_, width_) : rows.template as<T>();
    if (head_ != Head::ridge) return fit_distances(support, weights);
    if (!fit_ridge(support, weights, lookahead)) {
      ridge_.fit(support, targets_, lam_, nullptr, weights, nullptr);  // which tries float64
    }
    for (int64_t column = 0; column < columns_; ++column) weights[column][width_] = 0;
  }

  Rows<T> targets() const { return targets_; }  // of ridge: [n,columns]

 private:
  // Ridge::fit, with the savings that few rows or class labels allow. False if it cannot be solved.
  bool fit_ridge(Rows<T> x, Rows<T> weights, Lookahead& lookahead) {
    const Product<T> upper = {Write::set, 1, nullptr, true};
    if (!ridge_.dual) {
      combine(transposed(x), x, ridge_.system.matrix, {width_, width_, n_}, upper);
      sum_by_class(x, weights);
      transpose(weights, ridge_.solution, ridge_.c, width_);
    } else {
      gram(x, n_, width_, ridge_.system.matrix, lookahead, kCacheShare / 2);
      copy<T>(targets_, ridge_.solution, n_, ridge_.c);
    }
    begin_stage("factorisation");
    if (!ridge_.system.factorise(lam_, nullptr, 1, &lookahead)) return false;
    ridge_.system.solve(ridge_.solution, ridge_.c, 1, &lookahead);
    begin_stage("weights");
    ridge_.expand(x, weights);
    return true;
  }

  // out = targets^T x
  void sum_by_class(Rows<T> x, Rows<T> out) const {
    for (int64_t j = 0; j < width_; j += kLanes<T>) {
      const auto total = [&](int64_t label) {
        Vec<T> found{};
        for (int64_t i = bounds_[label]; i < bounds_[label + 1]; ++i) found += load(x[i] + j);
        return found;
      };
      const Vec<T> first = total(0);
      store(out[0] + j, Vec<T>{});
      for (int64_t label = 1; label < logits_; ++label)
        store(out[label - 1] + j, total(label) - first);
      if (ridge_.c > columns_) store(out[columns_] + j, first);
    }
  }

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

  const int64_t queries, columns, width;
  const int64_t per_class;  // logits

  Scorer(Head head, const Draw& draw, int64_t width)
      : queries(draw.way * draw.query),
        columns(weight_rows(head, draw.way, draw.way * draw.shot)),
        width(width),
        per_class(head == Head::nearest ? draw.shot : 1),
        logits_(columns, std::min(queries, kBlock)),
        truth_(queries + kLanes<T>) {
    truth_.clear();
    for (int64_t i = 0; i < queries; ++i) truth_[i] = i / draw.query * per_class;
  }

  // The first logit of each query's class.
  const Integer<T>* truth() const { return truth_.data(); }

  // Among all of an episode's queries. NaN if a logit is.
  float count_right(Stored<T> rows, Rows<T> weights, Lookahead* lookahead) const {
    return count_right(rows, truth(), queries, weights, lookahead);
  }

  // Among `total` of them, whose `truth` fills whole vectors.
  float count_right(Stored<T> rows, const Integer<T>* truth, int64_t total, Rows<T> weights,
                    Lookahead* lookahead) const {
    Mask<T> right{}, invalid{};
    for (int64_t done = 0; done < total; done += kBlock) {
      const int64_t count = std::min(kBlock, total - done);
      stored_dots(rows.from(done), weights, logits_, {count, columns, width},
                  {Write::set, 1, lookahead, false, true});
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        const Top<T> top(logits_, i, weights, columns, width);
        const Mask<T> real = first_lanes<T>(lanes_left<T>(i, count));
        const Mask<T> place = top.chosen - load(truth + done + i);
        right -= (place >= 0) & (place < Integer<T>(per_class)) & real;
        invalid |= top.undefined & real;
      }
    }
    if (sum<Integer<T>>(invalid)) return std::numeric_limits<float>::quiet_NaN();
    return sum<Integer<T>>(right);
  }

 private:
  const Matrix<T> logits_;  // [columns,queries]
  const Buffer<Integer<T>> truth_;
};

FASTFS_ISA_END
