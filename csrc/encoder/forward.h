// One thread's part in the forward pass of a group of documents.
#pragma once

#include "encoder/activations.h"
#include "encoder/attention16.h"
#include "encoder/crew.h"
#include "encoder/ordered_sum.h"
#include "encoder/rotary.h"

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
  int64_t longest;               // of the documents
  int64_t median;                // of the groups' tokens
  Array pooled;                  // [documents, hidden]: the output, or its gradient
  OrderedSum gradient;           // of the updates, in a backward pass
  std::vector<Rotary> rotaries;  // by a Layer's kind
  std::atomic<bool> failed{false};

  bool abandoned() const { return failed || call.interrupted(); }
};

// After an interruption its steps are taken but do nothing.
class Forward {
 public:
  // What the members of a crew share.
  struct Held : Activations {
    Held(const Job& job, int64_t tokens)
        : Activations(job.model, tokens, job.updates.rank, Keep::nothing) {}
  };

  static Keep keep_for(const Job&, int64_t) { return Keep::nothing; }

  Forward(Job& job, Crew& crew, Activations& held)
      : member(crew, job.call.seconds.present),
        job_(job),
        model_(job.model),
        held_(held),
        scratch_(1, model_.hidden),
        head_(1, model_.head_width),
        offsets_(job.call.offsets.at<int64_t>()),
        attention_(job.longest, model_.head_width, model_.multiplier),
        rotated_(row_length(model_.widest())) {}

  void run(const Group& group) {
    run_layers(group);
    each(kPool, documents(), [&](int64_t document) { pool(document); });
  }

  Member member;

 protected:
  void run_layers(const Group& group) {
    group_ = group, narrowed_ = false;
    each(kEmbed, documents(), [&](int64_t document) { embed(document); });
    for (size_t layer = 0; layer < model_.layers.size(); ++layer) run_layer(layer);
    if (!model_.last_norm) return;
    each(kNormalise, group_.tokens, [&](int64_t row) {
      held_.last_inverses[row] =
          model_.last_norm.apply(held_.layers.back().states[kBranches][row], held_.last[row]);
    });
  }

  void run_layer(int64_t number) {
    const Layer& layer = model_.layers[number];
    const LayerRows& own = held_.layers[number];
    each_block([&](int64_t at, int64_t rows) {
      apply(number, kProject, open(number, kAttention, at, rows), at, rows,
            {Finish::set, own.projected.from(at)});
      if (!layer.norms[kQueryNorm] && !model_.rotary_kinds) return;
      each(kNormalise, rows, [&](int64_t row) { place_heads(layer, own, at + row); });
    });
    const bool narrows = held_.keep == Keep::nothing && &layer == &model_.layers.back() &&
                         (model_.pooling == Pooling::cls || model_.pooling == Pooling::last);
    each_head(number, 1, [&](int64_t document, int64_t head, const Heads<float>& heads) {
      const int64_t row = start(document), only = narrows ? pooled_rows(document).first - row : -1;
      attention_.attend(heads, own.mixed.from(row, head * model_.head_width), only);
    });
    if (narrows) keep_pooled_rows(own);
    each_block([&](int64_t at, int64_t rows) {
      close(number, kAttention, own.mixed.from(at), at, rows);
      const Rows<float> input = open(number, kFeedForward, at, rows);
      const Rows<float> wide = own.gated.base ? own.gated.from(at) : held_.wide;
      const auto activate = static_cast<Finish>(model_.activation);
      if (model_.gated()) {
        apply(number, kGate, input, at, rows, {activate, wide, own.gates.from(at)});
        apply(number, kExpand, input, at, rows, {Finish::multiply, wide, own.expanded.from(at)},
              /*quantised=*/true);
      } else {
        apply(number, kExpand, input, at, rows, {activate, wide, own.expanded.from(at)});
      }
      close(number, kFeedForward, wide, at, rows);
    });
  }

  int64_t documents() const { return group_.last - group_.first; }

  // The first row of one of the documents in hand.
  int64_t start(int64_t document) const {
    return offsets_[group_.first + document] - offsets_[group_.first];
  }

