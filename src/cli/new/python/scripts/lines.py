"""A spout that emits a line each second, and emits it again if it fails."""

import time

from multilang import Spout


class Lines(Spout):
    def initialize(self) -> None:
        self.due = time.monotonic()

    def next_tuple(self) -> None:
        if time.monotonic() >= self.due:
            self.due += 1
            line = time.strftime("It is %A in %B")
            self.emit([line], message_id=line)

    def fail(self, message_id: str) -> None:
        self.emit([message_id], message_id=message_id)


if __name__ == "__main__":
    Lines().run()
