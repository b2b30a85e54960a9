"""The pipelines' base classes: default configs and profiles; for generation, also loading, chat and requests."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from ovgenai.errors import InputError
from ovgenai.package.manifest import GENERATION, InMemory, Package
from ovgenai.pipelines.closing import Closable
from ovgenai.pipelines.draft_models import open_draft_model
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.decoding.schema.reading import Schema
from ovgenai.runtime.engine.scheduler_config import SchedulerConfig
from ovgenai.runtime.multimodal.attachments import Attachment
from ovgenai.runtime.request.cancellation import CancelEvent, in_thread
from ovgenai.runtime.request.config import Config, GenerationConfig, pop_cancel, resolve_config
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.base import TaskModel
from ovgenai.runtime.tasks.generation.fields import FieldsRequest, goes_by_field
from ovgenai.runtime.tasks.generation.messages import Conversation, Message, place_media, read_history
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt, plan_prompt
from ovgenai.runtime.tasks.generation.request import Request
from ovgenai.runtime.tasks.generation.streaming import Generation
from ovgenai.runtime.text.history import ChatHistory
from ovgenai.runtime.text.tokenizer import Tokenizer

Messages: TypeAlias = ChatHistory | Sequence[Mapping[str, Any]]
Loaded = TypeVar("Loaded", bound=TaskModel)


class TaskPipeline(Closable, Generic[Loaded, Config]):
    _model: Loaded
    _defaults: Config
    generate: Callable[..., Any]

    async def generate_async(self, *arguments: Any, **options: Any) -> Any:
        """`generate` for asyncio. Cancelling the task ends the request."""
        cancel = CancelEvent(pop_cancel(options))
        return await in_thread(partial(self.generate, *arguments, cancel=cancel, **options), cancel.set)

    @property
    def _package(self) -> Package:
        return self._model._package

    def get_generation_config(self) -> Config:
        """A copy: changes count once it is passed to `generate` or `set_generation_config`."""
        return self._resolved(None, {})

    def set_generation_config(self, config: Config | None) -> None:
        self._defaults = self._resolved(config, {})

    def get_profile(self) -> list[dict[str, Any]]:
        """Time by graph node since loading, slowest first. Needs `profile=True` at load."""
        return self._model.compiler.profile()

    def _resolved(self, given: Config | None, options: dict[str, Any]) -> Config:
        return resolve_config(self._defaults, given, options)


class Pipeline(TaskPipeline[GenerationModel, GenerationConfig]):
    """Safe to call from many threads, but for the built-in chat, which is one conversation."""

    _task = GENERATION
    _plan: Callable[..., Generation]
    """Takes the arguments of `generate`, and checks and plans its requests."""

    def __init__(
        self,
        model: Model | Package,
        arguments: Sequence[Any],
        options: dict[str, Any],
        tokenizer: Tokenizer | None = None,
        graphs: InMemory | None = None,
    ) -> None:
        options = keywords(arguments, options)
        if isinstance(options.get("scheduler_config"), SchedulerConfig):
            options |= options.pop("scheduler_config")._as_options()
        defaults, draft = options.pop("generation_config", None), options.pop("draft_model", None)
        package, load = open_model(model, self._task, options, graphs)
        self._model = GenerationModel(package, load, tokenizer._chat if tokenizer else None)
        if draft:
            self._model.draft_with(open_draft_model(draft, options))
        self.set_generation_config(defaults)
        self._chat: list[Message] | None = None

    async def generate_async(self, *arguments: Any, **options: Any) -> Any:
        """`generate` for asyncio. Cancelling the task ends the request."""
        planned = await in_thread(partial(self._plan, *arguments, **options), lambda: None)
        return await planned.run_async()

    def get_tokenizer(self) -> Tokenizer:
        return Tokenizer(self._model.tokenizer)

    def set_chat_template(self, chat_template: str) -> None:
        self.get_tokenizer().set_chat_template(chat_template)

    def set_generation_config(self, config: GenerationConfig | None) -> None:
        self._defaults = self._with_own_stops(self._model.defaults, config, {})

    def start_chat(self, system_message: str = "") -> None:
        """From now on each plain prompt is the next turn of one conversation."""
        self._chat = [Message("system", [system_message])] if system_message else []

    def finish_chat(self) -> None:
        self._chat = None

    def _request(
        self, prompt: str | Messages | PlannedPrompt, config: GenerationConfig | None, options: dict[str, Any]
    ) -> Request:
        options, metrics = dict(options), PerfMetrics(self._model.load_time)
        cancel = CancelEvent(pop_cancel(options))
        config, media = self._configure(config, options)
        schema = None if config.schema is None else Schema.read(config.schema)
        if isinstance(prompt, PlannedPrompt):
            self._model.check_prompt(prompt.ids, len(prompt))
            return Request(self._model, prompt, config, metrics, cancel, schema)
        conversation, chat = self._conversation(prompt, media, config), self._chat
        new_request: Callable[..., Request] = Request
        if schema and goes_by_field(conversation, schema, config) and not self._model.has_extra_outputs:
            plan = partial(plan_prompt, self._model, metrics=metrics)
            new_request = partial(FieldsRequest, conversation=conversation, plan=plan)
        if schema:
            text, tokenizer = schema.instruction, self._model.tokenizer.text
            conversation = conversation.with_text(tokenizer.as_typed(text) if conversation.is_raw else text)
        planned = plan_prompt(self._model, conversation, config, metrics)
        request = new_request(self._model, planned, config, metrics, cancel, schema)
        if chat is not None and isinstance(prompt, str):
            request.on_answer = lambda result: chat.extend([conversation.messages[-1], Message.of(result.message())])
        return request

    def _configure(
        self, config: GenerationConfig | None, options: dict[str, Any]
    ) -> tuple[GenerationConfig, list[Attachment]]:
        """A call's settings, and the media among its keywords."""
        return self._with_own_stops(self._defaults, config, options), []

    def _with_own_stops(
        self, defaults: GenerationConfig, given: GenerationConfig | None, options: dict[str, Any]
    ) -> GenerationConfig:
        """The stops that end the model's turn hold beside the caller's, unless a keyword empties them."""
        config, own = resolve_config(defaults, given, options), self._model.defaults
        if options.get("stop_strings", True):
            config.stop_strings = {*config.stop_strings, *own.stop_strings}
        if options.get("stop_token_ids", True) and config.eos_token_id == own.eos_token_id:
            config.stop_token_ids = {*config.stop_token_ids, *own.stop_token_ids}
        return config

    def _conversation(self, prompt: str | Messages, media: list[Attachment], config: GenerationConfig) -> Conversation:
        if isinstance(prompt, list | tuple):
            return read_history(ChatHistory(prompt), media, config)
        if not isinstance(prompt, str | ChatHistory):
            raise InputError(f"The prompt is a {type(prompt).__name__}; give a string or a list of messages.")
        if isinstance(prompt, ChatHistory) or self._chat is not None:
            media = [attachment.kept() for attachment in media]
        if isinstance(prompt, ChatHistory):
            return read_history(prompt, media, config)
        earlier, modalities = self._chat or [], self._model.modalities
        parts = place_media(prompt, media, modalities.tags if modalities else {}, earlier)
        is_raw = self._chat is None and not (config.apply_chat_template and self._model.tokenizer.templates)
        return Conversation([*earlier, Message("user", parts)], is_raw=is_raw)
