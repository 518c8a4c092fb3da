// A tensor as the kernels see it: a pointer, sizes and strides, with no torch header.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>

namespace fastfs {

struct Array {
  static constexpr int kMaxRank = 3;

  bool present = false;  // false for Python's None
  void* data = nullptr;
  int itemsize = 0, rank = 0;
  int64_t size[kMaxRank] = {}, stride[kMaxRank] = {};  // strides count items

  // The start of item `i` of the first dimension.
  template <class T>
  T* at(int64_t i = 0) const {
    return data ? static_cast<T*>(data) + i * stride[0] : nullptr;
  }

  // Throws unless the array is absent, or holds Ts in this shape with a dense last dimension.
  template <class T>
  void expect(const char* name, std::initializer_list<int64_t> shape) const {
    expect_strided<T>(name, shape);
    if (present && data && rank > 0 && size[rank - 1] > 1 && stride[rank - 1] != 1) {
      throw std::invalid_argument(std::string(name) + " must have a dense last dimension");
    }
  }

  template <class T>
  void expect_strided(const char* name, std::initializer_list<int64_t> shape) const {
    bool fits = itemsize == sizeof(T) && rank == static_cast<int>(shape.size());
    for (int i = 0; fits && i < rank; ++i) fits = size[i] == shape.begin()[i];
    if (present && !fits) {
      throw std::invalid_argument(std::string(name) + " has the wrong shape or dtype");
    }
  }
};

}  // namespace fastfs
