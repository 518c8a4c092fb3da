// The LSTM recurrence that both passes run. SIMD lanes are documents, sorted by length so that
// those of a group end together; a group's state never leaves the first-level cache.
#pragma once

#include "cpu/exp.h"

FASTFS_ISA_BEGIN

constexpr int kGroupVectors = 2;
template <class T>
constexpr int kGroupSize = kGroupVectors * kLanes<T>;

// A matrix and a bias, laid out in the order in which `apply` reads them.
template <class T>
class Affine {
 public:
  // Row r gives item(r, -1) + sum over k of item(r, k) * input[k].
  template <class Item>
  Affine(int64_t rows, int64_t depth, const Item& item)
      : rows_(rows), depth_(depth), packed_(round_up(rows, kTile) * (depth + 1)) {
    T* to = packed_.data();
    for (int64_t top = 0; top < rows; top += kTile) {
      for (int64_t k = -1; k < depth; ++k) {
        for (int64_t r = top; r < top + kTile; ++r) *to++ = r < rows ? item(r, k) : 0;
      }
    }
  }

  // How many rows `apply` may write.
  int64_t padded_rows() const { return round_up(rows_, kTile); }

  // out [rows,kGroupVectors] from the first `depth` rows of `input`, `stride` vectors apart.
  template <int V>
  void apply(const Vec<T>* input, int64_t stride, int64_t depth, Vec<T>* out) const {
    const T* weights = packed_.data();
    for (int64_t left = rows_; left > 0; left -= kTile) {
      if (left > 2 * kTile / 3) {
        tile<kTile, V>(weights, input, stride, depth, out);
      } else if (left > kTile / 3) {
        tile<2 * kTile / 3, V>(weights, input, stride, depth, out);
      } else {
        tile<kTile / 3, V>(weights, input, stride, depth, out);
      }
      weights += kTile * (depth_ + 1), out += kTile * kGroupVectors;
    }
  }

 private:
  static constexpr int kTile = kRegisters * 3 / 4 / kGroupVectors;

  template <int R, int V>
  FASTFS_INLINE static void tile(const T* weights, const Vec<T>* input, int64_t stride,
                                 int64_t depth, Vec<T>* out) {
    Vec<T> sums[R * V];
    FASTFS_UNROLL
    for (int i = 0; i < R * V; ++i) sums[i] = splat(weights[i / V]);
    for (int64_t k = 0; k < depth; ++k, input += stride) {
      weights += kTile;
      FASTFS_UNROLL
      for (int i = 0; i < R * V; ++i)
        sums[i] = fma<T>(splat(weights[i / V]), input[i % V], sums[i]);
    }
    FASTFS_UNROLL
    for (int i = 0; i < R * V; ++i) out[i / V * kGroupVectors + i % V] = sums[i];
  }

  int64_t rows_, depth_;
  Buffer<T> packed_;
};

// The checked inputs of either pass.
template <class T>
struct Network : Ragged {
  const Array x, w_ih, w_hh, bias, v;
  const Dropout dropout;
  const int64_t tokens, features, hidden;
  std::vector<int64_t> order;    // of the documents that have tokens, longest first
  std::vector<Affine<T>> gates;  // for each direction, scaled to give exponents of two

  Network(Array x, Array offsets, Array w_ih, Array w_hh, Array bias, Array v, Dropout dropout)
      : Ragged(offsets, x.size[0]),
        x(x),
        w_ih(w_ih),
        w_hh(w_hh),
        bias(bias),
        v(v),
        dropout(dropout),
        tokens(x.size[0]),
        features(x.size[1]),
        hidden(w_hh.size[2]) {
    x.required().expect<T>("x", {tokens, features});
    w_ih.required().expect<T>("w_ih", {2, 4 * hidden, features});
    w_hh.required().expect<T>("w_hh", {2, 4 * hidden, hidden});
    bias.required().expect<T>("bias", {2, 4 * hidden});
    v.required().expect<T>("v", {2 * hidden});
    sort_by_length();
    for (int direction = 0; direction < 2; ++direction) {
      gates.push_back(Affine<T>(4 * hidden, features + hidden, [&](int64_t row, int64_t k) {
        const bool is_tanh = row >= 2 * hidden && row < 3 * hidden;
        return T(is_tanh ? 2 * kLog2E : -kLog2E) * weight(direction, row, k);
      }));
    }
  }

