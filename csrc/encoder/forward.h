// One thread's part in the forward pass of a group of documents.
#pragma once

#include "cpu/attention.h"
#include "encoder/activations.h"
#include "encoder/crew.h"
#include "encoder/ordered_sum.h"

FASTFS_ISA_BEGIN

// Documents [first, last), and their place in the order in which groups are taken.
struct Group {
  int64_t first, last, tokens, turn;
};

// What all the threads of a call share.
struct Job {
  const Model& model;
  const EncoderCall& call;
  const Factors& updates;
  int64_t longest;      // of the documents
  Array pooled;         // [documents, hidden]: the output, or its gradient
  OrderedSum gradient;  // of the updates, in a backward pass
  std::atomic<bool> failed{false};

  bool abandoned() const { return failed || call.interrupted(); }
};

// After an interruption its steps are taken but do nothing.
class Forward {
 public:
  // What the members of a crew share.
  struct Held : Activations {
    Held(const Job& job, int64_t tokens)
        : Activations(job.model, tokens, job.updates.rank, false) {}
  };

  Forward(Job& job, Crew& crew, Activations& held)
      : member(crew, job.call.seconds.present),
        job_(job),
        model_(job.model),
        held_(held),
        offsets_(job.call.offsets.at<int64_t>()),
        attention_(job.longest, model_.hidden / model_.heads),
        rotated_(row_length(model_.widest())) {}

  void run(const Group& group) {
    run_layers(group);
    each(kPool, documents(), [&](int64_t document) { pool(document); });
  }

  Member member;

 protected:
  void run_layers(const Group& group) {
    group_ = group;
    each(kEmbed, documents(), [&](int64_t document) { embed(document); });
    for (size_t layer = 0; layer < model_.layers.size(); ++layer) run_layer(layer);
  }

  int64_t documents() const { return group_.last - group_.first; }

  // The first row of one of the documents in hand.
  int64_t start(int64_t document) const {
    return offsets_[group_.first + document] - offsets_[group_.first];
  }

  // The first and the end of the rows that a document's vector is pooled from.
  std::pair<int64_t, int64_t> pooled_rows(int64_t document) const {
    const int64_t end = start(document + 1);
    const int64_t begin = std::min(start(document) + job_.call.skipped, end - 1);
    return {begin, model_.pooling == Pooling::cls ? begin + 1 : end};
  }

  template <class Body>
  void each(Stage stage, int64_t count, const Body& body) {
    member.share(stage, count, [&](int64_t i, int64_t end) {
      for (; i < end && !stopped_; ++i) body(i);
    });
  }

  // Calls body(first, rows) on even blocks of the group's rows.
  template <class Body>
  void each_block(const Body& body) {
    const int64_t tokens = group_.tokens;
    const int64_t block = round_up(divide_up(tokens, divide_up(tokens, kBlockRows)), kTileRows);
    for (int64_t at = 0; at < tokens; at += block) body(at, std::min(block, tokens - at));
  }

  // Calls body(row, column, heads) on each head of each document, which starts there in `mixed`.
  template <class Body>
  void each_head(Rows<float> projected, const Body& body) {
    each(kAttend, documents() * model_.heads, [&](int64_t item) {
      const int64_t document = item % documents(), head = item / documents();
      const int64_t row = start(document), column = head * attention_.width;
      const Rows<float> own = projected.from(row, column);
      const float* bias =
          model_.bias_centre < 0 ? nullptr : model_.distance_bias[head] + model_.bias_centre;
      body(row, column,
           Heads<float>{own, own.from(0, model_.hidden), own.from(0, 2 * model_.hidden),
                        start(document + 1) - row, bias});
    });
  }

  // Sets `reduced` [rank, rows] to factor [rank, width] times from [rows, width] transposed.
  void reduce(Rows<float> from, int64_t rows, int64_t width, Rows<float> factor,
              Rows<float> reduced) {
    const int64_t rank = job_.updates.rank;
    member.share(kUpdate, rank ? rows : 0, [&](int64_t begin, int64_t end) {
      Product<float> how;
      how.by_column = true;
      dots(from.from(begin), factor, reduced.from(0, begin), {end - begin, rank, width}, how);
    });
  }

