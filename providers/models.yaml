# These two generate on your machine. They need the `models` extra, and no key.
smol-135m:
  provider: transformers
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  params: {max_tokens: 40}
smol-360m:
  extends: smol-135m
  model: HuggingFaceTB/SmolLM2-360M-Instruct

# Their answers to the helpdesk suite, recorded, so that it runs without torch.
recorded-135m:
  provider: recorded
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  path: datasets/helpdesk_answers.jsonl
  column: smol-135m
recorded-360m:
  extends: recorded-135m
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  column: smol-360m

# A hosted model reads OPENAI_API_KEY from .env:
# large: {provider: openai, model: gpt-5.5, params: {max_tokens: 200}}
