# bnlearn's side of benchmarks/classify.py.
# Arguments: a CSV of categories, the target column, and a learner (naive.bayes or tree.bayes).
# Prints the seconds to fit, the seconds to classify (the best of two runs each), and the accuracy.
suppressPackageStartupMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], colClasses = "factor", check.names = FALSE, na.strings = "")
target <- arguments[2]
learn <- match.fun(arguments[3])
fit <- classify <- Inf
for (run in 1:2) {
  fit <- min(fit, system.time(
    model <- bn.fit(learn(data, target), data, method = "bayes")
  )[["elapsed"]])
  classify <- min(classify, system.time(
    predicted <- predict(model, data, prob = TRUE)
  )[["elapsed"]])
}
cat(fit, classify, mean(predicted == data[[target]]), "\n")
