// TIM on one episode, with Shannon's entropies or Tsallis's.
#pragma once

#include "cpu/head_episode.h"

FASTFS_ISA_BEGIN

struct TimSettings {
  Array alpha;
  bool center, normalize, cosine;
  int64_t steps;
  double temperature, rate, support_weight, marginal_weight, conditional_weight;
};

template <class T>
FASTFS_INLINE Vec<T> square_root(Vec<T> value) {
#ifdef FASTFS_TARGET
  FASTFS_X86_CALL(sqrt, value);
#else
  for (int i = 0; i < kLanes<T>; ++i) value[i] = std::sqrt(value[i]);
  return value;
#endif
}

// Adam scales each feature by itself, which takes the weights out of the span of the rows. So
// these steps run on the features. `rows_` are the queries, and then the support.
template <class T>
class Tim {
 public:
  Tim(const EpisodeArrays& most, const TimSettings& settings)
      : settings_(settings),
        rows_(most.n + most.q, most.width),
        weights_(most.way, most.width),
        gradient_(most.way, most.width),
        first_(most.way, most.width),
        second_(most.way, most.width),
        logits_(most.way, most.n + most.q),
        chances_(most.way, most.n + most.q),
        by_logit_(most.way, most.n + most.q),
        squares_(most.way),
        costs_(most.way) {}

  void solve(const Episode<T>& episode) {
    const int64_t q = episode.q, m = episode.n + q, way = episode.way, width = episode.width;
    start(episode);
    double first_decay = 1, second_decay = 1;
    for (int64_t step = 0; step < settings_.steps; ++step) {
      find_logits(episode);
      differentiate(episode);
      combine<T>({by_logit_}, rows_, gradient_, {way, width, m});
      first_decay *= kFirstDecay, second_decay *= kSecondDecay;
      for (int64_t k = 0; k < way; ++k) {
        descend(k, m, width, settings_.rate / (1 - first_decay), 1 / (1 - second_decay));
      }
    }
    find_logits(episode);
    for (int64_t i = 0; i < q; ++i) {
      const T own =
          settings_.cosine ? 0 : settings_.temperature / 2 * dot(rows_[i], rows_[i], width);
      for (int64_t k = 0; k < way; ++k) episode.logit(i, k) = logits_[k][i] - own;
    }
  }

 private:
  static constexpr double kFirstDecay = 0.9, kSecondDecay = 0.999, kEpsilon = 1e-8;

  void start(const Episode<T>& episode) const {
    const int64_t n = episode.n, q = episode.q, width = episode.width;
    episode.find_mean(settings_.center ? n + q : 0);
    for (const Matrix<T>* each : {&weights_, &first_, &second_, &logits_}) {
      fill<T>(*each, episode.way, each->stride, 0);
    }
    for (int64_t i = 0; i < n + q; ++i) {
      T* const row = rows_[i < n ? q + i : i - n];
      episode.copy_row(i, row, settings_.normalize);
      if (i < n) {
        const int64_t k = episode.labels[i];
        blend<T>(weights_[k], 1, row, T(1) / episode.sizes[k], width);
      }
      if (settings_.cosine && !settings_.normalize) episode.make_unit(row, dot(row, row, width));
    }
  }

  T slope(int64_t k) const {
    return settings_.cosine ? settings_.temperature / std::sqrt(squares_[k])
                            : settings_.temperature;
  }

  void find_logits(const Episode<T>& episode) const {
    const int64_t m = episode.n + episode.q;
    dots<T>(weights_, rows_, logits_, {episode.way, m, episode.width});
    for (int64_t k = 0; k < episode.way; ++k) {
      const T square = dot(weights_[k], weights_[k], episode.width);
      squares_[k] = std::max(square, T(1e-12));
      const T times = slope(k), bias = settings_.cosine ? 0 : -times * square / 2;
      each_vector<T>(m, [&](int64_t j) {
        store(logits_[k] + j, times * load(logits_[k] + j) + bias, lanes_left<T>(j, m));
      });
    }
  }

