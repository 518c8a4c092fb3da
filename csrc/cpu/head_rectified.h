// BD-CSPN on one episode, and LaplacianShot, which starts from the same prototypes.
#pragma once

#include "cpu/head_episode.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN

// An episode's prepared rows, and each class's prototype.
template <class T>
class Prototypes {
 public:
  const Matrix<T> points;  // [way,width]

  explicit Prototypes(const EpisodeArrays& most)
      : points(most.way, most.width),
        rows_(most.n + most.q, most.width),
        shifted_(most.q, most.width),
        shift_(1, most.width),
        products_(most.q, most.way),
        cosines_(most.n + most.q),
        tops_(most.way),
        totals_(most.way),
        moved_(most.way),
        classes_(most.n + most.q) {}

  Rows<T> query(const Episode<T>& episode) const { return rows_.from(episode.n); }

  // Prepares the rows, and makes `points` the classes' means.
  void start(const Episode<T>& episode, bool center, bool normalize) const {
    begin_stage("preparing rows");
    const int64_t n = episode.n, q = episode.q;
    episode.find_mean(center ? n + q : 0);
    fill<T>(points, episode.way, points.stride, 0);
    for (int64_t i = 0; i < n + q; ++i) episode.copy_row(i, rows_[i], normalize);
    for (int64_t i = 0; i < n; ++i) {
      const int64_t k = episode.labels[i];
      blend<T>(points[k], 1, rows_[i], T(1) / episode.sizes[k], episode.width);
    }
  }

  // Each query, shifted to the support's mean, joins its nearest class. A class then weighs its
  // rows by a softmax of their cosines to its mean.
  void rectify(const Episode<T>& episode, T temperature) const {
    begin_stage("rectifying");
    const int64_t n = episode.n, q = episode.q, way = episode.way, width = episode.width;
    T* const shift = shift_[0];
    std::fill_n(shift, shift_.stride, T(0));
    for (int64_t i = 0; i < n + q; ++i)
      blend<T>(shift, 1, rows_[i], T(1) / (i < n ? n : -q), width);
    find_cosines(episode);
    for (int64_t k = 0; k < way; ++k) tops_[k] = -2, totals_[k] = moved_[k] = 0;
    for (int64_t i = 0; i < n + q; ++i)
      tops_[classes_[i]] = std::max(tops_[classes_[i]], cosines_[i]);
    fill<T>(points, way, points.stride, 0);
    for (int64_t i = 0; i < n + q; ++i) {
      const int64_t k = classes_[i];
      const T weight = std::exp(temperature * (cosines_[i] - tops_[k]));
      blend<T>(points[k], 1, rows_[i], weight, width);
      totals_[k] += weight, moved_[k] += i < n ? 0 : weight;
    }
    for (int64_t k = 0; k < way; ++k) {
      blend<T>(points[k], 1 / totals_[k], shift, moved_[k] / totals_[k], width);
    }
  }

  static void make_unit(const Episode<T>& episode, Rows<T> rows, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      episode.make_unit(rows[i], dot(rows[i], rows[i], episode.width));
  }

 private:
  // Sets each row's class, and its cosine to that class's mean.
  void find_cosines(const Episode<T>& episode) const {
    const int64_t n = episode.n, q = episode.q, way = episode.way, width = episode.width;
    const auto length = [&](const T* row) {
      return std::max(std::sqrt(dot(row, row, width)), T(1e-12));
    };
    make_unit(episode, points, way);
    for (int64_t i = 0; i < n; ++i) {
      classes_[i] = episode.labels[i];
      cosines_[i] = dot(points[classes_[i]], rows_[i], width) / length(rows_[i]);
    }
    for (int64_t i = 0; i < q; ++i) {
      each_vector<T>(width, [&](int64_t j) {
        store(shifted_[i] + j, load(rows_[n + i] + j) + load(shift_[0] + j));
      });
    }
    dots<T>(shifted_, points, products_, {q, way, width});
    for (int64_t i = 0; i < q; ++i) {
      classes_[n + i] = std::max_element(products_[i], products_[i] + way) - products_[i];
      cosines_[n + i] = products_[i][classes_[n + i]] / length(shifted_[i]);
    }
  }

  const Matrix<T> rows_, shifted_, shift_, products_;  // rows_ has the support, then the queries
  const Buffer<T> cosines_, tops_, totals_, moved_;
  const Buffer<int64_t> classes_;
};

struct BdCspnSettings {
  bool center, normalize;
  double temperature;
};

