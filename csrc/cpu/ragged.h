// Checks that make ragged input safe to read.
#pragma once

#include <stdexcept>
#include <string>

#include "array.h"

namespace fastfs {

struct Ragged {
  const int64_t* offsets;
  int64_t documents;

  Ragged(const Array& array, int64_t tokens)
      : offsets(array.at<int64_t>()), documents(array.size[0] - 1) {
    array.required().expect<int64_t>("offsets", {documents + 1});
    if (documents < 0) throw std::invalid_argument("offsets must not be empty");
    for (int64_t i = 0, least = 0; i <= documents; least = offsets[i++]) {
      if (offsets[i] >= least && offsets[i] <= tokens) continue;
      throw std::invalid_argument("offsets must not fall, and must lie between 0 and " +
                                  std::to_string(tokens) + " tokens; offsets[" + std::to_string(i) +
                                  "] is " + std::to_string(offsets[i]));
    }
  }

  int64_t first_token() const { return offsets[0]; }
  int64_t end_token() const { return offsets[documents]; }
  int64_t length(int64_t document) const { return offsets[document + 1] - offsets[document]; }
  double mean_length() const { return double(end_token() - first_token()) / (documents + 1e-9); }

  // Zeroes the `width` items of each token that lies in no document.
  template <class T>
  void clear_outside(T* items, int64_t tokens, int64_t width = 1) const {
    for (int64_t i = 0; i < first_token() * width; ++i) items[i] = 0;
    for (int64_t i = end_token() * width; i < tokens * width; ++i) items[i] = 0;
  }
};

inline void check_ids(const int64_t* ids, int64_t begin, int64_t end, int64_t rows) {
  uint64_t signs = 0;  // without a branch, so that it vectorises
  for (int64_t i = begin; i < end; ++i) signs |= uint64_t(ids[i]) | (rows - 1 - uint64_t(ids[i]));
  for (int64_t i = begin; signs >> 63 && i < end; ++i) {
    if (ids[i] >= 0 && ids[i] < rows) continue;
    throw std::out_of_range("ids must lie in a table of " + std::to_string(rows) + " rows; found " +
                            std::to_string(ids[i]));
  }
}

}  // namespace fastfs
