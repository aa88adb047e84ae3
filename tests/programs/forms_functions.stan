// Included by forms_continuous.stan.
real looped_normal_lpdf(vector y, vector mu, real sigma) {
  real total = 0;
  if (sigma <= 0) return negative_infinity();
  for (i in 1:size(y)) total = total + normal_lpdf(y[i] | mu[i], sigma);
  return total;
}
real one_cauchy_lpdf(real y, real mu, real sigma) {
  return -log(pi() * sigma) - log1p(square((y - mu) / sigma));
}
void everything_lp(vector y, vector mu, real sigma) {
  sigma ~ lognormal(0, 1);
  y ~ normal(mu, sigma);
}
real partial_lpdf(array[] real part, int start, int end, vector mu, real sigma) {
  return normal_lupdf(part | mu[start:end], sigma);
}
real threaded_lpmf(array[] int seq, int start, int end, data vector Y, data vector w, vector mu, real sigma) {
  real ptarget = 0;
  int N = end - start + 1;
  for (n in 1:N) {
    int nn = n + start - 1;
    ptarget += w[nn] * normal_lpdf(Y[nn] | mu[nn], sigma);
  }
  return ptarget;
}
vector box_cox(vector y, real power) {
  vector[size(y)] z;
  for (i in 1:size(y)) z[i] = (y[i] ^ power - 1) / power;
  return z;
}
