// The stream of draw.h, with the items of a shuffle traced back side by side in SIMD lanes.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

class Drawer {
 public:
  Drawer(const Array& rows, const Array& bounds, const Draw& draw)
      : rows_(rows),
        bounds_(bounds),
        draw_(draw),
        take_(draw.shot + draw.query),
        targets_(round_up(std::max(draw.way, take_), kStep)),
        items_(round_up(std::max(draw.way, take_), kStep)) {
    targets_.clear();
  }

  static void check(const Array& rows, const Array& bounds, const Draw& draw) {
    rows.required().expect<int64_t>("rows", {rows.size[0]});
    bounds.required().expect<int64_t>("bounds", {bounds.size[0]});
    if (draw.way < 1 || draw.way >= bounds.size[0] || draw.shot < 1 || draw.shot > rows.size[0] ||
        draw.query < 0 || draw.query > rows.size[0]) {
      throw std::invalid_argument("way, shot and query do not fit the classes");
    }
  }

  static double cost(const Draw& draw) { return 15.0 * draw.way * (draw.shot + draw.query + 2); }

  // Episode start + offset.
  void draw(int64_t offset, int64_t* classes, int64_t* support, int64_t* query) {
    const uint64_t episode = stream::episode_key(draw_.seed, uint64_t(draw_.start) + offset);
    shuffle(stream::classes_key(episode), bounds_.size[0] - 1, draw_.way);
    std::copy_n(items_.data(), draw_.way, classes);
    for (int64_t slot = 0; slot < draw_.way; ++slot) {
      const int64_t* bound = bounds_.at<int64_t>() + classes[slot];
      if (bound[0] < 0 || bound[1] < 0 || bound[1] > rows_.size[0] || bound[1] - bound[0] < take_) {
        throw std::invalid_argument("a class has too few rows, or bounds outside them");
      }
      shuffle(stream::rows_key(episode, slot), bound[1] - bound[0], take_);
      const int64_t* rows = rows_.at<int64_t>() + bound[0];
      for (int64_t i = 0; i < draw_.shot; ++i) *support++ = rows[items_[i]];
      for (int64_t i = draw_.shot; i < take_; ++i) *query++ = rows[items_[i]];
    }
  }

 private:
  static constexpr int kVectors = 4, kStep = kVectors * kLanes<int64_t>;

  // stream::shuffled_item for each of the first `take` steps.
  void shuffle(uint64_t key, int64_t size, int64_t take) {
    int64_t* const targets = targets_.data();
    for (int64_t i = 0; i < take; ++i) targets[i] = stream::swap_target(key, i, size);
    for (int64_t first = 0; first < take; first += kStep) {
      Vec<int64_t> items[kVectors], steps[kVectors];
      FASTFS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        items[v] = load(targets + first + v * kLanes<int64_t>);
        steps[v] = lane_numbers<int64_t>() + (first + v * kLanes<int64_t>);
      }
      for (int64_t earlier = std::min(first + kStep, take) - 2; earlier >= 0; --earlier) {
        const Vec<int64_t> target = splat(targets[earlier]), step = splat(earlier);
        FASTFS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          items[v] = (items[v] == target) & (steps[v] > step) ? step : items[v];
        }
      }
      FASTFS_UNROLL
      for (int v = 0; v < kVectors; ++v) store(&items_[first + v * kLanes<int64_t>], items[v]);
    }
  }

  const Array &rows_, &bounds_;
  const Draw draw_;
  const int64_t take_;
  const Buffer<int64_t> targets_, items_;
};

FASTFS_ISA_END
