// The biLSTM scorer's backward pass. It runs a group forward again onto a tape that stays in
// cache, then walks the tape back.
#include "cpu/bilstm.h"
#include "cpu/products.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN
namespace {

// Longer documents are taped a segment at a time, from checkpoints, to bound the memory.
constexpr int64_t kSegmentSteps = 512;
// Gate gradients wait in rows of this many vectors for one product with the steps' inputs.
constexpr int kPendingVectors = 1024 / kVectorBytes;

// What one unit of one step multiplies the gradients that reach it by.
template <class T>
struct Slopes {
  Vec<T> direct;                          // dh from the step's own score
  Vec<T> state, output;                   // dc and the output gate's gradient, for each dh
  Vec<T> input, forget, candidate, past;  // the other gates' and the previous dc, for each dc
};

template <class T>
class Backward {
 public:
  // `spread` maps gate gradients to those of h, then of x if `grad_x` has rows for them.
  Backward(const Network<T>& net, const T* grad, int64_t longest)
      : lstm_(net),
        grad_(grad),
        hidden_(net.hidden),
        inputs_(net.features + net.hidden),
        tape_(std::min(longest, kSegmentSteps) * hidden_ * kGroupVectors),
        taped_inputs_(std::min(longest, kSegmentSteps) * inputs_ * kGroupVectors),
        checkpoints_(divide_up(longest, kSegmentSteps) * lstm_.state_size),
        grad_inputs_((inputs_ + kRegisters) * kGroupVectors),
        grad_state_(hidden_ * kGroupVectors),
        grad_v_(hidden_),
        pending_gates_(4 * hidden_, kPendingVectors * kLanes<T>),
        pending_inputs_(inputs_ + 1, kPendingVectors * kLanes<T>) {
    std::fill_n(pending_inputs_[inputs_], kPendingVectors * kLanes<T>, T(1));  // for the bias
  }

  // Adds the gradients of every `stride`th group to `sums`: [w_ih, w_hh, bias] in 4h rows, then v.
  void run(int64_t group, int64_t stride, int direction, const Affine<T>& spread, T* grad_x,
           Rows<T> sums) {
    spread_ = &spread, grad_x_ = grad_x, sums_ = sums;
    v_ = lstm_.net.v.template at<T>() + direction * hidden_;
    grad_v_.clear();
    for (; group < lstm_.net.groups(); group += stride) run_group(group, direction);
    flush();
    for (int64_t unit = 0; unit < hidden_; ++unit) sums[4 * hidden_][unit] = sum<T>(grad_v_[unit]);
  }

 private:
  // body(vectors, lanes), with the step's number of live vectors as a constant.
  template <class Body>
  FASTFS_INLINE void at_step(int64_t step, const Body& body) {
    const int lanes = lstm_.live(step);
    with_constant<kGroupVectors>(divide_up(lanes, kLanes<T>),
                                 [&](auto size) { body(size, lanes); });
  }

  void run_group(int64_t group, int direction) {
    begin_stage("forward pass again");
    lstm_.start(group, direction);
    const int64_t last = (lstm_.steps() - 1) / kSegmentSteps, size = lstm_.state_size;
    for (int64_t step = 0; step < last * kSegmentSteps; ++step) {
      if (step % kSegmentSteps == 0) {
        std::copy_n(lstm_.state.data(), size, &checkpoints_[step / kSegmentSteps * size]);
      }
      at_step(step, [&](auto vectors, int lanes) {
        lstm_.read(step, lanes);
        lstm_.template advance<vectors>(step);
      });
    }
    grad_inputs_.clear(), grad_state_.clear();
    for (int64_t segment = last; segment >= 0; --segment) {
      begin_stage("forward pass again");
      if (segment < last) std::copy_n(&checkpoints_[segment * size], size, lstm_.state.data());
      const int64_t begin = segment * kSegmentSteps;
      const int64_t end = std::min(begin + kSegmentSteps, lstm_.steps());
      for (int64_t step = begin; step < end; ++step) {
        at_step(step, [&](auto vectors, int lanes) { record<vectors>(step, step - begin, lanes); });
      }
      begin_stage("gradients");
      for (int64_t step = end - 1; step >= begin; --step) {
        at_step(step, [&](auto vectors, int lanes) { unwind<vectors>(step, step - begin, lanes); });
      }
    }
  }

