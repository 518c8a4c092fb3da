// The activation functions of the feed-forward network, and their slopes.
#pragma once

#include "cpu/attention.h"
#include "encoder/encoder.h"
#include "encoder/lanes.h"

FASTFS_ISA_BEGIN

// x * Phi(x), from the tail Phi(-t) at t = |x|. The value is good to 1e-6, and the slope to 1e-5.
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

// x * sigmoid(a x + b x^3), which is SiLU or the tanh form of GELU.
template <Activation Kind>
class TimesSigmoid {
 public:
  explicit FASTFS_INLINE TimesSigmoid(Floats x) : x_(x) {
    const Floats size = magnitude(x) * fma<float>(x * x, splat(kCubic), splat(kLinear));
    odds_ = 2 * negative_power_of_two<float>(fma<float>(size, splat(float(-kLog2E)), splat(-1.f)));
    larger_ = 1 / (1 + odds_);
  }

  FASTFS_INLINE Floats value() const { return x_ * sigmoid(); }

  FASTFS_INLINE Floats slope() const {
    const Floats rise = x_ * fma<float>(x_ * x_, splat(3 * kCubic), splat(kLinear));
    return fma<float>(rise, odds_ * larger_ * larger_, sigmoid());
  }

 private:
  static constexpr float kLinear = Kind == Activation::silu ? 1 : 1.59576912f;  // 2 sqrt(2 / pi)
  static constexpr float kCubic = Kind == Activation::silu ? 0 : 0.044715f * kLinear;

  FASTFS_INLINE Floats sigmoid() const { return x_ > 0 ? larger_ : odds_ * larger_; }

  Floats x_, odds_, larger_;  // the sigmoid at |x| is `larger_`, and at -|x| is `odds_` times that
};

template <Activation Kind>
using Activated = std::conditional_t<Kind == Activation::gelu, Gelu, TimesSigmoid<Kind>>;

// For activation(gate) * value: turns both rows into their gradients, given that of the product.
template <Activation Kind>
void through_gate(const float* grad, float* gates, float* values, int64_t width) {
  for (int64_t i = 0; i < width; i += kFloats) {
    const Activated<Kind> gate(load(gates + i));
    store(gates + i, load(grad + i) * load(values + i) * gate.slope());
    store(values + i, load(grad + i) * gate.value());
  }
}

// In the order of Activation.
constexpr std::array kThroughGate = {through_gate<Activation::gelu>,
                                     through_gate<Activation::gelu_tanh>,
                                     through_gate<Activation::silu>};

FASTFS_ISA_END
