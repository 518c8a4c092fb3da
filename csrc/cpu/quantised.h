// Rows of 16-bit integers, and the vector arithmetic on them that screen.h needs.
#pragma once

#include "cpu/stored.h"

FASTFS_ISA_BEGIN

// Only float has one, from AVX2 up.
template <class T>
class Quantised {};

#ifdef FASTFS_TARGET

using Sums = Vec<int32_t>;  // also holds pairs of 16-bit items

constexpr float kLength = 32000;
constexpr int kPieces = kVectorBytes / 16;  // of 128 bits, in a vector
constexpr int64_t kItemsALine = kCacheLine / sizeof(int16_t);

// clang-format off
#ifdef FASTFS_ISA_avx512
#define FASTFS_INTEGERS(name) _mm512_##name
using Integers = __m512i;
FASTFS_INLINE Sums in_every_piece(__m128i piece) { return (Sums)_mm512_broadcast_i32x4(piece); }
#else
#define FASTFS_INTEGERS(name) _mm256_##name
using Integers = __m256i;
FASTFS_INLINE Sums in_every_piece(__m128i piece) { return (Sums)_mm256_broadcastsi128_si256(piece); }
#endif
// clang-format on

// Two vectors, rounded. Their items are shuffled, but in the same way for every row.
FASTFS_INLINE Sums rounded(Vec<float> a, Vec<float> b) {
  return (Sums)FASTFS_INTEGERS(packs_epi32)(FASTFS_INTEGERS(cvtps_epi32)(a),
                                            FASTFS_INTEGERS(cvtps_epi32)(b));
}

// In assembly, which keeps each sum in its register and needs no code to be compiled for VNNI.
template <bool Vnni>
FASTFS_INLINE Sums add_products(Sums sums, Sums a, Sums b) {
  if constexpr (Vnni) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  } else {
    Sums pairs;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(a), "v"(b));
  }
  return sums;
}

// Item r of each piece is the sum of that piece of four[r].
FASTFS_INLINE Sums sum_pieces(const Sums* four) {
  const auto pair = [&](int r) __attribute__((always_inline)) {
    const Integers a = (Integers)four[r], b = (Integers)four[r + 1];
    return (Integers)((Sums)FASTFS_INTEGERS(unpacklo_epi32)(a, b) +
                      (Sums)FASTFS_INTEGERS(unpackhi_epi32)(a, b));
  };
  const Integers a = pair(0), b = pair(2);
  return (Sums)FASTFS_INTEGERS(unpacklo_epi64)(a, b) + (Sums)FASTFS_INTEGERS(unpackhi_epi64)(a, b);
}

// Transposes a square of kPieces vectors, piece by piece.
template <int Apart = 1>
FASTFS_INLINE void transpose_pieces(Sums* vectors) {
  if constexpr (Apart < kPieces) {
    FASTFS_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      if (i & Apart) continue;
      const Sums a = vectors[i], b = vectors[i + Apart];
      vectors[i] = interleave<int32_t, 4 * Apart, 0>(a, b);
      vectors[i + Apart] = interleave<int32_t, 4 * Apart, 1>(a, b);
    }
    transpose_pieces<2 * Apart>(vectors);
  }
}

// What takes a row to kLength. It is zero for a row that is not finite, or is so long or short that
// float32 could overflow or underflow with it.
inline float scale_for(float squares) {
  return squares > 0x1p-60f && squares < 0x1p60f ? kLength / std::sqrt(squares) : 0;
}

// The squared lengths of four rows, in the first lanes.
template <class S>
FASTFS_INLINE Vec<float> squared_lengths(S* const* rows, int64_t width) {
  Vec<float> sums[4] = {};
  int64_t k = 0;
  for (; k + kLanes<float> <= width; k += kLanes<float>) {
    FASTFS_UNROLL
    for (int r = 0; r < 4; ++r) {
      const Vec<float> x = in_register(load_wide(rows[r] + k));
      sums[r] = fma<float>(x, x, sums[r]);
    }
  }
  if (k < width) {
    FASTFS_UNROLL
    for (int r = 0; r < 4; ++r) {
      const Vec<float> x = load_wide(rows[r] + k, width - k);
      sums[r] = fma<float>(x, x, sums[r]);
    }
  }
  sum_each<float, 4>(sums);
  return sums[0];
}

// put(k, items) for each vector of the scaled and rounded row. Zeros fill up its last cache line.
template <class S, class Put>
FASTFS_INLINE void quantise_row(const S* row, int64_t width, float scale, const Put& put) {
  constexpr int kHalf = kLanes<float>;
  const int64_t used = scale ? width : 0;
  int64_t k = 0;
  for (; k + 2 * kHalf <= used; k += 2 * kHalf) {
    put(k, rounded(load_wide(row + k) * scale, load_wide(row + k + kHalf) * scale));
  }
  const auto part = [&](int64_t at) __attribute__((always_inline)) {
    return at < used ? load_wide(row + at, lanes_left<float>(at, used)) * scale : Vec<float>{};
  };
  for (; k < round_up(width, kItemsALine); k += 2 * kHalf)
    put(k, rounded(part(k), part(k + kHalf)));
}

// Rows as integers, each with a scale of its own.
template <>
class Quantised<float> {
 public:
  const int64_t bytes;

  Quantised(int64_t rows, int64_t width)
      : bytes(rows * width * sizeof(int16_t)),
        width_(width),
        stride_(round_up(width, kItemsALine)),
        items_(rows * stride_),
        scales_(rows) {}

  Rows<int16_t> rows(const int64_t* index = nullptr) const {
    return {items_.data(), stride_, index};
  }
  Rows<float> scales(const int64_t* index = nullptr) const { return {scales_.data(), 1, index}; }

  // Sets rows [first, first + count) from the first `count` of `source`.
  void set(int64_t first, Stored<float> source, int64_t count) const {
    const int64_t width = width_;
    source.visit([&](auto from) {
      for (int64_t i = 0; i < count; i += 4) {
        decltype(from.base) four[4];
        for (int r = 0; r < 4; ++r) four[r] = from[std::min(i + r, count - 1)];
        const Vec<float> squares = squared_lengths(four, width);
        for (int r = 0; r < std::min<int64_t>(4, count - i); ++r) {
          int16_t* const to = rows()[first + i + r];
          quantise_row(
              four[r], width, scales_[first + i + r] = scale_for(squares[r]),
              [to](int64_t k, Sums items) { __builtin_memcpy(to + k, &items, sizeof items); });
        }
      }
    });
  }

 private:
  const int64_t width_, stride_;
  const Buffer<int16_t> items_;
  const Buffer<float> scales_;
};

#endif

FASTFS_ISA_END