template <class T>
class BdCspn {
 public:
  BdCspn(const EpisodeArrays& most, const BdCspnSettings& settings)
      : settings_(settings), prototypes_(most), logits_(most.q, most.way) {}

  void solve(const Episode<T>& episode) {
    const int64_t q = episode.q, way = episode.way;
    prototypes_.start(episode, settings_.center, settings_.normalize);
    prototypes_.rectify(episode, settings_.temperature);
    begin_stage("prediction");
    const Rows<T> query = prototypes_.query(episode);
    Prototypes<T>::make_unit(episode, prototypes_.points, way);
    if (!settings_.normalize) Prototypes<T>::make_unit(episode, query, q);
    dots<T>(query, prototypes_.points, logits_, {q, way, episode.width});
    for (int64_t i = 0; i < q; ++i) {
      for (int64_t k = 0; k < way; ++k) episode.logit(i, k) = logits_[i][k];
    }
  }

 private:
  const BdCspnSettings settings_;
  const Prototypes<T> prototypes_;
  const Matrix<T> logits_;
};

struct LaplacianSettings {
  bool center, normalize, rectify;
  int64_t places, steps;
  double weight;
};

template <class T>
class LaplacianShot {
 public:
  LaplacianShot(const EpisodeArrays& most, const LaplacianSettings& settings)
      : settings_(settings),
        prototypes_(most),
        gram_(most.q, most.q),
        alone_(most.way, most.q),
        logits_(most.way, most.q),
        shares_(most.way, most.q),
        lengths_(most.q),
        near_(most.q),
        best_(most.q) {}

  void solve(const Episode<T>& episode) {
    const int64_t q = episode.q, way = episode.way, width = episode.width;
    prototypes_.start(episode, settings_.center, settings_.normalize);
    if (settings_.rectify) prototypes_.rectify(episode, 1);
    begin_stage("neighbours");
    const Rows<T> query = prototypes_.query(episode), points = prototypes_.points;
    Lookahead lookahead = episode.lookahead(false);
    gram_matrix<T>(query, gram_, q, width, lookahead);
    for (int64_t i = 0; i < q; ++i) lengths_[i] = gram_[i][i];
    find_votes(q);
    begin_stage("steps");
    dots<T>(query, points, alone_, {q, way, width}, {Write::set, 1, nullptr, false, true});
    for (int64_t k = 0; k < way; ++k) {
      const T square = dot(points[k], points[k], width);
      for (int64_t i = 0; i < q; ++i) alone_[k][i] = 2 * alone_[k][i] - square - lengths_[i];
    }
    copy<T>(alone_, logits_, way, q);
    for (int64_t step = 0; step < settings_.steps; ++step) {
      softmax<T>(logits_, shares_, way, q);
      copy<T>(alone_, logits_, way, q);
      for (int64_t k = 0; k < way; ++k) {
        T *const logits = logits_[k], *const shares = shares_[k];
        for (const Vote& vote : votes_) logits[vote.to] += vote.weight * shares[vote.from];
      }
    }
    for (int64_t i = 0; i < q; ++i) {
      for (int64_t k = 0; k < way; ++k) episode.logit(i, k) = logits_[k][i];
    }
  }

 private:
  struct Vote {
    int32_t to, from;
    T weight;
  };

  // From each query's nearest others. Those that tie for the last places share them.
  void find_votes(int64_t q) {
    constexpr T kFarthest = std::numeric_limits<T>::lowest();  // stands for NaN, which has no order
    const int64_t places = std::min(settings_.places, q - 1);
    T *const near = near_.data(), *const best = best_.data();
    votes_.clear();
    for (int32_t i = 0; i < q && places > 0; ++i) {
      for (int64_t j = 0; j < q; ++j) near[j] = std::max(kFarthest, 2 * gram_[i][j] - lengths_[j]);
      near[i] = -std::numeric_limits<T>::infinity();
      std::partial_sort_copy(near, near + q, best, best + places, std::greater<T>());
      const T last = best[places - 1];
      const T share = T(std::count(best, best + places, last)) / std::count(near, near + q, last);
      for (int32_t j = 0; j < q; ++j) {
        if (near[j] >= last)
          votes_.push_back({i, j, T(settings_.weight) * (near[j] > last ? 1 : share)});
      }
    }
  }

  const LaplacianSettings settings_;
  const Prototypes<T> prototypes_;
  const Matrix<T> gram_, alone_, logits_, shares_;
  const Buffer<T> lengths_, near_, best_;
  std::vector<Vote> votes_;
};

FASTFS_ISA_END
