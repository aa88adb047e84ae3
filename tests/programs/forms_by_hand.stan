// A Box-Cox regression with no call of a density, and a loss.
data {
  int form;
  int N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real slope;
  real log_sigma;
  real<lower=0.1> power;
}
transformed parameters {
  real sigma = exp(log_sigma);
  vector[N] z = (y .^ power - 1) / power;
  vector[N] loss = abs(y - slope * x);
  jacobian += log_sigma;
  if (form == 1) jacobian += (power - 1) * sum(log(y));
}
model {
  target += -sigma - 0.5 * square(slope);
  if (form == 1) target += -N * log(sigma) - 0.5 * N * log(2 * pi()) - dot_self(z - slope * x) / (2 * square(sigma));
  if (form == 2) target += -3 * sum(loss);
}
