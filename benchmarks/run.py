"""Time the gate beside its peers. Run it with Python 3.12, on Linux.

    python3.12 benchmarks/run.py CORPUS [--wide | --features | --against COMMIT]

CORPUS is a folder of public models with `mlperf-tiny/kws_ref_model.tflite` in it. Environments and
built models are kept in --work between runs.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import interfaces
from timing import Argv, Timing, Work, side_by_side

ROOT = Path(__file__).resolve().parent.parent
U55 = "ethos-u55-128"
TARGETS = [U55, "ethos-u65-256", "ethos-u85-256"]
THREE_RULES = 'min-npu-ratio = "90%"\nno-flex-ops = true\ntosa-compatible = true\n'
REPORTS = ["--junit", "junit.xml", "--markdown", "comment.md"]
PINNED = "4.2.0"
ANY_VERDICT = (0, 1, 2)
READ_EACH_FILE = """
import os
for folder, _, names in os.walk("sdk"):
    for name in names:
        with open(os.path.join(folder, name), "rb") as file:
            file.read()
"""


def call(*command: str | Path, **options: Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def environment(folder: Path, *requirements: str | Path) -> Path:
    """Install into an environment of its own. pip byte-compiles what it installs."""
    if not folder.exists():
        call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", "--compile", *requirements)
    return folder / "bin"


def policy(folder: Path, models: str, targets: list[str], rules: str = THREE_RULES) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mlia-gate.toml").write_text(
        f"models = {models!r}\ntargets = {targets}\n[rules]\n{rules}"
    )
    return folder


def time_of(timing: Timing) -> str:
    return f"{timing.seconds * 1000:.0f} ms" if timing.seconds < 1 else f"{timing.seconds:.2f} s"


def shown(timing: Timing) -> str:
    return f"{time_of(timing)}, {timing.mebibytes:.0f} MiB"


class Bench:
    def __init__(self, work: Path, corpus: Path, scratch: Path, source: Path = ROOT) -> None:
        """`source` is the checkout of the gate that is timed."""
        stdlib = sysconfig.get_path("stdlib")
        subprocess.run(
            [sys.executable, "-m", "compileall", "-qq", "-x", "site-packages|/test", stdlib]
        )
        self.peers = environment(work / "peers", "mlia", "mlia-ethos-u", "ethos-u-vela")
        self.source, suffix = source, "" if source == ROOT else f"-{source.name}"
        self.own = environment(work / f"gate{suffix}", source)
        extras = f"{source}[tensorflow,run]", "pre-commit"
        self.full = environment(work / f"tensorflow{suffix}", *extras)
        self.work, self.models, self.scratch = work, work / "models", scratch
        if not (self.models / "done").exists():
            call(self.full / "python", ROOT / "benchmarks/inputs.py", self.models)
        self.features = work / "scenarios"
        if not (self.features / "index.json").exists():
            shutil.rmtree(self.features, ignore_errors=True)
            call(self.own / "python", ROOT / "benchmarks/scenarios.py", self.features, corpus)
        os.environ["MLIA_GATE_VELA_DIR"] = str(work / "releases")
        self.medium = next(corpus.glob("arm-ml-examples/mobilenet_v2_*.tflite"))
        self.small = corpus / "mlperf-tiny/kws_ref_model.tflite"
        self.one = policy(scratch / "one", "*.tflite", [U55])
        self.repository = policy(scratch / "repository", "corpus/**/*.tflite", TARGETS)
        shutil.copytree(corpus, self.repository / "corpus", copy_function=shutil.copyfile)
        call("chmod", "-R", "u+w", self.repository)
        commit(self.repository)

    def gate(self, *args: str | Path, folder: Path | None = None, **options) -> Work:
        return Work([[self.own / "mlia-gate", *args]], folder or self.one, **options)

    def mlia(self, model: Path, target: str, *flags: str) -> Argv:
        output = tempfile.mkdtemp(dir=self.scratch)
        return [self.peers / "mlia", "check", model, "-t", target, "--output-dir", output, *flags]

    def own_work(self) -> Iterator[tuple[str, Work]]:
        """All that the gate does in `pairs` and in `breadth`."""
        yield from ((name, work) for name, work, _, _ in self.pairs())
        for name, work in self.breadth():
            yield name, work
            yield f"{name}, cached", replace(work, cached=True)

    def pairs(self) -> Iterator[tuple[str, Work, str, Work]]:
        """Some work, and the peer that it is compared with."""
        one, large, repository = self.one, self.models / "ResNet50.tflite", self.repository
        quick, both = ["--compatibility"], ["--compatibility", "--performance"]
        for name, model, flags, options in [
            ("Small model, three rules", self.small, quick, []),
            ("Small model, all figures", self.small, both, REPORTS),
            ("Mid-sized model, three rules", self.medium, quick, []),
            ("ResNet50, three rules", large, quick, []),
        ]:
            peer = Work([self.mlia(model, U55, *flags)], one)
            yield (
                name,
                self.gate("check", model, *options),
                f"`mlia check {' '.join(flags)}`",
                peer,
            )
        vela = Work([[self.peers / "vela", large, "--accelerator-config", U55]], one)
        yield "ResNet50, three rules", self.gate("check", large), "`vela`", vela
        bare = Work([[self.peers / "python", ROOT / "benchmarks/bare_compile.py", large]], one)
        figures = self.gate("check", large, *REPORTS)
        yield "ResNet50, all figures", figures, "a bare `regor.compile`", bare
        corpus = sorted(repository.glob("corpus/**/*.tflite"))
        each = [self.mlia(model, target, *both) for model in corpus for target in TARGETS]
        yield (
            f"{len(corpus)} models on three targets, all figures",
            self.gate("check", *REPORTS, folder=repository, codes=ANY_VERDICT),
            "MLIA with both flags, two at a time",
            Work(each, one, codes=range(-64, 256)),  # it stops at some of these models
        )
        idle = Work([[self.own / "python", "-c", "pass"]], one)
        again = self.gate("check", folder=repository, cached=True, codes=ANY_VERDICT)
        yield "The same, cached, terminal output", again, "`python -c pass`", idle
        yield (
            "The small model, cached",
            self.gate("check", self.small, cached=True),
            "`python -c pass`",
            idle,
        )
        hook = self.gate("hook", "README.md", folder=repository, cached=True)
        yield "The hook on a file that concerns no model", hook, "`python -c pass`", idle
        libraries = "import argparse, hashlib, locale, msgspec, os, tomllib; os._exit(0)"
        floor = Work([[self.own / "python", "-c", libraries]], one)
        yield "Importing the gate's libraries, and no more", floor, "`python -c pass`", idle
        program = policy(self.scratch / "program", "*.pte", [U55], 'max-arena = "2 MiB"')
        pte = self.gate("check", self.models / "program.pte", folder=program)
        yield "An ExecuTorch program of 4 MB", pte, "`python -c pass`", idle
        many, few = (self.gate("check", self.models / f"many/{p}.tflite") for p in ("*", "0[0-4]?"))
        yield "500 different models", many, "50 of them", few
        hundred = sorted(self.models.glob("many/0??.tflite"))
        sweep = [self.own / "python", ROOT / "benchmarks/sweep.py", *hundred]
        for name, options in (
            ("100 candidates from bytes", []),
            ("The same beside a thread", ["--thread"]),
        ):
            command = self.gate("check", *hundred)
            yield name, Work([[*sweep, *options]], one), "the command on their files", command
        yield from self._scale(corpus)
        yield from self._among_c_files()

    def _among_c_files(self) -> Iterator[tuple[str, Work, str, Work]]:
        sdk = self.features / "sdk20000"
        loop = (
            "a Python loop that reads them",
            Work([[self.own / "python", "-c", READ_EACH_FILE]], sdk),
        )
        check = self.gate("check", "--base", "HEAD", folder=sdk)
        yield "One model among 20,000 C files, with `--base`", check, *loop
        yield "The same C files, cached", replace(check, cached=True), *loop
        hook = self.gate("hook", "sdk/0/0.c", folder=sdk, cached=True)
        yield "The hook on one of the C files, cached", hook, *loop

    def _scale(self, corpus: list[Path]) -> Iterator[tuple[str, Work, str, Work]]:
        plain = self.gate("check", folder=self.repository, cached=True, codes=ANY_VERDICT)
        based = replace(plain, commands=[[*plain.commands[0], "--base", "HEAD"]])
        yield "The corpus, cached, `--base` with no change", based, "no `--base`", plain

        rule = "rules.max-cpu-ops = 99"
        overrides = (f'[[overrides]]\nmodels = ["**/{n:03}.tflite"]\n{rule}\n' for n in range(200))
        works = []
        for name, more in (("overridden", "".join(overrides)), ("plain", "")):
            folder = policy(self.scratch / name, "many/*.tflite", [U55], THREE_RULES + more)
            shutil.copytree(self.models / "many", folder / "many")
            works.append(self.gate("check", folder=folder, cached=True))
        yield "500 models with 200 overrides, cached", works[0], "no overrides", works[1]

        theirs = environment(self.work / "pinned", f"ethos-u-vela=={PINNED}", "numpy<2.2")
        rules = f'max-flash = "1 GiB"\n[[overrides]]\nvela-version = "{PINNED}"'
        folder = policy(self.scratch / "pinned", "../repository/corpus/**/*.tflite", [U55], rules)
        options = f"--accelerator-config {U55} --config Arm/vela.ini --memory-mode Shared_Sram"
        options += " --system-config Ethos_U55_High_End_Embedded"
        loop = f'for model; do {theirs}/vela "$model" {options}; done; true'
        sources = [model for model in corpus if b"ethos-u" not in model.read_bytes()]
        yield (
            f"The corpus with Vela {PINNED} pinned",
            self.gate("check", folder=folder, codes=ANY_VERDICT),
            "its `vela`, one model at a time",
            Work([["sh", "-c", loop, "sh", *sources]], folder),
        )

    def breadth(self) -> Iterator[tuple[str, Work]]:
        """Work that has no peer. Each is timed with an empty cache and with a full one."""
        models, large = self.models, self.models / "MobileNetV2.tflite"
        other = models / "EfficientNetB0.tflite"
        yield "EfficientNetB0, three rules", self.gate("check", other, codes=(0, 1))
        yield "MobileNetV2, three rules", self.gate("check", large)
        yield "MobileNetV2, `--html`", self.gate("check", large, "--html", "page.html")
        yield "MobileNetV2, `explain`", self.gate("explain", large)
        yield "MobileNetV2 and EfficientNetB0, `diff`", self.gate("diff", large, other)
        yield (
            "MobileNetV2, `extract`",
            self.gate("extract", models / "array.cc", "extracted.tflite"),
        )
        tight = policy(self.scratch / "tight", "*", [U55], 'max-sram = "1 MiB"')
        yield (
            "MobileNetV2 over its SRAM, `--what-if`",
            self.gate("check", large, "--what-if", folder=tight, codes=(1,)),
        )
        script = f"import mlia_gate; assert mlia_gate.check({str(large)!r}).verdict == 'pass'"
        yield (
            "MobileNetV2, Python API, all figures",
            Work([[self.own / "python", "-c", script]], self.one),
        )
        megabytes = (models / "array.cc").stat().st_size // 10**6
        yield (
            f"MobileNetV2 as a {megabytes} MB C array",
            self.gate("check", models / "array.cc", codes=(1,)),
        )
        yield (
            "MobileNetV2 as a Keras file",
            Work([[self.full / "mlia-gate", "check", models / "MobileNetV2.keras"]], self.one),
        )
        for count in (500, 5000):
            yield (
                f"{count:,} operators, three rules",
                self.gate("check", models / f"deep{count}.tflite"),
            )
            yield (
                f"{count:,} operators, all figures",
                self.gate("check", models / f"deep{count}.tflite", *REPORTS),
            )
        scored = self.features / "accuracy1000"
        yield (
            "Accuracy of `vww_96_int8` on 1,000 samples",
            Work([[self.full / "mlia-gate", "check", "--base", "HEAD"]], scored, codes=(0, 1)),
        )
        yield from self._commands()
        yield from self._in_repositories()
        yield from self._action()

    def _commands(self) -> Iterator[tuple[str, Work]]:
        many = self.scratch / "many"
        shutil.copytree(self.models / "many", many)
        for name, folder in (("The corpus", self.scratch / "first"), ("500 models", many)):
            if not folder.exists():
                shutil.copytree(self.repository / "corpus", folder)
            init = f"rm -f mlia-gate.toml; {self.own}/mlia-gate init"
            yield f"{name}, `init`", Work([["sh", "-c", init]], folder)
        strict = policy(self.scratch / "strict", "*", [U55], "max-sram = 1")
        for count, pattern in ((50, "0[0-4]?"), (500, "*")):
            waive = (
                f"{self.own}/mlia-gate waive --policy new.toml --reason r {many}/{pattern}.tflite"
            )
            command = ["sh", "-c", f"cp mlia-gate.toml new.toml; {waive}"]
            yield f"{count} models, `waive`", Work([command], strict)
        for count, pattern in ((50, "0[0-4]?"), (500, "*")):
            parts = [f"{count}-{index}.json" for index in range(1, 5)]
            for index, part in enumerate(parts, 1):
                options = "--shard", f"{index}/4", "--json", part
                call(
                    self.own / "mlia-gate",
                    "check",
                    many / f"{pattern}.tflite",
                    *options,
                    cwd=self.one,
                )
            yield f"{count} models, `report` of 4 shards", self.gate("report", *parts, *REPORTS)

    def _action(self) -> Iterator[tuple[str, Work]]:
        """The steps that need no server. An install in the cache folder goes when that does."""
        runner = interfaces.RUNNER
        install = f"{self.own}/python -I {self.source}/mlia_gate/github/install.py install"
        yield "The Action's install", Work([["sh", "-c", f"{runner}; {install}"]], self.one)
        inputs = "MLIA_FETCHED_BASE=HEAD MLIA_INPUT_WHAT_IF=true"
        check = f"{inputs} {self.own}/mlia-gate action check"
        yield (
            "The Action's check of the corpus, with `--base` and `--what-if`",
            Work([["sh", "-c", f"{runner}; {check}"]], self.repository),
        )

    def _in_repositories(self) -> Iterator[tuple[str, Work]]:
        huge = policy(self.scratch / "huge", "**/*.tflite", [U55])
        for number in range(100_000):
            path = huge / f"src/{number // 1000}/{number // 20}/{number}.c"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        shutil.copyfile(self.small, huge / "model.tflite")
        commit(huge)
        yield "100,000 files, `**/*.tflite`", self.gate("check", folder=huge)
        yield "100,000 files, the hook on the model", self.gate("hook", "model.tflite", folder=huge)
        lfs = policy(self.scratch / "lfs", "*.tflite", [U55], THREE_RULES + "no-new-cpu-ops = true")
        (lfs / ".pre-commit-config.yaml").write_text(
            "repos: [{repo: local, hooks: [{id: gate, name: gate, language: system, "
            f"entry: {self.own}/mlia-gate hook}}]}}]"
        )
        commit(lfs)
        call("git", "lfs", "install", "--local", cwd=lfs)
        call("git", "lfs", "track", "*.tflite", cwd=lfs)
        shutil.copyfile(self.models / "ResNet50.tflite", lfs / "model.tflite")
        commit(lfs)
        shutil.copyfile(self.models / "MobileNetV2.tflite", lfs / "model.tflite")
        yield (
            "MobileNetV2, `--base` with ResNet50 in LFS",
            self.gate("check", "--base", "HEAD", folder=lfs),
        )
        for name, file in (("that change", "model.tflite"), ("no model", ".gitattributes")):
            yield (
                f"The hook under pre-commit, {name}",
                Work([[self.full / "pre-commit", "run", "--files", file]], lfs),
            )


def commit(folder: Path) -> None:
    call("git", "init", "--quiet", cwd=folder)
    call("git", "add", "--all", cwd=folder)
    call(
        "git",
        "-c",
        "user.name=b",
        "-c",
        "user.email=b@example.invalid",
        "commit",
        "-qm.",
        cwd=folder,
    )


def beside_the_peers(bench: Bench, wanted: Callable[[str], object], seconds: float) -> None:
    print("| Work | Gate | Peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for name, work, peer, other in (row for row in bench.pairs() if wanted(row[0])):
        ours, theirs = side_by_side([work, other], seconds)
        gain = theirs.seconds / ours.seconds
        ratio = f"{gain:.1f}× faster" if gain > 1 else f"{1 / gain:.2f}× its time"
        print_row(name, shown(ours), peer, shown(theirs), ratio)


def without_a_peer(bench: Bench, wanted: Callable[[str], object], seconds: float) -> None:
    print("| Work | Empty cache | Cached |\n|---|--:|--:|")
    for name, work in (row for row in bench.breadth() if wanted(row[0])):
        print_row(name, *map(shown, side_by_side([work, replace(work, cached=True)], seconds)))


def through_each_interface(bench: Bench, wanted: Callable[[str], object], seconds: float) -> None:
    print(f"| Work | {' | '.join(interfaces.COLUMNS)} |\n|---|--:|--:|--:|--:|--:|")
    for name, works in interfaces.rows(bench.features, bench.full):
        if wanted(name):
            print_row(name, *map(time_of, side_by_side(works, seconds)))


def beside_a_commit(
    new: Bench, old: Bench, wanted: Callable[[str], object], seconds: float
) -> None:
    print(f"| Work | Now | At {old.source.name} | Change |\n|---|--:|--:|--:|")
    for (name, work), (_, other) in zip(new.own_work(), old.own_work(), strict=True):
        if wanted(name):
            now, then = side_by_side([work, other], seconds)
            print_row(name, time_of(now), time_of(then), f"{now.seconds / then.seconds - 1:+.0%}")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def checkout(commit: str, work: Path) -> Path:
    if not (folder := work / commit).exists():
        call("git", "clone", "--quiet", "--no-checkout", ROOT, folder)
        call("git", "checkout", "--quiet", "--detach", commit, cwd=folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path)
    add("--work", type=Path, default=ROOT / ".venv-benchmarks")
    add("--wide", action="store_true", help="time the work that has no peer")
    add("--features", action="store_true", help="time each through each interface")
    add("--against", metavar="COMMIT", help="time the gate beside an earlier one")
    add("--only", type=re.compile, default="", help="only the rows whose name matches this")
    add("--seconds", type=float, default=10, help="to spend on each row")
    args = parser.parse_args()
    work, corpus, rows = (
        args.work.resolve(),
        args.corpus.resolve(),
        (args.only.search, args.seconds),
    )
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(work, corpus, Path(scratch, "new"))
        print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores\n")
        if args.against:
            old = Bench(work, corpus, Path(scratch, "old"), checkout(args.against, work))
            beside_a_commit(bench, old, *rows)
        elif args.features:
            through_each_interface(bench, *rows)
        elif args.wide:
            without_a_peer(bench, *rows)
        else:
            beside_the_peers(bench, *rows)


if __name__ == "__main__":
    main()
