import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def own_home(tmp_path_factory):
    """The default cache is under the home folder, which tests must neither read nor fill."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public datasets that the project may test on but not redistribute."""
    folder = Path(os.environ.get("BRAINNB_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"No real test data in {folder}. Set BRAINNB_TEST_DATA to their folder.")
    return folder.resolve()
