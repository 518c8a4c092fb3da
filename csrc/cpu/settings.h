// The kernels' arguments that are neither arrays nor numbers.
#pragma once

#include <cstdint>

namespace fastfs {

struct Dropout {
  int64_t seed;
  uint32_t threshold;  // a unit is dropped where its 24 random bits are under this
  double scale;        // of the units that are kept
};

struct Draw {
  int64_t start, seed, way, shot, query;
};

struct Steps {
  int64_t batch, way, shot, query;  // a step's episodes
  int64_t hidden;                   // the biLSTM's units each way
};

struct Adam {
  double rate, beta1, beta2, eps;
  int64_t steps;  // taken so far
};

enum class Head { ridge, prototype, nearest };

}  // namespace fastfs