  // The first and the end of the rows that a document's vector is pooled from.
  std::pair<int64_t, int64_t> pooled_rows(int64_t document) const {
    if (narrowed_) return {document, document + 1};
    const int64_t end = start(document + 1);
    if (model_.pooling == Pooling::last) return {end - 1, end};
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

  // The columns of `projected` at which a head's query, key and value start.
  std::array<int64_t, 3> columns_of(int64_t head) const {
    const int64_t key = model_.heads + head / (model_.heads / model_.key_heads);
    const int64_t width = model_.head_width;
    return {head * width, key * width, (key + model_.key_heads) * width};
  }

  // Calls body(document, head, its rows) on each head of each document. One thread takes each
  // `together` heads, in order.
  template <class Body>
  void each_head(int64_t layer, int64_t together, const Body& body) {
    each(kAttend, documents() * model_.heads / together, [&](int64_t item) {
      const int64_t document = item % documents(), first = item / documents() * together;
      const int64_t row = start(document);
      const Rows<float> own = held_.layers[layer].projected.from(row);
      for (int64_t head = first; head < first + together; ++head) {
        const auto [query, key, value] = columns_of(head);
        const float* bias =
            model_.bias_centre < 0 ? nullptr : model_.distance_bias[head] + model_.bias_centre;
        body(document, head,
             Heads<float>{own.from(0, query), own.from(0, key), own.from(0, value),
                          start(document + 1) - row, bias, model_.layers[layer].reach});
      }
    });
  }

  // Calls body(norm, head, its first column, the same in `standard_heads`) for a layer's norms of
  // queries and keys.
  template <class Body>
  void each_head_norm(const Layer& layer, const Body& body) const {
    const int64_t width = model_.head_width;
    for (int64_t head = 0; layer.norms[kQueryNorm] && head < model_.heads + model_.key_heads;
         ++head) {
      const Norm& norm = layer.norms[head < model_.heads ? kQueryNorm : kKeyNorm];
      body(norm, head, head * width, head * round_up(width, 16));
    }
  }

  // Turns a token's queries and keys by its position, or their gradients back.
  void turn(const Layer& layer, Rows<float> projected, int64_t row, float sign) const {
    if (!model_.rotary_kinds) return;
    job_.rotaries[layer.kind].turn(projected[row], model_.heads + model_.key_heads,
                                   held_.positions[row], sign);
  }

  // out = a + b, for rows of the states' width.
  void add_rows(const float* a, const float* b, float* out) const {
    for (int64_t i = 0; i < model_.hidden; i += kFloats) store(out + i, load(a + i) + load(b + i));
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

  // The product of a block of rows with `linear`, plus reduced^T factor. If they are
  // `quantised`, the last product had the same rows.
  void multiply(const Linear& linear, Rows<float> from, int64_t rows, Rows<float> reduced,
                Rows<float> factor, const Output& out, bool quantised = false) {
    stopped_ = stopped_ || job_.abandoned();
    Input input{{reinterpret_cast<Word*>(from.base), from.stride},
                nullptr,
                job_.updates.rank,
                reduced,
                factor};
    if (model_.quantised) {
      input.rows = held_.bytes, input.scales = held_.scales;
      each(kQuantise, quantised ? 0 : rows, [&](int64_t row) {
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
  const Matrix<float> scratch_, head_;  // one row of the states' width, and one of a head's

 private:
  // One of a layer's linear parts, on the block of `rows` rows that is `at` that row of the group.
  void apply(int64_t layer, Part part, Rows<float> from, int64_t at, int64_t rows, Output out,
             bool quantised = false) {
    const Rows<float> reduced = held_.layers[layer].reduced[part].from(0, at);
    reduce(from, rows, model_.inputs(part), job_.updates.down(layer, part), reduced);
    multiply(model_.layers[layer].linears[part], from, rows, reduced, job_.updates.up(layer, part),
             out, quantised);
  }

  // A block of a branch's input, normalised if the branch begins so.
  Rows<float> open(int64_t layer, Branch branch, int64_t at, int64_t rows) {
    const LayerRows& own = held_.layers[layer];
    const int place = norm_at(branch, kInput);
    const Norm& norm = model_.layers[layer].norms[place];
    each(kNormalise, norm ? rows : 0, [&](int64_t i) {
      const int64_t row = at + i;
      // With its zeros, which wipe out any NaN that an earlier text left.
      std::copy_n(own.states[branch][row], own.states[branch].stride, own.standard[place][row]);
      own.inverses[place][row] = norm.apply(own.standard[place][row], own.inputs[branch][row]);
    });
    return own.inputs[branch].from(at);
  }

  // Adds a branch's last product to its states, with any norms of the product and of the sum.
  void close(int64_t layer, Branch branch, Rows<float> from, int64_t at, int64_t rows) {
    const LayerRows& own = held_.layers[layer];
    const std::vector<Norm>& norms = model_.layers[layer].norms;
    const int output = norm_at(branch, kOutput), sum = norm_at(branch, kSum);
    const Output added{Finish::add, own.standard[sum].from(at), own.states[branch].from(at)};
    apply(layer, branch == kAttention ? kMerge : kContract, from, at, rows,
          norms[output] ? Output{Finish::set, own.standard[output].from(at)} : added);
    each(kNormalise, norms[output] || norms[sum] ? rows : 0, [&](int64_t i) {
      const int64_t row = at + i;
      if (norms[output]) {
        own.inverses[output][row] = norms[output].apply(own.standard[output][row], scratch_[0]);
        add_rows(own.states[branch][row], scratch_[0], own.standard[sum][row]);
      }
      if (!norms[sum]) return;
      own.inverses[sum][row] =
          norms[sum].apply(own.standard[sum][row], own.states[branch + 1][row]);
    });
  }

  // After the last attention, only each document's pooled token counts. It moves to that row.
  void keep_pooled_rows(const LayerRows& own) {
    each(kPool, 1, [&](int64_t) {
      for (int64_t document = 0; document < documents(); ++document) {
        const int64_t row = pooled_rows(document).first;
        for (const Rows<float> rows : {own.mixed, own.states[kAttention]}) {
          if (row > document) std::copy_n(rows[row], rows.stride, rows[document]);
        }
      }
    });
    group_.tokens = documents(), narrowed_ = true;
  }

  // Normalises a token's queries and keys, and turns them by its position.
  void place_heads(const Layer& layer, const LayerRows& own, int64_t row) {
    each_head_norm(layer, [&](const Norm& norm, int64_t head, int64_t column, int64_t kept) {
      float* const standard = own.standard_heads.base ? own.standard_heads[row] + kept : head_[0];
      std::copy_n(own.projected[row] + column, model_.head_width, standard);
      own.inverses[kQueryNorm + head][row] = norm.apply(standard, head_[0]);
      std::copy_n(head_[0], model_.head_width, own.projected[row] + column);
    });
    turn(layer, own.projected, row, 1);
  }

  void embed(int64_t document) {
    const int64_t* ids = job_.call.ids.at<int64_t>(offsets_[group_.first]);
    const Rows<float> states = held_.layers[0].states[0];
    for (int64_t row = start(document), count = model_.padding_id; row < start(document + 1);
         ++row) {
      const float* word = model_.words.at<float>(ids[row]);
      held_.positions[row] = ids[row] == model_.padding_id ? ids[row] : ++count;
      float* state = states[row];
      for (int64_t i = 0; i < model_.hidden; i += kFloats) {
        store(state + i, load(word + i, lanes_left<float>(i, model_.hidden)) * model_.word_scale);
      }
      if (model_.has_positions) add_rows(state, model_.positions[held_.positions[row]], state);
      std::fill(state + model_.hidden, state + states.stride, 0);  // of an earlier NaN
      if (model_.first_norm) model_.first_norm.apply(state, state);
    }
  }

  void pool(int64_t document) {
    const int64_t hidden = model_.hidden;
    const auto [begin, end] = pooled_rows(document);
    const Rows<float> states = held_.last;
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
  Attention16 attention_;
  Buffer<float> rotated_;
  Group group_{};
  bool narrowed_ = false;  // by `keep_pooled_rows`
};

FASTFS_ISA_END
