"""Plan + facts -> checks. `results` is the way in."""
