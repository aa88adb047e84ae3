// A regression with a variable of each kind that a result must lay out: a matrix, whose transposition would
// show, a bounded parameter, row-sized variables, and generated quantities both fixed and random.
data {
  int<lower=1> N;
  matrix[N, 6] X;
  vector[N] y;
  real largest_variance;
}
parameters {
  matrix[2, 3] B;
  real<lower=0> sigma;
}
transformed parameters {
  vector[N] mu = X * to_vector(B);
}
model {
  to_vector(B) ~ normal(0, 100);
  sigma ~ exponential(0.1);
  y ~ normal(mu, sigma);
}
generated quantities {
  real variance = square(sigma);
  matrix[3, 2] draw = B';
  int below = B[2, 3] < 60;
  real noise = std_normal_rng();
  array[N] real y_rep = normal_rng(mu, sigma);
  vector[N] log_lik;
  if (variance > largest_variance) {
    reject("variance is too large");
  }
  for (n in 1:N) {
    log_lik[n] = normal_lpdf(y[n] | mu[n], sigma);
  }
}
