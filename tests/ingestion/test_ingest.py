"""Which rows ingest uses, and the splits to which it assigns them."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import InputError
from bayes_tasks.ingestion import encoded_data, spill_buffer, splits
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.pipeline import ingest_files
from bayes_tasks.ingestion.row_selection import RecencySettings, SplitOptions
from bayes_tasks.ingestion.snapshots import get_snapshot_name
from bayes_tasks.ingestion.splits import DataSplit, compute_splitmix64, find_first_occurrences
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.input_files import InputFile
from tests.flows.project import make_customers, shuffle_column
from tests.public_data import get_public_path


@pytest.fixture
def ingest_frames(tmp_path_factory):
    """A function that writes DataFrames under the given file names, and ingests those files."""

    def run_ingest(frame_by_name, recency=None, **settings):
        source_directory = tmp_path_factory.mktemp("source")
        for name, frame in frame_by_name.items():
            write_frame = frame.to_parquet if name.endswith("parquet") else frame.to_csv
            write_frame(source_directory / name, index=False)
        defaults = {"source": str(source_directory), "target": "churn"}
        return ingest_files(
            find_inputs(source_directory),
            DataSettings.parse(defaults | settings),
            tmp_path_factory.mktemp("records"),
            recency or RecencySettings(),
            SplitOptions(),
        )

    return run_ingest


def find_inputs(source):
    return [InputFile.from_source_file(file) for file in find_files(source)]


def read_splits(ingested):
    return np.concatenate([block["side"].to_numpy() for block in ingested.row_log.iter_blocks()])


def make_rows(row_count, id_columns):
    rows = make_customers(row_count)
    return rows if id_columns else rows.drop(columns="customer")


def test_splitmix64_matches_published_outputs():
    actual = compute_splitmix64(np.zeros(2, np.uint64), np.arange(2))
    assert actual.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_first_occurrences_match_pandas(monkeypatch):
    monkeypatch.setattr(splits, "_ROWS_PER_SHARD", 100)
    keys = np.random.default_rng(0).integers(0, 300, 1000).astype(np.uint64)
    first_rows, occurrences = find_first_occurrences(keys)
    groups = pd.Series(range(1000)).groupby(keys)
    assert list(first_rows) == list(groups.transform("first"))
    assert list(occurrences) == list(groups.cumcount())


@pytest.mark.parametrize("id_columns", [["customer"], []])
@pytest.mark.slow
def test_spilling_hashes_to_disk_gives_the_same_row_log(ingest_frames, monkeypatch, id_columns):
    rows = make_rows(900, id_columns)
    files = {"a.csv": rows[:500], "b.csv": rows[500:870], "c.csv": rows[::30]}
    expected = ingest_frames(files, id=id_columns, mode="append").row_log
    monkeypatch.setattr(spill_buffer, "_BLOCK_ROWS", 64)
    actual = ingest_frames(files, id=id_columns, mode="append").row_log
    all_rows = np.ones(900, bool)
    assert actual.select_rows(all_rows) == expected.select_rows(all_rows)


@pytest.mark.parametrize("id_columns", [["customer"], []])
def test_record_keeps_its_split_when_data_grows_and_formats_change(ingest_frames, id_columns):
    rows = make_rows(3000, id_columns)
    expected = read_splits(ingest_frames({"a.csv": rows[:1000]}, id=id_columns))
    files = {"a.parquet": rows.iloc[:2000, ::-1], "b.csv": rows[2000:]}
    actual = read_splits(ingest_frames(files, id=id_columns))
    assert list(actual[:1000]) == list(expected)
    assert np.bincount(actual) / 3000 == pytest.approx([0.65, 0.15, 0.2], abs=0.03)


def test_holdout_schema_does_not_depend_on_held_out_rows(ingest_frames):
    rows = make_customers(2000)
    original = ingest_frames({"a.csv": rows}, id=["customer"])
    is_held_out = read_splits(original) != DataSplit.TRAINING
    rows.loc[is_held_out, ["calls", "region"]] = 999, "moon"
    modified = ingest_frames({"a.csv": rows}, id=["customer"])
    assert modified.holdout.schema == original.holdout.schema


def test_unlabeled_rows_are_reported_and_not_counted_as_labeled(ingest_frames):
    rows = make_customers(300)
    rows.loc[:99, "churn"] = None
    summary = ingest_frames({"a.csv": rows}).summary
    assert summary.labeled_row_count == 200
    assert "100 rows have no label." in summary.notes


@pytest.mark.slow
def test_overlapping_files_without_ids_are_distinguished_from_chance_matches(ingest_frames):
    for seed in range(5):
        rows = make_customers(1200, seed).drop(columns="customer")
        summary = ingest_frames({"1.csv": rows[:600], "2.csv": rows[600:]}).summary
        assert summary.labeled_row_count == 1200
    rows["spend"] = np.arange(1200) * 1.37
    with pytest.raises(InputError, match=r"2\.csv: 100 of its 700 rows.*data\.mode"):
        ingest_frames({"1.csv": rows[:600], "2.csv": rows[500:]})


def test_copy_of_a_file_is_never_counted_twice(ingest_frames):
    files = {"a.csv": make_customers(100), "copy.csv": make_customers(100)}
    with pytest.raises(InputError, match=r"is a copy of a\.csv"):
        ingest_frames(files)
    assert ingest_frames(files, mode="append").summary.labeled_row_count == 100


@pytest.mark.parametrize(
    ("older_name", "newer_name"),
    [("jan.csv", "feb.csv"), ("x-31-01-2026.csv", "x-01-02-2026.csv")],
)
def test_snapshots_with_unordered_names_need_a_time_column(ingest_frames, older_name, newer_name):
    files = {
        older_name: make_customers(100).assign(day=1),
        newer_name: make_customers(120).assign(day=2),
    }
    with pytest.raises(InputError, match="do not say which file is the newest"):
        ingest_frames(files, mode="snapshot")
    assert ingest_frames(files, mode="snapshot", time="day").summary.labeled_row_count == 120


def test_files_with_disjoint_classes_are_rejected_unless_mapped_or_accepted(ingest_frames):
    other_rows = make_customers(200, seed=1, first_id=1000)
    files = {"a.csv": make_customers(300), "b.csv": other_rows.assign(churn=other_rows.churn + ".")}
    with pytest.raises(InputError, match=r"b\.csv has the classes 'left\.', 'stayed\.'"):
        ingest_frames(files)
    mapped = ingest_frames(files, classes={"left.": "left", "stayed.": "stayed"})
    assert len(mapped.schema.target_column.states) == 2
    accepted = ingest_frames(files, accept_classes=["left.", "stayed."])
    assert len(accepted.schema.target_column.states) == 4


@pytest.mark.slow
def test_adult_files_are_rejected_for_their_disjoint_classes(tmp_path):
    inputs = find_inputs(f"{get_public_path('raw')}/adult.*")
    settings = DataSettings(columns=[f"c{index}" for index in range(15)], target="c14")
    with pytest.raises(InputError, match=r"adult\.test has the classes '<=50K\.'"):
        ingest_files(inputs, settings, tmp_path, RecencySettings(), SplitOptions())


@pytest.mark.parametrize(
    "format_dates",
    [
        lambda dates: dates,
        lambda dates: dates.dt.strftime("%Y-%m-%d"),
        lambda dates: dates.dt.strftime("%d/%m/%Y"),
        lambda dates: dates.dt.strftime("%m/%d/%Y %H:%M"),
        lambda dates: dates.dt.strftime("%d %b %Y"),
        lambda dates: dates.dt.strftime("%Y%m%d").astype(int),
    ],
)
@pytest.mark.slow
def test_test_split_is_the_latest_period_in_any_date_format(ingest_frames, format_dates):
    days = np.random.default_rng(0).permutation(1000) // 10
    dates = pd.Series(pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D"))
    files = {"a.parquet": make_customers(1000).assign(day=format_dates(dates))}

    actual = read_splits(ingest_frames(files, RecencySettings(window="50d"), time="day"))

    expected = np.select(
        [days >= 90, days >= 83, days >= 50],
        [DataSplit.TEST, DataSplit.VALIDATION, DataSplit.TRAINING],
        DataSplit.LEFT_OUT,
    )
    # The validation split has 7.5 days, so day 82 may be on either side of its start.
    assert np.array_equal(actual[days != 82], expected[days != 82])


def test_ambiguous_dates_require_time_format(ingest_frames):
    dates = [f"0{1 + index % 3}/0{4 + index % 2}/2026" for index in range(120)]
    files = {"a.csv": make_customers(120).assign(day=dates)}
    with pytest.raises(InputError, match=r"ambiguous.*data\.time_format"):
        ingest_frames(files, time="day")
    summary = ingest_frames(files, time="day", time_format="%d/%m/%Y").summary
    assert summary.clock.format_time(summary.until) == "2026-05-03"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("customers-2026-01-31.csv", "customers-2026-01-31.csv"),
        ("2026/customers-01.csv", "2026/customers-01.csv"),
        ("archive/customers-3.csv", "archive/customers-3.csv"),
        ("2026-01/customers-2026-01-31.csv", "2026-01/customers-2026-01-31.csv"),
        ("customers-2026-01-31-part-2.csv", "customers-2026-01-31"),
        ("2026-01-31/north.csv", "2026-01-31"),
        ("2026/01/31/data_0.parquet", "2026/01/31"),
        ("year=2026/month=1/day=31/zone=4/part-00001-20261a.parquet", "year=2026/month=1/day=31"),
        ("run-7/north.csv", "run-7"),
        ("2026/part-1.csv", "2026"),
        ("part-00003.parquet", ""),
    ],
)
def test_snapshot_name_is_the_shared_prefix_of_its_files(path, expected):
    assert get_snapshot_name(path) == expected


@pytest.mark.parametrize("time_column", [None, "day"])
def test_unchanged_file_remains_in_the_newest_snapshot(ingest_frames, time_column):
    rows = make_customers(300).assign(day=np.arange(300))
    files = {"1-part-0.csv": rows[:100], "1-part-1.csv": rows[100:200]}
    files |= {"2-part-0.csv": rows[:100], "2-part-1.csv": rows[100:]}
    assert ingest_frames(files, mode="snapshot", time=time_column).summary.labeled_row_count == 300


def test_repeated_ids_within_one_snapshot_are_rejected(ingest_frames):
    files = {"part-1.csv": make_customers(100), "part-2.csv": make_customers(120)}
    with pytest.raises(InputError, match="taken for parts of one snapshot"):
        ingest_frames(files, mode="snapshot", id="customer")


@pytest.mark.parametrize("role", ["id", "group"])
def test_reexported_rows_are_duplicates_but_new_visits_are_not(ingest_frames, role):
    rows = make_customers(400)
    settings = {role: "customer", "exclude": "stamp", "mode": "append"}
    first_file = {"1.csv": rows[:300].assign(stamp=1)}
    reexport = {"2.csv": rows[100:].assign(stamp=2)}
    new_visits = {"2.csv": shuffle_column(rows[100:]).assign(stamp=2)}
    assert ingest_frames(first_file | reexport, **settings).summary.labeled_row_count == 400
    assert ingest_frames(first_file | new_visits, **settings).summary.labeled_row_count == 600


@pytest.mark.parametrize(
    ("time_column", "expected_rows"), [(None, [0, 2, 4, 6]), ("day", [0, 2, 3, 4])]
)
def test_latest_mode_keeps_the_last_labeled_row_of_each_id(
    ingest_frames, time_column, expected_rows
):
    def make_frame(ids, labels, days):
        return make_customers(len(ids)).assign(customer=list(ids), churn=labels, day=days)

    files = {
        "1.csv": make_frame("abcd", ["stayed", "stayed", "left", "stayed"], [1, 1, 1, 9]),
        "2.csv": make_frame("bcd", ["left", None, "left"], 2),
    }
    ingested = ingest_frames(files, mode="latest", id="customer", time=time_column)
    assert list(np.flatnonzero(read_splits(ingested) != DataSplit.LEFT_OUT)) == expected_rows


def test_partition_size_limit_includes_numeric_values(ingest_frames, monkeypatch):
    monkeypatch.setattr(encoded_data, "_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(encoded_data, "MAX_PARTITION_VALUES", 5000)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 10)), columns=list("abcdefghij"))
    ingested = ingest_frames({"a.parquet": rows.assign(churn=rows["a"] > 0)})

    def count_bytes(partition):
        numeric_bytes = sum(values.nbytes for values in partition.numeric_values.values())
        return partition.codes.nbytes + numeric_bytes

    dataset = ingested.final.get_dataset(*DataSplit)
    assert 9000 < max(dataset.map_partitions(count_bytes)) <= 2 * 5000
    assert dataset.row_count == 600
