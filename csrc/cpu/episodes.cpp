// Fused evaluation: draw, fit and score episodes, reading their rows in place through indices.
#include <optional>

#include "cpu/drawer.h"
#include "cpu/head_kernels.h"
#include "cpu/linear_head.h"

FASTFS_ISA_BEGIN
namespace {

struct Job {
  Array features, rows, bounds;
  Draw draw;
  Head head;
  double lam;

  int64_t width() const { return features.size[1]; }
  int64_t supports() const { return draw.way * draw.shot; }
  int64_t queries() const { return draw.way * draw.query; }
  int64_t columns() const { return weight_rows(head, draw.way, supports()); }
  bool fits_in_cache() const { return rows.size[0] * width() * features.itemsize < 1 << 20; }
  Lookahead lookahead() const { return {width(), features.itemsize}; }
};

// A thread's scratch space for drawing and fitting.
template <class T>
class Fitter {
 public:
  explicit Fitter(const Job& job)
      : head(job.head, job.draw.way, job.supports(), job.width(), job.lam,
             Stored<T>::of(job.features).half()),
        job_(job),
        size_(job.supports() + job.queries()),
        drawer_(job.rows, job.bounds, job.draw),
        drawn_(2 * (size_ + job.draw.way)) {
    head.label([&](int64_t i) { return i / job.draw.shot; });
  }

  LinearHead<T> head;

  // body(episode, rows, next) for each of [begin, end), where `rows` are indexed by the support,
  // then the queries; the classes follow. `next` is drawn early, so that it can be prefetched.
  template <class Body>
  void for_each(int64_t begin, int64_t end, const Body& body) {
    for (Stored<T> next = draw(begin); begin < end; ++begin) {
      const Stored<T> rows = next;
      if (begin + 1 < end) next = draw(begin + 1);
      body(begin, rows, next);
    }
  }

 private:
  Stored<T> draw(int64_t episode) {
    int64_t* const indices = &drawn_[episode % 2 * (size_ + job_.draw.way)];
    drawer_.draw(episode, indices + size_, indices, indices + job_.supports());
    check_ids(indices, 0, size_, job_.features.size[0]);
    return Stored<T>::of(job_.features, indices);
  }

  const Job& job_;
  const int64_t size_;
  Drawer drawer_;
  const Buffer<int64_t> drawn_;
};

// Scores each episode as soon as it is fitted.
template <class T>
void episode_by_episode(const Job& job, float* accuracies, int64_t count, int threads) {
  const int64_t n = job.supports(), q = job.queries();
  const bool cached = job.fits_in_cache();
  WorkQueue queue(count, Ridge<T>::cost(n, job.width(), job.draw.way, q), threads);
  queue.run([&] {
    Fitter<T> fitter(job);
    const Scorer<T> scorer(job.head, job.draw, job.width());
    const Matrix<T> weights(job.columns(), job.width() + 1);
    for (int64_t begin, end; queue.take(begin, end);) {
      fitter.for_each(begin, end, [&](int64_t episode, Stored<T> rows, Stored<T> next) {
        Lookahead lookahead = job.lookahead();
        if (!cached) lookahead.then(rows.from(n).bytes, q).then(next.bytes, n);
        fitter.head.fit(rows, weights, &lookahead);
        lookahead.skip(10);
        accuracies[episode] = scorer.count_right(rows.from(n), 0, q, weights, &lookahead) / q;
      });
    }
  });
}

// Fits a block of episodes, then scores their queries class by class. A class's rows then stay in
// the second-level cache, and only the episodes' small weight matrices come from memory.
// A "visit" is one slot of one episode: episode * way + slot.
template <class T>
class Block {
 public:
  Block(const Job& job, int64_t room)
      : job_(job),
        weights_(room * weight_items(job)),
        queries_(room * job.queries()),
        classes_(room * job.draw.way),
        visits_(room * job.draw.way),
        right_(room * job.draw.way) {}

  static int64_t weight_items(const Job& job) { return job.columns() * row_items(job); }

  void run(int64_t first, int64_t count, float* accuracies, int threads) {
    const int64_t way = job_.draw.way;
    fit(first, count, threads);
    score(sort_visits(count * way, threads), threads);
    for (int64_t i = 0; i < count; ++i) {
      const float* right = &right_[i * way];
      accuracies[first + i] = std::accumulate(right, right + way, 0.0f) / job_.queries();
    }
  }

 private:
  static int64_t row_items(const Job& job) {
    return round_up(job.width() + 1, kCacheLine / sizeof(T));
  }
  Rows<T> weights(int64_t i) const { return {&weights_[i * weight_items(job_)], row_items(job_)}; }

  Rows<char> weight_bytes(int64_t i) const {
    return {reinterpret_cast<char*>(weights(i).base), row_items(job_) * int64_t(sizeof(T))};
  }

