"""Which clients use each door, and how often they take each action."""

import os
import signal
import threading
from typing import NamedTuple

from soak.client import Client, Context
from soak.dashboard import DashboardClient
from soak.endpoint import EndpointClient
from soak.mount import MountClient
from soak.python_package import PythonClient


class Group(NamedTuple):
    kind: type[Client]
    clients: int
    pause_seconds: float
    mix: dict[str, int]
    """The names of the client's methods, and how many turns of a round each takes."""


_ENDPOINT_MIX = {
    "read_whole": 15,
    "read_range": 22,
    "head": 6,
    "list_pages": 1,
    "write": 2,
    "abandon_write": 1,
    "hang_up": 3,
}
_MOUNT_MIX = {
    "read_whole": 20,
    "read_parts": 24,
    "list_folder": 1,
    "write_in_order": 2,
    "write_in_any_order": 2,
}
_PYTHON_MIX = {
    "read": 20,
    "read_many": 6,
    "open_and_read": 12,
    "write": 3,
    "read_dataset": 3,
    "follow_plan": 1,
    "abandon_plan": 1,
}
DOORS = {
    "endpoint": [Group(EndpointClient, 8, 0.1, _ENDPOINT_MIX), Group(EndpointClient, 4, 0.5, {"stall": 1})],
    "mount": [
        Group(MountClient, 6, 0.1, _MOUNT_MIX),
        Group(MountClient, 1, 0.5, {"read_slowly": 1, "write_multipart": 1}),
    ],
    "python": [
        Group(PythonClient, 5, 0.1, _PYTHON_MIX),
        Group(PythonClient, 1, 0.5, {"read_slowly": 1, "write_multipart": 1}),
        Group(PythonClient, 1, 0.5, {"be_killed": 1}),
    ],
    "dashboard": [Group(DashboardClient, 1, 0.5, {"poll": 1})],
}


def use_door(door: str, context: Context) -> None:
    """Runs a door's clients until the run is over.

    It needs a process of its own. Beside the origin, a call that waits for the mount with Python's lock held
    would deadlock, and the Python door's children would inherit the files that are open in the mount.
    """
    # Ctrl-C is for the main process, which then ends the run.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    context.node.adopt_environment()
    # The dashboard is then asked about several jobs.
    os.environ["WEIR_JOB"] = door
    groups = [group for group in DOORS[door] for _ in range(group.clients)]
    threads = [
        threading.Thread(target=group.kind(context, door, index).run, args=(group.mix, group.pause_seconds))
        for index, group in enumerate(groups)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
