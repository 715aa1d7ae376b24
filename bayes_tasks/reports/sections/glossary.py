"""Build the section that explains the colours and terms of the status page."""

from bayes_tasks.reports.document import Section, Table

_MEANINGS = {
    "Yellow box": "Something that needs a look.",
    "Green line": "A version went into service.",
    "Band, whiskers": "A 95% interval: how far the point can be off by chance. Days with few rows "
    "have wide ones.",
    "Shift": "How far a column is from what training leads one to expect for those dates. Darker "
    "blue is further. A small batch shifts by chance.",
    "Drift": "A shift that is both large and beyond chance. It is continuing if the previous "
    "scoring day had it too.",
    "Predictions, Likelihood": "Two more subjects of drift: the mean probability, and how well the "
    "values of a row fit together.",
    "Predicted rate": "The mean probability of the class, not the fraction of flagged rows.",
    "Log odds": "The scale on which the columns' effects add up. +0.69 doubles the odds.",
    "Unseen": "A value that training did not have. It counts as missing.",
    "AUC": "The chance that a row of a class outranks another row: 0.5 is guessing, 1 is perfect.",
    "Log loss": "The mean of -log(probability of the true class). It punishes confident mistakes.",
    "Estimated, actual": "A metric as the probabilities imply it, and as the outcomes give it.",
    "Held out": "Measured in training, on rows that the model had not seen.",
}


def build_glossary_section() -> Section:
    """Return a table of the page's colours and terms."""
    records = [{"Term": term, "Meaning": meaning} for term, meaning in _MEANINGS.items()]
    return Section(title="How to read this page", blocks=[Table.from_records(records)])
