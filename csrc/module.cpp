// Python bindings of the kernels.
#include "binding.h"
#include "cpu/head_kernels.h"
#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cpu/stages.h"
#include "cuda/draw.h"
#include "encoder/bindings.h"

namespace py = pybind11;
using namespace fastfs;

template <class... Arguments>
using Kernel = void (*)(Arguments...);

// `forms` are in the order of Isa.
template <class... Arguments>
void bind(py::module_& module, const char* name, std::vector<Kernel<Arguments...>> forms) {
  module.def(
      name,
      [name, forms](Arguments... given) {
        const TimedKernel timed(name);
        forms[static_cast<int>(current_isa())](given...);
      },
      py::call_guard<py::gil_scoped_release>());
}

PYBIND11_MODULE(_native, module) {
  module.def("available_isas", available_isas);
  module.def("current_isa", [] { return available_isas()[static_cast<int>(current_isa())]; });
  module.def("set_isa", set_isa);
  module.def("start_stage_clock", [] { stage_clock.start(); });
  module.def("stop_stage_clock", [] { return stage_clock.stop(); });
#ifdef _OPENMP
  module.attr("threaded") = true;
#else
  module.attr("threaded") = false;
#endif

  py::class_<Dropout>(module, "Dropout").def(py::init<int64_t, uint32_t, double>());
  py::class_<Draw>(module, "Draw").def(py::init<int64_t, int64_t, int64_t, int64_t, int64_t>());
  py::class_<Steps>(module, "Steps").def(py::init<int64_t, int64_t, int64_t, int64_t, int64_t>());
  py::class_<Adam>(module, "Adam").def(py::init<double, double, double, double, int64_t>());
  py::enum_<Head>(module, "Head")
      .value("ridge", Head::ridge)
      .value("prototype", Head::prototype)
      .value("nearest", Head::nearest);

#ifdef FASTFS_X86
#define FASTFS_BIND(name, _) \
  bind(module, #name, std::vector{baseline::name, avx2::name, avx512::name});
#else
#define FASTFS_BIND(name, _) bind(module, #name, std::vector{baseline::name});
#endif
  FASTFS_KERNELS(FASTFS_BIND)
  FASTFS_HEAD_KERNELS(FASTFS_BIND)
  bind_encoder(module);

#ifdef FASTFS_CUDA
  module.def("can_draw_cuda", cuda::can_draw);
  module.def("draw_cuda", cuda::draw, py::call_guard<py::gil_scoped_release>());
#endif
}
