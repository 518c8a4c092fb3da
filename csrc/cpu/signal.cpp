// The class-specific token signal. Words repeat within an episode, so each is scored once.
#include "cpu/exp.h"
#include "cpu/products.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN
namespace {

constexpr int64_t kLongestRun = 1 << 15;  // tokens of one episode that a task takes
constexpr int64_t kBlockWords = 240;      // whole tiles of every height

// The distinct ids of a run of tokens, through a table that forgets the older of two that collide.
class Vocabulary {
 public:
  explicit Vocabulary(int64_t room) : words(room + 1), places(room), recent_(kSlots) {
    recent_.clear();
  }

  Buffer<int64_t> words;
  Buffer<uint16_t> places;  // of each token in `words`
  int64_t count = 0;

  void read(const int64_t* ids, int64_t tokens) {
    int64_t found = 0;
    for (int64_t t = 0; t < tokens; ++t) {
      const int64_t id = ids[t];
      uint16_t& slot = recent_[id & (kSlots - 1)];
      words[found] = id;  // a slot left by an earlier run is caught by the comparison
      const int64_t guess = std::min<int64_t>(slot, found);
      const int64_t place = guess + (found - guess) * (words[guess] != id);
      places[t] = slot = place;
      found += place == found;
    }
    count = found;
  }

 private:
  static constexpr int64_t kSlots = 1 << 14;
  Buffer<uint16_t> recent_;
};

// The signal of a vector of words, from their scores [classes,lanes].
template <class T>
Vec<T> signal_of(Rows<T> scores, int64_t classes, bool entropy, T least_entropy) {
  Vec<T> top = splat(std::numeric_limits<T>::lowest()), poison{};
  for (int64_t k = 0; k < classes; ++k) {
    const Vec<T> score = load(scores[k]);
    top = at_least<T>(top, entropy ? score : at_least<T>(score, -score));
    poison = score != score ? score : poison;
  }
  if (!entropy) return top + poison;
  Vec<T> total{}, weighted{};
  for (int64_t k = 0; k < classes; ++k) {
    const Vec<T> shifted = load(scores[k]) - top, share = exp_of_negative<T>(shifted);
    total += share, weighted = fma<T>(share, shifted, weighted);
  }
  Vec<T> nats = -weighted / total;
  for (int lane = 0; lane < kLanes<T>; ++lane) nats[lane] += std::log(total[lane]);
  return 1 / at_least<T>(nats, splat(least_entropy));
}

struct Run {
  int64_t episode, begin, end;
};

template <class T>
void forward(Array table, Array ids, Array offsets, Array probes, bool entropy,
             double least_entropy, Array out, int threads) {
  const int64_t tokens = ids.size[0], width = table.size[1], classes = probes.size[1];
  const Ragged episodes(offsets, tokens);
  Stored<T>::expect(table.required(), "table", {table.size[0], width});
  ids.required().expect<int64_t>("ids", {tokens});
  probes.required().expect<T>("probes", {episodes.documents, classes, width});
  out.required().expect_dense<T>("the output", {tokens});
  episodes.clear_outside(out.at<T>(), tokens);

  const int64_t used = episodes.end_token() - episodes.first_token();
  const int64_t longest =
      std::clamp<int64_t>(divide_up(used, std::max(threads, 1)), 256, kLongestRun);
  std::vector<Run> runs;
  for (int64_t i = 0; i < episodes.documents; ++i) {
    for (int64_t at = episodes.offsets[i], end = episodes.offsets[i + 1]; at < end; at += longest) {
      runs.push_back({i, at, std::min(at + longest, end)});
    }
  }

  WorkQueue queue(runs.size(), double(used) / (runs.size() + 1) * width / 4, threads);
  queue.run([&] {
    Vocabulary vocabulary(longest);
    const Buffer<T> signals(longest + kLanes<T>);
    const Matrix<T> aligned(classes, width), by_class(classes, kBlockWords);
    for (int64_t task, last; queue.take(task, last);) {
      for (; task < last; ++task) {
        const auto [episode, begin, end] = runs[task];
        begin_stage("distinct words");
        check_ids(ids.at<int64_t>(), begin, end, table.size[0]);
        vocabulary.read(ids.at<int64_t>() + begin, end - begin);
        begin_stage("scores");
        copy(rows_at<T>(probes, episode), aligned, classes, width);
        const Stored<T> rows = Stored<T>::of(table, vocabulary.words.data());
        Lookahead lookahead(width, table.itemsize);
        lookahead.then(rows.bytes, vocabulary.count).skip(10);
        for (int64_t done = 0; done < vocabulary.count; done += kBlockWords) {
          const int64_t words = std::min(kBlockWords, vocabulary.count - done);
          stored_dots(rows.from(done), aligned, by_class, {words, classes, width},
                      {Write::set, 1, &lookahead, false, true});
          for (int64_t i = 0; i < words; i += kLanes<T>) {
            store(&signals[done + i],
                  signal_of<T>(by_class.from(0, i), classes, entropy, least_entropy));
          }
        }
        begin_stage("writing");
        T* const to = out.at<T>() + begin;
        for (int64_t t = 0; t < end - begin; ++t) to[t] = signals[vocabulary.places[t]];
      }
    }
  });
}

}  // namespace

void signal_forward(Array table, Array ids, Array offsets, Array probes, bool entropy,
                    double least_entropy, Array out, int threads) {
  FASTFS_BY_DTYPE(probes, forward, table, ids, offsets, probes, entropy, least_entropy, out,
                  threads);
}

FASTFS_ISA_END
