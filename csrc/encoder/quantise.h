// A row of activations or weights as bytes and one scale.
//
// Rows are first rotated. Rotating both sides leaves their products as they were, and it spreads
// the few very large values that these models have, which would otherwise set the scale.
//
// The scale then keeps Maddubs exact. One of its 16-bit sums takes 32 products, of the first or the
// second pair of each word in a run. Both sides' 32 values have a norm of 181 at most, so by
// Cauchy-Schwarz the sum is under 2^15; that it wraps on the way does no harm. The instruction
// saturates past 255 * 128, so a pair of weights has magnitudes that add up to 128 at most.
#pragma once

#include "encoder/dot.h"
#include "encoder/lanes.h"

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"  // false alarms from GCC 12's intrinsics
#endif

FASTFS_ISA_BEGIN

constexpr int64_t kRowStep = 128;    // a row's length is a multiple of this, filled up with zeros
constexpr float kRotationGain = 32;  // of a product of two rotated rows
constexpr Word kZeros = kZeroByte * 0x01010101u;

// A Hadamard transform of order 32: across eight parts of the row, and across each four neighbours.
FASTFS_INLINE void rotate(const float* row, float* out, int64_t length) {
  const int64_t part = length / 8;
  const Floats odd = (lane_numbers<float>() & 1) != 0 ? splat(-1.f) : splat(1.f);
  const Floats upper = (lane_numbers<float>() & 2) != 0 ? splat(-1.f) : splat(1.f);
  for (int64_t at = 0; at < part; at += kFloats) {
    Floats x[8];
    FASTFS_UNROLL
    for (int i = 0; i < 8; ++i) {
      x[i] = load(row + i * part + at);
      x[i] = fma<float>(x[i], odd, swap_lanes<1>(x[i]));
      x[i] = fma<float>(x[i], upper, swap_lanes<2>(x[i]));
    }
    FASTFS_UNROLL
    for (int level = 0; level < 3; ++level) {
      FASTFS_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (i >> level & 1) continue;
        const Floats a = x[i], b = x[i + (1 << level)];
        x[i] = a + b, x[i + (1 << level)] = a - b;
      }
    }
    FASTFS_UNROLL
    for (int i = 0; i < 8; ++i) store(out + i * part + at, x[i]);
  }
}

template <bool Weights>
FASTFS_INLINE float find_scale(const float* row, int64_t length) {
  constexpr float kNorm = 178;  // rounding 32 values adds less than 3
  Floats peak{}, squares{}, total{};
  for (const float* run = row; run < row + length; run += 64) {
    const Floats four = sum_by_fours(64, [&](int64_t i) __attribute__((always_inline)) {
      const Floats x = load(run + i), size = magnitude(x);
      peak = at_least<float>(Weights ? size + swap_lanes<1>(size) : size, peak);
      return x * x;
    });
    squares = at_least<float>(four + swap_lanes<1>(four), squares);
    total += four;
  }
  const float scale =
      std::max({largest<float>(peak) / 127, std::sqrt(largest<float>(squares)) / kNorm, 1e-18f});
  return scale + 0 * sum<float>(total);  // NaN for a row that is not finite
}

// Four vectors of values in 0..255 as one of bytes. The words' order depends on the instruction
// set, but they stay whole and in their run, and weights get the same order.
FASTFS_INLINE Words narrow(const Words* x) {
#if defined(FASTFS_ISA_avx512)
  return (Words)_mm512_packus_epi16(_mm512_packs_epi32((__m512i)x[0], (__m512i)x[1]),
                                    _mm512_packs_epi32((__m512i)x[2], (__m512i)x[3]));
#elif defined(FASTFS_ISA_avx2)
  return (Words)_mm256_packus_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                    _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
#elif defined(FASTFS_NEON)
  return (Words)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)x[0], (int16x8_t)x[1]),
                          (int8x16_t)vuzp1q_s16((int16x8_t)x[2], (int16x8_t)x[3]));
#else
  Vec<uint8_t> bytes{};
  for (int i = 0; i < 16; ++i) bytes[i] = x[i / 4][i % 4];
  return (Words)bytes;
#endif
}

// Writes length / 4 words and returns the scale. `rotated` is scratch space of the row's length.
template <bool Weights>
float quantise(const float* row, int64_t length, float* rotated, Word* out) {
  constexpr float kRounder = 3 << 22;  // adding it leaves the rounded value in the lowest bits
  rotate(row, rotated, length);
  const float scale = find_scale<Weights>(rotated, length);
  const Floats inverse = splat(1 / scale);
  for (int64_t at = 0; at < length; at += 4 * kFloats) {
    Words x[4];
    FASTFS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Floats value = load(rotated + at + i * kFloats);
      x[i] = (Words)fma<float>(value, inverse, splat(kRounder + kZeroByte)) & 255;
    }
    store(out + at / 4, Weights ? narrow(x) ^ kZeros : narrow(x));
  }
  return scale;
}

FASTFS_ISA_END
