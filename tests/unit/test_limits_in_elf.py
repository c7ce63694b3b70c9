"""The size of a variable in what a real compiler and linker wrote."""

import os
import random
import shutil
import subprocess
import sys

import pytest
import zoo
from conftest import Project, need
from planning import head_of
from reading_sizes import pasted, reading, size

from mlia_gate.errors import GateError

SOURCES = {
    "main.cc": """
        #define KEPT __attribute__((used))
        KEPT char global[101];
        KEPT static char file_static[102];
        namespace { KEPT char anonymous[103]; }
        namespace app { namespace ml { KEPT static int nested[26]; } }
        KEPT void run(int) { KEPT static char local[105]; }
        struct Net { static char member[106]; void go(); };
        KEPT char Net::member[106];
        KEPT void Net::go() { KEPT static char in_method[107]; }
        template <int N> struct Pool { static char pooled[N]; };
        template <int N> KEPT char Pool<N>::pooled[N];
        template struct Pool<108>;
        KEPT static char my_6global[1];
        namespace a { KEPT char arena[201]; }
        namespace b { KEPT char arena[202]; }
        KEPT char arena[203];
        int main() {}
    """,
    "one.c": """
        __attribute__((used)) static char twin[301];
        __attribute__((used)) char *get(void) { static char in_c[109]; return in_c; }
    """,
    "two.c": "__attribute__((used)) static char twin[302];",
}
SIZES = {"global": 101, "file_static": 102, "anonymous": 103, "nested": 104, "ml::nested": 104}
SIZES |= {"local": 105, "run::local": 105, "Net::member": 106, "in_method": 107, "pooled": 108}
SIZES |= {"in_c": 109, "a::arena": 201, "::arena": 203, "_ZN1b5arenaE": 202}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need(shutil.which("cc") and shutil.which("g++") and sys.platform == "linux", "GCC for ELF")
    project = Project(tmp_path_factory.mktemp("elf"))
    for name, text in SOURCES.items():
        project.write(name, text)
    for command in (
        ["cc", *SOURCES, "-Wl,--defsym=from_script=4096", "-o", "app.elf"],
        ["cc", *SOURCES, "-O2", "-flto", "-o", "lto.axf"],
        ["cc", *SOURCES, "-s", "-o", "stripped"],
    ):
        subprocess.run(command, cwd=project.path, check=True)
    return project


@pytest.mark.parametrize("path", ["app.elf", "lto.axf"])
def test_a_variable_goes_by_its_name_in_the_source(built, path):
    assert {name: size(built, path, name=name) for name in SIZES} == SIZES


@pytest.mark.parametrize("path", ["app.elf", "lto.axf"])
@pytest.mark.parametrize(("name", "sizes"), [("arena", [201, 202, 203]), ("twin", [301, 302])])
def test_namesakes_are_an_error_that_offers_each(built, path, name, sizes):
    error = size(built, path, name=name)
    assert name == "twin" or "`_ZN1a5arenaE`" in str(error)
    assert sorted(pasted(built, error)) == sizes


def test_a_file_of_32_bits(built):
    command = ["cc", "-m32", "-c", "two.c", "-o", "two.o"]
    if subprocess.run(command, cwd=built.path).returncode:
        pytest.skip("needs a compiler for x86")
    assert size(built, "two.o", name="twin") == 302


@pytest.mark.parametrize(
    ("path", "keys", "says"),
    [
        ("app.elf", {"name": "main"}, "no variable `main`"),
        ("app.elf", {"name": "b::nested"}, "no variable"),
        ("app.elf", {"name": "from_script"}, "has no size"),
        ("app.elf", {"pattern": "(a)"}, "no text"),
        ("stripped", {"name": "global"}, "stripped"),
    ],
)
def test_what_has_no_size_is_an_error(built, path, keys, says):
    assert says in str(size(built, path, **keys))


def test_a_damaged_file_gives_no_traceback(built, project):
    whole, chance = (built.path / "app.elf").read_bytes(), random.Random(0)
    project.write("a.elf", whole[: len(whole) // 2])
    assert "damaged" in str(size(project, "a.elf", name="global"))
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(20):
            data[chance.randrange(-2500, 64)] = chance.randrange(256)
        project.write("a.elf", data)
        assert isinstance(size(project, "a.elf", name="global"), int | GateError)


def test_a_large_file_is_read_from_the_disk_and_from_a_commit(built, project):
    file = project.write("a.elf", (built.path / "app.elf").read_bytes())
    os.truncate(file, 17 << 20)
    assert size(project, "a.elf", name="global") == 101
    project.commit(), file.unlink()
    assert reading(project, {"from": "a.elf", "name": "global"}, head_of(project)).value == 101


def test_a_pointer_of_git_lfs_is_named(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    project.write("a.elf", pointer)
    assert "git lfs" in str(size(project, "a.elf", name="global"))


def test_a_build_product_excuses_the_hook_until_it_is_built(built, project):
    project.write(".gitignore", "build/"), project.commit()
    project.write("m.tflite", zoo.GOOD)
    project.policy('max-arena = { from = "build/a.elf", name = "global" }')
    project.git("add", "-A")
    assert project.run("hook").returncode == 0
    assert project.check()["verdict"] == "error"
    project.write("build/a.elf", (built.path / "app.elf").read_bytes())
    assert project.run("hook").returncode == 1
    message = project.check().check("max-arena")["message"]
    assert message.endswith("the limit is `global` in `build/a.elf`")
