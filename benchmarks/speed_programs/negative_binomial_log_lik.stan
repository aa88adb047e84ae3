// Negative binomial regression with the usual pointwise log_lik.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=0> y;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> phi;
}
model {
  alpha ~ normal(0, 5);
  beta ~ normal(0, 2);
  phi ~ exponential(0.2);
  y ~ neg_binomial_2_log_glm(X, alpha, beta, phi);
}
generated quantities {
  vector[N] log_lik;
  {
    vector[N] eta = alpha + X * beta;
    for (n in 1 : N) {
      log_lik[n] = neg_binomial_2_log_lpmf(y[n] | eta[n], phi);
    }
  }
}
