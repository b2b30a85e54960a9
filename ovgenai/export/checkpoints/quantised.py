"""Checkpoints that AWQ, GPTQ, compressed-tensors, FP8 or MXFP4 quantised. Each packed module shows as one `weight`."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.graphs.matrices import Integers
from ovgenai.package.tensors import UNQUANTISED, TensorFiles
from ovgenai.settings import Settings

_KEY = "quantization_config"
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]
"""Where each of eight columns lies in a word."""
_PARTS = (
    *("qweight", "qzeros", "scales", "g_idx", "weight_packed", "weight_shape", "weight_g_idx"),
    *("weight_scale", "weight_scale_inv", "weight_zero_point"),
    *("input_scale", "input_zero_point", "activation_scale", "k_scale", "v_scale"),
)
"""The last row is for rounding activations and the KV cache, which is left to the device."""
_FLOAT4_ZERO = 12
_FLOAT4_LEVELS = (_FLOAT4_ZERO + np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12])).astype(np.uint8).ravel()
"""Twice each MXFP4 value, as an int8 level. OpenVINO's kernels for experts would unpack the format itself to floats."""


class _Module(NamedTuple):
    files: TensorFiles
    name: str
    settings: Settings

    def __contains__(self, part: object) -> bool:
        return f"{self.name}.{part}" in self.files

    def part(self, part: str) -> np.ndarray:
        if part not in self:
            raise ModelError(f"{self.settings.origin} calls for the tensor {self.name}.{part}, which is missing.")
        return self.files.read_as_saved(f"{self.name}.{part}")

    def shape(self, part: str) -> tuple[int, ...]:
        return self.files.shape(f"{self.name}.{part}")


def _unpacked(words: np.ndarray, bits: int) -> np.ndarray:
    """Each row of 32-bit words as its fields, the lowest first."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    return np.stack([octets >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1).reshape(len(words), -1)


def _grouped(
    levels: np.ndarray, scales: np.ndarray, zeros: np.ndarray, bits: int, groups: np.ndarray | None
) -> Integers:
    """A matrix's integers, by group.

    Each array has a row for each output. `groups` has each column's group, where groups need not be runs.
    """
    order = np.argsort(groups, kind="stable") if groups is not None and (np.diff(groups) < 0).any() else None
    levels = (levels if order is None else levels[:, order]).reshape(len(levels), scales.shape[1], -1)
    scales, zeros = (np.broadcast_to(part, levels.shape[:2])[..., None].astype(np.float32) for part in (scales, zeros))
    return Integers(levels, scales, zeros, bits, order)


def _awq(module: _Module) -> Integers:
    parts = (_unpacked(module.part(name), 4) for name in ("qweight", "qzeros"))
    levels, zeros = (part.reshape(len(part), -1, 8)[..., _AWQ_NIBBLES].reshape(len(part), -1).T for part in parts)
    return _grouped(levels, module.part("scales").T, zeros, 4, None)


def _gptq(module: _Module) -> Integers:
    """A GPTQ module's integers. GPTQ's first format saves each zero point less 1."""
    scales = module.part("scales").T
    words = module.part("qzeros")
    settings = module.settings
    bits = 32 * words.shape[1] // len(scales)
    if settings.values.get("checkpoint_format", settings.values.get("format")) != "gptq_v2":
        words = words.view(np.uint32) + np.uint32((2**32 - 1) // (2**bits - 1))
    levels = _unpacked(module.part("qweight").T, bits)
    groups = module.part("g_idx") if "g_idx" in module else None
    return _grouped(levels, scales, _unpacked(words, bits).T, bits, groups)


def _compressed(module: _Module) -> Integers:
    """A compressed-tensors module's integers.

    The levels are signed. Packing adds half their range, to zero points too.
    """
    scales = module.part("weight_scale")
    scales = scales.reshape(scales.shape[0] if scales.ndim else 1, -1)
    zeros = None
    if "weight_packed" in module:
        columns = int(module.part("weight_shape")[1])
        bits = 32 * module.shape("weight_packed")[1] // columns
        levels = _unpacked(module.part("weight_packed"), bits)[:, :columns]
    else:
        bits = 8
        levels = module.part("weight").view(np.uint8) ^ 128
    if "weight_zero_point" in module:
        zeros = module.part("weight_zero_point")
        zeros = (
            _unpacked(zeros.T, bits)[:, : len(levels)].T
            if zeros.dtype == np.int32
            else zeros + np.int16(2 ** (bits - 1))
        )
    groups = module.part("weight_g_idx") if "weight_g_idx" in module else None
    return _grouped(
        levels, scales, np.array(2 ** (bits - 1)) if zeros is None else zeros.reshape(scales.shape), bits, groups
    )


def _float8(module: _Module) -> np.ndarray:
    """A scale is for the tensor, a row or a block. safetensors cannot give NumPy this type, so the bytes are read."""
    import ml_dtypes  # late: it takes half a second

    name = f"{module.name}.weight"
    with module.files.path(name).open("rb") as file:
        start, stop = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]["data_offsets"]
        values = np.fromfile(file, np.uint8, stop - start, offset=start).view(ml_dtypes.float8_e4m3fn)
    values = values.reshape(module.shape("weight")).astype(np.float32)
    scales = module.part("weight_scale_inv" if "weight_scale_inv" in module else "weight_scale").astype(np.float32)
    scales = scales.reshape(scales.shape[0] if scales.ndim else 1, -1)
    blocks = _stated_blocks(module.settings) or [-(-a // b) for a, b in zip(values.shape, scales.shape, strict=True)]
    rows, columns = (
        np.minimum(np.arange(n) // block, m - 1) for n, block, m in zip(values.shape, blocks, scales.shape, strict=True)
    )
    return values * scales[np.ix_(rows, columns)]


def _stated_blocks(settings: Settings) -> list[int] | None:
    stated = [
        settings.values.get("weight_block_size"),
        *(each.values.get("block_structure") for each in _schemes(settings)),
    ]
    return next(filter(None, stated), None)


def _schemes(settings: Settings) -> list[Settings]:
    groups = settings.section("config_groups")
    return [groups.section(name).section("weights") for name in groups.values]


_METHODS: dict[str, Callable[[_Module], Integers]] = {"awq": _awq, "gptq": _gptq, "compressed-tensors": _compressed}


def read_quantisation(config: Settings) -> Settings | None:
    """The checkpoint's `quantization_config`, if it has one that is implemented."""
    for section in (config, config.section("text_config")):
        for key, usual in ((_KEY, "bitsandbytes"), ("quantization", "MLX")):
            if key in section:
                method = section.section(key).get("quant_method", str, usual).lower()
                if method not in (*_METHODS, "fp8", "mxfp4"):
                    remedy = f"{UNQUANTISED[:-1]}, or one in AWQ, GPTQ, compressed-tensors, FP8 or GGUF"
                    raise section.error(key, f"says that the checkpoint is already quantised ({method}). {remedy}")
                if method == "mxfp4":
                    config.choice("model_type", "gpt_oss")
                return _checked(section.section(key), method)
    return None


