// Many small matrix products, one to a thread. BLAS spends more on starting each than on its sums.
#include "cpu/products.h"

FASTFS_ISA_BEGIN
namespace {

template <class T>
void forward(Array a, Array b, Array out, int threads) {
  const int64_t batch = a.size[0], n = a.size[1], depth = a.size[2], m = b.size[2];
  const bool by_dots = a.stride[2] == 1 && b.stride[1] == 1 && depth > 1;
  a.required().expect_strided<T>("a", {batch, n, depth});
  b.required().expect_strided<T>("b", {batch, depth, m});
  if (!by_dots) b.expect<T>("b", {batch, depth, m});
  out.required().expect_dense<T>("the output", {batch, n, m});
  const bool gram = by_dots && a.data == b.data && n == m && a.stride[0] == b.stride[0] &&
                    a.stride[1] == b.stride[2];
  prefer_huge_pages(out);
  const double cost = 200 + double(n) * m * depth / kLanes<T>;
  WorkQueue queue(out.data ? batch : 0, cost, threads);
  // Threads that touch one new huge page wait for each other while it is cleared.
  queue.lengthen(2 * kHugePage / (n * m * sizeof(T) + 1));
  queue.run([&] {
    for (int64_t i, end; queue.take(i, end);) {
      for (; i < end; ++i) {
        const Rows<T> left = rows_at<T>(a, i), to = rows_at<T>(out, i);
        if (!by_dots) {
          combine({left, a.stride[2]}, rows_at<T>(b, i), to, {n, m, depth});
          continue;
        }
        Lookahead lookahead(depth, sizeof(T));
        if (i + 1 < end) lookahead.then(Stored<T>::at(a, i + 1).bytes, n);
        dots(left, {b.at<T>(i), b.stride[2]}, to, {n, m, depth}, {Write::set, 1, &lookahead, gram});
        for (int64_t row = 1; gram && row < n; ++row) {
          for (int64_t column = 0; column < row; ++column) to[row][column] = to[column][row];
        }
      }
    }
  });
}

}  // namespace

void product_forward(Array a, Array b, Array out, int threads) {
  FASTFS_BY_DTYPE(a, forward, a, b, out, threads);
}

FASTFS_ISA_END
