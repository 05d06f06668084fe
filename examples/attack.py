"""An attack: one long gradient step from each of several random starts. It serves any threat that has a gradient.

pc-adv check examples.attack:ManyStarts
pc-adv evaluate robust --data modelnet40 --limit 100 --attack 'examples.attack:ManyStarts#starts=20'
pc-adv audit robust --data modelnet40 --limit 100 --quick --attack examples.attack:ManyStarts
"""

from dataclasses import dataclass

import numpy as np

import pc_adv


@dataclass(frozen=True, kw_only=True)
class ManyStarts(pc_adv.Attack):
    name, title = "many-starts", "One step from {starts} starts"
    needs_gradient = True

    starts: int = 10

    def search(self, task: pc_adv.Task) -> np.ndarray:
        best = task.start()
        record = task.margins(best)
        for number in range(self.starts):
            start = task.random_start(number)
            tried = task.project(start + task.threat.epsilon * np.asarray(task.threat.direction(task.gradient(start))))
            margins = task.margins(tried)
            is_better = margins > record
            best[is_better], record[is_better] = tried[is_better], margins[is_better]
        return best
