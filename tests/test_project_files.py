"""Suites, models and prompts: what is refused before any call, and what reaches the model."""

import pytest
from helpers import numbered

SUITE = "version: 1.0.0\ncases: qa.jsonl\nmodels: [m]\nmetrics:\n  - exact_match\n"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("metrics:", "metrcs:", "qa.yaml:4: unknown key 'metrcs'; did you mean 'metrics'?"),
        ("version:", "verison:", "qa.yaml:1: unknown key 'verison'; did you mean 'version'?"),
        ("1.0.0", "1.10", "qa.yaml:1: version: '1.10' is not of the form"),
        (
            "exact_match",
            "exact_mach",
            "qa.yaml:5: unknown metric 'exact_mach'; did you mean 'exact_",
        ),
        ("exact_match", "numeric_match: {tolerence: 1}", "did you mean 'tolerance'?"),
        ("exact_match", "regex: {pattern: '('}", "qa.yaml:5: regex: pattern: not a valid pattern"),
        ("exact_match", "rouge\n  - rouge", "qa.yaml:6: rouge is listed twice"),
        ("[m]", "[mm]", "qa.yaml:3: unknown model 'mm'; did you mean 'm'?"),
        ("[m]", "['opnai:x']", "did you mean 'openai:x'?"),
        ("[m]", "[]", "qa.yaml:3: qa has no models"),
        ("[m]", "['a|b']", "a model's name may hold"),
        ("[m]", "[m]\nmodels: [m]", "qa.yaml:4: not valid YAML: the key 'models' appears twice"),
        ("[m]", "[m", "qa.yaml:4: not valid YAML"),
        (
            "[m]",
            "[m]\nslices: [langauge]",
            "qa.yaml:4: unknown column 'langauge'; did you mean 'lan",
        ),
        ("[m]", "[m]\nbaseline: x", "qa.yaml:4: unknown baseline 'x'"),
        (
            "[m]",
            "[m]\ncolumns: {inptu: a}",
            "qa.yaml:4: unknown key 'inptu'; did you mean 'input'?",
        ),
        ("[m]", "[m]\ncolumns: {input: inpt}", "unknown column 'inpt'; did you mean 'input'?"),
        ("[m]", "[m]\nprompt: '{{ inptu }}'", "qa.yaml:4: unknown column 'inptu'; did you mean"),
        ("[m]", "[m]\nprompt: 'Q: {input}'", "qa.yaml:4: the prompt is the same for every case"),
        ("[m]", "[m]\nprompt: '{{ input'", "qa.yaml:4: not a valid template"),
        ("[m]", "[m]\nprompt: {{ input }}", "quote any {{ template }}"),
        ("[m]", "[m]\nprompt: '{{ input.x }}'", "qa.jsonl:1: cannot fill in the prompt"),
        ("qa.jsonl", "gone.csv", "gone.csv: No such file"),
    ],
)
def test_a_bad_suite_stops_everything_before_any_call(served, service, old, new, expected):
    served.suite(numbered(2), name="a_good_one")
    served.cases([{**row, "language": "en"} for row in numbered(2)])
    served.write("datasets/qa.yaml", SUITE.replace(old, new))
    assert expected in served.refusal()
    assert service.requests == []
    assert not list(served.root.glob("datasets/*.lock"))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"provider": "opnai"}, "models.yaml:1: unknown provider 'opnai'; did you mean 'openai'?"),
        ({"provider": "openai", "modle": "x"}, "models.yaml:3: unknown key 'modle'; did you mean"),
        ({"provider": "openai", "model": "x"}, "OPENAI_API_KEY is not set"),
        ({"provider": "openai", "model": "x", "api_key": "k"}, "keep the key in .env"),
        ({"provider": "openai", "model": "x", "params": {"n": 2}}, "set `samples`"),
        ({"provider": "openai", "model": "x", "base_url": "localhost:1"}, "expected an address"),
        ({"extends": "m"}, "a circle of extends"),
        ({"provider": "python", "function": "absent:f"}, "cannot import absent"),
        ({"provider": "recorded", "column": "outptu"}, "unknown column 'outptu'"),
        ({"model": "x"}, "a model needs `provider:`"),
    ],
)
def test_a_bad_model_is_refused(project, entry, expected):
    project.models(m=entry)
    project.suite(numbered(2))
    assert expected in project.refusal()


