// Negative binomial regression with a log link. The variance is mu + mu^2 / phi.
//
// Data keys. Called by name from sandwich_stan, it needs only X and y.
//   N, K             rows and columns of X
//   X                covariates, used as given: an intercept is a column of ones
//   y                counts
//   beta_prior_mean  means of the normal priors on beta
//   beta_prior_sd    their standard deviations
//   log_phi_prior_sd standard deviation of the normal prior on log(phi), whose mean is 0
//   emit_scores      1 to write each row's gradient of log_lik as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=0> y;
  vector[K] beta_prior_mean;
  vector<lower=0>[K] beta_prior_sd;
  real<lower=0> log_phi_prior_sd;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  vector[K] beta;
  real<lower=0> phi;
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  phi ~ lognormal(0, log_phi_prior_sd);
  // Past 1e15 the density is rounding error, in which a chain can stick. This factor keeps it away.
  phi ~ exponential(1e-7);
  y ~ neg_binomial_2_log_glm(X, 0, beta, phi);
}
generated quantities {
  vector[N] log_lik;
  array[N] int y_rep;
  matrix[emit_scores * N, K] score_beta;
  vector[emit_scores * N] score_phi;
  {
    vector[N] log_mu = X * beta;
    for (n in 1 : N) {
      log_lik[n] = neg_binomial_2_log_lpmf(y[n] | log_mu[n], phi);
      y_rep[n] = neg_binomial_2_log_rng(log_mu[n], phi);
    }
    if (emit_scores) {
      vector[N] mu = exp(log_mu);
      vector[N] pull = (to_vector(y) - mu) ./ (mu + phi);
      score_beta = diag_pre_multiply(phi * pull, X);
      score_phi = digamma(to_vector(y) + phi) - digamma(phi) - log1p(mu / phi) - pull;
    }
  }
}
