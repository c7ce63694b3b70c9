"""What is installed is read from the records that installers leave."""

import importlib.metadata

from mlia_gate.engines import installed


def test_velas_record_is_read_as_the_standard_library_reads_it():
    record = importlib.metadata.distribution(installed.VELA)
    assert installed.version(installed.VELA) == record.version
    assert installed.installer(installed.VELA) == (record.read_text("INSTALLER") or "").strip()


def test_what_is_not_installed_has_no_installer():
    assert installed.installer("not-installed") == ""
