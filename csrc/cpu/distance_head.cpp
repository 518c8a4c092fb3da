// The distance heads' forward pass. A task is some of one episode's queries.
#include "cpu/distance_head.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int64_t kBlock = 48;  // queries at a time: whole tiles and whole vectors
constexpr int kTileRows = kRegisters == 32 ? 4 : 3, kTileColumns = kRegisters == 32 ? 5 : 3;
constexpr int64_t kFewPoints = 32;

// Squared distances from `rows` queries to C points, as sums of squared differences.
template <int C, class T>
__attribute__((noinline)) void distance_tile(Rows<T> queries, int rows, int64_t ahead,
                                             Rows<T> points, int64_t d, Rows<T> out) {
  constexpr int R = kTileRows;
  const T *left[R], *right[C];
  Vec<T> sums[R * C] = {};
  for (int r = 0; r < R; ++r) left[r] = queries[std::min(r, rows - 1)];
  for (int c = 0; c < C; ++c) right[c] = points[c];
  const auto step = [&](int64_t j, auto... count) __attribute__((always_inline)) {
    Vec<T> held[R];
    FASTFS_UNROLL
    for (int r = 0; r < R; ++r) {
      held[r] = in_register(load(left[r] + j, count...));
      __builtin_prefetch(left[r] + j + ahead, 0, 2);
    }
    FASTFS_UNROLL
    for (int c = 0; c < C; ++c) {
      const Vec<T> point = in_register(load(right[c] + j, count...));
      FASTFS_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec<T> difference = held[r] - point;
        sums[r * C + c] = fma<T>(difference, difference, sums[r * C + c]);
      }
    }
  };
  int64_t j = 0;
  for (; j + kLanes<T> <= d; j += kLanes<T>) step(j);
  if (j < d) step(j, int(d - j));
  sum_each<T, R * C>(sums);
  alignas(kVectorBytes) T found[round_up(R * C, kLanes<T>)];
  FASTFS_UNROLL
  for (int i = 0; i < R * C; i += kLanes<T>) store(found + i, sums[i / kLanes<T>]);
  for (int r = 0; r < rows; ++r) __builtin_memcpy(out[r], found + r * C, C * sizeof(T));
}

// Squared distances from blocks of queries to an episode's points.
template <class T>
class Distances {
 public:
  const Matrix<T> found;  // [kBlock,points]

  Distances(int64_t most, int64_t d)
      : found(kBlock, most),
        d_(d),
        centre_(1, most < kFewPoints ? 0 : d),
        centred_(most < kFewPoints ? 0 : kBlock, d),
        packed_(most < kFewPoints ? 0 : d, most),
        norms_(1, most) {}

  void set_points(Rows<T> points, int64_t count, Rows<T> support, int64_t labelled) {
    points_ = points, count_ = count;
    if (count < kFewPoints) return;
    // Many points make a matrix product, of rows that are centred to keep their precision.
    const T share = T(1) / std::max<int64_t>(labelled, 1);
    combine<T>({{const_cast<T*>(&share), 0}, 0}, support, centre_, {1, d_, labelled});
    for (int64_t top = 0; top < count; top += kBlock) {
      const int64_t rows = std::min(kBlock, count - top);
      for (int64_t i = 0; i < rows; ++i) norms_[0][top + i] = centre(points[top + i], centred_[i]);
      transpose<T>(centred_, packed_.from(0, top), rows, d_);
    }
  }

  void measure(Rows<T> queries, int64_t rows) const {
    if (count_ >= kFewPoints) return by_product(queries, rows);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      for (int64_t column = 0, width; column < count_; column += width) {
        width = next_part(count_ - column, kTileColumns);
        with_constant<kTileColumns>(width, [&](auto size) {
          distance_tile<size>(queries.from(row), std::min<int64_t>(kTileRows, rows - row),
                              kTileRows * queries.stride, points_.from(column), d_,
                              found.from(row, column));
        });
      }
    }
  }

 private:
  // Gives the centred row's squared length.
  T centre(const T* row, T* out) const {
    Vec<T> squares[4] = {};
    for (int64_t j = 0; j < d_; j += 4 * kLanes<T>) {
      FASTFS_UNROLL
      for (int v = 0; v < 4; ++v) {
        const int64_t at = j + v * kLanes<T>;
        if (at >= d_) break;
        const Vec<T> value = load(row + at, lanes_left<T>(at, d_)) - load(centre_[0] + at);
        store(out + at, value);
        squares[v] = fma<T>(value, value, squares[v]);
      }
    }
    return sum<T>((squares[0] + squares[1]) + (squares[2] + squares[3]));
  }

  void by_product(Rows<T> queries, int64_t rows) const {
    T lengths[kBlock];
    for (int64_t i = 0; i < rows; ++i) lengths[i] = centre(queries[i], centred_[i]);
    combine<T>({centred_}, packed_, found, {rows, count_, d_});
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < count_; j += kLanes<T>) {
        const Vec<T> norms = load(norms_[0] + j) + lengths[i];
        store(found[i] + j, fma<T>(load(found[i] + j), splat(T(-2)), norms));
      }
    }
  }

  const int64_t d_;
  const Matrix<T> centre_, centred_, packed_, norms_;
  Rows<T> points_;
  int64_t count_ = 0;
};

