// Attention pooling of padded texts. A few tokens at a time are scored, and then added to a running
// softmax's sum while they are still in the cache. Padding is never read.
#include "cpu/exp.h"
#include "cpu/products.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int kGroup = 8;  // tokens at a time

// A text's tokens that count, in groups. The places past the last token repeat it.
class Tokens {
 public:
  explicit Tokens(int64_t length) : length_(length), places_(length + 2 * kGroup) {}

  template <class Counts>
  void find(const Counts& counts) {
    count = 0;
    for (int64_t t = 0; t < length_; ++t) places_[count] = t, count += counts(t);
    if (count) std::fill_n(&places_[count], 2 * kGroup, places_[count - 1]);
  }

  int64_t operator[](int64_t i) const { return places_[i]; }
  int64_t count = 0;

 private:
  const int64_t length_;
  const Buffer<int64_t> places_;
};

// body(j) for each whole vector of a row, and body(j, count) for the rest.
template <class T, class Body>
FASTFS_INLINE void along_row(int64_t d, const Body& body) {
  int64_t j = 0;
  for (; j + kLanes<T> <= d; j += kLanes<T>) body(j);
  if (j < d) body(j, int(d - j));
}

template <class S>
struct Group {
  using T = Wide<S>;
  const S *rows[kGroup], *next[kGroup];

  Group(Rows<S> text, const Tokens& tokens, int64_t first) {
    for (int r = 0; r < kGroup; ++r) {
      rows[r] = text[tokens[first + r]], next[r] = text[tokens[first + kGroup + r]];
    }
  }

  // out[r] = rows[r] . vector. `out` has room for whole vectors.
  FASTFS_INLINE void dots(const T* vector, int64_t d, T* out) const {
    Vec<T> sums[kGroup] = {};
    along_row<T>(d, [&](int64_t j, auto... count) __attribute__((always_inline)) {
      const Vec<T> shared = load(vector + j, count...);
      FASTFS_UNROLL
      for (int r = 0; r < kGroup; ++r) {
        sums[r] = fma<T>(load_wide(rows[r] + j, count...), shared, sums[r]);
      }
    });
    sum_each<T, kGroup>(sums);
    FASTFS_UNROLL
    for (int r = 0; r < kGroup; r += kLanes<T>) store(out + r, sums[r / kLanes<T>]);
  }

  // total = keep * total + the sum of weights[r] * rows[r]. `total` fills whole vectors.
  FASTFS_INLINE void add(const T* weights, T keep, int64_t d, T* total) const {
    Vec<T> held[kGroup];
    FASTFS_UNROLL
    for (int r = 0; r < kGroup; ++r) held[r] = splat(weights[r]);
    along_row<T>(d, [&](int64_t j, auto... count) __attribute__((always_inline)) {
      Vec<T> value = load(total + j) * keep;
      FASTFS_UNROLL
      for (int r = 0; r < kGroup; ++r) {
        value = fma<T>(load_wide(rows[r] + j, count...), held[r], value);
        __builtin_prefetch(next[r] + j, 0, 2);
      }
      store(total + j, value);
    });
  }
};

// e^(values[i] - top) in place, for `count` values and the rest of their last vector.
template <class T>
FASTFS_INLINE void exponentiate(T* values, int64_t count, T top) {
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    store(values + i, exp_of_negative<T>(load(values + i) - top));
  }
}

// Pools one text into `total`, and gives the softmax's sum. `odds` [tokens] are its terms.
template <class S, class T = Wide<S>>
T pool_text(Rows<S> text, const Tokens& tokens, const T* weight, const T* scores, int64_t d,
            T* total, T* odds, bool wants_odds) {
  T top = std::numeric_limits<T>::lowest(), mass = 0;
  for (int64_t first = 0; first < tokens.count; first += kGroup) {
    const Group<S> group(text, tokens, first);
    alignas(64) T own[2 * kGroup] = {};  // the group's logits, and the earlier top
    group.dots(weight, d, own);
    own[kGroup] = top;
    for (int r = 0; r < kGroup; ++r) {
      if (scores) own[r] += scores[tokens[first + r]];
      if (first + r >= tokens.count) own[r] = -INFINITY;
      top = std::max(top, odds[first + r] = own[r]);
    }
    exponentiate(own, kGroup + 1, top);
    mass = mass * own[kGroup] + std::accumulate(own, own + kGroup, T(0));
    group.add(own, own[kGroup], d, total);
  }
  if (wants_odds) exponentiate(odds, tokens.count, top);
  return mass;
}

template <class T>
void check(const Array& hidden, const Array& weight, const Array& pooled, const Array& weights) {
  const int64_t texts = hidden.size[0], length = hidden.size[1], d = hidden.size[2];
  Stored<T>::expect(hidden.required(), "hidden", {texts, length, d});
  weight.required().expect<T>("weight", {d});
  pooled.required().expect<T>("the output", {texts, d});
  weights.expect_dense<T>("the softmax", {texts, length});
}

