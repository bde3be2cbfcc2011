"""A long run of one node with all its doors in use, before an origin that misbehaves.

`scripts/soak-node` starts it. The node's tiers are far smaller than the files, so it evicts all the time.

- **Load.** Each door has a process of clients, whose actions `doors.py` lists. All read the same files, and
  those that the other doors write. The whole run is paced to a third of a core.
- **Origin.** It overwrites about two files a second, mostly those that are read most. It fails 3% of its
  replies, with a 500, a 503, a reset, a truncated body, or a stall of up to 40 s.
- **Reads.** All bytes of one reply or one open file must be of one version that the origin has had. How old
  that version may be is left to the filesystem's model test, which owns the clock.
- **Writes.** The origin checks each body that it is sent. When a write is acknowledged, the origin must
  have it, and the writer must read it back.
- **Leaks.** The node's memory, threads and descriptors must not grow in the last third of the run. After the
  clients have gone, it must have no plan or upload left, and must lend its memory again. The
  allocator's pool is still growing in the first minutes, so a very short run may fail on memory alone.
- **Work.** Every action of every door must have succeeded, and few may be refused. No check asks for a rate,
  so a busy machine only makes the counts smaller.

`--corrupt` tests the checks: the origin flips bits in replies, and drops writes that it acknowledges. The run
goes on until every door has noticed both, and exits with 1. If one has not by the end, it exits with 3.
"""
