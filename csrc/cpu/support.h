// Reading a batch of ridge problems, one episode at a time.
#pragma once

#include "cpu/products.h"

FASTFS_ISA_BEGIN

// An episode's x and y. The rows that `real` marks false are zero.
template <class T>
struct Episode {
  Rows<T> x, y;
  const bool* real = nullptr;

  void clear_masked(Rows<T> rows, int64_t n, int64_t width) const {
    for (int64_t i = 0; real && i < n; ++i) {
      if (!real[i]) std::fill_n(rows[i], width, T(0));
    }
  }
};

// Reads the episodes of a batch, and copies one if x is half or if it has masked rows to zero.
template <class T>
struct Support : Episode<T> {
  using Episode<T>::x, Episode<T>::y, Episode<T>::real;
  const Array &xs, &ys, &masks;
  const int64_t batch, n, d, c;
  Matrix<T> x_copy, y_copy;

  Support(const Array& x, const Array& y, const Array& mask)
      : xs(x),
        ys(y),
        masks(mask),
        batch(x.size[0]),
        n(x.size[1]),
        d(x.size[2]),
        c(y.size[2]),
        x_copy(mask.present || Stored<T>::of(x).half() ? n : 0, d),
        y_copy(mask.present ? n : 0, c) {}

  void select(int64_t episode) {
    const Stored<T> stored = Stored<T>::at(xs, episode);
    real = masks.at<bool>(episode);
    const bool whole = !real || std::all_of(real, real + n, [](bool used) { return used; });
    x = whole && !stored.half() ? stored.template as<T>() : stored.widen(x_copy, n, d);
    y = rows_at<T>(ys, episode);
    if (whole) return;
    copy(y, y_copy, n, c);
    y = y_copy;
    this->clear_masked(x, n, d), this->clear_masked(y, n, c);
  }
};

// Threads that work within an episode; the others take an episode each.
inline int inner_threads(int64_t batch, double cost, int threads) {
  return 2 * batch <= threads && cost > 100'000 ? threads : 1;
}

FASTFS_ISA_END
