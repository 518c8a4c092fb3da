#include "cpu/products.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int kAccumulators = kRegisters == 32 ? 25 : 12;
constexpr int kTileRows = 6;
constexpr int kTileVectors = kAccumulators / kTileRows;

// The size of the next part when `left` items are cut into even parts of at most `most`.
FASTFS_INLINE int next_part(int64_t left, int most) {
  return left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
}

template <class V>
FASTFS_INLINE V written(V old, V value, Write write) {
  return write == Write::add ? old + value : old - value;
}

// One vector's worth of R x C dot products. The shorter side waits in registers for the longer.
template <class T, int R, int C, bool Partial>
FASTFS_INLINE void dots_step(const T* const* a, const T* const* b, int64_t k, int count,
                             Vec<T>* sums) {
  constexpr bool kHoldRows = R < C;
  constexpr int kHeld = kHoldRows ? R : C, kStreamed = kHoldRows ? C : R;
  Vec<T> held[kHeld];
  FASTFS_UNROLL
  for (int h = 0; h < kHeld; ++h) {
    const T* from = (kHoldRows ? a : b)[h] + k;
    held[h] = in_register(Partial ? load(from, count) : load(from));
  }
  FASTFS_UNROLL
  for (int s = 0; s < kStreamed; ++s) {
    const T* from = (kHoldRows ? b : a)[s] + k;
    Vec<T> streamed = in_register(Partial ? load(from, count) : load(from));
    FASTFS_UNROLL
    for (int h = 0; h < kHeld; ++h) {
      Vec<T>& total = sums[kHoldRows ? h * C + s : s * C + h];
      total = fma<T>(held[h], streamed, total);
    }
  }
}

template <class T, int R, int C, bool Prefetch>
__attribute__((noinline)) void dots_tile(const Rows<T>& a, const Rows<T>& b, const Rows<T>& out,
                                         int64_t row, int64_t column, const Shape& shape,
                                         const Product<T>& how) {
  const int rows = std::min<int64_t>(R, shape.rows - row);
  const int64_t depth = shape.depth;
  const T *left[R], *right[C], *ahead[R];
  Vec<T> sums[R * C];
  FASTFS_UNROLL
  for (int r = 0; r < R; ++r) {
    left[r] = a[row + std::min(r, rows - 1)];
    if constexpr (Prefetch) {
      ahead[r] = r < how.lookahead->pace ? how.lookahead->take(left[r]) : left[r];
      __builtin_prefetch(ahead[r] + depth - 1, 0, 2);
    }
  }
  FASTFS_UNROLL
  for (int c = 0; c < C; ++c) right[c] = b[column + c];
  FASTFS_UNROLL
  for (int i = 0; i < R * C; ++i) sums[i] = Vec<T>{};

  int64_t k = 0;
  for (; k + kLanes<T> <= depth; k += kLanes<T>) {
    FASTFS_UNROLL
    for (int r = 0; r < R * Prefetch; ++r) __builtin_prefetch(ahead[r] + k, 0, 2);
    dots_step<T, R, C, false>(left, right, k, 0, sums);
  }
  if (k < depth) {
    FASTFS_UNROLL
    for (int r = 0; r < R * Prefetch; ++r) __builtin_prefetch(ahead[r] + k, 0, 2);
    dots_step<T, R, C, true>(left, right, k, depth - k, sums);
  }

  sum_each<T, R * C>(sums);
  alignas(kVectorBytes) T found[round_up(R * C, kLanes<T>)];
  FASTFS_UNROLL
  for (int i = 0; i < R * C; i += kLanes<T>) store(found + i, sums[i / kLanes<T>]);
  for (int r = 0; r < rows; ++r) {
    T* to = out[row + r] + column;
    if (how.write == Write::set) {
      __builtin_memcpy(to, found + r * C, C * sizeof(T));
    } else {
      FASTFS_UNROLL
      for (int c = 0; c < C; ++c) to[c] = written(to[c], found[r * C + c], how.write);
    }
  }
}

