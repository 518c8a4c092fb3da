// Attention for an int8 model, whose two products multiply 16-bit integers. That is up to twice as
// fast as float32, and the sums are exact, so AVX2, AVX-512 and NEON still give the same bits.
//
// A word is a pair of numbers that a product adds up: two items of a query or of a key, or else
// two keys' weights or values. A head's queries, keys and values each have one scale.
#pragma once

#include "cpu/attention.h"
#include "encoder/dot.h"
#include "encoder/encoder.h"
#include "encoder/lanes.h"

FASTFS_ISA_BEGIN

#ifdef FASTFS_TARGET

template <bool HasVnni>
struct PairSums {
  using Item = Word;
  static FASTFS_INLINE Words step(Words sums, Words a, Words b) {
    if constexpr (!HasVnni) {
      Words products;
      asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
          : "+v"(sums), "=&v"(products)
          : "v"(a), "v"(b));
    } else {
#if !defined(FASTFS_VNNI)
      __builtin_trap();
#elif defined(FASTFS_ISA_avx512)
      asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#endif
    }
    return sums;
  }
  static FASTFS_INLINE Floats value(Words sums) {
    Floats converted;  // GCC would move its own conversion down, and then spill the sums
    asm volatile("vcvtdq2ps %1, %0" : "=v"(converted) : "v"(sums));
    return converted;
  }
};

#elif defined(FASTFS_NEON)

// `a` has the same word in every lane.
template <bool>
struct PairSums {
  using Item = Word;
  static FASTFS_INLINE Words step(Words sums, Words a, Words b) {
    const int16x8_t halves = vshrn_high_n_s32(vmovn_s32(b), b, 16);  // the low ones, then the high
    const auto pair = (int16x4_t)vget_low_s32(a);
    sums = vmlal_lane_s16(sums, vget_low_s16(halves), pair, 0);
    return vmlal_high_lane_s16(sums, halves, pair, 1);
  }
  static FASTFS_INLINE Floats value(Words sums) { return vcvtq_f32_s32(sums); }
};

#endif

#if defined(FASTFS_TARGET) || defined(FASTFS_NEON)

class Attention16 : public Attention<float> {
 public:
  Attention16(int64_t longest, int64_t width, Multiplier multiplier)
      : Attention<float>(longest, width),
        vnni_(multiplier == Multiplier::vnni),
        room_(multiplier != Multiplier::float32 && width % 32 == 0 && longest >= kShortest
                  ? longest + 1
                  : 0),
        keys_(room_, width / 2),
        values_(room_ / 2, width),
        queries_(room_ ? kQueries : 0, width / 2),
        across_(room_ ? width / 2 : 0, kQueries),
        pairs_(room_ / 2 + 1, kQueries),
        score_scales_(room_) {}

  // Short texts, long reaches, narrow heads and float32 models are left to the base class.
  void attend(const Heads<float>& heads, Rows<float> out, int64_t only) {
    const int64_t reached = std::min(heads.length, heads.reach.before + heads.reach.after + 1);
    if (!room_ || heads.length < kShortest || reached > kMostKeys) {
      return Attention<float>::attend(heads, out, only);
    }
    vnni_ ? run<PairSums<true>>(heads, out, only) : run<PairSums<false>>(heads, out, only);
  }

 private:
  static constexpr int64_t kShortest = 48;
  // A weight under 2^-16 of the top one rounds to zero. So many of those add up to under 1% of it.
  static constexpr int64_t kMostKeys = 512;
  // kSlab pairs of the largest weight and value add up to less than 2^31.
  static constexpr int64_t kSlab = 32;
  static constexpr float kLargestWeight = 32767, kLargestValue = 1023;

  // Both vectors times `factor`, rounded, as the halves of words.
  static FASTFS_INLINE Words pair(Floats low, Floats high, float factor) {
    const Floats rounder = splat(float(3 << 22));  // leaves the rounded value in the lowest bits
    return (Words)(((Vec<uint32_t>)fma<float>(low, splat(factor), rounder) & 0xffff) |
                   (Vec<uint32_t>)fma<float>(high, splat(factor), rounder) << 16);
  }

  // The unit in which the rows' largest item is `largest_item`. It is NaN if one is not finite.
  float unit_of(Rows<float> rows, int64_t length, float largest_item) const {
    Mask<float> peak{};  // as integers, magnitudes keep their order, and NaN comes last
    for (const float* row = rows.base; length > 0; --length, row += rows.stride) {
      for (int64_t c = 0; c < width; c += kFloats) {
        const auto size = (Mask<float>)magnitude(load(row + c));
        peak = size > peak ? size : peak;
      }
    }
    const float unit = std::max(largest<float>((Floats)peak) / largest_item, 1e-18f);
    return unit + sum<float>((Floats)peak * 0);
  }

