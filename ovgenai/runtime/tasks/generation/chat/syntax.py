"""The tables of how families mark their reasoning and their tool calls. A chat template's own text picks the rows."""

from collections.abc import Callable
from dataclasses import dataclass

from ovgenai.runtime.tasks.generation.chat import calls
from ovgenai.runtime.tasks.generation.chat.calls import Call, Parser


@dataclass(frozen=True)
class ReasoningSyntax:
    sign: str
    """What only such a template has."""
    opening: str
    closing: str
    answer_openings: tuple[str, ...] = ()
    answer_closings: tuple[str, ...] = ()
    """This and the last stand around the answer, and are no part of it."""


@dataclass(frozen=True)
class CallSyntax:
    sign: str
    openings: tuple[str, ...]
    """Without any, a call is bare JSON."""
    parse: Parser = calls.json_calls
    closing: str = ""
    inner: tuple[str, ...] = ()
    """Further special tokens that the parser needs."""
    write: Callable[[list[Call]], str] = calls.as_json
    """Between the first opening and the closing, for a template that leaves earlier calls out."""


_TURN, _CHANNEL = "<|start|>assistant", "<|channel|>"
_ANSWERS = (f"{_CHANNEL}final<|message|>", f"{_CHANNEL}commentary<|message|>")
THINK = ReasoningSyntax("<think>", "<think>", "</think>")
REASONING = (
    ReasoningSyntax(_CHANNEL, f"{_CHANNEL}analysis<|message|>", "<|end|>", (_TURN, *_ANSWERS), ("<|end|>",)),  # gpt-oss
    ReasoningSyntax("<|channel>", "<|channel>thought", "<channel|>"),  # Gemma 4
    ReasoningSyntax("[THINK]", "[THINK]", "[/THINK]"),  # Ministral, Magistral
    ReasoningSyntax("<response>", "<think>", "</think>", ("<response>",), ("</response>",)),  # Granite 3
    THINK,  # Qwen3, DeepSeek-R1, SmolLM3
)

BARE_JSON = CallSyntax("", ())
CALLS = (
    CallSyntax(  # gpt-oss
        _CHANNEL,
        (f"{_CHANNEL}commentary to=", " to=functions."),
        calls.named_json_calls(r"to=functions\.([\w.-]+).*?<\|message\|>"),
    ),
    CallSyntax("<|tool_call>", ("<|tool_call>",), calls.gemma_calls, "<tool_call|>", (calls.GEMMA_QUOTE,)),  # Gemma 4
    CallSyntax("<function=", ("<tool_call>", "<function="), calls.xml_calls, "</tool_call>"),  # Qwen3.5, Qwen3-Coder
    CallSyntax("<tool_call>", ("<tool_call>",), closing="</tool_call>"),  # Qwen2.5, Qwen3, Granite 4
    CallSyntax(  # Ministral 3
        "[ARGS]", ("[TOOL_CALLS]",), calls.named_json_calls(r"\[TOOL_CALLS\]\s*([\w.-]+)\[ARGS\]"), inner=("[ARGS]",)
    ),
    CallSyntax("[TOOL_CALLS]", ("[TOOL_CALLS]",), write=calls.as_json_list),  # Mistral
    CallSyntax("<|tool_call|>", ("<|tool_call|>",), write=calls.as_json_list),  # Granite 3
    CallSyntax(  # Phi-4
        "<|/tool|>", ("<|tool_call|>", "functools["), closing="<|/tool_call|>", write=calls.as_json_list
    ),
    CallSyntax(  # LFM2
        "List of tools:", ("<|tool_call_start|>",), calls.python_calls, "<|tool_call_end|>", write=calls.as_python
    ),
    CallSyntax(  # DeepSeek
        "<｜tool▁sep｜>",
        ("<｜tool▁calls▁begin｜>",),
        calls.named_json_calls(r"<｜tool▁sep｜>([\w.-]+)\s*```json"),
        inner=("<｜tool▁sep｜>",),
    ),
    BARE_JSON,  # Llama 3, and every model whose template has no tools
)


@dataclass(frozen=True)
class Syntax:
    reasoning: ReasoningSyntax
    calls: CallSyntax
    reasons: bool
    """Whether the template knows of reasoning. Fine-tunes may write `<think>` although it does not."""

    @classmethod
    def of(cls, template: str) -> "Syntax":
        reasoning = next((row for row in REASONING if row.sign in template), None)
        return cls(reasoning or THINK, next(row for row in CALLS if row.sign in template), bool(reasoning))

    @property
    def markers(self) -> tuple[str, ...]:
        reasoning, calls = self.reasoning, self.calls
        around = (*reasoning.answer_openings, *reasoning.answer_closings)
        return reasoning.opening, reasoning.closing, *around, *calls.openings, calls.closing, *calls.inner
