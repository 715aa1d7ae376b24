"""Turn chart blocks into images. Matplotlib is imported only when there is a chart to draw."""

from base64 import b64encode

from bayes_tasks.reports.document import (
    BarChart,
    Chart,
    Diagram,
    Figure,
    HeatMap,
    LineChart,
    Report,
    Section,
    StepChart,
    Table,
    Text,
    TimeChart,
    TimeHeatMap,
)
lazy from bayes_tasks.reports.charts.bars import draw_bar_chart
lazy from bayes_tasks.reports.charts.heat_maps import draw_heat_map, draw_time_heat_map
lazy from bayes_tasks.reports.charts.lines import draw_line_chart, draw_step_chart, draw_time_chart
lazy from bayes_tasks.reports.charts.network import draw_diagram


def draw_figures(report: Report) -> Report:
    """Return `report` with a `Figure` for each chart, so that rendering it again draws nothing."""
    sections = [
        Section(
            title=section.title,
            blocks=[
                block if isinstance(block, Text | Table | Figure) else draw_figure(block)
                for block in section.blocks
            ],
        )
        for section in report.sections
    ]
    return Report(title=report.title, sections=sections)


def draw_figure(chart: Chart) -> Figure:
    """Return `chart` as an SVG image."""
    match chart:
        case BarChart():
            svg = draw_bar_chart(chart)
        case LineChart():
            svg = draw_line_chart(chart)
        case StepChart():
            svg = draw_step_chart(chart)
        case TimeChart():
            svg = draw_time_chart(chart)
        case HeatMap():
            svg = draw_heat_map(chart)
        case TimeHeatMap():
            svg = draw_time_heat_map(chart)
        case Diagram():
            svg = draw_diagram(chart)
    uri = "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
    return Figure(uri=uri, caption=chart.caption)