  // Pairs the first half of each row with its second.
  void pair_halves(Rows<float> rows, int64_t count, float unit, Rows<Word> out) const {
    const int64_t half = width / 2;
    for (; count > 0; --count, rows.base += rows.stride, out.base += out.stride) {
      for (int64_t c = 0; c < half; c += kFloats) {
        store(out.base + c, pair(load(rows.base + c), load(rows.base + half + c), 1 / unit));
      }
    }
  }

  // Pairs each even row with the next, which is zeros past the end.
  void pair_rows(Rows<float> rows, int64_t length, float unit, Rows<Word> out) const {
    for (; length > 0; length -= 2, rows.base += 2 * rows.stride, out.base += out.stride) {
      for (int64_t c = 0; c < width; c += kFloats) {
        const Floats next = length > 1 ? load(rows.base + rows.stride + c) : Floats{};
        store(out.base + c, pair(load(rows.base + c), next, 1 / unit));
      }
    }
  }

  template <class Sums>
  void run(Heads<float> heads, Rows<float> out, int64_t only) {
    const float largest_item = std::floor(std::sqrt(double(INT32_MAX) / width)) - 1;
    const float query_unit = unit_of(heads.queries, heads.length, largest_item);
    const float key_unit = unit_of(heads.keys, heads.length, largest_item);
    const float value_unit = unit_of(heads.values, heads.length, kLargestValue);
    pair_halves(heads.keys, heads.length, key_unit, keys_);
    pair_rows(heads.values, heads.length, value_unit, values_);
    std::fill_n(score_scales_.data(), heads.length, query_unit * key_unit * scale * float(kLog2E));
    for (int64_t first = 0; first < heads.length; first += kQueries) {
      const int64_t count = std::min(kQueries, heads.length - first);
      if (only >= 0 && (only < first || only >= first + count)) continue;
      const int64_t begin = heads.keys_for(first).first;  // which is even
      const int64_t length = heads.keys_for(first).second - begin, pairs = divide_up(length, 2);
      pair_halves(heads.queries.from(first), count, query_unit, queries_);
      transpose<float>({reinterpret_cast<float*>(queries_.base), queries_.stride},
                       {reinterpret_cast<float*>(across_.base), across_.stride}, count, width / 2);
      ScaledProduct<float, false, Sums>{keys_.from(begin),
                                        across_,
                                        weights_,
                                        {length, round_up(count, kFloats), width / 2},
                                        false,
                                        score_scales_.data()}
          .run(next);
      bias_and_mask(heads, first, count);
      std::fill_n(weights_[length], kQueries, kOutOfReach);
      with_constant<kVectors>(divide_up(count, kFloats),
                              [&](auto vectors) { pair_weights<vectors>(length, value_unit); });
      for (int64_t j = 0; j < pairs; j += kSlab) {
        ScaledProduct<float, true, Sums>{
            pairs_.from(j),  values_.from(begin / 2 + j),
            out.from(first), {count, width, std::min(kSlab, pairs - j)},
            j > 0,           shares_}
            .run(next);
      }
    }
  }

  // Turns V vectors of scores into `pairs_`, and sets `shares_` to the unit of each query's sum.
  template <int V>
  void pair_weights(int64_t length, float value_unit) {
    constexpr float kFactor = 2 * kLargestWeight;  // a query's top weight is a half
    Floats top[V], total[V] = {};
    find_tops<V>(length, top);
    const float* scores = weights_.base;
    for (Word* out = pairs_.base; length > 0;
         length -= 2, scores += 2 * kQueries, out += kQueries) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const Floats low = negative_power_of_two<float>(load(scores + v * kFloats) - top[v] - 1);
        const Floats high =
            negative_power_of_two<float>(load(scores + kQueries + v * kFloats) - top[v] - 1);
        total[v] += low + high;
        store(out + v * kFloats, pair(low, high, kFactor));
      }
    }
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) store(shares_ + v * kFloats, value_unit / kFactor / total[v]);
  }

  const bool vnni_;
  const int64_t room_;  // for keys; none if the base class does all the work
  const Matrix<Word> keys_, values_, queries_;
  const Matrix<Word> across_;  // [width / 2, queries]
  const Matrix<Word> pairs_;   // [keys / 2, queries], the weights
  const Buffer<float> score_scales_;
};

#else

// Other processors stay in float32.
struct Attention16 : Attention<float> {
  Attention16(int64_t longest, int64_t width, Multiplier) : Attention<float>(longest, width) {}
};

#endif

FASTFS_ISA_END
