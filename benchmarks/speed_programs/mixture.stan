// Two regressions with shared slopes, told apart by their ordered intercepts.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  ordered[2] alpha;
  vector[K] beta;
  real<lower=0> sigma;
  real<lower=0, upper=1> share;
}
model {
  vector[N] eta = X * beta;
  alpha ~ normal(0, 5);
  beta ~ normal(0, 2);
  sigma ~ exponential(1);
  share ~ beta(2, 2);
  for (n in 1 : N) {
    target += log_mix(share, normal_lpdf(y[n] | alpha[1] + eta[n], sigma),
                      normal_lpdf(y[n] | alpha[2] + eta[n], sigma));
  }
}