  template <int V>
  void record(int64_t step, int64_t frame, int lanes) {
    T upstream[V * kLanes<T>] = {};
    for (int lane = 0; lane < lanes; ++lane) upstream[lane] = grad_[lstm_.token(lane, step)];
    lstm_.read(step, lanes);
    const int64_t size = inputs_ * kGroupVectors;
    std::copy_n(lstm_.state.data(), size, &taped_inputs_[frame * size]);
    Slopes<T>* __restrict const tape = &tape_[frame * hidden_ * kGroupVectors];
    Vec<T>* __restrict const grad_v = grad_v_.data();
    const T scale = lstm_.net.dropout.scale, *const weights = v_;
    const int64_t hidden = hidden_;
    const auto updated = [&](int64_t unit, int v, const Update<T>& cell) {
      Slopes<T>& slopes = tape[v * hidden + unit];
      const Vec<T> added = cell.input * cell.candidate, kept = cell.forget * cell.previous;
      slopes.input = fma<T>(-added, cell.input, added);
      slopes.forget = fma<T>(-kept, cell.forget, kept);
      slopes.candidate = fma<T>(-added, cell.candidate, cell.input);
      slopes.past = cell.forget;
    };
    const auto emitted = [&](int64_t unit, int v, const Emission<T>& cell) {
      Slopes<T>& slopes = tape[v * hidden + unit];
      const Vec<T> reaching = lstm_.where_kept(load(upstream + v * kLanes<T>) * scale, unit, v);
      grad_v[unit] = fma<T>(reaching, cell.hidden, grad_v[unit]);
      slopes.direct = reaching * weights[unit];
      slopes.state = fma<T>(-cell.hidden, cell.squashed, cell.output);
      slopes.output = fma<T>(-cell.hidden, cell.output, cell.hidden);
    };
    lstm_.template advance<V>(step, updated, emitted);
  }

  template <int V>
  void unwind(int64_t step, int64_t frame, int lanes) {
    if (pending_ + V > kPendingVectors) flush();
    const int64_t hidden = hidden_, stride = pending_gates_.stride / kLanes<T>;
    Vec<T>* __restrict const gates = reinterpret_cast<Vec<T>*>(pending_gates_.base) + pending_;
    Vec<T>* __restrict const inputs = reinterpret_cast<Vec<T>*>(pending_inputs_.base) + pending_;
    const Slopes<T>* const tape = &tape_[frame * hidden * kGroupVectors];
    const Vec<T>* const taped = &taped_inputs_[frame * inputs_ * kGroupVectors];
    for (int v = 0; v < V; ++v) {
      for (int64_t unit = 0; unit < hidden; ++unit) {
        const Slopes<T>& slopes = tape[v * hidden + unit];
        const int64_t at = unit * kGroupVectors + v;
        const Vec<T> dh = grad_inputs_[at] + slopes.direct;
        const Vec<T> dc = fma<T>(dh, slopes.state, grad_state_[at]);
        grad_state_[at] = dc * slopes.past;
        gates[unit * stride + v] = dc * slopes.input;
        gates[(hidden + unit) * stride + v] = dc * slopes.forget;
        gates[(2 * hidden + unit) * stride + v] = dc * slopes.candidate;
        gates[(3 * hidden + unit) * stride + v] = dh * slopes.output;
      }
      for (int64_t k = 0; k < inputs_; ++k) inputs[k * stride + v] = taped[k * kGroupVectors + v];
    }
    pending_ += V;
    if (step == 0 && !grad_x_) return;
    spread_->template apply<V>(gates, stride, 4 * hidden, grad_inputs_.data());
    const T* const found = reinterpret_cast<T*>(&grad_inputs_[hidden * kGroupVectors]);
    const int64_t features = lstm_.net.features;
    for (int lane = 0; grad_x_ && lane < lanes; ++lane) {
      T* const to = grad_x_ + lstm_.token(lane, step) * features;
      for (int64_t k = 0; k < features; ++k) to[k] = found[k * kGroupSize<T> + lane];
    }
  }

  void flush() {
    dots(pending_gates_, pending_inputs_, sums_, {4 * hidden_, inputs_ + 1, pending_ * kLanes<T>},
         {Write::add});
    pending_ = 0;
  }

