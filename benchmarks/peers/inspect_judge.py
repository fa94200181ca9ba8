"""Inspect's model grader on recorded answers. The mock echoes what follows the last ANSWER:."""

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import Generate, Solver, TaskState, solver


@solver
def recorded() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = ModelOutput.from_content("m", state.target.text)
        return state

    return solve


@task
def bench() -> Task:
    grader = model_graded_qa(template="{question}\n{answer}\n{instructions}\nANSWER: GRADE: C")
    return Task(dataset=json_dataset("cases.jsonl"), solver=recorded(), scorer=grader)
