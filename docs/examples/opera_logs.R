# Runs opera on made-up forecasts, writes each run as CSV, and prints the commands that check them.
# Usage: Rscript opera_logs.R FOLDER [OPERA'S SOURCE FOLDER, if it is not installed]
#
# Run on opera's source at commit c961dba, with R 4.3.3. The logs hold the linearised losses that opera learns from.
# BOA assigns its weights in order to the experts that are awake, so those after a sleeper get the weights of others.
# MLprod starts its rates at exp(700), so the first update erases a prior. FTRL uses a general solver's loose default.

arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
dir.create(folder, showWarnings = FALSE)
if (length(arguments) > 1) {
  for (file in list.files(file.path(arguments[2], "R"), full.names = TRUE)) source(file)
} else {
  library(opera)
}

set.seed(1)
K <- 4

# Four biased, noisy forecasts of a wave.
forecasts <- function(rounds = 300, level = 0, scale = 1) {
  y <- level + scale * sin(1:rounds / 10)
  errors <- sapply(1:K, function(k) rnorm(rounds, mean = 0.2 * (k - 2), sd = 0.3 + 0.1 * k))
  list(y = y, experts = y + scale * errors, gradient = TRUE, eta = 0.1 / scale^2)
}

# Against a target of 0, the absolute loss of a forecast in [0, 1] is that forecast.
zero_one <- function(losses) list(y = rep(0, nrow(losses)), experts = losses, gradient = FALSE, eta = 1)
coins <- function() matrix(rbinom(300 * K, 1, 0.4), ncol = K)

# Some expert is awake in every round.
activity <- function(values) {
  awake <- matrix(sample(values, 300 * K, replace = TRUE), ncol = K)
  awake[cbind(1:300, sample(K, 300, replace = TRUE))] <- 1
  awake
}

scenarios <- list(
  ordinary = forecasts(),
  long = forecasts(5000),
  offset = forecasts(level = 50000, scale = 1000),
  prior = c(forecasts(), list(prior = c(0.4, 0.3, 0.2, 0.1))),
  sleeping = c(forecasts(), list(awake = activity(c(0, 1, 1, 1)))),
  confidences = c(forecasts(), list(awake = activity(c(0.25, 0.5, 1)))),
  "zero-one" = zero_one(coins()),
  ties = zero_one(rbind(matrix(1, 5, K), coins()[, c(1, 1, 2, 2)])),
  reversal = zero_one(cbind(rep(0:1, c(1000, 1100)), rep(1:0, c(1000, 1100)), 1, 1))
)

run <- function(model, data) {
  parameters <- switch(model, EWA = list(eta = data$eta), FS = list(eta = data$eta, alpha = 0.01), FTRL = list(eta = data$eta), list())
  prior <- if (is.null(data$prior)) "Uniform" else data$prior
  loss <- if (data$gradient) "square" else "absolute"
  fit <- mixture(data$y, data$experts, model, loss, data$gradient, prior, data$awake, parameters)
  # By default opera learns from the loss linearised at its own forecast.
  losses <- if (data$gradient) 2 * c(fit$prediction - data$y) * data$experts else data$experts
  log <- data.frame(p = unname(fit$weights), loss = losses)
  if (!is.null(data$awake)) log <- cbind(log, awake = data$awake)
  if (model == "OGD") log$eta <- 1 / (sqrt(seq_along(data$y)) * cummax(sqrt(rowSums(losses^2))))
  log
}

flags <- function(model, data) {
  learner <- switch(model,
    EWA = , FTRL = paste("hedge --eta", data$eta),
    FS = paste("fixed-share --share 0.01 --eta", data$eta),
    MLpol = "ml-poly --set variant=opera",
    MLprod = "adapt-ml-prod --set variant=opera",
    BOA = "boa",
    OGD = "omd --set 'regularizer=[{\"name\":\"euclidean\"}]'"
  )
  paste0("--learner ", learner, if (!is.null(data$prior)) sprintf(" --set 'prior=[%s]'", toString(data$prior)))
}

for (model in c("EWA", "FS", "MLpol", "MLprod", "BOA", "OGD", "FTRL")) {
  for (name in names(scenarios)) {
    if (model == "FTRL" && !name %in% c("ordinary", "prior")) next # it calls a general solver in every round
    file <- file.path(folder, sprintf("opera-%s-%s.csv", model, name))
    tryCatch(
      {
        write.csv(run(model, scenarios[[name]]), file)
        cat("echo", shQuote(file), "; cvxbandits check", shQuote(file), flags(model, scenarios[[name]]), "\n")
      },
      error = function(error) message(model, ", ", name, ": ", conditionMessage(error))
    )
  }
}
