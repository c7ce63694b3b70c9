"""An option through the layers of a Zephyr application."""

import pytest
import zoo
from planning import head_of, names
from reading_sizes import pasted, reading, size

ENTRY = 'config A\n\tint "Arena"\n'
KCONFIG = ENTRY + "\thelp\n\t  By\n\n\t  default 1\n\tdefault 300\n\nconfig B\n\tdefault 2\n"
ZEPHYR = 'source "Kconfig.zephyr"\n'


def application(project, files):
    for name, text in {"prj.conf": "", "Kconfig": ZEPHYR + KCONFIG, **files}.items():
        project.write(f"app/{name}", text)


@pytest.mark.parametrize(
    ("files", "path", "value", "place"),
    [
        ({}, "prj.conf", 300, "Kconfig:8"),
        (
            {"prj.conf": "CONFIG_A=1\nCONFIG_A=200 # bytes\n#CONFIG_A=3"},
            "prj.conf",
            200,
            "prj.conf:2",
        ),
        ({"boards/x.conf": "CONFIG_A=900"}, "prj.conf", 300, "Kconfig:8"),
        ({"boards/x.conf": "CONFIG_A=900"}, "boards/x.conf", 900, "boards/x.conf:1"),
        ({"boards/x.conf": "", "boards/y.conf": "CONFIG_A=1"}, "boards/x.conf", 300, "Kconfig:8"),
        ({"boards/x.conf": "", "prj.conf": "CONFIG_A=200"}, "boards/x.conf", 200, "prj.conf:1"),
        ({"prj_b.conf": "", "prj.conf": "CONFIG_A=900"}, "prj_b.conf", 300, "Kconfig:8"),
        ({"Kconfig": "config A\n\thex\n\tdefault 100"}, "prj.conf", 256, "Kconfig:3"),
        ({"Kconfig": ENTRY + "\tdefault 5\n\tdefault 9 if B"}, "prj.conf", 5, "Kconfig:3"),
        ({"Kconfig": f"if B\n{ENTRY}\tdefault 5\nendif"}, "prj.conf", 5, "Kconfig:4"),
    ],
)
def test_the_nearest_layer_wins(project, files, path, value, place):
    application(project, files)
    project.commit()
    for tree in (None, head_of(project)):
        found = reading(project, {"from": f"app/{path}", "name": "CONFIG_A"}, tree)
        assert (found.value, found.origin and found.origin.place) == (value, f"app/{place}")


@pytest.mark.parametrize(
    ("files", "path", "says", "sizes"),
    [
        ({"boards/x.conf": "CONFIG_A=100"}, "prj.conf", "100 in `app/boards/x.conf`", [100, 300]),
        (
            {"prj.conf": "CONFIG_A=1\nCONFIG_A=200", "socs/x.conf": "CONFIG_A=100"},
            "prj.conf",
            "100 in `app/socs/x.conf`",
            [100, 200],
        ),
        ({"boards/x.conf": "CONFIG_A=big"}, "prj.conf", "no plain number in", [300]),
        (
            {"boards/x.conf": "CONFIG_A=1", "boards/x_2.conf": ""},
            "boards/x_2.conf",
            "1 in",
            [1, 300],
        ),
        ({"Kconfig": ENTRY + "\tdefault 9 if B\n\tdefault 5"}, "prj.conf", "condition", [9, 5]),
        ({"Kconfig": ENTRY + "\tdefault 9 if B"}, "prj.conf", "condition", [9]),
        (
            {"Kconfig": f'menu "m"\ndepends on B\n{ENTRY}\tdefault 9\nendmenu\n{KCONFIG}'},
            "prj.conf",
            "condition",
            [9, 300],
        ),
        ({"Kconfig": ENTRY + "\tdefault B"}, "prj.conf", "other options", []),
        ({"Kconfig": 'rsource "more"\n' + KCONFIG}, "prj.conf", "takes in", [300]),
        ({"Kconfig": ZEPHYR + "config A\n\tdefault 9"}, "prj.conf", "takes in", [9]),
        ({"Kconfig": ENTRY + "\trange 1 8\n\tdefault 9"}, "prj.conf", "`range`", []),
        ({"prj.conf": "CONFIG_A=9\nCONFIG_A=y"}, "prj.conf", "line 2", []),
        ({"prj.conf": "CONFIG_A=9\n# CONFIG_A is not set"}, "prj.conf", "line 2", []),
        ({"Kconfig": "", "boards/x.conf": "CONFIG_A=7"}, "prj.conf", "no default", [7]),
        ({"camera.conf": ""}, "camera.conf", "no line", [300]),
        ({}, "Kconfig", "only defaults", [300]),
    ],
)
def test_a_doubt_is_an_error_whose_ways_out_work(project, files, path, says, sizes):
    application(project, files)
    error = size(project, f"app/{path}", name="CONFIG_A")
    assert says in str(error)
    assert pasted(project, error) == sizes


def test_the_layers_that_are_missing_were_looked_at(project):
    project.write("prj.conf", "CONFIG_A=1")
    found = reading(project, {"from": "prj.conf", "name": "CONFIG_A"})
    assert names(project, found.files) == ["Kconfig", "boards", "prj.conf", "socs"]


def test_the_hook_notices_a_new_overlay(project):
    application(project, {"prj.conf": "CONFIG_A=9000000"})
    project.write("m.tflite", zoo.GOOD)
    project.policy('max-arena = { from = "app/prj.conf", name = "CONFIG_A" }')
    project.commit()
    for value, is_blocked in ((9000001, False), (100, True)):
        project.write("app/boards/x.conf", f"CONFIG_A={value}")
        project.git("add", "-A")
        done = project.run("hook")
        assert bool(done.returncode) == is_blocked, done.stdout
    assert 'from = "app/boards/x.conf"' in done.stdout
    project.git("rm", "--cached", "app/boards/x.conf")
    project.write("m.tflite", zoo.classifier(seed=7)), project.git("add", "m.tflite")
    assert project.run("hook").returncode == 0, "an overlay outside the commit blocks it"
