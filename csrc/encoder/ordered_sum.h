// The sum of the groups' gradients. They are added in one order, whichever thread ends first, so
// the total has the same bits on any number of threads.
#pragma once

#include <atomic>
#include <mutex>

#include "encoder/model.h"

FASTFS_ISA_BEGIN

class OrderedSum {
 public:
  OrderedSum(const Array& total, int64_t terms) : total_(total), waiting_(terms) {}

  // The term may not change until the sum `has` it.
  void add(int64_t turn, std::shared_ptr<const Factors> term) {
    const std::lock_guard<std::mutex> lock(adding_);
    waiting_[turn] = std::move(term);
    for (; added_ < int64_t(waiting_.size()) && waiting_[added_]; ++added_) {
      waiting_[added_]->add_to(total_);
    }
  }

  bool has(int64_t turn) const { return turn < added_; }

 private:
  Array total_;
  std::vector<std::shared_ptr<const Factors>> waiting_;
  std::atomic<int64_t> added_{0};
  std::mutex adding_;
};

FASTFS_ISA_END
