// Every kind of data, parameter and output, and a failure in each block, chosen by `fail`.
functions {
  real partial_sum(array[] real part, int start, int end, real mu) {
    return normal_lpdf(part | mu, 1);
  }
}
data {
  int<lower=0> N;
  array[N] real y;
  int fail;
  array[2] matrix[2, 3] cube;
  array[2, 3] int counts;
  array[3] matrix[0, 2] nothing;
  complex_vector[2] z;
  array[2] tuple(int, vector[2]) pairs;
}
transformed data {
  real noise = normal_rng(0, 1);
  print("transformed data prints");
  if (fail == 1) reject("transformed data fails");
}
parameters {
  real mu;
  real<lower=0> sigma;
  array[2] tuple(real<lower=0>, vector[2]) t;
  complex_vector[2] c;
}
transformed parameters {
  real variance = square(sigma);
}
model {
  if (fail == 2 && mu > 1) reject("the model fails at ", mu);
  if (fail == 4) reject("the model always fails");
  if (fail == 5) print("the model prints");
  while (fail == 6 && lgamma(noise) < 1e300) {}  // endless, in a way that the compiler cannot remove
  target += reduce_sum(partial_sum, y, 1, mu);
  sigma ~ exponential(2);
  for (i in 1:2) {
    target += -t[i].1 - 0.5 * dot_self(t[i].2) - 0.5 * norm(c[i]);
  }
}
generated quantities {
  array[2] matrix[2, 3] cube_out = cube;
  array[2, 3] int counts_out = counts;
  complex_vector[2] z_out = z;
  array[2] tuple(int, vector[2]) pairs_out = pairs;
  real noise_out = noise;
  real draw = normal_rng(mu, 1);
  if (fail == 3 && mu > 1) reject("generated quantities fail");
}
