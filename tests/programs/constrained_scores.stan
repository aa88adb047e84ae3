// Constrained parameters with emitted scores. `fault` chooses a mistake in them.
data {
  int<lower=1> N;
  array[N] int<lower=1, upper=3> kind;
  array[N] vector[2] pair;
  vector[N] y;
  int<lower=0, upper=4> fault;
}
parameters {
  simplex[3] p;
  cholesky_factor_corr[2] L;
  sum_to_zero_vector[3] shift;
  real<lower=0> sigma;
}
transformed parameters {
  real variance = square(sigma);
}
model {
  sigma ~ exponential(0.2);
  for (n in 1 : N) {
    kind[n] ~ categorical(p);
    pair[n] ~ multi_normal_cholesky([0, 0]', L);
    y[n] ~ normal(shift[kind[n]], sigma);
  }
}
generated quantities {
  real noise = normal_rng(0, 1);
  array[N] vector[3] score_p;
  array[N] matrix[2, 2] score_L;
  matrix[N, 3] score_shift = rep_matrix(0, N, 3);
  vector[N - (fault == 4)] score_sigma;
  for (n in 1 : N) {
    real r = (pair[n, 2] - L[2, 1] * pair[n, 1]) / L[2, 2];
    real z = (y[n] - shift[kind[n]]) / sigma;
    score_p[n] = one_hot_vector(3, kind[n]) / p[kind[n]];
    score_L[n] = [[0, 0], [r * pair[n, 1], square(r) - 1]] / L[2, 2];
    if (fault == 1) {
      score_L[n] = score_L[n]';
    }
    score_shift[n, kind[n]] = z / sigma * (fault == 2 && n == 7 ? 1.05 : 1);
    score_sigma[min(n, N - (fault == 4))] = (square(z) - 1) / (fault == 3 ? 1 : sigma);
  }
}
