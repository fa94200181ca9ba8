"""DeepEval only scores, so a plain AsyncOpenAI loop gets the answers. Argument: the base URL."""

import asyncio
import json
import sys
from pathlib import Path

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase
from openai import AsyncOpenAI


async def answer_all(rows: list[dict[str, str]]) -> list[LLMTestCase]:
    client, slots = AsyncOpenAI(base_url=sys.argv[1], api_key="none"), asyncio.Semaphore(64)

    async def answer(row: dict[str, str]) -> LLMTestCase:
        async with slots:
            messages = [{"role": "user", "content": row["input"]}]
            reply = await client.chat.completions.create(model="m", messages=messages)
        output = reply.choices[0].message.content
        return LLMTestCase(input=row["input"], actual_output=output, expected_output=row["target"])

    return await asyncio.gather(*map(answer, rows))


cases = asyncio.run(answer_all(list(map(json.loads, Path("cases.jsonl").read_text().splitlines()))))
results = evaluate(
    cases,
    [ExactMatchMetric()],
    async_config=AsyncConfig(run_async=False),
    cache_config=CacheConfig(write_cache=False),
    display_config=DisplayConfig(show_indicator=False, print_results=False),
).test_results
print("score", sum(result.success for result in results) / len(results))
