"""A real local model, against plain `generate` on one prompt at a time."""

import pytest

transformers = pytest.importorskip("transformers")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France? One word.",
    "Write a long story about a lighthouse keeper who finds a message in a bottle.",
    "Say hi.",
]


def test_batched_answers_equal_single_ones_and_are_reused(project):
    project.models(m={"provider": "transformers", "model": MODEL, "params": {"max_tokens": 12}})
    rows = [{"id": i, "input": text, "reference": "Paris"} for i, text in enumerate(QUESTIONS)]
    project.suite(
        [*rows, {"id": 9, "input": "word " * 9000, "reference": "x"}], metrics=["contains"]
    )
    project.run(status=3)
    *answers, too_long = project.sql(
        "select output, status, input_tokens, output_tokens, error from outputs order by case_id"
    )
    assert "exceed the model's 8192" in too_long[-1]

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    network = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    for question, answer in zip(QUESTIONS, answers, strict=True):
        chat = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        sent = inputs["input_ids"].shape[1]
        new = network.generate(**inputs, max_new_tokens=12, do_sample=False)[0, sent:]
        status = "ok" if new[-1] == tokenizer.eos_token_id else "cut_off"
        assert answer[:4] == (
            tokenizer.decode(new, skip_special_tokens=True),
            status,
            sent,
            len(new),
        )
    assert {answer[1] for answer in answers} == {"ok", "cut_off"}

    project.suite(rows, version="1.1.0")
    assert project.run().outcomes[0].progress.reused == 3
    assert project.one("select distinct model_version from runs").startswith(f"{MODEL}@")


@pytest.mark.large
def test_seeded_samples_differ_from_each_other_and_repeat(project):
    params = {"max_tokens": 8, "temperature": 1.5, "seed": 3}
    project.models(m={"provider": "transformers", "model": MODEL, "params": params})
    project.suite([{"input": QUESTIONS[1]}], metrics=[], samples=3)
    project.run()
    project.run(fresh=True)
    first, second = project.column(
        "select list(output order by sample) from outputs group by run_id"
    )
    assert first == second
    assert len(set(first)) == 3


def test_a_model_that_cannot_generate_ends_the_run(project):
    pytest.importorskip("tiny_models").gpt2(project.root / "tiny")
    params = {"max_tokens": 4, "no_such_option": 1}
    project.models(
        m={"provider": "transformers", "model": "tiny", "params": params, "batch_size": 2}
    )
    project.suite([{"input": text} for text in "abcde"], metrics=[])
    assert "no_such_option" in project.run(status=3).failures["qa@1.0.0 m"]
