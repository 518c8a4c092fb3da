// Scratch space as an Array, for the kernels that call other kernels.
#pragma once

#include "cpu/target.h"

FASTFS_ISA_BEGIN

template <class T>
Array dense(T* data, Array::Sizes shape) {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, int64_t>);
  Array array;
  array.present = true, array.itemsize = sizeof(T), array.rank = shape.size();
  array.type = std::is_same_v<T, float> ? Type::of_float32 : Type::of_int64;
  int64_t items = 1;
  for (int i = array.rank - 1; i >= 0; items *= array.size[i--]) {
    array.size[i] = shape.begin()[i], array.stride[i] = items;
  }
  array.data = items ? data : nullptr;
  return array;
}

FASTFS_ISA_END