  Recurrence<T> lstm_;
  const T *grad_, *v_ = nullptr;
  const int64_t hidden_, inputs_;
  const Buffer<Slopes<T>> tape_;
  const Buffer<Vec<T>> taped_inputs_, checkpoints_, grad_inputs_, grad_state_, grad_v_;
  const Matrix<T> pending_gates_, pending_inputs_;
  int64_t pending_ = 0;
  const Affine<T>* spread_ = nullptr;
  T* grad_x_ = nullptr;
  Rows<T> sums_;
};

template <class T>
void backward(Array grad, Array x, Array offsets, Array w_ih, Array w_hh, Array bias, Array v,
              Dropout dropout, Array grad_x, Array grad_w_ih, Array grad_w_hh, Array grad_bias,
              Array grad_v, int threads) {
  const Network<T> net(x, offsets, w_ih, w_hh, bias, v, dropout);
  grad.required().expect<T>("the gradient", {net.tokens});
  const int64_t features = net.features, hidden = net.hidden, inputs = features + hidden;
  const int64_t wanted = grad_x.data ? features : 0;
  if (wanted) grad_x.expect_dense<T>("x's gradient", {net.tokens, features});
  grad_w_ih.required().expect_dense<T>("w_ih's gradient", {2, 4 * hidden, features});
  grad_w_hh.required().expect_dense<T>("w_hh's gradient", {2, 4 * hidden, hidden});
  grad_bias.required().expect_dense<T>("bias's gradient", {2, 4 * hidden});
  grad_v.required().expect_dense<T>("v's gradient", {2 * hidden});
  std::vector<Affine<T>> spread;
  for (int direction = 0; direction < 2; ++direction) {
    spread.push_back(Affine<T>(hidden + wanted, 4 * hidden, [&](int64_t row, int64_t gate) {
      return gate < 0 ? 0
                      : net.weight(direction, gate, row < hidden ? features + row : row - hidden);
    }));
  }

  // Groups are dealt into a number of shares that the thread count has no part in. Each share has
  // its own sums, and those are added in order, so the result is the same on any number of threads.
  const int64_t rows = 4 * hidden + 1;
  const int64_t affordable = std::max<int64_t>((1 << 22) / (rows * (inputs + 1)), 1);
  const int64_t shares = std::min({net.groups(), affordable, 8 + net.groups() / 8, int64_t(64)});
  const Matrix<T> sums(2 * std::max<int64_t>(shares, 1) * rows, inputs + 1);
  const Buffer<T> spare(net.tokens * wanted);
  WorkQueue queue(2 * shares, 3 * net.group_cost() * net.groups() / (shares + 1e-9), threads);
  queue.run([&] {
    Backward<T> pass(net, grad.at<T>(), net.length(net.order[0]));
    for (int64_t task, end; queue.take(task, end);) {
      for (; task < end; ++task) {
        const int direction = task % 2;
        T* const to = !wanted ? nullptr : direction == 0 ? grad_x.at<T>() : spare.data();
        pass.run(task / 2, shares, direction, spread[direction], to, sums.from(task * rows));
      }
    }
  });

  add_second_direction(net, spare.data(), grad_x.at<T>(), net.tokens, wanted);
  for (int direction = 0; direction < 2; ++direction) {
    const Rows<T> total = sums.from(direction * rows);
    for (int64_t share = 1; share < shares; ++share) {
      const T* part = total[2 * share * rows];
      for (int64_t i = 0; i < rows * total.stride; ++i) total.base[i] += part[i];
    }
    copy(total, rows_at<T>(grad_w_ih, direction), 4 * hidden, features);
    copy(total.from(0, features), rows_at<T>(grad_w_hh, direction), 4 * hidden, hidden);
    copy(total.from(0, inputs), {grad_bias.at<T>(direction), 1}, 4 * hidden, 1);
    std::copy_n(total[4 * hidden], hidden, grad_v.at<T>() + direction * hidden);
  }
}

}  // namespace

void bilstm_backward(Array grad, Array x, Array offsets, Array w_ih, Array w_hh, Array bias,
                     Array v, Dropout dropout, Array grad_x, Array grad_w_ih, Array grad_w_hh,
                     Array grad_bias, Array grad_v, int threads) {
  FASTFS_BY_DTYPE(x, backward, grad, x, offsets, w_ih, w_hh, bias, v, dropout, grad_x, grad_w_ih,
                  grad_w_hh, grad_bias, grad_v, threads);
}

FASTFS_ISA_END
