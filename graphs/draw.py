"""Draws each vision family's graph before and after preprocessing is fused in."""

import tempfile
import textwrap
from collections import Counter
from html import escape
from pathlib import Path

import openvino as ov

import ovgenai
from ovgenai.families.registry import LanguageModelSpec
from ovgenai.graphs.surgery import cut
from ovgenai.package.manifest import VISION, Package

FAMILIES = (
    *("idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "gemma3", "llava", "llava_next", "yi_vl"),
    *("pixtral", "mistral3", "minicpmv-2.6", "glm_edge_v", "phi3_v", "phi4_multimodal"),
    *("gemma4", "gemma4_unified", "lfm2_vl", "paddleocr_vl", "glm_ocr"),
)
_PLUMBING = {"Constant", "Parameter", "Result"}
_COLUMN, _LINE = 380, 17


def _operations(graph: ov.Model) -> Counter[str]:
    counts: Counter[str] = Counter()
    for node in graph.get_ordered_ops():
        counts[node.get_type_name()] += 1
        if node.get_type_name() == "If":
            counts += _operations(node.get_then_body()) + _operations(node.get_else_body())
    return Counter({kind: count for kind, count in sorted(counts.items()) if kind not in _PLUMBING})


def _ports(ports: list[ov.Output]) -> list[str]:
    return [f"{port.any_name}  {port.get_element_type().get_type_name()} {port.get_partial_shape()}" for port in ports]


def _column(title: str, left: int, boxes: list[tuple[str, list[str]]]) -> tuple[list[str], int]:
    """Boxes from top to bottom, joined by arrows. Returns their SVG and where they end."""
    middle, top = left + _COLUMN // 2, 44
    shapes = [f'<text x="{middle}" y="26" font-size="16" font-weight="bold">{title}</text>']
    for index, (colour, lines) in enumerate(boxes):
        if index:
            shapes.append(f'<path d="M{middle} {top - 22}v21m-4 -6l4 6l4 -6" fill="none" stroke="#555"/>')
        height = _LINE * len(lines) + 12
        shapes.append(f'<rect x="{left}" y="{top}" width="{_COLUMN}" height="{height}" rx="6" fill="{colour}"/>')
        shapes += [
            f'<text x="{middle}" y="{top + 19 + _LINE * row}">{escape(text)}</text>' for row, text in enumerate(lines)
        ]
        top += height + 22
    return shapes, top


def _picture(stages: dict[str, ov.Model]) -> str:
    def boxes(name: str) -> list[tuple[str, list[str]]]:
        counts = _operations(stages[name])
        marked = [kind for kind in counts if kind in ("If", "MatMul", "Transpose", "Tile", "ScaledDotProductAttention")]
        summary = textwrap.wrap(", ".join(f"{counts[kind]}\xa0{kind}" for kind in marked), 50)
        return [
            ("#eeeeee", _ports(stages[name].inputs)),
            ("#cfe3fa", [f"{name}: {counts.total()} operations", *summary]),
        ]

    end = [("#eeeeee", _ports(stages["encoder"].outputs))]
    host = [("#fbe3c8", ["the image processor, in Python"])]
    before, _ = _column("Before fusion", 20, host + boxes("encoder") + end)
    after, height = _column("After fusion", _COLUMN + 60, [box for name in stages for box in boxes(name)] + end)
    size = f'width="{2 * _COLUMN + 80}" height="{height}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" text-anchor="middle">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *before, *after, "</svg>\n"])


def pages(name: str, folder: Path) -> dict[str, str]:
    """The Markdown page and the picture of the package in `folder`, by file name."""
    graph, family = Package.open(folder).read_graph(ov.Core(), VISION), LanguageModelSpec.read(folder).vision
    assert family is not None
    encoder_inputs = family.preprocessing.encoder_input_names
    stages = {
        "resize and tile": cut(graph, outputs=["tiles"]),
        "normalise and lay out": cut(graph, inputs=["tiles"], outputs=encoder_inputs),
        "encoder": cut(graph, inputs=encoder_inputs),
    }
    before, after = _operations(stages["encoder"]), _operations(graph)
    rows = [f"| {kind} | {before[kind]} | {after[kind]} |" for kind in after]
    head = [f"# {name}", "", f"![The vision graph before and after fusion]({name}.svg)", ""]
    table = ["| Operation | Before | After |", "| --- | --- | --- |", *rows, ""]
    return {f"{name}.md": "\n".join(head + table), f"{name}.svg": _picture(stages)}


def main() -> None:
    from tests.support import catalogue

    for name in FAMILIES:
        with tempfile.TemporaryDirectory() as work:
            source = Path(work, "in")
            source.mkdir()
            package = ovgenai.export_model(catalogue.BUILDERS[name](source), Path(work, "out"), weights="f32")
            for file, text in pages(name, package).items():
                Path(__file__).with_name(file).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
