// A tensor as the kernels see it: a pointer, a type, sizes and strides, with no torch header.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace fastfs {

// Half precision is only stored: kernels widen it to float as they load it.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// Each type that a kernel may take, and torch's name for it.
// clang-format off
#define FASTFS_TYPES(X)                                                                     \
  X(float, float32) X(int64_t, int64) X(double, float64) X(bool, bool) X(Float16, float16)  \
  X(BFloat16, bfloat16) X(int8_t, int8) X(uint8_t, uint8) X(int16_t, int16) X(int32_t, int32)
// clang-format on

#define FASTFS_ENUMERATE(type, name) of_##name,
enum class Type { FASTFS_TYPES(FASTFS_ENUMERATE) other };
#undef FASTFS_ENUMERATE

struct Array {
  static constexpr int kMaxRank = 3;
  using Sizes = std::initializer_list<int64_t>;

  bool present = false;  // false for Python's None
  void* data = nullptr;
  Type type = Type::other;
  int itemsize = 0, rank = 0;
  int64_t size[kMaxRank] = {}, stride[kMaxRank] = {};  // strides count items

  template <class T>
  bool holds() const {
#define FASTFS_MATCH(held, name) || (std::is_same_v<T, held> && type == Type::of_##name)
    return false FASTFS_TYPES(FASTFS_MATCH);
#undef FASTFS_MATCH
  }

  // The start of item `i` of the first dimension.
  template <class T>
  T* at(int64_t i = 0) const {
    return data ? static_cast<T*>(data) + i * stride[0] : nullptr;
  }

  // This array, for one of the checks below. They pass an absent one, and this does not.
  const Array& required() const {
    if (!present) throw std::invalid_argument("a tensor that the kernel needs is None");
    return *this;
  }

  // Throws unless the array holds Ts in this shape.
  template <class T>
  void expect_strided(const char* name, Sizes shape) const {
    bool fits = holds<T>() && rank == static_cast<int>(shape.size());
    for (int i = 0; fits && i < rank; ++i) fits = size[i] == shape.begin()[i];
    if (present && !fits) {
      throw std::invalid_argument(std::string(name) + " has the wrong shape or dtype");
    }
  }

  // The same, with a dense last dimension.
  template <class T>
  void expect(const char* name, Sizes shape) const {
    expect_strided<T>(name, shape);
    if (data && rank > 0 && size[rank - 1] > 1 && stride[rank - 1] != 1) {
      throw std::invalid_argument(std::string(name) + " must have a dense last dimension");
    }
  }

  // The same, with no gap or overlap anywhere: for outputs, whose every item is written.
  template <class T>
  void expect_dense(const char* name, Sizes shape) const {
    expect_strided<T>(name, shape);
    for (int64_t i = rank - 1, items = 1; data && i >= 0; items *= size[i--]) {
      if (size[i] > 1 && stride[i] != items) {
        throw std::invalid_argument(std::string(name) + " must be contiguous");
      }
    }
  }
};

}  // namespace fastfs
