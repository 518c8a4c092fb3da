// Python bindings. A tensor is read through its Python methods, so nothing here depends on torch's
// ABI.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cuda/draw.h"

namespace py = pybind11;
using namespace fastfs;

namespace pybind11::detail {

template <>
struct type_caster<Array> {
  PYBIND11_TYPE_CASTER(Array, const_name("torch.Tensor | None"));

  bool load(handle tensor, bool) {
    if (tensor.is_none()) return true;
    // Made once and never freed: strings cost more to build than the calls that they name.
    static const handle shape_name = str("shape").release(), stride_name = str("stride").release();
    static const handle data_name = str("data_ptr").release(),
                        item_name = str("itemsize").release();
    const tuple shape = tensor.attr(shape_name), stride = tensor.attr(stride_name)();
    if (shape.size() > Array::kMaxRank) return false;
    value.present = true;
    value.rank = shape.size();
    value.itemsize = tensor.attr(item_name).cast<int>();
    bool empty = false;
    for (int i = 0; i < value.rank; ++i) {
      value.size[i] = shape[i].cast<int64_t>();
      value.stride[i] = stride[i].cast<int64_t>();
      empty |= value.size[i] == 0;
    }
    if (empty) return true;
    value.data = reinterpret_cast<void*>(tensor.attr(data_name)().cast<uintptr_t>());
    if (!value.data) throw value_error("a tensor has no storage");
    return true;
  }
};

}  // namespace pybind11::detail

template <class... Arguments>
using Kernel = void (*)(Arguments...);

// `forms` are in the order of Isa.
template <class... Arguments>
void bind(py::module_& module, const char* name, std::vector<Kernel<Arguments...>> forms) {
  module.def(
      name, [forms](Arguments... given) { forms[static_cast<int>(current_isa())](given...); },
      py::call_guard<py::gil_scoped_release>());
}

PYBIND11_MODULE(_native, module) {
  module.def("available_isas", available_isas);
  module.def("current_isa", [] { return available_isas()[static_cast<int>(current_isa())]; });
  module.def("set_isa", set_isa);
#ifdef _OPENMP
  module.attr("threaded") = true;
#else
  module.attr("threaded") = false;
#endif

  py::class_<Dropout>(module, "Dropout").def(py::init<int64_t, uint32_t, double>());
  py::class_<Draw>(module, "Draw").def(py::init<int64_t, int64_t, int64_t, int64_t, int64_t>());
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

#ifdef FASTFS_CUDA
  module.def("can_draw_cuda", cuda::can_draw);
  module.def("draw_cuda", cuda::draw, py::call_guard<py::gil_scoped_release>());
#endif
}
