"""Pure functions from a limit and facts to a finding, each under its row of the table."""
