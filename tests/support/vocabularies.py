"""Small BPE tokenizers with each family's special tokens and chat format."""

import json

import transformers as tf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

SENTENCES = [
    "User: What is this? Describe the picture in one word.\n\nAssistant: It is a red circle and a blue square.",
    "system\nYou are a helpful assistant.\nuser\nWhat is in these pictures?\nassistant\nThey show a cat on the table.",
    "The quick brown fox jumps over the lazy dog, then waits by the river until the evening comes.",
    "Compare the first image with the second, and tell me what happens in the video after 12 seconds.",
    "Un café très chaud, schöne Grüße, 写真を見てください 🙂",
]

SMOL_TEMPLATE = """\
{{- '<|im_start|>' -}}
{%- for turn in messages -%}
  {%- set parts = [{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content -%}
  {{- turn.role | capitalize ~ (':' if parts[0].type == 'image' else ': ') -}}
  {%- for part in parts if part.type in ('text', 'image') -%}
    {{- part.text if part.type == 'text' else '<image>' -}}
  {%- endfor -%}
  {{- '<end_of_utterance>\\n' -}}
{%- endfor -%}
{{- 'Assistant:' if add_generation_prompt else '' -}}
"""

QWEN_VL_TEMPLATE = """\
{%- set seen = namespace(pictures=0, videos=0) -%}
{%- if messages[0].role != 'system' -%}
  {{- '<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' -}}
{%- endif -%}
{%- for turn in messages -%}
  {{- '<|im_start|>' ~ turn.role ~ '\\n' -}}
  {%- for part in ([{'text': turn.content}] if turn.content is string else turn.content) -%}
    {%- if part.type == 'image' or 'image' in part or 'image_url' in part -%}
      {%- set seen.pictures = seen.pictures + 1 -%}
      {{- 'Picture ' ~ seen.pictures ~ ': ' if add_vision_id else '' -}}
      {{- '<|vision_start|><|image_pad|><|vision_end|>' -}}
    {%- elif part.type == 'video' or 'video' in part -%}
      {%- set seen.videos = seen.videos + 1 -%}
      {{- 'Video ' ~ seen.videos ~ ': ' if add_vision_id else '' -}}
      {{- '<|vision_start|><|video_pad|><|vision_end|>' -}}
    {%- elif 'text' in part -%}
      {{- part.text -}}
    {%- endif -%}
  {%- endfor -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' -}}
"""

# Like the released ones, the templates of text models fail on content that is a list.
QWEN_TEMPLATE = """\
{%- set default = [{'role': 'system', 'content': 'You are a helpful assistant.'}] -%}
{%- for turn in ([] if messages[0].role == 'system' else default) + messages -%}
  {{- '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' -}}
"""

LLAMA_TEMPLATE = """\
{%- macro header(role) -%}{{- '<|start_header_id|>' + role + '<|end_header_id|>\\n\\n' -}}{%- endmacro -%}
{{- bos_token -}}
{%- for turn in messages -%}
  {{- header(turn.role) + turn.content.strip() + '<|eot_id|>' -}}
{%- endfor -%}
{{- header('assistant') if add_generation_prompt else '' -}}
"""

MISTRAL_TEMPLATE = """\
{%- set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' -%}
{{- bos_token -}}
{%- for turn in messages[1 if system else 0:] -%}
  {%- if turn.role != loop.cycle('user', 'assistant') -%}
    {{- raise_exception('User and assistant must take turns.') -}}
  {%- elif turn.role == 'user' -%}
    {{- '[INST]' + (system if loop.last else '') + turn.content + '[/INST]' -}}
  {%- else -%}
    {{- turn.content + eos_token -}}
  {%- endif -%}
{%- endfor -%}
"""

PHI3_TEMPLATE = """\
{%- for turn in messages -%}
  {{- '<|' + turn.role + '|>\\n' + turn.content + '<|end|>\\n' -}}
{%- endfor -%}
{{- '<|assistant|>\\n' if add_generation_prompt else eos_token -}}
"""

GEMMA_TEMPLATE = """\
{{- bos_token -}}
{%- for turn in messages -%}
  {%- set role = 'model' if turn.role == 'assistant' else turn.role -%}
  {{- '<start_of_turn>' + role + '\\n' + turn.content | trim + '<end_of_turn>\\n' -}}
{%- endfor -%}
{{- '<start_of_turn>model\\n' if add_generation_prompt else '' -}}
"""


