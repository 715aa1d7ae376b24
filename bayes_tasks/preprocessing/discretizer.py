"""A model's own bins for numeric variables, applied to the raw numbers that ingest keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.binning import assign_bins
from bayes_tasks.preprocessing.schema import Schema


@dataclass(frozen=True)
class Discretizer:
    """A lookup from `Partition.numeric_values` to a model's bin codes.

    Attributes:
        bin_edges: Ascending edges by variable index. Other variables keep the schema's codes.
    """

    bin_edges: Mapping[int, tuple[float, ...]] = field(default_factory=dict)

    @classmethod
    def from_variables(cls, variables: Sequence[Variable]) -> Self:
        """Return the discretizer that gives the bins of `variables`."""
        bin_edges = {
            index: variable.bin_edges
            for index, variable in enumerate(variables)
            if variable.bin_edges is not None
        }
        return cls(bin_edges)

    def drop_unchanged(self, schema: Schema) -> Self:
        """Return a discretizer of only the variables whose edges differ from those of `schema`."""
        changed_edges = {
            index: edges
            for index, edges in self.bin_edges.items()
            if tuple(edges) != schema.variables[index].bin_edges
        }
        return type(self)(changed_edges)

    def transform_schema(self, schema: Schema) -> Schema:
        """Return a copy of `schema` that encodes tables directly into these bins."""
        columns = {
            schema.order[index]: schema.numeric_columns[index].with_bin_edges(edges)
            for index, edges in self.drop_unchanged(schema).bin_edges.items()
        }
        return schema.replace_columns(columns) if columns else schema

    def transform_partition(self, partition: Partition) -> Partition:
        """Return `partition` with the codes of these bins; unobserved values stay unobserved."""
        if not self.bin_edges:
            return partition
        codes = partition.codes.copy()
        for index, edges in self.bin_edges.items():
            # A value that was given as the name of a bin has no number, and becomes MISSING.
            bin_codes = assign_bins(partition.numeric_values[index], edges)
            codes[index] = np.where(codes[index] < 0, codes[index], bin_codes)
        return replace(partition, codes=codes)
