// Training steps of the signature model: the other kernels in turn, the loss, and Adam.
#include "cpu/exp.h"
#include "cpu/labels.h"
#include "cpu/views.h"

FASTFS_ISA_BEGIN
namespace {

// The model's parameters, or their gradients, one after another from `flat`.
struct Parameters {
  Array w_ih, w_hh, bias, v;
  float *log_scale, *log_lam;

  static int64_t count(int64_t features, int64_t hidden) {
    return 8 * hidden * (features + hidden + 1) + 2 * hidden + 2;
  }

  Parameters(float* flat, int64_t features, int64_t hidden)
      : w_ih(dense(flat, {2, 4 * hidden, features})),
        w_hh(dense(flat += 8 * hidden * features, {2, 4 * hidden, hidden})),
        bias(dense(flat += 8 * hidden * hidden, {2, 4 * hidden})),
        v(dense(flat += 8 * hidden, {2 * hidden})),
        log_scale(flat += 2 * hidden),
        log_lam(flat + 1) {}
};

// An episode's share of the step's loss, and of its gradients for the head's scale and lambda.
struct Share {
  double loss;
  double scale;
  float lam;
};

// Replaces `scores` [way*query,way] by the gradient of `weight` times their summed cross-entropy.
Share cross_entropy(float* scores, int64_t way, int64_t query, float scale, float weight) {
  std::vector<float> odds(round_up(way, kLanes<float>));
  Share share = {};
  for (int64_t row = 0; row < way * query; ++row, scores += way) {
    const float top = *std::max_element(scores, scores + way);
    for (int64_t k = 0; k < way; k += kLanes<float>) {
      const Vec<float> shifted = load(scores + k, lanes_left<float>(k, way)) - top;
      store(&odds[k], exp_of_negative<float>(at_most<float>(shifted * scale, Vec<float>{})));
    }
    const float total = std::accumulate(&odds[0], &odds[0] + way, 0.0f);
    const int64_t truth = row / query;
    share.loss += weight * (std::log(total) - (scores[truth] - top) * scale);
    for (int64_t k = 0; k < way; ++k) {
      const float grad_logit = weight * (odds[k] / total - (k == truth));
      share.scale += grad_logit * scores[k];
      scores[k] = grad_logit * scale;
    }
  }
  return share;
}

// From an episode's documents [way*(shot+query),d], the support first, to their gradient.
class RidgeLoss {
 public:
  RidgeLoss(const Steps& plan, int64_t d)
      : plan_(plan),
        n_(plan.way * plan.shot),
        q_(plan.way * plan.query),
        d_(d),
        order_(std::min(n_, d)),
        targets_(n_ * plan.way),
        grad_targets_(n_ * plan.way),
        scores_(q_ * plan.way),
        factor_(order_ * order_),
        solution_(order_ * plan.way) {
    targets_.clear();
    for (int64_t i = 0; i < n_; ++i) targets_[i * plan.way + i / plan.shot] = 1;
  }

  Share run(float* documents, float scale, float lam, float* grad, int threads) const {
    const int64_t way = plan_.way;
    const Array x = dense(documents, {1, n_, d_}), query = dense(documents + n_ * d_, {1, q_, d_});
    const Array y = dense(targets_.data(), {1, n_, way}), none;
    const Array scores = dense(scores_.data(), {1, q_, way});
    const Array factor = dense(factor_.data(), {1, order_, order_});
    const Array solution = dense(solution_.data(), {1, order_, way});
    ridge_forward(x, y, query, dense(&lam, {1}), none, scores, factor, solution, threads);
    Share share = cross_entropy(scores_.data(), way, plan_.query, scale, 1.0 / (plan_.batch * q_));
    ridge_backward(scores, x, y, query, none, factor, solution, dense(grad, {1, n_, d_}),
                   dense(grad_targets_.data(), {1, n_, way}), dense(grad + n_ * d_, {1, q_, d_}),
                   dense(&share.lam, {1}), threads);
    return share;
  }