// Rows [begin, end) of the product, in tiles of R rows and up to C columns.
template <class T, int R, int C>
void dots_rows(const Rows<T>& a, const Rows<T>& b, const Rows<T>& out, int64_t begin, int64_t end,
               Shape shape, const Product<T>& how) {
  shape.rows = end;
  if (how.lookahead) {
    // Evenly over the tiles: one that asks for more than memory delivers has to wait.
    const int64_t tiles = divide_up(end - begin, R) * divide_up(shape.columns, C);
    const int64_t even = divide_up(how.lookahead->left(), std::max<int64_t>(tiles, 1));
    how.lookahead->pace = how.upper ? (R + 1) / 2 : even;
  }
  for (int64_t row = begin; row < end; row += R) {
    for (int64_t column = how.upper ? row : 0, width; column < shape.columns; column += width) {
      width = next_part(shape.columns - column, C);
      with_constant<C>(width, [&](auto columns) {
        (how.lookahead ? dots_tile<T, R, columns, true>
                       : dots_tile<T, R, columns, false>)(a, b, out, row, column, shape, how);
      });
    }
  }
}

template <class T, int R, int V, bool Partial>
__attribute__((noinline)) void combine_tile(const T* const* a, int64_t step, Rows<T> b, Rows<T> out,
                                            int64_t depth, int last, Write write) {
  Vec<T> sums[R][V];
  const T* left[R];
  FASTFS_UNROLL
  for (int r = 0; r < R; ++r) {
    left[r] = a[r];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) sums[r][v] = Vec<T>{};
  }
  for (int64_t k = 0; k < depth; ++k) {
    const T* from = b[k];
    Vec<T> row[V];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) {
      row[v] = in_register(Partial && v == V - 1 ? load(from + v * kLanes<T>, last)
                                                 : load(from + v * kLanes<T>));
    }
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec<T> weight = splat(left[r][k * step]);
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) sums[r][v] = fma<T>(weight, row[v], sums[r][v]);
    }
  }
  FASTFS_UNROLL
  for (int r = 0; r < R; ++r) {
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) {
      T* to = out.base + r * out.stride + v * kLanes<T>;
      Vec<T> value = sums[r][v];
      if (Partial && v == V - 1) {
        store(to, write == Write::set ? value : written(load(to, last), value, write), last);
      } else {
        store(to, write == Write::set ? value : written(load(to), value, write));
      }
    }
  }
}

// The block [top, bottom) x [begin, end) of the product. A slab of b stays in cache for all its
// rows; summing slab by slab also keeps long sums accurate.
template <class T>
void combine_block(const Coefficients<T>& a, const Rows<T>& b, const Rows<T>& out, int64_t top,
                   int64_t bottom, int64_t begin, int64_t end, int64_t depth,
                   const Product<T>& how) {
  constexpr int kSlab = 160;
  constexpr int kShallow = 10;  // up to this depth the stores take longer than the sums
  int64_t k = 0;
  do {
    const int slab = next_part(depth - k, kSlab);
    const Write write = k > 0 && how.write == Write::set ? Write::add : how.write;
    for (int64_t row = top, height; row < bottom; row += height) {
      height = next_part(bottom - row, kTileRows);
      const T* left[kTileRows];
      for (int r = 0; r < height; ++r) left[r] = a.rows[row + r] + k * a.step;
      if (depth <= kShallow) {
        for (int64_t r = row + height; r < std::min(row + height + kTileRows, bottom); ++r) {
          for (int64_t at = begin; at < end; at += kCacheLine / sizeof(T))
            __builtin_prefetch(out[r] + at, 1, 2);
        }
      }
      int64_t column = how.upper ? std::max(begin, row / kLanes<T> * kLanes<T>) : begin;
      for (int vectors; column < end; column += vectors * kLanes<T>) {
        vectors = next_part(divide_up(end - column, kLanes<T>), kTileVectors);
        const int last = lanes_left<T>(column + (vectors - 1) * kLanes<T>, end);
        with_constant<kTileRows>(height, [&](auto r) {
          with_constant<kTileVectors>(vectors, [&](auto v) {
            constexpr int R = decltype(r)::value, V = decltype(v)::value;
            (last < kLanes<T> ? combine_tile<T, R, V, true>
                              : combine_tile<T, R, V, false>)(left, a.step, b.from(k, column),
                                                              out.from(row, column), slab, last,
                                                              write);
          });
        });
      }
    }
    k += slab;
  } while (k < depth);
}

}  // namespace

