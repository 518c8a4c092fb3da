// One warp draws one slot of one episode: its class, then that class's rows.
#include <cuda_runtime.h>

#include <algorithm>

#include "../draw.h"
#include "cuda/draw.h"

namespace fastfs::cuda {
namespace {

constexpr int kLanes = 32, kWarps = 4;
constexpr int kKept = 256;  // swap targets in shared memory; later ones are worked out anew
constexpr int64_t kMostBlocks = 1 << 20, kNoRow = INT64_MIN;

struct Job {
  const int64_t *rows, *bounds, *start;
  int64_t *classes, *support, *queries;
  int64_t row_count, class_count, slots, way, shot, query;
  uint64_t seed;
};

// The first `take` items of a shuffle. Every lane of the warp must construct it.
class Shuffle {
 public:
  __device__ Shuffle(uint64_t key, int64_t size, int64_t take, int64_t* kept)
      : key_(key), size_(size), kept_(kept) {
    __syncwarp();  // the last shuffle's readers are done with `kept`
    for (int step = threadIdx.x; step < take && step < kKept; step += kLanes) {
      kept[step] = stream::swap_target(key, step, size);
    }
    __syncwarp();
  }

  __device__ int64_t operator[](int64_t step) const {
    if (step < kKept) return stream::shuffled_item(step, [&](int64_t k) { return kept_[k]; });
    return stream::shuffled_item(step, [&](int64_t k) {
      return k < kKept ? kept_[k] : stream::swap_target(key_, k, size_);
    });
  }

 private:
  const uint64_t key_;
  const int64_t size_;
  const int64_t* const kept_;
};

__global__ void __launch_bounds__(kLanes* kWarps) draw_slots(const Job job) {
  __shared__ int64_t targets[kWarps][kKept];
  int64_t* const kept = targets[threadIdx.y];
  const int64_t take = job.shot + job.query, warps = int64_t{gridDim.x} * kWarps;
  for (int64_t at = int64_t{blockIdx.x} * kWarps + threadIdx.y; at < job.slots; at += warps) {
    const int64_t slot = at % job.way;
    const uint64_t episode = stream::episode_key(job.seed, uint64_t(*job.start) + at / job.way);
    const int64_t chosen =
        Shuffle(stream::classes_key(episode), job.class_count, slot + 1, kept)[slot];
    if (threadIdx.x == 0) job.classes[at] = chosen;

    const int64_t first = job.bounds[chosen], end = job.bounds[chosen + 1];
    const bool fits = first >= 0 && end >= first && end <= job.row_count && end - first >= take;
    const Shuffle picks(stream::rows_key(episode, slot), fits ? end - first : take, take, kept);
    for (int64_t i = threadIdx.x; i < take; i += kLanes) {
      const int64_t row = fits ? job.rows[first + picks[i]] : kNoRow;
      if (i < job.shot) {
        job.support[at * job.shot + i] = row;
      } else {
        job.queries[at * job.query + i - job.shot] = row;
      }
    }
  }
}

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("the CUDA sampler failed: ") + cudaGetErrorString(status));
  }
}

}  // namespace

bool can_draw(int device) {
  cudaFuncAttributes attributes;
  const bool loaded = cudaSetDevice(device) == cudaSuccess &&
                      cudaFuncGetAttributes(&attributes, draw_slots) == cudaSuccess;
  cudaGetLastError();  // or the next launch would report it
  return loaded;
}

void draw(Array rows, Array bounds, Array start, int64_t seed, Array classes, Array support,
          Array query, int device, uintptr_t stream) {
  const int64_t count = classes.size[0], way = classes.size[1];
  rows.required().expect<int64_t>("rows", {rows.size[0]});
  bounds.required().expect<int64_t>("bounds", {bounds.size[0]});
  start.required().expect<int64_t>("start", {});
  classes.required().expect_dense<int64_t>("classes", {count, way});
  support.required().expect_dense<int64_t>("support", {count, way, support.size[2]});
  query.required().expect_dense<int64_t>("query", {count, way, query.size[2]});
  if (way < 1 || way >= bounds.size[0] || support.size[2] < 1) {
    throw std::invalid_argument("way, shot and query do not fit the classes");
  }
  if (count == 0) return;
  const Job job{rows.at<int64_t>(),    bounds.at<int64_t>(),
                start.at<int64_t>(),   classes.at<int64_t>(),
                support.at<int64_t>(), query.at<int64_t>(),
                rows.size[0],          bounds.size[0] - 1,
                count * way,           way,
                support.size[2],       query.size[2],
                uint64_t(seed)};
  const auto blocks = unsigned(std::min((job.slots + kWarps - 1) / kWarps, kMostBlocks));
  check(cudaSetDevice(device));
  draw_slots<<<blocks, dim3(kLanes, kWarps), 0, reinterpret_cast<cudaStream_t>(stream)>>>(job);
  check(cudaGetLastError());
}

}  // namespace fastfs::cuda
