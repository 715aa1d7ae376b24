"""The lender of the two-year simulation, whose population has seasons, history and a shift."""

from pathlib import Path
from typing import Any

import pandas as pd

from bayes_tasks.core.arrays import Floats
from benchmarks.unattended.lender import CUSTOMER_COUNT, FIRST_DAY, Lender

MISTYPED_DAY = 200
MISTYPED_YEAR = 2062
SHIFT_DAY = 400

# Effects on the log odds of going bad.
_SHIFT_EFFECT = 0.9
_WEEKEND_EFFECT = 0.5
_CUSTOMER_EFFECT_DEVIATION = 0.5
_WEEKEND_WEB_FRACTION = 0.5
_WINDOW = "6mo"
# Files of outcomes are deleted at this age, when all their rows have left the window.
_RETENTION_DAYS = 200
_ROWS_BY_WEEKDAY = (150, 130, 130, 130, 130, 90, 80)
_OPENING_SECONDS = (7 * 3600, 22 * 3600)


class MovingLender(Lender):
    """A lender with the default model, whose applications have a timestamp.

    Weekends have fewer and riskier applications, more of them by web. Each customer has a lasting
    risk that no column shows. From `SHIFT_DAY` on, the rate of bad loans nearly doubles for good.
    On `MISTYPED_DAY` one application is dated in `MISTYPED_YEAR`, which nobody corrects. It
    trains on the last six months, and deletes older files.
    """

    def __init__(self, root: Path, seed: int) -> None:
        super().__init__(root, seed, method="auto")
        self.customer_effects = self.rng.normal(0, _CUSTOMER_EFFECT_DEVIATION, CUSTOMER_COUNT)

    def make_config(self, **sections: Any) -> dict[str, Any]:
        return super().make_config(**{"retrain": {"window": _WINDOW}} | sections)

    def write_outcomes(self) -> Path:
        for path in (self.root / "labelled").iterdir():
            last_day = int(path.stem) if path.stem.isdigit() else 0
            if self.day - last_day > _RETENTION_DAYS:
                path.unlink()
        return super().write_outcomes()

    def adjust_loans(self, loans: pd.DataFrame, log_odds: Floats) -> Floats:
        row_count = len(loans)
        is_weekend = (loans.day.dt.day_of_week >= 5).to_numpy()
        has_shifted = loans.day >= pd.Timestamp(FIRST_DAY.date()) + pd.Timedelta(days=SHIFT_DAY)
        moves_to_web = is_weekend & (self.rng.random(row_count) < _WEEKEND_WEB_FRACTION)
        loans.loc[moves_to_web & (loans.contact == "branch"), "contact"] = "web"
        loans["day"] += self.rng.integers(*_OPENING_SECONDS, row_count).astype("m8[s]")
        customer_indices = loans.customer.str.removeprefix("C").astype(int).to_numpy()
        log_odds = log_odds + self.customer_effects[customer_indices]
        return log_odds + _WEEKEND_EFFECT * is_weekend + _SHIFT_EFFECT * has_shifted.to_numpy()

    def make_daily_loans(self) -> pd.DataFrame:
        weekday = (FIRST_DAY.weekday() + self.day) % 7
        loans = self.make_loans(_ROWS_BY_WEEKDAY[weekday])
        if self.day == MISTYPED_DAY:
            loans.loc[5, "day"] = loans.day[5].replace(year=MISTYPED_YEAR)
        return loans
