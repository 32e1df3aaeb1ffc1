"""A real Ray cluster of two nodes on loopback."""

import pytest
from clusters import two_nodes
from projects import find_free_port, kill_tree, wait_until

pytest.importorskip("ray")

STUDY = {"learning_curve": {"points": 3, "seeds": 2}}


@pytest.mark.slow
def test_a_study_gives_the_same_bytes_on_ray_even_if_a_node_dies(project):
    project.set({"studies": STUDY, "train.max_epochs": 8})
    project.stage("study@learning_curve")
    outputs = [
        project / "reports/studies/learning_curve.json",
        project / "data/runs/study-learning_curve.json",
    ]
    local = [file.read_bytes() for file in outputs]
    project.run("heldout", "clean")

    with two_nodes(project) as (address, second_node):
        project.set({"cluster.address": address})
        study = project.start("python", "-m", "pipeline.study", "learning_curve")
        wait_until(lambda: list((project / ".heldout/runs").glob("*.result")), seconds=120)
        kill_tree(second_node)
        assert len(list((project / ".heldout/runs").glob("*.result"))) < 12
        output = study.communicate(timeout=300)[0]
        assert study.returncode == 0, output
    assert [file.read_bytes() for file in outputs] == local


def test_a_cluster_that_is_not_there_is_named(project):
    project.set({"cluster.address": f"127.0.0.1:{find_free_port()}"})
    assert "cluster.address: no Ray cluster answers" in project.stage("memorize", code=1)
