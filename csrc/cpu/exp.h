// Exponentials in base two, by polynomial. NaN stays NaN.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

// 2^x = scale * (1 + rest). Kept apart, they also give 2^x - 1 without cancellation.
template <class T>
struct Power {
  Vec<T> scale, rest;
};

// The coefficient of r^n in 2^r.
constexpr double taylor_term(int n) { return n == 0 ? 1 : taylor_term(n - 1) * kLn2 / n; }

// (2^r - 1) / r for |r| <= 1/2: a minimax fit good to 5e-7 in float, a Taylor series in double.
template <class T, int Term = 1>
FASTFS_INLINE Vec<T> power_series(Vec<T> r) {
  constexpr float kFit[] = {
      0, 0.69314712f, 0.24022351f, 0.055505004f, 0.0096662454f, 0.0013333538f};
  constexpr int kLast = sizeof(T) == 4 ? 5 : 13;
  constexpr T kTerm = sizeof(T) == 4 ? kFit[Term % 6] : taylor_term(Term);
  if constexpr (Term == kLast) {
    return splat(kTerm);
  } else {
    return fma<T>(power_series<T, Term + 1>(r), r, splat(kTerm));
  }
}

// For x up to T's largest exponent. Far below zero, 2^x is merely some negligible number.
template <class T>
FASTFS_INLINE Power<T> power_of_two(Vec<T> x) {
#ifdef FASTFS_ISA_avx512
  if constexpr (sizeof(T) == 4) {
    const Vec<T> r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return {_mm512_scalef_ps(splat(1.0f), x - r), r * power_series<T>(r)};
  }
#endif
  using Bits = Vec<std::make_unsigned_t<Integer<T>>>;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  // Adding this rounds x, and leaves the biased exponent of 2^round(x) in the lowest bits.
  constexpr T kRounder = T(3ll << (kMantissa - 1)) + (std::numeric_limits<T>::max_exponent - 1);
  x = at_least<T>(x, splat(T(std::numeric_limits<T>::min_exponent)));
  const Vec<T> rounded = x + kRounder, r = x - (rounded - kRounder);
  return {(Vec<T>)((Bits)rounded << kMantissa), r * power_series<T>(r)};
}

// e^x for x <= 0. It is zero where it would be subnormal, as those are slow to multiply.
template <class T>
FASTFS_INLINE Vec<T> exp_of_negative(Vec<T> x) {
  constexpr T kLeast = std::numeric_limits<T>::min_exponent;
  const Vec<T> exponent = x * T(kLog2E);
  const Power<T> power = power_of_two<T>(exponent);
  return exponent < kLeast ? Vec<T>{} : fma<T>(power.scale, power.rest, power.scale);
}

FASTFS_ISA_END
