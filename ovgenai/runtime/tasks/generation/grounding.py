"""Finds the boxes that answers give for their prompt's last picture."""

from ovgenai.media.images import Picture
from ovgenai.media.video import Video
from ovgenai.runtime.multimodal.budget import PlannedVisual
from ovgenai.runtime.request.results import DecodedResults, placed
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


def with_boxes(result: DecodedResults, prompt: PlannedPrompt, tokenizer: TextTokenizer) -> DecodedResults:
    """Adds the answers' boxes to a result.

    They are read from the tokens, since the text leaves out the special ones that most families write boxes with.
    """
    result.boxes = [[] for _ in result.texts]
    last = next((item for item, _ in reversed(prompt.media) if isinstance(item, PlannedVisual)), None)
    if not (last and (form := last.modalities.pictures.boxes)) or isinstance(last.visual, Video):
        return result
    picture = last.visual if isinstance(last.visual, Picture) else None
    for boxes, tokens in zip(result.boxes, result.token_ids, strict=True):
        answer = tokenizer.decode(tokens, skip_special_tokens=False).rpartition("</think>")[2]
        boxes += [placed(label, box, last.visual.size, picture) for label, box in form.shares(answer, last.plan)]
    if picture and any(result.boxes):
        result._picture = picture.cut_from[0] if picture.cut_from else picture
    return result
