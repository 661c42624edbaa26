"""Tables and traces, in and out."""
