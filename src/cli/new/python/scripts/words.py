"""A bolt that emits the words of each line."""

import re

from multilang import Bolt, Tuple


class Words(Bolt):
    def process(self, tup: Tuple) -> None:
        for word in re.findall(r"\w+", tup["line"].lower()):
            self.emit([word])


if __name__ == "__main__":
    Words().run()
