"""Whether a model legalizes to TOSA."""
