"""Models are loaded when they are wanted, and unloaded when they are idle."""

import json
import math
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from starlette.exceptions import HTTPException

from ovgenai import machine
from ovgenai.bundle.making import write_contents
from ovgenai.errors import Error, ModelError
from ovgenai.package import cache
from ovgenai.package.manifest import GENERATION, Package
from ovgenai.pipelines.exporting import CachedModel
from ovgenai.server.models import Models, ServedModel
from tests.support.waiting import is_soon

HELLO = {"messages": [{"role": "user", "content": "A secret."}], "max_tokens": 2}


@pytest.mark.slow
def test_whatever_is_pulled_is_served(serving, cli, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path / "cache"))
    eyes = shutil.copytree(checkpoint("idefics3"), tmp_path / "eyes")
    embedder = shutil.copytree(checkpoint("bert-embedder"), tmp_path / "embedder")
    with serving("--keep-alive", "1s") as server:
        client = server.client()

        def loaded():
            return [model.loaded for model in client.models.list()]

        assert loaded() == []
        assert cli("pull", eyes, embedder)[0] == 0
        shutil.rmtree(eyes)
        first, second = client.models.list()
        assert (first.task, second.input_modalities, second.context_length) == (
            "embedding",
            ["text", "image", "video"],
            4096,
        )
        assert len(client.embeddings.create(model="embedder", input="a").data[0].embedding) == first.dimensions
        assert loaded()[1] is False
        for _ in range(2):
            assert client.chat.completions.create(model="eyes", **HELLO).usage.completion_tokens == 2
            assert is_soon(lambda: loaded() == [False, False])
        for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", str(checkpoint("llama"))):
            with pytest.raises(openai.NotFoundError):
                client.chat.completions.create(model=name, **HELLO)
        assert is_soon(lambda: not any(entry.is_in_use for entry in cache.Entry.all()))
        assert cli("rm", eyes)[0] == 0
        assert loaded() == [False]


@pytest.mark.slow
def test_the_port_answers_while_a_model_loads_and_each_request_is_logged(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path))
    (target := CachedModel.of(checkpoint("llama"), {}).target).parent.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "ovgenai", "serve", f"m={checkpoint('llama')}", f"--port={port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)
    with (
        http,
        ThreadPoolExecutor() as threads,
        (lock := cache.export_lock(target)),
        subprocess.Popen(command, **pipes) as process,
    ):
        try:
            process.stderr.readline()
            health, early = http.get("/health"), threads.submit(http.post, "/v1/chat/completions", json=HELLO)
            assert (health.status_code, health.json()) == (503, {"status": "loading", "loading": ["m"]})
            lock.release()
            assert (early.result().status_code, http.get("/health").json()) == (200, {"status": "ok"})
            http.get("/a%0Ab")
        finally:
            process.terminate()
        log = process.communicate()[0]
    assert ([line.split()[4] for line in log.splitlines()], "secret" in log) == (
        ["/health", "/v1/chat/completions", "/health", "/a%0Ab"],
        False,
    )
    assert "model=m prompt_tokens=" in log


def test_short_memory_unloads_the_idle_model_that_was_used_longest_ago(package, monkeypatch):
    served = [
        ServedModel(name, lambda _: object(), math.inf if name == "kept" else 999)
        for name in ("kept", "busy", "old", "newer", "next")
    ]
    models = Models(
        lambda: [
            each.attach(Package.describe(package("llama")), loads=False) if not each.task else each for each in served
        ]
    )

    def loaded():
        return [each.name for each in served if each.pipeline]

    monkeypatch.setattr(machine, "memory", lambda: machine.Memory(10**9, 10**9 * (len(loaded()) < 4)))
    for name in ("kept", "busy", "old", "newer"):
        with models.lent(models.find(name, [GENERATION])):
            pass
    with models.lent(served[1]), models.lent(served[4]):
        assert loaded() == ["kept", "busy", "newer", "next"]


@pytest.mark.slow
def test_a_bundles_models_go_by_their_names_and_their_paths(serving, package, tmp_path):
    for folder, name in zip(
        write_contents(tmp_path, ["own/text", "own/ranker"]).values(), ("llama", "bert"), strict=True
    ):
        shutil.copytree(package(name), folder)
    with serving(tmp_path) as server:
        assert [model.id for model in server.client().models.list()] == ["own/text", "own/ranker"]
        asked = {"model": "ranker", "query": "a", "documents": ["the cat sat down", "the dog"], "max_tokens_per_doc": 1}
        first, second = server.http().post("/v2/rerank", content=json.dumps(asked)).json()["results"]
        assert first["relevance_score"] == pytest.approx(second["relevance_score"], abs=1e-4)
    with serving(tmp_path / "model") as server:
        for name in ("own/text", "model", str(tmp_path / "model")):
            assert server.client().chat.completions.create(model=name, **HELLO).model == "own/text"


@pytest.mark.parametrize("fault", [ModelError("gone"), FileNotFoundError("gone"), None])
def test_a_model_that_is_removed_as_it_loads_is_not_found(package, fault):
    def load(_):
        offered.clear()
        if fault:
            raise fault
        return object()

    offered = [ServedModel("m", load).attach(Package.describe(package("llama")), loads=False)]
    models = Models(lambda: offered)
    with pytest.raises(HTTPException, match="404: The model 'm' has been removed"), models.lent(offered[0]):
        pass


def test_a_failed_load_tells_the_client_no_path(package):
    def load(damaged):
        raise ModelError(f"{damaged.folder}/config.json is damaged.")

    served = ServedModel("m", load).attach(Package.describe(package("llama")), loads=False)
    with pytest.raises(Error, match=r"^Cannot load m: m/config\.json is"), Models(lambda: [served]).lent(served):
        pass
