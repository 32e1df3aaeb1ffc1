"""A real Ray cluster of two one-core nodes, which speaks on loopback only."""

import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from projects import find_free_port, kill_tree


@contextmanager
def two_nodes(project):
    """Yield the cluster's address, and the process of the node that is not its head."""
    port, nodes = find_free_port(), []
    address = f"127.0.0.1:{port}"
    node = ["ray", "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1"]
    node += ["--object-store-memory=300000000", "--disable-usage-stats"]
    project.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with tempfile.TemporaryDirectory() as home:  # short, for Ray's socket paths
        # Without this file the head asks cloud metadata addresses who its host is, even with
        # usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        # It also reports that they are off; send that to a closed port.
        nowhere = f"http://127.0.0.1:{find_free_port()}"
        env = {"HOME": home, "PYTHONUNBUFFERED": "1", "RAY_USAGE_STATS_REPORT_URL": nowhere}
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}"]
        try:
            for role in (head, [f"--address={address}"]):
                nodes.append(project.start(*node, *role, env=env))
                output = ""
                while "Ray runtime started" not in output:
                    output += (line := nodes[-1].stdout.readline())
                    assert line, output
            yield address, nodes[1]
        finally:
            for process in nodes:
                kill_tree(process)
