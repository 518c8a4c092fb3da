// Vectors of the compiler's own, and the few operations on them that it does not provide.
#pragma once

#include "cpu/target.h"

FASTFS_ISA_BEGIN

#if defined(FASTFS_ISA_avx512)
constexpr int kVectorBytes = 64, kRegisters = 32;
#define FASTFS_X86_CALL(name, ...)          \
  if constexpr (sizeof(T) == 4)             \
    return _mm512_##name##_ps(__VA_ARGS__); \
  else                                      \
    return _mm512_##name##_pd(__VA_ARGS__)
#elif defined(FASTFS_ISA_avx2)
constexpr int kVectorBytes = 32, kRegisters = 16;
#define FASTFS_X86_CALL(name, ...)          \
  if constexpr (sizeof(T) == 4)             \
    return _mm256_##name##_ps(__VA_ARGS__); \
  else                                      \
    return _mm256_##name##_pd(__VA_ARGS__)
#elif defined(FASTFS_NEON)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));
};
template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::type;
template <class T>
using Integer = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using Mask = Vec<Integer<T>>;  // what comparing two Vec<T> gives

template <class T>
FASTFS_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // exact even for -0, so the subtraction compiles to nothing
}

template <class T, int... I>
FASTFS_INLINE Mask<T> lane_numbers(std::integer_sequence<int, I...>) {
  return Mask<T>{I...};
}
template <class T>
FASTFS_INLINE Mask<T> lane_numbers() {
  return lane_numbers<T>(std::make_integer_sequence<int, kLanes<T>>());
}
template <class T>
FASTFS_INLINE Mask<T> first_lanes(int count) {
  return lane_numbers<T>() < count;
}

template <class T>
FASTFS_INLINE Vec<T> load(const T* from) {
  Vec<T> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
FASTFS_INLINE void store(T* to, Vec<T> value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// The first `count` lanes, and zeros. Memory past them is not touched.
template <class T>
FASTFS_INLINE Vec<T> load(const T* from, int count) {
#if defined(FASTFS_ISA_avx512)
  FASTFS_X86_CALL(maskz_loadu, (1u << count) - 1, from);
#elif defined(FASTFS_ISA_avx2)
  FASTFS_X86_CALL(maskload, from, (__m256i)first_lanes<T>(count));
#else
  Vec<T> value{};
  FASTFS_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) value[i] = i < count ? from[i] : 0;
  return value;
#endif
}

template <class T>
FASTFS_INLINE void store(T* to, Vec<T> value, int count) {
#if defined(FASTFS_ISA_avx512)
  FASTFS_X86_CALL(mask_storeu, to, (1u << count) - 1, value);
#else
  FASTFS_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = value[i];
  }
#endif
}

// Stops the compiler from loading `value` again for each use; loads are scarcer than registers.
template <class V>
FASTFS_INLINE V in_register(V value) {
#ifdef FASTFS_TARGET
  asm("" : "+v"(value));
#endif
  return value;
}

// a * b + c. The compiler fuses nothing itself, so a value does not depend on the tile it is in.
template <class T>
FASTFS_INLINE Vec<T> fma(Vec<T> a, Vec<T> b, Vec<T> c) {
#ifdef FASTFS_TARGET
  FASTFS_X86_CALL(fmadd, a, b, c);
#elif defined(FASTFS_NEON)
  if constexpr (sizeof(T) == 4)
    return vfmaq_f32(c, a, b);
  else
    return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

// Both give `value` where either is NaN.
template <class T>
FASTFS_INLINE Vec<T> at_most(Vec<T> value, Vec<T> limit) {
#ifdef FASTFS_TARGET
  FASTFS_X86_CALL(min, limit, value);
#else
  return limit < value ? limit : value;
#endif
}
template <class T>
FASTFS_INLINE Vec<T> at_least(Vec<T> value, Vec<T> limit) {
#ifdef FASTFS_TARGET
  FASTFS_X86_CALL(max, limit, value);
#else
  return limit > value ? limit : value;
#endif
}

// Of each two blocks of `Block` lanes, a's and b's first (Half = 0) or second (Half = 1).
template <class T, int Block, int Half, int... I>
FASTFS_INLINE Vec<T> interleave(Vec<T> a, Vec<T> b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (I + Half * Block + (I & Block ? kLanes<T> - Block : 0))...);
#else
  return __builtin_shuffle(a, b,
                           Mask<T>{I + Half * Block + (I & Block ? kLanes<T> - Block : 0)...});
#endif
}
template <class T, int Block, int Half>
FASTFS_INLINE Vec<T> interleave(Vec<T> a, Vec<T> b) {
  return interleave<T, Block, Half>(a, b, std::make_integer_sequence<int, kLanes<T>>());
}

// Afterwards item i of `vectors`, read as scalars, is the sum of the lanes of vector i. That is
// three instructions a sum, not eight, and each sum adds its lanes in the same order.
template <class T, int Count, int Block = 1>
FASTFS_INLINE void sum_each(Vec<T>* vectors) {
  if constexpr (Block < kLanes<T>) {
    FASTFS_UNROLL
    for (int i = 0; i < Count; i += 2) {
      const Vec<T> a = vectors[i], b = vectors[i + 1 < Count ? i + 1 : i];
      vectors[i / 2] = interleave<T, Block, 0>(a, b) + interleave<T, Block, 1>(a, b);
    }
    sum_each<T, (Count + 1) / 2, 2 * Block>(vectors);
  }
}

template <class T>
FASTFS_INLINE T sum(Vec<T> value) {
  sum_each<T, 1>(&value);
  return value[0];
}

template <class T, int Block = 1>
FASTFS_INLINE T largest(Vec<T> value) {
  if constexpr (Block == kLanes<T>) {
    return value[0];
  } else {
    return largest<T, 2 * Block>(
        at_least<T>(interleave<T, Block, 0>(value, value), interleave<T, Block, 1>(value, value)));
  }
}

// Transposes a square of kLanes vectors.
template <class T, int Block = 1>
FASTFS_INLINE void transpose_square(Vec<T>* vectors) {
  if constexpr (Block < kLanes<T>) {
    FASTFS_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i & Block) continue;
      const Vec<T> a = vectors[i], b = vectors[i + Block];
      vectors[i] = interleave<T, Block, 0>(a, b);
      vectors[i + Block] = interleave<T, Block, 1>(a, b);
    }
    transpose_square<T, 2 * Block>(vectors);
  }
}

template <class T>
FASTFS_INLINE int lanes_left(int64_t done, int64_t count) {
  return static_cast<int>(std::min<int64_t>(count - done, kLanes<T>));
}

// Calls body(constant) with `value`, in 1..Most, as a compile-time constant.
template <int Most, class Body>
FASTFS_INLINE void with_constant(int value, const Body& body) {
  if constexpr (Most > 1) {
    if (value < Most) return with_constant<Most - 1>(value, body);
  }
  body(std::integral_constant<int, Most>());
}

FASTFS_ISA_END
