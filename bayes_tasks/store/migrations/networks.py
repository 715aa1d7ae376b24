"""Format 3: every key of `network.json` is present, under its standard name."""

from pathlib import Path

from bayes_tasks.store.migrations.json_files import edit_json


def upgrade_networks(model_directory: Path) -> None:
    """Upgrade the base network in `model_directory`, and those of its mixture if it has one."""
    base_path = model_directory / "network" / "network.json"
    for path in [base_path, *model_directory.glob("mixture/*/network.json")]:
        with edit_json(path) as structure:
            # Format 1 has neither shifted moments nor fixed tables.
            structure.setdefault("origins", {})
            structure["fixed_variables"] = structure.pop("fixed", [])
            for variable in structure["variables"]:
                variable["bin_edges"] = variable.pop("cuts")
