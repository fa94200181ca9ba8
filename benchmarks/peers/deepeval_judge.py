"""G-Eval on recorded answers, with its steps given: one call a case. Argument: the base URL."""

import json
import sys
from pathlib import Path

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import GEval
from deepeval.models import DeepEvalBaseLLM
from deepeval.test_case import LLMTestCase, LLMTestCaseParams
from openai import AsyncOpenAI

client = AsyncOpenAI(base_url=sys.argv[1], api_key="none")


class Judge(DeepEvalBaseLLM):
    """One shared client. The mock echoes what follows the last ANSWER:, which is the verdict."""

    def load_model(self) -> None:
        pass

    def get_model_name(self) -> str:
        return "m"

    def generate(self, prompt: str, schema: object = None) -> str:
        raise NotImplementedError

    async def a_generate(self, prompt: str, schema: object = None) -> str:
        messages = [{"role": "user", "content": prompt + 'ANSWER: {"score": 9, "reason": "Fine."}'}]
        reply = await client.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
metric = GEval(
    name="right",
    evaluation_steps=["Is the output right?"],
    evaluation_params=[LLMTestCaseParams.INPUT, LLMTestCaseParams.ACTUAL_OUTPUT],
    model=Judge(),
)
evaluate(
    [LLMTestCase(input=row["input"], actual_output=row["target"]) for row in rows],
    [metric],
    async_config=AsyncConfig(max_concurrent=64, throttle_value=0),
    cache_config=CacheConfig(write_cache=False),
    display_config=DisplayConfig(show_indicator=False, print_results=False),
)
