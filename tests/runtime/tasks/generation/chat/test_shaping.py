"""Any conversation goes through any template: our own, which have each trait, and any released ones at hand."""

import os
import re
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ovgenai
from ovgenai.pipelines import internal
from ovgenai.runtime.request.config import EFFORTS
from tests.support.awkward import picture
from tests.support.paths import ROOT
from tests.support.scripts import THINKING_TEMPLATE, TOOLS

CALLS = "{%- for call in turn.tool_calls or [] %}{{ call.function | tojson }}{% endfor -%}"


def own(check="false", shown="true", content="turn.content", before=""):
    """A template that refuses a turn where `check` holds, and drops one unless `shown` does."""
    return f"""{before}{{{{ (tools or []) | tojson }}}}{{%- for turn in messages -%}}
{{%- set earlier = loop.previtem.role if not loop.first else '' -%}}
{{%- if {check} %}}{{{{ raise_exception('Not so.') }}}}{{% endif -%}}
{{%- if {shown} %}}<|{{{{ turn.role }}}}|>{{{{ {content} }}}}{CALLS}{{% endif -%}}
{{%- endfor -%}}<|assistant|>"""


TEMPLATES = {
    "takes all": THINKING_TEMPLATE,
    "refuses a later system": own("turn.role == 'system' and not loop.first"),
    "drops a later system": own(shown="turn.role != 'system' or loop.first"),
    "has no system": own("turn.role == 'system'"),
    "alternates": own("turn.role == earlier != 'tool' or (turn.role == 'assistant' and earlier in ('', 'system'))"),
    "answers each result": own("turn.role == 'user' and earlier == 'tool'"),
    "needs a call for a result": own(
        "turn.role == 'tool' and earlier != 'tool' and not (loop.previtem or {}).tool_calls"
    ),
    "drops text beside calls": own(content="'' if turn.tool_calls else turn.content"),
    "reads the first part": own(content="turn.content[0].text"),
    "prints a list": own(content="turn.content | trim"),
    "needs a user": own("'user' not in messages | map(attribute='role')"),
    "has three efforts": own("reasoning_effort | default('low') not in ('low', 'medium', 'xhigh')"),
}
RELEASED = Path(os.environ.get("OVGENAI_TEMPLATES") or ROOT.parent / "shared/data/templates")
TEMPLATES |= {path.stem: path.read_text("utf-8") for path in sorted(RELEASED.glob("*.jinja"))}
TURNS = ("system", "developer", "user", "user", "assistant", "tool", "call", "exchange", "exchange")


@pytest.fixture(scope="module")
def pipe(package):
    return ovgenai.LLMPipeline(package("llama", max_position_embeddings=8192), precision="f32")


def prompt(pipe, messages, **options):
    ids = internal.new_request(pipe, messages, options).planned.ids
    return internal.chat_tokenizer(pipe).text.decode(ids[ids >= 0].tolist(), skip_special_tokens=False)


def conversation(turns):
    """Each turn is a kind and a number of parts. All words are numbered in their order."""
    numbers = count()
    messages = []

    def content(parts):
        return [{"type": "text", "text": f"w{next(numbers)}w"} for _ in range(parts)]

    for kind, parts in turns:
        if kind not in ("call", "exchange"):
            messages.append({"role": kind, "content": content(max(parts, 1)), "tool_call_id": "lost"})
            continue
        ids = [f"call{len(messages)}_{index}" for index in range(1 + parts % 2)]
        calls = [{"id": key, "function": {"name": "weather", "arguments": {"city": f"in_{key}"}}} for key in ids]
        messages.append({"role": "assistant", "content": content(parts // 2), "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": key, "content": content(1)} for key in ids if kind == "exchange"]
    return messages, next(numbers)


@pytest.mark.parametrize("name", TEMPLATES)
@settings(max_examples=int(os.environ.get("OVGENAI_EXAMPLES", 60)))
@given(st.lists(st.tuples(st.sampled_from(TURNS), st.integers(0, 3)), min_size=1, max_size=6), st.sampled_from(EFFORTS))
def test_no_word_is_lost_or_reordered_and_the_answer_is_opened(pipe, name, turns, effort):
    pipe.set_chat_template(TEMPLATES[name])
    messages, words = conversation(turns)
    options = {"tools": TOOLS, "reasoning_effort": effort}
    text = prompt(pipe, messages, **options)
    found = [int(number) for number in re.findall(r"w(\d+)w", text)]
    opening = next((index for index, each in enumerate(messages) if each["role"] not in ("system", "developer")), 0)
    movable = sum(len(each["content"]) for each in messages[:opening])  # Mistral's puts the system prompt last
    assert sorted(found) == list(range(words))
    assert [number for number in found if number >= movable] == list(range(movable, words))
    assert all(f"in_{call['id']}" in text for each in messages for call in each.get("tool_calls", ()))
    assert "'type': 'text'" not in text
    assert "Today's." in text
    plain = prompt(pipe, [{"role": "user", "content": "w0w"}], **options)
    if messages[-1]["role"] == "user":
        assert text.endswith(plain.rpartition("w0w")[2].strip()[-10:] + plain[len(plain.rstrip()) :]) or (
            "[/TOOL_RESULTS]" in text[-20:]
        )


def test_what_a_template_takes_is_left_as_it_is(pipe):
    pipe.set_chat_template(own())
    roles = ("assistant", "user", "user", "system", "user")
    expected = "[]" + "".join(f"<|{role}|>Hi" for role in roles) + "<|assistant|>"
    assert prompt(pipe, [{"role": role, "content": "Hi"} for role in roles]) == expected


@pytest.mark.parametrize(("parts", "joined"), [(["One.", "Two."], "One.\nTwo."), (["One ", "two"], "One two")])
def test_text_parts_do_not_touch(pipe, parts, joined):
    pipe.set_chat_template(own())
    assert f"<|user|>{joined}<|" in prompt(pipe, [{"role": "user", "content": parts}])


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ("('low', 'medium', 'xhigh')", ["low", "low", "low", "medium", "xhigh", "xhigh", "xhigh"]),
        ("[reasoning_effort]", ["low", "low", "low", "medium", "high", "high", "high"]),
    ],
)
def test_each_effort_becomes_the_nearest_that_the_template_knows(pipe, levels, expected):
    check = f"reasoning_effort is defined and reasoning_effort not in {levels}"
    pipe.set_chat_template(own(check, before="{{ reasoning_effort }} "))
    asked = [{"role": "user", "content": "Hi"}]
    assert [prompt(pipe, asked, reasoning_effort=effort).split()[0] for effort in EFFORTS] == expected


def test_a_template_that_only_clears_old_reasoning_gets_none_added(pipe):
    pipe.set_chat_template(own(content="turn.content.split('</think>')[-1].replace('<think>', '')"))
    assert prompt(pipe, [{"role": "user", "content": "Hi"}], thinking=False).endswith("<|assistant|>")


def test_a_picture_in_a_result_reaches_a_template_that_shows_only_the_users(package):
    pipe = ovgenai.VLMPipeline(package("idefics3"), precision="f32")
    shown = "{% for part in turn.content %}{{ part.text or ('<image>' if turn.role == 'user' else '') }}{% endfor %}"
    pipe.set_chat_template(own(content="''").replace("{{ '' }}", shown))
    messages, _ = conversation([("user", 1), ("exchange", 0)])
    messages[-1]["content"].append({"type": "image", "image": picture(40, 40)})
    assert len(internal.new_request(pipe, messages, {}).planned.media) == 1
