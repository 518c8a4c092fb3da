// The biLSTM scorer's forward pass.
#include "cpu/bilstm.h"

FASTFS_ISA_BEGIN
namespace {

template <class T, int V>
void score_step(Recurrence<T>& lstm, int64_t step, int lanes, const T* v, T* out) {
  Vec<T> scores[V] = {};
  lstm.read(step, lanes);
  lstm.template advance<V>(step, Ignore(), [&](int64_t unit, int vector, const Emission<T>& cell) {
    const Vec<T> kept = lstm.where_kept(cell.hidden, unit, vector);
    scores[vector] = fma<T>(kept, splat(v[unit]), scores[vector]);
  });
  T found[V * kLanes<T>];
  for (int i = 0; i < V; ++i) store(found + i * kLanes<T>, scores[i] * T(lstm.net.dropout.scale));
  for (int lane = 0; lane < lanes; ++lane) out[lstm.token(lane, step)] = found[lane];
}

template <class T>
void forward(Array x, Array offsets, Array w_ih, Array w_hh, Array bias, Array v, Dropout dropout,
             Array out, int threads) {
  const Network<T> net(x, offsets, w_ih, w_hh, bias, v, dropout);
  out.required().expect_dense<T>("the output", {net.tokens});
  const Buffer<T> spare(net.tokens);
  WorkQueue queue(2 * net.groups(), net.group_cost(), threads);
  queue.run([&] {
    Recurrence<T> lstm(net);
    for (int64_t task, end; queue.take(task, end);) {
      for (; task < end; ++task) {
        const int direction = task % 2;
        T* const scores = direction == 0 ? out.at<T>() : spare.data();
        lstm.start(task / 2, direction);
        for (int64_t step = 0; step < lstm.steps(); ++step) {
          const int lanes = lstm.live(step);
          with_constant<kGroupVectors>(divide_up(lanes, kLanes<T>), [&](auto vectors) {
            score_step<T, vectors>(lstm, step, lanes, v.at<T>() + direction * net.hidden, scores);
          });
        }
      }
    }
  });
  add_second_direction(net, spare.data(), out.at<T>(), net.tokens, 1);
}

}  // namespace

void bilstm_forward(Array x, Array offsets, Array w_ih, Array w_hh, Array bias, Array v,
                    Dropout dropout, Array out, int threads) {
  FASTFS_BY_DTYPE(x, forward, x, offsets, w_ih, w_hh, bias, v, dropout, out, threads);
}

FASTFS_ISA_END
