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
    static const handle data_name = str("data_ptr").release(), type_name = str("dtype").release();
    static const handle item_name = str("itemsize").release();
    const tuple shape = tensor.attr(shape_name), stride = tensor.attr(stride_name)();
    if (shape.size() > fastfs::Array::kMaxRank) return false;
    value.present = true;
    value.rank = shape.size();
    value.type = type_of(tensor.attr(type_name));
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

 private:
  // torch has one object for each dtype, so its name is read once. The GIL guards the list.
  static fastfs::Type type_of(const object& dtype) {
    static std::vector<std::pair<handle, fastfs::Type>> seen;
    for (const auto& [known, type] : seen) {
      if (known.is(dtype)) return type;
    }
    const std::string name = str(dtype);
    fastfs::Type type = fastfs::Type::other;
#define FASTFS_MATCH(held, torch_name) \
  if (name == "torch." #torch_name) type = fastfs::Type::of_##torch_name;
    FASTFS_TYPES(FASTFS_MATCH)
#undef FASTFS_MATCH
    seen.emplace_back(dtype.inc_ref(), type);
    return type;
  }
};

}  // namespace pybind11::detail