  // Column k of [w_ih, w_hh], or the bias for k = -1.
  FASTFS_INLINE T weight(int direction, int64_t row, int64_t k) const {
    if (k < 0) return bias.at<T>(direction)[row];
    return k < features ? w_ih.at<T>(direction)[row * w_ih.stride[1] + k]
                        : w_hh.at<T>(direction)[row * w_hh.stride[1] + k - features];
  }

  int64_t groups() const { return divide_up(order.size(), kGroupSize<T>); }
  double group_cost() const { return mean_length() * 4 * hidden * (features + hidden + 16); }

 private:
  void sort_by_length() {
    int64_t longest = 0;
    for (int64_t i = 0; i < documents; ++i) longest = std::max(longest, length(i));
    std::vector<int64_t> place(longest + 2);
    for (int64_t i = 0; i < documents; ++i) ++place[longest - length(i) + 1];
    std::partial_sum(place.begin(), place.end(), place.begin());
    order.resize(place[longest]);
    for (int64_t i = 0; i < documents; ++i) {
      if (length(i) > 0) order[place[longest - length(i)]++] = i;
    }
  }
};

// 2^x + shift. The limit saturates a gate, and keeps a product of three from overflowing.
template <class T>
FASTFS_INLINE Vec<T> power_plus(Vec<T> x, T shift) {
  const Power<T> power = power_of_two<T>(at_most<T>(x, splat(T(sizeof(T) == 4 ? 32 : 200))));
  return fma<T>(power.scale, power.rest, power.scale + shift);
}

// A unit's step has two halves, each with one division for all its activations. They run in
// separate loops: together their chain is too long for the processor to overlap several units.
// The compiler drops the members that a caller does not read.
template <class T>
struct Update {
  Vec<T> previous, input, forget, candidate, state;

  // `gates` holds the exponents, `stride` vectors apart.
  FASTFS_INLINE Update(const Vec<T>* gates, int64_t stride, Vec<T> previous) : previous(previous) {
    const Vec<T> i = power_plus<T>(gates[0], 1), f = power_plus<T>(gates[stride], 1);
    const Vec<T> g = power_plus<T>(gates[2 * stride], -1);
    const Vec<T> ig = fma<T>(i, g, i + i), inverse = 1 / (ig * f);
    state = fma<T>(previous, ig, g * f) * inverse;
    forget = ig * inverse, input = (g + 2) * (f * inverse), candidate = g * i * (f * inverse);
  }
};

template <class T>
struct Emission {
  Vec<T> output, squashed, hidden;

  FASTFS_INLINE Emission(Vec<T> gate, Vec<T> state) {
    const Vec<T> o = power_plus<T>(gate, 1), c = power_plus<T>(state * T(2 * kLog2E), -1);
    const Vec<T> inverse = 1 / fma<T>(o, c, o + o);
    hidden = c * inverse;
    output = (c + 2) * inverse, squashed = hidden * o;
  }
};

struct Ignore {
  template <class Half>
  FASTFS_INLINE void operator()(int64_t, int, const Half&) const {}
};

// One direction over one group of documents at a time.
template <class T>
class Recurrence {
  using Keys = typename VectorOf<uint32_t, kLanes<T>>::type;

 public:
  const Network<T>& net;
  const int64_t state_size;  // in vectors
  // [features + 2 hidden, kGroupVectors]: the step's input, then h, then c
  const Buffer<Vec<T>> state;

  explicit Recurrence(const Network<T>& net)
      : net(net),
        state_size((net.features + 2 * net.hidden) * kGroupVectors),
        state(state_size),
        gates_(net.gates[0].padded_rows() * kGroupVectors) {}

