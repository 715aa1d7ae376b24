"""Fault injection. Each function injects one fault, reverts it, and returns if it was handled."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from bayes_tasks import InputError, Network, flows
from bayes_tasks.core.atomic_write import write_atomically
from bayes_tasks.store.ledger_rebuild import rebuild_ledger
from benchmarks.unattended.lender import Lender

Fault = Callable[[Lender], bool]

# Injected after a day's scoring, before a retraining, and in a separate project, respectively.
SCORING_FAULTS: list[Fault] = []
LABEL_FAULTS: list[Fault] = []
PROJECT_FAULTS: list[Fault] = []


def register_fault(faults: list[Fault]) -> Callable[[Fault], Fault]:
    def register(fault: Fault) -> Fault:
        faults.append(fault)
        return fault

    return register


def is_rejected(
    message: str, function: Callable[..., object], *arguments: Any, **options: Any
) -> bool:
    try:
        function(*arguments, **options)
    except InputError as error:
        return message in str(error)
    return False


@contextmanager
def add_inbox_file(lender: Lender, rows: pd.DataFrame) -> Iterator[Path]:
    path = lender.write_csv("inbox/extra.csv", rows)
    yield path
    path.unlink()


@register_fault(SCORING_FAULTS)
def inject_output_through_symlink_to_input(lender: Lender) -> bool:
    link = lender.root / "link"
    link.symlink_to("inbox")
    city = lender.root / "inbox/city.csv"
    locations = str(link / "city.csv"), city.as_uri()
    caught = all(
        is_rejected("one of the inputs", lender.score, output=location) for location in locations
    )
    link.unlink()
    return caught


@register_fault(SCORING_FAULTS)
def inject_output_over_untrained_records(lender: Lender) -> bool:
    path = lender.write_csv("labelled/next.csv", lender.make_loans(10))
    caught = is_rejected("one of the inputs", lender.score, output=str(path))
    path.unlink()
    return caught


@register_fault(SCORING_FAULTS)
def inject_output_directory_shared_with_another_store(lender: Lender) -> bool:
    other = lender.make_config(store=str(lender.root / "other"), retrain={"window": "20d"})
    before = {path: path.read_bytes() for path in (lender.root / "out").iterdir()}
    lender.retrain(other)
    with write_atomically(lender.root / "out/theirs.parquet") as temporary_path:
        temporary_path.write_text("still being written")
        written = lender.score(other).outputs
        survived = temporary_path.exists()
        temporary_path.touch()
    for path in [*written, lender.root / "out/theirs.parquet"]:
        Path(path).unlink()
    shutil.rmtree(other["store"])
    return survived and all(
        p.exists() and p.read_bytes() == content for p, content in before.items()
    )


@register_fault(SCORING_FAULTS)
def inject_empty_ledger(lender: Lender) -> bool:
    current = lender.store.current()
    (lender.root / "store/ledger.sqlite").write_bytes(b"")
    caught = is_rejected("rebuild", lender.score)
    rebuild_ledger(lender.store.location)
    return caught and lender.store.current() == current and _scores_nothing(lender)


@register_fault(SCORING_FAULTS)
def inject_moved_project(lender: Lender) -> bool:
    shutil.rmtree(lender.root / "out")
    lender.root = lender.root.rename(f"{lender.root}+")
    return _scores_nothing(lender)


@register_fault(SCORING_FAULTS)
def inject_trial_of_old_version(lender: Lender) -> bool:
    with add_inbox_file(lender, lender.make_applications()):
        lender.score(model="v1")
        return bool(_find_extra_file(lender.score()).status == "scored")


@register_fault(SCORING_FAULTS)
def inject_unsupported_store_url(lender: Lender) -> bool:
    return is_rejected("URL", lender.score, lender.make_config(store="memory://models/credit"))


@register_fault(SCORING_FAULTS)
def inject_small_file_in_other_units(lender: Lender) -> bool:
    large = lender.write_csv("inbox/large.csv", lender.make_applications(3000))
    with add_inbox_file(
        lender, lender.make_applications(80).assign(income=lambda rows: rows.income * 12)
    ):
        is_held = is_rejected(
            "extra.csv is held", lender.score, lender.make_config(score={"on_drift": "hold"})
        )
        caught = "income" in _find_extra_file(lender.score()).drifted
    large.unlink()
    return is_held and caught


@register_fault(SCORING_FAULTS)
def inject_half_empty_export(lender: Lender) -> bool:
    rows = lender.make_applications()
    rows.loc[60:, "income":] = None
    with add_inbox_file(lender, rows):
        return is_rejected("rows 61 to 120", lender.score)


@register_fault(SCORING_FAULTS)
def inject_copy_stalled_within_line(lender: Lender) -> bool:
    rows = lender.make_applications()
    with add_inbox_file(lender, rows[[*rows.columns.drop("debt"), "debt"]]) as path:
        path.write_bytes(path.read_bytes()[:-2])
        return is_rejected("may be incomplete", lender.score)


@register_fault(SCORING_FAULTS)
def inject_copy_stalled_between_lines(lender: Lender) -> bool:
    rows = lender.make_applications()
    with add_inbox_file(lender, rows[:50]):
        first = _find_extra_file(lender.score()).output
    with add_inbox_file(lender, rows):
        return bool(_find_extra_file(lender.score()).supersedes == first)


@register_fault(SCORING_FAULTS)
def inject_header_only_file(lender: Lender) -> bool:
    lender.day += 1
    with add_inbox_file(lender, lender.make_applications()[:0]):
        return is_rejected("expect_every", lender.score)


def _scores_nothing(lender: Lender) -> bool:
    return {file.status for file in lender.score().files} == {"scored before"}


def _find_extra_file(scoring: Any) -> Any:
    return next(file for file in scoring.files if file.name == "extra.csv")


def _is_promotion_blocked(
    lender: Lender,
    message: str,
    corrupt: Callable[[pd.DataFrame], pd.DataFrame],
    all_files: bool = False,
) -> bool:
    """Apply `corrupt` to the newest labelled file, or all, and return if promotion is blocked."""
    files = sorted((lender.root / "labelled").iterdir(), key=lambda path: path.stat().st_mtime)
    originals = {path: path.read_bytes() for path in (files if all_files else files[-1:])}
    for path in originals:
        corrupt(pd.read_csv(path)).to_csv(path, index=False)
    training = lender.retrain()
    for path, content in originals.items():
        path.write_bytes(content)
    return not training.promoted and message in training.why


def _sample_bad_loans(lender: Lender, rows: pd.DataFrame) -> pd.Series:
    """Return a mask of a random 70% of the bad loans in `rows`."""
    return (rows.bad == "yes") & (lender.rng.random(len(rows)) < 0.7)


@register_fault(LABEL_FAULTS)
def inject_swapped_labels(lender: Lender) -> bool:
    swapped = {"bad": {"yes": "no", "no": "yes"}}
    return _is_promotion_blocked(
        lender, "wholesale", lambda rows: rows.replace(swapped), all_files=True
    )


@register_fault(LABEL_FAULTS)
def inject_immature_labels(lender: Lender) -> bool:
    def hide_bad_labels(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(bad=rows.bad.mask(_sample_bad_loans(lender, rows), "no"))

    return _is_promotion_blocked(lender, "broke", hide_bad_labels)


@register_fault(LABEL_FAULTS)
def inject_leak_in_new_column(lender: Lender) -> bool:
    return _is_promotion_blocked(
        lender, "'collected'", lambda rows: rows.assign(collected=_sample_bad_loans(lender, rows))
    )


@register_fault(LABEL_FAULTS)
def inject_leak_in_old_column(lender: Lender) -> bool:
    def leak_into_reminders(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(reminders=rows.reminders.mask(_sample_bad_loans(lender, rows), 3))

    return _is_promotion_blocked(lender, "too good", leak_into_reminders)


@register_fault(LABEL_FAULTS)
def inject_training_on_shuffled_labels(lender: Lender) -> bool:
    rows = lender.make_loans(2000, 60)
    path = lender.write_csv("scrambled.csv", rows.assign(bad=lender.rng.permutation(rows.bad)))
    training = flows.train.fn(lender.make_config(), data=str(path))
    return not training.promoted and "no better than the baseline" in training.why


@register_fault(PROJECT_FAULTS)
def inject_kept_column_and_rare_addresses(lender: Lender) -> bool:
    version = lender.store.get_version()
    stored = (path.read_bytes() for path in version.directory.rglob("*.*"))
    return "sex" not in version.model.schema.order and not any(b"@example" in s for s in stored)


@contextmanager
def _make_separate_project(
    lender: Lender, files: dict[str, pd.DataFrame], **data: Any
) -> Iterator[Any]:
    """Yield a separate project without `data.time`, trained once on `files`, and its config."""
    with TemporaryDirectory() as directory:
        project = Lender(Path(directory), method=lender.method)
        for name, rows in files.items():
            project.write_csv(f"labelled/{name}", rows.drop(columns="day"))
        config = project.make_config(data={"time": None} | data, retrain={"window": None})
        project.retrain(config)
        yield project, config


@register_fault(PROJECT_FAULTS)
def inject_visits_differing_in_excluded_column(lender: Lender) -> bool:
    people = lender.make_loans(200)
    visits = [people.assign(visit=n, bad=lender.rng.permutation(people.bad)) for n in range(4)]
    files = {"1.csv": pd.concat(visits[:2]), "2.csv": pd.concat(visits[2:])}
    with _make_separate_project(lender, files, exclude="visit") as (project, _):
        return bool(project.store.get_version().manifest.rows == 800)


@register_fault(PROJECT_FAULTS)
def inject_multipart_snapshot(lender: Lender) -> bool:
    rows = lender.make_loans(600)
    files = {f"2026-{m}/part-{n}.csv": rows[n : 50 * m : 2] for m in (11, 12) for n in (0, 1)}
    with _make_separate_project(lender, files, mode="snapshot") as (project, _):
        return bool(project.store.get_version().manifest.rows == 600)


@register_fault(PROJECT_FAULTS)
def inject_label_corrections(lender: Lender) -> bool:
    rows = lender.make_loans(600)
    files = {"1.csv": rows.assign(bad="no"), "2.csv": rows[rows.bad == "yes"]}
    with _make_separate_project(lender, files, mode="latest", accept_classes=["yes", "no"]) as (
        project,
        _,
    ):
        model = project.store.get_version().model
        return bool(
            abs(model.class_priors[model.classes.index("yes")] - len(files["2.csv"]) / 600) < 0.005
        )


@register_fault(PROJECT_FAULTS)
def inject_large_survey_weights(lender: Lender) -> bool:
    rows, losses = lender.make_loans(1000), []
    weights = lender.rng.lognormal(7, 0.3, 1000).round()
    for row_weights in (weights, weights / weights.mean()):
        with _make_separate_project(lender, {"1.csv": rows.assign(w=row_weights)}, weight="w") as (
            project,
            _,
        ):
            losses.append(project.store.get_version().manifest.metrics["log_loss"])
    return bool(np.isclose(*losses))


@register_fault(PROJECT_FAULTS)
def inject_tripled_rare_class_rate(lender: Lender) -> bool:
    def make_flagged_loans(fraction: float) -> pd.DataFrame:
        return lender.make_loans(8000).assign(flag=lender.rng.random(8000) < fraction)

    rows = make_flagged_loans(0.01)
    rows["bad"] = np.where(rows.flag & (lender.rng.random(8000) < 0.7), "yes", "no")
    with _make_separate_project(lender, {"1.csv": rows}) as (project, config):
        project.write_csv("inbox/1.csv", make_flagged_loans(0.03))
        return bool(project.score(config).drifted == ["Predictions"])


@register_fault(PROJECT_FAULTS)
def inject_misspelled_expert_network_column(lender: Lender) -> bool:
    states = {name: ["on", "off"] for name in ("Fire", "Smoke", "Sprinkler")}
    follows = [[0.9, 0.1], [0.1, 0.9]]
    tables = {"Fire": [0.1, 0.9], "Smoke": follows, "Sprinkler": follows}
    network = lender.root / "fire.bif"
    Network.from_tables(states, [("Fire", "Smoke"), ("Fire", "Sprinkler")], tables).write(network)
    cases = lender.write_csv("cases.csv", pd.DataFrame({"Smoke": ["on"], "Sprinklers": ["on"]}))
    config = {"store": str(lender.root / "expert"), "data": {"target": "Fire"}}
    options = {"data": str(cases), "model": str(network), "overrides": {"score.quiet_seconds": 0}}
    return is_rejected("'Sprinklers'", lender.score, config, **options)
