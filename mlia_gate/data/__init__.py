"""The frozen types that the steps hand to each other."""
