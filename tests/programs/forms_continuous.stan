// One positive outcome, modelled in the way that `form` chooses.
functions {
#include forms_functions.stan
}
data {
  int form;
  int N;
  matrix[N, 2] X;
  vector[N] y;
  vector[N] w;
  array[N] int censoring;  // -1 left, 0 none, 1 right
  int M;
  array[M] int picked;
  real lower_end;
  real upper_end;
  int N_censored;
}
transformed data {
  vector[N] log_y = log(y);
  vector[N] standard = (y - mean(y)) / sd(y);
  vector[N] ascending = sort_asc(y);
  int n_events = 0;
  array[N] int events;
  vector[N] packed;
  for (n in 1:N) {
    if (censoring[n] == 0) {
      n_events += 1;
      events[n_events] = n;
      packed[n_events] = y[n];
    }
  }
}
parameters {
  vector[2] beta;
  real<lower=0> sigma;
  real<lower=0, upper=1> theta;
}
transformed parameters {
  real lprior = 0;
  vector[N] mu = X * beta;
  real<lower=0> variance = square(sigma);
  lprior += normal_lpdf(beta | 0, 5 * sd(y));
  lprior += student_t_lpdf(sigma | 3, 0, 2.5) - 1 * student_t_lccdf(0 | 3, 0, 2.5);
}
model {
  target += lprior;
  if (form == 1) y ~ normal(mu, sigma);
  if (form == 2) for (n in 1:N) target += normal_lupdf(y[n] | X[n] * beta, sqrt(variance));
  if (form == 3) y ~ normal_id_glm(X, 0, beta, sigma);
  if (form == 4) y[2:N] ~ normal(mu[2:] + theta * y[:N - 1], sigma);
  if (form == 5) y[picked] ~ normal(mu[picked], sigma);
  if (form == 6) {
    for (n in 1:N) {
      if (censoring[n] == 1) target += normal_lccdf(y[n] | mu[n], sigma);
      else if (censoring[n] == -1) target += normal_lcdf(y[n] | mu[n], sigma);
      else y[n] ~ normal(mu[n], sigma);
    }
  }
  if (form == 7) y ~ normal(mu, sigma) T[lower_end, upper_end];
  if (form == 8) for (n in 1:N) y[n] ~ normal(mu[n], sigma) T[lower_end, ];
  if (form == 9) {
    y ~ normal(beta[1], sigma);
    target += -N * normal_lcdf(upper_end | beta[1], sigma);
  }
  if (form == 10) target += normal_lpdf(y | mu, sigma) - normal_lccdf(lower_end | mu, sigma);
  if (form == 11) {
    vector[2] ps;
    for (n in 1:N) {
      ps = [log(theta), log1m(theta)]';
      for (k in 1:2) ps[k] += normal_lpdf(y[n] | k * mu[n], sigma);
      target += log_sum_exp(ps);
    }
  }
  if (form == 12) target += beta_lpdf(theta | 2, 2) + normal_lpdf(y | mu, sigma) - log(sigma);
  if (form == 13) {
    log(y) ~ normal(mu, sigma);
    target += -sum(log(y));
  }
  if (form == 14) {
    log_y ~ normal(mu, sigma);
    target += -log_y;
  }
  if (form == 15) standard ~ normal(mu, sigma);
  if (form == 16) {
    vector[N] err;
    err[1] = y[1] - mu[1];
    for (t in 2:N) err[t] = y[t] - mu[t] - theta * err[t - 1];
    err ~ normal(0, sigma);
  }
  if (form == 17) {
    vector[N] z = box_cox(y, theta);
    z ~ normal(mu, sigma);
    target += (theta - 1) * sum(log_y);
  }
  if (form == 18) for (n in 1:N) target += w[n] * normal_lpdf(y[n] | mu[n], sigma);
  if (form == 19) y ~ looped_normal(mu, sigma);
  if (form == 20) for (n in 1:N) y[n] ~ one_cauchy(mu[n], sigma);
  if (form == 21) everything_lp(y, mu, sigma);
  if (form == 22) target += reduce_sum(partial_lupdf, to_array_1d(y), 1, mu, sigma);
  if (form == 23) target += reduce_sum(threaded_lpmf, linspaced_int_array(N, 1, N), 1, y, w, mu, sigma);
  if (form == 24) profile("rows") { for (value in y) value ~ normal(beta[1], sigma); }
  if (form == 25) target += normal_lpdf(y[events[1:n_events]] | mu[events[1:n_events]], sigma);
  if (form == 26) head(packed, n_events) ~ normal(beta[1], sigma);
  if (form == 27) {
    real total = normal_lpdf(theta | 0.5, 1);
    for (n in 1:N) total += normal_lpdf(y[n] | mu[n], sigma);
    target += total;
  }
  if (form == 28) {
    vector[N] each;
    for (n in 1:N) each[n] = normal_lpdf(y[n] | mu[n], sigma);
    target += dot_product(w, each);
  }
  if (form == 29) {
    y ~ normal(beta[1], sigma);
    target += N_censored * normal_lccdf(upper_end | beta[1], sigma);
  }
  if (form == 30) for (n in 1:N) if (y[n] > mu[n]) target += -square(y[n] - mu[n]) / variance;
  if (form == 31) {
    array[N] vector[2] parts;
    for (n in 1:N) for (k in 1:2) parts[n, k] = normal_lpdf(y[n] | k * mu[n], sigma);
    target += log_mix([theta, 1 - theta]', parts);
  }
  if (form == 32) ascending ~ normal(beta[1], sigma);
  if (form == 33) for (start in {1, N %/% 2 + 1}) segment(y, start, N %/% 2) ~ normal(beta[1], sigma);
  if (form == 40) y ~ multi_normal(mu, add_diag(rep_matrix(theta, N, N), variance));
  if (form == 41) {
    y ~ normal(mu, sigma);
    lower_end ~ normal(theta, 1);
  }
  if (form == 42) {
    y ~ normal(mu, sigma);
    picked ~ poisson(theta);
  }
}
