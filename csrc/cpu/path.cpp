// Small systems for many penalties: each pair of a system and a penalty has a SIMD lane.
#include "cpu/stages.h"
#include "cpu/systems.h"

FASTFS_ISA_BEGIN
namespace {

// A vector's worth of pairs. `rhs` and `solution` are [B,m,L*c]; an `rhs` [B,m,c] serves all L.
template <class T>
class Pairs {
  static constexpr int kColumns = Systems<T>::kColumns;

 public:
  Pairs(const Array& system, const Array& lams)
      : system_(system), lams_(lams), order_(system.size[1]), systems_(order_) {}

  // From pair number `first`, which is episode * L + penalty.
  void factorise(int64_t first, T* least) {
    const int64_t count = lams_.size[1];
    lanes_ = lanes_left<T>(first, lams_.size[0] * count);
    Vec<T> lam;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const int64_t pair = first + std::min(lane, lanes_ - 1);
      episodes_[lane] = pair / count, penalties_[lane] = pair % count;
      lam[lane] = lams_.at<T>(episodes_[lane])[penalties_[lane] * lams_.stride[1]];
    }
    systems_.read(rows_of<T>(system_, episodes_), system_.stride[1], kLanes<T>);
    store(least + first, systems_.factorise(lam), lanes_);
  }

  void solve(const Array& rhs, const Array& solution) const {
    const int64_t columns = solution.size[2] / lams_.size[1];
    const int64_t apart = rhs.size[2] == columns ? 0 : columns;
    for (int64_t left = 0; left < columns; left += kColumns) {
      const int width = std::min<int64_t>(kColumns, columns - left);
      read(width, rhs.stride[1], rhs.stride[2], [&](int lane) {
        return rhs.at<T>(episodes_[lane]) + (penalties_[lane] * apart + left) * rhs.stride[2];
      });
      systems_.substitute_forward();
      systems_.substitute_back();
      with_constant<kColumns>(width, [&](auto size) {
        for (int lane = 0; lane < lanes_; ++lane) {
          T* to = solution.at<T>(episodes_[lane]) + penalties_[lane] * columns + left;
          for (int64_t j = 0; j < order_; ++j, to += solution.stride[1]) {
            for (int i = 0; i < size; ++i) to[i] = systems_.sides(j)[i][lane];
          }
        }
      });
    }
  }

  // |U^-T p|^2 for each row p of `probes`, or of the identity if there are none.
  void quadratic_forms(const Array& probes, const Array& forms) const {
    for (int64_t top = 0; top < forms.size[1]; top += kColumns) {
      const int width = std::min<int64_t>(kColumns, forms.size[1] - top);
      const int64_t first = probes.present ? 0 : top;
      if (probes.present) {
        read(width, probes.stride[2], probes.stride[1],
             [&](int lane) { return probes.at<T>(episodes_[lane]) + top * probes.stride[1]; });
      } else {
        std::fill(systems_.sides(top), systems_.sides(order_), Vec<T>{});
        for (int i = 0; i < width; ++i) systems_.sides(top + i)[i] = splat(T(1));
      }
      systems_.substitute_forward(first);
      for (int i = 0; i < width; ++i) {
        Vec<T> total{};
        for (int64_t j = first; j < order_; ++j) {
          total = fma<T>(systems_.sides(j)[i], systems_.sides(j)[i], total);
        }
        for (int lane = 0; lane < lanes_; ++lane) {
          forms.at<T>(episodes_[lane])[(top + i) * forms.stride[1] + penalties_[lane]] =
              total[lane];
        }
      }
    }
  }

 private:
  // Item j of right-hand side i is start(lane)[j * down + i * across].
  template <class Start>
  void read(int width, int64_t down, int64_t across, const Start& start) const {
    std::fill(systems_.sides(0), systems_.sides(order_), Vec<T>{});
    with_constant<kColumns>(width, [&](auto size) {
      for (int lane = 0; lane < lanes_ && order_ > 0; ++lane) {
        const T* const from = start(lane);
        T* to = reinterpret_cast<T*>(systems_.sides(0)) + lane;
        for (int64_t j = 0; j < order_; ++j, to += kColumns * kLanes<T>) {
          for (int i = 0; i < size; ++i) to[i * kLanes<T>] = from[j * down + i * across];
        }
      }
    });
  }

  const Array &system_, &lams_;
  const int64_t order_;
  Systems<T> systems_;
  int lanes_ = 0;
  int64_t episodes_[kLanes<T>], penalties_[kLanes<T>];
};

template <class T>
void forward(Array system, Array rhs, Array lams, Array probes, Array solution, Array forms,
             Array least, int threads) {
  const int64_t batch = system.size[0], order = system.size[1], count = lams.size[1];
  const int64_t columns = solution.size[2] / std::max<int64_t>(count, 1);
  const int64_t rows = probes.present ? probes.size[1] : order;
  system.required().expect<T>("system", {batch, order, order});
  lams.required().expect_strided<T>("lams", {batch, count});
  probes.expect_strided<T>("probes", {batch, rows, order});
  solution.required().expect_dense<T>("solution", {batch, order, count * columns});
  forms.expect_dense<T>("forms", {batch, rows, count});
  least.required().expect_dense<T>("least", {batch, count});
  if (count == 0) return;
  rhs.required().expect_strided<T>(
      "rhs", {batch, order, rhs.size[2] == columns ? columns : count * columns});
  const double cost = 1000 + order * order * (order / 3.0 + columns + 10 + forms.size[1] / 2.0);
  WorkQueue queue(divide_up(batch * count, kLanes<T>), cost, threads);
  queue.run([&] {
    Pairs<T> pairs(system, lams);
    for (int64_t group, end; queue.take(group, end);) {
      for (; group < end; ++group) {
        begin_stage("factorisation");
        pairs.factorise(group * kLanes<T>, least.at<T>());
        begin_stage("solve");
        pairs.solve(rhs, solution);
        begin_stage("leverages");
        if (forms.present) pairs.quadratic_forms(probes, forms);
      }
    }
  });
}

}  // namespace

void path_forward(Array system, Array rhs, Array lams, Array probes, Array solution, Array forms,
                  Array least, int threads) {
  FASTFS_BY_DTYPE(system, forward, system, rhs, lams, probes, solution, forms, least, threads);
}

FASTFS_ISA_END
