// Poisson regression with a log link, in which a share theta of the rows are zero whatever their mean.
// The prior on theta is uniform.
//
// Data keys. Called by name from sandwich_stan, it needs only X and y.
//   N, K             rows and columns of X
//   X                covariates, used as given: an intercept is a column of ones
//   y                counts
//   beta_prior_mean  means of the normal priors on beta
//   beta_prior_sd    their standard deviations
//   emit_scores      1 to write each row's gradient of log_lik as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=0> y;
  vector[K] beta_prior_mean;
  vector<lower=0>[K] beta_prior_sd;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  vector[K] beta;
  real<lower=0, upper=1> theta;
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  vector[N] log_mu = X * beta;
  real log_zero = log(theta);
  real log_count = log1m(theta);
  for (n in 1 : N) {
    if (y[n] == 0) {
      target += log_sum_exp(log_zero, log_count - exp(log_mu[n]));
    } else {
      target += log_count + poisson_log_lpmf(y[n] | log_mu[n]);
    }
  }
}
generated quantities {
  vector[N] log_lik;
  array[N] int y_rep;
  matrix[emit_scores * N, K] score_beta;
  vector[emit_scores * N] score_theta;
  {
    vector[N] log_mu = X * beta;
    for (n in 1 : N) {
      real log_from_poisson = log1m(theta) + poisson_log_lpmf(y[n] | log_mu[n]);
      log_lik[n] = y[n] == 0 ? log_sum_exp(log(theta), log_from_poisson) : log_from_poisson;
      y_rep[n] = bernoulli_rng(theta) ? 0 : poisson_log_rng(log_mu[n]);
      if (emit_scores) {
        real from_poisson = exp(log_from_poisson - log_lik[n]);
        score_beta[n] = from_poisson * (y[n] - exp(log_mu[n])) * X[n];
        score_theta[n] = (1 - from_poisson) / theta - from_poisson / (1 - theta);
      }
    }
  }
}
