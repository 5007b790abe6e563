# Writes reference.json. Run in this directory, with WORKBENCH_DATA set.
data_directory <- Sys.getenv("WORKBENCH_DATA")
wvs <- read.csv(file.path(data_directory, "wvs.csv"))
beps <- read.csv(file.path(data_directory, "beps.csv"))
wvs$poverty <- factor(wvs$poverty, c("Too Little", "About Right", "Too Much"))
wvs$weight <- 1 + wvs$age %% 3
beps$weight <- 1 + beps$age %% 3
control <- list(reltol = 1e-15, maxit = 5000)

describe_polr <- function(fit) list(
  parameters = unname(c(fit$zeta, coef(fit))), probabilities = unname(fitted(fit)[1:5, ])
)
describe_multinom <- function(fit) list(
  parameters = c(t(coef(fit))), probabilities = unname(fitted(fit)[1:5, ])
)
poverty <- poverty ~ religion + degree + country + gender + age
vote <- vote ~ gender + age + Blair + Hague + Kennedy + Europe
result <- list(
  ordinal = describe_polr(MASS::polr(poverty, wvs, control = control)),
  weighted = describe_polr(MASS::polr(poverty, wvs, weights = weight, control = control)),
  offset = describe_polr(MASS::polr(poverty ~ gender + offset(age / 50), wvs, control = control)),
  product = describe_polr(MASS::polr(poverty ~ country * age, wvs, control = control)),
  multinomial = describe_multinom(
    nnet::multinom(vote, beps, reltol = 1e-15, maxit = 5000, trace = FALSE)
  ),
  weighted_multinomial = describe_multinom(
    nnet::multinom(vote, beps, weights = weight, reltol = 1e-15, maxit = 5000, trace = FALSE)
  )
)
jsonlite::write_json(result, "reference.json", digits = 9)
