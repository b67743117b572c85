"""Dicts, lists and records as a manager's parts, changed as training scripts change them."""

import copy
import dataclasses
from argparse import Namespace
from collections import deque, namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.parts import Keeper
from support.trees import assert_same_tree

import libckpt


def restarted(directory, make, train, **options):
    """The parts as they were saved, and those of a new process after resume()."""
    first, second = make(), make()
    with libckpt.Manager(directory, first, **options) as run:
        train(first)
        run.save(1)
    libckpt.Manager(directory, second).resume()
    return first, second


def test_what_lies_beside_weights_may_gain_and_lose_tensors(tmp_path):
    def make():
        rest = {"best": float("inf"), "worst": torch.tensor(0.0), "history": [], "to do": {"a": 1}}
        return {"state": {"mean": torch.zeros(2), "snapshot": None, **rest}}

    def train(parts):
        state = parts["state"]
        state["history"] += [torch.tensor(0.5), np.ones(2)]
        state.update(best=torch.tensor(0.5), worst=2.0, added=torch.ones(3))
        state["snapshot"] = torch.nn.Linear(1, 1).state_dict()
        state["to do"].clear()

    saved, resumed = restarted(tmp_path, make, train)
    assert_same_tree(resumed, saved)


@pytest.mark.parametrize(
    ("live", "error"),
    [
        ({"weights": {"a": torch.zeros(2)}, "epoch": 0}, "unexpected state/weights/b"),
        ({"weights": {"a": torch.zeros(2), "b": torch.zeros(3)}}, "wrong shape of state/weights/b"),
        ({"weights": {key: torch.zeros(2) for key in "abc"}}, "missing state/weights/c"),
    ],
)
def test_the_weights_in_a_dict_are_checked(live, error, tmp_path):
    with libckpt.Manager(tmp_path, {"state": {"weights": {k: torch.ones(2) for k in "ab"}}}) as run:
        run.save(1)
    with pytest.raises(ValueError, match=error):
        libckpt.Manager(tmp_path, {"state": live}).resume()


@pytest.mark.parametrize("beside", [{}, {"mean": torch.zeros(2)}])
def test_going_back_to_the_best_undoes_what_has_grown(beside, tmp_path):
    log = {"scores": [], "by epoch": {}, "losses": torch.empty(0), "best": None, **beside}
    holder = Keeper({"queue": []})
    with libckpt.Manager(tmp_path, {"log": log, "holder": holder}, metric="loss") as run:
        for epoch in (1, 2):
            with torch.inference_mode():
                log["loss"] = torch.tensor(float(epoch))
                log["last"] = torch.full((2,), epoch)
            for grown in (log["scores"], holder.state["queue"]):
                grown.append(torch.full((3,), epoch))
            log["by epoch"][epoch], log["losses"] = np.ones(2), torch.ones(epoch)
            run.save(epoch, {"loss": epoch})
            log["best"] = torch.nn.Linear(1, 1).state_dict()
        run.restore(run.best().path)
        stored = libckpt.load(run.best().path)
    assert_same_tree((log, holder.state), (stored["log"], stored["holder"]))


def test_values_that_start_as_one_come_back_apart(tmp_path):
    def make():
        model, scores, zeros = torch.nn.Linear(2, 2), {"loss": float("inf")}, torch.zeros(2)
        holder = Keeper({"mean": zeros, "variance": zeros, "best": model.weight.detach()})
        return {"holder": holder, "log": {"best": scores, "last": scores}, "model": model}

    def train(parts):
        parts["log"].update(best={"loss": 1}, last={"loss": 2})
        parts["holder"].state.update(variance=torch.ones(2), best=torch.ones(2, 2))

    saved, resumed = restarted(tmp_path, make, train)
    assert resumed["log"] == saved["log"]
    for name in ("holder", "model"):
        assert_same_tree(resumed[name].state_dict(), saved[name].state_dict())


@pytest.mark.parametrize("format_name", ["ckz", "pt", "safetensors"])
def test_values_that_were_saved_as_one_stay_one(format_name, tmp_path):
    def make():
        plain, sums = [], {"sum": torch.zeros(2)}
        return {"log": {"a": plain, "b": Namespace(c=plain), "d": sums, "e": sums}}

    def train(parts):
        parts["log"]["a"].append(1)

    log = restarted(tmp_path, make, train, format=format_name)[1]["log"]
    assert log["a"] == [1]
    assert log["b"].c is log["a"]
    assert log["e"] is log["d"]


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int
    total: torch.Tensor


@libckpt.register
class Registered:
    def __init__(self, count, total):
        self.count, self.total = count, total


@pytest.mark.parametrize("kind", [Slotted, Registered, Namespace])
@pytest.mark.parametrize("wrap", [lambda record: record, lambda record: {"meter": record}])
def test_records_are_filled_in_place(kind, wrap, tmp_path):
    with libckpt.Manager(tmp_path, {"a": wrap(kind(count=3, total=torch.ones(2)))}) as run:
        path = run.save(1).path
    for load in (
        lambda target: libckpt.Manager(tmp_path, {"a": target}).resume(),
        lambda target: libckpt.load_into(target, path, select="a"),
    ):
        total = torch.zeros(2)
        record = kind(count=0, total=total)
        load(wrap(record))
        assert (record.count, total.tolist()) == (3, [1, 1])
        assert record.total is total


