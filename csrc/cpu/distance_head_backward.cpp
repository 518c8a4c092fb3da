// The distance heads' backward pass. A query and its point of a class pull on each other in
// proportion to their difference. No sum runs along the features, so a task is some of an
// episode's columns, and needs nothing from another.
#include "cpu/distance_head.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int kTileRows = kRegisters == 32 ? 5 : 2, kTileVectors = 2;
constexpr int64_t kStripBytes = 32 << 10;  // of points and their gradients: the first-level cache

// Up to kTileRows real queries. The places past the last repeat it, with weights of zero.
template <class T>
struct Tile {
  const T *query[kTileRows], *weights[kTileRows];
  T* grad[kTileRows];  // null if unwanted
  const int32_t* chosen[kTileRows];
  int64_t query_ahead, grad_ahead;  // from a row to that of a later tile
};

// A strip of columns of the points and of their gradients, with the same stride.
template <class T>
struct Strip {
  const T* points;
  T* grads;
  int64_t stride, width;
  const int64_t *classes, count, chosen_stride;  // the classes that have rows
};

// kTileVectors of the strip's columns, from `column`.
template <bool Nearest, bool Partial, class T>
FASTFS_INLINE void pull(const Tile<T>& tile, const Strip<T>& strip, int64_t column) {
  constexpr int R = kTileRows, V = kTileVectors;
  const auto lanes = [&](int v) {
    return std::max(lanes_left<T>(column + v * kLanes<T>, strip.width), 0);
  };
  Vec<T> query[R][V], grad[R][V];
  FASTFS_UNROLL
  for (int i = 0; i < R * V; ++i) {
    const int r = i / V, v = i % V;
    const T* const from = tile.query[r] + column + v * kLanes<T>;
    query[r][v] = Partial ? load(from, lanes(v)) : load(from), grad[r][v] = Vec<T>{};
    __builtin_prefetch(from + tile.query_ahead, 0, 2);
    if (tile.grad[r])
      __builtin_prefetch(tile.grad[r] + column + v * kLanes<T> + tile.grad_ahead, 1, 2);
  }
  for (int64_t c = 0; c < strip.count; ++c) {
    const int64_t k = strip.classes[c];
    Vec<T> point[V], pulled[V];
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r) {
      const int64_t row = Nearest ? tile.chosen[r][k * strip.chosen_stride] : k;
      const int64_t at = row * strip.stride + column;
      const Vec<T> weight = splat(tile.weights[r][k]);
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        if (Nearest || r == 0) {
          point[v] = load(strip.points + at + v * kLanes<T>);
          pulled[v] = load(strip.grads + at + v * kLanes<T>);
        }
        const Vec<T> difference = query[r][v] - point[v];
        grad[r][v] = fma<T>(weight, difference, grad[r][v]);
        pulled[v] = fma<T>(-weight, difference, pulled[v]);
        if (Nearest || r == R - 1) store(strip.grads + at + v * kLanes<T>, pulled[v]);
      }
    }
  }
  FASTFS_UNROLL
  for (int i = 0; i < R * V; ++i) {
    const int r = i / V, v = i % V;
    if (!tile.grad[r]) continue;
    T* const to = tile.grad[r] + column + v * kLanes<T>;
    Partial ? store(to, grad[r][v], lanes(v)) : store(to, grad[r][v]);
  }
}

template <bool Nearest, class T>
__attribute__((noinline)) void pull_strip(const Tile<T>& given, const Strip<T> strip) {
  constexpr int64_t kColumns = kTileVectors * kLanes<T>;
  const Tile<T> tile = given;  // which the stores cannot alias
  int64_t column = 0;
  for (; column + kColumns <= strip.width; column += kColumns)
    pull<Nearest, false>(tile, strip, column);
  if (column < strip.width) pull<Nearest, true>(tile, strip, column);
}

// A thread's scratch space.
template <class T>
class Puller {
 public:
  const int64_t width;  // of a strip

  explicit Puller(const DistanceJob<T>& job)
      : width(strip_width(job)),
        job_(job),
        classes_(job.n, job.way),
        points_(job.points, width),
        grads_(job.points, width),
        weights_((job.q + 1) * job.way) {
    std::fill_n(&weights_[job.q * job.way], job.way, T(0));
  }

  void select(int64_t episode, const Array& grad) {
    episode_ = episode;
    classes_.read(job_.labels.template at<int64_t>(episode));
    const bool* const real = job_.real.template at<bool>(episode);
    present_.clear(), queries_.clear();
    for (int64_t k = 0; k < job_.way; ++k) {
      if (classes_.size(k)) present_.push_back(k);
    }
    for (int64_t i = 0; i < job_.q; ++i) {
      const bool used = !real || real[i];
      classes_.scale_row(rows_at<T>(grad, episode)[i], -2 * job_.scale, used, false, weights(i));
      if (used) queries_.push_back(i);
    }
  }

  // The episode's sum of grad * scores.
  double along(const T* scores) const {
    double total = 0;
    for (int64_t i = 0; i < job_.q * job_.way; ++i) total += weights_[i] * scores[i];
    return total / (-2 * job_.scale);
  }

