"""The leaderboard of calibration under shift: its cases, their scores, and the tables that rank the methods."""

from ocdlib.ranking.board import HARM, TRACKS, Leaderboard, leaderboard
from ocdlib.ranking.cases import MODELS
from ocdlib.ranking.scores import record
from ocdlib.records.benchmarks import UNSEEN

__all__ = ["HARM", "MODELS", "TRACKS", "UNSEEN", "Leaderboard", "leaderboard", "record"]
