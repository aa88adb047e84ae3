// A mixture whose labels can switch, or a mean and a log sd, which make a funnel when rows are few.
data {
  int<lower=0, upper=1> mixture;
  int<lower=1> N;
  vector[N] y;
  real<lower=0> jitter;
}
transformed data {
  real shift = jitter * normal_rng(0, 1);
}
parameters {
  vector[2] theta;
}
model {
  theta ~ normal(0, 10);
  if (mixture) {
    for (n in 1 : N) {
      target += log_mix(0.5, normal_lpdf(y[n] | theta[1], 1), normal_lpdf(y[n] | theta[2], 1));
    }
  } else {
    y ~ normal(theta[1] + shift, exp(theta[2]));
  }
}
