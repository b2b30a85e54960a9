"""A tiny model that says what a test wants. Its decoder really runs, and only the logits are replaced."""

import numpy as np

from ovgenai.runtime.engine.engine import Engine

THINKING_TEMPLATE = """\
{%- if tools -%}{{- '<|im_start|>system\\nTools: ' ~ tools | tojson ~ '<|im_end|>\\n' -}}{%- endif -%}
{%- for turn in messages -%}
  {{- '<|im_start|>' ~ turn.role ~ '\\n' ~ turn.content -}}
  {%- for call in turn.tool_calls or [] -%}{{- '<tool_call>' ~ call.function | tojson ~ '</tool_call>' -}}{%- endfor -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n' ~ ('<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '') -}}
"""
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's.", "parameters": CITY}}]
THOUGHT = "<think>\nLook it up.\n</think>\n\n"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def script(monkeypatch, tokenizer, end=None):
    """Returns `say(text, ...)`: the answer to each request in turn, and then `end`. The last serves all that follow.

    `say` returns a dictionary whose keys become the requests' sequences.
    """
    scripts, taken, behind = [], {}, Engine.behind

    def scripted(engine, sequences):
        left = behind(engine, sequences)
        for sequence in sequences if scripts and not left else ():
            tokens = taken.setdefault(sequence, scripts[min(len(taken), len(scripts) - 1)])
            wanted = next(iter(tokens[len(sequence.tokens) :]), end)
            sequence.logits = np.where(np.arange(len(sequence.logits)) == wanted, 50.0, 0.0)
            sequence.best_token = int(sequence.logits.argmax())
        return left

    def say(*texts):
        scripts[:] = [tokenizer.encode(text, add_special_tokens=False).tolist() for text in texts]
        taken.clear()
        return taken

    monkeypatch.setattr(Engine, "behind", scripted)
    return say


def prompts(taken, tokenizer):
    """What each request showed the model."""
    ids = (each.keys(0, len(each) - len(each.tokens)).tolist() for each in taken)
    return [
        tokenizer.decode([token for token in each if 0 <= token < 1 << 20], skip_special_tokens=False) for each in ids
    ]
