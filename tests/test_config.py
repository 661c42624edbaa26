import pytest

from gpenergyd.config import SETTINGS, Config, config_files, load_config, to_toml
from gpenergyd.model.errors import InputError
from tools.packaging.generate_config import CHECKOUT, generated


def load(tmp_path, content, *assignments):
    path = tmp_path / "gpenergyd.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(config_files(path), assignments)


def test_shipped_file_and_manual_follow_the_code():
    assert {path: path.read_text() for path in generated()} == generated()


def test_shipped_file_gives_the_defaults_with_or_without_its_comment_marks(tmp_path):
    text = (CHECKOUT / "etc/gpenergyd.toml").read_text()
    uncommented = text.replace("\n# ", "\n## ").replace("\n#", "\n")
    assert "\nmax_blocking = " in uncommented
    assert load(tmp_path, text) == load(tmp_path, uncommented) == Config()


def test_drop_ins_override_in_order_and_assignments_override_them(tmp_path):
    (tmp_path / "conf.d").mkdir()
    for name, value in {"10.toml": 2, "20.toml": 3, "30.toml.dpkg-old": 9, ".#40.toml": 9}.items():
        (tmp_path / "conf.d" / name).write_text(f"[migrator]\nmin_active = {value}\noffline = 'never'")
    config = load(
        tmp_path, "[migrator]\nmin_active = 1\nmax_blocking = 0.2", "offline=always", "protect.cpus=3"
    )
    assert (config.migrator.min_active, config.migrator.max_blocking) == (3, 0.2)
    assert (config.migrator.offline, config.protect.cpus) == ("always", "3")


def drop_ins(tmp_path, **contents):
    (tmp_path / "conf.d").mkdir()
    for name, content in contents.items():
        (tmp_path / "conf.d" / f"{name}.toml").write_text(content)


@pytest.mark.parametrize("name", [name for name in SETTINGS if SETTINGS[name].value_in(Config()) == ()])
def test_lists_add_up_and_an_empty_one_takes_nothing_away(tmp_path, name):
    drop_ins(tmp_path, a=f"{name} = ['b', 'c']", b=f"{name} = []")
    assert load(tmp_path, f"{name} = ['a']", f"{name}=['d']").entries(name) == ("a", "b", "c", "d")


def test_protected_cpus_add_up(tmp_path):
    drop_ins(tmp_path, a="protect.cpus = '1-2,8'", b="protect.cpus = ''")
    assert load(tmp_path, "protect.cpus = '0-1'", "cpus=5").protect.cpus == "0-2,5,8"


def test_shown_settings_say_who_set_each_value(tmp_path):
    drop_ins(tmp_path, a="protect.units = ['db']\nprotect.cpus = '1'\npredictor.tick = 3")
    config = load(tmp_path, "protect.units = ['web']\npredictor.tick = 2", "cpus=2", "units=['db']")
    shown = to_toml(config).replace(f"{tmp_path}/", "")
    assert 'tick = 3.0  # conf.d/a.toml\nmodel = "experts"\n' in shown
    assert 'cpus = "1-2"  # conf.d/a.toml, --set\n' in shown
    assert '"web",  # gpenergyd.toml\n    "db",  # conf.d/a.toml\n    "db",  # --set\n]' in shown


def test_shown_settings_load_again_whatever_their_files_are_called(tmp_path):
    drop_ins(tmp_path, **{"\x1b\n[x]\udcff": "protect.units = ['db', \"\\u009b\"]\npredictor.tick = 3"})
    config = load(tmp_path, "")
    shown = tmp_path / "shown.toml"
    shown.write_text(to_toml(config))
    assert shown.read_text().replace("\n", "").isprintable()
    assert load_config([shown]) == config != Config()


def test_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, "\ufeff[predictor]\r\ntick = 2\r\n").predictor.tick == 2


def test_shown_settings_load_again(tmp_path):
    config = load_config(
        [], ["""protect.processes=['a"b\\c', "é\\u001b\\u007f"]""", "irqs=[4, 'eth*']", "tick=0.5"]
    )
    assert load(tmp_path, to_toml(config)) == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "[migrator]\nmax_blocking = 10",
            "migrator.max_blocking is 10; it must be a number, above 0 and below 1",
        ),
        ("[migrator]\nmax_blocking = nan", "migrator.max_blocking is nan"),
        ("[migrator]\noffline = true", '"always", "auto", "never"'),
        ("[migrator]\nmin_active = 1.5", "a whole number, at least 1"),
        (
            "[migrator]\nmax_blockng = 0.1",
            "unknown key migrator.max_blockng; allowed are .*migrator.max_blocking",
        ),
        ("[migratr]", "unknown key migratr"),
        ("[sources]", "unknown key sources"),
        ("tick = 1", "unknown key tick; allowed are predictor.tick"),
        ("[protect]\ncpus = '3-1'", "protect.cpus is '3-1'; '3-1' is not a CPU number or a rising range"),
        ("[metrics]\naddress = 'metrics.invalid'", "metrics.address is .*not appear to be an IPv4 or IPv6"),
        ("[protect]\nprocesses = 'sshd'", "a list of strings"),
        ("[migrator]\noffline = always", "not valid TOML.*line 2.*offline = always"),
        ("[predictor]".encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="nested"),
        pytest.param("#" * 2**21, "limit of 1 MiB", id="oversized"),
    ],
)
def test_bad_file_names_itself_the_key_and_what_is_allowed(tmp_path, content, message):
    with pytest.raises(InputError, match=f"gpenergyd.toml: .*{message}"):
        load(tmp_path, content)


def test_file_that_was_named_must_exist(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_config(config_files(tmp_path / "absent.toml"))
