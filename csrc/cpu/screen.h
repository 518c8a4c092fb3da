// Screening queries with 16-bit integers, which take half of float32's memory and arithmetic. A
// query is settled here only if its lead is past a bound on the error. So its answer is the one
// that Scorer would give, and the rest are left to Scorer.
//
// A query, and the longest row of weights, are scaled to the length N = kLength. Rounding d items
// moves a row by at most h = sqrt(d) / 2, so by Cauchy-Schwarz it moves a product by at most
// h N + h (N + h), and no sum overflows. Scorer's own rounding moves one by less than d N^2 / 2^24.
#pragma once

#include "cpu/linear_head.h"
#include "cpu/quantised.h"

FASTFS_ISA_BEGIN

// Only float has one, from AVX2 up.
template <class T>
class Screen {};
template <class T>
constexpr bool kScreens = !std::is_empty_v<Screen<T>>;

#ifdef FASTFS_TARGET

// A thread's scratch space for screening. Queries come from `table`, a copy of all the features,
// or without one are quantised as they come. Up to `room` episodes may wait for a recheck.
template <>
class Screen<float> {
 public:
  static constexpr int64_t kLongestRow = 1 << 14;

  Screen(const Scorer<float>& scorer, const Quantised<float>* table, int64_t room)
      : scorer_(scorer),
        table_(table),
        width_(scorer.width),
        columns_(scorer.columns),
        depth_(round_up(width_, kItemsALine)),
        vectors_(divide_up(columns_, kPieces)),
        error_(product_error(width_)),
        queries_(table ? 0 : kRows, width_),
        weights_(vectors_ * depth_ / 8),
        biases_(columns_),
        products_(vectors_ * kBlock / 4),
        doubtful_(room * scorer.queries),
        truth_(room * scorer.queries + kLanes<float>) {
    weights_.clear(), products_.clear(), truth_.clear();
    std::iota(in_order_, in_order_ + kRows, 0);
  }

  // Whether most of the queries so far were settled. If not, screening only adds work.
  bool pays() const { return doubts_ <= seen_ / 4 + 1000; }

  // What `count_right` reads of these rows.
  Lookahead lookahead(Stored<float> rows, int64_t count, int itemsize) const {
    if (!table_) return Lookahead(width_, itemsize).then(rows.bytes, count);
    if (table_->bytes <= kCacheShare) count = 0;
    const Rows<char> bytes{reinterpret_cast<char*>(table_->rows().base), 2 * depth_,
                           rows.bytes.index};
    return Lookahead(width_, sizeof(int16_t)).then(bytes, count);
  }

  // How many of an episode's queries, which have an index, are surely right. It prefetches the rest
  // of them through `own`, and then goes on with `after`. Those in doubt wait for `recheck`.
  float count_right(Stored<float> rows, Rows<float> weights, Lookahead& own, Lookahead& after) {
    const int64_t total = scorer_.queries;
    seen_ += total;
    if (!take_weights(weights)) {
      doubts_ += total, ends_[episodes_++] = waiting_;
      return scorer_.count_right(rows, weights, &own);
    }
    own.skip(2 * kRows);
    float right = 0;
    for (int64_t done = 0; done < total; done += kBlock) {
      const int64_t count = std::min(kBlock, total - done);
      if (vnni_) {
        multiply<kMayHaveVnni>(rows.from(done), count, own, after);
      } else {
        multiply<false>(rows.from(done), count, own, after);
      }
      right += settle(rows.from(done), scorer_.truth() + done, count);
    }
    ends_[episodes_++] = waiting_;
    return right;
  }

  // Adds to `right` for each episode since the last call. Their weights follow one another.
  void recheck(Stored<float> features, Rows<float> weights, float* right) {
    begin_stage("rechecking");
    for (int64_t i = 0, begin = 0; i < episodes_; begin = ends_[i++]) {
      if (begin == ends_[i]) continue;
      features.bytes.index = &doubtful_[begin];
      right[i] += scorer_.count_right(features, &truth_[begin], ends_[i] - begin,
                                      weights.from(i * columns_), nullptr);
    }
    doubts_ += waiting_, waiting_ = episodes_ = 0;
  }

 private:
  static constexpr int kRows = kRegisters / 4, kWidest = kRegisters == 32 ? 3 : 2;  // of a tile
  static constexpr bool kMayHaveVnni = kVectorBytes == 64;
  static constexpr int64_t kBlock = 128;  // queries that are settled together

