// Packing a model, and sharing a call among threads. Nothing is padded: a thread takes a few whole
// documents through all the layers, so their activations stay in its cache. With too few documents
// for that, threads share each step.
#include <mutex>

#include "encoder/backward.h"

FASTFS_ISA_BEGIN
namespace {

Matrix<float> copy_of(const Array& array, int64_t spare = 0) {
  Matrix<float> made(array.size[0], array.size[1] + spare);
  copy<float>(rows_of<float>(array), made, array.size[0], array.size[1]);
  return made;
}

Affine transposed_weight(Array weight) {
  std::swap(weight.size[0], weight.size[1]);
  std::swap(weight.stride[0], weight.stride[1]);
  return {weight, {}};
}

int64_t head_width_of(const EncoderWeights& weights) {
  return weights.layers[0].linears[kMerge][0].size[1] / weights.heads;
}

// Checks what Linear and Norm do not. Every layer has the parts of the last, and no other norms.
void check(const EncoderWeights& weights) {
  const int64_t hidden = weights.words.size[1], positions = weights.positions.size[0];
  const int64_t layers = weights.layers.size(), kinds = weights.frequencies.size[0];
  bool fits = weights.words.data && layers > 0 && weights.heads > 0 && weights.key_heads > 0 &&
              weights.heads % weights.key_heads == 0 && head_width_of(weights) > 0 &&
              weights.padding_id >= -1 &&
              weights.padding_id < (weights.positions.present ? positions - 1 : 0) &&
              (kinds == 0 || head_width_of(weights) % 2 == 0);
  weights.attention.required().expect<int64_t>("attention", {layers, 3});
  for (int64_t i = 0; fits && i < layers; ++i) {
    const LayerWeights &layer = weights.layers[i], &last = weights.layers.back();
    const bool gated = last.linears[kGate][0].present;
    fits = gated || weights.activation == Activation::gelu;
    for (int part = 0; part < kParts; ++part) {
      fits &= bool(layer.linears[part][0].data) == (part != kGate || gated);
    }
    for (int norm = 0; norm < kNorms; ++norm) {
      const bool may_lack = norm == norm_at(kAttention, kInput) && !layer.norms[norm][0].present;
      fits &= may_lack || layer.norms[norm][0].present == last.norms[norm][0].present;
    }
    fits &= layer.norms[kQueryNorm][0].present == layer.norms[kKeyNorm][0].present;
    const int64_t* attention = weights.attention.at<int64_t>(i);
    for (int k = 0; k < 3; ++k) fits &= attention[k] >= 0 && attention[k] <= INT32_MAX;
    fits &= kinds == 0 || attention[2] < kinds;
  }
  if (!fits) {
    throw std::invalid_argument("the encoder's weights are empty, or its sizes do not fit");
  }
  weights.words.expect<float>("words", {weights.words.size[0], hidden});
  weights.positions.expect<float>("positions", {positions, hidden});
  weights.distance_bias.expect<float>("distance_bias", {weights.heads, 2 * positions - 1});
  weights.frequencies.expect<float>("frequencies", {kinds, head_width_of(weights) / 2});
}

// Checks a call's arguments, and returns the length of its longest document.
int64_t check(const Model& model, const EncoderCall& call, const Ragged& ragged) {
  call.ids.required().expect<int64_t>("ids", {call.ids.size[0]});
  call.updates.expect<float>("updates", {call.updates.size[0], Factors::columns(model)});
  call.seconds.expect<double>("seconds", {kStages});
  check_ids(call.ids.at<int64_t>(), ragged.first_token(), ragged.end_token(), model.words.size[0]);
  int64_t longest = 0;
  for (int64_t i = 0; i < ragged.documents; ++i) {
    longest = std::max(longest, ragged.length(i));
    if (ragged.length(i) > 0 && ragged.length(i) <= model.longest) continue;
    throw std::invalid_argument("a document must have 1 to " + std::to_string(model.longest) +
                                " tokens");
  }
  return longest;
}

// A group is one document, or up to `room` tokens. The largest come first, so that threads end
// together, and so that each group ends at about the time when its turn comes.
std::vector<Group> cut_groups(const Ragged& ragged, int64_t room) {
  std::vector<Group> groups;
  for (int64_t i = 0; i < ragged.documents; ++i) {
    if (groups.empty() || groups.back().tokens + ragged.length(i) > room) groups.push_back({i});
    groups.back().last = i + 1;
    groups.back().tokens += ragged.length(i);
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Group& a, const Group& b) { return a.tokens > b.tokens; });
  for (size_t i = 0; i < groups.size(); ++i) groups[i].turn = i;
  return groups;
}

