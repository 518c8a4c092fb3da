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

  // body(pass, task, heads) for each task, with a Pass for each thread. `others` are the arrays
  // that it reads or writes besides q, k and v.
  template <class Pass, class Body>
  void run(int threads, std::initializer_list<Array> others, const Body& body) const {
    if (longest == 0 || width == 0) return;
    const auto cycles = [&](double pairs) {
      return pairs * width * Pass::kProducts / kLanes<T> / 2;
    };
    WorkQueue queue(ragged.documents * heads, 500 + cycles(squares / ragged.documents), threads);
    queue.run([&] {
      Pass pass(longest, width);
      for (int64_t task, end; queue.take(task, end);) {
        for (; task < end; ++task) {
          const int64_t length = ragged.length(task / heads);
          pass.next = {};
          if (task + 1 < end) {
            for (const Array* each : {&q, &k, &v}) pass.next.add(rows(*each, task + 1));
            for (const Array& each : others) pass.next.add(rows(each, task + 1));
            pass.next.start(ragged.length((task + 1) / heads), width, cycles(length * length));
          }
          if (length) body(pass, task, {rows(q, task), rows(k, task), rows(v, task), length});
        }
      }
    });
  }
};

template <class T>
void forward(Array q, Array k, Array v, Array offsets, Array out, int threads) {
  const Problem<T> problem(q, k, v, offsets);
  problem.prepare_output(out);
  problem.template run<Attention<T>>(threads, {out},
                                     [&](Attention<T>& pass, int64_t task, const Heads<T>& heads) {
                                       pass.attend(heads, problem.rows(out, task));
                                     });
}

template <class T>
void backward(Array grad, Array q, Array k, Array v, Array offsets, Array grad_q, Array grad_k,
              Array grad_v, int threads) {
  const Problem<T> problem(q, k, v, offsets);
  grad.required().expect<T>("grad", {problem.tokens, problem.heads, problem.width});
  for (const Array& each : {grad_q, grad_k, grad_v}) problem.prepare_output(each);
  problem.template run<AttentionGradient<T>>(
      threads, {grad, grad_q, grad_k, grad_v},
      [&](AttentionGradient<T>& pass, int64_t task, const Heads<T>& heads) {
        pass.propagate(heads, problem.rows(grad, task), problem.rows(grad_q, task),
                       problem.rows(grad_k, task), problem.rows(grad_v, task));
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
