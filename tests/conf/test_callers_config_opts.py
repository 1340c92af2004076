import pickle

import pytest
from oslo_config import cfg

from numasched.conf import list_opts, load_config
from numasched.errors import InvalidConfig


def called(*paths, **options):
    opts = cfg.ConfigOpts()
    opts(
        [f"--config-file={path}" for path in paths],
        default_config_files=[],
        default_config_dirs=[],
        **options,
    )
    return opts


def test_options_that_the_caller_never_registered_are_read_as_it_parsed_them(write):
    first = write("[scheduler]\nmax_attempts = 4\n[heat]\nlimit = 30", "first.conf")
    second = write("[scheduler]\nmax_attempts = 5", "second.conf")
    opts = called(first, second)
    second.unlink()
    conf = load_config(opts).with_options("heat", [cfg.IntOpt("limit")])
    assert (conf.scheduler.max_attempts, conf.heat.limit) == (5, 30)
    assert conf.files == (str(first), str(second))


def test_the_caller_can_register_a_like_named_option_afterwards():
    opts = called()
    load_config(opts)
    assert opts.register_opt(cfg.IntOpt("max_attempts", default=9, help="Theirs."), group="scheduler")
    assert load_config(opts).scheduler.max_attempts == 9


@pytest.mark.parametrize("opts", [cfg.ConfigOpts, called], ids=["not yet called", "called"])
def test_registered_options_are_read_with_their_overrides_and_frozen(opts):
    opts = opts()
    opts.register_opt(cfg.StrOpt("enabled_filters"), group="filter_scheduler")
    opts.register_opt(cfg.FloatOpt("cpu_allocation_ratio"))
    opts.set_override("enabled_filters", "A,B", group="filter_scheduler")
    opts.set_override("cpu_allocation_ratio", 2)
    conf = load_config(opts)
    opts.set_override("cpu_allocation_ratio", 3)
    for copy in (
        conf,
        conf.with_overrides({"scheduler": {"max_attempts": 1}}),
        pickle.loads(pickle.dumps(conf)),
    ):
        assert (copy.filter_scheduler.enabled_filters, copy.DEFAULT.cpu_allocation_ratio) == (("A", "B"), 2.0)


def test_the_options_of_list_opts_can_be_registered_and_a_preset_wins_over_their_defaults(write):
    opts = called(
        write("[DEFAULT]\nhost=pa$$x\n[numasched]\npreset=pack\n[filter_scheduler]\ncpu_weight_multiplier=1")
    )
    for group, options in list_opts():
        opts.register_opts(options, group=group)
    conf = load_config(opts)
    assert conf.DEFAULT.host == "pa$x"
    assert (conf.filter_scheduler.ram_weight_multiplier, conf.filter_scheduler.cpu_weight_multiplier) == (
        -1,
        1,
    )


@pytest.mark.parametrize(("use_env", "attempts"), [(True, 9), (False, 3)])
def test_the_environment_counts_if_it_does_for_the_caller(monkeypatch, use_env, attempts):
    monkeypatch.setenv("OS_SCHEDULER__MAX_ATTEMPTS", "9")
    assert load_config(called(use_env=use_env)).scheduler.max_attempts == attempts


@pytest.mark.parametrize("register", [True, False])
def test_a_bad_value_names_file_option_and_value(write, register):
    opts = called(write("[scheduler]\nmax_attempts = many"))
    if register:
        opts.register_opt(cfg.IntOpt("max_attempts"), group="scheduler")
    with pytest.raises(InvalidConfig, match=r"nova.conf: \[scheduler\] max_attempts = 'many'"):
        load_config(opts)


def test_a_secret_that_the_caller_cannot_read_is_not_quoted(write):
    opts = called(write("[database]\nconnection = mysql://nova:a$hunter2@db"))
    opts.register_opt(cfg.StrOpt("connection", secret=True), group="database")
    with pytest.raises(InvalidConfig, match=r"connection.*\$\$") as caught:
        load_config(opts)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None
