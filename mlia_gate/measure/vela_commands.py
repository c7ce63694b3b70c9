"""Get the `vela` commands of a run ready, for the boards that the gate's own core cannot serve."""

from mlia_gate.data.options import Progress
from mlia_gate.data.targets import Board
from mlia_gate.engines.vela import command, releases
from mlia_gate.errors import GateError, Unknown
from mlia_gate.system.programs import Launchers


class VelaCommands(Launchers):
    def __init__(self, progress: Progress | None) -> None:
        super().__init__()
        self._progress = progress
        self._install_errors: dict[str, Unknown | None] = {}  # by the release

    def why_not_installed(self, release: str) -> Unknown | None:
        """Install a release, the first time that it is needed. Return why that failed."""
        if release not in self._install_errors:
            try:
                releases.ensure(release, self._progress)
                self._install_errors[release] = None
            except GateError as error:
                self._install_errors[release] = Unknown.of(error)
        return self._install_errors[release]

    def launcher(self, board: Board) -> str:
        """Return the address of the launcher for a board's release, if it can have one."""
        return self.address(command.program(board))
