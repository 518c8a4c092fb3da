// The heads on given episodes. Shapes are in fastfs/ops/heads/function.py and episodes/choices.py.
#pragma once

#include "array.h"

// clang-format off
#define FASTFS_HEAD_KERNELS(X)                                                                    \
  X(logistic_forward, (Array support, Array members, Array query, Array real, double lam,         \
                       int64_t steps, double tolerance, Array out, int threads))                  \
  X(soft_kmeans_forward, (Array support, Array members, Array query, Array real, bool center,     \
                          bool normalize, int64_t steps, double temperature, double penalty,      \
                          Array out, int threads))                                                \
  X(tim_forward, (Array support, Array members, Array query, Array real, Array alpha,             \
                  bool center, bool normalize, bool cosine, int64_t steps, double temperature,    \
                  double rate, double support_weight, double marginal_weight,                     \
                  double conditional_weight, Array out, int threads))                             \
  X(bd_cspn_forward, (Array support, Array members, Array query, Array real, bool center,         \
                      bool normalize, double temperature, Array out, int threads))                \
  X(laplacian_shot_forward, (Array support, Array members, Array query, Array real, bool center,  \
                             bool normalize, bool rectify, int64_t places, int64_t steps,         \
                             double weight, Array out, int threads))                              \
  X(choices_forward, (Array features, Array support, Array labels, Array query, Head head,        \
                      double lam, bool whole_logits, Array best, Array chosen, int threads))
// clang-format on

namespace fastfs {
enum class Head;
}

#define FASTFS_DECLARE(name, parameters) void name parameters;
namespace fastfs::baseline {
FASTFS_HEAD_KERNELS(FASTFS_DECLARE)
}
namespace fastfs::avx2 {
FASTFS_HEAD_KERNELS(FASTFS_DECLARE)
}
namespace fastfs::avx512 {
FASTFS_HEAD_KERNELS(FASTFS_DECLARE)
}
#undef FASTFS_DECLARE
