"""The leaderboard of calibration under shift: its cases, their scores, and the tables that rank the methods."""

from ocdlib.ranking.board import Leaderboard
from ocdlib.ranking.cases import MODELS
from ocdlib.ranking.loading import leaderboard
from ocdlib.ranking.paired import PairedTable
from ocdlib.ranking.scores import record
from ocdlib.ranking.shifts import describe_shift
from ocdlib.ranking.standings import HARM, TRACKS
from ocdlib.ranking.tables import VERSION

__all__ = [
    "HARM",
    "MODELS",
    "TRACKS",
    "VERSION",
    "Leaderboard",
    "PairedTable",
    "describe_shift",
    "leaderboard",
    "record",
]
