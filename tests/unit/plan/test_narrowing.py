"""The part of a Plan that a shard or the hook does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planning import at

from mlia_gate.data.results import error_report
from mlia_gate.data.targets import BUILT_IN
from mlia_gate.plan.narrowing import Touched, affected_part, clusters, dependencies
from mlia_gate.plan.plan import Model, Place, Plan, Source, Total
from mlia_gate.rules.subject import NO_BASE


def model(name, *files, source=None, **more):
    return Model(
        name=name,
        head=NO_BASE,
        old=NO_BASE,
        general=Place(None, ()),
        places=(),
        source=source and Source(source, False),
        files=frozenset(map(at, (name, *files))),
        **more,
    )


PLAN = Plan(
    models=(
        model("array", "inc/sizes.h", source="compiled"),
        model("compiled", source="plain"),
        model("plain"),
        model("saved"),
        model("one"),
        model("two"),
        model("built", is_judged=False),
        model("of-built", source="built"),
    ),
    totals=(
        Total(
            name="both",
            target=BUILT_IN["cortex-m"],
            members=("one", "two"),
            required=(),
            limits=(),
            files=frozenset([at("flash.ld")]),
        ),
    ),
    files=frozenset([at("mlia-gate.toml")]),
    report=error_report(""),
)


@pytest.mark.parametrize(
    ("touched", "kept"),
    [
        ("README.md", None),
        ("plain", "array compiled plain"),
        ("compiled", "array compiled plain"),
        ("inc/sizes.h", "array compiled plain"),
        ("INC/Sizes.h", "array compiled plain"),
        ("inc", "array compiled plain"),
        ("inc/other.h", None),
        ("saved/variables/data", "saved"),
        ("one", "one two"),
        ("flash.ld", "one two"),
        ("of-built", "built of-built"),
        ("mlia-gate.toml", "array compiled plain saved one two built of-built"),
    ],
)
def test_the_hook_keeps_the_models_whose_files_are_touched(touched, kept):
    part = affected_part(PLAN, Touched([at(touched)]))
    assert (part and " ".join(one.name for one in part.models)) == kept
    assert part is None or bool(part.totals) == ("two" in kept)


_MODEL = st.sampled_from("abcdefgh")


@given(st.dictionaries(_MODEL, _MODEL), st.lists(st.sets(_MODEL), max_size=2), st.sets(_MODEL))
def test_no_cluster_needs_another(sources, totals, chosen):
    found = clusters(chosen, dependencies(sources, totals))
    listed = [name for cluster in found for name in cluster]
    assert len(listed) == len(set(listed)) and chosen <= set(listed)
    for cluster in map(set, found):
        assert {sources[name] for name in cluster if name in sources} <= cluster
        assert all(total <= cluster for total in totals if total & cluster)
