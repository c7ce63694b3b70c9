"""Policy + repository + base -> Plan. Start at `make`. The policy stops here."""
