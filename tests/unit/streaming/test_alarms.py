from millsight.core.line_records import AlarmKind
from millsight.streaming.alarms import AlarmRegistry
from millsight.streaming.messages import InspectionGap, WindowResult


def test_add_result_audit_miss_raises_alarm_for_200_tiles():
    alarms, states = AlarmRegistry(min_audit_misses=1), []
    for missed_count in (0, 1, 0, 0, 0, 0):
        screening = {"audited": 50, "missed": missed_count}
        alarms.add_result("camera", WindowResult(1, screening=screening))
        states.append([alarm.kind for alarm in alarms.list_active()] == [AlarmKind.SCREEN])
    assert states == [False, True, True, True, True, False]


def test_add_result_intermittent_gap_raises_and_clears_one_alarm():
    alarms = AlarmRegistry(min_audit_misses=1)
    gap = InspectionGap(AlarmKind.LAMP, "dark", (0, 1))
    for gaps in [[gap], [], []] * 5 + [[]] * 10:
        alarms.add_result("camera", WindowResult(1, gaps=gaps))
    raised, cleared = alarms.drain_changes()
    assert (raised.key, raised.cleared_at) == (cleared.key, None)
    assert cleared.cleared_at >= raised.raised_at
