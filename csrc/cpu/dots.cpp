// Products whose every output is the dot product of two rows, in tiles that stay in registers.
#include "cpu/products.h"

FASTFS_ISA_BEGIN
namespace {

// One vector's worth of R x C dot products. The shorter side waits in registers for the longer.
template <int R, int C, bool Partial, class S, class T>
FASTFS_INLINE void dots_step(const S* const* a, const T* const* b, int64_t k, int count,
                             Vec<T>* sums) {
  constexpr bool kHoldRows = R < C;
  constexpr int kHeld = kHoldRows ? R : C, kStreamed = kHoldRows ? C : R;
  const auto part = [&](const auto* row) __attribute__((always_inline)) {
    return in_register(Partial ? load_wide(row + k, count) : load_wide(row + k));
  };
  Vec<T> held[kHeld];
  FASTFS_UNROLL
  for (int h = 0; h < kHeld; ++h) held[h] = kHoldRows ? part(a[h]) : part(b[h]);
  FASTFS_UNROLL
  for (int s = 0; s < kStreamed; ++s) {
    const Vec<T> streamed = kHoldRows ? part(b[s]) : part(a[s]);
    FASTFS_UNROLL
    for (int h = 0; h < kHeld; ++h) {
      Vec<T>& total = sums[kHoldRows ? h * C + s : s * C + h];
      total = fma<T>(held[h], streamed, total);
    }
  }
}

// Adds up the lanes of an R x C tile's sums, and writes its first `rows` rows.
template <int R, int C, class T>
FASTFS_INLINE void write_tile(Vec<T>* sums, T* to, int64_t stride, int rows, Write write,
                              bool by_column) {
  alignas(kVectorBytes) T found[round_up(R * C, kLanes<T>)];
  const auto add_up = [&](Vec<T>* ordered) __attribute__((always_inline)) {
    sum_each<T, R * C>(ordered);
    FASTFS_UNROLL
    for (int i = 0; i < R * C; i += kLanes<T>) store(found + i, ordered[i / kLanes<T>]);
  };
  if (by_column) {
    Vec<T> columns[R * C];
    FASTFS_UNROLL
    for (int i = 0; i < R * C; ++i) columns[i] = sums[i % R * C + i / R];
    add_up(columns);
    FASTFS_UNROLL
    for (int c = 0; c < C; ++c) {
      if (rows == R) {
        __builtin_memcpy(to + c * stride, found + c * R, R * sizeof(T));
      } else {
        std::copy_n(found + c * R, rows, to + c * stride);
      }
    }
    return;
  }
  add_up(sums);
  for (int r = 0; r < rows; ++r, to += stride) {
    if (write == Write::set) {
      __builtin_memcpy(to, found + r * C, C * sizeof(T));
    } else {
      FASTFS_UNROLL
      for (int c = 0; c < C; ++c) to[c] = written(to[c], found[r * C + c], write);
    }
  }
}

// Rows [row, end) of C columns, R at a time. Each tile prefetches up to `Ahead` rows of the
// lookahead on its way.
template <int R, int C, int Ahead, class S, class T>
__attribute__((noinline)) void dots_tiles(const Rows<S> a, const Rows<T>& b, const Rows<T>& out,
                                          int64_t row, int64_t end, int64_t column, int64_t depth,
                                          const Product<T>& how) {
  const int64_t whole = depth & -kLanes<T>, itemsize = how.lookahead->itemsize;
  const T* right[C];
  FASTFS_UNROLL
  for (int c = 0; c < C; ++c) right[c] = b[column + c] + whole;
  for (; row < end; row += R) {
    const S* left[R];
    const char* ahead[Ahead];
    Vec<T> sums[R * C];
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r) {
      left[r] = a[std::min(row + r, end - 1)] + whole;
      asm("" : "+r"(left[r]));  // addresses that are worked out in vectors come late
    }
    how.lookahead->take(how.lookahead->pace, ahead, Ahead, right[0] - whole);
    FASTFS_UNROLL
    for (int i = 0; i < R * C; ++i) sums[i] = Vec<T>{};

    const auto prefetch = [&](int64_t offset) __attribute__((always_inline)) {
      FASTFS_UNROLL
      for (int r = 0; r < Ahead; ++r) __builtin_prefetch(ahead[r] + offset, 0, 2);
    };
    // General registers are scarce, so k counts up to zero and one offset serves all prefetches.
    for (int64_t k = -whole, offset = 0; k != 0; k += kLanes<T>, offset += kLanes<T> * itemsize) {
      asm("" : "+r"(k), "+r"(offset));
      prefetch(offset);
      dots_step<R, C, false>(left, right, k, 0, sums);
    }
    if (whole < depth) {
      prefetch(whole * itemsize);
      dots_step<R, C, true>(left, right, 0, depth - whole, sums);
    }
    if (depth > 0) prefetch(depth * itemsize - 1);

    T* const to =
        how.by_column ? out.base + column * out.stride + row : out.base + row * out.stride + column;
    write_tile<R, C>(sums, to, out.stride, std::min<int64_t>(R, end - row), how.write,
                     how.by_column);
  }
}

