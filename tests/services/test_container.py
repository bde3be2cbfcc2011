"""Defaults follow a container's memory limit. A mount namespace shows `weir` the files of one."""

import os
import subprocess

from processes import PATIENCE_SECONDS, find
from product import BINARY

LIMIT = 64 << 20
# The files of cgroup v2 and v1, of which the process's own version counts.
IN_CONTAINER = f"""
mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory || exit 9
echo {LIMIT} > memory.max
echo {LIMIT} > memory/memory.limit_in_bytes
exec "$@"
"""


def test_a_tensor_may_take_half_of_the_containers_memory(tmp_path):
    graph = tmp_path / "graph.pbtxt"
    tensor = f"dtype: DT_UINT8 tensor_shape {{ dim {{ size: {LIMIT // 2 + 1} }} }} int_val: 1"
    graph.write_text(
        f"node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}"
    )
    user = ["--map-root-user"] if os.geteuid() else []
    command = [find("unshare"), "--mount", *user, "sh", "-c", IN_CONTAINER, "sh", BINARY, "inspect", graph]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert f"over the tensor size limit of {LIMIT // 2} " in done.stderr
