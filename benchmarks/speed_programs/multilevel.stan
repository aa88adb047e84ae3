// Linear regression with a varying intercept.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  int<lower=1> G;
  array[N] int<lower=1, upper=G> group;
  vector[N] y;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> sigma;
  real<lower=0> tau;
  vector[G] a;
}
model {
  alpha ~ normal(0, 5);
  beta ~ normal(0, 2);
  sigma ~ exponential(1);
  tau ~ exponential(1);
  a ~ normal(alpha, tau);
  y ~ normal_id_glm(X, a[group], beta, sigma);
}
