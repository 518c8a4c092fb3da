// Leave-one-out ridge. For the system U^T U, everything follows from V = U^-T, which is lower
// triangular. A row's prediction is y - residual / slack:
//   dual:   H = V^T V    residual = H y          slack = diag(H)
//   primal: T = X V^T    residual = y - T T^T y  slack = 1 - diag(T T^T)
// The dual form may be given its kernel matrix in place of X, and be asked for the residual itself,
// which is that system's solution.
#include "cpu/ridge.h"
#include "cpu/stages.h"
#include "cpu/support.h"

FASTFS_ISA_BEGIN
namespace {

// body(begin, end) for blocks of a triangle's rows or columns; `cost` is of the whole.
template <class Body>
void in_blocks(int64_t order, double cost, int threads, const Body& body) {
  constexpr int64_t kBlock = 64;
  const int64_t count = divide_up(order, kBlock);
  parallel_for(count, cost / std::max<int64_t>(count, 1), threads, [&](int64_t block, int64_t end) {
    for (; block < end; ++block) body(block * kBlock, std::min(block * kBlock + kBlock, order));
  });
}

// Copies the upper triangle to the lower.
template <class T>
void mirror(Rows<T> matrix, int64_t order, int threads) {
  in_blocks(order, order * order / 4.0, threads, [&](int64_t top, int64_t bottom) {
    for (; top < bottom; top += kLanes<T>) {
      const int rows = lanes_left<T>(top, bottom);
      transpose(matrix.from(0, top), matrix.from(top), top, rows);
      for (int64_t i = top + 1; i < top + rows; ++i) {
        for (int64_t j = top; j < i; ++j) matrix[i][j] = matrix[j][i];
      }
    }
  });
}

// out = factor * from, and with `base`, out = base + factor * from.
template <class T>
FASTFS_INLINE void scale_row(const T* from, T factor, int64_t width, T* out,
                             const T* base = nullptr) {
  for (int64_t j = 0; j < width; j += kLanes<T>) {
    const int count = lanes_left<T>(j, width);
    const Vec<T> value =
        fma<T>(load(from + j, count), splat(factor), base ? load(base + j, count) : Vec<T>{});
    count == kLanes<T> ? store(out + j, value) : store(out + j, value, count);
  }
}

template <class T>
T inner(const T* a, const T* b, int64_t width) {
  Vec<T> total{};
  for (int64_t j = 0; j < width; j += kLanes<T>) {
    const int count = lanes_left<T>(j, width);
    total = fma<T>(load(a + j, count), load(b + j, count), total);
  }
  return sum<T>(total);
}

struct Form {
  bool kernel, solution;
};

template <class T>
struct LeftOut {
  const Form form;
  const int64_t n, d, c, order;
  const bool dual;
  const int threads;
  const Product<T> set = {Write::set, threads}, subtract = {Write::subtract, threads};
  const Matrix<T> basis, half, residual, slack;  // T [n,d]; V y or T^T y [order,c]; [n,c]; [1,n]

  LeftOut(Form form, int64_t n, int64_t d, int64_t c, int threads)
      : form(form),
        n(n),
        d(d),
        c(c),
        order(std::min(n, d)),
        dual(n <= d),
        threads(threads),
        basis(dual ? 0 : n, d),
        half(order, c),
        residual(n, c),
        slack(1, n) {}

  // Fills `root` with V, or with NaN and gives false.
  bool factorise(const Episode<T>& given, T lam, Cholesky<T>& system, const Matrix<T>& root,
                 Lookahead* lookahead = nullptr) const {
    begin_stage("Gram matrix");
    const Product<T> gram = {Write::set, threads, lookahead, true};
    if (form.kernel) {  // its symmetric part
      transpose<T>(given.x, system.matrix, n, n);
      for (int64_t i = 0; i < n; ++i) {
        T* const row = system.matrix[i];
        for (int64_t j = i; j < n; ++j) row[j] = (row[j] + given.x[i][j]) / 2;
        for (int64_t j = 0; given.real && j < n; ++j)
          row[j] = given.real[i] && given.real[j] ? row[j] : 0;
      }
    } else if (dual) {
      dots<T>(given.x, given.x, system.matrix, {n, n, d}, gram);
    } else {
      combine<T>(transposed(given.x), given.x, system.matrix, {d, d, n}, gram);
    }
    begin_stage("factorisation");
    const bool solvable = system.factorise(lam, dual ? given.real : nullptr, threads, lookahead);
    begin_stage("inverse factor");
    solvable ? system.invert_factor(root, threads) : fill<T>(root, order, order, NAN);
    return solvable;
  }

