"""Run a model on the host, in LiteRT and in TFLite Micro."""
