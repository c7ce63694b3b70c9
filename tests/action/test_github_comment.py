"""`mlia-gate comment` against a stand-in for GitHub's server."""

import time
from dataclasses import dataclass
from types import SimpleNamespace

import jsonschema
import msgspec
import pytest
from github_standin import (
    BOT,
    TOKEN,
    Fault,
    check_against_openapi,
    github,  # noqa: F401
    pull_request,
)

from mlia_gate.cli import main
from mlia_gate.data.results import Changes, Check, Op, Report, Result, Shard, verdict_of
from mlia_gate.github import api

MARKER = "<!-- mlia-gate -->"


def report(status="fail", models=("kws.tflite",), **more):
    ops = (Op(0, 1, "CONV_2D", "conv2", ("stride too large",)),) if status == "fail" else ()
    check = Check("min-npu-ratio", status, "80% (4 of 5 operators), needs 95%", ops=ops)
    results = tuple(Result(model, "ethos-u55-128", checks=(check,)) for model in models)
    return Report(1, verdict_of(results, ()), results, **more)


@dataclass
class Done:
    code: int
    log: str


@pytest.fixture
def server(github):  # noqa: F811
    return github


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=waits.append, time=time.time))
    return waits


@pytest.fixture
def comment(server, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*reports, options=()):
        paths = [tmp_path / f"{index}.json" for index in range(len(reports))]
        for path, content in zip(paths, reports, strict=True):
            path.write_bytes(
                content if isinstance(content, bytes) else msgspec.json.encode(content)
            )
        code = main(["comment", *map(str, paths), *options])
        log = "".join(capfd.readouterr())
        assert TOKEN not in log and "Traceback" not in log
        return Done(code, log)

    return run


def only_body(server):
    (posted,) = server.comments
    return posted["body"]


def test_one_comment_is_posted_and_then_updated(server, comment):
    assert comment(report()).code == 0
    assert only_body(server).startswith(f"{MARKER}\n") and "conv2" in only_body(server)
    assert comment(report("pass")).code == 0
    assert "conv2" not in only_body(server) and "Passed" in only_body(server)
    comment(report("pass"))
    assert server.writes() == ["POST", "PATCH"]


def test_it_is_found_among_hundreds_by_author_and_first_line(server, comment):
    decoys = [(f"{MARKER}\nforged", "someone"), (f"> {MARKER}", BOT), (f"Hi\n{MARKER}", BOT)]
    decoys += [(MARKER, None), (None, BOT), ("<!-- mlia-gate: other -->", BOT)]
    for body, login in decoys * 55:
        server.add_comment(body, login)
    own = server.add_comment(f"{MARKER}\r\nold")
    others = [dict(other) for other in server.comments[:-1]]
    assert comment(report()).code == 0
    assert "conv2" in own["body"] and server.comments[:-1] == others
    assert server.writes() == ["PATCH"]


def test_someone_elses_marker_is_not_taken_over(server, comment):
    server.add_comment(f"{MARKER}\n<!-- head x 9999 -->", "someone")
    comment(report())
    assert server.writes() == ["POST"]


def test_each_id_has_its_own_comment(server, comment):
    for id in ("u55", "u55-128", "u55", ""):
        comment(report(), options=["--id", id])
    assert len(server.comments) == 3
    done = comment(report(), options=["--id", "x --> <b>"])
    assert done.code == 2 and "id" in done.log and len(server.comments) == 3


def test_a_persons_token_finds_its_own_comment(server, comment):
    server.login = "maintainer"
    assert "::warning" not in comment(report()).log
    comment(report("pass"))
    assert server.writes() == ["POST", "PATCH"]


def test_an_apps_token_is_told_to_name_its_author(server, comment):
    server.login = "models[bot]"
    assert "posted as `models[bot]`" in comment(report()).log
    comment(report("pass"), options=["--author", "models[bot]"])
    assert server.writes() == ["POST", "PATCH"]


def test_twins_from_a_race_are_both_kept_current(server, comment):
    twins = [server.add_comment(f"{MARKER}\nPassed") for _ in range(2)]
    comment(report())
    assert all("conv2" in twin["body"] for twin in twins)


