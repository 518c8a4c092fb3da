// Fused evaluation: draw, fit and score an episode, reading its rows in place through indices.
#include "cpu/drawer.h"
#include "cpu/ridge.h"

FASTFS_ISA_BEGIN
namespace {

// Every head scores a query against `columns` vectors: logit = query . weights[j] + bias[j].
// A class has one of them, or `shot` for the nearest neighbour.
template <class T>
class LinearHead {
 public:
  LinearHead(Head head, const Draw& draw, int64_t width, T lam)
      : columns(head == Head::nearest ? draw.way * draw.shot : draw.way),
        head_(head),
        shot_(draw.shot),
        n_(draw.way * draw.shot),
        width_(width),
        lam_(lam),
        ridge_(head == Head::ridge ? n_ : 0, width, columns, 1),
        bias_(columns),
        targets_(head == Head::ridge ? n_ : 0, columns),
        dense_(ridge_.dual ? 0 : n_, width) {
    bias_.clear();
    for (int64_t i = 0; i < ridge_.n; ++i) targets_[i][i / shot_] = 1;
  }

  const int64_t columns;
  Rows<T> weights() const { return ridge_.weights; }
  T bias(int64_t column) const { return bias_[column]; }

  void fit(Rows<T> support, Lookahead<T>* lookahead) {
    if (head_ != Head::ridge) return fit_distances(support);
    if (!ridge_.dual) copy(support, dense_, n_, width_), support = dense_;
    ridge_.fit(support, targets_, lam_, nullptr, lookahead);
  }

 private:
  // -|q - p|^2 / 2 is q . (p - o) - (p - o) . (p + o) / 2, and terms that all p share. With the
  // first row as o, an offset that the features have in common is not squared.
  void fit_distances(Rows<T> support) {
    const int64_t members = n_ / columns;
    for (int64_t column = 0; column < columns; ++column) {
      Vec<T> total{};
      for (int64_t j = 0; j < width_; j += kLanes<T>) {
        const int count = lanes_left<T>(j, width_);
        const Vec<T> origin = load(support[0] + j, count);
        Vec<T> mean{};
        for (int64_t i = column * members; i < (column + 1) * members; ++i) {
          mean += load(support[i] + j, count) - origin;
        }
        mean *= T(1) / members;
        store(weights()[column] + j, mean);
        total = fma<T>(mean, fma<T>(mean, splat(T(0.5)), origin), total);
      }
      bias_[column] = -sum<T>(total);
    }
  }

  const Head head_;
  const int64_t shot_, n_, width_;
  const T lam_;
  Ridge<T> ridge_;
  const Buffer<T> bias_;
  const Matrix<T> targets_, dense_;
};

// Counts an episode's right answers, with SIMD lanes as queries.
template <class T>
class Scorer {
 public:
  Scorer(const Draw& draw, int64_t columns, int64_t width)
      : queries_(draw.way * draw.query),
        per_class_(columns / draw.way),
        width_(width),
        by_query_(std::min(queries_, kBlock), columns),
        by_column_(columns, std::min(queries_, kBlock)),
        truth_(round_up(queries_, kLanes<T>)) {
    for (int64_t i = 0; i < round_up(queries_, kLanes<T>); ++i) {
      truth_[i] = i < queries_ ? i / draw.query * per_class_ : -per_class_;
    }
  }

  float accuracy(Rows<T> query, const LinearHead<T>& head, Lookahead<T>* lookahead) const {
    Mask<T> right{}, invalid{};
    for (int64_t done = 0; done < queries_; done += kBlock) {
      const int64_t count = std::min(kBlock, queries_ - done);
      dots(query.from(done), head.weights(), by_query_, {count, head.columns, width_},
           {Write::set, 1, lookahead});
      transpose(by_query_, by_column_, count, head.columns);
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        Vec<T> best = splat(-std::numeric_limits<T>::infinity());
        Mask<T> chosen{}, undefined{};
        for (int64_t column = 0; column < head.columns; ++column) {
          const Vec<T> logit = load(by_column_[column] + i) + head.bias(column);
          undefined = logit != logit ? splat(Integer<T>(1)) : undefined;
          chosen = logit > best ? splat(Integer<T>(column)) : chosen;
          best = at_least<T>(best, logit);
        }
        const Mask<T> first = load(&truth_[done + i]), place = chosen - first;
        right -= (place >= 0) & (place < Integer<T>(per_class_));
        invalid |= undefined & (first >= 0);
      }
    }
    if (sum<Integer<T>>(invalid)) return std::numeric_limits<float>::quiet_NaN();
    return float(sum<Integer<T>>(right)) / queries_;
  }

 private:
  static constexpr int64_t kBlock = 480;  // queries at a time; whole tiles and whole vectors
  const int64_t queries_, per_class_, width_;
  const Matrix<T> by_query_, by_column_;
  const Buffer<Integer<T>> truth_;  // the first column of each query's class
};

template <class T>
void forward(Array features, Array rows, Array bounds, Draw draw, Head kind, double lam,
             Array accuracies, int threads) {
  const int64_t width = features.size[1];
  features.required().expect<T>("features", {features.size[0], width});
  accuracies.required().expect_dense<float>("the output", {accuracies.size[0]});
  Drawer::check(rows, bounds, draw);
  const int64_t n = draw.way * draw.shot, q = draw.way * draw.query;
  WorkQueue queue(accuracies.size[0], Ridge<T>::cost(n, width, draw.way, q), threads);
  queue.run([&] {
    Drawer drawer(rows, bounds, draw);
    LinearHead<T> head(kind, draw, width, lam);
    const Scorer<T> scorer(draw, head.columns, width);
    // The next episode is drawn early, so that its support arrives while this one is scored.
    const Buffer<int64_t> classes(draw.way), drawn(2 * (n + q));
    const auto prepare = [&](int64_t episode) {
      int64_t* const indices = &drawn[episode % 2 * (n + q)];
      drawer.draw(episode, classes.data(), indices, indices + n);
      check_ids(indices, 0, n + q, features.size[0]);
      return rows_of<T>(features, indices);
    };
    for (int64_t episode, end; queue.take(episode, end);) {
      for (Rows<T> next = prepare(episode); episode < end; ++episode) {
        const Rows<T> support = next, query = support.from(n);
        if (episode + 1 < end) next = prepare(episode + 1);
        Lookahead<T> lookahead = {query, q, next, n};
        head.fit(support, &lookahead);
        lookahead.taken = std::max<int64_t>(lookahead.taken, 10);
        *accuracies.at<float>(episode) = scorer.accuracy(query, head, &lookahead);
      }
    }
  });
}

}  // namespace

void episodes_forward(Array features, Array rows, Array bounds, Draw draw, Head head, double lam,
                      Array accuracies, int threads) {
  FASTFS_BY_DTYPE(features, forward, features, rows, bounds, draw, head, lam, accuracies, threads);
}

FASTFS_ISA_END