template <class T>
void forward(Array hidden, Array weight, Array scores, Array mask, Array out, Array weights,
             int threads) {
  const int64_t texts = hidden.size[0], length = hidden.size[1], d = hidden.size[2];
  check<T>(hidden, weight, out, weights);
  out.expect_dense<T>("the output", {texts, d});
  scores.expect<T>("scores", {texts, length});
  mask.expect<bool>("mask", {texts, length});
  WorkQueue queue(texts, length * (4.0 * d / kLanes<T> + 10), threads);
  queue.run([&] {
    Tokens tokens(length);
    const Matrix<T> total(1, d), odds(1, length + kGroup);
    for (int64_t i, end; queue.take(i, end);) {
      for (; i < end; ++i) {
        const T* const extra = scores.at<T>(i);
        const bool* const real = mask.at<bool>(i);
        tokens.find(
            [&](int64_t t) { return (!real || real[t]) && (!extra || extra[t] != -INFINITY); });
        std::fill_n(total[0], total.stride, T(0));
        T mass;
        Stored<T>::at(hidden, i).visit([&](auto text) {
          mass = pool_text(text, tokens, weight.at<T>(), extra, d, total[0], odds[0], weights.data);
        });
        const T scale = mass == 0 ? 0 : 1 / mass;
        along_row<T>(d, [&](int64_t j, auto... count) {
          store(out.at<T>(i) + j, load(total[0] + j) * scale, count...);
        });
        if (T* const saved = weights.at<T>(i)) {
          std::fill_n(saved, length, T(0));
          for (int64_t t = 0; t < tokens.count; ++t) saved[tokens[t]] = odds[0][t] * scale;
        }
      }
    }
  });
}

// Sets `pulls` [tokens] to the gradients of a text's logits, and adds its share of the weight's.
template <class S, class T = Wide<S>>
void pull_text(Rows<S> text, const Tokens& tokens, const T* grad, const T* weights, int64_t d,
               T* pulls, T* share) {
  for (int64_t first = 0; first < tokens.count; first += kGroup) {
    Group<S>(text, tokens, first).dots(grad, d, pulls + first);
  }
  T mean = 0;
  for (int64_t t = 0; t < tokens.count; ++t) mean += weights[tokens[t]] * pulls[t];
  for (int64_t t = 0; t < tokens.count; ++t) pulls[t] = weights[tokens[t]] * (pulls[t] - mean);
  std::fill_n(pulls + tokens.count, kGroup, T(0));
  for (int64_t first = 0; share && first < tokens.count; first += kGroup) {
    Group<S>(text, tokens, first).add(pulls + first, 1, d, share);
  }
}

template <class T>
void backward(Array grad, Array hidden, Array weight, Array weights, Array grad_hidden,
              Array grad_weight, Array grad_scores, int threads) {
  const int64_t texts = hidden.size[0], length = hidden.size[1], d = hidden.size[2];
  check<T>(hidden, weight, grad, weights.required());
  grad_hidden.expect_dense<T>("hidden's gradient", {texts, length, d});
  grad_weight.expect_dense<T>("weight's gradient", {d});
  grad_scores.expect_dense<T>("scores' gradient", {texts, length});
  prefer_huge_pages(grad_hidden);
  // The weight's gradient is summed in shares that depend only on the shape.
  const int64_t each = divide_up(texts + 1, 64), count = divide_up(texts, each);
  const Matrix<T> shares(grad_weight.present ? count : 0, d);
  WorkQueue queue(count, each * length * (8.0 * d / kLanes<T> + 10), threads);
  // A new huge page is cleared into the cache of the thread that touches it first.
  queue.lengthen(2 * kHugePage / (each * length * d * sizeof(T) + 1));
  queue.run([&] {
    Tokens tokens(length);
    const Matrix<T> pulls(1, length + 2 * kGroup + kLanes<T>);
    for (int64_t begin, end; queue.take(begin, end);) {
      for (int64_t i = begin * each; i < std::min(end * each, texts); ++i) {
        const T *const softmax = weights.at<T>(i), *const upstream = grad.at<T>(i);
        tokens.find([&](int64_t t) { return softmax[t] != 0; });
        Stored<T>::at(hidden, i).visit([&](auto text) {
          pull_text(text, tokens, upstream, softmax, d, pulls[0],
                    grad_weight.present ? shares[i / each] : nullptr);
        });
        const T* const scorer = weight.at<T>();
        for (int64_t t = 0, seen = 0; t < length; ++t) {
          const T own = softmax[t], pull = own != 0 ? pulls[0][seen++] : 0;
          if (grad_scores.data) grad_scores.at<T>(i)[t] = pull;
          if (!grad_hidden.data) continue;
          T* const row = rows_at<T>(grad_hidden, i)[t];
          along_row<T>(d, [&](int64_t j, auto... count) __attribute__((always_inline)) {
            const Vec<T> value =
                fma<T>(load(scorer + j, count...), splat(pull), load(upstream + j, count...) * own);
            store(row + j, own != 0 ? value : Vec<T>{}, count...);
          });
        }
      }
    }
  });
  T one = 1;
  if (grad_weight.data) combine<T>({{&one, 0}, 0}, shares, {grad_weight.at<T>(), 0}, {1, d, count});
}

}  // namespace

void padded_pool_forward(Array hidden, Array weight, Array scores, Array mask, Array out,
                         Array weights, int threads) {
  FASTFS_BY_DTYPE(weight, forward, hidden, weight, scores, mask, out, weights, threads);
}

void padded_pool_backward(Array grad, Array hidden, Array weight, Array weights, Array grad_hidden,
                          Array grad_weight, Array grad_scores, int threads) {
  FASTFS_BY_DTYPE(weight, backward, grad, hidden, weight, weights, grad_hidden, grad_weight,
                  grad_scores, threads);
}

FASTFS_ISA_END
