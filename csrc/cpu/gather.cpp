// Copies chosen documents' ids out of a ragged corpus.
#include "cpu/target.h"

FASTFS_ISA_BEGIN

void gather_forward(Array ids, Array offsets, Array documents, Array ends, Array out, int threads) {
  const Ragged gathered(ends, out.size[0]);
  ids.required().expect<int64_t>("ids", {ids.size[0]});
  offsets.required().expect<int64_t>("offsets", {offsets.size[0]});
  documents.required().expect<int64_t>("documents", {gathered.documents});
  out.required().expect_dense<int64_t>("the output", {out.size[0]});
  const int64_t *chosen = documents.at<int64_t>(), *starts = offsets.at<int64_t>();
  const int64_t* from = ids.at<int64_t>();
  check_ids(chosen, 0, gathered.documents, std::max<int64_t>(offsets.size[0] - 1, 0));
  gathered.clear_outside(out.at<int64_t>(), out.size[0]);
  parallel_for(
      gathered.documents, 30 + gathered.mean_length(), threads, [&](int64_t i, int64_t end) {
        for (constexpr int64_t kAhead = 8; i < end; ++i) {
          const int64_t start = starts[chosen[i]], length = gathered.length(i);
          if (start < 0 || start > ids.size[0] - length) {
            throw std::invalid_argument("offsets must lie between 0 and the number of ids");
          }
          if (i + kAhead < end) {
            const int64_t* soon =
                from + std::clamp<int64_t>(starts[chosen[i + kAhead]], 0, ids.size[0]);
            __builtin_prefetch(soon), __builtin_prefetch(soon + 8);
          }
          std::copy_n(from + start, length, out.at<int64_t>() + gathered.offsets[i]);
        }
      });
}

FASTFS_ISA_END