  void start(int64_t group, int direction) {
    direction_ = direction;
    for (int lane = 0; lane < kGroupSize<T>; ++lane) {
      const size_t place = group * kGroupSize<T> + lane;
      const int64_t document = net.order[std::min(place, net.order.size() - 1)];
      length_[lane] = place < net.order.size() ? net.length(document) : 0;
      origin_[lane] = direction == 0 ? net.offsets[document] : net.offsets[document + 1] - 1;
    }
    state.clear();
  }

  int64_t steps() const { return length_[0]; }
  int64_t token(int lane, int64_t step) const {
    return origin_[lane] + (direction_ ? -step : step);
  }

  // How many lanes, from the first, have a token at this step.
  int live(int64_t step) const {
    int lanes = kGroupSize<T>;
    while (length_[lanes - 1] <= step) --lanes;
    return lanes;
  }

  // Reads the step's tokens into `state`.
  void read(int64_t step, int lanes) {
    T* const input = reinterpret_cast<T*>(state.data());
    const int64_t features = net.features;
    if (lanes < kGroupSize<T>) std::fill_n(state.data(), features * kGroupVectors, Vec<T>{});
    for (int64_t k = 0; k < features; ++k) {
      const T* column = net.x.template at<T>() + k;
      const int64_t stride = net.x.stride[0];
      for (int lane = 0; lane < lanes; ++lane) {
        input[k * kGroupSize<T> + lane] = column[token(lane, step) * stride];
      }
    }
    for (int lane = 0; net.dropout.threshold && lane < lanes; ++lane) {
      keys_[lane / kLanes<T>][lane % kLanes<T>] =
          stream::derive(net.dropout.seed, token(lane, step)) >> 32;
    }
  }

  // Advances the first V vectors. Each visitor is called with (unit, vector, its half).
  template <int V, class Updated = Ignore, class Emitted = Ignore>
  FASTFS_INLINE void advance(int64_t step, const Updated& updated = {},
                             const Emitted& emitted = {}) {
    const int64_t hidden = net.hidden, stride = hidden * kGroupVectors;
    const int64_t depth = net.features + (step > 0 ? hidden : 0);  // h starts as zero
    Vec<T>* __restrict const gates = gates_.data();
    net.gates[direction_].template apply<V>(state.data(), kGroupVectors, depth, gates);
    Vec<T>* __restrict const h = state.data() + net.features * kGroupVectors;
    for (int64_t unit = 0; unit < hidden; ++unit) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const int64_t at = unit * kGroupVectors + v;
        const Update<T> update(gates + at, stride, h[stride + at]);
        h[stride + at] = update.state;
        updated(unit, v, update);
      }
    }
    for (int64_t unit = 0; unit < hidden; ++unit) {
      FASTFS_UNROLL
      for (int v = 0; v < V; ++v) {
        const int64_t at = unit * kGroupVectors + v;
        const Emission<T> emission(gates[3 * stride + at], h[stride + at]);
        h[at] = emission.hidden;
        emitted(unit, v, emission);
      }
    }
  }

  // `value` where dropout keeps this unit of the step's tokens, and zero elsewhere.
  FASTFS_INLINE Vec<T> where_kept(Vec<T> value, int64_t unit, int v) const {
    if (!net.dropout.threshold) return value;
    Keys bits = keys_[v] + uint32_t(direction_ * net.hidden + unit) * 0x9E3779B9u;
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    const Mask<T> drawn = __builtin_convertvector(bits >> 8, Mask<T>);
    return drawn >= Integer<T>(net.dropout.threshold) ? value : Vec<T>{};
  }

 private:
  Buffer<Vec<T>> gates_;
  int direction_ = 0;
  int64_t length_[kGroupSize<T>], origin_[kGroupSize<T>];
  Keys keys_[kGroupVectors] = {};
};

// The two directions run on different threads, so the second writes to `spare` until both end.
template <class T>
void add_second_direction(const Ragged& text, const T* spare, T* out, int64_t tokens,
                          int64_t width) {
  for (int64_t i = text.first_token() * width; i < text.end_token() * width; ++i)
    out[i] += spare[i];
  text.clear_outside(out, tokens, width);
}

FASTFS_ISA_END
