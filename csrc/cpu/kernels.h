// The CPU kernels. Each source file is compiled once for each instruction set, into its namespace.
// Shapes are given in fastfs/ops/*/function.py. Outputs are dense, and absent where unwanted.
// Only the bindings, and kernels that call others, include this, so a new line rebuilds little.
#pragma once

#include "array.h"
#include "cpu/settings.h"

// clang-format off
#define FASTFS_KERNELS(X)                                                                         \
  X(ridge_forward, (Array x, Array y, Array query, Array lam, Array mask, Array out,              \
                    Array factor, Array solution, int threads))                                   \
  X(ridge_backward, (Array grad, Array x, Array y, Array query, Array mask, Array factor,         \
                     Array solution, Array grad_x, Array grad_y, Array grad_query,                \
                     Array grad_lam, int threads))                                                \
  X(ridge_head_forward, (Array support, Array query, Array log_scale, Array log_lam,              \
                         Array labels, Array real, Array out, Array factor, Array solution,       \
                         int threads))                                                            \
  X(ridge_head_backward, (Array grad, Array support, Array query, Array log_scale, Array log_lam, \
                          Array labels, Array real, Array factor, Array solution,                 \
                          Array grad_support, Array grad_query, Array grad_log_scale,             \
                          Array grad_log_lam, int threads))                                       \
  X(distance_head_forward, (Array support, Array query, Array log_scale, Array labels,            \
                            Array real, bool nearest, Array out, Array scores, Array chosen,      \
                            int threads))                                                         \
  X(distance_head_backward, (Array grad, Array support, Array query, Array log_scale,             \
                             Array labels, Array real, bool nearest, Array scores, Array chosen,  \
                             Array grad_support, Array grad_query, Array grad_log_scale,          \
                             int threads))                                                        \
  X(loo_forward, (Array x, Array y, Array lam, Array mask, bool kernel, bool solution,            \
                  Array out, Array saved, int threads))                                           \
  X(loo_backward, (Array grad, Array x, Array y, Array lam, Array mask, bool kernel,              \
                   bool solution, Array saved, Array grad_x, Array grad_y, Array grad_lam,        \
                   int threads))                                                                  \
  X(padded_pool_forward, (Array hidden, Array weight, Array scores, Array mask, Array out,        \
                          Array weights, int threads))                                            \
  X(padded_pool_backward, (Array grad, Array hidden, Array weight, Array weights,                 \
                           Array grad_hidden, Array grad_weight, Array grad_scores, int threads)) \
  X(path_forward, (Array system, Array rhs, Array lams, Array probes, Array solution,             \
                   Array forms, Array least, int threads))                                        \
  X(product_forward, (Array a, Array b, Array out, int threads))                                  \
  X(pool_forward, (Array values, Array scores, Array offsets, Array ids, Array out,               \
                   Array weights, int threads))                                                   \
  X(pool_backward, (Array grad, Array values, Array weights, Array offsets, Array ids,            \
                    Array grad_values, Array grad_scores, int threads))                           \
  X(bilstm_forward, (Array x, Array offsets, Array w_ih, Array w_hh, Array bias, Array v,         \
                     Dropout dropout, Array out, int threads))                                    \
  X(bilstm_backward, (Array grad, Array x, Array offsets, Array w_ih, Array w_hh, Array bias,     \
                      Array v, Dropout dropout, Array grad_x, Array grad_w_ih, Array grad_w_hh,   \
                      Array grad_bias, Array grad_v, int threads))                                \
  X(attention_forward, (Array q, Array k, Array v, Array offsets, Array out, int threads))        \
  X(attention_backward, (Array grad, Array q, Array k, Array v, Array offsets, Array grad_q,      \
                         Array grad_k, Array grad_v, int threads))                                \
  X(signal_forward, (Array table, Array ids, Array offsets, Array probes, bool entropy,           \
                     double least_entropy, Array out, int threads))                               \
  X(gather_forward, (Array ids, Array offsets, Array documents, Array ends, Array out,            \
                     int threads))                                                                \
  X(draw_forward, (Array rows, Array bounds, Draw draw, Array classes, Array support,             \
                   Array query, int threads))                                                     \
  X(episodes_forward, (Array features, Array rows, Array bounds, Draw draw, Head head,            \
                       double lam, Array accuracies, int threads))                                \
  X(signature_steps, (Array table, Array ids, Array x, Array offsets, Array seeds, Steps plan,    \
                      Dropout dropout, Adam optimiser, Array state, Array losses, int threads))   \
  X(signature_scores, (Array table, Array ids, Array offsets, Array general, Array documents,     \
                       Array probes, bool entropy, double least_entropy, Array w_ih, Array w_hh,  \
                       Array bias, Array v, Array targets, Array lam, Array out, int threads))    \
  X(multiply_adds, (Array flops, int64_t rounds, int threads))                                    \
  X(sum_rows, (Array table, Array ids, Array sums, int threads))                                  \
  X(sum_array, (Array values, Array sums, int64_t rounds, int threads))
// clang-format on

namespace fastfs {

#define FASTFS_DECLARE(name, parameters) void name parameters;
namespace baseline {
FASTFS_KERNELS(FASTFS_DECLARE)
}
namespace avx2 {
FASTFS_KERNELS(FASTFS_DECLARE)
}
namespace avx512 {
FASTFS_KERNELS(FASTFS_DECLARE)
}
#undef FASTFS_DECLARE

}  // namespace fastfs
