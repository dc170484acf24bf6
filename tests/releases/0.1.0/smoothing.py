from dataclasses import replace

from gistbench import sample_task


def smoothed(config, seed, n_rows, n_context, n_features, n_classes):
    task = sample_task(replace(config, arm="hard"), seed, n_rows, n_context, n_features, n_classes)
    return replace(task, targets=0.9 * task.targets + 0.1 / task.targets.shape[1])


smoothed.reusable = True
