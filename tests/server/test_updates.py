"""Adapters as models over one base, and packages and adapters that are replaced while the server runs."""

import shutil

import pytest

import ovgenai
from tests.support import lora
from tests.support.waiting import is_soon

ASKING = {"messages": [{"role": "user", "content": "Tell me of the sea."}], "max_tokens": 8, "temperature": 0}


def expected(folder, adapter=None):
    adapters = ovgenai.AdapterConfig(adapter and ovgenai.Adapter(adapter))
    pipe = ovgenai.VLMPipeline(folder, precision="f32", adapters=adapters)
    return pipe.generate(ASKING["messages"], max_new_tokens=8, do_sample=False).texts[0]


def ask(server, model):
    reply = server.client().chat.completions.create(model=model, **ASKING)
    assert reply.system_fingerprint == card(server, model)["system_fingerprint"]
    return reply.choices[0].message.content, reply.system_fingerprint


def card(server, model):
    return server.http().get(f"/v1/models/{model}").json()


def replaced(server, model, source, target):
    """Writes over the files where they are, as `cp` does, and waits for the server to notice."""
    before = card(server, model)
    shutil.copytree(source, target, dirs_exist_ok=True)
    assert is_soon(lambda: card(server, model) != before)


@pytest.mark.slow
def test_a_package_is_replaced_under_a_running_request(serving, package, copied, export_cache):
    old, new = package("llama"), package("llama", seed=5)
    folder = copied(old)
    with serving(f"m={folder}") as server:
        first = ask(server, "m")
        assert first[0] == expected(old)
        long = ASKING | {"max_tokens": 3000, "extra_body": {"ignore_eos": True}}
        whole = server.client().chat.completions.create(model="m", **long).choices[0].message.content
        chunks = iter(server.client().chat.completions.create(model="m", stream=True, **long))
        streamed = [next(chunks)]
        replaced(server, "m", new, folder)
        streamed += chunks
        assert "".join(chunk.choices[0].delta.content or "" for chunk in streamed) == whole
        assert {chunk.system_fingerprint for chunk in streamed} == {first[1]}
        second = ask(server, "m")
        assert (second[0], second[1] != first[1]) == (expected(new), True)

        (folder / "openvino_model.bin").write_bytes(b"half")
        assert is_soon(lambda: "refused_update" in card(server, "m"))
        assert ask(server, "m") == second
        replaced(server, "m", old, folder)
        assert (ask(server, "m"), "refused_update" in card(server, "m")) == (first, False)
        assert is_soon(lambda: len(list(export_cache.glob(".serving/*/package/ovgenai.json"))) <= 2)


@pytest.mark.slow
def test_adapters_are_models_and_are_replaced_alone(serving, checkpoint, package, tmp_path):
    base = package("llama")
    one, two = (
        lora.tune(checkpoint("llama"), tmp_path / name, r=rank).folder for name, rank in (("one", 4), ("two", 2))
    )
    live = shutil.copytree(one, tmp_path / "live")
    with serving(f"base={base}", "--lora", f"a={live}", "--lora", f"b={two}") as server:
        answers = {name: ask(server, name) for name in ("base", "a", "b")}
        assert [text for text, _ in answers.values()] == [expected(base, each) for each in (None, one, two)]
        assert (len(set(answers.values())), card(server, "a")["parent"]) == (3, "base")
        replaced(server, "a", two, live)
        assert (ask(server, "a"), ask(server, "base")) == (answers["b"], answers["base"])
        (live / "adapter_model.safetensors").write_bytes(b"half")
        assert is_soon(lambda: "refused_update" in card(server, "a"))
        assert ask(server, "a") == answers["b"]


@pytest.mark.parametrize(
    ("arguments", "words"), [(["--lora", "a=b"], "needs a MODEL"), (["m", "--lora", "b"], "NAME=PATH")]
)
def test_a_wrong_lora_flag(cli, arguments, words):
    code, _, err = cli("serve", *arguments)
    assert (code, words in err) == (2, True)
