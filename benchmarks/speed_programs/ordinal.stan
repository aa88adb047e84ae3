// Ordered logistic regression with four categories.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=1, upper=4> y;
}
parameters {
  vector[K] beta;
  ordered[3] cuts;
}
model {
  beta ~ normal(0, 2);
  cuts ~ normal(0, 5);
  y ~ ordered_logistic(X * beta, cuts);
}
