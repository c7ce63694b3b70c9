"""Features together, as a hurried change meets them."""

import pytest
import zoo
from test_hook import commit, install_hook

TOTAL = '[[totals]]\nname = "all"\nmodels = ["**/*.tflite"]\nmax-flash = "1 MiB"'


@pytest.mark.parametrize("given", [False, True])
def test_a_total_drops_a_namesake_only_if_it_is_known_as_the_source(project, tmp_path, given):
    project.write("wake/model_vela.tflite", zoo.vela(zoo.GOOD, tmp_path)[0])
    project.write("face/model.tflite", zoo.wide())
    source = '\n[[overrides]]\nmodels = ["wake/*"]\nsource = "face/model.tflite"' * given
    project.policy(f"no-flex-ops = true\n{TOTAL}{source}", "**/*.tflite")
    assert len(project.check().result(model="all")["members"]) == (1 if given else 2)


@pytest.mark.parametrize(("old", "new"), [("lab", "shipped"), ("shipped", "lab")])
def test_by_the_bases_policy_a_moved_model_meets_the_limits_of_both_places(project, old, new):
    lax = '[[overrides]]\nmodels = ["lab/*"]\nrules.min-npu-ratio = "10%"'
    project.policy(f'min-npu-ratio = "95%"\n{lax}', "**/*.tflite")
    project.write(f"{old}/m.tflite", zoo.REGRESSED), project.write(f"{new}/o.tflite", zoo.GOOD)
    project.commit()
    project.git("mv", f"{old}/m.tflite", f"{new}/m.tflite")
    assert project.check("--base", "main", "--base-policy")["verdict"] == "fail"


def test_the_hook_misses_no_source_that_the_commit_renames(project):
    source = '[[overrides]]\nmodels = ["src/*"]\nsource = "models/kws.tflite"'
    project.policy(f"no-flex-ops = true\n{source}", "{models,src}/*", ["cortex-m"])
    project.write("models/kws.tflite", zoo.GOOD)
    project.write("src/data.cc", zoo.as_c_array(zoo.GOOD))
    install_hook(project)
    assert commit(project)[0]
    (project.path / "models/kws.tflite").unlink()
    project.write("models/kws_v2.tflite", zoo.classifier(seed=3))
    passed, output = commit(project)
    assert not passed and "is not among the models" in output, output