  // Finds the residuals and slacks. Gives false if rounding swamps a slack, which is then NaN.
  bool fit(const Episode<T>& given, Rows<T> root) const {
    begin_stage("residuals");
    if (dual) {
      apply_inverse(root, given.y, residual);
      std::fill_n(slack[0], slack.stride, T(0));
      for (int64_t k = 0; k < n; ++k) {
        for (int64_t j = 0; j <= k; j += kLanes<T>) {
          const Vec<T> value = load(root[k] + j, lanes_left<T>(j, n));
          store(slack[0] + j, fma<T>(value, value, load(slack[0] + j)));
        }
      }
      return true;
    }
    dots<T>(given.x, root, basis, {n, d, d}, set);
    combine<T>(transposed<T>(basis), given.y, half, {d, c, n}, set);
    copy<T>(given.y, residual, n, c);
    combine<T>({basis}, half, residual, {n, c, d}, subtract);
    bool trusted = true;
    for (int64_t i = 0; i < n; ++i) {
      slack[0][i] = 1 - inner(basis[i], basis[i], d);
      if (!(slack[0][i] > least_pivot(T(1), d))) slack[0][i] = NAN, trusted = false;
    }
    return trusted;
  }

  void predict(const Episode<T>& given, Rows<T> out) const {
    for (int64_t i = 0; i < n; ++i) {
      form.solution ? scale_row(residual[i], T(1), c, out[i])
                    : scale_row(residual[i], -1 / slack[0][i], c, out[i], given.y[i]);
    }
    given.clear_masked(out, n, c);
  }

  // out = V^T V rhs, in the dual form.
  void apply_inverse(Rows<T> root, Rows<T> rhs, Rows<T> out) const {
    const double cost = double(n) * n * divide_up(c, kLanes<T>) / 4;
    in_blocks(n, cost, threads, [&](int64_t top, int64_t bottom) {
      combine({root.from(top)}, rhs, half.from(top), {bottom - top, c, bottom});
    });
    in_blocks(n, cost, threads, [&](int64_t top, int64_t bottom) {
      combine(transposed(root.from(top, top)), half.from(top), out.from(top),
              {bottom - top, c, n - top});
    });
  }
};

// With g the predictions' gradient, the residuals' is u = -g / slack, and the slacks' is
// s = (g . residual) / slack^2.
//   dual:   Z = H u    dy = g + Z    E = -(Z A^T + A Z^T + 2 H s H), A = residual    dX = E X
//   primal: Z = T^T u  dy = g + f, f = u - T Z    N = T^T s T
//           dX = (2 T N - 2 s T - f half^T - residual Z^T) V
template <class T>
class Adjoint {
 public:
  explicit Adjoint(const LeftOut<T>& fit)
      : fit_(fit),
        u_(fit.n, fit.c),
        z_(fit.order, fit.c),
        s_(1, fit.n),
        square_(fit.order, fit.order),
        scaled_(fit.n, fit.order),
        spare_(fit.order, fit.order) {}

  // After `fit.fit`. Either gradient may have a null base. Returns lam's if it is wanted.
  T propagate(const Episode<T>& given, Rows<T> root, Rows<T> grad, Rows<T> grad_x, Rows<T> grad_y,
              bool wants_lam) const {
    begin_stage("system's gradient");
    const int64_t n = fit_.n, c = fit_.c;
    const bool solution = fit_.form.solution;
    for (int64_t i = 0; i < n; ++i)
      scale_row(grad[i], solution ? 1 : -1 / fit_.slack[0][i], c, u_[i]);
    given.clear_masked(u_, n, c);
    for (int64_t i = 0; i < n; ++i)
      s_[0][i] = solution ? 0 : -inner(u_[i], fit_.residual[i], c) / fit_.slack[0][i];
    const T grad_lam =
        fit_.dual ? dual(given, root, grad_x, wants_lam) : primal(root, grad_x, wants_lam);
    if (grad_x.base) given.clear_masked(grad_x, n, fit_.d);
    if (!grad_y.base) return grad_lam;
    for (int64_t i = 0; i < n; ++i)
      scale_row((fit_.dual ? z_ : u_)[i], T(1), c, grad_y[i], solution ? nullptr : grad[i]);
    given.clear_masked(grad_y, n, c);
    return grad_lam;
  }

