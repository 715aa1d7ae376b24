"""Build the summary and the page of a backtest."""

from collections import Counter

from bayes_tasks.lifecycle.backtest.results import Backtest, BacktestPeriod
from bayes_tasks.reports.backtest_charts import build_backtest_charts
from bayes_tasks.reports.document import Block, Report, Section, Table, Text
from bayes_tasks.reports.run_summaries import format_count, format_names, format_percentage
from bayes_tasks.store.run_summary import RunSummary

_MAX_DRIFTS_PER_PERIOD = 3
_METRIC_LABELS = {"log_loss": "Log loss", "auc": "AUC"}


def describe_period(period: BacktestPeriod) -> str:
    """Return one line on `period`, for the log."""
    phrases = [f"{period.version} {'is promoted' if period.promoted else 'stays in service'}"]
    if period.log_loss is not None:
        phrases.append(f"log loss {period.log_loss:.3f} on {format_count(period.rows, 'row')}")
    return f"{period.start}: {'; '.join([*phrases, *_list_alarms(period)])}."


def build_backtest_summary(backtest: Backtest) -> RunSummary:
    """Return the run summary of `backtest`, whose `report` must be set."""
    periods = backtest.periods
    phrases = [f"{format_count(len(periods), 'period')} from {periods[0].start}"]
    if backtest.log_loss is not None:
        phrases[0] += (
            f": log loss {backtest.log_loss:.3f}, against {backtest.never_retrained_log_loss:.3f} "
            f"without retraining and {backtest.baseline_log_loss:.3f} for the baseline"
        )
    if challenger_count := len(periods) - 1:
        promoted_count = sum(period.promoted for period in periods[1:])
        phrases.append(
            f"{promoted_count:,} of {format_count(challenger_count, 'challenger')} promoted"
        )
    starts_by_finding = {
        "Held back": [period.start for period in periods if not period.promoted],
        "Drift": [period.start for period in periods if period.drifted],
        "Degraded": [period.start for period in periods if period.degraded],
        "Rejected": [period.start for period in periods if period.error],
    }
    details = [
        f"{finding} in {format_count(len(starts), 'period')}: {format_names(starts)}."
        for finding, starts in starts_by_finding.items()
        if starts
    ]
    summary = RunSummary(
        flow="backtest",
        message=f"{'; '.join(phrases)}.",
        details=details,
        outputs=[f"Report: {backtest.report}"],
    )
    if details:
        summary.advice = ["read why in the report. In service, each of these would need a look."]
    return summary


def build_backtest_report(config_name: str, backtest: Backtest) -> Report:
    """Return the periods of `backtest`, the challengers that were held back, and the alarms."""
    periods = backtest.periods
    sections = [Section(title="Backtest", blocks=_build_overview(backtest))]
    if held_back := [period for period in periods if not period.promoted]:
        blocks: list[Block] = [
            Text(text=f"{period.start}: {period.reason}") for period in held_back
        ]
        sections.append(Section(title="Backtest: held back", blocks=blocks))
    if alarms := _build_alarm_blocks(periods):
        sections.append(Section(title="Backtest: alarms", blocks=alarms))
    return Report(title=f"{config_name}: backtest", sections=sections)


def _list_alarms(period: BacktestPeriod) -> list[str]:
    is_raised = {"rejected": period.error, "degraded": period.degraded, "drift": period.drifted}
    return [name for name, value in is_raised.items() if value]


def _build_overview(backtest: Backtest) -> list[Block]:
    records = [_build_period_record(period) for period in backtest.periods]
    caption = (
        f"The rates are those of {backtest.positive_class!r}. Never retrained is the log loss of "
        f"{backtest.periods[0].version}, and the baseline that of the class priors alone."
    )
    notes = list(backtest.notes)
    if starts := [period.start for period in backtest.periods if period.provisional]:
        notes.append(
            f"Provisional: {format_names(starts)}. Labels within data.label_delay of the latest "
            "time may be immature, so these periods are in no total and never degraded."
        )
    return [
        *build_backtest_charts(backtest),
        Table.from_records(records, caption),
        *(Text(text=note, tone="note") for note in notes),
    ]


def _build_period_record(period: BacktestPeriod) -> dict[str, object]:
    def format_rate(rate: float | None) -> str | None:
        return None if rate is None else format_percentage(rate)

    remarks = [
        *([] if period.promoted else ["held back"]),
        *_list_alarms(period),
        *(["provisional"] if period.provisional else []),
    ]
    return {
        "Period": period.start,
        "Rows": period.rows,
        "Version": period.version,
        "Log loss": period.log_loss,
        "Never retrained": period.never_retrained.log_loss,
        "Baseline": period.baseline_log_loss,
        "AUC": period.auc,
        "Predicted": format_rate(period.predicted_rate),
        "Observed": format_rate(period.observed_rate),
        "Remarks": ", ".join(remarks),
    }


def _build_alarm_blocks(periods: list[BacktestPeriod]) -> list[Block]:
    """Return the cause of each rejection, degradation and drift in `periods`."""
    blocks: list[Block] = []
    for period in periods:
        if period.error:
            blocks.append(Text(text=f"{period.start} is rejected: {period.error}", tone="warning"))
        if period.degraded and period.degradation:
            comparisons = [
                f"{_METRIC_LABELS[name]} {metric.live:.3f}, expected {metric.promised:.3f}."
                for name, metric in period.degradation.metrics.items()
                if metric.falls_short
            ]
            blocks.append(Text(text=f"{period.start} is degraded. {' '.join(comparisons)}"))

    period_counts = Counter(subject for period in periods for subject in period.drifted)
    if period_counts:
        counts = [f"{subject} ({count:,})" for subject, count in period_counts.most_common()]
        blocks.append(Text(text=f"Periods with drift, by subject: {format_names(counts, 10)}."))
        records = [
            {"Period": period.start, "Subject": drift.subject, "Change": drift.change}
            for period in periods
            for drift in period.drifts[:_MAX_DRIFTS_PER_PERIOD]
            if drift.drifted
        ]
        caption = f"The largest {_MAX_DRIFTS_PER_PERIOD} drifts of each period."
        blocks.append(Table.from_records(records, caption, detail=True))
    return blocks
