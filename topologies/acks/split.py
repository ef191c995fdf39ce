"""Splits a message at its commas. pystorm anchors each word, and acks the message."""

from pystorm import Bolt, Tuple


class Split(Bolt):
    def process(self, tup: Tuple) -> None:
        for word in tup.values.message.split(","):
            self.emit([word])


if __name__ == "__main__":
    Split().run()
