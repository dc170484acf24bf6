"""A loss: the focal loss of Lin et al. (2017), which weighs hard queries more.

gistbench train --arch tabswift --loss examples/own_loss.py:focal --minutes 2 --out runs/focal
"""

from torch import Tensor


def focal(logits: Tensor, targets: Tensor) -> Tensor:
    """Both are (queries, classes), of one table. A row of targets sums to one."""
    log_p = logits.log_softmax(dim=-1)
    return -(targets * (1 - log_p.exp()) ** 2 * log_p).sum(dim=-1).mean()
