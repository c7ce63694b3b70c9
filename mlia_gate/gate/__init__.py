"""From a policy, models and a base to a Report. `run` is the way in."""
