// A linear layer whose weights are packed once, in the order that its tiles read them.
#pragma once

#include "encoder/encoder.h"
#include "encoder/quantise.h"

FASTFS_ISA_BEGIN

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kPanel = kPanelVectors * kFloats;  // outputs that a tile computes
constexpr int kTileRows = 6;
constexpr int64_t kBlockRows = 12 * kTileRows;  // so many tokens' activations stay in the L2 cache

// What a layer multiplies: floats, or quantised rows and their scales.
struct Input {
  Rows<Word> rows;
  const float* scales;
};

enum class Finish { set, gelu, add };

struct Kernel;

class Linear {
 public:
  Linear(int64_t outputs, int64_t inputs, Multiplier multiplier);

  // How many words `pack` needs. One allocation for a whole model can have huge pages.
  int64_t words() const { return panels() * panel_words_; }
  void pack(const Affine& affine, Word* storage, int threads);

  int64_t panels() const { return round_up(outputs_, kRowStep) / kPanel; }

  // Panels [begin, end) of the outputs, for up to kBlockRows rows. Outputs past the last are zero.
  void apply(Input input, int64_t rows, int64_t begin, int64_t end, Finish finish,
             Rows<float> out) const;

 private:
  void pack_panel(const Affine& affine, int64_t panel, Rows<float> scratch, Rows<Word> columns);

  int64_t outputs_, inputs_;
  bool quantised_;
  const Kernel* kernel_;
  int64_t depth_, panel_words_;
  Word* packed_ = nullptr;
};

FASTFS_ISA_END
