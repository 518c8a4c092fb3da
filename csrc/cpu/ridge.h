// One ridge problem in scratch space: through the n x n dual system, or the d x d primal if n > d.
#pragma once

#include "cpu/cholesky.h"
#include "cpu/stages.h"

FASTFS_ISA_BEGIN

// Copies rows to another precision.
template <class From, class To>
void convert(Rows<From> from, Rows<To> out, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) std::copy_n(from[i], columns, out[i]);
}

template <class T>
Matrix<double> in_float64(Rows<T> from, int64_t rows, int64_t columns) {
  Matrix<double> out(rows, columns);
  convert(from, out, rows, columns);
  return out;
}

template <class T>
struct Ridge {
  const int64_t n, d, c, order;
  const bool dual;
  const int threads;
  Cholesky<T> system;
  Matrix<T> solution;  // [order,c]

  Ridge(int64_t n, int64_t d, int64_t c, int threads)
      : n(n),
        d(d),
        c(c),
        order(std::min(n, d)),
        dual(n <= d),
        threads(threads),
        system(order),
        solution(order, c) {}

  // Rough cycles to fit and to predict q rows.
  static double cost(double n, double d, double c, double q) {
    const double order = std::min(n, d);
    return (n * d * order / 2 + (n + q) * d * c) / kLanes<T> + 100 * order + 200;
  }

  // Writes `weights` [c,d]: W transposed, so that its rows are long.
  // Rows that `real` marks false must be zero. In the primal form x may not have an index.
  // Gives false if `system` holds no usable factor. The problem is then solved again in float64,
  // and the solution and the weights are NaN only if that fails too.
  bool fit(Rows<T> x, Rows<T> y, T lam, const bool* real, Rows<T> weights, Lookahead* lookahead) {
    begin_stage("Gram matrix");
    const Product<T> plain = {Write::set, threads}, gram = {Write::set, threads, lookahead, true};
    if (dual) {
      dots(x, x, system.matrix, {n, n, d}, gram);
      copy(y, solution, n, c);
    } else {
      combine(transposed(x), x, system.matrix, {d, d, n}, gram);
      combine(transposed(y), x, weights, {c, d, n}, plain);
      transpose(weights, solution, c, d);
    }
    begin_stage("factorisation");
    const bool solvable = system.factorise(lam, dual ? real : nullptr, threads, lookahead);
    if (solvable) {
      begin_stage("solve");
      system.solve(solution, c, threads, lookahead);
    } else if (std::is_same_v<T, float> && lam > 0) {
      fit_in_float64(x, y, lam, real, weights);
      return false;
    } else {
      fill(solution, order, c, std::numeric_limits<T>::quiet_NaN());
    }
    expand(x, weights);
    return solvable;
  }

  // W transposed, from the solution.
  void expand(Rows<T> x, Rows<T> out) const {
    begin_stage("weights");
    if (dual) {
      combine(transposed(solution), x, out, {c, d, n}, {Write::set, threads});
    } else {
      transpose(solution, out, d, c);
    }
  }

 private:
  [[gnu::cold]] void fit_in_float64(Rows<T> x, Rows<T> y, T lam, const bool* real,
                                    Rows<T> weights) {
    Ridge<double> exact(n, d, c, threads);
    const Matrix<double> found(c, d);
    exact.fit(in_float64(x, n, d), in_float64(y, n, c), lam, real, found, nullptr);
    convert(exact.solution, solution, order, c);
    convert(found, weights, c, d);
  }
};

FASTFS_ISA_END
