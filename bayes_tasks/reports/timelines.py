"""Build charts over a date axis from values by date, with promotions marked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

from bayes_tasks.reports.document import Color, DateAxis, Series, Style, TimeChart, TimeHeatMap

ValuesByDate = Mapping[date, float]


@dataclass(frozen=True)
class TimeSeries:
    """A series with a legend `name`. Dates without a value are absent from `values`.

    Attributes:
        band: The lower and the upper bound of each date's value.
    """

    name: str
    values: ValuesByDate
    style: Style = "line"
    color: Color = "primary"
    band: Mapping[date, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Timeline:
    """A date axis from `first_day` to `last_day`, divided into periods of `period_days`.

    Attributes:
        promotions: The date and the name of each version that went into service, oldest first.
    """

    first_day: date
    last_day: date
    period_days: int
    promotions: Sequence[tuple[date, str]]

    def get_period_start(self, day: date) -> date:
        """Return the first day of the period that contains `day`."""
        return day - timedelta((day - self.first_day).days % self.period_days)

    def plot_series(
        self, caption: str, series: Sequence[TimeSeries], unit: str = "", from_zero: bool = True
    ) -> TimeChart:
        """Plot `series`, whose dates start periods, on an axis whose labels end in `unit`.

        A single series has no legend.
        """
        days = sorted({day for time_series in series for day in time_series.values})
        aligned = []
        for time_series in series:
            bounds = (
                [time_series.band.get(day, (None, None)) for day in days]
                if time_series.band
                else []
            )
            aligned.append(
                Series(
                    name=time_series.name if len(series) > 1 else "",
                    values=[time_series.values.get(day) for day in days],
                    lower=[lower for lower, _ in bounds],
                    upper=[upper for _, upper in bounds],
                    style=time_series.style,
                    color=time_series.color,
                )
            )
        return TimeChart(
            caption=caption,
            axis=self._build_axis(),
            days=days,
            series=aligned,
            unit=unit,
            from_zero=from_zero,
        )

    def plot_heat_map(
        self,
        caption: str,
        rows: Mapping[str, ValuesByDate],
        highlights: Mapping[str, Collection[tuple[str, date]]],
    ) -> TimeHeatMap:
        """Plot `rows` by name, shading values from 0 to 1.

        Args:
            highlights: For each of at most two legend entries, its cells as (row name, date).
        """
        axis = self._build_axis()
        offsets = range(0, axis.day_count, self.period_days)
        days = [self.first_day + timedelta(offset) for offset in offsets]
        cell_indices = {
            (name, day): (row_index, period_index)
            for row_index, name in enumerate(rows)
            for period_index, day in enumerate(days)
        }
        return TimeHeatMap(
            caption=caption,
            axis=axis,
            row_labels=list(rows),
            values=[[values.get(day) for day in days] for values in rows.values()],
            highlights={
                name: sorted(cell_indices[cell] for cell in cells if cell in cell_indices)
                for name, cells in highlights.items()
            },
        )

    def _build_axis(self) -> DateAxis:
        return DateAxis(
            first_day=self.first_day,
            last_day=self.last_day,
            period_days=self.period_days,
            markers=list(self.promotions),
        )
