"""Writes a package's tokenizer files, and checks the tokenizer IR against the source tokenizer.

The work runs in a process of its own, beside the graph building: transformers is slow to import and large, and
openvino-tokenizers patches OpenVINO's classes for good.
"""

import json
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.errors import Error, ModelError, last_line
from ovgenai.export.worker import start_worker
from ovgenai.package.manifest import graph_path
from ovgenai.settings import Settings

VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")
FROM_BASE = "If this is a fine-tune, name the model that it was made from with --base MODEL."

_PROBES = (
    "What is this?",
    "It's 3.14159, isn't it? 1,000,000!",
    "two  spaces,\ta tab\n\nand new lines\n",
    "Grüße, señor. Привет! 你好，世界 🙂",
    "def f(x):\n    return {'a': x[0]}",
)
_QUIET = {"USE_TORCH": "0", "USE_TF": "0", "USE_FLAX": "0", "TRANSFORMERS_VERBOSITY": "error"}


def check_has_tokenizer(source: Path) -> None:
    if not any((source / name).exists() for name in VOCABULARIES):
        raise ModelError(f"{source} has no tokenizer.json. {FROM_BASE}")


@contextmanager
def copying_tokenizer(names: tuple[str, ...], source: Path, target: Path) -> Iterator[None]:
    """Copies the tokenizer's files, for a model whose runtime reads them as they are."""
    for name in names:
        if not (source / name).is_file():
            raise ModelError(f"{source} has no {name}. {FROM_BASE}")
        shutil.copyfile(source / name, target / name)
    yield


@contextmanager
def converting_tokenizer(source: Path, target: Path) -> Iterator[None]:
    """Convert while the block runs, and wait for the result at its end."""
    with start_worker(__name__, source, target, variables=_QUIET) as worker:
        try:
            yield
            output, log = worker.communicate()
        finally:
            worker.kill()
    if worker.returncode:
        cause = last_line(RuntimeError(log.decode(errors="replace")))
        raise Error(f"Cannot write the tokenizer to {target}: {cause}")
    report = json.loads(output.splitlines()[-1])
    if "error" in report:
        raise ModelError(
            f"Cannot read the tokenizer in {source}: {report['error']} Mend its files, or use --base without them."
        )
    if "warning" in report:
        warnings.warn(f"{report['warning']} This affects openvino.genai, not ovgenai.", stacklevel=2)


def _load(source: Path) -> Any:
    """Loads a tokenizer with transformers.

    transformers 5's model classes rebuild a tokenizer by their own rules; its generic class keeps the file's.

    That class also stands in for one from the checkpoint's own code, which is never run.
    """
    import transformers

    config = Settings.read(source / "tokenizer_config.json", optional=True)
    saved_as = config.values.get("tokenizer_class")
    is_own_class = "auto_map" in config and not hasattr(transformers, str(saved_as))
    is_fourth = transformers.__version__.startswith("4.")
    fifth = not is_fourth or saved_as == "TokenizersBackend"
    generic = (fifth or is_own_class) and (source / "tokenizer.json").exists()
    loader = transformers.PreTrainedTokenizerFast if generic else transformers.AutoTokenizer
    return loader.from_pretrained(source, trust_remote_code=False, **_for_fourth(config) if is_fourth else {})


def _for_fourth(config: Settings) -> dict[str, Any]:
    """A tokenizer's settings as transformers 4 wants them.

    transformers 5 lists further special tokens under a key at which 4 expects named ones.
    """
    listed = config.values.get("extra_special_tokens")
    if not isinstance(listed, list):
        return {}
    additional = [*(config.values.get("additional_special_tokens") or []), *listed]
    return {"extra_special_tokens": {}, "additional_special_tokens": additional}


def _with_plain_padding(saved: str, pad: str | None) -> str:
    """MiniCPM-V 2.5 pads with "!". As a special token, that would be left out of every answer."""
    if pad is None or len(pad) > 1:
        return saved
    content = json.loads(saved)
    for token in content["added_tokens"]:
        token["special"] &= token["content"] != pad
    return json.dumps(content, ensure_ascii=False)


def _convert(source: Path, target: Path) -> dict[str, str]:
    from openvino_tokenizers import convert_tokenizer

    try:
        tokenizer = _load(source)
        backend = tokenizer.backend_tokenizer
    except Exception as error:  # transformers has no one type for a bad file
        return {"error": " ".join(str(error).split())[:300]}
    backend.no_padding()
    backend.no_truncation()
    saved = _with_plain_padding(backend.to_str(), tokenizer.pad_token)  # with tokenizer_config.json applied
    (target / "tokenizer.json").write_text(saved, encoding="utf-8")
    try:
        graphs = convert_tokenizer(tokenizer, with_detokenizer=True, clean_up_tokenization_spaces=False)
        difference = first_difference(tokenizer, *graphs)
    except Exception as error:  # nor has openvino-tokenizers for a kind that it lacks
        return {"warning": f"The package has no tokenizer IR: {last_line(error)}."}
    for name, graph in zip(("tokenizer", "detokenizer"), graphs, strict=True):
        ov.save_model(graph, graph_path(target, name), compress_to_fp16=False)
    return {"warning": difference} if difference else {}


def first_difference(tokenizer: Any, encoder: ov.Model, decoder: ov.Model) -> str | None:
    core = ov.Core()
    encode = core.compile_model(encoder, "CPU")
    decode = core.compile_model(decoder, "CPU")
    for text in (*_PROBES, f"{tokenizer.eos_token or ''}Hello"):
        ids = tokenizer(text).input_ids
        if encode([text])["input_ids"][0].tolist() != ids:
            return f"openvino_tokenizer.xml and the source tokenizer encode {text!r} differently."
        expected = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if decode(np.array([ids], np.int64))[0][0] != expected:
            return f"openvino_detokenizer.xml and the source tokenizer decode {text!r} differently."
    return None


if __name__ == "__main__":
    print("\n" + json.dumps(_convert(Path(sys.argv[1]), Path(sys.argv[2]))))
