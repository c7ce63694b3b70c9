import os

from mlia_gate.system import cache


def test_the_default_folder_is_never_in_the_working_directory(monkeypatch, tmp_path):
    monkeypatch.delenv("MLIA_GATE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == str(tmp_path / "mlia-gate")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert cache.folder().startswith(os.path.expanduser("~"))


def filled(count):
    facts = cache.Cache()
    keys = [facts.key(number) for number in range(count)]
    for age, key in enumerate(keys):
        facts.put(key, bytes(968))  # 1,000 bytes with its seal
        os.utime(os.path.join(cache.folder(), key), (age, age))
    return facts, keys


def test_what_was_used_longest_ago_goes_and_other_files_stay():
    facts, keys = filled(5)
    os.mkdir(other := os.path.join(cache.folder(), "vela"))
    assert facts.get(keys[0])
    facts.tidy(3000)
    assert list(map(facts.has, keys)) == [True, False, False, True, True]
    assert os.path.isdir(other)


def test_a_run_that_wrote_nothing_does_not_sweep():
    _, keys = filled(5)
    reader = cache.Cache()
    reader.tidy(1)
    assert all(map(reader.has, keys))


def test_a_run_that_wrote_little_sweeps_once_an_hour():
    facts, keys = filled(5)
    facts.tidy()
    later = cache.Cache()
    later.put(later.key("small"), b"1")
    later.tidy(2000)
    assert all(map(later.has, keys))
    os.utime(os.path.join(cache.folder(), "swept"), (0, 0))
    later.tidy(2000)
    assert list(map(later.has, keys)) == [False] * 4 + [True]