  // Columns [left, left + count) of both gradients, either of which may be absent.
  void run(int64_t left, int64_t count, const Array& chosen, const Array& grad_support,
           const Array& grad_query) {
    const Rows<T> support = rows_at<T>(job_.support, episode_).from(0, left);
    const Rows<T> query = rows_at<T>(job_.query, episode_).from(0, left);
    if (job_.nearest) {
      copy<T>(support, points_, job_.n, count);
    } else {
      class_means(support, classes_, job_.way, count, points_);
    }
    std::fill_n(grads_.base, job_.points * grads_.stride, T(0));
    const Strip<T> strip = {points_.base, grads_.base,     grads_.stride,
                            count,        present_.data(), int64_t(present_.size()),
                            job_.q};
    const Rows<T> out = rows_at<T>(grad_query, episode_);
    const int64_t real = queries_.size();
    if (out.base && real < job_.q) fill(out.from(0, left), job_.q, count, T(0));
    Tile<T> tile;
    tile.query_ahead = 2 * kTileRows * query.stride, tile.grad_ahead = 2 * kTileRows * out.stride;
    for (int64_t top = 0; top < real; top += kTileRows) {
      for (int r = 0; r < kTileRows; ++r) {
        const int64_t i = queries_[std::min(top + r, real - 1)];
        tile.query[r] = query[i], tile.weights[r] = weights(top + r < real ? i : job_.q);
        tile.grad[r] = out.base && top + r < real ? out[i] + left : nullptr;
        tile.chosen[r] = chosen.data ? chosen.at<int32_t>(episode_) + i : nullptr;
      }
      (job_.nearest ? pull_strip<true, T> : pull_strip<false, T>)(tile, strip);
    }
    if (grad_support.data) spread(rows_at<T>(grad_support, episode_).from(0, left), count);
  }

 private:
  static int64_t strip_width(const DistanceJob<T>& job) {
    constexpr int64_t kColumns = kTileVectors * kLanes<T>;
    const int64_t fits = kStripBytes / (2 * sizeof(T) * job.points + 1) / kColumns * kColumns;
    return std::max(std::min(fits, round_up(job.d, kColumns)), kColumns);
  }

  T* weights(int64_t i) const { return &weights_[i * job_.way]; }

  // From the points' gradients to the support's.
  void spread(Rows<T> out, int64_t count) const {
    const int64_t* const labels = job_.labels.template at<int64_t>(episode_);
    for (int64_t i = 0; i < job_.n; ++i) {
      const int64_t k = labels[i];
      const T share = k < 0 || job_.nearest ? T(1) : T(1) / classes_.size(k);
      for (int64_t j = 0; j < count; j += kLanes<T>) {
        const Vec<T> value = k < 0 ? Vec<T>{} : load(grads_[job_.nearest ? i : k] + j) * share;
        j + kLanes<T> <= count ? store(out[i] + j, value) : store(out[i] + j, value, count - j);
      }
    }
  }

  const DistanceJob<T>& job_;
  Classes<T> classes_;
  const Matrix<T> points_, grads_;
  const Buffer<T> weights_;  // [q + 1,way], the last row zeros: each pull over its difference
  std::vector<int64_t> present_, queries_;
  int64_t episode_ = 0;
};

template <class T>
void backward(Array grad, Array support, Array query, Array log_scale, Array labels, Array real,
              bool nearest, Array scores, Array chosen, Array grad_support, Array grad_query,
              Array grad_log_scale, int threads) {
  const DistanceJob<T> job = {support, query, log_scale, labels, real, nearest, grad.size[2]};
  const int64_t batch = job.batch, d = job.d;
  job.check(grad, scores.required(), chosen.required());
  grad_support.expect_dense<T>("support's gradient", {batch, job.n, d});
  grad_query.expect_dense<T>("query's gradient", {batch, job.q, d});
  grad_log_scale.expect<T>("log_scale's gradient", {});
  uint32_t highest = 0;
  const int32_t* const places = chosen.at<int32_t>();
  for (int64_t i = 0; places && i < batch * job.way * job.q; ++i) {
    highest = std::max<uint32_t>(highest, places[i]);
  }
  if (highest > 0 && highest >= job.n) throw std::invalid_argument("chosen must be support rows");
  prefer_huge_pages(grad_support), prefer_huge_pages(grad_query);

  const double cost = (double(job.q) * (job.way + 4) + 4 * job.n) * (d / kLanes<T> + 1);
  const int64_t parts = job.parts(cost, threads), each = round_up(divide_up(d, parts), 32);
  std::vector<double> shares(batch);
  WorkQueue queue(batch * parts, cost / parts, threads);
  // A new huge page is cleared into the cache of the thread that touches it first.
  queue.lengthen(2 * kHugePage / (job.q * d * sizeof(T) + 1));
  queue.run([&] {
    Puller<T> puller(job);
    for (int64_t task, end; queue.take(task, end);) {
      for (; task < end; ++task) {
        const int64_t episode = task / parts, last = std::min(task % parts * each + each, d);
        begin_stage("labels");
        puller.select(episode, grad);
        if (grad_log_scale.present && task % parts == 0) {
          shares[episode] = puller.along(scores.at<T>(episode));
        }
        begin_stage("differences");
        for (int64_t left = task % parts * each; left < last; left += puller.width) {
          puller.run(left, std::min(puller.width, last - left), chosen, grad_support, grad_query);
        }
      }
    }
  });
  if (grad_log_scale.present) {
    *grad_log_scale.at<T>() = kLn10 * std::accumulate(shares.begin(), shares.end(), 0.0);
  }
}

}  // namespace

void distance_head_backward(Array grad, Array support, Array query, Array log_scale, Array labels,
                            Array real, bool nearest, Array scores, Array chosen,
                            Array grad_support, Array grad_query, Array grad_log_scale,
                            int threads) {
  FASTFS_BY_DTYPE(log_scale, backward, grad, support, query, log_scale, labels, real, nearest,
                  scores, chosen, grad_support, grad_query, grad_log_scale, threads);
}

FASTFS_ISA_END
