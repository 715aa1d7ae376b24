"""Diagrams of networks, as SVG, Graphviz DOT and Mermaid."""
