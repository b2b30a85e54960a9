"""What `serve` asks of the pipelines that it loads."""

from fastapi.testclient import TestClient

from ovgenai.cli import build_parser, serve
from ovgenai.server.app import create_app
from ovgenai.server.policy import Policy


def test_cache_sizes_reach_every_model_and_a_draft_model_the_first(package):
    models = {"first": str(package("llama")), "second": str(package("llama")), "third": str(package("bert"))}

    def loaded(*flags):
        arguments = build_parser().parse_args(["serve", *models.values(), *flags])
        loaders = serve._loaders(arguments, Policy(max_running=9))
        return [next(loaders)(model)._model for model in models.values()][:2]

    first, second = loaded("--kv-cache-mb", "1", "--draft-model", models["first"])
    assert (first.drafter is not None, second.drafter) == (True, None)
    assert first.engine.prefix_cache.capacity == second.engine.prefix_cache.capacity == 9
    plain, _ = loaded("--no-cache")
    assert plain.engine.prefix_cache.capacity == 0
    assert second.engine.backend.blocks.capacity < plain.engine.backend.blocks.capacity


def test_the_application_starts_under_a_server_that_sends_lifespan_events():
    with TestClient(create_app({}), base_url="http://localhost") as client:
        assert client.get("/health").json() == {"status": "ok"}
