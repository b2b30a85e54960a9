"""Makes a package: convert, fuse, compress, verify, and only then put it in place."""

import shutil
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import openvino as ov
from tqdm import tqdm

from ovgenai._version import __version__
from ovgenai.errors import last_line
from ovgenai.export.checkpoint import refuse_quantised
from ovgenai.export.front_end import FrontEnd
from ovgenai.export.native import NativeFrontEnd
from ovgenai.export.optimum import OptimumFrontEnd
from ovgenai.export.options import ExportOptions
from ovgenai.export.source import Source
from ovgenai.export.tokenizer import converting_tokenizer
from ovgenai.families.registry import TEXT_FAMILIES, VISION_FAMILIES
from ovgenai.graphs.split import split_decoder
from ovgenai.graphs.surgery import number_nodes
from ovgenai.package.manifest import DECODER, TEXT_DECODER, Package, graph_path, write_manifest
from ovgenai.package.staging import staged
from ovgenai.settings import Settings

_COPIED = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.json",
    "chat_template.jinja",
)
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def export(
    source: Source, target: Path, options: ExportOptions, smoke_run: Callable[[Package], None], *, progress: bool
) -> None:
    config = Settings.read(source.folder / "config.json")
    refuse_quantised(config)
    has_builder = config.get("model_type", str) in TEXT_FAMILIES | VISION_FAMILIES
    is_native = options.frontend == "native" or (options.frontend == "auto" and has_builder)
    front: FrontEnd = (NativeFrontEnd if is_native else OptimumFrontEnd)(
        source.folder, options, lambda share: bar.update(min(share, 1 - bar.n))
    )
    bar = tqdm(desc="Exporting", total=1, bar_format=_BAR, mininterval=0.5, disable=not progress)
    with bar, staged(target) as folder:
        components = {}
        with converting_tokenizer(source.folder, folder):
            for name, graph in front.graphs():
                parts = split_decoder(name, graph, options.stages) if name in (DECODER, TEXT_DECODER) else {name: graph}
                for part in parts:
                    _save(parts[part], graph_path(folder, part))
                    components[part] = {"weights": options.format_of(name).kind}
                del graph, parts
            bar.set_postfix_str("tokenizer")
        for name in _COPIED:
            if (source.folder / name).exists():
                shutil.copyfile(source.folder / name, folder / name)
        tools = {tool: version(tool) for tool in ("openvino", "openvino-tokenizers", "transformers")}
        description = {
            "family": front.family,
            "frontend": front.name,
            "source": {"model": source.name, "revision": source.revision},
            "options": asdict(options),
            "tools": {"ovgenai": __version__, **tools},
            "decoder": asdict(front.decoder),
            "components": components,
        }
        write_manifest(folder, description)
        bar.set_postfix_str("smoke run")
        smoke_run(Package.describe(folder))
        bar.update(1 - bar.n)
        bar.set_postfix_str("")


def _save(graph: ov.Model, path: Path) -> None:
    number_nodes(graph)
    try:
        ov.save_model(graph, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(f"writing {path.name} failed; the disk may be full ({last_line(error)})") from error
