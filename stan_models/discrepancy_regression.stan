// Linear regression plus a discrepancy, B * z * tau: a smooth departure from the line, of unknown size tau.
//
// Data keys. Called by name from sandwich_stan, it needs only X, y and B.
//   N, K             rows and columns of X
//   X                covariates, used as given: an intercept is a column of ones
//   y                outcomes
//   beta_prior_mean  means of the normal priors on beta
//   beta_prior_sd    their standard deviations
//   M, B             a basis of M shapes that the departure may take, one a column, each of size about 1
//   sigma_prior_mean mean of the exponential prior on sigma
//   tau_prior_sd     standard deviation of the half-normal prior on tau
//   emit_scores      1 to write each row's gradient of log_lik as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  vector[K] beta_prior_mean;
  vector<lower=0>[K] beta_prior_sd;
  int<lower=1> M;
  matrix[N, M] B;
  real<lower=0> sigma_prior_mean;
  real<lower=0> tau_prior_sd;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  vector[K] beta;
  real<lower=0> sigma;
  real<lower=0> tau;
  vector[M] z;
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  sigma ~ exponential(1 / sigma_prior_mean);
  tau ~ normal(0, tau_prior_sd);
  z ~ std_normal();
  y ~ normal_id_glm(X, B * (tau * z), beta, sigma);
}
generated quantities {
  vector[N] log_lik;
  vector[N] y_rep;
  matrix[emit_scores * N, K] score_beta;
  vector[emit_scores * N] score_sigma;
  vector[emit_scores * N] score_tau;
  matrix[emit_scores * N, M] score_z;
  {
    vector[N] mu = X * beta + B * (tau * z);
    for (n in 1 : N) {
      log_lik[n] = normal_lpdf(y[n] | mu[n], sigma);
      y_rep[n] = normal_rng(mu[n], sigma);
    }
    if (emit_scores) {
      vector[N] pull = (y - mu) / square(sigma);
      score_beta = diag_pre_multiply(pull, X);
      score_sigma = (pull .* (y - mu) - 1) / sigma;
      score_tau = pull .* (B * z);
      score_z = diag_pre_multiply(tau * pull, B);
    }
  }
}