  // The bound above. Its spare terms cover the rounding of scales, and of the logits here.
  static float product_error(float width) {
    return std::sqrt(width) * (kLength + 256) + width * (kLength * kLength * 0x1p-24f) + 4096;
  }

  // False if they are out of the range in which the bound holds.
  bool take_weights(Rows<float> weights) {
    float longest = 0, all = 0;
    for (int64_t column = 0; column < columns_; column += 4) {
      float* four[4];
      for (int r = 0; r < 4; ++r) four[r] = weights[std::min(column + r, columns_ - 1)];
      const Vec<float> squares = squared_lengths(four, width_);
      for (int r = 0; r < 4; ++r) longest = std::max(longest, squares[r]), all += squares[r];
    }
    const float scale = all == all ? scale_for(longest) : 0;
    if (!scale) return false;
    largest_bias_ = 0;
    for (int64_t column = 0; column < columns_; ++column) {
      const float bias = biases_[column] = weights[column][width_] * scale;
      if (!(std::abs(bias) < 0x1p60f)) return false;
      largest_bias_ = std::max(largest_bias_, std::abs(bias));
      char* const to =
          reinterpret_cast<char*>(&weights_[column / kPieces * depth_ / 8]) + column % kPieces * 16;
      quantise_row(weights[column], width_, scale, [to](int64_t k, Sums items) {
        FASTFS_UNROLL
        for (int p = 0; p < kPieces; ++p) {
          __builtin_memcpy(to + (k / 8 + p) * kVectorBytes,
                           reinterpret_cast<char*>(&items) + 16 * p, 16);
        }
      });
    }
    return true;
  }

  // Sets the products, and the scales, of a block of queries.
  template <bool Vnni>
  void multiply(Stored<float> source, int64_t count, Lookahead& own, Lookahead& after) {
    const Quantised<float>& held = table_ ? *table_ : queries_;
    for (int64_t i = 0; i < count; i += kRows) {
      const int64_t height = std::min<int64_t>(kRows, count - i);
      const int64_t* const index = table_ ? source.bytes.index + i : in_order_;
      if (!table_) queries_.set(0, source.from(i), height);
      for (int r = 0; largest_bias_ && r < height; ++r) scales_[i + r] = *held.scales(index)[r];
      const int16_t* rows[kRows];
      gather(held.rows(index), height, rows);

      // A tile prefetches 16 bits an item. The next tile, or the last, takes the rest of a float.
      const char* ahead[kRows];
      Lookahead& lookahead = own.left() ? own : after;
      const int shares = lookahead.take_indexed(ahead) ? lookahead.itemsize / 2 : 0;
      for (int64_t v = 0, part, done = 0; v < vectors_; v += part) {
        part = next_part(vectors_ - v, kWidest);
        const int lines = v + part == vectors_ ? shares - done : done < shares;
        with_constant<kWidest>(part, [&](auto size) __attribute__((always_inline)) {
          tile<size, Vnni>(rows, v, &products_[v * (kBlock / 4) + i / 4], ahead, done * 2 * depth_,
                           lines);
        });
        done += lines;
      }
    }
  }

