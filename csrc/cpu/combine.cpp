// Products that add up scaled rows, and transposition.
#include "cpu/products.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int kTileRows = 6;

// The widest tile whose sums stay in registers. Too few sums would wait for one another.
constexpr int tile_vectors(int rows) { return kRegisters == 32 ? 4 : rows <= 4 ? 3 : 2; }

// The next slab of b, which the tiles of this one prefetch row by row as they go.
struct NextSlab {
  const char *at = nullptr, *row_end = nullptr;
  int64_t row_bytes = 0, stride = 0, rows = 0, pace = kCacheLine;  // a step takes one line or two

  FASTFS_INLINE void step() {
    __builtin_prefetch(at, 0, 2), __builtin_prefetch(at + pace - 1, 0, 2);
    at += pace;
    if (at >= row_end) row_end += --rows > 0 ? stride : 0, at = row_end - row_bytes;
  }
};

template <class T, int R, int V, bool Partial>
__attribute__((noinline)) void combine_tile(const T* const* a, int64_t step, Rows<T> b, Rows<T> out,
                                            int64_t depth, int last, Write write, NextSlab& next) {
  Vec<T> sums[R][V];
  const T* left[R];
  FASTFS_UNROLL
  for (int r = 0; r < R; ++r) {
    left[r] = a[r];
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) sums[r][v] = Vec<T>{};
  }
  const auto add_row = [&](int64_t k) __attribute__((always_inline)) {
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
  };
  if (V == tile_vectors(R) && !Partial && next.rows > 0) {
    NextSlab own = next;
    for (int64_t k = 0; k < depth; ++k) own.step(), add_row(k);
    next = own;
  } else {
    for (int64_t k = 0; k < depth; ++k) add_row(k);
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
                   int64_t bottom, int64_t begin, int64_t end, int64_t depth, int64_t later_columns,
                   const Product<T>& how) {
  constexpr int kSlab = 160;
  constexpr int kShallow = 10;  // up to this depth the stores take longer than the sums
  constexpr int kCachedBytes = 1 << 18;
  const bool large = (bottom - top) * out.stride * sizeof(T) > kCachedBytes / 2;
  int64_t k = 0;
  do {
    const int slab = next_part(depth - k, kSlab);
    const Write write = k > 0 && how.write == Write::set ? Write::add : how.write;
    NextSlab next;
    const bool more = k + slab < depth;
    if (!b.index && depth * b.stride * sizeof(T) > kCachedBytes && (more || later_columns > 0)) {
      next.at = reinterpret_cast<const char*>(more ? b[k + slab] + begin : b[0] + end);
      next.row_bytes = (more ? end - begin : std::min(end - begin, later_columns)) * sizeof(T);
      next.row_end = next.at + next.row_bytes, next.stride = b.stride * sizeof(T);
      next.rows = next_part(more ? depth - k - slab : depth, kSlab);
      if (bottom - top <= 3 * kTileRows) next.pace *= 2;
    }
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
        vectors = next_part(divide_up(end - column, kLanes<T>), tile_vectors(height));
        const int last = lanes_left<T>(column + (vectors - 1) * kLanes<T>, end);
        if (k == 0 && depth > kShallow && large) {  // the output of the tile below
          for (int64_t r = row + height; r < std::min(row + height + kTileRows, bottom); ++r) {
            for (int64_t at = 0; at < vectors * kLanes<T>; at += kCacheLine / sizeof(T))
              __builtin_prefetch(out.base + r * out.stride + column + at, 1, 2);
          }
        }
        with_constant<kTileRows>(height, [&](auto r) {
          with_constant<tile_vectors(decltype(r)::value)>(vectors, [&](auto v) {
            constexpr int R = decltype(r)::value, V = decltype(v)::value;
            (last < kLanes<T> ? combine_tile<T, R, V, true>
                              : combine_tile<T, R, V, false>)(left, a.step, b.from(k, column),
                                                              out.from(row, column), slab, last,
                                                              write, next);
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
  // Threads need blocks that are many enough to share evenly.
  const bool few_rows = how.threads > 1 && shape.rows <= 48;
  const int64_t block_columns = (few_rows ? 512 : 2048) / sizeof(T);
  const int64_t block_rows = how.threads == 1                                ? 480
                             : shape.rows > 48 * 4 * how.threads || few_rows ? 48
                                                                             : 12;
  const int64_t down = divide_up(shape.rows, block_rows);
  const auto run = [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const int64_t top = block % down * block_rows, begin = block / down * block_columns;
      combine_block(a, b, out, top, std::min(top + block_rows, shape.rows), begin,
                    std::min(begin + block_columns, shape.columns), shape.depth,
                    down == 1 ? shape.columns - begin - block_columns : 0, how);
    }
  };
  const int64_t blocks = down * divide_up(shape.columns, block_columns);
  if (how.threads == 1 || blocks <= 1) return run(0, blocks);
  const double cycles = double(shape.rows) * shape.columns * shape.depth / kLanes<T> / 2;
  parallel_for(blocks, cycles / blocks, how.threads, run);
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
  template void combine(Coefficients<T>, Rows<T>, Rows<T>, Shape, Product<T>); \
  template void transpose(Rows<T>, Rows<T>, int64_t, int64_t);
FASTFS_INSTANTIATE(float)
FASTFS_INSTANTIATE(double)

FASTFS_ISA_END