 private:
  const Steps& plan_;
  const int64_t n_, q_, d_, order_;
  const Buffer<float> targets_, grad_targets_, scores_, factor_, solution_;
};

// Update number `step`, from 1. A NaN reaches `state`, where the caller looks for it.
void adam(const float* __restrict grad, Array state, const Adam& how, int64_t step) {
  float* __restrict const weights = state.at<float>(0);
  float* __restrict const means = state.at<float>(1);
  float* __restrict const squares = state.at<float>(2);
  const float rate = how.rate / (1 - std::pow(how.beta1, step)), eps = how.eps;
  const float correction = std::sqrt(1 - std::pow(how.beta2, step));
  const float new_mean = 1 - how.beta1, old_square = how.beta2, new_square = 1 - how.beta2;
  for (int64_t i = 0; i < state.size[1]; i += kLanes<float>) {
    const int count = lanes_left<float>(i, state.size[1]);
    const Vec<float> g = load(grad + i, count);
    Vec<float> mean = load(means + i, count);
    mean += new_mean * (g - mean);
    const Vec<float> square = old_square * load(squares + i, count) + new_square * g * g;
    Vec<float> root;
    for (int lane = 0; lane < kLanes<float>; ++lane) root[lane] = std::sqrt(square[lane]);
    store(weights + i, load(weights + i, count) - rate * mean / (root / correction + eps), count);
    store(means + i, mean, count), store(squares + i, square, count);
  }
}

// The most tokens in a run of `documents`, which start at the multiples of that.
int64_t most_tokens(const Ragged& text, int64_t documents) {
  int64_t most = 0;
  for (int64_t i = 0; i < text.documents; i += documents) {
    most = std::max(most, text.offsets[i + documents] - text.offsets[i]);
  }
  return most;
}

}  // namespace

// table [words,d] is pooling's, which checks it. ids [T], x [T,features] and offsets hold the
// documents of every step in turn.
// state [3,parameters] is the weights and Adam's two moments. seeds and losses are [steps].
void signature_steps(Array table, Array ids, Array x, Array offsets, Array seeds, Steps plan,
                     Dropout dropout, Adam optimiser, Array state, Array losses, int threads) {
  const int64_t steps = seeds.size[0], d = table.size[1], features = x.size[1];
  const Ragged text(offsets, ids.size[0]);
  if (std::min({plan.batch, plan.way, plan.shot, plan.query, plan.hidden}) < 1) {
    throw std::invalid_argument("a step's sizes must be positive");
  }
  const int64_t each = plan.way * (plan.shot + plan.query), documents = plan.batch * each;
  const int64_t parameters = Parameters::count(features, plan.hidden);
  ids.required().expect<int64_t>("ids", {ids.size[0]});
  x.required().expect_dense<float>("x", {ids.size[0], features});
  offsets.expect<int64_t>("offsets", {steps * documents + 1});
  seeds.required().expect<int64_t>("seeds", {steps});
  state.required().expect_dense<float>("state", {3, parameters});
  losses.required().expect_dense<float>("losses", {steps});

  const int64_t room = most_tokens(text, documents);
  const Buffer<float> per_token(2 * room), per_document(2 * documents * d), grad(parameters);
  const Buffer<int64_t> starts(documents + 1);
  const Buffer<Share> shares(plan.batch);
  const Parameters at(state.at<float>(), features, plan.hidden);
  const Parameters to(grad.data(), features, plan.hidden);
  const Array pooled = dense(per_document.data(), {documents, d}), none;
  const Array grad_pooled = dense(per_document.data() + documents * d, {documents, d});
  const Array bounds = dense(starts.data(), {documents + 1});

  for (int64_t step = 0; step < steps; ++step) {
    // Dropout depends on a token's place, which is counted from the step's first.
    const int64_t first = text.offsets[step * documents];
    for (int64_t i = 0; i <= documents; ++i) starts[i] = text.offsets[step * documents + i] - first;
    const int64_t tokens = starts[documents];
    const Array words = dense(ids.at<int64_t>(first), {tokens});
    const Array input = dense(x.at<float>(first), {tokens, features});
    const Array scores = dense(per_token.data(), {tokens});  // and later their gradient
    const Array attention = dense(per_token.data() + room, {tokens});
    const float scale = std::pow(10.0f, *at.log_scale), lam = std::pow(10.0f, *at.log_lam);
    dropout.seed = *seeds.at<int64_t>(step);

    bilstm_forward(input, bounds, at.w_ih, at.w_hh, at.bias, at.v, dropout, scores, threads);
    pool_forward(table, scores, bounds, words, pooled, attention, threads);
    parallel_for(plan.batch, double(each) * d, threads, [&](int64_t i, int64_t end) {
      for (const RidgeLoss head(plan, d); i < end; ++i) {
        shares[i] = head.run(pooled.at<float>(i * each), scale, lam,
                             grad_pooled.at<float>(i * each), plan.batch == 1 ? threads : 1);
      }
    });
    pool_backward(grad_pooled, table, attention, bounds, words, none, scores, threads);
    bilstm_backward(scores, input, bounds, at.w_ih, at.w_hh, at.bias, at.v, dropout, none, to.w_ih,
                    to.w_hh, to.bias, to.v, threads);

    Share total = {};
    for (int64_t i = 0; i < plan.batch; ++i) {
      total.loss += shares[i].loss, total.scale += shares[i].scale, total.lam += shares[i].lam;
    }
    *losses.at<float>(step) = total.loss;
    *to.log_scale = total.scale * scale * kLn10, *to.log_lam = total.lam * lam * kLn10;
    adam(grad.data(), state, optimiser, optimiser.steps + step + 1);
  }
}

FASTFS_ISA_END