  void fit(int64_t first, int64_t count, int threads) {
    const int64_t n = job_.supports(), q = job_.queries(), way = job_.draw.way;
    WorkQueue queue(count, Ridge<T>::cost(n, job_.width(), way, 0), threads);
    queue.run([&] {
      Fitter<T> fitter(job_);
      for (int64_t begin, end; queue.take(begin, end);) {
        fitter.for_each(first + begin, first + end,
                        [&](int64_t at, Stored<T> rows, Stored<T> next) {
                          const int64_t i = at - first;
                          std::copy_n(rows.bytes.index + n, q, &queries_[i * q]);
                          std::copy_n(rows.bytes.index + n + q, way, &classes_[i * way]);
                          Lookahead lookahead = job_.lookahead();
                          lookahead.then(next.bytes, n);
                          fitter.head.fit(rows, weights(i), &lookahead);
                        });
      }
    });
  }

  // Orders the visits by class, and gives the bounds of tasks, none of which spans two classes.
  std::vector<int64_t> sort_visits(int64_t count, int threads) {
    std::vector<int64_t> ends(job_.bounds.size[0]), tasks = {0};
    for (int64_t visit = 0; visit < count; ++visit) ++ends[classes_[visit] + 1];
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    for (int64_t visit = 0; visit < count; ++visit) visits_[ends[classes_[visit]]++] = visit;
    const int64_t longest = divide_up(count, 4 * std::max(threads, 1));
    for (const int64_t end : ends) {
      while (tasks.back() < end) tasks.push_back(std::min(tasks.back() + longest, end));
    }
    return tasks;
  }

  void score(const std::vector<int64_t>& tasks, int threads) {
    const int64_t way = job_.draw.way, query = job_.draw.query, count = tasks.size() - 1;
    const double cycles = double(tasks.back()) * query * weight_items(job_) / kLanes<T>;
    WorkQueue queue(count, cycles / count, threads);
    queue.run([&] {
      const Scorer<T> scorer(job_.head, job_.draw, job_.width());
      for (int64_t first, last; queue.take(first, last);) {
        for (int64_t i = tasks[first]; i < tasks[last]; ++i) {
          const int64_t visit = visits_[i], next = visits_[std::min(i + 1, tasks[last] - 1)];
          for (int64_t j = 0; j < query; j += 8) __builtin_prefetch(&queries_[next * query + j]);
          Lookahead lookahead(job_.width(), sizeof(T));
          lookahead.then(weight_bytes(next / way), job_.columns());
          const auto rows = Stored<T>::of(job_.features, &queries_[visit * query]);
          right_[visit] = scorer.count_right(rows, visit % way * query, query, weights(visit / way),
                                             &lookahead);
        }
      }
    });
  }

  const Job& job_;
  const Buffer<T> weights_;
  const Buffer<int64_t> queries_, classes_, visits_;
  const Buffer<float> right_;
};

template <class T>
void forward(const Job& job, Array accuracies, int threads) {
  const int64_t count = accuracies.size[0], pool = job.rows.size[0];
  Stored<T>::expect(job.features.required(), "features", {job.features.size[0], job.width()});
  accuracies.required().expect_dense<float>("the output", {count});
  Drawer::check(job.rows, job.bounds, job.draw);

  const int64_t block_bytes = std::clamp(threads, 2, 5) * (6 << 20);
  const int64_t row_bytes = job.width() * job.features.itemsize;
  const int64_t weight_bytes = Block<T>::weight_items(job) * sizeof(T);
  const int64_t most = block_bytes / (weight_bytes + 8 * job.queries());
  const int64_t room = divide_up(count, count / (most + 1) + 1);
  // Blocks pay if the rows overflow the cache, recur within a block, and outweigh the weights.
  if (job.fits_in_cache() || room * job.queries() < 3 * pool ||
      job.draw.query * row_bytes < weight_bytes) {
    return episode_by_episode<T>(job, accuracies.at<float>(), count, threads);
  }
  Block<T> block(job, room);
  for (int64_t first = 0; first < count; first += room) {
    block.run(first, std::min(room, count - first), accuracies.at<float>(), threads);
  }
}

// Episodes that are given as row numbers, each padded with -1 at its end.
struct Given {
  Array features, support, labels, query;
  Head head;
  double lam;
  bool whole_logits;  // of ridge, and not their differences from the first

  // How many rows episode `i` has in `part`.
  int64_t rows(const Array& part, int64_t i) const {
    const int64_t* const ids = part.at<int64_t>(i);
    const int64_t count = std::find(ids, ids + part.size[1], -1) - ids;
    check_ids(ids, 0, count, features.size[0]);
    return count;
  }

  int64_t way(int64_t i, int64_t n) const {
    const int64_t* const slots = labels.at<int64_t>(i);
    bool rising = n > 0 && slots[0] == 0;
    for (int64_t j = 1; rising && j < n; ++j) {
      rising = slots[j] == slots[j - 1] || slots[j] == slots[j - 1] + 1;
    }
    if (!rising) throw std::invalid_argument("an episode's labels must rise from 0 without a gap");
    return slots[n - 1] + 1;
  }
};

// A thread's scratch space for given episodes.
template <class T>
class Chooser {
 public:
  explicit Chooser(const Given& given)
      : given_(given),
        width_(given.features.size[1]),
        cached_(given.features.size[0] * width_ * given.features.itemsize < 1 << 20) {}

