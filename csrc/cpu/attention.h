// Attention within one document and one head. A vector's lanes are queries, so a softmax needs no
// sum across lanes, and a token's result is the same whatever the vector's width.
#pragma once

#include "cpu/attention_products.h"
#include "cpu/exp.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN

// 2^x for x <= -1, to the same bits under AVX2, AVX-512 and NEON. It stops at a size whose products
// are still normal numbers.
template <class T>
FASTFS_INLINE Vec<T> negative_power_of_two(Vec<T> x) {
  x = at_least<T>(x, splat(T(std::numeric_limits<T>::min_exponent / 2)));
#if defined(FASTFS_TARGET) || defined(FASTFS_NEON)
  if constexpr (sizeof(T) == 4) {
    const auto series = [](Vec<T> r) __attribute__((always_inline)) {  // 2^r on [0, 1], to 1e-7
      Vec<T> total = splat(0.0018671324f);
      for (const T term : {0.009017025f, 0.055799916f, 0.24016444f, 0.6931513f, 1.0f})
        total = fma<T>(total, r, splat(term));
      return total;
    };
#ifdef FASTFS_ISA_avx512
    return _mm512_scalef_ps(series(_mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF)), x);
#elif defined(FASTFS_NEON)
    const Vec<T> whole = vrndmq_f32(x);
    return series(x - whole) * (Vec<T>)(vcvtq_u32_f32(whole + 127) << 23);
#else
    const Vec<T> whole = _mm256_floor_ps(x);
    return series(x - whole) * (Vec<T>)((Vec<uint32_t>)_mm256_cvtps_epi32(whole + 127) << 23);
#endif
  }
#endif
  const Power<T> power = power_of_two<T>(x);
  return fma<T>(power.scale, power.rest, power.scale);
}

// How many of the keys before it and after it a query attends to, besides its own.
struct Reach {
  int64_t before = INT32_MAX, after = INT32_MAX;
};

// One head's rows of one document.
template <class T>
struct Heads {
  Rows<T> queries, keys, values;
  int64_t length;
  const T* bias = nullptr;  // bias[i - j] is added to query i's score for key j
  Reach reach = {};

  // The first and the end of the keys that a block of queries from `first` on may reach. They are
  // those of the widest block, so that sums are cut up alike for every width of vector. The
  // first is even, for a product that takes keys in pairs.
  std::pair<int64_t, int64_t> keys_for(int64_t first) const {
    constexpr int64_t kWidestBlock = 64;
    first -= first % kWidestBlock;
    return {std::max<int64_t>(0, first - reach.before) & -2,
            std::min(length, first + kWidestBlock + reach.after)};
  }
};

// What both passes do with a block of a document's queries.
template <class T>
class QueryBlock {
 public:
  static constexpr int kVectors = 4;
  static constexpr int64_t kQueries = kVectors * kLanes<T>;

  static constexpr T kOutOfReach = -1e30;  // a score

  const int64_t width;
  const T scale;
  NextRows<T> next;  // a caller may set it before each document

 protected:
  QueryBlock(int64_t longest, int64_t width)
      : width(width),
        scale(1 / std::sqrt(T(width))),
        weights_(longest + 1, kQueries),  // a tile may read a little past the last row
        across_(round_up(width, kLanes<T>), kQueries) {}

  // The rows, where they fill whole vectors and do not compete for a few cache sets: copied to
  // `spare`, unless they are so already.
  Rows<T> pack(Rows<T> from, int64_t count, Rows<T> spare) const {
    constexpr int64_t kFewRows = 48;
    const int64_t whole = width & -kLanes<T>, rest = width - whole;
    if (count <= kFewRows && !rest) return from;
    for (T* to = spare.base; count > 0; --count, from.base += from.stride, to += spare.stride) {
      for (int64_t c = 0; c < whole; c += kLanes<T>)
        store(to + c, in_register(load(from.base + c)));
      if (rest) store(to + whole, load(from.base + whole, rest));
    }
    return spare;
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
    begin_stage("weighted sums");
    constexpr int kSlab = 128;
    for (int64_t j = 0, slab; j < length; j += slab) {
      slab = next_part(length - j, kSlab);
      ScaledProduct<T, true>{by.from(j), packed.from(j), out, {count, width, slab}, j > 0, scales}
          .run(next);
    }
  }

  // Sets `weights_` to the scores of queries [first, first + count) for their `keys_for`, in powers
  // of two.
  void score(Rows<T> keys, const Heads<T>& heads, int64_t first, int64_t count) {
    begin_stage("scores");
    const auto [begin, end] = heads.keys_for(first);
    dot(keys.from(begin), end - begin, heads.queries.from(first), count, scale * T(kLog2E),
        weights_);
    bias_and_mask(heads, first, count);
  }

