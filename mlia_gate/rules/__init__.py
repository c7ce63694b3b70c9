"""Pure functions from a limit and facts to a finding. `table` lists them."""
