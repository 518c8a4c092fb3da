// Sums across lanes in an order that is the same for every instruction set. A difference in a last
// bit would move some roundings to int8, and those would move others in the next layer.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

using Floats = Vec<float>;
constexpr int kFloats = kLanes<float>;

// Lane i takes the value of lane i ^ Distance.
template <int Distance, int... I>
FASTFS_INLINE Floats swap_lanes(Floats x, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(x, x, (I ^ Distance)...);
#else
  return __builtin_shuffle(x, Mask<float>{(I ^ Distance)...});
#endif
}
template <int Distance>
FASTFS_INLINE Floats swap_lanes(Floats x) {
  return swap_lanes<Distance>(x, std::make_integer_sequence<int, kFloats>());
}

FASTFS_INLINE Floats magnitude(Floats x) { return (Floats)((Mask<float>)x & INT32_MAX); }

// Each lane of the result is the sum of term(i) over the items of [0, count) that have that
// lane's place among four. `count` is a multiple of 16, and term(i) gives a vector from item i on.
template <class Term>
FASTFS_INLINE Floats sum_by_fours(int64_t count, const Term& term) {
  constexpr int kVectors = 16 / kFloats;
  Floats sums[kVectors];
  FASTFS_UNROLL
  for (int v = 0; v < kVectors; ++v) sums[v] = term(v * kFloats);
#pragma GCC unroll 3
  for (int64_t i = 16; i < count; i += 16) {
    FASTFS_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] += term(i + v * kFloats);
  }
  if constexpr (kFloats == 4) return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  const Floats eight =
      sums[0] + (kFloats == 8 ? sums[kVectors - 1] : swap_lanes<8 % kFloats>(sums[0]));
  return eight + swap_lanes<4 % kFloats>(eight);
}

template <class Term>
FASTFS_INLINE float sum_of(int64_t count, const Term& term) {
  const Floats four = sum_by_fours(count, term);
  return (four[0] + four[1]) + (four[2] + four[3]);
}

FASTFS_ISA_END