def test_a_record_that_refers_to_itself_still_does(tmp_path):
    def make():
        root = Namespace(total=torch.zeros(2))
        root.child = Namespace(parent=root)
        return {"root": root}

    root = restarted(tmp_path, make, lambda parts: parts["root"].total.add_(1))[1]["root"]
    assert root.child.parent is root
    assert root.total.tolist() == [1, 1]


def test_a_records_new_tensor_is_missed(tmp_path):
    with libckpt.Manager(tmp_path, {"a": Namespace(count=1)}) as run:
        run.save(1)
    with pytest.raises(ValueError, match="missing a/total"):
        libckpt.Manager(tmp_path, {"a": Namespace(count=0, total=torch.ones(2))}).resume()


def test_a_scripts_dataclass_is_filled_where_the_script_is_imported(tmp_path):
    run_as_main, imported = (dataclasses.make_dataclass("Progress", ["epoch"]) for _ in range(2))
    run_as_main.__module__, imported.__module__ = "__main__", "train"
    with libckpt.Manager(tmp_path, {"progress": run_as_main(3)}) as run:
        run.save(1)
    progress = imported(0)
    libckpt.Manager(tmp_path, {"progress": progress}).resume()
    assert progress.epoch == 3


@pytest.mark.parametrize("live", [[0], Namespace(epoch=0), Slotted(0, None)])
@pytest.mark.parametrize("stored", [{"epoch": 3}, Registered(3, None)])
def test_a_part_that_is_stored_as_another_kind_is_refused(live, stored, tmp_path):
    with libckpt.Manager(tmp_path, {"other": [1], "progress": stored}) as run:
        run.save(1)
    parts = {"other": [0], "progress": copy.copy(live)}
    with pytest.raises(ValueError, match=r"progress.* is stored as"):
        libckpt.Manager(tmp_path, parts).resume()
    assert parts["other"] == [0]


Pair = libckpt.register(namedtuple("Pair", "low high"))


def test_tuples_keep_their_types(tmp_path):
    def make():
        return {"state": {"shape": torch.Size([1]), "range": Pair(0, 0)}}

    def train(parts):
        parts["state"].update(shape=torch.Size([2, 3]), range=Pair(1, 2))

    state = restarted(tmp_path, make, train)[1]["state"]
    assert (state["shape"].numel(), state["range"].high) == (6, 2)


@pytest.mark.parametrize("kind", [Pair._make, deque])
def test_parameters_are_filled_wherever_they_are(kind, tmp_path):
    with libckpt.Manager(tmp_path, {"a": [kind([torch.nn.Parameter(torch.ones(2)), 1])]}) as run:
        run.save(1)
    parameter = torch.nn.Parameter(torch.zeros(2))
    live = [kind([parameter, 0])]
    libckpt.Manager(tmp_path, {"a": live}).resume()
    assert live[0][0] is parameter
    assert (parameter.tolist(), live[0][1]) == ([1, 1], 1)
    with pytest.raises(ValueError, match="wrong shape of a/0/0"):
        libckpt.Manager(tmp_path, {"a": [kind([torch.nn.Parameter(torch.ones(3)), 0])]}).resume()
    with pytest.raises(ValueError, match="missing a/0"):
        libckpt.Manager(tmp_path, {"a": [Namespace(weight=parameter)]}).resume()


@pytest.mark.filterwarnings("ignore:.*holds NaN")
def test_parts_that_start_with_one_value_come_back_apart(tmp_path):
    def make():
        defaults = {"best": torch.tensor(torch.inf), "scores": [], "log": []}
        return {"train": Namespace(**defaults), "test": Namespace(**defaults)}

    def train(parts):
        for score, meter in enumerate(parts.values()):
            meter.best, meter.scores = torch.tensor(float(score)), [score]
            meter.log.append({"loss": torch.tensor(torch.nan), "at": Namespace(time=np.nan)})

    meters = list(restarted(tmp_path, make, train)[1].values())
    assert [(meter.best.item(), meter.scores) for meter in meters] == [(0, [0]), (1, [1])]
    assert meters[0].log is meters[1].log
    assert len(meters[0].log) == 2


@pytest.mark.parametrize("work", [[1, 2], {"a": 1}])
def test_a_part_may_have_been_emptied(work, tmp_path):
    resumed = restarted(tmp_path, lambda: {"to do": work.copy()}, lambda p: p["to do"].clear())[1]
    assert len(resumed["to do"]) == 0


tensors = st.builds(torch.full, st.sampled_from([(), (0,), (2,), (3,)]), st.integers(0, 9))


def dicts_of(values):
    return st.dictionaries(st.sampled_from(["a", "b", 0]), values, min_size=1)


def states(*sequences):
    def containers(inner):
        items = st.lists(inner, max_size=2)
        return st.one_of(dicts_of(inner), *map(items.map, sequences))

    leaves = st.none() | st.integers(0, 9) | tensors
    return dicts_of(st.recursive(leaves, containers, max_leaves=4))


# A live list is updated in place, so it would stay a list for a stored tuple.
@given(states(list), states(list, tuple), st.booleans())
def test_a_resume_gives_what_was_saved_or_changes_nothing(tmp_path_factory, saved, live, wrapped):
    directory, before = tmp_path_factory.mktemp("run"), copy.deepcopy(live)
    with libckpt.Manager(directory, {"state": saved}, rng=False) as run:
        run.save(1)
    keeper = Keeper(live)
    try:
        libckpt.Manager(directory, {"state": keeper if wrapped else live}, rng=False).resume()
    except ValueError:
        assert_same_tree(keeper.state, before)
    else:
        assert_same_tree(keeper.state, saved)
