"""The package's exception type."""


class SurveyError(Exception):
    """An unreadable file or an invalid request. The message is one line that names the cause."""