def test_on_change_is_quiet_until_there_is_news_and_then_keeps_up(server, comment):
    quiet, options = report("pass", changes=Changes("main")), ["--when", "on-change"]
    comment(quiet, options=options)
    assert not server.comments
    comment(report(), options=options)
    comment(quiet, options=options)
    assert "Passed" in only_body(server)
    server.comments.clear()
    comment(report("pass", changes=Changes("main", modified=("kws.tflite",))), options=options)
    assert "Passed" in only_body(server)


def test_a_late_run_leaves_the_comment_of_a_newer_commit(server, comment):
    server.trigger("pull_request", **pull_request("2" * 40, at="2026-01-01T11:00:00Z"))
    comment(report())
    server.trigger("pull_request", **pull_request("1" * 40, at="2026-01-01T10:00:00Z"))
    assert "newer commit" in comment(report("pass")).log
    assert "conv2" in only_body(server)
    # A force-push back to the old commit is a new event.
    server.trigger("pull_request", **pull_request("1" * 40, at="2026-01-01T12:00:00Z"))
    comment(report("pass"))
    assert "Passed" in only_body(server) and "Commit 1111111" in only_body(server)


def test_a_huge_report_is_cut_to_fit_and_keeps_its_failure(server, comment):
    passing = report("pass", [f"models/模型-{'x' * 60}-{index}.tflite" for index in range(1500)])
    comment(Report(1, "fail", passing.results + report().results))
    assert len(only_body(server).encode()) < 65536 and "conv2" in only_body(server)


def test_shards_are_merged_and_a_missing_one_is_never_green(server, comment):
    one, two = (report("pass", [f"m{i}.tflite"], shard=Shard(i, 2, "plan")) for i in (1, 2))
    comment(one, two)
    assert "Passed" in only_body(server) and "2 models" in only_body(server)
    comment(one)
    assert "Passed" not in only_body(server) and "shard" in only_body(server).lower()


def test_an_unreadable_report_replaces_a_green_comment(server, comment):
    comment(report("pass"))
    comment(b"{")
    assert "Passed" not in only_body(server)


def test_a_template_gives_the_text(server, comment, tmp_path):
    (tmp_path / "team.j2").write_text("Ours: {{ report.verdict }}")
    comment(report(), options=["--template", "team.j2"])
    assert only_body(server).startswith(MARKER) and "Ours: fail" in only_body(server)


def test_a_read_only_token_only_warns(server, comment, waits):
    server.read_only = True
    done = comment(report())
    assert done.code == 0 and "::warning" in done.log and "workflow_run" in done.log
    assert server.writes() == ["POST"] and not waits


@pytest.mark.parametrize("status", [0, 500, 502])
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_failed_post_never_gives_a_second_comment(server, comment, status, takes_effect):
    server.faults = [Fault("POST", status, takes_effect=takes_effect)]
    assert comment(report()).code == 0
    assert "conv2" in only_body(server)


def test_a_comment_deleted_meanwhile_is_looked_for_again(server, comment):
    comment(report())
    server.faults = [Fault("PATCH", 404, "Not Found")]
    assert comment(report("pass")).code == 0 and "Passed" in only_body(server)


@pytest.mark.parametrize(
    ("fault", "wait"),
    [
        (Fault("POST", 403, "Slow down", [("Retry-After", "7")]), 7),
        (Fault("GET", 429, "Slow down", [("Retry-After", "3")]), 3),
        (Fault("POST", 403, "You have exceeded a secondary rate limit"), 60),
        (Fault("GET", 403, "", [("X-RateLimit-Remaining", "0"), ("X-RateLimit-Reset", "1")]), 1),
        (Fault("GET", 200, "a proxy's page in place of the list"), 1),
    ],
)
def test_rate_limits_are_waited_out(server, comment, waits, fault, wait):
    server.faults = [fault]
    assert comment(report()).code == 0
    assert waits == [wait] and len(server.comments) == 1


