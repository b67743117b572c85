import datetime
import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist


@pytest.fixture(autouse=True)
def _one_thread():
    """OpenMP's threads do not survive a fork, and these tests fork to save importing torch."""
    torch.set_num_threads(1)


@pytest.fixture
def fork():
    """Starts a function in a child process, and kills what still runs when the test ends."""
    children = []

    def start(function, *arguments):
        children.append(
            multiprocessing.get_context("fork").Process(target=function, args=arguments)
        )
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.join()


@pytest.fixture
def on_ranks(fork, tmp_path_factory):
    """Runs a function on gloo ranks that talk over loopback, and gives their exit codes."""

    def run(count, function, *arguments):
        meeting = f"file://{tmp_path_factory.mktemp('group')}/store"

        def main(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", meeting, datetime.timedelta(seconds=60), count, rank)
            function(*arguments)
            dist.barrier()

        children = [fork(main, rank) for rank in range(count)]
        for child in children:
            child.join()
        return [child.exitcode for child in children]

    return run