def test_a_case_without_input_is_named(served):
    served.suite([{"input": "a", "reference": "a"}, {"input": " ", "reference": "b"}])
    assert "qa.jsonl:2: this case has no input" in served.refusal()


def test_a_misspelt_reference_column_is_named(served):
    served.suite([{"input": "a", "refrence": "a"}])
    assert "did you mean 'refrence'? (exact_match needs it" in served.refusal()


def test_yaml_words_stay_text(project, service):
    project.write(
        "providers/models.yaml",
        f"no:\n  provider: openai\n  model: m\n  base_url: {service.origin}/v1\n  version: 1.10\n"
        "  params: {stop: [no, 12:30, 042], temperature: 1e-3, logprobs: true}\n",
    )
    project.cases([{"input": "a", "reference": "a", "on": "no"}])
    project.write("datasets/qa.yaml", SUITE.replace("[m]", "[no]\nslices: [on]"))
    result = project.run()
    assert project.one("select model, slice_value from slices where slice = 'on'") == ("no", "no")
    assert result.outcomes[0].plan.cell.provider.version == "1.10"
    sent = service.requests[0].body
    assert (sent["stop"], sent["temperature"]) == (["no", "12:30", "042"], 0.001)


def test_template_syntax_in_a_case_reaches_the_model_unchanged(served, service):
    text = "Explain {{ 6*9 }} and {# and {answer} <b>&"
    served.suite([{"input": text, "reference": "x"}], prompt="Q: {{ input }}", system="Be {brief}.")
    served.run()
    assert service.requests[0].body["messages"] == [
        {"role": "system", "content": "Be {brief}."},
        {"role": "user", "content": f"Q: {text}"},
    ]


def test_templates_see_columns_by_role_and_by_name(served, service):
    row = {"Question": "q", "Ticket Topic": "t", "context": ["one", "two"], "reference": "x"}
    prompt = "{{ question }}|{{ input }}|{{ ticket_topic }}|{{ context }}"
    served.suite([row], columns={"input": "Question"}, prompt=prompt)
    served.run()
    assert service.requests[0].prompt == "q|q|t|one\n\ntwo"


def test_a_variant_wraps_the_last_turn_of_a_chat(project, service):
    turns = [("system", "Own."), ("user", "a"), ("assistant", "b"), ("user", "c")]
    project.models(
        base=service.model(params={"seed": 1, "temperature": 1}),
        m={"extends": "base", "system": "Terse.", "prompt": "<{{ input }}>", "params": {"seed": 2}},
    )
    chat = [{"role": role, "content": text} for role, text in turns]
    project.suite([{"input": chat, "reference": "x"}], system="Replaced.")
    project.run()
    sent = service.requests[0].body
    assert [turn["content"] for turn in sent["messages"]] == ["Terse.\n\nOwn.", "a", "b", "<c>"]
    assert project.one("select temperature, seed from scores") == (1, 2) == (1, sent["seed"])


def test_an_inline_model_takes_its_key_and_address_from_dotenv(project, service):
    project.write(
        ".env", f"\ufeffOPENAI_API_KEY=from-dotenv\r\nOPENAI_BASE_URL={service.origin}/v1"
    )
    project.suite(numbered(1), models=["openai:org/name:7b"])
    project.run()
    assert service.requests[0].headers["authorization"] == "Bearer from-dotenv"
    assert service.requests[0].body["model"] == "org/name:7b"


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("inspect/biology_qa.jsonl", {"input": "question", "reference": "answer"}),
        ("inspect/theory_of_mind.jsonl", {"reference": "target"}),
        ("inspect/samples-mcq.csv", {"reference": "target"}),
        ("openai_evals/pattern_identification.samples.v0.jsonl", {"reference": "ideal"}),
    ],
)
def test_other_tools_files_need_only_a_columns_line(served, shared, name, columns):
    served.suite(cases=str(shared / "data/other_tools" / name), columns=columns)
    assert served.run().table["coverage"].to_list() == [1]
