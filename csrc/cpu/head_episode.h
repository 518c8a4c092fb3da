// One episode as the iterative heads see it: without its padding or its absent classes.
// Their logits and assignments are [class][row], so that SIMD lanes are rows.
#pragma once

#include "cpu/exp.h"
#include "cpu/products.h"

FASTFS_ISA_BEGIN

constexpr double kTiny = 1e-30;

struct EpisodeArrays {
  Array support, members, query, real, out;
  int64_t count = support.size[0], n = support.size[1], width = support.size[2];
  int64_t q = query.size[1], way = members.size[2];
};

// Calls body(j) for the first item of each vector that `count` items need.
template <class T, class Body>
FASTFS_INLINE void each_vector(int64_t count, const Body& body) {
  for (int64_t j = 0; j < count; j += kLanes<T>) body(j);
}

// The same for rows that end where they end: the last call also gets the number of lanes.
template <class T, class Body>
FASTFS_INLINE void each_part(int64_t count, const Body& body) {
  int64_t j = 0;
  for (; j + kLanes<T> <= count; j += kLanes<T>) body(j);
  if (j < count) body(j, int(count - j));
}

// Of rows of a Matrix, whose last vector ends in zeros in `a` and is finite in `b`.
template <class T>
FASTFS_INLINE T dot(const T* a, const T* b, int64_t count) {
  Vec<T> totals[4] = {};  // one sum would wait for itself
  int64_t j = 0;
  for (; j + 4 * kLanes<T> <= count; j += 4 * kLanes<T>) {
    FASTFS_UNROLL
    for (int i = 0; i < 4; ++i) {
      totals[i] = fma<T>(load(a + j + i * kLanes<T>), load(b + j + i * kLanes<T>), totals[i]);
    }
  }
  for (; j < count; j += kLanes<T>) totals[0] = fma<T>(load(a + j), load(b + j), totals[0]);
  return sum<T>((totals[0] + totals[1]) + (totals[2] + totals[3]));
}

// to = kept * to + weight * from, over whole vectors.
template <class T>
FASTFS_INLINE void blend(T* to, T kept, const T* from, T weight, int64_t count) {
  each_vector<T>(count, [&](int64_t j) {
    store(to + j, fma<T>(splat(weight), load(from + j), kept * load(to + j)));
  });
}

// The softmax over classes of each of `count` rows, and zeros in the lanes after those.
template <class T>
void softmax(Rows<T> logits, Rows<T> out, int64_t classes, int64_t count) {
  each_vector<T>(count, [&](int64_t j) {
    Vec<T> top = load(logits[0] + j), total{};
    for (int64_t k = 1; k < classes; ++k) top = at_least<T>(top, load(logits[k] + j));
    for (int64_t k = 0; k < classes; ++k) {
      const Vec<T> power = exp_of_negative<T>(load(logits[k] + j) - top);
      store(out[k] + j, power), total += power;
    }
    const Mask<T> used = first_lanes<T>(lanes_left<T>(j, count));
    const Vec<T> inverse = 1 / total;
    for (int64_t k = 0; k < classes; ++k) {
      store(out[k] + j, used ? load(out[k] + j) * inverse : Vec<T>{});
    }
  });
}

// Each pair's product among the first `count` rows.
template <class T>
void gram_matrix(Rows<T> rows, Rows<T> gram, int64_t count, int64_t width, Lookahead& lookahead) {
  constexpr int64_t kBand = 30;  // whole tiles, and too few rows for `dots` to pack a copy
  const Product<T> how = {Write::set, 1, &lookahead, true};
  for (int64_t top = 0; top < count; top += kBand) {
    const Shape band = {std::min(kBand, count - top), count - top, width};
    dots(rows.from(top), rows.from(top), gram.from(top, top), band, how);
  }
  for (int64_t top = 0; top < count; top += kLanes<T>) {
    const int64_t bottom = std::min(top + kLanes<T>, count);
    transpose(gram.from(0, top), gram.from(top), top, bottom - top);
    for (int64_t i = top + 1; i < bottom; ++i) {
      for (int64_t j = top; j < i; ++j)
        gram.base[i * gram.stride + j] = gram.base[j * gram.stride + i];
    }
  }
}

template <class T>
class Episode {
 public:
  explicit Episode(const EpisodeArrays& arrays)
      : width(arrays.width),
        labels(arrays.n),
        sizes(arrays.way),
        mean(1, width),
        arrays_(arrays),
        support_(arrays.n),
        query_(arrays.q),
        classes_(arrays.way) {}

  const int64_t width;
  int64_t index = 0, n = 0, q = 0, way = 0;
  const Buffer<int64_t> labels, sizes;  // each support row's class, and each class's rows
  const Matrix<T> mean;

