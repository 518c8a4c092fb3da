// Rotary positions. Item i of a head's first half and item i of its second half are a point, which
// is turned by the token's position times frequency i.
#pragma once

#include "encoder/lanes.h"

FASTFS_ISA_BEGIN

class Rotary {
 public:
  Rotary(const float* frequencies, int64_t half, int64_t positions)
      : half_(half), cosines_(positions, half), sines_(positions, half) {
    for (int64_t position = 0; position < positions; ++position) {
      for (int64_t i = 0; i < half; ++i) {
        const double angle = float(position) * frequencies[i];  // rounded as in training
        cosines_[position][i] = std::cos(angle), sines_[position][i] = std::sin(angle);
      }
    }
  }

  // Turns `count` heads that lie side by side. A gradient is turned back, with a `sign` of -1.
  void turn(float* heads, int64_t count, int64_t position, float sign) const {
    const int64_t half = half_, whole = half & -kFloats;
    const float *const cosines = cosines_[position], *const sines = sines_[position];
    for (float *x = heads, *y = x + half; count > 0; --count, x += 2 * half, y += 2 * half) {
      for (int64_t i = 0; i < whole; i += kFloats) {
        const Floats a = load(x + i), b = load(y + i), c = load(cosines + i);
        const Floats s = load(sines + i) * sign;
        store(x + i, a * c - b * s), store(y + i, b * c + a * s);
      }
      for (int64_t i = whole; i < half; ++i) {
        const float a = x[i], b = y[i], c = cosines[i], s = sines[i] * sign;
        x[i] = a * c - b * s, y[i] = b * c + a * s;
      }
    }
  }

 private:
  int64_t half_;
  Matrix<float> cosines_, sines_;
};

FASTFS_ISA_END
