// One thread's part in the backward pass of a group of documents. The group goes forward again,
// and back while its activations are still near, so memory does not grow with the batch.
//
// A linear part is y = x W^T + (x down^T) up, with W frozen. So the gradient of x is the same kind
// of product: dy W + (dy up^T) down, on the transposed weights and with the factors exchanged.
#pragma once

#include "encoder/forward.h"
#include "encoder/nonlinear.h"

FASTFS_ISA_BEGIN

class Backward : public Forward {
 public:
  struct Held : Activations {
    Held(const Job& job, int64_t tokens)
        : Activations(job.model, tokens, job.updates.rank, keep_for(job, tokens)) {
      for (auto& each : gradients) each = std::make_shared<Factors>(job.model, job.updates.rank);
    }

    // Of one group each. With two, a thread goes on while its last group waits to be added.
    std::shared_ptr<const Factors> gradients[2];
  };

  // A long text, or one that is far longer than most, is worth a third forward pass.
  static Keep keep_for(const Job& job, int64_t tokens) {
    constexpr int64_t kLongText = 512;
    const int64_t most = std::min(kLongText, std::max(kBlockRows, job.median) * 3 / 2);
    return tokens > most ? Keep::states : Keep::all;
  }

  Backward(Job& job, Crew& crew, Held& held)
      : Forward(job, crew, held),
        gradients_(held.gradients[0]),
        spare_(held.gradients[1]),
        attention_(job.longest, model_.head_width) {}