template <class T>
void combine(Coefficients<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how) {
  constexpr int64_t kBlockColumns = 2048 / sizeof(T);
  const int64_t block_rows = how.threads > 1 ? 48 : 480;
  const int64_t down = divide_up(shape.rows, block_rows);
  const auto run = [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const int64_t top = block % down * block_rows, begin = block / down * kBlockColumns;
      combine_block(a, b, out, top, std::min(top + block_rows, shape.rows), begin,
                    std::min(begin + kBlockColumns, shape.columns), shape.depth, how);
    }
  };
  const int64_t blocks = down * divide_up(shape.columns, kBlockColumns);
  if (how.threads == 1 || blocks <= 1) return run(0, blocks);
  const double cycles = double(shape.rows) * shape.columns * shape.depth / kLanes<T> / 2;
  parallel_for(blocks, cycles / blocks, how.threads, run);
}

template <class T>
void dots(Rows<T> a, Rows<T> b, Rows<T> out, Shape shape, Product<T> how) {
  // With many outputs, transposing b once is cheaper than summing lanes for each of them.
  if (shape.columns >= 40 && shape.rows >= 40 && !how.any_rows) {
    const Matrix<T> packed(shape.depth, shape.columns);
    transpose(b, packed, shape.columns, shape.depth);
    return combine({a}, packed, out, shape, how);
  }
  // The hardware prefetches long rows by itself.
  if (how.threads > 1 || shape.depth == 0 || shape.depth * sizeof(T) > 4096)
    how.lookahead = nullptr;
  const auto run = [&](int64_t begin, int64_t end) {
    if constexpr (kRegisters == 32) {
      const bool wide = shape.columns == 6;  // in one pass, where two would read each row twice
      (wide ? dots_rows<T, 4, 6> : dots_rows<T, 5, 5>)(a, b, out, begin, end, shape, how);
    } else {
      const bool wide = shape.columns == 5 || shape.columns == 6;
      (wide ? dots_rows<T, 2, 6> : dots_rows<T, 3, 4>)(a, b, out, begin, end, shape, how);
    }
  };
  if (how.threads == 1) return run(0, shape.rows);
  constexpr int64_t kRows = 60;  // whole tiles of every height
  const double cycles = double(kRows) * shape.columns * shape.depth / kLanes<T> / 2;
  parallel_for(divide_up(shape.rows, kRows), cycles, how.threads, [&](int64_t begin, int64_t end) {
    run(begin * kRows, std::min(end * kRows, shape.rows));
  });
}

template <class T>
void transpose(Rows<T> from, Rows<T> out, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i += kLanes<T>) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const int height = lanes_left<T>(i, rows), width = lanes_left<T>(j, columns);
      Vec<T> square[kLanes<T>];
      FASTFS_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        square[r] = r < height ? load(from[i + r] + j, width) : Vec<T>{};
      }
      transpose_square<T>(square);
      FASTFS_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        if (r < width) store(out[j + r] + i, square[r], height);
      }
    }
  }
}

#define FASTFS_INSTANTIATE(T)                                                  \
  template void dots(Rows<T>, Rows<T>, Rows<T>, Shape, Product<T>);            \
  template void combine(Coefficients<T>, Rows<T>, Rows<T>, Shape, Product<T>); \
  template void transpose(Rows<T>, Rows<T>, int64_t, int64_t);
FASTFS_INSTANTIATE(float)
FASTFS_INSTANTIATE(double)

FASTFS_ISA_END
