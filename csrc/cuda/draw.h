// The sampler on a GPU. This header needs no CUDA toolkit.
#pragma once

#include <cstdint>

#include "array.h"

namespace fastfs::cuda {

// Whether the driver can run this build on `device`: it may be older than the toolkit was.
bool can_draw(int device);

// Queues episodes start[0], start[0] + 1, ... on `stream`. The outputs' shapes give the sizes:
// classes [count,way], support [count,way,shot] and query [count,way,query]. A class whose bounds
// are bad cannot be reported without waiting, so its rows are a number that indexes nothing.
void draw(Array rows, Array bounds, Array start, int64_t seed, Array classes, Array support,
          Array query, int device, uintptr_t stream);

}  // namespace fastfs::cuda
