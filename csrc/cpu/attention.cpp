// Ragged attention. A task is one head of one document; backward works out its weights again.
#include "cpu/attention.h"

FASTFS_ISA_BEGIN
namespace {

template <class T>
struct Problem {
  Array q, k, v;
  int64_t tokens, heads, width, longest = 0;
  Ragged ragged;
  double squares = 0;  // the sum of the squared lengths

  Problem(Array q, Array k, Array v, Array offsets)
      : q(q),
        k(k),
        v(v),
        tokens(q.size[0]),
        heads(q.size[1]),
        width(q.size[2]),
        ragged(offsets, tokens) {
    for (const Array& each : {q, k, v})
      each.required().expect<T>("q, k or v", {tokens, heads, width});
    for (int64_t i = 0; i < ragged.documents; ++i) {
      longest = std::max(longest, ragged.length(i));
      squares += double(ragged.length(i)) * ragged.length(i);
    }
  }

  void prepare_output(const Array& out) const {
    out.required().expect_dense<T>("an output", {tokens, heads, width});
    prefer_huge_pages(out);
    ragged.clear_outside(out.at<T>(), tokens, heads * width);
  }

  Rows<T> rows(const Array& array, int64_t task) const {
    return {array.at<T>(ragged.offsets[task / heads]) + task % heads * array.stride[1],
            array.stride[0]};
  }

  // Each thread calls make() once, and then what that gives on each of its tasks.
  template <class Make>
  void run(int threads, Make make) const {
    if (longest == 0 || width == 0) return;
    WorkQueue queue(ragged.documents * heads, 500 + squares / ragged.documents * width / 4,
                    threads);
    queue.run([&] {
      auto body = make();
      for (int64_t task, end; queue.take(task, end);) {
        for (; task < end; ++task) {
          const int64_t length = ragged.length(task / heads);
          if (length) body(task, Heads<T>{rows(q, task), rows(k, task), rows(v, task), length});
        }
      }
    });
  }
};

template <class T>
void forward(Array q, Array k, Array v, Array offsets, Array out, int threads) {
  const Problem<T> problem(q, k, v, offsets);
  problem.prepare_output(out);
  problem.run(threads, [&] {
    return [&, attention = Attention<T>(problem.longest, problem.width)](
               int64_t task, const Heads<T>& heads) mutable {
      attention.attend(heads, problem.rows(out, task));
    };
  });
}

template <class T>
void backward(Array grad, Array q, Array k, Array v, Array offsets, Array grad_q, Array grad_k,
              Array grad_v, int threads) {
  const Problem<T> problem(q, k, v, offsets);
  const int64_t width = problem.width;
  grad.required().expect<T>("grad", {problem.tokens, problem.heads, width});
  for (const Array& each : {grad_q, grad_k, grad_v}) problem.prepare_output(each);
  problem.run(threads, [&] {
    return [&, gradient = AttentionGradient<T>(problem.longest, width)](
               int64_t task, const Heads<T>& heads) mutable {
      gradient.propagate(heads, problem.rows(grad, task), problem.rows(grad_q, task),
                         problem.rows(grad_k, task), problem.rows(grad_v, task));
    };
  });
}

}  // namespace

void attention_forward(Array q, Array k, Array v, Array offsets, Array out, int threads) {
  FASTFS_BY_DTYPE(q, forward, q, k, v, offsets, out, threads);
}

void attention_backward(Array grad, Array q, Array k, Array v, Array offsets, Array grad_q,
                        Array grad_k, Array grad_v, int threads) {
  FASTFS_BY_DTYPE(q, backward, grad, q, k, v, offsets, grad_q, grad_k, grad_v, threads);
}

FASTFS_ISA_END
