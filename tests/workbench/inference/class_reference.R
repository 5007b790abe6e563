# Writes class_reference.json. The argument is the directory that holds wvs.csv and beps.csv.
# The design columns are functions of the row number, as in add_design() of test_classes.py.
library(MASS)
library(nnet)
library(sandwich)
library(survey)
read_table <- function(name) {
  table <- read.csv(file.path(commandArgs(trailingOnly = TRUE)[1], name), stringsAsFactors = TRUE)
  row <- seq_len(nrow(table)) - 1
  cbind(table, unit = row %/% 10, stratum = row %/% 200, w = 1 + row %% 7 / 3)
}
# The mean change in each class's probability from `low` to `high`, with delta-method errors.
average_effect <- function(predict_with, parameters, covariance, low, high, distance) {
  effect <- function(b) colMeans(predict_with(b, high) - predict_with(b, low)) / distance
  gradient <- sapply(seq_along(parameters), function(j) {
    step <- 1e-5 * (seq_along(parameters) == j)
    (effect(parameters + step) - effect(parameters - step)) / 2e-5
  })
  list(estimate = effect(parameters), se = sqrt(diag(gradient %*% covariance %*% t(gradient))))
}
summarise <- function(fit, parameters, predict_with, table) {
  clustered <- vcovCL(fit, cluster = table$unit, type = "HC0")
  shift_age <- function(step) transform(table, age = age + step)
  set_gender <- function(level) transform(table, gender = factor(level, levels(table$gender)))
  effect <- function(...) average_effect(predict_with, parameters, clustered, ...)
  list(
    estimate = unname(parameters),
    model_se = sqrt(diag(vcov(fit))),
    robust_se = sqrt(diag(sandwich(fit))),
    clustered_se = sqrt(diag(clustered)),
    age = effect(shift_age(-0.01), shift_age(0.01), 0.02),
    gender = effect(set_gender("female"), set_gender("male"), 1)
  )
}
reference <- list()

wvs <- read_table("wvs.csv")
wvs$poverty <- ordered(wvs$poverty, c("Too Little", "About Right", "Too Much"))
formula <- poverty ~ religion + degree + country + age + gender
control <- list(reltol = 1e-15, maxit = 1000, ndeps = rep(1e-5, 9))
fit <- polr(formula, wvs, Hess = TRUE, control = control)
predict_polr <- function(b, rows) {
  fit$coefficients[] <- b[1:7]
  fit$zeta[] <- b[8:9]
  predict(fit, rows, type = "probs")
}
reference$ordinal <- summarise(fit, c(coef(fit), fit$zeta), predict_polr, wvs)
design <- svydesign(~unit, strata = ~stratum, weights = ~w, data = wvs)
survey_fit <- svyolr(formula, design, control = control)
reference$ordinal$survey <- list(
  estimate = coef(survey_fit), se = sqrt(diag(vcov(survey_fit))), df = degf(design)
)

beps <- read_table("beps.csv")
formula <- vote ~ age + Blair + Hague + Kennedy + Europe + gender
fit <- multinom(formula, beps, Hess = TRUE, reltol = 1e-15, maxit = 1000, trace = FALSE)
predict_multinom <- function(b, rows) {
  odds <- cbind(1, exp(model.matrix(formula, rows) %*% matrix(b, ncol = 2)))
  odds / rowSums(odds)
}
reference$multinomial <- summarise(fit, c(t(coef(fit))), predict_multinom, beps)
weighted <- multinom(formula, beps, w, Hess = TRUE, reltol = 1e-15, maxit = 1000, trace = FALSE)
residuals <- (class.ind(beps$vote) - fitted(weighted))[, -1] * beps$w
x <- model.matrix(formula, beps)
influence <- cbind(x * residuals[, 1], x * residuals[, 2]) %*% vcov(weighted)
design <- svydesign(~unit, strata = ~stratum, weights = ~w, data = beps)
covariance <- svyrecvar(influence, design$cluster, design$strata, design$fpc)
reference$multinomial$survey <- list(
  estimate = c(t(coef(weighted))), se = sqrt(diag(covariance)), df = degf(design)
)
jsonlite::write_json(reference, "class_reference.json", digits = I(9), auto_unbox = TRUE)
