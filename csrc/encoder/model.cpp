// The forward pass. Nothing is padded: a thread takes a few whole documents through all the layers,
// so their activations stay in its cache. With too few documents for that, threads share each step.
#include <mutex>

#include "cpu/attention.h"
#include "encoder/crew.h"
#include "encoder/linear.h"

FASTFS_ISA_BEGIN
namespace {

// Room for whole panels and quantised rows, and an odd number of cache lines a row, so that a
// column's items spread over the cache.
int64_t row_length(int64_t items) { return round_up(items, kRowStep) + 16; }

Matrix<float> copy_of(const Array& array, int64_t spare = 0) {
  Matrix<float> made(array.size[0], array.size[1] + spare);
  copy<float>(rows_of<float>(array), made, array.size[0], array.size[1]);
  return made;
}

class Norm {
 public:
  Norm(const Affine& affine, int64_t width, float epsilon)
      : width_(width), epsilon_(epsilon), terms_(2, width) {
    for (int i = 0; i < 2; ++i) {
      affine[i].expect<float>("a layer norm", {width});
      std::copy_n(affine[i].at<float>(), width, terms_[i]);
    }
  }

  // The row is zero past its width, and stays so.
  void apply(float* row) const {
    const int64_t padded = round_up(width_, 16);
    const float *const scales = terms_[0], *const shifts = terms_[1];
    const float mean = sum_of(padded, [&](int64_t i) { return load(row + i); }) / width_;
    std::fill(row + width_, row + padded, mean);
    const float squares = sum_of(padded, [&](int64_t i) {
      const Floats centred = load(row + i) - mean;
      return centred * centred;
    });
    const float inverse = 1 / std::sqrt(squares / width_ + epsilon_);
    for (int64_t i = 0; i < padded; i += kFloats) {
      store(row + i,
            fma<float>((load(row + i) - mean) * inverse, load(scales + i), load(shifts + i)));
    }
  }

 private:
  int64_t width_;
  float epsilon_;
  Matrix<float> terms_;
};

struct Layer {
  Linear project, merge, expand, contract;
  Norm merge_norm, contract_norm;
};

struct Model : Encoder {
  Model(const EncoderWeights& weights, Multiplier multiplier, int threads);
  void encode(const EncoderCall& call) const override;

  bool quantised;
  int64_t hidden, inner, heads, padding_id, longest;
  Array words;
  Matrix<float> positions, distance_bias;
  int64_t bias_centre;  // -1 without a bias
  Norm norm;
  std::vector<Layer> layers;
  Buffer<Word> packed{0};
};

// The activations of some documents, which a crew shares.
struct Activations {
  Activations(const Model& model, int64_t tokens)
      : states(tokens, row_length(model.hidden)),
        wide(tokens, row_length(std::max(3 * model.hidden, model.inner))),
        mixed(tokens, row_length(model.hidden)),
        bytes(model.quantised * kBlockRows, row_length(std::max(model.hidden, model.inner)) / 4) {}

  Matrix<float> states;
  Matrix<float> wide;  // queries, keys and values, and later the feed-forward layer's outputs
  Matrix<float> mixed;
  Matrix<Word> bytes;
  float scales[kBlockRows];
};

// One thread's part in a call.
class Worker {
 public:
  Worker(const Model& model, const EncoderCall& call, Crew& crew, Activations& held,
         int64_t longest)
      : member(crew, call.seconds.present),
        model_(model),
        call_(call),
        held_(held),
        offsets_(call.offsets.at<int64_t>()),
        attention_(longest, model.hidden / model.heads),
        rotated_(row_length(std::max(model.hidden, model.inner))) {}

  // Encodes documents [first, last). After an interruption its steps are taken but do nothing.
  void run(int64_t first, int64_t last) {
    first_ = first;
    const int64_t hidden = model_.hidden, tokens = start(last - first);
    const int64_t block = round_up(divide_up(tokens, divide_up(tokens, kBlockRows)), kTileRows);
    each(kEmbed, last - first, [&](int64_t document) { embed(document); });
    for (const Layer& layer : model_.layers) {
      for (int64_t at = 0; at < tokens; at += block) {
        const int64_t rows = std::min(block, tokens - at);
        apply(layer.project, held_.states.from(at), rows, hidden, Finish::set, held_.wide.from(at));
      }
      each(kAttend, (last - first) * model_.heads,
           [&](int64_t item) { attend(item % (last - first), item / (last - first)); });
      for (int64_t at = 0; at < tokens; at += block) {
        const int64_t rows = std::min(block, tokens - at);
        const Rows<float> states = held_.states.from(at);
        apply(layer.merge, held_.mixed.from(at), rows, hidden, Finish::add, states);
        each(kNormalise, rows, [&](int64_t row) { layer.merge_norm.apply(states[row]); });
        apply(layer.expand, states, rows, hidden, Finish::gelu, held_.wide);
        apply(layer.contract, held_.wide, rows, model_.inner, Finish::add, states);
        each(kNormalise, rows, [&](int64_t row) { layer.contract_norm.apply(states[row]); });
      }
    }
    each(kPool, last - first, [&](int64_t document) { pool(document); });
  }

