// Fused evaluation: draw, fit and score episodes, reading their rows in place through indices.
#include "cpu/drawer.h"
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
  int64_t columns() const { return weight_rows(head, draw); }
  bool fits_in_cache() const { return rows.size[0] * width() * features.itemsize < 1 << 20; }
  Lookahead lookahead() const { return {width(), features.itemsize}; }
};

// A thread's scratch space for drawing and fitting.
template <class T>
class Fitter {
 public:
  explicit Fitter(const Job& job)
      : head(job.head, job.draw, job.width(), job.lam, Stored<T>::of(job.features).half()),
        job_(job),
        size_(job.supports() + job.queries()),
        drawer_(job.rows, job.bounds, job.draw),
        drawn_(2 * (size_ + job.draw.way)) {}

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

}  // namespace

void episodes_forward(Array features, Array rows, Array bounds, Draw draw, Head head, double lam,
                      Array accuracies, int threads) {
  const Job job = {features, rows, bounds, draw, head, lam};
  FASTFS_BY_DTYPE(features, forward, job, accuracies, threads);
}

FASTFS_ISA_END
