// A BERT-like encoder, from token ids to one pooled vector a document.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "array.h"

namespace fastfs {

// How a linear layer multiplies. The three int8 forms give the same integers.
enum class Multiplier { float32, portable, maddubs, vnni };

enum class Pooling { mean, cls, max };

enum Stage { kEmbed, kProduct, kAttend, kQuantise, kNormalise, kPool, kStages };

// A linear layer's weight [outputs, inputs] and bias, or a layer norm's scale and shift.
using Affine = std::array<Array, 2>;

// The order of a layer's parts. `kProject` gives queries, keys and values.
enum Part { kProject, kMerge, kMergeNorm, kExpand, kContract, kContractNorm, kParts };

// All float32. Only `words` is read after the encoder is made.
struct EncoderWeights {
  Array words, positions;
  Affine norm;
  std::vector<std::array<Affine, kParts>> layers;
  Array distance_bias;  // [heads, 2 * positions - 1] by query minus key, or absent
  int64_t heads;
  double epsilon;
  int64_t padding_id;  // positions count on from it and pass over it; -1 where they start at zero
};

struct EncoderCall {
  Array ids, offsets;
  Pooling pooling;
  int64_t skipped;  // how many of a document's first tokens are left out of the pooling
  Array out;        // [documents, hidden]
  Array seconds;    // [kStages] float64, to which the threads add their time, or absent
  int threads;
  std::function<bool()> interrupted;  // asked often, by every thread; true abandons the call
};

class Encoder {
 public:
  virtual ~Encoder() = default;
  // Any number of threads may call this at once.
  virtual void encode(const EncoderCall& call) const = 0;
};

// `agrees` tells whether a multiplier, which the processor must have, gives a scalar loop's sums.
#define FASTFS_DECLARE(isa)                                                              \
  namespace isa {                                                                        \
  std::unique_ptr<Encoder> make_encoder(const EncoderWeights&, Multiplier, int threads); \
  bool agrees(Multiplier);                                                               \
  }
FASTFS_DECLARE(baseline)
FASTFS_DECLARE(avx2)
FASTFS_DECLARE(avx512)
#undef FASTFS_DECLARE

}  // namespace fastfs
