"""The bolt of the multilang workload."""

from contextlib import suppress

from pystorm import Bolt, Tuple  # type: ignore[import-not-found]


class Split(Bolt):  # type: ignore[misc]
    def process(self, tup: Tuple) -> None:
        for word in tup.values[0].split():
            self.emit([word])


# pystorm exits with status 2 at the end of its input.
with suppress(SystemExit):
    Split().run()
