// Attention within one document and one head. A vector's lanes are queries, so a softmax needs no
// sum across lanes, and a token's result is the same whatever the vector's width.
#pragma once

#include "cpu/exp.h"
#include "cpu/products.h"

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

// One thread's scratch space. It takes a document's queries a block at a time.
template <class T>
struct Attention {
  static constexpr int64_t kBlock = 4 * kLanes<T>;

  const int64_t width;
  const T scale;
  const Matrix<T> across;   // [width, queries]
  const Matrix<T> weights;  // [keys, queries], not yet divided by their totals
  T shares[kBlock];         // one over each query's total

  Attention(int64_t longest, int64_t width)
      : width(width),
        scale(1 / std::sqrt(T(width))),
        across(width, kBlock),
        weights(longest, kBlock) {}

  // out[j][i] = a[j] . b[i], for `count` rows of b. Lanes past them hold anything.
  void dot_block(Rows<T> a, int64_t length, Rows<T> b, int64_t count, Rows<T> out) {
    transpose<T>(b, across, count, width);
    combine<T>({a}, across, out, {length, round_up(count, kLanes<T>), width});
  }

  // out[i] = shares[i] * (sum over j of by[j][i] * a[j])
  void mix_block(Rows<T> a, int64_t length, Rows<T> by, int64_t count, Rows<T> out) {
    combine<T>(transposed(a), by, across, {width, round_up(count, kLanes<T>), length});
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const Vec<T> share = load(shares + i);
      for (int64_t c = 0; c < width; ++c) store(across[c] + i, load(across[c] + i) * share);
    }
    transpose<T>(across, out, width, count);
  }

  // Sets `weights` and `shares` for queries [first, first + count).
  void weigh(const Heads<T>& heads, int64_t first, int64_t count) {
    dot_block(heads.keys, heads.length, heads.queries.from(first), count, weights);
    const int64_t stride = weights.stride;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      T *const begin = weights.base + i, *const end = begin + heads.length * stride;
      if (const T* bias = heads.bias) {
        const Vec<T> unscale = splat(1 / scale);
        bias += first + i;
        for (T* at = begin; at < end; at += stride) {
          store(at, fma<T>(load(bias--), unscale, load(at)));
        }
      }
      Vec<T> top = load(begin), other = load(end - stride), total{};  // two chains hide latency
      for (T* at = begin; at + stride < end; at += 2 * stride) {
        top = at_least<T>(load(at), top), other = at_least<T>(load(at + stride), other);
      }
      top = at_least<T>(top, other);
      const Vec<T> factor = splat(scale * T(kLog2E));
      for (T* at = begin; at < end; at += stride) {
        const Vec<T> weight =
            negative_power_of_two<T>(fma<T>(load(at) - top, factor, splat<T>(-1)));
        store(at, weight);
        total += weight;
      }
      store(shares + i, 1 / total);
    }
  }

  void attend(const Heads<T>& heads, Rows<T> out) {
    for (int64_t first = 0; first < heads.length; first += kBlock) {
      const int64_t count = std::min(kBlock, heads.length - first);
      weigh(heads, first, count);
      mix_block(heads.values, heads.length, weights, count, out.from(first));
    }
  }
};

// Divides the weights by their totals, and turns their gradients, `pulls`, into the scores'.
template <class T>
void through_softmax(Attention<T>& attention, Rows<T> pulls, int64_t length, int64_t count) {
  const Rows<T> weights = attention.weights;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Vec<T> share = load(attention.shares + i);
    Vec<T> mean{};
    for (int64_t j = 0; j < length; ++j) {
      const Vec<T> weight = load(weights[j] + i) * share;
      store(weights[j] + i, weight);
      mean = fma<T>(weight, load(pulls[j] + i), mean);
    }
    for (int64_t j = 0; j < length; ++j) {
      store(pulls[j] + i, load(weights[j] + i) * (load(pulls[j] + i) - mean) * attention.scale);
    }
    store(attention.shares + i, splat(T(1)));
  }
}

// One thread's scratch space for the backward pass, which works out the weights again.
template <class T>
struct AttentionGradient {
  static constexpr int64_t kBlock = Attention<T>::kBlock;

  Attention<T> attention;
  const Matrix<T> pulls;

  AttentionGradient(int64_t longest, int64_t width)
      : attention(longest, width), pulls(longest, kBlock) {}

  // Sets the three gradients from `grad`, which is that of Attention::attend's output.
  void propagate(const Heads<T>& heads, Rows<T> grad, Rows<T> grad_q, Rows<T> grad_k,
                 Rows<T> grad_v) {
    for (int64_t first = 0, length = heads.length; first < length; first += kBlock) {
      const int64_t count = std::min(kBlock, length - first);
      attention.weigh(heads, first, count);
      attention.dot_block(heads.values, length, grad.from(first), count, pulls);
      through_softmax<T>(attention, pulls, length, count);
      attention.mix_block(heads.keys, length, pulls, count, grad_q.from(first));
      const Shape shape{length, attention.width, count};
      const Product<T> how{first == 0 ? Write::set : Write::add};
      combine<T>({pulls}, heads.queries.from(first), grad_k, shape, how);
      combine<T>({attention.weights}, grad.from(first), grad_v, shape, how);
    }
  }
};

FASTFS_ISA_END
