// Attention pooling. A few rows are read side by side while the next few are prefetched.
#include "cpu/exp.h"
#include "cpu/stored.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int kGroup = 4, kTokensAhead = 8;

// Lengths vary at random, so a branch on one is mispredicted. A document that fits this many
// vectors takes them all, whatever its length.
template <class T>
constexpr int kShort = kLanes<T> >= 16 ? 2 : 3;

// `room` counts the tokens from the document's first that this thread may read and write.
template <class T>
constexpr bool is_short(int64_t length, int64_t room) {
  return length <= kShort<T> * kLanes<T> && room >= kShort<T> * kLanes<T>;
}

// Also overwrites the weights after the document's, up to kShort vectors.
template <class T>
void short_softmax(const T* scores, T* weights, int length) {
  const Vec<T> nothing = splat(-std::numeric_limits<T>::infinity());
  Vec<T> parts[kShort<T>], tops = splat(std::numeric_limits<T>::lowest()), totals{};
  FASTFS_UNROLL
  for (int v = 0; v < kShort<T>; ++v) {
    parts[v] = first_lanes<T>(length - v * kLanes<T>) ? load(scores + v * kLanes<T>) : nothing;
    tops = at_least<T>(tops, parts[v]);
  }
  const T top = largest<T>(tops);
  FASTFS_UNROLL
  for (int v = 0; v < kShort<T>; ++v) totals += parts[v] = exp_of_negative<T>(parts[v] - top);
  const T total = sum<T>(totals), scale = total == 0 ? 0 : 1 / total;
  FASTFS_UNROLL
  for (int v = 0; v < kShort<T>; ++v) store(weights + v * kLanes<T>, parts[v] * scale);
}

// The weights after the document's, within `room`, must be worked out later.
template <class T>
void softmax(const T* scores, T* weights, int64_t length, int64_t room) {
  if (is_short<T>(length, room)) return short_softmax(scores, weights, length);
  const Vec<T> nothing = splat(-std::numeric_limits<T>::infinity());
  Vec<T> tops = splat(std::numeric_limits<T>::lowest()), totals{};
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    const int count = lanes_left<T>(i, length);
    tops = at_least<T>(tops, first_lanes<T>(count) ? load(scores + i, count) : nothing);
  }
  const T top = largest<T>(tops);
  Vec<T> last{};  // kept back: a masked store is slow to read again
  int64_t i = 0;
  for (; i < length; i += kLanes<T>) {
    if (i > 0) store(weights + i - kLanes<T>, last);
    const int count = lanes_left<T>(i, length);
    last = exp_of_negative<T>(first_lanes<T>(count) ? load(scores + i, count) - top : nothing);
    totals += last;
  }
  const T total = sum<T>(totals), scale = total == 0 ? 0 : 1 / total;
  if (length > 0) i -= kLanes<T>, store(weights + i, last * scale, length - i);
  while (i > 0) i -= kLanes<T>, store(weights + i, load(weights + i) * scale);
}

// The rows of up to kGroup tokens of one document. Those of weight zero are passed over.
template <class S>
struct Group {
  using T = Wide<S>;
  int count = 0;
  int64_t tokens[kGroup];
  const S *rows[kGroup], *ahead[kGroup];

  // Moves `token` towards `end`. Rows up to `horizon` may be prefetched.
  FASTFS_INLINE Group(const Rows<S>& table, const T* weights, int64_t& token, int64_t end,
                      int64_t horizon) {
    for (; count < kGroup && token < end; ++token) {
      tokens[count] = token, rows[count] = table[token];
      ahead[count] = table[std::min(token + kTokensAhead, horizon - 1)];
      count += weights[token] != 0;
    }
  }

  // to = from + the weighted rows. `from` fills whole vectors; `soon` is prefetched.
  template <int N>
  void add(const T* weights, const T* from, T* to, const T* soon, int64_t width) const {
    const Group own = *this;  // a copy can stay in registers, whatever `to` points at
    Vec<T> scales[N + 1];
    FASTFS_UNROLL
    for (int i = 0; i < N; ++i) scales[i] = splat(weights[tokens[i]]);
    const auto part = [&](int64_t j, auto... lanes) __attribute__((always_inline)) {
      Vec<T> total = load(from + j);
      __builtin_prefetch(soon + j);
      FASTFS_UNROLL
      for (int i = 0; i < N; ++i) {
        __builtin_prefetch(own.ahead[i] + j);
        total = fma<T>(scales[i], load_wide(own.rows[i] + j, lanes...), total);
      }
      store(to + j, total, lanes...);
    };
    int64_t j = 0;
    for (; j + kLanes<T> <= width; j += kLanes<T>) part(j);
    if (j < width) part(j, int(width - j));
  }

