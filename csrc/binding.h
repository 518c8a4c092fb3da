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
    static const handle shape_name = str("shape").release(), stride_name = str("stride").release();
    static const handle data_name = str("data_ptr").release(),
                        item_name = str("itemsize").release();
    const tuple shape = tensor.attr(shape_name), stride = tensor.attr(stride_name)();
    if (shape.size() > fastfs::Array::kMaxRank) return false;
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