  Member member;

 private:
  // The first row of one of the documents in hand.
  int64_t start(int64_t document) const { return offsets_[first_ + document] - offsets_[first_]; }

  template <class Body>
  void each(Stage stage, int64_t count, const Body& body) {
    member.share(stage, count, [&](int64_t i, int64_t end) {
      for (; i < end && !stopped_; ++i) body(i);
    });
  }

  void apply(const Linear& linear, Rows<float> from, int64_t rows, int64_t width, Finish finish,
             Rows<float> out) {
    stopped_ = stopped_ || call_.interrupted();
    Input input{{reinterpret_cast<Word*>(from.base), from.stride}, nullptr};
    if (model_.quantised) {
      input = {held_.bytes, held_.scales};
      each(kQuantise, rows, [&](int64_t row) {
        held_.scales[row] = quantise<false>(from[row], round_up(width, kRowStep), rotated_.data(),
                                            held_.bytes[row]);
      });
    }
    member.share(kProduct, linear.panels(), [&](int64_t begin, int64_t end) {
      if (!stopped_) linear.apply(input, rows, begin, end, finish, out);
    });
  }

  void embed(int64_t document) {
    const int64_t* ids = call_.ids.at<int64_t>(offsets_[first_]);
    for (int64_t row = start(document), count = model_.padding_id; row < start(document + 1);
         ++row) {
      const float* word = model_.words.at<float>(ids[row]);
      const float* position = model_.positions[ids[row] == model_.padding_id ? ids[row] : ++count];
      float* state = held_.states[row];
      for (int64_t i = 0; i < model_.hidden; i += kFloats) {
        store(state + i, load(word + i, lanes_left<float>(i, model_.hidden)) + load(position + i));
      }
      std::fill(state + model_.hidden, state + held_.states.stride, 0);  // of an earlier NaN
      model_.norm.apply(state);
    }
  }

  void attend(int64_t document, int64_t head) {
    const int64_t row = start(document), column = head * attention_.width;
    const Rows<float> own = held_.wide.from(row, column);
    const Heads<float> heads{
        own, own.from(0, model_.hidden), own.from(0, 2 * model_.hidden), start(document + 1) - row,
        model_.bias_centre < 0 ? nullptr : model_.distance_bias[head] + model_.bias_centre};
    attention_.attend(heads, held_.mixed.from(row, column));
  }

  void pool(int64_t document) {
    const int64_t hidden = model_.hidden, end = start(document + 1);
    const int64_t begin = std::min(start(document) + call_.skipped, end - 1);
    float* out = call_.out.at<float>(first_ + document);
    std::copy_n(held_.states[begin], hidden, out);
    for (int64_t row = begin + 1; row < end && call_.pooling != Pooling::cls; ++row) {
      for (int64_t i = 0; i < hidden; i += kFloats) {
        const int count = lanes_left<float>(i, hidden);
        const Floats old = load(out + i, count), x = load(held_.states[row] + i);
        store(out + i, call_.pooling == Pooling::max ? at_least<float>(x, old) : old + x, count);
      }
    }
    for (int64_t i = 0; i < hidden && call_.pooling == Pooling::mean; ++i) out[i] /= end - begin;
  }

  const Model& model_;
  const EncoderCall& call_;
  Activations& held_;
  const int64_t* offsets_;
  Attention<float> attention_;
  Buffer<float> rotated_;
  int64_t first_ = 0;
  bool stopped_ = false;
};

Model::Model(const EncoderWeights& weights, Multiplier multiplier, int threads)
    : quantised(multiplier != Multiplier::float32),
      hidden(weights.words.size[1]),
      inner(weights.layers[0][kExpand][0].size[0]),
      heads(weights.heads),
      padding_id(weights.padding_id),
      longest(weights.positions.size[0] - padding_id - 1),
      words(weights.words),
      positions(copy_of(weights.positions)),
      distance_bias(copy_of(weights.distance_bias, kFloats)),  // lanes past the last query read on
      bias_centre(weights.distance_bias.present ? weights.positions.size[0] - 1 : -1),
      norm(weights.norm, hidden, weights.epsilon) {
  int64_t size = 0;
  for (const auto& parts : weights.layers) {
    layers.push_back({{3 * hidden, hidden, multiplier},
                      {hidden, hidden, multiplier},
                      {inner, hidden, multiplier},
                      {hidden, inner, multiplier},
                      Norm(parts[kMergeNorm], hidden, weights.epsilon),
                      Norm(parts[kContractNorm], hidden, weights.epsilon)});
    const Layer& last = layers.back();
    size += last.project.words() + last.merge.words() + last.expand.words() + last.contract.words();
  }
  packed = Buffer<Word>(size);
  Word* storage = packed.data();
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto pack = [&](Linear& linear, Part part) {
      linear.pack(weights.layers[i][part], storage, threads);
      storage += linear.words();
    };
    pack(layers[i].project, kProject), pack(layers[i].merge, kMerge);
    pack(layers[i].expand, kExpand), pack(layers[i].contract, kContract);
  }
}