def test_retries_are_bounded(server, comment, waits):
    server.faults = [Fault("GET", 503)] * 50
    done = comment(report())
    assert done.code == 2 and "503" in done.log
    assert waits == [1, 2, 4, 8] and not server.comments
    server.faults = [Fault("GET", 403, "Slow down", [("Retry-After", "3600")])]
    assert comment(report()).code == 2 and len(waits) == 4


def test_the_token_goes_only_to_the_api(server, comment):
    for _ in range(101):
        server.add_comment("hello", "someone")
    server.next_page_at = server.api.replace("127.0.0.1", "localhost")
    done = comment(report())
    assert done.code == 2 and "another host" in done.log and len(server.exchanges) == 1
    server.faults = [Fault("GET", 307, "Moved", [("Location", f"{server.next_page_at}/user")])]
    assert comment(report()).code == 2 and len(server.exchanges) == 2


def test_the_servers_words_stay_text(server, comment):
    server.faults = [Fault("POST", 403, f"{TOKEN}\n::error::x ##[error]y")]
    (line,) = comment(report()).log.splitlines()
    assert line.startswith("::warning") and "##[" not in line


def test_a_proxy_is_used(server, comment, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//user:pass@"))
    comment(report())
    assert server.exchanges[0].headers["Proxy-Authorization"] == "Basic dXNlcjpwYXNz"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("GITHUB_TOKEN", "", "`GITHUB_TOKEN` is not set"),
        ("GITHUB_TOKEN", "expired", "Bad credentials"),
        ("GITHUB_TOKEN", f"{TOKEN}\nmore", "no token has"),
        ("GITHUB_REPOSITORY", "team", "owner/name"),
        ("GITHUB_REPOSITORY", "team/other", "404"),
        ("GITHUB_API_URL", "no address", "GITHUB_API_URL"),
        ("GITHUB_EVENT_PATH", "missing.json", "no readable event"),
        ("GITHUB_EVENT_NAME", "", "in a workflow"),
    ],
)
def test_a_bad_variable_is_named(server, comment, monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    done = comment(report())
    assert done.code == 2 and words in done.log
    server.exchanges = [call for call in server.exchanges if "/other/" not in call.path]


@pytest.mark.parametrize("name", ["push", "merge_group", "workflow_dispatch"])
def test_an_event_with_no_pull_request_needs_no_token(server, comment, monkeypatch, name):
    monkeypatch.delenv("GITHUB_TOKEN")
    server.trigger(name)
    assert comment(report()).code == 0 and not server.exchanges


def finished_run(server, head="a" * 40, source="fork/firmware"):
    run = {"event": "pull_request", "head_sha": head, "head_branch": "retrain", "pull_requests": []}
    run |= {"head_repository": {"full_name": source}, "html_url": f"{server.url}/runs/1"}
    server.trigger("workflow_run", workflow_run=run | {"created_at": "2026-01-01T10:00:05Z"})


def test_workflow_run_finds_a_forks_pull_request_itself(server, comment):
    server.pulls = [pull_request(source="fork/firmware")["pull_request"]]
    finished_run(server)
    claims_another = msgspec.json.encode(msgspec.to_builtins(report()) | {"number": 99})
    assert comment(claims_another).code == 0
    assert "conv2" in only_body(server) and f"{server.url}/runs/1" in only_body(server)


@pytest.mark.parametrize("run", [{"head": "c" * 40}, {"source": "fork/another"}])
def test_workflow_run_skips_a_pull_request_that_it_did_not_check(server, comment, run):
    server.pulls = [pull_request(source="fork/firmware")["pull_request"]]
    finished_run(server, **run)
    assert comment(report()).code == 0 and not server.comments


def test_workflow_run_does_not_guess_between_pull_requests(server, comment):
    server.pulls = [pull_request(source="fork/firmware")["pull_request"]] * 2
    finished_run(server)
    assert comment(report()).code == 2 and not server.comments


def test_the_openapi_check_notices_a_wrong_request_or_reply(server, comment, shared):
    comment(report())
    post = server.exchanges.pop()
    for change in ({"body": {"text": "x"}}, {"reply": post.reply | {"id": "1"}}):
        with pytest.raises(jsonschema.ValidationError):
            check_against_openapi([SimpleNamespace(**vars(post) | change)], shared)
