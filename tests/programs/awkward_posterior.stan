// 1: a mixture whose labels can switch. 2: a mean and a log sd, which make a funnel when rows are few.
// 3: the mean directions of two sets of angles.
data {
  int<lower=1, upper=3> form;
  int<lower=1> N;
  vector[N] y;
  real<lower=0> jitter;
}
transformed data {
  real shift = jitter * normal_rng(0, 1);
}
parameters {
  array[form == 3 ? 2 : 0] unit_vector[2] u;
  vector[form == 3 ? 0 : 2] theta;
}
model {
  theta ~ normal(0, 10);
  if (form == 1) {
    for (n in 1 : N) {
      target += log_mix(0.5, normal_lpdf(y[n] | theta[1], 1), normal_lpdf(y[n] | theta[2], 1));
    }
  } else if (form == 2) {
    y ~ normal(theta[1] + shift, exp(theta[2]));
  } else {
    for (n in 1 : N) {
      y[n] ~ von_mises(atan2(u[1 + n % 2, 2], u[1 + n % 2, 1]), 4);
    }
  }
}
