data {
  int<lower=1> N;
  int<lower=1> J;
  array[N] int<lower=1, upper=J> school;
  vector[N] homework;
  vector[N] score;
}
parameters {
  real mu;
  real beta;
  real<lower=0> sigma;
  real<lower=0> tau;
  vector[J] level;
}
model {
  mu ~ normal(0, 5);
  beta ~ normal(0, 5);
  sigma ~ exponential(0.5);
  tau ~ exponential(0.5);
  level ~ normal(mu, tau);
  score ~ normal(level[school] + beta * homework, sigma);
}
