// The activations of one group of documents, which a crew shares. A row is a token.
#pragma once

#include "encoder/model.h"

FASTFS_ISA_BEGIN

// Where a layer reads and writes.
struct LayerRows {
  Rows<float> states[kBranches + 1];  // before each branch, and after the last
  Rows<float> inputs[kBranches];      // a branch's states, after any norm of its input
  // By `norm_at`: what a norm is given, which it leaves standardised. A branch's sum is written
  // there even if it has no norm.
  Rows<float> standard[kQueryNorm];
  Rows<float> standard_heads;   // the same of each query and key, in whole cache lines; if kept
  Rows<float> inverses;         // [kQueryNorm + heads + key heads, tokens], from Norm
  Rows<float> projected;        // queries, keys and values
  Rows<float> mixed;            // attention's output
  Rows<float> expanded, gates;  // the outputs of those parts; if kept
  Rows<float> gated;            // the activated gates times `expanded`; if kept
  Rows<float> reduced[kParts];  // [rank, tokens], a part's input times its `down`
};

enum class Keep {
  nothing,  // all layers work in the same few rows, which stay in the cache
  states,   // layers share their rows but for their input, and each runs again on the way back
  all,      // each layer has rows of its own
};

class Activations {
 public:
  Activations(const Model& model, int64_t tokens, int64_t rank, Keep keep)
      : keep(keep),
        positions(tokens),
        bytes(model.quantised * kBlockRows, row_length(model.widest()) / 4) {
    lay_out(model, tokens, rank);  // only counts; one allocation can have huge pages
    storage_ = Buffer<float>(used_);
    storage_.clear();
    base_ = storage_.data();
    lay_out(model, tokens, rank);
  }

  Keep keep;
  std::vector<int64_t> positions;  // of each token
  std::vector<LayerRows> layers;
  Rows<float> last;  // what is pooled: the last states, after any norm
  float* last_inverses = nullptr;
  Rows<float> wide;  // [kBlockRows, inner], the input of kContract, or a gradient of that width

  // The quantised input of the linear layer in hand.
  Matrix<Word> bytes;
  float scales[kBlockRows] = {};

  // Only for a backward pass. They are those of the layer in hand.
  Rows<float> grad_states, grad_projected, grad_mixed, grad_reduced;
  Rows<float> grad_branch;  // [kBlockRows, hidden], on the inner side of one of a branch's norms

 private:
  void lay_out(const Model& model, int64_t tokens, int64_t rank) {
    used_ = 0;
    const bool kept = keep != Keep::nothing;
    Rows<float> states = take(tokens, model.hidden);
    LayerRows own;
    layers.clear();
    for (size_t i = 0; i < model.layers.size(); ++i) {
      if (i == 0 || keep == Keep::all) own = take_layer(model, tokens, rank);
      LayerRows rows = own;
      rows.states[0] = states;
      for (const Branch branch : {kAttention, kFeedForward}) {
        const bool shared = branch == kAttention && keep == Keep::states && i > 0;
        if (kept) states = shared ? layers[0].states[1] : take(tokens, model.hidden);
        rows.states[branch + 1] = states;
        const Layer& layer = model.layers[i];
        if (!layer.norms[norm_at(branch, kInput)]) rows.inputs[branch] = rows.states[branch];
        if (!kept || !layer.norms[norm_at(branch, kSum)])
          rows.standard[norm_at(branch, kSum)] = states;
      }
      layers.push_back(rows);
    }
    last = kept && model.last_norm ? take(tokens, model.hidden) : states;
    last_inverses = take(1, tokens).base;
    if (!kept) {
      wide = layers[0].projected;  // attention is done with it by then
      return;
    }
    wide = take(kBlockRows, model.outputs(kExpand));
    grad_states = take(tokens, model.hidden);
    grad_branch = take(kBlockRows, model.hidden);
    grad_projected = take(tokens, model.outputs(kProject));
    grad_mixed = take(tokens, model.inputs(kMerge));
    grad_reduced = take(rank, kBlockRows);
  }

  // All of a layer's rows but its states.
  LayerRows take_layer(const Model& model, int64_t tokens, int64_t rank) {
    const bool kept = keep != Keep::nothing;
    const int64_t normed_heads = model.has_norm(kQueryNorm) * (model.heads + model.key_heads);
    Rows<float> spare;  // for all that need not last
    const auto take_if = [&](bool wanted) {
      if (wanted && (kept || !spare.stride)) spare = take(tokens, model.hidden);
      return wanted ? spare : Rows<float>{};
    };
    LayerRows rows;
    for (const Branch branch : {kAttention, kFeedForward}) {
      rows.inputs[branch] = take_if(model.has_norm(norm_at(branch, kInput)));
      for (const Place place : {kInput, kOutput, kSum}) {
        const int norm = norm_at(branch, place);
        rows.standard[norm] = take_if(model.has_norm(norm) && (kept || place != kSum));
      }
    }
    rows.inverses = take(kQueryNorm + normed_heads, tokens);
    rows.projected = take(tokens, kept ? model.outputs(kProject) : model.widest());
    rows.mixed = take(tokens, model.inputs(kMerge));
    for (Rows<float>& reduced : rows.reduced) reduced = take(std::max<int64_t>(rank, 1), tokens);
    if (!kept) return rows;
    rows.expanded = take(tokens, model.outputs(kExpand));
    if (normed_heads)
      rows.standard_heads = take(tokens, normed_heads * round_up(model.head_width, 16));
    if (model.gated()) {
      rows.gates = take(tokens, model.outputs(kGate));
      rows.gated = take(tokens, model.outputs(kGate));
    }
    return rows;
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
