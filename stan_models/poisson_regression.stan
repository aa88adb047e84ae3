// Poisson regression with a log link.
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
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  y ~ poisson_log_glm(X, 0, beta);
}
generated quantities {
  vector[N] log_lik;
  array[N] int y_rep;
  matrix[emit_scores * N, K] score_beta;
  {
    vector[N] log_mu = X * beta;
    for (n in 1 : N) {
      log_lik[n] = poisson_log_lpmf(y[n] | log_mu[n]);
      y_rep[n] = poisson_log_rng(log_mu[n]);
    }
    if (emit_scores) {
      score_beta = diag_pre_multiply(to_vector(y) - exp(log_mu), X);
    }
  }
}
