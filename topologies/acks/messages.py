"""Emits five messages, and emits one again when it fails."""

from typing import Any

from pystorm import Spout

MESSAGES = ["groovy,oeacnbase", "openfire,restful", "flume,activite", "hadoop,hbase", "spark,sqoop"]


class Messages(Spout):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.unsent = list(range(len(MESSAGES)))

    def next_tuple(self) -> None:
        if self.unsent:
            number = self.unsent.pop(0)
            self.emit([MESSAGES[number]], tup_id=number)

    def ack(self, tup_id: int) -> None:
        self.log(f"ack {tup_id}")

    def fail(self, tup_id: int) -> None:
        self.log(f"fail {tup_id}")
        self.emit([MESSAGES[tup_id]], tup_id=tup_id)


if __name__ == "__main__":
    Messages().run()
