"""Reports: one document model, builders for each flow, and Markdown, HTML and terminal output."""
