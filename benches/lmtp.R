# Gives a policy's gain by lmtp, and the seconds taken: Rscript lmtp.R WIDE.csv STEPS FOLDS
given <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(given[1])
steps <- seq_len(as.integer(given[2])) - 1
folds <- as.integer(given[3])
named <- function(name, at = steps) paste0(name, "_", at)

for (name in c(named("mood"), "cohort")) rows[[name]] <- factor(rows[[name]])
seen <- lapply(steps, function(step) c(named("mood", step), if (step) named("reward", step - 1)))
staying <- if (anyNA(rows$total)) named("stays")
shifted <- rows
shifted[named("action")] <- rows[named("drawn")]
shifted[staying] <- 1

start <- proc.time()[["elapsed"]]
value <- function(changed) {
  lmtp::lmtp_sdr(
    rows, named("action"), "total", c("age", "size", "cohort"), seen, staying,
    shifted = changed, outcome_type = "continuous", folds = folds,
    control = lmtp::lmtp_control(.learners_outcome_folds = folds, .learners_trt_folds = folds)
  )$estimate@x
}
logged <- if (is.null(staying)) mean(rows$total) else value(NULL)
cat(value(shifted) - logged, proc.time()[["elapsed"]] - start, "\n")
