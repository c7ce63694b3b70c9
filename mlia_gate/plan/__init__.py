"""Policy + repository + base -> Plan. `make` is the way in. The policy stops here."""
