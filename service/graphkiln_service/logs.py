"""Log lines, as JSON or as text. Either way, text from a request can't start a line or steer a terminal."""

import json
import logging
import sys
import time
from contextvars import ContextVar
from typing import Any

from graphkiln_service.settings import Settings

REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (settings.log_format is None and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextLines() if as_text else JsonLines())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    # There is a line for each request, so a record should gather only what is printed.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """What a caller passed as `extra={"fields": ...}`, and the request that it was working for."""
    fields: dict[str, Any] = getattr(record, "fields", {})
    return {"request_id": id} | fields if (id := REQUEST_ID.get()) else fields


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03d}Z"
        line = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()} | _fields(record)
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={value}" for name, value in _fields(record).items())
        return " ".join([self.formatTime(record, "%H:%M:%S"), record.levelname, record.message, *fields])

    def format(self, record: logging.LogRecord) -> str:
        lines = super().format(record).split("\n")
        return "\n    ".join(line if line.isprintable() else ascii(line) for line in lines)
