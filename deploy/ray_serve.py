"""ovgenai's server on Ray Serve, with one pipeline in each replica. It needs `pip install ".[serve,ray]" "ray[serve]"`.

    serve run deploy.ray_serve:build model=HuggingFaceTB/SmolVLM-256M-Instruct replicas=2

Clients that are not on this machine also need `host=NAME`, the name that they call it by, and OVGENAI_API_KEY.
"""

import os
from typing import Any

from ray import serve

import ovgenai
from ovgenai.server.app import create_app
from ovgenai.server.policy import Policy


def build(arguments: dict[str, str]) -> serve.Application:
    model, threads = arguments["model"], int(arguments.get("threads", 1))
    policy = Policy(api_key=os.environ.get("OVGENAI_API_KEY"), hosts=[arguments.get("host", "localhost")])

    def application() -> Any:
        return create_app({model: ovgenai.VLMPipeline(model, threads=threads, progress=False)}, policy)

    return serve.deployment(
        serve.ingress(application)(),
        name="ovgenai",
        num_replicas=int(arguments.get("replicas", 1)),
        max_ongoing_requests=policy.max_running,
        max_queued_requests=policy.max_queue,
        ray_actor_options={"num_cpus": threads},
    ).bind()
