// One positive outcome on several scales, chosen by the data. It has no log_lik and no y_rep.
data {
  int<lower=1> N;
  vector[N] x;
  vector<lower=0>[N] y;
  // 1 lognormal, 2 log y without its Jacobian, 3 log y with it, 4 normal, 5 normal on a centred x,
  // 6 exponential by hand, 7 Laplace
  int<lower=1, upper=7> form;
}
transformed data {
  vector[N] log_y = log(y);
  vector[N] covariate = form == 5 ? x - mean(x) : x;
}
parameters {
  real alpha;
  real beta;
  real<lower=0> sigma;
}
model {
  vector[N] mu = alpha + beta * covariate;
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ lognormal(0, 1);
  if (form == 1) {
    y ~ lognormal(mu, sigma);
  } else if (form <= 3) {
    log_y ~ normal(mu, sigma);
    if (form == 3) {
      target += -log_y;
    }
  } else if (form <= 5) {
    y ~ normal(mu, sigma);
  } else if (form == 6) {
    for (n in 1 : N) {
      target += -mu[n] - y[n] * exp(-mu[n]);
    }
  } else {
    y ~ double_exponential(mu, sigma);
  }
}
generated quantities {
  array[N] real simulated = lognormal_rng(alpha + beta * covariate, sigma);
}
