"""What `classifier.flag_rate: 0.05` flags of fresh rows: `python -m benchmarks.flag_rate`.

The default model is trained on a random sample of each table, and scores the other rows.
"""

import pandas as pd

from bayes_tasks import BayesClassifier
from benchmarks.utilities import get_public_path, print_table

TABLES = ("tables/adult", "tables/bank-marketing", "business/birds", "business/flights")
FLAG_RATE = 0.05
TRAINING_ROW_COUNT = 4000
SEEDS = range(3)


def measure_flag_rate(rows: pd.DataFrame, target: str, seed: int) -> float:
    rows = rows.sample(frac=1, random_state=seed)
    labels = rows.pop(target).astype(str)
    positive = labels.value_counts().index[-1]
    model = BayesClassifier(data={"positive": positive}, classifier={"flag_rate": FLAG_RATE})
    model.fit(rows[:TRAINING_ROW_COUNT], labels[:TRAINING_ROW_COUNT])
    return float((model.predict(rows[TRAINING_ROW_COUNT:]) == positive).mean())


def main() -> None:
    results = []
    for table in TABLES:
        directory, name = table.split("/")
        index = pd.read_csv(get_public_path(directory) / "index.csv", index_col="name")
        rows = pd.read_csv(get_public_path(f"{table}.csv.gz"), low_memory=False)
        rates = [measure_flag_rate(rows, index.target[name], seed) for seed in SEEDS]
        results.append({"Table": name, "Flagged": ", ".join(f"{rate:.1%}" for rate in rates)})
    print_table(f"Fresh rows flagged at a rate of {FLAG_RATE:.0%}", results)


if __name__ == "__main__":
    main()
