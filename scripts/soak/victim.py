"""A client that takes a plan, a half-written file and a loan of the node's memory, and waits to be killed.

Its arguments are the URL to borrow from, the URL to write, how much to write, and the URLs to plan. It prints
`lent`, `copied` or `refused`. After a line on stdin, it prints the bytes that it holds, as they are by then.
"""

import errno
import os
import sys

import tensorweir
from soak.loans import borrow_start, lent_bytes
from tensorweir._client import connect


def main() -> None:
    source, target, length, *planned = sys.argv[1:]
    try:
        tensorweir.plan(planned, name="killed")
        file = tensorweir.open(target, "wb")
        file.write(bytes(int(length)))
        connection = connect()
        held = borrow_start(connection, source)
    except OSError as error:
        print("refused" if error.errno in (errno.EIO, errno.ESTALE) else repr(error), flush=True)
    else:
        print("lent" if lent_bytes(held) else "copied", flush=True)
        sys.stdin.readline()
        sys.stdout.buffer.write(b"".join(held))
        sys.stdout.flush()
        os.close(sys.stdout.fileno())
    sys.stdin.read()
    # Reached only if the soak has died. An ordinary exit would close the file, and so publish it.
    os._exit(1)


main()
