// A panel is a sequence of lines of kPanel words, one word for each output. Each run of weights
// follows a line that its sums start from, which cancels kZeroByte in the activations' bytes. The
// panel ends with a line of scales and one of biases.
#include "encoder/linear.h"

#include "cpu/products.h"
#include "encoder/nonlinear.h"

FASTFS_ISA_BEGIN

// Memory that a tile asks for as it goes, `pace` bytes a step: the next slab of weights.
struct Ahead {
  uintptr_t address;
  int64_t pace;
};

struct Kernel {
  int run;
  void (*tiles[kTileRows])(const Word*, int64_t, const Word*, int, Word*, Ahead);
  void (*find_starts)(Word*, int);
};

namespace {

// totals [R, kPanel] += a [R, depth] times a slab of a panel.
template <class Dot, int R>
void tile(const Word* a, int64_t stride, const Word* weights, int depth, Word* totals,
          Ahead ahead) {
  const Word* const last = a + depth;  // a whole number of runs, or one short run
  do {
    Words sums[R][kPanelVectors];
    FASTFS_UNROLL
    for (int i = 0; i < R * kPanelVectors; ++i) {
      sums[i / kPanelVectors][i % kPanelVectors] = load(weights + i % kPanelVectors * kFloats);
    }
    weights += kPanel;
    const Word* const end = a + (Dot::kRun < kSlab ? Dot::kRun : depth);
    do {
      FASTFS_UNROLL
      for (int k = 0; k < 2; ++k, weights += kPanel, ahead.address += ahead.pace) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
        Words line[kPanelVectors];
        FASTFS_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) line[v] = load(weights + v * kFloats);
        FASTFS_UNROLL
        for (int r = 0; r < R; ++r) {
          Word word;
          __builtin_memcpy(&word, a + r * stride + k, sizeof word);
          FASTFS_UNROLL
          for (int v = 0; v < kPanelVectors; ++v) {
            sums[r][v] = Dot::step(sums[r][v], splat(word), line[v]);
          }
        }
      }
    } while ((a += 2) < end);
    asm("" ::: "memory");  // or the totals would compete with the sums for registers
    FASTFS_UNROLL
    for (int i = 0; i < R * kPanelVectors; ++i) {
      Word* total = totals + i * kFloats;
      store(total, Dot::add(load(total), sums[i / kPanelVectors][i % kPanelVectors]));
    }
  } while (Dot::kRun < kSlab && a < last);
}

// Sets the line before a run to minus what activations of zero would add.
template <class Dot>
void find_starts(Word* line, int run) {
  for (int column = 0; column < kPanel; column += kFloats) {
    Words sums{};
    for (int k = 1; k <= run; ++k) {
      const auto weights = (Vec<uint8_t>)load(line + k * kPanel + column);
      sums = Dot::step(sums, splat(kZeros), (Words)-weights);
    }
    store(line + column, sums);
  }
}

template <class Dot>
constexpr Kernel kKernel = {
    Dot::kRun,
    {tile<Dot, 1>, tile<Dot, 2>, tile<Dot, 3>, tile<Dot, 4>, tile<Dot, 5>, tile<Dot, 6>},
    find_starts<Dot>};

const Kernel* kernel_of(Multiplier multiplier) {
#ifdef FASTFS_TARGET
  if (multiplier == Multiplier::vnni) return &kKernel<Vnni>;
  if (multiplier == Multiplier::maddubs) return &kKernel<Maddubs>;
#elif defined(FASTFS_NEON)
  if (multiplier == Multiplier::dotprod) return &kKernel<Dotprod>;
#endif
  return multiplier == Multiplier::float32 ? &kKernel<Float32> : &kKernel<Portable>;
}

// Lays out columns [kPanel, depth] as a panel's runs, and returns their end.
Word* interleave_runs(const Kernel& kernel, bool quantised, Rows<Word> columns, int64_t depth,
                      Word* line) {
  for (int64_t done = 0; done < depth; done += kernel.run) {
    const int run = std::min<int64_t>(kernel.run, depth - done);
    transpose<float>({reinterpret_cast<float*>(columns.base + done), columns.stride},
                     {reinterpret_cast<float*>(line + kPanel), kPanel}, kPanel, run);
    std::fill_n(line, kPanel, 0);
    if (quantised) kernel.find_starts(line, run);
    line += (1 + run) * kPanel;
  }
  return line;
}