// Where each group of documents starts. A group is one document, or up to `room` tokens.
std::vector<int64_t> cut_groups(const Ragged& ragged, int64_t room) {
  std::vector<int64_t> starts{0};
  for (int64_t i = 1; i < ragged.documents; ++i) {
    if (ragged.offsets[i + 1] - ragged.offsets[starts.back()] > room) starts.push_back(i);
  }
  starts.push_back(ragged.documents);
  return starts;
}

void Model::encode(const EncoderCall& call) const {
  constexpr int kLargestCrew = 12;
  const Ragged ragged(call.offsets, call.ids.size[0]);
  call.ids.required().expect<int64_t>("ids", {call.ids.size[0]});
  call.out.required().expect_dense<float>("out", {ragged.documents, hidden});
  call.seconds.expect<double>("seconds", {kStages});
  check_ids(call.ids.at<int64_t>(), ragged.first_token(), ragged.end_token(), words.size[0]);
  int64_t length = 0, room = 0;
  for (int64_t i = 0; i < ragged.documents; ++i) {
    length = std::max(length, ragged.length(i));
    if (ragged.length(i) > 0 && ragged.length(i) <= longest) continue;
    throw std::invalid_argument("a document must have 1 to " + std::to_string(longest) + " tokens");
  }
  if (ragged.documents == 0) return;

  const std::vector<int64_t> starts = cut_groups(ragged, kBlockRows);
  const int64_t groups = starts.size() - 1;
  for (int64_t i = 0; i < groups; ++i) {
    room = std::max(room, ragged.offsets[starts[i + 1]] - ragged.offsets[starts[i]]);
  }
  // Threads form as many crews as there are groups to keep busy.
  const int threads = std::max(call.threads, 1);
  const int size = std::clamp<int64_t>(threads / groups, 1, kLargestCrew);
  const int64_t crews = std::min<int64_t>(groups, threads / size);
  std::vector<Crew> shared(size > 1 ? crews : 0);
  std::vector<Activations> held;
  for (Crew& crew : shared) crew.size = size, held.emplace_back(*this, room);
  std::atomic<int64_t> next{0};
  std::mutex timing;
  auto work = [&] {
    const auto report = [&](const Worker& worker) {
      const std::lock_guard<std::mutex> lock(timing);
      for (int i = 0; i < kStages * call.seconds.present; ++i) {
        *call.seconds.at<double>(i) += worker.member.seconds[i];
      }
    };
    if (size > 1) {
      for (int64_t seat; (seat = next++) < crews * size;) {
        const int64_t i = seat % crews;
        Worker worker(*this, call, shared[i], held[i], length);
        worker.run(starts[i], starts[i + 1]);
        report(worker);
      }
      return;
    }
    Crew alone;
    Activations own(*this, room);
    Worker worker(*this, call, alone, own, length);
    for (int64_t i; !call.interrupted() && (i = next++) < groups;)
      worker.run(starts[i], starts[i + 1]);
    report(worker);
  };
  run_workers(
      threads, crews * size, [](void* each) { (*static_cast<decltype(work)*>(each))(); }, &work);
}

}  // namespace

std::unique_ptr<Encoder> make_encoder(const EncoderWeights& weights, Multiplier multiplier,
                                      int threads) {
  const int64_t hidden = weights.words.size[1], positions = weights.positions.size[0];
  bool whole = weights.words.data && weights.positions.data && !weights.layers.empty() &&
               weights.norm[0].data && weights.norm[1].data;
  for (const auto& parts : weights.layers) {
    for (const Affine& part : parts) whole = whole && part[0].data && part[1].data;
  }
  if (!whole || weights.heads < 1 || hidden % weights.heads || weights.padding_id < -1 ||
      weights.padding_id >= positions - 1) {
    throw std::invalid_argument("the encoder's weights are empty, or its sizes do not fit");
  }
  weights.words.expect<float>("words", {weights.words.size[0], hidden});
  weights.positions.expect<float>("positions", {positions, hidden});
  weights.distance_bias.expect<float>("distance_bias", {weights.heads, 2 * positions - 1});
  return std::make_unique<Model>(weights, multiplier, threads);
}

FASTFS_ISA_END
