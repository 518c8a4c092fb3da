// Batched ridge: an episode a thread, or the threads within an episode when there are few.
#include "cpu/ridge.h"

#include "cpu/stages.h"
#include "cpu/support.h"

FASTFS_ISA_BEGIN
namespace {

// Checks the arrays that both passes take, and gives the number of rows in an episode's output.
template <class T>
int64_t check(Array x, Array y, Array query, Array mask, Array out, Array factor, Array solution) {
  const int64_t batch = x.size[0], n = x.size[1], d = x.size[2], c = y.size[2];
  const int64_t order = std::min(n, d), q = query.present ? query.size[1] : d;
  Stored<T>::expect(x.required(), "x", {batch, n, d});
  y.required().expect<T>("y", {batch, n, c});
  Stored<T>::expect(query, "query", {batch, q, d});
  mask.expect<bool>("mask", {batch, n});
  out.required().expect<T>("the output", {batch, q, c});
  factor.expect<T>("factor", {batch, order, order});
  solution.expect<T>("solution", {batch, order, c});
  return q;
}

template <class T>
void forward(Array x, Array y, Array query, Array lam, Array mask, Array out, Array factor,
             Array solution, int threads) {
  const int64_t q = check<T>(x, y, query, mask, out, factor, solution);
  const int64_t batch = x.size[0], n = x.size[1], d = x.size[2], c = y.size[2];
  lam.required().expect_strided<T>("lam", {batch});
  out.expect_dense<T>("the output", {batch, q, c});
  factor.expect_dense<T>("factor", {batch, factor.size[1], factor.size[1]});
  solution.expect_dense<T>("solution", {batch, solution.size[1], c});
  prefer_huge_pages(out), prefer_huge_pages(factor);
  const double cost = Ridge<T>::cost(n, d, c, q);
  const int inner = inner_threads(batch, cost, threads);
  WorkQueue queue(batch, cost, threads / inner);
  queue.run([&] {
    Support<T> support(x, y, mask);
    Ridge<T> ridge(n, d, c, inner);
    const Matrix<T> weights(c, d);
    for (int64_t episode, end; queue.take(episode, end);) {
      for (; episode < end; ++episode) {
        support.select(episode);
        const Stored<T> queries = Stored<T>::at(query, episode);
        const T penalty = *lam.at<T>(episode);
        Lookahead lookahead(d, (query.present ? query : x).itemsize);
        lookahead.then(queries.bytes, query.size[1]);
        if (episode + 1 < end) lookahead.then(Stored<T>::at(x, episode + 1).bytes, n);
        const bool factorised =
            ridge.fit(support.x, support.y, penalty, support.real, weights, &lookahead);
        begin_stage("prediction");
        if (query.present) {
          stored_dots(queries, weights, rows_at<T>(out, episode), {q, c, d},
                      {Write::set, inner, &lookahead});
        } else {
          transpose(weights, rows_at<T>(out, episode), c, d);
        }
        begin_stage("saving and reading");
        if (factor.present) ridge.system.save(rows_at<T>(factor, episode));
        if (factor.present && !factorised) {  // the backward pass will solve it again
          fill(rows_at<T>(factor, episode), ridge.order, ridge.order, penalty > 0 ? -penalty : NAN);
        }
        if (solution.present) copy(ridge.solution, rows_at<T>(solution, episode), ridge.order, c);
      }
    }
  });
}

// With G the gradient of W and S the system, and A the dual solution:
//   dual:   Z = S^-1 X G   dy = Z     dlam = -<Z, A>   dX = A (G - X^T Z)^T - dy W^T
//   primal: Z = S^-1 G     dy = X Z   dlam = -<Z, W>   dX = (Y - X W) Z^T   - dy W^T
// Either dX is one product, of `left` [n,2c] and `right` [2c,d].
template <class T>
struct Adjoint {
  Ridge<T> ridge;
  Matrix<T> z, left, right;

  Adjoint(int64_t n, int64_t d, int64_t c, int threads)
      : ridge(n, d, c, threads), z(ridge.order, c), left(n, 2 * c), right(2 * c, d) {}

