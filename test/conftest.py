import os
from pathlib import Path

import pytest
from hypothesis import settings

DATA = Path(os.environ.get("SCENEFLOW_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

# Triton reads this when it is imported, which torch may do at any time. `make gpu-check` sets it to 0.
os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def existing(folder):
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent; SCENEFLOW_TEST_DATA names the folder of real test data")
    return folder


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    return existing(DATA)


@pytest.fixture(scope="session")
def specs():
    """The folder of the networks' parity vectors and checkpoint layouts."""
    return existing(DATA.parent / "specs")


@pytest.fixture(scope="session", autouse=True)
def no_installed_weights(tmp_path_factory):
    """The developer's own weights must not change what `auto` chooses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCENEFLOW_WEIGHTS", str(tmp_path_factory.mktemp("weights")))
        yield
