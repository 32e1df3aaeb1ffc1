import gzip
import hashlib
import io
import pickle
import socket
import tarfile
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from heldout.core import paths
from heldout.core.errors import UserError
from heldout.data.sources import builtin, download
from heldout.data.sources.archives import Archive, fetch_archive
from heldout.project.layout_detection import detect_layout

CONTENT = b"pixels" * 100
ARCHIVE = Archive("a-idx3.gz", {"a-idx3": hashlib.md5(CONTENT).hexdigest()})
NOWHERE = Path("nowhere")


@pytest.fixture
def mirror(project, monkeypatch):
    """The address at which photos/ is served."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=project.root.resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_mirrors_are_tried_in_order_and_the_download_is_kept(project, mirror):
    project.add("wrong/a-idx3.gz", gzip.compress(b"other data"))
    project.add("cut/a-idx3.gz", gzip.compress(CONTENT)[:-9])
    project.add("good/a-idx3.gz", gzip.compress(CONTENT))
    mirrors = [f"{mirror}/{name}" for name in ("absent", "wrong", "cut", "good")]
    with pytest.raises(UserError, match=r"HTTP 404.*checksum.*truncated.*data\.mirrors"):
        fetch_archive("toy", ARCHIVE, NOWHERE, mirrors[:-1])
    assert not list((paths.get_state_directory() / "downloads/toy").iterdir())
    assert fetch_archive("toy", ARCHIVE, NOWHERE, mirrors) == {"a-idx3": CONTENT}
    assert fetch_archive("toy", ARCHIVE, NOWHERE, []) == {"a-idx3": CONTENT}


def test_a_silent_mirror_times_out(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(UserError, match="no answer"):
            fetch_archive("toy", ARCHIVE, NOWHERE, [address])


@pytest.fixture
def unreliable_server(monkeypatch):
    """A server that closes each connection after `limit` bytes, and logs the offsets requested."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_CHUNK_BYTES", 1)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
            server.offsets.append(offset)
            offset *= server.accepts_ranges
            self.send_response(206 if offset else 200)
            self.send_header("Content-Length", str(len(server.content) - offset))
            self.end_headers()
            self.wfile.write(server.content[offset:][: server.limits.pop(0)])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.offsets, server.accepts_ranges = gzip.compress(CONTENT), [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("accepts_ranges", "offsets"), [(True, [0, 10, 22]), (False, [0, 10, 12])])
def test_download_resumes_after_a_broken_connection(unreliable_server, accepts_ranges, offsets):
    unreliable_server.limits, unreliable_server.accepts_ranges = [10, 12, None], accepts_ranges
    assert fetch_archive("toy", ARCHIVE, NOWHERE, [unreliable_server.url]) == {"a-idx3": CONTENT}
    assert unreliable_server.offsets == offsets


@pytest.mark.parametrize("is_file_replaced", [False, True])
def test_download_resumes_in_the_next_run(unreliable_server, is_file_replaced):
    unreliable_server.limits = [20, 0, 0, None, None]
    with pytest.raises(UserError, match=r"connection failed.*resume"):
        fetch_archive("toy", ARCHIVE, NOWHERE, [unreliable_server.url])
    if is_file_replaced:
        unreliable_server.content = gzip.compress(CONTENT, compresslevel=0)
    assert fetch_archive("toy", ARCHIVE, NOWHERE, [unreliable_server.url]) == {"a-idx3": CONTENT}
    assert unreliable_server.offsets[3:] == ([20, 0] if is_file_replaced else [20])


@pytest.mark.parametrize("name", ["a-idx3.gz", "deep/down/a-idx3.gz", "a-idx3", "a.idx3"])
def test_a_local_copy_replaces_the_download(project, name):
    project.add(name, gzip.compress(CONTENT) if name.endswith(".gz") else CONTENT)
    project.add("Other/a-idx3", b"a namesake from another data set")
    assert fetch_archive("toy", ARCHIVE, project.root, []) == {"a-idx3": CONTENT}


@pytest.mark.parametrize(
    ("source", "label", "batches", "meta"),
    [
        ("cifar10", "label", ["data_batch_1", "test_batch"], "batches.meta"),
        ("cifar100", "fine_label", ["train", "test"], "meta"),
    ],
)
def test_cifar_is_read_only_once_verified(
    project, refusal, mirror, monkeypatch, source, label, batches, meta
):
    planes = np.random.default_rng(0).integers(0, 256, (2, 8, 3072), np.uint8)
    members = {meta: pickle.dumps({f"{label}_names": ["plane", "car"]})}
    for name, data in zip(batches, planes, strict=True):
        members[name] = pickle.dumps({"data": data, f"{label}s": [0, 1] * 4})
    official = builtin.SOURCES[source]
    project.root.mkdir()
    with tarfile.open(project.root / official.archives[0].name, "w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(f"batches/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "loads", None)
        assert "checksum" in refusal(source=source, mirrors=[mirror])

    sums = {name: hashlib.md5(content).hexdigest() for name, content in members.items()}
    archive = replace(official.archives[0], checksums=sums)
    monkeypatch.setitem(builtin.SOURCES, source, replace(official, archives=(archive,)))
    project.run(source=source, path="nowhere", mirrors=[mirror])
    assert project.dev().schema.classes == ("plane", "car")
    assert (project.test().images[..., 1].reshape(8, -1) == planes[1, :, 1024:2048]).all()


def test_the_default_source_is_split_by_class(project):
    parts = project.run(source="mnist-5k")
    assert Counter(parts.values()) == {"train": 3000, "val": 1000, "test": 1000}
    assert project.dev().images.shape == (4000, 28, 28, 1)
    assert set(np.bincount(project.test().labels)) == {100}


def test_mnist_keeps_its_test_set_and_is_never_taken_for_fashion(
    project, refusal, mirror, real_data
):
    where = {"path": str(real_data / "mnist"), "mirrors": [mirror]}
    assert detect_layout(real_data / "mnist").data["source"] == "mnist"
    assert "is not fashion-mnist's" in refusal(source="fashion-mnist", **where)
    parts = project.run(source="mnist", **where)
    assert all((part == "test") == name.startswith("test/") for name, part in parts.items())
    assert project.test().labels[:4].tolist() == [7, 2, 1, 0]
    assert project.dev().is_val.mean() == pytest.approx(0.25, abs=0.001)
