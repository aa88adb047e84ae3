// A posterior from Huber's loss, whose gradient is the estimating equation sum of clip(residual) * x = 0.
// It claims no distribution for y, so it has no log_lik or y_rep. Call it with likelihood="loss".
//
// Data keys. Called by name from sandwich_stan, it needs only X and y.
//   N, K             rows and columns of X
//   X                covariates, used as given: an intercept is a column of ones
//   y                outcomes
//   beta_prior_mean  means of the normal priors on beta
//   beta_prior_sd    their standard deviations
//   cutoff           the size of residual beyond which the loss grows linearly
//   emit_scores      1 to write each row's gradient of -loss as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  vector[K] beta_prior_mean;
  vector<lower=0>[K] beta_prior_sd;
  real<lower=0> cutoff;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  vector[K] beta;
}
transformed parameters {
  vector[N] loss;
  {
    vector[N] z = (y - X * beta) / cutoff;
    for (n in 1 : N) {
      loss[n] = abs(z[n]) < 1 ? square(z[n]) / 2 : abs(z[n]) - 0.5;
    }
  }
}
model {
  beta ~ normal(beta_prior_mean, beta_prior_sd);
  target += -sum(loss);
}
generated quantities {
  matrix[emit_scores * N, K] score_beta;
  if (emit_scores) {
    score_beta = diag_pre_multiply(fmin(fmax((y - X * beta) / cutoff, -1), 1) / cutoff, X);
  }
}
