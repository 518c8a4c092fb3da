// Python bindings of the encoder. It keeps the instruction set that was chosen when it was made.
// Only module.cpp includes this: a source of its own would compile pybind11 a second time.
// For the same reason its arguments are of plain types.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "binding.h"
#include "cpu/isa.h"
#include "encoder/encoder.h"

#ifdef FASTFS_X86
#include <cpuid.h>
#define FASTFS_FOR_ISA(name) \
  std::array{baseline::name, avx2::name, avx512::name}[static_cast<int>(current_isa())]
#else
#define FASTFS_FOR_ISA(name) baseline::name
#endif

namespace py = pybind11;

namespace fastfs {
namespace {

bool has_vnni() {
#ifdef FASTFS_VNNI
  const bool wide = current_isa() == Isa::avx512;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, wide ? 0 : 1, &a, &b, &c, &d) && (wide ? c >> 11 : a >> 4) & 1;
#else
  return false;
#endif
}

// Those that run here, from the fastest down.
std::vector<std::string> int8_multipliers() {
  std::vector<std::string> names;
  if (current_isa() != Isa::baseline && has_vnni()) names.push_back("vnni");
  if (current_isa() != Isa::baseline) names.push_back("maddubs");
  if (has_dotprod()) names.push_back("dotprod");
  names.push_back("portable");
  return names;
}

Multiplier multiplier_named(const std::string& name) {
  if (name == "float32") return Multiplier::float32;
  if (name == "portable") return Multiplier::portable;
  if (name == "maddubs" && current_isa() != Isa::baseline) return Multiplier::maddubs;
  if (name == "vnni" && current_isa() != Isa::baseline && has_vnni()) return Multiplier::vnni;
  if (name == "dotprod" && has_dotprod()) return Multiplier::dotprod;
  throw std::invalid_argument("this processor has no multiplier of that name");
}

Pooling pooling_named(const std::string& name) {
  if (name == "mean") return Pooling::mean;
  if (name == "cls") return Pooling::cls;
  if (name == "max") return Pooling::max;
  if (name == "last") return Pooling::last;
  throw std::invalid_argument("there is no pooling of that name");
}

Activation activation_named(const std::string& name) {
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_tanh") return Activation::gelu_tanh;
  if (name == "silu") return Activation::silu;
  throw std::invalid_argument("there is no activation of that name");
}

// Lets Python handle its signals, such as Ctrl-C, while the thread that made this runs without it.
class Signals {
 public:
  bool raised() {
    constexpr std::chrono::milliseconds kInterval{100};
    if (!raised_ && std::this_thread::get_id() == owner_ && Clock::now() - asked_ > kInterval) {
      const py::gil_scoped_acquire gil;
      raised_ = PyErr_CheckSignals() != 0;
      asked_ = Clock::now();
    }
    return raised_;
  }
  void rethrow() const {
    if (raised_) throw py::error_already_set();
  }

 private:
  using Clock = std::chrono::steady_clock;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point asked_ = Clock::now();
  std::atomic<bool> raised_{false};
};

// `affines` has two tensors for the first norm, for the last, and then for all in each
// LayerWeights.
Encoder* make(Array words, Array positions, Array distance_bias, Array frequencies, Array attention,
              const py::list& affines, int64_t heads, int64_t key_heads, double word_scale,
              double epsilon, bool centred, const std::string& activation, int64_t padding_id,
              const std::string& pooling, bool trains, const std::string& multiplier, int threads) {
  size_t taken = 0;
  const auto next = [&] { return py::object(affines[taken++]).cast<Array>(); };
  EncoderWeights weights{words, positions, distance_bias, frequencies, attention};
  weights.first_norm = {next(), next()};
  weights.last_norm = {next(), next()};
  weights.heads = heads, weights.key_heads = key_heads, weights.padding_id = padding_id;
  weights.word_scale = word_scale, weights.epsilon = epsilon, weights.centred = centred;
  weights.activation = activation_named(activation), weights.pooling = pooling_named(pooling);
  weights.trains = trains;
  while (taken < affines.size()) {
    LayerWeights& layer = weights.layers.emplace_back();
    for (Affine& linear : layer.linears) linear = {next(), next()};
    for (Affine& norm : layer.norms) norm = {next(), next()};
  }
  const py::gil_scoped_release release;
  return FASTFS_FOR_ISA(make_encoder)(weights, multiplier_named(multiplier), threads).release();
}

template <auto Pass, class... Arrays>
void run_pass(const Encoder& encoder, Array ids, Array offsets, Array updates, uint32_t skipped,
              Arrays... arrays, Array seconds, int threads) {
  Signals signals;
  {
    const py::gil_scoped_release release;
    const auto interrupted = [&] { return signals.raised(); };
    (encoder.*Pass)({ids, offsets, updates, skipped, seconds, threads, interrupted}, arrays...);
  }
  signals.rethrow();
}

void bind_encoder(py::module_& module) {
  module.def("int8_multipliers", int8_multipliers);
  module.def("multiplier_agrees", [](const std::string& name) {
    return FASTFS_FOR_ISA(agrees)(multiplier_named(name));
  });
  py::class_<Encoder>(module, "Encoder")
      .def(py::init(&make), py::keep_alive<1, 2>())
      .def("forward", run_pass<&Encoder::forward, Array>)
      .def("backward", run_pass<&Encoder::backward, Array, Array>);
}

}  // namespace
}  // namespace fastfs
