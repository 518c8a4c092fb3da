// Python bindings of the encoder. It keeps the instruction set that was chosen when it was made.
#include "encoder/bindings.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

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
std::vector<Multiplier> int8_multipliers() {
  if (current_isa() == Isa::baseline) return {Multiplier::portable};
  if (!has_vnni()) return {Multiplier::maddubs, Multiplier::portable};
  return {Multiplier::vnni, Multiplier::maddubs, Multiplier::portable};
}

Multiplier available(Multiplier multiplier) {
  const auto all = int8_multipliers();
  if (multiplier == Multiplier::float32 || std::count(all.begin(), all.end(), multiplier)) {
    return multiplier;
  }
  throw std::invalid_argument("this processor cannot run that multiplier");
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

std::unique_ptr<Encoder> make(Array words, Array positions, Affine norm,
                              std::vector<std::array<Affine, kParts>> layers, Array distance_bias,
                              int64_t heads, double epsilon, int64_t padding_id,
                              Multiplier multiplier, int threads) {
  const py::gil_scoped_release release;
  return FASTFS_FOR_ISA(make_encoder)(
      {words, positions, norm, layers, distance_bias, heads, epsilon, padding_id},
      available(multiplier), threads);
}

void encode(const Encoder& encoder, Array ids, Array offsets, Pooling pooling, uint32_t skipped,
            Array out, Array seconds, int threads) {
  Signals signals;
  {
    const py::gil_scoped_release release;
    encoder.encode(
        {ids, offsets, pooling, skipped, out, seconds, threads, [&] { return signals.raised(); }});
  }
  signals.rethrow();
}

}  // namespace

void bind_encoder(py::module_& module) {
  py::enum_<Multiplier>(module, "Multiplier")
      .value("float32", Multiplier::float32)
      .value("portable", Multiplier::portable)
      .value("maddubs", Multiplier::maddubs)
      .value("vnni", Multiplier::vnni);
  py::enum_<Pooling>(module, "Pooling")
      .value("mean", Pooling::mean)
      .value("cls", Pooling::cls)
      .value("max", Pooling::max);
  module.def("int8_multipliers", int8_multipliers);
  module.def("multiplier_agrees",
             [](Multiplier which) { return FASTFS_FOR_ISA(agrees)(available(which)); });
  py::class_<Encoder>(module, "Encoder")
      .def(py::init(&make), py::keep_alive<1, 2>())
      .def("encode", encode);
}

}  // namespace fastfs
