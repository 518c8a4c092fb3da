// The stream of draw.h, at a constant cost for each row that is drawn.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

// The first items of Fisher-Yates shuffles. A hash table holds only the places that swaps changed.
class Shuffle {
 public:
  explicit Shuffle(int64_t most)
      : items_(std::max(most, kFew) + 1), mask_(slots(most) - 1), moved_(mask_ + 1) {
    items_.clear(), moved_.clear();
  }

  // stream::shuffled_item for each of the first `take` steps; good until the next call.
  const int64_t* operator()(uint64_t key, int64_t size, int64_t take) {
    if (take <= kFew) return retrace(key, size, take);
    int64_t* const items = items_.data();  // from `step` on, what lies at the first places
    Entry* const moved = moved_.data();
    const uint64_t origin = origin_, mask = mask_;
    std::iota(items, items + take, 0);
    for (int64_t step = 0; step < take; ++step) {
      const int64_t target = stream::swap_target(key, step, size), displaced = items[step];
      const uint64_t place = origin + target;
      uint64_t slot = target & mask;  // targets are random already
      while ((moved[slot].place >= origin) & (moved[slot].place != place)) slot = (slot + 1) & mask;
      const int64_t changed = -int64_t(moved[slot].place == place);
      items[std::min(target, take)] = displaced;
      items[step] = (moved[slot].item & changed) | (target & ~changed);
      moved[slot] = {place, displaced};
    }
    origin_ += size;
    return items;
  }

 private:
  static constexpr int64_t kVectors = 4, kFew = kVectors * kLanes<int64_t>;

  // A few items are quicker traced back through the swaps, side by side in SIMD lanes.
  const int64_t* retrace(uint64_t key, int64_t size, int64_t take) {
    int64_t* const targets = items_.data();
    for (int64_t i = 0; i < take; ++i) targets[i] = stream::swap_target(key, i, size);
    Vec<int64_t> items[kVectors], steps[kVectors];
    FASTFS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      items[v] = load(targets + v * kLanes<int64_t>);
      steps[v] = lane_numbers<int64_t>() + v * kLanes<int64_t>;
    }
    for (int64_t earlier = take - 2; earlier >= 0; --earlier) {
      const Vec<int64_t> target = splat(targets[earlier]), step = splat(earlier);
      FASTFS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        items[v] = (items[v] == target) & (steps[v] > step) ? step : items[v];
      }
    }
    FASTFS_UNROLL
    for (int v = 0; v < kVectors; ++v) store(targets + v * kLanes<int64_t>, items[v]);
    return targets;
  }

  struct Entry {
    uint64_t place;  // counted on from shuffle to shuffle, so that the table is never cleared
    int64_t item;
  };

  static int64_t slots(int64_t most) {
    int64_t count = 1;
    while (most > kFew && count < std::max<int64_t>(2048, 2 * most)) count *= 2;
    return count;
  }

  const Buffer<int64_t> items_;
  const uint64_t mask_;
  const Buffer<Entry> moved_;
  uint64_t origin_ = 1;
};

class Drawer {
 public:
  Drawer(const Array& rows, const Array& bounds, const Draw& draw)
      : rows_(rows),
        bounds_(bounds),
        draw_(draw),
        take_(draw.shot + draw.query),
        shuffle_(std::max(draw.way, take_)) {}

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
    std::copy_n(shuffle_(stream::classes_key(episode), bounds_.size[0] - 1, draw_.way), draw_.way,
                classes);
    for (int64_t slot = 0; slot < draw_.way; ++slot) {
      const int64_t* bound = bounds_.at<int64_t>() + classes[slot];
      if (bound[0] < 0 || bound[1] < 0 || bound[1] > rows_.size[0] || bound[1] - bound[0] < take_) {
        throw std::invalid_argument("a class has too few rows, or bounds outside them");
      }
      const int64_t* items = shuffle_(stream::rows_key(episode, slot), bound[1] - bound[0], take_);
      const int64_t* rows = rows_.at<int64_t>() + bound[0];
      for (int64_t i = 0; i < draw_.shot; ++i) *support++ = rows[items[i]];
      for (int64_t i = draw_.shot; i < take_; ++i) *query++ = rows[items[i]];
    }
  }

 private:
  const Array &rows_, &bounds_;
  const Draw draw_;
  const int64_t take_;
  Shuffle shuffle_;
};

FASTFS_ISA_END
