from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate


@task
def bench(cache: bool) -> Task:
    return Task(dataset=json_dataset("cases.jsonl"), solver=generate(cache=cache), scorer=exact())