// Writes one row of a panel's outputs, from their products x.
template <Finish How>
FASTFS_INLINE void write_row(Floats* x, float* row, float* other) {
  FASTFS_UNROLL
  for (int v = 0, at = 0; v < kPanelVectors; ++v, at += kFloats) {
    if constexpr (How == Finish::add) {
      x[v] += load(other + at);
    } else if constexpr (How < Finish::multiply) {
      if (other) store(other + at, x[v]);
      x[v] = Activated<static_cast<Activation>(How)>(x[v]).value();
    } else if constexpr (How == Finish::multiply) {
      if (other) store(other + at, x[v]);
      x[v] *= load(row + at);
    } else if constexpr (How == Finish::through_gelu) {
      const Gelu gelu(load(other + at));
      store(other + at, gelu.value());
      x[v] *= gelu.slope();
    }
    store(row + at, x[v]);
  }
}

// Turns the totals of the panel at `column` into outputs, and zeroes them for the next panel.
// It takes kFinishRows at a time, which share each load of the update's factor.
template <Finish How>
void finish_rows(Word* totals, int64_t rows, const Input input, const Word* tail, int64_t column,
                 const Output out) {
  for (int64_t first = 0; first < rows; first += kFinishRows) {
    Floats x[kFinishRows][kPanelVectors];
    FASTFS_UNROLL
    for (int r = 0; r < kFinishRows; ++r, totals += kPanel) {
      FASTFS_UNROLL
      for (int v = 0, at = 0; v < kPanelVectors; ++v, at += kFloats) {
        const Words total = load(totals + at);
        const auto bias = (Floats)load(tail + kPanel + at);
        x[r][v] = input.scales ? fma<float>(__builtin_convertvector(total, Floats),
                                            (Floats)load(tail + at) * input.scales[first + r], bias)
                               : (Floats)total + bias;
        store(totals + at, Words{});
      }
    }
    for (int64_t k = 0; k < input.rank; ++k) {
      const float* const reduced = input.reduced.base + k * input.reduced.stride + first;
      const float* const factor = input.factor.base + k * input.factor.stride + column;
      FASTFS_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        const Floats line = in_register(load(factor + v * kFloats));
        FASTFS_UNROLL
        for (int r = 0; r < kFinishRows; ++r)
          x[r][v] = fma<float>(splat(reduced[r]), line, x[r][v]);
      }
    }
    FASTFS_UNROLL
    for (int r = 0; r < kFinishRows; ++r) {
      if (first + r >= rows) break;
      write_row<How>(
          x[r], out.rows.base + (first + r) * out.rows.stride + column,
          out.other.base ? out.other.base + (first + r) * out.other.stride + column : nullptr);
    }
  }
}

// In the order of Finish.
constexpr std::array kFinishers = {finish_rows<Finish::gelu>,        finish_rows<Finish::gelu_tanh>,
                                   finish_rows<Finish::silu>,        finish_rows<Finish::multiply>,
                                   finish_rows<Finish::set>,         finish_rows<Finish::add>,
                                   finish_rows<Finish::through_gelu>};

}  // namespace

Linear::Linear(int64_t outputs, int64_t inputs, Multiplier multiplier)
    : outputs_(outputs),
      inputs_(inputs),
      quantised_(multiplier != Multiplier::float32),
      kernel_(kernel_of(multiplier)),
      depth_(quantised_ ? round_up(inputs, kRowStep) / 4 : round_up(inputs, 2)),
      panel_words_((depth_ + divide_up(depth_, kernel_->run) + 2) * kPanel) {}

void Linear::pack(const Affine& affine, Word* storage, int threads) {
  affine[0].expect_strided<float>("a weight", {outputs_, inputs_});
  affine[1].expect<float>("a bias", {outputs_});
  packed_ = storage;
  WorkQueue queue(panels(), kPanel * inputs_, threads);
  queue.run([&] {
    const Matrix<float> scratch(2, round_up(inputs_, kRowStep));
    const Matrix<Word> columns(kPanel, depth_);
    for (int64_t panel, end; queue.take(panel, end);) {
      for (; panel < end; ++panel) pack_panel(affine, panel, scratch, columns);
    }
  });
}

