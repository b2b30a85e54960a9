"""Boxes in an answer are given in the pixels of the caller's picture."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.media.framing import Framing
from ovgenai.media.images import open_picture
from ovgenai.pipelines import internal
from ovgenai.runtime.request.results import placed
from tests.support.scripts import script

WHITE = np.full((200, 400, 3), 255, np.uint8)
ANSWERS = {
    "qwen2_vl": "<|object_ref_start|>text<|object_ref_end|><|box_start|>(250,500),(500,1000)<|box_end|>",
    "qwen2_5_vl": '[{{"bbox_2d": [{quarter}, {middle}, {half}, 9999], "label": "text"}}, {{"bbox_2d": [1]}}]',
    "qwen3_vl": '```json\n[{{"label": "text", "bbox_2d": [250, 500, 500, 1000]}}]\n```',
    "docling": "<doctag><text><loc_125><loc_250><loc_250><loc_500>Words</text></doctag>",
}


@pytest.mark.parametrize("name", ANSWERS)
def test_each_familys_boxes(vlm, monkeypatch, name):
    pipe = vlm(name)
    width, height = map(int, pipe.plan([WHITE], max_visual_tokens=40)[0].resized[-1].split("x"))
    answer = ANSWERS[name].format(quarter=width / 4, half=width / 2, middle=height / 2)
    script(monkeypatch, internal.chat_tokenizer(pipe).text, pipe.get_generation_config().eos_token_id)(answer)
    result = pipe.generate("Where?", [WHITE], max_visual_tokens=40, max_new_tokens=200)
    assert result.boxes == [[("text", 100, 100, 200, 200)]]
    drawn = np.asarray(result.draw_boxes())
    assert ((drawn[150, 100] < 255).any(), (drawn[150, 150] == 255).all(), (WHITE == 255).all()) == (True, True, True)
    assert "<img" in result._repr_html_()
    with pytest.raises(ovgenai.InputError, match="no boxes"):
        pipe.generate("Where?", max_new_tokens=1).draw_boxes()


@given(
    st.sampled_from([0, 90, 180, 270, -90]),
    st.integers(0, 9),
    st.integers(0, 9),
    st.integers(10, 19),
    st.integers(10, 19),
)
def test_a_box_is_followed_back_through_turning_and_cropping(rotate, left, top, x, y):
    pixels = np.dstack([*np.indices((20, 30)), np.zeros((20, 30))]).astype(np.uint8)
    framed = Framing(rotate, (left, top, 20, 20)).picture(open_picture(pixels))
    (height, width), (x, y) = framed.size, (x - left, y - top)
    row, column, _ = framed.load()[y, x]
    box = placed("", [x / width, y / height, (x + 1) / width, (y + 1) / height], framed.size, framed)
    assert box[1:] == (column, row, column + 1, row + 1)
