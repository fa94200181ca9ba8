"""An example of a project's own metric. Any file in this folder can register one."""

from squer_assets import Batch, Metric, register_metric


@register_metric
class Brief(Metric):
    """The output has at most `max_words` words."""

    name = "brief"
    needs = ()

    max_words: int = 10

    def compute(self, batch: Batch) -> list[bool]:
        return [len(output.split()) <= self.max_words for output in batch.outputs]
