"""What the page's tab on memory draws."""

import msgspec

from kerneltide.measure.memory.use import MEMORY, peak_text
from kerneltide.measure.scope import Scope
from kerneltide.reports.page.fleet_views import View

#: Each has a curve of some 300 points, so together they keep the view under a megabyte.
MAX_DEVICES, MAX_HOLDERS = 16, 200


def memory_view(scope: Scope) -> View | None:
    devices = [
        msgspec.to_builtins(msgspec.structs.replace(use, holders=use.holders[:MAX_HOLDERS]))
        | {"name": use.name, "text": peak_text(use), "holder_count": len(use.holders)}
        for use in scope[MEMORY][:MAX_DEVICES]
    ]
    return {"devices": devices, "device_count": len(scope[MEMORY])} if devices else None
