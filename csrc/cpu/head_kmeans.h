// Soft k-means on one episode, with PADDLE's penalty.
#pragma once

#include "cpu/head_episode.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN

struct KMeansSettings {
  bool center, normalize;
  int64_t steps;
  double temperature, penalty;
};

// A class's sum combines the queries, by their shares, with the sum of its support. So the steps
// need only the Gram matrix of a basis: the queries, and then each class's support as one row.
template <class T>
class SoftKMeans {
 public:
  SoftKMeans(const EpisodeArrays& most, const KMeansSettings& settings)
      : settings_(settings),
        row_(1, most.width),
        basis_(most.q + most.way, most.width),
        gram_(most.q + most.way, most.q + most.way),
        shares_(most.way, most.q + most.way),
        logits_(most.way, most.q + most.way),
        lengths_(1, most.q) {}

  void solve(const Episode<T>& episode) {
    const int64_t q = episode.q, way = episode.way, width = episode.width;
    begin_stage("preparing rows");
    episode.find_mean(settings_.center ? episode.n + q : 0);
    fill<T>(basis_.from(q), way, width, 0);
    for (int64_t i = 0; i < episode.n; ++i) {
      episode.copy_row(i, row_[0], settings_.normalize);
      blend<T>(basis_[q + episode.labels[i]], 1, row_[0], 1, width);
    }
    for (int64_t i = 0; i < q; ++i) episode.copy_row(episode.n + i, basis_[i], settings_.normalize);
    Lookahead lookahead = episode.lookahead(false);
    begin_stage("Gram matrix");
    gram_matrix<T>(basis_, gram_, q + way, width, lookahead);
    for (int64_t i = 0; i < q; ++i) lengths_[0][i] = gram_[i][i];
    fill<T>(shares_, way, shares_.stride, 0);
    fill<T>(logits_, way, logits_.stride, 0);
    begin_stage("steps");
    for (int64_t step = 0; step <= settings_.steps; ++step) {
      if (step) softmax<T>(logits_, shares_, way, q);
      combine<T>({shares_}, gram_, logits_, {way, q + way, step ? q : 0});
      for (int64_t k = 0; k < way; ++k) score(episode, k, step ? settings_.penalty : 0);
    }
    for (int64_t i = 0; i < q; ++i) {
      for (int64_t k = 0; k < way; ++k) {
        episode.logit(i, k) = logits_[k][i] - T(settings_.temperature) * lengths_[0][i];
      }
    }
  }

 private:
  // Row k of `logits_` comes as the products of the class's queries, summed, with the basis.
  // The logits that it leaves lack the term for a query's own length, which all classes share.
  void score(const Episode<T>& episode, int64_t k, T penalty) const {
    const int64_t q = episode.q;
    T* const products = logits_[k];
    const T* const of_support = gram_[q + k];
    Vec<T> total{};
    each_vector<T>(q, [&](int64_t j) { total += load(shares_[k] + j); });
    const T share = sum<T>(total), size = episode.sizes[k] + share;
    const T square = dot(shares_[k], products, q) + 2 * products[q + k] + of_support[q + k];
    const T slope = 2 * settings_.temperature / size;
    T bias = -settings_.temperature * square / (size * size);
    if (penalty != 0) bias += penalty * std::log(share / q + T(1e-6));
    each_vector<T>(q, [&](int64_t j) {
      const int count = lanes_left<T>(j, q);
      const Vec<T> product = load(products + j) + load(of_support + j, count);
      store(products + j, fma<T>(product, splat(slope), splat(bias)), count);
    });
  }

  const KMeansSettings settings_;
  const Matrix<T> row_, basis_, gram_, shares_, logits_, lengths_;
};

FASTFS_ISA_END