// Takes every group through a Worker, which is Forward or Backward.
template <class Worker>
void run_groups(const Model& model, const EncoderCall& call, const Array& pooled,
                const Array& grad_updates) {
  constexpr int kLargestCrew = 12;
  const Ragged ragged(call.offsets, call.ids.size[0]);
  const int64_t longest = check(model, call, ragged);
  pooled.required().expect_dense<float>("the pooled vectors", {ragged.documents, model.hidden});
  if (ragged.documents == 0) return;
  const Factors updates(model, call.updates.size[0]);
  updates.read(call.updates);
  const std::vector<Group> groups = cut_groups(ragged, kBlockRows);
  const int64_t count = groups.size();
  Job job{model, call, updates, longest, groups[count / 2].tokens, pooled, {grad_updates, count}};
  for (int64_t kind = 0; kind < model.rotary_kinds; ++kind) {
    job.rotaries.emplace_back(model.frequencies[kind], model.head_width / 2, longest);
  }

  // Threads form as many crews as there are groups to keep busy.
  const int threads = std::max(call.threads, 1);
  const int size = std::clamp<int64_t>(threads / count, 1, kLargestCrew);
  const int64_t crews = std::min<int64_t>(count, threads / size);
  std::vector<Crew> shared(size > 1 ? crews : 0);
  std::vector<typename Worker::Held> held;
  for (Crew& crew : shared) crew.size = size, held.emplace_back(job, groups[held.size()].tokens);
  std::atomic<int64_t> next{0};
  std::mutex timing;
  const auto report = [&](const Worker& worker) {
    const std::lock_guard<std::mutex> lock(timing);
    for (int i = 0; i < kStages * call.seconds.present; ++i) {
      *call.seconds.at<double>(i) += worker.member.seconds[i];
    }
  };
  const auto in_crews = [&] {
    for (int64_t seat; (seat = next++) < crews * size;) {
      Worker worker(job, shared[seat % crews], held[seat % crews]);
      worker.run(groups[seat % crews]);
      report(worker);
    }
  };
  const auto alone = [&] {
    for (int64_t i = next++; i < count && !job.abandoned();) {
      Crew crew;
      typename Worker::Held own(job, groups[i].tokens);  // no later group is larger
      Worker worker(job, crew, own);
      do {
        worker.run(groups[i]);
      } while ((i = next++) < count && !job.abandoned() &&
               Worker::keep_for(job, groups[i].tokens) == own.keep);
      report(worker);
    }
  };
  auto work = [&] {
    try {
      size > 1 ? in_crews() : alone();
    } catch (...) {
      job.failed = true;  // or the others could wait for this thread's group
      throw;
    }
  };
  run_workers(
      threads, crews * size, [](void* each) { (*static_cast<decltype(work)*>(each))(); }, &work);
}

}  // namespace

Model::Model(const EncoderWeights& weights, Multiplier multiplier, int threads)
    : multiplier(multiplier),
      quantised(multiplier != Multiplier::float32),
      hidden(weights.words.size[1]),
      heads(weights.heads),
      key_heads(weights.key_heads),
      head_width(head_width_of(weights)),
      padding_id(weights.padding_id),
      longest(weights.positions.present ? weights.positions.size[0] - padding_id - 1 : INT32_MAX),
      word_scale(weights.word_scale),
      activation(weights.activation),
      pooling(weights.pooling),
      words(weights.words),
      positions(copy_of(weights.positions)),
      distance_bias(copy_of(weights.distance_bias, kFloats)),  // lanes past the last query read on
      frequencies(copy_of(weights.frequencies)),
      has_positions(weights.positions.present),
      rotary_kinds(weights.frequencies.size[0]),
      bias_centre(weights.distance_bias.present ? weights.positions.size[0] - 1 : -1),
      first_norm(weights.first_norm, hidden, weights),
      last_norm(weights.last_norm, hidden, weights),
      layers(weights.layers.size()) {
  const int64_t inner = weights.layers[0].linears[kExpand][0].size[0];
  const bool gated = weights.layers[0].linears[kGate][0].present;
  const int64_t shapes[kParts][2] = {{(heads + 2 * key_heads) * head_width, hidden},
                                     {hidden, heads * head_width},
                                     {inner, hidden},
                                     {inner * gated, hidden * gated},
                                     {hidden, inner}};
  int64_t size = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const auto& [outputs, inputs] : shapes) {
      size += layers[i].linears.emplace_back(outputs, inputs, multiplier).words();
      if (!weights.trains) continue;
      size += layers[i].transposes.emplace_back(inputs, outputs, multiplier).words();
    }
    for (int norm = 0; norm < kNorms; ++norm) {
      const int64_t width = norm < kQueryNorm ? hidden : head_width;
      layers[i].norms.emplace_back(weights.layers[i].norms[norm], width, weights);
    }
    const int64_t* attention = weights.attention.at<int64_t>(i);
    layers[i].reach = {attention[0], attention[1]}, layers[i].kind = attention[2];
  }

  // In the order in which they are read, since a panel's last tiles prefetch what follows it.
  packed = Buffer<Word>(size);
  Word* storage = packed.data();
  const auto pack = [&](Linear& linear, const Affine& affine) {
    if (linear.outputs()) linear.pack(affine, storage, threads);
    storage += linear.words();
  };
  const int64_t count = layers.size() * kParts;
  const auto given = [&](int64_t i) { return weights.layers[i / kParts].linears[i % kParts]; };
  for (int64_t i = 0; i < count; ++i) pack(layers[i / kParts].linears[i % kParts], given(i));
  for (int64_t i = count * weights.trains; i-- > 0;) {
    pack(layers[i / kParts].transposes[i % kParts], transposed_weight(given(i)[0]));
  }
}

void Model::forward(const EncoderCall& call, const Array& out) const {
  run_groups<Forward>(*this, call, out, {});
}

void Model::backward(const EncoderCall& call, const Array& grad, const Array& grad_updates) const {
  const int64_t rank = call.updates.size[0], columns = Factors::columns(*this);
  if (layers[0].transposes.empty() || rank == 0) {
    throw std::invalid_argument("a backward pass needs updates, and an encoder that trains");
  }
  grad_updates.required().expect_dense<float>("the updates' gradient", {rank, columns});
  std::fill_n(grad_updates.at<float>(), rank * columns, 0);
  run_groups<Backward>(*this, call, grad, grad_updates);
}

std::unique_ptr<Encoder> make_encoder(const EncoderWeights& weights, Multiplier multiplier,
                                      int threads) {
  check(weights);
  return std::make_unique<Model>(weights, multiplier, threads);
}

FASTFS_ISA_END
