# For the guide in docs/guide/retraining.md, which copies the demo's files in one by one.
name: month
store: ../runs/month

data:
  source: ../runs/month/labelled
  target: Status
  positive: bad
  id: [applicant]

structure:
  method: tan

score:
  source: ../data/credit/inbox
  quiet_seconds: 0
