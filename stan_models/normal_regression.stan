// Linear regression with normal errors of one spread.
//
// Data keys. Called by name from sandwich_stan, it needs only X and y.
//   N, K             rows and columns of X
//   X                covariates, used as given: an intercept is a column of ones
//   y                outcomes
//   beta_prior_mean  means of the normal priors on beta
//   beta_prior_sd    their standard deviations
//   sigma_prior_mean mean of the exponential prior on sigma
//   emit_scores      1 to write each row's gradient of log_lik as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  vector[K] beta_prior_mean;
  vector<lower=0>[K] beta_prior_sd;
  real<lower=0> sigma_prior_mean;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  sigma ~ exponential(1 / sigma_prior_mean);
  y ~ normal_id_glm(X, 0, beta, sigma);
}
generated quantities {
  vector[N] log_lik;
  vector[N] y_rep;
  matrix[emit_scores * N, K] score_beta;
  vector[emit_scores * N] score_sigma;
  {
    vector[N] mu = X * beta;
    for (n in 1 : N) {
      log_lik[n] = normal_lpdf(y[n] | mu[n], sigma);
      y_rep[n] = normal_rng(mu[n], sigma);
    }
    if (emit_scores) {
      vector[N] z = (y - mu) / sigma;
      score_beta = diag_pre_multiply(z / sigma, X);
      score_sigma = (square(z) - 1) / sigma;
    }
  }
}
