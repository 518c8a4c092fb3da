// Scratch space, and views of the rows of a matrix.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

#include "array.h"

namespace fastfs {

constexpr int64_t kCacheLine = 64, kHugePage = 2 << 20;

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

// Writing a large, new output costs more in page faults than in arithmetic; huge pages spare them.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = round_up(address, kHugePage), end = (address + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

inline void prefer_huge_pages(const Array& dense) {
  prefer_huge_pages(dense.data, dense.size[0] * dense.stride[0] * dense.itemsize);
}

// Uninitialised items, aligned to a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : bytes_(count * sizeof(T)), items_(static_cast<T*>(::operator new(bytes_, kAlignment))) {
    prefer_huge_pages(data(), bytes_);
  }
  T* data() const { return items_.get(); }
  T& operator[](int64_t i) const { return data()[i]; }
  void clear() const { std::memset(data(), 0, bytes_); }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Release {
    void operator()(T* items) const { ::operator delete(items, kAlignment); }
  };
  size_t bytes_;
  std::unique_ptr<T, Release> items_;
};

// Rows a fixed distance apart, taken in order or through `index`.
template <class T>
struct Rows {
  T* base = nullptr;
  int64_t stride = 0;
  const int64_t* index = nullptr;

  T* operator[](int64_t i) const { return base + stride * (index ? index[i] : i); }
  Rows from(int64_t row, int64_t column = 0) const {
    return index ? Rows{base + column, stride, index + row} : Rows{(*this)[row] + column, stride};
  }
};

// The rows of a two-dimensional array, or of item `i` of a three-dimensional one.
template <class T>
Rows<T> rows_of(const Array& matrix, const int64_t* index = nullptr) {
  return {matrix.at<T>(), matrix.data ? matrix.stride[0] : 0, index};
}
template <class T>
Rows<T> rows_at(const Array& batch, int64_t i) {
  return {batch.at<T>(i), batch.data ? batch.stride[1] : 0};
}

// A scratch matrix of zeros, whose rows fill whole cache lines.
template <class T>
struct Matrix : Rows<T> {
  Matrix(int64_t rows, int64_t columns) : storage_(rows * padded(columns)) {
    storage_.clear();
    this->base = storage_.data();
    this->stride = padded(columns);
  }

 private:
  // Rows a multiple of 1 KB apart would all compete for a few cache sets.
  static int64_t padded(int64_t columns) {
    const int64_t lines = divide_up(columns * sizeof(T), kCacheLine);
    return (lines + (lines % 16 == 0)) * kCacheLine / sizeof(T);
  }
  Buffer<T> storage_;
};

}  // namespace fastfs
