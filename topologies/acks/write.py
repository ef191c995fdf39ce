"""Appends each word to a file, but fails "hadoop" the first time."""

from pathlib import Path
from typing import Any

from pystorm import Bolt, Tuple


class Write(Bolt):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.path = Path(storm_conf["path"])
        self.has_failed = False

    def process(self, tup: Tuple) -> None:
        if tup.values.word == "hadoop" and not self.has_failed:
            self.has_failed = True
            # pystorm acks it as well when this returns. The first verdict counts.
            self.fail(tup)
            return
        with self.path.open("a", encoding="utf-8") as file:
            file.write(tup.values.word + "\n")


if __name__ == "__main__":
    Write().run()
