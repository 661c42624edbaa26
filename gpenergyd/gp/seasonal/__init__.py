"""Time series with cycles, learned by experts that each hold a part of the series."""