  void run(const Group& group) {
    run_layers(group);
    each(kPool, documents(), [&](int64_t document) {
      unpool(document, job_.pooled.at<float>(group.first + document));
    });
    each(kNormalise, model_.last_norm ? group.tokens : 0, [&](int64_t row) {
      model_.last_norm.propagate(held_.grad_states[row], held_.layers.back().states[kBranches][row],
                                 held_.last_inverses[row]);
    });
    while (!job_.gradient.has(turn_before_last_) && !stopped_) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      stopped_ = job_.abandoned();
    }
    for (int64_t last = model_.layers.size() - 1, layer = last; layer >= 0; --layer) {
      if (held_.keep == Keep::states && layer < last) run_layer(layer);
      propagate_layer(layer);
    }
    each(kUpdate, 1, [&](int64_t) { job_.gradient.add(group.turn, gradients_); });
    std::swap(gradients_, spare_);
    turn_before_last_ = std::exchange(last_turn_, group.turn);
  }

 private:
  // Turns `grad_states` from the gradient of the layer's output into that of its input.
  void propagate_layer(int64_t number) {
    const Layer& layer = model_.layers[number];
    const LayerRows& own = held_.layers[number];
    each_block([&](int64_t at, int64_t rows) {
      propagate_feed_forward(number, at, rows);
      pull(number, kMerge, own.mixed.from(at), unclose(number, kAttention, at, rows), at, rows,
           {Finish::set, held_.grad_mixed.from(at)});
    });
    const int64_t sharing = model_.heads / model_.key_heads;
    each_head(number, sharing, [&](int64_t document, int64_t head, const Heads<float>& heads) {
      const int64_t row = start(document);
      const auto [query, key, value] = columns_of(head);
      const Rows<float> out = held_.grad_projected.from(row);
      attention_.propagate(heads, held_.grad_mixed.from(row, query), out.from(0, query),
                           out.from(0, key), out.from(0, value), head % sharing > 0);
    });
    each_block([&](int64_t at, int64_t rows) {
      each(kNormalise, layer.norms[kQueryNorm] || model_.rotary_kinds ? rows : 0,
           [&](int64_t row) { unplace_heads(layer, own, at + row); });
      pull(number, kProject, own.inputs[kAttention].from(at), held_.grad_projected.from(at), at,
           rows, to_input(number, kAttention, at, Write::set));
      if (number > 0) unopen(number, kAttention, at, rows);
    });
  }

  void propagate_feed_forward(int64_t layer, int64_t at, int64_t rows) {
    const LayerRows& own = held_.layers[layer];
    const Rows<float> grad = unclose(layer, kFeedForward, at, rows), wide = held_.wide;
    const Rows<float> input = own.inputs[kFeedForward].from(at), expanded = own.expanded.from(at);
    const Output first = to_input(layer, kFeedForward, at, Write::set);
    if (model_.gated()) {
      const Rows<float> gates = own.gates.from(at);
      pull(layer, kContract, own.gated.from(at), grad, at, rows, {Finish::set, wide});
      each(kProduct, rows, [&](int64_t row) {
        kThroughGate[static_cast<int>(model_.activation)](wide[row], gates[row], expanded[row],
                                                          model_.outputs(kGate));
      });
      pull(layer, kGate, input, gates, at, rows, first);
      pull(layer, kExpand, input, expanded, at, rows,
           to_input(layer, kFeedForward, at, Write::add));
    } else {
      pull(layer, kContract, expanded, grad, at, rows, {Finish::through_gelu, wide, expanded});
      pull(layer, kExpand, input, wide, at, rows, first);
    }
    unopen(layer, kFeedForward, at, rows);
  }

  // From `grad`, that of a part's output, to `out`. The part's `input` is read last.
  void pull(int64_t layer, Part part, Rows<float> input, Rows<float> grad, int64_t at, int64_t rows,
            Output out) {
    const Factors& updates = job_.updates;
    const Rows<float> reduced = held_.grad_reduced;
    const Write write = at == 0 ? Write::set : Write::add;
    reduce(grad, rows, model_.outputs(part), updates.up(layer, part), reduced);
    learn(held_.layers[layer].reduced[part].from(0, at), grad, rows, model_.outputs(part), write,
          gradients_->up(layer, part));
    if (layer > 0 || part != kProject) {  // the embeddings are frozen
      multiply(model_.layers[layer].transposes[part], grad, rows, reduced,
               updates.down(layer, part), out);
    }
    learn(reduced, input, rows, model_.inputs(part), write, gradients_->down(layer, part));
  }

  // Goes back through the norms that end a branch, and returns the gradient of its last product.
  Rows<float> unclose(int64_t layer, Branch branch, int64_t at, int64_t rows) {
    const std::vector<Norm>& norms = model_.layers[layer].norms;
    const int output = norm_at(branch, kOutput), sum = norm_at(branch, kSum);
    const Rows<float> grad = held_.grad_states.from(at);
    each(kNormalise, norms[output] || norms[sum] ? rows : 0, [&](int64_t i) {
      if (norms[sum]) unnormalise(layer, sum, grad[i], at + i);
      if (!norms[output]) return;
      std::copy_n(grad[i], grad.stride, held_.grad_branch[i]);
      unnormalise(layer, output, held_.grad_branch[i], at + i);
    });
    return norms[output] ? held_.grad_branch : grad;
  }

  // Where a term of the gradient of a branch's input goes: to `unopen`, or straight to the states'.
  Output to_input(int64_t layer, Branch branch, int64_t at, Write write) const {
    const bool normed = bool(model_.layers[layer].norms[norm_at(branch, kInput)]);
    const Rows<float> out = normed ? held_.grad_branch : held_.grad_states.from(at);
    return {normed && write == Write::set ? Finish::set : Finish::add, out, out};
  }

  void unopen(int64_t layer, Branch branch, int64_t at, int64_t rows) {
    const int input = norm_at(branch, kInput);
    each(kNormalise, model_.layers[layer].norms[input] ? rows : 0, [&](int64_t i) {
      unnormalise(layer, input, held_.grad_branch[i], at + i);
      add_rows(held_.grad_states[at + i], held_.grad_branch[i], held_.grad_states[at + i]);
    });
  }

  void unnormalise(int64_t layer, int norm, float* grad, int64_t row) const {
    const LayerRows& own = held_.layers[layer];
    model_.layers[layer].norms[norm].propagate(grad, own.standard[norm][row],
                                               own.inverses[norm][row]);
  }

  void unplace_heads(const Layer& layer, const LayerRows& own, int64_t row) {
    float* const grad = held_.grad_projected[row];
    turn(layer, held_.grad_projected, row, -1);
    each_head_norm(layer, [&](const Norm& norm, int64_t head, int64_t column, int64_t kept) {
      std::copy_n(grad + column, model_.head_width, head_[0]);
      std::fill(head_[0] + model_.head_width, head_[0] + head_.stride, 0);  // of an earlier NaN
      norm.propagate(head_[0], own.standard_heads[row] + kept,
                     own.inverses[kQueryNorm + head][row]);
      std::copy_n(head_[0], model_.head_width, grad + column);
    });
  }

  // A factor's gradient [rank, width] is `reduced` [rank, rows] times `from` [rows, width].
  void learn(Rows<float> reduced, Rows<float> from, int64_t rows, int64_t width, Write write,
             Rows<float> gradient) {
    each(kUpdate, divide_up(width, kPanel), [&](int64_t panel) {
      const int64_t column = panel * kPanel;
      for (int64_t k = 0; k < gradients_->rank; ++k) prefetch_panel(gradient, k, column + kPanel);
      combine<float>({reduced}, from.from(0, column), gradient.from(0, column),
                     {gradients_->rank, std::min<int64_t>(kPanel, width - column), rows}, {write});
    });
  }

  void unpool(int64_t document, const float* grad) {
    const int64_t hidden = model_.hidden, first = start(document);
    const auto [begin, end] = pooled_rows(document);
    const Rows<float> states = held_.last, out = held_.grad_states;
    fill<float>(out.from(first), start(document + 1) - first, out.stride, 0);
    if (model_.pooling != Pooling::max) {
      for (int64_t i = 0; i < hidden; ++i) out[begin][i] = grad[i] / (end - begin);
      for (int64_t row = begin + 1; row < end; ++row) std::copy_n(out[begin], hidden, out[row]);
      return;
    }
    for (int64_t i = 0; i < hidden; ++i) {
      int64_t top = begin;
      for (int64_t row = begin + 1; row < end; ++row) {
        if (states[row][i] > states[top][i]) top = row;
      }
      out[top][i] = grad[i];
    }
  }

  std::shared_ptr<const Factors> gradients_, spare_;
  int64_t last_turn_ = -1, turn_before_last_ = -1;
  AttentionGradient<float> attention_;
};

FASTFS_ISA_END
