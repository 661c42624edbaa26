"""The Controller and its peers' rules, run over a trace on a simulated machine."""
