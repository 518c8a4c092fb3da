#pragma once

#include "binding.h"

namespace fastfs {

void bind_encoder(pybind11::module_& module);

}  // namespace fastfs