def _checked(settings: Settings, method: str) -> Settings:
    if method == "awq":
        settings.choice("bits", 4)
        settings.choice("version", "gemm", "GEMM")
    elif method == "gptq":
        settings.choice("bits", 4, 8, 2)
        settings.choice("checkpoint_format", "gptq", "gptq_v2")
    elif method == "compressed-tensors":
        settings.choice("format", "pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
        settings.choice("transform_config", {})
        settings.section("sparsity_config").choice("format", "dense")
        for scheme in _schemes(settings):
            scheme.choice("num_bits", 4, 8)
    return settings


class QuantisedTensors:
    def __init__(self, files: TensorFiles, settings: Settings) -> None:
        self._files = files
        self._unpack = lru_cache(1)(self._unpacked)
        self._method = _METHODS.get(settings.get("quant_method", str).lower())
        marked = (name.rpartition(".") for name in files)
        packed = [name for name, _, part in marked if part in ("qweight", "weight_scale", "weight_scale_inv")]
        self._modules = {f"{name}.weight": _Module(files, name, settings) for name in packed}
        self.optional = {f"{name}.bias" for name in packed}
        """The tensors that need not be read. GPTQ saves a bias of zeros for a module that has none."""

    def __iter__(self) -> Iterator[str]:
        return iter(
            dict.fromkeys([*self._modules, *(name for name in self._files if name.rpartition(".")[2] not in _PARTS)])
        )

    def shape(self, name: str) -> tuple[int, ...]:
        module = self._modules.get(name)
        if module is None or "weight" in module:
            return self._files.shape(name)
        if "qweight" not in module:
            return tuple(module.part("weight_shape").tolist())
        outputs = module.part("scales").shape[1]
        (words, columns) = module.shape("qweight")
        return outputs, words if columns < outputs else words * outputs // module.part("qzeros").shape[1]

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        if name not in self._modules:
            return self._files.read(name, rows)
        found = self.integers(name, rows)
        return found.values() if found else self._unpack(name)[rows]  # type: ignore[return-value]

    def integers(self, name: str, rows: slice) -> Integers | None:
        if name not in self._modules or not isinstance(whole := self._unpack(name), Integers):
            return None
        return whole.rows(rows)

    def _unpacked(self, name: str) -> Integers | np.ndarray:
        module = self._modules[name]
        try:
            is_float8 = name in self._files and self._files.kind(name) == "F8_E4M3"
            return self._method(module) if self._method and not is_float8 else _float8(module)
        except (ValueError, IndexError, ZeroDivisionError) as error:
            problem = f"does not fit the tensors of {module.name} ({error}). {UNQUANTISED}"
            raise ModelError(f"{module.settings.origin}: {_KEY} {problem}") from error


class Mxfp4Tensors:
    """gpt-oss's experts: `NAME_blocks` and `NAME_scales` show as `NAME`, which is `[experts, inputs, outputs]`."""

    def __init__(self, files: TensorFiles) -> None:
        self._files = files

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix("_blocks") for name in self._files if not name.endswith("_scales"))

    def shape(self, name: str) -> tuple[int, ...]:
        if name in self._files:
            return self._files.shape(name)
        shape = self._files.shape(f"{name}_blocks")
        if len(shape) != 4 or f"{name}_scales" not in self._files or self._files.shape(f"{name}_scales") != shape[:3]:
            raise ModelError(f"The MXFP4 blocks and scales of {name} do not fit each other. Download them again.")
        experts, outputs, groups, octets = shape
        return experts, 2 * groups * octets, outputs

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        found = self.integers(name, rows)
        if found is None:
            return self._files.read(name, rows)
        _, inputs, outputs = self.shape(name)
        return found.values().reshape(-1, outputs, inputs).swapaxes(1, 2)

    def integers(self, name: str, rows: slice) -> Integers | None:
        """`rows` are experts. The result has a row for each of their outputs."""
        if name in self._files:
            return None
        blocks = self._files.read_as_saved(f"{name}_blocks", rows)
        exponents = self._files.read_as_saved(f"{name}_scales", rows).reshape(-1, blocks.shape[2], 1)
        levels = _FLOAT4_LEVELS[np.stack([blocks & 15, blocks >> 4], -1)].reshape(*exponents.shape[:2], -1)
        scales = np.ldexp(np.float32(1), exponents.astype(np.int32) - 128)
        return Integers(levels, scales, np.full_like(scales, _FLOAT4_ZERO), 8)
