// The signature model's forward pass. A thread takes a few episodes through all the other kernels
// in turn, so their words' vectors and their documents stay in its cache.
#include "cpu/views.h"

FASTFS_ISA_BEGIN
namespace {

// The biLSTM wants many documents, to fill its lanes with ones of equal length.
constexpr int64_t kTokensATurn = 8192;

struct Job {
  Array table, ids, offsets, general, documents, probes;
  bool entropy;
  double least_entropy;
  Array w_ih, w_hh, bias, v, targets, lam, out;
  int64_t count = documents.size[0], each = documents.size[1], width = table.size[1];
  int64_t n = targets.size[0], way = targets.size[1], q = each - n;
};

class Turn {
 public:
  Turn(const Job& job, int64_t most, int threads)
      : job_(job),
        threads_(threads),
        starts_(most * job.each + 1),
        bounds_(most + 1),
        own_starts_(job.each + 1),
        pooled_(job.each * job.width) {}

  void run(int64_t first, int64_t count) {
    const int64_t documents = count * job_.each;
    const Array words = gather(job_.documents.at<int64_t>(first), documents);
    const int64_t tokens = words.size[0];
    per_token_.resize(3 * tokens);
    float *const scores = per_token_.data(), *const x = scores + tokens;

    for (int64_t i = 0; i <= count; ++i) bounds_[i] = starts_[i * job_.each];
    const Array probes = dense(job_.probes.at<float>(first), {count, job_.way, job_.width});
    signal_forward(job_.table, words, dense(bounds_.data(), {count + 1}), probes, job_.entropy,
                   job_.least_entropy, dense(scores, {tokens}), threads_);
    const float* const general = job_.general.at<float>();  // the signal has checked the ids
    for (int64_t t = 0; t < tokens; ++t) x[2 * t] = general[words_[t]], x[2 * t + 1] = scores[t];

    bilstm_forward(dense(x, {tokens, 2}), dense(starts_.data(), {documents + 1}), job_.w_ih,
                   job_.w_hh, job_.bias, job_.v, Dropout{0, 0, 1}, dense(scores, {tokens}),
                   threads_);
    // The last episode's words were read last, so they are the likeliest to be in the cache.
    for (int64_t i = count - 1; i >= 0; --i) classify(i, scores, x, job_.out.at<float>(first + i));
  }

 private:
  // Sets `starts_`, and gives the documents' ids.
  Array gather(int64_t* chosen, int64_t documents) {
    check_ids(chosen, 0, documents, job_.offsets.size[0] - 1);
    const int64_t* const at = job_.offsets.at<int64_t>();
    starts_[0] = 0;
    for (int64_t i = 0; i < documents; ++i) {
      const int64_t begin = at[chosen[i]], end = at[chosen[i] + 1];
      if (begin < 0 || end < begin || end > job_.ids.size[0]) {
        throw std::invalid_argument("offsets must lie between 0 and the number of ids");
      }
      starts_[i + 1] = starts_[i] + end - begin;
    }
    words_.resize(starts_[documents]);
    const Array words = dense(words_.data(), {starts_[documents]});
    gather_forward(job_.ids, job_.offsets, dense(chosen, {documents}),
                   dense(starts_.data(), {documents + 1}), words, threads_);
    return words;
  }

  // Pools the turn's episode `i` by its tokens' `scores`, and solves it. `spare` has as much room.
  void classify(int64_t i, float* scores, float* spare, float* out) {
    const int64_t each = job_.each, n = job_.n, d = job_.width, first = bounds_[i];
    const int64_t tokens = bounds_[i + 1] - first;
    for (int64_t j = 0; j <= each; ++j) own_starts_[j] = starts_[i * each + j] - first;
    pool_forward(job_.table, dense(scores + first, {tokens}), dense(own_starts_.data(), {each + 1}),
                 dense(words_.data() + first, {tokens}), dense(pooled_.data(), {each, d}),
                 dense(spare, {tokens}), threads_);
    const Array y = dense(job_.targets.at<float>(), {1, n, job_.way}), none;
    ridge_forward(dense(pooled_.data(), {1, n, d}), y,
                  dense(pooled_.data() + n * d, {1, job_.q, d}), job_.lam, none,
                  dense(out, {1, job_.q, job_.way}), none, none, threads_);
  }

  const Job& job_;
  const int threads_;
  const Buffer<int64_t> starts_, bounds_, own_starts_;
  const Buffer<float> pooled_;
  std::vector<int64_t> words_;
  std::vector<float> per_token_;
};

}  // namespace

// table [words,d] and general [words] are indexed by `ids`, which `offsets` cut into a corpus.
// documents [count,n+q] are each episode's support and then its queries, probes [count,way,d] its
// classifier of words, and targets [n,way] the support's classes. out is [count,q,way].
void signature_scores(Array table, Array ids, Array offsets, Array general, Array documents,
                      Array probes, bool entropy, double least_entropy, Array w_ih, Array w_hh,
                      Array bias, Array v, Array targets, Array lam, Array out, int threads) {
  const Job job = {table, ids,  offsets, general, documents, probes, entropy, least_entropy,
                   w_ih,  w_hh, bias,    v,       targets,   lam,    out};
  if (offsets.size[0] < 1) throw std::invalid_argument("offsets must not be empty");
  offsets.required().expect<int64_t>("offsets", {offsets.size[0]});
  general.required().expect<float>("general", {table.size[0]});
  documents.required().expect_dense<int64_t>("documents", {job.count, job.each});
  probes.required().expect_dense<float>("probes", {job.count, job.way, job.width});
  targets.required().expect_dense<float>("targets", {job.n, job.way});
  out.required().expect_dense<float>("the output", {job.count, job.q, job.way});

  const int64_t tokens = job.each * ids.size[0] / offsets.size[0] + 1;  // of a usual episode
  const int64_t most = std::max<int64_t>(kTokensATurn / tokens, 1);
  const int64_t turns = divide_up(job.count, most);
  // With few turns, the threads share each kernel's work instead.
  const int inner = turns < 2 * threads ? std::max(threads, 1) : 1;
  WorkQueue queue(turns, 1000.0 * most * tokens, threads / inner);
  queue.run([&] {
    Turn turn(job, most, inner);
    for (int64_t i, end; queue.take(i, end);) {
      for (; i < end; ++i) turn.run(i * most, std::min(most, job.count - i * most));
    }
  });
}

FASTFS_ISA_END
