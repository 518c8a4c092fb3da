// What both passes of the distance heads share. A point is what a query is measured from: a
// class's mean, or for the nearest neighbour a support row.
#pragma once

#include "cpu/labels.h"
#include "cpu/products.h"

FASTFS_ISA_BEGIN

template <class T>
struct DistanceJob {
  Array support, query, log_scale, labels, real;
  bool nearest;
  int64_t way;
  int64_t batch = support.size[0], n = support.size[1], d = support.size[2], q = query.size[1];
  int64_t points = nearest ? n : way;
  T scale = power_of_ten<T>(log_scale, "log_scale");

  void check(const Array& logits, const Array& scores, const Array& chosen) const {
    support.required().expect<T>("support", {batch, n, d});
    query.required().expect<T>("query", {batch, q, d});
    labels.required().expect<int64_t>("labels", {batch, n});
    real.expect<bool>("query_mask", {batch, q});
    logits.required().expect<T>("the logits", {batch, q, way});
    scores.expect_dense<T>("scores", {batch, q, way});
    chosen.expect_dense<int32_t>("chosen", {batch, nearest ? way : 0, q});
  }

  // Into how many tasks to cut each episode of `cost` cycles, so that the threads get equal work.
  int64_t parts(double cost, int threads) const {
    constexpr double kWorthAThread = 10'000;
    if (batch >= 4 * threads || threads < 1) return 1;
    const int64_t even = threads / std::gcd<int64_t>(batch, threads);
    return std::clamp<int64_t>(cost / kWorthAThread, 1, even);
  }
};

// The means [way,width] of the classes of `support`; zeros for a class with no rows. They are
// summed as steps from a class's first row, so an offset that its rows share adds no rounding.
template <class T>
void class_means(Rows<T> support, const Classes<T>& classes, int64_t way, int64_t width,
                 const Matrix<T>& means) {
  for (int64_t k = 0; k < way; ++k) {
    const int64_t size = classes.size(k), *const members = classes.rows() + classes.start(k);
    const T share = T(1) / std::max<int64_t>(size, 1);
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      const int count = lanes_left<T>(j, width);
      const Vec<T> first = size ? load(support[members[0]] + j, count) : Vec<T>{};
      Vec<T> steps{};
      for (int64_t i = 1; i < size; ++i) steps += load(support[members[i]] + j, count) - first;
      store(means[k] + j, fma<T>(steps, splat(share), first));
    }
  }
}

FASTFS_ISA_END
