"""Stateful objects for tests."""


class Keeper:
    """Keeps whatever state it is given."""

    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state