// The least of each class's `distances` [points,kBlock], with a query in each lane. It goes to
// `least` [way,kBlock], and its support row to `chosen` [way,rows]: the first, or one that is NaN.
template <class T>
void keep_nearest(Rows<T> distances, int64_t rows, const Classes<T>& classes, int64_t way,
                  Rows<T> least, Rows<int32_t> chosen) {
  for (int64_t k = 0; k < way; ++k) {
    for (int64_t i = 0; i < rows; i += kLanes<T>) {
      Vec<T> best{};
      Mask<T> place{};
      for (int64_t point = classes.start(k); point < classes.start(k + 1); ++point) {
        const Vec<T> each = load(distances[point] + i);
        const Mask<T> own = splat(Integer<T>(classes.rows()[point]));
        if (point == classes.start(k)) best = each, place = own;
        place = each < best ? own : place, best = each < best ? each : best;
        place = each != each ? own : place, best = each != each ? each : best;
      }
      store(least[k] + i, best);
      for (int lane = 0; chosen.base && lane < lanes_left<T>(i, rows); ++lane) {
        chosen[k][i + lane] = place[lane];
      }
    }
  }
}

template <class T>
void forward(Array support, Array query, Array log_scale, Array labels, Array real, bool nearest,
             Array out, Array scores, Array chosen, int threads) {
  const DistanceJob<T> job = {support, query, log_scale, labels, real, nearest, out.size[2]};
  const int64_t n = job.n, d = job.d, q = job.q, way = job.way;
  job.check(out, scores, chosen);
  out.expect_dense<T>("the logits", {job.batch, q, way});
  prefer_huge_pages(out);
  const double cost = (double(q) * (job.points + 4) / 2 + 2 * n) * (d / kLanes<T> + 4);
  const int64_t parts = job.parts(cost, threads), each = round_up(divide_up(q, parts), kTileRows);
  WorkQueue queue(job.batch * parts, cost / parts, threads);
  queue.run([&] {
    Classes<T> classes(n, way);
    Distances<T> distances(job.points, d);
    const Matrix<T> means(nearest ? 0 : way, d), by_point(nearest ? n + way : 0, kBlock);
    const Matrix<T> by_class(nearest ? kBlock : 0, way);
    for (int64_t task, end; queue.take(task, end);) {
      for (; task < end; ++task) {
        const int64_t episode = task / parts, last = std::min(task % parts * each + each, q);
        begin_stage("points");
        classes.read(labels.at<int64_t>(episode));
        const int64_t labelled = classes.start(way);
        const Rows<T> rows = rows_at<T>(support, episode);
        const Rows<T> sorted = {rows.base, rows.stride, classes.rows()};
        if (!nearest) class_means(rows, classes, way, d, means);
        distances.set_points(nearest ? sorted : means, nearest ? labelled : way, sorted, labelled);
        for (int64_t top = task % parts * each; top < last; top += kBlock) {
          const int64_t count = std::min(kBlock, last - top);
          begin_stage("distances");
          distances.measure(rows_at<T>(query, episode).from(top), count);
          begin_stage("logits");
          if (nearest) {
            transpose<T>(distances.found, by_point, count, labelled);
            const Rows<int32_t> places = rows_at<int32_t>(chosen, episode);
            keep_nearest<T>(by_point, count, classes, way, by_point.from(n),
                            places.base ? places.from(0, top) : places);
            transpose<T>(by_point.from(n), by_class, way, count);
          }
          for (int64_t i = top; i < top + count; ++i) {
            const T* const found = (nearest ? by_class : distances.found)[i - top];
            const bool used = !real.present || real.at<bool>(episode)[i];
            classes.scale_row(found, -job.scale, used, true, rows_at<T>(out, episode)[i]);
            if (scores.present) {
              classes.scale_row(found, -job.scale, used, false, rows_at<T>(scores, episode)[i]);
            }
          }
        }
      }
    }
  });
}

}  // namespace

void distance_head_forward(Array support, Array query, Array log_scale, Array labels, Array real,
                           bool nearest, Array out, Array scores, Array chosen, int threads) {
  FASTFS_BY_DTYPE(log_scale, forward, support, query, log_scale, labels, real, nearest, out, scores,
                  chosen, threads);
}

FASTFS_ISA_END
