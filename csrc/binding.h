// How a tensor becomes an Array. It is read through its Python methods, so nothing here depends on
// torch's ABI.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "array.h"

namespace pybind11::detail {

template <>
struct type_caster<fastfs::Array> {
  PYBIND11_TYPE_CASTER(fastfs::Array, const_name("torch.Tensor | None"));

  bool load(handle tensor, bool) {
    if (tensor.is_none()) return true;
    // Made once and never freed: strings cost more to build than the calls that they name.
    static const handle shape_name = interned("shape"), stride_name = interned("stride");
    static const handle data_name = interned("data_ptr"), type_name = interned("dtype");
    const tuple shape = get(tensor, shape_name), stride = call(tensor, stride_name);
    if (shape.size() > fastfs::Array::kMaxRank) return false;
    value.present = true;
    value.rank = shape.size();
    std::tie(value.type, value.itemsize) = type_of(get(tensor, type_name));
    bool empty = false;
    for (int i = 0; i < value.rank; ++i) {
      value.size[i] = handle(PyTuple_GET_ITEM(shape.ptr(), i)).cast<int64_t>();
      value.stride[i] = handle(PyTuple_GET_ITEM(stride.ptr(), i)).cast<int64_t>();
      empty |= value.size[i] == 0;
    }
    if (empty) return true;
    value.data = reinterpret_cast<void*>(call(tensor, data_name).cast<uintptr_t>());
    if (!value.data) throw value_error("a tensor has no storage");
    return true;
  }

 private:
  using Kind = std::pair<fastfs::Type, int>;  // a type and its bytes

  static handle interned(const char* text) { return PyUnicode_InternFromString(text); }
  static object get(handle tensor, handle name) { return tensor.attr(name); }

  // Without the bound method and the tuple of arguments that pybind11 would make.
  static object call(handle tensor, handle name) {
    PyObject* const result = PyObject_CallMethodNoArgs(tensor.ptr(), name.ptr());
    if (!result) throw error_already_set();
    return reinterpret_steal<object>(result);
  }

  // torch has one object for each dtype, so its name is read once. The GIL guards the list.
  static Kind type_of(const object& dtype) {
    static std::vector<std::pair<handle, Kind>> seen;
    for (const auto& [known, type] : seen) {
      if (known.is(dtype)) return type;
    }
    const std::string name = str(dtype);
    fastfs::Type type = fastfs::Type::other;
#define FASTFS_MATCH(held, torch_name) \
  if (name == "torch." #torch_name) type = fastfs::Type::of_##torch_name;
    FASTFS_TYPES(FASTFS_MATCH)
#undef FASTFS_MATCH
    return seen.emplace_back(dtype.inc_ref(), Kind(type, dtype.attr("itemsize").cast<int>()))
        .second;
  }
};

}  // namespace pybind11::detail