  Rows<T> grad_weights() const { return right; }
  Rows<T> weights() const { return right.from(ridge.c); }

  // From grad_weights() and weights(); returns dlam.
  T propagate(const Episode<T>& support, Rows<T> grad_y, const Rows<T>* grad_x) {
    const int64_t n = ridge.n, d = ridge.d, c = ridge.c;
    const Product<T> set = {Write::set, ridge.threads}, subtract = {Write::subtract, ridge.threads};
    begin_stage("solve");
    if (ridge.dual) {
      dots(support.x, right, z, {n, c, d}, set);
      ridge.system.solve(z, c, ridge.threads);
      copy(z, grad_y, n, c);
      if (grad_x) copy(ridge.solution, left, n, c);
      if (grad_x) combine(transposed(z), support.x, right, {c, d, n}, subtract);
    } else {
      transpose(right, z, c, d);
      ridge.system.solve(z, c, ridge.threads);
      transpose(z, right, d, c);
      dots(support.x, right, grad_y, {n, c, d}, set);
      if (grad_x) copy(support.y, left, n, c);
      if (grad_x) dots(support.x, weights(), left, {n, c, d}, subtract);
    }
    begin_stage("support's gradient");
    if (grad_x) {
      for (int64_t i = 0; i < n; ++i)
        std::transform(grad_y[i], grad_y[i] + c, left[i] + c, std::negate<T>());
      combine({left}, right, *grad_x, {n, d, 2 * c}, set);
      support.clear_masked(*grad_x, n, d);
    }
    support.clear_masked(grad_y, n, c);
    Vec<T> total{};
    for (int64_t i = 0; i < ridge.order; ++i) {
      for (int64_t j = 0; j < c; j += kLanes<T>) {
        const int count = lanes_left<T>(j, c);
        total = fma<T>(load(z[i] + j, count), load(ridge.solution[i] + j, count), total);
      }
    }
    return -sum<T>(total);
  }
};

// `Adjoint::propagate` for an episode that has no usable factor. It also sets adjoint.weights().
template <class T>
[[gnu::cold]] T propagate_in_float64(const Adjoint<T>& adjoint, const Episode<T>& support, T lam,
                                     Rows<T> grad_y, const Rows<T>* grad_x) {
  const int64_t n = adjoint.ridge.n, d = adjoint.ridge.d, c = adjoint.ridge.c;
  const Matrix<double> x = in_float64(support.x, n, d), y = in_float64(support.y, n, c);
  const Matrix<double> dx(grad_x ? n : 0, d), dy(n, c);
  Adjoint<double> exact(n, d, c, adjoint.ridge.threads);
  if (!exact.ridge.fit(x, y, lam, support.real, exact.weights(), nullptr)) {
    fill<double>(exact.grad_weights(), c, d, NAN);
  } else {
    convert(adjoint.grad_weights(), exact.grad_weights(), c, d);
  }
  const double grad_lam = exact.propagate({x, y, support.real}, dy, grad_x ? &dx : nullptr);
  convert(exact.weights(), adjoint.weights(), c, d);
  convert(dy, grad_y, n, c);
  if (grad_x) convert(dx, *grad_x, n, d);
  return grad_lam;
}

constexpr int64_t kWidenedRows = 160;

// out = grad^T query. Half queries pass through `widened`, kWidenedRows at a time.
template <class T>
void pull_back(Rows<T> grad, Stored<T> query, const Matrix<T>& widened, Rows<T> out, Shape shape,
               int threads) {
  if (!query.half() || shape.depth == 0) {
    return combine(transposed(grad), query.template as<T>(), out, shape, {Write::set, threads});
  }
  for (int64_t done = 0; done < shape.depth; done += kWidenedRows) {
    const int64_t count = std::min(kWidenedRows, shape.depth - done);
    combine(transposed(grad.from(done)), query.from(done).widen(widened, count, shape.columns), out,
            {shape.rows, shape.columns, count}, {done ? Write::add : Write::set, threads});
  }
}

template <class T>
void backward(Array grad, Array x, Array y, Array query, Array mask, Array factor, Array solution,
              Array grad_x, Array grad_y, Array grad_query, Array grad_lam, int threads) {
  const int64_t q = check<T>(x, y, query, mask, grad, factor.required(), solution.required());
  const int64_t batch = x.size[0], n = x.size[1], d = x.size[2], c = y.size[2];
  grad_x.expect_dense<T>("x's gradient", {batch, n, d});
  grad_y.expect_dense<T>("y's gradient", {batch, n, c});
  grad_lam.expect_dense<T>("lam's gradient", {batch});
  grad_query.expect_dense<T>("query's gradient", {batch, q, d});
  prefer_huge_pages(grad_x), prefer_huge_pages(grad_query);
  const double cost = 2 * Ridge<T>::cost(n, d, c, q);
  const int inner = inner_threads(batch, cost, threads);
  const Product<T> set = {Write::set, inner};
  WorkQueue queue(batch, cost, threads / inner);
  // A new huge page is cleared into the cache of the thread that touches it first.
  queue.lengthen(2 * kHugePage / ((n + q) * d * sizeof(T) + 1));
  queue.run([&] {
    Support<T> support(x, y, mask);
    Adjoint<T> adjoint(n, d, c, inner);
    Ridge<T>& ridge = adjoint.ridge;
    const Matrix<T> unwanted(grad_y.present ? 0 : n, c);
    const Matrix<T> widened(Stored<T>::of(query).half() ? std::min(q, kWidenedRows) : 0, d);
    for (int64_t episode, end; queue.take(episode, end);) {
      for (; episode < end; ++episode) {
        begin_stage("weights' gradient");
        const Rows<T> upstream = rows_at<T>(grad, episode), dx = rows_at<T>(grad_x, episode);
        if ((n + q) * d * x.itemsize < 1 << 19) {  // the episode fits in the cache
          Lookahead lookahead(d, (query.present ? query : x).itemsize);
          lookahead.then(Stored<T>::at(x, episode).bytes, n);
          lookahead.then(Stored<T>::at(query, episode).bytes, query.size[1]).finish();
        }
        support.select(episode);
        if (query.present) {
          pull_back(upstream, Stored<T>::at(query, episode), widened, adjoint.grad_weights(),
                    {c, d, q}, inner);
        } else {
          transpose(upstream, adjoint.grad_weights(), d, c);
        }
        const Rows<T> saved = rows_at<T>(factor, episode),
                      dy = grad_y.present ? rows_at<T>(grad_y, episode) : unwanted.from(0);
        const Rows<T>* const wanted = grad_x.present ? &dx : nullptr;
        T pull;  // lam's gradient
        if (ridge.order > 0 && saved[0][0] < 0) {
          pull = propagate_in_float64(adjoint, support, -saved[0][0], dy, wanted);
        } else {
          ridge.system.restore(saved);
          copy(rows_at<T>(solution, episode), ridge.solution, ridge.order, c);
          ridge.expand(support.x, adjoint.weights());
          pull = adjoint.propagate(support, dy, wanted);
        }
        if (grad_lam.present) *grad_lam.at<T>(episode) = pull;
        begin_stage("queries' gradient");
        if (grad_query.present) {
          combine({upstream}, adjoint.weights(), rows_at<T>(grad_query, episode), {q, d, c}, set);
        }
      }
    }
  });
}

}  // namespace

void ridge_forward(Array x, Array y, Array query, Array lam, Array mask, Array out, Array factor,
                   Array solution, int threads) {
  FASTFS_BY_DTYPE(y, forward, x, y, query, lam, mask, out, factor, solution, threads);
}

void ridge_backward(Array grad, Array x, Array y, Array query, Array mask, Array factor,
                    Array solution, Array grad_x, Array grad_y, Array grad_query, Array grad_lam,
                    int threads) {
  FASTFS_BY_DTYPE(y, backward, grad, x, y, query, mask, factor, solution, grad_x, grad_y,
                  grad_query, grad_lam, threads);
}

FASTFS_ISA_END
