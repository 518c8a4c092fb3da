// Logistic regression on one episode, by conjugate gradients.
#pragma once

#include "cpu/head_episode.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN

struct LogisticSettings {
  double lam;
  int64_t steps;
  double tolerance;
};

// The weights are `coefficients_` times the centred support, so the steps need only its Gram
// matrix. Of a pair such as `direction_` and `moved_`, the second is the first times that matrix.
template <class T>
class Logistic {
 public:
  Logistic(const EpisodeArrays& most, const LogisticSettings& settings)
      : settings_(settings),
        rows_(most.n, most.width),
        gram_(most.n, most.n),
        weights_(most.way, most.width),
        logits_(most.q, most.way),
        state_(9 * most.way, most.n),
        intercepts_(4, most.way),
        way_(most.way) {}

  void solve(const Episode<T>& episode) {
    const int64_t n = episode.n, way = episode.way, width = episode.width;
    begin_stage("preparing rows");
    episode.find_mean(n);
    for (int64_t i = 0; i < n; ++i) episode.copy_row(i, rows_[i], false);
    Lookahead lookahead = episode.lookahead(true);
    begin_stage("Gram matrix");
    gram_matrix<T>(rows_, gram_, n, width, lookahead);
    begin_stage("steps");
    fit(episode);
    begin_stage("prediction");
    combine<T>({coefficients_}, rows_, weights_, {way, width, n});
    dots<T>(episode.query(), weights_, logits_, {episode.q, way, width},
            {Write::set, 1, &lookahead});
    for (int64_t k = 0; k < way; ++k) {
      const T bias = bias_[k] - dot(weights_[k], episode.mean[0], width);
      for (int64_t i = 0; i < episode.q; ++i) episode.logit(i, k) = logits_[i][k] + bias;
    }
  }

 private:
  void fit(const Episode<T>& episode) {
    const int64_t n = episode.n, way = episode.way;
    const T lam = settings_.lam, least = std::pow(settings_.tolerance * lam, 2);
    std::fill_n(state_[0], 9 * way_ * state_.stride, T(0));
    std::fill_n(intercepts_[0], 4 * intercepts_.stride, T(0));
    const auto inner = [&](Rows<T> a, Rows<T> b) { return dot(a[0], b[0], way * state_.stride); };
    T trace = 0, previous_norm = 1;
    for (int64_t i = 0; i < n; ++i) trace += gram_[i][i];
    const T pace = (trace / n + lam * way) / n;
    for (int64_t step = 0; step < settings_.steps; ++step) {
      find_gradient(episode);
      combine<T>({gradient_}, gram_, image_, {way, n, n});
      const T norm = inner(gradient_, image_) + pace * dot(errors_, errors_, way);
      if (!(norm > least * inner(coefficients_, fitted_) + T(kTiny))) break;
      const T overlap = inner(previous_, image_) + pace * dot(previous_errors_, errors_, way);
      const T along = inner(direction_, image_) + dot(shift_, errors_, way);
      T kept = std::max((norm - overlap) / previous_norm, T(0));
      if (!(kept * along < norm / 2)) kept = 0;
      blend<T>(direction_[0], kept, gradient_[0], -1, way * state_.stride);
      blend<T>(moved_[0], kept, image_[0], -1, way * state_.stride);
      blend<T>(shift_, kept, errors_, -pace, way);
      T reach, curvature = loss_curvature(n, way, reach);
      curvature += lam * std::max(inner(direction_, moved_), T(0));
      if (!(curvature > 0)) break;
      const T size = std::log1p((norm - kept * along) / curvature * reach) / reach;
      blend<T>(coefficients_[0], 1, direction_[0], size, way * state_.stride);
      blend<T>(fitted_[0], 1, moved_[0], size, way * state_.stride);
      blend<T>(bias_, 1, shift_, size, way);
      std::swap(gradient_, previous_), std::swap(errors_, previous_errors_), previous_norm = norm;
    }
  }

  // Sets `chances_`, `gradient_`, and the intercept's gradient `errors_`.
  void find_gradient(const Episode<T>& episode) {
    const int64_t n = episode.n, way = episode.way;
    for (int64_t k = 0; k < way; ++k) {
      each_vector<T>(
          n, [&](int64_t j) { store(logits_of_support_[k] + j, load(fitted_[k] + j) + bias_[k]); });
    }
    softmax(logits_of_support_, chances_, way, n);
    std::copy_n(chances_[0], way * state_.stride, gradient_[0]);
    for (int64_t i = 0; i < n; ++i) gradient_[episode.labels[i]][i] -= 1;
    for (int64_t k = 0; k < way; ++k) {
      Vec<T> total{};
      each_vector<T>(n, [&](int64_t j) { total += load(gradient_[k] + j); });
      errors_[k] = sum<T>(total);
    }
    blend<T>(gradient_[0], 1, coefficients_[0], settings_.lam, way * state_.stride);
  }

  // Along the direction. No two logits of a row part faster than `reach`.
  T loss_curvature(int64_t n, int64_t way, T& reach) const {
    Vec<T> total{}, most{};
    each_vector<T>(n, [&](int64_t j) {
      const Mask<T> used = first_lanes<T>(lanes_left<T>(j, n));
      const auto change = [&](int64_t k) { return used ? load(moved_[k] + j) + shift_[k] : 0; };
      Vec<T> mean{};
      for (int64_t k = 0; k < way; ++k) mean = fma<T>(load(chances_[k] + j), change(k), mean);
      for (int64_t k = 0; k < way; ++k) {
        const Vec<T> each = change(k), spread = each - mean;
        total = fma<T>(load(chances_[k] + j) * spread, spread, total);
        most = at_least<T>(most, at_least<T>(each, -each));
      }
    });
    reach = 2 * largest<T>(most);
    return sum<T>(total);
  }

  Rows<T> part(int place) const { return state_.from(place * way_); }

  const LogisticSettings settings_;
  const Matrix<T> rows_, gram_, weights_, logits_, state_, intercepts_;
  const int64_t way_;
  const Rows<T> coefficients_ = part(0), fitted_ = part(1), direction_ = part(2), moved_ = part(3);
  const Rows<T> logits_of_support_ = part(4), chances_ = part(5), image_ = part(6);
  Rows<T> gradient_ = part(7), previous_ = part(8);
  T *const bias_ = intercepts_[0], *const shift_ = intercepts_[1];
  T *errors_ = intercepts_[2], *previous_errors_ = intercepts_[3];
};

FASTFS_ISA_END
