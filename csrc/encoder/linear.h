// A linear layer whose weights are packed once, in the order that its tiles read them.
#pragma once

#include "encoder/encoder.h"
#include "encoder/quantise.h"

FASTFS_ISA_BEGIN

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kPanel = kPanelVectors * kFloats;  // outputs that a tile computes
constexpr int kTileRows = 6;
constexpr int kFinishRows = 4;  // an Input's scales and `reduced` are read up to a multiple of this
constexpr int64_t kBlockRows = 12 * kTileRows;  // so many tokens' activations stay in the L2 cache

// Room for whole panels and quantised rows, and an odd number of cache lines a row, so that a
// column's items spread over the cache.
inline int64_t row_length(int64_t items) { return round_up(items, kRowStep) + 16; }

// Asks for a panel's worth of a row, which is soon to be read or written. It may lie past the end.
FASTFS_INLINE void prefetch_panel(Rows<float> matrix, int64_t row, int64_t column) {
  const float* const soon = matrix.base + row * matrix.stride + column;
  FASTFS_UNROLL
  for (int at = 0; at < kPanel; at += 16) __builtin_prefetch(soon + at, 1, 2);
}

// What a layer multiplies: floats, or quantised rows and their scales. To the product it adds a
// low-rank update, which is reduced^T factor.
struct Input {
  Rows<Word> rows;
  const float* scales;
  int64_t rank;
  Rows<float> reduced;  // [rank, rows]
  Rows<float> factor;   // [rank, outputs], with zeros up to whole panels
};

// What becomes of a product x, and of Output's `other`.
enum class Finish {
  // In the order of Activation, that function of x. `other`, if there is one, keeps x.
  gelu,
  gelu_tanh,
  silu,
  multiply,  // x times what the output holds; `other` likewise
  set,
  add,           // x + other
  through_gelu,  // x * gelu'(other); `other` becomes gelu(other)
};

struct Output {
  Finish how;
  Rows<float> rows, other = {};
};

struct Kernel;

class Linear {
 public:
  Linear(int64_t outputs, int64_t inputs, Multiplier multiplier);

  // How many words `pack` needs. One allocation for a whole model can have huge pages.
  int64_t words() const { return panels() * panel_words_; }
  // The weight may have any strides, and the bias may be absent.
  void pack(const Affine& affine, Word* storage, int threads);

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  int64_t panels() const { return round_up(outputs_, kRowStep) / kPanel; }

  // Panels [begin, end) of the outputs, for up to kBlockRows rows. Outputs past the last are zero.
  void apply(const Input& input, int64_t rows, int64_t begin, int64_t end, const Output& out) const;

 private:
  void pack_panel(const Affine& affine, int64_t panel, Rows<float> scratch, Rows<Word> columns);

  int64_t outputs_, inputs_;
  bool quantised_;
  const Kernel* kernel_;
  int64_t depth_, panel_words_;
  Word* packed_ = nullptr;
};

FASTFS_ISA_END