  // out[token] = grad . row; `soon` is prefetched.
  template <int N>
  void dots(const T* grad, T* out, const T* soon, int64_t width) const {
    Vec<T> sums[N] = {}, others[N] = {};  // they take turns, so that neither waits for itself
    const auto part = [&](int64_t j, auto... lanes) __attribute__((always_inline)) {
      const Vec<T> held = load(grad + j, lanes...);
      __builtin_prefetch(soon + j);
      FASTFS_UNROLL
      for (int i = 0; i < N; ++i) {
        __builtin_prefetch(ahead[i] + j);
        const Vec<T> total = fma<T>(held, load_wide(rows[i] + j, lanes...), others[i]);
        others[i] = sums[i], sums[i] = total;
      }
    };
    int64_t j = 0;
    for (; j + kLanes<T> <= width; j += kLanes<T>) part(j);
    if (j < width) part(j, int(width - j));
    FASTFS_UNROLL
    for (int i = 0; i < N; ++i) sums[i] += others[i];
    sum_each<T, N>(sums);
    FASTFS_UNROLL
    for (int i = 0; i < N; ++i) out[tokens[i]] = sums[i / kLanes<T>][i % kLanes<T>];
  }
};

// Tokens [token, end) into `out`. `scratch` has a row of zeros, and one for the sum so far.
template <class S, class T>
void weighted_sum(const Rows<S>& table, const T* weights, int64_t token, int64_t end,
                  int64_t horizon, const Matrix<T>& scratch, T* out, int64_t width) {
  const T* from = scratch[0];
  do {
    const Group<S> group(table, weights, token, end, horizon);
    T* const to = token < end ? scratch[1] : out;
    with_constant<kGroup + 1>(group.count + 1, [&](auto size) {
      group.template add<size - 1>(weights, from, to, token < end ? to : out + width, width);
    });
    from = to;
  } while (token < end);
}

// out[token] = grad . row, for each of the tokens [token, end) that has a weight.
template <class S, class T>
void row_dots(const Rows<S>& table, const T* weights, int64_t token, int64_t end, int64_t horizon,
              const T* grad, const T* next_grad, T* out, int64_t width) {
  while (token < end) {
    const Group<S> group(table, weights, token, end, horizon);
    if (group.count == 0) return;
    with_constant<kGroup>(
        group.count, [&](auto size) { group.template dots<size>(grad, out, next_grad, width); });
  }
}

// The checked inputs of either pass; `per_token` is the scores or the weights.
template <class T>
struct Documents : Ragged {
  int64_t tokens, height, width;
  const int64_t* ids;
  Stored<T> rows;

  Documents(Array values, Array per_token, Array offsets, Array ids, Array per_document)
      : Ragged(offsets, per_token.size[0]),
        tokens(per_token.size[0]),
        height(values.size[0]),
        width(values.size[1]),
        ids(ids.at<int64_t>()),
        rows(Stored<T>::of(values, this->ids)) {
    Stored<T>::expect(values.required(), "values", {ids.present ? values.size[0] : tokens, width});
    per_token.required().expect<T>("scores", {tokens});
    ids.expect<int64_t>("ids", {tokens});
    per_document.required().expect<T>("the output", {documents, width});
  }

  // Each thread checks the ids that it is about to read anyway.
  void check(int64_t first, int64_t last) const {
    if (ids) check_ids(ids, offsets[first], offsets[last], height);
  }

  double cost() const { return 60 + (mean_length() + 1) * (4 + 2.0 * width / kLanes<T>); }
};

template <class T>
void forward(Array values, Array scores, Array offsets, Array ids, Array out, Array weights,
             int threads) {
  const Documents<T> all(values, scores, offsets, ids, out);
  out.expect_dense<T>("the output", {all.documents, all.width});
  weights.required().expect_dense<T>("weights", {all.tokens});
  const int64_t* at = all.offsets;
  T* const weight = weights.at<T>();
  all.clear_outside(weight, all.tokens);
  prefer_huge_pages(out);
  WorkQueue queue(all.documents, all.cost(), threads);
  queue.run([&] {
    const Matrix<T> scratch(2, all.width);
    for (int64_t i, last; queue.take(i, last);) {
      all.check(i, last);
      // The next document's softmax is worked out while this one's rows are on their way.
      const auto weigh = [&](int64_t document) {
        const int64_t first = at[document];
        softmax(scores.at<T>() + first, weight + first, all.length(document), at[last] - first);
      };
      for (weigh(i); i < last; ++i) {
        if (i + 1 < last) weigh(i + 1);
        all.rows.visit([&](auto table) {
          weighted_sum(table, weight, at[i], at[i + 1], at[last], scratch, out.at<T>(i), all.width);
        });
      }
    }
  });
}

