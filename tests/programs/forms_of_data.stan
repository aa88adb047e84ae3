// Likelihoods that read the outcome by way of transformed data, and latent values tied by their bounds.
data {
  int form;
  int N;
  vector[N] y;
  int M;
  vector[M] more;
  matrix[N, N] W;
}
transformed data {
  real sum_log_y = sum(log(y));
  vector[N] lag = W * y;
}
parameters {
  real mu;
  real<lower=0> sigma;
  real<lower=0, upper=1> theta;
  vector<lower=0, upper=theta>[form == 4 ? 6 : 0] u;
}
model {
  mu ~ normal(0, 5);
  sigma ~ exponential(1);
  if (form == 1)
    y ~ normal(mu + theta * lag, sigma);
  if (form == 2) {
    (y .^ theta - 1) / theta ~ normal(mu, sigma);
    target += (theta - 1) * sum_log_y;
  }
  if (form == 3)
    append_row(y, more) ~ normal(mu, sigma);
  if (form == 4) {
    for (n in 1:N) y[n] ~ normal(mu + u[1 + n % size(u)], sigma);
    target += -size(u) * log(theta);
  }
}