void Linear::pack_panel(const Affine& affine, int64_t panel, Rows<float> scratch,
                        Rows<Word> columns) {
  float scales[kPanel] = {}, biases[kPanel] = {};
  for (int64_t column = 0, output = panel * kPanel; column < kPanel; ++column, ++output) {
    if (output >= outputs_) {
      std::fill_n(columns[column], depth_, 0);
      continue;
    }
    if (affine[1].present) biases[column] = *affine[1].at<float>(output);
    const float* const from = affine[0].at<float>(output);
    float* const row = scratch[0];
    if (const int64_t step = affine[0].stride[1]; step == 1) {
      std::copy_n(from, inputs_, row);
    } else {
      for (int64_t i = 0; i < inputs_; ++i) row[i] = from[i * step];
    }
    if (quantised_) {
      scales[column] = quantise<true>(row, 4 * depth_, scratch[1], columns[column]) / kRotationGain;
    } else {
      std::memcpy(columns[column], row, inputs_ * sizeof(float));
    }
  }
  Word* tail =
      interleave_runs(*kernel_, quantised_, columns, depth_, packed_ + panel * panel_words_);
  std::memcpy(tail, scales, sizeof scales);
  std::memcpy(tail + kPanel, biases, sizeof biases);
}

void Linear::apply(const Input& input, int64_t rows, int64_t begin, int64_t end,
                   const Output& out) const {
  alignas(kCacheLine) Word totals[kBlockRows * kPanel];
  std::fill_n(totals, round_up(rows, kFinishRows) * kPanel, 0);
  const int64_t tiles = divide_up(rows, kTileRows);
  const int64_t pace = std::min(kCacheLine, divide_up(kPanel * sizeof(Word) * 9 / 8, tiles));
  const bool has_other = out.other.base && out.other.base != out.rows.base;
  for (int64_t panel = begin; panel < end; ++panel) {
    const Word* slab = packed_ + panel * panel_words_;
    for (int64_t k = 0; k < input.rank; ++k) prefetch_panel(input.factor, k, panel * kPanel);
    for (int64_t done = 0; done < depth_; done += kSlab) {
      const int depth = std::min<int64_t>(kSlab, depth_ - done);
      const Word* const next = slab + (depth + divide_up(depth, kernel_->run)) * kPanel;
      Ahead ahead{reinterpret_cast<uintptr_t>(next), pace};
      for (int64_t left = tiles, row = 0, height; left > 0; --left, row += height) {
        height = rows - row >= left * kTileRows ? kTileRows : divide_up(rows - row, left);
        for (int64_t r = row; r < row + height && done + depth == depth_; ++r) {
          prefetch_panel(out.rows, r, panel * kPanel);
          if (has_other) prefetch_panel(out.other, r, panel * kPanel);
        }
        kernel_->tiles[height - 1](input.rows[row] + done, input.rows.stride, slab, depth,
                                   totals + row * kPanel, ahead);
        ahead.address += pace * depth;
      }
      slab = next;
    }
    kFinishers[static_cast<int>(out.how)](totals, rows, input, slab, panel * kPanel, out);
  }
}

bool agrees(Multiplier multiplier) {
  constexpr int kLength = 2 * kRowStep, kDepth = kLength / 4;
  const Kernel& kernel = *kernel_of(multiplier);
  const Matrix<float> scratch(3, kLength);
  const Matrix<Word> a(kTileRows, kDepth), columns(kPanel, kDepth), panel(2 * kDepth, kPanel);
  // The same rows on both sides give the largest sums, and those that rotate into a few spikes
  // give the largest bytes.
  for (int i = 0; i < kPanel; ++i) {
    for (int k = 0; k < kLength; ++k) {
      scratch[2][k] = i % 3 == 0 ? k / 2 == i : i % 3 == 1 ? -1 : (k * k * (i + 2) + k) % 61 - 30;
    }
    rotate(scratch[2], scratch[0], kLength);
    quantise<true>(scratch[0], kLength, scratch[1], columns[i]);
    if (i < kTileRows) quantise<false>(scratch[0], kLength, scratch[1], a[i]);
  }
  interleave_runs(kernel, true, columns, kDepth, panel.base);
  for (int height = 1; height <= kTileRows; ++height) {
    Word totals[kTileRows * kPanel] = {};
    kernel.tiles[height - 1](a.base, a.stride, panel.base, kDepth, totals, {});
    for (int i = 0; i < height * kPanel; ++i) {
      const auto* row = reinterpret_cast<const uint8_t*>(a[i / kPanel]);
      const auto* column = reinterpret_cast<const signed char*>(columns[i % kPanel]);
      for (int k = 0; k < kLength; ++k) totals[i] -= int8_t(row[k] - kZeroByte) * column[k];
      if (totals[i] != 0) return false;
    }
  }
  return true;
}

FASTFS_ISA_END