 private:
  T dual(const Episode<T>& given, Rows<T> root, Rows<T> grad_x, bool wants_lam) const {
    const int64_t n = fit_.n, c = fit_.c;
    const int threads = fit_.threads;
    fit_.apply_inverse(root, u_, z_);
    if (!grad_x.base && !wants_lam) return 0;
    const Rows<T> both = spare_;
    fit_.form.solution ? fill(both, n, n, T(0)) : through_slacks(root, both);
    const Product<T> subtract = {Write::subtract, threads, nullptr, true};
    dots<T>(z_, fit_.residual, both, {n, n, c}, subtract);
    dots<T>(fit_.residual, z_, both, {n, n, c}, subtract);
    mirror(both, n, threads);
    begin_stage("rows' gradient");
    if (grad_x.base && fit_.form.kernel) {
      for (int64_t i = 0; i < n; ++i) scale_row(both[i], T(0.5), n, grad_x[i]);
    } else if (grad_x.base) {
      combine({both}, given.x, grad_x, {n, fit_.d, n}, fit_.set);
    }
    T trace = 0;
    for (int64_t i = 0; i < n; ++i) trace += both[i][i];
    return trace / 2;
  }

  // The upper triangle of -2 H s H.
  void through_slacks(Rows<T> root, Rows<T> out) const {
    const int64_t n = fit_.n;
    const Rows<T> inverse = square_;
    in_blocks(n, double(n) * n * n / kLanes<T> / 10, fit_.threads,
              [&](int64_t left, int64_t right) {
                combine(transposed(root.from(left)), root.from(left, left), inverse.from(0, left),
                        {right, right - left, n - left});
              });
    mirror(inverse, n, fit_.threads);
    for (int64_t i = 0; i < n; ++i) scale_row(inverse[i], -2 * s_[0][i], n, scaled_[i]);
    combine<T>({inverse}, scaled_, out, {n, n, n}, {Write::set, fit_.threads, nullptr, true});
  }

  // It leaves f in u_.
  T primal(Rows<T> root, Rows<T> grad_x, bool wants_lam) const {
    const int64_t n = fit_.n, d = fit_.d, c = fit_.c;
    const Rows<T> basis = fit_.basis;
    const Product<T> set = fit_.set, subtract = fit_.subtract, add = {Write::add, fit_.threads};
    combine<T>(transposed(basis), u_, z_, {d, c, n}, set);
    combine<T>({basis}, z_, u_, {n, c, d}, subtract);
    if (!grad_x.base && !wants_lam) return 0;
    for (int64_t i = 0; i < n; ++i) scale_row(basis[i], -2 * s_[0][i], d, scaled_[i]);
    combine<T>(transposed(basis), scaled_, square_, {d, d, n}, set);  // -2 N
    if (grad_x.base) {
      combine<T>({basis}, square_, scaled_, {n, d, d}, subtract);
      dots<T>(u_, fit_.half, scaled_, {n, d, c}, subtract);
      dots<T>(fit_.residual, z_, scaled_, {n, d, c}, subtract);
      combine<T>({scaled_}, root, grad_x, {n, d, d}, set);
    }
    if (!wants_lam) return 0;
    for (int64_t i = 0; i < d; ++i) scale_row(square_[i], T(-0.5), d, square_[i]);
    dots<T>(z_, fit_.half, square_, {d, d, c}, add);
    combine<T>({square_}, root, spare_, {d, d, d}, set);
    T total = 0;  // <(N + Z half^T) V, V>
    for (int64_t i = 0; i < d; ++i) total += inner(spare_[i], root[i], d);
    return total;
  }

  const LeftOut<T>& fit_;
  const Matrix<T> u_, z_, s_, square_, scaled_, spare_;
};

// An episode fitted in float64, because its own dtype could not, or because no V was saved.
struct Refit {
  const LeftOut<double> fit;
  const Matrix<double> x, y, root;
  const Episode<double> episode;

