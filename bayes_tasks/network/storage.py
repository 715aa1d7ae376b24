"""Lossless storage of a network: its structure in JSON, and its arrays in Parquet."""

import json
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import translate_load_errors
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents

_STRUCTURE_FILE = "network.json"
_ARRAYS_FILE = "tables.parquet"

_ArrayGroup = Literal["tables", "priors", "counts"]
_ArrayShapes = dict[_ArrayGroup, list[tuple[int, ...]]]


class _StoredVariable(StoredModel):
    name: str
    states: tuple[str, ...]
    bin_edges: tuple[float, ...] | None


class _StoredStructure(StoredModel):
    """The attributes of a `BayesNet`, with the `shapes` of its arrays instead of their values."""

    variables: list[_StoredVariable]
    parents: Parents
    empirical_prior: bool
    origins: dict[str, float]
    fixed_variables: list[int]
    shapes: _ArrayShapes


def save_network(network: BayesNet, directory: str | Path) -> None:
    """Write `network`, with its priors and counts, into `directory`.

    The write is not atomic: the caller publishes the directory when it is complete.
    """
    all_groups: dict[_ArrayGroup, tuple[Floats, ...] | None] = {
        "tables": network.tables,
        "priors": network.priors,
        "counts": network.counts,
    }
    groups = {name: arrays for name, arrays in all_groups.items() if arrays is not None}
    structure = _StoredStructure(
        variables=[
            _StoredVariable(
                name=variable.name, states=variable.states, bin_edges=variable.bin_edges
            )
            for variable in network.variables
        ],
        parents=network.parents,
        empirical_prior=network.empirical_prior,
        origins=dict(network.origins),
        fixed_variables=sorted(network.fixed_variables),
        shapes={name: [array.shape for array in arrays] for name, arrays in groups.items()},
    )
    flat_arrays = [array.ravel() for arrays in groups.values() for array in arrays]
    table = pa.table({"value": np.concatenate(flat_arrays, dtype=np.float64)})
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _STRUCTURE_FILE).write_text(json.dumps(structure.model_dump()), encoding="utf-8")
    pq.write_table(table, directory / _ARRAYS_FILE, use_dictionary=False, write_page_checksum=True)


def load_network(directory: str | Path) -> BayesNet:
    """Load, bit for bit, the network that `save_network` wrote into `directory`."""
    with translate_load_errors(directory, "network"):
        document = json.loads(Path(directory, _STRUCTURE_FILE).read_text(encoding="utf-8"))
        structure = _StoredStructure.model_validate(document)
        groups = _read_array_groups(Path(directory, _ARRAYS_FILE), structure.shapes)
        return BayesNet(
            variables=tuple(Variable(**dict(variable)) for variable in structure.variables),
            parents=structure.parents,
            tables=groups["tables"],
            priors=groups.get("priors"),
            counts=groups.get("counts"),
            empirical_prior=structure.empirical_prior,
            origins=structure.origins,
            fixed_variables=frozenset(structure.fixed_variables),
        )


def _read_array_groups(path: Path, shapes_by_group: _ArrayShapes) -> dict[str, tuple[Floats, ...]]:
    """Split the single column in the Parquet file `path` into arrays of `shapes_by_group`."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        # Arrow's buffers are read-only, for which Numba would compile the kernels a second time.
        values = file.read()["value"].to_numpy().copy()
    sizes = [prod(shape) for shapes in shapes_by_group.values() for shape in shapes]
    if sum(sizes) != values.size:
        raise ValueError(f"{path.name} has {values.size} values; expected {sum(sizes)}")
    flat_arrays = iter(np.split(values, np.cumsum(sizes)[:-1]))
    return {
        name: tuple(next(flat_arrays).reshape(shape) for shape in shapes)
        for name, shapes in shapes_by_group.items()
    }
