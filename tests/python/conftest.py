import multiprocessing

import pytest
import torch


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
