"""Logging to standard error: JSON lines, or plain text when standard error is a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logging(level: str) -> None:
    """Log Boostyard's messages from `level` up, and libraries' warnings in the same format."""
    shared_processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # This formats tracebacks without local variables, which could hold secrets.
        structlog.processors.format_exc_info,
    ]
    renderer: Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[*shared_processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    library_handler = logging.StreamHandler()
    library_handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            renderer, foreign_pre_chain=[structlog.stdlib.add_logger_name, *shared_processors]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[library_handler], force=True)
    logging.captureWarnings(True)