def train(controls, split=None, bos=None):
    """Special tokens follow the learned ones. `split` replaces GPT-2's word pattern; `bos` starts every encoding."""
    tokenizer = Tokenizer(models.BPE())
    first = pre_tokenizers.Split(Regex(split), "isolated") if split else pre_tokenizers.Digits(individual_digits=True)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not split)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=460, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(SENTENCES, trainer)
    tokenizer.add_special_tokens([AddedToken(token, normalized=False, special=True) for token in controls])
    return starting_with(bos, tokenizer)


def starting_with(bos, tokenizer):
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", pair=f"{bos} $A {bos} $B", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    return tokenizer


def sentencepiece(controls, *, prefix_space):
    """As transformers converts SentencePiece models: a mark for the space, and bytes for unknown characters."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator(SENTENCES[:-1], trainers.BpeTrainer(vocab_size=200, show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    pieces = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocab, merges = {piece: index for index, piece in enumerate(pieces)}, list(map(tuple, learned["merges"]))
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    marking = [normalizers.Prepend("▁")] * prefix_space + [normalizers.Replace(" ", "▁")]
    unmarking = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.normalizer = normalizers.Sequence(marking)
    tokenizer.decoder = decoders.Sequence(unmarking + [decoders.Strip(" ", left=1)] * prefix_space)
    tokenizer.add_special_tokens(controls)
    return tokenizer


def smol():
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    extra = ["<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    return tf.GPT2TokenizerFast(
        tokenizer_object=train(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<global-img>", *tiles, *extra]),
        bos_token="<|im_start|>",
        eos_token="<end_of_utterance>",
        pad_token="<|im_end|>",
        additional_special_tokens=extra,
        chat_template=SMOL_TEMPLATE,
    )


def qwen(template=QWEN_TEMPLATE):
    spans = [f"<|{name}_{end}|>" for name in ("im", "object_ref", "box", "quad", "vision") for end in ("start", "end")]
    extra = [*spans, "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>"]
    backend = train(["<|endoftext|>", *extra], split=PRETOKENIZE_REGEX)
    backend.normalizer = normalizers.NFC()
    backend.post_processor = processors.ByteLevel(add_prefix_space=False, trim_offsets=False, use_regex=False)
    return tf.Qwen2TokenizerFast(
        tokenizer_object=backend,
        unk_token=None,
        eos_token="<|im_end|>",
        additional_special_tokens=extra,
        chat_template=template,
    )


def with_bos(bos, eos, others, template):
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=train([bos, eos, *others], split=PRETOKENIZE_REGEX, bos=bos),
        bos_token=bos,
        eos_token=eos,
        model_input_names=["input_ids", "attention_mask"],
        chat_template=template,
    )


def llama():
    """The format of Llama 3."""
    others = ["<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>"]
    return with_bos("<|begin_of_text|>", "<|eot_id|>", others, LLAMA_TEMPLATE)


def mistral():
    """The format of Mistral NeMo, without tools."""
    return with_bos("<s>", "</s>", ["<unk>", "[INST]", "[/INST]"], MISTRAL_TEMPLATE)


def gpt2():
    """It has no chat template."""
    return tf.GPT2TokenizerFast(tokenizer_object=train(["<|endoftext|>"]))


def phi3():
    """Its special tokens swallow the white space after them."""
    roles = [f"<|{name}|>" for name in ("system", "user", "assistant", "end")]
    controls = ["<s>", "<|endoftext|>", *(AddedToken(role, rstrip=True, normalized=False) for role in roles)]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=sentencepiece(controls, prefix_space=True),
        bos_token="<s>",
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        model_input_names=["input_ids", "attention_mask"],
        chat_template=PHI3_TEMPLATE,
    )


def gemma(template=GEMMA_TEMPLATE, marks=None):
    controls = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>", *(marks or {}).values()]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=starting_with("<bos>", sentencepiece(controls, prefix_space=False)),
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<pad>",
        model_input_names=["input_ids", "attention_mask"],
        chat_template=template,
        extra_special_tokens=marks or {},
    )
