"""Advice for a reader of the Prefect UI, who has a deployment's form instead of a command line."""

import re

from bayes_tasks.flows.parameter_form import FORM_FIELDS

# The form's fields that are switches, not text.
_SWITCH_NAMES = ("apply", "refresh", "release", "rescore")


def format_label(parameter_name: str) -> str:
    """Return the form's label for the flow parameter `parameter_name`, in quotes."""
    return f'"{FORM_FIELDS[parameter_name].title}"'


def reword_for_form(text: str) -> str:
    """Return `text` with its commands and options replaced by deployments and their labels."""
    changes = format_label("changes")
    replacements = {
        r"(?:you run )?`promote --release`": (
            f"you run the promote deployment with {format_label('release')}"
        ),
        r"`promote`": "the promote deployment",
        r"Run `train`": "Run the retrain deployment",
        # No deployed flow has a field for the target.
        r", or pass --target\b": "",
        r"Pass --target\b": "Set data.target",
        r"with --set (\S+=\w+)": rf"with \1 in {changes}, and {format_label('apply')}",
        r"^--set ": f"{changes}, ",
    }
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement, text)
    return re.sub(r"\b([Pp])ass --(\w+)", _reword_option, text)


def _reword_option(match: re.Match[str]) -> str:
    initial, name = match.groups()
    if name not in FORM_FIELDS:
        return match[0]
    verb = "turn on" if name in _SWITCH_NAMES else "fill in"
    return f"{verb.capitalize() if initial.isupper() else verb} {format_label(name)}"
