name: orders
store: store
data:
  source: labelled
  target: outcome
  positive: returned
  id:
  - order
  segments:
  - channel
  types:
    shop: code
    note: text
score:
  source: inbox
  output: posteriors
  quiet_seconds: 0
  keep_predictions: 100y
evaluate:
  labels: outcomes.csv
