// One thread's part in the backward pass of a group of documents. The group goes forward again,
// and back while its activations are still near, so memory does not grow with the batch.
//
// A linear part is y = x W^T + (x down^T) up, with W frozen. So the gradient of x is the same kind
// of product: dy W + (dy up^T) down, on the transposed weights and with the factors exchanged.
#pragma once

#include "encoder/forward.h"

FASTFS_ISA_BEGIN

class Backward : public Forward {
 public:
  struct Held : Activations {
    Held(const Job& job, int64_t tokens) : Activations(job.model, tokens, job.updates.rank, true) {
      for (auto& each : gradients) each = std::make_shared<Factors>(job.model, job.updates.rank);
    }

    // Of one group each. With two, a thread goes on while its last group waits to be added.
    std::shared_ptr<const Factors> gradients[2];
  };

  Backward(Job& job, Crew& crew, Held& held)
      : Forward(job, crew, held),
        gradients_(held.gradients[0]),
        spare_(held.gradients[1]),
        attention_(job.longest, model_.hidden / model_.heads) {}

  void run(const Group& group) {
    run_layers(group);
    each(kPool, documents(), [&](int64_t document) {
      unpool(document, job_.pooled.at<float>(group.first + document));
    });
    while (!job_.gradient.has(turn_before_last_) && !stopped_) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      stopped_ = job_.abandoned();
    }
    for (int64_t layer = model_.layers.size(); layer-- > 0;) propagate_layer(layer);
    each(kUpdate, 1, [&](int64_t) { job_.gradient.add(group.turn, gradients_); });
    std::swap(gradients_, spare_);
    turn_before_last_ = std::exchange(last_turn_, group.turn);
  }

 private:
  // Turns `grad_states` from the gradient of the layer's output into that of its input.
  void propagate_layer(int64_t number) {
    const Layer& layer = model_.layers[number];
    const LayerRows& own = held_.layers[number];
    const Factors& updates = job_.updates;
    // From `grad`, that of a part's output, to `out`. The part's `input` is read last.
    const auto pull = [&](Part part, Rows<float> input, Rows<float> grad, int64_t at, int64_t rows,
                          Output out) {
      const Rows<float> reduced = held_.grad_reduced;
      const Write write = at == 0 ? Write::set : Write::add;
      reduce(grad, rows, model_.outputs(part), updates.up(number, part), reduced);
      learn(own.reduced[part].from(0, at), grad, rows, model_.outputs(part), write,
            gradients_->up(number, part));
      if (number > 0 || part != kProject) {  // the embeddings are frozen
        multiply(layer.transposes[part], grad, rows, reduced, updates.down(number, part), out);
      }
      learn(reduced, input, rows, model_.inputs(part), write, gradients_->down(number, part));
    };
    const auto unnormalise = [&](Branch branch, int64_t at, int64_t rows) {
      each(kNormalise, rows, [&](int64_t row) {
        layer.norms[branch].propagate(held_.grad_states[at + row], own.sums[branch][at + row],
                                      own.inverses[branch][at + row]);
      });
    };

    each_block([&](int64_t at, int64_t rows) {
      const Rows<float> grad = held_.grad_states.from(at), expanded = own.expanded.from(at);
      unnormalise(kFeedForward, at, rows);
      pull(kContract, expanded, grad, at, rows, {Finish::through_gelu, held_.wide, expanded});
      pull(kExpand, own.states[kFeedForward].from(at), held_.wide, at, rows,
           {Finish::add, grad, grad});
      unnormalise(kAttention, at, rows);
      pull(kMerge, own.mixed.from(at), grad, at, rows, {Finish::set, held_.grad_mixed.from(at)});
    });
    each_head(own.projected, [&](int64_t row, int64_t column, const Heads<float>& heads) {
      const Rows<float> out = held_.grad_projected.from(row, column);
      attention_.propagate(heads, held_.grad_mixed.from(row, column), out,
                           out.from(0, model_.hidden), out.from(0, 2 * model_.hidden));
    });
    each_block([&](int64_t at, int64_t rows) {
      const Rows<float> grad = held_.grad_states.from(at);
      pull(kProject, own.states[kAttention].from(at), held_.grad_projected.from(at), at, rows,
           {Finish::add, grad, grad});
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
    const Rows<float> states = held_.layers.back().states[kBranches], out = held_.grad_states;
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
