"""Tells a running `weir` how long each step of a job waits for data, so that it can say why.

    for batch in tensorweir.watch(loader):
        loss = train(batch)
        tensorweir.report(loss=loss.item())

Nothing here raises into the job or waits for the network, whatever becomes of `weir`.
"""

from ._watch import Watched, report, watch

__all__ = ["Watched", "report", "watch"]
