"""`ovgenai speak`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ovgenai.cli import flags, piping
from ovgenai.errors import InputError
from ovgenai.families.speech.languages import NAMES, language_code
from ovgenai.package.files import check_ending, replacing
from ovgenai.pipelines.tts import Text2SpeechPipeline
from ovgenai.runtime.tasks.tts.synthesis import Speech, pieces_of, write_wav
from ovgenai.runtime.tasks.tts.voice import is_saved_voice, voice_sample


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("text", metavar="TEXT", help="or - for standard input")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.wav")
    add = parser.add_argument_group("speaking").add_argument
    add("--language", help="a code or a name, such as de or German (default: auto)")
    add("--voice", type=Path, metavar="FILE", help="a recording to clone, or the .npy file of --save-voice")
    add("--save-voice", type=Path, metavar="FILE.npy", help="keep the speaker's vector of --voice")
    add("--speaker", metavar="NAME", help="one of the checkpoint's own")
    add("--instruct", metavar="TEXT", help="how to speak, for checkpoints that follow instructions")
    add("--max-new-tokens", type=flags.positive, metavar="N", help="for each sentence (default: by its length)")
    flags.add_sampling(add)
    flags.add_fused_decode(flags.add_device(parser))


def main(arguments: Namespace) -> None:
    text = piping.read_text(arguments.text)
    voice = arguments.voice
    _check(arguments, text)
    pipeline = Text2SpeechPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
    options = flags.given(arguments, ("language", "speaker", "instruct")) | flags.config_options(arguments)
    vector = voice if voice is None or is_saved_voice(voice) else pipeline.encode_voice(voice)
    speech = pipeline.stream(text, vector, **options)
    if arguments.save_voice:
        with replacing(arguments.save_voice) as file:
            np.save(file, vector)
    write_wav(arguments.output, _with_progress(speech), speech.rate)
    flags.print_profile(arguments, pipeline)


def _check(arguments: Namespace, text: str) -> None:
    """A slip should not cost a download and an export."""
    pieces_of(text, is_whole=False)
    flags.check_output(arguments.output, arguments.voice)
    check_ending(arguments.output, ("wav",), is_text=False)
    if arguments.language and arguments.language.lower() != "auto" and "dialect" not in arguments.language:
        language_code(arguments.language, NAMES)
    if is_recording := arguments.voice and not is_saved_voice(arguments.voice):
        voice_sample(arguments.voice)
    if arguments.save_voice and not (is_recording and is_saved_voice(arguments.save_voice)):
        raise InputError("--save-voice needs a recording as --voice, and a name that ends with .npy.")


def _with_progress(speech: Speech) -> Iterator[np.ndarray]:
    with tqdm(bar_format="Speaking: {n:.1f} s in {elapsed}", disable=None, leave=False) as bar:
        for chunk in speech:
            bar.update(len(chunk) / speech.rate)
            yield chunk
