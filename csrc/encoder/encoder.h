// A transformer, from token ids to one pooled vector a document, and back to the gradient of
// low-rank updates on its linear layers. fastfs/ops/encoder/reference.py is the same in PyTorch.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "array.h"

namespace fastfs {

// How a linear layer multiplies. The int8 forms give the same integers.
enum class Multiplier { float32, portable, maddubs, vnni, dotprod };

enum class Pooling { mean, cls, max, last };

enum class Activation { gelu, gelu_tanh, silu };

enum Stage { kEmbed, kProduct, kAttend, kQuantise, kNormalise, kPool, kUpdate, kStages };

// A linear layer's weight [outputs, inputs] and bias, or a norm's scale and shift. The second may
// be absent, and both are for something that the model lacks.
using Affine = std::array<Array, 2>;

// A layer's linear parts. `kProject` gives queries, keys and values. With a `kGate`, the activation
// of its output is multiplied by that of `kExpand`. Without one, `kExpand` is activated.
enum Part { kProject, kMerge, kExpand, kGate, kContract, kParts };

// A layer is two residual branches.
enum Branch { kAttention, kFeedForward, kBranches };

// A branch may have a norm on its input, on its output, and on the sum of the two.
enum Place { kInput, kOutput, kSum, kPlaces };
constexpr int norm_at(Branch branch, Place place) { return branch * kPlaces + place; }
// After those come the norms of each head's query and key.
constexpr int kQueryNorm = kBranches * kPlaces, kKeyNorm = kQueryNorm + 1, kNorms = kKeyNorm + 1;

struct LayerWeights {
  std::array<Affine, kParts> linears;
  std::array<Affine, kNorms> norms;
};

// Floats are float32. Only `words` is read after the encoder is made.
struct EncoderWeights {
  Array words;
  Array positions;      // [positions, hidden], or absent
  Array distance_bias;  // [heads, 2 * positions - 1] by query minus key, or absent
  Array frequencies;    // [kinds, head width / 2] of rotary positions, or absent
  Array attention;      // [layers, 3] int64: the keys reached before and after, and the kind
  Affine first_norm, last_norm;
  std::vector<LayerWeights> layers;
  int64_t heads, key_heads;
  double word_scale, epsilon;
  bool centred;  // the norms subtract the mean
  Activation activation;
  int64_t padding_id;  // positions count on from it and pass over it; -1 where they start at zero
  Pooling pooling;
  bool trains;  // the transposed weights are packed too, for `backward`
};

struct EncoderCall {
  Array ids, offsets;
  // Each part of each layer has its `down` [rank, inputs] and `up` [rank, outputs] side by side,
  // and its weight counts as weight + up^T down. It may be absent in `forward`.
  Array updates;
  int64_t skipped;  // how many of a document's first tokens are left out of the pooling
  Array seconds;    // [kStages] float64, to which the threads add their time, or absent
  int threads;
  std::function<bool()> interrupted;  // asked often, by every thread; true abandons the call
};

// Any number of threads may call an encoder at once.
class Encoder {
 public:
  virtual ~Encoder() = default;
  // `out` is [documents, hidden].
  virtual void forward(const EncoderCall& call, const Array& out) const = 0;
  // Sets the gradient of the updates from `grad`, which is that of `forward`'s output.
  virtual void backward(const EncoderCall& call, const Array& grad,
                        const Array& grad_updates) const = 0;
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
