// Attention within one document and one head. A vector's lanes are queries, so a softmax needs no
// sum across lanes, and a token's result is the same whatever the vector's width.
#pragma once

#include "cpu/attention_products.h"
#include "cpu/exp.h"

FASTFS_ISA_BEGIN

// 2^x for x < 0, to the same bits under AVX2 and AVX-512: the two round a tie in opposite
// directions, and a number whose last bit is set is no tie.
template <class T>
FASTFS_INLINE Vec<T> negative_power_of_two(Vec<T> x) {
  constexpr T kLeast = std::numeric_limits<T>::min_exponent / 2;  // products stay normal numbers
  const Power<T> power = power_of_two<T>((Vec<T>)((Mask<T>)at_least<T>(x, splat(kLeast)) | 1));
  return fma<T>(power.scale, power.rest, power.scale);
}

// One head's rows of one document.
template <class T>
struct Heads {
  Rows<T> queries, keys, values;
  int64_t length;
  const T* bias = nullptr;  // bias[i - j] is added to query i's score for key j
};

// What both passes do with a block of a document's queries.
template <class T>
class QueryBlock {
 public:
  static constexpr int kVectors = 4;
  static constexpr int64_t kQueries = kVectors * kLanes<T>;

  const int64_t width;
  const T scale;
  NextRows<T> next;

 protected:
  QueryBlock(int64_t longest, int64_t width)
      : width(width),
        scale(1 / std::sqrt(T(width))),
        weights_(longest + 1, kQueries),  // a tile may read a little past the last row
        across_(round_up(width, kLanes<T>), kQueries) {}

  // Copies rows to where they fill whole vectors, and do not compete for a few cache sets.
  void pack(Rows<T> from, int64_t count, Rows<T> to) const {
    const int64_t whole = width & -kLanes<T>, rest = width - whole;
    for (; count > 0; --count, from.base += from.stride, to.base += to.stride) {
      for (int64_t c = 0; c < whole; c += kLanes<T>)
        store(to.base + c, in_register(load(from.base + c)));
      if (rest) store(to.base + whole, load(from.base + whole, rest));
    }
  }

  // out[j][i] = a[j] . (factor * b[i]), for `count` rows of b. Lanes past them repeat the last.
  void dot(Rows<T> a, int64_t length, Rows<T> b, int64_t count, T factor, Rows<T> out) {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      for (int64_t c = 0; c < width; c += kLanes<T>) {
        const int lanes = lanes_left<T>(c, width);
        const T* from = b.base + i * b.stride + c;
        Vec<T> square[kLanes<T>];
        FASTFS_UNROLL
        for (int r = 0; r < kLanes<T>; ++r) {
          square[r] = load(from, lanes) * factor;
          from += i + r + 1 < count ? b.stride : 0;
        }
        transpose_square<T>(square);
        T* const to = across_.base + c * kQueries + i;
        FASTFS_UNROLL
        for (int r = 0; r < kLanes<T>; ++r) store(to + r * kQueries, square[r]);
      }
    }
    ScaledProduct<T, false>{a, across_, out, {length, round_up(count, kLanes<T>), width}}.run(next);
  }

  // out[i] = scales[i] * (sum over j of by[j][i] * packed[j]), a slab of j at a time.
  void mix(Rows<T> packed, int64_t length, Rows<T> by, int64_t count, const T* scales,
           Rows<T> out) {
    constexpr int kSlab = 128;
    for (int64_t j = 0, slab; j < length; j += slab) {
      slab = next_part(length - j, kSlab);
      ScaledProduct<T, true>{by.from(j), packed.from(j), out, {count, width, slab}, j > 0, scales}
          .run(next);
    }
  }

  // Sets `weights_` and `shares_` for queries [first, first + count).
  void weigh(const Heads<T>& heads, int64_t first, int64_t count) {
    dot(heads.keys, heads.length, heads.queries.from(first), count, scale * T(kLog2E), weights_);
    with_constant<kVectors>(divide_up(count, kLanes<T>), [&](auto vectors) {
      exponentiate<vectors>(heads.length, heads.bias ? heads.bias + first : nullptr);
    });
  }

  const Matrix<T> weights_;  // [keys,queries], not yet divided by their totals
  T shares_[kQueries];       // one over each query's total

 private:
  template <int V>
  void exponentiate(int64_t length, const T* bias) {
    T *const begin = weights_.base, *const end = begin + length * kQueries;
    for (T* row = begin; bias && row < end; row += kQueries, --bias) {
      FASTFS_UNROLL
      for (int i = 0; i < V * kLanes<T>; i += kLanes<T>) {
        store(row + i, fma<T>(load(bias + i), splat(T(kLog2E)), load(row + i)));
      }
    }
    Vec<T> top[V], total[V];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) top[v] = load(begin + v * kLanes<T>), total[v] = Vec<T>{};
    for (T* row = begin; row < end; row += kQueries) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) top[v] = at_least<T>(load(row + v * kLanes<T>), top[v]);
    }
    for (T* row = begin; row < end; row += kQueries) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const Vec<T> weight = negative_power_of_two<T>(load(row + v * kLanes<T>) - top[v] - 1);
        store(row + v * kLanes<T>, weight);
        total[v] += weight;
      }
    }
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) store(shares_ + v * kLanes<T>, 1 / total[v]);
  }

  const Matrix<T> across_;  // [width,queries]
};