  // Each piece of a vector of weights is of another column, and meets the same piece of a query.
  // For each line that it reads, it prefetches `lines` of a row of `ahead`, from byte `at` on.
  template <int V, bool Vnni>
  FASTFS_INLINE void tile(const int16_t* const* given, int64_t vector, Sums* out,
                          const char* const* ahead, int64_t at, int lines) const {
    const int64_t depth = depth_, apart = depth_ / 8;
    const Sums* weights = &weights_[vector * apart];
    const int16_t* rows[kRows];
    Sums sums[V][kRows];
    FASTFS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      rows[r] = given[r];
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) sums[v][r] = Sums{};
    }
    int64_t k = 0;
    do {
      for (int line = 0; line < lines; ++line, at += kCacheLine) {
        FASTFS_UNROLL
        for (int r = 0; r < kRows; ++r) __builtin_prefetch(ahead[r] + at, 0, 2);
      }
      FASTFS_UNROLL
      for (int piece = 0; piece < kItemsALine; piece += 8, ++weights) {
        Sums held[V];
        FASTFS_UNROLL
        for (int v = 0; v < V; ++v) held[v] = in_register(weights[v * apart]);
        FASTFS_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Sums query = in_every_piece(*reinterpret_cast<const __m128i*>(rows[r] + k + piece));
          FASTFS_UNROLL
          for (int v = 0; v < V; ++v) sums[v][r] = add_products<Vnni>(sums[v][r], query, held[v]);
        }
      }
    } while ((k += kItemsALine) < depth);
    FASTFS_UNROLL
    for (int v = 0; v < V; ++v) {
      FASTFS_UNROLL
      for (int r = 0; r < kRows; r += 4) out[v * (kBlock / 4) + r / 4] = sum_pieces(sums[v] + r);
    }
  }

  // How many of the block's queries are surely right, with lanes as queries. Lists those in doubt.
  float settle(Stored<float> rows, const int32_t* truth, int64_t count) {
    const Vec<float> none = splat(-std::numeric_limits<float>::infinity());
    const uint32_t per_class = scorer_.per_class;
    Mask<float> right{};
    for (int64_t i = 0; i < count; i += kLanes<float>) {
      const Vec<float> scale = load(scales_ + i);
      Vec<uint32_t> place = (Vec<uint32_t>)-load(truth + i);  // of a logit among its class's
      Vec<float> own = place == 0 ? Vec<float>{} : none, rival = place == 0 ? none : Vec<float>{};
      for (int64_t column = 0; column < columns_; column += kPieces) {
        Sums products[kPieces];
        FASTFS_UNROLL
        for (int p = 0; p < kPieces; ++p)
          products[p] = products_[column / kPieces * (kBlock / 4) + i / 4 + p];
        transpose_pieces(products);
        FASTFS_UNROLL
        for (int p = 0; p < kPieces; ++p) {
          if (column + p == columns_) break;
          const Vec<float> logit = fma<float>(splat(biases_[column + p]), scale,
                                              __builtin_convertvector(products[p], Vec<float>));
          place += 1;
          const auto mine = place < per_class;
          own = mine ? at_least<float>(own, logit) : own;
          rival = mine ? rival : at_least<float>(rival, logit);
        }
      }
      // Both logits may be off, and adding a bias rounds, here and in Scorer.
      const Vec<float> bound = 2 * (error_ + scale * (largest_bias_ * 0x1p-21f)),
                       lead = own - rival;
      const Mask<float> real = first_lanes<float>(lanes_left<float>(i, count));
      right -= (lead > bound) & real;
      for (uint32_t open = set_lanes((lead <= bound) & (lead >= -bound) & real); open;
           open &= open - 1) {
        const int64_t at = i + __builtin_ctz(open);
        doubtful_[waiting_] = rows.bytes.index[at], truth_[waiting_++] = truth[at];
        for (int64_t byte = 0; byte < (rows.half() ? 2 : 4) * width_; byte += kCacheLine) {
          __builtin_prefetch(rows.bytes[at] + byte, 0, 2);
        }
      }
    }
    return sum<int32_t>(right);
  }

  FASTFS_INLINE static uint32_t set_lanes(Mask<float> mask) {
#ifdef FASTFS_ISA_avx512
    return _mm512_movepi32_mask((__m512i)mask);
#else
    return _mm256_movemask_ps((__m256)mask);
#endif
  }

  const Scorer<float>& scorer_;
  const Quantised<float>* const table_;
  const int64_t width_, columns_, depth_, vectors_;
  const float error_;
  const Quantised<float> queries_;
  const Buffer<Sums> weights_;   // [vectors, depth / 8]
  const Buffer<float> biases_;   // times the weights' scale
  const Buffer<Sums> products_;  // [vectors, queries / 4]: a piece has four queries of a column
  const bool vnni_ = kMayHaveVnni && __builtin_cpu_supports("avx512vnni");
  int64_t in_order_[kRows];         // an index of `queries_`
  const Buffer<int64_t> doubtful_;  // the rows that are left to Scorer
  const Buffer<int32_t> truth_;     // and their classes' first logits
  float scales_[kBlock] = {}, largest_bias_ = 0;
  int64_t ends_[kLanes<float>];  // of each episode's part of `doubtful_`
  int64_t episodes_ = 0, waiting_ = 0;
  int64_t seen_ = 0, doubts_ = 0;
};

#endif

FASTFS_ISA_END
