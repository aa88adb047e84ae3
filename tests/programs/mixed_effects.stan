// A mixed model whose data choose its form. A part of size zero is left out.
data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  // 1 centred, 2 non-centred, 3 offset and multiplier, 4 a fixed prior, 5 a random walk,
  // 6 a prior written as one sum, 7 a sum-to-zero constraint
  int<lower=1, upper=7> form;
  real<lower=0> fixed_scale;
  int<lower=0> J;
  array[N] int group;
  // A second factor, nested or crossed.
  int<lower=0> L;
  array[N] int level;
  // A spline's basis.
  int<lower=0> S;
  matrix[N, S] B;
}
parameters {
  vector[K] beta;
  real<lower=0> sigma;
  vector<lower=0>[J > 0 && form != 4] tau;
  vector<multiplier=(form == 3 ? tau[1] : 1)>[form == 7 ? 0 : J] a;
  array[form == 7] sum_to_zero_vector[max(J, 1)] balanced;
  vector<lower=0>[L > 0] omega;
  vector[L] c;
  vector<lower=0>[S > 0] smoothness;
  vector[S] s;
}
transformed parameters {
  vector[J] effect = form == 2 ? tau[1] * a : form == 7 ? balanced[1] : a;
}
model {
  vector[N] mu = X * beta;
  beta ~ normal(0, 10);
  sigma ~ exponential(0.1);
  tau ~ exponential(0.2);
  omega ~ exponential(0.2);
  smoothness ~ exponential(0.2);
  if (J > 0) {
    if (form == 2) {
      a ~ std_normal();
    } else if (form == 4) {
      a ~ normal(0, fixed_scale);
    } else if (form == 5) {
      a[1] ~ std_normal();
      a[2:J] ~ normal(a[1:(J - 1)], tau[1]);
    } else if (form == 6) {
      target += -0.5 * dot_self(a / tau[1]) - J * log(tau[1]);
    } else if (form == 7) {
      balanced[1] ~ normal(0, tau[1]);
    } else {
      a ~ normal(0, tau[1]);
    }
    mu += effect[group];
  }
  if (L > 0) {
    c ~ std_normal();
    mu += omega[1] * c[level];
  }
  if (S > 0) {
    s ~ std_normal();
    mu += B * (smoothness[1] * s);
  }
  y ~ normal(mu, sigma);
}
