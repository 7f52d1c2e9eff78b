import pytest

from tvmflow.config.merge import settings_from
from tvmflow.config.options import BY_NAME
from tvmflow.config.project import read_sweep
from tvmflow.config.settings import Settings
from tvmflow.errors import InputError


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "net.onnx").touch()
    (folder / "project.yaml").write_text(
        "format_version: 1\nmodel: net.onnx\ntime: 1m\nseed: 1\nthreads: 1\ninput: {a: 1x2, b: [3]}\n"
        "sweep: {strategy: [descent, own.py:make], seed: 4}\n"
    )
    return folder


def test_options_and_settings_have_the_same_names():
    assert set(BY_NAME) - {"config"} == set(Settings(model="m").model_dump(by_alias=True))


def test_settings_survive_the_journal():
    settings = settings_from({"model": "m", "register": False, "input": "x=1x2", "trials": 3})
    assert Settings.model_validate(settings.model_dump(mode="json", by_alias=True)) == settings
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"time": 180, "trials": None, "reuse": True, "strategy": "descent"}),
        ({"time": "", "trials": None}, {"time": 180, "trials": None}),
        ({"trials": "0"}, {"time": None, "trials": 0}),
        ({"trials": 9, "time": "1m"}, {"time": 60, "trials": 9}),
        ({"space": "Stock"}, {"reuse": False, "strategy": "evolutionary"}),
        (
            {"space": "stock", "reuse": "yes", "strategy": "replay_trace"},
            {"reuse": True, "strategy": "replay-trace"},
        ),
        ({"records": "abc123"}, {"records": "abc123", "reuse": False, "trials": 0}),
        ({"records": "abc123", "time": 5}, {"trials": None, "time": 5}),
        ({"no-register": "true", "no_reuse": True}, {"registers": False, "reuse": False}),
        ({"layout": "NHWC", "alias": "@staging"}, {"layout": "channels_last", "alias": "staging"}),
        ({"target": {"kind": "llvm", "num-cores": 4}}, {"target": '{"kind": "llvm", "num-cores": 4}'}),
    ],
)
def test_defaults_follow_the_other_options(given, expected):
    assert settings_from({"model": "m", **given}).model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"trails": 5}, "no option 'trails'. Did you mean 'trials'"),
        ({"space": "stok"}, "--space must be auto or stock.*Did you mean 'stock'"),
        ({"threads": 0}, "--threads must be a whole number from 1"),
        ({"reuse": "maybe"}, "--reuse must be true or false"),
        ({"reuse": True, "no_reuse": True}, "given twice"),
        ({"name": "../x"}, "--name can't be"),
        ({"alias": "v2"}, "--alias can't be"),
        ({"alias": "a", "register": False}, "--no-register"),
        ({"fail_if_slower": "5%", "measure": "none"}, "--measure none"),
        ({"records": "abc", "reuse": True}, "can't go with --reuse"),
        ({"config": "missing.yaml"}, "Can't read .*missing.yaml"),
        ({"model": ""}, "Name a model"),
    ],
)
def test_bad_options_are_explained(given, said):
    with pytest.raises(InputError, match=said):
        settings_from({"model": "m", **given})


def test_direct_options_win_over_the_config_which_wins_over_the_project(project, tmp_path):
    (tmp_path / "mine.yaml").write_text("seed: 2\nthreads: 2\n")
    settings = settings_from({"model": "my project", "config": "mine.yaml", "threads": 3, "input": "b=4"})
    assert (settings.time, settings.seed, settings.threads) == (60, 2, 3)
    assert settings.model == str(project / "net.onnx")
    assert settings.input == {"a": (1, 2), "b": (4,)}


def test_paths_are_the_callers_before_they_are_the_projects(project, tmp_path):
    (project / "k.py").touch()
    (tmp_path / "net.onnx").touch()
    settings = settings_from({"model": "net.onnx", "remedies": "k.py:cure", "data": "no/such.npz"}, [project])
    assert settings.model == str(tmp_path / "net.onnx")
    assert settings.remedies == f"{project / 'k.py'}:cure"
    assert settings.data == str(tmp_path / "no" / "such.npz")


@pytest.mark.parametrize("name", ["YOLO11n", "models:/net@champion", "hf://owner/repo/model.onnx"])
def test_names_and_addresses_are_not_paths(name):
    assert settings_from({"model": name}).model == name


def test_a_folder_may_have_a_colon_in_its_name(tmp_path):
    given = {"model": "a.py:b/net.onnx", "strategy": "10:30/mine.py:make"}
    settings = settings_from(given)
    assert [settings.model, settings.strategy] == [str(tmp_path / typed) for typed in given.values()]


def test_a_file_that_a_project_lacks_is_not_taken_from_the_working_folder(project, tmp_path):
    (project / "net.onnx").rename(tmp_path / "net.onnx")
    assert settings_from({"model": project}).model == str(project / "net.onnx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "project.yaml").write_bytes("model: segnet\r\nname: café\r\ntrials: 7\r\n".encode(encoding))
    settings = settings_from({"model": "."})
    assert (settings.model, settings.name, settings.trials) == ("segnet", "café", 7)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"model: m\ntiem: 1m", "project.yaml: There is no option 'tiem'. Did you mean 'time'"),
        (b"model: m\ntime: 1m\ntime: 2m", "line 3.*'time' is given twice"),
        (b"model: m\n\ttime: 1m", "line 2 isn't valid YAML"),
        (b"model: m\nname: [v1]", "put it in quotes"),
        (b"model: caf\xe9 au lait", "Save it as UTF-8"),
        (b"format_version: 2\nmodel: m", "Upgrade"),
        (b"- model", "one `option: value`"),
        (b"", "names no model"),
    ],
)
def test_a_bad_project_file_is_explained(tmp_path, content, said):
    (tmp_path / "project.yaml").write_bytes(content)
    with pytest.raises(InputError, match=said):
        settings_from({"model": tmp_path})


def test_a_sweep_lists_parsed_values(project):
    expected = {"strategy": ["descent", f"{project / 'own.py'}:make"], "seed": [4]}
    assert read_sweep(project / "project.yaml") == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"tag": ["note=a, b=c", "empty="]}, {"note": "a, b=c", "empty": ""}),
        ({"tag": "team=vision,data/set=v2"}, {"team": "vision", "data/set": "v2"}),
        ({"tags": {"epoch": 7}}, {"epoch": "7"}),
    ],
)
def test_tags_come_from_flags_from_one_parameter_or_from_python(given, expected):
    assert settings_from({"model": "m", **given}).tag == expected


def test_a_projects_tags_stay_as_typed_and_are_merged_by_key(tmp_path):
    (tmp_path / "project.yaml").write_text("model: m\nrun_name: 0042\ntags: {build: 010, team: a}")
    settings = settings_from({"model": tmp_path, "tag": ["team=b"]})
    assert (settings.run_name, settings.tag) == ("0042", {"build": "010", "team": "b"})


@pytest.mark.parametrize(
    "tag", ["novalue", "a(b)=1", "../a=1", "a//b=1", "tvmflow.ending=x", f"a={'x' * 8001}"]
)
def test_a_tag_that_mlflow_would_refuse_is_refused_first(tag):
    with pytest.raises(InputError, match="--tag"):
        settings_from({"model": "m", "tag": [tag]})
