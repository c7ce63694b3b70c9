from mlia_gate.cli import run

run()
