// Scratch space as an Array, for the kernels that call other kernels.
#pragma once

#include "cpu/kernels.h"
#include "cpu/target.h"

FASTFS_ISA_BEGIN

template <class T>
Array dense(T* data, Array::Sizes shape) {
  Array array;
  array.present = true, array.itemsize = sizeof(T), array.rank = shape.size();
#define FASTFS_MATCH(held, name) \
  if (std::is_same_v<T, held>) array.type = Type::of_##name;
  FASTFS_TYPES(FASTFS_MATCH)
#undef FASTFS_MATCH
  int64_t items = 1;
  for (int i = array.rank - 1; i >= 0; items *= array.size[i--]) {
    array.size[i] = shape.begin()[i], array.stride[i] = items;
  }
  array.data = items ? data : nullptr;
  return array;
}

FASTFS_ISA_END
