"""The prefix cache on disk: a new pipeline goes on where an earlier one was, with the same tokens."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.engine.backend import CHUNK_TOKENS
from ovgenai.runtime.engine.prefix_store import PrefixStore
from tests.support import lora
from tests.support.awkward import picture

IDS = np.random.default_rng(0).integers(0, 200, 230)


def load(folder, cache, **options):
    return ovgenai.LLMPipeline(folder, **{"precision": "f32", "prefix_cache_dir": cache} | options)


def answer(pipe, ids=IDS, **options):
    result = pipe.generate(ov.Tensor(ids[None]), max_new_tokens=8, ignore_eos=True, **options)
    return result.token_ids[0], result.usage.cached_tokens


@pytest.mark.parametrize("precision", ["f32", "auto"])
@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
def test_a_new_pipeline_goes_on_from_the_disk(package, tmp_path, name, backend, precision):
    options = {"ATTENTION_BACKEND": backend, "precision": precision}
    first = load(package(name), tmp_path, **options)
    assert answer(first, IDS[:130])[1] == 0
    written = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    tokens, cached = answer(load(package(name), tmp_path, **options))
    assert cached == 128
    assert written.items() < {path: path.stat().st_ino for path in tmp_path.iterdir()}.items()
    in_memory = load(package(name), None, **options)
    answer(in_memory, np.append(IDS[:128], [1, 2]))
    assert (tokens, 128) == answer(in_memory)


def test_a_picture_is_part_of_the_key(vlm, package, tmp_path):
    def ask(image):
        pipe = ovgenai.VLMPipeline(package("gemma3"), precision="f32", prefix_cache_dir=tmp_path)
        return pipe.generate(prompt, images=[image], max_new_tokens=6)

    prompt = "Say what this is. " * 40
    ask(picture(90, 60))
    again, other = ask(picture(90, 60)), ask(picture(60, 90))
    assert (again.usage.cached_tokens >= 128, other.usage.cached_tokens) == (True, 0)
    assert again.token_ids == vlm("gemma3").generate(prompt, images=[picture(90, 60)], max_new_tokens=6).token_ids


def test_another_package_precision_or_backend_shares_nothing(package, tmp_path):
    others = [{}, {"KV_CACHE_PRECISION": "f16"}, {"ATTENTION_BACKEND": "SDPA"}]
    assert [answer(load(package("llama"), tmp_path, **options))[1] for options in others] == [0, 0, 0]
    assert answer(load(package("llama", "int8"), tmp_path))[1] == 0
    assert answer(load(package("llama"), tmp_path))[1] == 192


def test_other_adapters_or_alphas_share_nothing(checkpoint, package, tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for seed, folder in enumerate(folders):
        lora.tune(checkpoint("llama"), folder, seed=seed, target_modules=["k_proj"])

    def cached(folder, alpha):
        adapters = ovgenai.AdapterConfig(ovgenai.Adapter(folder), alpha)
        return answer(load(package("llama"), tmp_path / "cache", adapters=adapters))[1]

    assert [cached(folders[at], alpha) for at, alpha in [(0, 1), (1, 1), (0, 2), (0, 1)]] == [0, 0, 0, 192]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-9] + b"\x7f" * 9])
def test_a_damaged_file_is_computed_and_written_again(package, tmp_path, damage):
    expected, _ = answer(load(package("llama"), tmp_path))
    second = sorted(tmp_path.iterdir(), key=lambda path: path.stat().st_mtime_ns)[1]
    second.write_bytes(damage(second.read_bytes()))
    assert [answer(load(package("llama"), tmp_path)) for _ in range(2)] == [(expected, 64), (expected, 192)]


def test_callers_load_while_others_decode(llm, package, tmp_path):
    rows, writer = np.random.default_rng(1).integers(0, 200, (6, 200)), load(package("llama"), tmp_path)
    expected, reader = [(answer(writer, row)[0], 192) for row in rows], load(package("llama"), tmp_path)
    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(lambda row: answer(reader, row), rows)) == expected


def test_a_folder_that_has_gone_costs_no_answer(llm, package, tmp_path):
    pipe = load(package("llama"), tmp_path / "cache")
    (tmp_path / "cache").rmdir()
    with pytest.warns(UserWarning, match="prefix was not saved"):
        assert answer(pipe)[0] == answer(llm("llama"))[0]


def test_recurrent_layers_switch_it_off(package, tmp_path):
    with pytest.warns(UserWarning, match="does not work with recurrent layers"):
        answer(load(package("qwen3_5_text"), tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_command_line(cli, package, tmp_path):
    flags = ["--prefix-cache-dir", tmp_path, "--prefix-cache-mb", 1, "--max-new-tokens", 2, "--json"]
    first, second = (cli("run", package("llama"), "Say hello. " * 20, *flags)[1] for _ in range(2))
    assert '"cached_tokens": 0' in first and '"cached_tokens": 0' not in second


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=6), min_size=1, max_size=5), st.integers(1, 8))
def test_the_bound_holds_and_the_start_of_the_last_prefix_stays(tmp_path_factory, prompts, room):
    (other := (folder := tmp_path_factory.mktemp("store")) / "notes.kv").write_bytes(bytes(5000))
    store = PrefixStore(folder, room * 132, "model")
    for prompt in prompts:
        keys = np.repeat(prompt, CHUNK_TOKENS)
        store.put(None, keys, lambda numbers: (np.full(100, number, np.uint8) for number in numbers))
        assert [chunk[0] for chunk in store.read(store.find(None, keys))] == list(range(min(len(prompt), room)))
        assert len(list(folder.iterdir())) <= room + 1 and other.exists()
