// The iterative heads, each on a whole episode while it is in the cache.
// fastfs/ops/heads/reference.py takes the same steps.
#include "cpu/head_kernels.h"
#include "cpu/head_kmeans.h"
#include "cpu/head_logistic.h"
#include "cpu/head_rectified.h"
#include "cpu/head_tim.h"

FASTFS_ISA_BEGIN

void logistic_forward(Array support, Array members, Array query, Array real, double lam,
                      int64_t steps, double tolerance, Array out, int threads) {
  solve<Logistic>({support, members, query, real, out}, LogisticSettings{lam, steps, tolerance},
                  threads);
}

void soft_kmeans_forward(Array support, Array members, Array query, Array real, bool center,
                         bool normalize, int64_t steps, double temperature, double penalty,
                         Array out, int threads) {
  const KMeansSettings settings = {center, normalize, steps, temperature, penalty};
  solve<SoftKMeans>({support, members, query, real, out}, settings, threads);
}

void tim_forward(Array support, Array members, Array query, Array real, Array alpha, bool center,
                 bool normalize, bool cosine, int64_t steps, double temperature, double rate,
                 double support_weight, double marginal_weight, double conditional_weight,
                 Array out, int threads) {
  alpha.expect_strided<float>("alpha", {support.size[0]});
  const TimSettings settings = {
      alpha,       center, normalize,      cosine,          steps,
      temperature, rate,   support_weight, marginal_weight, conditional_weight};
  solve<Tim>({support, members, query, real, out}, settings, threads);
}

void bd_cspn_forward(Array support, Array members, Array query, Array real, bool center,
                     bool normalize, double temperature, Array out, int threads) {
  const BdCspnSettings settings = {center, normalize, temperature};
  solve<BdCspn>({support, members, query, real, out}, settings, threads);
}

void laplacian_shot_forward(Array support, Array members, Array query, Array real, bool center,
                            bool normalize, bool rectify, int64_t places, int64_t steps,
                            double weight, Array out, int threads) {
  const LaplacianSettings settings = {center, normalize, rectify, places, steps, weight};
  solve<LaplacianShot>({support, members, query, real, out}, settings, threads);
}

FASTFS_ISA_END
