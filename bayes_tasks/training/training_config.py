"""The settings that determine a model, whether a flow or the estimator trains it."""

from pathlib import Path

from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.core.settings import Settings
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.structural_em import ImputeSettings
from bayes_tasks.prediction.decision_rule import ClassifierSettings


class TrainingConfig(Settings):
    """One section for each step of the training pipeline."""

    data: DataSettings = DataSettings()
    impute: ImputeSettings = ImputeSettings()
    structure: StructureSettings = StructureSettings()
    parameters: ParameterSettings = ParameterSettings()
    classifier: ClassifierSettings = ClassifierSettings()

    @property
    def expert_network_path(self) -> Path | None:
        """The network file, if any, whose variables and states the rows must be encoded with."""
        return (
            self.structure.network or self.parameters.prior_network or self.structure.prior_network
        )
