# Writes reference.json. Run in this directory, with WORKBENCH_DATA set; needs glmmTMB.
library(mgcv)
data_directory <- Sys.getenv("WORKBENCH_DATA")
k401k <- read.csv(file.path(data_directory, "k401k.csv"))
cbpp <- read.csv(file.path(data_directory, "cbpp.csv"))
visits <- read.csv(file.path(data_directory, "../corpus/visits.csv"))
dengue <- read.csv(file.path(data_directory, "../corpus/dengue.csv"))
cbpp$weight <- 1 + cbpp$herd %% 3
dengue$band <- floor(dengue$Xmin / 10)
control <- list(epsilon = 1e-13, maxit = 200)

describe_glm <- function(fit) list(
  coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
  d2 = 1 - fit$deviance / fit$null.deviance, shape = fit$theta
)
counts <- cbind(incidence, size - incidence) ~ factor(period)
glms <- list(
  share = glm(prate / 100 ~ mrate + age + log(totemp) + sole, quasibinomial, k401k, control = control),
  trials = glm(counts, quasibinomial, cbpp, control = control),
  weighted_trials = glm(counts, quasibinomial, cbpp, weights = weight, control = control),
  gamma = glm(totemp ~ mrate + age + sole, Gamma("log"), k401k, control = control),
  negative_binomial = MASS::glm.nb(
    visits ~ health + chronic + age + school + income + insurance + hospital, visits, control = glm.control(1e-11, 100)
  )
)
tweedie <- gam(trees ~ humid + temp, tw(), dengue, method = "ML")

describe_mixed <- function(formula, family, table, get_shape) {
  fit <- glmmTMB::glmmTMB(formula, table, family)
  list(
    coef = unname(glmmTMB::fixef(fit)$cond), variance = c(glmmTMB::VarCorr(fit)$cond[[1]]),
    parameters = unname(get_shape(fit))
  )
}
mixed <- list(
  trials = describe_mixed(update(counts, ~ . + (1 | herd)), binomial, cbpp, function(fit) list()),
  negative_binomial = describe_mixed(
    visits ~ chronic + hospital + (1 | school), glmmTMB::nbinom2, visits, sigma
  ),
  gamma = describe_mixed(
    humid ~ temp + (1 | band), Gamma("log"), dengue, function(fit) sigma(fit)^2
  ),
  tweedie = describe_mixed(
    trees ~ humid + temp + (1 | band), glmmTMB::tweedie, dengue, glmmTMB::family_params
  )
)

# Row i is in fold i %% 5. Our s() is the cubic regression spline.
compute_held_out_rmse <- function(formula, family, table) {
  fold <- seq_len(nrow(table)) %% 5
  predicted <- numeric(nrow(table))
  for (k in 0:4) {
    fit <- gam(formula, family(), table[fold != k, ], method = "REML")
    predicted[fold == k] <- predict(fit, table[fold == k, ], type = "response")
  }
  sqrt(mean((eval(formula[[2]], table) - predicted)^2))
}
gams <- list(
  share = compute_held_out_rmse(prate / 100 ~ s(mrate, bs = "cr") + s(age, bs = "cr") + sole, quasibinomial, k401k),
  negative_binomial = compute_held_out_rmse(visits ~ s(age, bs = "cr") + s(school, bs = "cr") + chronic + health, nb, visits),
  gamma = compute_held_out_rmse(humid ~ s(temp, bs = "cr") + s(trees, bs = "cr"), function() Gamma("log"), dengue),
  tweedie = compute_held_out_rmse(trees ~ s(humid, bs = "cr") + s(temp, bs = "cr") + s(h10pix, bs = "cr"), tw, dengue)
)
result <- list(
  glm = lapply(glms, describe_glm), mixed = mixed, gam = gams,
  tweedie = list(coef = unname(coef(tweedie)), power = tweedie$family$getTheta(TRUE))
)
jsonlite::write_json(result, "reference.json", auto_unbox = TRUE, digits = 10, null = "null", pretty = TRUE)
