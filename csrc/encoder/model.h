// An encoder's packed weights, and the low-rank updates that a call lays over them.
#pragma once

#include "cpu/attention.h"
#include "encoder/linear.h"
#include "encoder/norm.h"

FASTFS_ISA_BEGIN

struct Layer {
  std::vector<Linear> linears, transposes;  // by Part; only a model that trains has transposes
  std::vector<Norm> norms;                  // in the order of LayerWeights
  Reach reach;
  int64_t kind;  // its row of the rotary frequencies
};

struct Model : Encoder {
  Model(const EncoderWeights& weights, Multiplier multiplier, int threads);
  void forward(const EncoderCall& call, const Array& out) const override;
  void backward(const EncoderCall& call, const Array& grad,
                const Array& grad_updates) const override;

  // Every layer has the sizes of the first.
  int64_t inputs(int part) const { return layers[0].linears[part].inputs(); }
  int64_t outputs(int part) const { return layers[0].linears[part].outputs(); }
  int64_t widest() const { return std::max({hidden, outputs(kProject), outputs(kExpand)}); }
  bool gated() const { return outputs(kGate) > 0; }
  bool has_norm(int norm) const { return bool(layers.back().norms[norm]); }  // some layers may not

  Multiplier multiplier;
  bool quantised;
  int64_t hidden, heads, key_heads, head_width, padding_id, longest;
  float word_scale;
  Activation activation;
  Pooling pooling;
  Array words;
  Matrix<float> positions, distance_bias, frequencies;
  bool has_positions;
  int64_t rotary_kinds;
  int64_t bias_centre;  // -1 without a bias
  Norm first_norm, last_norm;
  std::vector<Layer> layers;
  Buffer<Word> packed{0};
};

// The two factors of every update, or their gradients, each with zeros up to whole panels.
class Factors {
 public:
  Factors(const Model& model, int64_t rank) : rank(rank), matrix_(rank, lay_out(model)) {}

  const int64_t rank;

  // How many columns they take side by side, without the zeros, as in EncoderCall's `updates`.
  static int64_t columns(const Model& model) {
    int64_t total = 0;
    for (int part = 0; part < kParts; ++part) total += model.inputs(part) + model.outputs(part);
    return total * model.layers.size();
  }

  Rows<float> down(int64_t layer, Part part) const { return factor(2 * (layer * kParts + part)); }
  Rows<float> up(int64_t layer, Part part) const { return factor(2 * (layer * kParts + part) + 1); }

  void read(const Array& updates) const {
    beside(updates,
           [](float* own, const float* given, int64_t count) { std::copy_n(given, count, own); });
  }

  void add_to(const Array& updates) const {
    beside(updates, [](const float* own, float* given, int64_t count) {
      for (int64_t i = 0; i < count; i += kFloats) {
        const int lanes = lanes_left<float>(i, count);
        store(given + i, load(given + i, lanes) + load(own + i), lanes);
      }
    });
  }

 private:
  struct Span {
    int64_t start, width;
  };

  int64_t lay_out(const Model& model) {
    int64_t start = 0;
    for (size_t i = 0; i < 2 * kParts * model.layers.size(); ++i) {
      const int part = i / 2 % kParts;
      spans_.push_back({start, i % 2 ? model.outputs(part) : model.inputs(part)});
      start += round_up(spans_.back().width, kRowStep);
    }
    return start;
  }

  Rows<float> factor(int64_t i) const { return matrix_.from(0, rank ? spans_[i].start : 0); }

  // Calls body(own, given, count) on each row of each factor, here and in `updates`.
  template <class Body>
  void beside(const Array& updates, const Body& body) const {
    for (int64_t k = 0; k < rank; ++k) {
      float* given = updates.at<float>(k);
      for (const Span& span : spans_) {
        body(matrix_[k] + span.start, given, span.width);
        given += span.width;
      }
    }
  }

  std::vector<Span> spans_;
  Matrix<float> matrix_;
};

FASTFS_ISA_END
