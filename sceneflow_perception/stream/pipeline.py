"""Messages in, results out: the steps that the live nodes and replay share."""

import time
from collections.abc import Callable, Mapping

from sceneflow_perception.stream.health import Health
from sceneflow_perception.stream.intake import Intake
from sceneflow_perception.stream.observation import Observer
from sceneflow_perception.stream.rig import Rig
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.stream.worker import Worker


class Pipeline:
    """Two halves that may run on different threads, and the health of both.

        for window in pipeline.intake.add("image", message):  # microseconds
            result = pipeline.worker.process(window)  # a live node passes on only the newest window

    `topics` names the topic of each role, for messages to the user and to tell rectified images from raw ones.
    `hold_ns` delays every image so that late messages still count, which suits replay. `clock` gives seconds.
    Bad settings, calibration files and weights raise SceneFlowError here. Show `warnings` to the user.
    """

    def __init__(
        self,
        settings: Settings,
        topics: Mapping[str, str] | None = None,
        *,
        hold_ns: int = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        topics = dict(topics or {})
        self.settings = settings
        self.rig = Rig(settings, topics.get("image", ""))
        self.choice = settings.choose_estimator()
        self.warnings = self.choice.warnings
        self.health = Health(settings, topics, clock)
        self.health.describe("estimator", self.choice.name)
        self.health.describe("device", self.choice.device)
        self.intake = Intake(settings, self.rig, self.health, self.choice.window_size, hold_ns)
        self.worker = Worker(self.choice, settings, Observer(settings, self.rig, self.health), self.health)
