// The stream of draw.h, at a constant cost for each row that is drawn.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

// The first items of Fisher-Yates shuffles.
class Shuffle {
 public:
  explicit Shuffle(int64_t most)
      : most_(most), items_(most + 1), targets_(round_up(most, kAtOnce)) {
    targets_.clear();
  }

  // stream::shuffled_item for each of the first `take` steps; good until the next call.
  const int64_t* operator()(uint64_t key, int64_t size, int64_t take) {
    find_targets(key, size, take);
    size <= kLongestDeck ? swap_in_deck(size, take) : swap_in_table(size, take);
    return items_.data();
  }

 private:
  static constexpr int64_t kLongestDeck = 1 << 15, kAtOnce = 8;

  // stream::swap_target for each step.
  FASTFS_INLINE void find_targets(uint64_t key, int64_t size, int64_t take) {
    int64_t* const targets = targets_.data();
#ifdef FASTFS_ISA_avx512  // the others cannot multiply 64-bit lanes
    using Bits = Vec<uint64_t>;
    for (int64_t first = 0; size >> 32 == 0;) {
      const Bits steps = (Bits)lane_numbers<int64_t>() + first, range = size - steps;
      Bits bits = key + (steps + 1) * 0x9E3779B97F4A7C15ull;
      bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
      bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
      bits ^= bits >> 31;
      const Bits low = (Bits)_mm512_mul_epu32((__m512i)bits, (__m512i)range);
      const Bits high = (Bits)_mm512_mul_epu32((__m512i)(bits >> 32), (__m512i)range);
      store(targets + first, (Vec<int64_t>)(steps + ((high + (low >> 32)) >> 32)));
      if ((first += kLanes<int64_t>) >= take) return;
    }
#endif
    for (int64_t step = 0; step < take; ++step)
      targets[step] = stream::swap_target(key, step, size);
  }

  // Swaps within a deck that is in order, and then puts it back in order.
  void swap_in_deck(int64_t size, int64_t take) {
    if (int64_t(deck_.size()) < size) {
      deck_.resize(std::min(2 * size, kLongestDeck));
      std::iota(deck_.begin(), deck_.end(), 0);
    }
    uint16_t* const deck = deck_.data();
    int64_t* const items = items_.data();
    for_each_target(take, [=](int64_t step, int64_t target) {
      items[step] = deck[target];
      deck[target] = deck[step];
    });
    for_each_target(take, [=](int64_t, int64_t target) { deck[target] = target; });
  }

  // A load may have to wait for the addresses of earlier stores, so several targets are read first.
  template <class Body>
  FASTFS_INLINE void for_each_target(int64_t take, const Body& body) const {
    const int64_t* const targets = targets_.data();
    for (int64_t first = 0; first < take; first += kAtOnce) {
      int64_t read[kAtOnce];
      FASTFS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        read[i] = targets[first + i];
        asm volatile("" : "+r"(read[i]));
      }
      FASTFS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i == take) return;
        body(first + i, read[i]);
      }
    }
  }

  // A hash table holds only the places that swaps changed.
  void swap_in_table(int64_t size, int64_t take) {
    if (moved_.empty()) {
      int64_t slots = 2048;
      while (slots < 2 * most_) slots *= 2;
      moved_.resize(slots);
    }
    int64_t* const items = items_.data();  // from `step` on, what lies at the first places
    Entry* const moved = moved_.data();
    const uint64_t origin = origin_, mask = moved_.size() - 1;
    std::iota(items, items + take, 0);
    for (int64_t step = 0; step < take; ++step) {
      const int64_t target = targets_[step], displaced = items[step];
      const uint64_t place = origin + target;
      uint64_t slot = target & mask;  // targets are random already
      while ((moved[slot].place >= origin) & (moved[slot].place != place)) slot = (slot + 1) & mask;
      const int64_t changed = -int64_t(moved[slot].place == place);
      items[std::min(target, take)] = displaced;
      items[step] = (moved[slot].item & changed) | (target & ~changed);
      moved[slot] = {place, displaced};
    }
    origin_ += size;
  }

  struct Entry {
    uint64_t place;  // counted on from shuffle to shuffle, so that the table is never cleared
    int64_t item;
  };

  const int64_t most_;
  const Buffer<int64_t> items_, targets_;
  std::vector<uint16_t> deck_;
  std::vector<Entry> moved_;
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
      const int64_t shot = draw_.shot, take = take_;  // or each store would reload them
      for (int64_t i = 0; i < shot; ++i) *support++ = rows[items[i]];
#pragma GCC unroll 4
      for (int64_t i = shot; i < take; ++i) *query++ = rows[items[i]];
    }
  }

 private:
  const Array &rows_, &bounds_;
  const Draw draw_;
  const int64_t take_;
  Shuffle shuffle_;
};

FASTFS_ISA_END
