// Counts and categories, modelled in the way that `form` chooses.
data {
  int form;
  int N;
  matrix[N, 2] X;
  vector[N] offsets;
  array[N] int y;
  array[N] int trials;
  array[N] int grade;  // 1 to 3
}
transformed data {
  array[N] int positive;
  for (n in 1:N) positive[n] = y[n] > 0;
}
parameters {
  vector[2] beta;
  real<lower=0, upper=1> theta;
  ordered[2] cuts;
}
transformed parameters {
  simplex[2] split = [theta, 1 - theta]';  // A constraint that keeps this block in place.
  vector[N] eta = X * beta + offsets;
}
model {
  beta ~ normal(0, 3);
  cuts ~ normal(0, 3);
  if (form == 1) y ~ poisson_log_glm(X, offsets, beta);
  if (form == 2) target += neg_binomial_2_log_glm_lpmf(y | X, offsets, beta, theta);
  if (form == 3) y ~ binomial_logit(trials, eta);
  if (form == 4) y ~ binomial_logit_glm(trials, X, offsets, beta);
  if (form == 5) positive ~ bernoulli_logit_glm(X, offsets, beta);
  if (form == 6) grade ~ ordered_logistic_glm(X, beta, cuts);
  if (form == 7) grade ~ categorical_logit_glm(X, append_row(0, cuts), append_col(rep_matrix(0, 2, 2), beta));
  if (form == 8) y ~ poisson(exp(eta)) T[0, 20];
  if (form == 9) {
    for (n in 1:N) {
      if (y[n] == 0) {
        1 ~ bernoulli(split[1]);
      } else {
        target += log(split[2]);
        y[n] ~ poisson(exp(eta[n])) T[1, ];
      }
    }
  }
  if (form == 10) {
    for (n in 1:N) target += y[n] == 0 ? log_mix(theta, 0, -exp(eta[n])) : log1m(theta) + poisson_log_lpmf(y[n] | eta[n]);
  }
  if (form == 11) {
    y ~ poisson_log(eta);
    grade ~ categorical(softmax(append_row(0, cuts)));
  }
  if (form == 12) target += log_softmax(append_row(0, cuts))[grade];
}
