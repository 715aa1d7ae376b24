"""Draw the chart blocks of a report. Every module here imports Matplotlib."""