  // The product of a block of rows with `linear`, plus reduced^T factor.
  void multiply(const Linear& linear, Rows<float> from, int64_t rows, Rows<float> reduced,
                Rows<float> factor, const Output& out) {
    stopped_ = stopped_ || job_.abandoned();
    Input input{{reinterpret_cast<Word*>(from.base), from.stride},
                nullptr,
                job_.updates.rank,
                reduced,
                factor};
    if (model_.quantised) {
      input.rows = held_.bytes, input.scales = held_.scales;
      each(kQuantise, rows, [&](int64_t row) {
        held_.scales[row] = quantise<false>(from[row], round_up(linear.inputs(), kRowStep),
                                            rotated_.data(), held_.bytes[row]);
      });
    }
    member.share(kProduct, linear.panels(), [&](int64_t begin, int64_t end) {
      if (!stopped_) linear.apply(input, rows, begin, end, out);
    });
  }

  Job& job_;
  const Model& model_;
  Activations& held_;
  bool stopped_ = false;

 private:
  void run_layer(int64_t number) {
    const Layer& layer = model_.layers[number];
    const LayerRows& own = held_.layers[number];
    const auto apply = [&](Part part, Rows<float> from, int64_t at, int64_t rows, Output out) {
      const Rows<float> reduced = own.reduced[part].from(0, at);
      reduce(from, rows, model_.inputs(part), job_.updates.down(number, part), reduced);
      multiply(layer.linears[part], from, rows, reduced, job_.updates.up(number, part), out);
    };
    // A branch's last product is added to its input, and the sum is normalised.
    const auto close = [&](Branch branch, Part part, Rows<float> from, int64_t at, int64_t rows) {
      const Rows<float> sums = own.sums[branch].from(at);
      apply(part, from, at, rows, {Finish::add, sums, own.states[branch].from(at)});
      each(kNormalise, rows, [&](int64_t row) {
        own.inverses[branch][at + row] =
            layer.norms[branch].apply(sums[row], own.states[branch + 1][at + row]);
      });
    };

    each_block([&](int64_t at, int64_t rows) {
      apply(kProject, own.states[kAttention].from(at), at, rows,
            {Finish::set, own.projected.from(at)});
    });
    each_head(own.projected, [&](int64_t row, int64_t column, const Heads<float>& heads) {
      attention_.attend(heads, own.mixed.from(row, column));
    });
    each_block([&](int64_t at, int64_t rows) {
      close(kAttention, kMerge, own.mixed.from(at), at, rows);
      apply(kExpand, own.states[kFeedForward].from(at), at, rows,
            {Finish::gelu, held_.wide, own.expanded.from(at)});
      close(kFeedForward, kContract, held_.wide, at, rows);
    });
  }

  void embed(int64_t document) {
    const int64_t* ids = job_.call.ids.at<int64_t>(offsets_[group_.first]);
    const Rows<float> states = held_.layers[0].states[0];
    for (int64_t row = start(document), count = model_.padding_id; row < start(document + 1);
         ++row) {
      const float* word = model_.words.at<float>(ids[row]);
      const float* position = model_.positions[ids[row] == model_.padding_id ? ids[row] : ++count];
      float* state = states[row];
      for (int64_t i = 0; i < model_.hidden; i += kFloats) {
        store(state + i, load(word + i, lanes_left<float>(i, model_.hidden)) + load(position + i));
      }
      std::fill(state + model_.hidden, state + states.stride, 0);  // of an earlier NaN
      model_.norm.apply(state, state);
    }
  }

  void pool(int64_t document) {
    const int64_t hidden = model_.hidden;
    const auto [begin, end] = pooled_rows(document);
    const Rows<float> states = held_.layers.back().states[kBranches];
    float* out = job_.pooled.at<float>(group_.first + document);
    std::copy_n(states[begin], hidden, out);
    for (int64_t row = begin + 1; row < end; ++row) {
      for (int64_t i = 0; i < hidden; i += kFloats) {
        const int count = lanes_left<float>(i, hidden);
        const Floats old = load(out + i, count), x = load(states[row] + i);
        store(out + i, model_.pooling == Pooling::max ? at_least<float>(x, old) : old + x, count);
      }
    }
    for (int64_t i = 0; i < hidden && model_.pooling == Pooling::mean; ++i) out[i] /= end - begin;
  }

  const int64_t* offsets_;
  Attention<float> attention_;
  Buffer<float> rotated_;
  Group group_{};
};

FASTFS_ISA_END
