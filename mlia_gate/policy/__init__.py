"""From a TOML file to the models, targets and limits that it means."""
