// Attention pooling. A document's sum stays in registers while its rows stream past.
#include "cpu/exp.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int kPanelVectors = kRegisters == 32 ? 24 : 13;
constexpr int kTokensAhead = 8;

template <class T>
void softmax(const T* scores, T* weights, int64_t length) {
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

// A panel is up to kPanelVectors of each row, of which the last has `last` lanes.
template <class T, int V>
struct Panel {
  Rows<T> rows;
  int last;
  int64_t horizon;  // rows up to here may be prefetched

  FASTFS_INLINE Vec<T> part(const T* row, int v) const {
    return v == V - 1 ? load(row + v * kLanes<T>, last) : load(row + v * kLanes<T>);
  }

  FASTFS_INLINE void prefetch(const T* row) const {
    FASTFS_UNROLL
    for (int at = 0; at < V * kLanes<T>; at += kCacheLine / sizeof(T)) __builtin_prefetch(row + at);
  }

  FASTFS_INLINE void prefetch_after(int64_t token) const {
    prefetch(rows[std::min(token + kTokensAhead, horizon - 1)]);
  }

  void weighted_sum(const T* weights, int64_t begin, int64_t end, T* out) const {
    Vec<T> sums[V];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) sums[v] = Vec<T>{};
    for (int64_t token = begin; token < end; ++token) {
      prefetch_after(token);
      if (weights[token] == 0) continue;
      const T* row = rows[token];
      const Vec<T> weight = splat(weights[token]);
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) sums[v] = fma<T>(weight, part(row, v), sums[v]);
    }
    FASTFS_UNROLL
    for (int v = 0; v < V - 1; ++v) store(out + v * kLanes<T>, sums[v]);
    store(out + (V - 1) * kLanes<T>, sums[V - 1], last);
  }

  // out[token] += grad . row
  void add_dots(const T* grad, const T* weights, int64_t begin, int64_t end, T* out) const {
    Vec<T> held[V];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) held[v] = part(grad, v);
    for (int64_t token = begin; token < end; ++token) {
      prefetch_after(token);
      if (weights[token] == 0) continue;
      const T* row = rows[token];
      Vec<T> sums[2] = {};
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) sums[v % 2] = fma<T>(held[v], part(row, v), sums[v % 2]);
      out[token] += sum<T>(sums[0] + sums[1]);
    }
  }
};

// body(panel, column) for panels of even width that cover the rows.
template <class T, class Body>
FASTFS_INLINE void for_each_panel(Rows<T> rows, int64_t width, int64_t horizon, const Body& body) {
  const int64_t vectors = divide_up(width, kLanes<T>);
  const int64_t step =
      vectors <= kPanelVectors ? vectors : divide_up(vectors, divide_up(vectors, kPanelVectors));
  for (int64_t done = 0; done < vectors; done += step) {
    with_constant<kPanelVectors>(std::min(step, vectors - done), [&](auto size) {
      const int last = lanes_left<T>((done + size - 1) * kLanes<T>, width);
      body(Panel<T, size>{rows.from(0, done * kLanes<T>), last, horizon}, done * kLanes<T>);
    });
  }
}

// The checked inputs of either pass; `per_token` is the scores or the weights.
template <class T>
struct Documents : Ragged {
  int64_t tokens, height, width;
  Rows<T> rows;

  Documents(Array values, Array per_token, Array offsets, Array ids, Array per_document)
      : Ragged(offsets, per_token.size[0]),
        tokens(per_token.size[0]),
        height(values.size[0]),
        width(values.size[1]),
        rows(rows_of<T>(values, ids.at<int64_t>())) {
    values.required().expect<T>("values", {ids.present ? values.size[0] : tokens, width});
    per_token.required().expect<T>("scores", {tokens});
    ids.expect<int64_t>("ids", {tokens});
    per_document.required().expect<T>("the output", {documents, width});
  }

  // Each thread checks the ids that it is about to read anyway.
  void check(int64_t first, int64_t last) const {
    if (rows.index) check_ids(rows.index, offsets[first], offsets[last], height);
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
  parallel_for(all.documents, all.cost(), threads, [&](int64_t first, int64_t last) {
    all.check(first, last);
    // The next document's softmax is worked out while this one's rows are on their way.
    softmax(scores.at<T>() + at[first], weight + at[first], all.length(first));
    for (int64_t i = first; i < last; ++i) {
      if (i + 1 < last) softmax(scores.at<T>() + at[i + 1], weight + at[i + 1], all.length(i + 1));
      for_each_panel(all.rows, all.width, at[last], [&](const auto& panel, int64_t column) {
        panel.prefetch(out.at<T>(i) + column);
        panel.weighted_sum(weight, at[i], at[i + 1], out.at<T>(i) + column);
      });
    }
  });
}

// Turns the gradient of a softmax's weights into that of its scores, in place.
template <class T>
void through_softmax(const T* weights, T* grad, int64_t length) {
  Vec<T> total{};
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
      for_each_panel(all.rows, i < last ? all.width : 0, at[last],
                     [&](const auto& panel, int64_t column) {
                       panel.prefetch(grad.at<T>(std::min(i + 2, last - 1)) + column);
                       panel.add_dots(grad.at<T>(i) + column, weights, at[i], at[i + 1], out);
                     });
      // A document late, so that its sums have reached the cache.
      if (i > first) through_softmax(weights + at[i - 1], out + at[i - 1], all.length(i - 1));
    }
  });
}

template <class T>
void value_gradients(const Documents<T>& all, Array grad, const T* weights, Array out,
                     int threads) {
  const int64_t* at = all.offsets;
  const int64_t width = all.width;
  prefer_huge_pages(out);
  if (!all.rows.index) {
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
                     const int64_t id = all.rows.index[t];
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
