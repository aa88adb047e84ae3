data {
  int<lower=1> N;
  int<lower=1> P;
  int<lower=1> I;
  array[N] int person;
  array[N] int item;
  array[N] int y;
}
parameters {
  vector[P] ability;
  vector[I] difficulty;
}
model {
  ability ~ std_normal();
  difficulty ~ normal(0, 2);
  y ~ bernoulli_logit(ability[person] - difficulty[item]);
}