  // Sets `by_logit_` to the loss's derivatives, with zeros after the last row.
  void differentiate(const Episode<T>& episode) const {
    const int64_t n = episode.n, q = episode.q, way = episode.way;
    const T alpha = settings_.alpha.present ? *settings_.alpha.template at<T>(episode.index) : 1;
    softmax<T>(logits_, chances_, way, n + q);
    for (int64_t k = 0; k < way; ++k) {
      Vec<T> total{};
      each_vector<T>(q, [&](int64_t j) { total += load(chances_[k] + j, lanes_left<T>(j, q)); });
      const T share = sum<T>(total) / q + T(kTiny);
      const T surprise =
          alpha == 1 ? std::log(share) : alpha / (alpha - 1) * std::pow(share, alpha - 1);
      costs_[k] = settings_.marginal_weight * surprise / q;
    }
    each_vector<T>(q, [&](int64_t j) { differentiate_queries(j, q, way, alpha); });
    const T weight = settings_.support_weight / n;
    for (int64_t k = 0; k < way; ++k) {
      for (int64_t i = q; i < round_up(q + n, kLanes<T>); ++i) {
        by_logit_[k][i] = weight * chances_[k][i];
      }
    }
    for (int64_t i = 0; i < n; ++i) by_logit_[episode.labels[i]][q + i] -= weight;
  }

  // A chance's logarithm is its logit but for a constant, and its power follows from the largest's.
  void differentiate_queries(int64_t j, int64_t q, int64_t way, T alpha) const {
    Vec<T> top = load(logits_[0] + j), likeliest = load(chances_[0] + j), mean{};
    for (int64_t k = 1; k < way; ++k) {
      top = at_least<T>(top, load(logits_[k] + j));
      likeliest = at_least<T>(likeliest, load(chances_[k] + j));
    }
    Vec<T> weight = splat(T(settings_.conditional_weight / q));
    for (int i = 0; alpha != 1 && i < lanes_left<T>(j, q); ++i) {
      weight[i] *= alpha / (alpha - 1) * std::pow(likeliest[i], alpha - 1);
    }
    for (int64_t k = 0; k < way; ++k) {
      const Vec<T> below = load(logits_[k] + j) - top;
      const Vec<T> cost =
          costs_[k] - weight * (alpha == 1 ? below : exp_of_negative<T>((alpha - 1) * below));
      store(by_logit_[k] + j, cost), mean = fma<T>(load(chances_[k] + j), cost, mean);
    }
    for (int64_t k = 0; k < way; ++k) {
      store(by_logit_[k] + j, load(chances_[k] + j) * (load(by_logit_[k] + j) - mean));
    }
  }

  void descend(int64_t k, int64_t m, int64_t width, T rate, T unbias) const {
    Vec<T> total{};
    each_vector<T>(m, [&](int64_t j) { total += load(by_logit_[k] + j); });
    const T times = slope(k), pull = settings_.cosine
                                         ? dot(by_logit_[k], logits_[k], m) / squares_[k]
                                         : times * sum<T>(total);
    T *const weights = weights_[k], *const firsts = first_[k], *const seconds = second_[k];
    const T* const combined = gradient_[k];
    each_vector<T>(width, [&](int64_t j) {
      const Vec<T> weight = load(weights + j),
                   gradient = times * load(combined + j) - pull * weight;
      const Vec<T> first = T(kFirstDecay) * load(firsts + j) + T(1 - kFirstDecay) * gradient;
      const Vec<T> second =
          T(kSecondDecay) * load(seconds + j) + T(1 - kSecondDecay) * gradient * gradient;
      store(firsts + j, first), store(seconds + j, second);
      store(weights + j, weight - rate * first / (square_root<T>(second * unbias) + T(kEpsilon)));
    });
  }

  const TimSettings settings_;
  const Matrix<T> rows_, weights_, gradient_, first_, second_, logits_, chances_, by_logit_;
  const Buffer<T> squares_, costs_;
};

FASTFS_ISA_END