// Rows [begin, end) of the product, in tiles of R rows and from Least to C columns.
template <int R, int Least, int C, class S, class T>
void dots_rows(const Rows<S>& a, const Rows<T>& b, const Rows<T>& out, int64_t begin, int64_t end,
               Shape shape, const Product<T>& how) {
  // Evenly over the tiles: one that asks for more than memory delivers has to wait.
  Lookahead& lookahead = *how.lookahead;
  const int64_t tiles = divide_up(end - begin, R) * divide_up(shape.columns, C);
  const int most = how.upper ? R - 1 : R;
  lookahead.pace = 1;
  while (lookahead.pace < most && lookahead.pace * tiles < lookahead.left()) ++lookahead.pace;
  // Rows that several tiles read must meet them all while they are in the cache.
  const int64_t band = shape.columns <= C || (how.upper && end <= 40) ? end - begin : R;
  for (int64_t row = begin; row < end; row += band) {
    for (int64_t column = how.upper ? row : 0, width; column < shape.columns; column += width) {
      width = next_part(shape.columns - column, C);
      const int64_t last = std::min({row + band, end, how.upper ? column + width : end});
      with_constant<C - Least + 1>(width - Least + 1, [&](auto size) {
        constexpr int kColumns = size + Least - 1;
        (lookahead.pace > 1
             ? dots_tiles<R, kColumns, R, S, T>
             : dots_tiles<R, kColumns, 1, S, T>)(a, b, out, row, last, column, shape.depth, how);
      });
    }
  }
}

template <class S, class T>
void dots_in_tiles(Rows<S> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> given) {
  // The hardware prefetches long rows by itself.
  const bool prefetches = given.threads == 1 && shape.depth * sizeof(S) <= 4096;
  const auto run = [&](int64_t begin, int64_t end) {
    Lookahead nothing(0, 0);
    Product<T> how = given;
    if (!how.lookahead || !prefetches) how.lookahead = &nothing;
    if constexpr (kRegisters == 32) {
      // In one pass, where two would read each row twice.
      const bool wide = shape.columns == 6 && !how.upper;
      (wide ? dots_rows<4, 6, 6, S, T> : dots_rows<5, 1, 5, S, T>)(a, b, out, begin, end, shape,
                                                                   how);
    } else {
      const bool wide = (shape.columns == 5 || shape.columns == 6) && !how.upper;
      (wide ? dots_rows<2, 5, 6, S, T> : dots_rows<3, 1, 4, S, T>)(a, b, out, begin, end, shape,
                                                                   how);
    }
  };
  if (given.threads == 1) return run(0, shape.rows);
  constexpr int64_t kRows = kRegisters == 32 ? 20 : 18;  // whole tiles of every height
  const double cycles = double(kRows) * shape.columns * shape.depth / kLanes<T> / 2;
  parallel_for(
      divide_up(shape.rows, kRows), cycles, given.threads,
      [&](int64_t begin, int64_t end) { run(begin * kRows, std::min(end * kRows, shape.rows)); });
}

}  // namespace

template <class T>
void dots(Rows<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how) {
  // With many outputs, transposing b once is cheaper than summing lanes for each of them, unless
  // the rows are long and b stays in the cache as it is.
  const bool as_it_is =
      shape.depth >= 16 * kLanes<T> && shape.columns * shape.depth * sizeof(T) <= 1 << 19;
  if (shape.columns >= 40 && shape.rows >= 40 && !how.by_column && !as_it_is) {
    constexpr int64_t kStrip = 4 * kLanes<T>;
    const int64_t stride =
        round_up(shape.columns, 2 * kCacheLine / sizeof(T)) + kCacheLine / sizeof(T);
    const Buffer<T> room(shape.depth * stride);
    const Rows<T> packed = {room.data(), stride};
    const auto pack = [&](int64_t first, int64_t end) {
      transpose(b.from(0, first * kStrip), packed.from(first * kStrip), shape.columns,
                std::min(end * kStrip, shape.depth) - first * kStrip);
    };
    parallel_for(divide_up(shape.depth, kStrip), 20.0 * shape.columns, how.threads, pack);
    return combine({a}, packed, out, shape, how);
  }
  dots_in_tiles(a, b, out, shape, how);
}

template <class T>
void stored_dots(Stored<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how) {
  if (!a.half()) return dots(a.template as<T>(), b, out, shape, how);
  a.visit([&](auto rows) { dots_in_tiles(rows, b, out, shape, how); });
}

#define FASTFS_INSTANTIATE(T)                                       \
  template void dots(Rows<T>, Rows<T>, Rows<T>, Shape, Product<T>); \
  template void stored_dots(Stored<T>, Rows<T>, Rows<T>, Shape, Product<T>);
FASTFS_INSTANTIATE(float)
FASTFS_INSTANTIATE(double)

FASTFS_ISA_END
