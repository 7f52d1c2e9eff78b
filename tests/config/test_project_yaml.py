import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.capped import outcomes
from tests.support.yaml_aliases import nested_lists, nested_merges
from tvmflow.config.merge import settings_from
from tvmflow.config.project import read_options, read_sweep
from tvmflow.errors import InputError

NOT_TEXT_TO_YAML = "0042 1.10 1_000 0x1F 0b11 0x_ +5 1.0e+3 .inf 1:30 2026-01-02 2026-13-45 no On TRUE = <<"


def written(folder, text):
    (folder / "project.yaml").write_text(text)
    return folder / "project.yaml"


@pytest.mark.parametrize("typed", NOT_TEXT_TO_YAML.split())
def test_text_stays_as_typed(tmp_path, typed):
    names = ["model", "experiment", "tasks", "records", "target", *([] if ":" in typed else ["name"])]
    lines = [f"{name}: {typed}" for name in names]
    file = written(tmp_path, "\n".join([*lines, "sweep:", "  tasks:", f"  - {typed}"]))
    assert read_options(file) == dict.fromkeys(names, typed)
    assert read_sweep(file) == {"tasks": [typed]}


@settings(max_examples=100)
@given(
    st.builds(
        "{}{}{}".format, st.sampled_from("01+."), st.text("0189_.:xeb+-", max_size=8), st.integers(0, 9)
    )
)
def test_whatever_looks_like_a_number_stays_as_typed(tmp_path_factory, typed):
    file = written(tmp_path_factory.getbasetemp(), f"experiment: {typed}\ninput:\n  {typed}: 1x2")
    assert read_options(file) == {"experiment": typed, "input": {typed: (1, 2)}}


def test_inputs_keep_their_names_and_shapes(tmp_path):
    file = written(tmp_path, "input: {007: 0x4, on: [1, 010], null: 5, 1.10: 1_000, 1: [], 01: [0x10]}")
    shapes = {"007": (0, 4), "on": (1, 10), "null": (5,), "1.10": (1000,), "1": (), "01": (16,)}
    assert read_options(file) == {"input": shapes}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("seed: 0x10", 16),
        ("seed: 010", 10),
        ("trials: 1_000", 1000),
        ("time: 1:30", 90),
        ("time: 1.5", 1.5),
        ("fail_if_slower: .05", 0.05),
        ("strict: On", True),
        ("strict: 0", False),
    ],
)
def test_numbers_and_switches_are_read_as_yaml_spells_them(tmp_path, line, value):
    assert list(read_options(written(tmp_path, f"format_version: 01\n{line}\nname: ~")).values()) == [value]


def test_a_target_keeps_its_numbers_and_switches(tmp_path):
    file = written(
        tmp_path, "target: {kind: cuda, max_num_threads: 512, host: {fast-math: yes, mattr: [+a]}}"
    )
    expected = {"kind": "cuda", "max_num_threads": 512, "host": {"fast-math": True, "mattr": ["+a"]}}
    assert read_options(file)["target"] == json.dumps(expected)


def test_ordinary_aliases_and_merges_work(tmp_path):
    text = """
        <<: [&first {<<: {time: 1m}, time: 2m, model: m}, {time: 3m}]
        seed: &number 0042
        name: *number
        input: {ids: &shape [1, 128], mask: *shape}
        sweep: *first"""
    found = settings_from({"model": written(tmp_path, text)})
    assert (found.time, found.seed, found.name) == (120, 42, "0042")
    assert found.input == {"ids": (1, 128), "mask": (1, 128)}


def test_nested_aliases_are_refused_before_they_are_expanded(tmp_path):
    texts = [
        f"name: {nested_lists()}",
        f"target: {{kind: {nested_lists()}}}",
        f"sweep: {{input: {nested_lists()}}}",
        f"? {nested_lists()}\n: 1",
        f"<<: {nested_merges()}",
    ]
    files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        assert file.write_text(f"model: m\n{text}") < 1000
    imports = "from tvmflow.config.merge import settings_from"
    found = outcomes(imports, "settings_from({'config': given})", files)
    for file, outcome in zip(files, found, strict=True):
        assert outcome.startswith(f"InputError {file}, line 2: the aliases")
        assert "limit of 100,000 characters" in outcome


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("input: &a [*a]", r"line 1: the alias \*a is inside its own value"),
        ("&a {<<: *a}", r"line 1: the alias \*a is inside its own value"),
        ("input: " + "[" * 500, "nests its values too deeply"),
        ("name: 1:30", "name can't be '1:30'"),
        ("strict: !!bool maybe", "strict must be true or false"),
        ("name: [&a [" + "x, " * 200 + "]" + ", *a" * 200 + "]", "name must be text, not .{9,300} quotes"),
    ],
    ids=lambda value: value[:20],
)
def test_odd_yaml_is_explained(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read_options(written(tmp_path, text))
