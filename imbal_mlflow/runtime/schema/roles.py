"""The columns that had a role in training, and can have the same role in a later batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .columns import DateColumn, NumberColumn


@dataclass(frozen=True, kw_only=True)
class Roles:
    time: DateColumn | NumberColumn | None = None  # a `NumberColumn` if its unit is unknown
    id: str | None = None
    groups: list[str] = field(default_factory=list)
    weight: str | None = None
    costs: dict[str, float | str] = field(default_factory=dict)  # of a `miss` and a `false_alarm`: a number or a column

    @property
    def seconds_per_unit(self) -> float:
        """The factor that converts the times of a study's rows to the unit of `time.parse_cells`."""
        if isinstance(self.time, DateColumn) and self.time.seconds_per_unit:
            return self.time.seconds_per_unit
        return 1.0

    def to_dict(self) -> dict[str, Any]:
        return {
            "time": self.time.to_dict() if self.time else None,
            "id": self.id,
            "groups": self.groups,
            "weight": self.weight,
            "costs": self.costs,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Roles:
        time = stored["time"]
        time_type = DateColumn if time and time["kind"] == DateColumn.kind else NumberColumn
        return cls(
            time=time_type.from_dict(time) if time else None,
            id=stored["id"],
            groups=stored["groups"],
            weight=stored["weight"],
            costs=stored["costs"],
        )