// One thread's scratch space for the forward pass.
template <class T>
class Attention : public QueryBlock<T> {
 public:
  static constexpr int kProducts = 2;

  Attention(int64_t longest, int64_t width)
      : QueryBlock<T>(longest, width), values_(longest, width) {}

  void attend(const Heads<T>& heads, Rows<T> out) {
    this->pack(heads.values, heads.length, values_);
    for (int64_t first = 0; first < heads.length; first += this->kQueries) {
      const int64_t count = std::min(this->kQueries, heads.length - first);
      this->weigh(heads, first, count);
      this->mix(values_, heads.length, this->weights_, count, this->shares_, out.from(first));
    }
  }

 private:
  const Matrix<T> values_;
};

// One thread's scratch space for the backward pass, which works out the weights again.
template <class T>
class AttentionGradient : public QueryBlock<T> {
 public:
  static constexpr int kProducts = 5;

  AttentionGradient(int64_t longest, int64_t width)
      : QueryBlock<T>(longest, width),
        keys_(longest, width),
        pulls_(longest + 1, kQueries),
        block_(kQueries, width) {}

  // Sets the three gradients from `grad`, which is that of Attention::attend's output.
  void propagate(const Heads<T>& heads, Rows<T> grad, Rows<T> grad_q, Rows<T> grad_k,
                 Rows<T> grad_v) {
    const int64_t length = heads.length;
    this->pack(heads.keys, length, keys_);
    for (int64_t first = 0; first < length; first += kQueries) {
      const int64_t count = std::min(kQueries, length - first);
      const auto add_up = [&](Rows<T> by, Rows<T> rows, Rows<T> out) {
        this->pack(rows.from(first), count, block_);
        ScaledProduct<T, false>{by, block_, out, {length, this->width, count}, first > 0}.run(
            this->next);
      };
      this->weigh({heads.queries, keys_, heads.values, length, heads.bias}, first, count);
      this->dot(heads.values, length, grad.from(first), count, this->scale, pulls_);
      with_constant<QueryBlock<T>::kVectors>(
          divide_up(count, kLanes<T>), [&](auto vectors) { through_softmax<vectors>(length); });
      this->mix(keys_, length, pulls_, count, nullptr, grad_q.from(first));
      add_up(pulls_, heads.queries, grad_k);
      add_up(this->weights_, grad, grad_v);
    }
  }

 private:
  using QueryBlock<T>::kQueries;

  // Divides the weights by their totals, and turns their gradients, `pulls_`, into the scores'.
  template <int V>
  void through_softmax(int64_t length) {
    T *const weights = this->weights_.base, *const pulls = pulls_.base;
    Vec<T> share[V], mean[V];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) share[v] = load(this->shares_ + v * kLanes<T>), mean[v] = Vec<T>{};
    for (int64_t row = 0; row < length * kQueries; row += kQueries) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const int64_t at = row + v * kLanes<T>;
        mean[v] = fma<T>(load(weights + at) * share[v], load(pulls + at), mean[v]);
      }
    }
    for (int64_t row = (length - 1) * kQueries; row >= 0; row -= kQueries) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const int64_t at = row + v * kLanes<T>;
        const Vec<T> weight = load(weights + at) * share[v];
        store(weights + at, weight);
        store(pulls + at, weight * (load(pulls + at) - mean[v]));
      }
    }
  }

  const Matrix<T> keys_;
  const Matrix<T> pulls_;  // [keys,queries]
  const Matrix<T> block_;  // the block's queries, or its rows of `grad`
};

FASTFS_ISA_END
