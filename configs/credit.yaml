# The demo: which loan applicants will default? Paths are relative to this file.
name: credit
store: ../runs/credit

data:
  source: ../data/credit/labelled
  target: Status
  positive: bad
  id: [applicant]

classifier:
  reasons: 2

score:
  source: ../data/credit/inbox
  output: ../runs/credit/posteriors

evaluate:
  labels: ../data/credit/outcomes.csv

schedule:
  retrain: "0 1 * * 0"
  score: "0 2 * * *"
  evaluate: "0 6 * * 1"
  timezone: Europe/Berlin
