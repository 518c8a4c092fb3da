// The activation GELU, x * Phi(x), and its slope.
#pragma once

#include "cpu/attention.h"
#include "encoder/lanes.h"

FASTFS_ISA_BEGIN

// Both come from the tail Phi(-t) at t = |x|. The value is good to 1e-6, and the slope to 1e-5.
class Gelu {
 public:
  explicit FASTFS_INLINE Gelu(Floats x) : x_(x), t_(at_most<float>(magnitude(x), splat(6.f))) {
    constexpr float kFit[] = {-0.000478854092f, 0.00712694969f, -0.0519446491f,
                              -0.459848645f,    -1.15086373f,   -1.00002448f};  // of log2 Phi(-t)
    Floats exponent = splat(kFit[0]);
    FASTFS_UNROLL
    for (int i = 1; i < 6; ++i) exponent = fma<float>(exponent, t_, splat(kFit[i]));
    tail_ = negative_power_of_two<float>(exponent);
  }

  FASTFS_INLINE Floats value() const {
    return fma<float>(-t_, tail_, at_least<float>(x_, Floats{}));
  }

  FASTFS_INLINE Floats slope() const {
    constexpr float kLog2Peak = -1.32574806f;  // of the normal density
    const Floats density = negative_power_of_two<float>(
        fma<float>(t_ * t_, splat(float(-kLog2E / 2)), splat(kLog2Peak)));
    const Floats on_the_left = fma<float>(-t_, density, tail_);
    return x_ > 0 ? 1 - on_the_left : on_the_left;
  }

 private:
  Floats x_, t_, tail_;
};

FASTFS_ISA_END
