// The ridge head: one-hot targets from the labels, the ridge kernel, and the logits' scale.
#include "cpu/labels.h"
#include "cpu/stages.h"
#include "cpu/stored.h"
#include "cpu/views.h"

FASTFS_ISA_BEGIN
namespace {

template <class T>
class Episodes {
 public:
  const int64_t batch, n, q, way;

  Episodes(const Array& labels, const Array& real, const Array& logits)
      : batch(logits.size[0]),
        n(labels.size[1]),
        q(logits.size[1]),
        way(logits.size[2]),
        labels_(labels),
        real_(real),
        targets_(batch * n * way),
        labelled_(batch * n) {
    labels.required().expect<int64_t>("labels", {batch, n});
    real.expect<bool>("query_mask", {batch, q});
    logits.required().expect<T>("the logits", {batch, q, way});
    begin_stage("labels");
    targets_.clear();
    for (int64_t episode = 0, row = 0; episode < batch; ++episode) {
      for (int64_t i = 0; i < n; ++i, ++row) {
        const int64_t label = labels.at<int64_t>(episode)[i];
        padded_ |= !(labelled_[row] = label >= 0);
        if (label >= 0 && label < way) targets_[row * way + label] = 1;
      }
    }
  }

  Array targets() const { return dense(targets_.data(), {batch, n, way}); }
  Array mask() const { return padded_ ? dense(labelled_.data(), {batch, n}) : Array(); }

  // Classes::scale_row for every query.
  void scale(const Array& from, T factor, bool with_gaps, const Array& to, int threads) const {
    begin_stage("scale");
    const double cost = 5.0 * q * divide_up(way, kLanes<T>);
    parallel_for(batch, cost, threads, [&](int64_t episode, int64_t end) {
      for (Classes<T> classes(n, way); episode < end; ++episode) {
        classes.read(labels_.at<int64_t>(episode));
        const Rows<T> given = rows_at<T>(from, episode), out = rows_at<T>(to, episode);
        const bool* const real = real_.at<bool>(episode);
        for (int64_t i = 0; i < q; ++i) {
          classes.scale_row(given[i], factor, !real || real[i], with_gaps, out[i]);
        }
      }
    });
  }

 private:
  const Array &labels_, &real_;
  const Buffer<T> targets_;
  const Buffer<bool> labelled_;
  bool padded_ = false;
};

template <class T>
void forward(Array support, Array query, Array log_scale, Array log_lam, Array labels, Array real,
             Array out, Array factor, Array solution, int threads) {
  const Episodes<T> episodes(labels, real, out);
  T lam = power_of_ten<T>(log_lam, "log_lam");
  Array lams = dense(&lam, {episodes.batch});
  lams.stride[0] = 0;
  ridge_forward(support, episodes.targets(), query.required(), lams, episodes.mask(), out, factor,
                solution, threads);
  episodes.scale(out, power_of_ten<T>(log_scale, "log_scale"), true, out, threads);
}

// The queries, with zeros for padding, which may hold NaN.
template <class T>
Array without_padding(const Array& query, const Array& real, const Matrix<T>& room) {
  const int64_t batch = query.size[0], q = query.size[1], d = query.size[2];
  Stored<T>::expect(query, "query", {real.size[0], real.size[1], d});
  Array copy = dense(room.base, {batch, q, d});
  copy.stride[0] = q * room.stride, copy.stride[1] = room.stride;
  for (int64_t episode = 0; episode < batch; ++episode) {
    Stored<T>::at(query, episode).visit([&](auto rows) {
      for (int64_t i = 0; i < q; ++i) {
        for (int64_t j = 0; real.at<bool>(episode)[i] && j < d; j += kLanes<T>) {
          store(room[episode * q + i] + j, load_wide(rows[i] + j, lanes_left<T>(j, d)));
        }
      }
    });
  }
  return copy;
}

template <class T>
void backward(Array grad, Array support, Array query, Array log_scale, Array log_lam, Array labels,
              Array real, Array factor, Array solution, Array grad_support, Array grad_query,
              Array grad_log_scale, Array grad_log_lam, int threads) {
  const Episodes<T> episodes(labels, real, grad);
  const int64_t batch = episodes.batch, n = episodes.n, q = episodes.q, way = episodes.way;
  const T lam = power_of_ten<T>(log_lam, "log_lam");
  grad_log_scale.expect<T>("log_scale's gradient", {});
  grad_log_lam.expect<T>("log_lam's gradient", {});
  const Buffer<T> grad_scores(batch * q * way), grad_targets(batch * n * way), grad_lams(batch);
  const Array scaled = dense(grad_scores.data(), {batch, q, way}), targets = episodes.targets();
  episodes.scale(grad, power_of_ten<T>(log_scale, "log_scale"), false, scaled, threads);
  const Matrix<T> room(real.present ? batch * q : 0, query.required().size[2]);
  ridge_backward(scaled, support, targets,
                 real.present ? without_padding(query, real, room) : query, episodes.mask(), factor,
                 solution, grad_support, dense(grad_targets.data(), {batch, n, way}), grad_query,
                 dense(grad_lams.data(), {batch}), threads);
  if (grad_log_scale.present) {  // to scale the logits is to scale the targets
    const T* const ones = targets.at<T>();
    double total = 0;
    for (int64_t i = 0; i < batch * n * way; ++i) {
      if (ones[i]) total += grad_targets[i];
    }
    *grad_log_scale.at<T>() = kLn10 * total;
  }
  if (grad_log_lam.present) {
    *grad_log_lam.at<T>() = kLn10 * lam * std::accumulate(&grad_lams[0], &grad_lams[batch], 0.0);
  }
}

}  // namespace

void ridge_head_forward(Array support, Array query, Array log_scale, Array log_lam, Array labels,
                        Array real, Array out, Array factor, Array solution, int threads) {
  FASTFS_BY_DTYPE(log_scale, forward, support, query, log_scale, log_lam, labels, real, out, factor,
                  solution, threads);
}

void ridge_head_backward(Array grad, Array support, Array query, Array log_scale, Array log_lam,
                         Array labels, Array real, Array factor, Array solution, Array grad_support,
                         Array grad_query, Array grad_log_scale, Array grad_log_lam, int threads) {
  FASTFS_BY_DTYPE(log_scale, backward, grad, support, query, log_scale, log_lam, labels, real,
                  factor, solution, grad_support, grad_query, grad_log_scale, grad_log_lam,
                  threads);
}

FASTFS_ISA_END
