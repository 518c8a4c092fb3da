// Fused evaluation: draw, fit and score episodes, reading their rows in place through indices.
#include <optional>

#include "cpu/drawer.h"
#include "cpu/head_kernels.h"
#include "cpu/ridge_lanes.h"
#include "cpu/screen.h"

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
  bool fits_in_cache() const { return rows.size[0] * width() * features.itemsize < kCacheShare; }

  // How many episodes to fit at once. Their supports are read twice, so must stay in the cache.
  template <class T>
  int64_t group() const {
    if (head != Head::ridge || supports() > std::min(RidgeLanes<T>::kLargest, width())) return 1;
    const int64_t fitting = kCacheShare / ((supports() + columns()) * width() * sizeof(T));
    return fitting < std::max(kLanes<T> / 4, 2) ? 1 : std::min<int64_t>(fitting, kLanes<T>);
  }
};

// A thread's scratch space. It draws and fits a group of episodes, and then scores each.
template <class T>
class Evaluator {
 public:
  Evaluator(const Job& job, bool screens, const Quantised<T>* table)
      : job_(job),
        n_(job.supports()),
        q_(job.queries()),
        group_(job.group<T>()),
        drawer_(job.rows, job.bounds, job.draw),
        drawn_((group_ + 1) * (n_ + q_) + job.draw.way),
        head_(job.head, job.draw.way, n_, job.width(), job.lam, Stored<T>::of(job.features).half()),
        scorer_(job.head, job.draw, job.width()),
        weights_(group_ * job.columns(), job.width() + 1) {
    head_.label([&](int64_t i) { return i / job.draw.shot; });
    if (group_ > 1) {
      lanes_.emplace(head_, n_, job.columns(), job.width(), job.lam, group_, rows(0).half());
    }
    if constexpr (kScreens<T>) {
      if (screens) screen_.emplace(scorer_, table, group_);
    }
  }

  void run(int64_t begin, int64_t end, float* accuracies) {
    for (int64_t count, drawn = 0; begin < end; begin += count, drawn = 1) {
      begin_stage("drawing");
      count = std::min(group_, end - begin);
      const bool more = begin + count < end;  // the next episode is drawn early, to be prefetched
      for (int64_t i = drawn; i < count + more; ++i) draw(begin + i, i);
      if constexpr (kScreens<T>) {
        if (screen_ && !screen_->pays()) screen_.reset();
      }
      std::optional<Lookahead> own = queries_ahead(0);
      if (!screen_ && count == 1 && more && own->left()) own->then(rows(1).bytes, n_);
      fit(count, *own);
      begin_stage("scoring");
      for (int64_t i = 0; i < count; ++i) {
        Lookahead after = i + 1 < count ? queries_ahead(i + 1) : support_ahead(count, more);
        accuracies[begin + i] = count_right(i, *own, after);
        own.emplace(after);
      }
      if constexpr (kScreens<T>) {
        if (screen_) screen_->recheck(rows(0), weights_, accuracies + begin);
      }
      for (int64_t i = 0; i < count; ++i) accuracies[begin + i] /= q_;
      if (more) std::copy_n(indices(count), n_ + q_, indices(0));
    }
  }

 private:
  // Of the group's episode `i`: its support, and then its queries.
  int64_t* indices(int64_t i) const { return &drawn_[i * (n_ + q_)]; }
  Stored<T> rows(int64_t i) const { return Stored<T>::of(job_.features, indices(i)); }

  void draw(int64_t episode, int64_t i) {
    drawer_.draw(episode, indices(group_ + 1), indices(i), indices(i) + n_);
    check_ids(indices(i), 0, n_ + q_, job_.features.size[0]);
  }

  Lookahead support_ahead(int64_t i, bool drawn) const {
    return Lookahead(job_.width(), job_.features.itemsize)
        .then(rows(i).bytes, drawn && !job_.fits_in_cache() ? n_ : 0);
  }

  Lookahead queries_ahead(int64_t i) const {
    const int64_t count = job_.fits_in_cache() ? 0 : q_;
    if constexpr (kScreens<T>) {
      if (screen_) return screen_->lookahead(rows(i).from(n_), count, job_.features.itemsize);
    }
    return Lookahead(job_.width(), job_.features.itemsize).then(rows(i).from(n_).bytes, count);
  }

  void fit(int64_t count, Lookahead& queries) {
    if (count == 1) return head_.fit(rows(0), weights_, queries);
    for (int64_t i = 0; i < count; ++i) {
      Lookahead next = support_ahead(i + 1, i + 1 < count);
      next.find_pages();
      lanes_->add(i, rows(i), i + 1 < count ? next : queries);
    }
    lanes_->finish(count, weights_);
  }

  float count_right(int64_t i, Lookahead& own, Lookahead& after) {
    const Rows<T> weights = weights_.from(i * job_.columns());
    if constexpr (kScreens<T>) {
      if (screen_) return screen_->count_right(rows(i).from(n_), weights, own, after);
    }
    own.skip(10);
    return scorer_.count_right(rows(i).from(n_), weights, &own);
  }

  const Job& job_;
  const int64_t n_, q_, group_;
  Drawer drawer_;
  const Buffer<int64_t> drawn_;  // with room for one episode's classes at the end
  LinearHead<T> head_;
  const Scorer<T> scorer_;
  const Matrix<T> weights_;
  std::optional<RidgeLanes<T>> lanes_;
  std::optional<Screen<T>> screen_;
};

template <class T>
void forward(const Job& job, Array accuracies, int threads) {
  const int64_t count = accuracies.size[0], size = job.features.size[0], width = job.width();
  Stored<T>::expect(job.features.required(), "features", {size, width});
  accuracies.required().expect_dense<float>("the output", {count});
  Drawer::check(job.rows, job.bounds, job.draw);

  bool screens = false;
  std::optional<Quantised<T>> table;
  if constexpr (kScreens<T>) {
    // Quantising a row pays if it meets a dozen columns at once, or fewer in several episodes.
    constexpr int64_t kLargestTable = 1 << 27;  // items
    const bool recur = count * job.queries() >= 3 * size && size * width <= kLargestTable;
    // With one column it only saves memory traffic, of which the queries must then be nearly all.
    const int64_t fewest = job.draw.query >= 8 * job.draw.shot && !job.fits_in_cache() ? 1 : 2;
    screens = job.draw.way > 1 && width <= Screen<T>::kLongestRow &&
              job.columns() >= (recur ? fewest : 12);
    if (screens && recur) {
      begin_stage("quantising");
      table.emplace(size, width);
      parallel_for(size, width / 2, threads, [&](int64_t begin, int64_t end) {
        table->set(begin, Stored<T>::of(job.features).from(begin), end - begin);
      });
    }
  }
  const int64_t group = job.group<T>();
  const double cost = Ridge<T>::cost(job.supports(), width, job.draw.way, job.queries());
  WorkQueue queue(divide_up(count, group), cost * group, threads);
  queue.run([&] {
    begin_stage(nullptr);
    Evaluator<T> evaluator(job, screens, table ? &*table : nullptr);
    for (int64_t begin, end; queue.take(begin, end);) {
      evaluator.run(begin * group, std::min(end * group, count), accuracies.at<float>());
    }
  });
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
    head_->fit(rows(given_.support, i), *weights_, lookahead);
    begin_stage("scoring");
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
