// Linear, logistic or Poisson regression with a log_lik, which leaves out the model block's factor.
data {
  int<lower=1, upper=3> family;
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  array[N] int count;
  real<lower=0> prior_sd;
  vector[N] factor;
}
parameters {
  vector[K] beta;
  array[family == 1] real<lower=0> sigma;
}
model {
  vector[N] eta = X * beta;
  beta ~ normal(0, prior_sd);
  for (n in 1 : N) {
    if (family == 1) {
      target += factor[n] * normal_lpdf(y[n] | eta[n], sigma[1]);
    } else if (family == 2) {
      count[n] ~ bernoulli_logit(eta[n]);
    } else {
      count[n] ~ poisson_log(eta[n]);
    }
  }
}
generated quantities {
  vector[N] log_lik;
  for (n in 1 : N) {
    if (family == 1) {
      log_lik[n] = normal_lpdf(y[n] | X[n] * beta, sigma[1]);
    } else if (family == 2) {
      log_lik[n] = bernoulli_logit_lpmf(count[n] | X[n] * beta);
    } else {
      log_lik[n] = poisson_log_lpmf(count[n] | X[n] * beta);
    }
  }
}
