"""Checks and describes a graph that no manifest vouches for."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from blake3 import blake3

from ovgenai.errors import ModelError
from ovgenai.package.files import file_digest
from ovgenai.package.manifest import InMemory, graph_path

_KINDS = {"i8": "int8", "u8": "int8", "i4": "int4", "u4": "int4"}
_REMEDY = "Copy or download the model again."


def model_file_digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        cause = "cannot be read" if path.exists() else "is missing"
        raise ModelError(f"{path} {cause}. {_REMEDY}") from error


@dataclass(frozen=True)
class GraphInfo:
    digests: dict[str, str]
    """The hashes of the .xml and the .bin, by file name."""
    size: int
    """The bytes of the .bin."""
    formats: Counter[str]
    """The bytes of the constants in each format."""

    @classmethod
    def of(cls, folder: Path, name: str, in_memory: InMemory) -> Self:
        xml = graph_path(folder, name)
        weights = xml.with_suffix(".bin")
        if name in in_memory:
            text = in_memory[name][0].encode()
            data = in_memory[name][1].data.reshape(-1).view("u1")
            digests = [blake3(part).hexdigest() for part in (text, data.data)]
            size = data.size
            xml_name, weights_name = (f"The {part} given for {name}" for part in ("XML text", "weights tensor"))
        else:
            digests = [model_file_digest(xml), model_file_digest(weights)]
            text = xml.read_bytes()
            size = weights.stat().st_size
            xml_name = str(xml)
            weights_name = str(weights)
        try:
            stored = [data.attrib for data in ElementTree.fromstring(text).iterfind(".//layer[@type='Const']/data")]
            constants = {(int(data["offset"]), int(data["size"]), data["element_type"]) for data in stored}
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise ModelError(f"{xml_name} is cut short or damaged ({error}). {_REMEDY}") from error
        needed = max((offset + length for offset, length, _ in constants), default=0)
        if size < needed:
            raise ModelError(f"{weights_name} is cut short: it has {size} bytes, not {needed}. {_REMEDY}")
        formats: Counter[str] = Counter()
        for _, length, kind in constants:
            formats[_KINDS.get(kind, kind)] += length
        return cls(dict(zip((xml.name, weights.name), digests, strict=True)), size, formats)


def main_format(formats: Counter[str]) -> str:
    """A model with int4 layers counts as int4, even where its int8 embeddings outweigh them."""
    return "int4" if formats["int4"] else max(formats, key=formats.__getitem__, default="f32")
