"""The task that evaluates the holdout model on each segment of the test rows."""

from pathlib import Path

import numpy as np

from bayes_tasks.evaluation.segments import SEGMENTS_FILE_NAME, evaluate_model_by_segment
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.pipeline import iter_raw_batches
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.store.cache import Artifact
from bayes_tasks.tasks.decorators import cached_task
from bayes_tasks.training.pipeline import load_holdout_model


@cached_task("Evaluate segments")
def evaluate_segments(
    directory: Path,
    inputs: list[InputFile],
    records: Artifact,
    trial: Artifact,
    data: DataSettings,
    settings: ClassifierSettings,
) -> None:
    """Evaluate the holdout classifier `trial` by the columns in `data.segments`.

    The test rows are read from `inputs` again, because a segment's column need not be a feature.

    Args:
        inputs: The result of `find_inputs`.
        records: The result of `ingest`.
        trial: The result of `fit_parameters` with `hold_out`.
        data: The config's `data` section.
        settings: The config's `classifier` section.
    """
    ingested = IngestedData(records.folder)
    if not ingested.summary.rows[DataSplit.TEST.name]:
        return
    splits = np.concatenate([block["side"].to_numpy() for block in ingested.row_log.iter_blocks()])
    test_tables = iter_raw_batches(ingested, inputs, data, splits == DataSplit.TEST)
    holdout_model = load_holdout_model(ingested, trial.folder)
    if settings.flag_rate:
        discretizer = holdout_model.classifier.discretizer
        test_data = ingested.holdout.get_dataset(DataSplit.TEST, discretizer=discretizer)
        holdout_model = holdout_model.with_test_flag_rates(test_data, settings)
    segments = evaluate_model_by_segment(holdout_model, test_tables, data, settings)
    (directory / SEGMENTS_FILE_NAME).write_text(segments.model_dump_json(indent=1), "utf-8")
