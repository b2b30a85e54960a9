"""A Marian package, compiled for its devices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ovgenai.families.translation import Marian
from ovgenai.graphs.seq2seq import SOURCE, SOURCE_MASK
from ovgenai.package.manifest import CROSS_DECODER, SOURCE_ENCODER, Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import ENCODER
from ovgenai.runtime.device.pool import check_finite
from ovgenai.runtime.engine.engine import Sequence
from ovgenai.runtime.engine.prompt import Prompt, TextChunk
from ovgenai.runtime.engine.seq2seq import cross_engine, seq2seq_compiler
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.base import TaskModel
from ovgenai.runtime.tasks.translation.config import TranslationGenerationConfig
from ovgenai.runtime.tasks.translation.vocabulary import Vocabulary
from ovgenai.settings import Settings


class TranslationModel(TaskModel):
    def _load(self, package: Package, options: LoadOptions) -> None:
        family = Marian(package.folder)
        self.decoder_config = package.decoder
        self.compiler = compiler = seq2seq_compiler(package, options)
        with ThreadPoolExecutor() as threads:
            engine = threads.submit(cross_engine, self._read(CROSS_DECODER), compiler, options)
            self.vocabulary = Vocabulary(package.folder, family)
            self._encoder = self._pool(SOURCE_ENCODER, ENCODER, "text encoder")
            self.engine = engine.result()
        settings = Settings.read(self._generation_config)
        self.defaults = TranslationGenerationConfig.of(settings)
        self.defaults.source_language = family.tokenizer_config.get("source_lang", str, "en")
        if self.defaults.eos_token_id == -1:
            self.defaults.set_eos_token_id(family.config.get("eos_token_id", int))
        key = "decoder_start_token_id"
        holder = settings if key in settings else family.config
        self.start = holder.get(key, int)
        if not 0 <= self.start < self.decoder_config.vocab_size:
            raise holder.error(key, f"is {self.start}, but the model has {self.decoder_config.vocab_size} tokens")

    def begin(self, sources: list[list[int]], metrics: PerfMetrics) -> list[Sequence]:
        """Encodes the sources in one call. The sequences must be stepped together."""
        lengths = np.array([len(source) for source in sources])
        attention_mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = np.zeros_like(attention_mask)
        ids[attention_mask == 1] = np.concatenate(sources)
        with metrics.timing("prefill"):
            read = self._encoder.run({"input_ids": ids, "attention_mask": attention_mask})
        check_finite(read, self._encoder.stage)
        prompt = Prompt([TextChunk(np.array([self.start], np.int64))])
        return self.engine.open_batch(prompt, {SOURCE: read, SOURCE_MASK: attention_mask}, len(sources))


def smoke_run(package: Package) -> None:
    model = TranslationModel(package, LoadOptions(precision="f32"))
    end = model.vocabulary.end
    model.engine.step(model.begin([[end, end], [end]], PerfMetrics()))
