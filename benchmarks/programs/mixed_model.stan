// A generalized linear mixed model, non-centred as brms writes it. A part of size zero is left out.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  int<lower=1, upper=3> family;  // normal, logistic, Poisson
  vector[family == 1 ? N : 0] y;
  array[family == 1 ? 0 : N] int events;
  int<lower=0> J;
  array[N] int group;
  int<lower=0, upper=1> centred;
  // A second factor, nested or crossed.
  int<lower=0> L;
  array[N] int level;
  // A spline's basis.
  int<lower=0> S;
  matrix[N, S] B;
}
parameters {
  vector[K] beta;
  vector<lower=0>[family == 1] sigma;
  vector<lower=0>[J > 0] tau;
  vector[J] a;
  vector<lower=0>[L > 0] omega;
  vector[L] c;
  vector<lower=0>[S > 0] smoothness;
  vector[S] s;
}
transformed parameters {
  vector[S] curve = S > 0 ? smoothness[1] * s : s;
}
model {
  vector[N] eta = rep_vector(0, N);
  beta ~ normal(0, 10);
  sigma ~ student_t(3, 0, 2.5);
  tau ~ student_t(3, 0, 2.5);
  omega ~ student_t(3, 0, 2.5);
  smoothness ~ student_t(3, 0, 2.5);
  if (J > 0) {
    if (centred) {
      a ~ normal(0, tau[1]);
      eta = a[group];
    } else {
      a ~ std_normal();
      eta = (tau[1] * a)[group];
    }
  }
  if (L > 0) {
    c ~ std_normal();
    eta += (omega[1] * c)[level];
  }
  if (S > 0) {
    s ~ std_normal();
    eta += B * curve;
  }
  if (family == 1) {
    y ~ normal_id_glm(X, eta, beta, sigma[1]);
  } else if (family == 2) {
    events ~ bernoulli_logit_glm(X, eta, beta);
  } else {
    events ~ poisson_log_glm(X, eta, beta);
  }
}