  template <class T>
  [[gnu::cold]] Refit(const LeftOut<T>& like, const Episode<T>& given, double lam)
      : fit(like.form, like.n, like.d, like.c, like.threads),
        x(in_float64(given.x, like.n, like.d)),
        y(in_float64(given.y, like.n, like.c)),
        root(like.order, like.order),
        episode{x, y, given.real} {
    Cholesky<double> system(like.order);
    fit.factorise(episode, lam, system, root);
    fit.fit(episode, root);
  }
};

template <class T>
double check(Form form, const Array& x, const Array& y, const Array& lam, const Array& mask,
             const Array& out, const Array& root) {
  const int64_t batch = x.size[0], n = x.size[1], d = x.size[2], c = y.size[2];
  const int64_t order = std::min(n, d);
  Stored<T>::expect(x.required(), "x", {batch, n, form.kernel || form.solution ? n : d});
  y.required().expect<T>("y", {batch, n, c});
  lam.required().expect_strided<T>("lam", {batch});
  mask.expect<bool>("mask", {batch, n});
  out.required().expect<T>("the output", {batch, n, c});
  root.expect_dense<T>("the inverse factor", {batch, order, order});
  return Ridge<T>::cost(n, d, c, 0) + double(n) * order * order / kLanes<T> / 4 + 100 * order;
}

template <class T>
void forward(Form form, Array x, Array y, Array lam, Array mask, Array out, Array saved,
             int threads) {
  const double cost = check<T>(form, x, y, lam, mask, out, saved);
  const int64_t batch = x.size[0], n = x.size[1], d = x.size[2], c = y.size[2];
  out.expect_dense<T>("the output", {batch, n, c});
  prefer_huge_pages(saved);
  const int inner = inner_threads(batch, cost, threads);
  WorkQueue queue(batch, cost, threads / inner);
  queue.run([&] {
    Support<T> support(x, y, mask);
    const LeftOut<T> fit(form, n, d, c, inner);
    Cholesky<T> system(fit.order);
    const Matrix<T> root(fit.order, fit.order);
    for (int64_t i, end; queue.take(i, end);) {
      for (; i < end; ++i) {
        support.select(i);
        Lookahead lookahead(d, x.itemsize);
        if (i + 1 < end) lookahead.then(Stored<T>::at(x, i + 1).bytes, n);
        const T penalty = *lam.at<T>(i);
        if (fit.factorise(support, penalty, system, root, &lookahead) && fit.fit(support, root)) {
          fit.predict(support, rows_at<T>(out, i));
          if (saved.data) copy<T>(root, rows_at<T>(saved, i), fit.order, fit.order);
          continue;
        }
        const Refit again(fit, support, penalty);
        again.fit.predict(again.episode, again.fit.residual);
        convert(again.fit.residual, rows_at<T>(out, i), n, c);
        if (saved.data) fill<T>(rows_at<T>(saved, i), fit.order, fit.order, NAN);
        fill<T>(root, fit.order, fit.order, 0);  // as invert_factor expects
      }
    }
  });
}

template <class T>
void backward(Form form, Array grad, Array x, Array y, Array lam, Array mask, Array saved,
              Array grad_x, Array grad_y, Array grad_lam, int threads) {
  const double cost = 2 * check<T>(form, x, y, lam, mask, grad, saved.required());
  const int64_t batch = x.size[0], n = x.size[1], d = x.size[2], c = y.size[2];
  grad_x.expect_dense<T>("x's gradient", {batch, n, d});
  grad_y.expect_dense<T>("y's gradient", {batch, n, c});
  grad_lam.expect_dense<T>("lam's gradient", {batch});
  prefer_huge_pages(grad_x);
  const int inner = inner_threads(batch, cost, threads);
  WorkQueue queue(batch, cost, threads / inner);
  queue.lengthen(2 * kHugePage / (n * d * sizeof(T) + 1));
  queue.run([&] {
    Support<T> support(x, y, mask);
    const LeftOut<T> fit(form, n, d, c, inner);
    const Adjoint<T> adjoint(fit);
    for (int64_t i, end; queue.take(i, end);) {
      for (; i < end; ++i) {
        support.select(i);
        const Rows<T> root = rows_at<T>(saved, i), upstream = rows_at<T>(grad, i);
        const Rows<T> dx = rows_at<T>(grad_x, i), dy = rows_at<T>(grad_y, i);
        T found;
        if (root.base && !std::isnan(root[0][0])) {
          fit.fit(support, root);
          found = adjoint.propagate(support, root, upstream, dx, dy, grad_lam.present);
        } else {
          const Refit again(fit, support, *lam.at<T>(i));
          const Matrix<double> wide_x(n, d), wide_y(n, c);
          found = Adjoint<double>(again.fit).propagate(
              again.episode, again.root, in_float64(upstream, n, c), wide_x, wide_y, true);
          if (dx.base) convert(wide_x, dx, n, d);
          if (dy.base) convert(wide_y, dy, n, c);
        }
        if (grad_lam.present) *grad_lam.at<T>(i) = found;
      }
    }
  });
}

}  // namespace

void loo_forward(Array x, Array y, Array lam, Array mask, bool kernel, bool solution, Array out,
                 Array saved, int threads) {
  const Form form = {kernel, solution};
  FASTFS_BY_DTYPE(y, forward, form, x, y, lam, mask, out, saved, threads);
}

void loo_backward(Array grad, Array x, Array y, Array lam, Array mask, bool kernel, bool solution,
                  Array saved, Array grad_x, Array grad_y, Array grad_lam, int threads) {
  const Form form = {kernel, solution};
  FASTFS_BY_DTYPE(y, backward, form, grad, x, y, lam, mask, saved, grad_x, grad_y, grad_lam,
                  threads);
}

FASTFS_ISA_END
