// Counts with correlated intercepts and slopes by group, and one latent value a row if `overdispersed`.
data {
  int<lower=1> N;
  int<lower=1> J;
  array[N] int group;
  vector[N] x;
  array[N] int y;
  int<lower=0, upper=1> centred;
  int<lower=0, upper=1> overdispersed;
}
parameters {
  vector[2] beta;
  vector<lower=0>[2] tau;
  cholesky_factor_corr[2] L;
  array[centred ? J : 0] vector[2] b;
  matrix[2, centred ? 0 : J] z;
  vector<lower=0>[overdispersed] omega;
  vector[overdispersed ? N : 0] e;
}
transformed parameters {
  real rho = L[2, 1];
  matrix[J, 2] r;
  if (centred) {
    for (j in 1:J) {
      r[j] = b[j]';
    }
  } else {
    r = (rep_matrix(beta, J) + diag_pre_multiply(tau, L) * z)';
  }
}
model {
  vector[N] eta = r[group, 1] + r[group, 2] .* x;
  beta ~ normal(0, 5);
  tau ~ normal(0, 2);
  L ~ lkj_corr_cholesky(2);
  if (centred) {
    b ~ multi_normal_cholesky(beta, diag_pre_multiply(tau, L));
  } else {
    to_vector(z) ~ std_normal();
  }
  if (overdispersed) {
    omega ~ normal(0, 1);
    e ~ std_normal();
    eta += omega[1] * e;
  }
  y ~ poisson_log(eta);
}