  // Adds any bias to those scores, and makes the ones that are out of reach count for nothing.
  void bias_and_mask(const Heads<T>& heads, int64_t first, int64_t count) {
    const auto [begin, end] = heads.keys_for(first);
    for (int64_t j = begin; heads.bias && j < end; ++j) {
      T* const row = weights_[j - begin];
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        store(row + i, fma<T>(load(heads.bias + first + i - j), splat(T(kLog2E)), load(row + i)));
      }
    }
    for (int64_t j = begin; j < std::min(end, first + count - 1 - heads.reach.before); ++j) {
      const int reaching = std::max<int64_t>(0, j + heads.reach.before + 1 - first);
      for (int i = reaching & -kLanes<T>; i < count; i += kLanes<T>) {
        T* const at = weights_[j - begin] + i;
        store(at, first_lanes<T>(reaching - i) ? load(at) : splat(kOutOfReach));
      }
    }
    for (int64_t j = first + heads.reach.after + 1; j < end; ++j) {
      const int too_early = std::min(count, j - heads.reach.after - first);
      for (int i = 0; i < too_early; i += kLanes<T>) {
        T* const at = weights_[j - begin] + i;
        store(at, first_lanes<T>(too_early - i) ? splat(kOutOfReach) : load(at));
      }
    }
  }

  // Sets V vectors to their queries' highest scores.
  template <int V>
  FASTFS_INLINE void find_tops(int64_t length, Vec<T>* top) const {
    const T* const weights = weights_.base;
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) top[v] = load(weights + v * kLanes<T>);
    for (int64_t row = (length - 1) * kQueries; row > 0; row -= kQueries) {  // the newest first
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) top[v] = at_least<T>(load(weights + row + v * kLanes<T>), top[v]);
    }
  }

  // Turns V vectors of scores into weights, and sets `shares_`. It shows each vector of weights to
  // also(v, place in the matrix, weights).
  template <int V, class Also>
  FASTFS_INLINE void exponentiate(int64_t length, const Also& also) {
    begin_stage("softmax");
    T* const weights = weights_.base;
    Vec<T> top[V], total[V] = {};
    find_tops<V>(length, top);
    for (int64_t row = 0; row < length * kQueries; row += kQueries) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const int64_t at = row + v * kLanes<T>;
        const Vec<T> weight = negative_power_of_two<T>(load(weights + at) - top[v] - 1);
        store(weights + at, weight);
        total[v] += weight;
        also(v, at, weight);
      }
    }
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) store(shares_ + v * kLanes<T>, 1 / total[v]);
  }

  const Matrix<T> weights_;  // [keys,queries], not yet divided by their totals
  T shares_[kQueries];       // one over each query's total

 private:
  const Matrix<T> across_;  // [width,queries]
};

// One thread's scratch space for the forward pass.
template <class T>
class Attention : public QueryBlock<T> {
 public:
  static constexpr int kProducts = 2;  // of matrices, for each block

  Attention(int64_t longest, int64_t width)
      : QueryBlock<T>(longest, width), values_(longest, width) {}

  // If `only` one query is wanted, the other blocks' rows of `out` are left as they are.
  void attend(const Heads<T>& heads, Rows<T> out, int64_t only = -1) {
    begin_stage("packing");
    const Rows<T> values = this->pack(heads.values, heads.length, values_);
    for (int64_t first = 0; first < heads.length; first += this->kQueries) {
      const int64_t count = std::min(this->kQueries, heads.length - first);
      if (only >= 0 && (only < first || only >= first + count)) continue;
      const auto [begin, end] = heads.keys_for(first);
      const int64_t length = end - begin;
      this->score(heads.keys, heads, first, count);
      with_constant<QueryBlock<T>::kVectors>(divide_up(count, kLanes<T>), [&](auto vectors) {
        this->template exponentiate<vectors>(length, [](int, int64_t, Vec<T>) {});
      });
      this->mix(values.from(begin), length, this->weights_, count, this->shares_, out.from(first));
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

  // Sets the three gradients from `grad`, which is that of Attention::attend's output. With `adds`,
  // an earlier head had the same keys and values, and their gradients are added to.
  void propagate(const Heads<T>& heads, Rows<T> grad, Rows<T> grad_q, Rows<T> grad_k,
                 Rows<T> grad_v, bool adds = false) {
    begin_stage("packing");
    const Rows<T> keys = this->pack(heads.keys, heads.length, keys_);
    if (!adds && heads.keys_for(0).second < heads.length) {  // the first block would not set all
      for (const Rows<T> each : {grad_k, grad_v}) fill<T>(each, heads.length, this->width, 0);
      adds = true;
    }
    for (int64_t first = 0; first < heads.length; first += kQueries, adds = true) {
      const int64_t count = std::min(kQueries, heads.length - first);
      const int64_t begin = heads.keys_for(first).first;
      const int64_t length = heads.keys_for(first).second - begin;
      const auto add_up = [&](Rows<T> by, Rows<T> rows, Rows<T> out) {
        rows = this->pack(rows.from(first), count, block_);
        ScaledProduct<T, false>{by, rows, out.from(begin), {length, this->width, count}, adds}.run(
            this->next);
      };
      this->score(keys, heads, first, count);
      this->dot(heads.values.from(begin), length, grad.from(first), count, this->scale, pulls_);
      with_constant<QueryBlock<T>::kVectors>(
          divide_up(count, kLanes<T>), [&](auto vectors) { through_softmax<vectors>(length); });
      this->mix(keys.from(begin), length, pulls_, count, nullptr, grad_q.from(first));
      add_up(pulls_, heads.queries, grad_k);
      add_up(this->weights_, grad, grad_v);
    }
  }

 private:
  using QueryBlock<T>::kQueries;

  // Turns the scores into weights that sum to one, and their gradients, `pulls_`, into the scores'.
  template <int V>
  void through_softmax(int64_t length) {
    T *const weights = this->weights_.base, *const pulls = pulls_.base;
    Vec<T> share[V], mean[V] = {};
    this->template exponentiate<V>(
        length, [&](int v, int64_t at, Vec<T> weight) __attribute__((always_inline)) {
          mean[v] = fma<T>(weight, load(pulls + at), mean[v]);
        });
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) share[v] = load(this->shares_ + v * kLanes<T>), mean[v] *= share[v];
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
