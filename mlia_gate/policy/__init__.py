"""From a TOML file to a Policy, and what that asks of a model."""
