// A layer norm or an RMS norm of one row, forward and backward. Rows are zero past their width, and
// stay so.
#pragma once

#include "encoder/encoder.h"
#include "encoder/lanes.h"

FASTFS_ISA_BEGIN

class Norm {
 public:
  Norm(const Affine& affine, int64_t width, const EncoderWeights& model)
      : width_(width),
        padded_(round_up(width, 16)),
        epsilon_(model.epsilon),
        centred_(model.centred),
        present_(affine[0].present),
        terms_(2, width * present_) {
    for (int i = 0; i < 2 * present_; ++i) {
      affine[i].expect<float>("a norm", {width});
      if (affine[i].present) std::copy_n(affine[i].at<float>(), width, terms_[i]);
    }
  }

  // Whether the model has this norm. Nothing else may be called if not.
  explicit operator bool() const { return present_; }

  // Returns one over the row's deviation. Unless it is `out`, the row is left standardised.
  float apply(float* row, float* out) const {
    const int64_t padded = padded_;
    const float *const scales = terms_[0], *const shifts = terms_[1];
    const float mean =
        centred_ ? sum_of(padded, [&](int64_t i) { return load(row + i); }) / width_ : 0;
    std::fill(row + width_, row + padded, mean);
    const float squares = sum_of(padded, [&](int64_t i) {
      const Floats centred = load(row + i) - mean;
      return centred * centred;
    });
    const float inverse = 1 / std::sqrt(squares / width_ + epsilon_);
    for (int64_t i = 0; i < padded; i += kFloats) {
      const Floats standard = (load(row + i) - mean) * inverse;
      store(row + i, standard);
      store(out + i, fma<float>(standard, load(scales + i), load(shifts + i)));
    }
    return inverse;
  }

  // Turns the gradient of `apply`'s output into that of its input, from what `apply` left.
  void propagate(float* grad, const float* standard, float inverse) const {
    const int64_t padded = padded_;
    const float* const scales = terms_[0];
    const auto scaled = [&](int64_t i) { return load(grad + i) * load(scales + i); };
    const float mean = centred_ ? sum_of(padded, scaled) / width_ : 0;
    const float along =
        sum_of(padded, [&](int64_t i) { return scaled(i) * load(standard + i); }) / width_;
    for (int64_t i = 0; i < padded; i += kFloats) {
      store(grad + i, fma<float>(load(standard + i), splat(-along), scaled(i) - mean) * inverse);
    }
    std::fill(grad + width_, grad + padded, 0);
  }

 private:
  int64_t width_, padded_;
  float epsilon_;
  bool centred_, present_;
  Matrix<float> terms_;
};

FASTFS_ISA_END
