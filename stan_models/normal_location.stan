// The mean of normal data whose standard deviation is taken as known.
//
// Data keys. Called by name from sandwich_stan, it needs only y.
//   N                rows
//   y                outcomes
//   sigma            the standard deviation that the model assumes; 1 unless given
//   theta_prior_mean mean of the normal prior on theta
//   theta_prior_sd   its standard deviation
//   emit_scores      1 to write each row's gradient of log_lik as score_*, 0 to leave them empty
data {
  int<lower=1> N;
  vector[N] y;
  real<lower=0> sigma;
  real theta_prior_mean;
  real<lower=0> theta_prior_sd;
  int<lower=0, upper=1> emit_scores;
}
parameters {
  real theta;
}
model {
  theta ~ normal(theta_prior_mean, theta_prior_sd);
  y ~ normal(theta, sigma);
}
generated quantities {
  vector[N] log_lik;
  vector[N] y_rep;
  vector[emit_scores * N] score_theta;
  for (n in 1 : N) {
    log_lik[n] = normal_lpdf(y[n] | theta, sigma);
    y_rep[n] = normal_rng(theta, sigma);
  }
  if (emit_scores) {
    score_theta = (y - theta) / square(sigma);
  }
}
