"""A pytest plug-in for the slow sanitizer build: selects every fourth test case of each file."""

from collections import Counter

SAMPLING_INTERVAL = 4


def pytest_collection_modifyitems(config, items):
    case_counts, selected, deselected = Counter(), [], []
    for item in items:
        (deselected if case_counts[item.path] % SAMPLING_INTERVAL else selected).append(item)
        case_counts[item.path] += 1
    items[:] = selected
    config.hook.pytest_deselected(items=deselected)
