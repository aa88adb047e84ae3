// Linear regression with Student-t errors, which gives outliers less say.
//
// Data keys. Called by name from sandwich_stan, it needs only X and y.
//   N, K             rows and columns of X
//   X                covariates, used as given: an intercept is a column of ones
//   y                outcomes
//   beta_prior_mean  means of the normal priors on beta
//   beta_prior_sd    their standard deviations
//   sigma_prior_mean mean of the exponential prior on sigma
//   nu               degrees of freedom of the errors; fixed, since near-normal data have no finite MLE of it
//   emit_scores      1 to write each row's gradient of log_lik as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  vector[K] beta_prior_mean;
  vector<lower=0>[K] beta_prior_sd;
  real<lower=0> sigma_prior_mean;
  real<lower=0> nu;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  sigma ~ exponential(1 / sigma_prior_mean);
  y ~ student_t(nu, X * beta, sigma);
}
generated quantities {
  vector[N] log_lik;
  vector[N] y_rep;
  matrix[emit_scores * N, K] score_beta;
  vector[emit_scores * N] score_sigma;
  {
    vector[N] mu = X * beta;
    for (n in 1 : N) {
      log_lik[n] = student_t_lpdf(y[n] | nu, mu[n], sigma);
      y_rep[n] = student_t_rng(nu, mu[n], sigma);
    }
    if (emit_scores) {
      vector[N] z = (y - mu) / sigma;
      vector[N] pull = (nu + 1) * z ./ (nu + square(z));
      score_beta = diag_pre_multiply(pull / sigma, X);
      score_sigma = (pull .* z - 1) / sigma;
    }
  }
}
