"""The classifiers, and the selection among them.

`base.Classifier` is the interface that the other layers call, and `spec.ClassifierSpec` is a
classifier's structure before it is fitted. Each has one implementation in `generative`, `mixture`,
`discriminative` and `ensemble`. `serialization` lists them all.
"""
