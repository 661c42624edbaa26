"""gpenergyd and gpenergyctl: arguments in, text out."""
