"""Tools, earlier calls and their results reach the model, whatever its template has a place for.

The released templates are llama.cpp's copies. Set OVGENAI_TEMPLATES to a folder of `.jinja` files to check more.
"""

import os
from pathlib import Path

import pytest

import ovgenai
from ovgenai.pipelines import internal
from ovgenai.runtime.tasks.generation.chat.reply import ReplyReader
from tests.support import ggufs, vocabularies
from tests.support.scripts import THINKING_TEMPLATE, TOOLS

IN_SYSTEM_MESSAGE = """\
{%- for turn in messages -%}
  {{- '<|' + turn.role + '|>' + turn.content + ('<|tool|>' + turn.tools + '<|/tool|>' if 'tools' in turn else '') -}}
{%- endfor -%}<|assistant|>"""
WITHOUT_CALLS = """\
{{- tools | tojson -}} Call with <|tool_call|>.
{%- for turn in messages -%}{{- '<|' + turn.role + '|>' + turn.content -}}{%- endfor -%}<|assistant|>"""
ONE_CALL = """\
{{- tools | tojson -}}
{%- for turn in messages -%}
  {{- raise_exception('One call a turn.') if (turn.tool_calls or []) | length > 1 else '' -}}
  {{- '<|' + turn.role + '|>' + (turn.tool_calls[0].function | tojson if turn.tool_calls else turn.content) -}}
{%- endfor -%}<|assistant|>"""
TEMPLATES = {"all": THINKING_TEMPLATE, "none, in turns": vocabularies.MISTRAL_TEMPLATE, "one call": ONE_CALL}
TEMPLATES |= {"in the system message": IN_SYSTEM_MESSAGE, "no calls": WITHOUT_CALLS}
if folder := os.environ.get("OVGENAI_TEMPLATES"):
    TEMPLATES |= {path.stem: path.read_text("utf-8") for path in sorted(Path(folder).glob("*.jinja"))}
RELEASED = (
    *("HuggingFaceTB-SmolLM3-3B", "LFM2-8B-A1B", "LFM2.5-VL", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B"),
    *("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "google-gemma-4-31B-it", "microsoft-Phi-3.5-mini-instruct"),
    *("ibm-granite-granite-3.3-2B-Instruct", "ibm-granite-granite-4.0", "openai-gpt-oss-120b"),
    *("meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct"),
    *("mistralai-Ministral-3-14B-Reasoning-2512", "mistralai-Mistral-Nemo-Instruct-2407"),
)

QUESTION = [{"role": "user", "content": "Rain?"}]


def calling(*cities):
    calls = [
        {"id": f"call_{city}_123456", "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'}}
        for city in cities
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": f"wet{at}"} for at, call in enumerate(calls)]
    return [*QUESTION, {"role": "assistant", "content": None, "tool_calls": calls}, *results]


@pytest.fixture(scope="module")
def pipe(package):
    return ovgenai.LLMPipeline(package("llama", max_position_embeddings=8192), precision="f32")


def template(name):
    return TEMPLATES.get(name) or (ggufs.llama_cpp() / f"models/templates/{name}.jinja").read_text("utf-8")


@pytest.fixture(params=[*TEMPLATES, *(pytest.param(name, marks=pytest.mark.slow) for name in RELEASED)])
def planned(request, pipe):
    pipe.set_chat_template(template(request.param))

    def plan(messages, **options):
        prompt = internal.new_request(pipe, messages, options).planned
        return internal.chat_tokenizer(pipe).text.decode(prompt.ids.tolist(), skip_special_tokens=False), prompt

    return plan


def test_the_model_sees_the_tools_its_calls_and_their_results(planned):
    assert "Today's." in planned(QUESTION, tools=TOOLS)[0]
    text, _ = planned(calling("Oslo", "Lima"), tools=TOOLS)
    assert (text.count("wet0"), text.count("wet1")) == (1, 1)
    assert all(word in text.replace("call_Oslo", "").replace("call_Lima", "") for word in ("Today's.", "Oslo", "Lima"))
    assert "Today's." not in planned(QUESTION, tools=TOOLS, tool_choice="none")[0]


def test_a_call_as_the_template_writes_it_is_read_back(planned):
    _, prompt = planned(QUESTION, tools=TOOLS, thinking=False)
    text, _ = planned(calling("Oslo"), tools=TOOLS)
    (reader := ReplyReader(prompt.reply)).read(text[text.rindex("Rain?") + 5 : text.rindex("wet0")], is_last=True)
    assert [(call.name, call.arguments) for call in reader.calls] == [("weather", {"city": "Oslo"})]


def test_thinking_can_be_switched(planned, request):
    (on, thinking), (off, silent) = (planned(QUESTION, thinking=each) for each in (True, False))
    assert not (silent.reply.is_reasoning or silent.reply.may_reason)
    reasons = thinking.reply.syntax.reasons
    assert (thinking.reply.is_reasoning or thinking.reply.may_reason) == reasons
    only_clears_history = request.node.callspec.id == "LFM2.5-VL"  # its model was never shown an empty reasoning
    assert (on != off) == (reasons and not only_clears_history)


def test_choices_are_scored_where_the_answer_begins(planned):
    text, prompt = planned(QUESTION, choices=["Yes", "No"], thinking=True)
    assert not (prompt.reply.is_reasoning or prompt.reply.may_reason)
    assert text.startswith(planned(QUESTION, thinking=False)[0])
    assert text.endswith("<|channel|>final<|message|>") == ("<|channel|>" in text)


def test_special_tokens_in_tools_and_variables_stay_text(planned, pipe):
    def count(word):
        tools = [{"type": "function", "function": TOOLS[0]["function"] | {"description": word}}]
        text, prompt = planned(calling(word), tools=tools, chat_template_kwargs={"bos_token": word})
        assert word in text
        return (prompt.ids == internal.chat_tokenizer(pipe).text.token_id("<|end_of_text|>")).sum()

    assert count("<|end_of_text|>") == count("plain")
