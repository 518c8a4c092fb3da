// Reading rows in the type that they are stored in. Half precision is widened in registers.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

// The type in which stored Ss are computed with.
template <class S>
using Wide = std::conditional_t<std::is_same_v<S, double>, double, float>;

using HalfBits = VectorOf<uint16_t, kLanes<float>>::type;

template <class S>
FASTFS_INLINE Vec<float> from_half_bits(HalfBits half) {
  constexpr bool kBrain = std::is_same_v<S, BFloat16>;  // the upper half of a float
#if defined(FASTFS_ISA_avx512)
  if constexpr (!kBrain) return _mm512_cvtph_ps((__m256i)half);
  return (Vec<float>)_mm512_slli_epi32(_mm512_cvtepu16_epi32((__m256i)half), 16);
#elif defined(FASTFS_ISA_avx2)
  if constexpr (!kBrain) return _mm256_cvtph_ps((__m128i)half);
  return (Vec<float>)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)half), 16);
#else
  using Bits = Vec<uint32_t>;
  const Bits bits = __builtin_convertvector(half, Bits);
  if constexpr (kBrain) return (Vec<float>)(bits << 16);
  const Bits exponent = bits & 0x7C00, normal = ((bits & 0x7FFF) << 13) + (112 << 23);
  const Bits subnormal = (Bits)((Vec<float>)(normal + (1 << 23)) - 0x1p-14f);
  const Bits size = exponent == 0 ? subnormal : exponent == 0x7C00 ? normal + (112 << 23) : normal;
  return (Vec<float>)(size | (bits & 0x8000) << 16);
#endif
}

template <class S>
FASTFS_INLINE Vec<Wide<S>> load_wide(const S* from) {
  if constexpr (std::is_floating_point_v<S>) {
    return load(from);
  } else {
    HalfBits half;
    __builtin_memcpy(&half, from, sizeof half);
    return from_half_bits<S>(half);
  }
}

// The first `count` lanes, and zeros. Memory past them is not touched.
template <class S>
FASTFS_INLINE Vec<Wide<S>> load_wide(const S* from, int count) {
  if constexpr (std::is_floating_point_v<S>) {
    return load(from, count);
  } else {
#ifdef FASTFS_ISA_avx512
    return from_half_bits<S>((HalfBits)_mm256_maskz_loadu_epi16((1u << count) - 1, from));
#else
    HalfBits half{};
    FASTFS_UNROLL
    for (int i = 0; i < kLanes<float>; ++i) half[i] = i < count ? from[i].bits : 0;
    return from_half_bits<S>(half);
#endif
  }
}

// The rows of an input that is computed with as Ts. If T is float, they may be half.
template <class T>
struct Stored {
  Rows<char> bytes;
  Type type;

  // Those of a two-dimensional array, or of item `i` of a three-dimensional one.
  static Stored of(const Array& matrix, const int64_t* index = nullptr) {
    const int64_t stride = matrix.data ? matrix.stride[0] * matrix.itemsize : 0;
    return {{static_cast<char*>(matrix.data), stride, index}, matrix.type};
  }
  static Stored at(const Array& batch, int64_t i) {
    const int64_t stride = batch.data ? batch.stride[1] * batch.itemsize : 0;
    return {{of(batch).bytes[i], stride}, batch.type};
  }

  // Array::expect, for any type that these rows may have.
  static void expect(const Array& array, const char* name, Array::Sizes shape) {
    Stored{{}, array.type}.visit(
        [&](auto rows) { array.expect<std::remove_pointer_t<decltype(rows.base)>>(name, shape); });
  }

  bool half() const { return type == Type::of_float16 || type == Type::of_bfloat16; }
  Stored from(int64_t row) const { return {bytes.from(row), type}; }

  template <class S>
  Rows<S> as() const {
    return {reinterpret_cast<S*>(bytes.base), bytes.stride / int64_t(sizeof(S)), bytes.index};
  }

  // body(rows), with the rows in their own type.
  template <class Body>
  FASTFS_INLINE void visit(const Body& body) const {
    if constexpr (std::is_same_v<T, float>) {
      if (type == Type::of_float16) return body(as<Float16>());
      if (type == Type::of_bfloat16) return body(as<BFloat16>());
    }
    body(as<T>());
  }

  // Copies the first `count` rows into scratch space, and gives that.
  Rows<T> widen(const Matrix<T>& out, int64_t count, int64_t columns) const {
    visit([&](auto rows) {
      for (int64_t i = 0; i < count; ++i) {
        const auto* const row = rows[i];
        T* const to = out[i];
        int64_t j = 0;
        for (; j + kLanes<T> <= columns; j += kLanes<T>) store(to + j, load_wide(row + j));
        if (j < columns) store(to + j, load_wide(row + j, columns - j));
      }
    });
    return out;
  }
};

FASTFS_ISA_END
