// The activations of one group of documents, which a crew shares. A row is a token.
#pragma once

#include "encoder/model.h"

FASTFS_ISA_BEGIN

// Where a layer reads and writes.
struct LayerRows {
  Rows<float> states[kBranches + 1];  // before each branch, and after the last
  Rows<float> sums[kBranches];        // a branch's input plus its output, which Norm standardises
  Rows<float> inverses;               // [kBranches, tokens], from Norm
  Rows<float> projected;              // queries, keys and values
  Rows<float> mixed;                  // attention's output
  Rows<float> expanded;               // before the activation; only where it is kept
  Rows<float> reduced[kParts];        // [rank, tokens], a part's input times its `down`
};

// If they are `kept` for a backward pass, each layer has rows of its own. Otherwise all layers
// work in the same few, which stay in the cache.
class Activations {
 public:
  Activations(const Model& model, int64_t tokens, int64_t rank, bool kept)
      : bytes(model.quantised * kBlockRows, row_length(model.widest()) / 4) {
    lay_out(model, tokens, rank, kept);  // only counts; one allocation can have huge pages
    storage_ = Buffer<float>(used_);
    storage_.clear();
    base_ = storage_.data();
    lay_out(model, tokens, rank, kept);
  }

  std::vector<LayerRows> layers;
  Rows<float> wide;  // [kBlockRows, inner], the activation's output, or its input's gradient

  // The quantised input of the linear layer in hand.
  Matrix<Word> bytes;
  float scales[kBlockRows] = {};

  // Only where they are kept. They are those of the layer in hand.
  Rows<float> grad_states, grad_projected, grad_mixed, grad_reduced;

 private:
  void lay_out(const Model& model, int64_t tokens, int64_t rank, bool kept) {
    used_ = 0;
    const Rows<float> first = take(tokens, model.hidden);
    layers.assign(model.layers.size(), {{first}});
    for (size_t i = 0; i < (kept ? layers.size() : 1); ++i) {
      LayerRows& rows = layers[i];
      if (i > 0) rows.states[0] = layers[i - 1].states[kBranches];
      for (int branch = 0; branch < kBranches; ++branch) {
        rows.sums[branch] = kept ? take(tokens, model.hidden) : first;
        rows.states[branch + 1] = kept ? take(tokens, model.hidden) : first;
      }
      rows.inverses = take(kBranches, tokens);
      rows.projected = take(tokens, kept ? model.outputs(kProject) : model.widest());
      rows.mixed = take(tokens, model.inputs(kMerge));
      if (kept) rows.expanded = take(tokens, model.outputs(kExpand));
      for (Rows<float>& reduced : rows.reduced) reduced = take(std::max<int64_t>(rank, 1), tokens);
    }
    if (!kept) {
      std::fill(layers.begin() + 1, layers.end(), layers[0]);
      wide = layers[0].projected;  // attention is done with it by then
      return;
    }
    wide = take(kBlockRows, model.outputs(kExpand));
    grad_states = take(tokens, model.hidden);
    grad_projected = take(tokens, model.outputs(kProject));
    grad_mixed = take(tokens, model.inputs(kMerge));
    grad_reduced = take(rank, kBlockRows);
  }

  Rows<float> take(int64_t rows, int64_t columns) {
    const Rows<float> taken{base_ ? base_ + used_ : nullptr, row_length(columns)};
    used_ += rows * taken.stride;
    return taken;
  }

  Buffer<float> storage_{0};
  float* base_ = nullptr;
  int64_t used_ = 0;
};

FASTFS_ISA_END
