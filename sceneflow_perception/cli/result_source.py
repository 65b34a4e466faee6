"""Results for the commands that take either an input recording or a bag that already holds them."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sceneflow_perception.cli.replay_options import settings_from, topics_from
from sceneflow_perception.cli.span_options import span_from
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import Recording
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.io.results import choose_namespace, read_results, result_namespaces
from sceneflow_perception.settings.specs import node_name
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings


@dataclass
class ResultSource:
    results: Iterator[Result]
    estimator: str
    facts: dict[str, Any] = field(default_factory=dict)
    replay: Replay | None = None
    with_points: bool = True
    """False if the results were recorded without their cloud."""


def open_source(recording: Recording, arguments: argparse.Namespace, progress: bool = True) -> ResultSource:
    """The recorded results if there are any; else, or if a flag says how to estimate, those of a replay."""
    flags = [*topics_from(arguments).values(), *(getattr(arguments, each.name) for each in Settings.parameters())]
    estimates, node = any(flag is not None for flag in flags), arguments.node
    if estimates and node:
        raise SceneFlowError("--node takes recorded results, which topics and settings cannot change; leave one out")
    if arguments.mode and not node:
        node = f"/{node_name(arguments.mode)}"
        estimates |= node not in result_namespaces(recording)
    if not estimates and (namespace := choose_namespace(recording, node)) is not None:
        made_by = recording.metadata if "estimator" in recording.metadata else {}
        facts = {"results": f"recorded under {namespace}"}
        facts |= {
            fact: made_by[key] for fact, key in (("device", "device"), ("scale", "scale_source")) if key in made_by
        }
        results = read_results(recording, namespace, span=span_from(arguments))
        with_points = f"{namespace}/scene_flow" in recording.topics
        return ResultSource(results, made_by.get("estimator", namespace), facts, with_points=with_points)
    replay = Replay(recording, settings_from(arguments, recording), topics_from(arguments), span_from(arguments))
    choice = replay.pipeline.choice
    facts = {"device": choice.device} | ({"weights": str(choice.weights)} if choice.weights else {})
    return ResultSource(replay.results(progress), choice.name, facts, replay)
