// Three outcomes a row, in several containers.
functions {
  vector decay(real t, vector state, real rate) {
    return -rate * state;
  }
}
data {
  int form;
  int N;
  array[N] vector[3] by_row;
  matrix[N, 3] Y;
  array[3] vector[N] by_column;
  tuple(vector[N], real) pair;
  array[N] tuple(real, real) points;
  array[N] real times;
  vector[3] start;
}
parameters {
  vector[3] mu;
  tuple(real<lower=0>, real<lower=0, upper=1>) spread;
}
model {
  real sigma = spread.1;
  matrix[3, 3] Sigma = square(sigma) * add_diag(rep_matrix(spread.2, 3, 3), 1 - spread.2);
  mu ~ normal(0, 5);
  if (form == 1) by_row ~ multi_normal(mu, Sigma);
  if (form == 2) for (n in 1:N) Y[n] ~ multi_normal_cholesky(mu, cholesky_decompose(Sigma));
  if (form == 3) for (k in 1:3) Y[:, k] ~ normal(mu[k], sigma);
  if (form == 4) to_vector(Y) ~ normal(to_vector(rep_matrix(mu', N)), sigma);
  if (form == 5) for (k in 1:3) by_column[k] ~ normal(mu[k], sigma);
  if (form == 6) {
    for (j in 1:2) for (k in (j + 1):3) for (n in 1:N) {
      target += multi_normal_lpdf([Y[n, j], Y[n, k]]' | mu[{j, k}], Sigma[{j, k}, {j, k}]);
    }
  }
  if (form == 7) pair.1 ~ normal(mu[1] * pair.2, sigma);
  if (form == 8) for (n in 1:N) points[n].1 ~ normal(mu[1] * points[n].2, sigma);
  if (form == 9) {
    array[N] vector[3] state = ode_rk45_tol(decay, mu, 0, times, 1e-10, 1e-10, 100000, spread.2);
    start ~ normal(mu, sigma);
    for (k in 1:3) by_column[k] ~ normal(state[:, k], sigma);
  }
}
