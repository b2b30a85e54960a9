"""granite-docling in small: Idefics3 with a vocabulary in which DocTags are special tokens."""

from functools import partial

import transformers as tf
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support import tiny, vocabularies

ELEMENTS = ["text", "otsl", "picture", "chart", "formula", "title", "paragraph", "caption", "footnote", "code"]
ELEMENTS += ["list_item", "page_header", "page_footer", "checkbox_selected", "checkbox_unselected", "document_index"]
ELEMENTS += [f"section_header_level_{level}" for level in range(1, 7)]


def vocabulary():
    """As in the released one, a box's side takes four tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([*vocabularies.SENTENCES, "".join(f"<loc_{n}>" for n in range(501))], trainer)
    tags = [f"<{end}{name}>" for name in (*ELEMENTS, "doctag", "unordered_list") for end in ("", "/")]
    tags += [f"<{name}>" for name in ("fcel", "ecel", "lcel", "ched", "nl")]
    tags += [token.content for token in vocabularies.smol().added_tokens_decoder.values()]
    tokenizer.add_special_tokens([AddedToken(tag, normalized=False, special=True) for tag in tags])
    return tf.GPT2TokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|im_start|>",
        eos_token="<end_of_utterance>",
        pad_token="<|im_end|>",
        additional_special_tokens=["<fake_token_around_image>", "<image>"],
        chat_template=vocabularies.SMOL_TEMPLATE,
    )


OTHERS = {"docling": partial(tiny.idefics3, "idefics3", vocabulary=vocabulary)}
