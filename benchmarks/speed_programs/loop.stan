// Logistic regression, row by row.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  real alpha;
  vector[K] beta;
}
model {
  vector[N] eta = X * beta;
  alpha ~ normal(0, 5);
  beta ~ normal(0, 2);
  for (n in 1 : N) {
    y[n] ~ bernoulli_logit(alpha + eta[n]);
  }
}
