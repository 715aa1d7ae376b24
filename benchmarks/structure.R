# bnlearn's side of benchmarks/structure.py.
# Arguments: a CSV, a search (hc or tabu), and a score: bic for categories, bic-g or bic-cg.
# Whole numbers are categories and the other columns are Gaussian.
# Prints the fastest run's seconds and its network's score, then one arc per line.
suppressPackageStartupMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], check.names = FALSE, na.strings = "")
data[] <- lapply(data, function(x) if (is.integer(x)) factor(x) else x)
data <- data[sapply(data, nlevels) != 1]  # bnlearn refuses constant columns
search <- match.fun(arguments[2])
seconds <- c()
while (length(seconds) < 3 && sum(seconds) < 1) {
  seconds <- c(seconds, system.time(network <- search(data, score = arguments[3]))[["elapsed"]])
}
cat(min(seconds), sprintf("%.9f", score(network, data, type = arguments[3])), "\n")
write.table(arcs(network), quote = FALSE, row.names = FALSE, col.names = FALSE, sep = "\t")