  // Fills `best` and `chosen` for episode `i`, and prefetches the support of episode `next`.
  void choose(int64_t i, int64_t next, T* best, int64_t* chosen) {
    const int64_t n = given_.rows(given_.support, i), q = given_.rows(given_.query, i);
    const int64_t* const labels = given_.labels.at<int64_t>(i);
    const Stored<T> query = rows(given_.query, i);
    const int64_t way = given_.way(i, n);
    make_room(way, n);
    Lookahead lookahead(width_, given_.features.itemsize);
    if (!cached_ && q) {
      lookahead.then(query.bytes, q);
      lookahead.then(rows(given_.support, next).bytes, given_.rows(given_.support, next));
    }
    head_->label([&](int64_t row) { return labels[row]; });
    head_->fit(rows(given_.support, i), *weights_, &lookahead);
    lookahead.skip(10);
    const int64_t columns = weight_rows(given_.head, way, n), extra = given_.whole_logits;
    for (int64_t done = 0; done < q; done += kBlock) {
      const int64_t count = std::min(kBlock, q - done);
      stored_dots<T>(query.from(done), *weights_, *products_, {count, columns + extra, width_},
                     {Write::set, 1, &lookahead, false, true});
      for (int64_t j = 0; j < count; j += kLanes<T>) {
        const Top<T> top(*products_, j, *weights_, columns, width_);
        for (int lane = 0; lane < lanes_left<T>(j, count); ++lane) {
          const int64_t at = done + j + lane, column = top.chosen[lane];
          const T logit = top.best[lane] + (extra ? (*products_)[columns][j + lane] : 0);
          best[at] = top.undefined[lane] ? std::numeric_limits<T>::quiet_NaN() : logit;
          chosen[at] = given_.head == Head::nearest ? labels[column] : column;
        }
      }
    }
    std::fill(best + q, best + given_.query.size[1], T(0));
    std::fill(chosen + q, chosen + given_.query.size[1], -1);
  }

 private:
  static constexpr int64_t kBlock = Scorer<T>::kBlock;

  Stored<T> rows(const Array& part, int64_t i) const {
    return Stored<T>::of(given_.features, part.at<int64_t>(i));
  }

  void make_room(int64_t way, int64_t n) {
    if (head_ && head_->has_size(way, n)) return;
    head_.emplace(given_.head, way, n, width_, given_.lam, Stored<T>::of(given_.features).half(),
                  given_.whole_logits);
    if (weight_rows(given_.head, way, n) < room_) return;
    room_ = weight_rows(given_.head, way, n) + 1;
    weights_.emplace(room_, width_ + 1);
    products_.emplace(room_, std::min(given_.query.size[1], kBlock));
  }

  const Given& given_;
  const int64_t width_;
  const bool cached_;
  int64_t room_ = 0;  // for rows of weights
  std::optional<LinearHead<T>> head_;
  std::optional<Matrix<T>> weights_, products_;
};

template <class T>
void choose(const Given& given, Array best, Array chosen, int threads) {
  const int64_t count = given.query.size[0], n = given.support.size[1], q = given.query.size[1];
  const int64_t width = given.features.size[1];
  Stored<T>::expect(given.features.required(), "features", {given.features.size[0], width});
  given.support.required().expect<int64_t>("support", {count, n});
  given.labels.required().expect<int64_t>("labels", {count, n});
  given.query.required().expect<int64_t>("query", {count, q});
  best.required().expect_dense<T>("the best logits", {count, q});
  chosen.required().expect_dense<int64_t>("the choices", {count, q});
  WorkQueue queue(count, Ridge<T>::cost(n, width, 5, q), threads);
  queue.run([&] {
    Chooser<T> chooser(given);
    for (int64_t begin, end; queue.take(begin, end);) {
      for (int64_t i = begin; i < end; ++i) {
        chooser.choose(i, std::min(i + 1, end - 1), best.at<T>(i), chosen.at<int64_t>(i));
      }
    }
  });
}

}  // namespace

void episodes_forward(Array features, Array rows, Array bounds, Draw draw, Head head, double lam,
                      Array accuracies, int threads) {
  const Job job = {features, rows, bounds, draw, head, lam};
  FASTFS_BY_DTYPE(features, forward, job, accuracies, threads);
}

void choices_forward(Array features, Array support, Array labels, Array query, Head head,
                     double lam, bool whole_logits, Array best, Array chosen, int threads) {
  const Given given = {
      features, support, labels, query, head, lam, whole_logits && head == Head::ridge};
  FASTFS_BY_DTYPE(features, choose, given, best, chosen, threads);
}

FASTFS_ISA_END