  // Takes up an episode, and says whether it has anything to score.
  bool open(int64_t episode) {
    index = episode, n = q = way = 0;
    const Rows<bool> members = rows_at<bool>(arrays_.members, index);
    for (int64_t k = 0; k < arrays_.way; ++k) {
      const int64_t before = n;
      for (int64_t i = 0; i < arrays_.n && n < arrays_.n; ++i) {
        if (members[i][k]) support_[n] = i, labels[n++] = way;
      }
      if (n > before) classes_[way] = k, sizes[way++] = n - before;
    }
    for (int64_t i = 0; i < arrays_.q; ++i) {
      if (arrays_.real.at<bool>(index)[i]) query_[q++] = i;
    }
    std::fill_n(arrays_.out.at<T>(index), arrays_.q * arrays_.way, T(0));
    return n && q;
  }

  Rows<T> support() const { return picked(arrays_.support, support_); }
  Rows<T> query() const { return picked(arrays_.query, query_); }

  // The rows to prefetch: this episode's queries or else the next one's, and that one's support.
  Lookahead lookahead(bool own_queries) const {
    const bool more = index + 1 < arrays_.count;
    Lookahead rows(width, sizeof(T));
    if (own_queries || more) {
      rows.then(Stored<T>::at(arrays_.query, index + !own_queries).bytes, arrays_.q);
    }
    if (more) rows.then(Stored<T>::at(arrays_.support, index + 1).bytes, arrays_.n);
    return rows;
  }

  // Sets `mean` to that of the first `count` rows: the support, and then the queries.
  void find_mean(int64_t count) const {
    constexpr int kRows = 5;  // read side by side, as memory is quicker so
    T* const to = mean[0];
    std::fill_n(to, width, T(0));
    for (int64_t i = 0; i < count; i += kRows) {
      with_constant<kRows>(std::min<int64_t>(count - i, kRows), [&](auto rows) {
        constexpr int kCount = decltype(rows)::value;
        const T* from[kCount];
        for (int r = 0; r < kCount; ++r) from[r] = row(i + r);
        each_part<T>(width, [&](int64_t j, auto... lanes) {
          Vec<T> total = load(to + j);
          FASTFS_UNROLL
          for (int r = 0; r < kCount; ++r) total += load(from[r] + j, lanes...);
          store(to + j, total);
        });
      });
    }
    const T rows = std::max<int64_t>(count, 1);
    each_vector<T>(width, [&](int64_t j) { store(to + j, load(to + j) / rows); });
  }

  // Writes row `i` less `mean`, at unit length if asked, to a row of a Matrix.
  void copy_row(int64_t i, T* to, bool normalize) const {
    const T *const from = row(i), *const center = mean[0];
    Vec<T> square{}, other{};  // they take turns, so that neither waits for itself
    each_part<T>(width, [&](int64_t j, auto... lanes) {
      const Vec<T> value = load(from + j, lanes...) - load(center + j);
      store(to + j, value);
      const Vec<T> total = fma<T>(value, value, square);
      square = other, other = total;
    });
    if (normalize) make_unit(to, sum<T>(square + other));
  }

  void make_unit(T* row, T square) const {
    const T inverse = 1 / std::max(std::sqrt(square), T(1e-12));
    each_vector<T>(width, [&](int64_t j) { store(row + j, load(row + j) * inverse); });
  }

  T& logit(int64_t query, int64_t k) const {
    return rows_at<T>(arrays_.out, index)[query_[query]][classes_[k]];
  }

 private:
  Rows<T> picked(const Array& batch, const Buffer<int64_t>& chosen) const {
    Rows<T> rows = rows_at<T>(batch, index);
    return rows.index = chosen.data(), rows;
  }
  const T* row(int64_t i) const { return i < n ? support()[i] : query()[i - n]; }

  const EpisodeArrays& arrays_;
  const Buffer<int64_t> support_, query_, classes_;
};

// Each thread makes one Solver from the arrays and `settings`, and gives it its episodes.
template <template <class> class Solver, class Settings>
void solve(const EpisodeArrays& arrays, const Settings& settings, int threads) {
  using T = float;
  const auto& [support, members, query, real, out, count, n, width, q, way] = arrays;
  support.required().expect<T>("support", {count, n, width});
  members.required().expect<bool>("members", {count, n, way});
  query.required().expect<T>("query", {count, q, width});
  real.required().expect<bool>("real", {count, q});
  out.required().expect_dense<T>("the output", {count, q, way});
  WorkQueue queue(count, double(n + q) * width * way, threads);
  queue.run([&] {
    Episode<T> episode(arrays);
    Solver<T> solver(arrays, settings);
    for (int64_t index, end; queue.take(index, end);) {
      for (; index < end; ++index) {
        if (episode.open(index)) solver.solve(episode);
      }
    }
  });
}

FASTFS_ISA_END