// Turns the gradient of a softmax's weights into that of its scores, in place.
template <class T>
void through_softmax(const T* weights, T* grad, int64_t length, int64_t room) {
  Vec<T> total{};
  if (is_short<T>(length, room)) {
    FASTFS_UNROLL
    for (int i = 0; i < kShort<T> * kLanes<T>; i += kLanes<T>) {
      total = first_lanes<T>(length - i) ? fma<T>(load(weights + i), load(grad + i), total) : total;
    }
    const T mean = sum<T>(total);
    FASTFS_UNROLL
    for (int i = 0; i < kShort<T> * kLanes<T>; i += kLanes<T>) {
      const Vec<T> old = load(grad + i);
      store(grad + i, first_lanes<T>(length - i) ? load(weights + i) * (old - mean) : old);
    }
    return;
  }
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    const int count = lanes_left<T>(i, length);
    total = fma<T>(load(weights + i, count), load(grad + i, count), total);
  }
  const T mean = sum<T>(total);
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    const int count = lanes_left<T>(i, length);
    store(grad + i, load(weights + i, count) * (load(grad + i, count) - mean), count);
  }
}

template <class T>
void score_gradients(const Documents<T>& all, Array grad, const T* weights, T* out, int threads) {
  const int64_t* at = all.offsets;
  all.clear_outside(out, all.tokens);
  parallel_for(all.documents, all.cost(), threads, [&](int64_t first, int64_t last) {
    all.check(first, last);
    std::fill(out + at[first], out + at[last], T(0));
    for (int64_t i = first; i <= last; ++i) {
      if (i < last) {
        all.rows.visit([&](auto table) {
          row_dots(table, weights, at[i], at[i + 1], at[last], grad.at<T>(i),
                   grad.at<T>(std::min(i + 2, last - 1)), out, all.width);
        });
      }
      // A document late, so that its sums have reached the cache.
      if (i > first)
        through_softmax(weights + at[i - 1], out + at[i - 1], all.length(i - 1),
                        at[last] - at[i - 1]);
    }
  });
}

template <class T>
void value_gradients(const Documents<T>& all, Array grad, const T* weights, Array out,
                     int threads) {
  const int64_t* at = all.offsets;
  const int64_t width = all.width;
  prefer_huge_pages(out);
  if (!all.ids) {
    if (width > 0) all.clear_outside(out.at<T>(), all.tokens, width);
    if (all.tokens == 0) std::fill_n(out.at<T>(), out.size[0] * width, T(0));
    return parallel_for(all.documents, all.cost(), threads, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const T* __restrict from = grad.at<T>(i);
        for (int64_t t = at[i]; t < at[i + 1]; ++t) {
          T* __restrict to = out.at<T>(t);
          for (int64_t j = 0; j < width; ++j) to[j] = weights[t] * from[j];
        }
      }
    });
  }
  all.check(0, all.documents);
  parallel_for(out.size[0], width / 4.0, threads, [&](int64_t first, int64_t last) {
    std::fill_n(out.at<T>(first), (last - first) * width, T(0));
  });
  // Each row of the table has one owner, who adds to it in token order: no atomics, one result.
  const int64_t owners = std::max(threads, 1);
  parallel_for(owners, all.cost() * all.documents / owners, threads,
               [&](int64_t first, int64_t last) {
                 for (int64_t i = 0; i < all.documents; ++i) {
                   const T* __restrict from = grad.at<T>(i);
                   for (int64_t t = at[i]; t < at[i + 1]; ++t) {
                     const int64_t id = all.ids[t];
                     const int64_t owner = uint64_t(uint32_t(id) * 0x9E3779B9u) * owners >> 32;
                     if (owner < first || owner >= last) continue;
                     T* __restrict to = out.at<T>(id);
                     for (int64_t j = 0; j < width; ++j) to[j] += weights[t] * from[j];
                   }
                 }
               });
}

template <class T>
void backward(Array grad, Array values, Array weights, Array offsets, Array ids, Array grad_values,
              Array grad_scores, int threads) {
  const Documents<T> all(values, weights, offsets, ids, grad);
  grad_scores.expect_dense<T>("scores' gradient", {all.tokens});
  grad_values.expect_dense<T>("values' gradient", {values.size[0], all.width});
  if (grad_scores.present)
    score_gradients(all, grad, weights.at<T>(), grad_scores.at<T>(), threads);
  if (grad_values.present) value_gradients(all, grad, weights.at<T>(), grad_values, threads);
}

}  // namespace

void pool_forward(Array values, Array scores, Array offsets, Array ids, Array out, Array weights,
                  int threads) {
  FASTFS_BY_DTYPE(scores, forward, values, scores, offsets, ids, out, weights, threads);
}

void pool_backward(Array grad, Array values, Array weights, Array offsets, Array ids,
                   Array grad_values, Array grad_scores, int threads) {
  FASTFS_BY_DTYPE(weights, backward, grad, values, weights, offsets, ids, grad_values, grad_scores,
                  threads);
}

FASTFS_ISA_END
