// TIM on one episode, with Shannon's entropies or Tsallis's.
#pragma once

#include "cpu/head_episode.h"
#include "cpu/stages.h"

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
// A softmax sees only differences, and its derivatives add up to zero. So both of a step's
// products leave out the first class.
template <class T>
class Tim {
 public:
  Tim(const EpisodeArrays& most, const TimSettings& settings)
      : settings_(settings),
        rows_(most.n + most.q, most.width),
        weights_(most.way, most.width),
        contrasts_(most.way, most.width),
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
    begin_stage("preparing rows");
    start(episode);
    double first_decay = 1, second_decay = 1;
    for (int64_t step = 0; step < settings_.steps; ++step) {
      begin_stage("logits");
      find_differences(episode);
      begin_stage("gradient");
      differentiate(episode);
      combine<T>({by_logit_.from(1)}, rows_, gradient_.from(1), {way - 1, width, m});
      std::fill_n(gradient_[0], width, T(0));
      for (int64_t k = 1; k < way; ++k) blend<T>(gradient_[0], 1, gradient_[k], -1, width);
      begin_stage("Adam");
      first_decay *= kFirstDecay, second_decay *= kSecondDecay;
      const double root = std::sqrt((1 - second_decay) / (1 - kSecondDecay));
      const double rate = settings_.rate * root * (1 - kFirstDecay) / (1 - first_decay);
      for (int64_t k = 0; k < way; ++k) descend(k, m, width, rate, kEpsilon * root);
    }
    begin_stage("prediction");
    find_squares(episode);
    dots<T>(rows_, weights_, logits_, {q, way, width}, kByClass);
    for (int64_t i = 0; i < q; ++i) {
      const T own =
          settings_.cosine ? 0 : settings_.temperature / 2 * dot(rows_[i], rows_[i], width);
      for (int64_t k = 0; k < way; ++k)
        episode.logit(i, k) = slope(k) * logits_[k][i] + bias(k) - own;
    }
  }

 private:
  static constexpr double kFirstDecay = 0.9, kSecondDecay = 0.999, kEpsilon = 1e-8;
  static constexpr Product<T> kByClass = {Write::set, 1, nullptr, false, true};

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

  T bias(int64_t k) const { return settings_.cosine ? 0 : -slope(k) * squares_[k] / 2; }

  void find_squares(const Episode<T>& episode) const {
    for (int64_t k = 0; k < episode.way; ++k) {
      squares_[k] = std::max(dot(weights_[k], weights_[k], episode.width), T(1e-12));
    }
  }

  // Sets `logits_` to each class's logit less the first class's.
  void find_differences(const Episode<T>& episode) const {
    const int64_t m = episode.n + episode.q, way = episode.way, width = episode.width;
    find_squares(episode);
    for (int64_t k = 1; k < way; ++k) {
      const T own = slope(k),
              base = slope(0), *const weights = weights_[k], *const first = weights_[0];
      T* const contrast = contrasts_[k];
      each_vector<T>(width, [&](int64_t j) {
        store(contrast + j, own * load(weights + j) - base * load(first + j));
      });
    }
    dots<T>(rows_, contrasts_.from(1), logits_.from(1), {m, way - 1, width}, kByClass);
    for (int64_t k = 1; !settings_.cosine && k < way; ++k) {
      const T shift = bias(k) - bias(0);
      each_vector<T>(m, [&](int64_t j) {
        store(logits_[k] + j, load(logits_[k] + j) + shift, lanes_left<T>(j, m));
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

  void descend(int64_t k, int64_t m, int64_t width, T rate, T epsilon) const {
    Vec<T> total{};
    each_vector<T>(m, [&](int64_t j) { total += load(by_logit_[k] + j); });
    const T times = slope(k),
            pull = settings_.cosine ? times * dot(weights_[k], gradient_[k], width) / squares_[k]
                                    : times * sum<T>(total);
    T *const weights = weights_[k], *const firsts = first_[k], *const seconds = second_[k];
    const T* const combined = gradient_[k];
    // The moments are plain decayed sums: `rate` and `epsilon` carry their weights and biases.
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      const Vec<T> weight = load(weights + j);
      const Vec<T> gradient = fma<T>(splat(times), load(combined + j), -pull * weight);
      const Vec<T> first = fma<T>(splat(T(kFirstDecay)), load(firsts + j), gradient);
      const Vec<T> second = fma<T>(gradient, gradient, T(kSecondDecay) * load(seconds + j));
      store(firsts + j, first), store(seconds + j, second);
      store(weights + j, fma<T>(splat(-rate), first / (square_root<T>(second) + epsilon), weight));
    }
  }

  const TimSettings settings_;
  const Matrix<T> rows_, weights_, contrasts_, gradient_, first_, second_, logits_, chances_,
      by_logit_;
  const Buffer<T> squares_, costs_;
};

FASTFS_ISA_END
