// A program with a log_lik, which `form` makes right, wrong, coarse or necessary.
data {
  int form;
  int N;
  vector[N] y;
  vector[N] w;
  real earlier_mean;
}
parameters {
  real mu;
  real<lower=0> sigma;
}
model {
  if (form == 5) earlier_mean ~ normal(mu, 2);
  if (form == 2) for (n in 1:N) target += w[n] * normal_lpdf(y[n] | mu, sigma);
  else if (form == 4) y ~ multi_normal(rep_vector(mu, N), diag_matrix(rep_vector(square(sigma), N)));
  else y ~ normal(mu, sigma);
}
generated quantities {
  int size_of_term = form == 3 ? 2 : 1;
  vector[form == 3 ? N %/% 2 : N] log_lik;
  vector[N] y_rep;
  for (i in 1:size(log_lik)) {
    y_rep[i] = normal_rng(mu, sigma);
    log_lik[i] = normal_lpdf(segment(y, size_of_term * (i - 1) + 1, size_of_term) | mu, sigma);
  }
}
