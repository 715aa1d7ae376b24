"""Draws docs/images/demo.svg, the network and its top effects, from the report of `make demo`."""

import sys
from html import escape
from pathlib import Path

from bayes_tasks.reports.document import Figure, Report

version = Path(sys.argv[1] if sys.argv[1:] else "runs/credit/models/v1")
report = Report.model_validate_json((version / "report.json").read_bytes())
figures = {
    section.title: [block for block in section.blocks if isinstance(block, Figure)]
    for section in report.sections
}
[diagram] = figures["Network"]
_, *effects = figures["Effects"]

shapes = [f'<image x="10" y="10" width="420" height="440" href="{diagram.uri}"/>']
for index, figure in enumerate(effects[:4]):
    x = 340 + 430 * (index % 2)
    y = 30 + 230 * (index // 2)
    shapes += [
        f'<text x="{x + 45}" y="{y - 6}">{escape(figure.caption)}</text>',
        f'<image x="{x}" y="{y}" width="420" height="200" href="{figure.uri}"/>',
    ]
(Path(__file__).parents[1] / "images/demo.svg").write_text(
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1200 470" font-size="15" '
    'font-family="system-ui, sans-serif" fill="#1c2433">\n'
    '<rect width="100%" height="100%" rx="8" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n",
    "utf-8",
)
