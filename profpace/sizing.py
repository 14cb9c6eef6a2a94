"""From the bytes of a reply's body to the cells of its class."""

from dataclasses import replace

from pacer.config import schedule
from pacer.config.schedule import FRAMING_PERCENT, HEADER_BYTES, Schedule
from pacer.config.schedule import cells_for_body as cells_for_body

from .arrays import Ints
from .plan import FIRST_CLASS, Plan


def largest_body(site: Schedule, class_id: int) -> int:
    return max(site.capacity(class_id) - HEADER_BYTES, 0) * 100 // (100 + FRAMING_PERCENT)


def sent(site: Schedule, plan: Plan) -> Ints:
    """By label, the body that replies are padded to: more than its limit, if a class has been."""
    bodies = plan.limits.copy()
    for label in plan.used().tolist():
        if site.reply(label + FIRST_CLASS).cells > cells_for_body(int(bodies[label]), site.cell):
            bodies[label] = largest_body(site, label + FIRST_CLASS)
    return bodies


def with_classes(base: Schedule, plan: Plan, shrink: bool = False) -> Schedule:
    """Give `base` the plan's classes. One that it has keeps its timing, and its cells."""
    classes = dict(base.classes)
    used = plan.used()
    most = schedule.max_cells(base.cell)
    for class_id, limit in zip(
        (used + FIRST_CLASS).tolist(), plan.limits[used].tolist(), strict=True
    ):
        reply = base.reply(class_id)
        least = reply.cells if class_id in classes and not shrink else 1
        cells = min(max(cells_for_body(limit, base.cell), least), most)
        classes[class_id] = schedule.Class(reply.delay_ns, cells, reply.spacing_ns)
    return replace(base, classes=classes)
