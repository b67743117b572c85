"""A real S3 server, SeaweedFS, on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import time

import fsspec
import pytest
import s3fs
import torch
from support.trees import assert_same_tree

import libckpt

KEY, SECRET = "dummy-key", "dummy-secret"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def server_command(directory, ports):
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    settings = {"identities": [identity | {"actions": ["Admin", "Read", "Write", "List"]}]}
    (directory / "s3.json").write_text(json.dumps(settings))
    listeners = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    return [
        *("weed", "server", "-s3", f"-dir={directory}", f"-s3.config={directory / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in zip(listeners, ports, strict=True)),
    ]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    directory, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    options = {
        "endpoint_url": f"http://127.0.0.1:{ports[0]}",
        "key": KEY,
        "secret": SECRET,
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"proxies": {}},
    }
    with pytest.MonkeyPatch.context() as patch, open(directory / "log", "w") as log:
        # The client is to look for no settings or credentials anywhere.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("BOTO_CONFIG", os.devnull)
        bare = {"PATH": os.environ["PATH"], "HOME": str(directory)}
        command = server_command(directory, ports)
        server = subprocess.Popen(command, cwd=directory, env=bare, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 90
            while not is_listening(ports[0]):
                assert server.poll() is None, (directory / "log").read_text()
                assert time.monotonic() < deadline, (directory / "log").read_text()
                time.sleep(0.1)
            fsspec.filesystem("s3", **options).mkdir("bucket")
            yield options
        finally:
            server.kill()
            server.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def state():
    """Larger than one part of an upload."""
    return {"model": {"w": torch.randn(1 << 18)}, "moments": torch.randn(16 << 20)}


def test_round_trip_and_ranged_reads(options, state, monkeypatch):
    url, sizes, fetch = "s3://bucket/a.ckz", [], s3fs.S3File._fetch_range

    def counting(file, start, end):
        sizes.append(end - start)
        return fetch(file, start, end)

    libckpt.save(state, url, storage_options=options)
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", counting)
    assert_same_tree(libckpt.load(url, select="model", storage_options=options), state["model"])
    assert 0 < sum(sizes) < 1.3 * state["model"]["w"].nbytes
    assert_same_tree(libckpt.load(url, storage_options=options), state)
    assert len(sizes) < 80
    with pytest.raises(FileNotFoundError):
        libckpt.load("s3://bucket/absent.ckz", storage_options=options)


def test_a_failed_upload_publishes_nothing(options, state, monkeypatch):
    libckpt.save({"step": 1}, "s3://bucket/kept/old.ckz", storage_options=options)
    write = s3fs.S3File.write

    def failing(file, data):
        if file.parts:
            raise ConnectionResetError
        return write(file, data)

    monkeypatch.setattr(s3fs.S3File, "write", failing)
    for name in ("old", "new"):
        with pytest.raises(ConnectionResetError):
            libckpt.save(state, f"s3://bucket/kept/{name}.ckz", storage_options=options)
    system = fsspec.filesystem("s3", **options)
    assert system.ls("bucket/kept", refresh=True) == ["bucket/kept/old.ckz"]
    assert system.list_multipart_uploads("bucket") == []
    assert libckpt.load("s3://bucket/kept/old.ckz", storage_options=options) == {"step": 1}


def test_an_earlier_listing_hides_nothing(options):
    system = fsspec.filesystem("s3", **options)
    libckpt.save(1, "s3://bucket/listed/a.ckz", storage_options=options)
    assert len(system.ls("bucket/listed")) == 1
    libckpt.save(2, "s3://bucket/listed/b.ckz", storage_options=options)
    assert len(system.ls("bucket/listed")) == 2

    elsewhere = fsspec.filesystem("s3", skip_instance_cache=True, **options)
    for name in ("a", "c"):
        with elsewhere.open(f"bucket/listed/{name}.ckz", "wb") as file:
            libckpt.save("newer", file)
        system.ls("bucket/listed")
        assert libckpt.load(f"s3://bucket/listed/{name}.ckz", storage_options=options) == "newer"


def test_errors_have_pythons_types(options):
    url = "s3://bucket/errors/a.ckz"
    libckpt.save(1, url, storage_options=options)
    with pytest.raises(FileExistsError):
        libckpt.save(2, url, replace=False, storage_options=options)
    with pytest.raises(IsADirectoryError):
        libckpt.load("s3://bucket/errors", storage_options=options)
    with pytest.raises(PermissionError):
        libckpt.load(url, storage_options=options | {"secret": "wrong"})


def test_an_open_files_extension_picks_the_format(options):
    system = fsspec.filesystem("s3", **options)
    with system.open("bucket/a.pt", "wb") as file:
        libckpt.save({"step": 1}, file)
    with system.open("bucket/a.pt") as file:
        assert torch.load(file) == {"step": 1}


def test_parts_start_small_and_grow(options, state, monkeypatch):
    sizes, call = [], s3fs.S3File._call_s3

    def counting(file, method, *arguments, **keywords):
        if method == "upload_part":
            sizes.append(len(keywords["Body"]))
        return call(file, method, *arguments, **keywords)

    monkeypatch.setattr(s3fs.S3File, "_call_s3", counting)
    libckpt.save(state, "s3://bucket/parts.ckz", storage_options=options)
    assert max(sizes) <= 24 << 20
    sizes.clear()
    # As if the checkpoint were a thousand times as large.
    monkeypatch.setattr(libckpt._file_objects.GrowingParts, "_SHARE_OF_WRITTEN", 1.5)
    libckpt.save(state, "s3://bucket/parts.ckz", storage_options=options)
    assert max(sizes) > 24 << 20
